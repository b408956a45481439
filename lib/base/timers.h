/*
 * A broker's time, and the things that are due at some point in it.
 *
 * Broker time is in milliseconds. It starts from a date, so that it can be stored, and then runs
 * on a monotonic clock that counts time in suspend, so stepping the wall clock does not move it.
 */
#ifndef WARREN_BASE_TIMERS_H
#define WARREN_BASE_TIMERS_H

#include "base/counted.h"
#include "base/heap.h"
#include "base/host.h"
#include "base/list.h"
#include "base/os_alarm.h"

/* Unset a timer before its owner's last reference goes. */
struct timer {
    struct heap_cell cell;
    struct counted *owner;             /* Retained while the timer fires. May be NULL. */
    void (*fire)(struct timer *timer); /* Runs under no lock. */
    struct list pause_link;            /* All zero, or among `pauses`. */
    bool must_fire; /* It stands for work that was put off, which stopping does not cancel. */
};

struct timers {
    /* Constant once the broker is open. */
    const warren_host *host;
    uint64_t offset_ms; /* Added, modulo 2^64, to the monotonic clock. */
    bool manual;
    bool on_system_clock;

    /* Optional. Something is due sooner than it was; `is_locked` if the caller holds a lock. */
    void (*on_changed)(struct timers *timers, bool is_locked);

    /* Optional. Called under no lock before each round of timers, and after the date is stepped.
     * Returns how long the next call may be put off while any timer is set, or NEVER. */
    uint64_t (*on_round)(struct timers *timers);

    /* Atomic. `tick_ms` was read from the clock in that `tick` or a later one. */
    _Atomic uint64_t tick;
    _Atomic uint64_t tick_ms;
    atomic_bool has_thread;

    /* Guarded by mutex. */
    struct mutex mutex;
    struct alarm alarm; /* Open from when the thread starts. */
    bool has_alarm;
    bool asleep;
    pthread_t thread;
    struct heap heap;
    struct list pauses;
    uint64_t pauses_end_ns; /* In real time. */
    uint64_t arrivals;
    bool stopped;
};

/* The caller fills in the constant fields but `offset_ms`. */
void warren__timers_init(struct timers *timers);

/* Declares the present moment to be `now_ms`. */
void warren__timers_set_time(struct timers *timers, uint64_t now_ms);

/* Makes sure that timers will fire, starting the thread if need be. */
bool warren__timers_start(struct timers *timers);

/* The same, if any timer was set while `manual` held the thread back. */
bool warren__timers_resume(struct timers *timers);

/* Fires those that must, however far off. Afterwards none fires until this is called again. */
void warren__timers_stop(struct timers *timers);
void warren__timers_destroy(struct timers *timers);

/* Fires what is due. Returns the milliseconds until the next, as poll takes them. */
int warren__timers_run(struct timers *timers);

/* Moves the timer to `due_ms`, or unsets it if that is NEVER. Hold no lock. */
void warren__timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms);

/* The same under any lock. */
void warren__timer_set_locked(struct timers *timers, struct timer *timer, uint64_t due_ms);

/*
 * Says that a timer, which is set, ends a pause in which the disk or another thread is to get on.
 * So it also fires once that much real time has passed, however the host's clock runs.
 */
void warren__timer_mark_pause(struct timers *timers, struct timer *timer, uint64_t pause_ms);

/* Unsets it, and returns whether it was set. */
bool warren__timer_take(struct timers *timers, struct timer *timer);

static inline uint64_t warren__timers_clock_ns(const struct timers *timers)
{
    return timers->on_system_clock ? warren__boot_ns() : warren__monotonic_ns(timers->host);
}

/* Rounded down: something is due when this has reached its deadline. */
static inline uint64_t warren__now_ms(const struct timers *timers)
{
    return warren__timers_clock_ns(timers) / NS_PER_MS + timers->offset_ms;
}

/* Rounded up, for counting a deadline from, so that it never comes early. */
static inline uint64_t warren__start_ms(const struct timers *timers)
{
    return (warren__timers_clock_ns(timers) + NS_PER_MS - 1) / NS_PER_MS + timers->offset_ms;
}

enum {
    /* Many ticks, so that the rough clock is never this far behind. */
    ROUGH_CLOCK_SLACK_MS = 64
};

void warren__timers_note_tick(struct timers *timers, uint64_t tick);

/* A time that is no earlier than now, and at most ROUGH_CLOCK_SLACK_MS later. */
static inline uint64_t warren__soon_ms(struct timers *timers)
{
    if (!timers->on_system_clock) {
        return warren__start_ms(timers);
    }
    /* No cheap clock counts time in suspend, so the exact one is read once in each tick. */
    uint64_t tick = warren__tick();
    if (UNLIKELY(tick != atomic_load_explicit(&timers->tick, memory_order_acquire))) {
        warren__timers_note_tick(timers, tick);
    }
    return atomic_load_explicit(&timers->tick_ms, memory_order_relaxed) + ROUGH_CLOCK_SLACK_MS +
           timers->offset_ms;
}

#endif
