/* Acknowledging, rejecting, requeueing and prefetch. */
#include <pthread.h>

#include "scene.h"

static warren_consumer *consumer_of(const char *letters, uint32_t prefetch)
{
    QUEUE(.name = "q");
    put("q", letters);
    return CONSUMER(channel, .queue = "q", .prefetch = prefetch);
}

static void closing_a_channel_requeues_what_it_has_not_settled(void **state)
{
    (void)state;
    assert_receives(consumer_of("abcd", 3), "abc");
    assert_done(warren_channel_settle(channel, 2, WARREN_ACK));
    RECHANNEL(0);
    assert_drains("q", "a'c'd");
}

static void gets_and_deliveries_share_one_run_of_tags(void **state)
{
    (void)state;
    warren_delivery *delivery;
    uint64_t remaining;
    warren_consumer *consumer = consumer_of("abcd", 0);
    assert_int_equal(warren_delivery_tag(get("q")), 1);
    assert_int_equal(warren_delivery_tag(next(consumer)), 2);
    assert_done(warren_queue_get(channel, "q", true, &delivery, &remaining));
    assert_int_equal(warren_delivery_tag(delivery), 3);
    assert_int_equal(remaining, 1);
    assert_int_equal(warren_delivery_tag(next(CONSUMER(CHANNEL(0), .queue = "q"))), 1);
}

static void a_range_is_settled_up_to_its_tag_and_zero_means_all(void **state)
{
    (void)state;
    assert_receives(consumer_of("abcdef", 0), "abcdef");
    assert_done(warren_channel_settle_up_to(channel, 2, WARREN_ACK));
    assert_done(warren_channel_settle_up_to(channel, 3, WARREN_REJECT));
    assert_done(warren_channel_settle(channel, 5, WARREN_ACK));
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_REQUEUE));
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_ACK));
    assert_drains("q", "d'f'");
}

static void an_unknown_tag_is_stale_and_settles_nothing(void **state)
{
    (void)state;
    assert_receives(consumer_of("abc", 0), "abc");
    assert_done(warren_channel_settle(channel, 2, WARREN_ACK));
    assert_fails(warren_channel_settle(channel, 2, WARREN_ACK), WARREN_ERR_STALE, "2");
    assert_fails(warren_channel_settle(channel, 0, WARREN_ACK), WARREN_ERR_STALE, "tag");
    assert_fails(warren_channel_settle_up_to(channel, 9, WARREN_ACK), WARREN_ERR_STALE, "9");
    assert_status(warren_channel_settle_up_to(channel, 2, WARREN_ACK), WARREN_ERR_STALE);
    assert_status(warren_channel_settle(CHANNEL(0), 1, WARREN_ACK), WARREN_ERR_STALE);
    assert_status(warren_channel_settle(channel, 1, (warren_outcome)3), WARREN_ERR_INVALID);
    assert_int_equal(queue_report("q").unacknowledged, 2);
}

static void requeued_messages_regain_their_places_in_any_order(void **state)
{
    (void)state;
    assert_receives(consumer_of("abcde", 4), "abcd");
    assert_done(warren_channel_settle(channel, 3, WARREN_REQUEUE));
    assert_done(warren_channel_settle(channel, 1, WARREN_REQUEUE));
    assert_done(warren_channel_settle(channel, 4, WARREN_REQUEUE));
    assert_drains("q", "a'c'd'e");
}

static void a_redelivery_has_a_new_tag_and_no_added_headers(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("a", 0);
    assert_ok(warren_delivery_requeue(next(consumer)));
    warren_delivery *again = next(consumer);
    assert_int_equal(warren_delivery_tag(again), 2);
    assert_int_equal(warren_delivery_count(again), 1);
    assert_false(has_header(again, "x-delivery-count"));
}

