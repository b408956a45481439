/*
 * Moves messages of many queues into one new pack: their payloads in queue order, and then a
 * directory for each extent.
 *
 * The index changes only once the pack is synced. Nothing is logged, since edits name places and
 * not positions: recovery uses the old copies until a snapshot knows the new.
 */
#include "base/bytes.h"
#include "journal/extent.h"

enum {
    MOVE_MAX_ITEMS = 4 * EXTENT_MAX_ITEMS,
    MOVE_FINGERPRINTS = 2 * MOVE_MAX_ITEMS
};

/* One track's part in a move. */
struct move_share {
    struct journal_track *track;
    bool evicted;
    size_t entries_seen;
    size_t items_end;
    size_t extents_end;
};

struct journal_move {
    struct journal_index *index;
    const warren_host *host;
    size_t evict_from; /* Tracks with this many small entries give them up. */
    uint64_t room;
    uint32_t *fingerprints; /* Of payloads that are coming. A collision only wastes room. */
    size_t fingerprint_count;

    struct buffer shares;  /* struct move_share */
    struct buffer items;   /* struct journal_item */
    struct buffer extents; /* struct journal_extent */
    struct buffer directories;
    struct buffer chosen; /* One track's items. */
    struct journal_fetch fetch;
};

static bool move_is_full(const struct journal_move *move)
{
    return move->items.size + move->chosen.size >= MOVE_MAX_ITEMS * sizeof(struct journal_item);
}

/* A payload that is coming anyway needs no room, so a fanned-out message stays shared. */
static bool move_finds_room(struct journal_move *move, const struct journal_item *entry)
{
    uint64_t hash = warren__mix(warren__mix(entry->object->id) + entry->offset);
    uint32_t fingerprint = (uint32_t)(hash >> 32) | 1;
    size_t slot = (size_t)(hash % MOVE_FINGERPRINTS);
    while (move->fingerprints[slot] != 0 && move->fingerprints[slot] != fingerprint) {
        slot = (slot + 1) % MOVE_FINGERPRINTS;
    }
    if (move->fingerprints[slot] == 0 && move->room > 0) {
        move->fingerprints[slot] = fingerprint;
        move->room -= ++move->fingerprint_count < MOVE_MAX_ITEMS
                          ? MIN_OF(move->room, warren__item_size(entry))
                          : move->room;
    }
    return move->fingerprints[slot] != 0;
}

static bool move_takes_entry(const struct journal_move *move, const struct move_share *share,
                             const struct journal_item *entry)
{
    return !(entry->marks & ITEM_GONE) && !entry->object->unreadable &&
           (entry->object->victim || (share->evicted && warren__item_is_small(move->index, entry)));
}

static warren_status move_choose_extents(struct journal_move *move, struct journal_track *track,
                                         bool *out_any)
{
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count =
        move->evict_from == SIZE_MAX ? LENGTH_OF(struct journal_extent, track->extents) : 0;
    for (size_t i = 0; i < count && move->room > 0 && !move_is_full(move); i++) {
        struct journal_extent *extent = &extents[i];
        if (!extent->object->victim) {
            continue;
        }
        warren_status status = warren__extent_read(move->index->store, extent, &move->chosen);
        if (status != WARREN_OK) {
            move->fetch.failed = extent->object;
            return status;
        }
        warren__mutex_lock(&move->index->store->lock);
        extent->moving = *out_any = true;
        warren__mutex_unlock(&move->index->store->lock);
        move->room -= MIN_OF(move->room, extent->payload_bytes);
    }
    return WARREN_OK;
}

static warren_status move_choose(struct journal_move *move, struct journal_track *track)
{
    if (!warren__array_reserve(move->host, &move->shares, sizeof(struct move_share))) {
        return WARREN_ERR_NO_MEMORY;
    }
    struct move_share share = {.track = track, .evicted = track->small_entries >= move->evict_from};
    bool any = false;
    warren_status status = move_choose_extents(move, track, &any);
    const struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t count = LENGTH_OF(struct journal_item, track->entries);
    for (; status == WARREN_OK && share.entries_seen < count && !move_is_full(move);
         share.entries_seen++) {
        const struct journal_item *entry = &entries[share.entries_seen];
        if (!move_takes_entry(move, &share, entry)) {
            continue;
        }
        if (!move_finds_room(move, entry)) {
            break;
        }
        any = true;
        if (!warren__array_push(move->host, &move->chosen, entry, sizeof *entry)) {
            status = WARREN_ERR_NO_MEMORY;
        }
    }
    if (status == WARREN_OK &&
        (!warren__items_settle(move->host, &move->chosen) ||
         !warren__array_push(move->host, &move->items, move->chosen.data, move->chosen.size))) {
        status = WARREN_ERR_NO_MEMORY;
    }
    move->chosen.size = 0;
    share.items_end = LENGTH_OF(struct journal_item, move->items);
    if (any) {
        warren__array_push(move->host, &move->shares, &share, sizeof share);
    }
    return status;
}

