/* Storage in memory. It is also the shortest example of a backend. */

#include <warren/storage.h>

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/lock.h"
#include "base/map.h"

struct memory_object {
    struct map_cell cell;
    struct buffer contents;
    char name[];
};

struct warren_memory_store {
    /* Constant. */
    warren_host host;
    uint64_t capacity_bytes;

    /* Guarded by lock. */
    struct mutex lock;
    struct map objects;
    uint64_t used_bytes;
    bool open;
};

static struct memory_object *memory_object_find(const warren_memory_store *store, const char *name)
{
    for (struct map_cell *cell =
             warren__map_find(&store->objects, warren__hash(warren_text(name), 0));
         cell; cell = warren__map_find_next(cell)) {
        struct memory_object *object = CONTAINER_OF(cell, struct memory_object, cell);
        if (strcmp(object->name, name) == 0) {
            return object;
        }
    }
    return NULL;
}

static void memory_object_free(warren_memory_store *store, struct memory_object *object)
{
    store->used_bytes -= object->contents.size;
    warren__map_remove(&store->objects, &object->cell);
    warren__buffer_free(&store->host, &object->contents);
    warren__free(&store->host, object);
}

static warren_status memory_store_list(void *context, void (*found)(void *, const char *, uint64_t),
                                       void *found_context)
{
    warren_memory_store *store = context;
    warren__mutex_lock(&store->lock);
    MAP_EACH (cell, &store->objects) {
        const struct memory_object *object = CONTAINER_OF(cell, struct memory_object, cell);
        found(found_context, object->name, object->contents.size);
    }
    warren__mutex_unlock(&store->lock);
    return WARREN_OK;
}

static warren_status memory_store_create(void *context, const char *name, uint64_t size_hint)
{
    (void)size_hint;
    warren_memory_store *store = context;
    size_t size = strlen(name) + 1;
    struct memory_object *object = warren__allocate_zeroed(&store->host, sizeof *object + size);
    if (!object) {
        return WARREN_ERR_NO_MEMORY;
    }
    memcpy(object->name, name, size);
    warren__mutex_lock(&store->lock);
    warren__map_insert(&store->host, &store->objects, &object->cell,
                       warren__hash(warren_text(name), 0));
    warren__mutex_unlock(&store->lock);
    return WARREN_OK;
}

static warren_status memory_store_append(void *context, const char *name, const warren_bytes *parts,
                                         size_t count)
{
    warren_memory_store *store = context;
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += parts[i].size;
    }
    warren_status status = WARREN_OK;
    warren__mutex_lock(&store->lock);
    struct memory_object *object = memory_object_find(store, name);
    if (!object) {
        status = WARREN_ERR_STORAGE;
    } else if (size > store->capacity_bytes - store->used_bytes) {
        status = WARREN_ERR_FULL;
    } else if (size > SIZE_MAX / 2 ||
               !warren__buffer_reserve(&store->host, &object->contents, (size_t)size)) {
        status = WARREN_ERR_NO_MEMORY;
    } else {
        for (size_t i = 0; i < count; i++) {
            warren__buffer_append(&store->host, &object->contents, parts[i].data, parts[i].size);
        }
        store->used_bytes += size;
    }
    warren__mutex_unlock(&store->lock);
    return status;
}

static warren_status memory_store_sync(void *context, const char *name)
{
    (void)context;
    (void)name;
    return WARREN_OK;
}

static warren_status memory_store_read(void *context, const char *name, uint64_t offset,
                                       void *buffer, size_t size, size_t *out_size)
{
    warren_memory_store *store = context;
    *out_size = 0;
    warren__mutex_lock(&store->lock);
    const struct memory_object *object = memory_object_find(store, name);
    if (object && offset < object->contents.size) {
        *out_size = MIN_OF(size, object->contents.size - (size_t)offset);
        memcpy(buffer, object->contents.data + offset, *out_size);
    }
    warren__mutex_unlock(&store->lock);
    return object ? WARREN_OK : WARREN_ERR_STORAGE;
}

static warren_status memory_store_remove(void *context, const char *name)
{
    warren_memory_store *store = context;
    warren__mutex_lock(&store->lock);
    struct memory_object *object = memory_object_find(store, name);
    if (object) {
        memory_object_free(store, object);
    }
    warren__mutex_unlock(&store->lock);
    return WARREN_OK;
}

/* Returns what it was before. */
static bool memory_store_set_open(warren_memory_store *store, bool open)
{
    warren__mutex_lock(&store->lock);
    bool was_open = store->open;
    store->open = open;
    warren__mutex_unlock(&store->lock);
    return was_open;
}

static void memory_store_close(void *context)
{
    memory_store_set_open(context, false);
}

warren_status warren_memory_store_create(const warren_memory_store_options *options,
                                         warren_memory_store **out_store)
{
    warren_memory_store_options given = options ? *options : (warren_memory_store_options){0};
    if (IS_WARREN_ZERO(given.capacity_bytes)) {
        *out_store = NULL;
        return WARREN_ERR_INVALID;
    }
    warren_host host = warren__host_with_defaults(&given.host);
    *out_store = warren__allocate(&host, sizeof **out_store);
    if (!*out_store) {
        return WARREN_ERR_NO_MEMORY;
    }
    **out_store = (warren_memory_store){
        .host = host, .capacity_bytes = given.capacity_bytes ? given.capacity_bytes : UINT64_MAX};
    warren__mutex_init(&(*out_store)->lock, &host, LOCK_LEAF);
    return WARREN_OK;
}

void warren_memory_store_destroy(warren_memory_store *store)
{
    if (!store) {
        return;
    }
    warren_host host = store->host;
    MAP_EACH (cell, &store->objects) {
        memory_object_free(store, CONTAINER_OF(cell, struct memory_object, cell));
    }
    warren__map_free(&host, &store->objects);
    warren__mutex_destroy(&store->lock);
    warren__free(&host, store);
}

warren_status warren_memory_storage_open(warren_memory_store *store, warren_storage *out_storage)
{
    *out_storage = (warren_storage){0};
    if (memory_store_set_open(store, true)) {
        return WARREN_ERR_LOCKED;
    }
    *out_storage = (warren_storage){.engine = warren_journal_engine(),
                                    .list = memory_store_list,
                                    .create = memory_store_create,
                                    .append = memory_store_append,
                                    .sync = memory_store_sync,
                                    .read = memory_store_read,
                                    .remove = memory_store_remove,
                                    .close = memory_store_close,
                                    .context = store};
    return WARREN_OK;
}
