/* What a queue and its consumers hold in memory, and making that less. */
#ifndef WARREN_QUEUE_FOOTPRINT_H
#define WARREN_QUEUE_FOOTPRINT_H

#include "queue/paging.h"

/* In bytes. A message that is shared counts in full. */
struct footprint {
    uint64_t queued; /* With the ids that it remembers. */
    uint64_t unsettled;
    uint64_t leaving;
    bool drains; /* It has consumers, or messages with deadlines. */
};

struct footprint warren__queue_measure(struct queue *queue, struct follow_up *after);

/* No less than the whole footprint, and closest just after measuring. It takes no lock. */
static inline uint64_t warren__queue_estimate(const struct queue *queue)
{
    uint64_t gone_bytes = atomic_load(&queue->gone_bytes);
    return atomic_load(&queue->arrived_bytes) - gone_bytes;
}

/*
 * The latest time at which anyone had grounds to hope that the queue would drain: now, unless all
 * who take from it are themselves held up in a publish.
 */
uint64_t warren__queue_hope_ns(struct queue *queue, uint64_t now_ns);

/* One visit's worth of freeing memory. */
struct shrinking {
    uint64_t lap;
    uint64_t kept_bytes; /* What paging is to leave. */
    bool may_page;       /* The journal is open. */
    bool is_thorough;    /* Also copy stragglers, and free what is kept only for speed. */
    struct paging paging;
};

/* Returns whether it is through with the queue for this lap. */
bool warren__queue_shrink(struct queue *queue, struct shrinking *shrinking,
                          struct follow_up *after);

#endif
