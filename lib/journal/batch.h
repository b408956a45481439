/*
 * Batches, which logs and snapshots are made of: a header, payloads, then records.
 *
 * A header starts with its object's salt, and its checksum covers the object's id and its own
 * offset. So neither a recycled file's old contents nor a message's body can pass for one.
 */
#ifndef WARREN_JOURNAL_BATCH_H
#define WARREN_JOURNAL_BATCH_H

#include "journal/array.h"
#include "journal/objects.h"

enum {
    BATCH_HEADER_SIZE = 52,
    BATCH_GAP_SIZE = 4096 /* Keeps a batch and its repeat out of any one sector. */
};

struct journal_batch {
    uint64_t serial; /* Counts from 1 in a snapshot, and in the logs that follow one. */
    uint64_t synced; /* The last serial that was synced; in a snapshot, its last serial. */
    uint64_t payload_size;
    warren_bytes records;
    bool repeated; /* A gap follows, and then the same header and records without the payloads. */
};

struct batch_frame {
    uint8_t header[BATCH_HEADER_SIZE];
    uint8_t repeat[BATCH_GAP_SIZE + BATCH_HEADER_SIZE];
};

enum {
    BATCH_TRAILING_PARTS = 3
};

/*
 * Fills `frame` for a batch at the end of `object`. What to append is `frame->header`, the
 * payloads, and then the `out_parts`, whose number is returned.
 */
size_t warren__batch_frame(const struct checksummer *checksummer,
                           const struct stored_object *object, const struct journal_batch *batch,
                           struct batch_frame *frame, warren_bytes *out_parts);

/* Finds the valid batches of an object. All zero but for its first two fields to begin with. */
struct batch_scan {
    const struct object_store *store;
    struct stored_object *object;

    warren_status status;
    bool blind;     /* A sector of a snapshot could not be read, and was taken as zeros. */
    uint64_t start; /* Of the last batch found. */
    uint64_t end;
    struct buffer window;
    uint64_t window_offset;
    struct buffer records;
};

/* False at the end, or if `status` is a failure. The records last until the next call. */
bool warren__batch_next(struct batch_scan *scan, struct journal_batch *out_batch);

/* Bytes of the object, which last until the next call. NULL if they are not there. */
const uint8_t *warren__batch_peek(struct batch_scan *scan, uint64_t offset, uint64_t size);

void warren__batch_scan_free(struct batch_scan *scan);

#endif
