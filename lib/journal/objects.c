#include "journal/objects.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "journal/array.h"

#define STORED_PREFIX "warren"

enum {
    STORED_ID_DIGITS = 16
};

static const char *const stored_suffixes[] = {
    [STORED_LOG] = "log",         [STORED_PACK] = "pack",   [STORED_SNAPSHOT] = "snapshot",
    [STORED_RESERVE] = "reserve", [STORED_CLEAN] = "clean", [STORED_MISSING] = "missing",
};

struct listed_object {
    uint64_t id;
    uint64_t salt;
    uint64_t size;
    enum stored_kind kind;
    unsigned format;
};

struct object_listing {
    const warren_host *host;
    struct buffer found; /* struct listed_object */
    unsigned long newest_format;
};

void warren__object_describe(struct stored_object *object, unsigned format, enum stored_kind kind,
                             uint64_t id, uint64_t salt)
{
    *object = (struct stored_object){.id = id, .salt = salt, .kind = kind, .format = format};
    (void)snprintf(object->name, sizeof object->name,
                   STORED_PREFIX "%u-%016" PRIx64 "-%016" PRIx64 ".%s", format, id, salt,
                   stored_suffixes[kind]);
}

static struct stored_object *object_add(struct object_store *store, struct listed_object listed)
{
    struct stored_object *object = warren__allocate(store->host, sizeof *object);
    if (!object) {
        return NULL;
    }
    warren__object_describe(object, listed.format, listed.kind, listed.id, listed.salt);
    object->size = listed.size;
    store->bytes += listed.size;
    store->next_id = MAX_OF(store->next_id, listed.id + 1);
    warren__mutex_lock(&store->lock);
    warren__map_insert(store->host, &store->by_id, &object->cell, listed.id);
    warren__list_append(&store->objects, &object->link);
    warren__mutex_unlock(&store->lock);
    return object;
}

static void object_forget(struct object_store *store, struct stored_object *object)
{
    warren__mutex_lock(&store->lock);
    warren__map_remove(&store->by_id, &object->cell);
    warren__list_remove(&object->link);
    warren__mutex_unlock(&store->lock);
    store->bytes -= object->size;
    warren__free(store->host, object);
}

/*
 * In every format, a name starts with the prefix, the format, '-' and the id. Any other name that
 * the journal would not have written is someone else's, and is left alone.
 */
static void object_note_listed(void *context, const char *name, uint64_t size)
{
    struct object_listing *listing = context;
    if (!warren__bytes_start_with(warren_text(name), STORED_PREFIX)) {
        return;
    }
    const char *digits = name + strlen(STORED_PREFIX);
    const char *id = digits + strspn(digits, "0123456789");
    if (*id++ != '-' || strspn(id, "0123456789abcdef") != STORED_ID_DIGITS) {
        return;
    }
    char *salt;
    struct listed_object listed = {.id = strtoull(id, &salt, 16), .size = size};
    listed.salt = *salt ? strtoull(salt + 1, NULL, 16) : 0;
    unsigned long format = strtoul(digits, NULL, 10);
    listing->newest_format = MAX_OF(listing->newest_format, format);
    listed.format = (unsigned)MIN_OF(MAX_OF(format, 1), JOURNAL_FORMAT);
    for (listed.kind = STORED_LOG; listed.kind < STORED_MISSING; listed.kind++) {
        struct stored_object described;
        warren__object_describe(&described, listed.format, listed.kind, listed.id, listed.salt);
        if (strcmp(described.name, name) == 0) {
            warren__buffer_append(listing->host, &listing->found, &listed, sizeof listed);
            return;
        }
    }
}

void warren__objects_init(struct object_store *store, const struct journal_budget *budget,
                          const warren_storage *storage, uint64_t salt)
{
    store->budget = budget;
    store->host = &budget->host;
    store->storage = *storage;
    warren__mutex_init(&store->lock, store->host, LOCK_JOURNAL_OBJECTS);
    store->next_id = 1;
    store->salt = salt;
    warren__list_init(&store->objects);
    warren__checksummer_init(&store->checksummer);
}

