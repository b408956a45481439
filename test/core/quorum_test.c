/* Where a quorum queue serves its consumers differently. The orders are RabbitMQ 4.2.5's. */
#include "scene.h"

/* A capital is of high priority, and a digit is its own priority. */
static void put_ranked(const char *letters)
{
    for (const char *letter = letters; *letter; letter++) {
        int priority = *letter <= '9' ? *letter - '0' : *letter <= 'Z' ? 5 : 0;
        PUBLISH(.routing_key = "q", .body = {letter, 1}, PROPERTIES(.priority = (uint8_t)priority));
    }
}

static void high_priority_goes_first_but_every_third_is_the_oldest(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"abcdABCDEFG", "ABaCDbEFcGd"},
                                           {"ABCDEabFGH", "ABCDEaFGbH"},
                                           {"aAbBCDEcFG", "ABaCDbEFcG"},
                                           {"0491586", "9508641"}};
    for (size_t at = 0; at < COUNT(cases); at++) {
        QUEUE(.name = "q", .durable = true, .quorum = true);
        put_ranked(cases[at][0]);
        assert_drains("q", cases[at][1]);
        assert_done(warren_queue_delete(channel, "q", 0, NULL));
    }
}

static void what_is_requeued_goes_before_any_priority(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true);
    put_ranked("ab");
    warren_delivery *delivery = get("q");
    put_ranked("AB");
    assert_ok(warren_delivery_requeue(delivery));
    assert_drains("q", "a'AbB");
}

static void max_priority_makes_priorities_strict(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true, .max_priority = 9);
    put_ranked("0123456");
    assert_drains("q", "6543210");
}

static void an_active_consumer_yields_once_it_has_settled_everything(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true, .single_active_consumer = true);
    warren_consumer *low = CONSUMER(channel, .queue = "q");
    put("q", "abcd");
    warren_delivery *first = next(low);
    warren_delivery *second = next(low);
    warren_consumer *high = CONSUMER(CHANNEL(0), .queue = "q", .priority = 5, .push = true);
    warren_consumer *equal = CONSUMER(CHANNEL(0), .queue = "q", .priority = 5);
    assert_ok(warren_delivery_ack(first));
    advance(DAY_MS);
    assert_receives(low, "");
    assert_receives(high, "");
    assert_ok(warren_delivery_requeue(second));
    assert_receives(low, "");
    assert_receives(equal, "");
    assert_receives(high, "b'cd");
}

static void an_idle_consumer_yields_at_once_and_returns_later(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true, .single_active_consumer = true);
    warren_consumer *low = CONSUMER(channel, .queue = "q", .push = true);
    warren_consumer *high = CONSUMER(CHANNEL(0), .queue = "q", .priority = 1);
    put("q", "ab");
    assert_receives(low, "");
    assert_ok(warren_delivery_ack(next(high)));
    warren_consumer_close(high);
    assert_receives(low, "b");
}

static void a_consumer_goes_on_if_the_one_that_it_yields_to_leaves(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true, .single_active_consumer = true);
    warren_consumer *low = CONSUMER(channel, .queue = "q");
    put("q", "a");
    assert_receives(low, "a");
    warren_consumer_close(CONSUMER(CHANNEL(0), .queue = "q", .priority = 1));
    put("q", "b");
    assert_receives(low, "b");
}

static void the_successor_is_served_when_a_yielding_channel_closes(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true, .single_active_consumer = true);
    warren_channel *leaving = CHANNEL(0);
    put("q", "a");
    assert_receives(CONSUMER(leaving, .queue = "q"), "a");
    warren_consumer *high = CONSUMER(channel, .queue = "q", .priority = 1, .push = true);
    put("q", "b");
    warren_channel_close(leaving);
    assert_receives(high, "a'b");
}

static void it_is_not_empty_while_a_delivery_is_unsettled(void **state)
{
    (void)state;
    QUEUE(.name = "q", .durable = true, .quorum = true);
    put("q", "a");
    warren_delivery *delivery = get("q");
    assert_fails(warren_queue_delete(channel, "q", WARREN_IF_EMPTY, NULL), WARREN_ERR_IN_USE,
                 "not empty");
    assert_ok(warren_delivery_ack(delivery));
    assert_done(warren_queue_delete(channel, "q", WARREN_IF_EMPTY, NULL));
}

static void it_is_refused_where_nothing_can_be_stored(void **state)
{
    (void)state;
    warren_broker *bare;
    warren_channel *on;
    assert_ok(warren_broker_open(NULL, &bare));
    assert_ok(warren_channel_open(bare, NULL, &on));
    warren_queue_options options = {.name = "q", .durable = true, .quorum = true};
    assert_int_not_equal(warren_queue_declare(on, &options, NULL), WARREN_OK);
    assert_non_null(strstr(warren_channel_error(on), "storage"));
    warren_broker_close(bare);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(high_priority_goes_first_but_every_third_is_the_oldest),
        broker_test(what_is_requeued_goes_before_any_priority),
        broker_test(max_priority_makes_priorities_strict),
        broker_test(an_active_consumer_yields_once_it_has_settled_everything),
        broker_test(an_idle_consumer_yields_at_once_and_returns_later),
        broker_test(a_consumer_goes_on_if_the_one_that_it_yields_to_leaves),
        broker_test(the_successor_is_served_when_a_yielding_channel_closes),
        broker_test(it_is_not_empty_while_a_delivery_is_unsettled),
        broker_test(it_is_refused_where_nothing_can_be_stored),
    };
    return cmocka_run_group_tests_name("quorum", tests, NULL, NULL);
}
