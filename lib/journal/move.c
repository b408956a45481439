/*
 * Chooses what goes into new extents, and then points the index at them.
 *
 * The index changes only once the pack is synced. Nothing is logged, since edits name places and
 * not positions: recovery uses the old copies until a snapshot knows the new.
 */
#include "journal/pack.h"

enum {
    /* A track's entries in one object stay there if so many bytes of them are shared, */
    MOVE_SHARED_BYTES = 1024,
    /* or if they are this many and lie close together, or are worth a read each. */
    MOVE_DENSE_ITEMS = 32,
    MOVE_LARGE_BYTES = 64 * 1024,
    MOVE_PACKS_IN_OUTSIZE_LOG = 8,

    /* A damaged directory loses its whole extent, so only a lack of memory makes them larger. */
    MOVE_FIRST_EXTENT_BYTES = 256 * 1024
};

/* One track's part in a move. */
struct move_share {
    struct journal_track *track;
    size_t entries_seen;
};

struct journal_move {
    struct journal_index *index;
    enum move_purpose purpose;
    uint64_t room;
    bool took;            /* From the track in hand. */
    struct buffer shares; /* struct move_share */
    struct buffer directory;
    struct packer packer;
};

static bool move_is_over(const struct journal_move *move)
{
    const struct packer *packer = &move->packer;
    return packer->status != WARREN_OK || packer->bytes >= move->room ||
           packer->made.size >= move->index->store->budget->bytes / 32;
}

/* ---- Entries ------------------------------------------------------------------------------- */

static bool move_takes_entry(const struct journal_move *move, const struct journal_item *entry)
{
    return !(entry->marks & ITEM_GONE) && !entry->object->unreadable &&
           (move->purpose == MOVE_EVICT || entry->object->victim);
}

/* Finds how many of `entries`, from the first, are in its object, and whether they stay there. */
static bool move_group_stays(const struct journal_move *move, const struct journal_item *entries,
                             size_t count, size_t *out_count)
{
    uint64_t live = 0;
    uint64_t bytes = 0;
    uint64_t shared_bytes = 0;
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    size_t at = 0;
    for (; at < count; at++) {
        const struct journal_item *entry = &entries[at];
        if (entry->marks & ITEM_GONE) {
            continue;
        }
        if (entry->object != entries->object) {
            break;
        }
        live++;
        bytes += warren__item_size(entry);
        shared_bytes += entry->marks & ITEM_SHARED ? warren__item_size(entry) : 0;
        low = MIN_OF(low, entry->offset);
        high = MAX_OF(high, entry->offset);
    }
    *out_count = at;
    /* One huge commit makes a huge log, which is broken up so that it can be freed in parts. */
    bool outsize = entries->object->size / MOVE_PACKS_IN_OUTSIZE_LOG > move->room;
    return shared_bytes >= MOVE_SHARED_BYTES || bytes >= live * MOVE_LARGE_BYTES ||
           (live >= MOVE_DENSE_ITEMS && high - low < 2 * (bytes + live * ITEM_OVERHEAD_BYTES) &&
            !outsize);
}

/* Returns how many it has looked at. */
static size_t move_take_entries(struct journal_move *move, struct journal_track *track)
{
    const struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t count = LENGTH_OF(struct journal_item, track->entries);
    size_t group_end = 0;
    bool stays = false;
    size_t at = 0;
    for (; at < count && !move_is_over(move); at++) {
        if (!move_takes_entry(move, &entries[at])) {
            continue;
        }
        if (at >= group_end && move->purpose == MOVE_EVICT) {
            stays = move_group_stays(move, &entries[at], count - at, &group_end);
            group_end += at;
        }
        entries[at].object->leaving |= !stays;
        warren__packer_add(&move->packer, track, &entries[at], stays);
        move->took = true;
    }
    return at;
}

/* ---- Extents ------------------------------------------------------------------------------- */

static void move_mark(struct journal_move *move, struct journal_extent *extents, size_t count)
{
    warren__mutex_lock(&move->index->store->lock);
    for (size_t i = 0; i < count; i++) {
        extents[i].moving = move->took = true;
    }
    warren__mutex_unlock(&move->index->store->lock);
}

