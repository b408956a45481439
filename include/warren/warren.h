/*
 * warren: RabbitMQ's message model as a C library.
 *
 * A *broker* holds *vhosts*, which share nothing. In a vhost, a message is published to an
 * *exchange*, whose *bindings* pick the *queues* that get it; *consumers* take it from there and
 * acknowledge it. All of this is done through a *channel*, and each thread opens its own.
 *
 * These rules hold in every header:
 *
 * Options    Zero is the safe default for every field, and NULL options are all zero. Later
 *            versions only append fields, so start each struct from zero, as an initialiser does.
 *            The shared library's soname changes when a struct grows.
 * Timeouts   A call's `timeout_ms` is in real time. 0 does not wait; WARREN_FOREVER has no end.
 * Ownership  Arguments are borrowed for the call, unless its description says otherwise. Results
 *            come last, as `out_`; a handle is NULL after a failure, and closing NULL is harmless.
 * Threads    A channel and its consumers are used by one thread at a time. A delivery may be
 *            read and settled on any thread. Calls on a broker or connection are thread-safe.
 *            None is safe in a signal handler.
 * Errors     A failure returns a status and leaves a sentence: in warren_channel_error, or with
 *            no channel, in the `error` of the options. The channel stays usable. Any call may
 *            fail with WARREN_ERR_NO_MEMORY, _SYSTEM, _INVALID, _ACCESS or _CLOSED, and any change
 *            to a durable object with WARREN_ERR_STORAGE or _UNKNOWN, so lists leave those out.
 * Callbacks  A *callback* runs under no lock, and may call warren. A *hook* may not.
 */
#ifndef WARREN_H
#define WARREN_H

#include <warren/base.h>
#include <warren/message.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct warren_broker warren_broker;
typedef struct warren_connection warren_connection;
typedef struct warren_channel warren_channel;
typedef struct warren_consumer warren_consumer;
typedef struct warren_delivery warren_delivery;

/* ---- Events -------------------------------------------------------------------------------- */

/** Why a message left a queue, or never entered one, without being acknowledged. */
typedef enum warren_reason {
    WARREN_REASON_NONE,
    WARREN_REASON_UNROUTABLE,     /* No queue was bound for it. */
    WARREN_REASON_REJECTED,       /* A consumer rejected it. */
    WARREN_REASON_EXPIRED,        /* Its time to live ran out. */
    WARREN_REASON_OVERFLOW,       /* The queue was at its length limit. */
    WARREN_REASON_DELIVERY_LIMIT, /* It was requeued too often. */
    WARREN_REASON_DUPLICATE,      /* The queue had seen its message id. */
    WARREN_REASON_CYCLE,          /* Dead-lettering would have gone round for ever. */
    WARREN_REASON_PURGED,
    WARREN_REASON_QUEUE_DELETED,
    WARREN_REASON_CORRUPT, /* Storage could not give it back. */
    WARREN_REASON_COUNT
} warren_reason;

/** One static word for a reason, such as "expired". */
WARREN_API const char *warren_reason_text(warren_reason reason);

typedef enum warren_event_kind {
    WARREN_EVENT_PUBLISHED,
    WARREN_EVENT_ENQUEUED, /* Also when a delayed exchange holds it, under that name. */
    WARREN_EVENT_DELIVERED,
    WARREN_EVENT_ACKNOWLEDGED,
    WARREN_EVENT_REQUEUED,
    WARREN_EVENT_RETURNED,
    WARREN_EVENT_DEAD_LETTERED,
    WARREN_EVENT_DROPPED
} warren_event_kind;

/** One step in the life of one message. */
typedef struct warren_event {
    warren_event_kind kind;
    warren_reason reason; /* If dead-lettered or dropped. */
    const char *vhost;
    const char *queue;      /* NULL if no queue is involved. */
    warren_content content; /* Empty for messages dropped while they were on disk only. */
    uint64_t count;         /* 1, except for such messages, which are reported together. */
} warren_event;

/* ---- The broker ---------------------------------------------------------------------------- */

/** What a connection may do to an exchange or a queue. */
typedef enum warren_right {
    WARREN_RIGHT_CONFIGURE,
    WARREN_RIGHT_WRITE,
    WARREN_RIGHT_READ
} warren_right;

/**
 * For hosts with accounts of their own. These hooks are asked only about users whom the broker
 * does not know, from any thread, and should answer quickly.
 */
typedef struct warren_access_hooks {
    /* Whether to let the user in. `out_tags` starts at zero; see warren_user_tag in admin.h. */
    bool (*authenticate)(void *context, const char *user, warren_bytes password, bool from_loopback,
                         unsigned *out_tags);
    /* Whether the user has a right to an object or, if `name` is NULL, may open the vhost. A yes
     * may be remembered until warren_access_refresh. Required with `authenticate`. */
    bool (*authorize)(void *context, const char *user, const char *vhost, warren_right right,
                      const char *name);
    void *context;
} warren_access_hooks;

