/* Work on the index that has to read storage. None of it is called under the store's lock. */
#ifndef WARREN_JOURNAL_EXTENT_H
#define WARREN_JOURNAL_EXTENT_H

#include "journal/index.h"

struct directory_reader {
    const struct object_store *store;
    const struct journal_extent *extent;
    struct record_reader records; /* It has failed if the directory is corrupt. */
    size_t position;
    uint64_t sequence;
};

/* Reads an extent's directory into `room`. If it is corrupt or cannot be read, no item follows. */
warren_status warren__directory_open(const struct object_store *store,
                                     const struct journal_extent *extent, struct buffer *room,
                                     struct directory_reader *out_reader);

/* Gives each item in turn, the gone ones too. */
bool warren__directory_next(struct directory_reader *reader, struct journal_item *out_item);

/* Adds a live item to an extent's totals. */
static inline void warren__extent_count(struct journal_extent *extent,
                                        const struct journal_item *item)
{
    extent->count++;
    extent->payload_bytes += warren__item_size(item);
    extent->body_bytes += item->body_size;
    extent->earliest_ms = MIN_OF(extent->earliest_ms, item->deadline_ms);
}

/*
 * Adds a track's items from `first` to `last`, in no order, some of which may be gone. It lowers
 * `last` where there are many, and may have added some beyond that.
 */
warren_status warren__track_gather(const struct object_store *store,
                                   const struct journal_track *track, uint64_t first,
                                   uint64_t *last, struct buffer *room, struct buffer *items);

/* Drops those after `last`, from items that are in order. */
void warren__items_end_at(struct buffer *items, uint64_t last);

/* Sorts items, and drops those that are gone or repeated. False if there is no memory. */
bool warren__items_settle(const warren_host *host, struct buffer *items);

/* Applies waiting edits to their extents. A track that fails keeps its edits for next time. */
warren_status warren__index_sweep(struct journal_index *index);

/* The payloads of some items. All zero to begin with, and reusable. */
struct journal_fetch {
    struct buffer payloads;       /* In the order of the items; a shared one is there once. */
    struct buffer positions;      /* size_t: where each item's payload starts. */
    struct stored_object *failed; /* The one that could not be read. */

    struct buffer reads;
    struct buffer window;
};

/* Reports a payload that a shortened object has lost, and marks it gone. */
bool warren__item_is_there(const struct object_store *store, struct journal_item *item);

/* Reads and checks the items that have an object. A corrupt one is reported, and marked gone. */
warren_status warren__items_fetch(const struct object_store *store, struct journal_item *items,
                                  size_t count, struct journal_fetch *fetch);
void warren__fetch_free(const warren_host *host, struct journal_fetch *fetch);

enum move_purpose {
    MOVE_EVICT,    /* Turns entries into extents, in the tracks that have most. */
    MOVE_EVACUATE, /* Empties the objects that are victims. */
    MOVE_MERGE     /* Makes extents fewer. */
};

/* Writes about `pack_bytes` at most. A source that cannot be read is marked so: no failure. */
warren_status warren__index_move(struct journal_index *index, enum move_purpose purpose,
                                 size_t pack_bytes, bool *out_moved);

/* Has the next move start another pack. */
void warren__index_close_pack(struct journal_index *index);

#endif
