/* Waiting: for a reader, for memory and for the disk. */
#include <warren/storage.h>

#include "amqp/peer.h"

static const uint8_t zeros[50000];
#define KILOBYTE ((warren_bytes){zeros, 1000})

static struct peer *open_consumer(struct rig *rig, const char *queue, bool no_ack)
{
    struct peer *peer = peer_open(rig);
    script_consume(&peer->out, 1, queue, no_ack);
    peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
    return peer;
}

static void open_channel(struct peer *peer, uint16_t channel)
{
    script_method(&peer->out, channel, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    peer_expect(peer, channel, AMQP_CHANNEL_OPEN_OK);
}

/* Counts the frames of one method that come before the loop is idle. */
static size_t count_arrivals(struct peer *peer, uint32_t method)
{
    size_t count = 0;
    for (struct amqp_frame frame; peer_poll(peer, &frame);) {
        count += amqp_frame_method(&frame) == method;
    }
    return count;
}

/* ---- A reader ------------------------------------------------------------------------------ */

static void a_consumer_that_stops_reading_holds_little_and_delays_nobody(void **state)
{
    struct rig *rig = *state;
    struct peer *stalled = open_consumer(rig, "q", true);
    struct peer *eager = open_consumer(rig, "q", true);
    size_t before = rig->allocator.live_bytes;
    size_t taken = 0;
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < 50; i++) {
            rig_put(rig, "q", KILOBYTE);
        }
        taken += count_arrivals(eager, AMQP_BASIC_DELIVER);
    }
    assert_in_range(taken, 9500, 10000);
    assert_in_range(rig->allocator.live_bytes - before, 0, 4 << 20);
    assert_int_equal(taken + count_arrivals(stalled, AMQP_BASIC_DELIVER), 10000);
}

static void channels_share_a_full_output(void **state)
{
    struct rig *rig = *state;
    assert_ok(warren_queue_declare(rig->host, &(warren_queue_options){.name = "other"}, NULL));
    for (int i = 0; i < 100; i++) {
        rig_put(rig, "q", (warren_bytes){zeros, sizeof zeros});
        rig_put(rig, "other", (warren_bytes){zeros, sizeof zeros});
    }
    struct peer *peer = peer_open(rig);
    open_channel(peer, 2);
    script_consume(&peer->out, 1, "q", true);
    script_consume(&peer->out, 2, "other", true);
    size_t deliveries[3] = {0};
    for (struct amqp_frame frame; deliveries[1] + deliveries[2] < 100;) {
        assert_true(peer_poll(peer, &frame));
        deliveries[frame.channel] += amqp_frame_method(&frame) == AMQP_BASIC_DELIVER;
    }
    assert_in_range(deliveries[1], 30, 70);
}

static void gets_wait_for_a_reader(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open(rig);
    for (int i = 0; i < 200; i++) {
        rig_put(rig, "q", (warren_bytes){zeros, sizeof zeros});
        script_method(&peer->out, 1, AMQP_BASIC_GET,
                      AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text("q")), amqp_u8(1)));
    }
    assert_true(peer_send(peer));
    assert_in_range(rig_queue(rig, "q").ready, 180, 199);
    assert_int_equal(count_arrivals(peer, AMQP_BASIC_GET_OK), 200);
}

/* ---- Memory -------------------------------------------------------------------------------- */

static int set_up_cramped(void **state)
{
    *state =
        rig_open((warren_broker_options){.memory_limit_bytes = 1 << 20}, (warren_amqp_options){0});
    return 0;
}

static void script_flood(struct peer *peer, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        script_publish(&peer->out, 1, "q", KILOBYTE, NO_PROPERTIES);
    }
}

static void a_blocked_publisher_is_told_kept_and_resumed(void **state)
{
    struct rig *rig = *state;
    struct peer *publisher = peer_open_tuned(rig, 131072, 1);
    script_flood(publisher, 5000);
    script_close(&publisher->out, 0);
    peer_expect(publisher, 0, AMQP_CONNECTION_BLOCKED);
    assert_true(publisher->out.size > 3000000);

    rig_pass_time(rig, 10000); /* Its heartbeats could not be read. */
    assert_false(peer_is_dropped(publisher));

    struct peer *consumer = open_consumer(rig, "q", true);
    size_t unblocked = 0;
    for (size_t taken = 0, more = 0; taken < 5000; taken += more) {
        more = count_arrivals(consumer, AMQP_BASIC_DELIVER);
        assert_true(more > 0);
        unblocked += count_arrivals(publisher, AMQP_CONNECTION_UNBLOCKED);
    }
    assert_true(unblocked > 0);
    assert_true(peer_is_dropped(publisher));
}

