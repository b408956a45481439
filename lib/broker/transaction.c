/* Transactions: routed publishes wait here, and settlements in the ledger, until the commit. */
#include "broker/channel.h"
#include "broker/send.h"

/* Followed by its `struct hosted_queue *`, retained, and then its id, padded to 8 bytes. */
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
    return (sizeof(struct held_publish) + count * sizeof(struct hosted_queue *) + id_size + 7) &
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
    size_t size = held_size(to.count, arrival->id.size);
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
    struct hosted_queue **queues = held_destinations(held).queues;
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

static void transaction_release_publishes(warren_channel *channel)
{
    struct buffer *all = &channel->uncommitted;
    for (struct held_publish *held = NULL; (held = held_after(all, held));) {
        for (size_t at = 0; at < held->count; at++) {
            warren__release(&held_destinations(held).queues[at]->node.counted);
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
    transaction_release_publishes(channel);
    warren__lock(&ledger->lock);
    ledger->transactional &= !channel->closed; /* Nothing would commit a late settlement. */
    ledger->swept_slots = 0;
    for (warren_delivery *delivery; (delivery = warren__chain_pop(&ledger->uncommitted));) {
        delivery->stage = DELIVERY_UNSETTLED;
        warren__ledger_watch(ledger, delivery->due_ms);
    }
    warren__unlock(&ledger->lock);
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
        warren__lock(&channel->ledger.lock);
        channel->transactional = channel->ledger.transactional = true;
        warren__unlock(&channel->ledger.lock);
    }
    return status;
}

warren_status warren_transaction_rollback(warren_channel *channel)
{
    warren_status status = transaction_enter(channel);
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

/* What kept part of a commit from its queue. The first cause stands. */
struct shortfall {
    const struct hosted_queue *queue; /* NULL if nothing did. */
    warren_status status;
};

/* As in RabbitMQ, a queue that was deleted and declared again counts as having refused. */
static struct shortfall transaction_find_deleted(const warren_channel *channel,
                                                 struct destinations to)
{
    for (size_t at = 0; at < to.count; at++) {
        const struct hosted_queue *queue = to.queues[at];
        struct node *now = warren__node_find(channel->vhost, true, queue->node.name, channel->slot);
        bool deleted = queue->role == ROLE_ORDINARY && now != &queue->node;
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

static struct chain transaction_claim(struct work *work, struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    struct chain claimed = ledger->uncommitted;
    ledger->uncommitted = (struct chain){0};
    ledger->swept_slots = 0;
    for (warren_delivery *delivery = claimed.first; delivery; delivery = delivery->next) {
        warren__delivery_claim(delivery);
        work->needs_sync |= delivery->entry.state & ENTRY_STORED;
    }
    warren__unlock(&ledger->lock);
    return claimed;
}

warren_status warren_transaction_commit(warren_channel *channel)
{
    warren_status status = transaction_enter(channel);
    if (status == WARREN_OK) {
        status = transaction_await_storage(channel);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, channel->vhost);
    const struct buffer *all = &channel->uncommitted;
    struct shortfall first = {0};
    for (struct held_publish *held = NULL; (held = held_after(all, held));) {
        struct shortfall shortfall = transaction_send(channel, &work, held);
        first = first.queue ? first : shortfall;
    }
    warren__settle_claimed(&work, transaction_claim(&work, &channel->ledger));
    uint64_t ticket = warren__work_finish(&work);

    for (struct held_publish *held = NULL; (held = held_after(all, held));) {
        if (!held->routed) {
            warren_content content = warren__message_content(held->message);
            warren__publish_unroutable(channel, &content, held->mandatory);
        }
    }
    /* What took effect is synced even so, unless that would be reported after the failure. */
    if (ticket && (!first.queue || warren__channel_waits(channel))) {
        status = warren__channel_complete(channel, ticket);
    }
    if (first.queue && status == WARREN_OK) {
        status = FAIL(&channel->error, first.status, "partial tx completion: queue '%s' %s",
                      warren__node_name(&first.queue->node),
                      first.status == WARREN_ERR_REFUSED ? "refused a message" : "was deleted");
    }
    transaction_release_publishes(channel);
    return status;
}
