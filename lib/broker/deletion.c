/* The calls that delete a queue or an exchange. One that does not exist counts as deleted. */
#include "broker/channel.h"

static warren_status delete_exchange_locked(warren_channel *channel, struct work *work,
                                            struct exchange *exchange, unsigned conditions)
{
    if ((conditions & WARREN_IF_UNUSED) && exchange->binding_count) {
        return FAIL(&channel->error, WARREN_ERR_IN_USE, "exchange '%s' is in use",
                    warren__node_name(&exchange->node));
    }
    warren__node_remove(work, &exchange->node, true);
    return WARREN_OK;
}

static warren_status delete_queue_locked(warren_channel *channel, struct work *work,
                                         struct hosted_queue *queue, unsigned conditions,
                                         uint64_t *out_count)
{
    if (queue->role != ROLE_ORDINARY) {
        return WARREN_OK;
    }
    warren_status status = warren__channel_check_owner(channel, queue);
    if (status != WARREN_OK) {
        return status;
    }
    unsigned failed = warren__hosted_delete(work, queue, conditions, true, out_count);
    return failed ? FAIL(&channel->error, WARREN_ERR_IN_USE, "queue '%s' is %s",
                         warren__node_name(&queue->node),
                         failed == WARREN_IF_UNUSED ? "in use" : "not empty")
                  : WARREN_OK;
}

static warren_status delete_node(warren_channel *channel, bool is_queue, const char *name,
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
    struct node *node = warren__node_lookup(channel->vhost, is_queue, warren_text(name));
    bool stored = node && node->stored;
    if (node && is_queue) {
        status = delete_queue_locked(channel, &work, warren__as_queue(node), conditions, out_count);
    } else if (node) {
        status = delete_exchange_locked(channel, &work, warren__as_exchange(node), conditions);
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
    return status == WARREN_OK ? delete_node(channel, false, name, conditions, NULL) : status;
}

warren_status warren_queue_delete(warren_channel *channel, const char *name, unsigned conditions,
                                  uint64_t *out_count)
{
    if (out_count) {
        *out_count = 0;
    }
    warren_status status = warren__channel_enter_named(channel, true, name);
    return status == WARREN_OK ? delete_node(channel, true, name, conditions, out_count) : status;
}
