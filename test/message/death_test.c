/* The history that dead-lettering writes, and the cycles that it reveals. */
#include "support/support.h"

#include <stdio.h>

#include "message/death.h"

/* A message's properties as they go from queue to queue. */
struct journey {
    struct counting_allocator allocator;
    warren_host host;
    struct buffer encoded;
    warren_properties properties;
    bool from_client;
    uint64_t time_s;
};

static int open_journey(void **state)
{
    struct journey *journey = calloc(1, sizeof *journey);
    assert_non_null(journey);
    journey->host = warren__host_with_defaults(
        &(warren_host){.allocator = counting_allocator_hooks(&journey->allocator)});
    *state = journey;
    return 0;
}

static int close_journey(void **state)
{
    struct journey *journey = *state;
    warren__buffer_free(&journey->host, &journey->encoded);
    assert_int_equal(journey->allocator.live_blocks, 0);
    free(journey);
    return 0;
}

static void publish(struct journey *journey, const warren_properties *properties)
{
    warren__buffer_clear(&journey->encoded);
    assert_ok(warren__properties_append(&journey->host, &journey->encoded, properties, NULL));
    journey->from_client = true;
}

static bool die(struct journey *journey, const char *queue, const char *reason)
{
    struct death death = {.queue = warren_text(queue),
                          .reason = reason,
                          .exchange = WARREN_TEXT_INIT("x"),
                          .routing_key = WARREN_TEXT_INIT("key"),
                          .time_s = ++journey->time_s,
                          .from_client = journey->from_client};
    struct buffer next = {0};
    if (!warren__death_record(&journey->host, &next, warren__buffer_bytes(&journey->encoded),
                              &death)) {
        warren__buffer_free(&journey->host, &next);
        return false;
    }
    warren__buffer_free(&journey->host, &journey->encoded);
    journey->encoded = next;
    journey->from_client = false;
    assert_ok(warren_properties_decode(warren__buffer_bytes(&next), &journey->properties));
    return true;
}

static warren_value field_of(warren_table table, const char *name)
{
    warren_value value;
    assert_true(warren_table_find(table, name, &value));
    return value;
}

static size_t record_count(const struct journey *journey)
{
    warren_array history = field_of(journey->properties.headers, "x-death").array;
    size_t count = 0;
    for (warren_value item; warren_array_next(&history, &item);) {
        count++;
    }
    return count;
}

static warren_table check_record(const struct journey *journey, size_t index, const char *queue,
                                 const char *reason, int64_t count)
{
    warren_array history = field_of(journey->properties.headers, "x-death").array;
    warren_value item;
    do {
        assert_true(warren_array_next(&history, &item));
    } while (index-- > 0);
    assert_text(field_of(item.table, "queue").bytes, queue);
    assert_text(field_of(item.table, "reason").bytes, reason);
    assert_int_equal(field_of(item.table, "count").integer, count);
    return item.table;
}

static bool is_cycle(const struct journey *journey, const char *queue)
{
    return warren__death_is_cycle(journey->properties.headers, warren_text(queue));
}

static void the_first_death_is_recorded_in_full(void **state)
{
    struct journey *journey = *state;
    const warren_value keys[] = {warren_field_integer("", 1).value,
                                 warren_field_string("", "copy").value};
    publish(journey, &(warren_properties){.headers = WARREN_TABLE(warren_field_array(
                                              "CC", (warren_array){keys, 2, {0}})),
                                          .expiration_ms = 50,
                                          .message_id = WARREN_TEXT_INIT("id")});
    for (size_t nth = 1;
         counting_allocator_fail(&journey->allocator, nth, false), !die(journey, "q", "expired");
         nth++) {
        assert_int_equal(journey->allocator.failures, 1);
    }
    assert_int_equal(journey->allocator.failures, 0);
    assert_null(journey->properties.expiration.data);
    assert_text(journey->properties.message_id, "id");
    assert_true(warren_table_find(journey->properties.headers, "CC", NULL));

    warren_table record = check_record(journey, 0, "q", "expired", 1);
    assert_text(field_of(record, "original-expiration").bytes, "50");
    assert_int_equal(field_of(record, "time").type, WARREN_TYPE_TIMESTAMP);
    warren_bytes wanted_keys = WARREN_TEXT_INIT("S\0\0\0\3keyS\0\0\0\4copy");
    assert_true(warren__bytes_equal(field_of(record, "routing-keys").array.encoded, wanted_keys));

    struct death latest;
    assert_true(warren__death_latest(journey->properties.headers, &latest));
    assert_text(latest.queue, "q");
    assert_text(latest.exchange, "x");
    assert_text(latest.routing_key, "key");
}