typedef struct warren_broker_options {
    /* Where durable objects and paged messages go; see storage.h. The broker owns it from this
     * call on, even if the call fails. */
    const struct warren_storage *storage;

    /* With no storage, accept durable declarations anyway, as a test suite wants. */
    bool ephemeral;

    /* The bound on memory for messages. 0: 256 MiB. At least 64 KiB. */
    size_t memory_limit_bytes;

    /* The largest body. 0: 128 MiB. Never more than 1 GiB, or the memory bound. */
    size_t max_message_bytes;

    /* For queues that set no `ack_timeout_ms` of their own. 0: none. */
    uint64_t ack_timeout_ms;

    /* Start no timer thread: the host calls warren_broker_run_timers. */
    bool manual_timers;

    /* A hook, for `manual_timers`: something is now due sooner than was last reported. */
    void (*on_timers_changed)(void *context);

    /* A callback that answers "what happened to my message?". It runs on the thread that caused
     * the event, so one message's events may arrive out of order. It must not use the channel
     * that caused it, or wait. */
    void (*on_event)(void *context, const warren_event *event);

    void *context; /* For the two above. */
    warren_access_hooks access;
    warren_host host;
    warren_error *error;
} warren_broker_options;

/**
 * Opens a broker, and recovers what its storage holds. A new broker has the vhost "/".
 *
 * Errors:
 *   WARREN_ERR_STORAGE      The storage cannot be read.
 *   WARREN_ERR_CORRUPT      What it holds makes no sense, in a way that damage does not explain.
 *   WARREN_ERR_UNSUPPORTED  It needs a newer version of warren, and has lost nothing.
 */
WARREN_API warren_status warren_broker_open(const warren_broker_options *options,
                                            warren_broker **out_broker);

/**
 * Makes every waiting and later call fail with WARREN_ERR_CLOSED. It frees nothing, and
 * deliveries can still be settled. Call it, join your threads, then close the broker. To let
 * them finish first, see warren_queue_wait_empty.
 */
WARREN_API void warren_broker_shutdown(warren_broker *broker);

/**
 * Closes mounted modules and whatever is still open, syncs storage, and frees every handle,
 * deliveries included. NULL is ignored.
 *
 * Threads: nothing else may be using the broker. Not from a callback.
 */
WARREN_API void warren_broker_close(warren_broker *broker);

/**
 * Runs the expiries and delays that are due. Returns the milliseconds until it should be called
 * again, or WARREN_FOREVER: a timeout for poll. Only a broker with `manual_timers` needs this.
 */
WARREN_API int warren_broker_run_timers(warren_broker *broker);

/** The host hooks in force, with defaults filled in, for modules to use as well. */
WARREN_API const warren_host *warren_broker_host(const warren_broker *broker);

/**
 * Has warren_broker_close call `close(module)` before it closes anything else, latest mount
 * first. A module that closes earlier calls warren_broker_unmount, which it may also do from
 * `close`.
 */
WARREN_API warren_status warren_broker_mount(warren_broker *broker, void (*close)(void *module),
                                             void *module);
WARREN_API void warren_broker_unmount(warren_broker *broker, void *module);

/* ---- Channels ------------------------------------------------------------------------------ */

typedef struct warren_channel_options {
    const char *vhost; /* NULL: "/". */

    /* The channel then has this connection's vhost, user and exclusive queues. NULL: it acts as
     * the host, which may do anything, and its exclusive queues are its own. */
    warren_connection *connection;

    /* The channel is only for the calls in admin.h, and needs no vhost to exist. */
    bool no_vhost;

    uint16_t number; /* How listings tell a connection's channels apart. */

    /* For a channel that cannot pass on encoded properties larger than this: `auto_ack` spares
     * such a delivery, so that it can be requeued. 0: no limit. */
    uint32_t max_properties_bytes;

    /* How long a publish waits at the memory bound. 0: 5 s. Or WARREN_ZERO, or WARREN_FOREVER. */
    int64_t publish_timeout_ms;

    /* A callback for a mandatory message that reached no queue. It runs inside the publish or
     * the commit, and must not publish on this channel or close it. */
    void (*on_return)(void *context, const warren_content *content);

    /* Makes confirms asynchronous: a publish that needs a sync returns WARREN_PENDING at once.
     * Later, in order, warren_channel_dispatch calls this with the message's `confirm_id`, if it
     * has one, and WARREN_OK or WARREN_ERR_UNKNOWN. */
    void (*on_confirm)(void *context, uint64_t confirm_id, warren_status status);

    /* Makes the channel non-waiting, for event loops. Publishes behave as with `on_confirm`. Any
     * other call that needs a sync takes effect, fills in its results and returns WARREN_PENDING;
     * warren_channel_dispatch later calls this once for each, in order, with WARREN_OK or
     * WARREN_ERR_UNKNOWN. */
    void (*on_complete)(void *context, warren_status status);

    /* On a non-waiting channel, a call that must wait before it can act returns
     * WARREN_ERR_WOULD_BLOCK. warren_channel_dispatch calls this when it is worth repeating. */
    void (*on_retry)(void *context);

    /* A hook, called from any thread: warren_channel_dispatch now has work. It is not called
     * again until a dispatch has begun, and never after the channel is closed. */
    void (*on_wake)(void *context);

    void *context; /* For all of the above. */
    warren_error *error;

    /* Whom the log names for this channel's changes to users, permissions and vhosts. It is
     * borrowed until the channel closes. NULL: "the host". */
    const char *actor;
} warren_channel_options;

