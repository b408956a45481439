#include "journal/extent.h"

#include "base/bytes.h"

/* ---- Directories --------------------------------------------------------------------------- */

static void directory_report_damage(struct directory_reader *reader)
{
    const struct journal_extent *extent = reader->extent;
    warren__object_report_damage(reader->store, extent->directory, extent->directory_offset,
                                 extent->directory_size);
    reader->records.failed = true;
}

warren_status warren__directory_open(const struct object_store *store,
                                     const struct journal_extent *extent, struct buffer *room,
                                     struct directory_reader *out_reader)
{
    *out_reader = (struct directory_reader){
        .store = store, .extent = extent, .records.failed = true, .sequence = extent->first};
    size_t size = extent->directory_size;
    if (!warren__object_holds(extent->directory, extent->directory_offset, size)) {
        directory_report_damage(out_reader);
        return WARREN_OK;
    }
    if (!warren__array_reserve_tightly(store->host, room, size)) {
        return WARREN_ERR_NO_MEMORY;
    }
    warren_status status =
        warren__object_read(store, extent->directory, extent->directory_offset, room->data, size);
    if (status != WARREN_OK) {
        return status;
    }
    out_reader->records = (struct record_reader){room->data, size, false};
    if (warren__checksum(&store->checksummer, 0, (warren_bytes){room->data, size}) !=
        extent->directory_checksum) {
        directory_report_damage(out_reader);
    }
    return WARREN_OK;
}

bool warren__directory_next(struct directory_reader *reader, struct journal_item *out_item)
{
    const struct journal_extent *extent = reader->extent;
    if (reader->records.failed || reader->position == extent->total) {
        return false;
    }
    if (!warren__directory_read(&reader->records, out_item, reader->sequence)) {
        directory_report_damage(reader);
        return false;
    }
    size_t at = reader->position++;
    reader->sequence = out_item->sequence;
    out_item->object = extent->object;
    if (extent->marks) {
        out_item->marks = (warren__load32(extent->marks + 4 * at) & ~ITEM_SHARED) |
                          (out_item->marks & ITEM_SHARED);
    }
    if (extent->gone && (extent->gone[at / 8] >> (at % 8) & 1)) {
        out_item->marks |= ITEM_GONE;
    }
    return true;
}

/* ---- Gathering ----------------------------------------------------------------------------- */

static warren_status extent_gather(const struct object_store *store,
                                   const struct journal_extent *extent, uint64_t first,
                                   uint64_t *last, struct buffer *room, struct buffer *items)
{
    struct directory_reader reader;
    warren_status status = warren__directory_open(store, extent, room, &reader);
    size_t taken = 0;
    for (struct journal_item item;
         warren__directory_next(&reader, &item) && item.sequence <= *last;) {
        if (item.sequence < first || (item.marks & ITEM_GONE)) {
            continue;
        }
        if (!warren__array_push(store->host, items, &item, sizeof item)) {
            return WARREN_ERR_NO_MEMORY;
        }
        if (++taken == store->budget->slice_items) {
            *last = item.sequence;
        }
    }
    return status;
}

static bool entries_gather(const struct object_store *store, const struct buffer *entries,
                           uint64_t first, uint64_t *last, struct buffer *items)
{
    const struct journal_item *all = ARRAY_OF(struct journal_item, *entries);
    size_t count = LENGTH_OF(struct journal_item, *entries);
    size_t start = warren__array_search(all, count, sizeof *all, first);
    size_t end = start;
    for (; end < count && all[end].sequence <= *last; end++) {
        if (end - start == store->budget->slice_items) {
            *last = all[end].sequence;
        }
    }
    return end == start ||
           warren__array_push(store->host, items, all + start, (end - start) * sizeof *all);
}

warren_status warren__track_gather(const struct object_store *store,
                                   const struct journal_track *track, uint64_t first,
                                   uint64_t *last, struct buffer *room, struct buffer *items)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    for (size_t i = warren__track_first_extent(track, first);
         i < count && extents[i].first <= *last; i++) {
        size_t before = items->size;
        warren_status status = extents[i].last >= first
                                   ? extent_gather(store, &extents[i], first, last, room, items)
                                   : WARREN_OK;
        if (status != WARREN_OK) {
            return status;
        }
        for (size_t e = 0; items->size > before && e < LENGTH_OF(struct journal_edit, track->edits);
             e++) {
            struct buffer added = {.data = items->data + before, .size = items->size - before};
            warren__items_edit(&added, &ARRAY_OF(struct journal_edit, track->edits)[e]);
        }
    }
    return entries_gather(store, &track->entries, first, last, items) ? WARREN_OK
                                                                      : WARREN_ERR_NO_MEMORY;
}

void warren__items_end_at(struct buffer *items, uint64_t last)
{
    if (last < UINT64_MAX) {
        items->size = sizeof(struct journal_item) *
                      warren__array_search(items->data, LENGTH_OF(struct journal_item, *items),
                                           sizeof(struct journal_item), last + 1);
    }
}

bool warren__items_settle(const warren_host *host, struct buffer *items)
{
    if (!warren__array_sort(host, items, sizeof(struct journal_item), NULL)) {
        return false;
    }
    struct journal_item *all = ARRAY_OF(struct journal_item, *items);
    size_t kept = 0;
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, *items); i++) {
        if (!(all[i].marks & ITEM_GONE)) {
            kept -= kept > 0 && all[kept - 1].sequence == all[i].sequence;
            all[kept++] = all[i];
        }
    }
    items->size = kept * sizeof *all;
    return true;
}

