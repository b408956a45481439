/* The fanout exchange: every binding matches. */
#include "route/kind.h"

struct fanout_router {
    struct router router;
    struct route_set routes;
};

static warren_status fanout_add(struct router *router, struct route *route,
                                const struct route_rule *rule, warren_error *error)
{
    (void)rule;
    struct fanout_router *fanout = (struct fanout_router *)router;
    return warren__route_set_add(router->host, &fanout->routes, route) ? WARREN_OK
                                                                       : FAIL_NO_MEMORY(error);
}

static void fanout_remove(struct router *router, struct route *route, warren_bytes key)
{
    (void)key;
    warren__route_set_remove(router->host, &((struct fanout_router *)router)->routes, route);
}

static bool fanout_match(const struct router *router, const struct route_query *query,
                         struct matches *matches)
{
    (void)query;
    return warren__matches_add(router->host, matches,
                               &((const struct fanout_router *)router)->routes);
}

static void fanout_clear(struct router *router)
{
    warren__route_set_free(router->host, &((struct fanout_router *)router)->routes);
}

const struct router_kind warren__fanout_kind = {.size = sizeof(struct fanout_router),
                                                .add = fanout_add,
                                                .remove = fanout_remove,
                                                .match = fanout_match,
                                                .clear = fanout_clear};
