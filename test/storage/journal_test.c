/* The journal on storage that works: waiting, loading, reclaiming, memory and backups. */
#include <stdio.h>
#include <string.h>

#include "journal_rig.h"

static void publish_many(struct rig *rig, uint64_t queues, uint64_t first, uint64_t last,
                         size_t body_size)
{
    for (uint64_t sequence = first; sequence <= last; sequence++) {
        uint64_t ticket = rig_publish(rig, 1 + sequence % queues, sequence, body_size);
        if (sequence % 200 == 0 || sequence == last) {
            assert_ok(warren__journal_wait(rig->journal, ticket));
        }
    }
}

static void settle(struct rig *rig, struct disk *disk)
{
    assert_ok(warren__journal_wait(rig->journal, rig_define(rig, "settled", "")));
    disk_await_rest(disk);
}

static void an_unused_journal_writes_nothing(void **state)
{
    struct rig_state *given = *state;
    assert_int_equal(warren__journal_next_sequence(given->rig->journal), 1);
    assert_int_equal(rig_count(given->rig, 1), 0);
    assert_int_equal(disk_count(given->disk, DISK_WRITES), 0);
}

static void nothing_is_confirmed_before_its_sync_and_one_sync_serves_many(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    settle(rig, disk);
    size_t syncs = disk_count(disk, DISK_SYNC);
    disk_stall(disk, DISK_SYNC);
    uint64_t first = rig_publish(rig, 1, 1, 1);
    disk_await_stalled(disk);
    uint64_t last = 0;
    for (uint64_t queue = 2; queue <= 50; queue++) {
        last = rig_publish(rig, queue, queue, 1);
    }
    struct doorbell bell;
    struct waiter told;
    struct waiter withdrawn;
    assert_true(warren__doorbell_init(&bell, &(warren_host){0}, NULL, NULL));
    warren__waiter_init(&told, &bell, BELL_STORED, NULL);
    warren__waiter_init(&withdrawn, &bell, BELL_RETRY, NULL);
    assert_true(warren__journal_watch(rig->journal, &told, last));
    assert_true(warren__journal_watch(rig->journal, &told, first));
    assert_true(warren__journal_watch(rig->journal, &withdrawn, first));
    warren__journal_unwatch(rig->journal, &withdrawn);
    assert_status(warren__journal_outcome(rig->journal, first), WARREN_PENDING);
    assert_int_equal(rig_count(rig, 1) + rig_count(rig, 50), 2);
    assert_int_equal(warren__doorbell_bits(&bell), 0);

    disk_stall(disk, 0);
    assert_ok(warren__journal_wait(rig->journal, last));
    assert_false(warren__journal_watch(rig->journal, &told, last));
    assert_int_equal(warren__doorbell_bits(&bell), BELL_STORED);
    warren__doorbell_destroy(&bell);
    assert_in_range(disk_count(disk, DISK_SYNC) - syncs, 2, 5);
}

static void a_slow_disk_shows_as_congestion(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    disk_stall(disk, DISK_SYNC);
    rig_publish(rig, 1, 1, 1);
    disk_await_stalled(disk);
    for (uint64_t sequence = 2; warren__journal_congestion(rig->journal) == 0; sequence++) {
        assert_true(sequence < 100);
        rig_publish(rig, 1, sequence, 100000);
    }
    uint64_t ticket = warren__journal_congestion(rig->journal);
    disk_stall(disk, 0);
    assert_ok(warren__journal_wait(rig->journal, ticket));
    assert_int_equal(warren__journal_congestion(rig->journal), 0);
}

static void a_message_for_many_queues_is_stored_once(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    for (uint32_t sequence = 1; sequence <= 200; sequence++) {
        struct rig_message *message = rig_message(rig, sequence, 5000);
        warren__journal_begin(rig->journal);
        for (uint64_t queue = 1; queue <= 30; queue++) {
            assert_true(rig_put(rig, (struct place){.queue = queue, .sequence = sequence},
                                (struct metadata){0}, message));
        }
        warren__journal_commit(rig->journal, true);
    }
    settle(rig, disk);
    assert_true(disk_find(disk, ".pack", 0).size > 0);
    assert_in_range(disk_used(disk), 200 * 5000, 3 * 200 * 5000);
    assert_int_equal(warren__journal_stored_bytes(rig->journal), disk_used(disk));
    assert_int_equal(rig_count(rig, 30), 200);
}

static void definitions_come_back_in_the_order_of_their_keys(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    const char *const keys[] = {"b", "ab", "\xff", "a", "gone", ""};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        rig_define(rig, keys[i], "first");
    }
    rig_define(rig, "a", "second");
    rig_define(rig, "gone", NULL);
    rig_close(rig, true);
    rig_open(rig, ((struct rig_state *)*state)->disk);
    const char *const expected[] = {"", "a", "ab", "b", "\xff"};
    assert_int_equal(rig->definition_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_string_equal(rig->definitions[i].key, expected[i]);
        assert_string_equal(rig->definitions[i].value, i == 1 ? "second" : "first");
    }
}

static void a_crash_marks_what_was_there_as_redelivered_for_good(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    rig_publish(rig, 1, 1, 10);
    rig_close(rig, true);
    rig_open(rig, given->disk);
    assert_int_equal(rig_count(rig, 1), 1);
    assert_false(rig->items[0].metadata.redelivered);

    /* Nothing is written between opening and this crash, though the message could be delivered. */
    rig_lose_power(given, 1);
    rig_publish(rig, 1, warren__journal_next_sequence(rig->journal), 10);
    rig_close(rig, true);
    rig_open(rig, given->disk);
    assert_int_equal(rig_count(rig, 1), 2);
    assert_true(rig->items[0].metadata.redelivered);
    assert_false(rig->items[1].metadata.redelivered);
}

