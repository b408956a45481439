/*
 * Locks. Each is given its rank (see lock_order.h) before it is used, and inherits priority if the
 * host asks for that.
 */
#ifndef WARREN_BASE_LOCK_H
#define WARREN_BASE_LOCK_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <warren/base.h>

#include "base/compiler.h"
#include "base/lock_order.h"

#ifdef WARREN_DEBUG
#define LOCK_CHECK_ORDER(lock) warren__lock_order_check((lock)->rank)
#define LOCK_NOTE_TAKEN(lock) warren__lock_order_add(lock, (lock)->rank)
#define LOCK_NOTE_RELEASED(lock) warren__lock_order_remove(lock)
#else
#define LOCK_CHECK_ORDER(lock) ((void)0)
#define LOCK_NOTE_TAKEN(lock) ((void)0)
#define LOCK_NOTE_RELEASED(lock) ((void)0)
#endif

/* ---- A mutex: for sections that may be long, and for condition variables --------------------- */

struct mutex {
    pthread_mutex_t system;
    enum lock_rank rank;
};

void warren__mutex_init(struct mutex *mutex, const warren_host *host, enum lock_rank rank);
void warren__mutex_destroy(struct mutex *mutex);
void warren__mutex_lock(struct mutex *mutex);
void warren__mutex_unlock(struct mutex *mutex);

/* ---- A spin lock: for short sections, under which nothing blocks ----------------------------- */

#ifdef WARREN_LINUX
/* A waiter spins for a moment, and then sleeps until it is woken. */
struct lock {
    atomic_uint state;
    atomic_uint owner; /* Takes the place of `state` in a lock that inherits priority. */
    enum lock_rank rank;
};

enum {
    LOCK_IS_FREE,
    LOCK_IS_TAKEN,
    LOCK_IS_AWAITED, /* Taken, and someone may be asleep. */
    LOCK_INHERITS    /* For good, so that every step goes the slow way. */
};

static inline void warren__lock_destroy(struct lock *lock)
{
    (void)lock;
}

void warren__lock_slowly(struct lock *lock);
bool warren__try_lock_slowly(struct lock *lock);
void warren__unlock_slowly(struct lock *lock);

static inline bool warren__lock_if_free(struct lock *lock)
{
    unsigned state = LOCK_IS_FREE;
    return atomic_compare_exchange_strong_explicit(&lock->state, &state, LOCK_IS_TAKEN,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline bool warren__try_lock(struct lock *lock)
{
    if (UNLIKELY(!warren__lock_if_free(lock)) && !warren__try_lock_slowly(lock)) {
        return false;
    }
    LOCK_NOTE_TAKEN(lock);
    return true;
}

static inline void warren__lock(struct lock *lock)
{
    LOCK_CHECK_ORDER(lock);
    if (UNLIKELY(!warren__lock_if_free(lock))) {
        warren__lock_slowly(lock);
    }
    LOCK_NOTE_TAKEN(lock);
}

/* A load and a store, since an atomic exchange here would add half to the cost of a message. */
static inline void warren__unlock(struct lock *lock)
{
    LOCK_NOTE_RELEASED(lock);
    if (LIKELY(atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_IS_TAKEN)) {
        atomic_store_explicit(&lock->state, LOCK_IS_FREE, memory_order_release);
    } else {
        warren__unlock_slowly(lock);
    }
}
#else
struct lock {
    struct mutex mutex;
};

bool warren__try_lock(struct lock *lock);

#define warren__lock_destroy(lock) warren__mutex_destroy(&(lock)->mutex)
#define warren__lock(lock) warren__mutex_lock(&(lock)->mutex)
#define warren__unlock(lock) warren__mutex_unlock(&(lock)->mutex)
#endif

void warren__lock_init(struct lock *lock, const warren_host *host, enum lock_rank rank);

/* ---- A latch: one thread waits, once, for another -------------------------------------------- */

struct latch {
    sem_t opened;
};

void warren__latch_init(struct latch *latch);

/* The waiter may free the latch as soon as this has begun. */
void warren__latch_open(struct latch *latch);

/* Sleeps until it is open, and destroys it. */
void warren__latch_await(struct latch *latch);

/* ---- A wide lock: a stripe's, for data that is read far more than written -------------------- */

/* A reader takes only its own slot, so readers on different slots share no cache line. A writer
 * takes them all, and new readers queue behind it. */
struct wide_lock {
    union {
        struct lock lock;
        char padding[CACHE_LINE];
    } slots[READER_SLOTS];
    struct lock writer;
    atomic_bool writer_waiting;
};

void warren__wide_lock_init(struct wide_lock *wide, const warren_host *host);
void warren__wide_lock_destroy(struct wide_lock *wide);

static inline void warren__read_lock(struct wide_lock *wide, unsigned slot)
{
    if (UNLIKELY(atomic_load_explicit(&wide->writer_waiting, memory_order_relaxed))) {
        warren__lock(&wide->writer);
        warren__unlock(&wide->writer);
    }
    warren__lock(&wide->slots[slot].lock);
}

static inline void warren__read_unlock(struct wide_lock *wide, unsigned slot)
{
    warren__unlock(&wide->slots[slot].lock);
}

void warren__write_lock(struct wide_lock *wide);
void warren__write_unlock(struct wide_lock *wide);

#endif
