#include "journal/index.h"

#include "base/bytes.h"

enum {
    DEFINITION_OVERHEAD_BYTES = 4,
    TRACK_GAPS_IGNORED = 32
};

static void index_release_bytes(struct journal_index *index, struct stored_object *object,
                                uint64_t bytes)
{
    bool was_sparse = warren__object_is_sparse(object);
    object->live_bytes -= bytes;
    index->space_freed |= !object->growing && (object->live_bytes == 0 ||
                                               was_sparse != warren__object_is_sparse(object));
}

/* Definitions, queues and tracks are a fixed cost of what is declared, and not counted. */
static const warren_host *index_plain_host(const struct journal_index *index)
{
    return index->store->budget->plain_host;
}

/* ---- Definitions --------------------------------------------------------------------------- */

static void index_undefine(struct journal_index *index, warren_bytes key, uint64_t hash)
{
    for (struct map_cell *cell = warren__map_find(&index->definitions, hash); cell;
         cell = warren__map_find_next(cell)) {
        struct journal_definition *held = CONTAINER_OF(cell, struct journal_definition, cell);
        if (warren__bytes_equal(key, (warren_bytes){held->bytes, held->key_size})) {
            index->definition_bytes -= DEFINITION_OVERHEAD_BYTES + key.size + held->value_size;
            warren__map_remove(&index->definitions, cell);
            warren__free(index_plain_host(index), held);
            return;
        }
    }
}

static bool index_define(struct journal_index *index, const struct journal_record *record)
{
    const warren_host *host = index_plain_host(index);
    uint64_t hash = warren__hash(record->key, index->store->salt);
    if (record->kind == RECORD_UNDEFINE) {
        index_undefine(index, record->key, hash);
        return true;
    }
    size_t size = record->key.size + record->value.size;
    struct journal_definition *definition = warren__allocate(host, sizeof *definition + size);
    if (!definition) {
        return false;
    }
    definition->key_size = record->key.size;
    definition->value_size = record->value.size;
    warren__store_bytes(warren__store_bytes(definition->bytes, record->key), record->value);
    index_undefine(index, record->key, hash);
    warren__map_insert(host, &index->definitions, &definition->cell, hash);
    index->definition_bytes += DEFINITION_OVERHEAD_BYTES + size;
    return true;
}

/* ---- Tracks -------------------------------------------------------------------------------- */

/* The mix is one to one, so equal hashes mean equal queues. */
struct queue_index *warren__queue_index_find(const struct journal_index *index, uint64_t queue)
{
    struct map_cell *cell = warren__map_find(&index->queues, warren__mix(queue));
    return cell ? CONTAINER_OF(cell, struct queue_index, cell) : NULL;
}

struct journal_track *warren__track_find(const struct journal_index *index, uint64_t queue,
                                         uint64_t key)
{
    struct queue_index *indexed = warren__queue_index_find(index, queue);
    if (!indexed) {
        return NULL;
    }
    struct journal_track *tracks = ARRAY_OF(struct journal_track, indexed->tracks);
    size_t count = LENGTH_OF(struct journal_track, indexed->tracks);
    size_t at = warren__array_search(tracks, count, sizeof *tracks, key);
    return at < count && tracks[at].key == key ? &tracks[at] : NULL;
}

static struct journal_track *track_obtain(struct journal_index *index, uint64_t queue, uint64_t key)
{
    struct journal_track *track = warren__track_find(index, queue, key);
    if (track) {
        return track;
    }
    const warren_host *host = index_plain_host(index);
    struct queue_index *indexed = warren__queue_index_find(index, queue);
    if (!indexed) {
        indexed = warren__allocate_zeroed(host, sizeof *indexed);
        if (!indexed) {
            return NULL;
        }
        indexed->queue = queue;
        warren__map_insert(host, &index->queues, &indexed->cell, warren__mix(queue));
        index->counters.next_queue = MAX_OF(index->counters.next_queue, queue + 1);
    }
    if (!warren__array_reserve(host, &indexed->tracks, sizeof *track)) {
        return NULL;
    }
    struct journal_track fresh = {.key = key, .indexed = indexed};
    return warren__array_insert(&indexed->tracks, &fresh, sizeof fresh);
}

struct journal_track *warren__track_after(const struct journal_index *index,
                                          const struct journal_track *track)
{
    const struct map_cell *cell = NULL;
    if (track) {
        struct journal_track *tracks = ARRAY_OF(struct journal_track, track->indexed->tracks);
        size_t next = (size_t)(track - tracks) + 1;
        if (next < LENGTH_OF(struct journal_track, track->indexed->tracks)) {
            return &tracks[next];
        }
        cell = &track->indexed->cell;
    }
    while ((cell = warren__map_after(&index->queues, cell))) {
        struct queue_index *indexed = CONTAINER_OF(cell, struct queue_index, cell);
        if (indexed->tracks.size > 0) {
            return ARRAY_OF(struct journal_track, indexed->tracks);
        }
    }
    return NULL;
}

