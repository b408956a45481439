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

static void snapshot_end_batch(const warren_host *host, struct journal_snapshot *snapshot)
{
    warren__buffer_append(host, &snapshot->ends, &snapshot->records.size, sizeof(size_t));
}

static void snapshot_add(const warren_host *host, struct journal_snapshot *snapshot,
                         const struct journal_record *record)
{
    if (snapshot_unbatched_size(snapshot) >= SNAPSHOT_BATCH_BYTES) {
        snapshot_end_batch(host, snapshot);
    }
    warren__record_write(host, &snapshot->records, record);
}

/* Edits come before entries, since they are meant for the extents only. */
static void snapshot_add_track(const warren_host *host, struct journal_snapshot *snapshot,
                               const struct journal_track *track)
{
    struct journal_record record = {
        .kind = RECORD_EXTENT, .queue = track->shelf->queue, .lane = warren__track_lane(track)};
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        record.extent = ARRAY_OF(struct journal_extent, track->extents)[i];
        if (record.extent.count > 0) {
            record.object_id = record.extent.object->id;
            snapshot_add(host, snapshot, &record);
        }
    }
    for (size_t i = 0; i < LENGTH_OF(struct journal_edit, track->edits); i++) {
        record.edit = ARRAY_OF(struct journal_edit, track->edits)[i];
        record.kind = record.edit.amends ? RECORD_AMEND : RECORD_REMOVE;
        snapshot_add(host, snapshot, &record);
    }
    record.kind = RECORD_PUT;
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, track->entries); i++) {
        record.item = ARRAY_OF(struct journal_item, track->entries)[i];
        if (!(record.item.marks & ITEM_GONE)) {
            record.object_id = record.item.object->id;
            snapshot_add(host, snapshot, &record);
        }
    }
}

bool warren__snapshot_take(const struct journal_index *index, struct journal_snapshot *snapshot)
{
    const warren_host *host = index->store->host;
    snapshot_add(host, snapshot,
                 &(struct journal_record){.kind = RECORD_COUNTERS, .counters = index->counters});
    LIST_EACH (link, &index->store->objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->damaged) {
            snapshot_add(host, snapshot,
                         &(struct journal_record){.kind = RECORD_KEEP, .object_id = object->id});
        }
    }
    MAP_EACH (node, &index->definitions) {
        const struct journal_definition *held = CONTAINER_OF(node, struct journal_definition, node);
        snapshot_add(
            host, snapshot,
            &(struct journal_record){.kind = RECORD_DEFINE,
                                     .key = {held->bytes, held->key_size},
                                     .value = {held->bytes + held->key_size, held->value_size}});
    }
    for (struct journal_track *track = NULL; (track = warren__track_after(index, track));) {
        if (!warren__track_is_transient(track)) {
            snapshot_add_track(host, snapshot, track);
        }
    }
    snapshot_end_batch(host, snapshot);
    return !snapshot->records.failed && !snapshot->ends.failed;
}

warren_status warren__snapshot_write(struct object_store *store, struct stored_object *object,
                                     const struct journal_snapshot *snapshot)
{
    size_t count = LENGTH_OF(size_t, snapshot->ends);
    size_t start = 0;
    for (size_t i = 0; i < count; i++) {
        size_t end = ARRAY_OF(size_t, snapshot->ends)[i];
        struct journal_batch batch = {.serial = i + 1,
                                      .synced = count,
                                      .records = {snapshot->records.data + start, end - start},
                                      .echoed = true};
        struct batch_frame frame;
        warren_bytes parts[1 + BATCH_TRAILING_PARTS] = {{frame.header, sizeof frame.header}};
        size_t more = warren__batch_frame(&store->checksummer, object, &batch, &frame, parts + 1);
        warren_status status = warren__object_append(store, object, parts, 1 + more);
        if (status != WARREN_OK) {
            return status;
        }
        start = end;
    }
    return warren__object_sync(store, object);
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
