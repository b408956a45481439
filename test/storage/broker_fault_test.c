/* A broker, through the public API, on storage that crashes, fills up, fails and rots. */
#include <string.h>

#include "broker_rig.h"
#include "journal_rig.h"

static int start(void **state)
{
    struct site *site = site_create(disk_create(65536));
    site->body_size = 500;
    site_open(site);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    *state = site;
    return 0;
}

static int finish(void **state)
{
    site_destroy(*state);
    return 0;
}

static warren_status send_job(struct site *site, unsigned number)
{
    return site_send(site, site->channel, (warren_message){.routing_key = "jobs"}, number);
}

static void await_recovery(struct site *site)
{
    for (unsigned rounds = 0; site_inspect(site).storage_failing;) {
        keep_waiting(&rounds);
    }
}

static void a_full_disk_refuses_publishes_until_consumers_free_it(void **state)
{
    struct site *site = *state;
    disk_set_capacity(site->disk, 600000);
    unsigned number = 1;
    warren_status status;
    while ((status = send_job(site, number)) != WARREN_ERR_STORAGE) {
        assert_true(status == WARREN_OK || status == WARREN_ERR_UNKNOWN);
        number++;
    }
    assert_contains(warren_channel_error(site->channel), "full");
    assert_true(number > 600);
    assert_int_equal(site_report(site, "jobs").ready, number - 1);

    site_expect(site, "jobs", 1, number / 2);
    await_recovery(site);
    assert_ok(send_job(site, number));
    site_lose_power(site, 1);
    site_expect(site, "jobs", number / 2 + 1, number);
}

static void a_broker_opens_on_a_full_disk_and_a_deletion_frees_it(void **state)
{
    struct site *site = *state;
    site_publish(site, "jobs", 1, 2000);
    site_close(site);
    disk_set_capacity(site->disk, disk_used(site->disk) / 2);
    site_open(site);
    site_expect(site, "jobs", 1, 10);
    for (unsigned rounds = 0; !site_inspect(site).storage_failing;) {
        keep_waiting(&rounds);
    }
    warren_status status = warren_queue_delete(site->channel, "jobs", 0, NULL);
    assert_true(status == WARREN_OK || status == WARREN_ERR_UNKNOWN);
    await_recovery(site);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    assert_ok(send_job(site, 1));
}

static void a_failed_sync_is_never_confirmed_and_service_resumes(void **state)
{
    struct site *site = *state;
    struct confirms confirms = {0};
    warren_channel *channel = site_confirming_channel(site, &confirms);
    assert_ok(send_job(site, 1));
    disk_await_rest(site->disk);
    disk_fail(site->disk, DISK_SYNC, 1, true);
    assert_status(
        site_send(site, channel, (warren_message){.routing_key = "jobs", .confirm_id = 1}, 2),
        WARREN_PENDING);
    while (confirms.unknown == 0) {
        assert_true(dispatch_works(channel, 60000));
    }
    assert_status(send_job(site, 9), WARREN_ERR_STORAGE);
    assert_status(warren_queue_declare(
                      site->channel, &(warren_queue_options){.name = "new", .durable = true}, NULL),
                  WARREN_ERR_STORAGE);
    site->transient = true;
    assert_ok(send_job(site, 9));
    site->transient = false;

    disk_fail(site->disk, 0, 0, false);
    await_recovery(site);
    assert_ok(send_job(site, 3));
    assert_int_equal(confirms.stored, 0);
    site_lose_power(site, 1);
    site_expect(site, "jobs", 1, 3);
    assert_null(site_take(site, "jobs"));
}

static void a_commit_that_falls_short_still_waits_for_its_sync(void **state)
{
    struct site *site = *state;
    assert_ok(warren_queue_declare(site->channel, &(warren_queue_options){.name = "gone"}, NULL));
    assert_ok(warren_transaction_select(site->channel));
    assert_ok(warren_publish(site->channel, &(warren_message){.routing_key = "gone"}));
    assert_ok(send_job(site, 1));
    assert_ok(warren_queue_delete(site->channel, "gone", 0, NULL));
    disk_await_rest(site->disk);
    disk_fail(site->disk, DISK_SYNC, 1, true);
    assert_status(warren_transaction_commit(site->channel), WARREN_ERR_UNKNOWN);
    disk_fail(site->disk, 0, 0, false);
}

