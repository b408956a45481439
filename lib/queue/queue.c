/* A queue's rules of time and length, and the order in which all its rules apply. */
#include "queue/queue.h"

#include "queue/consumer.h"
#include "queue/held.h"
#include "queue/paging.h"
#include "queue/probation.h"
#include "queue/seen.h"

/* Shared by every queue that has no settings, as most have none. */
static const struct settings queue_plain_settings = {.message_ttl_ms = NEVER,
                                                     .expires_ms = NEVER,
                                                     .max_length = NEVER,
                                                     .max_bytes = NEVER,
                                                     .delivery_limit = NEVER,
                                                     .retry_delay_ms = NEVER,
                                                     .retry_max_delay_ms = NEVER,
                                                     .ack_timeout_ms = NEVER,
                                                     .overflow = WARREN_OVERFLOW_DROP_HEAD};

const struct settings *warren__queue_keep_settings(const struct queue *queue,
                                                   struct settings settings)
{
    const warren_host *host = queue->services->host;
    settings.lazy = settings.lazy && queue->services->journal;
    if (memcmp(&settings, &queue_plain_settings, offsetof(struct settings, lazy)) == 0 &&
        !settings.lazy && !settings.keeps_dead_letters && !settings.wants_replication &&
        !settings.dead_letter_exchange.data) {
        return &queue_plain_settings;
    }
    struct settings *copy = warren__allocate(
        host, sizeof *copy + settings.dead_letter_exchange.size + settings.dead_letter_key.size);
    if (copy) {
        uint8_t *at = (uint8_t *)(copy + 1);
        *copy = settings;
        copy->dead_letter_exchange =
            warren__settings_copy_string(&at, settings.dead_letter_exchange);
        copy->dead_letter_key = warren__settings_copy_string(&at, settings.dead_letter_key);
    }
    return copy;
}

void warren__queue_free_settings(const warren_host *host, const struct settings *settings)
{
    if (settings != &queue_plain_settings) {
        warren__free(host, (void *)settings);
    }
}

static void queue_on_timer(struct timer *timer)
{
    struct queue *queue = CONTAINER_OF(timer, struct queue, timer);
    struct follow_up after;
    warren__follow_up_init(&after);
    warren__queue_lock(queue);
    queue->timer_due_ms = NEVER;
    queue->retry_ms =
        (uint8_t)(queue->stalled || queue->leaving_waits ? MIN_OF(2 * queue->retry_ms, RETRY_MAX_MS)
                                                         : 1);
    queue->leaving_waits = false;
    warren__queue_advance(queue, &after);
    warren__queue_unlock(queue);
    queue->services->finish(queue->services, &after);
}

void warren__queue_init(struct queue *queue, uint64_t first_sequence)
{
    warren__lock_init(&queue->head, queue->services->host, LOCK_QUEUE_HEAD);
    warren__lock_init(&queue->tail, queue->services->host, LOCK_QUEUE_TAIL);
    warren__backlog_init(&queue->backlog, queue->services->account);
    queue->backlog.shares_turns = queue->traits.two_priorities;
    warren__list_init(&queue->holders);
    warren__list_init(&queue->available);
    warren__list_init(&queue->alerted);
    warren__list_init(&queue->load_waiters);
    warren__list_init(&queue->discarded);
    warren__list_init(&queue->reclaim_link);
    queue->retry_ms = 1;
    queue->put_off = (struct timer){.fire = queue->services->on_put_off, .must_fire = true};
    queue->settings = &queue_plain_settings;
    queue->next_sequence = first_sequence;
    queue->gate_ttl_ms = NEVER;
    queue->page_down_to = NEVER;
    queue->kept_sequence = NEVER;
    queue->timer_due_ms = NEVER;
    queue->timer = (struct timer){.owner = queue->owner, .fire = queue_on_timer};
}

void warren__queue_destroy(struct queue *queue)
{
    const warren_host *host = queue->services->host;
    LIST_EACH (link, &queue->discarded) {
        warren__block_discard(queue->services->account,
                              CONTAINER_OF(link, struct block, kind_link));
    }
    warren__queue_free_inbox(queue);
    warren__backlog_destroy(&queue->backlog);
    warren__seen_destroy(queue);
    warren__queue_free_settings(host, queue->settings);
    warren__free(host, queue->counters);
    warren__lock_destroy(&queue->head);
    warren__lock_destroy(&queue->tail);
}