/**
 * Opens a channel.
 *
 * Errors:
 *   WARREN_ERR_NOT_FOUND  There is no such vhost.
 */
WARREN_API warren_status warren_channel_open(warren_broker *broker,
                                             const warren_channel_options *options,
                                             warren_channel **out_channel);

/**
 * Closes a channel and its consumers, rolls back its transaction, and requeues what it has not
 * settled. Deliveries that you still hold stay readable, but are stale. The channel's own
 * callbacks may call this; no other callback of the channel starts afterwards. NULL is ignored.
 */
WARREN_API void warren_channel_close(warren_channel *channel);

/**
 * The sentence for the channel's latest failure, which the next call may overwrite. The address
 * is the same for the channel's whole life, so `check(call(), warren_channel_error(channel))`
 * works in whichever order the arguments are evaluated.
 */
WARREN_API const char *warren_channel_error(const warren_channel *channel);

/**
 * Runs the channel's callbacks on this thread: deliveries, cancellations, confirms, completions.
 * Waits up to `timeout_ms` for the first, then does a bounded amount of work and returns. Having
 * nothing to do is no error; `out_worked`, which may be NULL, says whether there was anything.
 *
 * Errors:
 *   WARREN_ERR_STATE  Called from one of the channel's own callbacks.
 */
WARREN_API warren_status warren_channel_dispatch(warren_channel *channel, int timeout_ms,
                                                 bool *out_worked);

/**
 * Gives a descriptor for poll, epoll or select. It is readable exactly while
 * warren_channel_dispatch has work, or warren_consumer_next has a result for one of the channel's
 * consumers. Call those with a timeout of 0.
 *
 * Ownership: the channel owns the descriptor; do not read or close it.
 */
WARREN_API warren_status warren_channel_descriptor(warren_channel *channel, int *out_descriptor);

/**
 * Waits until everything that the channel has done so far is synced, even if it is non-waiting.
 *
 * Errors: WARREN_ERR_UNKNOWN if the sync failed.
 */
WARREN_API warren_status warren_channel_sync(warren_channel *channel);

/**
 * Limits the unsettled deliveries of all the channel's consumers together. 0: no limit. At the
 * limit, consumers with auto_ack wait too.
 */
WARREN_API warren_status warren_channel_set_prefetch(warren_channel *channel, uint32_t prefetch);

/**
 * Stops or restarts `on_delivery` callbacks, as when a socket is full. It takes effect at once,
 * even inside a callback, and new messages go to consumers elsewhere.
 */
WARREN_API void warren_channel_pause(warren_channel *channel, bool paused);

/** Whether the channel's latest WARREN_ERR_WOULD_BLOCK was for the memory bound, not the disk. */
WARREN_API bool warren_channel_is_blocked(const warren_channel *channel);

/**
 * Whether settling many deliveries at once is still going on. A non-waiting channel leaves all but
 * the first few thousand to the timer thread, and `on_retry` follows when they are done.
 */
WARREN_API bool warren_channel_is_settling(const warren_channel *channel);

/* ---- Exchanges ----------------------------------------------------------------------------- */

typedef enum warren_exchange_type {
    WARREN_EXCHANGE_DIRECT,         /* The binding key equals the routing key. */
    WARREN_EXCHANGE_FANOUT,         /* Every binding matches. */
    WARREN_EXCHANGE_TOPIC,          /* Words between dots: `*` is one, `#` is zero or more. */
    WARREN_EXCHANGE_HEADERS,        /* The binding's arguments match the message's headers. */
    WARREN_EXCHANGE_CONSISTENT_HASH /* One binding per message; the binding key is a weight. */
} warren_exchange_type;

