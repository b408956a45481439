/*
 * The one rule for spinning before a sleep: for less time than sleeping would cost, and only while
 * four spins in five succeed. So at any rate a message costs the CPU time of a program that sleeps.
 */
#ifndef WARREN_BASE_SPIN_H
#define WARREN_BASE_SPIN_H

#include <warren/base.h>

/* How spinning has lately gone in one place. All zero to start. */
struct spinner {
    uint16_t debt;
    uint16_t to_skip;
};

typedef bool spin_test(void *context);

/* Asks `is_ready` again and again for a moment, unless that has lately been in vain. */
bool warren__spin(struct spinner *spinner, spin_test *is_ready, void *context);

/* The same, but for as long as the host has asked to busy-poll, and never past the deadline. */
bool warren__spin_or_poll(struct spinner *spinner, const warren_host *host, uint64_t deadline_ns,
                          spin_test *is_ready, void *context);

/* Stays away from something for a moment, if `is_busy` soon says that a stream is filling it. */
void warren__spin_aside(struct spinner *spinner, spin_test *is_busy, void *context);

#endif
