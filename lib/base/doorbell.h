/*
 * How other threads tell a channel that it has work, however its thread is waiting: asleep in a
 * call, on a descriptor, or through the host's hook.
 *
 * Changing the bits is one atomic step, safe under any lock. It says whether anyone has to be
 * told, which costs a system call, and so is best done after unlocking.
 */
#ifndef WARREN_BASE_DOORBELL_H
#define WARREN_BASE_DOORBELL_H

#include <stdatomic.h>

#include "base/os.h"

enum {
    BELL_CONSUMERS = 1, /* A consumer with callbacks has work. */
    BELL_STORED = 2,    /* A sync that the channel awaits has an outcome. */
    BELL_RETRY = 4,     /* A non-waiting call is worth repeating. */
    BELL_CLOSED = 8,
    BELL_DISPATCH = BELL_CONSUMERS | BELL_STORED | BELL_RETRY | BELL_CLOSED,

    BELL_NEXT = 16, /* warren_consumer_next has a result for some consumer. */
    BELL_READABLE = BELL_DISPATCH | BELL_NEXT,

    BELL_CALL = 32, /* What the channel's blocked call waits for may have happened. */

    /* Who is listening. */
    BELL_SLEEPER = 64,
    BELL_HOOK_ARMED = 128,
    BELL_BEACON = 256
};

struct doorbell {
    atomic_uint bits;

    /* Guarded by mutex. */
    struct mutex mutex;
    pthread_cond_t rung;
    void (*hook)(void *context);
    void *context;
    struct beacon beacon;
    bool beacon_raised;
};

bool warren__doorbell_init(struct doorbell *bell, const warren_host *host, void (*hook)(void *),
                           void *context);

/* Afterwards the hook is not running and will not start, and the descriptor is closed. */
void warren__doorbell_silence(struct doorbell *bell);
void warren__doorbell_destroy(struct doorbell *bell);

static inline unsigned warren__doorbell_bits(const struct doorbell *bell)
{
    return atomic_load_explicit(&bell->bits, memory_order_acquire);
}

/* Each returns whether warren__doorbell_notify has to follow. */
static inline bool warren__doorbell_set(struct doorbell *bell, unsigned bits)
{
    unsigned before = atomic_fetch_or(&bell->bits, bits);
    return (bits & ~before) && (before & (BELL_SLEEPER | BELL_HOOK_ARMED | BELL_BEACON));
}

static inline bool warren__doorbell_clear(struct doorbell *bell, unsigned bits)
{
    unsigned before = atomic_fetch_and(&bell->bits, ~bits);
    return (bits & before & BELL_READABLE) && (before & BELL_BEACON);
}

void warren__doorbell_notify(struct doorbell *bell);

/* Set or clear, and notify at once. Taking returns whether the bit was set. */
void warren__doorbell_ring(struct doorbell *bell, unsigned bits);
bool warren__doorbell_take(struct doorbell *bell, unsigned bit);

/* Sleeps until one of the bits is set. False if the deadline came first. */
bool warren__doorbell_wait(struct doorbell *bell, unsigned bits, uint64_t deadline_ns);

/* The hook is held back during a dispatch, and called at its end if work is left. The caller
 * then looks for BELL_CLOSED itself. */
void warren__doorbell_begin_dispatch(struct doorbell *bell);
void warren__doorbell_end_dispatch(struct doorbell *bell);

/* Opens the descriptor if need be. -1, with errno, if that fails. */
int warren__doorbell_descriptor(struct doorbell *bell);

#endif
