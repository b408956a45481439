/* A job that crashes its host dies at the delivery limit, and no other does. */
#include "broker_rig.h"
#include "journal_rig.h"

enum {
    LIMIT = 3,
    BATCH = 10
};

static int start(void **state)
{
    struct site *site = site_create(disk_create(262144));
    site->memory_limit_bytes = 1 << 20;
    site->transient = true;
    site_open(site);
    *state = site;
    return 0;
}

static int finish(void **state)
{
    site_destroy(*state);
    return 0;
}

static void fill(struct site *site, bool quorum, unsigned jobs)
{
    site->transient = false;
    site_declare(site, (warren_queue_options){.name = "dead"});
    site_declare(site, (warren_queue_options){.name = "jobs",
                                              .quorum = quorum,
                                              .delivery_limit = LIMIT,
                                              .dead_letter_exchange = "",
                                              .dead_letter_routing_key = "dead"});
    site_publish(site, "jobs", 1, jobs);
}

static warren_consumer *consume(struct site *site, warren_consumer_options options)
{
    warren_consumer *consumer;
    options.queue = "jobs";
    assert_ok(warren_consumer_open(site->channel, &options, &consumer));
    return consumer;
}

/*
 * Takes `batch` jobs at a time, and loses power the moment that it starts on `poison`. All the
 * others must get done, and only that one die, within the limit and the two crashes that may go
 * uncounted.
 */
static void work_through(struct site *site, warren_consumer_options options, size_t batch,
                         unsigned poison, unsigned jobs, uint32_t most_innocent_count)
{
    unsigned crashes = 0;
    warren_consumer *consumer = consume(site, options);
    for (unsigned done = 0; done < jobs;) {
        warren_delivery *taken[BATCH];
        size_t count;
        assert_ok(warren_consumer_next_batch(consumer, 20000, taken, batch, &count));
        for (size_t at = 0; at < count; at++) {
            done = number_in(warren_delivery_body(taken[at]));
            if (done == poison) {
                assert_in_range(warren_delivery_count(taken[at]), 0, LIMIT);
                assert_in_range(++crashes, 1, LIMIT + 3);
                site_lose_power(site, crashes);
                consumer = consume(site, options);
                break;
            }
            assert_in_range(warren_delivery_count(taken[at]), 0, most_innocent_count);
            assert_ok(warren_delivery_ack(taken[at]));
        }
    }
    assert_in_range(crashes, LIMIT + 1, LIMIT + 3);
    site_await_ready(site, "dead", 1);
    site_expect(site, "dead", poison, poison);
    assert_int_equal(site_report(site, "jobs").counters.dead_lettered[WARREN_REASON_DELIVERY_LIMIT],
                     1);
}

static void the_jobs_behind_it_are_never_counted(void **state)
{
    fill(*state, true, 20);
    work_through(*state, (warren_consumer_options){0}, 1, 1, 20, 0);
}

static void jobs_that_were_only_set_aside_are_never_counted(void **state)
{
    fill(*state, false, 20);
    work_through(*state, (warren_consumer_options){.push = true}, 1, 1, 20, 0);
}

static void jobs_of_the_same_batch_are_counted_once_at_most(void **state)
{
    fill(*state, false, 30);
    work_through(*state, (warren_consumer_options){.push = true}, BATCH, 5, 30, 1);
}

static void it_is_found_deep_in_a_backlog(void **state)
{
    fill(*state, false, 1000);
    work_through(*state, (warren_consumer_options){0}, 1, 900, 1000, 1);
}

static void a_job_with_auto_ack_stops_coming_back(void **state)
{
    struct site *site = *state;
    fill(site, true, 2);
    site_lose_power(site, 1);
    for (unsigned number = 1; number <= 2; number++) {
        warren_delivery *delivery;
        assert_ok(warren_queue_get(site->channel, "jobs", true, &delivery, NULL));
        assert_int_equal(number_in(warren_delivery_body(delivery)), number);
        site_lose_power(site, number);
    }
}

static void a_worker_that_settles_only_at_the_end_is_not_kept_waiting_for_ever(void **state)
{
    struct site *site = *state;
    fill(site, true, BATCH);
    for (unsigned count = 0; count < BATCH; count++) {
        warren_delivery_release(site_take(site, "jobs"));
    }
    site_declare(site, (warren_queue_options){.name = "synced"});
    site_lose_power(site, 1);
    warren_consumer *consumer = consume(site, (warren_consumer_options){0});
    for (unsigned number = 1; number <= BATCH; number++) {
        warren_delivery *delivery;
        if (number == 2) {
            assert_status(warren_consumer_next(consumer, 0, &delivery), WARREN_ERR_TIMEOUT);
            site_advance(site, 300);
        }
        assert_ok(warren_consumer_next(consumer, 20000, &delivery));
        assert_int_equal(warren_delivery_count(delivery), 1);
        warren_delivery_release(delivery);
    }
}

/* Leaves a suspect in each of "jobs" and "other". */
static void crash_with_two_in_hand(struct site *site)
{
    fill(site, true, 1);
    site_declare(site, (warren_queue_options){.name = "other", .delivery_limit = LIMIT});
    site_publish(site, "other", 1, 1);
    warren_delivery_release(site_take(site, "jobs"));
    warren_delivery_release(site_take(site, "other"));
    site_declare(site, (warren_queue_options){.name = "synced"});
    site_lose_power(site, 1);
}

