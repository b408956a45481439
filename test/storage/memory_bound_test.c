/* With storage, nothing but held deliveries holds a broker at or over its memory bound. */
#include <stdio.h>

#include "broker_rig.h"
#include "journal_rig.h"

enum {
    MEMORY_BYTES = 256 * 1024,
    BACKLOG = 1000
};

static int start(void **state)
{
    struct site *site = site_create(disk_create(262144));
    site->memory_limit_bytes = MEMORY_BYTES;
    site->body_size = 8000;
    site_open(site);
    *state = site;
    return 0;
}

static int finish(void **state)
{
    site_destroy(*state);
    return 0;
}

static void await_memory_below(struct site *site, size_t bytes)
{
    for (unsigned rounds = 0; site_inspect(site).memory_bytes >= bytes;) {
        keep_waiting(&rounds);
    }
}

static void fill_to_expire(struct site *site)
{
    site_declare(site, (warren_queue_options){.name = "dead"});
    site_declare(site, (warren_queue_options){.name = "jobs",
                                              .message_ttl_ms = 1000,
                                              .dead_letter_exchange = "",
                                              .dead_letter_routing_key = "dead"});
    site_publish(site, "jobs", 1, BACKLOG);
}

static void a_backlog_that_expires_into_another_queue_pages_again(void **state)
{
    struct site *site = *state;
    fill_to_expire(site);
    site_advance(site, 2000);
    site_await_ready(site, "dead", BACKLOG);
    await_memory_below(site, 2 * (size_t)MEMORY_BYTES);
    site_expect(site, "dead", 1, BACKLOG);
}

static void dead_letters_wait_while_the_disk_is_full(void **state)
{
    struct site *site = *state;
    fill_to_expire(site);
    disk_await_rest(site->disk);
    disk_set_capacity(site->disk, 1);
    assert_status(
        site_send(site, site->channel, (warren_message){.routing_key = "jobs"}, BACKLOG + 1),
        WARREN_ERR_UNKNOWN);
    for (unsigned rounds = 0; rounds < 100; keep_waiting(&rounds)) {
        site_advance(site, 100);
        assert_true(site_inspect(site).memory_bytes < 2 * (size_t)MEMORY_BYTES);
    }
    disk_set_capacity(site->disk, SIZE_MAX);
    for (unsigned number = 1, rounds = 0; number <= BACKLOG; number++) {
        while (!site_report(site, "dead").ready) {
            keep_waiting(&rounds);
            site_advance(site, 100);
        }
        site_expect(site, "dead", number, number);
    }
}

static void draining_dead_letters_frees_a_disk_that_stays_full(void **state)
{
    struct site *site = *state;
    fill_to_expire(site);
    disk_await_rest(site->disk);
    uint64_t used = disk_used(site->disk);
    disk_set_capacity(site->disk, 1);
    assert_status(
        site_send(site, site->channel, (warren_message){.routing_key = "jobs"}, BACKLOG + 1),
        WARREN_ERR_UNKNOWN);
    for (unsigned number = 1, rounds = 0; number <= BACKLOG / 2; number++) {
        while (!site_report(site, "dead").ready) {
            keep_waiting(&rounds);
            site_advance(site, 100);
        }
        site_expect(site, "dead", number, number);
    }
    for (unsigned rounds = 0; disk_used(site->disk) > used / 3 * 2;) {
        keep_waiting(&rounds);
    }

    disk_set_capacity(site->disk, SIZE_MAX);
    site_lose_power(site, 1);
    site_advance(site, 2000);
    for (unsigned number = 0, rounds = 0; number < BACKLOG;) {
        while (!site_report(site, "dead").ready) {
            keep_waiting(&rounds);
            site_advance(site, 100);
        }
        unsigned next = site_receive(site, "dead").number;
        assert_true(next <= MAX_OF(number, BACKLOG / 2) + 1);
        number = MAX_OF(number, next);
    }
}