static void a_throttled_publisher_still_hears_heartbeats(void **state)
{
    struct rig *rig = *state;
    struct peer *publisher = peer_attach(rig, true);
    script_bytes(&publisher->out, AMQP_PROTOCOL_HEADER, AMQP_PROTOCOL_HEADER_BYTES);
    script_method(&publisher->out, 0, AMQP_CONNECTION_START_OK, /* With no capabilities. */
                  AMQP_FIELDS(amqp_u32(0), amqp_short(warren_text("PLAIN")),
                              amqp_long((warren_bytes)WARREN_TEXT_INIT("\0guest\0guest")),
                              amqp_u8(0)));
    script_tuning(&publisher->out, 131072, 2);
    script_flood(publisher, 14000);
    assert_int_equal(count_arrivals(publisher, AMQP_CHANNEL_OPEN_OK), 1);
    size_t heartbeats = 0;
    for (int step = 0; step < 60; step++) {
        for (int i = 0; i < 200; i++) {
            warren_delivery *delivery = NULL;
            assert_ok(warren_queue_get(rig->host, "q", false, &delivery, NULL));
            assert_ok(warren_delivery_ack(delivery));
        }
        rig_pass_time(rig, 100);
        for (struct amqp_frame frame; peer_poll(publisher, &frame);) {
            heartbeats += frame.type == AMQP_FRAME_HEARTBEAT;
        }
    }
    assert_true(heartbeats >= 2);
}

static void a_blocked_publisher_that_dies_is_cleaned_up(void **state)
{
    struct rig *rig = *state;
    struct peer *publisher = peer_attach(rig, true);
    script_handshake(&publisher->out, 4096, 0);
    script_declare(&publisher->out, 1, "mine", 4);
    script_flood(publisher, 3000);
    assert_false(peer_send(publisher));
    assert_int_equal(count_arrivals(publisher, AMQP_CONNECTION_BLOCKED), 1);
    peer_hang_up(publisher);
    rig_pass_time(rig, 7000); /* Two probes to find it gone, and one more in hope of room. */
    warren_queue_options mine = {.name = "mine", .passive = true};
    assert_status(warren_queue_declare(rig->host, &mine, NULL), WARREN_ERR_NOT_FOUND);
}

static void a_departed_publisher_is_heard_out_while_memory_comes(void **state)
{
    struct rig *rig = *state;
    struct peer *publisher = peer_open(rig);
    size_t sent = 0;
    for (; peer_send(publisher) && rig_queue(rig, "q").ready == sent; sent += 10) {
        script_flood(publisher, 10);
    }
    script_flood(publisher, 40);
    assert_true(peer_send(publisher));
    peer_hang_up(publisher);
    for (size_t taken = 0; taken < sent + 40; taken++) {
        warren_delivery *delivery = NULL;
        assert_ok(warren_queue_get(rig->host, "q", false, &delivery, NULL));
        assert_ok(warren_delivery_ack(delivery));
        rig_pass_time(rig, 2);
    }
    assert_true(log_catcher_saw(&rig->log, "lost: "));
}

/* A worker that holds one small job, and has sent more results than fit, and then its ack. */
static struct peer *overwork(struct rig *rig, uint16_t consuming)
{
    assert_ok(warren_queue_declare(rig->host, &(warren_queue_options){.name = "input"}, NULL));
    rig_put(rig, "input", warren_text("job"));
    struct peer *worker = peer_open(rig);
    open_channel(worker, 2);
    script_consume(&worker->out, consuming, "input", false);
    peer_expect(worker, consuming, AMQP_BASIC_CONSUME_OK);
    uint64_t tag = peer_expect_delivery(worker, consuming, warren_text("job"));
    for (size_t sent = 0; rig_queue(rig, "q").ready == sent; sent += 10) {
        script_flood(worker, 10);
        assert_true(peer_send(worker));
    }
    script_ack(&worker->out, consuming, tag);
    assert_true(peer_send(worker));
    return worker;
}

