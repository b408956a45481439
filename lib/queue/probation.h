/*
 * Finding the message that crashes the host, in a stored queue with a delivery limit.
 *
 * The journal counts a delivery as it is handed over, so a crash leaves the count raised. A message
 * that was there at a crash is *doubted*, and one that also has a count is a *suspect*. Its
 * consumer is given no more until it has settled it, so the next crash is counted against it alone.
 * That is its *trial*. The host's own consumers have one trial at a time, over all queues.
 */
#ifndef WARREN_QUEUE_PROBATION_H
#define WARREN_QUEUE_PROBATION_H

#include "queue/queue.h"

/* Whether the count of a delivery has to be synced before it is handed over. Takes no lock. */
bool warren__probation_needs_sync(struct queue *queue, const struct entry *entry);

bool warren__probation_claim(warren_consumer *consumer, const struct entry *entry);

/*
 * Whether the consumer may be given the front, as far as other queues' trials go. If not, the queue
 * looks again soon. If it may but is not given it, call warren__probation_release. The head lock is
 * held.
 */
static ALWAYS_INLINE bool warren__probation_admits(warren_consumer *consumer, struct front front)
{
    return !front.entry || !warren__queue_doubts(consumer->queue, front.entry) ||
           warren__probation_claim(consumer, front.entry);
}

/* Lets other queues have a trial, unless this one's is still going on. The head lock is held. */
void warren__probation_release(struct queue *queue);

/* Follows giving a consumer a doubted entry. Both locks are held. */
void warren__probation_begin(warren_consumer *consumer, const struct entry *entry);

/* Stops waiting for a suspect whose time is up. The head lock is held. */
void warren__probation_check(struct queue *queue);

#endif
