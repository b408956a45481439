/*
 * Copies a running journal: the objects that hold live messages, and then a snapshot of the index.
 * The snapshot comes last, so an unfinished copy cannot be mistaken for a whole one.
 */
#include "journal/snapshot.h"
#include "journal/writer.h"

struct backup_source {
    struct stored_object *object;
    uint64_t size;
};

struct journal_backup {
    struct journal *journal;
    struct object_store target; /* Its storage is the destination; it keeps no account. */
    struct journal_snapshot snapshot;
    struct buffer sources; /* struct backup_source, each pinned. */
    struct buffer chunk;
    bool source_failed;
};

static void backup_note_object(void *context, const char *name, uint64_t size)
{
    (void)name;
    (void)size;
    *(bool *)context = false;
}

static bool backup_freeze(struct journal_backup *backup)
{
    struct journal *journal = backup->journal;
    warren__mutex_lock(&journal->store.lock);
    bool frozen =
        !journal->log.unapplied && warren__snapshot_take(&journal->index, &backup->snapshot);
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        struct backup_source source = {object, object->size};
        backup->target.next_id = MAX_OF(backup->target.next_id, object->id + 1);
        if (frozen && object->live_bytes > 0) {
            frozen = warren__array_push(journal->host, &backup->sources, &source, sizeof source);
            object->pins += frozen;
        }
    }
    warren__mutex_unlock(&journal->store.lock);
    return frozen;
}

static warren_status backup_copy(struct journal_backup *backup, struct backup_source source)
{
    const warren_storage *to = &backup->target.storage;
    warren_status status = to->create(to->context, source.object->name, 0);
    for (uint64_t offset = 0; status == WARREN_OK && offset < source.size;
         offset += backup->chunk.capacity) {
        warren_bytes part = {backup->chunk.data,
                             (size_t)MIN_OF(source.size - offset, backup->chunk.capacity)};
        status = warren__object_read(&backup->journal->store, source.object, offset,
                                     backup->chunk.data, part.size);
        backup->source_failed = status != WARREN_OK;
        if (status == WARREN_OK) {
            status = to->append(to->context, source.object->name, &part, 1);
        }
    }
    return status == WARREN_OK ? to->sync(to->context, source.object->name) : status;
}

static warren_status backup_write(struct journal_backup *backup)
{
    struct object_store *target = &backup->target;
    warren_status status = WARREN_OK;
    for (size_t i = 0; status == WARREN_OK && i < LENGTH_OF(struct backup_source, backup->sources);
         i++) {
        status = backup_copy(backup, ARRAY_OF(struct backup_source, backup->sources)[i]);
    }
    struct stored_object *object = NULL;
    if (status == WARREN_OK) {
        status = warren__object_create(target, STORED_SNAPSHOT, 0, &object);
    }
    if (status == WARREN_OK) {
        status = warren__snapshot_write(target, object, &backup->snapshot);
    }
    if (status != WARREN_OK) {
        warren__object_abandon(target, object);
    }
    return status;
}

static void backup_free(struct journal_backup *backup)
{
    struct journal *journal = backup->journal;
    warren__mutex_lock(&journal->store.lock);
    for (size_t i = 0; i < LENGTH_OF(struct backup_source, backup->sources); i++) {
        warren__writer_unpin(journal, ARRAY_OF(struct backup_source, backup->sources)[i].object);
    }
    warren__mutex_unlock(&journal->store.lock);
    warren__objects_free(&backup->target);
    warren__snapshot_free(journal->host, &backup->snapshot);
    warren__buffer_free(journal->host, &backup->sources);
    warren__buffer_free(journal->host, &backup->chunk);
    warren__free(journal->host, backup);
}

warren_status warren__journal_backup(struct journal *journal, const warren_storage *destination,
                                     warren_error *error)
{
    bool empty = true;
    if (destination->list(destination->context, backup_note_object, &empty) != WARREN_OK) {
        return FAIL(error, WARREN_ERR_STORAGE, "the backup's destination cannot be read");
    }
    if (!empty) {
        return FAIL(error, WARREN_ERR_EXISTS, "the backup's destination is not empty");
    }
    struct journal_backup *backup = warren__allocate_zeroed(journal->host, sizeof *backup);
    if (!backup) {
        return FAIL_NO_MEMORY(error);
    }
    backup->journal = journal;
    warren__objects_init(&backup->target, &journal->budget, destination, ~journal->store.salt);

    /* If storage is failing, the copy still has all that was ever confirmed. */
    warren__journal_begin(journal);
    (void)warren__journal_wait(journal, warren__journal_commit(journal, true));
    warren_status status =
        backup_freeze(backup) && warren__buffer_reserve(journal->host, &backup->chunk,
                                                        4 * journal->budget.slice_bytes)
            ? backup_write(backup)
            : WARREN_ERR_NO_MEMORY;
    if (status != WARREN_OK) {
        warren__explain(error, "the backup could not %s: %s",
                        backup->source_failed ? "read the broker's storage" : "be written",
                        warren_status_text(status));
    }
    backup_free(backup);
    warren__budget_notify(&journal->budget);
    return status;
}
