#include "base/map.h"

static struct map_cell **map_bucket(struct map *map, uint64_t hash)
{
    return map->buckets ? &map->buckets[hash & map->mask] : &map->only;
}

static void map_link(struct map *map, struct map_cell *cell)
{
    struct map_cell **bucket = map_bucket(map, cell->hash);
    cell->next = *bucket;
    *bucket = cell;
}

static void map_resize(const warren_host *host, struct map *map, size_t bucket_count)
{
    struct map resized = {.mask = bucket_count - 1, .count = map->count};
    resized.buckets = warren__allocate_zeroed(host, bucket_count * sizeof(struct map_cell *));
    if (!resized.buckets) {
        return;
    }
    MAP_EACH (cell, map) {
        map_link(&resized, cell);
    }
    warren__free(host, map->buckets);
    *map = resized;
}

void warren__map_insert(const warren_host *host, struct map *map, struct map_cell *cell,
                        uint64_t hash)
{
    if (!map->buckets) {
        if (map->count >= 2) {
            map_resize(host, map, 8);
        }
    } else if (map->count > map->mask) {
        map_resize(host, map, 2 * (map->mask + 1));
    } else if (map->mask > 63 && map->count < map->mask / 16) {
        map_resize(host, map, (map->mask + 1) / 8);
    }
    cell->hash = hash;
    map_link(map, cell);
    map->count++;
}

void warren__map_remove(struct map *map, struct map_cell *cell)
{
    struct map_cell **link = map_bucket(map, cell->hash);
    while (*link != cell) {
        link = &(*link)->next;
    }
    *link = cell->next;
    map->count--;
}

struct map_cell *warren__map_after(const struct map *map, const struct map_cell *cell)
{
    if (cell && cell->next) {
        return cell->next;
    }
    if (!map->buckets || map->count == 0) {
        return cell ? NULL : map->only;
    }
    for (size_t index = cell ? (size_t)(cell->hash & map->mask) + 1 : 0; index <= map->mask;
         index++) {
        if (map->buckets[index]) {
            return map->buckets[index];
        }
    }
    return NULL;
}

void warren__map_free(const warren_host *host, struct map *map)
{
    warren__free(host, map->buckets);
    *map = (struct map){0};
}
