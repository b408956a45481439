/* The journal on storage that is torn, damaged, full or failing, and short of memory. */
#include <string.h>

#include "journal_rig.h"

static void confirm(struct rig *rig, uint64_t ticket)
{
    assert_ok(warren__journal_wait(rig->journal, ticket));
}

static void confirm_each(struct rig *rig, uint64_t queue, uint64_t first, uint64_t last,
                         size_t body_size)
{
    for (uint64_t sequence = first; sequence <= last; sequence++) {
        confirm(rig, rig_publish(rig, queue, sequence, body_size));
    }
}

static void confirm_all(struct rig *rig, uint64_t queue, uint64_t first, uint64_t last,
                        size_t body_size)
{
    for (uint64_t sequence = first; sequence < last; sequence++) {
        rig_publish(rig, queue, sequence, body_size);
    }
    confirm_each(rig, queue, last, last, body_size);
}

/* One commit, so large that its messages are then copied into packs. */
static void confirm_together(struct rig *rig, uint32_t count, size_t body_size)
{
    bool put = true;
    warren__journal_begin(rig->journal);
    for (uint32_t sequence = 1; sequence <= count; sequence++) {
        put &=
            rig_put(rig, (struct place){.queue = 1, .sequence = sequence},
                    (struct metadata){.deadline_ms = NEVER}, rig_message(rig, sequence, body_size));
    }
    confirm(rig, warren__journal_commit(rig->journal, true));
    assert_true(put);
}

/* Leaves the journal closed, and the disk as a kill would have. */
static void kill_process(struct rig_state *given)
{
    struct disk *image = disk_after_kill(given->disk);
    rig_close(given->rig, true);
    disk_destroy(given->disk);
    given->disk = image;
}

static struct rig_state copy_of(struct disk *disk)
{
    return (struct rig_state){.rig = rig_create(), .disk = disk_after_kill(disk)};
}

static void discard(struct rig_state copy)
{
    rig_destroy(copy.rig);
    disk_destroy(copy.disk);
}

/* ---- Torn and damaged ---------------------------------------------------------------------- */

static void a_tail_torn_at_any_byte_is_dropped_and_reported(void **state)
{
    struct rig_state *given = *state;
    confirm_each(given->rig, 1, 1, 3, 20);
    disk_await_rest(given->disk);
    size_t start = disk_find(given->disk, ".log", 0).size;
    disk_stall(given->disk, DISK_SYNC);
    rig_publish(given->rig, 1, 4, 20);
    disk_await_stalled(given->disk);
    struct disk_entry log = disk_find(given->disk, ".log", 0);
    struct disk *whole = disk_after_kill(given->disk);
    disk_stall(given->disk, 0);

    for (size_t size = start; size <= log.size; size++) {
        struct rig_state torn = copy_of(whole);
        disk_truncate(torn.disk, log.name, size);
        rig_open(torn.rig, torn.disk);
        size_t kept = size == log.size ? 4 : 3;
        assert_int_equal(rig_count(torn.rig, 1), kept);
        /* The salt that starts a header may itself start with zeros. */
        assert_true(log_catcher_saw(&torn.rig->log, "torn tail") == (size > start && kept == 3) ||
                    (size > start && size < start + 8));
        confirm_each(torn.rig, 1, 5, 5, 20);
        rig_lose_power(&torn, size);
        assert_int_equal(rig_count(torn.rig, 1), kept + 1);
        assert_false(log_catcher_saw(&torn.rig->log, "corrupt"));
        discard(torn);
    }
    disk_destroy(whole);
}

static void damage_at_any_byte_of_a_log_takes_one_message_and_is_reported(void **state)
{
    struct rig_state *given = *state;
    confirm_each(given->rig, 1, 1, 3, 10);
    disk_await_rest(given->disk);
    kill_process(given);
    struct disk_entry log = disk_find(given->disk, ".log", 0);
    size_t end = disk_search(given->disk, ".log", "<0000000003>").size + 30;
    for (size_t at = 0; at < end; at++) {
        struct rig_state damaged = copy_of(given->disk);
        disk_corrupt(damaged.disk, log.name, at, 1);
        rig_open(damaged.rig, damaged.disk);
        rig_read_runs(damaged.rig);
        /* A batch that only vouches for the others holds no message. */
        assert_in_range(damaged.rig->item_count, 2, 3);
        assert_true(log_catcher_saw(&damaged.rig->log, "are corrupt"));
        assert_true(log_catcher_saw(&damaged.rig->log, log.name));
        discard(damaged);
    }
}

