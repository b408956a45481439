/*
 * The load generator: one publishing and one consuming connection, driven by the calling thread.
 *
 * Every body starts and ends with its number, and each queue must deliver its numbers in order,
 * with none missing or repeated.
 */
#ifndef WARREN_BENCH_AMQP_LOAD_H
#define WARREN_BENCH_AMQP_LOAD_H

#include <warren/warren.h>

#include "topology.h"

enum end {
    END_NEITHER,
    END_PUBLISHER,
    END_CONSUMER
};

struct workload {
    size_t body_bytes;               /* At least 16. */
    const struct topology *topology; /* NULL: to the queues in turn, by name. */
    unsigned queues;                 /* 0: one. */
    warren_bytes arguments;          /* Of each queue. */
    unsigned prefetch;               /* If set, each delivery gets an ack of its own. */
    unsigned unconfirmed;  /* If set, confirms are on, and this many may be outstanding. */
    unsigned in_flight;    /* Published and not yet delivered. 0: a bound that suits the size. */
    unsigned commit_every; /* If set, transactions of so many messages. */
    unsigned churn_every;  /* If set, a binding comes and goes after so many messages. */
    bool persistent;
    bool holding; /* Deliveries are left for the caller to settle. */
    bool lasting; /* The queues have names that a later process can find. */

    enum end in_c; /* This end has no connection, and calls the broker that listens on the port. */
    warren_broker *broker;
};

/* What one call of load_run does. It ends when either limit is reached and all is delivered. */
struct load_plan {
    double seconds;
    uint64_t messages;
    bool publish_only; /* Leave the messages in their queues, for a later run to consume. */
    unsigned rate;     /* If set, publish this many a second... */
    double *latencies; /* ...and note how long after it was due each of `messages` arrived. */
};

struct load;

/* Connects to the broker on a loopback port, and declares queues of its own. */
struct load *load_open(int port, const struct workload *workload);

/* Returns the number of deliveries or, with `publish_only`, of messages confirmed. */
uint64_t load_run(struct load *load, struct load_plan plan);

/* Takes what was published with basic.get, so many requests at a time. */
void load_get(struct load *load, unsigned window);

/* Expects the latest messages again, in their order. */
void load_rewind(struct load *load, uint64_t messages);

/* The consuming connection, and the first queue's name. */
struct client *load_consumer(struct load *load);
struct name load_queue(const struct load *load);

/* Disconnects, and leaves the queues as they are. */
void load_abandon(struct load *load);

/* Takes over a lazy queue that was abandoned with so many messages, and waits for the first. */
void load_resume(struct load *load, uint64_t messages);

/* Consumes and checks what is left, then deletes the queues, which must be empty. */
void load_close(struct load *load);

#endif
