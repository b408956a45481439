/* The calls that delete a queue or an exchange. One that does not exist counts as deleted. */
#include "channel/channel.h"

static warren_status delete_exchange_locked(warren_channel *channel, struct work *work,
                                            struct exchange *exchange, unsigned conditions)
{
    if ((conditions & WARREN_IF_UNUSED) && exchange->binding_count) {
        return FAIL(&channel->error, WARREN_ERR_IN_USE, "exchange '%s' is in use",
                    warren__resource_name(&exchange->resource));
    }
    warren__resource_remove(work, &exchange->resource, true);
    return WARREN_OK;
}

static warren_status delete_queue_locked(warren_channel *channel, struct work *work,
                                         struct named_queue *queue, unsigned conditions,
                                         uint64_t *out_count)
{
    if (queue->role != ROLE_ORDINARY) {
        return WARREN_OK;
    }
    warren_status status = warren__channel_check_owner(channel, queue);
    if (status != WARREN_OK) {
        return status;
    }
    unsigned failed = warren__named_delete(work, queue, conditions, true, out_count);
    return failed ? FAIL(&channel->error, WARREN_ERR_IN_USE, "queue '%s' is %s",
                         warren__resource_name(&queue->resource),
                         failed == WARREN_IF_UNUSED ? "in use" : "not empty")
                  : WARREN_OK;
}

static warren_status delete_resource(warren_channel *channel, bool is_queue, const char *name,
                                     unsigned conditions, uint64_t *out_count)
{
    /* To ignore a condition would delete what the caller meant to protect. */
    if (conditions & ~(WARREN_IF_UNUSED | (is_queue ? WARREN_IF_EMPTY : 0U))) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "the only conditions are WARREN_IF_UNUSED and, for a queue, WARREN_IF_EMPTY");
    }
    warren_status status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, is_queue, name);
    if (status == WARREN_OK) {
        status = warren__channel_lock_topology(channel);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, channel->vhost);
    struct resource *resource =
        warren__resource_lookup(channel->vhost, is_queue, warren_text(name));
    bool stored = resource && resource->stored;
    if (resource && is_queue) {
        status =
            delete_queue_locked(channel, &work, warren__as_queue(resource), conditions, out_count);
    } else if (resource) {
        status = delete_exchange_locked(channel, &work, warren__as_exchange(resource), conditions);
    }
    warren__mutex_unlock(&channel->vhost->topology);
    warren__work_finish(&work);
    return stored ? warren__store_finish(channel, status) : status;
}

warren_status warren_exchange_delete(warren_channel *channel, const char *name, unsigned conditions)
{
    warren_status status = warren__channel_enter_exchange(channel, name);
    if (status == WARREN_OK) {
        status = warren__check_unreserved(false, name, &channel->error);
    }
    return status == WARREN_OK ? delete_resource(channel, false, name, conditions, NULL) : status;
}

warren_status warren_queue_delete(warren_channel *channel, const char *name, unsigned conditions,
                                  uint64_t *out_count)
{
    if (out_count) {
        *out_count = 0;
    }
    warren_status status = warren__channel_enter_named(channel, true, name);
    return status == WARREN_OK ? delete_resource(channel, true, name, conditions, out_count)
                               : status;
}
