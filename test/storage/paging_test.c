/* A queue behaves the same when its messages are in storage, whether it is lazy or was paged out.
 */
#include <stdio.h>

#include "broker_rig.h"
#include "journal_rig.h"

enum {
    MEMORY_BYTES = 256 * 1024,
    BODY_BYTES = 400,
    BACKLOG = 3000
};

struct manner {
    const char *name;
    bool lazy;
    bool transient;
};

static int start(void **state)
{
    const struct manner *manner = *state;
    struct site *site = site_create(disk_create(262144));
    site->lazy = manner->lazy;
    site->transient = manner->transient;
    site->memory_limit_bytes = manner->lazy ? 0 : MEMORY_BYTES;
    site->body_size = BODY_BYTES;
    site_open(site);
    *state = site;
    return 0;
}

static int finish(void **state)
{
    site_destroy(*state);
    return 0;
}

static void await_paged(struct site *site, const char *queue, uint64_t least)
{
    for (unsigned rounds = 0; site_report(site, queue).paged < least;) {
        keep_waiting(&rounds);
    }
}

static void fill(struct site *site, warren_queue_options options)
{
    options.name = "jobs";
    site_declare(site, options);
    site_publish(site, "jobs", 1, BACKLOG);
    await_paged(site, "jobs", 1);
}

static void send_with(struct site *site, warren_properties properties, uint64_t delay_ms,
                      unsigned number)
{
    warren_message message = {
        .routing_key = "jobs", .properties = &properties, .delay_ms = delay_ms};
    assert_ok(site_send(site, site->channel, message, number));
}

static void a_backlog_leaves_memory_and_comes_back_in_order(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    await_paged(site, "jobs", BACKLOG / 2);
    assert_int_equal(site_report(site, "jobs").ready_bytes, BACKLOG * BODY_BYTES);
    warren_consumer *consumer;
    assert_ok(warren_consumer_open(
        site->channel, &(warren_consumer_options){.queue = "jobs", .push = true, .prefetch = 50},
        &consumer));
    for (unsigned number = 1; number <= 2 * BACKLOG; number++) {
        warren_delivery *delivery;
        assert_ok(warren_consumer_next(consumer, 60000, &delivery));
        assert_int_equal(number_in(warren_delivery_body(delivery)), number);
        assert_false(warren_delivery_redelivered(delivery));
        assert_ok(warren_delivery_ack(delivery));
        if (number % 100 == 0 && number <= BACKLOG) {
            site_publish(site, "jobs", BACKLOG + number - 99, BACKLOG + number);
        }
    }
    for (unsigned rounds = 0; disk_used(site->disk) > 100000;) {
        keep_waiting(&rounds);
    }
}

static void only_persistent_messages_are_there_after_a_restart(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    site_expect(site, "jobs", 1, 100);
    site_restart(site);
    assert_int_equal(site_report(site, "jobs").ready, site->transient ? 0 : BACKLOG - 100);
    site_expect(site, "jobs", 101, site->transient ? 0 : BACKLOG);
}

static void a_queue_that_is_not_durable_pages_too(void **state)
{
    struct site *site = *state;
    assert_ok(warren_queue_declare(
        site->channel, &(warren_queue_options){.name = "jobs", .lazy = site->lazy}, NULL));
    site_publish(site, "jobs", 1, BACKLOG);
    await_paged(site, "jobs", BACKLOG / 2);
    site_expect(site, "jobs", 1, BACKLOG / 2);
    site_restart(site);
    for (unsigned rounds = 0; disk_used(site->disk) > 100000;) {
        keep_waiting(&rounds);
    }
}

