/* Who gets the room that a settlement makes, and when. */
#include "scene.h"

static void a_shared_slot_goes_to_the_highest_priority(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_done(warren_channel_set_prefetch(channel, 1));
    warren_consumer *low = CONSUMER(channel, .queue = "q", .push = true);
    warren_consumer *high = CONSUMER(channel, .queue = "q", .push = true, .priority = 1);
    put("q", "abcd");
    for (int count = 0; count < 4; count++) {
        assert_receives(low, "");
        assert_done(warren_delivery_ack(next(high)));
    }
}

static void priority_in_one_queue_starves_no_other(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    QUEUE(.name = "other");
    assert_done(warren_channel_set_prefetch(channel, 1));
    CONSUMER(channel, .queue = "q", .push = true);
    warren_consumer *high = CONSUMER(channel, .queue = "q", .push = true, .priority = 1);
    warren_consumer *elsewhere = CONSUMER(channel, .queue = "other", .push = true);
    put("q", "abcdefgh");
    put("other", "x");
    warren_delivery *delivery;
    while (warren_consumer_next(high, 0, &delivery) == WARREN_OK) {
        assert_done(warren_delivery_ack(delivery));
    }
    assert_receives(elsewhere, "x");
    assert_true(queue_report("q").ready > 0);
}

static void a_rejection_frees_its_slot_before_it_comes_back(void **state)
{
    (void)state;
    QUEUE(.name = "q", .max_length = 1, .dead_letter_exchange = "");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .push = true, .prefetch = 1);
    put("q", "ab");
    assert_done(warren_delivery_reject(next(consumer)));
    assert_receives(consumer, "b");
    assert_holds("q", "a");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_shared_slot_goes_to_the_highest_priority),
        broker_test(priority_in_one_queue_starves_no_other),
        broker_test(a_rejection_frees_its_slot_before_it_comes_back),
    };
    return cmocka_run_group_tests_name("room", tests, NULL, NULL);
}
