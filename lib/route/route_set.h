/* The routes that share one key, pattern or set of conditions. Adding and removing are O(1). */
#ifndef WARREN_ROUTE_ROUTE_SET_H
#define WARREN_ROUTE_ROUTE_SET_H

#include "route/router.h"

/* The members after the first. A route's `index` is its place here plus one. */
struct route_others {
    size_t count;
    size_t capacity;
    struct route_member {
        void *destination;
        struct route *route;
    } members[];
};

/* All zero is empty. Nothing points at a set, so it may be moved. */
struct route_set {
    void *first; /* The destination of the route whose index is 0. */
    struct route_others *others;
};

/* Adding to an empty set cannot fail. */
bool warren__route_set_add(const warren_host *host, struct route_set *set, struct route *route);
void warren__route_set_remove(const warren_host *host, struct route_set *set,
                              const struct route *route);
void warren__route_set_free(const warren_host *host, struct route_set *set);

/* Appends every member's destination, whatever room there is. */
bool warren__matches_add_all(const warren_host *host, struct matches *matches,
                             const struct route_set *set);

static ALWAYS_INLINE bool warren__matches_add(const warren_host *host, struct matches *matches,
                                              const struct route_set *set)
{
    if (!set->first) {
        return true;
    }
    if (set->others || matches->count == matches->capacity) {
        return warren__matches_add_all(host, matches, set);
    }
    matches->destinations[matches->count++] = set->first;
    return true;
}

#endif