static void recover_redelivers_everything_under_new_tags(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("ab", 2);
    assert_receives(consumer, "ab");
    assert_done(warren_channel_recover(channel));
    assert_receives(consumer, "a'b'");
    assert_status(warren_channel_settle(channel, 1, WARREN_ACK), WARREN_ERR_STALE);
    assert_done(warren_channel_settle(channel, 4, WARREN_ACK));
}

static void a_handle_settled_by_other_means_is_readable_and_stale(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("abc", 0);
    warren_delivery *by_tag = next(consumer);
    warren_delivery *by_recover = next(consumer);
    assert_done(warren_channel_settle_up_to(channel, 1, WARREN_ACK));
    assert_done(warren_channel_recover(channel));
    warren_delivery *by_close = next(consumer);
    RECHANNEL(0);
    assert_status(warren_delivery_ack(by_recover), WARREN_ERR_STALE);
    assert_drains("q", "b'c");
    assert_text(warren_delivery_body(by_tag), "a");
    assert_text(warren_delivery_body(by_close), "b");
    assert_status(warren_delivery_requeue(by_tag), WARREN_ERR_STALE);
    assert_status(warren_delivery_reject(by_close), WARREN_ERR_STALE);
    assert_drains("q", "");
}

static void an_automatic_ack_is_final_and_ignores_prefetch(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put("q", "abc");
    assert_done(warren_channel_set_prefetch(channel, 1));
    assert_receives(CONSUMER(channel, .queue = "q", .auto_ack = true, .prefetch = 1), "abc");
    assert_status(warren_channel_settle(channel, 1, WARREN_ACK), WARREN_ERR_STALE);
    RECHANNEL(0);
    assert_drains("q", "");
}

static void every_outcome_frees_exactly_one_prefetch_slot(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("abcdef", 2);
    assert_receives(consumer, "ab");
    assert_done(warren_channel_settle(channel, 1, WARREN_ACK));
    assert_receives(consumer, "c");
    assert_done(warren_channel_settle(channel, 2, WARREN_REJECT));
    assert_receives(consumer, "d");
    assert_done(warren_channel_settle(channel, 3, WARREN_REQUEUE));
    assert_receives(consumer, "c'");
    assert_ok(warren_delivery_ack(get("q")));
    assert_receives(consumer, "");
}

static void a_channel_limit_is_shared_by_its_consumers_and_may_change(void **state)
{
    (void)state;
    warren_consumer *one = consumer_of("abcdefg", 2);
    warren_consumer *two = CONSUMER(channel, .queue = "q");
    assert_done(warren_channel_set_prefetch(channel, 3));
    assert_receives(one, "ab");
    assert_receives(two, "c");
    assert_done(warren_channel_settle(channel, 1, WARREN_ACK));
    assert_receives(two, "d");
    assert_receives(one, "");
    assert_done(warren_channel_set_prefetch(channel, 4));
    assert_receives(two, "e");
    assert_done(warren_channel_set_prefetch(channel, 0));
    assert_receives(two, "fg");
}

static void a_channel_slot_freed_in_one_queue_serves_another(void **state)
{
    (void)state;
    warren_consumer *one = consumer_of("a", 0);
    QUEUE(.name = "r");
    assert_done(warren_channel_set_prefetch(channel, 1));
    warren_delivery *held = next(one);
    warren_consumer *two = CONSUMER(channel, .queue = "r", .push = true);
    put("r", "bc");
    assert_receives(two, "");
    assert_ok(warren_delivery_ack(held));
    assert_receives(two, "b");
}

static void closing_a_consumer_leaves_its_deliveries_unsettled(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("ab", 0);
    warren_delivery *held = next(consumer);
    warren_consumer_close(consumer);
    assert_drains("q", "b");
    assert_ok(warren_delivery_requeue(held));
    assert_drains("q", "a'");
}

static void *acknowledge(void *delivery)
{
    return warren_delivery_ack(delivery) == WARREN_OK ? delivery : NULL;
}

