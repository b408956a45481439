/* Counting and emptying a queue. */
#include "queue/consumer.h"
#include "queue/held.h"
#include "queue/paging.h"
#include "queue/probation.h"
#include "queue/seen.h"

struct in_flight {
    uint64_t unsettled;
    uint64_t set_aside; /* For consumers with auto_ack. */
};

/* Adds what the queue's consumers have done to `counters`, and returns what they still have. */
static struct in_flight holders_total(struct queue *queue, warren_counters *counters)
{
    struct in_flight total = {0};
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, holder_link);
        warren__lock(&consumer->ledger->lock);
        *(consumer->options.auto_ack ? &total.set_aside : &total.unsettled) += consumer->in_flight;
        warren__tally_add(counters, &consumer->tally);
        warren__unlock(&consumer->ledger->lock);
    }
    return total;
}

/* A queue whose head is paged is over its limit until that has been loaded and dropped. */
static uint64_t queue_ready_count(const struct queue *queue)
{
    uint64_t ready = queue->backlog.ready + queue->intake.count;
    return queue->settings->overflow < WARREN_OVERFLOW_REJECT_PUBLISH
               ? MIN_OF(ready, queue->settings->max_length)
               : ready;
}

void warren__queue_inspect(struct queue *queue, bool counts_as_use, warren_queue_report *report,
                           struct follow_up *after)
{
    warren__queue_lock(queue);
    if (counts_as_use && queue->settings->expires_ms != NEVER) {
        queue->last_used_ms = warren__start_ms(queue->services->timers);
    }
    queue->leaving_waits = false;
    warren__queue_advance(queue, after);
    report->ready = queue_ready_count(queue);
    report->ready_bytes = queue->backlog.ready_bytes;
    report->delayed = queue->backlog.waiting;
    report->held_dead_letters = warren__held_count(queue);
    report->delivery_limit = queue->settings->delivery_limit;
    report->paged = queue->backlog.paged;
    report->consumers = queue->consumer_count;
    report->counters = queue->counters ? *queue->counters : (warren_counters){0};
    report->unacknowledged = counts_as_use ? 0 : holders_total(queue, &report->counters).unsettled;
    warren__queue_unlock(queue);
}

static bool queue_has_backlog(const struct queue *queue)
{
    return queue->backlog.ready || queue->backlog.waiting || queue->intake.count ||
           warren__held_count(queue);
}

/* A retry reaches the inbox before its delivery retires, so the inbox is looked at last. */
bool warren__queue_holds_nothing(struct queue *queue, uint64_t *out_set_aside)
{
    warren__queue_lock(queue);
    struct in_flight in_flight = holders_total(queue, &(warren_counters){0});
    warren__lock(&queue->tail);
    bool empty = !in_flight.unsettled && !in_flight.set_aside && !queue_has_backlog(queue) &&
                 !queue->backlog.leaving_count && !queue->inbox.count;
    warren__unlock(&queue->tail);
    warren__queue_unlock(queue);
    *out_set_aside = in_flight.set_aside;
    return empty;
}

/* Requeued messages lie among delivered ones, and are removed one by one as they are discarded. */
static void lane_unstore(struct queue *queue, const struct lane *lane)
{
    const struct block *last = warren__block_at(lane->blocks.previous);
    struct run run = {.queue = queue->id,
                      .lane = lane->number,
                      .first =
                          lane->number == LANE_WAITING
                              ? 0
                              : warren__block_first_sequence(warren__block_at(lane->blocks.next)),
                      .last = warren__block_last_sequence(last)};
    for (size_t at = last->first; at < last->end; at++) {
        run.last = MAX_OF(run.last, last->entries[at].sequence);
    }
    warren__journal_remove_run(queue->services->journal, &run);
}

static struct emptied queue_empty(struct queue *queue, warren_reason reason)
{
    struct backlog *backlog = &queue->backlog;
    struct emptied emptied = {queue_ready_count(queue),
                              backlog->ready + backlog->waiting + backlog->held};
    warren__queue_abandon_load(queue);
    warren__backlog_clear(backlog, &queue->discarded);
    queue->discard_reason = reason;
    return emptied;
}

