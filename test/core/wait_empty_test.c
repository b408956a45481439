/* Waiting for a queue's work to be done, as a host does before it shuts down. */
#include "scene.h"

#include <pthread.h>

static void ready_unsettled_and_delayed_messages_all_count(void **state)
{
    (void)state;
    QUEUE(.name = "q", .retry_delay_ms = 1000);
    assert_done(warren_queue_wait_empty(channel, "q", 0));
    put("q", "a");
    assert_fails(warren_queue_wait_empty(channel, "q", 0), WARREN_ERR_TIMEOUT, "1 ready");
    warren_delivery *delivery = get("q");
    assert_fails(warren_queue_wait_empty(channel, "q", 3), WARREN_ERR_TIMEOUT, "1 unacknowledged");
    assert_ok(warren_delivery_requeue(delivery));
    assert_fails(warren_queue_wait_empty(channel, "q", 0), WARREN_ERR_TIMEOUT, "1 delayed");
    advance(2000);
    assert_drains("q", "a'");
    assert_done(warren_queue_wait_empty(channel, "q", WARREN_FOREVER));
    assert_fails(warren_queue_wait_empty(channel, "none", 0), WARREN_ERR_NOT_FOUND, "'none'");
}

static void a_delay_that_ends_just_then_is_not_missed(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    PUBLISH(.routing_key = "q", .body = warren_text("a"), .delay_ms = 10);
    fake_clock_advance(&scene_clock, 100);
    assert_status(warren_queue_wait_empty(channel, "q", 0), WARREN_ERR_TIMEOUT);
    assert_drains("q", "a");
}

static void what_is_set_aside_for_auto_ack_counts(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(CHANNEL(0), .queue = "q", .push = true, .auto_ack = true);
    put("q", "abc");
    assert_fails(warren_queue_wait_empty(channel, "q", 0), WARREN_ERR_TIMEOUT, "3 set aside");
    assert_receives(consumer, "abc");
    assert_done(warren_queue_wait_empty(channel, "q", 0));
}

static void remembered_ids_do_not_count(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 60000);
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    PUT_WITH("q", "a", .message_id = warren_text("id"));
    assert_ok(warren_delivery_ack(next(consumer)));
    assert_done(warren_queue_wait_empty(channel, "q", 0));
}

struct retrier {
    warren_consumer *consumer;
    atomic_int attempts_left;
};

static void *requeue_many_times(void *context)
{
    struct retrier *retrier = context;
    warren_delivery *delivery;
    while (warren_consumer_next(retrier->consumer, WARREN_FOREVER, &delivery) == WARREN_OK) {
        (--retrier->attempts_left ? warren_delivery_requeue : warren_delivery_ack)(delivery);
    }
    return NULL;
}

static void a_message_on_its_way_back_is_not_missed(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put("q", "a");
    struct retrier retrier = {CONSUMER(CHANNEL(0), .queue = "q"), 50000};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, requeue_many_times, &retrier), 0);
    while (retrier.attempts_left > 25000 &&
           warren_queue_wait_empty(channel, "q", 0) == WARREN_ERR_TIMEOUT) {
    }
    int left_after_looking = retrier.attempts_left;
    warren_status status = warren_queue_wait_empty(channel, "q", WARREN_FOREVER);
    int left_after_waiting = retrier.attempts_left;
    warren_broker_shutdown(broker);
    pthread_join(thread, NULL);
    assert_ok(status);
    assert_true(left_after_looking <= 25000);
    assert_int_equal(left_after_waiting, 0);
}

static void *shut_down(void *context)
{
    warren_broker_shutdown(context);
    return NULL;
}

static void a_shutdown_ends_the_wait(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put("q", "a");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, shut_down, broker), 0);
    warren_status status = warren_queue_wait_empty(channel, "q", WARREN_FOREVER);
    pthread_join(thread, NULL);
    assert_status(status, WARREN_ERR_CLOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(ready_unsettled_and_delayed_messages_all_count),
        broker_test(a_delay_that_ends_just_then_is_not_missed),
        broker_test(a_message_on_its_way_back_is_not_missed),
        broker_test(what_is_set_aside_for_auto_ack_counts),
        broker_test(remembered_ids_do_not_count),
        broker_test(a_shutdown_ends_the_wait),
    };
    return cmocka_run_group_tests_name("wait_empty", tests, NULL, NULL);
}