static void move_take_extent(struct journal_move *move, struct journal_track *track,
                             const struct journal_extent *extent, bool stays)
{
    struct packer *packer = &move->packer;
    struct directory_reader reader;
    if (packer->status != WARREN_OK) {
        return;
    }
    packer->status = warren__directory_open(move->index->store, extent, &move->directory, &reader);
    packer->unread = packer->status == WARREN_OK ? NULL : extent->directory;
    extent->directory->leaving = true;
    extent->object->leaving |= !stays;
    for (struct journal_item item; warren__directory_next(&reader, &item);) {
        if (!(item.marks & ITEM_GONE)) {
            warren__packer_add(packer, track, &item, stays);
        }
    }
}

static bool move_can_read(const struct journal_extent *extent)
{
    return !extent->object->unreadable && !extent->directory->unreadable;
}

static void move_evacuate_extents(struct journal_move *move, struct journal_track *track)
{
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents) && !move_is_over(move);
         i++) {
        struct journal_extent *extent = &extents[i];
        if ((extent->object->victim || extent->directory->victim) && move_can_read(extent)) {
            move_mark(move, extent, 1);
            move_take_extent(move, track, extent, !extent->object->victim);
        }
    }
}

/*
 * How many of `extents`, from the first, should become one: 0 if none. Each must grow by a quarter,
 * which limits how often an item is written again. Shared payloads are never copied for this.
 */
static size_t move_find_merger(const struct journal_move *move,
                               const struct journal_extent *extents, size_t count, bool *out_stays)
{
    size_t items = 0;
    size_t largest = 0;
    uint64_t bytes = 0;
    bool shared = false;
    bool together = true;
    size_t best = 0;
    for (size_t i = 0; i < count && move_can_read(&extents[i]); i++) {
        items += extents[i].count;
        largest = MAX_OF(largest, extents[i].count);
        bytes += extents[i].payload_bytes;
        shared |= extents[i].shared;
        together &= extents[i].object == extents->object;
        if (i > 0 && (items > warren__index_extent_items(move->index) ||
                      extents[i].first <= extents[i - 1].last ||
                      (!together && (shared || bytes > move->packer.copied_bytes)))) {
            break;
        }
        if (4 * items >= 5 * largest || (i == 0 && extents->marks)) {
            best = i + 1;
            *out_stays = together;
        }
    }
    return best;
}

static void move_merge_extents(struct journal_move *move, struct journal_track *track)
{
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    for (size_t at = 0; at < count && !move_is_over(move);) {
        bool stays = false;
        size_t merged = move_find_merger(move, &extents[at], count - at, &stays);
        if (merged > 0) {
            move_mark(move, &extents[at], merged);
        }
        for (size_t i = 0; i < merged; i++) {
            move_take_extent(move, track, &extents[at + i], stays);
        }
        at += MAX_OF(merged, 1);
    }
}

/* ---- A move -------------------------------------------------------------------------------- */

static void move_take_track(struct journal_move *move, struct journal_track *track)
{
    struct object_store *store = move->index->store;
    struct move_share share = {.track = track};
    warren__mutex_lock(&store->lock);
    bool ordered = warren__track_order(move->index, track);
    warren__mutex_unlock(&store->lock);
    if (!ordered || !warren__array_reserve(store->host, &move->shares, sizeof share)) {
        move->packer.status = WARREN_ERR_NO_MEMORY;
        return;
    }
    move->took = false;
    if (move->purpose == MOVE_MERGE) {
        move_merge_extents(move, track);
    } else {
        if (move->purpose == MOVE_EVACUATE) {
            move_evacuate_extents(move, track);
        }
        share.entries_seen = move_take_entries(move, track);
    }
    if (move->took) {
        warren__array_push(store->host, &move->shares, &share, sizeof share);
    }
}

