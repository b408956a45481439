#include "queue/held.h"

#include "queue/paging.h"

enum {
    HELD_PAUSE_MAX_MS = 1000,
    ROUND_PAUSE_MS = 10000,
    ROUND_PAUSE_EACH_MS = 10 /* A round stores each letter again. */
};

static struct list *held_blocks(struct queue *queue)
{
    return &warren__backlog_lane(&queue->backlog, LANE_HELD)->blocks;
}

bool warren__held_are_due(struct queue *queue, struct follow_up *after)
{
    if (LIKELY(!queue->backlog.held) || queue->held.trying_count) {
        return false;
    }
    if (queue->held.due_ms > warren__now_ms(queue->services->timers)) {
        warren__queue_wake_by(queue, queue->held.due_ms);
        return false;
    }
    struct block *first = warren__block_at(held_blocks(queue)->next);
    if (!first->capacity) {
        warren__queue_load_to_drop(queue, first, after);
    }
    return first->capacity;
}

/* Letters that come later do not put the round off, or a steady stream would do so for ever. */
static void held_start_waiting(struct queue *queue, uint64_t since_ms)
{
    queue->held.stuck_since_ms = since_ms;
    queue->held.round_due_ms =
        since_ms + ROUND_PAUSE_MS + ROUND_PAUSE_EACH_MS * queue->backlog.held;
}

struct block *warren__held_take(struct queue *queue)
{
    struct held *held = &queue->held;
    if (!queue->backlog.held) {
        return NULL;
    }
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    struct block *block = warren__block_at(held_blocks(queue)->next);
    if (!block->capacity || held->due_ms > now_ms) {
        return NULL;
    }
    if (!held->stuck_since_ms) {
        held_start_waiting(queue, now_ms);
    }
    if (queue->backlog.held > 1 && now_ms >= held->round_due_ms) {
        held->round_last =
            warren__block_last_sequence(warren__block_at(held_blocks(queue)->previous));
        held->is_in_round = true;
    }
    struct amount amount = warren__block_whole_amount(block);
    held->is_in_round &= warren__block_first_sequence(block) <= held->round_last;
    held->trying_count = (uint32_t)amount.count;
    held->trying_bytes = amount.body_bytes;
    warren__backlog_extract(&queue->backlog, block);
    return block;
}

void warren__held_put_back(struct queue *queue, struct block *block)
{
    struct held *held = &queue->held;
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    uint64_t left = warren__block_count(block);
    if (left < held->trying_count) {
        held_start_waiting(queue, left ? now_ms : 0);
    }
    held->trying_count = 0;
    held->trying_bytes = 0;
    if (!left) {
        warren__backlog_recycle(&queue->backlog, block);
        return;
    }
    if (queue->deleted) {
        warren__list_append(&queue->discarded, &block->kind_link);
        return;
    }
    held->due_ms =
        now_ms + MIN_OF((now_ms - held->stuck_since_ms) / 2 + 1, (uint64_t)HELD_PAUSE_MAX_MS);
    warren__backlog_insert(&queue->backlog, (struct position){BLOCK_IN_LANE, held_blocks(queue)},
                           block);
}
