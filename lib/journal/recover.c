/*
 * Rebuilds the index from the newest sound snapshot and the logs after it.
 *
 * Each batch says how far its stream had been synced. So a hole that some later batch vouches for
 * is damage, and replay goes on past it; any other is a torn tail, and replay stops there.
 */
#include <inttypes.h>

#include "journal/snapshot.h"
#include "journal/state.h"

/* One snapshot, or all the logs that follow one. */
struct recovery_stream {
    struct journal *journal;
    struct stored_object *first;
    warren_error *error;

    /* What a first pass finds. */
    uint64_t synced;
    uint64_t unbroken; /* Every serial up to this is there. */

    bool reports; /* It is known to have been finished, so whatever is wrong with it is damage. */
    bool blind;   /* Part of it could not be read, which may pass, so no loss is accepted. */
    bool torn;
    bool lost; /* Damage took a batch. */
    uint64_t applied;
    struct stored_object *object; /* Where the last good batch ended. */
    uint64_t end;
};

static struct stored_object *recovery_object_at(const struct journal *journal, struct list *link)
{
    return link == &journal->store.objects ? NULL : CONTAINER_OF(link, struct stored_object, link);
}

static struct stored_object *recovery_next_log(const struct journal *journal,
                                               const struct stored_object *after)
{
    struct stored_object *object = recovery_object_at(journal, after->link.next);
    while (object && object->kind != STORED_LOG) {
        object = recovery_object_at(journal, object->link.next);
    }
    return object;
}

static warren_status recovery_walk(struct recovery_stream *stream,
                                   void (*visit)(struct recovery_stream *, struct batch_scan *,
                                                 const struct journal_batch *))
{
    warren_status status = WARREN_OK;
    for (struct stored_object *object = stream->first; object && status == WARREN_OK;
         object = object->kind == STORED_LOG ? recovery_next_log(stream->journal, object) : NULL) {
        struct batch_scan scan = {.store = &stream->journal->store, .object = object};
        struct journal_batch batch;
        while (!stream->torn && warren__batch_next(&scan, &batch)) {
            visit(stream, &scan, &batch);
        }
        status = scan.status;
        stream->blind |= scan.blind;
        warren__batch_scan_free(&scan);
    }
    return status;
}

static void recovery_survey(struct recovery_stream *stream, struct batch_scan *scan,
                            const struct journal_batch *batch)
{
    (void)scan;
    stream->synced = MAX_OF(stream->synced, batch->synced);
    stream->unbroken += batch->serial == stream->unbroken + 1;
}

/* A piece at a time, so that a large one is never all in memory. */
static bool recovery_payload_is_sound(struct batch_scan *scan, const struct journal_item *item)
{
    uint64_t size = warren__item_size(item);
    size_t most = scan->store->budget->slice_bytes;
    uint32_t checksum = 0;
    bool there = warren__object_holds(scan->object, item->offset, size);
    for (uint64_t done = 0; there && done < size; done += most) {
        warren_bytes piece = {NULL, (size_t)MIN_OF(size - done, most)};
        piece.data = warren__batch_peek(scan, item->offset + done, piece.size);
        there = piece.data != NULL;
        checksum = there ? warren__checksum(&scan->store->checksummer, checksum, piece) : 0;
    }
    return there && checksum == item->checksum;
}

static bool recovery_payloads_are_sound(struct batch_scan *scan, const struct journal_batch *batch)
{
    struct record_reader reader = {batch->records.data, batch->records.size, false};
    struct journal_record record;
    while (warren__record_read(&reader, &record)) {
        if (record.kind == RECORD_PUT && !recovery_payload_is_sound(scan, &record.item)) {
            return false;
        }
    }
    return true;
}

/* The checksum held, so this is no damage to step over: going on would discard what it says. */
static warren_status recovery_refuse(const struct recovery_stream *stream,
                                     const struct batch_scan *scan, unsigned kind)
{
    bool is_newer = kind > RECORD_SPLIT_EXTENT && kind < RECORD_FIRST_OPTIONAL;
    return FAIL(stream->error, is_newer ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_CORRUPT,
                "the batch at byte %" PRIu64 " of %s has a record of kind %u that %s", scan->start,
                scan->object->name, kind,
                is_newer ? "needs a newer version of warren" : "is malformed");
}

