/* Workers finish, and what one client holds stops no other. */
#include <pthread.h>

#include "cases.h"

enum {
    JOB_BYTES = 4000,
    ROUNDS = 20
};

/* With storage, so many fill the bound three times. */
static uint32_t backlog_of(const struct site *site, size_t size)
{
    return (uint32_t)(3 * site->bound / size);
}

static void expect_in_order(struct site *site, const char *queue, uint32_t count)
{
    struct client *reader = client_open(site, C_NEXT);
    client_consume(reader, queue, 0, false);
    client_drain(reader, count);
    CHECK_EQUAL(site_count(site, queue), 0);
}

/* ---- Workers ------------------------------------------------------------------------------- */

enum habit {
    CONFIRMS,
    DOES_NOT_WAIT,
    COMMITS
};

static void work_off_backlog(struct site *site, enum way way, enum habit habit, size_t result_size)
{
    DECLARE(site, .name = "jobs");
    DECLARE(site, .name = "results");
    struct client *worker = client_open(site, way);
    if (habit != DOES_NOT_WAIT) {
        (habit == CONFIRMS ? client_use_confirms : client_select)(worker);
    }
    site_start(site);
    uint32_t jobs = site_fill(site, TO("jobs"), backlog_of(site, JOB_BYTES), JOB_BYTES);
    client_consume(worker, "jobs", 0, false);
    for (uint32_t job = 0; job < jobs; job++) {
        uint64_t tag = client_expect(worker, job, false);
        client_publish(worker, TO("results"), job, result_size);
        if (habit == CONFIRMS) {
            client_sync(worker);
        }
        client_settle(worker, tag, WARREN_ACK);
        if (habit == COMMITS) {
            client_commit(worker);
        }
    }
    client_sync(worker);
    site_await_count(site, "jobs", 0);
    expect_in_order(site, "results", jobs);
}

static void worker_confirms_a_result_and_then_acks(struct site *site, enum way way)
{
    work_off_backlog(site, way, CONFIRMS, 100);
}

static void worker_needs_no_confirms(struct site *site, enum way way)
{
    work_off_backlog(site, way, DOES_NOT_WAIT, 100);
}

static void worker_publishes_as_much_as_it_frees(struct site *site, enum way way)
{
    work_off_backlog(site, way, CONFIRMS, JOB_BYTES - 100);
}

static void worker_commits_each_job(struct site *site, enum way way)
{
    work_off_backlog(site, way, COMMITS, JOB_BYTES / 2);
}

static void worker_takes_all_before_it_answers(struct site *site, enum way way)
{
    DECLARE(site, .name = "jobs");
    DECLARE(site, .name = "results");
    struct client *worker = client_open(site, way);
    site_start(site);
    uint32_t jobs = site_fill(site, TO("jobs"), backlog_of(site, JOB_BYTES), JOB_BYTES);
    client_consume(worker, "jobs", 0, false);
    for (uint32_t done = 0, taken = 0; done < jobs;) {
        client_expect(worker, taken++, false);
        for (struct received job; client_poll(worker, &job);) {
            CHECK_EQUAL(job.number, taken++);
        }
        for (; done < taken; done++) {
            client_publish(worker, TO("results"), done, 100);
            client_settle(worker, done + 1, WARREN_ACK);
        }
    }
    client_sync(worker);
    expect_in_order(site, "results", jobs);
}

static void batch_job_acks_once_at_the_end(struct site *site, enum way way)
{
    DECLARE(site, .name = "jobs");
    struct client *worker = client_open(site, way);
    site_start(site);
    uint32_t jobs = site_fill(site, TO("jobs"), backlog_of(site, JOB_BYTES), JOB_BYTES);
    client_consume(worker, "jobs", 0, false);
    for (uint32_t job = 0; job < jobs; job++) {
        client_expect(worker, job, false);
    }
    client_settle_up_to(worker, jobs, WARREN_ACK);
    client_sync(worker);
    site_await_count(site, "jobs", 0);
}

struct crew_member {
    pthread_t thread;
    struct client *client;
    atomic_uint *jobs_left;
};

static void *work_in_crew(void *context)
{
    struct crew_member *member = context;
    for (struct received job; *member->jobs_left > 0;) {
        if (client_poll(member->client, &job)) {
            client_publish(member->client, TO("results"), job.number, job.size - 100);
            client_sync(member->client);
            client_settle(member->client, job.tag, WARREN_ACK);
            client_sync(member->client);
            --*member->jobs_left;
        }
    }
    return NULL;
}

