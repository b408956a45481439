/* The memory bound: who waits at it, who does not, and that it cannot deadlock. */
#include <pthread.h>

#include "scene.h"

enum {
    BOUND = 1 << 20,
    PART = 4096
};

static const char filler[BOUND];

static warren_status offer(warren_channel *on, const char *queue, size_t size)
{
    return warren_publish(on, &(warren_message){.routing_key = queue, .body = {filler, size}});
}

/* Publishes until that fails, which must be with this status and within twice the bound. */
static size_t fill(warren_channel *on, const char *queue, warren_status expected)
{
    warren_status status;
    size_t count = 0;
    while ((status = offer(on, queue, PART)) == WARREN_OK) {
        assert_true(++count < 2 * BOUND / PART);
    }
    assert_status(status, expected);
    return count;
}

static void bounded(void)
{
    REOPEN(.memory_limit_bytes = BOUND);
    RECHANNEL(.publish_timeout_ms = 1);
    QUEUE_WITH_DEAD(.name = "q");
}

static void purge(const char *queue)
{
    assert_done(warren_queue_purge(channel, queue, NULL));
}

static void the_default_bounds_are_as_stated(void **state)
{
    (void)state;
    warren_broker_report report;
    assert_done(warren_broker_inspect(channel, &report));
    assert_int_equal(report.memory_limit_bytes, 256 << 20);
    assert_int_equal(report.max_message_bytes, 128 << 20);
    assert_false(report.has_storage);
    bounded();
    assert_done(warren_broker_inspect(channel, &report));
    assert_in_range(report.max_message_bytes, BOUND / 2, BOUND);
    assert_done(offer(channel, "q", report.max_message_bytes));
}

static void a_publish_at_the_bound_times_out_and_names_the_queue(void **state)
{
    (void)state;
    bounded();
    size_t count = fill(channel, "q", WARREN_ERR_FULL);
    assert_in_range(count, BOUND / PART / 2, BOUND / PART);
    assert_fails(offer(channel, "q", PART), WARREN_ERR_FULL, "'q'");
    assert_done(offer(channel, "dead", PART));
    assert_int_equal(queue_report("q").ready, count);
    purge("q");
    assert_in_range(fill(channel, "q", WARREN_ERR_FULL), BOUND / PART / 2, BOUND / PART);
}

static void empty_messages_are_bounded_too(void **state)
{
    (void)state;
    bounded();
    size_t before = scene_allocator.live_bytes;
    while (offer(channel, "q", 0) == WARREN_OK) {
        assert_in_range(scene_allocator.live_bytes, 0, before + 2 * BOUND);
    }
    assert_status(offer(channel, "q", 0), WARREN_ERR_FULL);
}

static void large_messages_reuse_a_bounded_amount_of_memory(void **state)
{
    (void)state;
    bounded();
    size_t before = scene_allocator.live_bytes;
    for (size_t size = BOUND / 2; size > BOUND / 32; size -= size / 20) {
        assert_done(offer(channel, "q", size));
        assert_in_range(memory_in_use(), size, size + size / 4);
        purge("q");
        assert_in_range(scene_allocator.live_bytes, 0, before + BOUND / 6);
    }
    assert_done(offer(channel, "q", BOUND / 10));
    purge("q");
    size_t kept = scene_allocator.live_bytes;
    assert_done(offer(channel, "q", BOUND / 10));
    assert_in_range(scene_allocator.live_bytes, 0, kept + PART);
}

static void a_message_in_many_queues_counts_once(void **state)
{
    (void)state;
    bounded();
    for (size_t i = 1; i <= 20; i++) {
        QUEUE(.name = long_name(i));
        BIND(.exchange = "amq.fanout", .destination = long_name(i));
    }
    PUBLISH(.exchange = "amq.fanout", .body = {filler, BOUND / 4});
    assert_in_range(memory_in_use(), BOUND / 4, BOUND / 2);
}

static void *publish_four_bounds(void *on)
{
    for (size_t i = 0; i < 4 * BOUND / PART; i++) {
        if (offer(on, "q", PART) != WARREN_OK) {
            return NULL;
        }
    }
    return on;
}

static void a_waiting_publisher_goes_on_as_the_consumer_does(void **state)
{
    (void)state;
    pthread_t thread;
    void *finished;
    bounded();
    size_t count = fill(channel, "q", WARREN_ERR_FULL) + 4 * BOUND / PART;
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    assert_int_equal(
        pthread_create(&thread, NULL, publish_four_bounds, CHANNEL(.publish_timeout_ms = 30000)),
        0);
    for (warren_delivery *delivery;
         count > 0 && warren_consumer_next(consumer, 30000, &delivery) == WARREN_OK; count--) {
        warren_delivery_ack(delivery);
    }
    pthread_join(thread, &finished);
    assert_non_null(finished);
    assert_int_equal(count, 0);
    assert_in_range(scene_allocator.peak_bytes, 0, 2 * BOUND);
}

