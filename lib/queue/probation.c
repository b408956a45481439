#include "queue/probation.h"

#include "queue/consumer.h"

enum {
    /* A crash then loses no more settlements than the next start syncs one by one. */
    PROBATION_SYNC_INTERVAL = 64,
    WAIT_LEAST_MS = 250,
    WAIT_MOST_COUNT = 5,
    TRIAL_RETRY_MS = 10
};

bool warren__probation_needs_sync(struct queue *queue, const struct entry *entry)
{
    if (!warren__queue_doubts(queue, entry)) {
        return false;
    }
    unsigned earlier = atomic_fetch_add(&queue->doubted_deliveries, 1);
    return warren__entry_deliveries(entry) || earlier < PROBATION_SYNC_INTERVAL ||
           earlier % PROBATION_SYNC_INTERVAL == 0;
}

static bool probation_tries(const warren_consumer *consumer, const struct entry *entry)
{
    return warren__entry_deliveries(entry) && !consumer->queue->probation_lapsed &&
           !consumer->is_getter && !consumer->options.auto_ack;
}

bool warren__probation_claim(warren_consumer *consumer, const struct entry *entry)
{
    struct queue *queue = consumer->queue;
    if (queue->has_trial || consumer->ledger->is_remote || !probation_tries(consumer, entry)) {
        return true;
    }
    queue->has_trial = !atomic_exchange(queue->services->trial_is_on, true);
    if (!queue->has_trial) {
        warren__queue_wake_by(queue, warren__now_ms(queue->services->timers) + TRIAL_RETRY_MS);
    }
    return queue->has_trial;
}

/* A wait with no end is for a single active consumer to yield, and is no trial. */
void warren__probation_release(struct queue *queue)
{
    if (queue->has_trial &&
        (queue->deleted || !queue->awaited || queue->awaited_until_ms == NEVER)) {
        queue->has_trial = false;
        atomic_store(queue->services->trial_is_on, false);
    }
}

void warren__probation_begin(warren_consumer *consumer, const struct entry *entry)
{
    struct queue *queue = consumer->queue;
    uint32_t count = warren__entry_deliveries(entry);
    if (!probation_tries(consumer, entry)) {
        return;
    }
    /* The likelier that it is guilty, the longer it is worth keeping the others waiting. */
    if (count > WAIT_MOST_COUNT || count >= queue->settings->delivery_limit) {
        count = WAIT_MOST_COUNT;
    }
    warren__queue_await_consumer(consumer, warren__now_ms(queue->services->timers) +
                                               ((uint64_t)WAIT_LEAST_MS << 2 * (count - 1)));
    warren__queue_wake_by(queue, queue->awaited_until_ms);
}

void warren__probation_check(struct queue *queue)
{
    if (queue->awaited_until_ms <= warren__now_ms(queue->services->timers)) {
        queue->awaited = NULL;
        queue->probation_lapsed = true;
        warren__probation_release(queue);
    } else {
        warren__queue_wake_by(queue, queue->awaited_until_ms);
    }
}
