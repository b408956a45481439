#include "journal/pack.h"

struct pack_role {
    struct journal_track *track;
    struct stored_object *home; /* Where the payload stays, or NULL if it is copied. */
};

void warren__index_close_pack(struct journal_index *index)
{
    if (index->pack) {
        index->pack->growing = false;
        index->space_freed = true;
    }
    index->pack = NULL;
}

/* What earlier moves synced is still good, but the pack is never written again. */
static void pack_check_write(struct packer *packer, warren_status status)
{
    struct stored_object *pack = packer->index->pack;
    packer->status = status;
    if (status != WARREN_OK) {
        warren__index_close_pack(packer->index);
        if (pack && !pack->synced) {
            warren__object_abandon(packer->index->store, pack);
        }
    }
}

static bool pack_is_ready(struct packer *packer)
{
    struct journal_index *index = packer->index;
    if (packer->status == WARREN_OK && !index->pack) {
        pack_check_write(packer, warren__object_create(index->store, STORED_PACK, 0, &index->pack));
    }
    if (packer->status == WARREN_OK) {
        index->pack->growing = true;
    }
    return packer->status == WARREN_OK;
}

static void pack_append(struct packer *packer, warren_bytes part)
{
    struct journal_index *index = packer->index;
    if (packer->status == WARREN_OK && part.size > 0) {
        pack_check_write(packer, warren__object_append(index->store, index->pack, &part, 1));
    }
}

/* ---- Extents ------------------------------------------------------------------------------- */

/* Where the next extent that stays begins. Stopping short of it keeps overlaps rare. */
static uint64_t pack_boundary_after(const struct journal_track *track, uint64_t sequence)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    size_t at = warren__array_search(extents, count, sizeof *extents, sequence + 1);
    while (at < count && extents[at].moving) {
        at++;
    }
    return at < count ? extents[at].first : UINT64_MAX;
}

/* Until its directory is in the pack, an extent's offset is within `directories`. */
static void pack_close_extent(struct packer *packer)
{
    const struct object_store *store = packer->index->store;
    struct journal_extent *extent = &packer->open.extent;
    if (extent->total > 0 && !packer->directories.failed) {
        size_t start = (size_t)extent->directory_offset;
        warren_bytes directory = {packer->directories.data + start,
                                  packer->directories.size - start};
        extent->directory_size = (uint32_t)directory.size;
        extent->directory_checksum = warren__checksum(&store->checksummer, 0, directory);
        warren__buffer_append(store->host, &packer->made, &packer->open, sizeof packer->open);
    }
    extent->total = 0;
}

static void pack_place(struct packer *packer, struct journal_track *track,
                       const struct journal_item *item, bool stays)
{
    struct journal_index *index = packer->index;
    struct journal_extent *extent = &packer->open.extent;
    if (extent->total == 0 || track != packer->open.track || item->object != extent->object ||
        item->sequence <= extent->last || item->sequence >= packer->boundary ||
        extent->total >= warren__index_extent_items(index) ||
        (!(stays && extent->shared) &&
         extent->payload_bytes >= (stays ? packer->staying_bytes : packer->copied_bytes))) {
        pack_close_extent(packer);
        packer->open = (struct packed_extent){track,
                                              {.first = item->sequence,
                                               .last = item->sequence,
                                               .object = item->object,
                                               .directory = index->pack,
                                               .directory_offset = packer->directories.size,
                                               .earliest_ms = NEVER}};
        packer->boundary = pack_boundary_after(track, item->sequence);
    }
    warren__directory_write(index->store->host, &packer->directories, item, extent->last);
    extent->last = item->sequence;
    extent->total++;
    extent->shared |= item->marks & ITEM_SHARED;
    warren__extent_count(extent, item);
}

static void pack_write_directories(struct packer *packer)
{
    struct buffer *directories = &packer->directories;
    struct journal_extent *open = &packer->open.extent;
    size_t closed = open->total > 0 ? (size_t)open->directory_offset : directories->size;
    if (packer->status == WARREN_OK && (directories->failed || packer->made.failed)) {
        packer->status = WARREN_ERR_NO_MEMORY;
    }
    if (packer->status != WARREN_OK || closed == 0) {
        return;
    }
    for (; packer->placed < LENGTH_OF(struct packed_extent, packer->made); packer->placed++) {
        ARRAY_OF(struct packed_extent, packer->made)
        [packer->placed].extent.directory_offset += packer->index->pack->size;
    }
    pack_append(packer, (warren_bytes){directories->data, closed});
    packer->bytes += closed;
    directories->size -= closed;
    memmove(directories->data, directories->data + closed, directories->size);
    open->directory_offset = 0;
}

/* ---- Payloads ------------------------------------------------------------------------------ */