static void a_shutdown_wakes_a_waiting_publisher(void **state)
{
    (void)state;
    pthread_t thread;
    void *finished;
    bounded();
    fill(channel, "q", WARREN_ERR_FULL);
    assert_int_equal(pthread_create(&thread, NULL, publish_four_bounds,
                                    CHANNEL(.publish_timeout_ms = WARREN_FOREVER)),
                     0);
    assert_status(offer(channel, "q", PART), WARREN_ERR_FULL);
    warren_broker_shutdown(broker);
    pthread_join(thread, &finished);
    assert_null(finished);
}

static void the_rest_of_a_batch_shares_the_timeout(void **state)
{
    (void)state;
    const warren_message messages[] = {{.routing_key = "q", .body = {filler, PART}},
                                       {.routing_key = "nowhere"}};
    warren_status statuses[2];
    bounded();
    fill(channel, "q", WARREN_ERR_FULL);
    assert_status(warren_publish_batch(channel, messages, 2, statuses), WARREN_ERR_FULL);
    assert_status(statuses[1], WARREN_ERR_FULL);
}

static void settling_and_dead_lettering_do_not_wait(void **state)
{
    (void)state;
    bounded();
    size_t count = fill(channel, "q", WARREN_ERR_FULL);
    for (size_t i = 0; i < count; i++) {
        assert_ok(warren_delivery_requeue(get("q")));
        assert_ok(warren_delivery_reject(get("q")));
    }
    assert_int_equal(queue_report("dead").ready, count);
}

static void a_channel_that_holds_deliveries_may_publish_from_a_bounded_reserve(void **state)
{
    (void)state;
    bounded();
    warren_channel *producer = CHANNEL(.publish_timeout_ms = 1);
    size_t count = fill(producer, "q", WARREN_ERR_FULL);
    for (size_t i = 0; i < count; i++) {
        warren_delivery *delivery = get("q");
        assert_done(offer(channel, "dead", PART));
        assert_ok(warren_delivery_ack(delivery));
    }
    get("dead");
    fill(channel, "q", WARREN_ERR_FULL);
    assert_in_range(memory_in_use(), BOUND / 2, 2 * BOUND);
}

static void a_full_vhost_holds_back_only_its_own_publishers(void **state)
{
    (void)state;
    assert_done(warren_vhost_set(
        channel, &(warren_vhost_options){.name = "small", .memory_limit_bytes = BOUND}));
    QUEUE(.name = "q");
    warren_channel *elsewhere = channel;
    channel = CHANNEL(.vhost = "small", .publish_timeout_ms = 1);
    QUEUE(.name = "hog");
    fill(channel, "hog", WARREN_ERR_FULL);
    assert_contains(warren_channel_error(channel), "'hog'");
    assert_ok(offer(elsewhere, "q", BOUND));
    assert_done(warren_vhost_set(channel, &(warren_vhost_options){.name = "small"}));
    assert_done(offer(channel, "hog", BOUND));
}

static void announcing_a_body_reserves_nothing(void **state)
{
    (void)state;
    bounded();
    size_t before = scene_allocator.live_bytes;
    for (int i = 0; i < 4; i++) {
        warren_channel *peer = CHANNEL(0);
        assert_ok(warren_body_begin(peer, BOUND / 2));
        assert_ok(warren_body_append(peer, warren_text("a")));
    }
    assert_in_range(scene_allocator.live_bytes, 0, before + BOUND / 2);
    assert_in_range(fill(channel, "q", WARREN_ERR_FULL), BOUND / PART / 2, BOUND / PART);
}

static void of_several_partial_bodies_one_can_always_finish(void **state)
{
    (void)state;
    enum {
        PEERS = 4,
        SIZE = BOUND / 2
    };
    warren_channel *peers[PEERS];
    size_t sent[PEERS] = {0};
    bounded();
    for (size_t i = 0; i < PEERS; i++) {
        peers[i] = CHANNEL(.publish_timeout_ms = 1);
        assert_ok(warren_body_begin(peers[i], SIZE));
    }
    for (size_t finished = 0, stalled = 0, i = 0; finished < PEERS; i = (i + 1) % PEERS) {
        assert_true(++stalled <= 2 * PEERS);
        if (sent[i] == SIZE ||
            warren_body_append(peers[i], (warren_bytes){filler, PART}) != WARREN_OK) {
            continue;
        }
        assert_in_range(memory_in_use(), 0, 2 * BOUND);
        stalled = 0;
        sent[i] += PART;
        if (sent[i] == SIZE) {
            assert_ok(warren_publish(peers[i],
                                     &(warren_message){.routing_key = "q", .body_appended = true}));
            purge("q");
            finished++;
        }
    }
}

