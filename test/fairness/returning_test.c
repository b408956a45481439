/* Deliveries that are requeued, rejected or settled in a transaction while memory is at its bound.
 */
#include "cases.h"

/* With storage, parcels of about three times the bound; without, as many as fit. */
static uint32_t fill(struct site *site, size_t size)
{
    site_start(site);
    return site_fill(site, TO("q"), (uint32_t)(3 * site->bound / (size + 64)), size);
}

/* Leaves them all unsettled. */
static uint32_t fill_and_take(struct site *site, struct client *client, size_t size)
{
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "q", DEAD_LETTERS_TO("dead"));
    uint32_t count = fill(site, size);
    client_consume(client, "q", 0, false);
    for (uint32_t number = 0; number < count; number++) {
        client_expect(client, number, false);
    }
    return count;
}

static void expect_in_order(struct site *site, const char *queue, uint32_t count)
{
    struct client *reader = client_open(site, C_NEXT);
    client_consume(reader, queue, 0, false);
    client_drain(reader, count);
    CHECK_EQUAL(site_count(site, NULL), 0);
}

/* In `count` steps it comes to each tag once, as the stride is a larger prime. */
static uint64_t scattered_tag(uint32_t step, uint32_t count)
{
    return step * UINT64_C(1000003) % count + 1;
}

static void requeueing_one_by_one_stays_within_the_bound(struct site *site, enum way way)
{
    struct client *client = client_open(site, way);
    uint32_t count = fill_and_take(site, client, 16);
    for (uint32_t step = 0; step < count; step++) {
        client_settle(client, scattered_tag(step, count), WARREN_REQUEUE);
    }
    expect_in_order(site, "q", count);
}

/* Each keeps a record until it is read back, so these may pass the bound, which must not stop them.
 */
static void scattered_rejections_all_leave(struct site *site, enum way way)
{
    struct client *client = client_open(site, way);
    uint32_t count = fill_and_take(site, client, 16);
    site->fixed_bytes = 0;
    disk_stall(site->disk, DISK_READ);
    for (uint32_t step = 0; step < count / 4; step++) {
        client_settle(client, scattered_tag(step, count), WARREN_REJECT);
    }
    disk_stall(site->disk, 0);
    site_await_count(site, "dead", count / 4);
}

static void rejecting_every_other_stays_within_the_bound(struct site *site, enum way way)
{
    struct client *client = client_open(site, way);
    uint32_t count = fill_and_take(site, client, 16);
    for (uint32_t number = 0; number < count; number++) {
        client_settle(client, number + 1, number % 2 ? WARREN_REJECT : WARREN_ACK);
    }
    struct client *reader = client_open(site, C_NEXT);
    client_consume(reader, "dead", 0, false);
    for (uint32_t number = 1; number < count; number += 2) {
        client_settle(reader, client_expect(reader, number, false), WARREN_ACK);
    }
}

static void batch_job_acks_each_and_commits_at_the_end(struct site *site, enum way way)
{
    DECLARE(site, .name = "q");
    struct client *client = client_open(site, way);
    client_select(client);
    uint32_t count = fill(site, 1000);
    client_consume(client, "q", 0, false);
    for (uint32_t number = 0; number < count; number++) {
        client_settle(client, client_expect(client, number, false), WARREN_ACK);
    }
    CHECK_EQUAL(site_count(site, "q"), count);
    client_commit(client);
    site_await_count(site, "q", 0);
}

static uint32_t reject_all_and_delete(struct site *site, enum way way)
{
    struct client *client = client_open(site, way);
    uint32_t count = fill_and_take(site, client, 400);
    client_settle_up_to(client, count, WARREN_REJECT);
    client_sync(client);
    CHECK_OK(warren_queue_delete(site->host, "q", 0, NULL));
    client_close(client);
    return count;
}

static void rejections_outlive_their_queue(struct site *site, enum way way)
{
    expect_in_order(site, "dead", reject_all_and_delete(site, way));
}

static void closing_frees_a_deleted_queue_that_has_dead_letters(struct site *site, enum way way)
{
    reject_all_and_delete(site, way);
    site->fixed_bytes = 0; /* At a shutdown they go past the bound rather than be lost. */
}

static void ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

/* Nothing runs the timers that the rest of the requeueing is left to. */
static void get_does_not_wait_for_timers_to_requeue(struct site *site, enum way way)
{
    DECLARE(site, .name = "q");
    uint32_t count = site_fill(site, TO("q"), 10000, 16);
    warren_channel *channel;
    warren_channel_options options = {.on_complete = ignore_completion};
    CHECK_OK(warren_channel_open(site->broker, &options, &channel));
    for (uint32_t number = 0; number < count - 1; number++) {
        warren_delivery *delivery;
        CHECK_OK(warren_queue_get(channel, "q", false, &delivery, NULL));
        warren_delivery_release(delivery);
    }
    CHECK_OK(warren_channel_recover(channel));
    CHECK(warren_channel_is_settling(channel));
    struct client *reader = client_open(site, way);
    client_consume(reader, "q", 0, false);
    client_drain(reader, count);
}

static void succeed_at_the_third_try(struct site *site, struct client *client, uint32_t count,
                                     warren_outcome failure)
{
    enum {
        TRIES = 3
    };
    uint8_t *tries = must_allocate(count, 1);
    client_consume(client, "q", 0, false);
    for (uint32_t left = TRIES * count; left > 0; left--) {
        struct received job = client_receive(client);
        CHECK(++tries[job.number] <= TRIES);
        client_settle(client, job.tag, tries[job.number] == TRIES ? WARREN_ACK : failure);
    }
    client_sync(client);
    free(tries);
    site_await_count(site, NULL, 0);
}

/* Some are paged as they wait for their retry, and some on their way there. */
static void paged_retries_all_come_back(struct site *site, enum way way)
{
    DECLARE(site, .name = "q", .retry_delay_ms = 20);
    uint32_t count = site_fill(site, TO("q"), 2000, 100);
    succeed_at_the_third_try(site, client_open(site, way), count, WARREN_REQUEUE);
}

/* Each parcel grows by its history, until together they are past the bound. */
static void retry_cycle_goes_on(struct site *site, enum way way)
{
    DECLARE(site, .name = "wait", .message_ttl_ms = 5, DEAD_LETTERS_TO("q"));
    DECLARE(site, .name = "q", DEAD_LETTERS_TO("wait"));
    struct client *client = client_open(site, way);
    succeed_at_the_third_try(site, client, fill(site, 900), WARREN_REJECT);
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(requeueing_one_by_one_stays_within_the_bound, IN_C, EITHER, MIB),
        CASE(scattered_rejections_all_leave, IN_C, STORED, MIB),
        CASE(rejecting_every_other_stays_within_the_bound, IN_C, EITHER, MIB),
        CASE(batch_job_acks_each_and_commits_at_the_end, BOTH, EITHER, MIB),
        CASE(rejections_outlive_their_queue, BOTH, EITHER, 4 * MIB),
        CASE(closing_frees_a_deleted_queue_that_has_dead_letters, IN_C, EITHER, MIB),
        CASE(get_does_not_wait_for_timers_to_requeue, 1 << C_GET, IN_MEMORY, 64 * MIB,
             .frozen = true),
        CASE(paged_retries_all_come_back, OVER_AMQP, STORED, 64 * KIB),
        CASE(retry_cycle_goes_on, BOTH, EITHER, 2 * MIB),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
