/* A flood of messages that a queue pushes out, and which threads pay for it. */
#include <pthread.h>
#include <stdatomic.h>

#include "scene.h"

enum {
    PUBLISHERS = 4,
    EACH = 20000
};

static atomic_size_t enqueued;
static atomic_size_t dropped;
static size_t most_behind;
static warren_channel *other;

static void push_one(warren_channel *on)
{
    assert_ok(warren_publish(on, &(warren_message){.routing_key = "q"}));
}

static void flood_from_the_first_event(void *context, const warren_event *event)
{
    (void)context;
    enqueued += event->kind == WARREN_EVENT_ENQUEUED;
    dropped += event->kind == WARREN_EVENT_DROPPED;
    if (event->kind == WARREN_EVENT_ENQUEUED && enqueued == 1) {
        for (size_t at = 0; at < EACH; at++) {
            push_one(other);
            most_behind = enqueued - dropped > most_behind ? enqueued - dropped : most_behind;
        }
    }
}

/* The first publish has taken on the queue's drops, and is then held up in its callback. */
static void drops_do_not_pile_up_behind_a_slow_thread(void **state)
{
    (void)state;
    REOPEN(.on_event = flood_from_the_first_event);
    QUEUE(.name = "q", .max_length = WARREN_ZERO);
    other = CHANNEL(0);
    push_one(channel);
    assert_int_equal(dropped, EACH + 1);
    assert_in_range(most_behind, 0, EACH / 10);
}

struct numbered {
    void *from;
    size_t number;
};

static void *publish_numbers(void *own)
{
    for (struct numbered body = {own, 0}; body.number < EACH; body.number++) {
        assert_ok(warren_publish(
            own, &(warren_message){.routing_key = "q", .body = {&body, sizeof body}}));
    }
    return NULL;
}

static void threads_that_share_the_dead_letters_keep_their_order(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .max_length = WARREN_ZERO);
    void *channels[PUBLISHERS];
    pthread_t threads[PUBLISHERS];
    for (size_t at = 0; at < PUBLISHERS; at++) {
        channels[at] = CHANNEL(0);
        assert_int_equal(pthread_create(&threads[at], NULL, publish_numbers, channels[at]), 0);
    }
    for (size_t at = 0; at < PUBLISHERS; at++) {
        pthread_join(threads[at], NULL);
    }
    size_t expected[PUBLISHERS] = {0};
    assert_int_equal(queue_report("dead").ready, PUBLISHERS * EACH);
    for (size_t count = 0; count < (size_t)PUBLISHERS * EACH; count++) {
        warren_delivery *delivery = get("dead");
        struct numbered body;
        memcpy(&body, warren_delivery_body(delivery).data, sizeof body);
        for (size_t at = 0; at < PUBLISHERS; at++) {
            assert_true(body.from != channels[at] || body.number == expected[at]++);
        }
        assert_ok(warren_delivery_ack(delivery));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(drops_do_not_pile_up_behind_a_slow_thread),
        broker_test(threads_that_share_the_dead_letters_keep_their_order),
    };
    return cmocka_run_group_tests_name("overflow", tests, NULL, NULL);
}
