/*
 * The event loop: descriptors, timers on the host's clock, tasks that any thread may post, and
 * turns, for work that clients cause. It polls between turns, and gives half of its time to those
 * whose turns have been shortest and half to those who have waited longest.
 *
 * Watches, timers, tasks and turns are embedded in their owners, so none of them allocates. Unless
 * a function says otherwise, it is for the loop's own thread; warren__loop_call gets you there.
 */
#ifndef WARREN_NET_LOOP_H
#define WARREN_NET_LOOP_H

#include <warren/transport.h>

#include "base/heap.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/os_net.h"
#include "base/spin.h"

struct loop_watch {
    struct poller_entry entry; /* Set its descriptor, and leave the rest zero. */
    void (*ready)(struct loop_watch *watch, unsigned events);
};

struct loop_timer {
    struct heap_cell node; /* Starts zero. */
    void (*fire)(struct loop_timer *timer);
};

struct loop_task {
    struct list link; /* Guarded by the loop's lock. */
    void (*run)(struct loop_task *task);
};

struct loop_turn {
    struct list link;
    struct heap_cell node;
    uint64_t cost_ns; /* How long its turns have lately taken. */
    void (*run)(struct loop_turn *turn);
};

struct warren_loop {
    /* Constant once opened. */
    warren_host host;
    bool own_thread;
    pthread_t thread;
    struct beacon beacon;

    /* For the loop's thread. */
    uint64_t now_ns; /* The host's monotonic clock, as of this turn. */
    bool running;
    bool stopping;
    struct spinner spinner;
    struct poller poller;
    struct loop_watch beacon_watch;
    struct heap timers;
    struct poller_event events[POLLER_BATCH];
    size_t event_count;
    struct list turns; /* Oldest first. */
    struct heap turns_by_cost;
    uint64_t turns_queued;
    struct loop_turn *current_turn;
    struct buffer shared_input; /* Lent to one session at a time, so that idle ones hold none. */
    struct buffer spare_output;

    /* Guarded by lock. */
    struct lock lock;
    struct list posted;
    struct list due; /* What was posted before this turn's tasks began. */
    bool asleep;     /* A post has to raise the beacon. */
};

/* Sets which POLLER_ events to report. With none, the watch may be freed; that cannot fail. */
bool warren__loop_watch(warren_loop *loop, struct loop_watch *watch, unsigned events);

/* Sets or moves a timer, which fires once. NEVER cancels it, after which it may be freed. */
void warren__loop_set_timer(warren_loop *loop, struct loop_timer *timer, uint64_t due_ns);

void warren__loop_task_init(struct loop_task *task, void (*run)(struct loop_task *task));

/* Has the task run soon, once however often it is posted. Any thread, even under a lock. */
void warren__loop_post(warren_loop *loop, struct loop_task *task);

/* Withdraws a task. It may then be freed, if nobody can post it again. */
void warren__loop_cancel(warren_loop *loop, struct loop_task *task);

void warren__loop_turn_init(struct loop_turn *turn, void (*run)(struct loop_turn *turn));

/* Has the turn run, once however often it is queued. A turn asks for another through a task. */
void warren__loop_queue_turn(warren_loop *loop, struct loop_turn *turn);

/* Withdraws a turn, which may then be freed, even if it is running. */
void warren__loop_cancel_turn(warren_loop *loop, struct loop_turn *turn);

/* How long the turn that is running may go on with one kind of work. */
uint64_t warren__loop_allowance_ns(const warren_loop *loop);

/*
 * Runs `run(context)` on the loop's thread, and waits for it. Any thread may call this if the
 * loop has its own; on a host's loop, the caller is taken to be the thread that runs it.
 */
void warren__loop_call(warren_loop *loop, void (*run)(void *context), void *context);

#endif
