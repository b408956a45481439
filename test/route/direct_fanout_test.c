/* Direct and fanout routers, under random binds and unbinds with failing allocations. */
#include "rig.h"

#include <string.h>

static const warren_table none = {0};

static void run_steps(warren_exchange_type type, size_t binding_count, size_t steps, size_t nth,
                      bool *out_fired)
{
    static const char *const keys[] = {"", "a", "A", "#", "a.*", "a.b", "a key of some length"};
    struct generator generator = generator_seeded(3);
    struct rig *rig = rig_open(type, none, binding_count);
    assert_true(warren__router_follows_key(rig->router));
    counting_allocator_fail(&rig->allocator, nth / 2, nth % 2);
    while (steps-- > 0) {
        size_t number = generator_below(&generator, rig->count);
        const char *key = keys[generator_below(&generator, COUNT_OF(keys))];
        if (rig->bindings[number].added) {
            rig_remove(rig, number);
        } else if (rig_add(rig, number, key, none) != WARREN_OK) {
            assert_true(rig->allocator.failures > 0);
        }
        if (!rig_match(rig, key, NULL)) {
            assert_true(rig->allocator.failures > 0);
            continue;
        }
        for (size_t i = 0; i < rig->count; i++) {
            const struct rig_binding *binding = &rig->bindings[i];
            bool fits = type == WARREN_EXCHANGE_FANOUT || strcmp(binding->key, key) == 0;
            assert_int_equal(binding->hits, binding->added && fits);
        }
    }
    *out_fired = rig->allocator.failures > 0;
    rig_empty(rig);
    rig_close(rig);
}

static void check_type(warren_exchange_type type)
{
    bool fired = false;
    run_steps(type, 3, 500, 0, &fired);
    run_steps(type, 300, 2000, 0, &fired);
    fired = true;
    for (size_t nth = 2; fired; nth++) {
        run_steps(type, 40, 100, nth, &fired);
    }
}

static void direct_matches_equal_keys(void **state)
{
    (void)state;
    check_type(WARREN_EXCHANGE_DIRECT);
}

static void fanout_matches_everything(void **state)
{
    (void)state;
    check_type(WARREN_EXCHANGE_FANOUT);
}

static void an_unknown_type_is_refused(void **state)
{
    (void)state;
    warren_host host = warren__host_with_defaults(NULL);
    struct router *router = NULL;
    warren_error error;
    assert_status(warren__router_create(&host, (warren_exchange_type)7, none, &router, &error),
                  WARREN_ERR_INVALID);
    assert_contains(error.text, "exchange type");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(direct_matches_equal_keys),
        cmocka_unit_test(fanout_matches_everything),
        cmocka_unit_test(an_unknown_type_is_refused),
    };
    return cmocka_run_group_tests_name("direct and fanout", tests, NULL, NULL);
}