static bool ignore_peeked(void *context, const warren_peeked *peeked)
{
    (void)context;
    (void)peeked;
    return true;
}

static void what_readers_left_behind_does_not_block_publishers(void **state)
{
    enum {
        QUEUES = 50
    };
    struct site *site = *state;
    char names[QUEUES][8];
    for (unsigned i = 0; i < QUEUES; i++) {
        (void)snprintf(names[i], sizeof names[i], "q%u", i);
        site_declare(site, (warren_queue_options){.name = names[i]});
        site_publish(site, names[i], i, i);
    }
    site_restart(site);
    for (unsigned i = 0; i < QUEUES; i++) {
        assert_ok(warren_queue_peek(site->channel, names[i], 1, ignore_peeked, NULL));
    }
    site_advance(site, 2000);
    site_publish(site, names[0], 1, 100);
    site_expect(site, names[0], 0, 100);
}

static void requeued_messages_page_while_an_older_one_is_held(void **state)
{
    enum {
        TAKEN = 16 /* Half of the bound. */
    };
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site_declare(site, (warren_queue_options){.name = "other"});
    site_publish(site, "jobs", 0, 99);
    warren_delivery *held[TAKEN];
    for (size_t i = 0; i < TAKEN; i++) {
        assert_ok(warren_queue_get(site->channel, "jobs", false, &held[i], NULL));
    }
    for (size_t i = 0; i < TAKEN; i++) {
        assert_ok(i == 2 ? WARREN_OK : warren_delivery_requeue(held[i]));
    }
    site_publish(site, "other", 1, 100);
    assert_ok(warren_delivery_requeue(held[2]));
    for (unsigned number = 0; number < 100; number++) {
        struct received received = site_receive(site, "jobs");
        assert_int_equal(received.number, number);
        assert_int_equal(received.redelivered, number < TAKEN);
    }
    assert_null(site_take(site, "jobs"));
}

static bool note_memory(void *bytes, const warren_vhost_report *report)
{
    *(size_t *)bytes = report->memory_bytes;
    return true;
}

/* Unlike the broker's figure, this leaves out the journal's index. */
static size_t vhost_memory(struct site *site)
{
    size_t bytes = 0;
    assert_ok(warren_vhost_list(site->channel, NULL, note_memory, &bytes));
    return bytes;
}

static void an_idle_queue_forgets_ids_whose_window_is_over(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "jobs", .deduplication_ms = 5000});
    for (unsigned i = 0; i < BACKLOG / 2; i++) {
        char id[201];
        (void)snprintf(id, sizeof id, "%0200u", i);
        warren_message message = {.routing_key = "jobs",
                                  .properties =
                                      &(warren_properties){.message_id = warren_text(id)}};
        assert_ok(site_send(site, site->channel, message, i));
        site_expect(site, "jobs", i, i);
    }
    site_restart(site);
    /* However long an id is, it is remembered in about 44 bytes. */
    assert_in_range(vhost_memory(site), BACKLOG / 2 * 32, BACKLOG / 2 * 64);
    site_advance(site, 7000);
    for (unsigned rounds = 0; vhost_memory(site) > 2000; keep_waiting(&rounds)) {
        site_advance(site, 1); /* Forgetting goes in turns, which wait while storage is behind. */
    }
    for (unsigned rounds = 0; disk_used(site->disk) > 100000;) {
        keep_waiting(&rounds);
    }
}

static void queues_that_are_wholly_paged_or_idle_do_not_fill_the_bound(void **state)
{
    struct site *site = *state;
    site->body_size = 200;
    char name[16];
    for (unsigned i = 1; i <= 2 * BACKLOG; i++) {
        (void)snprintf(name, sizeof name, "%u", i);
        site_declare(site, (warren_queue_options){.name = name});
        site_publish(site, name, i, i);
    }
    for (unsigned i = 1; i <= 2 * BACKLOG; i++) {
        (void)snprintf(name, sizeof name, "%u", i);
        site_expect(site, name, i, i);
    }
    site_publish(site, name, 1, BACKLOG);
    site_expect(site, name, 1, BACKLOG);
}

