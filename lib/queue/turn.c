#include "queue/turn.h"

#include "queue/held.h"
#include "queue/paging.h"
#include "queue/seen.h"

enum {
    DISCARDED_AT_ONCE = 4 /* Blocks. */
};

struct turn_waiter {
    struct turn_waiter *next;
    struct latch turn_ended;
};

void warren__queue_needs_maintenance(struct queue *queue, struct follow_up *after)
{
    if (!queue->in_follow_up) {
        queue->in_follow_up = true;
        warren__retain(queue->owner);
        queue->next_to_maintain = NULL;
        *(after->first ? &after->last->next_to_maintain : &after->first) = queue;
        after->last = queue;
    } else if (!after->behind && warren__queue_is_behind(queue) && !queue->leaving_waits) {
        warren__retain(queue->owner);
        after->behind = queue;
    }
}

void warren__queue_want_room(struct queue *queue, struct follow_up *after)
{
    queue->wants_room = true;
    warren__queue_needs_maintenance(queue, after);
}

static bool queue_has_stale_ids(const struct queue *queue)
{
    uint64_t due_ms = queue->seen ? warren__seen_due_ms(queue) : NEVER;
    return due_ms != NEVER && due_ms <= warren__now_ms(queue->services->timers);
}

/* The block that is next to leave, if it can now. */
static struct block *queue_next_leaving(const struct queue *queue)
{
    const struct list *leaving = &queue->backlog.leaving;
    if (warren__list_is_empty(leaving) || queue->leaving_waits) {
        return NULL;
    }
    struct block *block = warren__block_at(leaving->next);
    return block->capacity ? block : NULL;
}

/* A deleted queue has no timer, and nothing else to keep it until its dead letters have left. */
static void queue_put_off_deleted(struct queue *queue)
{
    const struct queue_services *services = queue->services;
    if (queue->in_follow_up || queue->load || atomic_load(services->shut_down)) {
        return;
    }
    queue->in_follow_up = true;
    queue->retry_ms = (uint8_t)MIN_OF(2 * queue->retry_ms, RETRY_MAX_MS);
    warren__retain(queue->owner);
    warren__timer_set_locked(services->timers, &queue->put_off,
                             warren__now_ms(services->timers) + queue->retry_ms);
    warren__timer_mark_pause(services->timers, &queue->put_off, queue->retry_ms);
}

void warren__queue_maintain_if_needed(struct queue *queue, struct follow_up *after)
{
    struct list *leaving = &queue->backlog.leaving;
    if (!warren__list_is_empty(leaving) && !queue->leaving_waits && !queue_next_leaving(queue)) {
        warren__queue_load_to_drop(queue, warren__block_at(leaving->next), after);
    }
    if (warren__held_are_due(queue, after) || queue_next_leaving(queue) || queue->unfinished ||
        queue->wants_room || queue->corrupt_count || !warren__list_is_empty(&queue->discarded) ||
        queue->page_down_to != NEVER ||
        (queue->seen && (queue_has_stale_ids(queue) || warren__seen_has_news(queue))) ||
        (queue->settings->expires_ms != NEVER && warren__queue_is_abandoned(queue))) {
        warren__queue_needs_maintenance(queue, after);
    } else if (queue->deleted && !warren__list_is_empty(leaving)) {
        queue_put_off_deleted(queue);
    }
}

/* Returns with the head lock held if it has the turn. */
static bool queue_await_turn(struct queue *queue, bool is_helper)
{
    warren__queue_lock(queue);
    while (queue->turn_is_taken) {
        struct turn_waiter waiter = {.next = queue->turn_waiters};
        warren__latch_init(&waiter.turn_ended);
        queue->turn_waiters = &waiter;
        warren__queue_unlock(queue);
        warren__latch_await(&waiter.turn_ended);
        if (is_helper) {
            return false;
        }
        warren__queue_lock(queue);
    }
    queue->turn_is_taken = true;
    return true;
}