static void a_damaged_pack_loses_only_what_was_hit_and_is_kept(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    confirm_together(rig, 2000, 100);
    disk_await_rest(given->disk);
    rig_close(rig, true);
    struct disk_entry hit = disk_search(given->disk, ".pack", "<0000000050>");
    disk_corrupt(given->disk, hit.name, hit.size + 20, 1);
    struct disk_entry other = disk_find(given->disk, ".pack", 2);
    disk_truncate(given->disk, other.name, other.size - 1);

    rig_open(rig, given->disk);
    size_t left = rig_count(rig, 1);
    assert_in_range(left, 1800, 1998);
    assert_int_equal(rig->items[49].place.sequence, 51);
    assert_true(log_catcher_saw(&rig->log, hit.name) && log_catcher_saw(&rig->log, other.name));
    rig_close(rig, true);
    rig_open(rig, given->disk);
    rig_read_runs(rig);
    assert_int_equal(rig->item_count, left);

    warren__journal_begin(rig->journal);
    assert_true(warren__journal_drop_queue(rig->journal, 1));
    warren__journal_commit(rig->journal, true);
    rig_close(rig, true);
    assert_string_equal(disk_find(given->disk, ".pack", 0).name, hit.name);
    assert_string_equal(disk_find(given->disk, ".pack", 1).name, other.name);
    assert_string_equal(disk_find(given->disk, ".pack", 2).name, "");
}

static void check_each_sector(struct disk *disk, const char *suffix, bool unreadable,
                              size_t least_messages)
{
    struct disk_entry object = disk_find(disk, suffix, 0);
    assert_true(object.size > 4096);
    for (size_t at = 0; at < object.size; at += 256) {
        struct rig_state damaged = copy_of(disk);
        if (unreadable) {
            disk_make_unreadable(damaged.disk, object.name, at);
        } else {
            disk_corrupt(damaged.disk, object.name, at, 4096);
        }
        for (int restart = 0; restart < 2; restart++) {
            rig_open(damaged.rig, damaged.disk);
            assert_int_equal(damaged.rig->definition_count, 2);
            assert_string_equal(damaged.rig->definitions[1].value, "second");
            assert_true(rig_count(damaged.rig, 1) >= least_messages);
            rig_close(damaged.rig, true);
        }
        discard(damaged);
    }
}

static void no_bad_sector_takes_a_definition(void **state)
{
    struct rig_state *given = *state;
    confirm(given->rig, rig_define(given->rig, "a", "first"));
    confirm_each(given->rig, 1, 1, 10, 1000);
    rig_define(given->rig, "b", "second");
    confirm_each(given->rig, 1, 11, 20, 1000);
    disk_await_rest(given->disk);
    kill_process(given);
    check_each_sector(given->disk, ".log", false, 14);

    rig_open(given->rig, given->disk);
    rig_close(given->rig, true);
    check_each_sector(given->disk, ".snapshot", false, 20);
    check_each_sector(given->disk, ".snapshot", true, 20);
}

static void what_a_ruined_snapshot_knew_of_is_kept(void **state)
{
    struct rig_state *given = *state;
    confirm_each(given->rig, 1, 1, 5, 10);
    rig_close(given->rig, true);
    struct disk_entry snapshot = disk_find(given->disk, ".snapshot", 0);
    disk_corrupt(given->disk, snapshot.name, 0, snapshot.size);
    rig_open(given->rig, given->disk);
    assert_true(log_catcher_saw(&given->rig->log, "are corrupt"));
    confirm_each(given->rig, 2, 1, 1, 10);
    rig_close(given->rig, true);
    assert_string_not_equal(disk_search(given->disk, ".log", "<0000000005>").name, "");
    assert_string_equal(disk_find(given->disk, ".snapshot", 0).name, snapshot.name);
}

static void a_missing_object_is_reported(void **state)
{
    struct rig_state *given = *state;
    confirm_together(given->rig, 2000, 100);
    disk_await_rest(given->disk);
    rig_close(given->rig, true);
    assert_ok(
        disk_storage(given->disk).remove(given->disk, disk_find(given->disk, ".pack", 1).name));
    rig_open(given->rig, given->disk);
    rig_read_runs(given->rig);
    assert_in_range(given->rig->item_count, 1800, 1999);
    assert_true(log_catcher_saw(&given->rig->log, "is missing"));
}