static void small_messages_leave_room_to_load_a_large_one(void **state)
{
    struct site *site = *state;
    static const char body[MEMORY_BYTES / 2];
    site->body_size = 200;
    char name[16];
    site_declare(site, (warren_queue_options){.name = "large"});
    for (unsigned i = 0; i < 200; i++) {
        (void)snprintf(name, sizeof name, "%u", i);
        site_declare(site, (warren_queue_options){.name = name});
    }
    size_t most_bytes = 0;
    for (unsigned i = 1; i <= 5 * BACKLOG; i++) {
        if (i == BACKLOG) {
            warren_message large = {.routing_key = "large", .body = {body, sizeof body}};
            assert_ok(warren_publish(site->channel, &large));
        }
        (void)snprintf(name, sizeof name, "%u", i % 200);
        site_publish(site, name, i, i);
        if (i > 2 * BACKLOG) {
            most_bytes = MAX_OF(most_bytes, site_inspect(site).memory_bytes);
        }
    }
    assert_int_equal(site_report(site, "large").paged, 1);
    assert_in_range(most_bytes, 0, MEMORY_BYTES + MEMORY_BYTES / 4);
}

static void fill_with_small_messages(struct site *site, unsigned count)
{
    site->memory_limit_bytes = 32 << 20;
    site->body_size = 16;
    site->transient = true;
    site_restart(site);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site_publish(site, "jobs", 1, count);
}

static void paging_small_messages_takes_little_beyond_the_bound(void **state)
{
    struct site *site = *state;
    fill_with_small_messages(site, 520000);
    disk_await_rest(site->disk);
    assert_true(site_report(site, "jobs").paged > 0);
    assert_in_range(site->allocator.peak_bytes, 0, 2 * site->memory_limit_bytes);
}

static void a_backlog_that_turns_lazy_waits_for_storage(void **state)
{
    struct site *site = *state;
    fill_with_small_messages(site, 300000);
    assert_int_equal(site_report(site, "jobs").paged, 0);
    warren_policy lazy = {.name = "lazy",
                          .pattern = "",
                          .definition = WARREN_TABLE(warren_field_string("queue-mode", "lazy"))};
    assert_ok(warren_policy_set(site->channel, &lazy));
    for (unsigned rounds = 0; site_inspect(site).memory_bytes > 1 << 20; keep_waiting(&rounds)) {
        site_advance(site, 1);
    }
    assert_in_range(site->allocator.peak_bytes, 0, 2 * site->memory_limit_bytes);
    site_expect(site, "jobs", 1, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_backlog_that_expires_into_another_queue_pages_again,
                                        start, finish),
        cmocka_unit_test_setup_teardown(dead_letters_wait_while_the_disk_is_full, start, finish),
        cmocka_unit_test_setup_teardown(draining_dead_letters_frees_a_disk_that_stays_full, start,
                                        finish),
        cmocka_unit_test_setup_teardown(what_readers_left_behind_does_not_block_publishers, start,
                                        finish),
        cmocka_unit_test_setup_teardown(requeued_messages_page_while_an_older_one_is_held, start,
                                        finish),
        cmocka_unit_test_setup_teardown(an_idle_queue_forgets_ids_whose_window_is_over, start,
                                        finish),
        cmocka_unit_test_setup_teardown(queues_that_are_wholly_paged_or_idle_do_not_fill_the_bound,
                                        start, finish),
        cmocka_unit_test_setup_teardown(small_messages_leave_room_to_load_a_large_one, start,
                                        finish),
        cmocka_unit_test_setup_teardown(paging_small_messages_takes_little_beyond_the_bound, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_backlog_that_turns_lazy_waits_for_storage, start, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
