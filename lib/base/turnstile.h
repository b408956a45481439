/*
 * A lock through which threads move things one at a time, and which counts them.
 *
 * When one thread keeps it busy alone, a second adds only cache misses, and both go slower than
 * one. So a thread that keeps meeting another stands back to watch and, if that is so, naps.
 */
#ifndef WARREN_BASE_TURNSTILE_H
#define WARREN_BASE_TURNSTILE_H

#include "base/lock.h"

/* All zero is unlocked. A thread that only has business with what it guards takes `lock` itself. */
struct turnstile {
    struct lock lock;
    atomic_uint passed; /* Written under the lock. It wraps. */
    atomic_uint
        met_at_ns; /* When two threads last met here or, if still to come, when to watch again. */
};

void warren__turnstile_await(struct turnstile *turnstile);

static inline void warren__turnstile_enter(struct turnstile *turnstile)
{
    if (UNLIKELY(!warren__try_lock(&turnstile->lock))) {
        warren__turnstile_await(turnstile);
    }
}

static inline void warren__turnstile_count(struct turnstile *turnstile, unsigned count)
{
    unsigned passed = atomic_load_explicit(&turnstile->passed, memory_order_relaxed);
    atomic_store_explicit(&turnstile->passed, passed + count, memory_order_relaxed);
}

/* Spins for a span without touching the turnstile, and returns how many passed meanwhile. */
unsigned warren__turnstile_watch(const struct turnstile *turnstile, uint64_t span_ns);

#endif
