/* The broker as a guest in a process: opening, closing, threads, descriptors and signals. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "scene.h"

static size_t count_descriptors(void)
{
    size_t count = 0;
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        count += fcntl(descriptor, F_GETFD) >= 0;
    }
    return count;
}

/* What the broker's own threads do, as seen from the clock hook that they call. */
static struct {
    pthread_t host_thread;
    atomic_int foreign_calls;
    atomic_int calls_with_signals_open;
} watch;

static uint64_t watched_clock(void *context)
{
    (void)context;
    if (!pthread_equal(pthread_self(), watch.host_thread)) {
        sigset_t mask;
        pthread_sigmask(SIG_SETMASK, NULL, &mask);
        watch.foreign_calls++;
        watch.calls_with_signals_open +=
            !sigismember(&mask, SIGINT) || !sigismember(&mask, SIGUSR1);
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void reopen_on_real_time(void)
{
    warren_broker_close(broker);
    watch.host_thread = pthread_self();
    watch.foreign_calls = 0;
    warren_host host = {.allocator = counting_allocator_hooks(&scene_allocator),
                        .clock.monotonic_ns = watched_clock};
    assert_ok(warren_broker_open(&(warren_broker_options){.host = host}, &broker));
    channel = CHANNEL(0);
    QUEUE(.name = "q");
}

static void wait_for_a_delay(void)
{
    warren_delivery *delivery;
    PUBLISH(.routing_key = "q", .delay_ms = 2);
    assert_done(warren_consumer_next(CONSUMER(channel, .queue = "q"), 30000, &delivery));
    assert_ok(warren_delivery_ack(delivery));
}

static void no_thread_runs_until_a_timer_needs_one_and_it_takes_no_signals(void **state)
{
    (void)state;
    sigset_t mask;
    struct sigaction action;
    reopen_on_real_time();
    put("q", "a");
    assert_drains("q", "a");
    assert_int_equal(watch.foreign_calls, 0);
    /* On a busy machine this thread may find a delay over before the timer's does. */
    for (int tries = 0; watch.foreign_calls == 0; tries++) {
        assert_true(tries < 1000);
        wait_for_a_delay();
    }
    assert_int_equal(watch.calls_with_signals_open, 0);
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    assert_false(sigismember(&mask, SIGUSR1));
    sigaction(SIGPIPE, NULL, &action);
    assert_true(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
}

/* A thread that polled would read the clock over and over; one going to rest reads it twice. */
static void an_idle_broker_does_not_wake(void **state)
{
    (void)state;
    reopen_on_real_time();
    PUBLISH(.routing_key = "q", .delay_ms = DAY_MS);
    wait_for_a_delay();
    int calls = watch.foreign_calls;
    assert_false(dispatch_works(channel, 200));
    assert_in_range(watch.foreign_calls - calls, 0, 4);
}

static void repeated_opening_and_closing_returns_to_the_baseline(void **state)
{
    (void)state;
    size_t descriptors = count_descriptors();
    for (int i = 0; i < 20; i++) {
        int descriptor;
        reopen_on_real_time();
        assert_done(warren_channel_descriptor(channel, &descriptor));
        assert_true(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
        PUBLISH(.routing_key = "q", .delay_ms = DAY_MS);
        put("q", "ab");
        next(CONSUMER(channel, .queue = "q", .push = true));
    }
    REOPEN(.ephemeral = true);
    assert_int_equal(count_descriptors(), descriptors);
}

static void short_lived_objects_leave_nothing_behind(void **state)
{
    (void)state;
    size_t baseline = 0;
    for (int i = 0; i < 2000; i++) {
        RECHANNEL(0);
        QUEUE(.name = "q", .exclusive = true, .message_ttl_ms = 10);
        EXCHANGE(.name = "x", .type = WARREN_EXCHANGE_TOPIC, .auto_delete = true);
        BIND(.exchange = "x", .key = "a.#", .destination = "q");
        PUBLISH(.exchange = "x", .routing_key = "a.b");
        warren_delivery_release(next(CONSUMER(channel, .queue = "q")));
        baseline = i == 100 ? scene_allocator.live_bytes : baseline;
    }
    assert_in_range(scene_allocator.live_bytes, 0, baseline + 16384);
}

static void running_out_of_descriptors_is_an_error_that_passes(void **state)
{
    (void)state;
    int descriptor;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
    warren_status status = warren_channel_descriptor(channel, &descriptor);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_fails(status, WARREN_ERR_SYSTEM, "descriptor");
    assert_done(warren_channel_descriptor(channel, &descriptor));
}

static void two_brokers_share_nothing(void **state)
{
    (void)state;
    warren_broker *second;
    warren_channel *there;
    QUEUE(.name = "q");
    size_t attempts = scene_allocator.attempts;
    assert_ok(warren_broker_open(NULL, &second));
    assert_ok(warren_channel_open(second, NULL, &there));
    assert_status(warren_publish(there, &(warren_message){.routing_key = "q"}),
                  WARREN_ERR_UNROUTABLE);
    warren_broker_close(second);
    assert_int_equal(scene_allocator.attempts, attempts);
    put("q", "a");
    assert_drains("q", "a");
}

static void bad_broker_options_are_explained_and_null_handles_ignored(void **state)
{
    (void)state;
    warren_error error;
    warren_broker *refused;
    assert_status(
        warren_broker_open(&(warren_broker_options){.memory_limit_bytes = 1000, .error = &error},
                           &refused),
        WARREN_ERR_INVALID);
    assert_contains(error.text, "memory");
    warren_broker_close(NULL);
    warren_connection_close(NULL);
    warren_channel_close(NULL);
    warren_consumer_close(NULL);
    warren_delivery_release(NULL);
}

struct waiter {
    pthread_t thread;
    warren_channel *channel;
    warren_consumer *consumer; /* NULL: it waits in dispatch. */
    atomic_bool started;
    warren_status status;
};

static void *wait_for_ever(void *context)
{
    struct waiter *waiter = context;
    warren_delivery *delivery;
    waiter->started = true;
    waiter->status = waiter->consumer
                         ? warren_consumer_next(waiter->consumer, WARREN_FOREVER, &delivery)
                         : warren_channel_dispatch(waiter->channel, WARREN_FOREVER, NULL);
    return NULL;
}

static void start_waiting(struct waiter *waiter, const char *queue)
{
    waiter->channel = CHANNEL(0);
    waiter->consumer = queue ? CONSUMER(waiter->channel, .queue = queue) : NULL;
    assert_int_equal(pthread_create(&waiter->thread, NULL, wait_for_ever, waiter), 0);
    while (!waiter->started) {
        sched_yield();
    }
}

static warren_status finish_waiting(struct waiter *waiter)
{
    pthread_join(waiter->thread, NULL);
    return waiter->status;
}

static void deleting_a_queue_wakes_its_waiting_consumer(void **state)
{
    (void)state;
    struct waiter waiter = {0};
    QUEUE(.name = "q");
    start_waiting(&waiter, "q");
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_status(finish_waiting(&waiter), WARREN_ERR_CANCELLED);
}

static void a_shutdown_wakes_every_waiter_and_still_lets_deliveries_be_settled(void **state)
{
    (void)state;
    struct waiter consuming = {0};
    struct waiter dispatching = {0};
    warren_channel *late;
    int descriptor;
    QUEUE(.name = "q");
    put("q", "a");
    warren_delivery *held = get("q");
    assert_done(warren_channel_descriptor(channel, &descriptor));
    start_waiting(&consuming, "q");
    start_waiting(&dispatching, NULL);
    warren_broker_shutdown(broker);
    warren_broker_shutdown(broker);
    assert_status(finish_waiting(&consuming), WARREN_ERR_CLOSED);
    assert_status(finish_waiting(&dispatching), WARREN_ERR_CLOSED);
    assert_true(is_readable(descriptor));
    assert_status(TRY_PUBLISH(.routing_key = "q"), WARREN_ERR_CLOSED);
    assert_status(TRY_QUEUE(.name = "r"), WARREN_ERR_CLOSED);
    assert_status(warren_channel_open(broker, NULL, &late), WARREN_ERR_CLOSED);
    assert_ok(warren_delivery_ack(held));
}

static void *delete_if_empty(void *on)
{
    return warren_queue_delete(on, "q", WARREN_IF_EMPTY, NULL) == WARREN_OK ? on : NULL;
}

static void a_publish_that_races_a_delete_if_empty_is_queued_or_returned(void **state)
{
    (void)state;
    warren_channel *deleter = CHANNEL(0);
    for (int round = 0; round < 300; round++) {
        pthread_t thread;
        void *deleted;
        QUEUE(.name = "q");
        assert_int_equal(pthread_create(&thread, NULL, delete_if_empty, deleter), 0);
        for (int turn = 0; turn < round % 10; turn++) {
            TRY_QUEUE(.name = "q", .passive = true);
        }
        warren_status status = TRY_PUBLISH(.routing_key = "q", .mandatory = true);
        pthread_join(thread, &deleted);
        assert_status(status, deleted ? WARREN_ERR_UNROUTABLE : WARREN_OK);
        assert_done(warren_queue_delete(channel, "q", 0, NULL));
    }
}

static char closed_modules[8];

static void close_module(void *name)
{
    strncat(closed_modules, name, 1);
    warren_broker_unmount(broker, name);
}

static void modules_are_closed_latest_first_unless_they_left(void **state)
{
    (void)state;
    static char names[] = "abc";
    for (size_t i = 0; i < 3; i++) {
        assert_ok(warren_broker_mount(broker, close_module, names + i));
    }
    warren_broker_unmount(broker, names + 1);
    REOPEN(0);
    assert_string_equal(closed_modules, "ca");
}

static void a_forked_childs_exit_leaves_the_broker_working(void **state)
{
    (void)state;
    int descriptor;
    int status;
    QUEUE(.name = "q");
    assert_done(warren_channel_descriptor(channel, &descriptor));
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    put("q", "a");
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(is_readable(descriptor));
    assert_receives(consumer, "a");
}

/* Only glibc lets a test make threads impossible, by asking for a stack that cannot exist. */
static void failing_to_start_the_timer_thread_is_an_error_that_passes(void **state)
{
    (void)state;
#ifdef __GLIBC__
    pthread_attr_t usual;
    pthread_attr_t impossible;
    reopen_on_real_time();
    assert_int_equal(pthread_getattr_default_np(&usual), 0);
    pthread_attr_init(&impossible);
    assert_int_equal(pthread_attr_setstacksize(&impossible, SIZE_MAX - SIZE_MAX / 16), 0);
    assert_int_equal(pthread_setattr_default_np(&impossible), 0);
    warren_status published = TRY_PUBLISH(.routing_key = "q", .delay_ms = 1);
    warren_status declared = TRY_QUEUE(.name = "r", .message_ttl_ms = 1);
    pthread_setattr_default_np(&usual);
    pthread_attr_destroy(&usual);
    pthread_attr_destroy(&impossible);
    assert_status(published, WARREN_ERR_SYSTEM);
    assert_fails(declared, WARREN_ERR_SYSTEM, "thread");
    assert_false(queue_exists("r"));
    wait_for_a_delay();
#else
    skip();
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(no_thread_runs_until_a_timer_needs_one_and_it_takes_no_signals),
        broker_test(an_idle_broker_does_not_wake),
        broker_test(repeated_opening_and_closing_returns_to_the_baseline),
        broker_test(short_lived_objects_leave_nothing_behind),
        broker_test(running_out_of_descriptors_is_an_error_that_passes),
        broker_test(two_brokers_share_nothing),
        broker_test(bad_broker_options_are_explained_and_null_handles_ignored),
        broker_test(deleting_a_queue_wakes_its_waiting_consumer),
        broker_test(a_shutdown_wakes_every_waiter_and_still_lets_deliveries_be_settled),
        broker_test(a_publish_that_races_a_delete_if_empty_is_queued_or_returned),
        broker_test(modules_are_closed_latest_first_unless_they_left),
        broker_test(a_forked_childs_exit_leaves_the_broker_working),
        broker_test(failing_to_start_the_timer_thread_is_an_error_that_passes),
    };
    return cmocka_run_group_tests_name("host", tests, NULL, NULL);
}
