/* Work on the index that has to read storage. None of it is called under the store's lock. */
#ifndef WARREN_JOURNAL_EXTENT_H
#define WARREN_JOURNAL_EXTENT_H

#include "journal/index.h"

/* Adds all an extent's items to `items`, the gone ones too; or none, if its directory is corrupt.
 */
warren_status warren__extent_read(const struct object_store *store,
                                  const struct journal_extent *extent, struct buffer *items);

/* Sets an extent's totals from its `total` items. */
void warren__extent_tally(struct journal_extent *extent, const struct journal_item *items);

/* Adds a track's items from `first` to `last`, in no order, some of which may be gone. */
warren_status warren__track_gather(const struct object_store *store,
                                   const struct journal_track *track, uint64_t first, uint64_t last,
                                   struct buffer *items);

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

/* Reads and checks the items that have an object. A corrupt one is reported, and marked gone. */
warren_status warren__items_fetch(const struct object_store *store, struct journal_item *items,
                                  size_t count, struct journal_fetch *fetch);
void warren__fetch_free(const warren_host *host, struct journal_fetch *fetch);

/* Each writes one pack, and says whether anything moved into it. A source that cannot be read
 * is marked so, which is no failure. Evicting takes entries from the tracks that have most. */
warren_status warren__index_evict(struct journal_index *index, size_t pack_bytes, bool *out_moved);
warren_status warren__index_evacuate(struct journal_index *index, size_t pack_bytes,
                                     bool *out_moved);

#endif
