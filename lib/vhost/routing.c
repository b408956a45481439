#include "vhost/routing.h"

enum {
    REACH_SCAN_MAX = 8 /* Up to this many resources are searched without a hash set. */
};

struct walk {
    struct reach *reach;
    const warren_host *host;
    struct vhost *vhost;
    const struct resource *first;
    const struct routing *routing;
    unsigned slot;
};

static size_t pointer_count(const struct buffer *pointers)
{
    return pointers->size / sizeof(struct resource *);
}

/* A queue starts with its resource, so both lists can be read as resources. */
static struct resource *pointer_at(const struct buffer *pointers, size_t at)
{
    return ((struct resource **)(void *)pointers->data)[at];
}

/* False if it was there already. */
static bool reach_set_insert(struct buffer *set, struct resource *resource)
{
    struct resource **slots = (void *)set->data;
    size_t mask = pointer_count(set) - 1;
    size_t at = (size_t)warren__mix((uintptr_t)resource) & mask;
    for (; slots[at]; at = (at + 1) & mask) {
        if (slots[at] == resource) {
            return false;
        }
    }
    slots[at] = resource;
    return true;
}

static bool reach_set_rebuild(const struct walk *walk)
{
    struct reach *reach = walk->reach;
    size_t size = 4 * MAX_OF(reach->set.size, 2 * REACH_SCAN_MAX * sizeof(struct resource *));
    warren__buffer_clear(&reach->set);
    if (!warren__buffer_extend(walk->host, &reach->set, size)) {
        return false;
    }
    memset(reach->set.data, 0, size);
    const struct buffer *lists[] = {&reach->queues, &reach->exchanges};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t at = 0; at < pointer_count(lists[list]); at++) {
            reach_set_insert(&reach->set, pointer_at(lists[list], at));
        }
    }
    return true;
}

static inline bool walk_add(const struct walk *walk, struct resource *resource)
{
    struct reach *reach = walk->reach;
    struct buffer *list = resource->is_queue ? &reach->queues : &reach->exchanges;
    size_t known = pointer_count(&reach->queues) + pointer_count(&reach->exchanges);
    if (resource == walk->first) {
        return true;
    }
    if (known < REACH_SCAN_MAX) {
        for (size_t at = 0; at < pointer_count(list); at++) {
            if (pointer_at(list, at) == resource) {
                return true;
            }
        }
    } else if (2 * known >= pointer_count(&reach->set) && !reach_set_rebuild(walk)) {
        return false;
    } else if (!reach_set_insert(&reach->set, resource)) {
        return true;
    }
    struct resource **added = warren__buffer_extend(walk->host, list, sizeof(struct resource *));
    if (added) {
        *added = resource;
        warren__retain(&resource->counted);
    }
    return added;
}

static bool walk_add_named(const struct walk *walk, bool is_queue, warren_bytes name)
{
    struct resource *resource = warren__resource_find(walk->vhost, is_queue, name, walk->slot);
    if (!resource) {
        return true;
    }
    bool added = walk_add(walk, resource);
    warren__release(&resource->counted);
    return added;
}

static bool walk_match_key(const struct walk *walk, const struct exchange *exchange,
                           const struct route_query *query)
{
    return exchange->router ? warren__router_match(exchange->router, query, &walk->reach->matches)
                            : walk_add_named(walk, true, query->key);
}

static bool walk_match_copies(const struct walk *walk, const struct exchange *exchange,
                              warren_array keys)
{
    struct route_query query = walk->routing->query;
    for (warren_value key; warren_array_next(&keys, &key);) {
        if (key.type == WARREN_TYPE_STRING && key.bytes.size <= WARREN_NAME_MAX) {
            query.key = key.bytes;
            if (!walk_match_key(walk, exchange, &query)) {
                return false;
            }
        }
    }
    return true;
}

