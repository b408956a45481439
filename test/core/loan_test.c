/* A consumer that takes message after message is lent some. Nobody must be able to tell. */
#include "scene.h"

#include "queue/loan.h"

static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz";

/* Fills "q", and returns a consumer that has taken and acknowledged everything before 'k'.
 * It is in the middle of a loan, which only the queue's insides can show. */
static warren_consumer *in_full_flow(uint32_t prefetch)
{
    for (int round = 0; round < 8; round++) {
        put("q", alphabet); /* Blocks grow as a backlog does. */
    }
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .prefetch = prefetch);
    for (size_t count = 0; count < 7 * 26 + 9; count++) {
        assert_done(warren_delivery_ack(next(consumer)));
    }
    uint64_t counted = consumer->queue->backlog.ready;
    assert_done(warren_delivery_ack(next(consumer)));
    assert_int_equal(consumer->queue->backlog.ready, counted); /* It did not visit the queue. */
    assert_true(consumer->loan.next < consumer->loan.end);
    return consumer;
}

static void counts_are_exact(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    in_full_flow(0);
    warren_queue_report report = queue_report("q");
    assert_int_equal(report.ready, 16);
    assert_int_equal(report.ready_bytes, 16);
    assert_int_equal(report.counters.delivered, 7 * 26 + 10);
}

static void another_consumer_gets_the_very_next_message(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *first = in_full_flow(0);
    assert_receives(CONSUMER(CHANNEL(0), .queue = "q", .prefetch = 2), "kl");
    assert_receives(first, "mnopqrstuvwxyz");
}

static void a_requeued_message_comes_first(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = in_full_flow(0);
    warren_delivery *held = next(consumer);
    assert_done(warren_delivery_ack(next(consumer)));
    assert_done(warren_delivery_requeue(held));
    assert_receives(consumer, "k'mnopqrstuvwxyz");
}

static void a_purge_takes_the_rest(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = in_full_flow(0);
    uint64_t count;
    assert_done(warren_queue_purge(channel, "q", &count));
    assert_int_equal(count, 16);
    assert_receives(consumer, "");
}

static void a_new_length_limit_drops_the_head(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = in_full_flow(0);
    POLICY(.name = "short", .pattern = "^q$",
           .definition = WARREN_TABLE(warren_field_integer("max-length", 3)));
    assert_receives(consumer, "xyz");
}

static void what_expires_meanwhile_is_not_delivered(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = 1000);
    warren_consumer *consumer = in_full_flow(0);
    fake_clock_advance(&scene_clock, 1001); /* No timer runs. */
    assert_receives(consumer, "");
}

static void prefetch_still_holds(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_receives(in_full_flow(5), "klmno");
}

static void a_new_channel_prefetch_holds_at_once(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = in_full_flow(0);
    assert_done(warren_channel_set_prefetch(channel, 3));
    assert_receives(consumer, "klm");
}

static void closing_the_consumer_leaves_the_rest_unmarked(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer_close(in_full_flow(0));
    assert_drains("q", "klmnopqrstuvwxyz");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(counts_are_exact),
        broker_test(another_consumer_gets_the_very_next_message),
        broker_test(a_requeued_message_comes_first),
        broker_test(a_purge_takes_the_rest),
        broker_test(a_new_length_limit_drops_the_head),
        broker_test(what_expires_meanwhile_is_not_delivered),
        broker_test(prefetch_still_holds),
        broker_test(a_new_channel_prefetch_holds_at_once),
        broker_test(closing_the_consumer_leaves_the_rest_unmarked),
    };
    return cmocka_run_group_tests_name("loan", tests, NULL, NULL);
}
