/*
 * A channel: what one thread needs to publish and consume without touching another's memory.
 *
 * It stays in memory after it is closed, for as long as the application holds a delivery of it.
 */
#ifndef WARREN_CHANNEL_CHANNEL_H
#define WARREN_CHANNEL_CHANNEL_H

#include "channel/connection.h"
#include "channel/route_cache.h"
#include "queue/consumer.h"
#include "vhost/work.h"

/* A body that is arriving in parts. */
struct partial_body {
    struct gathered *body;
    size_t size;
    size_t capacity;
    size_t total;
    bool begun;
    bool is_admitted; /* For its queues, so that publishing it need not wait for room again. */
    struct upload upload;
    struct spill *spill;        /* If set, it has all that was appended. */
    struct gathered *read_body; /* What the spill is being read into. */
};

struct warren_channel {
    struct counted counted;

    /* Constant. */
    warren_broker *broker;
    struct vhost *vhost;           /* The connection's. */
    warren_connection *connection; /* Retained. */
    bool owns_connection;
    unsigned slot; /* Among the readers of a stripe. */
    uint64_t id;
    warren_channel_options options;
    struct caller caller;

    /* Written by the channel's thread only, and read by listings. */
    _Atomic uint64_t published;
    _Atomic uint64_t returned;
    _Atomic uint64_t unroutable;
    atomic_bool confirming;
    atomic_bool blocked;

    /* The channel's thread only. */
    bool closed;
    bool dispatching;

    bool transactional;
    struct carver carver;
    struct route_cache routes;
    struct buffer properties[3]; /* One for each step that may rewrite a message's. */
    struct partial_body partial;
    struct buffer uncommitted; /* Publishes; see transaction.c. */
    size_t uncommitted_bytes;
    size_t uncommitted_charge; /* What they have been charged beside their messages. */
    uint64_t asked_ns;         /* When a call last failed to get room, or 0. See room.c. */
    size_t used_when_asked;
    bool found_nothing;
    struct buffer awaited; /* Syncs; see completion.c. */
    size_t awaited_first;
    struct waiter sync_waiter;
    struct waiter retry_waiter;
    struct waiter memory_waiter;
    struct waiter load_waiter;
    struct queue *loading; /* Retained: the queue that load_waiter was last given to. */
    warren_consumer *getter;
    warren_consumer *replies;   /* Of WARREN_REPLY_TO. */
    warren_consumer *requester; /* Behind warren_request. */
    uint64_t request_count;
    warren_consumer *running; /* Its callback is running. */
    struct spinner spinner;

    /* Guarded by the broker's registry mutex. */
    struct list link;
    struct list connection_link;
    struct map consumers;

    struct ledger ledger;
    warren_error error;
};

static inline warren_channel *warren__channel_of(const struct ledger *ledger)
{
    return CONTAINER_OF(ledger, warren_channel, ledger);
}

static inline bool warren__channel_is_ended(const warren_channel *channel)
{
    return warren__doorbell_bits(&channel->ledger.bell) & BELL_CLOSED;
}

static inline bool warren__channel_waits(const warren_channel *channel)
{
    return !channel->options.on_complete;
}

/* Says why the channel cannot be used. */
COLD warren_status warren__channel_refuse(warren_channel *channel);

/* Fails a call that has no channel, or a NULL pointer for its result. */
COLD warren_status warren__channel_lacks_result(warren_channel *channel, const char *result);

/* Starts a call that works in the channel's vhost. */
static inline warren_status warren__channel_enter(warren_channel *channel)
{
    if (UNLIKELY(!channel)) {
        return WARREN_ERR_INVALID;
    }
    if (UNLIKELY(warren__channel_is_ended(channel) || !channel->vhost)) {
        return warren__channel_refuse(channel);
    }
    return WARREN_OK;
}

/* Starts a call on the exchange or queue of this name, which may be empty but must be given. */
warren_status warren__channel_enter_named(warren_channel *channel, bool is_queue, const char *name);