static void stragglers_pin_nothing(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    uint64_t peak = 0;
    for (uint64_t first = 1; first < 12000; first += 40) {
        publish_many(rig, 1, first, first + 39, 500);
        for (uint64_t sequence = first + (first % 400 == 1); sequence < first + 40; sequence++) {
            rig_ack(rig, 1, sequence);
        }
        peak = MAX_OF(peak, disk_used(disk));
    }
    assert_true(peak < 16 * (uint64_t)RIG_OBJECT_BYTES);
    settle(rig, disk);
    assert_true(disk_used(disk) < 2 * (uint64_t)RIG_OBJECT_BYTES);
    assert_int_equal(rig_count(rig, 1), 30);
}

static void draining_one_of_several_queues_frees_its_share(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    publish_many(rig, 5, 1, 10000, 200);
    settle(rig, disk);
    uint64_t full = disk_used(disk);
    for (uint64_t sequence = 1; sequence <= 10000; sequence++) {
        if (sequence % 5 != 0 || sequence % 10 == 0) {
            rig_ack(rig, 1 + sequence % 5, sequence);
        }
    }
    settle(rig, disk);
    assert_true(disk_used(disk) < full / 4);
    assert_int_equal(rig_count(rig, 1), 1000);
}

static void a_backlog_costs_little_memory_and_little_reading_to_recover(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    publish_many(rig, 1, 1, 60000, 20);
    assert_true(rig->allocator.peak_bytes < 300000);
    rig_lose_power(given, 1);
    assert_true(disk_bytes_read(given->disk) < disk_used(given->disk) / 10);
    rig_read_runs(rig);
    assert_int_equal(rig->item_count, 60000);
}

static void a_thousand_queues_need_few_objects(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    publish_many(rig, 1000, 1, 10000, 20);
    assert_true(disk_count(disk, DISK_CREATE) < 200);
    rig_close(rig, true);
    rig_open(rig, disk);
    rig_read_runs(rig);
    assert_int_equal(rig->item_count, 10000);
}

static void transient_messages_go_at_a_restart_with_their_space(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    struct disk *disk = ((struct rig_state *)*state)->disk;
    warren__journal_begin(rig->journal);
    for (uint32_t sequence = 3000; sequence > 0; sequence--) {
        assert_true(rig_put(rig, (struct place){.queue = 1, .sequence = sequence},
                            (struct metadata){.transient = true}, rig_message(rig, sequence, 300)));
    }
    warren__journal_commit(rig->journal, false);
    settle(rig, disk);
    assert_int_equal(rig->references, 0);
    assert_int_equal(rig_count(rig, 1), 3000);
    rig_close(rig, true);
    assert_true(disk_used(disk) < RIG_OBJECT_BYTES);
    rig_open(rig, disk);
    assert_int_equal(rig->run_count, 0);
}

static void a_backup_has_what_was_committed(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    publish_many(rig, 1, 1, 2000, 100);
    rig_define(rig, "queue", "jobs");
    rig_ack(rig, 1, 1);
    rig_publish(rig, 1, 2001, 100);
    struct rig_state copy = {.rig = rig_create(), .disk = disk_create(RIG_OBJECT_BYTES)};
    warren_storage destination = disk_storage(copy.disk);
    assert_ok(warren__journal_backup(rig->journal, &destination, &rig->error));
    assert_status(warren__journal_backup(rig->journal, &destination, &rig->error),
                  WARREN_ERR_EXISTS);

    rig_lose_power(&copy, 1);
    rig_read_runs(copy.rig);
    assert_int_equal(copy.rig->item_count, 2000);
    assert_int_equal(copy.rig->items[0].place.sequence, 2);
    assert_string_equal(copy.rig->definitions[0].value, "jobs");
    assert_false(log_catcher_saw(&copy.rig->log, "storage"));
    rig_destroy(copy.rig);
    disk_destroy(copy.disk);
}

static void an_unfinished_backup_is_not_mistaken_for_a_whole_one(void **state)
{
    struct rig *rig = ((struct rig_state *)*state)->rig;
    publish_many(rig, 1, 1, 2000, 100);
    struct disk *copy = disk_create(RIG_OBJECT_BYTES);
    warren_storage destination = disk_storage(copy);
    disk_fail(copy, DISK_SYNC, 2, false);
    assert_status(warren__journal_backup(rig->journal, &destination, &rig->error),
                  WARREN_ERR_STORAGE);
    assert_contains(rig->error.text, "could not be written");
    rig_close(rig, true);
    assert_status(rig_try_open(rig, destination), WARREN_ERR_CORRUPT);
    assert_contains(rig->error.text, "unfinished copy");
    disk_destroy(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(an_unused_journal_writes_nothing),
        rig_test(nothing_is_confirmed_before_its_sync_and_one_sync_serves_many),
        rig_test(a_slow_disk_shows_as_congestion),
        rig_test(a_message_for_many_queues_is_stored_once),
        rig_test(definitions_come_back_in_the_order_of_their_keys),
        rig_test(a_crash_marks_what_was_there_as_redelivered_for_good),
        rig_test(stragglers_pin_nothing),
        rig_test(draining_one_of_several_queues_frees_its_share),
        rig_test(a_backlog_costs_little_memory_and_little_reading_to_recover),
        rig_test(a_thousand_queues_need_few_objects),
        rig_test(transient_messages_go_at_a_restart_with_their_space),
        rig_test(a_backup_has_what_was_committed),
        rig_test(an_unfinished_backup_is_not_mistaken_for_a_whole_one),
    };
    return cmocka_run_group_tests_name("journal", tests, NULL, NULL);
}
