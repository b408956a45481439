/* What one thread's closing and deleting mean for another that keeps publishing. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "scene.h"

static struct {
    pthread_t thread;
    atomic_bool stops;
    atomic_ulong published;
} bystander;

static void *keep_publishing(void *own)
{
    while (!bystander.stops) {
        bystander.published += warren_publish(own, &(warren_message){.routing_key = "q"}) == 0;
        sched_yield();
    }
    return NULL;
}

static void start_bystander(void)
{
    QUEUE(.name = "q", .max_length = 10);
    bystander.stops = false;
    assert_int_equal(pthread_create(&bystander.thread, NULL, keep_publishing, CHANNEL(0)), 0);
}

static void stop_bystander(void)
{
    bystander.stops = true;
    pthread_join(bystander.thread, NULL);
}

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

struct wakes {
    atomic_uint begun;
    atomic_uint ended;
};

static void wake_slowly(void *context)
{
    struct wakes *wakes = context;
    wakes->begun++;
    nap();
    wakes->ended++;
}

static void release_delivery(void *context, warren_delivery *delivery)
{
    (void)context;
    warren_delivery_release(delivery);
}

static void closing_a_channel_waits_for_its_wake_hook(void **state)
{
    (void)state;
    struct wakes wakes = {0};
    start_bystander();
    for (int round = 0; round < 50; round++) {
        warren_channel *woken = CHANNEL(.on_wake = wake_slowly, .context = &wakes);
        CONSUMER(woken, .queue = "q", .push = true, .auto_ack = true,
                 .on_delivery = release_delivery);
        while (wakes.begun == wakes.ended) { /* Until the other thread is in the hook. */
            assert_ok(warren_channel_dispatch(woken, 0, NULL));
            sched_yield();
        }
        warren_channel_close(woken);
        unsigned ended = wakes.ended;
        nap();
        assert_int_equal(wakes.begun, ended);
    }
    stop_bystander();
}

enum {
    BINDINGS = 5000
};

static struct {
    pthread_t thread;
    atomic_bool running;
    size_t frees;
    unsigned long published_at_first;
    bool saw_progress;
} deletion;

/* Draws the deletion out, from a little after its start, until the bystander has got through. */
static void free_slowly(void *context, void *memory)
{
    if (deletion.running && pthread_equal(pthread_self(), deletion.thread)) {
        if (++deletion.frees == BINDINGS / 10) {
            deletion.published_at_first = bystander.published;
        } else if (deletion.frees > BINDINGS / 10 && deletion.frees < BINDINGS &&
                   !deletion.saw_progress) {
            nap();
            deletion.saw_progress = bystander.published > deletion.published_at_first + 1;
        }
    }
    counting_allocator_hooks(context).free(context, memory);
}

static size_t count_frees_of_deleting(const char *queue)
{
    deletion.thread = pthread_self();
    deletion.frees = 0;
    deletion.running = true;
    assert_done(warren_queue_delete(channel, queue, 0, NULL));
    deletion.running = false;
    return deletion.frees;
}

static void deleting_a_queue_costs_its_own_bindings_and_lets_others_publish(void **state)
{
    (void)state;
    warren_broker_options options = {.host.allocator = counting_allocator_hooks(&scene_allocator)};
    options.host.allocator.free = free_slowly;
    warren_broker_close(broker);
    assert_ok(warren_broker_open(&options, &broker));
    channel = CHANNEL(0);
    QUEUE(.name = "heavy");
    QUEUE(.name = "light");
    BIND(.exchange = "amq.topic", .key = "sensor.7.*", .destination = "light");
    for (int i = 0; i < BINDINGS; i++) {
        char key[32];
        snprintf(key, sizeof key, "sensor.%d.*", i);
        BIND(.exchange = "amq.topic", .key = key, .destination = "heavy");
    }
    assert_in_range(count_frees_of_deleting("light"), 1, 50);
    start_bystander();
    size_t frees = count_frees_of_deleting("heavy");
    stop_bystander();
    assert_in_range(frees, BINDINGS, 20 * BINDINGS);
    assert_true(deletion.saw_progress);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(closing_a_channel_waits_for_its_wake_hook),
        broker_test(deleting_a_queue_costs_its_own_bindings_and_lets_others_publish),
    };
    return cmocka_run_group_tests_name("bystanders", tests, NULL, NULL);
}