static void a_corrupt_message_is_counted_and_never_delivered(void **state)
{
    struct site *site = *state;
    site_publish(site, "jobs", 1, 20);
    site_close(site);
    struct disk_entry hit = disk_search(site->disk, ".log", "#00000010");
    disk_corrupt(site->disk, hit.name, hit.size + 100, 1);
    site_open(site);
    site_expect(site, "jobs", 1, 9);
    site_expect(site, "jobs", 11, 20);
    assert_null(site_take(site, "jobs"));
    assert_true(log_catcher_saw(&site->log, "corrupt"));
    /* The journal's thread counts the loss after it has woken the reader. */
    warren_queue_report report = site_report(site, "jobs");
    for (unsigned rounds = 0; !report.counters.dropped[WARREN_REASON_CORRUPT];) {
        keep_waiting(&rounds);
        report = site_report(site, "jobs");
    }
    assert_int_equal(report.counters.dropped[WARREN_REASON_CORRUPT], 1);
    assert_true(report.ready == 0 && report.ready_bytes == 0);
}

static void a_read_that_fails_is_tried_again(void **state)
{
    struct site *site = *state;
    site_publish(site, "jobs", 1, 20);
    site_restart(site);
    disk_fail(site->disk, DISK_READ, 1, false);
    warren_consumer *consumer;
    warren_delivery *delivery;
    assert_ok(warren_consumer_open(site->channel, &(warren_consumer_options){.queue = "jobs"},
                                   &consumer));
    for (unsigned rounds = 0; warren_consumer_next(consumer, 0, &delivery) != WARREN_OK;) {
        keep_waiting(&rounds);
        site_advance(site, 100);
    }
    assert_int_equal(number_in(warren_delivery_body(delivery)), 1);
    assert_int_equal(disk_failures(site->disk), 1);
}

/* ---- A crash at every point ---------------------------------------------------------------- */

/*
 * Each job is published, and then ends in one of three ways: it is acknowledged, it is rejected
 * into "dead", or a transaction acknowledges it and publishes it to both "left" and "right".
 */
enum {
    JOBS = 260,
    MAX_IMAGES = 2048
};

enum whereabouts {
    IN_JOBS = 1,
    IN_DEAD = 2,
    IN_LEFT = 4,
    IN_RIGHT = 8
};

static const char *const queue_names[] = {"jobs", "dead", "left", "right"};
static const unsigned endings[] = {0, IN_DEAD, IN_LEFT | IN_RIGHT};

struct progress {
    unsigned sent;
    unsigned confirmed;
    unsigned taken;
    unsigned finished;
};

struct witness {
    struct site *site;
    struct generator generator;
    atomic_uint sent;
    atomic_uint confirmed;
    atomic_uint taken;
    atomic_uint finished;
    struct disk *disks[MAX_IMAGES];
    struct progress progress[MAX_IMAGES];
    size_t count;
};

static void witness_crash(void *context)
{
    struct witness *witness = context;
    if (witness->count < MAX_IMAGES) {
        witness->disks[witness->count] =
            disk_after_power_loss(witness->site->disk, &witness->generator);
        witness->progress[witness->count++] =
            (struct progress){witness->sent, witness->confirmed, witness->taken, witness->finished};
    }
}

