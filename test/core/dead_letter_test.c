/* Dead letters: their causes, their history, their cycles, and the way back. */
#include <pthread.h>
#include <stdio.h>

#include "scene.h"

#define DIES_INTO(queue) .dead_letter_exchange = "", .dead_letter_routing_key = (queue)

static size_t count_deaths(const warren_delivery *delivery)
{
    size_t count = 0;
    warren_value entry;
    for (warren_array rest = header_of(delivery, "x-death").array;
         warren_array_next(&rest, &entry);) {
        count++;
    }
    return count;
}

static warren_table check_death(const warren_delivery *delivery, size_t index, const char *queue,
                                const char *reason, int64_t count)
{
    warren_array rest = header_of(delivery, "x-death").array;
    warren_value entry;
    for (size_t i = 0; i <= index; i++) {
        assert_true(warren_array_next(&rest, &entry));
    }
    assert_text(field_of(entry.table, "queue").bytes, queue);
    assert_text(field_of(entry.table, "reason").bytes, reason);
    assert_int_equal(field_of(entry.table, "count").integer, count);
    return entry.table;
}

static void reject_next(const char *queue)
{
    assert_ok(warren_delivery_reject(get(queue)));
}

static void a_rejected_message_keeps_its_key_and_gains_a_history(void **state)
{
    (void)state;
    warren_value key;
    QUEUE(.name = "q", .dead_letter_exchange = "amq.topic");
    QUEUE(.name = "dead");
    BIND(.exchange = "amq.direct", .key = "k", .destination = "q");
    BIND(.exchange = "amq.topic", .key = "k", .destination = "dead");
    PUBLISH(.exchange = "amq.direct", .routing_key = "k", .body = {"a", 1},
            PROPERTIES(.headers = WARREN_TABLE(warren_field_integer("mine", 1))));
    reject_next("q");
    warren_delivery *dead = get("dead");
    assert_text(warren_delivery_content(dead).exchange, "amq.topic");
    assert_text(warren_delivery_content(dead).routing_key, "k");
    assert_int_equal(header_of(dead, "mine").integer, 1);
    warren_table death = check_death(dead, 0, "q", "rejected", 1);
    warren_array keys = field_of(death, "routing-keys").array;
    assert_true(warren_array_next(&keys, &key));
    assert_text(key.bytes, "k");
    assert_text(field_of(death, "exchange").bytes, "amq.direct");
    assert_int_equal(field_of(death, "time").timestamp, FAKE_CLOCK_START_WALL_MS / 1000);
}

static void a_range_dies_in_order_and_is_no_longer_redelivered(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q");
    put("q", "abc");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_receives(CONSUMER(channel, .queue = "q"), "a'bc");
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_REJECT));
    assert_drains("dead", "abc");
}

static void acking_requeueing_purging_and_deleting_dead_letter_nothing(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q");
    put("q", "ab");
    assert_ok(warren_delivery_ack(get("q")));
    assert_ok(warren_delivery_requeue(get("q")));
    assert_done(warren_queue_purge(channel, "q", NULL));
    put("q", "c");
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_drains("dead", "");
}

static void an_expiration_moves_into_the_history(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q");
    PUT_WITH("q", "a", .expiration_ms = 10);
    advance(10);
    advance(1000);
    warren_delivery *dead = get("dead");
    assert_null(warren_delivery_properties(dead).expiration.data);
    assert_text(field_of(check_death(dead, 0, "q", "expired", 1), "original-expiration").bytes,
                "10");
}

static void the_exchange_is_looked_up_at_each_death(void **state)
{
    (void)state;
    QUEUE(.name = "q", .dead_letter_exchange = "x");
    QUEUE(.name = "dead");
    put("q", "ab");
    reject_next("q");
    warren_counters counters = vhost_counters();
    assert_int_equal(
        counters.dropped[WARREN_REASON_REJECTED] + counters.dropped[WARREN_REASON_UNROUTABLE], 1);
    EXCHANGE(.name = "x", .type = WARREN_EXCHANGE_FANOUT);
    BIND(.exchange = "x", .destination = "dead");
    reject_next("q");
    assert_drains("dead", "b");
}