static void closing_a_channel_frees_its_partial_body(void **state)
{
    (void)state;
    bounded();
    assert_done(warren_body_begin(channel, BOUND / 2));
    assert_done(warren_body_append(channel, (warren_bytes){filler, BOUND / 4}));
    assert_in_range(memory_in_use(), BOUND / 4, BOUND);
    RECHANNEL(0);
    assert_in_range(memory_in_use(), 0, BOUND / 8);
}

/* Each straggler shares its allocation with neighbours that are long gone. */
static void stragglers_pin_bounded_memory_and_do_not_block_publishers(void **state)
{
    (void)state;
    bounded();
    RECHANNEL(0); /* Searches for room rest between rounds, for longer on a slow machine. */
    warren_channel *worker = CHANNEL(0);
    warren_consumer *consumer = CONSUMER(worker, .queue = "q");
    for (int i = 0; i < 500; i++) {
        put("dead", "s");
        for (int j = 0; j < 100; j++) {
            assert_done(offer(channel, "q", 200));
            assert_ok(warren_delivery_ack(next(consumer)));
        }
    }
    assert_in_range(scene_allocator.peak_bytes, 0, 2 * BOUND);
    assert_int_equal(strspn(drain("dead"), "s"), 500);
}

static void many_idle_channels_do_not_use_up_the_bound(void **state)
{
    (void)state;
    bounded();
    for (int i = 0; i < 500; i++) {
        assert_ok(offer(CHANNEL(.publish_timeout_ms = 1), "q", 10));
        assert_ok(warren_delivery_ack(get("q")));
    }
}

static void an_open_transaction_holds_at_most_half_the_bound(void **state)
{
    (void)state;
    bounded();
    assert_done(warren_transaction_select(channel));
    assert_in_range(fill(channel, "q", WARREN_ERR_TOO_LARGE), BOUND / PART / 4, BOUND / PART / 2);
    assert_contains(warren_channel_error(channel), "transaction");
    assert_done(warren_transaction_rollback(channel));
    size_t count = fill(channel, "q", WARREN_ERR_TOO_LARGE);
    assert_done(warren_transaction_commit(channel));
    assert_int_equal(queue_report("q").ready, count);
}

static void count_retry(void *retries)
{
    ++*(int *)retries;
}

static void never_complete(void *context, warren_status status)
{
    (void)context;
    fail_msg("nothing was pending, yet it ended as '%s'", warren_status_text(status));
}

static void a_non_waiting_channel_is_told_when_to_try_again(void **state)
{
    (void)state;
    int retries = 0;
    int descriptor;
    bounded();
    warren_channel *eager =
        CHANNEL(.on_complete = never_complete, .on_retry = count_retry, .context = &retries);
    assert_ok(warren_channel_descriptor(eager, &descriptor));
    fill(eager, "q", WARREN_ERR_WOULD_BLOCK);
    assert_true(warren_channel_is_blocked(eager));
    assert_false(is_readable(descriptor));
    assert_false(dispatch_works(eager, 0));
    purge("q");
    assert_true(is_readable(descriptor));
    assert_true(dispatch_works(eager, 0));
    assert_int_equal(retries, 1);
    assert_false(is_readable(descriptor));
    fill(eager, "q", WARREN_ERR_WOULD_BLOCK);
    warren_channel_close(eager);
    purge("q");
    assert_int_equal(retries, 1);
}

static void stragglers_that_are_left_unsettled_do_not_block_publishers(void **state)
{
    (void)state;
    bounded();
    RECHANNEL(0); /* Searches for room rest between rounds, for longer on a slow machine. */
    warren_channel *remote = CHANNEL(0);
    warren_consumer *slow = CONSUMER(remote, .queue = "dead");
    warren_consumer *quick = CONSUMER(CHANNEL(0), .queue = "q");
    for (int i = 0; i < 500; i++) {
        put("dead", "s");
        assert_receives(slow, "s");
        for (int j = 0; j < 100; j++) {
            assert_done(offer(channel, "q", 200));
            assert_ok(warren_delivery_ack(next(quick)));
        }
    }
    assert_ok(warren_channel_recover(remote));
    assert_int_equal(strspn(drain("dead"), "s'"), 1000);
    assert_in_range(scene_allocator.peak_bytes, 0, 2 * BOUND);
}