bool warren__queue_purge(struct queue *queue, struct emptied *emptied, struct follow_up *after)
{
    struct backlog *backlog = &queue->backlog;
    *emptied = (struct emptied){0};
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    bool is_stored = (queue->stored || queue->has_paged) && !queue->deleted;
    bool possible = !is_stored || warren__journal_reserve(queue->services->journal,
                                                          queue->traits.max_priority + 3U, 0);
    if (possible && is_stored) {
        LIST_EACH (link, &backlog->lanes) {
            lane_unstore(queue, CONTAINER_OF(link, struct lane, link));
        }
        if (backlog->waiting) {
            lane_unstore(queue, warren__backlog_lane(backlog, LANE_WAITING));
        }
        if (backlog->held) {
            lane_unstore(queue, warren__backlog_lane(backlog, LANE_HELD));
        }
    }
    if (possible && !queue->deleted) {
        *emptied = queue_empty(queue, WARREN_REASON_PURGED);
        warren__queue_advance(queue, after);
    }
    warren__queue_unlock(queue);
    return possible;
}

static unsigned queue_failed_condition(struct queue *queue, unsigned conditions)
{
    if ((conditions & WARREN_IF_EMPTY) &&
        (queue_has_backlog(queue) || queue->backlog.leaving_count > QUEUE_BEHIND_COUNT ||
         queue->leaving_waits ||
         (queue->traits.quorum && holders_total(queue, &(warren_counters){0}).unsettled))) {
        return WARREN_IF_EMPTY;
    }
    if ((conditions & WARREN_IF_UNUSED) && queue->consumer_count) {
        return WARREN_IF_UNUSED;
    }
    return (conditions & QUEUE_IF_ABANDONED) && !warren__queue_is_abandoned(queue)
               ? QUEUE_IF_ABANDONED
               : 0;
}

unsigned warren__queue_retire(struct queue *queue, unsigned conditions, warren_reason reason,
                              struct emptied *emptied, struct follow_up *after)
{

    warren__queue_lock(queue);

    /* With the gate shut, a racing publish is either counted here or finds the queue gone. */
    warren__queue_collect(queue, true);
    warren__queue_dispatch(queue, NEVER, after);
    if (conditions & WARREN_IF_EMPTY) {
        warren__queue_expire(queue, after);
    }
    unsigned failed = queue_failed_condition(queue, conditions);
    if (failed) {
        warren__queue_advance(queue, after);
        warren__queue_unlock(queue);
        return failed;
    }
    queue->deleted = true;
    queue->outlives_deletion = queue->awaits_unstoring = reason != WARREN_REASON_NONE &&
                                                         queue->backlog.leaving_count &&
                                                         (queue->stored || queue->has_paged);
    LIST_EACH (link, &queue->holders) {
        warren__consumer_detach_locked(CONTAINER_OF(link, warren_consumer, holder_link),
                                       WARREN_ERR_CANCELLED, after);
    }
    warren__probation_release(queue);
    *emptied = queue_empty(queue, reason);
    queue->unfinished = queue->leaving_waits = false;
    queue->page_down_to = NEVER;
    if (reason != WARREN_REASON_NONE) {
        warren__queue_maintain_if_needed(queue, after);
    }
    /* An idle channel's routes may keep the queue for ever, where compaction cannot find it. */
    warren__queue_free_inbox(queue);
    warren__backlog_free_spare(&queue->backlog);
    warren__seen_destroy(queue);
    warren__timer_set_locked(queue->services->timers, &queue->timer, NEVER);
    warren__queue_stir(queue);
    warren__queue_unlock(queue);
    return 0;
}

void warren__queue_count_loss(struct queue *queue, bool dropped, warren_reason reason,
                              uint64_t count)
{
    warren__queue_lock(queue);
    if (queue->counters) {
        (dropped ? queue->counters->dropped : queue->counters->dead_lettered)[reason] += count;
    }
    warren__queue_unlock(queue);
}

void warren__queue_dead_letter_route(struct queue *queue, struct dead_letter_route *route)
{
    uint8_t *at = route->text;
    warren__queue_lock(queue);
    route->queue_deleted = queue->deleted;
    route->has_earlier = queue->backlog.leaving_count;
    route->insists = queue->settings->keeps_dead_letters &&
                     queue->settings->dead_letter_exchange.data && !queue->deleted;
    route->has_held = warren__held_count(queue);
    route->exchange = warren__settings_copy_string(&at, queue->settings->dead_letter_exchange);
    route->key = warren__settings_copy_string(&at, queue->settings->dead_letter_key);
    warren__queue_unlock(queue);
}
