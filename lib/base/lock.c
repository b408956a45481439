#include "base/lock.h"

#include "base/os.h"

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

void warren__latch_init(struct latch *latch)
{
    sem_init(&latch->opened, 0, 0);
}

void warren__latch_open(struct latch *latch)
{
    sem_post(&latch->opened);
}

void warren__latch_await(struct latch *latch)
{
    while (sem_wait(&latch->opened) != 0) {
        /* A signal interrupted it. */
    }
    sem_destroy(&latch->opened);
}

#ifdef WARREN_LINUX
enum {
    LOCK_SPIN_NS = 1000, /* Longer gains nothing: two threads on one lock go slower than one. */

    /* Unlocking wakes a sleeper, unless the holder was preempted between its load and its store,
     * and the sleeper came just then. So a sleeper looks again after about a time slice. */
    LOCK_LOOK_AGAIN_NS = 4000000
};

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
    /* Doubling lets the holder run on with the cache line, rather than lose it each time. */
    uint64_t until_ns = warren__real_ns() + LOCK_SPIN_NS;
    for (unsigned pauses = 32; warren__real_ns() < until_ns; pauses *= 2) {
        for (unsigned pause = 0; pause < pauses; pause++) {
            warren__relax();
        }
        if (lock_state(lock) == LOCK_IS_FREE && warren__lock_if_free(lock)) {
            return;
        }
    }
    while (atomic_exchange_explicit(&lock->state, LOCK_IS_AWAITED, memory_order_acquire)) {
        warren__futex_wait(&lock->state, LOCK_IS_AWAITED, LOCK_LOOK_AGAIN_NS);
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