static void finish_job(struct witness *witness, warren_channel *transactional)
{
    struct site *site = witness->site;
    unsigned number = ++witness->taken;
    bool commits = endings[number % 3] & IN_LEFT;
    warren_delivery *delivery;
    assert_ok(
        warren_queue_get(commits ? transactional : site->channel, "jobs", false, &delivery, NULL));
    assert_int_equal(number_in(warren_delivery_body(delivery)), number);
    assert_ok(endings[number % 3] == IN_DEAD ? warren_delivery_reject(delivery)
                                             : warren_delivery_ack(delivery));
    if (commits) {
        assert_ok(site_send(site, transactional, (warren_message){.routing_key = "left"}, number));
        assert_ok(site_send(site, transactional, (warren_message){.routing_key = "right"}, number));
        assert_ok(warren_transaction_commit(transactional));
        witness->finished = number;
    }
}

static void check_whereabouts(struct site *site, struct progress progress)
{
    unsigned found[JOBS + 1] = {0};
    for (size_t q = 0; q < COUNT_OF(queue_names); q++) {
        unsigned previous = 0;
        for (warren_delivery *delivery; (delivery = site_take(site, queue_names[q]));) {
            unsigned number = number_in(warren_delivery_body(delivery));
            assert_in_range(number, previous + 1, progress.sent);
            assert_true(q > 0 || number > progress.taken || warren_delivery_redelivered(delivery));
            found[number] |= 1U << q;
            previous = number;
        }
    }
    for (unsigned number = 1; number <= progress.sent; number++) {
        bool waits = found[number] == IN_JOBS && number > progress.finished;
        bool ended = found[number] == endings[number % 3] && number <= progress.taken;
        bool never_stored = found[number] == 0 && number > progress.confirmed;
        if (!waits && !ended && !never_stored) {
            fail_msg("job %u is in the set of queues %u", number, found[number]);
        }
    }
}

static void crash_everywhere(bool lazy)
{
    struct witness *witness = calloc(1, sizeof *witness);
    assert_non_null(witness);
    struct site *site = witness->site = site_create(disk_create(4096));
    witness->generator = generator_seeded(lazy);
    site->lazy = lazy;
    site_open(site);
    for (size_t q = 0; q < COUNT_OF(queue_names); q++) {
        site_declare(site, (warren_queue_options){.name = queue_names[q],
                                                  .dead_letter_exchange = "",
                                                  .dead_letter_routing_key = "dead"});
    }
    warren_channel *transactional;
    assert_ok(warren_channel_open(site->broker, NULL, &transactional));
    assert_ok(warren_transaction_select(transactional));
    disk_observe(site->disk, witness_crash, witness);
    for (unsigned last = 20; last <= JOBS; last += 20) {
        witness->sent = last;
        site_publish(site, "jobs", last - 19, last);
        witness->confirmed = last;
        while (witness->taken < last * 2 / 5) {
            finish_job(witness, transactional);
        }
    }
    site_destroy(site);

    assert_in_range(witness->count, 100, MAX_IMAGES - 1);
    for (size_t i = 0; i < witness->count; i++) {
        site = site_create(witness->disks[i]);
        site_open(site);
        if (i % 2) {
            site_lose_power(site, i);
        }
        check_whereabouts(site, witness->progress[i]);
        assert_false(log_catcher_saw(&site->log, "corrupt"));
        site_destroy(site);
    }
    free(witness);
}

static void transactions_and_dead_letters_are_whole_wherever_a_crash_falls(void **state)
{
    (void)state;
    crash_everywhere(false);
    crash_everywhere(true);
}

#define with_a_queue(test) cmocka_unit_test_setup_teardown(test, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_a_queue(a_full_disk_refuses_publishes_until_consumers_free_it),
        with_a_queue(a_broker_opens_on_a_full_disk_and_a_deletion_frees_it),
        with_a_queue(a_failed_sync_is_never_confirmed_and_service_resumes),
        with_a_queue(a_commit_that_falls_short_still_waits_for_its_sync),
        with_a_queue(a_corrupt_message_is_counted_and_never_delivered),
        with_a_queue(a_read_that_fails_is_tried_again),
        cmocka_unit_test(transactions_and_dead_letters_are_whole_wherever_a_crash_falls),
    };
    return cmocka_run_group_tests_name("storage faults", tests, NULL, NULL);
}
