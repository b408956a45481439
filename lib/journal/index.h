/*
 * What is live, and where it is stored.
 *
 * A message starts as an entry that points into a log, and may later move into an extent, which
 * costs memory only as a whole. Nobody knows what an extent holds without reading its directory,
 * so edits to extents wait, and a sweep settles many with each read.
 *
 * The index is changed by one thread, under the store's lock.
 */
#ifndef WARREN_JOURNAL_INDEX_H
#define WARREN_JOURNAL_INDEX_H

#include "journal/record.h"

/* The durable messages of one lane, or its transient ones. */
struct journal_track {
    uint64_t key; /* Twice the lane, and one more if it is transient. */
    struct queue_index *indexed;

    struct buffer entries; /* struct journal_item, of which the first `ordered` are in order. */
    size_t ordered;
    size_t live_entries;

    struct buffer extents; /* struct journal_extent, by `first`. They may overlap. */
    uint64_t widest;       /* No extent spans more sequences. */
    struct buffer edits;   /* struct journal_edit, waiting for a sweep. */
};

/* One queue's tracks. */
struct queue_index {
    struct map_cell cell;
    uint64_t queue;
    struct buffer tracks; /* struct journal_track, by key. */
};

struct journal_definition {
    struct map_cell cell;
    size_t key_size;
    size_t value_size;
    uint8_t bytes[];
};

struct journal_index {
    struct object_store *store;
    struct stored_object *pack; /* The one that moves append to, or NULL. */

    struct map definitions;
    struct map queues;
    struct journal_counters counters;

    /* Totals, which say when upkeep is due. */
    uint64_t definition_bytes;
    size_t entries;
    size_t entry_tracks; /* Those with live entries. */
    size_t extents;
    size_t extent_notes_bytes; /* Their `gone` and `marks`. */
    size_t unswept_edits;
    uint64_t unswept_bytes; /* A guess at what those will free. */
    bool space_freed;       /* An object has become sparse or empty. */
};

static inline uint64_t warren__track_key(uint16_t lane, bool transient)
{
    return (uint64_t)lane * 2 + transient;
}

static inline bool warren__track_is_transient(const struct journal_track *track)
{
    return track->key & 1;
}

static inline uint16_t warren__track_lane(const struct journal_track *track)
{
    return (uint16_t)(track->key / 2);
}

static inline size_t warren__index_extent_bytes(const struct journal_index *index)
{
    return index->extents * sizeof(struct journal_extent) + index->extent_notes_bytes;
}

/*
 * The most items for a new extent. A directory is read whole, so they are few; but once a backlog
 * is so long that its extents take more memory than that does, fewer and larger ones are better.
 */
static inline size_t warren__index_extent_items(const struct journal_index *index)
{
    return MAX_OF(index->store->budget->extent_items,
                  MIN_OF(3 * index->extents, (size_t)EXTENT_MAX_ITEMS));
}

static inline bool warren__object_is_sparse(const struct stored_object *object)
{
    return object->live_bytes < object->size / 2;
}

/* False if there is no memory, and the record may then be applied again. */
bool warren__index_apply(struct journal_index *index, const struct journal_record *record);

/* Forgets empty tracks, and gives back spare memory. */
void warren__index_prune(struct journal_index *index);
void warren__index_free(struct journal_index *index);

struct queue_index *warren__queue_index_find(const struct journal_index *index, uint64_t queue);
struct journal_track *warren__track_find(const struct journal_index *index, uint64_t queue,
                                         uint64_t key);

/* The track after `track`, or the first if that is NULL. */
struct journal_track *warren__track_after(const struct journal_index *index,
                                          const struct journal_track *track);

/* Puts all the entries in order. False if there is no memory. */
bool warren__track_order(const struct journal_index *index, struct journal_track *track);

void warren__track_clear(struct journal_index *index, struct journal_track *track);

/* Marks a live entry as gone. Squeezing then closes the gaps, once there are enough of them. */
void warren__track_forget(struct journal_index *index, struct journal_track *track,
                          struct journal_item *entry);
void warren__track_squeeze(struct journal_track *track);

/* Takes over the extent, into room that was reserved. */
void warren__track_add_extent(struct journal_index *index, struct journal_track *track,
                              const struct journal_extent *extent);

/* Replaces an extent with what is left of it, or empties it if that is NULL. */
void warren__extent_replace(struct journal_index *index, struct journal_extent *extent,
                            const struct journal_extent *rest);
void warren__track_drop_empty_extents(struct journal_index *index, struct journal_track *track);

/* The position of the first extent that may reach `sequence`. */
size_t warren__track_first_extent(const struct journal_track *track, uint64_t sequence);

/* Gives an extent its own copies of `gone` and `marks`, or none if there is no memory. */
bool warren__extent_own(const warren_host *host, struct journal_extent *extent);
void warren__extent_free(const warren_host *host, struct journal_extent *extent);

void warren__item_amend(struct journal_item *item, uint32_t deliveries);

/* Applies an edit to items that are in order. */
void warren__items_edit(struct buffer *items, const struct journal_edit *edit);

#endif