/* For a counter that only one thread writes. */
static inline void warren__count_up(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/* Adds what the channel has done to `counters`. */
void warren__channel_tally(warren_channel *channel, warren_counters *counters);

warren_status warren__channel_permit(warren_channel *channel, warren_right right, bool is_queue,
                                     const char *name);

/* Starts a call that reads from a queue, and gives that queue retained. */
warren_status warren__channel_find_queue(warren_channel *channel, const char *name,
                                         struct named_queue **out_queue);

static inline void warren__channel_follow_up(warren_channel *channel, struct follow_up *after)
{
    if (UNLIKELY(!warren__follow_up_is_empty(after))) {
        warren__services_finish(&channel->vhost->services, after);
        warren__follow_up_init(after);
    }
    warren__memory_notify(&channel->broker->memory);
}

/* ---- Waiting: completion.c --------------- -------------------------------------------------- */

void warren__completions_init(warren_channel *channel);
void warren__completions_close(warren_channel *channel);

/*
 * Ends a call that may have stored or removed something, with no lock held. If `status` is
 * WARREN_OK it waits for the sync or, on a non-waiting channel, returns WARREN_PENDING.
 */
warren_status warren__store_finish(warren_channel *channel, warren_status status);

/* Waits for a publish's ticket, or arranges its `on_confirm`. */
warren_status warren__channel_confirm(warren_channel *channel, uint64_t ticket,
                                      uint64_t confirm_id);

/* Waits for any other call's ticket, or arranges its `on_complete`. */
warren_status warren__channel_complete(warren_channel *channel, uint64_t ticket);

/* Runs the callbacks for syncs that have an outcome. Returns whether there were any. */
bool warren__completions_dispatch(warren_channel *channel);

/* Refuses new data while storage is failing, and holds it back while storage is behind. */
warren_status warren__channel_await_storage(warren_channel *channel, bool needs_storage);

/* Waits for the queue's load, if it has one under way; or arranges `on_retry`. */
warren_status warren__channel_await_load(warren_channel *channel, struct queue *queue);

/* ---- Publishing: publish.c, partial.c and transaction.c -------------------------------------- */

COLD warren_status warren__refuse_body(warren_channel *channel, uint64_t size);

/* Counts and reports a message that reached no queue. Hold no lock. */
warren_status warren__publish_unroutable(warren_channel *channel, const warren_content *content,
                                         bool mandatory);

/* Whether sending to these queues has to wait for storage, or be refused. */
warren_status warren__publish_await_storage(warren_channel *channel, struct destinations to,
                                            bool persistent);

/* The queues that a message would reach, until the cache's reach is cleared; none if it is wrong.
 */
struct destinations warren__publish_foresee(warren_channel *channel, const warren_message *message);

/* As warren__uploads_await_way, where that applies, for `size` bytes to these queues. */
warren_status warren__publish_await_uploads(warren_channel *channel, struct destinations to,
                                            size_t size, struct upload *upload);

/* The gathered body, as a message would borrow it; and then, that a message now does. */
warren_status warren__partial_finish(warren_channel *channel, const warren_message *message,
                                     warren_bytes *out_body, struct lent_body *out_lent);
void warren__partial_end(warren_channel *channel, bool handed_over);

/* Keeps a publish until the commit. It takes over the reference to the message either way. */
warren_status warren__transaction_hold(warren_channel *channel, struct destinations to,
                                       const struct arrival *arrival, bool mandatory);

/* Whether the open transaction has room for this much more. */
warren_status warren__transaction_admit(warren_channel *channel, size_t size);

void warren__transaction_discard(warren_channel *channel);

/* ---- Consuming: subscription.c, receive.c, waiting.c and settle.c -------------------------- */

/* Opens a consumer of a new direct reply-to address, which only the caller knows of. */
warren_status warren__reply_consumer_open(warren_channel *channel,
                                          const warren_consumer_options *options,
                                          warren_consumer **out_consumer);

/* The channel's stand-in consumer for gets from this queue. */
warren_status warren__channel_getter(warren_channel *channel, struct named_queue *queue,
                                     bool auto_ack, warren_consumer **out_getter);
void warren__channel_drop_getter(warren_channel *channel);

/* Closes every consumer, and requeues every delivery. */
void warren__channel_close_consumers(warren_channel *channel);

/* The last step of closing a consumer, once no callback of it is running. */
void warren__consumer_dismiss(warren_consumer *consumer);

/* What has to follow the handing over of some deliveries. */
void warren__delivery_prepare_slowly(warren_delivery *delivery, struct queue *queue);

static inline void warren__delivery_prepare(warren_channel *channel, warren_delivery *delivery,
                                            struct queue *queue)
{
    if (UNLIKELY((delivery->entry.state & ENTRY_REDELIVERED) ||
                 ((delivery->entry.state & ENTRY_STORED) &&
                  (delivery->auto_ack ||
                   atomic_load_explicit(&queue->records_deliveries, memory_order_relaxed))) ||
                 channel->broker->options.on_event ||
                 atomic_load_explicit(&queue->ack_timeout_ms, memory_order_relaxed) != NEVER)) {
        warren__delivery_prepare_slowly(delivery, queue);
    }
    if (UNLIKELY(delivery->tag >= channel->ledger.audit_tag)) {
        warren__ledger_audit(delivery);
    }
}

/* As warren__consumer_take, and ready for the application. */
warren_status warren__channel_take(warren_channel *channel, warren_consumer *consumer,
                                   enum take_mode mode, struct taken *taken);

/* Follows a take that would block: waits until another is worth trying, or arranges `on_retry`. */
warren_status warren__channel_await_take(warren_channel *channel, warren_consumer *consumer,
                                         const struct taken *taken);

/* Spins, then sleeps, until one of the bell's bits is set. False if the deadline came first. */
bool warren__channel_wait(warren_channel *channel, unsigned bits, struct spinner *spinner,
                          uint64_t deadline_ns);

/* Lets a few more messages gather, for a consumer that has caught up with a stream of them. */
void warren__let_gather(warren_consumer *consumer);

/* Spins for a moment, and returns whether something has reached the consumer's queue. */
bool warren__consumer_watch(warren_consumer *consumer);

#endif