/* Has the first consumer take its suspect, and opens one of "other" on `channel`. */
static warren_consumer *begin_trial(struct site *site, warren_channel *channel, bool push,
                                    warren_delivery **out_suspect)
{
    assert_ok(
        warren_consumer_next(consume(site, (warren_consumer_options){0}), 20000, out_suspect));
    site_await_ready(site, "other", 1);
    warren_consumer *other;
    assert_ok(warren_consumer_open(
        channel, &(warren_consumer_options){.queue = "other", .push = push}, &other));
    return other;
}

static void finish_job(warren_consumer *consumer, uint32_t count)
{
    warren_delivery *delivery;
    assert_ok(warren_consumer_next(consumer, 20000, &delivery));
    assert_int_equal(warren_delivery_count(delivery), count);
    assert_ok(warren_delivery_ack(delivery));
}

static void a_job_of_another_queue_is_counted_once(void **state)
{
    struct site *site = *state;
    crash_with_two_in_hand(site);
    for (unsigned crash = 0; crash < LIMIT; crash++) {
        warren_delivery *poison;
        warren_delivery *innocent;
        warren_consumer *other = begin_trial(site, site->channel, crash % 2, &poison);
        assert_status(warren_consumer_next(other, 50, &innocent), WARREN_ERR_TIMEOUT);
        site_lose_power(site, crash);
    }
    warren_consumer *other;
    assert_ok(
        warren_consumer_open(site->channel, &(warren_consumer_options){.queue = "other"}, &other));
    finish_job(other, 1);
}

static void another_queue_goes_on_when_the_suspect_is_settled(void **state)
{
    struct site *site = *state;
    crash_with_two_in_hand(site);
    warren_delivery *suspect;
    warren_consumer *other = begin_trial(site, site->channel, true, &suspect);
    assert_ok(warren_delivery_ack(suspect));
    site_advance(site, 20);
    finish_job(other, 1);
}

static void another_queue_goes_on_when_the_suspect_takes_too_long(void **state)
{
    struct site *site = *state;
    crash_with_two_in_hand(site);
    warren_delivery *suspect;
    warren_consumer *other = begin_trial(site, site->channel, true, &suspect);
    site_advance(site, 300);
    site_advance(site, 20);
    finish_job(other, 1);
}

static void another_queue_goes_on_when_the_suspects_queue_is_deleted(void **state)
{
    struct site *site = *state;
    crash_with_two_in_hand(site);
    warren_delivery *suspect;
    warren_consumer *other = begin_trial(site, site->channel, true, &suspect);
    assert_ok(warren_queue_delete(site->channel, "jobs", 0, NULL));
    site_advance(site, 20);
    finish_job(other, 1);
}

static void a_remote_client_waits_for_no_other_queue(void **state)
{
    struct site *site = *state;
    crash_with_two_in_hand(site);
    warren_connection *connection;
    warren_channel *channel;
    assert_ok(warren_connection_open(
        site->broker, &(warren_connection_options){.protocol = "AMQP 0-9-1"}, &connection));
    assert_ok(warren_channel_open(site->broker, &(warren_channel_options){.connection = connection},
                                  &channel));
    warren_delivery *suspect;
    finish_job(begin_trial(site, channel, true, &suspect), 1);
}

static void a_clean_restart_counts_a_held_delivery_once(void **state)
{
    struct site *site = *state;
    fill(site, true, 2);
    warren_delivery_release(site_take(site, "jobs"));
    site_restart(site);
    assert_int_equal(site_receive(site, "jobs").deliveries, 1);
    assert_int_equal(site_receive(site, "jobs").deliveries, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_jobs_behind_it_are_never_counted, start, finish),
        cmocka_unit_test_setup_teardown(jobs_that_were_only_set_aside_are_never_counted, start,
                                        finish),
        cmocka_unit_test_setup_teardown(jobs_of_the_same_batch_are_counted_once_at_most, start,
                                        finish),
        cmocka_unit_test_setup_teardown(it_is_found_deep_in_a_backlog, start, finish),
        cmocka_unit_test_setup_teardown(a_job_with_auto_ack_stops_coming_back, start, finish),
        cmocka_unit_test_setup_teardown(
            a_worker_that_settles_only_at_the_end_is_not_kept_waiting_for_ever, start, finish),
        cmocka_unit_test_setup_teardown(a_job_of_another_queue_is_counted_once, start, finish),
        cmocka_unit_test_setup_teardown(another_queue_goes_on_when_the_suspect_is_settled, start,
                                        finish),
        cmocka_unit_test_setup_teardown(another_queue_goes_on_when_the_suspect_takes_too_long,
                                        start, finish),
        cmocka_unit_test_setup_teardown(another_queue_goes_on_when_the_suspects_queue_is_deleted,
                                        start, finish),
        cmocka_unit_test_setup_teardown(a_remote_client_waits_for_no_other_queue, start, finish),
        cmocka_unit_test_setup_teardown(a_clean_restart_counts_a_held_delivery_once, start, finish),
    };
    return cmocka_run_group_tests_name("poison", tests, NULL, NULL);
}
