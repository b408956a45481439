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

/* What kept part of a commit from its queue. The first cause stands. */
struct shortfall {
    struct named_queue *queue; /* NULL if nothing did. */
    warren_status status;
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
    struct buffer uncommitted;  /* Publishes; see transaction.c. */
    size_t committed_size;      /* How much of that a commit has sent, if it is under way. */
    struct shortfall shortfall; /* Of that commit. Its queue is retained. */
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

#endif
