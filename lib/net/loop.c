#include "net/loop.h"

#include <errno.h>
#include <limits.h>

enum {
    LOOP_TURN_NS = 1000 * 1000,
    LOOP_FIRST_TURN_NS = 50 * 1000,

    /* How long each of the two orders is served between polls. */
    LOOP_HALF_ROUND_NS = 500 * 1000
};

bool warren__loop_watch(warren_loop *loop, struct loop_watch *watch, unsigned events)
{
    for (size_t i = 0; !events && i < loop->event_count; i++) {
        if (loop->events[i].entry == &watch->entry) {
            loop->events[i].entry = NULL;
        }
    }
    return warren__poller_set(&loop->host, &loop->poller, &watch->entry, events);
}

void warren__loop_set_timer(warren_loop *loop, struct loop_timer *timer, uint64_t due_ns)
{
    warren__heap_remove(&loop->timers, &timer->node);
    if (due_ns != NEVER) {
        /* Never in this round, so that a timer that sets itself cannot hold the loop. */
        timer->node = (struct heap_cell){.key = MAX_OF(due_ns, loop->now_ns + 1)};
        warren__heap_insert(&loop->timers, &timer->node);
    }
}

void warren__loop_task_init(struct loop_task *task, void (*run)(struct loop_task *task))
{
    warren__list_init(&task->link);
    task->run = run;
}

void warren__loop_post(warren_loop *loop, struct loop_task *task)
{
    warren__lock(&loop->lock);
    if (warren__list_is_empty(&task->link)) {
        warren__list_append(&loop->posted, &task->link);
    }
    bool asleep = loop->asleep;
    loop->asleep = false;
    warren__unlock(&loop->lock);
    if (asleep) {
        warren__beacon_raise(&loop->beacon);
    }
}

void warren__loop_cancel(warren_loop *loop, struct loop_task *task)
{
    warren__lock(&loop->lock);
    warren__list_remove(&task->link);
    warren__unlock(&loop->lock);
}

/* ---- Calls from other threads -------------------------------------------------------------- */

struct loop_call {
    struct loop_task task;
    void (*run)(void *context);
    void *context;
    struct latch done;
};

static void loop_run_call(struct loop_task *task)
{
    struct loop_call *call = CONTAINER_OF(task, struct loop_call, task);
    call->run(call->context);
    warren__latch_open(&call->done);
}

void warren__loop_call(warren_loop *loop, void (*run)(void *context), void *context)
{
    if (!loop->own_thread || pthread_equal(loop->thread, pthread_self())) {
        run(context);
        return;
    }
    struct loop_call call = {.run = run, .context = context};
    warren__latch_init(&call.done);
    warren__loop_task_init(&call.task, loop_run_call);
    warren__loop_post(loop, &call.task);
    warren__latch_await(&call.done);
}

/* ---- Turns --------------------------------------------------------------------------------- */

void warren__loop_turn_init(struct loop_turn *turn, void (*run)(struct loop_turn *turn))
{
    *turn = (struct loop_turn){.run = run};
    warren__list_init(&turn->link);
}

void warren__loop_queue_turn(warren_loop *loop, struct loop_turn *turn)
{
    if (warren__list_is_empty(&turn->link)) {
        warren__list_append(&loop->turns, &turn->link);
        turn->node = (struct heap_cell){.key = turn->cost_ns, .tiebreak = loop->turns_queued++};
        warren__heap_insert(&loop->turns_by_cost, &turn->node);
    }
}

void warren__loop_cancel_turn(warren_loop *loop, struct loop_turn *turn)
{
    warren__list_remove(&turn->link);
    warren__heap_remove(&loop->turns_by_cost, &turn->node);
    if (loop->current_turn == turn) {
        loop->current_turn = NULL;
    }
}

/* Turns grow from short ones, so that a crowd that gets busy at once is soon known for it. */
uint64_t warren__loop_allowance_ns(const warren_loop *loop)
{
    if (!loop->current_turn || warren__list_is_empty(&loop->turns)) {
        return LOOP_TURN_NS;
    }
    return MIN_OF(LOOP_FIRST_TURN_NS + 4 * loop->current_turn->cost_ns, LOOP_TURN_NS);
}

static void loop_run_turn(warren_loop *loop, struct loop_turn *turn)
{
    uint64_t start_ns = loop->now_ns;
    warren__loop_cancel_turn(loop, turn);
    loop->current_turn = turn;
    turn->run(turn);
    loop->now_ns = warren__monotonic_ns(&loop->host);
    if (loop->current_turn) {
        /* Capped, so that a light turn that was once preempted stays ahead of the heavy ones. */
        turn->cost_ns = (3 * turn->cost_ns + MIN_OF(loop->now_ns - start_ns, LOOP_TURN_NS)) / 4;
        loop->current_turn = NULL;
    }
}

