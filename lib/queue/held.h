/*
 * Dead letters that a queue holds until they have somewhere to go.
 *
 * They wait in a lane of their own, as they were when they died, so they are stored and paged like
 * any message. Only the first is tried, ever less often. If that stays stuck, a *round* tries them
 * all, and those that fail rejoin the tail in the same order.
 *
 * All of this needs the head lock.
 */
#ifndef WARREN_QUEUE_HELD_H
#define WARREN_QUEUE_HELD_H

#include "queue/queue.h"

static inline uint64_t warren__held_count(const struct queue *queue)
{
    return queue->backlog.held + queue->held.trying_count;
}

static inline uint64_t warren__held_bytes(const struct queue *queue)
{
    return queue->backlog.held_bytes + queue->held.trying_bytes;
}

/* Whether it is time to try them, and the first is in memory. If not, it arranges for that. */
bool warren__held_are_due(struct queue *queue, struct follow_up *after);

/* Takes out the first block for one turn, if they are due; or NULL. */
struct block *warren__held_take(struct queue *queue);

/* Takes that back, with those that could not go. */
void warren__held_put_back(struct queue *queue, struct block *block);

#endif
