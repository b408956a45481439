/*
 * The load generator: one publishing and one consuming connection, driven by the calling thread.
 *
 * Every body starts and ends with its number, and each queue must deliver its numbers in order,
 * with none missing or repeated.
 */
#ifndef WARREN_BENCH_AMQP_LOAD_H
#define WARREN_BENCH_AMQP_LOAD_H

#include "client.h"

enum {
    MOST_QUEUES = 4096
};

enum routing {
    ROUTING_DIRECT, /* To the queues in turn, by name. */
    ROUTING_FANOUT, /* To every queue. */
    ROUTING_TOPIC   /* To one queue, through wildcard bindings, with keys that never repeat. */
};

struct workload {
    size_t body_bytes; /* From 16 to what fits one frame. */
    enum routing routing;
    unsigned queues;      /* 0: one. */
    unsigned prefetch;    /* If set, each delivery gets an ack of its own. */
    unsigned unconfirmed; /* If set, confirms are on, and this many may be outstanding. */
    unsigned in_flight;   /* Published and not yet delivered. 0: a bound that suits the size. */
    bool persistent;
    bool lazy;
    bool quorum;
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

/* Disconnects, and leaves the queues as they are. */
void load_abandon(struct load *load);

/* Takes over a lazy queue that was abandoned with so many messages, and waits for the first. */
void load_resume(struct load *load, uint64_t messages);

/* Consumes and checks what is left, then deletes the queues, which must be empty. */
void load_close(struct load *load);

#endif
