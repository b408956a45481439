/* The journal with little memory, or none. */
#include "journal_rig.h"

enum {
    BUDGET_BYTES = 128 * 1024 /* Of a bound of 1 MiB. */
};

static struct backlog_case {
    const char *rule;
    uint64_t queues, count;
    size_t body_size;
    size_t most_bytes;
} cases[] = {
    {"many small messages fit the budget", 1, 300000, 16, 3 * BUDGET_BYTES / 2},
    {"a longer backlog gets larger extents", 1, 2000000, 16, 3 * BUDGET_BYTES},
    {"large messages fit the budget", 1, 200, 200000, 3 * BUDGET_BYTES / 2},
    {"queues that take turns fit the budget", 20, 100000, 200, 2 * BUDGET_BYTES},
};

static void keep_pace(const struct rig *rig)
{
    assert_ok(warren__journal_wait(rig->journal, warren__journal_congestion(rig->journal)));
}

static void check_backlog(void **state)
{
    const struct backlog_case *row = *state;
    struct rig_state given = {.rig = rig_create(), .disk = disk_create(0)};
    struct rig *rig = given.rig;
    rig->budget_bytes = BUDGET_BYTES;
    rig_open(rig, given.disk);
    uint64_t ticket = 0;
    for (uint64_t sequence = 1; sequence <= row->count; sequence++) {
        ticket = rig_publish(rig, 1 + sequence % row->queues, sequence, row->body_size);
        keep_pace(rig);
    }
    assert_ok(warren__journal_wait(rig->journal, ticket));
    assert_in_range(rig->allocator.peak_bytes, 0, row->most_bytes);
    rig_lose_power(&given, 1);
    if (row->body_size < BUDGET_BYTES) {
        assert_int_equal(rig_count(rig, 1), row->count / row->queues);
    }
    for (uint64_t sequence = 1; sequence <= row->count; sequence++) {
        rig_ack(rig, 1 + sequence % row->queues, sequence);
        keep_pace(rig);
    }
    assert_int_equal(rig_count(rig, 1), 0);
    for (unsigned rounds = 0; rig->allocator.live_bytes > BUDGET_BYTES / 4;) {
        keep_waiting(&rounds);
    }
    /* Replaying a log takes more, and how much depends on when the last snapshot was. */
    assert_in_range(rig->allocator.peak_bytes, 0, row->most_bytes + 3 * (size_t)BUDGET_BYTES);
    rig_destroy(rig);
    disk_destroy(given.disk);
}

static void a_small_load_from_a_long_backlog_reads_little(void **state)
{
    struct rig_state *given = *state;
    for (uint64_t sequence = 1; sequence <= 30000; sequence++) {
        rig_publish(given->rig, 1, sequence, 20);
    }
    rig_close(given->rig, true);
    rig_open(given->rig, given->disk);
    disk_await_rest(given->disk);
    uint64_t before = disk_bytes_read(given->disk);
    assert_ok(rig_load(given->rig, (struct run){.queue = 1, .first = 15000, .last = 15009}));
    assert_int_equal(given->rig->item_count, 10);
    assert_true(disk_bytes_read(given->disk) - before < 80000);
}

static void removals_are_recorded_when_there_is_no_memory(void **state)
{
    struct rig_state *given = *state;
    struct rig *rig = given->rig;
    for (uint64_t sequence = 1; sequence <= 5000; sequence++) {
        rig_publish(rig, 1, sequence, 20);
    }
    rig_close(rig, true);
    rig_open(rig, given->disk);
    disk_await_rest(given->disk);
    counting_allocator_fail(&rig->allocator, 1, true);
    for (uint64_t sequence = 1; sequence < 5000; sequence++) {
        rig_ack(rig, 1, sequence);
    }
    counting_allocator_fail(&rig->allocator, 0, false);
    rig_close(rig, true);
    rig_open(rig, given->disk);
    assert_int_equal(rig_count(rig, 1), 1);
}

/* How many removals a journal whose disk has stalled takes before it asks for a pause. */
static uint64_t removals_until_congested(size_t budget_bytes)
{
    struct rig *rig = rig_create();
    struct disk *disk = disk_create(0);
    rig->budget_bytes = budget_bytes;
    rig_open(rig, disk);
    disk_stall(disk, DISK_SYNC);
    rig_publish(rig, 1, 1, 1);
    disk_await_stalled(disk);
    uint64_t count = 0;
    while (warren__journal_congestion(rig->journal) == 0) {
        assert_true(count < budget_bytes);
        rig_ack(rig, 1, ++count);
    }
    assert_in_range(rig->allocator.peak_bytes, 0, budget_bytes);
    disk_stall(disk, 0);
    rig_destroy(rig);
    disk_destroy(disk);
    return count;
}

static void removals_cause_congestion_in_proportion_to_the_budget(void **state)
{
    (void)state;
    uint64_t few = removals_until_congested(BUDGET_BYTES);
    assert_in_range(removals_until_congested((size_t)8 * BUDGET_BYTES), 7 * few, 9 * few);
}

static void a_load_does_not_wait_for_the_sync_of_another_queue(void **state)
{
    struct rig_state *given = *state;
    for (uint64_t sequence = 1; sequence <= 1000; sequence++) {
        rig_publish(given->rig, 1, sequence, 20);
    }
    rig_close(given->rig, true);
    rig_open(given->rig, given->disk);
    disk_await_rest(given->disk);
    disk_stall(given->disk, DISK_SYNC);
    rig_publish(given->rig, 2, 2000, 20);
    disk_await_stalled(given->disk);
    assert_int_equal(rig_count(given->rig, 1), 1000);
    disk_stall(given->disk, 0);
}

int main(void)
{
    struct CMUnitTest tests[4 + COUNT_OF(cases)] = {
        rig_test(a_small_load_from_a_long_backlog_reads_little),
        rig_test(removals_are_recorded_when_there_is_no_memory),
        rig_test(a_load_does_not_wait_for_the_sync_of_another_queue),
        cmocka_unit_test(removals_cause_congestion_in_proportion_to_the_budget),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[4 + i] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_backlog, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("journal budget", tests, NULL, NULL);
}