/* Objects of other kinds are removed with no look at what is live in them. */
static bool recovery_may_hold_messages(const struct object_store *store, uint64_t id)
{
    const struct stored_object *object = warren__object_find(store, id);
    return !object || object->kind == STORED_LOG || object->kind == STORED_PACK ||
           object->kind == STORED_MISSING;
}

static bool recovery_is_misplaced(const struct object_store *store,
                                  const struct journal_record *record)
{
    bool is_extent = warren__record_is_extent(record);
    return ((is_extent || record->kind == RECORD_PUT) &&
            !recovery_may_hold_messages(store, record->object_id)) ||
           (is_extent && !recovery_may_hold_messages(store, record->directory_id));
}

static void recovery_apply(struct recovery_stream *stream, struct batch_scan *scan,
                           const struct journal_batch *batch, bool checks_payloads)
{
    struct journal_index *index = &stream->journal->index;
    struct record_reader reader = {batch->records.data, batch->records.size, false};
    struct journal_record record;
    while (scan->status == WARREN_OK && warren__record_read(&reader, &record)) {
        if (record.kind == RECORD_PUT && (record.item.marks & ITEM_TRANSIENT)) {
            continue;
        }
        if (recovery_is_misplaced(scan->store, &record)) {
            reader.failed = true;
        } else if (record.kind == RECORD_PUT && checks_payloads &&
                   !recovery_payload_is_sound(scan, &record.item)) {
            if (scan->status == WARREN_OK) {
                warren__object_report_damage(scan->store, scan->object, record.item.offset,
                                             warren__item_size(&record.item));
            }
        } else if (!warren__index_apply(index, &record)) {
            scan->status = WARREN_ERR_NO_MEMORY;
        }
    }
    if (reader.failed) {
        scan->status = recovery_refuse(stream, scan, record.kind);
    }
}

/* Reports what lies between the last good batch and `offset` of `object`, or the stream's end. */
static void recovery_report_hole(struct recovery_stream *stream, struct stored_object *object,
                                 uint64_t offset, bool lost)
{
    const struct object_store *store = &stream->journal->store;
    stream->lost |= lost;
    bool reported = false;
    for (struct stored_object *passed = stream->object; lost && passed && passed != object;
         passed = passed->kind == STORED_LOG ? recovery_next_log(stream->journal, passed) : NULL) {
        uint64_t start = passed == stream->object ? stream->end : 0;
        if (start < passed->size) {
            warren__object_report_damage(store, passed, start, passed->size - start);
            reported = true;
        }
    }
    uint64_t start = object == stream->object ? stream->end : 0;
    if (object && start < offset) {
        warren__object_report_damage(store, object, start, offset - start);
    } else if (lost && !reported) {
        warren__log(store->host, WARREN_LOG_ERROR,
                    "storage is corrupt: what followed byte %" PRIu64 " of %s is missing",
                    stream->end, stream->object->name);
    }
}

static void recovery_replay(struct recovery_stream *stream, struct batch_scan *scan,
                            const struct journal_batch *batch)
{
    bool is_log = scan->object->kind == STORED_LOG;
    bool is_new = batch->serial > stream->applied;
    bool vouched = batch->serial <= stream->synced;
    bool skips = batch->serial > stream->applied + 1;
    if (stream->reports && (skips ? stream->applied < stream->synced : vouched)) {
        recovery_report_hole(stream, scan->object, scan->start, skips);
    }
    stream->torn = skips && batch->serial - 1 > stream->synced;
    stream->torn |= is_new && !vouched && !recovery_payloads_are_sound(scan, batch);
    if (stream->torn) {
        return;
    }
    if (is_new) {
        recovery_apply(stream, scan, batch, is_log && vouched);
        stream->applied = batch->serial;
    }
    stream->object = scan->object;
    stream->end = scan->end;
}

