#ifndef WARREN_BENCH_AMQP_BARE_H
#define WARREN_BENCH_AMQP_BARE_H

#include <stddef.h>

/*
 * The most that one confirm at a time can reach: round trips a second to a thread that writes each
 * request to a file in the current directory, calls fdatasync, and answers.
 */
double bare_sync_rate(size_t request_bytes, double seconds);

#endif