static void pack_flush(struct packer *packer)
{
    struct journal_item *items = ARRAY_OF(struct journal_item, packer->items);
    size_t count = LENGTH_OF(struct journal_item, packer->items);
    packer->items.size = packer->roles.size = 0;
    packer->slice_bytes = 0;
    if (count == 0 || packer->status != WARREN_OK) {
        return;
    }
    packer->status = warren__items_fetch(packer->index->store, items, count, &packer->fetch);
    packer->unread = packer->fetch.failed;
    if (!pack_is_ready(packer)) {
        return;
    }
    struct stored_object *pack = packer->index->pack;
    for (size_t i = 0; i < count; i++) {
        struct pack_role role = ARRAY_OF(struct pack_role, packer->roles)[i];
        items[i].object = role.home ? role.home : pack;
        if (!role.home) {
            items[i].offset = pack->size + ARRAY_OF(size_t, packer->fetch.positions)[i];
        }
        if (!(items[i].marks & ITEM_GONE)) {
            pack_place(packer, role.track, &items[i], role.home != NULL);
        }
    }
    pack_append(packer, warren__buffer_bytes(&packer->fetch.payloads));
    pack_write_directories(packer);
}

/* In pieces, so that it is never all in memory. */
static void pack_copy_large(struct packer *packer, struct journal_track *track,
                            struct journal_item item)
{
    const struct object_store *store = packer->index->store;
    struct buffer *room = &packer->fetch.payloads;
    pack_flush(packer);
    room->size = 0;
    if (!warren__item_is_there(store, &item) || !pack_is_ready(packer)) {
        return;
    }
    if (!warren__array_reserve(store->host, room, store->budget->slice_bytes)) {
        packer->status = WARREN_ERR_NO_MEMORY;
    }
    uint64_t size = warren__item_size(&item);
    uint64_t start = packer->index->pack->size;
    uint32_t checksum = 0;
    for (uint64_t done = 0; packer->status == WARREN_OK && done < size; done += room->capacity) {
        warren_bytes piece = {room->data, (size_t)MIN_OF(size - done, room->capacity)};
        packer->status =
            warren__object_read(store, item.object, item.offset + done, room->data, piece.size);
        if (packer->status != WARREN_OK) {
            packer->unread = item.object;
            return;
        }
        checksum = warren__checksum(&store->checksummer, checksum, piece);
        pack_append(packer, piece);
    }
    if (packer->status == WARREN_OK && checksum != item.checksum) {
        warren__object_report_damage(store, item.object, item.offset, size);
    } else if (packer->status == WARREN_OK) {
        item.object = packer->index->pack;
        item.offset = start;
        pack_place(packer, track, &item, false);
    }
}

void warren__packer_add(struct packer *packer, struct journal_track *track,
                        const struct journal_item *item, bool stays)
{
    enum {
        SLICES_AT_ONCE = 8 /* Where there is room. Scattered neighbours are then read together. */
    };
    const struct object_store *store = packer->index->store;
    const struct journal_budget *budget = store->budget;
    uint64_t size = stays ? 0 : warren__item_size(item);
    uint64_t most = MIN_OF(budget->bytes / 16, SLICES_AT_ONCE * budget->slice_bytes);
    packer->bytes += size;
    if (size > most) {
        pack_copy_large(packer, track, *item);
        return;
    }
    if (packer->slice_bytes + size > most ||
        LENGTH_OF(struct journal_item, packer->items) >=
            MIN_OF(budget->bytes / 1024, SLICES_AT_ONCE * budget->slice_items)) {
        pack_flush(packer);
    }
    struct journal_item copy = *item;
    struct pack_role role = {track, stays ? item->object : NULL};
    copy.object = stays ? NULL : item->object;
    packer->slice_bytes += size;
    if (packer->status == WARREN_OK &&
        (!warren__array_push(store->host, &packer->items, &copy, sizeof copy) ||
         !warren__array_push(store->host, &packer->roles, &role, sizeof role))) {
        packer->status = WARREN_ERR_NO_MEMORY;
    }
}

warren_status warren__packer_finish(struct packer *packer)
{
    struct journal_index *index = packer->index;
    pack_flush(packer);
    pack_close_extent(packer);
    pack_write_directories(packer);
    if (packer->status == WARREN_OK && packer->made.size > 0) {
        pack_check_write(packer, warren__object_sync(index->store, index->pack));
    } else if (index->pack) {
        warren_status status = packer->status;
        pack_check_write(packer, WARREN_ERR_STORAGE); /* Its end is of no use to anyone. */
        packer->status = status;
    }
    return packer->status;
}

void warren__packer_free(struct packer *packer)
{
    const warren_host *host = packer->index->store->host;
    warren__buffer_free(host, &packer->made);
    warren__buffer_free(host, &packer->items);
    warren__buffer_free(host, &packer->roles);
    warren__buffer_free(host, &packer->directories);
    warren__fetch_free(host, &packer->fetch);
}
