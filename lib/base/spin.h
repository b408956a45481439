/*
 * The one rule for spinning before a sleep: spins are paid for by the sleeps that they save.
 *
 * A spin that succeeds earns what a sleep would have cost, and every spin is charged its time. A
 * thread that has run out stops, and tries again from a small allowance. So at any rate, a message
 * costs about the CPU time that it would in a program that always sleeps.
 */
#ifndef WARREN_BASE_SPIN_H
#define WARREN_BASE_SPIN_H

#include <warren/base.h>

/* How spinning has lately gone in one place. All zero to start. */
struct spinner {
    int32_t spent_ns; /* Beyond what it has earned. */
    uint8_t waits_since_trial;
    bool has_stopped;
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
