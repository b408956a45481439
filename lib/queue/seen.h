/* The message ids that a queue has lately accepted. All of this needs the queue's head lock. */
#ifndef WARREN_QUEUE_SEEN_H
#define WARREN_QUEUE_SEEN_H

#include "queue/queue.h"

struct seen_id;

/* Says whether the id is within the window. It also does what warren__seen_expire does. */
bool warren__seen_contains(struct queue *queue, warren_bytes id);

/* When forgetting is overdue, if no publish has done it by then; or NEVER. */
uint64_t warren__seen_due_ms(const struct queue *queue);

/* What the window holds, or 0 if one more id would not make it grow. */
size_t warren__seen_held_bytes(const struct queue *queue);

/* Forgets one turn's worth of the ids whose time is over. A stored queue needs the journal open. */
void warren__seen_expire(struct queue *queue);

/* Whether the window's size has made it forget an id early, and the log has yet to say so. */
bool warren__seen_has_news(const struct queue *queue);

/* The same, but true once only. */
bool warren__seen_take_news(struct queue *queue);

/* Remembering takes two steps, so that the queue can still refuse the message between them. */
struct seen_id *warren__seen_prepare(struct queue *queue, warren_bytes id, bool stored);
void warren__seen_commit(struct queue *queue, struct seen_id *seen, const struct entry *entry,
                         uint64_t deadline_ms);
void warren__seen_abandon(struct queue *queue, struct seen_id *seen);

/* Reads back a run of LANE_SEEN_IDS, and waits for it, before the queue is in use. */
warren_status warren__seen_restore(struct queue *queue, const struct run *run);

void warren__seen_destroy(struct queue *queue);

#endif