/* One job for each of them is more than the bound. */
static void forty_workers_share_large_jobs(struct site *site, enum way way)
{
    struct crew_member crew[40];
    atomic_uint jobs_left;
    DECLARE(site, .name = "jobs");
    DECLARE(site, .name = "results");
    for (size_t i = 0; i < COUNT_OF(crew); i++) {
        crew[i] = (struct crew_member){.client = client_open(site, way), .jobs_left = &jobs_left};
        client_use_confirms(crew[i].client);
        client_consume(crew[i].client, "jobs", 1, false);
        client_sync(crew[i].client);
    }
    site_start(site);
    uint32_t jobs = site_fill(site, TO("jobs"), 100, site->bound / 32);
    jobs_left = jobs;
    for (size_t i = 0; i < COUNT_OF(crew); i++) {
        CHECK(pthread_create(&crew[i].thread, NULL, work_in_crew, &crew[i]) == 0);
    }
    site_await_count(site, "jobs", 0);
    for (size_t i = 0; i < COUNT_OF(crew); i++) {
        pthread_join(crew[i].thread, NULL);
    }
    CHECK_EQUAL(site_count(site, "results"), jobs);
}

/* ---- Order --------------------------------------------------------------------------------- */

/* Leaves a worker with 100 small jobs, whose results and acks it is about to send. */
static struct client *answer_small_jobs(struct site *site, enum way way, size_t result_size)
{
    struct client *worker = client_open(site, way);
    client_consume(worker, "jobs", 100, false);
    for (uint32_t job = 0; job < 100; job++) {
        client_expect(worker, job, false);
    }
    for (uint32_t job = 0; job < 100; job++) {
        client_publish(worker, TO("results"), job, result_size);
        client_settle(worker, job + 1, WARREN_ACK);
    }
    return worker;
}

static void watch_jobs_become_results(struct site *site, struct client *worker)
{
    for (unsigned i = 0; i < 30; i++) {
        client_send(worker);
        uint64_t jobs = site_count(site, "jobs");
        CHECK(jobs + site_count(site, "results") >= 100);
        nap();
    }
}

static void acks_never_pass_results_that_wait(struct site *site, enum way way)
{
    DECLARE(site, .name = "jobs");
    DECLARE(site, .name = "results");
    CHECK_EQUAL(site_fill(site, TO("jobs"), 100, 8), 100);
    watch_jobs_become_results(site, answer_small_jobs(site, way, site->bound / 50));
    CHECK(site_count(site, "jobs") > 0);
}

static void restart_beside_a_hoard(struct site *site, enum way way, unsigned stalled_calls)
{
    DECLARE(site, .name = "jobs");
    DECLARE(site, .name = "results");
    site_fill(site, TO("jobs"), 100, 8);
    struct client *worker = answer_small_jobs(site, way, 1000);
    DECLARE(site, .name = "hoard");
    site_fill(site, TO("hoard"), backlog_of(site, JOB_BYTES), JOB_BYTES);
    struct client *hoarder = client_open(site, way);
    client_consume(hoarder, "hoard", 0, false);
    for (unsigned idle = 0; idle < 30;) {
        idle = client_poll(hoarder, &(struct received){0}) ? 0 : idle + 1;
    }
    disk_stall(site->disk, stalled_calls);
    watch_jobs_become_results(site, worker);

    /* The listener goes as at a shutdown, with results that it has read and could not publish. */
    warren_listener_close(site->listener);
    disk_stall(site->disk, 0);
    DECLARE(site, .name = "synced");
    site_reopen(site, disk_after_kill(site->disk));
    CHECK(site_count(site, "jobs") + site_count(site, "results") >= 100);
}

static void restart_finds_each_job_or_its_result(struct site *site, enum way way)
{
    restart_beside_a_hoard(site, way, 0);
}

static void restart_finds_them_after_the_disk_stalled(struct site *site, enum way way)
{
    restart_beside_a_hoard(site, way, DISK_WRITES);
}

static void publish_that_waits_for_its_own_acks_is_refused(struct site *site, enum way way)
{
    DECLARE(site, .name = "loop");
    struct client *client = client_open(site, way);
    client->may_be_refused = true;
    client_use_confirms(client);
    client_consume(client, "loop", 0, false);
    site_start(site);
    for (uint32_t number = 0; !client->refused; number++) {
        CHECK(number < backlog_of(site, JOB_BYTES));
        client_publish(client, TO("loop"), number, JOB_BYTES);
        client_sync(client);
        if (!client->refused) {
            client_expect(client, number, false);
        }
    }
}

