#include "vhost/deletion.h"

#include "vhost/named_queue.h"
#include "vhost/work.h"

static warren_status delete_exchange_locked(const struct caller *caller, struct work *work,
                                            struct exchange *exchange, unsigned conditions)
{
    if ((conditions & WARREN_IF_UNUSED) && exchange->binding_count) {
        return FAIL(caller->error, WARREN_ERR_IN_USE, "exchange '%s' is in use",
                    warren__resource_name(&exchange->resource));
    }
    warren__resource_remove(work, &exchange->resource, true);
    return WARREN_OK;
}

static warren_status delete_queue_locked(const struct caller *caller, struct work *work,
                                         struct named_queue *queue, unsigned conditions,
                                         uint64_t *out_count)
{
    if (queue->role != ROLE_ORDINARY) {
        return WARREN_OK;
    }
    warren_status status = warren__caller_check_owner(caller, queue);
    if (status != WARREN_OK) {
        return status;
    }
    unsigned failed = warren__named_delete(work, queue, conditions, true, out_count);
    return failed ? FAIL(caller->error, WARREN_ERR_IN_USE, "queue '%s' is %s",
                         warren__resource_name(&queue->resource),
                         failed == WARREN_IF_UNUSED ? "in use" : "not empty")
                  : WARREN_OK;
}

warren_status warren__resource_delete(const struct caller *caller, bool is_queue, const char *name,
                                      unsigned conditions, uint64_t *out_count, bool *out_stored)
{
    warren_status status = warren__caller_lock_topology(caller);
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, caller->vhost);
    struct resource *resource = warren__resource_lookup(caller->vhost, is_queue, warren_text(name));
    *out_stored = resource && resource->stored;
    if (resource && is_queue) {
        status =
            delete_queue_locked(caller, &work, warren__as_queue(resource), conditions, out_count);
    } else if (resource) {
        status = delete_exchange_locked(caller, &work, warren__as_exchange(resource), conditions);
    }
    warren__mutex_unlock(&caller->vhost->topology);
    warren__work_finish(&work);
    return status;
}

void warren__owner_delete_queues(struct vhost *vhost, struct queue_owner *owner)
{
    struct work work;
    warren__work_init(&work, vhost);
    warren__mutex_lock(&vhost->topology);
    while (!warren__list_is_empty(&owner->queues)) {
        warren__named_delete(
            &work, CONTAINER_OF(owner->queues.next, struct named_queue, owner_link), 0, true, NULL);
    }
    warren__mutex_unlock(&vhost->topology);
    warren__work_finish(&work);
}