static void an_ack_waits_behind_a_blocked_publish_of_another_channel(void **state)
{
    struct rig *rig = *state;
    struct peer *worker = overwork(rig, 2);
    assert_int_equal(unacknowledged_in(rig->host, "input"), 1);
    peer_expect(worker, 0, AMQP_CONNECTION_BLOCKED);
    assert_ok(warren_queue_purge(rig->host, "q", NULL));
    peer_expect(worker, 0, AMQP_CONNECTION_UNBLOCKED);
    assert_int_equal(unacknowledged_in(rig->host, "input"), 0);
    assert_int_equal(rig_queue(rig, "input").ready, 0);
}

static void a_worker_that_dies_blocked_loses_its_acks_with_its_results(void **state)
{
    struct rig *rig = *state;
    peer_hang_up(overwork(rig, 1));
    rig_pass_time(rig, 7000); /* Two probes to find it gone, and one more in hope of room. */
    assert_int_equal(rig_queue(rig, "input").consumers, 0);
    assert_int_equal(rig_queue(rig, "input").ready, 1);
}

static void large_bodies_finish_at_the_bound(void **state)
{
    static const uint8_t large[600000];
    struct peer *publishers[] = {peer_open(*state), peer_open(*state), peer_open(*state)};
    for (size_t i = 0; i < 9; i++) {
        script_publish(&publishers[i % 3]->out, 1, "q", (warren_bytes){large, sizeof large},
                       NO_PROPERTIES);
        peer_send(publishers[i % 3]);
    }
    struct peer *consumer = open_consumer(*state, "q", true);
    size_t taken = 0;
    for (int step = 0; taken < 9; step++) {
        assert_true(step < 100);
        for (size_t each = 0; each < 3; each++) {
            peer_send(publishers[each]);
        }
        taken += count_arrivals(consumer, AMQP_BASIC_DELIVER);
        rig_pass_time(*state, 50);
    }
}

/* One body on each of the first channels, a frame of each in turn. The next sends small ones. */
static struct peer *interleave_bodies(struct rig *rig, uint16_t bodies, size_t frames)
{
    struct peer *peer = peer_open(rig);
    for (uint16_t channel = 1; channel <= bodies; channel++) {
        open_channel(peer, (uint16_t)(channel + 1));
        script_method(
            &peer->out, channel, AMQP_BASIC_PUBLISH,
            AMQP_FIELDS(amqp_u16(0), amqp_u8(0), amqp_short(warren_text("q")), amqp_u8(0)));
        script_header(&peer->out, channel, frames * sizeof zeros, NO_PROPERTIES);
    }
    for (size_t frame = 0; frame < frames; frame++) {
        for (uint16_t channel = 1; channel <= bodies; channel++) {
            script_frame(&peer->out, AMQP_FRAME_BODY, channel, (warren_bytes){zeros, sizeof zeros});
        }
        for (int i = 0; i < 10; i++) {
            script_publish(&peer->out, (uint16_t)(bodies + 1), "q", KILOBYTE, NO_PROPERTIES);
        }
    }
    return peer;
}

/* Has the publisher write all that it has, and returns how many messages that delivered. */
static size_t deliver_all(struct rig *rig, struct peer *publisher)
{
    struct peer *consumer = open_consumer(rig, "q", true);
    size_t taken = 0;
    for (int step = 0; step < 600; step++) {
        peer_send(publisher);
        taken += count_arrivals(consumer, AMQP_BASIC_DELIVER);
        rig_pass_time(rig, 100);
    }
    assert_true(peer_send(publisher));
    return taken;
}

static void interleaved_bodies_finish_at_the_bound(void **state)
{
    assert_int_equal(deliver_all(*state, interleave_bodies(*state, 3, 4)), 3 + 40);
}

static void too_many_interleaved_bodies_are_refused_not_stalled(void **state)
{
    struct rig *rig = *state;
    struct peer *publisher = interleave_bodies(rig, 12, 13);
    size_t taken = deliver_all(rig, publisher);
    size_t refused = count_arrivals(publisher, AMQP_CHANNEL_CLOSE);
    assert_in_range(refused, 1, 11);
    assert_int_equal(taken + refused, 12 + 130);
    assert_true(log_catcher_saw(&rig->log, "came too slowly"));
    assert_in_range(rig->allocator.peak_bytes, 0, 3 << 20);
}