/* ---- Bystanders ---------------------------------------------------------------------------- */

struct bystanders {
    struct client *near;
    struct client *far;
};

/* The last objects to be opened, so traffic starts here. */
static struct bystanders start_with_bystanders(struct site *site, enum way way)
{
    struct bystanders both = {bystander_open(site, way, "/"),
                              bystander_open(site, way, OTHER_VHOST)};
    site_start(site);
    return both;
}

static void expect_progress(struct bystanders both, size_t size)
{
    bystander_go_round(both.near, ROUNDS, size);
    bystander_go_round(both.far, ROUNDS, size);
}

static void consumer_that_has_not_acked_stops_nobody(struct site *site, enum way way)
{
    DECLARE(site, .name = "hoard");
    struct client *hoarder = client_open(site, way);
    struct client *batcher = client_open_in(site, way, OTHER_VHOST);
    client_declare(batcher, "batch");
    struct bystanders both = start_with_bystanders(site, way);
    uint32_t batch = site->stored ? 1000 : 100;
    for (uint32_t number = 0; number < batch; number++) {
        client_publish(batcher, TO("batch"), number, 400);
    }
    client_sync(batcher);
    uint32_t count = site_fill(site, TO("hoard"), backlog_of(site, JOB_BYTES), JOB_BYTES);
    client_consume(hoarder, "hoard", 0, false);
    for (uint32_t number = 0; number < count; number++) {
        client_expect(hoarder, number, false);
    }

    expect_progress(both, 1000);
    client_consume(batcher, "batch", 200, false);
    for (uint32_t number = 0; number < batch; number++) {
        uint64_t tag = client_expect(batcher, number, false);
        if (tag % 100 == 0) {
            client_settle_up_to(batcher, tag, WARREN_ACK);
        }
    }
}

static void stuck_queue_stops_only_its_publishers(struct site *site, enum way way)
{
    DECLARE(site, .name = "stuck");
    struct bystanders both = start_with_bystanders(site, way);
    CHECK(site_fill(site, TO("stuck"), UINT32_MAX, 1000) > site->bound / 2000);
    bystander_go_round(both.near, backlog_of(site, JOB_BYTES), JOB_BYTES);
    expect_progress(both, site->bound / 8);
}

static void several_stuck_queues_stop_only_their_publishers(struct site *site, enum way way)
{
    for (size_t i = 0; i < 12; i++) {
        DECLARE(site, .name = numbered("stuck", i).text);
    }
    struct bystanders both = start_with_bystanders(site, way);
    for (size_t i = 0; i < 12; i++) {
        site_fill(site, TO(numbered("stuck", i).text), UINT32_MAX, 1000);
    }
    expect_progress(both, 1000);
}

/* They take all the room that there is for those who hold little. */
static void hundreds_of_stuck_queues_stop_no_queue_that_is_read(struct site *site, enum way way)
{
    enum {
        QUEUES = 400
    };
    for (size_t at = 0; at < QUEUES; at++) {
        DECLARE(site, .name = numbered("stuck-", at).text);
    }
    struct client *bystander = bystander_open(site, way, "/");
    site_start(site);
    for (size_t at = 0; at < QUEUES; at++) {
        struct name queue = numbered("stuck-", at);
        site_fill(site, TO(queue.text), UINT32_MAX, 200);
    }
    bystander_go_round(bystander, ROUNDS, 200);
}

/* Neighbours' deadlines are far apart, and a record for every few dozen would fill the bound. */
static void backlog_of_mixed_deadlines_outgrows_the_bound(struct site *site, enum way way)
{
    enum {
        COUNT = 150000
    };
    DECLARE(site, .name = "q");
    struct client *publisher = client_open(site, way);
    site_start(site);
    for (uint32_t number = 0; number < COUNT; number++) {
        warren_properties properties = {.expiration_ms = number % 2 ? 1000000 : 2000000};
        client_publish(publisher, (warren_message){.routing_key = "q", .properties = &properties},
                       number, 16);
    }
    expect_in_order(site, "q", COUNT);
}

static void stuck_dead_letter_queue_stops_nobody_else(struct site *site, enum way way)
{
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "short", .max_length = 1, DEAD_LETTERS_TO("dead"));
    struct bystanders both = start_with_bystanders(site, way);
    uint32_t count = site_fill(site, TO("short"), backlog_of(site, 1000), 1000);
    expect_progress(both, 1000);
    expect_in_order(site, "dead", count - 1);
}

