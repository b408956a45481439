#include "catalog/catalog.h"

#include "base/bytes.h"

static struct map *items_of_kind(warren_broker *broker, enum definition_kind kind)
{
    return &broker->catalog->items[kind - DEFINITION_USER];
}

static uint64_t item_key_hash(const warren_broker *broker, const struct definition_key *key)
{
    uint64_t hash = broker->seed;
    for (size_t i = 0; i < key->count; i++) {
        hash = warren__hash(key->parts[i], hash);
    }
    return hash;
}

static struct item *item_find_locked(warren_broker *broker, const struct definition_key *key)
{
    struct map_cell *cell =
        warren__map_find(items_of_kind(broker, key->kind), item_key_hash(broker, key));
    for (; cell; cell = warren__map_find_next(cell)) {
        struct item *item = CONTAINER_OF(cell, struct item, cell);
        size_t same = 0;
        while (same < key->count && warren__bytes_equal(item->key.parts[same], key->parts[same])) {
            same++;
        }
        if (same == item->key.count) {
            return item;
        }
    }
    return NULL;
}

struct item *warren__item_find(warren_broker *broker, const struct definition_key *key)
{
    warren__mutex_lock(&broker->catalog->lock);
    struct item *item = item_find_locked(broker, key);
    if (item) {
        warren__retain(&item->counted);
    }
    warren__mutex_unlock(&broker->catalog->lock);
    return item;
}

void warren__item_publish(struct item *item)
{
    warren_broker *broker = item->broker;
    struct map *items = items_of_kind(broker, item->key.kind);
    warren__retain(&item->counted);
    warren__mutex_lock(&broker->catalog->lock);
    struct item *replaced = item_find_locked(broker, &item->key);
    if (replaced) {
        warren__map_remove(items, &replaced->cell);
        warren__list_remove(&replaced->link);
    }
    warren__map_insert(&broker->host, items, &item->cell, item_key_hash(broker, &item->key));
    warren__mutex_unlock(&broker->catalog->lock);
    warren__item_release(replaced);
}

void warren__item_withdraw(struct item *item, bool erase)
{
    warren_broker *broker = item->broker;
    if (erase) {
        warren__unstore(broker, &item->key);
    }
    warren__list_remove(&item->link);
    warren__mutex_lock(&broker->catalog->lock);
    warren__map_remove(items_of_kind(broker, item->key.kind), &item->cell);
    warren__mutex_unlock(&broker->catalog->lock);
    warren__item_release(item);
}

void warren__catalog_forget_vhost(warren_broker *broker, const char *vhost)
{
    MAP_EACH (cell, items_of_kind(broker, DEFINITION_PERMISSION)) {
        struct item *item = CONTAINER_OF(cell, struct item, cell);
        if (warren__bytes_are(item->key.parts[0], vhost)) {
            warren__item_withdraw(item, true);
        }
    }
}

void warren__catalog_init(warren_broker *broker)
{
    warren__mutex_init(&broker->catalog->lock, &broker->host, LOCK_LEAF);
}

void warren__catalog_destroy(warren_broker *broker)
{
    struct catalog *catalog = broker->catalog;
    /* Last kind first, because permissions are in their users' lists. */
    for (size_t i = COUNT_OF(catalog->items); i-- > 0;) {
        MAP_EACH (cell, &catalog->items[i]) {
            warren__item_withdraw(CONTAINER_OF(cell, struct item, cell), false);
        }
        warren__map_free(&broker->host, &catalog->items[i]);
    }
    warren__mutex_destroy(&catalog->lock);
    warren__buffer_free(&broker->host, &catalog->removals);
}

static void item_gather(struct item *item, struct buffer *gathered)
{
    if (item && warren__buffer_append(&item->broker->host, gathered, &item, sizeof item)) {
        warren__retain(&item->counted);
    }
}

static void items_gather_locked(warren_broker *broker, enum definition_kind kind,
                                warren_filter filter, struct buffer *gathered)
{
    if (kind == DEFINITION_USER && filter.name) {
        struct definition_key key = {kind, 1, {warren_text(filter.name)}};
        item_gather(item_find_locked(broker, &key), gathered);
        return;
    }
    if (kind != DEFINITION_PARAMETER && filter.vhost && filter.name) {
        struct definition_key key = warren__key_in_vhost(kind, filter.vhost, filter.name);
        item_gather(item_find_locked(broker, &key), gathered);
        return;
    }
    MAP_EACH (cell, items_of_kind(broker, kind)) {
        struct item *item = CONTAINER_OF(cell, struct item, cell);
        const warren_bytes *parts = item->key.parts;
        if ((!filter.vhost || kind == DEFINITION_USER ||
             warren__bytes_are(parts[0], filter.vhost)) &&
            (!filter.name || warren__bytes_are(parts[item->key.count - 1], filter.name))) {
            item_gather(item, gathered);
        }
    }
}

void warren__items_gather(warren_broker *broker, enum definition_kind kind, warren_filter filter,
                          struct buffer *gathered)
{
    warren__mutex_lock(&broker->catalog->lock);
    items_gather_locked(broker, kind, filter, gathered);
    warren__mutex_unlock(&broker->catalog->lock);
}
