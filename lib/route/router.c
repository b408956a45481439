#include "route/router.h"

#include "base/os.h"
#include "route/kind.h"

static const struct router_kind *const router_kinds[] = {
    [WARREN_EXCHANGE_DIRECT] = &warren__direct_kind,
    [WARREN_EXCHANGE_FANOUT] = &warren__fanout_kind,
    [WARREN_EXCHANGE_TOPIC] = &warren__topic_kind,
    [WARREN_EXCHANGE_HEADERS] = &warren__headers_kind,
    [WARREN_EXCHANGE_CONSISTENT_HASH] = &warren__consistent_hash_kind};

warren_status warren__router_create(const warren_host *host, warren_exchange_type type,
                                    warren_table arguments, struct router **out_router,
                                    warren_error *error)
{
    *out_router = NULL;
    if ((size_t)type >= COUNT_OF(router_kinds)) {
        return FAIL(error, WARREN_ERR_INVALID, "%d is not an exchange type", (int)type);
    }
    struct router_kind kind = *router_kinds[type];
    uint64_t seed = 0;
    if (!warren__random(&seed, sizeof seed)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "the system gave no random bytes");
    }
    struct router *router = warren__allocate_zeroed(host, kind.size);
    if (!router) {
        return FAIL_NO_MEMORY(error);
    }
    *router = (struct router){.kind = kind, .host = host, .seed = seed};
    warren_status status = kind.configure ? kind.configure(router, arguments, error) : WARREN_OK;
    if (status != WARREN_OK) {
        warren__router_destroy(router);
        return status;
    }
    *out_router = router;
    return WARREN_OK;
}

void warren__router_destroy(struct router *router)
{
    if (router) {
        router->kind.clear(router);
        warren__free(router->host, router);
    }
}

warren_status warren__router_add(struct router *router, struct route *route,
                                 const struct route_rule *rule, warren_error *error)
{
    if (rule->key.size > WARREN_NAME_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "the binding key is longer than %d bytes",
                    WARREN_NAME_MAX);
    }
    return router->kind.add(router, route, rule, error);
}

void warren__router_remove(struct router *router, struct route *route, warren_bytes key)
{
    router->kind.remove(router, route, key);
}

bool warren__router_follows_key(const struct router *router)
{
    return !router->reads_properties;
}

bool warren__router_match(const struct router *router, const struct route_query *query,
                          struct matches *matches)
{
    return router->kind.match(router, query, matches);
}