struct windows {
    struct client *reader;
    struct bystanders both;
    uint8_t encoded[300];
};

enum {
    WINDOWS = 12,
    ID_BYTES = 200
};

static void open_windows(struct site *site, enum way way, struct windows *windows)
{
    windows->reader = client_open(site, C_CALLBACK);
    for (size_t i = 0; i < WINDOWS; i++) {
        DECLARE(site, .name = numbered("q", i).text, .deduplication_ms = 86400000);
        client_consume(windows->reader, numbered("q", i).text, 0, true);
    }
    windows->both = start_with_bystanders(site, way);
}

static warren_message with_long_id(struct windows *windows, const char *queue, uint32_t number)
{
    uint8_t id[ID_BYTES];
    parcel_write(id, sizeof id, number);
    warren_message address = {.routing_key = queue, .encoded_properties.data = windows->encoded};
    CHECK_OK(warren_properties_encode(&(warren_properties){.message_id = {id, sizeof id}},
                                      windows->encoded, sizeof windows->encoded,
                                      &address.encoded_properties.size));
    return address;
}

static void long_ids_of_three_times_the_bound_stop_nobody(struct site *site, enum way way)
{
    struct windows windows;
    struct client *writer = client_open(site, way);
    open_windows(site, way, &windows);
    uint32_t count = backlog_of(site, ID_BYTES);
    for (uint32_t number = 0; number < count; number++) {
        struct name queue = numbered("q", number * WINDOWS / count);
        client_publish(writer, with_long_id(&windows, queue.text, number), number, 8);
        if (number % 16 == 15) {
            client_sync(writer);
            for (unsigned i = 0; i < 16; i++) {
                client_receive(windows.reader);
            }
        }
    }
    expect_progress(windows.both, 1000);
}

/* No id is forgotten early, so a window that outgrows its share holds back its own publishers. */
static void windows_that_fill_the_bound_stop_nobody_else(struct site *site, enum way way)
{
    struct windows windows;
    warren_channel *writer = NULL;
    CHECK_OK(warren_channel_open(site->broker, &(warren_channel_options){.publish_timeout_ms = 1},
                                 &writer));
    open_windows(site, way, &windows);
    uint8_t body[8];
    uint32_t number = 0;
    for (size_t i = 0; i < WINDOWS; i++) {
        struct name queue = numbered("q", i);
        for (;; number++) {
            warren_message message = with_long_id(&windows, queue.text, number);
            parcel_write(body, sizeof body, number);
            message.body = (warren_bytes){body, sizeof body};
            warren_status status = warren_publish(writer, &message);
            if (status == WARREN_ERR_FULL) {
                break;
            }
            CHECK_OK(status);
            CHECK_EQUAL(client_receive(windows.reader).number, number);
        }
    }
    CHECK(number > site->bound / 100);
    expect_progress(windows.both, 1000);
}

static void slow_uploads_stop_no_other_large_publish(struct site *site, enum way way)
{
    struct client *uploaders[30];
    DECLARE(site, .name = "uploads");
    for (size_t i = 0; i < COUNT_OF(uploaders); i++) {
        uploaders[i] = client_open(site, way);
    }
    struct bystanders both = start_with_bystanders(site, way);
    for (size_t i = 0; i < COUNT_OF(uploaders); i++) {
        client_begin_upload(uploaders[i], TO("uploads"), site->bound / 16);
    }
    for (size_t i = 0; i < COUNT_OF(uploaders); i++) {
        client_send(uploaders[i]);
    }
    expect_progress(both, site->bound / 32);
}

static void open_transaction_fails_no_other(struct site *site, enum way way)
{
    DECLARE(site, .name = "large");
    struct client *large = client_open(site, way);
    struct client *small = client_open_in(site, way, OTHER_VHOST);
    client_declare(small, "small");
    client_select(large);
    client_select(small);
    struct bystanders both = start_with_bystanders(site, way);
    uint32_t count = (uint32_t)(site->bound * 45 / 100 / JOB_BYTES);
    for (uint32_t number = 0; number < count; number++) {
        client_publish(large, TO("large"), number, JOB_BYTES);
    }
    client_sync(large);

    for (uint32_t number = 0; number < count / 4; number++) {
        client_publish(small, TO("small"), number, JOB_BYTES);
    }
    client_commit(small);
    expect_progress(both, 1000);
    client_commit(large);
    expect_in_order(site, "large", count);
}

