/* The state of one program of lifetime_model_test.c, and the rules that its reference follows. */
#ifndef WARREN_TEST_CORE_LIFETIME_MODEL_H
#define WARREN_TEST_CORE_LIFETIME_MODEL_H

#include <warren/storage.h>

#include "scene.h"

enum {
    QUEUES = 3,
    CLIENTS = 3,
    KEYS = 6,
    MESSAGES = 64,
    STEPS = 400,
    EVENT_KINDS = WARREN_EVENT_DROPPED + 1,
    DELETED = QUEUES /* In place of a queue. */
};

/* Steps are taken on whole ticks. Each kind of deadline has its own offset, so none coincide. */
enum {
    TICK_MS = 10,
    DELAY_OFFSET_MS = 1,
    TIMEOUT_OFFSET_MS = 2,
    IDLE_OFFSET_MS = 4
};

#define NEVER UINT64_MAX

struct queue {
    bool exists;
    bool hashed; /* Bound to the consistent-hash exchange. */
    bool timed;  /* Bound to the delayed exchange, by its own name. */
    uint64_t used_ms;
    warren_queue_options options;
};

struct client {
    warren_channel *channel;
    warren_consumer *consumer;
    uint64_t consumer_id;
    struct queue *queue;
    warren_status ended; /* Why the broker ended the consumer, or WARREN_OK. */

    warren_consumer *replies;
    uint64_t address;

    uint64_t confirm_ids[STEPS];
    size_t pending_count;
    size_t confirmed_count;
};

struct message {
    enum {
        FREE,
        DELAYED,
        READY,
        HELD,
        REPLY
    } state;
    uint64_t number;
    uint64_t order;
    uint64_t due_ms; /* While delayed or held. */
    uint64_t address;
    struct queue *queue;
    bool persistent;
    bool redelivered;

    /* While held. */
    struct client *client;
    uint64_t consumer_id; /* 0 for a get. */
    uint64_t tag;
};

struct lifetime_run {
    uint64_t seed;
    size_t step;
    struct generator generator;
    warren_memory_store *store;
    uint64_t now_ms;
    uint64_t serial;
    struct queue queues[QUEUES + 1];
    struct client clients[CLIENTS];
    struct message messages[MESSAGES];
    unsigned homes[KEYS]; /* The queues to which each key may hash, as bits. */
    uint64_t events[EVENT_KINDS][WARREN_REASON_COUNT];
    _Atomic uint64_t heard[EVENT_KINDS][WARREN_REASON_COUNT];
};

/* What the programs must come to, or they have shown nothing. */
struct lifetime_reach {
    size_t expiries, timeouts, confirms, replies, late_replies, releases, repeated_keys;
};

extern struct lifetime_run run;
extern struct lifetime_reach reached;

#define EACH(type, item, array)                                                                    \
    for (struct type *item = (array); item < (array) + COUNT(array); item++)

const char *name_of(const struct queue *queue);
unsigned bit_of(const struct queue *queue);
void expect_event(warren_event_kind kind);
void drop(struct message *message, warren_reason reason);
void enqueue(struct message *message);
void requeue(struct message *message);
struct message *find_free(void);
size_t count_in(const struct queue *queue, unsigned state);
struct message *front_of(const struct queue *queue);
size_t count_consumers(const struct queue *queue);
void end_consumer(struct client *client, warren_status cause);
unsigned hashed_queues(void);
void set_hashed(struct queue *queue, bool hashed);
void forget_queue(struct queue *queue);
uint64_t next_deadline(void);
void do_what_is_due(void);

#endif