static void a_no_ack_delivery_waits_out_an_empty_heap(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = open_consumer(rig, "q", true);
    for (size_t size = 5000; size <= sizeof zeros; size *= 10) {
        rig_put(rig, "q", (warren_bytes){zeros, size});
        rig_put(rig, "q", warren_text("next"));
        counting_allocator_fail(&rig->allocator, 1, true);
        rig_pass_time(rig, 500);
        assert_true(rig->allocator.failures > 0);
        counting_allocator_fail(&rig->allocator, 0, false);
        script_method(&peer->out, 1, AMQP_BASIC_QOS,
                      AMQP_FIELDS(amqp_u32(0), amqp_u16(0), amqp_u8(0)));
        peer_expect_silence(peer);
        rig_pass_time(rig, 100);
        peer_expect_delivery(peer, 1, (warren_bytes){zeros, size});
        peer_expect_delivery(peer, 1, warren_text("next"));
        peer_expect(peer, 1, AMQP_BASIC_QOS_OK);
    }
}

/* ---- The disk ------------------------------------------------------------------------------ */

/* Storage whose syncs wait while a mutex is held, and can be made to fail. */
static struct {
    warren_memory_store *store;
    warren_status (*sync)(void *context, const char *name);
    pthread_mutex_t gate;
    atomic_bool failing;
} disk = {.gate = PTHREAD_MUTEX_INITIALIZER};

static warren_status gated_sync(void *context, const char *name)
{
    pthread_mutex_lock(&disk.gate);
    pthread_mutex_unlock(&disk.gate);
    return disk.failing ? WARREN_ERR_STORAGE : disk.sync(context, name);
}

static int set_up_stored(void **state)
{
    warren_storage storage;
    assert_ok(warren_memory_store_create(NULL, &disk.store));
    assert_ok(warren_memory_storage_open(disk.store, &storage));
    disk.sync = storage.sync;
    disk.failing = false;
    storage.sync = gated_sync;
    struct rig *rig = *state =
        rig_open((warren_broker_options){.storage = &storage}, (warren_amqp_options){0});
    warren_queue_options safe = {.name = "safe", .durable = true};
    warren_queue_options full = {
        .name = "full", .max_length = WARREN_ZERO, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH};
    assert_ok(warren_queue_declare(rig->host, &safe, NULL));
    assert_ok(warren_queue_declare(rig->host, &full, NULL));
    return 0;
}

static int tear_down_stored(void **state)
{
    rig_close(*state);
    warren_memory_store_destroy(disk.store);
    return 0;
}

static struct peer *open_confirming(struct rig *rig)
{
    struct peer *peer = peer_open(rig);
    script_method(&peer->out, 1, AMQP_CONFIRM_SELECT, AMQP_FIELDS(amqp_u8(1)));
    return peer;
}

static void expect_verdict(struct peer *peer, uint32_t verdict, uint64_t id, bool multiple)
{
    struct amqp_reader fields = peer_expect(peer, 1, verdict);
    assert_int_equal(amqp_take64(&fields), id);
    assert_int_equal(amqp_take8(&fields), multiple);
}

static void each_publish_gets_one_verdict_and_none_early(void **state)
{
    struct peer *peer = open_confirming(*state);
    pthread_mutex_lock(&disk.gate);
    const char *queues[] = {"q", "q", "full", "safe", "q", "full", "nowhere"};
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        script_publish(&peer->out, 1, queues[i], warren_text("m"), PERSISTENT);
    }
    expect_verdict(peer, AMQP_BASIC_ACK, 2, true);
    expect_verdict(peer, AMQP_BASIC_NACK, 3, false);
    expect_verdict(peer, AMQP_BASIC_ACK, 5, false);
    expect_verdict(peer, AMQP_BASIC_NACK, 6, false);
    peer_expect(peer, 1, AMQP_BASIC_RETURN);
    peer_expect_content(peer, warren_text("m"));
    expect_verdict(peer, AMQP_BASIC_ACK, 7, false);
    peer_expect_silence(peer);
    pthread_mutex_unlock(&disk.gate);
    expect_verdict(peer, AMQP_BASIC_ACK, 4, false);
    peer_expect_alive(peer, 1);
}