typedef struct warren_exchange_options {
    const char *name;
    warren_exchange_type type;
    const char *type_name; /* In place of `type` and `delayed`: as AMQP spells it. */
    bool passive;          /* Only check that the exchange exists. */
    bool durable;          /* Survives a restart; needs storage. */
    bool auto_delete;      /* Goes when its last binding does. */
    bool internal;         /* Takes messages only from other exchanges. */

    /* x-delayed-message: a message with an "x-delay" header is routed that many ms later. */
    bool delayed;

    const char *alternate_exchange; /* alternate-exchange: gets what no binding matches. */
    const char *hash_header;        /* hash-header: hashed in place of the routing key. */
    warren_table arguments;         /* The same settings by their AMQP names, and any others. */
} warren_exchange_options;

/**
 * Creates an exchange, or finds the existing one if its options match. Every vhost starts with
 * amq.direct, amq.fanout, amq.topic, amq.headers and amq.match; other "amq." names are reserved.
 *
 * Errors:
 *   WARREN_ERR_MISMATCH   It exists with other options.
 *   WARREN_ERR_NOT_FOUND  It does not exist, and the call is passive.
 */
WARREN_API warren_status warren_exchange_declare(warren_channel *channel,
                                                 const warren_exchange_options *options);

/** Conditions on a delete, to be combined with `|`. */
enum {
    WARREN_IF_UNUSED = 1, /* A queue has no consumer; an exchange is the source of no binding. */
    WARREN_IF_EMPTY = 2 /* For queues only: it holds nothing; a classic one may have deliveries. */
};

/**
 * Deletes an exchange and its bindings. A missing one is no error.
 *
 * Errors:
 *   WARREN_ERR_IN_USE  A condition does not hold.
 */
WARREN_API warren_status warren_exchange_delete(warren_channel *channel, const char *name,
                                                unsigned conditions);

/* ---- Queues -------------------------------------------------------------------------------- */

/** What a queue does with a message that would take it past a length limit. */
typedef enum warren_overflow {
    WARREN_OVERFLOW_DEFAULT,           /* Drop the head, unless a policy says otherwise. */
    WARREN_OVERFLOW_DROP_HEAD,         /* Dead-letter the message that is next for delivery. */
    WARREN_OVERFLOW_REJECT_PUBLISH,    /* Refuse the new message. */
    WARREN_OVERFLOW_REJECT_PUBLISH_DLX /* Refuse the new message, and dead-letter it. */
} warren_overflow;

/** Each setting names the AMQP argument that it stands for. (z): takes WARREN_ZERO. */
typedef struct warren_queue_options {
    const char *name; /* NULL or "": the broker picks a unique name. */
    bool passive;     /* Only check that the queue exists. */
    bool durable;     /* Survives a restart; needs storage. */
    bool exclusive;   /* For this connection only, and goes when it closes. */
    bool auto_delete; /* Goes when its last consumer does. */

    uint64_t message_ttl_ms;  /* x-message-ttl (z): how long a message may wait. */
    uint64_t expires_ms;      /* x-expires: the queue goes after this long unused. */
    uint64_t max_length;      /* x-max-length (z): of ready messages. */
    uint64_t max_bytes;       /* x-max-length-bytes (z): of ready messages' bodies. */
    warren_overflow overflow; /* x-overflow */
    uint8_t max_priority;     /* x-max-priority: higher priorities count as this one. */

    const char *dead_letter_exchange;    /* x-dead-letter-exchange: "" is the default exchange. */
    const char *dead_letter_routing_key; /* x-dead-letter-routing-key: NULL keeps the keys. */

    /* x-delivery-limit (z): a message that is requeued, or in hand at a crash, more often than this
     * is dead-lettered. 262,142 at most. 0: 20 for a quorum or retrying queue with a dead-letter
     * exchange, or none. After a crash, some deliveries wait for a sync, even on a non-waiting
     * channel. */
    uint64_t delivery_limit;

    /* x-retry-delay: a requeued message rejoins the tail after this long, doubled each time. */
    uint64_t retry_delay_ms;
    uint64_t retry_max_delay_ms; /* x-retry-max-delay: where doubling stops. 0: an hour. */

    /* x-deduplication-window: a message whose id was enqueued this recently is dropped. */
    uint64_t deduplication_ms;
    uint64_t deduplication_size; /* x-deduplication-size: ids kept at most. 0: 100,000. */

    /* x-consumer-timeout: a consumer that holds a delivery this long is cancelled. */
    uint64_t ack_timeout_ms;

    bool single_active_consumer; /* x-single-active-consumer: one at a time is served. */
    bool lazy;                   /* x-queue-mode=lazy: keep the backlog in storage. */
    bool quorum;                 /* x-queue-type=quorum: stores every message. */
    const char *master_locator;  /* x-queue-master-locator: checked and kept. */
    const char *ha_policy;       /* x-ha-policy: checked and kept. */
    warren_array ha_nodes;       /* x-ha-nodes: checked and kept. */

    warren_table arguments; /* The same settings by their AMQP names, and any others. */

    /* x-dead-letter-strategy=at-least-once: a dead letter that no queue would get, or that one
     * would refuse, is held until they all take it. */
    bool dead_letter_at_least_once;
} warren_queue_options;

