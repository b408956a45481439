/* Many large bodies that are unfinished at once, with storage and without. */
#include <warren/storage.h>

#include "scene.h"

enum {
    BOUND = 2 << 20,
    SIZE = BOUND / 8,
    PART = 4096,
    SENDERS = 30
};

static uint8_t pattern[SIZE + SENDERS];
static warren_memory_store *store;

static const warren_message TO_Q = {.routing_key = "q", .body_appended = true};

/* Each sender's body starts at its own place in the pattern. */
struct sender {
    warren_channel *channel;
    size_t start;
    size_t sent;
};

static void ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

static void note_retry(void *retried)
{
    *(bool *)retried = true;
}

static struct sender begin(warren_channel *on, size_t start)
{
    assert_ok(warren_body_begin(on, SIZE));
    return (struct sender){on, start, 0};
}

static warren_status send_until(struct sender *sender, size_t end)
{
    for (; sender->sent < end; sender->sent += PART) {
        warren_bytes part = {pattern + sender->start + sender->sent, PART};
        warren_status status = warren_body_append_for(sender->channel, &TO_Q, part);
        if (status != WARREN_OK) {
            return status;
        }
    }
    return WARREN_OK;
}

static void expect_body(const struct sender *sender)
{
    warren_delivery *delivery = get("q");
    assert_int_equal(warren_delivery_body(delivery).size, SIZE);
    assert_memory_equal(warren_delivery_body(delivery).data, pattern + sender->start, SIZE);
    assert_ok(warren_delivery_ack(delivery));
}

static void finish(struct sender *sender)
{
    assert_ok(send_until(sender, SIZE));
    assert_ok(warren_publish(sender->channel, &TO_Q));
    expect_body(sender);
}

/* ---- Without storage ----------------------------------------------------------------------- */

static int set_up(void **state)
{
    scene_open(state);
    REOPEN(.memory_limit_bytes = BOUND);
    QUEUE(.name = "q");
    return 0;
}

/* The oldest, and two that fill the uploads' part. */
static void begin_three(struct sender senders[3])
{
    for (size_t i = 0; i < 3; i++) {
        senders[i] = begin(CHANNEL(0), i);
        assert_ok(send_until(&senders[i], SIZE / 4));
    }
}

static void the_youngest_stalled_body_is_refused_to_make_way(void **state)
{
    (void)state;
    struct sender stalled[3];
    begin_three(stalled);
    struct sender late = begin(CHANNEL(.publish_timeout_ms = 1), 3);
    assert_status(send_until(&late, SIZE), WARREN_ERR_FULL);
    assert_contains(warren_channel_error(late.channel), "unfinished bodies");
    advance(1100);
    finish(&late);
    assert_status(send_until(&stalled[2], SIZE), WARREN_ERR_FULL);
    assert_contains(warren_channel_error(stalled[2].channel), "too slowly");
    finish(&stalled[0]);
    finish(&stalled[1]);
}

static void bodies_that_keep_pace_are_waited_for(void **state)
{
    (void)state;
    struct sender steady[3];
    begin_three(steady);
    struct sender late = begin(CHANNEL(.publish_timeout_ms = 1), 3);
    for (int step = 0; step < 10; step++) {
        advance(900);
        assert_status(send_until(&late, SIZE), WARREN_ERR_FULL);
        for (size_t i = 0; i < COUNT(steady); i++) {
            assert_ok(send_until(&steady[i], steady[i].sent + (size_t)2 * PART));
        }
    }
    for (size_t i = 0; i < COUNT(steady); i++) {
        finish(&steady[i]);
    }
    finish(&late);
}

static void a_stalled_body_as_large_as_the_bound_gives_way_to_a_whole_message(void **state)
{
    (void)state;
    warren_channel *stalled = CHANNEL(0);
    assert_ok(warren_body_begin(stalled, BOUND));
    assert_ok(warren_body_append(stalled, (warren_bytes){pattern, SIZE}));
    advance(4100);
    RECHANNEL(.publish_timeout_ms = 1);
    PUBLISH(.routing_key = "q", .body = {pattern, SIZE});
    assert_status(warren_body_append(stalled, (warren_bytes){pattern, 1}), WARREN_ERR_FULL);
}

static void publishers_to_a_full_queue_wait_before_they_gather(void **state)
{
    (void)state;
    RECHANNEL(.publish_timeout_ms = 1);
    while (TRY_PUBLISH(.routing_key = "q", .body = {pattern, PART}) == WARREN_OK) {
    }
    size_t before = memory_in_use();
    struct sender senders[SENDERS];
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i] = begin(CHANNEL(.publish_timeout_ms = 1), i);
        assert_status(send_until(&senders[i], SIZE), WARREN_ERR_FULL);
        assert_contains(warren_channel_error(senders[i].channel), "queue 'q'");
    }
    assert_in_range(memory_in_use(), 0, before + SIZE / 8);
    QUEUE(.name = "other");
    PUBLISH(.routing_key = "other", .body = {pattern, SIZE});
    assert_done(warren_queue_purge(channel, "q", NULL));
    finish(&senders[0]);
}

