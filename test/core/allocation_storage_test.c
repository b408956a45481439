/*
 * Fails the Nth allocation while a broker recovers, works on its storage and closes. The journal's
 * thread allocates too, so any call may fail; but nothing leaks, and nothing confirmed is lost.
 */
#include "scene.h"

#include <warren/storage.h>

static warren_memory_store *store;

static warren_status open_on_store(void)
{
    warren_storage storage;
    assert_ok(warren_memory_storage_open(store, &storage));
    storage.object_size_hint = 64 * 1024;
    warren_broker_options options = {
        .storage = &storage,
        .manual_timers = true,
        .host = {.allocator = counting_allocator_hooks(&scene_allocator),
                 .clock = fake_clock_hooks(&scene_clock)}};
    warren_status status = warren_broker_open(&options, &broker);
    return status == WARREN_OK ? warren_channel_open(broker, NULL, &channel) : status;
}

static void close_without_leaks(void)
{
    warren_broker_close(broker);
    broker = NULL;
    assert_int_equal(scene_allocator.live_blocks, 0);
}

static warren_status send_persistent(const char *letter, uint64_t delay_ms)
{
    return TRY_PUBLISH(.exchange = "jobs", .routing_key = "a.b", .body = {letter, 1},
                       .delay_ms = delay_ms,
                       PROPERTIES(.delivery_mode = WARREN_PERSISTENT, .message_id = {letter, 1}));
}

static void fill_store(void)
{
    assert_ok(warren_memory_store_create(NULL, &store));
    assert_ok(open_on_store());
    EXCHANGE(.name = "jobs", .type = WARREN_EXCHANGE_TOPIC, .durable = true);
    QUEUE(.name = "dead", .durable = true);
    QUEUE(.name = "q", .durable = true, .deduplication_ms = DAY_MS, .dead_letter_exchange = "",
          .dead_letter_routing_key = "dead");
    BIND(.exchange = "jobs", .key = "a.*", .destination = "q");
    POLICY(.name = "lazy", .pattern = "^q$",
           .definition = WARREN_TABLE(warren_field_string("queue-mode", "lazy")));
    assert_done(send_persistent("a", 0));
    assert_done(send_persistent("b", 0));
    assert_done(send_persistent("c", 1000));
    close_without_leaks();
}

struct confirmed {
    bool message;
    bool queue;
};

static struct confirmed work_while_short(void)
{
    struct confirmed confirmed = {0};
    if (open_on_store() != WARREN_OK) {
        return confirmed;
    }
    confirmed.queue = TRY_QUEUE(.name = "new", .durable = true) == WARREN_OK;
    confirmed.message = send_persistent("d", 0) == WARREN_OK;
    warren_delivery *delivery = NULL;
    if (warren_queue_get(channel, "q", false, &delivery, NULL) == WARREN_OK) {
        assert_ok(warren_delivery_reject(delivery));
    }
    if (warren_queue_get(channel, "q", false, &delivery, NULL) == WARREN_OK) {
        assert_ok(warren_delivery_requeue(delivery));
    }
    return confirmed;
}

static bool mark_letter(void *context, const warren_peeked *peeked)
{
    *(unsigned *)context |= 1U << (*(const char *)peeked->content.body.data - 'a');
    return true;
}

static void check_store(struct confirmed confirmed)
{
    unsigned letters = 0;
    assert_ok(open_on_store());
    assert_true(!confirmed.queue || queue_exists("new"));
    assert_int_equal(queue_report("q").delayed, 1);
    assert_done(warren_queue_peek(channel, "q", 9, mark_letter, &letters));
    assert_done(warren_queue_peek(channel, "dead", 9, mark_letter, &letters));
    assert_true(letters == 0xb || (letters == 0x3 && !confirmed.message));
    assert_done(send_persistent("e", 0));
    close_without_leaks();
    warren_memory_store_destroy(store);
}

static void fail_every_allocation(bool keep_failing)
{
    size_t nth = 0;
    for (bool struck = true; struck;) {
        fill_store();
        counting_allocator_fail(&scene_allocator, ++nth, keep_failing);
        struct confirmed confirmed = work_while_short();
        close_without_leaks();
        struck = scene_allocator.failures > 0;
        assert_true(struck || (confirmed.message && confirmed.queue));
        counting_allocator_fail(&scene_allocator, 0, false);
        check_store(confirmed);
    }
    assert_true(nth > 50);
}

static void once(void **state)
{
    (void)state;
    fail_every_allocation(false);
}

static void for_good(void **state)
{
    (void)state;
    fail_every_allocation(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(once), cmocka_unit_test(for_good)};
    return cmocka_run_group_tests_name("allocation with storage", tests, NULL, NULL);
}