/* Zeros are what a backend preallocates, and need no mention. */
static warren_status recovery_report_tail(const struct recovery_stream *stream)
{
    const struct object_store *store = &stream->journal->store;
    const struct stored_object *object = stream->object;
    uint64_t end = stream->end;
    for (const struct stored_object *later = object;
         (later = recovery_next_log(stream->journal, later));) {
        object = later;
        end = 0;
    }
    uint8_t next[BATCH_HEADER_SIZE];
    const uint8_t zeros[BATCH_HEADER_SIZE] = {0};
    warren_status status = warren__object_read(store, object, end, next, sizeof next);
    if (status == WARREN_OK && (stream->torn || memcmp(next, zeros, sizeof next) != 0)) {
        warren__log(store->host, WARREN_LOG_WARNING,
                    "storage: dropped a torn tail, which was never confirmed, after byte %" PRIu64
                    " of %s",
                    end, object->name);
    }
    return status;
}

static warren_status recovery_read(struct recovery_stream *stream, warren_error *error)
{
    stream->error = error;
    stream->object = stream->first;
    warren_status status = recovery_walk(stream, recovery_replay);
    if (stream->blind &&
        (stream->lost || stream->torn || stream->applied < MAX_OF(stream->synced, 1))) {
        return WARREN_ERR_STORAGE;
    }
    if (status != WARREN_OK || !stream->reports) {
        return status;
    }
    bool short_of_synced = !stream->torn && stream->applied < stream->synced;
    if (stream->first->kind == STORED_SNAPSHOT) {
        short_of_synced |= stream->applied == 0;
        recovery_report_hole(stream, stream->first, stream->first->size, short_of_synced);
    } else if (short_of_synced) {
        recovery_report_hole(stream, NULL, 0, true);
    } else {
        status = recovery_report_tail(stream);
    }
    return status;
}

/* ---- Choosing a snapshot ------------------------------------------------------------------- */

/* Nothing is made after a snapshot, and no older one is removed, until it has been synced. */
static bool recovery_was_finished(const struct journal *journal,
                                  const struct stored_object *snapshot)
{
    struct stored_object *next = recovery_object_at(journal, snapshot->link.next);
    while (next && next->kind == STORED_RESERVE) {
        next = recovery_object_at(journal, next->link.next);
    }
    if (next && next->kind != STORED_SNAPSHOT) {
        return true;
    }
    for (struct stored_object *older = recovery_object_at(journal, snapshot->link.previous); older;
         older = recovery_object_at(journal, older->link.previous)) {
        if (older->kind == STORED_SNAPSHOT) {
            return false;
        }
    }
    return snapshot->size > SNAPSHOT_EMPTY_BYTES;
}

/* Leaves `stream->first` NULL if there is none. */
static warren_status recovery_choose_snapshot(struct journal *journal,
                                              struct recovery_stream *stream)
{
    for (struct stored_object *object =
             recovery_object_at(journal, journal->store.objects.previous);
         object; object = recovery_object_at(journal, object->link.previous)) {
        if (object->kind != STORED_SNAPSHOT) {
            continue;
        }
        *stream = (struct recovery_stream){
            .journal = journal, .first = object, .reports = recovery_was_finished(journal, object)};
        warren_status status = recovery_walk(stream, recovery_survey);
        bool whole = stream->synced > 0 && stream->unbroken == stream->synced;
        if (stream->blind && !whole) {
            return WARREN_ERR_STORAGE;
        }
        if (status != WARREN_OK || stream->reports || whole) {
            return status;
        }
        journal->log.snapshot_due = true;
    }
    stream->first = NULL;
    return WARREN_OK;
}

static warren_status recovery_start_empty(struct journal *journal, warren_error *error)
{
    LIST_EACH (link, &journal->store.objects) {
        const struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->kind == STORED_LOG || object->kind == STORED_PACK) {
            return FAIL(error, WARREN_ERR_CORRUPT,
                        "the storage has %s but no snapshot; is it an unfinished copy?",
                        object->name);
        }
    }
    journal->log.snapshot_due = true;
    return WARREN_OK;
}

/* What the snapshot does not mention is left over, unless a part of the snapshot was lost. */
static void recovery_sort_out(struct journal *journal, bool snapshot_lost)
{
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        bool older = object->id < journal->log.snapshot_id;
        if (snapshot_lost && older && (object->kind == STORED_LOG || object->kind == STORED_PACK)) {
            object->damaged = true;
        }
        object->retired = object->live_bytes == 0 && object->kind != STORED_RESERVE &&
                          (older || object->kind == STORED_PACK);
    }
}