/* Makes room in their tracks for the extents that were made. */
static bool move_reserve(struct journal_move *move)
{
    struct object_store *store = move->index->store;
    const struct packed_extent *made = ARRAY_OF(struct packed_extent, move->packer.made);
    size_t count = LENGTH_OF(struct packed_extent, move->packer.made);
    bool reserved = true;
    warren__mutex_lock(&store->lock);
    for (size_t start = 0, end = 0; reserved && start < count; start = end) {
        while (end < count && made[end].track == made[start].track) {
            end++;
        }
        reserved = warren__array_reserve_tightly(store->host, &made[start].track->extents,
                                                 (end - start) * sizeof made->extent);
    }
    warren__mutex_unlock(&store->lock);
    return reserved;
}

static void move_forget_sources(struct journal_move *move, const struct move_share *share)
{
    struct journal_track *track = share->track;
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    for (size_t i = 0; i < share->entries_seen; i++) {
        if (move_takes_entry(move, &entries[i])) {
            warren__track_forget(move->index, track, &entries[i]);
        }
    }
    warren__track_squeeze(track);
    warren__array_trim(move->index->store->host, &track->entries);
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        if (extents[i].moving) {
            warren__extent_replace(move->index, &extents[i], NULL);
        }
    }
    warren__track_drop_empty_extents(move->index, track);
}

/* Points the index at the new extents, or leaves it as it was. */
static void move_finish(struct journal_move *move, bool succeeded)
{
    const struct packed_extent *made = ARRAY_OF(struct packed_extent, move->packer.made);
    size_t count = succeeded ? LENGTH_OF(struct packed_extent, move->packer.made) : 0;
    size_t at = 0;
    for (size_t i = 0; i < LENGTH_OF(struct move_share, move->shares); i++) {
        const struct move_share *share = &ARRAY_OF(struct move_share, move->shares)[i];
        struct journal_track *track = share->track;
        warren__mutex_lock(&move->index->store->lock);
        if (succeeded) {
            move_forget_sources(move, share);
        }
        for (size_t j = 0; !succeeded && j < LENGTH_OF(struct journal_extent, track->extents);
             j++) {
            ARRAY_OF(struct journal_extent, track->extents)[j].moving = false;
        }
        for (; at < count && made[at].track == track; at++) {
            warren__track_add_extent(move->index, track, &made[at].extent);
        }
        warren__mutex_unlock(&move->index->store->lock);
    }
    LIST_EACH (link, &move->index->store->objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        object->moved_from |= succeeded && object->leaving;
        object->leaving = false;
    }
}

warren_status warren__index_move(struct journal_index *index, enum move_purpose purpose,
                                 size_t pack_bytes, bool *out_moved)
{
    size_t first_bytes = MIN_OF(pack_bytes, MOVE_FIRST_EXTENT_BYTES);
    struct journal_move move = {
        .index = index,
        .purpose = purpose,
        .room = pack_bytes,
        .packer = {.index = index,
                   .copied_bytes = purpose == MOVE_EVICT ? first_bytes : pack_bytes,
                   .staying_bytes = purpose == MOVE_EVICT ? first_bytes : UINT64_MAX}};
    (void)warren__index_sweep(index);
    size_t least_entries =
        purpose == MOVE_EVICT ? MAX_OF(index->entries / MAX_OF(index->entry_tracks, 1), 1) : 0;
    for (struct journal_track *track = NULL;
         !move_is_over(&move) && (track = warren__track_after(index, track));) {
        /* An edit that still waits is not meant for extents that come after it. */
        if (track->edits.size == 0 && track->live_entries >= least_entries) {
            move_take_track(&move, track);
        }
    }
    warren_status status =
        move.shares.size > 0 ? warren__packer_finish(&move.packer) : move.packer.status;
    if (status == WARREN_OK && !move_reserve(&move)) {
        status = WARREN_ERR_NO_MEMORY;
    }
    move_finish(&move, status == WARREN_OK);
    *out_moved = status == WARREN_OK && move.shares.size > 0;
    if (move.packer.unread && status != WARREN_ERR_NO_MEMORY) {
        move.packer.unread->unreadable = true;
        status = WARREN_OK;
    }
    if (index->pack && index->pack->size >= pack_bytes) {
        warren__index_close_pack(index);
    }
    warren__buffer_free(index->store->host, &move.shares);
    warren__buffer_free(index->store->host, &move.directory);
    warren__packer_free(&move.packer);
    return status;
}
