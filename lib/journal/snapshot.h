/* The durable part of the index, as records. Every batch of a snapshot is stored twice. */
#ifndef WARREN_JOURNAL_SNAPSHOT_H
#define WARREN_JOURNAL_SNAPSHOT_H

#include "journal/batch.h"
#include "journal/index.h"

enum {
    /* A snapshot that is no larger holds nothing but counters. */
    SNAPSHOT_EMPTY_BYTES = BATCH_GAP_SIZE + 2 * (BATCH_HEADER_SIZE + 4)
};

struct journal_snapshot {
    struct buffer records;
    struct buffer ends; /* size_t: where each batch's records end. */

    /* For one that is stored as it is taken. Without an object, its batches are only counted. */
    bool streams;
    struct stored_object *object;
    uint64_t batches;
    uint64_t last_batch;
    warren_status status;
};

/* For the writer: makes and syncs one, a batch at a time. `out_object` may be set on failure. */
warren_status warren__snapshot_store(const struct journal_index *index,
                                     struct stored_object **out_object);

/* Takes one whole, under the store's lock. Free the snapshot whatever the outcome. */
bool warren__snapshot_take(const struct journal_index *index, struct journal_snapshot *snapshot);

/* Appends to `object`, which is empty, and syncs it. */
warren_status warren__snapshot_write(struct object_store *store, struct stored_object *object,
                                     const struct journal_snapshot *snapshot);

void warren__snapshot_free(const warren_host *host, struct journal_snapshot *snapshot);

/* About how large a snapshot would be now. */
uint64_t warren__snapshot_estimate(const struct journal_index *index);

#endif
