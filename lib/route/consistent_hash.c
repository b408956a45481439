/*
 * The consistent-hash exchange: one binding for each message, chosen in proportion to weight.
 *
 * A binding has a fixed number of points on a ring, which follow from its identity, and a message
 * has a few probes. The point whose distance after a probe, divided by its weight, is least wins.
 * So placement depends only on which bindings exist, a new binding only takes keys from the others,
 * and a weight costs nothing. A binding's share is within a few percent of its due.
 *
 * Bindings whose weights are within a factor of two share a ring, which tells a search how far it
 * need look. As in RabbitMQ, a destination that is bound several times has the weight of its first
 * binding only.
 */
#include "base/list.h"
#include "base/map.h"
#include "message/table.h"
#include "route/kind.h"

/* Changing either moves the keys of every exchange that is stored. */
enum {
    RING_POINTS = 128,
    RING_PROBES = 8
};

#define RING_WEIGHT_MAX (UINT64_C(1) << 53)

struct ring_point {
    struct ring_point *next; /* In its bucket. */
    uint32_t position;
    uint32_t number; /* Among its member's points. */
};

struct ring_member {
    struct list link;
    struct map_cell cell; /* In `leading`, unless it is dormant. */
    struct list twins;    /* A circle of the destination's members, in order of arrival. */
    bool dormant;
    struct ring *ring;
    void *destination;
    uint64_t identity;
    double weight;
    struct ring_point points[RING_POINTS];
};

struct ring {
    struct list link;
    struct list members; /* Never empty. */
    size_t member_count;
    uint64_t weight_limit; /* A power of two. Every weight is at most this, and over half of it. */
    unsigned shift;        /* From a position to its bucket. */
    struct ring_point **buckets;
};

enum ring_source {
    RING_BY_KEY,
    RING_BY_HEADER,
    RING_BY_CORRELATION_ID,
    RING_BY_MESSAGE_ID,
    RING_BY_TIMESTAMP
};

struct ring_router {
    struct router router;
    struct list rings;
    struct map leading; /* Each destination's first member. */
    enum ring_source source;
    size_t header_size;
    uint8_t header[WARREN_NAME_MAX];
};

static uint32_t ring_position(uint64_t hash, unsigned number)
{
    return (uint32_t)(warren__mix(hash + (number + 1) * UINT64_C(0xe7037ed1a0b428db)) >> 32);
}

/* ---- Bindings ------------------------------------------------------------------------------ */

static void ring_link_points(struct ring *ring, struct ring_member *member)
{
    for (struct ring_point *point = member->points; point < member->points + RING_POINTS; point++) {
        struct ring_point **bucket = &ring->buckets[point->position >> ring->shift];
        point->next = *bucket;
        *bucket = point;
    }
}

/* Keeps about one point to a bucket. Without memory, the buckets stay as they are. */
static void ring_fit_buckets(const warren_host *host, struct ring *ring, size_t member_count)
{
    unsigned shift = 31;
    while (shift > 4 && (UINT64_C(1) << (32 - shift)) / RING_POINTS < member_count) {
        shift--;
    }
    if (ring->buckets && shift >= ring->shift && shift <= ring->shift + 1) {
        return;
    }
    struct ring_point **buckets =
        warren__allocate_zeroed(host, sizeof(struct ring_point *) << (32 - shift));
    if (buckets) {
        warren__free(host, ring->buckets);
        ring->buckets = buckets;
        ring->shift = shift;
        LIST_EACH (link, &ring->members) {
            ring_link_points(ring, CONTAINER_OF(link, struct ring_member, link));
        }
    }
}

static void ring_free(const warren_host *host, struct ring *ring)
{
    LIST_EACH (link, &ring->members) {
        warren__free(host, CONTAINER_OF(link, struct ring_member, link));
    }
    warren__list_remove(&ring->link);
    warren__free(host, ring->buckets);
    warren__free(host, ring);
}

/* The ring for a weight, with room for one more member. NULL if there is no memory. */
static struct ring *ring_for_weight(struct ring_router *hash, uint64_t weight)
{
    const warren_host *host = hash->router.host;
    uint64_t limit = 1;
    while (limit < weight) {
        limit *= 2;
    }
    /* The heaviest ring is first, as it is the likeliest to end a search early. */
    struct list *place = &hash->rings;
    LIST_EACH (link, &hash->rings) {
        struct ring *ring = CONTAINER_OF(link, struct ring, link);
        if (ring->weight_limit == limit) {
            ring_fit_buckets(host, ring, ring->member_count + 1);
            return ring;
        }
        place = ring->weight_limit > limit ? link : place;
    }
    struct ring *ring = warren__allocate_zeroed(host, sizeof *ring);
    if (!ring) {
        return NULL;
    }
    ring->weight_limit = limit;
    warren__list_init(&ring->members);
    warren__list_insert_after(place, &ring->link);
    ring_fit_buckets(host, ring, 1);
    if (!ring->buckets) {
        ring_free(host, ring);
        return NULL;
    }
    return ring;
}