static warren_status move_choose_all(struct journal_move *move)
{
    struct journal_index *index = move->index;
    move->fingerprints = warren__allocate_zeroed(move->host, MOVE_FINGERPRINTS * sizeof(uint32_t));
    warren_status status = move->fingerprints ? WARREN_OK : WARREN_ERR_NO_MEMORY;
    for (struct journal_track *track = NULL; status == WARREN_OK && !move_is_full(move) &&
                                             (track = warren__track_after(index, track));) {
        /* An edit that still waits is not meant for extents that come after it. */
        if (track->edits.size > 0 ||
            (move->evict_from != SIZE_MAX && track->small_entries < move->evict_from)) {
            continue;
        }
        warren__mutex_lock(&index->store->lock);
        bool ordered = warren__track_order(index, track);
        warren__mutex_unlock(&index->store->lock);
        status = ordered ? move_choose(move, track) : WARREN_ERR_NO_MEMORY;
    }
    warren__free(move->host, move->fingerprints);
    return status;
}

/* Where the next extent that stays begins. Stopping short of it keeps overlaps rare. */
static uint64_t move_boundary_after(const struct journal_track *track, uint64_t sequence)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    size_t at = warren__array_search(extents, count, sizeof *extents, sequence + 1);
    while (at < count && extents[at].moving) {
        at++;
    }
    return at < count ? extents[at].first : UINT64_MAX;
}

/* Makes one extent of the first of `items`, and returns how many it took. */
static size_t move_make_extent(struct journal_move *move, const struct journal_track *track,
                               const struct journal_item *items, size_t count)
{
    size_t start = move->directories.size;
    struct journal_extent extent = {.first = items[0].sequence,
                                    .last = items[0].sequence,
                                    .directory_offset = move->fetch.payloads.size + start};
    uint64_t boundary = move_boundary_after(track, extent.first);
    uint64_t bytes = 0;
    for (; extent.total < MIN_OF(count, EXTENT_MAX_ITEMS); extent.total++) {
        const struct journal_item *item = &items[extent.total];
        bytes += warren__item_size(item);
        if (extent.total > 0 && (bytes > move->index->run_bytes || item->sequence >= boundary ||
                                 (item->marks & ITEM_GONE))) {
            break;
        }
        warren__directory_write(move->host, &move->directories, item, extent.last);
        extent.last = item->sequence;
    }
    if (!move->directories.failed) {
        warren_bytes directory = {move->directories.data + start, move->directories.size - start};
        extent.directory_size = (uint32_t)directory.size;
        extent.directory_checksum =
            warren__checksum(&move->index->store->checksummer, 0, directory);
        warren__extent_tally(&extent, items);
        warren__buffer_append(move->host, &move->extents, &extent, sizeof extent);
    }
    return extent.total;
}

/* Cuts the fetched items into extents, and makes room for those in their tracks. */
static bool move_lay_out(struct journal_move *move)
{
    struct journal_item *items = ARRAY_OF(struct journal_item, move->items);
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, move->items); i++) {
        items[i].offset = ARRAY_OF(size_t, move->fetch.positions)[i];
    }
    bool reserved = true;
    size_t at = 0;
    for (size_t i = 0; reserved && i < LENGTH_OF(struct move_share, move->shares); i++) {
        struct move_share *share = &ARRAY_OF(struct move_share, move->shares)[i];
        size_t before = move->extents.size;
        while (at < share->items_end) {
            at += items[at].marks & ITEM_GONE
                      ? 1
                      : move_make_extent(move, share->track, &items[at], share->items_end - at);
        }
        share->extents_end = LENGTH_OF(struct journal_extent, move->extents);
        warren__mutex_lock(&move->index->store->lock);
        reserved =
            warren__array_reserve(move->host, &share->track->extents, move->extents.size - before);
        warren__mutex_unlock(&move->index->store->lock);
    }
    return reserved && !move->directories.failed && !move->extents.failed;
}

