/* Finding users, permissions, policies and parameters by key. admin_item.c makes them. */
#include "base/bytes.h"
#include "catalog/item.h"
#include "channel/rights.h"

void warren__item_release(struct item *item)
{
    if (item) {
        warren__release(&item->counted);
    }
}

struct map *warren__items_of_kind(warren_broker *broker, enum definition_kind kind)
{
    return &broker->access->items[kind - DEFINITION_USER];
}

static uint64_t item_key_hash(const warren_broker *broker, const struct definition_key *key)
{
    uint64_t hash = broker->seed;
    for (size_t i = 0; i < key->count; i++) {
        hash = warren__hash(key->parts[i], hash);
    }
    return hash;
}

struct item *warren__item_find_locked(warren_broker *broker, const struct definition_key *key)
{
    struct map_cell *cell =
        warren__map_find(warren__items_of_kind(broker, key->kind), item_key_hash(broker, key));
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
    warren__mutex_lock(&broker->access->lock);
    struct item *item = warren__item_find_locked(broker, key);
    if (item) {
        warren__retain(&item->counted);
    }
    warren__mutex_unlock(&broker->access->lock);
    return item;
}

void warren__item_publish(struct item *item)
{
    warren_broker *broker = item->broker;
    struct map *items = warren__items_of_kind(broker, item->key.kind);
    warren__retain(&item->counted);
    warren__mutex_lock(&broker->access->lock);
    struct item *replaced = warren__item_find_locked(broker, &item->key);
    if (replaced) {
        warren__map_remove(items, &replaced->cell);
        warren__list_remove(&replaced->link);
    }
    warren__map_insert(&broker->host, items, &item->cell, item_key_hash(broker, &item->key));
    warren__mutex_unlock(&broker->access->lock);
    warren__item_release(replaced);
}

void warren__item_withdraw(struct item *item, bool erase)
{
    warren_broker *broker = item->broker;
    if (erase) {
        warren__unstore(broker, &item->key);
    }
    warren__list_remove(&item->link);
    warren__mutex_lock(&broker->access->lock);
    warren__map_remove(warren__items_of_kind(broker, item->key.kind), &item->cell);
    warren__mutex_unlock(&broker->access->lock);
    warren__item_release(item);
}

void warren__access_forget_vhost(warren_broker *broker, const char *vhost)
{
    MAP_EACH (cell, warren__items_of_kind(broker, DEFINITION_PERMISSION)) {
        struct item *item = CONTAINER_OF(cell, struct item, cell);
        if (warren__bytes_are(item->key.parts[0], vhost)) {
            warren__item_withdraw(item, true);
        }
    }
}

warren_status warren__access_open(warren_broker *broker)
{
    struct access *access = warren__allocate_zeroed(&broker->host, sizeof *access);
    if (!access) {
        return WARREN_ERR_NO_MEMORY;
    }
    warren__mutex_init(&access->lock, &broker->host, LOCK_LEAF);
    broker->access = access;
    return WARREN_OK;
}

void warren__access_close(warren_broker *broker)
{
    struct access *access = broker->access;
    if (!access) {
        return;
    }
    /* Last kind first, because permissions are in their users' lists. */
    for (size_t i = COUNT_OF(access->items); i-- > 0;) {
        MAP_EACH (cell, &access->items[i]) {
            warren__item_withdraw(CONTAINER_OF(cell, struct item, cell), false);
        }
        warren__map_free(&broker->host, &access->items[i]);
    }
    warren__mutex_destroy(&access->lock);
    warren__free(&broker->host, access);
    broker->access = NULL;
}
