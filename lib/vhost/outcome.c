#include "vhost/outcome.h"

#include "queue/consumer.h"
#include "queue/settling.h"
#include "queue/sweep.h"
#include "vhost/maintenance.h"
#include "vhost/transfer.h"

static void outcome_lose_with_queue(struct work *work, struct queue *queue, struct message *message)
{
    warren__work_lose(work, (struct noted_event){WARREN_EVENT_DROPPED, WARREN_REASON_QUEUE_DELETED,
                                                 warren__named_of(queue), message, 1});
    warren__message_drop(message);
}

/*
 * What cannot go at once waits among those that are leaving the queue. A dead
 * letter for its own queue waits until its prefetch slot is free, or a limit could drop it; but not
 * in a stored commit, which must be atomic.
 */
static void outcome_dead_letter(struct work *work, warren_consumer *consumer, struct entry entry,
                                unsigned lane, warren_reason reason)
{
    struct queue *queue = consumer->queue;
    unsigned liberties = work->needs_sync
                             ? TRANSFER_MAY_RETURN | TRANSFER_PAST_BOUND | TRANSFER_IS_NEXT
                         : warren__consumer_is_at_limit(consumer) ? 0
                                                                  : TRANSFER_MAY_RETURN;
    struct transfer transfer = {queue, entry, lane, reason, liberties};
    if (warren__transfer(work, &transfer) != TRANSFERRED &&
        !warren__consumer_add_leaving(consumer, entry, lane, reason)) {
        outcome_lose_with_queue(work, queue, entry.message);
    }
}

/* For want of memory, a retry goes without its delay. */
static void outcome_requeue(struct work *work, warren_consumer *consumer, struct entry entry,
                            unsigned lane, unsigned outcome)
{
    struct queue *queue = consumer->queue;
    struct named_queue *named = warren__named_of(queue);
    struct place place = warren__queue_place(queue, &entry, lane);
    struct journal *journal = NULL;
    if (outcome != OUTCOME_UNSEEN) {
        warren__entry_count_delivery(&entry);
        journal = entry.state & ENTRY_STORED ? warren__work_journal(work) : NULL;
        warren__work_note(work, WARREN_EVENT_REQUEUED, named, entry.message);
    }
    enum requeue_verdict verdict =
        warren__consumer_requeue(consumer, entry, lane, outcome == WARREN_REQUEUE);
    if (verdict == REQUEUE_LATER &&
        warren__transfer(work, &(struct transfer){queue, entry, lane, REASON_RETRY, 0}) !=
            TRANSFERRED) {
        verdict = warren__consumer_requeue(consumer, entry, lane, false);
    }
    if (verdict == REQUEUE_OVER_LIMIT) {
        outcome_dead_letter(work, consumer, entry, lane, WARREN_REASON_DELIVERY_LIMIT);
    } else if (verdict == REQUEUE_GONE) {
        outcome_lose_with_queue(work, queue, entry.message);
    } else if (verdict == REQUEUED && journal) {
        warren__queue_amend(queue, place, warren__entry_deliveries(&entry));
    }
}

static void outcome_note_block(struct work *work, warren_event_kind kind, struct queue *queue,
                               const struct block *block)
{
    for (size_t at = 0; warren__wants_events(work->vhost) && at < warren__block_count(block);
         at++) {
        warren__work_note(work, kind, warren__named_of(queue),
                          block->capacity ? block->entries[block->first + at].message : NULL);
    }
}

static void outcome_bundle(struct work *work, const warren_delivery *bundle)
{
    struct queue *queue = bundle->consumer->queue;
    struct block *block = bundle->block;
    if (bundle->outcome == WARREN_ACK) {
        outcome_note_block(work, WARREN_EVENT_ACKNOWLEDGED, queue, block);
        warren__work_unstore_block(work, queue, block);
        warren__block_discard(queue->services->account, block);
        return;
    }
    if (bundle->outcome == WARREN_REQUEUE) {
        outcome_note_block(work, WARREN_EVENT_REQUEUED, queue, block);
        if (queue->services->journal) {
            warren__work_journal(work);
        }
    }
    if (!warren__consumer_return_block(bundle->consumer, block, (warren_outcome)bundle->outcome,
                                       &work->after)) {
        warren__lose_with_queue(work, queue, block);
        warren__block_free(queue->services->account, block);
    }
}

static void outcome_act(struct work *work, const warren_delivery *delivery)
{
    struct queue *queue = delivery->consumer->queue;
    struct entry entry = delivery->entry;
    if (UNLIKELY(delivery->tags)) {
        outcome_bundle(work, delivery);
    } else if (delivery->outcome == WARREN_ACK) {
        warren__work_note(work, WARREN_EVENT_ACKNOWLEDGED, warren__named_of(queue), entry.message);
        warren__work_unstore(work, queue, &entry, delivery->lane);
        if (entry.message) {
            warren__message_drop(entry.message);
        }
    } else if (delivery->outcome == WARREN_REJECT) {
        outcome_dead_letter(work, delivery->consumer, entry, delivery->lane,
                            WARREN_REASON_REJECTED);
    } else {
        outcome_requeue(work, delivery->consumer, entry, delivery->lane, delivery->outcome);
    }
}

void warren__settle_claimed(struct work *work, struct chain claimed)
{
    for (const warren_delivery *delivery = claimed.first; delivery; delivery = delivery->next) {
        outcome_act(work, delivery);
    }
    warren__retire_claimed(claimed, &work->after);
}

void warren__services_settle(struct ledger *ledger, struct chain claimed, bool is_sweep)
{
    struct work work;
    warren__work_init(&work, CONTAINER_OF(ledger->services, struct vhost, services));
    warren__settle_claimed(&work, claimed);
    if (is_sweep) {
        bool used_storage = work.journal_open;
        warren__work_commit(&work);
        warren__sweep_end_turn(ledger, used_storage, &work.after);
    }
    warren__work_finish(&work);
}