static void priorities_hold(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "jobs", .max_priority = 2});
    for (unsigned i = 0; i < BACKLOG; i++) {
        send_with(site, (warren_properties){.priority = (uint8_t)(i % 3)}, 0,
                  (2 - i % 3) * (BACKLOG / 3) + i / 3);
    }
    await_paged(site, "jobs", 1);
    site_expect(site, "jobs", 0, BACKLOG / 2);
    send_with(site, (warren_properties){.priority = 2}, 0, BACKLOG);
    site_expect(site, "jobs", BACKLOG, BACKLOG);
    site_expect(site, "jobs", BACKLOG / 2 + 1, BACKLOG - 1);
}

static void messages_expire_on_time_wherever_they_are(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "dead"});
    site_declare(site, (warren_queue_options){.name = "jobs",
                                              .dead_letter_exchange = "",
                                              .dead_letter_routing_key = "dead"});
    for (unsigned i = 0; i < BACKLOG; i++) {
        send_with(site, (warren_properties){.expiration_ms = (uint64_t)(i % 3) * 1000}, 0, i / 3);
    }
    await_paged(site, "jobs", 1);
    site_advance(site, 990);
    assert_int_equal(site_report(site, "jobs").ready, BACKLOG);
    for (unsigned thirds = 1; thirds <= 2; thirds++) {
        site_advance(site, 1000);
        site_await_ready(site, "dead", (uint64_t)thirds * (BACKLOG / 3));
        assert_int_equal(site_report(site, "jobs").ready, BACKLOG - thirds * (BACKLOG / 3));
    }
    site_expect(site, "jobs", 0, BACKLOG / 3 - 1);
    assert_null(site_take(site, "jobs"));
}

static void delayed_messages_page_and_arrive_on_time(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "jobs"});
    for (unsigned i = 0; i < BACKLOG; i++) {
        send_with(site, (warren_properties){0}, i % 2 ? 1000 : 2000, i / 2);
    }
    assert_int_equal(site_report(site, "jobs").delayed, BACKLOG);
    for (int half = 0; half < 2; half++) {
        site_advance(site, 1001);
        site_await_ready(site, "jobs", BACKLOG / 2);
        site_expect(site, "jobs", 0, BACKLOG / 2 - 1);
    }
}

static void scattered_delays_keep_their_order_and_can_be_purged(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "jobs"});
    for (unsigned i = 0; i < BACKLOG; i++) {
        unsigned place = i * 7 % 100 * (BACKLOG / 100) + i / 100;
        send_with(site, (warren_properties){0}, UINT64_C(1000) * (1 + i * 7 % 100), place);
    }
    for (unsigned second = 0; second < 90; second += 10) {
        site_advance(site, 10001);
        site_await_ready(site, "jobs", BACKLOG / 10);
        site_expect(site, "jobs", second * (BACKLOG / 100), (second + 10) * (BACKLOG / 100) - 1);
    }
    assert_ok(warren_queue_purge(site->channel, "jobs", NULL));
    site_restart(site);
    assert_int_equal(site_report(site, "jobs").delayed, 0);
}

static void a_length_limit_dead_letters_the_head(void **state)
{
    struct site *site = *state;
    site_declare(site, (warren_queue_options){.name = "dead"});
    fill(site, (warren_queue_options){.max_length = BACKLOG,
                                      .dead_letter_exchange = "",
                                      .dead_letter_routing_key = "dead"});
    site_publish(site, "jobs", BACKLOG + 1, BACKLOG + 2000);
    site_await_ready(site, "dead", 2000);
    assert_int_equal(site_report(site, "jobs").ready, BACKLOG);
    site_expect(site, "dead", 1, 2000);
    site_expect(site, "jobs", 2001, BACKLOG + 2000);
}