/* Zero if the key is no positive integer. Weights past RING_WEIGHT_MAX count as that. */
static uint64_t ring_parse_weight(warren_bytes key)
{
    const uint8_t *digits = key.data;
    uint64_t weight = 0;
    for (size_t i = key.size > 0 && digits[0] == '+'; i < key.size; i++) {
        unsigned digit = digits[i] - (unsigned)'0';
        if (digit > 9) {
            return 0;
        }
        weight = MIN_OF(10 * weight + digit, RING_WEIGHT_MAX);
    }
    return weight;
}

/* The hash is one to one, so a cell that has it is the destination's. */
static void ring_enrol(struct ring_router *hash, struct ring_member *member)
{
    uint64_t key = warren__mix((uintptr_t)member->destination);
    struct map_cell *first = warren__map_find(&hash->leading, key);
    member->dormant = first != NULL;
    warren__list_init(&member->twins);
    if (first) {
        warren__list_append(&CONTAINER_OF(first, struct ring_member, cell)->twins, &member->twins);
    } else {
        warren__map_insert(hash->router.host, &hash->leading, &member->cell, key);
    }
}

static void ring_withdraw(struct ring_router *hash, struct ring_member *member)
{
    struct ring_member *heir = CONTAINER_OF(member->twins.next, struct ring_member, twins);
    warren__list_remove(&member->twins);
    if (member->dormant) {
        return;
    }
    warren__map_remove(&hash->leading, &member->cell);
    if (heir != member) {
        heir->dormant = false;
        warren__map_insert(hash->router.host, &hash->leading, &heir->cell, member->cell.hash);
    }
}

static warren_status ring_add(struct router *router, struct route *route,
                              const struct route_rule *rule, warren_error *error)
{
    uint64_t weight = ring_parse_weight(rule->key);
    if (weight == 0) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "the binding key '%.*s' is a weight, and must be a positive integer",
                    BYTES_FORMAT(rule->key));
    }
    struct ring_member *member = warren__allocate(router->host, sizeof *member);
    struct ring *ring = member ? ring_for_weight((struct ring_router *)router, weight) : NULL;
    if (!ring) {
        warren__free(router->host, member);
        return FAIL_NO_MEMORY(error);
    }
    member->ring = ring;
    member->destination = route->destination;
    member->identity = rule->identity;
    member->weight = (double)weight;
    for (uint32_t i = 0; i < RING_POINTS; i++) {
        member->points[i] =
            (struct ring_point){NULL, ring_position(warren__mix(rule->identity), i), i};
    }
    ring_enrol((struct ring_router *)router, member);
    ring_link_points(ring, member);
    warren__list_append(&ring->members, &member->link);
    ring->member_count++;
    route->place = member;
    return WARREN_OK;
}

static void ring_remove(struct router *router, struct route *route, warren_bytes key)
{
    (void)key;
    struct ring_member *member = route->place;
    struct ring *ring = member->ring;
    ring_withdraw((struct ring_router *)router, member);
    if (--ring->member_count == 0) {
        ring_free(router->host, ring);
        return;
    }
    for (struct ring_point *point = member->points; point < member->points + RING_POINTS; point++) {
        struct ring_point **link = &ring->buckets[point->position >> ring->shift];
        while (*link != point) {
            link = &(*link)->next;
        }
        *link = point->next;
    }
    warren__list_remove(&member->link);
    warren__free(router->host, member);
    ring_fit_buckets(router->host, ring, ring->member_count);
}

/* ---- Matching ------------------------------------------------------------------------------ */

struct ring_leader {
    const struct ring_member *member; /* NULL at first. */
    double score;
};

static void ring_challenge(struct ring_leader *leader, const struct ring_point *point,
                           uint32_t distance)
{
    const struct ring_member *member =
        CONTAINER_OF(point - point->number, struct ring_member, points);
    double score = (distance + 0.5) / member->weight;
    if (member->dormant) {
        return;
    }
    if (!leader->member || score < leader->score ||
        (score == leader->score && member->identity < leader->member->identity)) {
        *leader = (struct ring_leader){member, score};
    }
}

/* Looks at the points after a probe until they are too far off to win. */
static void ring_search(const struct ring *ring, uint32_t probe, struct ring_leader *leader)
{
    const double limit = (double)ring->weight_limit;
    const uint32_t width = UINT32_C(1) << ring->shift;
    uint32_t start = probe & ~(width - 1);
    do {
        for (const struct ring_point *point = ring->buckets[start >> ring->shift]; point;
             point = point->next) {
            uint32_t distance = point->position - probe;
            if (distance <= leader->score * limit) {
                ring_challenge(leader, point, distance);
            }
        }
        start += width;
    } while ((uint32_t)(start - probe) <= leader->score * limit &&
             start >> ring->shift != probe >> ring->shift);
}