bool warren__track_order(const struct journal_index *index, struct journal_track *track)
{
    if (track->ordered * sizeof(struct journal_item) == track->entries.size) {
        return true;
    }
    /* A sort that fails halfway has still moved them. */
    bool sorted =
        warren__array_sort(index->store->host, &track->entries, sizeof(struct journal_item), NULL);
    track->ordered = sorted ? LENGTH_OF(struct journal_item, track->entries) : 0;
    return sorted;
}

void warren__track_clear(struct journal_index *index, struct journal_track *track)
{
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, track->entries); i++) {
        if (!(entries[i].marks & ITEM_GONE)) {
            warren__track_forget(index, track, &entries[i]);
        }
    }
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        warren__extent_replace(index, &ARRAY_OF(struct journal_extent, track->extents)[i], NULL);
    }
    warren__track_drop_empty_extents(index, track);
    warren__buffer_free(index->store->host, &track->entries);
    warren__buffer_free(index->store->host, &track->extents);
    warren__buffer_free(index->store->host, &track->edits);
    track->ordered = 0;
}

static void queue_index_drop(struct journal_index *index, struct queue_index *indexed)
{
    for (size_t i = 0; i < LENGTH_OF(struct journal_track, indexed->tracks); i++) {
        warren__track_clear(index, &ARRAY_OF(struct journal_track, indexed->tracks)[i]);
    }
    warren__map_remove(&index->queues, &indexed->cell);
    warren__buffer_free(index_plain_host(index), &indexed->tracks);
    warren__free(index_plain_host(index), indexed);
}

void warren__index_prune(struct journal_index *index)
{
    const warren_host *host = index->store->host;
    MAP_EACH (cell, &index->queues) {
        struct queue_index *indexed = CONTAINER_OF(cell, struct queue_index, cell);
        struct journal_track *tracks = ARRAY_OF(struct journal_track, indexed->tracks);
        size_t kept = 0;
        for (size_t i = 0; i < LENGTH_OF(struct journal_track, indexed->tracks); i++) {
            if (tracks[i].live_entries == 0 && tracks[i].extents.size == 0) {
                warren__track_clear(index, &tracks[i]);
            } else {
                warren__array_trim(host, &tracks[i].entries);
                warren__array_trim(host, &tracks[i].extents);
                tracks[kept++] = tracks[i];
            }
        }
        indexed->tracks.size = kept * sizeof *tracks;
        if (kept == 0) {
            queue_index_drop(index, indexed);
        }
    }
}

void warren__index_free(struct journal_index *index)
{
    const warren_host *host = index_plain_host(index);
    MAP_EACH (cell, &index->queues) {
        queue_index_drop(index, CONTAINER_OF(cell, struct queue_index, cell));
    }
    MAP_EACH (cell, &index->definitions) {
        warren__free(host, CONTAINER_OF(cell, struct journal_definition, cell));
    }
    warren__map_free(host, &index->queues);
    warren__map_free(host, &index->definitions);
}

/* ---- Entries ------------------------------------------------------------------------------- */

static bool index_put(struct journal_index *index, const struct journal_record *record)
{
    const struct journal_item *item = &record->item;
    struct stored_object *object = warren__object_expect(index->store, record->object_id);
    struct journal_track *track = track_obtain(
        index, record->queue, warren__track_key(record->lane, item->marks & ITEM_TRANSIENT));
    if (!object || !track ||
        !warren__array_push(index->store->host, &track->entries, item, sizeof *item)) {
        return false;
    }
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t at = LENGTH_OF(struct journal_item, track->entries) - 1;
    entries[at].object = object;
    if (track->ordered == at && (at == 0 || entries[at - 1].sequence <= item->sequence)) {
        track->ordered++;
    }
    object->live_bytes += warren__item_size(item) + ITEM_OVERHEAD_BYTES;
    index->entry_tracks += track->live_entries++ == 0;
    index->entries++;
    index->counters.next_sequence = MAX_OF(index->counters.next_sequence, item->sequence + 1);
    return true;
}

void warren__track_forget(struct journal_index *index, struct journal_track *track,
                          struct journal_item *entry)
{
    entry->marks |= ITEM_GONE;
    index_release_bytes(index, entry->object, warren__item_size(entry) + ITEM_OVERHEAD_BYTES);
    index->entry_tracks -= --track->live_entries == 0;
    index->entries--;
}

