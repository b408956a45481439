/* The journal with real messages: what it shares, what it charges, and whose load goes next. */
#include <string.h>

#include "journal_rig.h"
#include "message/message.h"

enum {
    BOUND_BYTES = 8 << 20,
    KEPT_MOST = 200
};

struct bench {
    struct counting_allocator allocator;
    warren_host host;
    struct memory memory;
    struct account accounts[2];
    struct disk *disk;
    struct journal *journal;
};

struct reading {
    struct journal_load load;
    struct carver carver;
    struct latch done;
    struct latch *gate; /* If set, the first message waits for it. */
    warren_status status;
    size_t count;
    struct message *kept[KEPT_MOST];
};

static struct payload payload_of(const void *context)
{
    const struct message *message = context;
    return (struct payload){.head = {message->head, message->head_size},
                            .body = warren__message_body(message)};
}

static void retain(void *message)
{
    warren__message_retain(message);
}

static void release(void *message)
{
    warren__message_release(message);
}

static warren_status ignore_run(void *context, const struct run *run)
{
    (void)context;
    (void)run;
    return WARREN_OK;
}

static void bench_open(struct bench *bench)
{
    assert_ok(warren__journal_open(&(struct journal_options){.host = &bench->host,
                                                             .storage = disk_storage(bench->disk),
                                                             .memory = &bench->memory,
                                                             .on_run = ignore_run,
                                                             .payload = payload_of,
                                                             .retain = retain,
                                                             .release = release},
                                   &bench->journal));
}

static void bench_restart(struct bench *bench)
{
    warren__journal_close(bench->journal, true);
    bench_open(bench);
}

static int set_up(void **state)
{
    struct bench *bench = calloc(1, sizeof *bench);
    assert_non_null(bench);
    bench->host = warren__host_with_defaults(
        &(warren_host){.allocator = counting_allocator_hooks(&bench->allocator)});
    warren__memory_init(&bench->memory, &bench->host, BOUND_BYTES);
    for (size_t i = 0; i < COUNT_OF(bench->accounts); i++) {
        bench->accounts[i].memory = &bench->memory;
        bench->accounts[i].limit = BOUND_BYTES;
    }
    bench->disk = disk_create(1 << 20);
    bench_open(bench);
    *state = bench;
    return 0;
}

static int tear_down(void **state)
{
    struct bench *bench = *state;
    disk_stall(bench->disk, 0);
    warren__journal_close(bench->journal, true);
    assert_int_equal(bench->memory.used, 0);
    warren__memory_destroy(&bench->memory);
    assert_int_equal(bench->allocator.live_blocks, 0);
    disk_destroy(bench->disk);
    free(bench);
    return 0;
}

/* Its body is the low byte of `label`, over and over. */
static struct message *make(struct bench *bench, uint64_t label, size_t size)
{
    struct carver carver = {.account = bench->accounts};
    struct message *message = warren__message_blank(&carver, MESSAGE_FIXED_BYTES, size);
    assert_non_null(message);
    warren__carver_close(&carver);
    memset(message->head, 0, MESSAGE_FIXED_BYTES);
    memset((char *)message + warren__message_body_offset(MESSAGE_FIXED_BYTES), (uint8_t)label,
           size);
    return message;
}

/* One commit, for the queues from `first` to `last`. */
static uint64_t put(struct bench *bench, uint64_t first, uint64_t last, uint64_t sequence,
                    bool transient, struct message *message)
{
    bool all = true;
    warren__journal_begin(bench->journal);
    for (uint64_t queue = first; queue <= last; queue++) {
        warren__message_retain(message);
        all &= warren__journal_put(
            bench->journal, (struct place){.queue = queue, .sequence = sequence},
            (struct metadata){.deadline_ms = NEVER, .transient = transient}, message);
    }
    uint64_t ticket = warren__journal_commit(bench->journal, true);
    assert_true(all);
    return ticket;
}

static void fan_out(struct bench *bench, uint64_t queues, uint64_t count, size_t size)
{
    for (uint64_t sequence = 1; sequence <= count; sequence++) {
        struct message *message = make(bench, sequence, size);
        assert_ok(
            warren__journal_wait(bench->journal, put(bench, 1, queues, sequence, false, message)));
        warren__message_release(message);
    }
}

