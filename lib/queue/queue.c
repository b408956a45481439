/* A queue's rules of time and length, and the order in which all its rules apply. */
#include "queue/queue.h"

#include "queue/consumer.h"
#include "queue/paging.h"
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
        !settings.lazy && !settings.wants_replication && !settings.dead_letter_exchange.data) {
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
    struct aftermath after;
    warren__aftermath_init(&after);
    warren__queue_lock(queue);
    queue->timer_due_ms = NEVER;
    warren__queue_advance(queue, &after);
    warren__queue_unlock(queue);
    queue->services->finish(queue->services, &after);
}

void warren__queue_init(struct queue *queue, uint64_t first_sequence)
{
    warren__lock_init(&queue->head, queue->services->host, LOCK_QUEUE_HEAD);
    warren__lock_init(&queue->tail, queue->services->host, LOCK_QUEUE_TAIL);
    warren__backlog_init(&queue->backlog, queue->services->account);
    warren__list_init(&queue->holders);
    warren__list_init(&queue->available);
    warren__list_init(&queue->alerted);
    warren__list_init(&queue->load_waiters);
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
    warren__loose_discard(host, &queue->leaving);
    warren__queue_free_inbox(queue);
    warren__backlog_destroy(&queue->backlog);
    warren__seen_destroy(queue);
    warren__queue_free_settings(host, queue->settings);
    warren__free(host, queue->counters);
    warren__lock_destroy(&queue->head);
    warren__lock_destroy(&queue->tail);
}

void warren__queue_configure(struct queue *queue, const struct settings *kept,
                             struct aftermath *after)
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
    atomic_store(&queue->ack_timeout_ms,
                 kept->ack_timeout_ms != NEVER ? kept->ack_timeout_ms : services->ack_timeout_ms);
    warren__queue_advance(queue, after);
    warren__queue_unlock(queue);
    warren__queue_free_settings(services->host, previous);
}

void warren__queue_needs_tending(struct queue *queue, struct aftermath *after)
{
    if (!queue->tending) {
        queue->tending = true;
        warren__retain(queue->owner);
        queue->next_to_tend = NULL;
        *(after->first ? &after->last->next_to_tend : &after->first) = queue;
        after->last = queue;
    } else if (!after->behind && warren__queue_is_behind(queue)) {
        warren__retain(queue->owner);
        after->behind = queue;
    }
}

bool warren__queue_depart(struct queue *queue, struct loose_entry loose, struct aftermath *after)
{
    if (!warren__buffer_append(queue->services->host, &queue->leaving, &loose, sizeof loose)) {
        queue->leaving.failed = false;
        warren__queue_stall(queue);
        return false;
    }
    warren__queue_needs_tending(queue, after);
    return true;
}

static bool queue_drop_front(struct queue *queue, struct front front, warren_reason reason,
                             struct aftermath *after)
{
    uint8_t earlier =
        front.block ? 0 : CONTAINER_OF(front.entry, struct loose_entry, entry)->reason;
    struct loose_entry loose = {*front.entry, (uint16_t)front.lane,
                                earlier ? earlier : (uint8_t)reason};
    if (!warren__queue_depart(queue, loose, after)) {
        return false;
    }
    warren__backlog_pop(&queue->backlog, front);
    return true;
}

struct front warren__queue_find_front(struct queue *queue, uint64_t fresh, struct aftermath *after)
{
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    for (;;) {
        struct front front = warren__backlog_front(&queue->backlog);
        if (!front.entry || warren__entry_deadline(front.entry) > now_ms ||
            front.entry->sequence == fresh) {
            return front;
        }
        if (!queue_drop_front(queue, front, WARREN_REASON_EXPIRED, after)) {
            return (struct front){0};
        }
    }
}

void warren__queue_expire(struct queue *queue, struct aftermath *after)
{
    if (warren__backlog_earliest(&queue->backlog) == NO_DEADLINE) {
        return;
    }
    struct block *paged = warren__backlog_take_due(
        &queue->backlog, warren__now_ms(queue->services->timers), &queue->leaving);
    if (paged) {
        warren__queue_load_to_drop(queue, paged);
    }
    if (queue->leaving.failed) {
        queue->leaving.failed = false;
        warren__queue_stall(queue);
    }
    if (queue->leaving.size) {
        warren__queue_needs_tending(queue, after);
    }
}

