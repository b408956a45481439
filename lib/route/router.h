/*
 * One exchange's bindings, compiled for matching: keys in, destinations out.
 *
 * A router knows nothing of queues or locks. Any number of threads may match at once, as a match
 * writes only to its own `struct matches`; adding and removing need the router to themselves.
 */
#ifndef WARREN_ROUTE_ROUTER_H
#define WARREN_ROUTE_ROUTER_H

#include <warren/warren.h>

#include "base/buffer.h"

struct router;

/* What a binding asks for. A router copies what it needs. */
struct route_rule {
    warren_bytes key;
    warren_table arguments; /* Checked, and in the encoded form. */
    uint64_t identity;      /* A hash that is the same for the same binding after a restart. */
};

/* One binding, as a router sees it. The caller owns it, and leaves it be while it is added. */
struct route {
    void *destination; /* Not NULL. */

    /* The router's own, so that removing needs no search. */
    void *place;
    size_t index;
};

/* What is being routed. */
struct route_query {
    warren_bytes key;
    warren_bytes encoded_properties; /* Checked. */
    warren_table headers;
};

/* All zero is empty. Keep one per thread and reuse it, so that matching seldom allocates. */
struct matches {
    void **destinations; /* One for each matching route, so a destination may repeat. */
    size_t count;
    size_t capacity;
    struct buffer scratch;
};

/* `host` must outlive the router. Of the exchange's `arguments`, it copies what it needs. */
warren_status warren__router_create(const warren_host *host, warren_exchange_type type,
                                    warren_table arguments, struct router **out_router,
                                    warren_error *error);

/* Frees the router and not its routes, which need not have been removed. NULL is ignored. */
void warren__router_destroy(struct router *router);

/* A failure, such as a bad "x-match" or weight, changes nothing. */
warren_status warren__router_add(struct router *router, struct route *route,
                                 const struct route_rule *rule, warren_error *error);

/* `key` is the one that it was added with. */
void warren__router_remove(struct router *router, struct route *route, warren_bytes key);

/* Whether the key alone decides a match, so that the result may be remembered by key. */
bool warren__router_follows_key(const struct router *router);

/* Appends to `matches`. False if there was no memory. */
bool warren__router_match(const struct router *router, const struct route_query *query,
                          struct matches *matches);

void warren__matches_free(const warren_host *host, struct matches *matches);

#endif
