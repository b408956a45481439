/* Deleting queues and exchanges at a client's request. */
#ifndef WARREN_VHOST_DELETION_H
#define WARREN_VHOST_DELETION_H

#include "vhost/caller.h"

/* One that does not exist counts as deleted. Sets `*out_stored` if storage had it. */
warren_status warren__resource_delete(const struct caller *caller, bool is_queue, const char *name,
                                      unsigned conditions, uint64_t *out_count, bool *out_stored);

void warren__owner_delete_queues(struct vhost *vhost, struct queue_owner *owner);

#endif