static void a_backlog_that_stays_in_its_logs_survives_the_loss_of_an_object(void **state)
{
    struct rig_state *given = *state;
    confirm_each(given->rig, 1, 1, 2000, 200);
    disk_await_rest(given->disk);
    rig_close(given->rig, true);
    const struct disk_entry lost[] = {disk_search(given->disk, ".log", "<0000001000>"),
                                      disk_find(given->disk, ".pack", 0)};
    size_t left = 2000;
    for (size_t i = 0; i < COUNT_OF(lost); i++) {
        assert_ok(disk_storage(given->disk).remove(given->disk, lost[i].name));
        rig_open(given->rig, given->disk);
        rig_read_runs(given->rig);
        assert_true(given->rig->item_count < left);
        assert_true(log_catcher_saw(&given->rig->log, "is missing"));
        left = given->rig->item_count;
        rig_close(given->rig, true);
    }
}

static void a_newer_format_is_refused_untouched_and_strangers_are_left_alone(void **state)
{
    struct rig_state *given = *state;
    const char *newer = "warren3-0000000000000009.other";
    warren_storage storage = disk_storage(given->disk);
    confirm_each(given->rig, 1, 1, 1, 10);
    rig_close(given->rig, true);
    assert_ok(storage.create(given->disk, "warren.conf", 0));
    assert_ok(storage.create(given->disk, "warren-2027-01-02.tar", 0));
    assert_ok(storage.create(given->disk, "warren2027-01-02.tar", 0));
    assert_ok(storage.create(given->disk, newer, 0));
    size_t writes = disk_count(given->disk, DISK_WRITES);
    assert_status(rig_try_open(given->rig, storage), WARREN_ERR_UNSUPPORTED);
    assert_contains(given->rig->error.text, "format 3,");
    assert_int_equal(disk_count(given->disk, DISK_WRITES), writes);

    assert_ok(storage.remove(given->disk, newer));
    rig_open(given->rig, given->disk);
    assert_int_equal(rig_count(given->rig, 1), 1);
    rig_close(given->rig, true);
    assert_string_equal(disk_find(given->disk, ".conf", 0).name, "warren.conf");
}

/* ---- Full and failing ---------------------------------------------------------------------- */

static void a_failed_sync_confirms_nothing_and_forgets_nothing(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    uint64_t synced = rig_publish(rig, 1, 1, 10);
    confirm(rig, synced);
    disk_fail(given->disk, DISK_SYNC, 1, true);
    assert_status(warren__journal_wait(rig->journal, rig_publish(rig, 1, 2, 10)),
                  WARREN_ERR_UNKNOWN);
    assert_status(warren__journal_wait(rig->journal, rig_publish(rig, 1, 3, 10)),
                  WARREN_ERR_UNKNOWN);
    assert_status(warren__journal_health(rig->journal), WARREN_ERR_STORAGE);
    assert_ok(warren__journal_outcome(rig->journal, synced));
    assert_int_equal(rig_count(rig, 1), 3);

    disk_fail(given->disk, 0, 0, false);
    rig_await_health(rig);
    rig_lose_power(given, 1);
    assert_int_equal(rig_count(rig, 1), 3);
}

static void a_failed_read_loses_nothing(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    disk_fail(given->disk, DISK_READ, 1, true);
    confirm_together(rig, 2000, 100);
    disk_await_rest(given->disk);
    assert_ok(warren__journal_health(rig->journal));
    assert_status(rig_load(rig, (struct run){.queue = 1, .last = 10}), WARREN_ERR_STORAGE);
    rig_close(rig, true);
    assert_status(rig_try_open(rig, disk_storage(given->disk)), WARREN_ERR_STORAGE);
    disk_fail(given->disk, 0, 0, false);
    rig_open(rig, given->disk);
    assert_int_equal(rig_count(rig, 1), 2000);
}

/* Publishes to queue 1 and, twice as often, to queue 2 until storage refuses, and returns the last
 * sequence. */
