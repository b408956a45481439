/* Looking at a queue's ready messages, in order, without taking them. */
#ifndef WARREN_QUEUE_PEEK_H
#define WARREN_QUEUE_PEEK_H

#include "queue/paging.h"

struct peeked {
    struct entry entry; /* With a reference of its own. */
    unsigned lane;
};

/* All zero but for `limit` to begin with. */
struct peek {
    size_t limit;
    struct buffer found; /* `struct peeked` */
    size_t held_bytes;
    size_t wanted_bytes; /* By the load that it last asked for. */
};

static inline size_t warren__peek_count(const struct peek *peek)
{
    return peek->found.size / sizeof(struct peeked);
}

/* Whether it should ask for no more once memory is tight. */
static inline bool warren__peek_has_enough(const struct queue *queue, const struct peek *peek)
{
    return peek->held_bytes > atomic_load(&queue->services->account->limit) / 4;
}

/*
 * Goes on after the messages that it has. At a paged one it returns WARREN_ERR_WOULD_BLOCK, having
 * asked for a load, or WARREN_ERR_FULL if the memory bound refuses that.
 */
warren_status warren__queue_peek(struct queue *queue, struct peek *peek, struct follow_up *after);

void warren__peek_free(const warren_host *host, struct peek *peek);

#endif