bool warren__queue_begin_turn(struct queue *queue, bool is_helper, struct turn *turn)
{
    if (!queue_await_turn(queue, is_helper)) {
        return false;
    }
    if (queue->deleted && !queue->wants_room) {
        queue->leaving_waits = queue->stalled = false;
    }
    /* With little left, the next thread to add more takes over, or a stream would keep this one. */
    *turn = (struct turn){.leaving = queue_next_leaving(queue),
                          .discard_reason = queue->discard_reason,
                          .corrupt_count = queue->corrupt_count,
                          .is_deleted = queue->deleted,
                          .must_page = queue->page_down_to != NEVER,
                          .has_stale_ids = queue_has_stale_ids(queue),
                          .forgets_ids_early = warren__seen_take_news(queue),
                          .is_abandoned = warren__queue_is_abandoned(queue),
                          .wants_room = queue->wants_room,
                          .stays = !is_helper && warren__queue_is_behind(queue)};
    queue->in_follow_up &= is_helper || turn->stays;
    queue->corrupt_count = 0;
    queue->wants_room = false;
    if (turn->leaving) {
        warren__list_remove(&turn->leaving->link);
        turn->leaving_amount = warren__block_whole_amount(turn->leaving);
    } else {
        turn->leaving = warren__held_take(queue);
        turn->is_held = turn->leaving;
        turn->is_round = turn->is_held && queue->held.is_in_round;
    }
    warren__list_init(&turn->discarded);
    for (int count = 0; count < DISCARDED_AT_ONCE && !warren__list_is_empty(&queue->discarded);
         count++) {
        struct list *link = queue->discarded.next;
        warren__list_remove(link);
        warren__list_append(&turn->discarded, link);
    }
    warren__queue_unlock(queue);
    return true;
}

static void turn_return_leaving(struct queue *queue, const struct turn *turn)
{
    struct backlog *backlog = &queue->backlog;
    struct block *block = turn->leaving;
    backlog->leaving_count -= turn->leaving_amount.count;
    backlog->leaving_bytes -= turn->leaving_amount.resident_bytes;
    if (block->first < block->end) {
        warren__backlog_insert(backlog, (struct position){BLOCK_LEAVING, &backlog->leaving}, block);
    } else {
        warren__backlog_recycle(backlog, block);
        queue->retry_ms = 1;
    }
    backlog->leaving_end = backlog->leaving_count ? backlog->leaving_end : 0;
    if (turn->leaving_waits) {
        queue->leaving_waits = true;
        warren__queue_retry_later(queue);
    }
}

bool warren__queue_end_turn(struct queue *queue, const struct turn *turn, struct follow_up *after)
{
    warren__queue_lock(queue);
    bool was_behind = warren__queue_is_behind(queue);
    if (turn->is_held) {
        warren__held_put_back(queue, turn->leaving);
    } else if (turn->leaving) {
        turn_return_leaving(queue, turn);
    }
    queue->in_follow_up &= !turn->stays;
    struct queue *behind = after->behind;
    after->behind = queue; /* This turn was help enough. */
    if (queue->unfinished || was_behind != warren__queue_is_behind(queue) || turn->must_page ||
        turn->is_held) {
        warren__queue_advance(queue, after);
    }
    warren__queue_maintain_if_needed(queue, after);
    after->behind = behind;

    bool may_unstore = queue->awaits_unstoring && !queue->backlog.leaving_count;
    queue->awaits_unstoring &= !may_unstore;
    struct turn_waiter *waiter = queue->turn_waiters;
    queue->turn_waiters = NULL;
    queue->turn_is_taken = false;
    warren__queue_unlock(queue);
    while (waiter) {
        struct turn_waiter *next = waiter->next;
        warren__latch_open(&waiter->turn_ended);
        waiter = next;
    }
    return may_unstore;
}

void warren__queue_forget_ids(struct queue *queue, struct follow_up *after)
{
    warren__queue_lock(queue);
    warren__seen_expire(queue);
    warren__queue_advance(queue, after);
    warren__queue_unlock(queue);
}