/* ---- Sweeping ------------------------------------------------------------------------------ */

/* Makes `rest`, a copy of the reader's extent, say what is left once `edits` are applied. */
static bool extent_revise(struct directory_reader *reader, const struct journal_edit *edits,
                          size_t count, bool amended, struct journal_extent *rest)
{
    const warren_host *host = reader->store->host;
    bool has_marks = amended || rest->marks;
    rest->gone = warren__allocate_zeroed(host, warren__extent_gone_size(rest));
    rest->marks = has_marks ? warren__allocate(host, warren__extent_marks_size(rest)) : NULL;
    if (!rest->gone || (has_marks && !rest->marks)) {
        warren__extent_free(host, rest);
        return false;
    }
    rest->count = 0;
    rest->payload_bytes = rest->body_bytes = 0;
    rest->earliest_ms = NEVER;
    const struct journal_edit *removal = NULL; /* That reaches furthest, of those begun. */
    struct journal_item item;
    for (size_t at = 0; warren__directory_next(reader, &item); at++) {
        for (; count > 0 && edits->first <= item.sequence; count--, edits++) {
            if (!edits->amends && (!removal || edits->last > removal->last)) {
                removal = edits;
            } else if (edits->amends && edits->first == item.sequence) {
                warren__item_amend(&item, edits->deliveries);
            }
        }
        if ((item.marks & ITEM_GONE) || (removal && removal->last >= item.sequence)) {
            rest->gone[at / 8] |= (uint8_t)(1U << (at % 8));
        } else {
            warren__extent_count(rest, &item);
        }
        if (rest->marks) {
            warren__store32(rest->marks + 4 * at, item.marks & ~ITEM_SHARED);
        }
    }
    if (reader->records.failed || rest->count == 0) {
        rest->count = 0;
        warren__extent_free(host, rest);
    }
    return true;
}

/* Works out what `edits`, which are in order, leave of `rest`. WARREN_ERR_EMPTY if none applies. */
static warren_status extent_sweep(const struct object_store *store, struct journal_extent *rest,
                                  const struct journal_edit *edits, size_t count,
                                  struct buffer *room)
{
    bool touched = false;
    bool amended = false;
    size_t end = 0;
    for (; end < count && edits[end].first <= rest->last; end++) {
        const struct journal_edit *edit = &edits[end];
        if (!edit->amends && edit->first <= rest->first && edit->last >= rest->last) {
            rest->count = 0;
            return WARREN_OK;
        }
        touched |= edit->last >= rest->first;
        amended |= edit->last >= rest->first && edit->amends;
    }
    if (!touched) {
        return WARREN_ERR_EMPTY;
    }
    const struct journal_extent whole = *rest;
    struct directory_reader reader;
    warren_status status = warren__directory_open(store, &whole, room, &reader);
    if (status == WARREN_OK && !extent_revise(&reader, edits, end, amended, rest)) {
        status = WARREN_ERR_NO_MEMORY;
    }
    return status;
}

static warren_status track_sweep(struct journal_index *index, struct journal_track *track,
                                 struct buffer *room)
{
    struct object_store *store = index->store;
    warren__mutex_lock(&store->lock);
    bool sorted = warren__array_sort(store->host, &track->edits, sizeof(struct journal_edit), NULL);
    warren__mutex_unlock(&store->lock);
    if (!sorted) {
        return WARREN_ERR_NO_MEMORY;
    }
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    const struct journal_edit *edits = ARRAY_OF(struct journal_edit, track->edits);
    size_t left = LENGTH_OF(struct journal_edit, track->edits);
    warren_status failure = WARREN_OK;
    for (size_t i = 0; left > 0 && i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        for (; left > 0 && edits->last < extents[i].first; left--) {
            edits++;
        }
        struct journal_extent rest = extents[i];
        warren_status status = extent_sweep(store, &rest, edits, left, room);
        if (status == WARREN_OK) {
            warren__mutex_lock(&store->lock);
            warren__extent_replace(index, &extents[i], rest.count > 0 ? &rest : NULL);
            warren__mutex_unlock(&store->lock);
        } else if (status != WARREN_ERR_EMPTY) {
            failure = status;
        }
    }
    warren__mutex_lock(&store->lock);
    warren__track_drop_empty_extents(index, track);
    warren__array_trim(store->host, &track->extents);
    if (failure == WARREN_OK) {
        warren__buffer_free(store->host, &track->edits);
    }
    warren__mutex_unlock(&store->lock);
    return failure;
}

warren_status warren__index_sweep(struct journal_index *index)
{
    struct buffer room = {0};
    warren_status failure = WARREN_OK;
    for (struct journal_track *track = NULL;
         index->unswept_edits > 0 && (track = warren__track_after(index, track));) {
        warren_status status = track->edits.size ? track_sweep(index, track, &room) : WARREN_OK;
        failure = status == WARREN_OK ? failure : status;
    }
    index->unswept_edits = failure != WARREN_OK;
    index->unswept_bytes = 0;
    warren__buffer_free(index->store->host, &room);
    return failure;
}