void warren__queue_trim(struct queue *queue, struct aftermath *after)
{
    const struct backlog *backlog = &queue->backlog;
    while (queue->settings->overflow < WARREN_OVERFLOW_REJECT_PUBLISH &&
           (backlog->ready > queue->settings->max_length ||
            backlog->ready_bytes > queue->settings->max_bytes)) {
        struct front front = warren__backlog_front(backlog);
        if (!front.entry) {
            warren__queue_load_to_drop(queue, front.block);
            return;
        }
        if (!queue_drop_front(queue, front, WARREN_REASON_OVERFLOW, after)) {
            return;
        }
    }
}

static uint64_t queue_abandoned_at(const struct queue *queue)
{
    return queue->settings->expires_ms == NEVER || queue->consumer_count
               ? NEVER
               : queue->last_used_ms + queue->settings->expires_ms;
}

bool warren__queue_is_abandoned(const struct queue *queue)
{
    uint64_t due_ms = queue_abandoned_at(queue);
    return due_ms != NEVER && !queue->deleted && due_ms <= warren__now_ms(queue->services->timers);
}

/* The timer only ever moves earlier: firing for nothing is cheaper than moving it each time. */
static void queue_wake_by(struct queue *queue, uint64_t due_ms)
{
    if (due_ms < queue->timer_due_ms && !queue->deleted) {
        queue->timer_due_ms = due_ms;
        warren__timer_set(queue->services->timers, &queue->timer, due_ms);
    }
}

void warren__queue_stall(struct queue *queue)
{
    queue->stalled = true;
    queue_wake_by(queue, warren__now_ms(queue->services->timers) + QUEUE_RETRY_MS);
}

static void queue_set_timer(struct queue *queue, struct aftermath *after)
{
    uint64_t earliest_ms = warren__backlog_earliest(&queue->backlog);
    /* A load ends with an advance, and a stall has set the timer. */
    if (earliest_ms != NO_DEADLINE && !queue->load && !queue->stalled) {
        queue_wake_by(queue, earliest_ms);
    }
    uint64_t chore_ms = MIN_OF(queue_abandoned_at(queue), warren__seen_due_ms(queue));
    if (chore_ms != NEVER && chore_ms <= warren__now_ms(queue->services->timers)) {
        warren__queue_needs_tending(queue, after);
    } else {
        queue_wake_by(queue, chore_ms);
    }
}

static void queue_apply_rules(struct queue *queue, uint64_t fresh, struct aftermath *after)
{
    warren__queue_dispatch(queue, fresh, after);
    warren__queue_expire(queue, after);
    warren__queue_trim(queue, after);
    if (queue->alerted_descriptor && !queue->backlog.ready) {
        warren__queue_withdraw_alerts(queue, after);
    }
    if (queue->settings->lazy && warren__queue_check_lazy(queue, after)) {
        queue_wake_by(queue, warren__now_ms(queue->services->timers) + 1);
    }
    if (queue->leaving.size) {
        warren__queue_needs_tending(queue, after);
    }
    queue_set_timer(queue, after);
}

void warren__queue_advance_fresh(struct queue *queue, uint64_t fresh, struct aftermath *after)
{
    if (queue->deleted) {
        return;
    }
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

void warren__queue_advance(struct queue *queue, struct aftermath *after)
{
    warren__queue_advance_fresh(queue, NEVER, after);
}

void warren__queue_compact(struct queue *queue, struct carver *carver, struct aftermath *after)
{
    warren__queue_lock(queue);
    if (!queue->deleted) {
        if (warren__queue_collect(queue, true)) {
            warren__queue_free_inbox(queue);
        }
        warren__queue_advance(queue, after);
        warren__backlog_compact(&queue->backlog, carver);
    }
    warren__queue_unlock(queue);
}