static void drain(struct bench *bench, uint64_t queue, uint64_t last)
{
    warren__journal_begin(bench->journal);
    bool removed =
        warren__journal_remove_run(bench->journal, &(struct run){.queue = queue, .last = last});
    assert_ok(warren__journal_wait(bench->journal, warren__journal_commit(bench->journal, true)));
    assert_true(removed);
}

static bool on_message(struct journal_load *load, uint64_t sequence, struct metadata metadata,
                       struct payload payload)
{
    (void)metadata;
    struct reading *reading = CONTAINER_OF(load, struct reading, load);
    if (reading->gate && reading->count == 0) {
        warren__latch_await(reading->gate);
    }
    const uint8_t *body = payload.body.data;
    if (body[0] != (uint8_t)sequence || body[payload.body.size - 1] != (uint8_t)sequence) {
        return false;
    }
    if (payload.message && reading->count < KEPT_MOST) {
        warren__message_retain(payload.message);
        reading->kept[reading->count] = payload.message;
    }
    reading->count++;
    return true;
}

static void on_done(struct journal_load *load, warren_status status)
{
    struct reading *reading = CONTAINER_OF(load, struct reading, load);
    reading->status = status;
    warren__carver_close(&reading->carver);
    warren__latch_open(&reading->done);
}

/* The reading is all zero, but for what the test has set. */
static void start(struct bench *bench, struct reading *reading, uint64_t queue)
{
    reading->load.run.queue = queue;
    reading->load.run.last = reading->load.run.last ? reading->load.run.last : UINT64_MAX;
    reading->load.carver = &reading->carver;
    reading->load.on_message = on_message;
    reading->load.on_done = on_done;
    reading->carver.account = reading->carver.account ? reading->carver.account : bench->accounts;
    warren__latch_init(&reading->done);
    warren__journal_load(bench->journal, &reading->load);
}

static size_t finish(struct reading *reading)
{
    warren__latch_await(&reading->done);
    assert_ok(reading->status);
    return reading->count;
}

static void let_go(struct reading *reading)
{
    for (size_t i = 0; i < KEPT_MOST; i++) {
        if (reading->kept[i]) {
            warren__message_release(reading->kept[i]);
        }
    }
}

static size_t count_of(struct bench *bench, uint64_t queue)
{
    struct reading reading = {0};
    start(bench, &reading, queue);
    size_t count = finish(&reading);
    let_go(&reading);
    return count;
}

static void queues_that_page_a_message_at_different_times_write_it_once(void **state)
{
    struct bench *bench = *state;
    struct message *messages[300];
    for (uint64_t queue = 1; queue <= 20; queue++) {
        uint64_t ticket = 0;
        for (uint64_t i = 0; i < COUNT_OF(messages); i++) {
            messages[i] = queue == 1 ? make(bench, i, 10000) : messages[i];
            ticket = put(bench, queue, queue, i, true, messages[i]);
        }
        assert_ok(warren__journal_wait(bench->journal, ticket));
    }
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        warren__message_release(messages[i]);
    }
    disk_await_rest(bench->disk);
    assert_in_range(disk_used(bench->disk), 300 * 10000, 300 * 15000);
    drain(bench, 1, UINT64_MAX);
    disk_await_rest(bench->disk);
    assert_int_equal(count_of(bench, 20), 300);
}

static void a_message_whose_bytes_are_gone_is_written_again(void **state)
{
    struct bench *bench = *state;
    struct message *message = make(bench, 7, 300000);
    assert_ok(warren__journal_wait(bench->journal, put(bench, 1, 1, 7, true, message)));
    drain(bench, 1, 7);
    disk_await_rest(bench->disk);
    assert_true(disk_used(bench->disk) < 300000);

    /* Nor is a write that failed taken for a copy. */
    disk_fail(bench->disk, DISK_APPEND, 1, false);
    uint64_t ticket = put(bench, 2, 2, 7, true, message);
    for (unsigned rounds = 0; warren__journal_outcome(bench->journal, ticket) != WARREN_OK;) {
        keep_waiting(&rounds);
    }
    warren__message_release(message);
    disk_await_rest(bench->disk);
    assert_int_equal(count_of(bench, 2), 1);
}

