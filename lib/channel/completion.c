#include "channel/completion.h"

#include "catalog/catalog.h"

struct awaited {
    uint64_t ticket;
    uint64_t confirm_id; /* 0 for `on_complete`. */
};

static void channel_set_loading(warren_channel *channel, struct queue *queue)
{
    if (queue) {
        warren__retain(queue->owner);
    }
    if (channel->loading) {
        warren__queue_forget_waiter(channel->loading, &channel->load_waiter);
        warren__release(channel->loading->owner);
    }
    channel->loading = queue;
    atomic_store(&channel->load_waiter.outcome, WARREN_PENDING);
}

void warren__completions_init(warren_channel *channel)
{
    struct doorbell *bell = &channel->ledger.bell;
    unsigned retry_bit = warren__channel_waits(channel) ? BELL_CALL : BELL_RETRY;
    warren__waiter_init(&channel->sync_waiter, bell, BELL_STORED, &channel->counted);
    warren__waiter_init(&channel->retry_waiter, bell, retry_bit, &channel->counted);
    warren__waiter_init(&channel->memory_waiter, bell, retry_bit, &channel->counted);
    warren__waiter_init(&channel->load_waiter, bell, retry_bit, &channel->counted);
}

void warren__completions_close(warren_channel *channel)
{
    warren_broker *broker = channel->broker;
    if (broker->journal) {
        warren__journal_unwatch(broker->journal, &channel->sync_waiter);
        warren__journal_unwatch(broker->journal, &channel->retry_waiter);
    }
    warren__memory_unwatch(&broker->memory, &channel->memory_waiter);
    channel_set_loading(channel, NULL);
    warren__buffer_free(&broker->host, &channel->awaited);
}

static warren_status sync_explain(warren_channel *channel, warren_status status)
{
    return status == WARREN_OK || status == WARREN_PENDING
               ? status
               : FAIL(&channel->error, status,
                      "the change took effect, but storage failed to sync it");
}

static warren_status sync_wait(warren_channel *channel, uint64_t ticket)
{
    return sync_explain(channel, warren__journal_wait(channel->broker->journal, ticket));
}

static warren_status sync_report_later(warren_channel *channel, struct awaited awaited)
{
    if (!warren__buffer_append(&channel->broker->host, &channel->awaited, &awaited,
                               sizeof awaited)) {
        channel->awaited.failed = false;
        return sync_wait(channel, awaited.ticket);
    }
    if (channel->awaited.size == (channel->awaited_first + 1) * sizeof awaited &&
        !warren__journal_watch(channel->broker->journal, &channel->sync_waiter, awaited.ticket)) {
        warren__waiter_ring(&channel->sync_waiter);
    }
    return WARREN_PENDING;
}

warren_status warren__channel_confirm(warren_channel *channel, uint64_t ticket, uint64_t confirm_id)
{
    if (channel->options.on_confirm && confirm_id) {
        return sync_report_later(channel, (struct awaited){ticket, confirm_id});
    }
    return channel->options.on_confirm || !warren__channel_waits(channel)
               ? WARREN_PENDING
               : sync_wait(channel, ticket);
}

warren_status warren__channel_complete(warren_channel *channel, uint64_t ticket)
{
    if (warren__channel_waits(channel)) {
        return sync_wait(channel, ticket);
    }
    return warren__journal_outcome(channel->broker->journal, ticket) == WARREN_OK
               ? WARREN_OK
               : sync_report_later(channel, (struct awaited){ticket, 0});
}

static warren_status sync_check_removals(warren_channel *channel)
{
    return warren__store_catch_up(channel->broker)
               ? WARREN_OK
               : FAIL(&channel->error, WARREN_ERR_UNKNOWN,
                      "a deletion took effect, but there is no memory to store it yet");
}

