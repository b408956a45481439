/* At-least-once dead-lettering: a dead letter is held until all its queues can take it. */
#include "scene.h"

#include <pthread.h>

#define KEEPING_QUEUE(...) QUEUE(.name = "q", .dead_letter_at_least_once = true, __VA_ARGS__)
#define TO_DEAD .dead_letter_exchange = "", .dead_letter_routing_key = "dead"

static void reject(const char *letters)
{
    put("q", letters);
    for (size_t count = strlen(letters); count; count--) {
        assert_ok(warren_delivery_reject(get("q")));
    }
}

static void assert_held(uint64_t count)
{
    assert_int_equal(queue_report("q").held_dead_letters, count);
    for (size_t reason = 0; reason < WARREN_REASON_COUNT; reason++) {
        assert_int_equal(vhost_counters().dropped[reason], 0);
    }
}

static void letters_wait_for_a_missing_exchange_and_then_for_a_binding(void **state)
{
    (void)state;
    KEEPING_QUEUE(.dead_letter_exchange = "x");
    reject("abc");
    advance(DAY_MS);
    assert_held(3);
    assert_drains("q", "");
    EXCHANGE(.name = "x", .type = WARREN_EXCHANGE_FANOUT);
    QUEUE(.name = "dead");
    advance(1001);
    assert_held(3);
    BIND(.exchange = "x", .destination = "dead");
    advance(1001);
    assert_held(0);
    assert_drains("dead", "abc");
    assert_int_equal(vhost_counters().dead_lettered[WARREN_REASON_REJECTED], 3);
}

static void letters_enter_a_full_queue_in_order_as_it_has_room(void **state)
{
    (void)state;
    QUEUE(.name = "dead", .max_length = 2, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH_DLX);
    KEEPING_QUEUE(TO_DEAD);
    reject("abcde");
    assert_drains("dead", "ab");
    reject("f");
    advance(1001);
    assert_drains("dead", "cd");
    advance(1001);
    assert_drains("dead", "ef");
    assert_held(0);
}

static void each_keeps_the_reason_that_it_died_for(void **state)
{
    (void)state;
    KEEPING_QUEUE(TO_DEAD, .message_ttl_ms = 10, .max_length = 1, .delivery_limit = WARREN_ZERO);
    reject("a");
    put("q", "b");
    assert_ok(warren_delivery_requeue(get("q")));
    put("q", "cd");
    advance(100);
    assert_held(4);
    QUEUE(.name = "dead");
    advance(1001);
    static const char *const reasons[] = {"rejected", "delivery_limit", "maxlen", "expired"};
    for (size_t at = 0; at < COUNT(reasons); at++) {
        warren_delivery *delivery = get("dead");
        warren_bytes reason = header_of(delivery, "x-first-death-reason").bytes;
        assert_int_equal(reason.size, strlen(reasons[at]));
        assert_memory_equal(reason.data, reasons[at], reason.size);
        assert_int_equal(warren_delivery_count(delivery), 0);
        assert_ok(warren_delivery_ack(delivery));
    }
}

static void one_full_queue_of_several_causes_no_duplicates(void **state)
{
    (void)state;
    QUEUE(.name = "roomy");
    QUEUE(.name = "tight", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    BIND(.exchange = "amq.fanout", .destination = "roomy");
    BIND(.exchange = "amq.fanout", .destination = "tight");
    KEEPING_QUEUE(.dead_letter_exchange = "amq.fanout");
    reject("ab");
    advance(1001);
    advance(1001);
    assert_drains("tight", "a");
    advance(1001);
    assert_drains("tight", "b");
    assert_drains("roomy", "ab");
}

static void a_letter_that_can_go_nowhere_does_not_stop_the_rest_for_long(void **state)
{
    (void)state;
    QUEUE(.name = "dead");
    BIND(.exchange = "amq.direct", .key = "q", .destination = "dead");
    KEEPING_QUEUE(.dead_letter_exchange = "amq.direct");
    BIND(.exchange = "amq.fanout", .destination = "q");
    PUBLISH(.exchange = "amq.fanout", .routing_key = "unbound", .body = warren_text("a"));
    assert_ok(warren_delivery_reject(get("q")));
    reject("bc");
    advance(11000);
    assert_drains("dead", "bc");
    assert_held(1);
}

static void nor_does_it_while_more_keep_dying(void **state)
{
    (void)state;
    QUEUE(.name = "dead");
    BIND(.exchange = "amq.direct", .key = "q", .destination = "dead");
    KEEPING_QUEUE(.dead_letter_exchange = "amq.direct");
    BIND(.exchange = "amq.fanout", .destination = "q");
    PUBLISH(.exchange = "amq.fanout", .routing_key = "unbound");
    assert_ok(warren_delivery_reject(get("q")));
    for (int step = 0; step < 1200; step++) {
        reject("bc");
        advance(10);
    }
    assert_in_range(queue_report("dead").ready, 2000, 2400);
}

static void held_letters_count_against_a_limit_that_refuses(void **state)
{
    (void)state;
    KEEPING_QUEUE(TO_DEAD, .max_length = 3, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    reject("ab");
    put("q", "c");
    assert_status(TRY_PUBLISH(.routing_key = "q"), WARREN_ERR_REFUSED);
    assert_ok(warren_delivery_reject(get("q")));
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .push = true);
    assert_status(TRY_PUBLISH(.routing_key = "q"), WARREN_ERR_REFUSED);
    QUEUE(.name = "dead");
    advance(1001);
    put("q", "d");
    assert_receives(consumer, "d");
}

static void a_queue_that_holds_letters_is_not_empty_until_purged(void **state)
{
    (void)state;
    KEEPING_QUEUE(TO_DEAD, .expires_ms = 100);
    reject("ab");
    advance(DAY_MS);
    assert_fails(warren_queue_wait_empty(channel, "q", 0), WARREN_ERR_TIMEOUT, "2 dead letters");
    assert_status(warren_queue_delete(channel, "q", WARREN_IF_EMPTY, NULL), WARREN_ERR_IN_USE);
    assert_done(warren_queue_purge(channel, "q", NULL));
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_PURGED], 2);
    advance(DAY_MS);
    assert_false(queue_exists("q"));
}

