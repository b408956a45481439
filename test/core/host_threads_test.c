/* What warren's threads, locks and hooks do to the threads of its host. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <unwind.h>

#include "base/compiler.h"
#include "scene.h"

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

static void run_on_a_thread(void *(*run)(void *), void *context)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, run, context), 0);
    pthread_join(thread, NULL);
}

static bool become_real_time(int priority)
{
    return pthread_setschedparam(pthread_self(), SCHED_FIFO,
                                 &(struct sched_param){.sched_priority = priority}) == 0;
}

/* ---- Starting threads ---------------------------------------------------------------------- */

struct started {
    sem_t seen;
    const char *name;
    char system_name[16];
    int policy;
    cpu_set_t processors;
};

static void note_start(void *context, const char *name)
{
    struct started *started = context;
    started->name = name;
    pthread_getname_np(pthread_self(), started->system_name, sizeof started->system_name);
    pthread_getschedparam(pthread_self(), &started->policy, &(struct sched_param){0});
    sched_getaffinity(0, sizeof started->processors, &started->processors);
    sem_post(&started->seen);
}

/* It is real-time only where the test is allowed to be. */
static void *publish_an_expiry_while_pinned(void *unused)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    become_real_time(10);
    TRY_PUBLISH(.routing_key = "q", PROPERTIES(.expiration_ms = DAY_MS));
    return unused;
}

static void start_the_timer_thread(warren_threads threads, struct started *started)
{
    sem_init(&started->seen, 0, 0);
    threads.on_start = note_start;
    threads.context = started;
    assert_ok(warren_broker_open(&(warren_broker_options){.host.threads = threads}, &broker));
    assert_ok(warren_channel_open(broker, NULL, &channel));
    QUEUE(.name = "q");
    run_on_a_thread(publish_an_expiry_while_pinned, NULL);
    await(&started->seen);
    warren_broker_close(broker);
    broker = NULL;
    sem_destroy(&started->seen);
}

static void a_thread_takes_nothing_from_the_one_that_starts_it(void **state)
{
    (void)state;
    struct started started = {0};
    start_the_timer_thread((warren_threads){0}, &started);
    assert_string_equal(started.name, "warren-timers");
    assert_int_equal(started.policy, SCHED_OTHER);
#ifdef WARREN_LINUX
    cpu_set_t ours;
    sched_getaffinity(0, sizeof ours, &ours);
    assert_true(CPU_EQUAL(&started.processors, &ours));
    assert_string_equal(started.system_name, "warren-timers");
#endif
}

static void the_host_may_choose_its_processors(void **state)
{
    (void)state;
#ifdef WARREN_LINUX
    size_t chosen = (size_t)sched_getcpu();
    warren_threads threads = {0};
    threads.processors[chosen / 64] = UINT64_C(1) << chosen % 64;
    struct started started = {0};
    start_the_timer_thread(threads, &started);
    assert_int_equal(CPU_COUNT(&started.processors), 1);
    assert_true(CPU_ISSET(chosen, &started.processors));
#else
    skip();
#endif
}

/* ---- Waiting ------------------------------------------------------------------------------- */

static void *shut_down(void *unused)
{
    warren_broker_shutdown(broker);
    return unused;
}

static void a_consumer_that_busy_polls_still_times_out_and_stops(void **state)
{
    (void)state;
    REOPEN(.host.threads.busy_poll_us = UINT32_MAX);
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    warren_delivery *delivery;
    assert_status(warren_consumer_next(consumer, 1, &delivery), WARREN_ERR_TIMEOUT);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, shut_down, NULL), 0);
    assert_status(warren_consumer_next(consumer, WARREN_FOREVER, &delivery), WARREN_ERR_CLOSED);
    pthread_join(thread, NULL);
}

/* ---- Slow hooks ---------------------------------------------------------------------------- */

static unsigned channels_opened_meanwhile;

static void *open_a_channel(void *unused)
{
    warren_channel *other;
    if (warren_channel_open(broker, NULL, &other) == WARREN_OK) {
        warren_channel_close(other);
        channels_opened_meanwhile++;
    }
    return unused;
}

static bool let_in(void *context, const char *user, warren_bytes password, bool from_loopback,
                   unsigned *out_tags)
{
    (void)context, (void)user, (void)password, (void)from_loopback;
    *out_tags = 0;
    return true;
}

static bool authorize_slowly(void *may_read, const char *user, const char *vhost,
                             warren_right right, const char *name)
{
    (void)user, (void)vhost, (void)right;
    run_on_a_thread(open_a_channel, NULL);
    return !name || *(bool *)may_read;
}

static void end_slowly(void *has_ended, const char *reason)
{
    (void)reason;
    run_on_a_thread(open_a_channel, NULL);
    *(bool *)has_ended = true;
}

static void a_slow_hook_keeps_nobody_from_opening_a_channel(void **state)
{
    (void)state;
    bool may_read = true;
    bool has_ended = false;
    REOPEN(.access = {let_in, authorize_slowly, &may_read});
    QUEUE(.name = "q");
    warren_connection *connection;
    warren_connection_options options = {
        .user = "ann", .on_end = end_slowly, .context = &has_ended};
    assert_ok(warren_connection_open(broker, &options, &connection));
    CONSUMER(CHANNEL(.connection = connection), .queue = "q");
    warren_access_refresh(broker);
    assert_false(has_ended);

    may_read = false;
    channels_opened_meanwhile = 0;
    warren_access_refresh(broker);
    assert_true(has_ended);
    assert_int_equal(channels_opened_meanwhile, 3); /* For the vhost, the queue and the end. */
}

/* ---- Backtraces ---------------------------------------------------------------------------- */

#ifdef __GLIBC__ /* The unwinder that comes with musl-gcc was built for glibc. */
static _Unwind_Reason_Code count_frame(struct _Unwind_Context *frame, void *count)
{
    (void)frame;
    ++*(unsigned *)count;
    return _URC_NO_REASON;
}

static void count_frames(void *count, warren_delivery *delivery)
{
    _Unwind_Backtrace(count_frame, count);
    warren_delivery_ack(delivery);
}

static NO_INLINE unsigned frames_in_a_callback(unsigned deeper) /* NOLINT(misc-no-recursion) */
{
    static unsigned count;
    if (deeper) {
        volatile unsigned found = frames_in_a_callback(deeper - 1); /* Not a tail call. */
        return found;
    }
    count = 0;
    put("q", "a");
    warren_consumer *consumer =
        CONSUMER(channel, .queue = "q", .on_delivery = count_frames, .context = &count);
    assert_ok(warren_channel_dispatch(channel, 0, NULL));
    warren_consumer_close(consumer);
    return count;
}

static void a_backtrace_in_a_callback_reaches_the_caller(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_true(frames_in_a_callback(20) > 20);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_takes_nothing_from_the_one_that_starts_it),
        cmocka_unit_test(the_host_may_choose_its_processors),
        broker_test(a_consumer_that_busy_polls_still_times_out_and_stops),
        broker_test(a_slow_hook_keeps_nobody_from_opening_a_channel),
#ifdef __GLIBC__
        broker_test(a_backtrace_in_a_callback_reaches_the_caller),
#endif
    };
    return cmocka_run_group_tests_name("host threads", tests, NULL, NULL);
}
