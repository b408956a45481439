/*
 * Finding the message that crashes the host, in a stored queue with a delivery limit.
 *
 * The journal counts a delivery as it is handed over, so a crash leaves the count raised. A message
 * that was there at a crash is *doubted*, and one that also has a count is a *suspect*. Its
 * consumer is given no more until it has settled it, so the next crash is counted against it alone.
 */
#ifndef WARREN_QUEUE_PROBATION_H
#define WARREN_QUEUE_PROBATION_H

#include "queue/queue.h"

/* Whether the count of a delivery has to be synced before it is handed over. Takes no lock. */
bool warren__probation_needs_sync(struct queue *queue, const struct entry *entry);

/* Follows giving a consumer a doubted entry. Both locks are held. */
void warren__probation_begin(warren_consumer *consumer, const struct entry *entry);

/* Stops waiting for a suspect whose time is up. The head lock is held. */
void warren__probation_check(struct queue *queue);

#endif
