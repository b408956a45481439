/* The headers index against a scan of every binding. */
#include "rig.h"

#include <string.h>

static const warren_table none = {0};
static const char *const names[] = {"a", "b", "", "x-k", "a longer name"};
static const char *const modes[] = {NULL, "all", "any", "all-with-x", "any-with-x"};
static const warren_value one_item = {.type = WARREN_TYPE_INT32, .integer = 1};

/* Values of one group are equal. Group 0 is void. */
static const struct {
    int group;
    warren_value value;
} values[] = {
    {0, {.type = WARREN_TYPE_VOID}},
    {1, {.type = WARREN_TYPE_INT8, .integer = 1}},
    {1, {.type = WARREN_TYPE_INT64, .integer = 1}},
    {2, {.type = WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("1")}},
    {2, {.type = WARREN_TYPE_BYTES, .bytes = WARREN_TEXT_INIT("1")}},
    {7, {.type = WARREN_TYPE_TIMESTAMP, .timestamp = 0}},
    {3, {.type = WARREN_TYPE_FLOAT, .real = 1}},
    {3, {.type = WARREN_TYPE_DOUBLE, .real = 1}},
    {4, {.type = WARREN_TYPE_BOOL, .boolean = true}},
    {5, {.type = WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("")}},
    {6, {.type = WARREN_TYPE_ARRAY, .array = {.values = &one_item, .count = 1}}},
};

enum {
    ABSENT = -1,
    BINDINGS_MAX = 256
};

struct sample {
    const char *mode;
    int groups[COUNT_OF(names)]; /* Of the first field of each name. */
    warren_field fields[6];
    size_t count;
};

static struct sample random_sample(struct generator *generator, size_t variety, size_t most)
{
    struct sample sample = {.groups = {ABSENT, ABSENT, ABSENT, ABSENT, ABSENT}};
    for (size_t left = generator_below(generator, most + 1); left > 0; left--) {
        size_t name = generator_below(generator, COUNT_OF(names));
        size_t value = generator_below(generator, variety);
        sample.fields[sample.count++] =
            (warren_field){warren_text(names[name]), values[value].value};
        if (sample.groups[name] == ABSENT) {
            sample.groups[name] = values[value].group;
        }
    }
    return sample;
}

static bool naive_matches(const struct sample *binding, const struct sample *message)
{
    bool with_x = binding->mode && strstr(binding->mode, "with-x");
    size_t asked = 0;
    size_t met = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (binding->groups[i] != ABSENT && (with_x || names[i][0] != 'x')) {
            asked++;
            met += message->groups[i] != ABSENT &&
                   (binding->groups[i] == 0 || binding->groups[i] == message->groups[i]);
        }
    }
    return binding->mode && strstr(binding->mode, "any") ? met > 0 : met == asked;
}

static void add_random_binding(struct rig *rig, size_t number, struct generator *generator,
                               size_t variety, struct sample *binding)
{
    *binding = random_sample(generator, variety, 4);
    binding->mode = modes[generator_below(generator, COUNT_OF(modes))];
    if (binding->mode) {
        binding->fields[binding->count++] = warren_field_string("x-match", binding->mode);
    }
    if (rig_add(rig, number, "", (warren_table){binding->fields, binding->count, {0}})) {
        assert_true(rig->allocator.failures > 0);
    }
}

static void run_random_steps(struct rig *rig, struct generator *generator, size_t variety,
                             size_t steps)
{
    static struct sample bindings[BINDINGS_MAX];
    while (steps-- > 0) {
        size_t number = generator_below(generator, rig->count);
        if (rig->bindings[number].added) {
            rig_remove(rig, number);
        } else {
            add_random_binding(rig, number, generator, variety, &bindings[number]);
        }
        struct sample message = random_sample(generator, variety, 6);
        if (!rig_match(rig, "",
                       &(warren_properties){.headers = {message.fields, message.count, {0}}})) {
            assert_true(rig->allocator.failures > 0);
            continue;
        }
        for (size_t i = 0; i < rig->count; i++) {
            assert_int_equal(rig->bindings[i].hits,
                             rig->bindings[i].added && naive_matches(&bindings[i], &message));
        }
    }
}

static void random_binds_and_unbinds(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(4);
    for (size_t variety = 1; variety <= COUNT_OF(values); variety++) {
        struct rig *rig = rig_open(WARREN_EXCHANGE_HEADERS, none, variety % 3 ? BINDINGS_MAX : 4);
        assert_false(warren__router_follows_key(rig->router));
        run_random_steps(rig, &generator, variety, 1500);
        if (variety % 2) {
            rig_empty(rig);
        }
        rig_close(rig);
    }
}

static void a_failed_allocation_changes_nothing(void **state)
{
    (void)state;
    rig_fail_each_allocation(WARREN_EXCHANGE_HEADERS, 30, run_random_steps, 4, 60);
}

static void a_message_without_headers_meets_only_empty_conditions(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_HEADERS, none, 3);
    assert_ok(rig_add(rig, 0, "", none));
    assert_ok(rig_add(rig, 1, "", WARREN_TABLE(warren_field_string("x-match", "any"))));
    assert_ok(rig_add(rig, 2, "", WARREN_TABLE(warren_field_integer("a", 1))));
    assert_true(rig_match(rig, "", NULL));
    assert_int_equal(rig->matches.count, 1);
    assert_int_equal(rig->bindings[0].hits, 1);
    rig_close(rig);
}

static void an_unknown_mode_is_refused(void **state)
{
    (void)state;
    struct rig *rig = rig_open(WARREN_EXCHANGE_HEADERS, none, 1);
    assert_status(rig_add(rig, 0, "", WARREN_TABLE(warren_field_string("x-match", "ALL"))),
                  WARREN_ERR_INVALID);
    assert_contains(rig->error.text, "x-match is 'ALL'");
    assert_status(rig_add(rig, 0, "", WARREN_TABLE(warren_field_integer("x-match", 1))),
                  WARREN_ERR_INVALID);
    assert_contains(rig->error.text, "x-match is 1");
    rig_close(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_binds_and_unbinds),
        cmocka_unit_test(a_failed_allocation_changes_nothing),
        cmocka_unit_test(a_message_without_headers_meets_only_empty_conditions),
        cmocka_unit_test(an_unknown_mode_is_refused),
    };
    return cmocka_run_group_tests_name("headers", tests, NULL, NULL);
}
