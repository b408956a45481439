/* Times to live, idle queues, delays and retries. */
#include <stdio.h>

#include "base/os.h"
#include "scene.h"

static void put_delayed(const char *letter, uint64_t delay_ms)
{
    PUBLISH(.routing_key = "q", .body = warren_text(letter), .delay_ms = delay_ms);
}

static void assert_arrives_after(uint64_t ms, const char *queue, const char *letters)
{
    advance(ms - 1);
    assert_holds(queue, "");
    advance(1);
    assert_holds(queue, letters);
}

static void messages_expire_on_time_with_nobody_asking(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .message_ttl_ms = 100);
    put("q", "a");
    advance(50);
    put("q", "b");
    assert_arrives_after(50, "dead", "a");
    advance(50);
    assert_drains("dead", "ab");
}

static void the_shorter_of_the_two_ttls_wins(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = 100);
    PUT_WITH("q", "a", .expiration_ms = 1000);
    PUT_WITH("q", "b", .expiration = WARREN_TEXT_INIT("10"), .expiration_ms = 1000);
    advance(10);
    assert_holds("q", "a");
    advance(90);
    assert_holds("q", "");
    assert_int_equal(queue_report("q").counters.dropped[WARREN_REASON_EXPIRED], 2);
}

static void a_message_expires_behind_one_that_never_does(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q");
    put("q", "a");
    PUT_WITH("q", "b", .expiration_ms = 200);
    PUT_WITH("q", "c", .expiration_ms = 100);
    put("q", "d");
    assert_arrives_after(100, "dead", "c");
    assert_int_equal(queue_report("q").ready, 3);
    assert_int_equal(queue_report("q").ready_bytes, 3);
    advance(100);
    assert_drains("dead", "cb");
    assert_drains("q", "ad");
}

static void a_message_expires_at_any_priority(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .max_priority = 9, .message_ttl_ms = 100);
    PUT_WITH("q", "a", .priority = 1);
    advance(50);
    PUT_WITH("q", "b", .priority = 9);
    assert_arrives_after(50, "dead", "a");
    assert_drains("q", "b");
}

static void an_expired_message_is_not_delivered_even_if_timers_are_late(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    PUT_WITH("q", "a", .expiration_ms = 10);
    put("q", "b");
    fake_clock_advance(&scene_clock, 11);
    assert_receives(consumer, "b");
}

static void a_ttl_of_zero_reaches_only_a_consumer_with_room(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = WARREN_ZERO);
    QUEUE(.name = "r");
    warren_consumer *by_queue = CONSUMER(channel, .queue = "q", .push = true, .prefetch = 1);
    warren_consumer *by_message = CONSUMER(channel, .queue = "r", .push = true, .prefetch = 1);
    put("q", "ab");
    PUT_WITH("r", "c", .present = WARREN_HAS_EXPIRATION);
    PUT_WITH("r", "d", .expiration = WARREN_TEXT_INIT("0"));
    advance(0);
    assert_receives(by_queue, "a");
    assert_receives(by_message, "c");
    assert_drains("q", "");
    assert_drains("r", "");
}

static void a_delivered_message_does_not_expire_but_keeps_its_age(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .message_ttl_ms = 100);
    put("q", "ab");
    warren_delivery *early = get("q");
    warren_delivery *late = get("q");
    advance(60);
    assert_ok(warren_delivery_requeue(early));
    assert_arrives_after(40, "dead", "a");
    assert_ok(warren_delivery_requeue(late));
    advance(0);
    assert_drains("q", "");
    assert_drains("dead", "ab");
}

static void long_times_never_wrap(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = 3650 * DAY_MS);
    PUT_WITH("q", "a", .expiration_ms = (UINT64_C(1) << 32) + 5);
    put("q", "b");
    put_delayed("c", 36500 * DAY_MS);
    advance(UINT64_C(1) << 32);
    assert_holds("q", "ab");
    advance(3650 * DAY_MS - (UINT64_C(1) << 32) - 1);
    assert_holds("q", "b");
    advance(1);
    assert_arrives_after(32850 * DAY_MS, "q", "c");
}

static void stepping_the_wall_clock_changes_no_deadline(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = 100, .expires_ms = 1000);
    put("q", "a");
    put_delayed("b", 100);
    scene_clock.wall_offset_ms = (int64_t)DAY_MS;
    advance(99);
    assert_holds("q", "a");
    scene_clock.wall_offset_ms = -(int64_t)DAY_MS;
    advance(1);
    assert_holds("q", "b");
}

static void an_unused_queue_goes_despite_publishes_and_dead_letters_nothing(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .expires_ms = 100);
    advance(99);
    put("q", "a");
    assert_true(queue_exists("q"));
    advance(1);
    assert_false(queue_exists("q"));
    assert_drains("dead", "");
}