static void delayed_and_owned_messages_count_against_the_bound(void **state)
{
    (void)state;
    bounded();
    EXCHANGE(.name = "later", .delayed = true);
    warren_message delayed = {
        .exchange = "later",
        .body = {filler, BOUND / 4},
        PROPERTIES(.headers = WARREN_TABLE(warren_field_integer("x-delay", 10)))};
    warren_message owned = {.routing_key = "q", .body = {filler, BOUND / 4}, .delay_ms = 10};
    assert_done(warren_publish(channel, &delayed));
    assert_done(warren_publish_owned(channel, &owned, free, NULL));
    assert_in_range(fill(channel, "q", WARREN_ERR_FULL), 1, BOUND / PART * 5 / 8);
}

static void an_open_transaction_of_empty_or_unroutable_messages_is_bounded_too(void **state)
{
    (void)state;
    warren_status status;
    bounded();
    assert_done(warren_transaction_select(channel));
    while ((status = offer(channel, "nowhere", 0)) == WARREN_ERR_UNROUTABLE) {
        assert_in_range(scene_allocator.live_bytes, 0, 2 * BOUND);
    }
    assert_status(status, WARREN_ERR_TOO_LARGE);
}

static void a_full_queue_with_a_length_limit_never_blocks(void **state)
{
    (void)state;
    bounded();
    QUEUE(.name = "ring", .max_bytes = BOUND / 2);
    for (size_t i = 0; i < 10 * BOUND / PART; i++) {
        assert_done(offer(channel, "ring", PART));
    }
}

static void expiry_frees_memory_for_a_blocked_publisher(void **state)
{
    (void)state;
    bounded();
    QUEUE(.name = "brief", .message_ttl_ms = 10);
    fill(channel, "brief", WARREN_ERR_FULL);
    advance(10);
    assert_done(offer(channel, "q", BOUND / 2));
}

static void empty_appended_bodies_are_bounded_too(void **state)
{
    (void)state;
    bounded();
    do {
        assert_in_range(memory_in_use(), 0, 2 * BOUND);
        assert_done(warren_body_begin(channel, 0));
    } while (TRY_PUBLISH(.routing_key = "q", .body_appended = true,
                         PROPERTIES(.type = {filler, 200})) == WARREN_OK);
    assert_contains(warren_channel_error(channel), "bound");
}

/* Passes messages through the queue until their remembered ids fill memory. */
static void fill_with_ids(const char *queue)
{
    QUEUE(.name = queue, .deduplication_ms = 1000);
    unsigned id[50] = {0};
    while (TRY_PUBLISH(.routing_key = queue, PROPERTIES(.message_id = {id, sizeof id})) ==
           WARREN_OK) {
        assert_ok(warren_delivery_ack(get(queue)));
        assert_true(++id[0] < BOUND / 16);
    }
    assert_contains(warren_channel_error(channel), "bound");
}

static void a_deleted_queue_holds_no_memory_while_a_channel_remembers_it(void **state)
{
    (void)state;
    bounded();
    fill_with_ids("once");
    assert_done(warren_queue_delete(channel, "once", 0, NULL));
    assert_in_range(memory_in_use(), 0, BOUND / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(the_default_bounds_are_as_stated),
        broker_test(a_publish_at_the_bound_times_out_and_names_the_queue),
        broker_test(empty_messages_are_bounded_too),
        broker_test(large_messages_reuse_a_bounded_amount_of_memory),
        broker_test(a_message_in_many_queues_counts_once),
        broker_test(a_waiting_publisher_goes_on_as_the_consumer_does),
        broker_test(a_shutdown_wakes_a_waiting_publisher),
        broker_test(the_rest_of_a_batch_shares_the_timeout),
        broker_test(settling_and_dead_lettering_do_not_wait),
        broker_test(a_channel_that_holds_deliveries_may_publish_from_a_bounded_reserve),
        broker_test(a_full_vhost_holds_back_only_its_own_publishers),
        broker_test(announcing_a_body_reserves_nothing),
        broker_test(of_several_partial_bodies_one_can_always_finish),
        broker_test(closing_a_channel_frees_its_partial_body),
        broker_test(stragglers_pin_bounded_memory_and_do_not_block_publishers),
        broker_test(many_idle_channels_do_not_use_up_the_bound),
        broker_test(an_open_transaction_holds_at_most_half_the_bound),
        broker_test(a_non_waiting_channel_is_told_when_to_try_again),
        broker_test(stragglers_that_are_left_unsettled_do_not_block_publishers),
        broker_test(delayed_and_owned_messages_count_against_the_bound),
        broker_test(an_open_transaction_of_empty_or_unroutable_messages_is_bounded_too),
        broker_test(a_full_queue_with_a_length_limit_never_blocks),
        broker_test(expiry_frees_memory_for_a_blocked_publisher),
        broker_test(empty_appended_bodies_are_bounded_too),
        broker_test(a_deleted_queue_holds_no_memory_while_a_channel_remembers_it),
    };
    return cmocka_run_group_tests_name("memory", tests, NULL, NULL);
}