void warren__track_squeeze(struct journal_track *track)
{
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t count = LENGTH_OF(struct journal_item, track->entries);
    size_t live = track->live_entries;
    if (live > 0 && count - live < live / 2 + TRACK_GAPS_IGNORED) {
        return;
    }
    size_t kept = 0;
    size_t ordered = 0;
    for (size_t i = 0; kept < live; i++) {
        if (!(entries[i].marks & ITEM_GONE)) {
            entries[kept++] = entries[i];
            ordered += i < track->ordered;
        }
    }
    track->entries.size = kept * sizeof *entries;
    track->ordered = ordered;
}

/* ---- Extents ------------------------------------------------------------------------------- */

static uint64_t extent_weight(const struct journal_extent *extent)
{
    return extent->payload_bytes + (uint64_t)extent->count * ITEM_OVERHEAD_BYTES;
}

/* What it counts for in the object of its directory, beyond its weight. */
static uint64_t extent_directory_weight(const struct journal_extent *extent)
{
    return extent->directory == extent->object ? 0 : (uint64_t)extent->directory_size + 1;
}

static size_t extent_notes_size(const struct journal_extent *extent)
{
    return (extent->gone ? warren__extent_gone_size(extent) : 0) +
           (extent->marks ? warren__extent_marks_size(extent) : 0);
}

bool warren__extent_own(const warren_host *host, struct journal_extent *extent)
{
    warren_bytes gone = {extent->gone, warren__extent_gone_size(extent)};
    warren_bytes marks = {extent->marks, warren__extent_marks_size(extent)};
    extent->gone = gone.data ? (uint8_t *)warren__copy_bytes(host, gone) : NULL;
    extent->marks = marks.data ? (uint8_t *)warren__copy_bytes(host, marks) : NULL;
    if ((gone.data && !extent->gone) || (marks.data && !extent->marks)) {
        warren__extent_free(host, extent);
        return false;
    }
    return true;
}

void warren__extent_free(const warren_host *host, struct journal_extent *extent)
{
    warren__free(host, extent->gone);
    warren__free(host, extent->marks);
    extent->gone = extent->marks = NULL;
}

void warren__track_add_extent(struct journal_index *index, struct journal_track *track,
                              const struct journal_extent *extent)
{
    warren__array_insert(&track->extents, extent, sizeof *extent);
    track->widest = MAX_OF(track->widest, extent->last - extent->first);
    extent->object->live_bytes += extent_weight(extent);
    extent->directory->live_bytes += extent_directory_weight(extent);
    index->extent_notes_bytes += extent_notes_size(extent);
    index->extents++;
}

void warren__extent_replace(struct journal_index *index, struct journal_extent *extent,
                            const struct journal_extent *rest)
{
    index_release_bytes(index, extent->object,
                        extent_weight(extent) - (rest ? extent_weight(rest) : 0));
    index->extent_notes_bytes -= extent_notes_size(extent);
    warren__extent_free(index->store->host, extent);
    if (rest) {
        *extent = *rest;
        index->extent_notes_bytes += extent_notes_size(extent);
    } else if (extent->count > 0) {
        index_release_bytes(index, extent->directory, extent_directory_weight(extent));
        extent->count = 0;
        extent->payload_bytes = 0;
    }
}

void warren__track_drop_empty_extents(struct journal_index *index, struct journal_track *track)
{
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    size_t kept = 0;
    track->widest = 0;
    for (size_t i = 0; i < count; i++) {
        if (extents[i].count > 0) {
            track->widest = MAX_OF(track->widest, extents[i].last - extents[i].first);
            extents[kept++] = extents[i];
        }
    }
    track->extents.size = kept * sizeof *extents;
    index->extents -= count - kept;
}

size_t warren__track_first_extent(const struct journal_track *track, uint64_t sequence)
{
    return warren__array_search(
        track->extents.data, LENGTH_OF(struct journal_extent, track->extents),
        sizeof(struct journal_extent), sequence - MIN_OF(sequence, track->widest));
}

static bool index_restore_extent(struct journal_index *index, const struct journal_record *record)
{
    const warren_host *host = index->store->host;
    struct journal_extent extent = record->extent;
    extent.object = warren__object_expect(index->store, record->object_id);
    extent.directory = warren__object_expect(index->store, record->directory_id);
    struct journal_track *track =
        track_obtain(index, record->queue, warren__track_key(record->lane, false));
    if (!extent.object || !extent.directory || !track ||
        !warren__array_reserve_tightly(host, &track->extents, sizeof extent) ||
        !warren__extent_own(host, &extent)) {
        return false;
    }
    warren__track_add_extent(index, track, &extent);
    index->counters.next_sequence = MAX_OF(index->counters.next_sequence, extent.last + 1);
    return true;
}

