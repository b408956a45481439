/* A quorum queue stores messages that are not persistent, however they arrive; and dead letters
 * too. */
#include "broker_rig.h"
#include "journal_rig.h"

#define TO(queue) .dead_letter_exchange = "", .dead_letter_routing_key = (queue)
#define DECLARE(...) site_declare(site, (warren_queue_options){__VA_ARGS__})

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

/* Only a real change waits for all that other threads have written. */
static void sync_and_lose_power(struct site *site)
{
    DECLARE(.name = "synced");
    assert_ok(warren_queue_delete(site->channel, "synced", 0, NULL));
    site_lose_power(site, 1);
}

static void a_confirm_means_that_it_is_synced(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "q", .quorum = true);
    for (uint64_t seed = 1; seed <= 8; seed++) {
        site_publish(site, "q", 1, 1);
        assert_ok(warren_publish(site->channel, &(warren_message){.routing_key = "q"}));
        site_lose_power(site, seed);
        assert_int_equal(site_report(site, "q").ready, 2 * seed);
    }
}

static void a_bare_message_is_confirmed_later_where_confirms_do_not_wait(void **state)
{
    struct site *site = *state;
    struct confirms confirms = {0};
    DECLARE(.name = "q", .quorum = true);
    warren_channel *channel = site_confirming_channel(site, &confirms);
    warren_status status =
        warren_publish(channel, &(warren_message){.routing_key = "q", .confirm_id = 1});
    while (status == WARREN_PENDING && !confirms.stored) {
        assert_ok(warren_channel_dispatch(channel, WARREN_FOREVER, NULL));
    }
    site_lose_power(site, 1);
    assert_int_equal(site_report(site, "q").ready, 1);
}

static void a_commit_through_two_exchanges_is_stored_only_there(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "q", .quorum = true);
    DECLARE(.name = "classic");
    warren_binding binding = {.exchange = "amq.direct", .destination = "amq.fanout"};
    assert_ok(warren_exchange_bind(site->channel, &binding));
    binding = (warren_binding){.exchange = "amq.fanout", .destination = "q"};
    assert_ok(warren_queue_bind(site->channel, &binding));
    binding.destination = "classic";
    assert_ok(warren_queue_bind(site->channel, &binding));
    assert_ok(warren_transaction_select(site->channel));
    assert_ok(site_send(site, site->channel, (warren_message){.exchange = "amq.direct"}, 1));
    assert_ok(warren_transaction_commit(site->channel));
    site_lose_power(site, 1);
    site_expect(site, "q", 1, 1);
    assert_null(site_take(site, "classic"));
}

static void a_dead_letter_and_its_redrive_are_stored(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "dead", .quorum = true);
    DECLARE(.name = "classic", TO("dead"));
    DECLARE(.name = "q", .quorum = true, TO("classic"));
    site_publish(site, "q", 1, 2);
    assert_ok(warren_delivery_reject(site_take(site, "q")));
    assert_ok(warren_delivery_reject(site_take(site, "q")));
    assert_ok(warren_delivery_reject(site_take(site, "classic")));
    assert_ok(warren_queue_redrive(site->channel, "classic", 0, NULL));
    site_lose_power(site, 1);
    site_expect(site, "dead", 1, 1);
    site_expect(site, "q", 2, 2);
}

static void its_dead_letter_is_stored_by_a_durable_classic_queue(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "classic");
    DECLARE(.name = "q", .quorum = true, TO("classic"));
    site_publish(site, "q", 1, 1);
    assert_ok(warren_delivery_reject(site_take(site, "q")));
    site_restart(site);
    site_expect(site, "classic", 1, 1);
}

static void a_delay_a_retry_and_an_id_are_stored(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "q", .quorum = true, .retry_delay_ms = 2000, .deduplication_ms = 60000);
    warren_message once = {.routing_key = "q",
                           .properties = &(warren_properties){.message_id = warren_text("id")}};
    assert_ok(site_send(site, site->channel, once, 2));
    assert_ok(warren_delivery_requeue(site_take(site, "q")));
    assert_ok(
        site_send(site, site->channel, (warren_message){.routing_key = "q", .delay_ms = 1000}, 1));
    site_lose_power(site, 1);
    assert_ok(site_send(site, site->channel, once, 3));
    site_advance(site, 5000);
    site_await_ready(site, "q", 2);
    sync_and_lose_power(site);
    site_expect(site, "q", 1, 2);
    assert_null(site_take(site, "q"));
}

