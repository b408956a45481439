#include "channel/transaction.h"

#include "channel/completion.h"
#include "channel/publish.h"
#include "queue/settling.h"
#include "vhost/outcome.h"
#include "vhost/send.h"

/* Followed by its `struct named_queue *`, retained, and then its id, padded to 8 bytes. */
struct held_publish {
    struct message *message;
    uint64_t delay_ms;
    uint64_t header_delay_ms;
    size_t count;
    size_t id_size;
    bool mandatory;
    bool routed; /* Set by the commit. */
};

static size_t held_size(size_t count, size_t id_size)
{
    return (sizeof(struct held_publish) + count * sizeof(struct named_queue *) + id_size + 7) &
           ~(size_t)7;
}

static struct destinations held_destinations(struct held_publish *held)
{
    return (struct destinations){(void *)(held + 1), held->count, held->header_delay_ms};
}

/* The publish after `held`, or the first if that is NULL. */
static struct held_publish *held_after(const struct buffer *all, const struct held_publish *held)
{
    size_t offset =
        held ? (size_t)((const uint8_t *)held - all->data) + held_size(held->count, held->id_size)
             : 0;
    return offset < all->size ? (void *)(all->data + offset) : NULL;
}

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
    size_t size = held_size(to.count, arrival->id.size);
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
    struct named_queue **queues = held_destinations(held).queues;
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

static struct held_publish *held_at(const warren_channel *channel, size_t offset)
{
    return offset < channel->uncommitted.size ? (void *)(channel->uncommitted.data + offset) : NULL;
}

/* Lets go of those from `committed_size` up to `end`, and reports any that were sent to no queue.
 */
static void held_release(warren_channel *channel, size_t end, bool were_sent)
{
    while (channel->committed_size < end) {
        struct held_publish *held = held_at(channel, channel->committed_size);
        channel->committed_size += held_size(held->count, held->id_size);
        for (size_t at = 0; at < held->count; at++) {
            warren__release(&held_destinations(held).queues[at]->resource.counted);
        }
        struct message *message = held->message;
        if (were_sent && !held->routed && !channel->closed) {
            warren_content content = warren__message_content(message);
            warren__publish_unroutable(channel, &content, held->mandatory);
        }
        warren__message_release(message);
    }
}

static void transaction_end(warren_channel *channel)
{
    held_release(channel, channel->uncommitted.size, false);
    warren__buffer_free(&channel->broker->host, &channel->uncommitted);
    if (channel->uncommitted_charge) {
        warren__account_discharge(channel->carver.account, channel->uncommitted_charge);
    }
    if (channel->shortfall.queue) {
        warren__release(&channel->shortfall.queue->resource.counted);
    }
    channel->shortfall = (struct shortfall){0};
    channel->committed_size = channel->uncommitted_charge = channel->uncommitted_bytes = 0;
}

static warren_status transaction_enter(warren_channel *channel)
{
    warren_status status = warren__channel_enter(channel);
    return status == WARREN_OK && !channel->transactional
               ? FAIL(&channel->error, WARREN_ERR_STATE, "the channel is not transactional")
               : status;
}

warren_status warren_transaction_select(warren_channel *channel)
{
    warren_status status = warren__channel_enter(channel);
    if (status == WARREN_OK) {
        channel->transactional = true;
        warren__ledger_begin_transaction(&channel->ledger);
    }
    return status;
}

warren_status warren_transaction_rollback(warren_channel *channel)
{
    warren_status status = transaction_enter(channel);
    if (status == WARREN_OK && channel->committed_size) {
        return FAIL(&channel->error, WARREN_ERR_STATE,
                    "a commit is under way, and has to be repeated");
    }
    if (status == WARREN_OK) {
        warren__transaction_discard(channel);
    }
    return status;
}

static warren_status transaction_await_storage(warren_channel *channel)
{
    warren_status status = WARREN_OK;
    for (struct held_publish *held = NULL; channel->broker->journal && status == WARREN_OK &&
                                           (held = held_after(&channel->uncommitted, held));) {
        status = warren__publish_await_storage(channel, held_destinations(held),
                                               warren__message_is_persistent(held->message));
    }
    return status;
}

