/* The direct exchange: a binding matches the key that equals its own. */
#include "base/map.h"
#include "route/kind.h"

struct direct_entry {
    struct map_cell cell;
    struct route_set routes; /* Never empty. */
    uint8_t key_size;
    uint8_t key[];
};

struct direct_router {
    struct router router;
    struct map entries;
};

static ALWAYS_INLINE struct direct_entry *direct_find(const struct direct_router *direct,
                                                      warren_bytes key, uint64_t hash)
{
    for (struct map_cell *cell = warren__map_find(&direct->entries, hash); cell;
         cell = warren__map_find_next(cell)) {
        struct direct_entry *entry = CONTAINER_OF(cell, struct direct_entry, cell);
        if (warren__bytes_equal((warren_bytes){entry->key, entry->key_size}, key)) {
            return entry;
        }
    }
    return NULL;
}

static warren_status direct_add(struct router *router, struct route *route,
                                const struct route_rule *rule, warren_error *error)
{
    struct direct_router *direct = (struct direct_router *)router;
    uint64_t hash = warren__hash(rule->key, router->seed);
    struct direct_entry *entry = direct_find(direct, rule->key, hash);
    if (!entry) {
        entry = warren__allocate_zeroed(router->host, sizeof *entry + rule->key.size);
        if (!entry) {
            return FAIL_NO_MEMORY(error);
        }
        entry->key_size = (uint8_t)rule->key.size;
        warren__store_bytes(entry->key, rule->key);
        warren__map_insert(router->host, &direct->entries, &entry->cell, hash);
    }
    route->place = entry;
    return warren__route_set_add(router->host, &entry->routes, route) ? WARREN_OK
                                                                      : FAIL_NO_MEMORY(error);
}

static void direct_remove(struct router *router, struct route *route, warren_bytes key)
{
    (void)key;
    struct direct_entry *entry = route->place;
    warren__route_set_remove(router->host, &entry->routes, route);
    if (!entry->routes.first) {
        warren__map_remove(&((struct direct_router *)router)->entries, &entry->cell);
        warren__free(router->host, entry);
    }
}

static bool direct_match(const struct router *router, const struct route_query *query,
                         struct matches *matches)
{
    const struct direct_entry *entry = direct_find((const struct direct_router *)router, query->key,
                                                   warren__hash(query->key, router->seed));
    return !entry || warren__matches_add(router->host, matches, &entry->routes);
}

static void direct_clear(struct router *router)
{
    struct direct_router *direct = (struct direct_router *)router;
    MAP_EACH (cell, &direct->entries) {
        struct direct_entry *entry = CONTAINER_OF(cell, struct direct_entry, cell);
        warren__route_set_free(router->host, &entry->routes);
        warren__free(router->host, entry);
    }
    warren__map_free(router->host, &direct->entries);
}

const struct router_kind warren__direct_kind = {.size = sizeof(struct direct_router),
                                                .add = direct_add,
                                                .remove = direct_remove,
                                                .match = direct_match,
                                                .clear = direct_clear};