static void a_get_or_a_redeclaration_keeps_a_queue_alive(void **state)
{
    (void)state;
    QUEUE(.name = "q", .expires_ms = 100);
    advance(99);
    assert_drains("q", "");
    advance(99);
    assert_true(queue_exists("q"));
    QUEUE(.name = "q", .expires_ms = 100);
    advance(99);
    assert_true(queue_exists("q"));
    advance(1);
    assert_false(queue_exists("q"));
}

static void idle_time_starts_when_the_last_consumer_leaves(void **state)
{
    (void)state;
    QUEUE(.name = "q", .expires_ms = 100);
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    advance(1050);
    warren_consumer_close(consumer);
    advance(99);
    assert_true(queue_exists("q"));
    advance(1);
    assert_false(queue_exists("q"));
}

static void delays_end_in_order_of_deadline_and_then_of_publishing(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put_delayed("a", 200);
    put_delayed("b", 100);
    put_delayed("c", 100);
    put_delayed("d", 100);
    assert_int_equal(queue_report("q").delayed, 4);
    assert_arrives_after(100, "q", "bcd");
    put("q", "e");
    advance(100);
    assert_drains("q", "bcdea");
}

static void ttl_and_limits_apply_once_the_delay_is_over(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .message_ttl_ms = 10, .max_length = 1);
    put_delayed("a", 100);
    put_delayed("b", 100);
    assert_arrives_after(100, "dead", "a");
    advance(9);
    assert_holds("q", "b");
    advance(1);
    assert_drains("dead", "ab");
}

static void delayed_messages_count_as_content_until_purged(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put_delayed("a", 100);
    assert_status(warren_queue_delete(channel, "q", WARREN_IF_EMPTY, NULL), WARREN_ERR_IN_USE);
    assert_done(warren_queue_purge(channel, "q", NULL));
    advance(100);
    assert_drains("q", "");
}

static void a_delayed_exchange_routes_when_the_delay_ends(void **state)
{
    (void)state;
    EXCHANGE(.name = "later", .type_name = "x-delayed-message",
             .arguments = WARREN_TABLE(warren_field_string("x-delayed-type", "topic")));
    EXCHANGE(.name = "later", .type = WARREN_EXCHANGE_TOPIC, .delayed = true);
    QUEUE(.name = "q");
    PUBLISH(.exchange = "later", .routing_key = "a.b", .body = {"a", 1},
            PROPERTIES(.headers = WARREN_TABLE(warren_field_integer("x-delay", 100))));
    BIND(.exchange = "later", .key = "a.*", .destination = "q");
    PUBLISH(.exchange = "later", .routing_key = "a.b", .body = {"b", 1});
    PUBLISH(.exchange = "later", .routing_key = "a.b", .body = {"c", 1},
            PROPERTIES(.headers = WARREN_TABLE(warren_field_integer("x-delay", -5))));
    assert_drains("q", "bc");
    assert_arrives_after(100, "q", "a");
    assert_text(warren_delivery_content(get("q")).exchange, "later");
    assert_fails(TRY_EXCHANGE(.name = "x", .type_name = "x-delayed-message"), WARREN_ERR_INVALID,
                 "x-delayed-type");
}

static void a_delay_header_may_be_text_or_a_fraction(void **state)
{
    (void)state;
    const warren_value delays[] = {
        string_value("30"), {WARREN_TYPE_DOUBLE, .real = 20.0}, string_value("soon")};
    EXCHANGE(.name = "later", .type = WARREN_EXCHANGE_FANOUT, .delayed = true);
    QUEUE(.name = "q");
    BIND(.exchange = "later", .destination = "q");
    for (size_t i = 0; i < COUNT(delays); i++) {
        PUBLISH(.exchange = "later", .body = {&"abc"[i], 1},
                PROPERTIES(.headers = WARREN_TABLE({WARREN_TEXT_INIT("x-delay"), delays[i]})));
    }
    assert_drains("q", "c");
    assert_arrives_after(20, "q", "b");
    assert_drains("q", "b");
    assert_arrives_after(10, "q", "a");
}

/* Such a time is counted from the system's coarse clock. */
static void a_long_ttl_on_the_real_clock_is_not_cut_short(void **state)
{
    (void)state;
    warren_broker_close(broker);
    assert_ok(warren_broker_open(&(warren_broker_options){.manual_timers = true}, &broker));
    channel = CHANNEL(0);
    QUEUE(.name = "q", .message_ttl_ms = 600000);
    uint64_t start_ns = warren__real_ns();
    put("q", "a");
    uint64_t left_ms = (uint64_t)warren_broker_run_timers(broker);
    uint64_t passed_ms = (warren__real_ns() - start_ns) / 1000000 + 1;
    assert_in_range(left_ms, 600000 - passed_ms, 600100);
}

static void an_ordinary_exchange_ignores_the_delay_header(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    PUT_WITH("q", "a", .headers = WARREN_TABLE(warren_field_integer("x-delay", 100)));
    assert_drains("q", "a");
}

