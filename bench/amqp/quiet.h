/* A client that sends itself a small message every millisecond, on a thread of its own. */
#ifndef WARREN_BENCH_AMQP_QUIET_H
#define WARREN_BENCH_AMQP_QUIET_H

struct quiet;

struct quiet *quiet_start(int port);

/* Goes on a little, for work that the broker has put off, and prints the round trips as JSON. */
void quiet_finish(struct quiet *quiet);

#endif
