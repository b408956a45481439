#include "vhost/caller.h"

warren_status warren__caller_not_found(const struct caller *caller, bool is_queue,
                                       warren_bytes name)
{
    return FAIL(caller->error, WARREN_ERR_NOT_FOUND, "no %s '%.*s' in vhost '%s'",
                warren__resource_kind(is_queue), BYTES_FORMAT(name), caller->vhost->name);
}

warren_status warren__caller_check_owner(const struct caller *caller,
                                         const struct named_queue *queue)
{
    if (queue->role == ROLE_REPLY) {
        return warren__caller_not_found(caller, true, queue->resource.name);
    }
    if (queue->owner_id && queue->owner_id != caller->owner->id) {
        return FAIL(caller->error, WARREN_ERR_LOCKED,
                    "cannot obtain exclusive access to queue '%s': another connection has it",
                    warren__resource_name(&queue->resource));
    }
    return WARREN_OK;
}

warren_status warren__caller_lock_topology(const struct caller *caller)
{
    struct vhost *vhost = caller->vhost;
    warren__mutex_lock(&vhost->topology);
    if (!vhost->deleted) {
        return WARREN_OK;
    }
    warren__mutex_unlock(&vhost->topology);
    return FAIL(caller->error, WARREN_ERR_CLOSED, "vhost '%s' is deleted", vhost->name);
}