/* ---- Afterwards ---------------------------------------------------------------------------- */

static void recovery_forget_missing(struct journal_index *index, struct journal_track *track)
{
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, track->entries); i++) {
        struct journal_item *entry = &ARRAY_OF(struct journal_item, track->entries)[i];
        if (!(entry->marks & ITEM_GONE) && entry->object->kind == STORED_MISSING) {
            warren__track_forget(index, track, entry);
        }
    }
    warren__track_squeeze(track);
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        struct journal_extent *extent = &ARRAY_OF(struct journal_extent, track->extents)[i];
        if (extent->object->kind == STORED_MISSING || extent->directory->kind == STORED_MISSING) {
            warren__extent_replace(index, extent, NULL);
        }
    }
    warren__track_drop_empty_extents(index, track);
}

static void recovery_drop_missing(struct journal *journal)
{
    bool any = false;
    LIST_EACH (link, &journal->store.objects) {
        const struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->kind == STORED_MISSING && object->live_bytes > 0) {
            any = true;
            warren__log(journal->host, WARREN_LOG_WARNING,
                        "storage: object %" PRIx64 " is missing; unless it was removed from full "
                        "storage when its messages were settled, they are lost",
                        object->id);
        }
    }
    struct journal_index *index = &journal->index;
    for (struct journal_track *track = NULL; any && (track = warren__track_after(index, track));) {
        recovery_forget_missing(index, track);
    }
    journal->log.snapshot_due |= any;
}

/*
 * What is relied on from here must outlast a loss of power, though a killed process may have left
 * it unsynced. So must the removal of the clean mark, before anything is delivered.
 */
static warren_status recovery_secure(struct journal *journal, struct stored_object *snapshot,
                                     bool *out_clean)
{
    struct stored_object *last_log = NULL;
    warren_status status = WARREN_OK;
    *out_clean = false;
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->kind != STORED_RESERVE && object->kind != STORED_MISSING) {
            *out_clean = object->kind == STORED_CLEAN;
        }
        if (object->kind == STORED_LOG && object->id > snapshot->id) {
            last_log = object;
        } else if (object->kind == STORED_CLEAN && status == WARREN_OK) {
            status = warren__object_remove(&journal->store, object);
        }
    }
    if (status == WARREN_OK && last_log) {
        status = warren__object_sync(&journal->store, last_log);
    }
    return status == WARREN_OK ? warren__object_sync(&journal->store, snapshot) : status;
}

static warren_status recovery_replay_logs(struct journal *journal, struct stored_object *snapshot,
                                          warren_error *error)
{
    struct recovery_stream stream = {
        .journal = journal, .first = recovery_next_log(journal, snapshot), .reports = true};
    if (!stream.first) {
        return WARREN_OK;
    }
    journal->log.snapshot_due = true;
    warren_status status = recovery_walk(&stream, recovery_survey);
    return status == WARREN_OK ? recovery_read(&stream, error) : status;
}

warren_status warren__journal_recover(struct journal *journal, warren_error *error)
{
    struct recovery_stream stream = {0};
    warren_status status = warren__objects_list(&journal->store, error);
    status = status == WARREN_OK ? recovery_choose_snapshot(journal, &stream) : status;
    if (status != WARREN_OK) {
        return status;
    }
    struct stored_object *snapshot = stream.first;
    if (!snapshot) {
        return recovery_start_empty(journal, error);
    }
    journal->log.snapshot_id = snapshot->id;
    journal->log.snapshot_estimate = snapshot->size;
    status = recovery_read(&stream, error);
    if (status != WARREN_OK) {
        return status;
    }
    recovery_sort_out(journal, stream.lost);
    status = recovery_replay_logs(journal, snapshot, error);
    if (status != WARREN_OK) {
        return status;
    }
    recovery_drop_missing(journal);
    bool clean = false;
    status = warren__index_sweep(&journal->index);
    status = status == WARREN_OK ? recovery_secure(journal, snapshot, &clean) : status;
    if (!clean || stream.lost) {
        journal->index.counters.redelivered_below = journal->index.counters.next_sequence;
    }
    journal->log.snapshot_due |= !clean || stream.lost || !stream.reports || snapshot->damaged;
    return status;
}
