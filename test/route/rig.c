#include "rig.h"

#include <string.h>

#include "message/properties.h"

struct rig *rig_open(warren_exchange_type type, warren_table arguments, size_t count)
{
    struct rig *rig = calloc(1, sizeof *rig + count * sizeof rig->bindings[0]);
    assert_non_null(rig);
    rig->count = count;
    rig->host = warren__host_with_defaults(
        &(warren_host){.allocator = counting_allocator_hooks(&rig->allocator)});
    assert_ok(warren__router_create(&rig->host, type, arguments, &rig->router, &rig->error));
    rig->idle_blocks = rig->allocator.live_blocks;
    return rig;
}

void rig_close(struct rig *rig)
{
    warren__router_destroy(rig->router);
    warren__matches_free(&rig->host, &rig->matches);
    assert_int_equal(rig->allocator.live_blocks, 0);
    free(rig);
}

warren_status rig_add(struct rig *rig, size_t number, const char *key, warren_table arguments)
{
    struct rig_binding *binding = &rig->bindings[number];
    size_t key_size = strlen(key);
    size_t size = 0;
    assert_false(binding->added);
    assert_true(key_size < sizeof binding->key);
    memcpy(binding->key, key, key_size + 1);
    assert_ok(warren_table_encode(arguments, binding->arguments, sizeof binding->arguments, &size));
    assert_true(size <= sizeof binding->arguments);
    struct route_rule rule = {
        {binding->key, key_size}, {.encoded = {binding->arguments, size}}, number};
    binding->route = (struct route){.destination = binding};
    warren_status status = warren__router_add(rig->router, &binding->route, &rule, &rig->error);
    binding->added = status == WARREN_OK;
    return status;
}

void rig_remove(struct rig *rig, size_t number)
{
    warren__router_remove(rig->router, &rig->bindings[number].route,
                          warren_text(rig->bindings[number].key));
    rig->bindings[number].added = false;
}

void rig_empty(struct rig *rig)
{
    for (size_t i = 0; i < rig->count; i++) {
        if (rig->bindings[i].added) {
            rig_remove(rig, i);
        }
    }
    warren__matches_free(&rig->host, &rig->matches);

    /* A map keeps its buckets, and a router has at most two. */
    assert_true(rig->allocator.live_blocks <= rig->idle_blocks + 2);
}

bool rig_match(struct rig *rig, const char *key, const warren_properties *properties)
{
    uint8_t encoded[1024];
    size_t size = 0;
    struct property_summary summary;
    assert_ok(warren_properties_encode(properties, encoded, sizeof encoded, &size));
    assert_true(size <= sizeof encoded);
    assert_ok(warren__properties_summarize((warren_bytes){encoded, size}, &summary, NULL));

    /* With no terminator, so that a sanitizer sees a read past the end. */
    size_t key_size = strlen(key);
    void *exact = key_size ? malloc(key_size) : NULL;
    if (exact) {
        memcpy(exact, key, key_size);
    }
    struct route_query query = {{exact, key_size}, {encoded, size}, summary.headers};
    rig->matches.count = 0;
    bool matched = warren__router_match(rig->router, &query, &rig->matches);
    free(exact);

    for (size_t i = 0; i < rig->count; i++) {
        rig->bindings[i].hits = 0;
    }
    for (size_t i = 0; matched && i < rig->matches.count; i++) {
        ((struct rig_binding *)rig->matches.destinations[i])->hits++;
    }
    return matched;
}

void rig_fail_each_allocation(warren_exchange_type type, size_t count,
                              void (*run)(struct rig *, struct generator *, size_t variety,
                                          size_t steps),
                              size_t variety, size_t steps)
{
    bool fired = true;
    for (size_t nth = 2; fired; nth++) {
        struct generator generator = generator_seeded(2);
        struct rig *rig = rig_open(type, (warren_table){0}, count);
        counting_allocator_fail(&rig->allocator, nth / 2, nth % 2);
        run(rig, &generator, variety, steps);
        fired = rig->allocator.failures > 0;
        rig_empty(rig);
        rig_close(rig);
    }
}
