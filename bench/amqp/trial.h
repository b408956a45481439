/* What every kind of measurement is given, and the stopwatch that they share. */
#ifndef WARREN_BENCH_AMQP_TRIAL_H
#define WARREN_BENCH_AMQP_TRIAL_H

#include <sys/types.h>

#include "load.h"

struct settings {
    struct workload workload;
    int port;
    pid_t pid;
    double seconds;
    uint64_t count;
    unsigned rate;
};

/* Adds up the parts of a run that count. Starts zero. */
struct stopwatch {
    double seconds;
    double broker_cpu_s;
    double own_cpu_s;
    uint64_t count;
};

void stopwatch_start(struct stopwatch *watch, const struct settings *settings);
void stopwatch_stop(struct stopwatch *watch, const struct settings *settings, uint64_t count);
void stopwatch_print(const struct stopwatch *watch);

/* A measurement. It prints its figures as JSON. */
typedef void trial(const struct settings *settings);

/* stream.c: messages that flow. */
trial measure_rate, measure_writing, measure_latency, measure_crowd, measure_among_idle,
    measure_in_c;

/* backlog.c: `count` messages that have piled up. */
trial measure_gets, measure_scattered_acks, measure_requeue, measure_rejection, measure_expiry,
    measure_ack_of_all, measure_closing, measure_purge, measure_deletion, measure_draining,
    fill_backlog, drain_backlog;

/* calls.c: one answer after another. */
trial measure_replies, measure_queue_churn, measure_connection_churn, shake_hands, hold_connections;

/* bare.c: the machine's limits, with a thread in place of the broker. */
trial measure_bare_sync, measure_bare_relay;

/* For measure_expiry, whose queue must have this time to live. */
enum {
    EXPIRY_MS = 255
};

#endif