static void the_history_lists_the_newest_first_and_remembers_the_first(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "middle", .max_length = WARREN_ZERO);
    QUEUE(.name = "q", DIES_INTO("middle"));
    put("q", "a");
    reject_next("q");
    warren_delivery *dead = get("dead");
    check_death(dead, 0, "middle", "maxlen", 1);
    check_death(dead, 1, "q", "rejected", 1);
    assert_text(header_of(dead, "x-first-death-queue").bytes, "q");
    assert_text(header_of(dead, "x-first-death-reason").bytes, "rejected");
    assert_text(header_of(dead, "x-last-death-queue").bytes, "middle");
    assert_text(header_of(dead, "x-last-death-reason").bytes, "maxlen");
}

static void a_loop_with_a_rejection_goes_on_and_its_history_stays_bounded(void **state)
{
    (void)state;
    QUEUE(.name = "q", DIES_INTO("wait"));
    QUEUE(.name = "wait", .message_ttl_ms = 10, DIES_INTO("q"));
    put("q", "a");
    for (int i = 0; i < 300; i++) {
        reject_next("q");
        advance(10);
    }
    warren_delivery *delivery = get("q");
    assert_int_equal(count_deaths(delivery), 2);
    check_death(delivery, 0, "wait", "expired", 300);
    check_death(delivery, 1, "q", "rejected", 300);
}

static void a_cycle_is_cut_only_for_the_queue_that_closes_it(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = 10, .dead_letter_exchange = "amq.fanout");
    QUEUE(.name = "dead");
    BIND(.exchange = "amq.fanout", .destination = "q");
    BIND(.exchange = "amq.fanout", .destination = "dead");
    put("q", "a");
    advance(10);
    assert_drains("q", "");
    assert_drains("dead", "a");
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_CYCLE], 1);
}

static void full_queues_that_overflow_into_each_other_come_to_rest(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = 2, DIES_INTO("r"));
    QUEUE(.name = "r", .max_length = 2, DIES_INTO("q"));
    put("r", "ab");
    put("q", "cdefg");
    assert_int_equal(queue_report("q").ready + queue_report("r").ready, 4);
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_CYCLE], 3);
}

static void *publish_to_the_chain(void *status)
{
    *(warren_status *)status = TRY_PUBLISH(.routing_key = "0", .body = {"z", 1});
    return NULL;
}

/* Each full queue pushes its own message into the next, on a thread with a small stack. */
static void a_long_chain_of_deaths_uses_constant_stack(void **state)
{
    (void)state;
    char name[16];
    char following[16];
    for (int i = 0; i < 3000; i++) {
        snprintf(name, sizeof name, "%d", i);
        snprintf(following, sizeof following, "%d", i + 1);
        QUEUE(.name = name, .max_length = 1, DIES_INTO(following));
        put(name, "a");
    }
    QUEUE(.name = following);
    pthread_t thread;
    pthread_attr_t attributes;
    warren_status status;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, 128 * 1024), 0);
    assert_int_equal(pthread_create(&thread, &attributes, publish_to_the_chain, &status), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_ok(status);
    assert_drains(following, "a");
}

static void a_malformed_history_from_a_client_is_harmless(void **state)
{
    (void)state;
    const warren_value entries[] = {
        string_value("no table"),
        {.type = WARREN_TYPE_TABLE, .table = WARREN_TABLE(warren_field_integer("queue", 1))},
        {.type = WARREN_TYPE_TABLE, .table = WARREN_TABLE(warren_field_string("count", "many"))}};
    QUEUE_WITH_DEAD(.name = "q");
    PUT_WITH("q", "a", .headers = WARREN_TABLE(warren_field_integer("x-death", 1)));
    PUT_WITH("q", "b",
             .headers = WARREN_TABLE(
                 warren_field_array("x-death", (warren_array){.values = entries, .count = 3})));
    for (int i = 0; i < 2; i++) {
        reject_next("q");
        check_death(get("dead"), 0, "q", "rejected", 1);
    }
}

static void a_message_requeued_past_the_delivery_limit_dies(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .delivery_limit = 2);
    put("q", "a");
    warren_delivery *delivery = get("q");
    assert_false(has_header(delivery, "x-delivery-count"));
    assert_ok(warren_delivery_requeue(delivery));
    assert_int_equal(header_of(get("q"), "x-delivery-count").integer, 1);
    RECHANNEL(0);
    assert_int_equal(header_of(get("q"), "x-delivery-count").integer, 2);
    assert_done(warren_channel_recover(channel));
    assert_drains("q", "");
    check_death(get("dead"), 0, "q", "delivery_limit", 1);
}