warren_status warren__store_finish(warren_channel *channel, warren_status status)
{
    warren_broker *broker = channel->broker;
    status = status == WARREN_OK ? sync_check_removals(channel) : status;
    return status == WARREN_OK && broker->journal
               ? warren__channel_complete(channel, atomic_load(&broker->catalog->definition_ticket))
               : status;
}

warren_status warren_channel_sync(warren_channel *channel)
{
    if (!channel) {
        return WARREN_ERR_INVALID;
    }
    warren_status status = sync_check_removals(channel);
    return status == WARREN_OK && channel->broker->journal
               ? sync_wait(channel, warren__store_ticket(channel->broker))
               : status;
}

bool warren__completions_dispatch(warren_channel *channel)
{
    struct journal *journal = channel->broker->journal;
    struct buffer *all = &channel->awaited;
    bool any = false;
    /* A callback may add more, which are for a later dispatch. */
    size_t budget = all->size / sizeof(struct awaited) - channel->awaited_first;
    while (!channel->closed && channel->awaited_first < all->size / sizeof(struct awaited)) {
        struct awaited next = ((struct awaited *)(void *)all->data)[channel->awaited_first];
        warren_status status = warren__journal_outcome(journal, next.ticket);
        if (status == WARREN_PENDING || !budget--) {
            if (!warren__journal_watch(journal, &channel->sync_waiter, next.ticket)) {
                warren__waiter_ring(&channel->sync_waiter);
            }
            break;
        }
        channel->awaited_first++;
        any = true;
        if (next.confirm_id) {
            ASSERT_NO_LOCK_HELD();
            channel->options.on_confirm(channel->options.context, next.confirm_id, status);
        } else {
            ASSERT_NO_LOCK_HELD();
            channel->options.on_complete(channel->options.context, sync_explain(channel, status));
        }
    }
    size_t done_size = channel->awaited_first * sizeof(struct awaited);
    if (!channel->closed && done_size && 2 * done_size >= all->size) {
        memmove(all->data, all->data + done_size, all->size - done_size);
        all->size -= done_size;
        channel->awaited_first = 0;
    }
    return any;
}

warren_status warren__channel_await_storage(warren_channel *channel, bool needs_storage)
{
    struct journal *journal = channel->broker->journal;
    uint64_t ticket = warren__journal_congestion(journal);
    if (UNLIKELY(ticket) && warren__journal_health(journal) == WARREN_OK) {
        if (warren__channel_waits(channel)) {
            (void)warren__journal_wait(journal, ticket); /* A failure shows in its health. */
        } else if (warren__journal_watch(journal, &channel->retry_waiter, ticket)) {
            atomic_store(&channel->blocked, false);
            return FAIL(&channel->error, WARREN_ERR_WOULD_BLOCK, "storage is behind");
        }
    }
    return needs_storage ? warren__store_check(channel->broker, &channel->error) : WARREN_OK;
}

warren_status warren__channel_await_load(warren_channel *channel, struct queue *queue)
{
    channel_set_loading(channel, queue);
    warren_status status = warren__queue_await_load(queue, &channel->load_waiter);
    if (status == WARREN_ERR_WOULD_BLOCK && !warren__channel_waits(channel)) {
        atomic_store(&channel->blocked, false);
        return FAIL(&channel->error, status,
                    "the queue's next messages are being read from storage");
    }
    while (status == WARREN_ERR_WOULD_BLOCK || status == WARREN_PENDING) {
        warren__doorbell_take(&channel->ledger.bell, BELL_CALL);
        if (warren__channel_is_ended(channel)) {
            return warren__channel_refuse(channel);
        }
        status = atomic_load(&channel->load_waiter.outcome);
        if (status == WARREN_PENDING) {
            warren__doorbell_wait(&channel->ledger.bell, BELL_CALL | BELL_CLOSED, NEVER);
        }
    }
    return status == WARREN_OK
               ? WARREN_OK
               : FAIL(&channel->error, status, "cannot read the queue's messages: %s",
                      warren_status_text(status));
}
