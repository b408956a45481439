#include "base/lock.h"

#include <sched.h>
#include <time.h>

#include "base/os.h"

enum {
    SPINNING_ROUNDS = 8,
    YIELDING_ROUNDS = 16,
    NAP_NS = 50000
};

void warren__mutex_init(struct mutex *mutex, const warren_host *host, enum lock_rank rank)
{
    *mutex = (struct mutex){PTHREAD_MUTEX_INITIALIZER, rank};
    pthread_mutexattr_t attributes;
    if (host->threads.inherit_priority && pthread_mutexattr_init(&attributes) == 0) {
        pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
        pthread_mutex_init(&mutex->system, &attributes);
        pthread_mutexattr_destroy(&attributes);
    }
}

void warren__mutex_destroy(struct mutex *mutex)
{
    pthread_mutex_destroy(&mutex->system);
}

void warren__mutex_lock(struct mutex *mutex)
{
    LOCK_CHECK_ORDER(mutex);
    pthread_mutex_lock(&mutex->system);
    LOCK_NOTE_TAKEN(mutex);
}

void warren__mutex_unlock(struct mutex *mutex)
{
    LOCK_NOTE_RELEASED(mutex);
    pthread_mutex_unlock(&mutex->system);
}

/* Doubling lets the holder run on with the cache line, rather than lose it each time. */
static void lock_pause(unsigned round)
{
    for (unsigned turn = 0; turn < 2U << round; turn++) {
        warren__relax();
    }
}

void warren__back_off(unsigned round)
{
    if (round < SPINNING_ROUNDS) {
        lock_pause(round);
    } else if (round < SPINNING_ROUNDS + YIELDING_ROUNDS) {
        sched_yield();
    } else {
        /* Yielding never gives way to a holder with a lower real-time priority. */
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

#ifdef WARREN_LINUX
void warren__lock_init(struct lock *lock, const warren_host *host, enum lock_rank rank)
{
    atomic_init(&lock->state, host->threads.inherit_priority ? LOCK_INHERITS : LOCK_IS_FREE);
    atomic_init(&lock->owner, 0);
    lock->rank = rank;
}

static unsigned lock_state(const struct lock *lock)
{
    return atomic_load_explicit(&lock->state, memory_order_relaxed);
}

bool warren__try_lock_slowly(struct lock *lock)
{
    return lock_state(lock) == LOCK_INHERITS && warren__futex_try_own(&lock->owner);
}

void warren__lock_slowly(struct lock *lock)
{
    if (lock_state(lock) == LOCK_INHERITS) {
        warren__futex_own(&lock->owner);
        return;
    }
    for (unsigned round = 0; round < SPINNING_ROUNDS; round++) {
        lock_pause(round);
        if (lock_state(lock) == LOCK_IS_FREE && warren__lock_if_free(lock)) {
            return;
        }
    }
    while (atomic_exchange_explicit(&lock->state, LOCK_IS_AWAITED, memory_order_acquire)) {
        warren__futex_wait(&lock->state, LOCK_IS_AWAITED);
    }
}

void warren__unlock_slowly(struct lock *lock)
{
    if (lock_state(lock) == LOCK_INHERITS) {
        warren__futex_disown(&lock->owner);
    } else {
        atomic_store_explicit(&lock->state, LOCK_IS_FREE, memory_order_release);
        warren__futex_wake(&lock->state);
    }
}
#else
void warren__lock_init(struct lock *lock, const warren_host *host, enum lock_rank rank)
{
    warren__mutex_init(&lock->mutex, host, rank);
}

bool warren__try_lock(struct lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex.system) != 0) {
        return false;
    }
    LOCK_NOTE_TAKEN(&lock->mutex);
    return true;
}
#endif

void warren__wide_lock_init(struct wide_lock *wide, const warren_host *host)
{
    for (unsigned slot = 0; slot < READER_SLOTS; slot++) {
        warren__lock_init(&wide->slots[slot].lock, host, (enum lock_rank)(LOCK_STRIPE + slot));
    }
    warren__lock_init(&wide->writer, host, LOCK_STRIPE_WRITER);
    atomic_init(&wide->writer_waiting, false);
}

void warren__wide_lock_destroy(struct wide_lock *wide)
{
    for (unsigned slot = 0; slot < READER_SLOTS; slot++) {
        warren__lock_destroy(&wide->slots[slot].lock);
    }
    warren__lock_destroy(&wide->writer);
}

void warren__write_lock(struct wide_lock *wide)
{
    warren__lock(&wide->writer);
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
    warren__unlock(&wide->writer);
}