static void a_delivery_limit_of_zero_allows_one_delivery(void **state)
{
    (void)state;
    QUEUE(.name = "q", .delivery_limit = WARREN_ZERO);
    put("q", "a");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_drains("q", "");
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_DELIVERY_LIMIT], 1);
}

static void a_delivery_limit_fires_or_is_refused_or_is_out_of_reach(void **state)
{
    (void)state;
    assert_fails(TRY_QUEUE(.name = "q", .delivery_limit = 262143), WARREN_ERR_INVALID, "262142");
    assert_fails(
        TRY_POLICY(.name = "p", .pattern = "q",
                   .definition = WARREN_TABLE(warren_field_integer("delivery-limit", 1000000))),
        WARREN_ERR_INVALID, "262142");
    QUEUE_WITH_DEAD(.name = "q", .delivery_limit = 262142);
    put("q", "a");
    for (int count = 0; count <= 262142; count++) {
        assert_ok(warren_delivery_requeue(get("q")));
    }
    assert_drains("dead", "a");
    QUEUE(.name = "r", .delivery_limit = INT32_MAX);
    QUEUE(.name = "r", .arguments = WARREN_TABLE(warren_field_integer("x-delivery-limit", -1)));
}

static void a_quorum_queue_stops_at_twenty_only_if_the_message_has_somewhere_to_go(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .quorum = true, .durable = true);
    QUEUE(.name = "keeps", .quorum = true, .durable = true);
    put("q", "a");
    put("keeps", "b");
    for (int i = 0; i < 21; i++) {
        assert_ok(warren_delivery_requeue(get("q")));
        assert_ok(warren_delivery_requeue(get("keeps")));
    }
    assert_drains("dead", "a");
    assert_int_equal(header_of(get("keeps"), "x-delivery-count").integer, 21);
}

static void a_redrive_returns_each_message_to_where_it_last_died(void **state)
{
    (void)state;
    uint64_t moved;
    QUEUE_WITH_DEAD(.name = "q");
    QUEUE(.name = "r", DIES_INTO("dead"));
    QUEUE(.name = "bystander");
    BIND(.exchange = "amq.direct", .key = "k", .destination = "q");
    PUBLISH(.exchange = "amq.direct", .routing_key = "k", .body = {"a", 1});
    BIND(.exchange = "amq.direct", .key = "k", .destination = "bystander");
    put("r", "b");
    reject_next("q");
    reject_next("r");
    assert_done(warren_queue_redrive(channel, "dead", 1, &moved));
    assert_int_equal(moved, 1);
    assert_holds("dead", "b");
    warren_content content = warren_delivery_content(get("q"));
    assert_text(content.exchange, "amq.direct");
    assert_text(content.routing_key, "k");
    assert_done(warren_queue_redrive(channel, "dead", 0, NULL));
    assert_drains("r", "b");
    assert_drains("bystander", "");
}

static void a_redrive_leaves_in_place_what_cannot_go_back(void **state)
{
    (void)state;
    uint64_t moved;
    QUEUE_WITH_DEAD(.name = "q", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH_DLX);
    QUEUE(.name = "gone", DIES_INTO("dead"));
    put("dead", "a");
    put("gone", "b");
    reject_next("gone");
    assert_done(warren_queue_delete(channel, "gone", 0, NULL));
    for (const char *letter = "cd"; *letter; letter++) {
        PUBLISH(.routing_key = "q", .body = {letter, 1});
        reject_next("q");
    }
    assert_done(warren_queue_redrive(channel, "dead", 0, &moved));
    assert_int_equal(moved, 1);
    assert_drains("q", "c");
    assert_drains("dead", "abd");
}

static void a_redriven_message_is_not_lost_as_a_duplicate_of_itself(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .deduplication_ms = 1000);
    PUT_WITH("q", "a", .message_id = WARREN_TEXT_INIT("1"));
    reject_next("q");
    assert_done(warren_queue_redrive(channel, "dead", 0, NULL));
    assert_drains("q", "a");
}

static void a_message_that_loops_back_is_not_lost_as_a_duplicate_of_itself(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 1000, DIES_INTO("wait"));
    QUEUE(.name = "wait", .message_ttl_ms = 10, DIES_INTO("q"));
    PUT_WITH("q", "a", .message_id = WARREN_TEXT_INIT("1"));
    reject_next("q");
    advance(10);
    assert_drains("q", "a");
}

