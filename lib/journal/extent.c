#include "journal/extent.h"

#include "base/bytes.h"

/* ---- Directories --------------------------------------------------------------------------- */

static bool extent_decode(const struct journal_extent *extent, warren_bytes directory,
                          struct journal_item *items)
{
    struct record_reader reader = {directory.data, directory.size, false};
    uint64_t sequence = extent->first;
    for (size_t i = 0; i < extent->total; i++) {
        struct journal_item *item = &items[i];
        if (!warren__directory_read(&reader, item, sequence)) {
            return false;
        }
        sequence = item->sequence;
        item->object = extent->object;
        if (extent->marks) {
            item->marks = warren__load32(extent->marks + 4 * i);
        }
        if (extent->gone && (extent->gone[i / 8] >> (i % 8) & 1)) {
            item->marks |= ITEM_GONE;
        }
    }
    return true;
}

warren_status warren__extent_read(const struct object_store *store,
                                  const struct journal_extent *extent, struct buffer *items)
{
    if (!warren__object_holds(extent->object, extent->directory_offset, extent->directory_size)) {
        warren__object_report_damage(store, extent->object, extent->directory_offset,
                                     extent->directory_size);
        return WARREN_OK;
    }
    size_t items_size = extent->total * sizeof(struct journal_item);
    if (!warren__array_reserve(store->host, items, items_size + extent->directory_size)) {
        return WARREN_ERR_NO_MEMORY;
    }
    /* The directory is read into the room beyond the items that it becomes. */
    uint8_t *end = items->data + items->size;
    warren_bytes directory = {end + items_size, extent->directory_size};
    warren_status status = warren__object_read(store, extent->object, extent->directory_offset,
                                               end + items_size, directory.size);
    if (status != WARREN_OK) {
        return status;
    }
    if (warren__checksum(&store->checksummer, 0, directory) == extent->directory_checksum &&
        extent_decode(extent, directory, (struct journal_item *)(void *)end)) {
        items->size += items_size;
    } else {
        warren__object_report_damage(store, extent->object, extent->directory_offset,
                                     directory.size);
    }
    return WARREN_OK;
}

void warren__extent_tally(struct journal_extent *extent, const struct journal_item *items)
{
    extent->count = 0;
    extent->payload_bytes = extent->body_bytes = 0;
    extent->earliest_wall_ms = NEVER;
    for (size_t i = 0; i < extent->total; i++) {
        if (!(items[i].marks & ITEM_GONE)) {
            extent->count++;
            extent->payload_bytes += warren__item_size(&items[i]);
            extent->body_bytes += items[i].body_size;
            extent->earliest_wall_ms = MIN_OF(extent->earliest_wall_ms, items[i].deadline_wall_ms);
        }
    }
}

/* ---- Gathering ----------------------------------------------------------------------------- */

static bool items_take_between(const warren_host *host, const struct buffer *from, uint64_t first,
                               uint64_t last, struct buffer *items)
{
    const struct journal_item *all = ARRAY_OF(struct journal_item, *from);
    size_t count = LENGTH_OF(struct journal_item, *from);
    size_t start = warren__array_search(all, count, sizeof *all, first);
    size_t end = start;
    while (end < count && all[end].sequence <= last) {
        end++;
    }
    return end == start ||
           warren__array_push(host, items, all + start, (end - start) * sizeof *all);
}

warren_status warren__track_gather(const struct object_store *store,
                                   const struct journal_track *track, uint64_t first, uint64_t last,
                                   struct buffer *items)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    struct buffer found = {0};
    warren_status status = WARREN_OK;
    for (size_t i = warren__track_first_extent(track, first);
         status == WARREN_OK && i < count && extents[i].first <= last; i++) {
        if (extents[i].last >= first) {
            status = warren__extent_read(store, &extents[i], &found);
        }
    }
    if (status == WARREN_OK &&
        !warren__array_sort(store->host, &found, sizeof(struct journal_item), NULL)) {
        status = WARREN_ERR_NO_MEMORY;
    }
    if (status == WARREN_OK) {
        for (size_t i = 0; i < LENGTH_OF(struct journal_edit, track->edits); i++) {
            warren__items_edit(&found, &ARRAY_OF(struct journal_edit, track->edits)[i]);
        }
        if (!items_take_between(store->host, &found, first, last, items) ||
            !items_take_between(store->host, &track->entries, first, last, items)) {
            status = WARREN_ERR_NO_MEMORY;
        }
    }
    warren__buffer_free(store->host, &found);
    return status;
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

/* Makes `rest`, a copy of an extent, say what its edited items do. */
static bool extent_revise(const warren_host *host, struct journal_extent *rest,
                          const struct journal_item *items, bool amended)
{
    warren__extent_tally(rest, items);
    bool has_gone = rest->count < rest->total;
    bool has_marks = amended || rest->marks;
    rest->gone = has_gone ? warren__allocate_zeroed(host, warren__extent_gone_size(rest)) : NULL;
    rest->marks = has_marks ? warren__allocate(host, warren__extent_marks_size(rest)) : NULL;
    if ((has_gone && !rest->gone) || (has_marks && !rest->marks)) {
        warren__extent_free(host, rest);
        return false;
    }
    for (size_t i = 0; i < rest->total; i++) {
        if (rest->gone && (items[i].marks & ITEM_GONE)) {
            rest->gone[i / 8] |= (uint8_t)(1U << (i % 8));
        }
        if (rest->marks) {
            warren__store32(rest->marks + 4 * i, items[i].marks);
        }
    }
    if (rest->count == 0) {
        warren__extent_free(host, rest);
    }
    return true;
}

/* Works out what `edits`, which are in order, leave of `rest`. WARREN_ERR_EMPTY if none applies. */
static warren_status extent_sweep(const struct object_store *store, struct journal_extent *rest,
                                  const struct journal_edit *edits, size_t count,
                                  struct buffer *items)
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
    items->size = 0;
    warren_status status = warren__extent_read(store, rest, items);
    if (status != WARREN_OK || items->size == 0) {
        rest->count = 0;
        return status;
    }
    for (size_t i = 0; i < end; i++) {
        warren__items_edit(items, &edits[i]);
    }
    return extent_revise(store->host, rest, ARRAY_OF(struct journal_item, *items), amended)
               ? WARREN_OK
               : WARREN_ERR_NO_MEMORY;
}

static warren_status track_sweep(struct journal_index *index, struct journal_track *track,
                                 struct buffer *items)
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
        warren_status status = extent_sweep(store, &rest, edits, left, items);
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
    if (failure == WARREN_OK) {
        warren__buffer_free(store->host, &track->edits);
    }
    warren__mutex_unlock(&store->lock);
    return failure;
}

warren_status warren__index_sweep(struct journal_index *index)
{
    struct buffer items = {0};
    warren_status failure = WARREN_OK;
    for (struct journal_track *track = NULL;
         index->unswept_edits > 0 && (track = warren__track_after(index, track));) {
        warren_status status = track->edits.size ? track_sweep(index, track, &items) : WARREN_OK;
        failure = status == WARREN_OK ? failure : status;
    }
    index->unswept_edits = failure != WARREN_OK;
    index->unswept_bytes = 0;
    warren__buffer_free(index->store->host, &items);
    return failure;
}
