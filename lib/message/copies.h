/*
 * Which messages in memory are copies of which bytes in storage, so that a message for several
 * queues is written once and read back once.
 *
 * The table holds no reference. A message that is in it has MESSAGE_LISTED among its references,
 * and leaves when the last of those goes.
 */
#ifndef WARREN_MESSAGE_COPIES_H
#define WARREN_MESSAGE_COPIES_H

#include "base/lock.h"
#include "base/map.h"

struct memory;
struct message;

enum {
    COPY_LEAST_BYTES = 128 /* A smaller message costs less to copy than to list. */
};

/* No two messages ever have the same. */
struct stored_at {
    uint64_t object_id;
    uint64_t offset;
};

struct copies {
    struct lock lock; /* A leaf. It guards both maps. */
    struct map by_message;
    struct map by_location;
};

/* The caller of each of these three has a reference. Without memory, nothing is listed. */
void warren__copy_list(struct message *message, struct stored_at at, uint32_t checksum);
bool warren__copy_locate(struct message *message, struct stored_at *out_at, uint32_t *out_checksum);
void warren__copy_unlist(struct message *message);

/* A new reference to the message that is stored there, or NULL. */
struct message *warren__copy_find(struct memory *memory, struct stored_at at);

#endif
