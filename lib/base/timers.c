#include "base/timers.h"

#include <limits.h>

void warren__timers_init(struct timers *timers)
{
    warren__mutex_init(&timers->mutex, timers->host, LOCK_LEAF);
    warren__list_init(&timers->pauses);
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

static bool timer_is_set(const struct timers *timers, const struct timer *timer)
{
    return timers->heap.least == &timer->cell || timer->cell.previous;
}

static void timer_unset(struct timers *timers, struct timer *timer)
{
    warren__heap_remove(&timers->heap, &timer->cell);
    if (timer->pause_link.next) {
        warren__list_remove(&timer->pause_link);
    }
}

/* Makes the pauses due if they are over, or else returns how long they have left. */
static uint64_t timers_end_pauses(struct timers *timers)
{
    if (warren__list_is_empty(&timers->pauses)) {
        return NEVER;
    }
    uint64_t now_ns = warren__real_ns();
    if (now_ns < timers->pauses_end_ns) {
        return (timers->pauses_end_ns - now_ns) / NS_PER_MS + 1;
    }
    LIST_EACH (link, &timers->pauses) {
        struct timer *timer = CONTAINER_OF(link, struct timer, pause_link);
        timer_unset(timers, timer);
        timer->cell.key = 0;
        warren__heap_insert(&timers->heap, &timer->cell);
    }
    return 0;
}

static void timer_fire_unlocking(struct timers *timers, struct timer *timer)
{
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

/* Unlocks around each timer. Returns when the next is due. */
static uint64_t timers_fire_locked(struct timers *timers)
{
    uint64_t now_ms = warren__now_ms(timers);
    uint64_t arrivals = timers->arrivals;
    while (timers->heap.least && !timers->stopped) {
        struct timer *timer = CONTAINER_OF(timers->heap.least, struct timer, cell);
        /* Work that this round puts off is for the next. */
        if (timer->cell.key > now_ms || (timer->must_fire && timer->cell.tiebreak >= arrivals)) {
            return timer->cell.key;
        }
        timer_unset(timers, timer);
        timer_fire_unlocking(timers, timer);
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
    timers_end_pauses(timers);
    uint64_t due_ms = timers_fire_locked(timers);
    uint64_t pause_ms = timers_end_pauses(timers);
    most_ms = MIN_OF(most_ms, pause_ms);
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
    warren__mutex_lock(&timers->mutex);
    while (timers->heap.least) {
        struct timer *timer = CONTAINER_OF(timers->heap.least, struct timer, cell);
        timer_unset(timers, timer);
        if (timer->must_fire) {
            timer_fire_unlocking(timers, timer);
        }
    }
    warren__mutex_unlock(&timers->mutex);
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

static void timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms, bool is_locked)
{
    warren__mutex_lock(&timers->mutex);
    bool sooner = due_ms < (timers->heap.least ? timers->heap.least->key : NEVER);
    timer_unset(timers, timer);
    if (due_ms != NEVER) {
        timer->cell.key = due_ms;
        timer->cell.tiebreak = timers->arrivals++;
        warren__heap_insert(&timers->heap, &timer->cell);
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
        timers->on_changed(timers, is_locked);
    }
}

void warren__timer_set(struct timers *timers, struct timer *timer, uint64_t due_ms)
{
    timer_set(timers, timer, due_ms, false);
}

void warren__timer_set_locked(struct timers *timers, struct timer *timer, uint64_t due_ms)
{
    timer_set(timers, timer, due_ms, true);
}

void warren__timer_mark_pause(struct timers *timers, struct timer *timer, uint64_t pause_ms)
{
    if (timers->on_system_clock) {
        return;
    }
    uint64_t end_ns = warren__real_ns() + pause_ms * NS_PER_MS;
    warren__mutex_lock(&timers->mutex);
    bool is_sooner = warren__list_is_empty(&timers->pauses) || end_ns < timers->pauses_end_ns;
    timers->pauses_end_ns = is_sooner ? end_ns : timers->pauses_end_ns;
    if (timer_is_set(timers, timer) &&
        (!timer->pause_link.next || warren__list_is_empty(&timer->pause_link))) {
        warren__list_append(&timers->pauses, &timer->pause_link);
    }
    bool ring = is_sooner && timers->asleep;
    timers->asleep &= !ring;
    warren__mutex_unlock(&timers->mutex);
    if (ring) {
        warren__alarm_ring(&timers->alarm);
    }
}

bool warren__timer_take(struct timers *timers, struct timer *timer)
{
    warren__mutex_lock(&timers->mutex);
    bool was_set = timer_is_set(timers, timer);
    timer_unset(timers, timer);
    warren__mutex_unlock(&timers->mutex);
    return was_set;
}