/* True if there is time for more before the next poll. */
static bool loop_run_turns(warren_loop *loop)
{
    loop->now_ns = warren__monotonic_ns(&loop->host);
    uint64_t end_ns = loop->now_ns + LOOP_HALF_ROUND_NS;
    while (loop->turns_by_cost.least && loop->now_ns < end_ns) {
        loop_run_turn(loop, CONTAINER_OF(loop->turns_by_cost.least, struct loop_turn, node));
    }
    bool in_time = loop->now_ns < end_ns;
    end_ns = loop->now_ns + LOOP_HALF_ROUND_NS;
    while (!warren__list_is_empty(&loop->turns) && loop->now_ns < end_ns) {
        loop_run_turn(loop, CONTAINER_OF(loop->turns.next, struct loop_turn, link));
    }
    return in_time;
}

/* ---- One round ----------------------------------------------------------------------------- */

/* False, and still awake, if a task or a turn is waiting. */
static bool loop_fall_asleep(warren_loop *loop)
{
    warren__lock(&loop->lock);
    bool asleep = warren__list_is_empty(&loop->posted) && warren__list_is_empty(&loop->turns);
    loop->asleep = asleep;
    warren__unlock(&loop->lock);
    return asleep;
}

static void loop_wake_up(warren_loop *loop)
{
    warren__lock(&loop->lock);
    loop->asleep = false;
    warren__unlock(&loop->lock);
    loop->now_ns = warren__monotonic_ns(&loop->host);
}

/* Shortens a timeout so that it ends when the next timer is due. */
static int loop_timeout_ms(const warren_loop *loop, int timeout_ms)
{
    if (!loop->timers.least || timeout_ms == 0) {
        return timeout_ms;
    }
    uint64_t due_ns = loop->timers.least->key;
    uint64_t now_ns = warren__monotonic_ns(&loop->host);
    uint64_t wait_ms = due_ns > now_ns ? (due_ns - now_ns - 1) / NS_PER_MS + 1 : 0;
    uint64_t limit_ms = timeout_ms < 0 ? INT_MAX : (uint64_t)timeout_ms;
    return (int)MIN_OF(wait_ms, limit_ms);
}

static void loop_report_events(warren_loop *loop)
{
    for (size_t i = 0; i < loop->event_count; i++) {
        if (loop->events[i].entry) {
            struct loop_watch *watch =
                CONTAINER_OF(loop->events[i].entry, struct loop_watch, entry);
            watch->ready(watch, loop->events[i].events);
        }
    }
    loop->event_count = 0;
}

static bool loop_fire_timers(warren_loop *loop)
{
    bool fired = false;
    while (loop->timers.least && loop->timers.least->key <= loop->now_ns) {
        struct loop_timer *timer = CONTAINER_OF(loop->timers.least, struct loop_timer, node);
        warren__heap_remove(&loop->timers, &timer->node);
        timer->fire(timer);
        fired = true;
    }
    return fired;
}

static bool loop_run_tasks(warren_loop *loop)
{
    warren__lock(&loop->lock);
    warren__list_splice(&loop->due, &loop->posted);
    bool any = !warren__list_is_empty(&loop->due);
    while (!warren__list_is_empty(&loop->due)) {
        struct loop_task *task = CONTAINER_OF(loop->due.next, struct loop_task, link);
        warren__list_remove(&task->link);
        warren__unlock(&loop->lock);
        task->run(task);
        warren__lock(&loop->lock);
    }
    warren__unlock(&loop->lock);
    return any;
}

static bool loop_round(warren_loop *loop, int timeout_ms)
{
    int wait_ms = timeout_ms != 0 && loop_fall_asleep(loop) ? loop_timeout_ms(loop, timeout_ms) : 0;
    loop->event_count = warren__poller_wait(&loop->poller, wait_ms, loop->events);
    loop_wake_up(loop);
    bool worked = loop->event_count > 0;
    loop_report_events(loop);
    worked |= loop_fire_timers(loop);
    /* Twice, so that what one client publishes reaches another without a poll between. */
    for (unsigned pass = 0; pass < 2; pass++) {
        worked |= loop_run_tasks(loop);
        if (warren__list_is_empty(&loop->turns)) {
            break;
        }
        worked = true;
        if (!loop_run_turns(loop)) {
            break;
        }
    }
    return worked;
}

