/* Whoever changes what a vhost has, or looks something up in it. */
#ifndef WARREN_VHOST_CALLER_H
#define WARREN_VHOST_CALLER_H

#include "vhost/resource.h"

/* A connection, as the owner of exclusive queues. */
struct queue_owner {
    uint64_t id;
    struct list queues; /* Guarded by the topology mutex. */
};

struct caller {
    struct vhost *vhost;
    struct queue_owner *owner;
    warren_error *error;
};

warren_status warren__caller_not_found(const struct caller *caller, bool is_queue,
                                       warren_bytes name);

/* Refuses a queue that is exclusive to another. */
warren_status warren__caller_check_owner(const struct caller *caller,
                                         const struct named_queue *queue);

/* Within this folder: takes the topology mutex, unless the vhost is deleted. */
warren_status warren__caller_lock_topology(const struct caller *caller);

#endif
