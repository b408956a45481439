/* Deliveries that come back to their queue: to their place in it, or to leave it. */
#include "queue/consumer.h"
#include "queue/paging.h"

uint64_t warren__queue_retry_delay(struct queue *queue, uint32_t deliveries)
{
    warren__queue_lock(queue);
    uint64_t delay_ms =
        queue->settings->retry_delay_ms == NEVER ? 0 : queue->settings->retry_delay_ms;
    uint64_t most_ms = queue->settings->retry_max_delay_ms;
    warren__queue_unlock(queue);
    for (uint32_t doubled = 1; doubled < deliveries && delay_ms && delay_ms < most_ms; doubled++) {
        delay_ms *= 2;
    }
    return MIN_OF(delay_ms, most_ms);
}

static enum requeue_verdict requeue_verdict(const struct queue *queue, uint32_t deliveries)
{
    return deliveries > queue->settings->delivery_limit ? REQUEUE_OVER_LIMIT
           : queue->settings->retry_delay_ms != NEVER   ? REQUEUE_LATER
                                                        : REQUEUED;
}

enum requeue_verdict warren__consumer_requeue(warren_consumer *consumer, struct entry entry,
                                              unsigned lane, bool heeds_rules)
{
    struct queue *queue = consumer->queue;
    uint32_t deliveries = warren__entry_deliveries(&entry);
    warren__queue_lock(queue);
    enum requeue_verdict verdict = queue->deleted ? REQUEUE_GONE
                                   : heeds_rules  ? requeue_verdict(queue, deliveries)
                                                  : REQUEUED;
    if (verdict == REQUEUED) {
        warren__backlog_requeue(&queue->backlog, lane, entry);
    }
    warren__queue_unlock(queue);
    return verdict;
}

bool warren__consumer_add_leaving(warren_consumer *consumer, struct entry entry, unsigned lane,
                                  warren_reason reason)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);
    bool taken = !queue->deleted;
    if (taken && !warren__backlog_add_leaving(&queue->backlog, lane, entry, reason)) {
        entry.state |= ENTRY_REDELIVERED;
        warren__backlog_requeue(&queue->backlog, lane, entry);
    }
    warren__queue_unlock(queue);
    return taken;
}

/* Counts one more delivery of each message, in the block and in the journal, and returns the count.
 */
static uint32_t block_count_delivery(struct queue *queue, struct block *block)
{
    struct place place = {.queue = queue->id, .lane = block->lane};
    uint32_t deliveries = 0;
    for (size_t at = block->first; at < block->end; at++) {
        struct entry *entry = &block->entries[at];
        warren__entry_count_delivery(entry);
        deliveries = warren__entry_deliveries(entry);
        if (entry->state & ENTRY_STORED) {
            warren__queue_amend(queue, warren__queue_place(queue, entry, block->lane), deliveries);
        }
    }
    if (!block->capacity) {
        struct paged_run *run = warren__block_run(block);
        deliveries = ++run->deliveries;
        RUN_EACH(sequence, run)
        {
            place.sequence = sequence;
            warren__queue_amend(queue, place, deliveries);
        }
    }
    return deliveries;
}

/* Adds a paged block to one that the queue has, if one record can stand for both. */
static bool requeue_join(struct queue *queue, struct block *earlier, struct block *block)
{
    struct backlog *backlog = &queue->backlog;
    if (!earlier || warren__queue_is_loading(queue, earlier)) {
        return false;
    }
    struct position position = warren__block_position(earlier);
    /* Those that are leaving stay in the order in which they came. */
    if (position.place == BLOCK_LEAVING &&
        (earlier->reason != block->reason ||
         warren__block_last_sequence(earlier) > warren__block_first_sequence(block))) {
        return false;
    }
    bool is_whole = warren__blocks_may_join_whole(earlier, block, queue->services->run_bytes);
    if (!is_whole && !warren__blocks_may_interleave(earlier, block)) {
        return false;
    }
    warren__backlog_extract(backlog, earlier);
    (is_whole ? warren__blocks_join : warren__blocks_interleave)(earlier, block);
    warren__block_free(backlog->account, block);
    warren__backlog_take_back(backlog, position, earlier);
    return true;
}

void warren__queue_take_back(struct queue *queue, struct position position, struct block *block)
{
    struct backlog *backlog = &queue->backlog;
    bool is_joined =
        position.place == BLOCK_REQUEUED
            ? requeue_join(queue, warren__backlog_find_nearby(backlog, block), block) ||
                  requeue_join(queue, backlog->requeueing, block)
            : position.after != &backlog->leaving &&
                  requeue_join(queue, warren__block_at(position.after), block);
    if (!is_joined) {
        warren__backlog_take_back(backlog, position, block);
    }
}

bool warren__consumer_return_block(warren_consumer *consumer, struct block *block,
                                   warren_outcome outcome, struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);
    bool taken = !queue->deleted;
    if (taken) {
        struct position position = {BLOCK_LEAVING, queue->backlog.leaving.previous};
        block->reason = WARREN_REASON_REJECTED;
        if (outcome == WARREN_REQUEUE) {
            enum requeue_verdict verdict =
                requeue_verdict(queue, block_count_delivery(queue, block));
            position.place = verdict == REQUEUED ? BLOCK_REQUEUED : BLOCK_LEAVING;
            block->reason = verdict == REQUEUE_LATER ? REASON_RETRY : WARREN_REASON_DELIVERY_LIMIT;
        }
        warren__queue_take_back(queue, position, block);
        /* Splitting bundles takes memory, which nobody asks for. */
        if (warren__account_is_tight(queue->services->account) && queue->services->journal) {
            warren__queue_want_room(queue, after);
        }
    }
    warren__queue_unlock(queue);
    return taken;
}

void warren__queue_hold_lanes(struct queue *queue, bool hold)
{
    warren__queue_lock(queue);
    queue->requeue_holds = hold ? queue->requeue_holds + 1 : queue->requeue_holds - 1;
    warren__queue_unlock(queue);
}