/** What a declaration learns. warren_queue_list tells more, such as what is unacknowledged. */
typedef struct warren_queue_info {
    char name[WARREN_NAME_MAX + 1];
    uint64_t ready;   /* Waiting for a consumer. */
    uint64_t delayed; /* Waiting for a delay or a retry to end. */
    uint32_t consumers;
} warren_queue_info;

/**
 * Creates a queue, or finds the existing one if its options match. `out_info` may be NULL.
 *
 * Errors:
 *   WARREN_ERR_MISMATCH   It exists with other options.
 *   WARREN_ERR_LOCKED     It is exclusive to another connection.
 *   WARREN_ERR_NOT_FOUND  It does not exist, and the call is passive.
 */
WARREN_API warren_status warren_queue_declare(warren_channel *channel,
                                              const warren_queue_options *options,
                                              warren_queue_info *out_info);

/**
 * Discards a queue's ready, delayed and held messages. `out_count`, which may be NULL, is how many
 * were ready.
 *
 * Errors: WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED.
 */
WARREN_API warren_status warren_queue_purge(warren_channel *channel, const char *name,
                                            uint64_t *out_count);

/**
 * Deletes a queue with its messages and bindings, and cancels its consumers. A missing one is no
 * error. `out_count`, which may be NULL, is how many ready messages it had.
 *
 * Errors: WARREN_ERR_IN_USE, WARREN_ERR_LOCKED.
 */
WARREN_API warren_status warren_queue_delete(warren_channel *channel, const char *name,
                                             unsigned conditions, uint64_t *out_count);

/**
 * Waits up to `timeout_ms` until a queue has no message that is ready, delayed, set aside for a
 * consumer, unsettled or held as a dead letter. To finish the work in hand before a shutdown, stop
 * publishing and call this for each queue, upstream first. It may return up to 32 ms late, and runs
 * none of the channel's callbacks meanwhile.
 *
 * Errors:
 *   WARREN_ERR_TIMEOUT                       The sentence says what is left.
 *   WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED  As for the queue.
 */
WARREN_API warren_status warren_queue_wait_empty(warren_channel *channel, const char *name,
                                                 int timeout_ms);

typedef struct warren_peeked {
    warren_content content;
    bool redelivered;
} warren_peeked;

/**
 * Shows the callback up to `limit` ready messages, in delivery order, and changes nothing. `limit`
 * 0 means all. It stops early if the callback returns false, if more would not fit in memory or,
 * on a non-waiting channel, where the queue is paged.
 *
 * Errors: WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED.
 */
WARREN_API warren_status warren_queue_peek(warren_channel *channel, const char *name,
                                           uint64_t limit,
                                           bool (*visit)(void *, const warren_peeked *),
                                           void *context);

/**
 * Moves dead letters from this queue back to the queue where each last died, with the exchange
 * and routing key that it had there. A message stays if it has no such queue, or that queue
 * refuses it. `limit` 0 means all that are ready now. `out_moved` may be NULL.
 * A user needs the rights to read the queue and to write to the default exchange.
 *
 * Errors:
 *   WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED  As for the queue.
 *   WARREN_ERR_FULL                          It stopped early, as those that stay fill memory.
 */
WARREN_API warren_status warren_queue_redrive(warren_channel *channel, const char *name,
                                              uint64_t limit, uint64_t *out_moved);

/* ---- Bindings ------------------------------------------------------------------------------ */

/** A binding is all of these together, with its arguments in any order. */
typedef struct warren_binding {
    const char *exchange; /* The source. */
    const char *key;      /* NULL: the empty key. */
    const char *destination;

    /* For a headers exchange: the headers to match, and "x-match" as "all" (the default), "any",
     * "all-with-x" or "any-with-x". Without -with-x, names that start with "x-" are skipped. */
    warren_table arguments;

    uint16_t key_size; /* If not zero, the size of a key that may hold any byte. */
} warren_binding;

/**
 * Bind and unbind a queue or an exchange. Repeating either is no error. Once the call returns,
 * every later publish sees it. A queue gets one copy however many paths lead to it.
 *
 * Errors: WARREN_ERR_NOT_FOUND (binding only), WARREN_ERR_LOCKED.
 */
WARREN_API warren_status warren_queue_bind(warren_channel *channel, const warren_binding *binding);
WARREN_API warren_status warren_queue_unbind(warren_channel *channel,
                                             const warren_binding *binding);
WARREN_API warren_status warren_exchange_bind(warren_channel *channel,
                                              const warren_binding *binding);
