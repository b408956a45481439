/* Where a consistent-hash exchange puts keys: in proportion, and always in the same place. */
#include "rig.h"

#include <stdio.h>

static const warren_table none = {0};

static size_t place_message(struct rig *rig, const char *key, const warren_properties *properties)
{
    assert_true(rig_match(rig, key, properties));
    assert_int_equal(rig->matches.count, 1);
    const struct rig_binding *binding = rig->matches.destinations[0];
    assert_true(binding->added);
    return (size_t)(binding - rig->bindings);
}

static size_t place(struct rig *rig, size_t key_number)
{
    char key[32];
    (void)snprintf(key, sizeof key, "key-%zu", key_number);
    return place_message(rig, key, NULL);
}

static struct rig *open_weighted(const char *const *weights, size_t count)
{
    struct rig *rig = rig_open(WARREN_EXCHANGE_CONSISTENT_HASH, none, count);
    for (size_t i = 0; i < count; i++) {
        assert_ok(rig_add(rig, i, weights[i], none));
    }
    return rig;
}

static void shares_follow_weights(void **state)
{
    (void)state;
    static const char *const rows[][4] = {
        {"1", "1", "1", "1"},
        {"5", "50", "20", "25"},
        {"3000000000000", "4000000000000", "1", "9000000000000"},
    };
    const size_t key_count = 40000;
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        struct rig *rig = open_weighted(rows[row], 4);
        double shares[4] = {0};
        double total = 0;
        for (size_t i = 0; i < key_count; i++) {
            shares[place(rig, i)] += 1.0 / (double)key_count;
        }
        for (size_t i = 0; i < 4; i++) {
            total += strtod(rows[row][i], NULL);
        }
        for (size_t i = 0; i < 4; i++) {
            double due = strtod(rows[row][i], NULL) / total;
            assert_true(shares[i] > 0.92 * due - 1e-4 && shares[i] < 1.08 * due + 1e-4);
        }
        rig_close(rig);
    }
}

static void a_destinations_next_binding_takes_over_from_its_first(void **state)
{
    (void)state;
    struct rig *rig = open_weighted((const char *const[]){"1", "1"}, 2);
    warren_bytes heavy = warren_text("1000000000");
    struct route twins[2];
    for (size_t i = 0; i < COUNT_OF(twins); i++) {
        struct route_rule rule = {.key = heavy, .identity = 100 + i};
        twins[i] = (struct route){.destination = rig->bindings};
        assert_ok(warren__router_add(rig->router, &twins[i], &rule, NULL));
    }
    size_t other_key = 0;
    while (place(rig, other_key) == 0) {
        assert_true(++other_key < 100);
    }
    warren__router_remove(rig->router, &twins[0], heavy);
    assert_int_equal(place(rig, other_key), 1);
    warren__router_remove(rig->router, &rig->bindings[0].route, warren_text("1"));
    assert_int_equal(place(rig, other_key), 0);
    warren__router_remove(rig->router, &twins[1], heavy);
    assert_int_equal(place(rig, other_key), 1);
    rig_close(rig);
}

/* Stored exchanges depend on these, on every machine. */
static void placements_never_change(void **state)
{
    (void)state;
    struct rig *rig = open_weighted((const char *const[]){"1", "2", "3", "4"}, 4);
    char placements[25] = {0};
    for (size_t i = 0; i + 1 < sizeof placements; i++) {
        placements[i] = (char)('0' + place(rig, i));
    }
    assert_string_equal(placements, "100321333321302111022333");
    rig_close(rig);
}