static uint64_t fill(struct rig *rig, uint64_t sequence)
{
    while (warren__journal_health(rig->journal) == WARREN_OK) {
        sequence++;
        uint64_t ticket = rig_publish(rig, sequence % 3 ? 2 : 1, sequence, 500);
        if (sequence % 20 == 0) {
            (void)warren__journal_wait(rig->journal, ticket);
        }
    }
    assert_status(warren__journal_health(rig->journal), WARREN_ERR_FULL);
    return sequence;
}

static void draining_one_queue_ends_a_full_disk(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    disk_set_capacity(given->disk, 1000000);
    uint64_t last = 0;
    for (int round = 0; round < 3; round++) {
        last = fill(rig, last);
        rig_count(rig, 1);
        for (size_t i = 0; i < rig->item_count; i++) {
            rig_ack(rig, 1, rig->items[i].place.sequence);
        }
        rig_await_health(rig);
    }
    assert_true(last > 1500);
    rig_close(rig, true);
    rig_open(rig, given->disk);
    assert_int_equal(rig_count(rig, 1), 0);
    assert_int_equal(rig_count(rig, 2), last - last / 3);
}

static void unconfirmed_messages_do_not_take_the_room_for_reclaiming(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    for (uint64_t sequence = 1; sequence <= 100; sequence++) {
        confirm_each(rig, 1 + sequence % 2, sequence, sequence, 5000);
    }
    disk_await_rest(given->disk);
    size_t reserve = 0;
    for (size_t i = 0, size; (size = disk_find(given->disk, ".reserve", i).size); i++) {
        reserve += size;
    }
    disk_set_capacity(given->disk, disk_used(given->disk));
    uint64_t ticket = rig_publish(rig, 1, 101, reserve - 12000);
    assert_status(warren__journal_wait(rig->journal, ticket), WARREN_ERR_UNKNOWN);
    (void)warren__journal_wait(rig->journal, rig_ack(rig, 2, 1));
    for (uint64_t sequence = 3; sequence < 100; sequence += 2) {
        rig_ack(rig, 2, sequence);
    }
    rig_await_health(rig);
    assert_ok(warren__journal_outcome(rig->journal, ticket));
}

static void draining_frees_space_even_if_others_take_the_reserve(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    confirm_all(rig, 1, 1, 2000, 500);
    disk_await_rest(given->disk);
    rig_close(rig, true);
    disk_set_capacity(given->disk, disk_used(given->disk) / 2);

    rig_open(rig, given->disk);
    assert_status(warren__journal_wait(rig->journal, rig_publish(rig, 2, 2001, 10)),
                  WARREN_ERR_UNKNOWN);
    assert_int_equal(rig_count(rig, 1), 2000);
    for (uint64_t sequence = 1; sequence <= 1500; sequence++) {
        rig_ack(rig, 1, sequence);
    }
    rig_await_health(rig);
    rig_lose_power(given, 1);
    assert_int_equal(rig_count(rig, 1), 500);
    assert_int_equal(rig_count(rig, 2), 1);
}

static void a_message_too_large_for_the_disk_blocks_it_only_until_it_is_settled(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    disk_set_capacity(given->disk, 100000);
    assert_status(warren__journal_wait(rig->journal, rig_publish(rig, 1, 1, 200000)),
                  WARREN_ERR_UNKNOWN);
    assert_int_equal(rig_count(rig, 1), 1);
    rig_ack(rig, 1, 1);
    rig_await_health(rig);
    assert_int_equal(rig->references, 0);
    confirm_each(rig, 1, 2, 2, 10);
}

static void deleting_a_queue_on_a_full_disk_spares_a_move_that_is_not_stored(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    confirm_all(rig, 1, 1, 100, 500);
    disk_set_capacity(given->disk, 150000);
    warren__journal_begin(rig->journal);
    assert_true(warren__journal_remove(rig->journal, (struct place){.queue = 1, .sequence = 50}));
    assert_true(rig_put(rig, (struct place){.queue = 2, .sequence = 101}, (struct metadata){0},
                        rig_message(rig, 50, 200000)));
    warren__journal_commit(rig->journal, true);
    warren__journal_begin(rig->journal);
    assert_true(warren__journal_drop_queue(rig->journal, 1));
    warren__journal_commit(rig->journal, true);
    for (unsigned rounds = 0; disk_used(given->disk) > 25000;) {
        keep_waiting(&rounds);
    }
    rig_lose_power(given, 1);
    assert_int_equal(rig_count(rig, 1), 1);
    assert_int_equal(rig->items[0].label, 50);
}