/* ---- Edits --------------------------------------------------------------------------------- */

void warren__item_amend(struct journal_item *item, uint32_t deliveries)
{
    uint32_t kept = item->marks & (ITEM_TRANSIENT | ITEM_GONE | ITEM_SHARED);
    item->marks = warren__item_marks(deliveries, kept | ITEM_REDELIVERED);
}

void warren__items_edit(struct buffer *items, const struct journal_edit *edit)
{
    struct journal_item *all = ARRAY_OF(struct journal_item, *items);
    size_t count = LENGTH_OF(struct journal_item, *items);
    for (size_t i = warren__array_search(all, count, sizeof *all, edit->first);
         i < count && all[i].sequence <= edit->last; i++) {
        if (edit->amends) {
            warren__item_amend(&all[i], edit->deliveries);
        } else {
            all[i].marks |= ITEM_GONE;
        }
    }
}

/* Whether any entry was affected. They must be in order. */
static bool track_edit_entries(struct journal_index *index, struct journal_track *track,
                               const struct journal_edit *edit)
{
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    bool affected = false;
    for (size_t i = warren__array_search(entries, track->ordered, sizeof *entries, edit->first);
         i < track->ordered && entries[i].sequence <= edit->last; i++) {
        if (entries[i].marks & ITEM_GONE) {
            continue;
        }
        affected = true;
        if (edit->amends) {
            warren__item_amend(&entries[i], edit->deliveries);
        } else {
            warren__track_forget(index, track, &entries[i]);
        }
    }
    warren__track_squeeze(track);
    return affected;
}

static bool track_defer_edit(struct journal_index *index, struct journal_track *track,
                             const struct journal_edit *edit)
{
    const struct journal_extent *oldest = ARRAY_OF(struct journal_extent, track->extents);
    if (track->extents.size == 0 || edit->last < oldest->first) {
        return true;
    }
    uint64_t span = MIN_OF(edit->last - edit->first, UINT16_MAX) + 1;
    index->unswept_edits++;
    index->unswept_bytes += span * (extent_weight(oldest) / oldest->count);

    size_t count = LENGTH_OF(struct journal_edit, track->edits);
    struct journal_edit *latest =
        count ? &ARRAY_OF(struct journal_edit, track->edits)[count - 1] : NULL;
    if (latest && !latest->amends && !edit->amends && edit->first > 0 &&
        latest->last == edit->first - 1) {
        latest->last = edit->last;
        return true;
    }
    return warren__array_push(index->store->host, &track->edits, edit, sizeof *edit);
}

static bool index_edit(struct journal_index *index, const struct journal_record *record)
{
    const struct journal_edit *edit = &record->edit;
    for (int transient = 0; transient < 2; transient++) {
        struct journal_track *track =
            warren__track_find(index, record->queue, warren__track_key(record->lane, transient));
        if (!track) {
            continue;
        }
        if (!warren__track_order(index, track)) {
            return false;
        }
        if (track_edit_entries(index, track, edit) && edit->first == edit->last) {
            return true;
        }
        if (!track_defer_edit(index, track, edit)) {
            return false;
        }
    }
    return true;
}

static void index_drop(struct journal_index *index, uint64_t queue)
{
    struct queue_index *indexed = warren__queue_index_find(index, queue);
    if (indexed) {
        queue_index_drop(index, indexed);
    }
    index->counters.next_queue = MAX_OF(index->counters.next_queue, queue + 1);
}

static void index_keep(const struct journal_index *index, uint64_t object_id)
{
    struct stored_object *object = warren__object_find(index->store, object_id);
    if (object && object->kind != STORED_MISSING) {
        object->damaged = true;
    }
}

bool warren__index_apply(struct journal_index *index, const struct journal_record *record)
{
    switch (record->kind) {
    case RECORD_PUT:
        return index_put(index, record);
    case RECORD_REMOVE:
    case RECORD_AMEND:
        return index_edit(index, record);
    case RECORD_DEFINE:
    case RECORD_UNDEFINE:
        return index_define(index, record);
    case RECORD_EXTENT:
    case RECORD_SPLIT_EXTENT:
        return index_restore_extent(index, record);
    case RECORD_DROP:
        index_drop(index, record->queue);
        break;
    case RECORD_KEEP:
        index_keep(index, record->object_id);
        break;
    case RECORD_COUNTERS:
        index->counters = record->counters;
        break;
    }
    return true;
}
