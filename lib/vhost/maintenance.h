/* One turn of what a queue leaves to the broker: see queue/turn.h. */
#ifndef WARREN_VHOST_MAINTENANCE_H
#define WARREN_VHOST_MAINTENANCE_H

#include "vhost/work.h"

/* Returns how many steps it took, or SIZE_MAX if storage has fallen behind. */
size_t warren__maintain(struct work *work, struct queue *queue, bool is_helper);

/* Counts a block's messages as lost with their deleted queue, and leaves it empty. */
void warren__lose_with_queue(struct work *work, struct queue *queue, struct block *block);

#endif