warren_status warren_loop_run(warren_loop *loop, int timeout_ms, bool *out_worked)
{
    if (out_worked) {
        *out_worked = false;
    }
    if (!loop) {
        return WARREN_ERR_INVALID;
    }
    if (loop->own_thread || loop->running) {
        return WARREN_ERR_STATE;
    }
    loop->running = true;
    bool worked = loop_round(loop, timeout_ms == (int)WARREN_ZERO ? 0 : timeout_ms);
    loop->running = false;
    if (!loop_fall_asleep(loop)) {
        warren__beacon_raise(&loop->beacon);
    }
    if (out_worked) {
        *out_worked = worked;
    }
    return WARREN_OK;
}

size_t warren_loop_waits(warren_loop *loop, warren_wait *out_waits, size_t capacity,
                         int *out_timeout_ms)
{
    size_t count = 0;
    const struct pollfd *descriptors = warren__poller_descriptors(&loop->poller, &count);
    for (size_t i = 0; i < count && i < capacity; i++) {
        out_waits[i] = (warren_wait){descriptors[i].fd, descriptors[i].events};
    }
    *out_timeout_ms = loop_timeout_ms(loop, WARREN_FOREVER);
    return count;
}

/* ---- Opening and closing ------------------------------------------------------------------- */

static bool loop_finds_work(void *loop)
{
    return loop_round(loop, 0);
}

static void *loop_thread(void *context)
{
    warren_loop *loop = context;
    while (!loop->stopping) {
        if (!warren__spin_or_poll(&loop->spinner, &loop->host, NEVER, loop_finds_work, loop)) {
            loop_round(loop, WARREN_FOREVER);
        }
    }
    return NULL;
}

static void loop_stop(void *context)
{
    warren_loop *loop = context;
    loop->stopping = true;
}

static void loop_lower_beacon(struct loop_watch *watch, unsigned events)
{
    (void)events;
    warren__beacon_lower(&CONTAINER_OF(watch, warren_loop, beacon_watch)->beacon);
}

static warren_status loop_start(warren_loop *loop, warren_error *error)
{
    if (!warren__poller_open(&loop->poller) || !warren__beacon_open(&loop->beacon)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "cannot open an event loop: %s",
                    warren__errno_text(errno).text);
    }
    loop->beacon_watch =
        (struct loop_watch){.entry.descriptor = loop->beacon.readable, .ready = loop_lower_beacon};
    if (!warren__loop_watch(loop, &loop->beacon_watch, POLLER_READ)) {
        return FAIL_NO_MEMORY(error);
    }
    if (loop->own_thread &&
        !warren__thread_start(&loop->host, "warren-loop", &loop->thread, loop_thread, loop)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "cannot start a thread for an event loop");
    }
    return WARREN_OK;
}

static void loop_free(warren_loop *loop)
{
    warren_host host = loop->host;
    if (loop->beacon.readable >= 0) {
        warren__beacon_close(&loop->beacon);
    }
    warren__poller_close(&host, &loop->poller);
    warren__buffer_free(&host, &loop->shared_input);
    warren__buffer_free(&host, &loop->spare_output);
    warren__lock_destroy(&loop->lock);
    warren__free(&host, loop);
}

warren_status warren_loop_open(const warren_loop_options *options, warren_loop **out_loop)
{
    warren_loop_options given = options ? *options : (warren_loop_options){0};
    if (!out_loop) {
        return FAIL(given.error, WARREN_ERR_INVALID, "there is nowhere to put the loop");
    }
    *out_loop = NULL;
    warren_host host = warren__host_with_defaults(&given.host);
    warren_loop *loop = warren__allocate(&host, sizeof *loop);
    if (!loop) {
        return FAIL_NO_MEMORY(given.error);
    }
    *loop = (warren_loop){.host = host,
                          .own_thread = given.own_thread,
                          .beacon = {-1, -1},
                          .now_ns = warren__monotonic_ns(&host),
                          .asleep = true};
    warren__list_init(&loop->posted);
    warren__list_init(&loop->due);
    warren__list_init(&loop->turns);
    warren__lock_init(&loop->lock, &host, LOCK_LEAF);

    warren_status status = loop_start(loop, given.error);
    if (status != WARREN_OK) {
        loop_free(loop);
        return status;
    }
    *out_loop = loop;
    return WARREN_OK;
}

void warren_loop_close(warren_loop *loop)
{
    if (!loop) {
        return;
    }
    if (loop->own_thread) {
        warren__loop_call(loop, loop_stop, loop);
        pthread_join(loop->thread, NULL);
    }
    loop_free(loop);
}