static void a_failed_sync_is_a_nack(void **state)
{
    struct peer *peer = open_confirming(*state);
    disk.failing = true;
    script_publish(&peer->out, 1, "safe", warren_text("m"), PERSISTENT);
    expect_verdict(peer, AMQP_BASIC_NACK, 1, false);
    disk.failing = false;
}

static void a_failed_sync_is_no_commit(void **state)
{
    struct peer *peer = peer_open(*state);
    disk.failing = true;
    script_method(&peer->out, 1, AMQP_TX_SELECT, AMQP_NO_FIELDS);
    script_publish(&peer->out, 1, "safe", warren_text("m"), PERSISTENT);
    script_method(&peer->out, 1, AMQP_TX_COMMIT, AMQP_NO_FIELDS);
    peer_expect(peer, 1, AMQP_TX_SELECT_OK);
    peer_expect_close(peer, 0, AMQP_INTERNAL_ERROR, "storage failed");
    disk.failing = false;
}

static void a_sync_stops_the_input_only_at_a_frame_of_its_channel(void **state)
{
    struct peer *peer = peer_open(*state);
    open_channel(peer, 2);
    pthread_mutex_lock(&disk.gate);
    script_declare(&peer->out, 1, "new", 2);
    peer_expect_alive(peer, 2);
    script_close(&peer->out, 1);
    script_method(&peer->out, 1, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    script_publish(&peer->out, 1, "new", warren_text("m"), NO_PROPERTIES);
    script_publish(&peer->out, 2, "new", warren_text("later"), NO_PROPERTIES);
    script_close(&peer->out, 0);
    peer_expect_silence(peer);
    pthread_mutex_unlock(&disk.gate);
    peer_expect(peer, 1, AMQP_QUEUE_DECLARE_OK);
    peer_expect(peer, 1, AMQP_CHANNEL_CLOSE_OK);
    peer_expect(peer, 1, AMQP_CHANNEL_OPEN_OK);
    peer_expect(peer, 0, AMQP_CONNECTION_CLOSE_OK);
    assert_int_equal(rig_queue(*state, "new").ready, 2);
}

static void what_a_departed_client_sent_still_counts(void **state)
{
    struct rig *rig = *state;
    struct peer *consumer = open_consumer(rig, "q", true);
    struct peer *peer = peer_open(rig);
    pthread_mutex_lock(&disk.gate);
    script_declare(&peer->out, 1, "new", 2);
    script_publish(&peer->out, 1, "q", warren_text("last words"), NO_PROPERTIES);
    assert_true(peer_send(peer));
    peer_hang_up(peer);
    pthread_mutex_unlock(&disk.gate);
    peer_expect_delivery(consumer, 1, warren_text("last words"));
}

int main(void)
{
#define CRAMPED_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_cramped, rig_tear_down)
#define STORED_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_stored, tear_down_stored)
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_consumer_that_stops_reading_holds_little_and_delays_nobody),
        RIG_TEST(channels_share_a_full_output),
        RIG_TEST(gets_wait_for_a_reader),
        RIG_TEST(a_no_ack_delivery_waits_out_an_empty_heap),
        CRAMPED_TEST(a_blocked_publisher_is_told_kept_and_resumed),
        CRAMPED_TEST(a_throttled_publisher_still_hears_heartbeats),
        CRAMPED_TEST(a_blocked_publisher_that_dies_is_cleaned_up),
        CRAMPED_TEST(a_departed_publisher_is_heard_out_while_memory_comes),
        CRAMPED_TEST(an_ack_waits_behind_a_blocked_publish_of_another_channel),
        CRAMPED_TEST(a_worker_that_dies_blocked_loses_its_acks_with_its_results),
        CRAMPED_TEST(large_bodies_finish_at_the_bound),
        CRAMPED_TEST(interleaved_bodies_finish_at_the_bound),
        CRAMPED_TEST(too_many_interleaved_bodies_are_refused_not_stalled),
        STORED_TEST(each_publish_gets_one_verdict_and_none_early),
        STORED_TEST(a_failed_sync_is_a_nack),
        STORED_TEST(a_failed_sync_is_no_commit),
        STORED_TEST(a_sync_stops_the_input_only_at_a_frame_of_its_channel),
        STORED_TEST(what_a_departed_client_sent_still_counts),
    };
    return cmocka_run_group_tests_name("AMQP flow", tests, NULL, NULL);
}