static inline bool walk_match(const struct walk *walk, const struct exchange *exchange)
{
    const struct routing *routing = walk->routing;
    return walk_match_key(walk, exchange, &routing->query) &&
           (!routing->cc.encoded.size || walk_match_copies(walk, exchange, routing->cc)) &&
           (!routing->bcc.encoded.size || walk_match_copies(walk, exchange, routing->bcc));
}

uint64_t warren__header_delay(warren_table headers)
{
    warren_value value;
    uint64_t delay_ms = 0;
    if (!warren_table_find(headers, "x-delay", &value)) {
        return 0;
    }
    if (warren_value_is_integer(&value) && value.integer > 0) {
        delay_ms = (uint64_t)value.integer;
    } else if ((value.type == WARREN_TYPE_DOUBLE || value.type == WARREN_TYPE_FLOAT) &&
               value.real > 0) {
        delay_ms = (uint64_t)MIN_OF(value.real, (double)DELAY_MAX_MS);
    } else if (value.type == WARREN_TYPE_STRING) {
        const uint8_t *digits = value.bytes.data;
        for (size_t at = 0; at < value.bytes.size; at++) {
            if (digits[at] < '0' || digits[at] > '9') {
                return 0;
            }
            delay_ms = MIN_OF(10 * delay_ms + (uint64_t)(digits[at] - '0'), DELAY_MAX_MS);
        }
    }
    return MIN_OF(delay_ms, DELAY_MAX_MS);
}

static bool walk_exchange(const struct walk *walk, struct exchange *exchange)
{
    struct reach *reach = walk->reach;
    if (UNLIKELY(exchange->holding)) {
        reach->follows_key = false;
        reach->header_delay_ms = warren__header_delay(walk->routing->query.headers);
        if (reach->header_delay_ms) {
            return walk_add(walk, &exchange->holding->resource);
        }
    }
    if (!exchange->router) {
        return walk_match(walk, exchange);
    }
    struct wide_lock *lock = &warren__resource_stripe(&exchange->resource)->lock;
    char alternate[WARREN_NAME_MAX];
    warren_bytes fallback = {0};
    reach->matches.count = 0;
    warren__read_lock(lock, walk->slot);
    bool complete = walk_match(walk, exchange);
    for (size_t at = 0; complete && at < reach->matches.count; at++) {
        complete = walk_add(walk, reach->matches.destinations[at]);
    }
    if (!reach->matches.count && exchange->alternate) {
        fallback = warren_text(exchange->alternate);
        fallback.data = memcpy(alternate, fallback.data, fallback.size);
    }
    reach->follows_key = reach->follows_key && warren__router_follows_key(exchange->router);
    warren__read_unlock(lock, walk->slot);
    return complete && (!fallback.data || walk_add_named(walk, false, fallback));
}

bool warren__reach_compute(struct reach *reach, struct exchange *exchange,
                           const struct routing *routing, unsigned slot)
{
    struct vhost *vhost = exchange->resource.vhost;
    struct walk walk = {reach, vhost->services.host, vhost, &exchange->resource, routing, slot};
    reach->follows_key = !routing->cc.encoded.size && !routing->bcc.encoded.size;
    for (size_t next = 0; walk_exchange(&walk, exchange); next++) {
        if (next == pointer_count(&reach->exchanges)) {
            return true;
        }
        exchange = warren__as_exchange(pointer_at(&reach->exchanges, next));
    }
    return false;
}

static void reach_release_all(struct buffer *resources)
{
    for (size_t at = 0; at < pointer_count(resources); at++) {
        warren__release(&pointer_at(resources, at)->counted);
    }
    warren__buffer_clear(resources);
}

void warren__reach_clear(struct reach *reach)
{
    reach_release_all(&reach->queues);
    reach_release_all(&reach->exchanges);
    warren__buffer_clear(&reach->set);
    reach->header_delay_ms = 0;
}

void warren__reach_free(const warren_host *host, struct reach *reach)
{
    warren__buffer_free(host, &reach->queues);
    warren__buffer_free(host, &reach->exchanges);
    warren__buffer_free(host, &reach->set);
    warren__matches_free(host, &reach->matches);
}