/* ---- Short of memory ----------------------------------------------------------------------- */

static void any_allocation_may_fail_in_recovery(void **state)
{
    struct rig_state *given = *state;
    confirm(given->rig, rig_define(given->rig, "a", "first"));
    confirm_all(given->rig, 1, 1, 600, 10);
    disk_await_rest(given->disk);
    rig_ack(given->rig, 1, 2);
    confirm_each(given->rig, 1, 601, 601, 10);
    kill_process(given);
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status != WARREN_OK; nth++) {
        struct rig_state copy = copy_of(given->disk);
        counting_allocator_fail(&copy.rig->allocator, nth, true);
        status = rig_try_open(copy.rig, disk_storage(copy.disk));
        counting_allocator_fail(&copy.rig->allocator, 0, false);
        if (status != WARREN_OK) {
            assert_status(status, WARREN_ERR_NO_MEMORY);
            rig_open(copy.rig, copy.disk);
        }
        assert_int_equal(rig_count(copy.rig, 1), 600);
        discard(copy);
    }
}

/* Returns how many of the messages it put are still there. */
static size_t work_despite_failures(struct rig *rig)
{
    size_t live = 0;
    bool put[400];
    for (uint32_t i = 0; i < COUNT_OF(put); i++) {
        warren__journal_begin(rig->journal);
        put[i] = rig_put(rig, (struct place){.queue = 1, .sequence = 1 + (i ^ 1)},
                         (struct metadata){0}, rig_message(rig, i, 100));
        live += put[i];
        if (i % 4 == 0 && put[i / 4]) {
            live -= warren__journal_remove(rig->journal,
                                           (struct place){.queue = 1, .sequence = 1 + (i / 4 ^ 1)});
        }
        uint64_t ticket = warren__journal_commit(rig->journal, false);
        if (i % 100 == 99 && warren__journal_health(rig->journal) == WARREN_OK) {
            (void)warren__journal_wait(rig->journal, ticket);
            assert_true(rig_load(rig, (struct run){.queue = 1, .last = UINT64_MAX}) != WARREN_OK ||
                        rig->item_count == live);
        }
    }
    return live;
}

static void any_allocation_may_fail_at_work(void **state)
{
    (void)state;
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        struct rig_state fresh = {.rig = rig_create(), .disk = disk_create(8192)};
        rig_open(fresh.rig, fresh.disk);
        counting_allocator_fail(&fresh.rig->allocator, nth, false);
        size_t live = work_despite_failures(fresh.rig);
        failed = fresh.rig->allocator.failures > 0;
        counting_allocator_fail(&fresh.rig->allocator, 0, false);
        rig_close(fresh.rig, true);
        rig_open(fresh.rig, fresh.disk);
        rig_read_runs(fresh.rig);
        assert_int_equal(fresh.rig->item_count, live);
        discard(fresh);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_tail_torn_at_any_byte_is_dropped_and_reported),
        rig_test(damage_at_any_byte_of_a_log_takes_one_message_and_is_reported),
        rig_test(a_damaged_pack_loses_only_what_was_hit_and_is_kept),
        rig_test(no_bad_sector_takes_a_definition),
        rig_test(what_a_ruined_snapshot_knew_of_is_kept),
        rig_test(a_missing_object_is_reported),
        rig_test(a_backlog_that_stays_in_its_logs_survives_the_loss_of_an_object),
        rig_test(a_newer_format_is_refused_untouched_and_strangers_are_left_alone),
        rig_test(a_failed_sync_confirms_nothing_and_forgets_nothing),
        rig_test(a_failed_read_loses_nothing),
        rig_test(draining_one_queue_ends_a_full_disk),
        rig_test(unconfirmed_messages_do_not_take_the_room_for_reclaiming),
        rig_test(draining_frees_space_even_if_others_take_the_reserve),
        rig_test(a_message_too_large_for_the_disk_blocks_it_only_until_it_is_settled),
        rig_test(deleting_a_queue_on_a_full_disk_spares_a_move_that_is_not_stored),
        rig_test(any_allocation_may_fail_in_recovery),
        cmocka_unit_test(any_allocation_may_fail_at_work),
    };
    return cmocka_run_group_tests_name("journal faults", tests, NULL, NULL);
}