static void a_durable_delayed_exchange_stores_what_it_holds(void **state)
{
    struct site *site = *state;
    warren_exchange_options later = {.name = "later", .durable = true, .delayed = true};
    assert_ok(warren_exchange_declare(site->channel, &later));
    DECLARE(.name = "q", .quorum = true);
    assert_ok(warren_queue_bind(site->channel,
                                &(warren_binding){.exchange = "later", .destination = "q"}));
    warren_properties delay = {.headers = WARREN_TABLE(warren_field_integer("x-delay", 1000))};
    assert_ok(site_send(site, site->channel,
                        (warren_message){.exchange = "later", .properties = &delay}, 1));
    site_lose_power(site, 1);
    site_advance(site, 2000);
    site_await_ready(site, "q", 1);
}

static void a_settled_message_of_high_priority_stays_settled(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "q", .quorum = true);
    site_publish(site, "q", 2, 2);
    warren_message urgent = {.routing_key = "q", .properties = &(warren_properties){.priority = 9}};
    assert_ok(site_send(site, site->channel, urgent, 1));
    site_restart(site);
    site_expect(site, "q", 1, 2);
    site_restart(site);
    assert_null(site_take(site, "q"));
}

static void held_letters_leave_memory_and_outlast_a_crash_in_order(void **state)
{
    enum {
        LETTERS = 1000
    };
    struct site *site = *state;
    site->body_size = 8000;
    DECLARE(.name = "q", .quorum = true, .dead_letter_at_least_once = true, TO("dead"));
    site_publish(site, "q", 1, LETTERS);
    for (unsigned count = 0; count < LETTERS; count++) {
        assert_ok(warren_delivery_reject(site_take(site, "q")));
    }
    for (unsigned rounds = 0; site_report(site, "q").held_dead_letters < LETTERS ||
                              site_inspect(site).memory_bytes > 5 * site->memory_limit_bytes / 4;) {
        keep_waiting(&rounds);
        site_advance(site, 1);
    }
    sync_and_lose_power(site);
    assert_null(site_take(site, "q"));
    assert_int_equal(site_report(site, "q").held_dead_letters, LETTERS);
    DECLARE(.name = "dead");
    for (unsigned rounds = 0; site_report(site, "dead").ready < LETTERS;) {
        keep_waiting(&rounds);
        site_advance(site, 1);
    }
    sync_and_lose_power(site);
    assert_int_equal(site_report(site, "q").held_dead_letters, 0);
    site_expect(site, "dead", 1, LETTERS);
}

static void purged_letters_stay_purged(void **state)
{
    struct site *site = *state;
    DECLARE(.name = "q", .quorum = true, .dead_letter_at_least_once = true, TO("dead"));
    site_publish(site, "q", 1, 1);
    assert_ok(warren_delivery_reject(site_take(site, "q")));
    assert_ok(warren_queue_purge(site->channel, "q", NULL));
    site_restart(site);
    assert_int_equal(site_report(site, "q").held_dead_letters, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_confirm_means_that_it_is_synced, start, finish),
        cmocka_unit_test_setup_teardown(
            a_bare_message_is_confirmed_later_where_confirms_do_not_wait, start, finish),
        cmocka_unit_test_setup_teardown(a_commit_through_two_exchanges_is_stored_only_there, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_dead_letter_and_its_redrive_are_stored, start, finish),
        cmocka_unit_test_setup_teardown(its_dead_letter_is_stored_by_a_durable_classic_queue, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_delay_a_retry_and_an_id_are_stored, start, finish),
        cmocka_unit_test_setup_teardown(a_durable_delayed_exchange_stores_what_it_holds, start,
                                        finish),
        cmocka_unit_test_setup_teardown(a_settled_message_of_high_priority_stays_settled, start,
                                        finish),
        cmocka_unit_test_setup_teardown(held_letters_leave_memory_and_outlast_a_crash_in_order,
                                        start, finish),
        cmocka_unit_test_setup_teardown(purged_letters_stay_purged, start, finish),
    };
    return cmocka_run_group_tests_name("quorum", tests, NULL, NULL);
}