static uint64_t ring_hash_header(const struct ring_router *hash, warren_table headers)
{
    warren_field field;
    while (warren_table_next(&headers, &field)) {
        if (warren__bytes_equal(field.name, (warren_bytes){hash->header, hash->header_size})) {
            return warren__value_hash(&field.value, 0);
        }
    }
    return 0;
}

/* Messages that lack what is hashed all go to one binding, as in RabbitMQ. */
static uint64_t ring_hash_message(const struct ring_router *hash, const struct route_query *query)
{
    if (hash->source == RING_BY_KEY) {
        return warren__hash(query->key, 0);
    }
    if (hash->source == RING_BY_HEADER) {
        return ring_hash_header(hash, query->headers);
    }
    warren_properties properties;
    (void)warren_properties_decode(query->encoded_properties, &properties);
    if (hash->source == RING_BY_TIMESTAMP) {
        return warren__mix(properties.timestamp);
    }
    return warren__hash(
        hash->source == RING_BY_MESSAGE_ID ? properties.message_id : properties.correlation_id, 0);
}

static bool ring_match(const struct router *router, const struct route_query *query,
                       struct matches *matches)
{
    const struct ring_router *hash = (const struct ring_router *)router;
    uint64_t message_hash = ring_hash_message(hash, query);
    struct ring_leader leader = {.score = UINT32_MAX};
    LIST_EACH (link, &hash->rings) {
        const struct ring *ring = CONTAINER_OF(link, struct ring, link);
        uint32_t probes[RING_PROBES];
        for (unsigned i = 0; i < RING_PROBES; i++) {
            probes[i] = ring_position(~message_hash, i);
            PREFETCH(ring->buckets[probes[i] >> ring->shift]);
        }
        for (unsigned i = 0; i < RING_PROBES; i++) {
            ring_search(ring, probes[i], &leader);
        }
    }
    struct route_set winner = {.first = leader.member ? leader.member->destination : NULL};
    return warren__matches_add(router->host, matches, &winner);
}

/* ---- The exchange's arguments -------------------------------------------------------------- */

static warren_status ring_use_header(struct ring_router *hash, const warren_value *name,
                                     warren_error *error)
{
    if (name->type != WARREN_TYPE_STRING || name->bytes.size > WARREN_NAME_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "hash-header is %s, and must be a header's name",
                    warren__value_text(name).text);
    }
    hash->source = RING_BY_HEADER;
    hash->header_size = name->bytes.size;
    warren__store_bytes(hash->header, name->bytes);
    return WARREN_OK;
}

static warren_status ring_use_property(struct ring_router *hash, const warren_value *name,
                                       warren_error *error)
{
    warren_bytes text = name->type == WARREN_TYPE_STRING ? name->bytes : (warren_bytes){0};
    if (warren__bytes_are(text, "correlation_id")) {
        hash->source = RING_BY_CORRELATION_ID;
    } else if (warren__bytes_are(text, "message_id")) {
        hash->source = RING_BY_MESSAGE_ID;
    } else if (warren__bytes_are(text, "timestamp")) {
        hash->source = RING_BY_TIMESTAMP;
    } else {
        return FAIL(error, WARREN_ERR_INVALID,
                    "hash-property is %s, and must be correlation_id, message_id or timestamp",
                    warren__value_text(name).text);
    }
    return WARREN_OK;
}

static warren_status ring_configure(struct router *router, warren_table arguments,
                                    warren_error *error)
{
    struct ring_router *hash = (struct ring_router *)router;
    warren__list_init(&hash->rings);
    warren_value header;
    warren_value property;
    bool by_header = warren_table_find(arguments, "hash-header", &header);
    bool by_property = warren_table_find(arguments, "hash-property", &property);
    router->reads_properties = by_header || by_property;
    if (by_header && by_property) {
        return FAIL(error, WARREN_ERR_INVALID, "hash-header and hash-property exclude each other");
    }
    if (by_header) {
        return ring_use_header(hash, &header, error);
    }
    return by_property ? ring_use_property(hash, &property, error) : WARREN_OK;
}

static void ring_clear(struct router *router)
{
    struct ring_router *hash = (struct ring_router *)router;
    warren__map_free(router->host, &hash->leading);
    LIST_EACH (link, &hash->rings) {
        ring_free(router->host, CONTAINER_OF(link, struct ring, link));
    }
}

const struct router_kind warren__consistent_hash_kind = {.size = sizeof(struct ring_router),
                                                         .configure = ring_configure,
                                                         .add = ring_add,
                                                         .remove = ring_remove,
                                                         .match = ring_match,
                                                         .clear = ring_clear};