static void repeats_are_counted_newest_first(void **state)
{
    struct journey *journey = *state;
    size_t size = 0;
    for (int64_t round = 1; round <= 100; round++) {
        assert_true(die(journey, "work", "rejected"));
        assert_false(is_cycle(journey, "wait"));
        assert_true(die(journey, "wait", "expired"));
        assert_false(is_cycle(journey, "work"));
        assert_int_equal(
            field_of(check_record(journey, 0, "wait", "expired", round), "time").timestamp, 2);
        check_record(journey, 1, "work", "rejected", round);
        assert_true(size == 0 || size == journey->encoded.size);
        size = journey->encoded.size;
    }
    warren_table headers = journey->properties.headers;
    assert_text(field_of(headers, "x-first-death-queue").bytes, "work");
    assert_text(field_of(headers, "x-first-death-reason").bytes, "rejected");
    assert_text(field_of(headers, "x-first-death-exchange").bytes, "x");
    assert_text(field_of(headers, "x-last-death-queue").bytes, "wait");
    assert_text(field_of(headers, "x-last-death-reason").bytes, "expired");
    assert_text(field_of(headers, "x-last-death-exchange").bytes, "x");
}

static void a_rejection_excuses_only_cycles_through_it(void **state)
{
    struct journey *journey = *state;
    assert_true(die(journey, "a", "expired") && die(journey, "b", "rejected"));
    assert_true(die(journey, "c", "maxlen") && die(journey, "d", "expired"));
    assert_false(is_cycle(journey, "a") || is_cycle(journey, "b") || is_cycle(journey, "e"));
    assert_true(is_cycle(journey, "c") && is_cycle(journey, "d"));
}

static void a_republished_history_counts_on_and_closes_no_cycle(void **state)
{
    struct journey *journey = *state;
    for (int64_t round = 1; round <= 3; round++) {
        journey->from_client = true;
        assert_true(die(journey, "first", "expired"));
        assert_false(is_cycle(journey, "second"));
        assert_true(die(journey, "second", "expired"));
        assert_true(is_cycle(journey, "first"));
        check_record(journey, 0, "second", "expired", round);
        assert_int_equal(record_count(journey), 2);
    }
}

/* How many deaths a message has in a ring of queues before a cycle is seen, up to three laps. */
static size_t deaths_in_ring(struct journey *journey, size_t length, bool first_rejects)
{
    publish(journey, NULL);
    char name[32] = "q0";
    size_t deaths = 0;
    do {
        assert_true(
            die(journey, name, first_rejects && deaths % length == 0 ? "rejected" : "maxlen"));
        assert_true(record_count(journey) <= DEATH_RECORDS_MAX);
        (void)snprintf(name, sizeof name, "q%zu", ++deaths % length);
    } while (!is_cycle(journey, name) && deaths < 3 * length);
    return deaths;
}

static void cycles_longer_than_the_history_are_cut(void **state)
{
    static const size_t lengths[] = {1, 2, DEATH_RECORDS_RECENT, DEATH_RECORDS_MAX + 1, 500};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        assert_in_range(deaths_in_ring(*state, lengths[i], false), lengths[i], 2 * lengths[i] - 1);
        assert_int_equal(deaths_in_ring(*state, lengths[i], true), 3 * lengths[i]);
    }
}

static void a_malformed_history_is_harmless(void **state)
{
    struct journey *journey = *state;
    const warren_value items[] = {
        warren_field_integer("", 1).value, warren_field_table("", (warren_table){0}).value,
        warren_field_table("", WARREN_TABLE(warren_field_integer("queue", 1),
                                            warren_field_string("reason", "expired")))
            .value,
        warren_field_table("", WARREN_TABLE(warren_field_string("queue", "q"),
                                            warren_field_string("reason", "expired"),
                                            warren_field_integer("count", INT64_MAX)))
            .value};
    const warren_field histories[] = {warren_field_string("x-death", "text"),
                                      warren_field_array("x-death", (warren_array){items, 3, {0}}),
                                      warren_field_array("x-death", (warren_array){items, 4, {0}})};
    for (size_t i = 0; i < COUNT_OF(histories); i++) {
        struct death latest;
        warren_table headers = {&histories[i], 1, {0}};
        assert_int_equal(warren__death_latest(headers, &latest), i == 2);
        publish(journey, &(warren_properties){.headers = headers});
        assert_true(die(journey, "q", "expired"));
        check_record(journey, 0, "q", "expired", i == 2 ? INT64_MAX : 1);
        assert_int_equal(record_count(journey), 1);
    }
}

#define JOURNEY_TEST(name) cmocka_unit_test_setup_teardown(name, open_journey, close_journey)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOURNEY_TEST(the_first_death_is_recorded_in_full),
        JOURNEY_TEST(repeats_are_counted_newest_first),
        JOURNEY_TEST(a_rejection_excuses_only_cycles_through_it),
        JOURNEY_TEST(a_republished_history_counts_on_and_closes_no_cycle),
        JOURNEY_TEST(cycles_longer_than_the_history_are_cut),
        JOURNEY_TEST(a_malformed_history_is_harmless),
    };
    return cmocka_run_group_tests_name("death", tests, NULL, NULL);
}
