/* Length limits and priorities: what a queue keeps, and in which order. */
#include "scene.h"

static warren_status offer(const char *body)
{
    return TRY_PUBLISH(.routing_key = "q", .body = warren_text(body));
}

/* Each letter is followed by its priority, as in "a1b2". */
static void put_ranked(const char *pairs)
{
    for (; *pairs; pairs += 2) {
        PUBLISH(.routing_key = "q", .body = {pairs, 1},
                PROPERTIES(.priority = (uint8_t)(pairs[1] - '0')));
    }
}

static void a_length_limit_drops_the_oldest(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = 2);
    put("q", "abcd");
    assert_drains("q", "cd");
    assert_int_equal(queue_report("q").counters.dropped[WARREN_REASON_OVERFLOW], 2);
}

static void a_byte_limit_counts_bodies_and_may_be_reached_exactly(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_bytes = 6);
    PUT_WITH("q", "aa", .app_id = WARREN_TEXT_INIT("not counted"));
    assert_done(offer("bb"));
    assert_done(offer("cc"));
    assert_holds("q", "aabbcc");
    assert_done(offer("d"));
    assert_holds("q", "bbccd");
    assert_done(offer("7 bytes"));
    assert_drains("q", "");
}

static void a_queue_of_length_zero_passes_messages_to_a_consumer_with_room(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = WARREN_ZERO);
    put("q", "a");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .push = true, .prefetch = 2);
    put("q", "bcd");
    assert_receives(consumer, "bc");
    assert_drains("q", "");
}

static void what_a_busy_pull_consumer_has_not_taken_can_still_overflow(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = 3);
    put("q", "abc");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    next(consumer);
    put("q", "def");
    assert_receives(consumer, "def");
}

static void only_ready_messages_count_and_a_requeued_one_is_the_head(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .max_length = 2);
    put("q", "a");
    warren_delivery *held = get("q");
    put("q", "bc");
    assert_drains("dead", "");
    assert_ok(warren_delivery_requeue(held));
    assert_drains("dead", "a");
    assert_drains("q", "bc");
}

static void reject_publish_refuses_while_full_and_dead_letters_nothing(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .max_length = 2, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    put("q", "ab");
    assert_fails(offer("c"), WARREN_ERR_REFUSED, "'q'");
    warren_delivery *held = get("q");
    assert_done(offer("d"));
    assert_ok(warren_delivery_requeue(held));
    assert_drains("q", "a'bd");
    assert_drains("dead", "");
}

static void reject_publish_takes_a_smaller_message_that_fits(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_bytes = 5, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    assert_done(offer("aaa"));
    assert_status(offer("bbb"), WARREN_ERR_REFUSED);
    assert_done(offer("cc"));
    assert_drains("q", "aaacc");
}

static void reject_publish_dlx_refuses_and_dead_letters(void **state)
{
    (void)state;
    QUEUE_WITH_DEAD(.name = "q", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH_DLX);
    put("q", "a");
    assert_status(offer("b"), WARREN_ERR_REFUSED);
    assert_drains("q", "a");
    assert_text(header_of(get("dead"), "x-first-death-reason").bytes, "maxlen");
}

static void an_expired_message_makes_room(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = 2, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    put("q", "a");
    PUT_WITH("q", "b", .expiration_ms = 10);
    advance(10);
    put("q", "c");
    assert_drains("q", "ac");
}

static void higher_priorities_come_first_and_equal_ones_in_order(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 9);
    put("q", "a");
    put_ranked("b5c0d9e5");
    assert_holds("q", "dbeac");
    assert_drains("q", "dbeac");
}

static void a_priority_above_the_maximum_counts_as_it_and_arrives_unchanged(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 2);
    put_ranked("a1b2c9d2");
    assert_holds("q", "bcda");
    get("q");
    assert_int_equal(warren_delivery_properties(get("q")).priority, 9);
}

static void without_a_maximum_priority_changes_nothing(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put_ranked("a1b9");
    assert_drains("q", "ab");
}

static void all_256_levels_are_kept_apart(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 255);
    for (unsigned i = 0; i < 256; i++) {
        PUT_WITH("q", "m", .priority = (uint8_t)(i * 37));
    }
    for (unsigned i = 0; i < 256; i++) {
        assert_int_equal(warren_delivery_properties(get("q")).priority, 255 - i);
    }
}

static void unused_levels_cost_no_memory(void **state)
{
    (void)state;
    QUEUE(.name = "first");
    size_t start = scene_allocator.live_bytes;
    QUEUE(.name = "few", .max_priority = 1);
    size_t few = scene_allocator.live_bytes - start;
    QUEUE(.name = "many", .max_priority = 255);
    assert_in_range(scene_allocator.live_bytes - start - few, 0, few + 256);
}

static void a_higher_priority_overtakes_what_a_pull_consumer_has_not_taken(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 9);
    put_ranked("a1b1c1");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    next(consumer);
    put_ranked("d5");
    assert_receives(consumer, "dbc");
}

static void a_requeued_message_leads_its_own_priority(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 9);
    put_ranked("a1b1");
    warren_delivery *held = get("q");
    put_ranked("c9d0");
    assert_ok(warren_delivery_requeue(held));
    assert_int_equal(queue_report("q").ready, 4);
    assert_drains("q", "ca'bd");
}

static void drop_head_takes_the_highest_priority(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 9, .max_length = 2);
    put_ranked("a1b9c5");
    assert_drains("q", "ca");
}

static void a_delayed_message_joins_at_its_priority(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_priority = 9);
    PUBLISH(.routing_key = "q", .body = {"a", 1}, .delay_ms = 10, PROPERTIES(.priority = 5));
    put_ranked("b1c5");
    advance(10);
    assert_drains("q", "cab");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_length_limit_drops_the_oldest),
        broker_test(a_byte_limit_counts_bodies_and_may_be_reached_exactly),
        broker_test(a_queue_of_length_zero_passes_messages_to_a_consumer_with_room),
        broker_test(what_a_busy_pull_consumer_has_not_taken_can_still_overflow),
        broker_test(only_ready_messages_count_and_a_requeued_one_is_the_head),
        broker_test(reject_publish_refuses_while_full_and_dead_letters_nothing),
        broker_test(reject_publish_takes_a_smaller_message_that_fits),
        broker_test(reject_publish_dlx_refuses_and_dead_letters),
        broker_test(an_expired_message_makes_room),
        broker_test(higher_priorities_come_first_and_equal_ones_in_order),
        broker_test(a_priority_above_the_maximum_counts_as_it_and_arrives_unchanged),
        broker_test(without_a_maximum_priority_changes_nothing),
        broker_test(all_256_levels_are_kept_apart),
        broker_test(unused_levels_cost_no_memory),
        broker_test(a_higher_priority_overtakes_what_a_pull_consumer_has_not_taken),
        broker_test(a_requeued_message_leads_its_own_priority),
        broker_test(drop_head_takes_the_highest_priority),
        broker_test(a_delayed_message_joins_at_its_priority),
    };
    return cmocka_run_group_tests_name("order", tests, NULL, NULL);
}
