#include "base/lock.h"

#include <sched.h>
#include <time.h>

enum {
    SPINNING_ROUNDS = 8,
    YIELDING_ROUNDS = 16,
    NAP_NS = 50000
};

void warren__back_off(unsigned round)
{
    if (round < SPINNING_ROUNDS) {
        /* Doubling lets the holder run on with the cache line, rather than lose it each time. */
        for (unsigned turn = 0; turn < 2U << round; turn++) {
            warren__relax();
        }
    } else if (round < SPINNING_ROUNDS + YIELDING_ROUNDS) {
        sched_yield();
    } else {
        /* Yielding never gives way to a holder with a lower real-time priority. */
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

void warren__lock_contended(struct lock *lock)
{
    unsigned round = 0;
    do {
        warren__back_off(round++);
    } while (atomic_load_explicit(&lock->held, memory_order_relaxed) ||
             atomic_exchange_explicit(&lock->held, 1, memory_order_acquire));
}

void warren__write_lock(struct wide_lock *wide)
{
    atomic_store_explicit(&wide->writer_waiting, true, memory_order_relaxed);
    for (unsigned slot = 0; slot < READER_SLOTS; slot++) {
        warren__lock(&wide->slots[slot].lock);
    }
    atomic_store_explicit(&wide->writer_waiting, false, memory_order_relaxed);
}

void warren__write_unlock(struct wide_lock *wide)
{
    for (unsigned slot = 0; slot < READER_SLOTS; slot++) {
        warren__unlock(&wide->slots[slot].lock);
    }
}
