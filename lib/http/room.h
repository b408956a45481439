/*
 * The memory that requests may take for their bodies and their unsent answers. They share a part of
 * the broker's bound. One at a time may go outside it, so that any request within the limits can be
 * served, and small ones never wait.
 */
#ifndef WARREN_HTTP_ROOM_H
#define WARREN_HTTP_ROOM_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    ROOM_SMALL_BYTES = 16 * 1024
};

#define ROOM_REFUSAL "too many large requests are in progress"

struct http_room {
    size_t limit_bytes;

    /* Atomic. */
    atomic_size_t used_bytes;
    atomic_bool has_outsider;
};

/* One request's part. Starts zero, and is for one thread at a time. */
struct room_claim {
    size_t bytes;
    bool is_outsider; /* Then `bytes` is 0. */
};

void warren__room_init(struct http_room *room, size_t bound_bytes);

/* Raises the claim to `bytes`. False, with no change, if that has to wait. */
bool warren__room_try_claim(struct http_room *room, struct room_claim *claim, size_t bytes);

/* The same for memory that is taken already. Later claims wait if it was too much. */
void warren__room_claim(struct http_room *room, struct room_claim *claim, size_t bytes);

void warren__room_release(struct http_room *room, struct room_claim *claim);

#endif
