/*
 * A reference model of queues, written to be obviously right: one array of messages, searched from
 * end to end. It is plain data, so a step can be tried on a copy.
 *
 * Queues come in pairs that can dead-letter into each other, and amq.fanout is bound to the first
 * of each. A channel has at most one consumer, whose priority is the channel's number.
 */
#ifndef WARREN_TEST_CORE_MODEL_H
#define WARREN_TEST_CORE_MODEL_H

#include <warren/admin.h>

#include "support/support.h"

enum {
    MODEL_QUEUES = 4,
    MODEL_CHANNELS = 4,
    MODEL_MESSAGES = 96,
    MODEL_IDS = 6,
    MODEL_DEATHS = 8,
    MODEL_BODY_MAX = 3000,

    MODEL_FANOUT = MODEL_QUEUES, /* In place of a queue, for a publish. */
    MODEL_DELETED = MODEL_QUEUES /* In place of a queue, for a message or a consumer. */
};

#define MODEL_NEVER UINT64_MAX

/* What a publisher decides. */
struct model_content {
    uint32_t number;
    uint32_t size;
    uint8_t priority;
    uint8_t id; /* Below MODEL_IDS. 0: none. */
    bool persistent;
    uint64_t ttl_ms; /* Or MODEL_NEVER. */
    uint64_t delay_ms;
};

enum model_state {
    MODEL_FREE,
    MODEL_STAGED,
    MODEL_DELAYED,
    MODEL_READY,
    MODEL_HELD,
    MODEL_DYING,
    MODEL_PASSED_OVER /* By the redrive that is under way. */
};

struct model_message {
    enum model_state state;
    struct model_content content;
    unsigned queue;
    uint64_t order;
    uint64_t deadline_ms;
    uint64_t expiry_ms; /* While it waits for a retry, which counts against its time to live. */
    uint32_t requeues;
    warren_reason reason; /* While dying. */

    /* While staged or held. */
    unsigned channel;
    uint64_t consumer; /* 0 for a get. */
    uint64_t tag;
    uint64_t settled_order; /* Not 0 if the open transaction settles it. */
    warren_outcome outcome;

    size_t death_count;
    struct model_death {
        unsigned queue;
        warren_reason reason;
        int64_t count;
        bool redriven;      /* Since then, so it closes no cycle. */
    } deaths[MODEL_DEATHS]; /* Newest first. */
};

struct model_queue {
    warren_queue_options options; /* Any dead-letter exchange leads to its partner. */
    uint64_t discarded;           /* Dead-lettered or dropped, other than by a purge. */
    uint64_t incumbent;           /* The active consumer when the latest one opened. */
    struct model_seen {
        uint64_t order; /* 0 if not seen. */
        uint64_t until_ms;
        bool persistent;
    } seen[MODEL_IDS];
};

struct model_channel {
    bool transactional;
    bool lost_a_publish; /* Its transaction has one for a queue that was deleted. */
    uint32_t prefetch;
    uint64_t last_tag;
    uint64_t consumer; /* When it opened. 0: there is none. */
    unsigned queue;
    warren_consumer_options options;
};

enum model_action {
    MODEL_PUBLISH,
    MODEL_GET,
    MODEL_NEXT,
    MODEL_SETTLE,
    MODEL_SETTLE_UP_TO,
    MODEL_RECOVER,
    MODEL_CONSUME,
    MODEL_CANCEL,
    MODEL_SET_PREFETCH,
    MODEL_REOPEN_CHANNEL,
    MODEL_SELECT,
    MODEL_COMMIT,
    MODEL_ROLLBACK,
    MODEL_PEEK,
    MODEL_PURGE,
    MODEL_REDRIVE,
    MODEL_REDECLARE,
    MODEL_WAIT,    /* No further than model_next_deadline. */
    MODEL_RESTART, /* With no consumer, transaction or unsettled delivery. */
    MODEL_ACTIONS
};

struct model_step {
    enum model_action action;
    unsigned channel;
    unsigned queue;
    uint64_t amount; /* A tag, a prefetch, a limit or a wait. */
    warren_outcome outcome;
    struct model_content content;
    warren_consumer_options consumer; /* A get uses only `auto_ack`. */
    warren_queue_options declaration;
};

struct model {
    bool pages;
    uint64_t now_ms;
    uint64_t order;
    struct model_queue queues[MODEL_QUEUES];
    struct model_channel channels[MODEL_CHANNELS];
    struct model_message messages[MODEL_MESSAGES];
};

struct model_result {
    /* The API leaves the order of some of the step's effects open, or the model has no room. */
    bool undecided;
    warren_status status;
    uint64_t count; /* Purged, deleted or moved. */

    /* What was delivered, in order, or peeked at. */
    size_t shown_count;
    struct model_message shown[MODEL_MESSAGES];
};

void model_apply(struct model *model, const struct model_step *step, struct model_result *result);

size_t model_count(const struct model *model, unsigned queue, enum model_state state);
uint64_t model_next_deadline(const struct model *model);

extern const char *const model_queue_names[MODEL_QUEUES];

warren_queue_options model_random_declaration(struct generator *generator, unsigned queue);
struct model_step model_random_step(struct generator *generator, const struct model *model);

#endif