WARREN_API warren_status warren_exchange_unbind(warren_channel *channel,
                                                const warren_binding *binding);

/* ---- Publishing ---------------------------------------------------------------------------- */

/**
 * Copies a message into the queues that its exchange picks. WARREN_OK is the confirm: they all
 * have it and, if any of them stores it, it is synced. A durable queue stores persistent messages,
 * and a quorum queue all. If memory is short and one of the queues holds more than its share, it
 * waits for the channel's `publish_timeout_ms`.
 *
 * Errors:
 *   WARREN_ERR_UNROUTABLE  It reached no queue, and does not have `allow_unroutable`.
 *   WARREN_ERR_REFUSED     A queue refused it; the others have it.
 *   WARREN_ERR_UNKNOWN     It is queued, but the sync failed.
 *   WARREN_ERR_STORAGE     It needs storage, which is full or failing. It is not queued.
 *   WARREN_ERR_FULL        The wait timed out, or only this connection could have ended it, by
 *                          settling. The sentence names the cause.
 *   WARREN_ERR_NOT_FOUND   There is no such exchange.
 *   WARREN_ERR_TOO_LARGE   The body is over the broker's limit.
 */
WARREN_API warren_status warren_publish(warren_channel *channel, const warren_message *message);

/**
 * Publishes in order, with one sync for all. A failure does not stop the rest, unless it is
 * WARREN_ERR_FULL, _WOULD_BLOCK or _CLOSED, which the rest then share. Returns the first error,
 * though WARREN_ERR_UNROUTABLE only if there is no other. `out_statuses`, which may be NULL, gets
 * a status for each message.
 */
WARREN_API warren_status warren_publish_batch(warren_channel *channel,
                                              const warren_message *messages, size_t count,
                                              warren_status *out_statuses);

/**
 * Publishes without copying the body, which must not change until it is released.
 *
 * Ownership: whatever the status, the hook `release(context)` is called exactly once, from any
 * thread, when warren no longer needs the body. With a body from malloc, pass `free` and it.
 */
WARREN_API warren_status warren_publish_owned(warren_channel *channel,
                                              const warren_message *message,
                                              void (*release)(void *context), void *context);

/**
 * Gather a body that arrives in parts, inside the memory bound, for a message with
 * `body_appended`. Begin checks the size, reserves nothing, and discards any unpublished body.
 * After the first few KiB, append waits for room for the whole body, as a publish does. If many
 * bodies are unfinished, more are gathered in storage. With no storage they wait, and a body that
 * gains less than 1/64 of its size in a second may be dropped for them.
 *
 * Given the `message` that is to be published, append waits for that message's queues, so a
 * publisher to a full queue waits before it holds the body, and not again in the publish.
 *
 * Errors:
 *   WARREN_ERR_TOO_LARGE  The size is over the broker's limit.
 *   WARREN_ERR_INVALID    The part would go past the size. It is not appended.
 *   WARREN_ERR_STATE      No body has been begun.
 *   WARREN_ERR_FULL       The wait timed out, or the body was dropped.
 *   WARREN_ERR_STORAGE    The body is being gathered in storage, which has failed.
 */
WARREN_API warren_status warren_body_begin(warren_channel *channel, uint64_t size);
WARREN_API warren_status warren_body_append(warren_channel *channel, warren_bytes part);
WARREN_API warren_status warren_body_append_for(warren_channel *channel,
                                                const warren_message *message, warren_bytes part);

/**
 * Transactions. After select, the channel's publishes and settlements take effect only at a
 * commit, all or none across a crash. A message is routed when it is published. A rollback
 * leaves deliveries unsettled, to be settled by tag or recovered. One open transaction may
 * hold half the memory bound; a publish past that fails with WARREN_ERR_TOO_LARGE. On a
 * non-waiting channel, a commit of thousands returns WARREN_ERR_WOULD_BLOCK until it is through.
 *
 * Errors:
 *   WARREN_ERR_STATE      Commit or rollback without select, or rollback during such a commit.
 *   WARREN_ERR_REFUSED    The commit took effect, but a queue refused a message.
 *   WARREN_ERR_NOT_FOUND  The commit took effect, but a message's queue had been deleted.
 */
WARREN_API warren_status warren_transaction_select(warren_channel *channel);
WARREN_API warren_status warren_transaction_commit(warren_channel *channel);
WARREN_API warren_status warren_transaction_rollback(warren_channel *channel);

/* ---- Consuming ----------------------------------------------------------------------------- */

/**
 * Direct reply-to. Consume from this name with `auto_ack`, then publish with it as `reply_to`:
 * the broker puts in an address, and what is published there comes to that consumer.
 */
#define WARREN_REPLY_TO "amq.rabbitmq.reply-to"