warren_status warren__objects_list(struct object_store *store, warren_error *error)
{
    struct object_listing listing = {.host = store->host};
    warren_status status =
        store->storage.list(store->storage.context, object_note_listed, &listing);
    if (status == WARREN_OK && listing.newest_format > JOURNAL_FORMAT) {
        status =
            FAIL(error, WARREN_ERR_UNSUPPORTED,
                 "the storage is in format %lu, and this version of warren reads up to format %d",
                 listing.newest_format, JOURNAL_FORMAT);
    }
    if (status == WARREN_OK &&
        (listing.found.failed ||
         !warren__array_sort(store->host, &listing.found, sizeof(struct listed_object), NULL))) {
        status = WARREN_ERR_NO_MEMORY;
    }
    size_t count = LENGTH_OF(struct listed_object, listing.found);
    for (size_t i = 0; status == WARREN_OK && i < count; i++) {
        struct listed_object listed = ARRAY_OF(struct listed_object, listing.found)[i];
        if (warren__object_find(store, listed.id)) {
            status = FAIL(error, WARREN_ERR_CORRUPT,
                          "the storage holds objects of two brokers: two have the id %" PRIx64,
                          listed.id);
        } else if (!object_add(store, listed)) {
            status = WARREN_ERR_NO_MEMORY;
        }
    }
    warren__buffer_free(store->host, &listing.found);
    return status;
}

void warren__objects_free(struct object_store *store)
{
    LIST_EACH (link, &store->objects) {
        warren__free(store->host, CONTAINER_OF(link, struct stored_object, link));
    }
    warren__map_free(store->host, &store->by_id);
    warren__mutex_destroy(&store->lock);
}

struct stored_object *warren__object_find(const struct object_store *store, uint64_t id)
{
    struct map_cell *cell = warren__map_find(&store->by_id, id);
    return cell ? CONTAINER_OF(cell, struct stored_object, cell) : NULL;
}

struct stored_object *warren__object_expect(struct object_store *store, uint64_t id)
{
    struct stored_object *object = warren__object_find(store, id);
    return object ? object
                  : object_add(store, (struct listed_object){.id = id, .kind = STORED_MISSING});
}

warren_status warren__object_create(struct object_store *store, enum stored_kind kind,
                                    uint64_t size_hint, struct stored_object **out_object)
{
    struct listed_object fresh = {.id = store->next_id,
                                  .salt = warren__mix(store->salt + store->next_id),
                                  .kind = kind,
                                  .format = JOURNAL_FORMAT};
    *out_object = object_add(store, fresh);
    if (!*out_object) {
        return WARREN_ERR_NO_MEMORY;
    }
    return store->storage.create(store->storage.context, (*out_object)->name, size_hint);
}

warren_status warren__object_append(struct object_store *store, struct stored_object *object,
                                    const warren_bytes *parts, size_t count)
{
    warren_status status =
        store->storage.append(store->storage.context, object->name, parts, count);
    if (status == WARREN_OK) {
        uint64_t added = 0;
        for (size_t i = 0; i < count; i++) {
            added += parts[i].size;
        }
        store->bytes += added;
        warren__mutex_lock(&store->lock);
        object->size += added;
        warren__mutex_unlock(&store->lock);
    }
    return status;
}

warren_status warren__object_sync(struct object_store *store, struct stored_object *object)
{
    warren_status status = store->storage.sync(store->storage.context, object->name);
    object->synced |= status == WARREN_OK;
    return status;
}

warren_status warren__object_read(const struct object_store *store,
                                  const struct stored_object *object, uint64_t offset, void *buffer,
                                  size_t size)
{
    if (size == 0) {
        return WARREN_OK;
    }
    size_t got = 0;
    warren_status status =
        store->storage.read(store->storage.context, object->name, offset, buffer, size, &got);
    if (status == WARREN_OK) {
        memset((uint8_t *)buffer + got, 0, size - got);
    }
    return status;
}

warren_status warren__object_remove(struct object_store *store, struct stored_object *object)
{
    warren_status status = object->kind == STORED_MISSING
                               ? WARREN_OK
                               : store->storage.remove(store->storage.context, object->name);
    if (status == WARREN_OK) {
        object_forget(store, object);
    }
    return status;
}

void warren__object_abandon(struct object_store *store, struct stored_object *object)
{
    if (object && warren__object_remove(store, object) != WARREN_OK) {
        object->retired = true;
    }
}

void warren__object_report_damage(const struct object_store *store, struct stored_object *object,
                                  uint64_t offset, uint64_t size)
{
    object->damaged = true;
    warren__log(store->host, WARREN_LOG_ERROR,
                "storage: bytes %" PRIu64 " to %" PRIu64 " of %s are corrupt; nothing in them is "
                "used, and the object is kept",
                offset, offset + size, object->name);
}
