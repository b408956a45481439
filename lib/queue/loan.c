#include "queue/loan.h"

/* Ending a loan costs a lock, so one is made only where it is likely to be used. */
enum {
    LOAN_MIN_STREAK = 4,
    LOAN_MIN_ENTRIES = 4
};

enum loan_kind warren__loan_offer(warren_consumer *consumer)
{
    struct queue *queue = consumer->queue;
    queue->streak = queue->taker == consumer ? (uint8_t)MIN_OF(queue->streak + 1, UINT8_MAX) : 0;
    queue->taker = consumer;
    if (queue->streak < LOAN_MIN_STREAK || queue->traits.max_priority || queue->backlog.paged ||
        queue->returning_count || queue->requeue_holds || consumer->mail_count || consumer->ended ||
        !warren__loan_is_within_limits(consumer)) {
        return LOAN_NONE;
    }
    struct block *block = warren__backlog_front(&queue->backlog).block;
    if (!block || block->place != BLOCK_IN_LANE || block->end - block->first <= LOAN_MIN_ENTRIES ||
        queue->awaited || warren__queue_doubts(queue, &block->entries[block->first])) {
        return LOAN_NONE;
    }
    /* Its last entry is kept back, since taking that removes the block. */
    consumer->loan = (struct loan){block->entries + block->first, block->entries + block->end - 1,
                                   0, consumer->gained_bytes};
    queue->has_loan = true;
    return block->expiry.key == NO_DEADLINE ? LOAN_TIMELESS : LOAN_TIMED;
}

static void loan_end(struct queue *queue)
{
    warren_consumer *consumer = queue->taker;
    warren__lock(&consumer->ledger->lock);
    struct loan loan = consumer->loan;
    consumer->loan.end = loan.next;
    queue->backlog.resident_bytes -= consumer->gained_bytes - loan.gained_before;
    warren__unlock(&consumer->ledger->lock);

    struct block *block = warren__block_at(queue->backlog.plain.blocks.next);
    uint16_t taken = (uint16_t)(loan.next - (block->entries + block->first));
    block->first = (uint16_t)(block->first + taken);
    queue->backlog.ready -= taken;
    queue->backlog.ready_bytes -= loan.body_bytes;
    queue->streak = taken < LOAN_MIN_ENTRIES ? 0 : queue->streak;
    queue->has_loan = false;
}

void warren__queue_lock(struct queue *queue)
{
    warren__lock(&queue->head);
    if (queue->has_loan) {
        loan_end(queue);
    }
}
