#include "vhost/maintenance.h"

#include "catalog/definition.h"
#include "queue/turn.h"
#include "vhost/named_queue.h"
#include "vhost/transfer.h"

static void maintain_note_block(struct work *work, struct queue *queue, const struct block *block,
                                warren_reason reason)
{
    struct noted_event loss = {WARREN_EVENT_DROPPED, reason, warren__named_of(queue), NULL, 1};
    for (size_t at = block->first; warren__wants_events(work->vhost) && at < block->end; at++) {
        loss.message = block->entries[at].message;
        warren__work_record(work, loss);
    }
    if (warren__wants_events(work->vhost) && !block->capacity) {
        loss.count = warren__block_count(block);
        warren__work_record(work, loss);
    }
}

void warren__lose_with_queue(struct work *work, struct queue *queue, struct block *block)
{
    warren__count_loss((struct noted_event){WARREN_EVENT_DROPPED, WARREN_REASON_QUEUE_DELETED,
                                            warren__named_of(queue), NULL,
                                            warren__block_count(block)});
    maintain_note_block(work, queue, block, WARREN_REASON_QUEUE_DELETED);
    for (; block->first < block->end; block->first++) {
        warren__message_drop(block->entries[block->first].message);
    }
}

/* They were counted when they were taken out. */
static size_t maintain_discarded(struct work *work, struct queue *queue, struct turn *turn)
{
    size_t steps = 0;
    LIST_EACH (link, &turn->discarded) {
        struct block *block = CONTAINER_OF(link, struct block, kind_link);
        bool must_unstore = block->place == BLOCK_REQUEUED && !turn->is_deleted;
        if (must_unstore) {
            warren__work_unstore_block(work, queue, block);
        }
        maintain_note_block(work, queue, block, turn->discard_reason);
        steps += 1 + ((size_t)block->end - block->first) / (must_unstore ? 1 : 8);
        warren__block_discard(queue->services->account, block);
    }
    return steps;
}

/*
 * A dead letter whose target is over its share waits. But if storage works and nothing can be
 * paged, it is dead letters that fill memory, and they can be paged only once they have moved.
 */
static size_t maintain_leaving(struct work *work, struct queue *queue, struct turn *turn)
{
    struct reclaimer *reclaimer = &work->vhost->broker->vhosts->reclaimer;
    struct block *block = turn->leaving;
    size_t first = block->first;
    for (size_t at = first; at < block->end; at++) {
        PREFETCH(block->entries[at].message);
    }
    enum transferred transferred = TRANSFERRED;
    bool is_last_chance = turn->is_deleted && queue->services->journal &&
                          atomic_load(&work->vhost->broker->shut_down);
    unsigned liberties = TRANSFER_MAY_RETURN | TRANSFER_IS_NEXT | TRANSFER_WAS_LEAVING |
                         (turn->is_round ? TRANSFER_MAY_REJOIN : 0) |
                         (is_last_chance ? TRANSFER_PAST_BOUND : 0);
    while (block->first < block->end && transferred == TRANSFERRED) {
        struct transfer transfer = {queue, block->entries[block->first], block->lane, block->reason,
                                    liberties};
        if (turn->is_held) {
            transfer.reason = warren__entry_deliveries(&transfer.entry);
        }
        transferred = warren__transfer(work, &transfer);
        block->first = (uint16_t)(block->first + (transferred == TRANSFERRED));
        if (transferred == TRANSFER_NO_ROOM) {
            warren__work_commit(work);
            bool can_page = warren__reclaimer_can_page(reclaimer);
            if (warren__reclaim(reclaimer, queue->services->account, can_page, &work->after) ==
                    RECLAIM_NOTHING &&
                can_page) {
                liberties |= TRANSFER_PAST_BOUND;
                transferred = TRANSFERRED;
            }
        }
    }
    turn->leaving_waits = transferred != TRANSFERRED;
    return block->first - first;
}

size_t warren__maintain(struct work *work, struct queue *queue, bool is_helper)
{
    warren_broker *broker = work->vhost->broker;
    struct turn turn;
    if (!warren__queue_begin_turn(queue, is_helper, &turn)) {
        return 0;
    }
    size_t steps = 1 + maintain_discarded(work, queue, &turn);
    if (turn.leaving) {
        steps += maintain_leaving(work, queue, &turn);
    }
    if (turn.corrupt_count) {
        warren__work_lose(work,
                          (struct noted_event){WARREN_EVENT_DROPPED, WARREN_REASON_CORRUPT,
                                               warren__named_of(queue), NULL, turn.corrupt_count});
    }
    if (turn.has_stale_ids) {
        if (queue->stored) {
            warren__work_journal(work);
        }
        warren__queue_forget_ids(queue, &work->after);
        steps += BLOCK_MAX_ENTRIES;
    }
    if (turn.must_page) {
        warren__work_journal(work);
        steps += warren__queue_page_lazily(queue);
        work->needs_sync = true; /* The sync is what frees the memory. */
    }
    bool used_storage = work->journal_open;
    warren__work_commit(work);
    if (turn.forgets_ids_early) {
        warren__log(&broker->host, WARREN_LOG_WARNING,
                    "queue '%s' in vhost '%s' forgets message ids before its de-duplication window "
                    "ends, as it has more than x-deduplication-size",
                    warren__queue_name(queue), work->vhost->name);
    }
    if (turn.is_abandoned) {
        warren__named_delete_if(work, warren__named_of(queue), QUEUE_IF_ABANDONED);
    }
    if (warren__queue_end_turn(queue, &turn, &work->after)) {
        warren__unstore_messages(broker, queue->id);
    }
    if (turn.wants_room) {
        warren__reclaim(&broker->vhosts->reclaimer, queue->services->account, false, &work->after);
        steps += WORK_STEPS / 4;
    }
    return used_storage && warren__storage_backlog(broker) ? SIZE_MAX : steps;
}
