#include "channel/channel.h"

static void route_forget(const warren_host *host, struct route_cache *cache, size_t slot)
{
    struct known_route *route = cache->tables->routes[slot];
    if (route) {
        for (size_t at = 0; at < route->count; at++) {
            warren__release(&route->queues[at]->resource.counted);
        }
        warren__free(host, route);
        cache->tables->routes[slot] = cache->last_route = NULL;
    }
}

static void use_forget(const warren_host *host, struct route_cache *cache, struct exchange_use *use)
{
    if (!use->exchange) {
        return;
    }
    for (size_t slot = 0; slot < CACHED_ROUTES; slot++) {
        if (cache->tables->routes[slot] && cache->tables->routes[slot]->use == use) {
            route_forget(host, cache, slot);
        }
    }
    warren__exchange_use_end(use);
}

void warren__route_cache_free(const warren_host *host, struct route_cache *cache)
{
    for (size_t at = 0; cache->tables && at < CACHED_EXCHANGES; at++) {
        use_forget(host, cache, &cache->tables->uses[at]);
    }
    warren__free(host, cache->tables);
    warren__reach_free(host, &cache->reach);
    *cache = (struct route_cache){0};
}

static inline bool use_is_of(const struct exchange_use *use, warren_bytes name)
{
    return use && use->exchange && warren__bytes_equal(use->exchange->resource.name, name);
}

/* The exchange's own place, or else one that is free, or else one to be taken from another. */
static struct exchange_use *use_place(struct route_cache *cache, warren_bytes name)
{
    struct exchange_use *uses = cache->tables->uses;
    size_t first = (size_t)warren__hash(name, 0);
    for (size_t step = 0; step < CACHED_EXCHANGE_PLACES; step++) {
        struct exchange_use *use = &uses[(first + step) % CACHED_EXCHANGES];
        if (!use->exchange || use_is_of(use, name)) {
            return use;
        }
    }
    return &uses[(first + cache->next_use++ % CACHED_EXCHANGE_PLACES) % CACHED_EXCHANGES];
}

static warren_status use_check(warren_channel *channel, warren_bytes name,
                               struct resource *resource)
{
    char terminated[WARREN_NAME_MAX + 1];
    *warren__store_bytes((uint8_t *)terminated, name) = '\0';
    warren_status status = warren__channel_permit(channel, WARREN_RIGHT_WRITE, false, terminated);
    if (status == WARREN_OK && !resource) {
        return warren__caller_not_found(&channel->caller, false, name);
    }
    if (status == WARREN_OK && warren__as_exchange(resource)->internal) {
        return FAIL(&channel->error, WARREN_ERR_ACCESS, "cannot publish to internal exchange '%s'",
                    terminated);
    }
    return status;
}

static NO_INLINE warren_status use_find(warren_channel *channel, warren_bytes name,
                                        uint64_t generation)
{
    const warren_host *host = &channel->broker->host;
    struct route_cache *cache = &channel->routes;
    if (!cache->tables && !(cache->tables = warren__allocate_zeroed(host, sizeof *cache->tables))) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    struct exchange_use *use = use_place(cache, name);
    if (use_is_of(use, name) && use->generation == generation) {
        cache->last_use = use;
        return WARREN_OK;
    }
    struct resource *resource = warren__resource_find(channel->vhost, false, name, channel->slot);
    warren_status status = use_check(channel, name, resource);
    if (status == WARREN_OK) {
        struct exchange *exchange = warren__as_exchange(resource);
        if (use->exchange != exchange) {
            use_forget(host, cache, use);
            warren__exchange_use_begin(use, exchange);
        }
        use->generation = generation;
        cache->last_use = use;
    }
    if (resource) {
        warren__release(&resource->counted);
    }
    return status;
}

/* Without memory the route is simply not remembered. */
static NO_INLINE void route_remember(const warren_host *host, struct route_cache *cache,
                                     size_t slot, warren_bytes key)
{
    struct destinations to = warren__reach_destinations(&cache->reach);
    size_t queues_size = to.count * sizeof(struct named_queue *);
    struct known_route *route = warren__allocate(host, sizeof *route + queues_size + key.size);
    if (!route) {
        return;
    }
    uint8_t *own_key = (uint8_t *)route->queues + queues_size;
    *route = (struct known_route){.generation = cache->last_use->generation,
                                  .use = cache->last_use,
                                  .exchange = cache->last_use->exchange->resource.name,
                                  .key = {own_key, key.size},
                                  .count = to.count};
    warren__store_bytes(own_key, key);
    for (size_t at = 0; at < to.count; at++) {
        route->queues[at] = to.queues[at];
        warren__retain(&to.queues[at]->resource.counted);
    }
    route_forget(host, cache, slot);
    cache->tables->routes[slot] = cache->last_route = route;
}

warren_status warren__route_look_up(warren_channel *channel, warren_bytes exchange,
                                    const struct routing *routing, struct found_route *out_route)
{
    struct route_cache *cache = &channel->routes;
    uint64_t generation = atomic_load_explicit(&channel->vhost->generation, memory_order_acquire);
    if (UNLIKELY(!use_is_of(cache->last_use, exchange) ||
                 cache->last_use->generation != generation)) {
        warren_status status = use_find(channel, exchange, generation);
        if (status != WARREN_OK) {
            return status;
        }
    }
    struct exchange_use *use = cache->last_use;
    warren_bytes key = routing->query.key;
    uint64_t hash = warren__hash(key, use->exchange->resource.name_cell.hash);
    size_t slot = (size_t)(hash % CACHED_ROUTES);
    uint32_t sighting = (uint32_t)((hash >> 32) + generation);
    struct known_route *known = cache->tables->routes[slot];
    if (warren__route_is(known, generation, exchange, key) && !routing->cc.encoded.size &&
        !routing->bcc.encoded.size) {
        cache->last_route = known;
        *out_route = warren__route_found(known);
        return WARREN_OK;
    }
    if (!warren__reach_compute(&cache->reach, use->exchange, routing, channel->slot)) {
        return FAIL_NO_MEMORY(&channel->error);
    }
    if (cache->tables->sightings[slot] == sighting && cache->reach.follows_key) {
        route_remember(&channel->broker->host, cache, slot, key);
    }
    cache->tables->sightings[slot] = sighting;
    *out_route = (struct found_route){warren__reach_destinations(&cache->reach), use};
    return WARREN_OK;
}
