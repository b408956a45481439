/* Deadlines on a device whose date is stepped, is lost at boot, or both. */
#include "broker_rig.h"

#include "catalog/definition.h"

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)
#define NO_DATE_MS (-(int64_t)FAKE_CLOCK_START_WALL_MS)

/* Each number is how far the wall clock is from the truth. */
static struct clock_case {
    const char *rule;
    int64_t at_start_ms;
    int64_t after_step_ms;
    int64_t at_reboot_ms;
    bool counts_downtime;
} cases[] = {
    {"time counts while the broker is down", 0, 0, 0, true},
    {"the date arrives before a power cut", NO_DATE_MS, 0, 0, true},
    {"a stale date is put right", -30 * 24 * (int64_t)HOUR_MS, 0, 0, true},
    {"a fast date is put right", 30 * 24 * (int64_t)HOUR_MS, 0, 0, true},
    {"the date arrives while the broker is down", NO_DATE_MS, NO_DATE_MS, 0, false},
    {"the date is lost at the reboot", 0, 0, NO_DATE_MS, false},
    {"the date is stale at the reboot", 0, 0, -24 * (int64_t)HOUR_MS, false},
};

static struct site *open_with_deadlines(int64_t wall_offset_ms)
{
    struct site *site = site_create(disk_create(0));
    site->clock.wall_offset_ms = wall_offset_ms;
    site_open(site);
    site_declare(site, (warren_queue_options){.name = "expiring", .message_ttl_ms = HOUR_MS});
    site_declare(site, (warren_queue_options){.name = "delayed"});
    site_advance(site, 100 * HOUR_MS);
    site_publish(site, "expiring", 1, 1);
    assert_ok(site_send(site, site->channel,
                        (warren_message){.routing_key = "delayed", .delay_ms = HOUR_MS}, 2));
    return site;
}

static void cut_power(struct site *site, int64_t wall_offset_ms)
{
    struct generator generator = generator_seeded(1);
    assert_ok(warren_channel_sync(site->channel));
    struct disk *image = disk_after_power_loss(site->disk, &generator);
    site_close(site);
    disk_destroy(site->disk);
    site->disk = image;
    site->clock.wall_offset_ms = wall_offset_ms;
    site_open(site);
}

static void check_case(void **state)
{
    const struct clock_case *row = *state;
    struct site *site = open_with_deadlines(row->at_start_ms);
    site->clock.wall_offset_ms = row->after_step_ms;
    site_advance(site, 0);
    site->downtime_ms = 10 * MINUTE_MS;
    cut_power(site, row->at_reboot_ms);
    site->clock.wall_offset_ms = 0;

    site_advance(site, (row->counts_downtime ? 49 : 59) * MINUTE_MS);
    assert_int_equal(site_report(site, "expiring").ready, 1);
    assert_int_equal(site_report(site, "delayed").delayed, 1);
    site_advance(site, 2 * MINUTE_MS);
    site_await_ready(site, "expiring", 0);
    site_await_ready(site, "delayed", 1);
    site_destroy(site);
}

static void short_runs_without_a_date_add_up(void **state)
{
    (void)state;
    struct site *site = open_with_deadlines(0);
    for (int boot = 0; boot < 3; boot++) {
        cut_power(site, NO_DATE_MS - (int64_t)(site->clock.elapsed_ns / 1000000));
        assert_int_equal(site_report(site, "delayed").delayed, 1);
        assert_in_range(warren_broker_run_timers(site->broker), 0, MINUTE_MS);
        site_advance(site, 21 * MINUTE_MS);
    }
    site_await_ready(site, "delayed", 1);
    site_destroy(site);
}

/* Release 0.1.0 stored only the skew. */
static void an_older_store_keeps_its_deadlines_and_counts_as_used(void **state)
{
    (void)state;
    struct site *site = open_with_deadlines(0);
    assert_false(site_inspect(site).has_had_users);
    assert_ok(warren__store(site->broker, &(struct definition_key){.kind = DEFINITION_CLOCK},
                            WARREN_TABLE(warren_field_integer("skew", 0)), NULL));
    site->downtime_ms = 59 * MINUTE_MS;
    cut_power(site, 0);
    site_restart(site);
    assert_true(site_inspect(site).has_had_users);
    assert_int_equal(site_report(site, "delayed").delayed, 1);
    site_advance(site, 2 * MINUTE_MS);
    site_await_ready(site, "delayed", 1);
    site_destroy(site);
}

int main(void)
{
    struct CMUnitTest tests[2 + COUNT_OF(cases)] = {
        cmocka_unit_test(an_older_store_keeps_its_deadlines_and_counts_as_used),
        cmocka_unit_test(short_runs_without_a_date_add_up)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[2 + i] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_case, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("clocks", tests, NULL, NULL);
}
