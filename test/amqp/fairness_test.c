/* What one client's work, and its buffers, cost the others. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "amqp/peer.h"
#include "net/session.h"

enum {
    CROWD = 30,
    PUBLISH_COST_NS = 250 * 1000, /* As for a fanout to some hundreds of queues. */
    PROMPT_NS = 20 * 1000 * 1000,
    BOUND_BYTES = 2 << 20,
    FIXED_BYTES = 8192, /* For each connection. */
    MANY = 30000
};

static const uint8_t zeros[10000];

/* ---- Turns --------------------------------------------------------------------------------- */

/* A clock for the loop, on which only publishes to "q" take time. */
static uint64_t work_done_ns(void *context)
{
    return FAKE_CLOCK_START_NS + rig_queue(context, "q").ready * PUBLISH_COST_NS;
}

/* Writes `out` without running the loop. */
static void peer_write(struct peer *peer)
{
    size_t size = 0;
    assert_ok(warren_feed_write(peer->feed, (warren_bytes){peer->out.data, peer->out.size}, &size));
    assert_int_equal(size, peer->out.size);
    peer->out.size = 0;
}

static void expect_prompt_answer(struct peer *peer, uint32_t method)
{
    uint64_t start_ns = work_done_ns(peer->rig);
    uint8_t answer[4096];
    size_t size = 0;
    peer_write(peer);
    while (warren_feed_read(peer->feed, answer, sizeof answer, &size) != WARREN_OK) {
        assert_true(loop_works(peer->rig->loop, 0));
    }
    struct amqp_frame frame = {0};
    assert_int_equal(amqp_frame_read(answer, size, sizeof answer, &frame), AMQP_FRAMING_WHOLE);
    assert_int_equal(amqp_frame_method(&frame), method);
    assert_in_range(work_done_ns(peer->rig) - start_ns, 0, PROMPT_NS);
}

static void costly_publishes_keep_nobody_from_logging_in_or_asking(void **state)
{
    struct rig *rig = *state;
    struct peer *crowd[CROWD];
    for (size_t i = 0; i < CROWD; i++) {
        crowd[i] = peer_open(rig);
    }
    rig->loop->host.clock = (warren_clock){work_done_ns, work_done_ns, rig};
    for (size_t i = 0; i < CROWD; i++) {
        for (int message = 0; message < 200; message++) {
            script_publish(&crowd[i]->out, 1, "q", warren_text("m"), NO_PROPERTIES);
        }
        peer_write(crowd[i]);
    }
    struct peer *quiet = peer_attach(rig, true);
    script_login(&quiet->out, (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"));
    expect_prompt_answer(quiet, AMQP_CONNECTION_START);
    script_tuning(&quiet->out, 131072, 0);
    expect_prompt_answer(quiet, AMQP_CONNECTION_OPEN_OK);
    for (int i = 0; i < 20; i++) {
        script_declare(&quiet->out, 1, "quiet", 0);
        expect_prompt_answer(quiet, AMQP_QUEUE_DECLARE_OK);
    }
    assert_in_range(rig_queue(rig, "q").ready, 1, CROWD * 100);
    rig_settle(rig);
    assert_int_equal(rig_queue(rig, "q").ready, CROWD * 200);
    rig->loop->host.clock = rig->hooks.clock;
}

/* ---- Settling many at once ----------------------------------------------------------------- */

static struct peer *hold_many(struct rig *rig)
{
    for (int i = 0; i < MANY; i++) {
        rig_put(rig, "q", warren_text("m"));
    }
    struct peer *peer = peer_open(rig);
    script_method(&peer->out, 2, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    script_consume(&peer->out, 1, "q", false);
    for (struct amqp_frame frame; peer_poll(peer, &frame);) {
    }
    assert_int_equal(unacknowledged_in(rig->host, "q"), MANY);
    return peer;
}

/* The broker's timers do the settling, so they run only for as long as there is no answer. */
static struct amqp_reader await_settled(struct peer *peer, uint32_t method)
{
    struct amqp_frame frame;
    for (int step = 0; !peer_poll(peer, &frame); step++) {
        assert_true(step < 10000);
        rig_pass_time(peer->rig, 1);
    }
    assert_int_equal(amqp_frame_method(&frame), method);
    struct amqp_reader fields = amqp_frame_reader(&frame);
    amqp_take32(&fields);
    return fields;
}

static void nothing_passes_a_bulk_nack(void **state)
{
    struct rig *rig = *state;
    warren_queue_options dead = {.name = "dead"};
    warren_binding binding = {.exchange = "amq.fanout", .destination = "dead"};
    warren_queue_options dying = {.name = "q", .dead_letter_exchange = "amq.fanout"};
    assert_ok(warren_queue_declare(rig->host, &dead, NULL));
    assert_ok(warren_queue_bind(rig->host, &binding));
    assert_ok(warren_queue_delete(rig->host, "q", 0, NULL));
    assert_ok(warren_queue_declare(rig->host, &dying, NULL));
    struct peer *peer = hold_many(rig);
    script_method(&peer->out, 1, AMQP_BASIC_NACK, AMQP_FIELDS(amqp_u64(0), amqp_u8(1)));
    script_declare(&peer->out, 2, "dead", 1);
    struct amqp_reader fields = await_settled(peer, AMQP_QUEUE_DECLARE_OK);
    amqp_take_short(&fields);
    assert_int_equal(amqp_take32(&fields), MANY);
}

static void a_close_is_answered_once_all_is_requeued(void **state)
{
    for (uint16_t channel = 0; channel <= 1; channel++) {
        struct peer *peer = hold_many(*state);
        script_close(&peer->out, channel);
        await_settled(peer, channel ? AMQP_CHANNEL_CLOSE_OK : AMQP_CONNECTION_CLOSE_OK);
        assert_int_equal(rig_queue(*state, "q").ready, MANY);
        assert_ok(warren_queue_purge(((struct rig *)*state)->host, "q", NULL));
    }
}

static void all_that_a_lost_client_held_comes_back(void **state)
{
    peer_hang_up(hold_many(*state));
    rig_pass_time(*state, 10000);
    assert_int_equal(rig_queue(*state, "q").ready, MANY);
}

/* ---- Sockets, whose buffers the allocator does not see ------------------------------------- */

static int set_up_bounded(void **state)
{
    *state = rig_open((warren_broker_options){.memory_limit_bytes = BOUND_BYTES},
                      (warren_amqp_options){0});
    return 0;
}

/* Writes as much of the script as the listener will take, and frees it. */
static void socket_send(struct rig *rig, int descriptor, struct script *script)
{
    for (ssize_t sent = 0, size = 1; size > 0 && (size_t)sent < script->size; sent += size) {
        size = write(descriptor, script->data + sent, script->size - (size_t)sent);
        rig_settle(rig);
    }
    free(script->data);
    *script = (struct script){0};
}

static int socket_log_in(struct rig *rig)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    assert_ok(warren_listener_adopt(rig->listener, ends[0]));
    struct script script = {0};
    script_handshake(&script, 131072, 0);
    socket_send(rig, ends[1], &script);
    return ends[1];
}

static void an_idle_connection_is_small(void **state)
{
    struct rig *rig = *state;
    int sockets[51];
    size_t before = 0;
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        sockets[i] = socket_log_in(rig);
        struct script script = {0};
        script_publish(&script, 1, "nowhere", warren_text("m"), NO_PROPERTIES);
        socket_send(rig, sockets[i], &script);
        before = i ? before : rig->allocator.live_bytes; /* The loop's own buffers grow once. */
    }
    assert_in_range((rig->allocator.live_bytes - before) / 50, 1, FIXED_BYTES);
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        close(sockets[i]);
    }
}