void warren__queue_configure(struct queue *queue, const struct settings *kept,
                             struct follow_up *after)
{
    const struct queue_services *services = queue->services;
    warren__queue_lock(queue);
    if (queue->gate_open) {
        warren__queue_collect(queue, true);
    }
    if (kept->expires_ms != queue->settings->expires_ms) {
        queue->last_used_ms = warren__start_ms(services->timers);
    }
    const struct settings *previous = queue->settings;
    queue->settings = kept;
    atomic_store(&queue->lazy, kept->lazy);
    atomic_store(&queue->counts_deliveries, queue->traits.quorum || kept->delivery_limit != NEVER ||
                                                kept->retry_delay_ms != NEVER);
    bool records_deliveries = queue->stored && kept->delivery_limit != NEVER;
    atomic_store(&queue->records_deliveries, records_deliveries);
    atomic_store(&queue->doubted_below,
                 records_deliveries ? warren__journal_doubted_below(services->journal) : 0);
    atomic_store(&queue->ack_timeout_ms,
                 kept->ack_timeout_ms != NEVER ? kept->ack_timeout_ms : services->ack_timeout_ms);
    warren__queue_advance(queue, after);
    warren__queue_unlock(queue);
    warren__queue_free_settings(services->host, previous);
}

/* False, having arranged another try, if that cannot be done in this turn. */
static bool queue_drop_front(struct queue *queue, struct front front, warren_reason reason,
                             size_t dropped, struct follow_up *after)
{
    if (dropped >= QUEUE_DROPS_AT_ONCE) {
        queue->unfinished = true;
    } else if (warren__backlog_add_leaving(&queue->backlog, front.block->lane, *front.entry,
                                           reason)) {
        warren__backlog_pop(&queue->backlog, front);
        return true;
    } else {
        warren__queue_stall(queue);
    }
    warren__queue_maintain_if_needed(queue, after);
    return false;
}

/* Why an entry at the front may not be delivered, if there is a reason. */
static warren_reason queue_objection(const struct queue *queue, const struct entry *entry,
                                     uint64_t fresh, uint64_t now_ms)
{
    if (warren__queue_doubts(queue, entry) &&
        warren__entry_deliveries(entry) > queue->settings->delivery_limit) {
        return WARREN_REASON_DELIVERY_LIMIT;
    }
    return warren__entry_deadline(entry) > now_ms || entry->sequence == fresh
               ? WARREN_REASON_NONE
               : WARREN_REASON_EXPIRED;
}

struct front warren__queue_find_front(struct queue *queue, uint64_t fresh, struct follow_up *after)
{
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    for (size_t dropped = 0;; dropped++) {
        struct front front = warren__backlog_front(&queue->backlog);
        warren_reason objection =
            front.entry ? queue_objection(queue, front.entry, fresh, now_ms) : WARREN_REASON_NONE;
        if (objection == WARREN_REASON_NONE) {
            if (dropped) {
                warren__queue_maintain_if_needed(queue, after);
            }
            bool is_held =
                queue->requeue_holds && front.block && front.block->place != BLOCK_REQUEUED;
            return is_held ? (struct front){0} : front;
        }
        if (!queue_drop_front(queue, front, objection, dropped, after)) {
            return (struct front){0};
        }
    }
}

/* It stops once the queue is behind: a message can still be paged until it is leaving. */
void warren__queue_expire(struct queue *queue, struct follow_up *after)
{
    struct backlog *backlog = &queue->backlog;
    if (warren__backlog_earliest(backlog) == NO_DEADLINE) {
        return;
    }
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    for (size_t steps = 0;
         warren__backlog_earliest(backlog) <= now_ms && !warren__queue_is_behind(queue); steps++) {
        struct block *block = CONTAINER_OF(backlog->expiring.least, struct block, expiry);
        if (!block->capacity) {
            warren__queue_load_to_drop(queue, block, after);
            break;
        }
        if (steps >= QUEUE_DROPS_AT_ONCE) {
            queue->unfinished = true;
            break;
        }
        if (!warren__backlog_expire(backlog)) {
            warren__queue_stall(queue);
            break;
        }
    }
    warren__queue_maintain_if_needed(queue, after);
}