/* ---- With storage -------------------------------------------------------------------------- */

static int set_up_stored(void **state)
{
    warren_storage storage;
    scene_open(state);
    assert_ok(warren_memory_store_create(NULL, &store));
    assert_ok(warren_memory_storage_open(store, &storage));
    REOPEN(.memory_limit_bytes = BOUND, .storage = &storage);
    QUEUE(.name = "q");
    return 0;
}

static int tear_down_stored(void **state)
{
    scene_close(state);
    warren_memory_store_destroy(store);
    return 0;
}

static void bodies_of_several_times_the_bound_all_arrive_whole(void **state)
{
    (void)state;
    struct sender senders[SENDERS];
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i] = begin(CHANNEL(.publish_timeout_ms = WARREN_FOREVER), i);
    }
    for (size_t end = PART; end < SIZE; end += PART) {
        for (size_t i = 0; i < SENDERS; i++) {
            assert_ok(send_until(&senders[i], end));
        }
    }
    advance(DAY_MS);
    for (size_t i = SENDERS; i-- > 0;) {
        finish(&senders[i]);
    }
    assert_in_range(scene_allocator.peak_bytes, 0, BOUND + BOUND / 4 + SIZE);
}

static void fill_the_uploads_part(void)
{
    for (size_t i = 0; i < BOUND / 2 / SIZE; i++) {
        struct sender stalled = begin(CHANNEL(0), i);
        assert_ok(send_until(&stalled, SIZE / 4));
    }
}

static void await_retry(warren_channel *on, bool *retried)
{
    while (!*retried) {
        advance(50);
        (void)warren_channel_dispatch(on, 10, NULL);
    }
    *retried = false;
}

static void a_non_waiting_channel_is_told_when_its_body_is_read_back(void **state)
{
    (void)state;
    fill_the_uploads_part();
    for (size_t round = 0; round < 20; round++) {
        bool retried = false;
        struct sender sender = begin(
            CHANNEL(.on_complete = ignore_completion, .on_retry = note_retry, .context = &retried),
            round);
        while (send_until(&sender, SIZE) == WARREN_ERR_WOULD_BLOCK) {
            await_retry(sender.channel, &retried);
        }
        /* In every other round the channel closes, perhaps in the middle of the reading. */
        warren_status status = warren_publish(sender.channel, &TO_Q);
        while (status == WARREN_ERR_WOULD_BLOCK && round % 2) {
            await_retry(sender.channel, &retried);
            status = warren_publish(sender.channel, &TO_Q);
        }
        warren_channel_close(sender.channel);
        if (status != WARREN_ERR_WOULD_BLOCK) {
            assert_ok(status);
            expect_body(&sender);
        }
    }
    assert_drains("q", "");
}

static void a_restart_drops_what_was_gathered_in_storage(void **state)
{
    (void)state;
    QUEUE(.name = "kept", .durable = true);
    fill_the_uploads_part();
    struct sender sender = begin(CHANNEL(0), 0);
    assert_ok(send_until(&sender, SIZE));
    PUT_WITH("kept", "a", .delivery_mode = 2);
    REOPEN(0);
    warren_storage storage;
    assert_ok(warren_memory_storage_open(store, &storage));
    REOPEN(.storage = &storage);
    QUEUE(.name = "new", .durable = true);
    assert_drains("kept", "a");
    assert_drains("new", "");
}

static void a_failed_allocation_spoils_no_body(void **state)
{
    (void)state;
    fill_the_uploads_part();
    for (size_t nth = 1; nth <= 60; nth++) {
        struct sender sender = begin(channel, nth % SENDERS);
        counting_allocator_fail(&scene_allocator, nth, false);
        warren_status status = send_until(&sender, SIZE);
        status = status == WARREN_OK ? warren_publish(channel, &TO_Q) : status;
        counting_allocator_fail(&scene_allocator, 0, false);
        if (status == WARREN_OK) {
            expect_body(&sender);
        }
        assert_drains("q", "");
    }
}

int main(void)
{
    for (size_t i = 0; i < sizeof pattern; i++) {
        pattern[i] = (uint8_t)(i % 251 + i / 4093);
    }
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, scene_close)
#define STORED_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_stored, tear_down_stored)
    const struct CMUnitTest tests[] = {
        TEST(the_youngest_stalled_body_is_refused_to_make_way),
        TEST(bodies_that_keep_pace_are_waited_for),
        TEST(a_stalled_body_as_large_as_the_bound_gives_way_to_a_whole_message),
        TEST(publishers_to_a_full_queue_wait_before_they_gather),
        STORED_TEST(bodies_of_several_times_the_bound_all_arrive_whole),
        STORED_TEST(a_non_waiting_channel_is_told_when_its_body_is_read_back),
        STORED_TEST(a_restart_drops_what_was_gathered_in_storage),
        STORED_TEST(a_failed_allocation_spoils_no_body),
    };
    return cmocka_run_group_tests_name("uploads", tests, NULL, NULL);
}
