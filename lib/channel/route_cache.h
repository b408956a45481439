/*
 * The exchanges and routes that one channel has lately used, each valid for one generation of its
 * vhost. A remembered route is published to without a lock, or a write outside its queues.
 */
#ifndef WARREN_CHANNEL_ROUTE_CACHE_H
#define WARREN_CHANNEL_ROUTE_CACHE_H

#include "vhost/exchange.h"
#include "vhost/routing.h"

enum {
    CACHED_EXCHANGES = 32,
    CACHED_EXCHANGE_PLACES = 8, /* How many of those one name may be in. */
    CACHED_ROUTES = 64
};

struct known_route {
    uint64_t generation;
    struct exchange_use *use;
    warren_bytes exchange;
    warren_bytes key;
    size_t count;
    struct named_queue *queues[]; /* Retained. */
};

struct route_tables {
    struct exchange_use uses[CACHED_EXCHANGES];
    struct known_route *routes[CACHED_ROUTES];
    uint32_t sightings[CACHED_ROUTES]; /* A route is remembered the second time that it is seen. */
};

/* All zero is empty. */
struct route_cache {
    struct known_route *last_route;
    struct exchange_use *last_use;
    struct route_tables *tables;
    unsigned next_use;
    struct reach reach; /* Holds the latest route, unless that is remembered. */
};

struct found_route {
    struct destinations to;
    struct exchange_use *use;
};

/* Checks the exchange and the right to publish to it. Clear the cache's reach afterwards. */
warren_status warren__route_look_up(warren_channel *channel, warren_bytes exchange,
                                    const struct routing *routing, struct found_route *out_route);

static ALWAYS_INLINE bool warren__route_is(const struct known_route *route, uint64_t generation,
                                           warren_bytes exchange, warren_bytes key)
{
    return route && route->generation == generation && warren__bytes_equal(route->key, key) &&
           warren__bytes_equal(route->exchange, exchange);
}

static inline struct found_route warren__route_found(struct known_route *route)
{
    return (struct found_route){{route->queues, route->count, 0}, route->use};
}

void warren__route_cache_free(const warren_host *host, struct route_cache *cache);

#endif