static warren_status move_write(struct journal_move *move, struct stored_object **out_pack)
{
    struct object_store *store = move->index->store;
    warren_bytes parts[] = {warren__buffer_bytes(&move->fetch.payloads),
                            warren__buffer_bytes(&move->directories)};
    warren_status status = warren__object_create(store, STORED_PACK, 0, out_pack);
    if (status == WARREN_OK) {
        status = warren__object_append(store, *out_pack, parts, COUNT_OF(parts));
    }
    if (status == WARREN_OK) {
        status = warren__object_sync(store, *out_pack);
    }
    if (status != WARREN_OK) {
        warren__object_abandon(store, *out_pack);
        *out_pack = NULL;
    }
    return status;
}

static void move_forget_sources(struct journal_move *move, const struct move_share *share)
{
    struct journal_track *track = share->track;
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    for (size_t i = 0; i < share->entries_seen; i++) {
        if (move_takes_entry(move, share, &entries[i])) {
            entries[i].object->moved_from = true;
            warren__track_forget(move->index, track, &entries[i]);
        }
    }
    warren__track_squeeze(track);
    struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
        if (extents[i].moving) {
            extents[i].object->moved_from = true;
            warren__extent_replace(move->index, &extents[i], NULL);
        }
    }
    warren__track_drop_empty_extents(move->index, track);
}

/* Points the index at `pack`, or leaves it as it was if that is NULL. */
static void move_finish(struct journal_move *move, struct stored_object *pack)
{
    struct journal_extent *made = ARRAY_OF(struct journal_extent, move->extents);
    size_t at = 0;
    warren__mutex_lock(&move->index->store->lock);
    for (size_t i = 0; i < LENGTH_OF(struct move_share, move->shares); i++) {
        const struct move_share *share = &ARRAY_OF(struct move_share, move->shares)[i];
        struct journal_track *track = share->track;
        if (!pack) {
            for (size_t j = 0; j < LENGTH_OF(struct journal_extent, track->extents); j++) {
                ARRAY_OF(struct journal_extent, track->extents)[j].moving = false;
            }
            continue;
        }
        move_forget_sources(move, share);
        for (; at < share->extents_end; at++) {
            made[at].object = pack;
            warren__track_add_extent(move->index, track, &made[at]);
        }
    }
    warren__mutex_unlock(&move->index->store->lock);
}

static warren_status move_run(struct journal_index *index, size_t evict_from, size_t pack_bytes,
                              bool *out_moved)
{
    struct journal_move move = {
        .index = index, .host = index->store->host, .evict_from = evict_from, .room = pack_bytes};
    struct stored_object *pack = NULL;
    (void)warren__index_sweep(index);
    warren_status status = move_choose_all(&move);
    warren__buffer_free(move.host, &move.chosen);
    if (status == WARREN_OK && move.shares.size > 0) {
        status = warren__items_fetch(index->store, ARRAY_OF(struct journal_item, move.items),
                                     LENGTH_OF(struct journal_item, move.items), &move.fetch);
    }
    if (status == WARREN_OK && move.shares.size > 0) {
        status = move_lay_out(&move) ? move_write(&move, &pack) : WARREN_ERR_NO_MEMORY;
    }
    move_finish(&move, pack);
    if (move.fetch.failed && status != WARREN_ERR_NO_MEMORY) {
        move.fetch.failed->unreadable = true;
        status = WARREN_OK;
    }
    *out_moved = pack != NULL;
    warren__buffer_free(move.host, &move.shares);
    warren__buffer_free(move.host, &move.items);
    warren__buffer_free(move.host, &move.extents);
    warren__buffer_free(move.host, &move.directories);
    warren__fetch_free(move.host, &move.fetch);
    return status;
}

warren_status warren__index_evict(struct journal_index *index, size_t pack_bytes, bool *out_moved)
{
    size_t average = index->small_entries / MAX_OF(index->small_tracks, 1);
    return move_run(index, MAX_OF(average, 1), pack_bytes, out_moved);
}

warren_status warren__index_evacuate(struct journal_index *index, size_t pack_bytes,
                                     bool *out_moved)
{
    return move_run(index, SIZE_MAX, pack_bytes, out_moved);
}
