/* Transactions: what waits for the commit, and what does not. */
#include "scene.h"

static void begin_with(const char *letters)
{
    QUEUE_WITH_DEAD(.name = "q");
    put("q", letters);
    assert_done(warren_transaction_select(channel));
}

static void commit_and_rollback_need_a_select(void **state)
{
    (void)state;
    assert_fails(warren_transaction_commit(channel), WARREN_ERR_STATE, "transaction");
    assert_fails(warren_transaction_rollback(channel), WARREN_ERR_STATE, "transaction");
    begin_with("");
    put("q", "a");
    assert_done(warren_transaction_select(channel));
    assert_done(warren_transaction_commit(channel));
    assert_done(warren_transaction_commit(channel));
    assert_drains("q", "a");
}

static void rolled_back_work_never_appears_in_a_later_commit(void **state)
{
    (void)state;
    begin_with("a");
    assert_ok(warren_delivery_reject(get("q")));
    put("q", "b");
    assert_done(warren_transaction_rollback(channel));
    put("q", "cd");
    assert_holds("q", "");
    assert_done(warren_transaction_commit(channel));
    assert_holds("q", "cd");
    assert_holds("dead", "");
    assert_done(warren_channel_settle(channel, 1, WARREN_REQUEUE));
    assert_done(warren_transaction_commit(channel));
    assert_drains("q", "a'cd");
}

static void every_outcome_waits_for_the_commit(void **state)
{
    (void)state;
    begin_with("abc");
    assert_ok(warren_delivery_ack(get("q")));
    assert_ok(warren_delivery_reject(get("q")));
    assert_ok(warren_delivery_requeue(get("q")));
    assert_int_equal(queue_report("q").unacknowledged, 3);
    assert_done(warren_transaction_commit(channel));
    assert_int_equal(queue_report("q").unacknowledged, 0);
    assert_drains("q", "c'");
    assert_drains("dead", "b");
}

static void closing_the_channel_rolls_back(void **state)
{
    (void)state;
    begin_with("a");
    assert_ok(warren_delivery_ack(get("q")));
    put("q", "b");
    RECHANNEL(0);
    assert_drains("q", "a'");
}

static void an_uncommitted_ack_frees_no_slot_and_cannot_be_repeated(void **state)
{
    (void)state;
    begin_with("ab");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .prefetch = 1);
    assert_ok(warren_delivery_ack(next(consumer)));
    assert_status(warren_channel_settle(channel, 1, WARREN_ACK), WARREN_ERR_STALE);
    assert_receives(consumer, "");
    assert_done(warren_transaction_commit(channel));
    assert_receives(consumer, "b");
}

static void recover_does_not_wait_for_the_commit(void **state)
{
    (void)state;
    begin_with("a");
    get("q");
    assert_done(warren_channel_recover(channel));
    assert_holds("q", "a'");
}

static void a_message_is_routed_when_it_is_published(void **state)
{
    (void)state;
    begin_with("");
    BIND(.exchange = "amq.fanout", .destination = "q");
    PUBLISH(.exchange = "amq.fanout", .body = {"a", 1});
    BIND(.exchange = "amq.fanout", .destination = "dead");
    assert_fails(TRY_PUBLISH(.exchange = "missing"), WARREN_ERR_NOT_FOUND, "missing");
    assert_done(warren_transaction_commit(channel));
    assert_drains("q", "a");
    assert_drains("dead", "");
}

static void a_commit_reports_a_deleted_queue_and_does_the_rest(void **state)
{
    (void)state;
    begin_with("");
    put("q", "a");
    put("dead", "b");
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_int_equal(warren_transaction_commit(channel), WARREN_ERR_NOT_FOUND);
    assert_contains(warren_channel_error(channel), "queue 'q' was deleted");
    assert_drains("dead", "b");
}

static void count_return(void *count, const warren_content *content)
{
    assert_text(content->routing_key, "nowhere");
    ++*(int *)count;
}

static void a_return_comes_with_the_commit_and_never_after_a_rollback(void **state)
{
    (void)state;
    int returns = 0;
    RECHANNEL(.on_return = count_return, .context = &returns);
    begin_with("");
    TRY_PUBLISH(.routing_key = "nowhere", .mandatory = true);
    assert_done(warren_transaction_rollback(channel));
    TRY_PUBLISH(.routing_key = "nowhere", .mandatory = true);
    assert_int_equal(returns, 0);
    assert_done(warren_transaction_commit(channel));
    assert_int_equal(returns, 1);
}