/* As in RabbitMQ, a queue that was deleted and declared again counts as having refused. */
static struct shortfall transaction_find_deleted(const warren_channel *channel,
                                                 struct destinations to)
{
    for (size_t at = 0; at < to.count; at++) {
        struct named_queue *queue = to.queues[at];
        struct resource *now =
            warren__resource_find(channel->vhost, true, queue->resource.name, channel->slot);
        bool deleted = queue->role == ROLE_ORDINARY && now != &queue->resource;
        warren_status status = now ? WARREN_ERR_REFUSED : WARREN_ERR_NOT_FOUND;
        if (now) {
            warren__release(&now->counted);
        }
        if (deleted) {
            return (struct shortfall){queue, status};
        }
    }
    return (struct shortfall){0};
}

static struct shortfall transaction_send(const warren_channel *channel, struct work *work,
                                         struct held_publish *held)
{
    struct destinations to = held_destinations(held);
    struct arrival arrival = {.message = held->message,
                              .ttl_ms = warren__message_parts(held->message).ttl_ms,
                              .delay_ms = held->delay_ms,
                              .id = {to.queues + to.count, held->id_size}};
    warren__work_note(work, WARREN_EVENT_PUBLISHED, NULL, held->message);
    if (!to.count) {
        return (struct shortfall){0};
    }
    warren__message_retain(held->message);
    struct sent sent = warren__forward(work, to, &arrival);
    held->routed = sent.accepted || sent.first_refusal;
    work->needs_sync |= sent.stored;
    if (!sent.first_refusal && sent.accepted < to.count) {
        return transaction_find_deleted(channel, to);
    }
    return (struct shortfall){sent.first_refusal, WARREN_ERR_REFUSED};
}

/*
 * Sends about `steps` more, and returns where it got to. Once one is stored all the rest follow, as
 * they have to be in the same commit of the journal.
 */
static size_t transaction_send_some(warren_channel *channel, struct work *work, size_t steps)
{
    size_t offset = channel->committed_size;
    for (struct held_publish *held;
         (steps || work->journal_open) && (held = held_at(channel, offset));) {
        struct shortfall shortfall = transaction_send(channel, work, held);
        if (shortfall.queue && !channel->shortfall.queue) {
            warren__retain(&shortfall.queue->resource.counted);
            channel->shortfall = shortfall;
        }
        offset += held_size(held->count, held->id_size);
        steps -= MIN_OF(steps, held->count + 1);
    }
    return offset;
}

void warren__transaction_discard(warren_channel *channel)
{
    if (channel->committed_size) {
        /* It is closing in the middle of a commit, whose publishes go all or none. */
        struct work work;
        warren__work_init(&work, channel->vhost);
        transaction_send_some(channel, &work, SIZE_MAX);
        warren__work_finish(&work);
    }
    transaction_end(channel);
    warren__ledger_roll_back(&channel->ledger, channel->closed);
}

warren_status warren_transaction_commit(warren_channel *channel)
{
    warren_status status = transaction_enter(channel);
    if (status == WARREN_OK && !channel->committed_size) {
        status = transaction_await_storage(channel);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, channel->vhost);
    size_t end = transaction_send_some(
        channel, &work, warren__channel_waits(channel) ? SIZE_MAX : 2 * (size_t)WORK_STEPS);
    if (end < channel->uncommitted.size) {
        warren__work_finish(&work);
        held_release(channel, end, true);
        atomic_store(&channel->blocked, false);
        warren__doorbell_ring(&channel->ledger.bell, BELL_RETRY);
        return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK, "the commit needs another turn");
    }
    struct chain claimed = {0};
    bool is_settled = warren__ledger_commit(&channel->ledger, &claimed, &work.needs_sync);
    warren__settle_claimed(&work, claimed);
    uint64_t ticket = warren__work_finish(&work);
    held_release(channel, end, true);
    struct shortfall first = channel->shortfall;

    /* What took effect is synced even so, unless that would be reported after the failure. */
    if (ticket && ((!first.queue && is_settled) || warren__channel_waits(channel))) {
        status = warren__channel_complete(channel, ticket);
    }
    if (first.queue && status == WARREN_OK) {
        status = FAIL(&channel->error, first.status, "partial tx completion: queue '%s' %s",
                      warren__resource_name(&first.queue->resource),
                      first.status == WARREN_ERR_REFUSED ? "refused a message" : "was deleted");
    }
    if (!is_settled && status == WARREN_OK) {
        status = FAIL(&channel->error, WARREN_ERR_NO_MEMORY,
                      "partial tx completion: some deliveries stay unsettled, for want of memory");
    }
    transaction_end(channel);
    return status;
}
