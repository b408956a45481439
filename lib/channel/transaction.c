/* Starting, committing and rolling back. Until then, settlements wait in the ledger. */
#include "channel/uncommitted.h"
#include "queue/settling.h"
#include "vhost/outcome.h"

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
    if (status == WARREN_OK) {
        warren__transaction_discard(channel);
    }
    return status;
}

static warren_status transaction_await_storage(warren_channel *channel)
{
    warren_status status = WARREN_OK;
    for (struct held_publish *held = NULL;
         channel->broker->journal && status == WARREN_OK &&
         (held = warren__held_after(&channel->uncommitted, held));) {
        status = warren__publish_await_storage(channel, warren__held_destinations(held),
                                               warren__message_is_persistent(held->message));
    }
    return status;
}

/* What kept part of a commit from its queue. The first cause stands. */
struct shortfall {
    const struct named_queue *queue; /* NULL if nothing did. */
    warren_status status;
};

/* As in RabbitMQ, a queue that was deleted and declared again counts as having refused. */
static struct shortfall transaction_find_deleted(const warren_channel *channel,
                                                 struct destinations to)
{
    for (size_t at = 0; at < to.count; at++) {
        const struct named_queue *queue = to.queues[at];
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
    struct destinations to = warren__held_destinations(held);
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
    for (struct held_publish *held = NULL; (held = warren__held_after(all, held));) {
        struct shortfall shortfall = transaction_send(channel, &work, held);
        first = first.queue ? first : shortfall;
    }
    struct chain claimed = {0};
    bool is_settled = warren__ledger_commit(&channel->ledger, &claimed, &work.needs_sync);
    warren__settle_claimed(&work, claimed);
    uint64_t ticket = warren__work_finish(&work);

    for (struct held_publish *held = NULL; (held = warren__held_after(all, held));) {
        if (!held->routed) {
            warren_content content = warren__message_content(held->message);
            warren__publish_unroutable(channel, &content, held->mandatory);
        }
    }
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
    warren__held_release(channel);
    return status;
}
