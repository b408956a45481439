/*
 * An intrusive hash table. Callers hash and compare their own keys:
 *
 *     for (cell = warren__map_find(map, hash); cell; cell = warren__map_find_next(cell)) { ... }
 *
 * An all-zero map is empty. Inserting cannot fail: without memory to grow, chains get longer.
 */
#ifndef WARREN_BASE_MAP_H
#define WARREN_BASE_MAP_H

#include "base/host.h"

struct map_cell {
    struct map_cell *next;
    uint64_t hash;
};

struct map {
    struct map_cell **buckets; /* NULL while `only` serves as the single bucket. */
    struct map_cell *only;
    size_t mask;
    size_t count;
};

static inline struct map_cell *warren__map_match(struct map_cell *cell, uint64_t hash)
{
    while (cell && cell->hash != hash) {
        cell = cell->next;
    }
    return cell;
}

static inline struct map_cell *warren__map_find(const struct map *map, uint64_t hash)
{
    return warren__map_match(map->buckets ? map->buckets[hash & map->mask] : map->only, hash);
}

static inline struct map_cell *warren__map_find_next(const struct map_cell *cell)
{
    return warren__map_match(cell->next, cell->hash);
}

void warren__map_insert(const warren_host *host, struct map *map, struct map_cell *cell,
                        uint64_t hash);
void warren__map_remove(struct map *map, struct map_cell *cell);

/* The cell after `cell`, or the first if that is NULL. Removals do not change the order. */
struct map_cell *warren__map_after(const struct map *map, const struct map_cell *cell);

/* The body may remove and free `cell`, and nothing else. */
#define MAP_EACH(cell, map)                                                                        \
    for (struct map_cell *cell = warren__map_after(map, NULL), *cell##_after = NULL;               \
         (cell) && (cell##_after = warren__map_after(map, cell), true); (cell) = cell##_after)

/* Frees the buckets, not the cells. */
void warren__map_free(const warren_host *host, struct map *map);

#endif
