/*
 * The journal's objects: their names, their sizes and how much of each is live.
 *
 * A name holds the format, an id that orders objects by age, a random salt and the kind, so no
 * object has a header that damage could take.
 */
#ifndef WARREN_JOURNAL_OBJECTS_H
#define WARREN_JOURNAL_OBJECTS_H

#include <stdatomic.h>

#include <warren/storage.h>

#include "base/checksum.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/map.h"
#include "journal/budget.h"

enum {
    JOURNAL_FORMAT = 2 /* Of new objects. Each format reads those before it as they are. */
};

enum stored_kind {
    STORED_LOG,      /* Batches of changes, with the payloads of their puts. */
    STORED_PACK,     /* Extents. */
    STORED_SNAPSHOT, /* The index. The logs that come after it are replayed on it. */
    STORED_RESERVE,  /* Noise, to remove when storage is full. */
    STORED_CLEAN,    /* Empty. It says that the journal was closed cleanly. */
    STORED_MISSING   /* Only during recovery: referred to, but not there. */
};

struct stored_object {
    /* Constant. */
    uint64_t id;
    uint64_t salt;
    enum stored_kind kind;
    unsigned format;
    char name[56];

    /* Guarded by the store's lock. */
    struct map_cell cell;
    struct list link;
    _Atomic uint64_t size; /* Anyone may read it. */
    uint64_t live_bytes;   /* A shared payload counts once for each place. */
    size_t pins;           /* It is being read, and must not be removed. */

    /* The writer's. */
    bool growing;    /* It is the log or the pack that is being appended to. */
    bool synced;     /* At least once. */
    bool retired;    /* Recovery does not need it. */
    bool moved_from; /* The snapshot places messages here that have since moved. */
    bool leaving;    /* The move in progress will make that so, if it succeeds. */
    bool victim;     /* The move in progress is emptying it. */
    bool unreadable; /* A move could not read it, so leave it be for now. */

    atomic_bool damaged; /* It is kept for good, as evidence. */
};

struct object_store {
    /* Constant. */
    const struct journal_budget *budget;
    const warren_host *host; /* The budget's. */
    warren_storage storage;
    struct checksummer checksummer;

    /* Guards the objects, and the index and pending changes above them. The writer alone changes
     * those, pins aside, so it reads them without. Never held across a call to storage. */
    struct mutex lock;
    struct map by_id;
    struct list objects; /* Oldest first. */

    /* The writer's. */
    uint64_t next_id;
    uint64_t salt;

    _Atomic uint64_t bytes;
};

void warren__objects_init(struct object_store *store, const struct journal_budget *budget,
                          const warren_storage *storage, uint64_t salt);

/* Takes stock of the storage. Errors: WARREN_ERR_UNSUPPORTED if any of it is in a newer format. */
warren_status warren__objects_list(struct object_store *store, warren_error *error);

/* Frees the account of the objects, and leaves the storage as it is. */
void warren__objects_free(struct object_store *store);

struct stored_object *warren__object_find(const struct object_store *store, uint64_t id);

/* Finds an object, or makes a STORED_MISSING one. NULL if there is no memory. */
struct stored_object *warren__object_expect(struct object_store *store, uint64_t id);

/* Describes an object without making or counting it. */
void warren__object_describe(struct stored_object *object, unsigned format, enum stored_kind kind,
                             uint64_t id, uint64_t salt);

/* `out_object` is set even if storage fails, which may have left the object behind. */
warren_status warren__object_create(struct object_store *store, enum stored_kind kind,
                                    uint64_t size_hint, struct stored_object **out_object);

warren_status warren__object_append(struct object_store *store, struct stored_object *object,
                                    const warren_bytes *parts, size_t count);
warren_status warren__object_sync(struct object_store *store, struct stored_object *object);

static inline bool warren__object_holds(const struct stored_object *object, uint64_t offset,
                                        uint64_t size)
{
    uint64_t limit = object->size;
    return offset <= limit && size <= limit - offset;
}

/* What lies beyond the object's end reads as zeros, which no checksum accepts. */
warren_status warren__object_read(const struct object_store *store,
                                  const struct stored_object *object, uint64_t offset, void *buffer,
                                  size_t size);

/* Frees `object` on success. */
warren_status warren__object_remove(struct object_store *store, struct stored_object *object);

/* Removes an object that could not be finished, now or else later. NULL is ignored. */
void warren__object_abandon(struct object_store *store, struct stored_object *object);

/* Logs a range as corrupt, and has the object kept. */
void warren__object_report_damage(const struct object_store *store, struct stored_object *object,
                                  uint64_t offset, uint64_t size);

#endif
