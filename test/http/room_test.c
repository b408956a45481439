/* Large bodies and answers, when many are in progress at once. */
#include "rig.h"

#include <stdio.h>
#include <string.h>

#include "base/os.h"

enum {
    BOUND_BYTES = 4 << 20,
    BODY_BYTES = 1 << 20,
    FEED_BYTES = 8192,
    CLIENTS = 20,
    FIXED_BYTES = 64 * 1024 /* For each client, with its feed. */
};

struct client {
    warren_feed *feed;
    size_t sent;
};

static char upload[BODY_BYTES + 256];

static int set_up(void **state)
{
    struct rig *rig = *state = rig_open(
        &(warren_broker_options){.ephemeral = true, .memory_limit_bytes = BOUND_BYTES}, NULL);
    assert_ok(warren_queue_declare(rig->channel, &(warren_queue_options){.name = "q"}, NULL));
    snprintf(upload, sizeof upload,
             "PUT /api/vhosts/v HTTP/1.1\r\nHost: localhost\r\n" ADMIN_LOGIN
             "Content-Length: %d\r\n\r\n%*s",
             BODY_BYTES, BODY_BYTES, "{}");
    return 0;
}

/* Sends the upload as far as `end`, or until the server stops reading. */
static void send_until(struct rig *rig, struct client *client, size_t end)
{
    warren_feed_options options = {.peer.loopback = true, .buffer_bytes = FEED_BYTES};
    if (!client->feed) {
        assert_ok(warren_feed_open(rig->listener, &options, &client->feed));
    }
    for (size_t size = 1; size > 0; client->sent += size) {
        while (loop_works(rig->loop, 0)) {
        }
        (void)warren_feed_write(client->feed,
                                (warren_bytes){upload + client->sent, end - client->sent}, &size);
    }
}

static void expect_status(struct rig *rig, const struct client *client, const char *start)
{
    char line[16] = "";
    size_t size = 0;
    uint64_t deadline_ns = warren__deadline_after(20000);
    while (warren_feed_read(client->feed, line, sizeof line - 1, &size) != WARREN_OK) {
        assert_true(warren__real_ns() < deadline_ns);
        warren_loop_run(rig->loop, 100, NULL);
    }
    assert_contains(line, start);
}

static void slow_uploads_wait_for_each_other_and_all_finish(void **state)
{
    struct rig *rig = *state;
    struct client clients[CLIENTS] = {0};
    size_t whole = strlen(upload);
    size_t before = rig->allocator.live_bytes;
    for (size_t i = 0; i < CLIENTS; i++) {
        send_until(rig, &clients[i], whole - 1);
    }
    assert_in_range(rig->allocator.live_bytes - before, BODY_BYTES,
                    2 * (BODY_BYTES + BOUND_BYTES / 16) + CLIENTS * FIXED_BYTES);
    assert_answer(rig, "PUT /api/queues/%2F/small", "{}", 201, "");

    for (size_t finished = 0, rounds = 0; finished < CLIENTS; rounds++) {
        assert_true(rounds < 2 * CLIENTS);
        fake_clock_advance(&rig->clock, 100);
        for (struct client *client = clients; client < clients + CLIENTS; client++) {
            if (client->sent == whole) {
                continue;
            }
            send_until(rig, client, whole);
            if (client->sent == whole) {
                fake_clock_advance(&rig->clock, 100);
                expect_status(rig, client, "HTTP/1.1 20");
                warren_feed_close(client->feed);
                finished++;
            }
        }
    }
}

static void what_finds_no_room_is_refused_and_takes_no_message(void **state)
{
    struct rig *rig = *state;
    const char *get = "{'count':1,'ackmode':'ack_requeue_false','encoding':'auto'}";
    assert_ok(warren_publish(rig->channel,
                             &(warren_message){.routing_key = "q", .body = warren_text("kept")}));
    struct client slow = {0};
    struct client waiting = {0};
    send_until(rig, &slow, BODY_BYTES / 2);
    send_until(rig, &waiting, BODY_BYTES);
    assert_answer(rig, "POST /api/queues/%2F/q/get", get, 503, "too many large requests");

    fake_clock_advance(&rig->clock, 30001);
    expect_status(rig, &waiting, "HTTP/1.1 503");
    warren_feed_close(slow.feed);
    warren_feed_close(waiting.feed);
    while (loop_works(rig->loop, 0)) {
    }
    rig_send(rig, "\r\n");
    assert_int_equal(rig_receive(rig), 0); /* Its idle connection has timed out too. */
    assert_answer(rig, "POST /api/queues/%2F/q/get", get, 200, "kept");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, rig_tear_down)
    const struct CMUnitTest tests[] = {TEST(slow_uploads_wait_for_each_other_and_all_finish),
                                       TEST(what_finds_no_room_is_refused_and_takes_no_message)};
    return cmocka_run_group_tests_name("HTTP room", tests, NULL, NULL);
}