void warren__queue_trim(struct queue *queue, struct follow_up *after)
{
    const struct backlog *backlog = &queue->backlog;
    for (size_t dropped = 0; queue->settings->overflow < WARREN_OVERFLOW_REJECT_PUBLISH &&
                             (backlog->ready > queue->settings->max_length ||
                              backlog->ready_bytes > queue->settings->max_bytes);
         dropped++) {
        struct front front = warren__backlog_front(backlog);
        if (!front.entry) {
            warren__queue_load_to_drop(queue, front.block, after);
            return;
        }
        if (!queue_drop_front(queue, front, WARREN_REASON_OVERFLOW, dropped, after)) {
            return;
        }
    }
}

static uint64_t queue_abandoned_at(const struct queue *queue)
{
    return queue->settings->expires_ms == NEVER || queue->consumer_count ||
                   warren__held_count(queue)
               ? NEVER
               : queue->last_used_ms + queue->settings->expires_ms;
}

bool warren__queue_is_abandoned(const struct queue *queue)
{
    uint64_t due_ms = queue_abandoned_at(queue);
    return due_ms != NEVER && !queue->deleted && due_ms <= warren__now_ms(queue->services->timers);
}

/* The timer only ever moves earlier: firing for nothing is cheaper than moving it each time. */
void warren__queue_wake_by(struct queue *queue, uint64_t due_ms)
{
    if (due_ms < queue->timer_due_ms && !queue->deleted) {
        queue->timer_due_ms = due_ms;
        warren__timer_set_locked(queue->services->timers, &queue->timer, due_ms);
    }
}

void warren__queue_retry_later(struct queue *queue)
{
    warren__queue_wake_by(queue, warren__now_ms(queue->services->timers) + queue->retry_ms);
    warren__timer_mark_pause(queue->services->timers, &queue->timer, queue->retry_ms);
}

void warren__queue_stall(struct queue *queue)
{
    queue->stalled = true;
    warren__queue_retry_later(queue);
}

static void queue_set_timer(struct queue *queue)
{
    uint64_t earliest_ms = warren__backlog_earliest(&queue->backlog);
    /* A load or a turn ends with an advance, and a stall has set the timer. */
    if (earliest_ms != NO_DEADLINE && !queue->load && !queue->stalled && !queue->unfinished &&
        !warren__queue_is_behind(queue)) {
        warren__queue_wake_by(queue, earliest_ms);
    }
    uint64_t chore_ms = MIN_OF(queue_abandoned_at(queue), warren__seen_due_ms(queue));
    if (chore_ms != NEVER && chore_ms > warren__now_ms(queue->services->timers)) {
        warren__queue_wake_by(queue, chore_ms);
    }
}

static void queue_apply_rules(struct queue *queue, uint64_t fresh, struct follow_up *after)
{
    if (UNLIKELY(queue->awaited)) {
        warren__probation_check(queue);
    }
    warren__queue_dispatch(queue, fresh, after);
    warren__queue_expire(queue, after);
    warren__queue_trim(queue, after);
    if (queue->alerted_descriptor && !queue->backlog.ready) {
        warren__queue_withdraw_alerts(queue, after);
    }
    if (queue->settings->lazy) {
        warren__queue_check_lazy(queue);
    }
    queue_set_timer(queue);
    warren__queue_maintain_if_needed(queue, after);
    warren__backlog_check(&queue->backlog);
}

void warren__queue_advance_fresh(struct queue *queue, uint64_t fresh, struct follow_up *after)
{
    if (queue->deleted) {
        return;
    }
    ASSERT_HELD(&queue->head);
    queue->unfinished = false;
    if (queue->gate_open || queue->stalled) {
        queue->stalled = false;
        warren__queue_collect(queue, false);
    }
    queue_apply_rules(queue, fresh, after);
    while (warren__queue_gate_is_stale(queue)) {
        bool was_open = queue->gate_open;
        warren__queue_collect(queue, false);
        if (was_open) {
            queue_apply_rules(queue, fresh, after);
        }
    }
}

void warren__queue_advance(struct queue *queue, struct follow_up *after)
{
    warren__queue_advance_fresh(queue, NEVER, after);
}

void warren__queue_start(struct queue *queue, bool is_configured)
{
    warren__queue_lock(queue);
    queue->in_follow_up = false;
    if (is_configured && warren__queue_is_abandoned(queue)) {
        warren__queue_stall(queue);
    }
    warren__queue_unlock(queue);
}