static void expect_within_bound(struct rig *rig, size_t before, const int *sockets, size_t count)
{
    assert_in_range(rig->allocator.peak_bytes - before, BOUND_BYTES / 8,
                    BOUND_BYTES + BOUND_BYTES / 4 + count * FIXED_BYTES);
    for (size_t i = 0; i < count; i++) {
        close(sockets[i]);
    }
}

static void blocked_workers_hold_little_input(void **state)
{
    struct rig *rig = *state;
    assert_ok(warren_queue_declare(rig->host, &(warren_queue_options){.name = "jobs"}, NULL));
    size_t before = rig->allocator.live_bytes;
    int sockets[100];
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        sockets[i] = socket_log_in(rig);
        struct script script = {0};
        script_consume(&script, 1, "jobs", false);
        for (int message = 0; message < 100; message++) {
            script_publish(&script, 1, "q", (warren_bytes){zeros, sizeof zeros}, NO_PROPERTIES);
        }
        socket_send(rig, sockets[i], &script);
    }
    expect_within_bound(rig, before, sockets, COUNT_OF(sockets));
}

static void subscribers_that_do_not_read_hold_little_output(void **state)
{
    struct rig *rig = *state;
    size_t before = rig->allocator.live_bytes;
    int sockets[100];
    char names[COUNT_OF(sockets)][8];
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        snprintf(names[i], sizeof names[i], "%zu", i);
        warren_binding binding = {.exchange = "amq.fanout", .destination = names[i]};
        assert_ok(warren_queue_declare(rig->host, &(warren_queue_options){.name = names[i]}, NULL));
        assert_ok(warren_queue_bind(rig->host, &binding));
    }
    for (int message = 0; message < 60; message++) {
        assert_ok(warren_publish(
            rig->host, &(warren_message){.exchange = "amq.fanout", .body = {zeros, sizeof zeros}}));
    }
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        sockets[i] = socket_log_in(rig);
        struct script script = {0};
        script_consume(&script, 1, names[i], true);
        socket_send(rig, sockets[i], &script);
    }
    expect_within_bound(rig, before, sockets, COUNT_OF(sockets));
}

static void the_client_closes_the_socket_unless_it_takes_too_long(void **state)
{
    struct rig *rig = *state;
    int descriptor = socket_log_in(rig);
    struct script script = {0};
    script_close(&script, 0);
    socket_send(rig, descriptor, &script);
    uint8_t answers[4096];
    ssize_t size = read(descriptor, answers, sizeof answers);
    assert_true(size > 5);
    assert_int_equal(warren__load32(answers + size - 5), AMQP_CONNECTION_CLOSE_OK);
    rig_pass_time(rig, SESSION_LINGER_MS - 100);
    assert_int_equal(read(descriptor, answers, 1), -1);
    assert_int_equal(errno, EAGAIN);
    rig_pass_time(rig, 200);
    assert_int_equal(read(descriptor, answers, 1), 0);
    close(descriptor);
}

int main(void)
{
#define BOUNDED_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_bounded, rig_tear_down)
    const struct CMUnitTest tests[] = {
        RIG_TEST(costly_publishes_keep_nobody_from_logging_in_or_asking),
        RIG_TEST(nothing_passes_a_bulk_nack),
        RIG_TEST(a_close_is_answered_once_all_is_requeued),
        RIG_TEST(all_that_a_lost_client_held_comes_back),
        RIG_TEST(an_idle_connection_is_small),
        BOUNDED_TEST(blocked_workers_hold_little_input),
        BOUNDED_TEST(subscribers_that_do_not_read_hold_little_output),
        RIG_TEST(the_client_closes_the_socket_unless_it_takes_too_long),
    };
    return cmocka_run_group_tests_name("AMQP fairness", tests, NULL, NULL);
}