static void an_ack_on_another_thread_wakes_the_consumer(void **state)
{
    (void)state;
    pthread_t thread;
    warren_delivery *second;
    void *acknowledged;
    warren_consumer *consumer = consumer_of("ab", 1);
    assert_int_equal(pthread_create(&thread, NULL, acknowledge, next(consumer)), 0);
    warren_status status = warren_consumer_next(consumer, 30000, &second);
    pthread_join(thread, &acknowledged);
    assert_ok(status);
    assert_non_null(acknowledged);
    assert_text(warren_delivery_body(second), "b");
}

static void one_old_delivery_can_be_settled_after_many_later_ones(void **state)
{
    (void)state;
    warren_consumer *consumer = consumer_of("a", 0);
    assert_receives(consumer, "a");
    size_t before = scene_allocator.live_bytes;
    for (int i = 0; i < 200000; i++) {
        put("q", "b");
        assert_ok(warren_delivery_ack(next(consumer)));
    }
    assert_in_range(scene_allocator.live_bytes, 0, before + 1000000);
    assert_done(warren_channel_settle(channel, 1, WARREN_REQUEUE));
    assert_drains("q", "a'");
}

static void a_consumer_that_holds_a_delivery_too_long_is_cancelled(void **state)
{
    (void)state;
    warren_delivery *delivery;
    QUEUE(.name = "q", .ack_timeout_ms = 1000);
    put("q", "abc");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    warren_delivery *prompt = next(consumer);
    advance(999);
    assert_ok(warren_delivery_ack(prompt));
    warren_delivery *late = next(consumer);
    advance(999);
    assert_int_equal(queue_report("q").consumers, 1);
    advance(1001);
    assert_drains("q", "b'c");
    assert_fails(warren_consumer_next(consumer, 0, &delivery), WARREN_ERR_ACK_TIMEOUT, "'q'");
    assert_status(warren_delivery_ack(late), WARREN_ERR_STALE);
}

static void the_ack_timeout_is_off_unless_the_broker_or_queue_sets_one(void **state)
{
    (void)state;
    warren_delivery *delivery = next(consumer_of("a", 0));
    advance(365 * DAY_MS);
    assert_ok(warren_delivery_ack(delivery));
    REOPEN(.ack_timeout_ms = 1000);
    warren_consumer *consumer = consumer_of("a", 0);
    advance(5000);
    assert_receives(consumer, "a");
    advance(2000);
    assert_status(warren_consumer_next(consumer, 0, &delivery), WARREN_ERR_ACK_TIMEOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(closing_a_channel_requeues_what_it_has_not_settled),
        broker_test(gets_and_deliveries_share_one_run_of_tags),
        broker_test(a_range_is_settled_up_to_its_tag_and_zero_means_all),
        broker_test(an_unknown_tag_is_stale_and_settles_nothing),
        broker_test(requeued_messages_regain_their_places_in_any_order),
        broker_test(a_redelivery_has_a_new_tag_and_no_added_headers),
        broker_test(recover_redelivers_everything_under_new_tags),
        broker_test(a_handle_settled_by_other_means_is_readable_and_stale),
        broker_test(an_automatic_ack_is_final_and_ignores_prefetch),
        broker_test(every_outcome_frees_exactly_one_prefetch_slot),
        broker_test(a_channel_limit_is_shared_by_its_consumers_and_may_change),
        broker_test(a_channel_slot_freed_in_one_queue_serves_another),
        broker_test(closing_a_consumer_leaves_its_deliveries_unsettled),
        broker_test(an_ack_on_another_thread_wakes_the_consumer),
        broker_test(one_old_delivery_can_be_settled_after_many_later_ones),
        broker_test(a_consumer_that_holds_a_delivery_too_long_is_cancelled),
        broker_test(the_ack_timeout_is_off_unless_the_broker_or_queue_sets_one),
    };
    return cmocka_run_group_tests_name("settle", tests, NULL, NULL);
}
