/* What each type of exchange provides. Its state begins with a `struct router`, and starts zero. */
#ifndef WARREN_ROUTE_KIND_H
#define WARREN_ROUTE_KIND_H

#include "base/bytes.h"
#include "route/route_set.h"

struct router_kind {
    size_t size;

    /* Optional. Reads the exchange's arguments. */
    warren_status (*configure)(struct router *router, warren_table arguments, warren_error *error);

    warren_status (*add)(struct router *router, struct route *route, const struct route_rule *rule,
                         warren_error *error);
    void (*remove)(struct router *router, struct route *route, warren_bytes key);
    bool (*match)(const struct router *router, const struct route_query *query,
                  struct matches *matches);

    /* Frees what the router holds, without touching a route. */
    void (*clear)(struct router *router);
};

struct router {
    struct router_kind kind;
    const warren_host *host;
    uint64_t seed; /* Secret, so that clients cannot choose keys that collide. */
    bool reads_properties;
};

extern const struct router_kind warren__direct_kind;
extern const struct router_kind warren__fanout_kind;
extern const struct router_kind warren__topic_kind;
extern const struct router_kind warren__headers_kind;
extern const struct router_kind warren__consistent_hash_kind;

#endif