static void a_refusal_is_reported_and_the_rest_commits(void **state)
{
    (void)state;
    begin_with("");
    QUEUE(.name = "small", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    put("small", "ab");
    put("q", "c");
    assert_fails(warren_transaction_commit(channel), WARREN_ERR_REFUSED, "small");
    assert_drains("small", "a");
    assert_drains("q", "c");
}

static void a_rolled_back_id_is_no_duplicate(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 1000);
    assert_done(warren_transaction_select(channel));
    PUT_WITH("q", "a", .message_id = WARREN_TEXT_INIT("1"));
    assert_done(warren_transaction_rollback(channel));
    PUT_WITH("q", "b", .message_id = WARREN_TEXT_INIT("1"));
    PUT_WITH("q", "c", .message_id = WARREN_TEXT_INIT("1"));
    assert_done(warren_transaction_commit(channel));
    assert_drains("q", "b");
}

static void a_delay_that_ends_early_still_waits_for_the_commit(void **state)
{
    (void)state;
    begin_with("");
    PUBLISH(.routing_key = "q", .body = {"a", 1}, .delay_ms = 10);
    advance(20);
    assert_holds("q", "");
    assert_done(warren_transaction_commit(channel));
    advance(10);
    assert_drains("q", "a");
}

static void ranges_are_settled_again_after_a_rollback_and_a_commit(void **state)
{
    (void)state;
    QUEUE(.name = "ranges");
    put("ranges", "abcde");
    assert_receives(CONSUMER(channel, .queue = "ranges"), "abcde");
    assert_done(warren_transaction_select(channel));
    assert_done(warren_channel_settle_up_to(channel, 3, WARREN_ACK));
    assert_done(warren_transaction_rollback(channel));
    assert_done(warren_channel_settle_up_to(channel, 1, WARREN_REQUEUE));
    assert_done(warren_channel_settle_up_to(channel, 3, WARREN_ACK));
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_REQUEUE));
    assert_done(warren_transaction_commit(channel));
    assert_receives(CONSUMER(channel, .queue = "ranges"), "a'd'e'");
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_ACK));
    assert_done(warren_transaction_commit(channel));
    assert_int_equal(queue_report("ranges").unacknowledged, 0);
}

static void ignore_completion(void *context, warren_status status)
{
    (void)context, (void)status;
}

static void a_commit_that_has_begun_cannot_be_cut_short(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_channel *eager = CHANNEL(.on_complete = ignore_completion);
    assert_ok(warren_transaction_select(eager));
    for (int i = 0; i < 20000; i++) {
        assert_ok(warren_publish(eager, &(warren_message){.routing_key = "q"}));
    }
    assert_status(warren_transaction_commit(eager), WARREN_ERR_WOULD_BLOCK);
    assert_in_range(queue_report("q").ready, 1, 19999);
    assert_status(warren_transaction_rollback(eager), WARREN_ERR_STATE);
    warren_channel_close(eager);
    assert_int_equal(queue_report("q").ready, 20000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_commit_that_has_begun_cannot_be_cut_short),
        broker_test(commit_and_rollback_need_a_select),
        broker_test(rolled_back_work_never_appears_in_a_later_commit),
        broker_test(every_outcome_waits_for_the_commit),
        broker_test(closing_the_channel_rolls_back),
        broker_test(an_uncommitted_ack_frees_no_slot_and_cannot_be_repeated),
        broker_test(recover_does_not_wait_for_the_commit),
        broker_test(a_message_is_routed_when_it_is_published),
        broker_test(a_commit_reports_a_deleted_queue_and_does_the_rest),
        broker_test(a_return_comes_with_the_commit_and_never_after_a_rollback),
        broker_test(a_refusal_is_reported_and_the_rest_commits),
        broker_test(a_rolled_back_id_is_no_duplicate),
        broker_test(ranges_are_settled_again_after_a_rollback_and_a_commit),
        broker_test(a_delay_that_ends_early_still_waits_for_the_commit),
    };
    return cmocka_run_group_tests_name("transaction", tests, NULL, NULL);
}
