#include "journal/snapshot.h"

enum {
    SNAPSHOT_BATCH_BYTES = 128 * 1024,
    SNAPSHOT_ENTRY_BYTES = 20,
    SNAPSHOT_EXTENT_BYTES = 40
};

static size_t snapshot_unbatched_size(const struct journal_snapshot *snapshot)
{
    size_t batches = LENGTH_OF(size_t, snapshot->ends);
    return snapshot->records.size - (batches ? ARRAY_OF(size_t, snapshot->ends)[batches - 1] : 0);
}

static warren_status snapshot_write_batch(struct object_store *store, struct stored_object *object,
                                          uint64_t serial, uint64_t last, warren_bytes records)
{
    struct journal_batch batch = {
        .serial = serial, .synced = last, .records = records, .repeated = true};
    struct batch_frame frame;
    warren_bytes parts[1 + BATCH_TRAILING_PARTS] = {{frame.header, sizeof frame.header}};
    size_t more = warren__batch_frame(&store->checksummer, object, &batch, &frame, parts + 1);
    return warren__object_append(store, object, parts, 1 + more);
}

static void snapshot_end_batch(struct object_store *store, struct journal_snapshot *snapshot)
{
    snapshot->batches++;
    if (!snapshot->streams) {
        warren__buffer_append(store->host, &snapshot->ends, &snapshot->records.size,
                              sizeof(size_t));
        return;
    }
    if (snapshot->status == WARREN_OK && snapshot->records.failed) {
        snapshot->status = WARREN_ERR_NO_MEMORY;
    }
    if (snapshot->status == WARREN_OK && snapshot->object) {
        snapshot->status =
            snapshot_write_batch(store, snapshot->object, snapshot->batches, snapshot->last_batch,
                                 warren__buffer_bytes(&snapshot->records));
    }
    snapshot->records.size = 0;
}

/* Damage that was met since the count adds records, so the last batch takes whatever is left. */
static void snapshot_add(struct object_store *store, struct journal_snapshot *snapshot,
                         const struct journal_record *record)
{
    if (snapshot_unbatched_size(snapshot) >=
            MIN_OF(store->budget->bytes / 8, SNAPSHOT_BATCH_BYTES) &&
        snapshot->batches + 1 != snapshot->last_batch) {
        snapshot_end_batch(store, snapshot);
    }
    warren__record_write(store->host, &snapshot->records, record);
}

/* Edits come before entries, since they are meant for the extents only. */
static void snapshot_add_track(struct object_store *store, struct journal_snapshot *snapshot,
                               const struct journal_track *track)
{
    struct journal_record record = {.queue = track->indexed->queue,
                                    .lane = warren__track_lane(track)};
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        record.extent = ARRAY_OF(struct journal_extent, track->extents)[i];
        if (record.extent.count > 0) {
            record.object_id = record.extent.object->id;
            record.directory_id = record.extent.directory->id;
            record.kind =
                record.directory_id == record.object_id ? RECORD_EXTENT : RECORD_SPLIT_EXTENT;
            snapshot_add(store, snapshot, &record);
        }
    }
    for (size_t i = 0; i < LENGTH_OF(struct journal_edit, track->edits); i++) {
        record.edit = ARRAY_OF(struct journal_edit, track->edits)[i];
        record.kind = record.edit.amends ? RECORD_AMEND : RECORD_REMOVE;
        snapshot_add(store, snapshot, &record);
    }
    record.kind = RECORD_PUT;
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, track->entries); i++) {
        record.item = ARRAY_OF(struct journal_item, track->entries)[i];
        if (!(record.item.marks & ITEM_GONE)) {
            record.object_id = record.item.object->id;
            snapshot_add(store, snapshot, &record);
        }
    }
}

bool warren__snapshot_take(const struct journal_index *index, struct journal_snapshot *snapshot)
{
    struct object_store *store = index->store;
    snapshot_add(store, snapshot,
                 &(struct journal_record){.kind = RECORD_COUNTERS, .counters = index->counters});
    LIST_EACH (link, &index->store->objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->damaged) {
            snapshot_add(store, snapshot,
                         &(struct journal_record){.kind = RECORD_KEEP, .object_id = object->id});
        }
    }
    MAP_EACH (cell, &index->definitions) {
        const struct journal_definition *held = CONTAINER_OF(cell, struct journal_definition, cell);
        snapshot_add(
            store, snapshot,
            &(struct journal_record){.kind = RECORD_DEFINE,
                                     .key = {held->bytes, held->key_size},
                                     .value = {held->bytes + held->key_size, held->value_size}});
    }
    for (struct journal_track *track = NULL; (track = warren__track_after(index, track));) {
        if (!warren__track_is_transient(track)) {
            snapshot_add_track(store, snapshot, track);
        }
    }
    snapshot_end_batch(store, snapshot);
    return !snapshot->records.failed && !snapshot->ends.failed;
}

warren_status warren__snapshot_write(struct object_store *store, struct stored_object *object,
                                     const struct journal_snapshot *snapshot)
{
    size_t count = LENGTH_OF(size_t, snapshot->ends);
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        size_t end = ARRAY_OF(size_t, snapshot->ends)[i];
        warren_status status =
            snapshot_write_batch(store, object, i + 1, count,
                                 (warren_bytes){snapshot->records.data + start, end - start});
        if (status != WARREN_OK) {
            return status;
        }
        start = end;
    }
    return warren__object_sync(store, object);
}

/* Each batch says which is the last, so they are counted first. */
warren_status warren__snapshot_store(const struct journal_index *index,
                                     struct stored_object **out_object)
{
    struct object_store *store = index->store;
    struct journal_snapshot snapshot = {.streams = true};
    if (warren__snapshot_take(index, &snapshot)) {
        snapshot.status = warren__object_create(store, STORED_SNAPSHOT, 0, out_object);
    }
    if (snapshot.status == WARREN_OK) {
        snapshot.object = *out_object;
        snapshot.last_batch = snapshot.batches;
        snapshot.batches = 0;
        (void)warren__snapshot_take(index, &snapshot);
    }
    warren__snapshot_free(store->host, &snapshot);
    return snapshot.status == WARREN_OK ? warren__object_sync(store, *out_object) : snapshot.status;
}

void warren__snapshot_free(const warren_host *host, struct journal_snapshot *snapshot)
{
    warren__buffer_free(host, &snapshot->records);
    warren__buffer_free(host, &snapshot->ends);
}

uint64_t warren__snapshot_estimate(const struct journal_index *index)
{
    return SNAPSHOT_EMPTY_BYTES +
           2 * (index->definition_bytes + (uint64_t)index->entries * SNAPSHOT_ENTRY_BYTES +
                (uint64_t)index->extents * SNAPSHOT_EXTENT_BYTES);
}