static void a_wide_fanout_stays_shared_while_its_queues_drain_unevenly(void **state)
{
    struct bench *bench = *state;
    fan_out(bench, 300, 200, 20000);
    disk_await_rest(bench->disk);
    assert_true(disk_find(bench->disk, ".pack", 0).size > 0);
    assert_in_range(disk_used(bench->disk), 200 * 20000, 5 * 200 * 20000 / 2);
    bench_restart(bench);
    for (uint64_t queue = 1; queue <= 300; queue++) {
        drain(bench, queue, 100 + queue % 100);
    }
    disk_await_rest(bench->disk);
    assert_in_range(disk_used(bench->disk), 100 * 20000, 5 * 100 * 20000 / 2);
    assert_int_equal(count_of(bench, 100), 100);
    assert_int_equal(count_of(bench, 199), 1);
}

static void check_loaded_once(struct bench *bench, uint64_t count, size_t size)
{
    struct reading readings[30] = {0};
    fan_out(bench, COUNT_OF(readings), count, size);
    bench_restart(bench);
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        start(bench, &readings[i], i + 1);
        if (size < 10000) {
            assert_int_equal(finish(&readings[i]), count);
        }
    }
    for (size_t i = 0; size >= 10000 && i < COUNT_OF(readings); i++) {
        assert_int_equal(finish(&readings[i]), count);
    }
    assert_non_null(readings[0].kept[count - 1]);
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        assert_memory_equal(readings[i].kept, readings[0].kept, sizeof readings[0].kept);
        let_go(&readings[i]);
    }
}

static void queues_that_load_small_messages_share_them(void **state)
{
    check_loaded_once(*state, KEPT_MOST, 1000);
}

static void queues_that_load_a_large_message_at_once_need_room_for_one(void **state)
{
    struct bench *bench = *state;
    check_loaded_once(bench, 1, 4 << 20);
    assert_true(bench->allocator.peak_bytes < 5 << 20);
}

static void the_index_is_charged_and_gives_its_memory_back(void **state)
{
    struct bench *bench = *state;
    fan_out(bench, 1000, 10, 8);
    assert_true(bench->memory.used > bench->accounts[0].used + 200000);
    for (uint64_t queue = 1; queue <= 1000; queue++) {
        drain(bench, queue, UINT64_MAX);
    }
    for (unsigned rounds = 0; bench->memory.used > 0;) {
        keep_waiting(&rounds);
    }
}

static void a_load_reads_only_what_it_picks(void **state)
{
    struct bench *bench = *state;
    fan_out(bench, 1, 100, 50000);
    disk_await_rest(bench->disk);
    uint64_t before = disk_bytes_read(bench->disk);
    struct reading reading = {.load = {.run.first = 10, .only = 1 | UINT64_C(1) << 63}};
    start(bench, &reading, 1);
    assert_int_equal(finish(&reading), 2);
    assert_in_range(disk_bytes_read(bench->disk) - before, 2 * 50000, 3 * 50000);
}

static void one_owners_stuck_loads_hold_up_no_other(void **state)
{
    struct bench *bench = *state;
    fan_out(bench, 21, 1, 10);
    struct latch gates[20];
    struct reading stuck[20] = {0};
    for (size_t i = 0; i < COUNT_OF(stuck); i++) {
        warren__latch_init(&gates[i]);
        stuck[i].gate = &gates[i];
        start(bench, &stuck[i], i + 1);
    }
    struct reading other = {.carver.account = &bench->accounts[1]};
    start(bench, &other, 21);
    assert_int_equal(finish(&other), 1);
    let_go(&other);
    for (size_t i = 0; i < COUNT_OF(stuck); i++) {
        warren__latch_open(&gates[i]);
    }
    for (size_t i = 0; i < COUNT_OF(stuck); i++) {
        assert_int_equal(finish(&stuck[i]), 1);
        let_go(&stuck[i]);
    }
}

#define bench_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(queues_that_page_a_message_at_different_times_write_it_once),
        bench_test(a_message_whose_bytes_are_gone_is_written_again),
        bench_test(a_wide_fanout_stays_shared_while_its_queues_drain_unevenly),
        bench_test(queues_that_load_small_messages_share_them),
        bench_test(queues_that_load_a_large_message_at_once_need_room_for_one),
        bench_test(the_index_is_charged_and_gives_its_memory_back),
        bench_test(a_load_reads_only_what_it_picks),
        bench_test(one_owners_stuck_loads_hold_up_no_other),
    };
    return cmocka_run_group_tests_name("journal sharing", tests, NULL, NULL);
}