static void a_redriven_message_leaves_the_dead_queue_s_time_to_live_behind(void **state)
{
    (void)state;
    QUEUE(.name = "dead", .message_ttl_ms = 1000, .retry_delay_ms = 10);
    QUEUE(.name = "q", DIES_INTO("dead"));
    put("q", "a");
    reject_next("q");
    assert_ok(warren_delivery_requeue(get("dead")));
    advance(10);
    assert_done(warren_queue_redrive(channel, "dead", 0, NULL));
    advance(1000);
    assert_holds("q", "a");
}

static void a_redrive_ends_even_if_messages_die_again_at_once(void **state)
{
    (void)state;
    uint64_t moved;
    QUEUE_WITH_DEAD(.name = "q", .max_length = WARREN_ZERO);
    put("q", "ab");
    assert_done(warren_queue_redrive(channel, "dead", 0, &moved));
    assert_int_equal(moved, 2);
    assert_drains("dead", "ab");
}

static bool time_out_in_events;

/* The first move lets time pass, and the expiry that the next one finds runs the timers. */
static void pass_time_during_a_redrive(void *context, const warren_event *event)
{
    (void)context;
    if (time_out_in_events && event->kind == WARREN_EVENT_ENQUEUED) {
        fake_clock_advance(&scene_clock, 100);
    } else if (time_out_in_events && event->kind == WARREN_EVENT_DROPPED) {
        time_out_in_events = false;
        warren_broker_run_timers(broker);
    }
}

static void a_get_that_times_out_does_not_take_a_redrive_with_it(void **state)
{
    (void)state;
    REOPEN(.on_event = pass_time_during_a_redrive);
    QUEUE(.name = "dead", .ack_timeout_ms = 50);
    QUEUE(.name = "q", .dead_letter_exchange = "", .dead_letter_routing_key = "dead");
    put("q", "abc");
    assert_ok(warren_delivery_reject(get("q")));
    assert_ok(warren_delivery_reject(get("q")));
    PUT_WITH("dead", "x", .expiration_ms = 50);
    assert_ok(warren_delivery_reject(get("q")));
    warren_delivery_release(get("dead"));
    time_out_in_events = true;
    assert_done(warren_queue_redrive(channel, "dead", 2, NULL));
    assert_false(time_out_in_events);
    assert_drains("q", "bc");
    assert_drains("dead", "a'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_rejected_message_keeps_its_key_and_gains_a_history),
        broker_test(a_range_dies_in_order_and_is_no_longer_redelivered),
        broker_test(acking_requeueing_purging_and_deleting_dead_letter_nothing),
        broker_test(an_expiration_moves_into_the_history),
        broker_test(the_exchange_is_looked_up_at_each_death),
        broker_test(the_history_lists_the_newest_first_and_remembers_the_first),
        broker_test(a_loop_with_a_rejection_goes_on_and_its_history_stays_bounded),
        broker_test(a_cycle_is_cut_only_for_the_queue_that_closes_it),
        broker_test(full_queues_that_overflow_into_each_other_come_to_rest),
        broker_test(a_long_chain_of_deaths_uses_constant_stack),
        broker_test(a_malformed_history_from_a_client_is_harmless),
        broker_test(a_message_requeued_past_the_delivery_limit_dies),
        broker_test(a_delivery_limit_of_zero_allows_one_delivery),
        broker_test(a_delivery_limit_fires_or_is_refused_or_is_out_of_reach),
        broker_test(a_quorum_queue_stops_at_twenty_only_if_the_message_has_somewhere_to_go),
        broker_test(a_redrive_returns_each_message_to_where_it_last_died),
        broker_test(a_redrive_leaves_in_place_what_cannot_go_back),
        broker_test(a_redriven_message_is_not_lost_as_a_duplicate_of_itself),
        broker_test(a_message_that_loops_back_is_not_lost_as_a_duplicate_of_itself),
        broker_test(a_redriven_message_leaves_the_dead_queue_s_time_to_live_behind),
        broker_test(a_redrive_ends_even_if_messages_die_again_at_once),
        broker_test(a_get_that_times_out_does_not_take_a_redrive_with_it),
    };
    return cmocka_run_group_tests_name("dead_letter", tests, NULL, NULL);
}