typedef struct warren_consumer_options {
    const char *queue;
    const char *tag;   /* Unique on the channel. NULL or "": the broker picks one. */
    uint32_t prefetch; /* The most unsettled deliveries. 0: no limit. */
    bool auto_ack;     /* A message counts as acknowledged once it is handed over. */
    bool exclusive;    /* Be the queue's only consumer. */
    int32_t priority;  /* x-priority: served before consumers with a lower one. */

    /* A consumer normally pulls: it is given a message only while it waits for one, so a busy
     * worker hoards nothing. With `push`, messages are set aside for it whenever it is within its
     * prefetch and a small buffer, as for a consumer at the end of a socket. */
    bool push;

    /* If set, deliveries come here from warren_channel_dispatch, not from warren_consumer_next.
     * The callback owns the delivery. */
    void (*on_delivery)(void *context, warren_delivery *delivery);

    /* With `on_delivery`: the broker ended the consumer, with WARREN_ERR_CANCELLED or
     * WARREN_ERR_ACK_TIMEOUT. It still has to be closed, here or later. */
    void (*on_cancel)(void *context, warren_consumer *consumer, warren_status cause);

    /* A hook, called once after the last callback, if the consumer opened: free `context` here. */
    void (*on_close)(void *context);

    void *context;
    warren_table arguments; /* "x-priority", and any others. */
} warren_consumer_options;

/**
 * Starts consuming. A queue's messages go to its consumers by priority, then in turn. With
 * `on_delivery`, `out_consumer` may be NULL.
 *
 * Errors:
 *   WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED  As for the queue.
 *   WARREN_ERR_ACCESS                        An exclusive consumer is in the way.
 *   WARREN_ERR_EXISTS                        The tag is in use.
 */
WARREN_API warren_status warren_consumer_open(warren_channel *channel,
                                              const warren_consumer_options *options,
                                              warren_consumer **out_consumer);

/**
 * Cancels a consumer and frees the handle. Deliveries that it handed over stay unsettled. A
 * callback may call this; none of the consumer's starts afterwards. NULL is ignored.
 */
WARREN_API void warren_consumer_close(warren_consumer *consumer);

/** The tag that was given or picked. It lasts as long as the consumer. */
WARREN_API const char *warren_consumer_tag(const warren_consumer *consumer);

/**
 * Waits up to `timeout_ms` for the next delivery.
 *
 * Ownership: the delivery is yours until you ack, reject, requeue or release it. While you hold
 * it, its message stays in memory.
 * Errors:
 *   WARREN_ERR_TIMEOUT      Nothing came.
 *   WARREN_ERR_CANCELLED    The queue was deleted.
 *   WARREN_ERR_ACK_TIMEOUT  The consumer was too slow, and its deliveries were requeued.
 *   WARREN_ERR_STATE        The consumer has `on_delivery`.
 */
WARREN_API warren_status warren_consumer_next(warren_consumer *consumer, int timeout_ms,
                                              warren_delivery **out_delivery);

/**
 * Waits as warren_consumer_next does for one delivery, then adds any more that are ready. Each is
 * yours to settle. After a failure, `out_count` is 0.
 */
WARREN_API warren_status warren_consumer_next_batch(warren_consumer *consumer, int timeout_ms,
                                                    warren_delivery **out_deliveries,
                                                    size_t capacity, size_t *out_count);

/**
 * Takes one message without a consumer, whatever the prefetch. `out_remaining` may be NULL.
 *
 * Ownership: as for warren_consumer_next.
 * Errors: WARREN_ERR_EMPTY, WARREN_ERR_NOT_FOUND, WARREN_ERR_LOCKED; and WARREN_ERR_FULL if the
 * deliveries that the channel holds are more than its share of the memory bound.
 */
WARREN_API warren_status warren_queue_get(warren_channel *channel, const char *name, bool auto_ack,
                                          warren_delivery **out_delivery, uint64_t *out_remaining);

/**
 * Publishes a request with a private `reply_to` and, unless it has one, a `correlation_id`, and
 * waits for the reply that echoes that id. Late replies to earlier requests are discarded.
 *
 * Ownership: release the reply.
 * Errors: WARREN_ERR_TIMEOUT, WARREN_ERR_STATE in a transaction, and those of warren_publish.
 */
WARREN_API warren_status warren_request(warren_channel *channel, const warren_message *request,
                                        int timeout_ms, warren_delivery **out_reply);

/**
 * Publishes `body` to a request's `reply_to`, with its `correlation_id`. The request still has to
 * be settled.
 *
 * Errors: WARREN_ERR_UNROUTABLE if the requester has gone, and the others of warren_publish.
 */
WARREN_API warren_status warren_reply(warren_channel *channel, const warren_delivery *request,
                                      warren_bytes body);