static void a_byte_limit_drops_the_head_or_refuses(void **state)
{
    struct site *site = *state;
    uint64_t limit = (uint64_t)BACKLOG * BODY_BYTES;
    fill(site, (warren_queue_options){.max_bytes = limit});
    site_publish(site, "jobs", BACKLOG + 1, BACKLOG + 2000);
    site_expect(site, "jobs", 2001, BACKLOG + 2000);
    assert_ok(warren_queue_delete(site->channel, "jobs", 0, NULL));
    fill(site,
         (warren_queue_options){.max_bytes = limit, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    assert_status(site_send(site, site->channel, (warren_message){.routing_key = "jobs"}, 0),
                  WARREN_ERR_REFUSED);
}

static void a_requeued_message_regains_its_place_even_if_it_pages_again(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    warren_delivery *held[100];
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        held[i] = site_take(site, "jobs");
    }
    for (size_t i = COUNT_OF(held); i-- > 1;) {
        assert_ok(i % 2 ? warren_delivery_requeue(held[i]) : WARREN_OK);
    }
    site_declare(site, (warren_queue_options){.name = "other"});
    site_publish(site, "other", 1, BACKLOG);
    for (size_t i = 0; i < COUNT_OF(held); i += 2) {
        assert_ok(warren_delivery_requeue(held[i]));
    }
    for (unsigned number = 1; number <= BACKLOG; number++) {
        struct received received = site_receive(site, "jobs");
        assert_int_equal(received.number, number);
        assert_int_equal(received.redelivered, number <= COUNT_OF(held));
        assert_int_equal(received.deliveries, number <= COUNT_OF(held));
    }
}

static void purging_frees_the_space_and_spares_what_is_unsettled(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    warren_delivery *held = site_take(site, "jobs");
    uint64_t count;
    assert_ok(warren_queue_purge(site->channel, "jobs", &count));
    assert_int_equal(count, BACKLOG - 1);
    for (unsigned rounds = 0; disk_used(site->disk) > 100000;) {
        keep_waiting(&rounds);
    }
    assert_ok(warren_delivery_requeue(held));
    site_publish(site, "jobs", 2, BACKLOG);
    site_expect(site, "jobs", 1, BACKLOG);
}

static bool check_peeked(void *context, const warren_peeked *peeked)
{
    assert_int_equal(number_in(peeked->content.body), ++*(unsigned *)context);
    return true;
}

static void peeking_changes_nothing(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    site_declare(site, (warren_queue_options){.name = "other"});
    site_publish(site, "other", 1, BACKLOG);
    unsigned seen = 0;
    assert_ok(warren_queue_peek(site->channel, "jobs", 100, check_peeked, &seen));
    assert_int_equal(seen, 100);
    assert_false(site_receive(site, "jobs").redelivered);
    site_expect(site, "jobs", 2, BACKLOG);
}

static void ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

static void reading_a_backlog_stalls_no_other_queue(void **state)
{
    struct site *site = *state;
    fill(site, (warren_queue_options){0});
    assert_ok(warren_queue_declare(
        site->channel, &(warren_queue_options){.name = "other", .durable = true}, NULL));
    disk_await_rest(site->disk);
    disk_stall(site->disk, DISK_READ);
    warren_channel *reader;
    warren_delivery *delivery;
    warren_status status;
    assert_ok(warren_channel_open(
        site->broker, &(warren_channel_options){.on_complete = ignore_completion}, &reader));
    while ((status = warren_queue_get(reader, "jobs", false, &delivery, NULL)) == WARREN_OK) {
        assert_ok(warren_delivery_ack(delivery));
    }
    assert_status(status, WARREN_ERR_WOULD_BLOCK);
    disk_await_stalled(site->disk);
    site_publish(site, "other", 1, 3);
    site_expect(site, "other", 1, 3);
    disk_stall(site->disk, 0);
    site_receive(site, "jobs");
}

static void a_redrive_does_not_load_more_than_fits(void **state)
{
    struct site *site = *state;
    site->memory_limit_bytes = MEMORY_BYTES;
    site_restart(site);
    fill(site, (warren_queue_options){0});
    assert_status(warren_queue_redrive(site->channel, "jobs", 0, NULL), WARREN_ERR_FULL);
    site_expect(site, "jobs", 1, BACKLOG);
}

static bool add_unacknowledged(void *total, const warren_channel_report *report)
{
    *(uint64_t *)total += report->unacknowledged;
    return true;
}

static void gets_stop_at_the_bound_only_if_their_handles_are_kept(void **state)
{
    struct site *site = *state;
    site->memory_limit_bytes = MEMORY_BYTES;
    site_restart(site);
    fill(site, (warren_queue_options){0});
    warren_delivery *kept[BACKLOG];
    size_t count = 0;
    warren_status status;
    while ((status = warren_queue_get(site->channel, "jobs", false, &kept[count], NULL)) ==
           WARREN_OK) {
        count++;
    }
    assert_status(status, WARREN_ERR_FULL);
    assert_in_range(site_inspect(site).memory_bytes, MEMORY_BYTES / 2, MEMORY_BYTES);
    for (size_t at = 0; at < BACKLOG; at++) {
        if (at >= count) {
            assert_ok(warren_queue_get(site->channel, "jobs", false, &kept[at], NULL));
        }
        warren_delivery_release(kept[at]);
    }
    assert_int_equal(site_report(site, "jobs").unacknowledged, BACKLOG);
    uint64_t on_channels = 0;
    assert_ok(warren_channel_list(site->channel, NULL, add_unacknowledged, &on_channels));
    assert_int_equal(on_channels, BACKLOG);

    /* Paged deliveries can be settled one by one, anywhere, and come back in their places. */
    assert_ok(warren_channel_settle(site->channel, 1000, WARREN_ACK));
    assert_status(warren_channel_settle(site->channel, 1000, WARREN_ACK), WARREN_ERR_STALE);
    assert_ok(warren_channel_settle(site->channel, 2000, WARREN_REQUEUE));
    assert_ok(warren_channel_settle_up_to(site->channel, 500, WARREN_ACK));
    assert_ok(warren_channel_recover(site->channel));
    site_expect(site, "jobs", 501, 999);
    site_expect(site, "jobs", 1001, BACKLOG);
    assert_null(site_take(site, "jobs"));
}

int main(void)
{
    static struct manner manners[] = {{"lazy, persistent", true, false},
                                      {"lazy, transient", true, true},
                                      {"bounded, persistent", false, false},
                                      {"bounded, transient", false, true}};
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_backlog_leaves_memory_and_comes_back_in_order),
        cmocka_unit_test(only_persistent_messages_are_there_after_a_restart),
        cmocka_unit_test(a_queue_that_is_not_durable_pages_too),
        cmocka_unit_test(priorities_hold),
        cmocka_unit_test(messages_expire_on_time_wherever_they_are),
        cmocka_unit_test(delayed_messages_page_and_arrive_on_time),
        cmocka_unit_test(scattered_delays_keep_their_order_and_can_be_purged),
        cmocka_unit_test(a_length_limit_dead_letters_the_head),
        cmocka_unit_test(a_byte_limit_drops_the_head_or_refuses),
        cmocka_unit_test(a_requeued_message_regains_its_place_even_if_it_pages_again),
        cmocka_unit_test(purging_frees_the_space_and_spares_what_is_unsettled),
        cmocka_unit_test(peeking_changes_nothing),
        cmocka_unit_test(a_redrive_does_not_load_more_than_fits),
        cmocka_unit_test(gets_stop_at_the_bound_only_if_their_handles_are_kept),
        cmocka_unit_test(reading_a_backlog_stalls_no_other_queue),
    };
    int failures = 0;
    for (size_t m = 0; m < COUNT_OF(manners); m++) {
        for (size_t i = 0; i < COUNT_OF(tests); i++) {
            tests[i].setup_func = start;
            tests[i].teardown_func = finish;
            tests[i].initial_state = &manners[m];
        }
        print_message("Paging: %s\n", manners[m].name);
        failures += cmocka_run_group_tests_name(manners[m].name, tests, NULL, NULL);
    }
    return failures;
}
