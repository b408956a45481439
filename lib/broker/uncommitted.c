#include "broker/uncommitted.h"

/* Sizes wrap, so a negated one takes away. */
static void transaction_count(warren_channel *channel, size_t size)
{
    channel->uncommitted_bytes += size;
    atomic_fetch_add(&channel->broker->held.transaction_bytes, size);
    atomic_fetch_add(&channel->vhost->account->held.transaction_bytes, size);
}

warren_status warren__transaction_admit(warren_channel *channel, size_t size)
{
    const warren_broker *broker = channel->broker;
    const struct vhost_account *own = channel->vhost->account;
    size_t limit = atomic_load(&own->account.limit) / 2;
    if (atomic_load(&own->held.transaction_bytes) + size > limit ||
        atomic_load(&broker->held.transaction_bytes) + size > broker->memory.limit / 2) {
        return FAIL(&channel->error, WARREN_ERR_TOO_LARGE,
                    "open transactions may hold %zu bytes, half of the memory bound", limit);
    }
    return WARREN_OK;
}

warren_status warren__transaction_hold(warren_channel *channel, struct destinations to,
                                       const struct arrival *arrival, bool mandatory)
{
    size_t size = warren__held_size(to.count, arrival->id.size);
    struct held_publish *held =
        warren__buffer_extend(&channel->broker->host, &channel->uncommitted, size);
    if (!held) {
        channel->uncommitted.failed = false;
        warren__message_release(arrival->message);
        return FAIL_NO_MEMORY(&channel->error);
    }
    *held = (struct held_publish){.message = arrival->message,
                                  .delay_ms = arrival->delay_ms,
                                  .header_delay_ms = to.header_delay_ms,
                                  .count = to.count,
                                  .id_size = arrival->id.size,
                                  .mandatory = mandatory};
    struct hosted_queue **queues = warren__held_destinations(held).queues;
    for (size_t at = 0; at < to.count; at++) {
        queues[at] = to.queues[at];
        warren__retain(&queues[at]->node.counted);
    }
    warren__store_bytes((uint8_t *)(queues + to.count), arrival->id);
    transaction_count(channel, size + warren__message_weight(arrival->message));
    return to.count
               ? WARREN_OK
               : FAIL(&channel->error, WARREN_ERR_UNROUTABLE, "the message will reach no queue");
}

void warren__held_release(warren_channel *channel)
{
    struct buffer *all = &channel->uncommitted;
    for (struct held_publish *held = NULL; (held = warren__held_after(all, held));) {
        for (size_t at = 0; at < held->count; at++) {
            warren__release(&warren__held_destinations(held).queues[at]->node.counted);
        }
        warren__message_release(held->message);
    }
    if (channel->uncommitted_bytes) {
        transaction_count(channel, 0 - channel->uncommitted_bytes);
    }
    warren__buffer_free(&channel->broker->host, all);
}

void warren__transaction_discard(warren_channel *channel)
{
    struct ledger *ledger = &channel->ledger;
    warren__held_release(channel);
    warren__lock(&ledger->lock);
    ledger->transactional &= !channel->closed; /* Nothing would commit a late settlement. */
    ledger->swept_slots = 0;
    for (warren_delivery *delivery; (delivery = warren__chain_pop(&ledger->uncommitted));) {
        delivery->stage = DELIVERY_UNSETTLED;
        warren__ledger_watch(ledger, delivery->due_ms);
    }
    warren__unlock(&ledger->lock);
}