static void only_the_changed_binding_gains_or_loses_keys(void **state)
{
    (void)state;
    static const char *const weights[] = {"1", "1", "1", "2", "3", "4", "9"};
    struct generator generator = generator_seeded(6);
    struct rig *rig = rig_open(WARREN_EXCHANGE_CONSISTENT_HASH, none, 60);
    size_t places[100] = {0};
    assert_ok(rig_add(rig, 0, "1", none));
    for (size_t step = 0; step < 400; step++) {
        size_t number = 1 + generator_below(&generator, rig->count - 1);
        counting_allocator_fail(&rig->allocator, generator_below(&generator, 5), true);
        if (rig->bindings[number].added) {
            rig_remove(rig, number);
        } else if (step < 250 && rig_add(rig, number, weights[number % COUNT_OF(weights)], none)) {
            assert_true(rig->allocator.failures > 0);
        }
        counting_allocator_fail(&rig->allocator, 0, false);
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            size_t now = place(rig, i);
            assert_true(now == places[i] || now == number || places[i] == number);
            places[i] = now;
        }
    }

    struct rig *fresh = rig_open(WARREN_EXCHANGE_CONSISTENT_HASH, none, rig->count);
    for (size_t i = rig->count; i-- > 0;) {
        if (rig->bindings[i].added) {
            assert_ok(rig_add(fresh, i, rig->bindings[i].key, none));
        }
    }
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        assert_int_equal(place(fresh, i), places[i]);
    }
    rig_empty(rig);
    assert_true(rig_match(rig, "key", NULL));
    assert_int_equal(rig->matches.count, 0);
    rig_close(fresh);
    rig_close(rig);
}

static void a_weight_is_a_positive_integer_of_any_size(void **state)
{
    (void)state;
    static const char *const refused[] = {"", "0", "-1", "+", "word", "1.5", "1 "};
    struct rig *rig = rig_open(WARREN_EXCHANGE_CONSISTENT_HASH, none, 2);
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        assert_status(rig_add(rig, 0, refused[i], none), WARREN_ERR_INVALID);
        assert_contains(rig->error.text, "positive integer");
    }
    assert_ok(rig_add(rig, 0, "+1", none));
    assert_ok(rig_add(rig, 1, "99999999999999999999999999999999", none));
    assert_int_equal(place(rig, 0), 1);
    assert_true(rig->allocator.peak_bytes < 16384);
    rig_close(rig);
}

static void a_header_or_property_can_replace_the_key(void **state)
{
    (void)state;
    const warren_field sources[] = {warren_field_string("hash-header", "user"),
                                    warren_field_string("hash-property", "correlation_id"),
                                    warren_field_string("hash-property", "message_id"),
                                    warren_field_string("hash-property", "timestamp")};
    for (size_t source = 0; source < COUNT_OF(sources); source++) {
        struct rig *rig =
            rig_open(WARREN_EXCHANGE_CONSISTENT_HASH, (warren_table){&sources[source], 1, {0}}, 3);
        assert_false(warren__router_follows_key(rig->router));
        for (size_t i = 0; i < rig->count; i++) {
            assert_ok(rig_add(rig, i, "1", none));
        }
        unsigned used = 0;
        for (uint8_t user = 1; user < 50; user++) {
            const warren_properties forms[] = {
                {.headers = WARREN_TABLE(warren_field_integer("user", user))},
                {.correlation_id = {&user, 1}},
                {.message_id = {&user, 1}},
                {.timestamp = user}};
            size_t chosen = place_message(rig, "one", &forms[source]);
            assert_int_equal(place_message(rig, "two", &forms[source]), chosen);
            assert_int_equal(place_message(rig, "one", &forms[(source + 1) % 4]), place(rig, user));
            used |= 1U << chosen;
        }
        assert_int_equal(used, 7);
        rig_close(rig);
    }
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    const warren_table tables[] = {
        WARREN_TABLE(warren_field_integer("hash-header", 1)),
        WARREN_TABLE(warren_field_string("hash-property", "app_id")),
        WARREN_TABLE(warren_field_string("hash-property", "timestamp"),
                     warren_field_string("hash-header", "user")),
    };
    warren_host host = warren__host_with_defaults(NULL);
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        struct router *router = NULL;
        warren_error error;
        assert_status(warren__router_create(&host, WARREN_EXCHANGE_CONSISTENT_HASH, tables[i],
                                            &router, &error),
                      WARREN_ERR_INVALID);
        assert_contains(error.text, tables[i].fields[0].name.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_weights),
        cmocka_unit_test(a_destinations_next_binding_takes_over_from_its_first),
        cmocka_unit_test(placements_never_change),
        cmocka_unit_test(only_the_changed_binding_gains_or_loses_keys),
        cmocka_unit_test(a_weight_is_a_positive_integer_of_any_size),
        cmocka_unit_test(a_header_or_property_can_replace_the_key),
        cmocka_unit_test(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests_name("consistent hash", tests, NULL, NULL);
}