static void held_letters_follow_a_change_of_policy(void **state)
{
    (void)state;
    QUEUE(.name = "q", .dead_letter_routing_key = "dead", .dead_letter_exchange = "missing");
    POLICY(.name = "p", .pattern = "^q$",
           .definition =
               WARREN_TABLE(warren_field_string("dead-letter-strategy", "at-least-once")));
    reject("ab");
    assert_held(2);
    POLICY(.name = "p", .pattern = "^q$",
           .definition = WARREN_TABLE(warren_field_string("dead-letter-strategy", "at-most-once")));
    advance(1001);
    assert_int_equal(queue_report("q").held_dead_letters, 0);
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_REJECTED], 2);
}

static void a_strategy_that_cannot_work_is_refused_or_reported(void **state)
{
    (void)state;
    assert_fails(TRY_QUEUE(.name = "q", .arguments = WARREN_TABLE(warren_field_string(
                                            "x-dead-letter-strategy", "at_least_once"))),
                 WARREN_ERR_INVALID, "at-most-once, at-least-once");
    QUEUE(.name = "q", .dead_letter_at_least_once = true);
    assert_true(log_catcher_saw(&scene_log, "no dead-letter exchange"));
}

static void *reject_all(void *consumer)
{
    warren_delivery *delivery;
    while (warren_consumer_next(consumer, WARREN_FOREVER, &delivery) == WARREN_OK) {
        warren_delivery_reject(delivery);
    }
    return NULL;
}

static void each_letter_arrives_once_while_workers_race_a_slow_reader(void **state)
{
    (void)state;
    enum {
        LETTERS = 5000,
        WORKERS = 3
    };
    QUEUE(.name = "dead", .max_length = 7, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    KEEPING_QUEUE(TO_DEAD);
    pthread_t threads[WORKERS];
    for (size_t at = 0; at < WORKERS; at++) {
        assert_int_equal(
            pthread_create(&threads[at], NULL, reject_all, CONSUMER(CHANNEL(0), .queue = "q")), 0);
    }
    bool arrived[LETTERS] = {0};
    for (unsigned sent = 0, received = 0; received < LETTERS; advance(1)) {
        for (int burst = 0; burst < 20 && sent < LETTERS; burst++, sent++) {
            PUBLISH(.routing_key = "q", .body = {&sent, sizeof sent});
        }
        for (warren_delivery *delivery;
             warren_queue_get(channel, "dead", true, &delivery, NULL) == WARREN_OK; received++) {
            unsigned number;
            memcpy(&number, warren_delivery_body(delivery).data, sizeof number);
            assert_false(arrived[number]);
            arrived[number] = true;
            warren_delivery_release(delivery);
        }
        assert_int_equal(vhost_counters().dropped[WARREN_REASON_REJECTED] +
                             vhost_counters().dropped[WARREN_REASON_OVERFLOW],
                         0);
    }
    assert_done(warren_queue_wait_empty(channel, "q", WARREN_FOREVER));
    assert_held(0);
    warren_broker_shutdown(broker);
    for (size_t at = 0; at < WORKERS; at++) {
        pthread_join(threads[at], NULL);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(letters_wait_for_a_missing_exchange_and_then_for_a_binding),
        broker_test(letters_enter_a_full_queue_in_order_as_it_has_room),
        broker_test(each_keeps_the_reason_that_it_died_for),
        broker_test(one_full_queue_of_several_causes_no_duplicates),
        broker_test(a_letter_that_can_go_nowhere_does_not_stop_the_rest_for_long),
        broker_test(nor_does_it_while_more_keep_dying),
        broker_test(held_letters_count_against_a_limit_that_refuses),
        broker_test(a_queue_that_holds_letters_is_not_empty_until_purged),
        broker_test(held_letters_follow_a_change_of_policy),
        broker_test(a_strategy_that_cannot_work_is_refused_or_reported),
        broker_test(each_letter_arrives_once_while_workers_race_a_slow_reader),
    };
    return cmocka_run_group_tests_name("held_letters", tests, NULL, NULL);
}
