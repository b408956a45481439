#include "base/timers.h"

#include <limits.h>

void warren__timers_init(struct timers *timers)
{
    warren__mutex_init(&timers->mutex, timers->host, LOCK_LEAF);
}

void warren__timers_set_time(struct timers *timers, uint64_t now_ms)
{
    timers->offset_ms = now_ms - warren__timers_clock_ns(timers) / NS_PER_MS;
}

void warren__timers_note_tick(struct timers *timers, uint64_t tick)
{
    uint64_t now_ms = warren__boot_ns() / NS_PER_MS;
    uint64_t known = atomic_load(&timers->tick_ms);
    while (known < now_ms && !atomic_compare_exchange_weak(&timers->tick_ms, &known, now_ms)) {
    }
    atomic_store(&timers->tick, tick);
}

/* Unlocks around each timer. Returns when the next is due. */
static uint64_t timers_fire_locked(struct timers *timers)
{
    uint64_t now_ms = warren__now_ms(timers);
    while (timers->heap.least && !timers->stopped) {
        struct timer *timer = CONTAINER_OF(timers->heap.least, struct timer, node);
        if (timer->node.key > now_ms) {
            return timer->node.key;
        }
        warren__heap_remove(&timers->heap, &timer->node);
        struct counted *owner = timer->owner;
        if (owner) {
            warren__retain(owner);
        }
        warren__mutex_unlock(&timers->mutex);
        timer->fire(timer);
        if (owner) {
            warren__release(owner);
        }
        warren__mutex_lock(&timers->mutex);
    }
    return NEVER;
}

/* Unlocks around the work. Returns the milliseconds until the next round, or NEVER. */
static uint64_t timers_round_locked(struct timers *timers)
{
    uint64_t most_ms = NEVER;
    if (timers->on_round && !timers->stopped) {
        warren__mutex_unlock(&timers->mutex);
        most_ms = timers->on_round(timers);
        warren__mutex_lock(&timers->mutex);
    }
    uint64_t due_ms = timers_fire_locked(timers);
    uint64_t now_ms = warren__now_ms(timers);
    return due_ms == NEVER ? NEVER : MIN_OF(due_ms - MIN_OF(now_ms, due_ms), most_ms);
}

static void *timers_thread(void *context)
{
    struct timers *timers = context;
    warren__mutex_lock(&timers->mutex);
    for (;;) {
        uint64_t span_ms = timers_round_locked(timers);
        if (timers->stopped) {
            break;
        }
        timers->asleep = true;
        warren__alarm_wait(&timers->alarm, &timers->mutex, span_ms);
        timers->asleep = false;
    }
    warren__mutex_unlock(&timers->mutex);
    return NULL;
}

static bool timers_start_locked(struct timers *timers)
{
    if (!timers->manual && !timers->stopped && !atomic_load(&timers->has_thread)) {
        timers->has_alarm = timers->has_alarm || warren__alarm_open(&timers->alarm);
        if (!timers->has_alarm || !warren__thread_start(timers->host, "warren-timers",
                                                        &timers->thread, timers_thread, timers)) {
            return false;
        }
        atomic_store(&timers->has_thread, true);
    }
    return true;
}

bool warren__timers_start(struct timers *timers)
{
    if (timers->manual || atomic_load_explicit(&timers->has_thread, memory_order_relaxed)) {
        return true;
    }
    warren__mutex_lock(&timers->mutex);
    bool started = timers_start_locked(timers);
    warren__mutex_unlock(&timers->mutex);
    return started;
}

bool warren__timers_resume(struct timers *timers)
{
    warren__mutex_lock(&timers->mutex);
    bool started = !timers->heap.least || timers_start_locked(timers);
    warren__mutex_unlock(&timers->mutex);
    return started;
}

void warren__timers_stop(struct timers *timers)
{
    warren__mutex_lock(&timers->mutex);
    timers->stopped = true;
    if (timers->asleep) {
        warren__alarm_ring(&timers->alarm);
    }
    warren__mutex_unlock(&timers->mutex);
    if (atomic_exchange(&timers->has_thread, false)) {
        pthread_join(timers->thread, NULL);
    }
}

void warren__timers_destroy(struct timers *timers)
{
    if (timers->has_alarm) {
        warren__alarm_close(&timers->alarm);
    }
    warren__mutex_destroy(&timers->mutex);
}

int warren__timers_run(struct timers *timers)
{
    warren__mutex_lock(&timers->mutex);
    uint64_t span_ms = timers_round_locked(timers);
    warren__mutex_unlock(&timers->mutex);
    return span_ms == NEVER ? WARREN_FOREVER : (int)MIN_OF(span_ms, INT_MAX);
}

void warren__timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms)
{
    warren__mutex_lock(&timers->mutex);
    bool sooner = due_ms < (timers->heap.least ? timers->heap.least->key : NEVER);
    warren__heap_remove(&timers->heap, &timer->node);
    if (due_ms != NEVER) {
        timer->node.key = due_ms;
        timer->node.tiebreak = timers->arrivals++;
        warren__heap_insert(&timers->heap, &timer->node);
        /* Calls that could report a failure here have started the thread already. */
        (void)timers_start_locked(timers);
    }
    sooner = sooner && !timers->stopped;
    bool ring = sooner && timers->asleep;
    timers->asleep &= !ring;
    warren__mutex_unlock(&timers->mutex);
    if (ring) {
        warren__alarm_ring(&timers->alarm);
    }
    if (sooner && timers->on_changed) {
        timers->on_changed(timers->context);
    }
}
