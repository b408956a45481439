/*
 * Locks for short critical sections. All zero is unlocked, and there is nothing to destroy.
 *
 * Unlocking is a plain store, which halves the cost of a pthread mutex. The price is that nobody
 * is woken: a waiter spins, then yields, then naps. So nothing that blocks may run under one.
 */
#ifndef WARREN_BASE_LOCK_H
#define WARREN_BASE_LOCK_H

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

struct lock {
    atomic_uint held;
};

void warren__lock_contended(struct lock *lock);

static inline bool warren__try_lock(struct lock *lock)
{
    return !atomic_exchange_explicit(&lock->held, 1, memory_order_acquire);
}

static inline void warren__lock(struct lock *lock)
{
    if (UNLIKELY(!warren__try_lock(lock))) {
        warren__lock_contended(lock);
    }
}

static inline void warren__unlock(struct lock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* Waits a little, and longer as `round` counts up from 0. */
void warren__back_off(unsigned round);

/*
 * A lock for data that is read far more than written. A reader takes only its own slot, so
 * readers on different slots share no cache line; a writer takes them all.
 */
enum {
    READER_SLOTS = 16
};

struct wide_lock {
    struct {
        struct lock lock;
        char padding[CACHE_LINE - sizeof(struct lock)];
    } slots[READER_SLOTS];
    atomic_bool writer_waiting;
};

static inline void warren__read_lock(struct wide_lock *wide, unsigned slot)
{
    for (unsigned round = 0; atomic_load_explicit(&wide->writer_waiting, memory_order_relaxed);
         round++) {
        warren__back_off(round);
    }
    warren__lock(&wide->slots[slot].lock);
}

static inline void warren__read_unlock(struct wide_lock *wide, unsigned slot)
{
    warren__unlock(&wide->slots[slot].lock);
}

/* Writers must take turns by some other means. */
void warren__write_lock(struct wide_lock *wide);
void warren__write_unlock(struct wide_lock *wide);

#endif