static void a_retry_doubles_its_delay_up_to_the_maximum_and_then_dies(void **state)
{
    (void)state;
    const uint64_t delays[] = {100, 200, 300, 300};
    QUEUE_WITH_DEAD(.name = "q", .retry_delay_ms = 100, .retry_max_delay_ms = 300,
                    .delivery_limit = 4);
    put("q", "a");
    warren_delivery *delivery = get("q");
    for (size_t i = 0; i < COUNT(delays); i++) {
        assert_ok(warren_delivery_requeue(delivery));
        assert_int_equal(queue_report("q").delayed, 1);
        assert_arrives_after(delays[i], "q", "a'");
        delivery = get("q");
        assert_int_equal(header_of(delivery, "x-delivery-count").integer, i + 1);
    }
    assert_ok(warren_delivery_requeue(delivery));
    assert_drains("dead", "a");
}

static void a_retry_rejoins_the_tail_and_doubling_stops_at_an_hour(void **state)
{
    (void)state;
    QUEUE(.name = "q", .retry_delay_ms = 1000);
    put("q", "ab");
    assert_ok(warren_delivery_requeue(get("q")));
    advance(1000);
    assert_holds("q", "ba'");
    assert_ok(warren_delivery_ack(get("q")));
    for (int i = 0; i < 80; i++) {
        assert_ok(warren_delivery_requeue(get("q")));
        advance(3600000);
    }
    assert_ok(warren_delivery_requeue(get("q")));
    assert_arrives_after(3600000, "q", "a'");
}

static void count_change(void *changes)
{
    ++*(int *)changes;
}

static void the_host_hears_of_the_next_deadline(void **state)
{
    (void)state;
    static int changes;
    REOPEN(.on_timers_changed = count_change, .context = &changes);
    QUEUE(.name = "q");
    put("q", "a");
    assert_true(warren_broker_run_timers(broker) == WARREN_FOREVER);
    put_delayed("b", 500);
    assert_int_equal(changes, 1);
    assert_int_equal(warren_broker_run_timers(broker), 500);
    put_delayed("c", 900);
    assert_int_equal(changes, 1);
    put_delayed("d", 20);
    assert_int_equal(changes, 2);
    assert_int_equal(warren_broker_run_timers(broker), 20);
    advance(900);
    assert_true(warren_broker_run_timers(broker) == WARREN_FOREVER);
}

static void requeued_messages_expire_one_by_one_from_any_place(void **state)
{
    (void)state;
    enum {
        MANY = 200
    };
    QUEUE_WITH_DEAD(.name = "q");
    for (unsigned at = 0; at < MANY; at++) {
        unsigned rank = at * 77 % MANY;
        char ttl[16];
        snprintf(ttl, sizeof ttl, "%u", 10 * rank + 5);
        PUBLISH(.routing_key = "q", .body = {&rank, sizeof rank},
                PROPERTIES(.expiration = warren_text(ttl)));
        warren_delivery_release(get("q"));
    }
    assert_done(warren_channel_recover(channel));
    for (unsigned rank = 0; rank < MANY; rank++) {
        advance(10);
        assert_int_equal(queue_report("dead").ready, 1);
        warren_delivery *dead = get("dead");
        assert_memory_equal(warren_delivery_body(dead).data, &rank, sizeof rank);
        assert_ok(warren_delivery_ack(dead));
        if (rank % 3 == 0) {
            assert_ok(warren_delivery_requeue(get("q")));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(messages_expire_on_time_with_nobody_asking),
        broker_test(the_shorter_of_the_two_ttls_wins),
        broker_test(a_message_expires_behind_one_that_never_does),
        broker_test(a_message_expires_at_any_priority),
        broker_test(an_expired_message_is_not_delivered_even_if_timers_are_late),
        broker_test(a_ttl_of_zero_reaches_only_a_consumer_with_room),
        broker_test(a_delivered_message_does_not_expire_but_keeps_its_age),
        broker_test(long_times_never_wrap),
        broker_test(stepping_the_wall_clock_changes_no_deadline),
        broker_test(an_unused_queue_goes_despite_publishes_and_dead_letters_nothing),
        broker_test(a_get_or_a_redeclaration_keeps_a_queue_alive),
        broker_test(idle_time_starts_when_the_last_consumer_leaves),
        broker_test(delays_end_in_order_of_deadline_and_then_of_publishing),
        broker_test(ttl_and_limits_apply_once_the_delay_is_over),
        broker_test(delayed_messages_count_as_content_until_purged),
        broker_test(a_delayed_exchange_routes_when_the_delay_ends),
        broker_test(a_delay_header_may_be_text_or_a_fraction),
        broker_test(a_long_ttl_on_the_real_clock_is_not_cut_short),
        broker_test(an_ordinary_exchange_ignores_the_delay_header),
        broker_test(a_retry_doubles_its_delay_up_to_the_maximum_and_then_dies),
        broker_test(a_retry_rejoins_the_tail_and_doubling_stops_at_an_hour),
        broker_test(the_host_hears_of_the_next_deadline),
        broker_test(requeued_messages_expire_one_by_one_from_any_place),
    };
    return cmocka_run_group_tests_name("time", tests, NULL, NULL);
}