static void loading_does_not_wait_for_a_sync(struct site *site, enum way way)
{
    DECLARE(site, .name = "paged", .lazy = true);
    DECLARE(site, .name = "synced");
    uint32_t count = site_fill(site, TO("paged"), 100, JOB_BYTES);
    site_reopen(site, disk_after_kill(site->disk));
    struct client *reader = client_open(site, way);
    struct client *writer = client_open(site, AMQP_CONSUME);
    client_use_confirms(writer);

    disk_stall(site->disk, DISK_SYNC);
    client_publish(writer, TO("synced"), 0, 100);
    client_send(writer);
    disk_await_stalled(site->disk);
    client_consume(reader, "paged", 0, false);
    for (uint32_t number = 0; number < count; number++) {
        CHECK_EQUAL(client_receive(reader).number, number);
    }
    disk_stall(site->disk, 0);
    client_sync(writer);
}

/* ---- An allocator with nothing left -------------------------------------------------------- */

static void exhausted_allocator_lets_a_queue_drain(struct site *site, enum way way)
{
    for (size_t allowed = 1; allowed < 40; allowed += 1 + allowed / 4) {
        DECLARE(site, .name = "q");
        struct client *reader = client_open(site, way);
        client_consume(reader, "q", 0, false);
        counting_allocator_fail(&site->allocator, allowed + 1, true);
        uint8_t body[64];
        uint32_t count = 0;
        for (warren_status status = WARREN_OK; status == WARREN_OK; count += status == WARREN_OK) {
            parcel_write(body, sizeof body, count);
            warren_message message = {.routing_key = "q", .body = {body, sizeof body}};
            status = warren_publish(site->host, &message);
            CHECK(status == WARREN_OK || status == WARREN_ERR_NO_MEMORY);
        }
        client_drain(reader, count);
        counting_allocator_fail(&site->allocator, 0, false);
        CHECK_EQUAL(site_count(site, "q"), 0);
        site_reopen(site, NULL);
    }
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(worker_confirms_a_result_and_then_acks, EVERY_WAY, EITHER, MIB),
        CASE(worker_needs_no_confirms, OVER_AMQP, EITHER, MIB),
        CASE(worker_publishes_as_much_as_it_frees, BOTH, EITHER, MIB),
        CASE(worker_commits_each_job, BOTH, EITHER, MIB),
        CASE(worker_takes_all_before_it_answers, BOTH, EITHER, MIB),
        CASE(batch_job_acks_once_at_the_end, EVERY_WAY, EITHER, MIB),
        CASE(forty_workers_share_large_jobs, BOTH, EITHER, 8 * MIB),
        CASE(acks_never_pass_results_that_wait, OVER_AMQP, IN_MEMORY, MIB),
        CASE(restart_finds_each_job_or_its_result, OVER_AMQP, STORED, MIB),
        CASE(restart_finds_them_after_the_disk_stalled, OVER_AMQP, STORED, MIB),
        CASE(publish_that_waits_for_its_own_acks_is_refused, BOTH, IN_MEMORY, MIB),
        CASE(consumer_that_has_not_acked_stops_nobody, BOTH, EITHER, MIB),
        CASE(stuck_queue_stops_only_its_publishers, BOTH, IN_MEMORY, MIB),
        CASE(several_stuck_queues_stop_only_their_publishers, BOTH, IN_MEMORY, 4 * MIB),
        CASE(hundreds_of_stuck_queues_stop_no_queue_that_is_read, BOTH, IN_MEMORY, 4 * MIB),
        CASE(backlog_of_mixed_deadlines_outgrows_the_bound, IN_C, STORED, 512 * KIB),
        CASE(stuck_dead_letter_queue_stops_nobody_else, BOTH, EITHER, MIB),
        CASE(long_ids_of_three_times_the_bound_stop_nobody, BOTH, EITHER, MIB),
        CASE(windows_that_fill_the_bound_stop_nobody_else, BOTH, EITHER, MIB),
        CASE(slow_uploads_stop_no_other_large_publish, BOTH, EITHER, 8 * MIB),
        CASE(open_transaction_fails_no_other, BOTH, EITHER, 4 * MIB),
        CASE(loading_does_not_wait_for_a_sync, BOTH, STORED, 4 * MIB),
        CASE(exhausted_allocator_lets_a_queue_drain, EVERY_C_WAY, IN_MEMORY, 64 * MIB),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
