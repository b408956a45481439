#include "channel/uncommitted.h"

#include "queue/settling.h"

warren_status warren__transaction_admit(warren_channel *channel, size_t size)
{
    size_t limit = atomic_load(&channel->carver.account->limit) / 2;
    return channel->uncommitted_bytes + size > limit
               ? FAIL(&channel->error, WARREN_ERR_TOO_LARGE,
                      "an open transaction may hold %zu bytes, half of the memory bound", limit)
               : WARREN_OK;
}

warren_status warren__transaction_hold(warren_channel *channel, struct destinations to,
                                       const struct arrival *arrival, bool mandatory)
{
    size_t size = warren__held_size(to.count, arrival->id.size);
    size_t capacity = channel->uncommitted.capacity;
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
    struct named_queue **queues = warren__held_destinations(held).queues;
    for (size_t at = 0; at < to.count; at++) {
        queues[at] = to.queues[at];
        warren__retain(&queues[at]->resource.counted);
    }
    warren__store_bytes((uint8_t *)(queues + to.count), arrival->id);
    /* The entries that the commit will make are charged in advance. */
    size_t charge = channel->uncommitted.capacity - capacity + to.count * sizeof(struct entry);
    warren__account_charge(channel->carver.account, charge);
    channel->uncommitted_charge += charge;
    channel->uncommitted_bytes +=
        size + to.count * sizeof(struct entry) + warren__message_weight(arrival->message);
    return to.count
               ? WARREN_OK
               : FAIL(&channel->error, WARREN_ERR_UNROUTABLE, "the message will reach no queue");
}

void warren__held_release(warren_channel *channel)
{
    struct buffer *all = &channel->uncommitted;
    for (struct held_publish *held = NULL; (held = warren__held_after(all, held));) {
        for (size_t at = 0; at < held->count; at++) {
            warren__release(&warren__held_destinations(held).queues[at]->resource.counted);
        }
        warren__message_release(held->message);
    }
    warren__buffer_free(&channel->broker->host, all);
    if (channel->uncommitted_charge) {
        warren__account_discharge(channel->carver.account, channel->uncommitted_charge);
        channel->uncommitted_charge = channel->uncommitted_bytes = 0;
    }
}

void warren__transaction_discard(warren_channel *channel)
{
    warren__held_release(channel);
    warren__ledger_roll_back(&channel->ledger, channel->closed);
}
