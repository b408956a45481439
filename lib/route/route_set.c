#include "route/route_set.h"

static bool route_set_resize(const warren_host *host, struct route_set *set, size_t capacity)
{
    size_t count = set->others ? set->others->count : 0;
    struct route_others *others = warren__reallocate(
        host, set->others, sizeof *others + capacity * sizeof(struct route_member));
    if (!others) {
        return false;
    }
    others->count = count;
    others->capacity = capacity;
    set->others = others;
    return true;
}

bool warren__route_set_add(const warren_host *host, struct route_set *set, struct route *route)
{
    if (!set->first) {
        set->first = route->destination;
        route->index = 0;
        return true;
    }
    if ((!set->others || set->others->count == set->others->capacity) &&
        !route_set_resize(host, set, set->others ? 2 * set->others->capacity : 2)) {
        return false;
    }
    set->others->members[set->others->count++] = (struct route_member){route->destination, route};
    route->index = set->others->count;
    return true;
}

void warren__route_set_remove(const warren_host *host, struct route_set *set,
                              const struct route *route)
{
    struct route_others *others = set->others;
    if (!others) {
        set->first = NULL;
        return;
    }
    struct route_member last = others->members[--others->count];
    last.route->index = route->index;
    if (route->index == 0) {
        set->first = last.destination;
    } else {
        others->members[route->index - 1] = last;
    }
    if (others->count == 0) {
        warren__free(host, others);
        set->others = NULL;
    } else if (others->count < others->capacity / 8) {
        (void)route_set_resize(host, set, others->capacity / 4);
    }
}

void warren__route_set_free(const warren_host *host, struct route_set *set)
{
    warren__free(host, set->others);
    *set = (struct route_set){0};
}

bool warren__matches_add_all(const warren_host *host, struct matches *matches,
                             const struct route_set *set)
{
    const struct route_others *others = set->others;
    size_t other_count = others ? others->count : 0;
    size_t needed = matches->count + 1 + other_count;
    if (needed > matches->capacity) {
        size_t capacity = MAX_OF(needed, MAX_OF(2 * matches->capacity, 16));
        void **grown = warren__reallocate(host, matches->destinations, capacity * sizeof *grown);
        if (!grown) {
            return false;
        }
        matches->destinations = grown;
        matches->capacity = capacity;
    }
    void **next = matches->destinations + matches->count;
    *next++ = set->first;
    for (size_t i = 0; i < other_count; i++) {
        next[i] = others->members[i].destination;
    }
    matches->count = needed;
    return true;
}

void warren__matches_free(const warren_host *host, struct matches *matches)
{
    warren__free(host, matches->destinations);
    warren__buffer_free(host, &matches->scratch);
    *matches = (struct matches){0};
}