/* ---- Deliveries ---------------------------------------------------------------------------- */

/* What these return lasts as long as the delivery does, even if its queue or channel is gone. */
WARREN_API warren_bytes warren_delivery_body(const warren_delivery *delivery);
WARREN_API warren_content warren_delivery_content(const warren_delivery *delivery);
WARREN_API warren_properties warren_delivery_properties(const warren_delivery *delivery);

/** The delivery's number on its channel, from 1. */
WARREN_API uint64_t warren_delivery_tag(const warren_delivery *delivery);

/** Whether the message may have been delivered before. */
WARREN_API bool warren_delivery_redelivered(const warren_delivery *delivery);

/**
 * How often the message was requeued. A quorum queue, or one with a delivery limit or retries,
 * also puts this in the header "x-delivery-count".
 */
WARREN_API uint32_t warren_delivery_count(const warren_delivery *delivery);

/**
 * Settle a delivery: it is done; or it is dead-lettered, if the queue has somewhere to send it,
 * and otherwise dropped; or it goes back to its place in the queue, marked redelivered.
 *
 * Ownership: the handle is freed, whatever the status.
 * Threads: any. There is no sentence, as the channel may be in use elsewhere.
 * Errors:
 *   WARREN_ERR_STALE  It was settled already: by tag, by recover, or by closing its channel.
 */
WARREN_API warren_status warren_delivery_ack(warren_delivery *delivery);
WARREN_API warren_status warren_delivery_reject(warren_delivery *delivery);
WARREN_API warren_status warren_delivery_requeue(warren_delivery *delivery);

/**
 * Frees the handle without settling: for an `auto_ack` or stale delivery, or one that you will
 * settle by tag. NULL is ignored.
 */
WARREN_API void warren_delivery_release(warren_delivery *delivery);

typedef enum warren_outcome {
    WARREN_ACK,
    WARREN_REJECT,
    WARREN_REQUEUE
} warren_outcome;

/**
 * Settle the delivery with this tag; or every unsettled one up to it, where tag 0 means all.
 * Handles that you still hold become stale, and have to be released.
 *
 * Errors:
 *   WARREN_ERR_STALE  No unsettled delivery has the tag.
 */
WARREN_API warren_status warren_channel_settle(warren_channel *channel, uint64_t tag,
                                               warren_outcome outcome);
WARREN_API warren_status warren_channel_settle_up_to(warren_channel *channel, uint64_t tag,
                                                     warren_outcome outcome);

/** Requeues every unsettled delivery at once, even in a transaction. */
WARREN_API warren_status warren_channel_recover(warren_channel *channel);

/* ---- Connections --------------------------------------------------------------------------- */

/** A connection is an identity that several channels share. Most C programs need none. */
typedef struct warren_connection_options {
    const char *vhost; /* NULL: "/". */

    const char *user; /* NULL: the host, which may do anything. */
    warren_bytes password;
    bool trusted;       /* The host has identified the user itself, so no password is checked. */
    bool from_loopback; /* The peer is on this machine, which some users must be. */

    /* For listings only. */
    const char *name;
    const char *protocol;
    const char *mechanism;
    const char *peer_host;
    const char *local_host;
    uint16_t peer_port;
    uint16_t local_port;
    uint16_t heartbeat_s;
    uint16_t channel_max;
    uint32_t frame_max;
    bool secure;
    warren_table client_properties;

    /* A hook, called at most once, from any thread, and never after the connection is closed: the
     * broker has ended the connection. Its calls now fail, and it still has to be closed. */
    void (*on_end)(void *context, const char *reason);

    void *context;
    warren_error *error;
} warren_connection_options;

/**
 * Logs in and opens a connection.
 *
 * Errors:
 *   WARREN_ERR_ACCESS     The login failed, or the user has no permissions in the vhost.
 *   WARREN_ERR_NOT_FOUND  The login succeeded, but there is no such vhost.
 */
WARREN_API warren_status warren_connection_open(warren_broker *broker,
                                                const warren_connection_options *options,
                                                warren_connection **out_connection);

/**
 * Closes the connection's channels and deletes its exclusive queues. NULL is ignored.
 *
 * Threads: nothing else may be using the connection or its channels.
 */
WARREN_API void warren_connection_close(warren_connection *connection);

/**
 * For a module: counts its buffers for this connection, now `bytes` in all, against the memory
 * bound. Returns how large they should be at most for now, which is 4 KiB or more.
 *
 * Threads: one at a time for each connection.
 */
WARREN_API size_t warren_connection_buffer(warren_connection *connection, size_t bytes);

/** Adds to the bytes that listings show for the connection. */
WARREN_API void warren_connection_count_bytes(warren_connection *connection, uint64_t received,
                                              uint64_t sent);

#ifdef __cplusplus
}
#endif

#endif
