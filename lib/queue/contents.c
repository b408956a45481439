/* Counting, peeking at and emptying a queue. */
#include "queue/consumer.h"
#include "queue/paging.h"
#include "queue/seen.h"

/* Adds what the queue's consumers have done to `counters`, and returns what they have to settle. */
static uint64_t holders_total(struct queue *queue, warren_counters *counters)
{
    uint64_t in_flight = 0;
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, holder_link);
        warren__lock(&consumer->ledger->lock);
        in_flight += consumer->options.auto_ack ? 0 : consumer->in_flight;
        warren__tally_add(counters, &consumer->tally);
        warren__unlock(&consumer->ledger->lock);
    }
    return in_flight;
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
                           struct aftermath *after)
{
    warren__queue_lock(queue);
    if (counts_as_use && queue->settings->expires_ms != NEVER) {
        queue->last_used_ms = warren__start_ms(queue->services->timers);
    }
    warren__queue_advance(queue, after);
    report->ready = queue_ready_count(queue);
    report->ready_bytes = queue->backlog.ready_bytes;
    report->delayed = queue->backlog.waiting;
    report->paged = queue->backlog.paged;
    report->consumers = queue->consumer_count;
    report->counters = queue->counters ? *queue->counters : (warren_counters){0};
    report->unacknowledged = counts_as_use ? 0 : holders_total(queue, &report->counters);
    warren__queue_unlock(queue);
}

/* A retry reaches the inbox before its delivery retires, so the inbox is looked at last. */
bool warren__queue_holds_nothing(struct queue *queue)
{
    warren__queue_lock(queue);
    bool empty = !holders_total(queue, &(warren_counters){0}) && !queue->backlog.ready &&
                 !queue->backlog.waiting && !queue->intake.count && !queue->leaving.size &&
                 !atomic_load(&queue->stirred);
    warren__queue_unlock(queue);
    return empty;
}

static void lane_empty(struct queue *queue, struct lane *lane, struct journal *journal,
                       struct remains *remains)
{
    struct run run = {.queue = queue->id, .lane = lane->number, .first = UINT64_MAX};
    LIST_EACH (link, &lane->blocks) {
        struct block *block = warren__block_at(link);
        warren__backlog_extract(&queue->backlog, block);
        run.first = MIN_OF(run.first, block->capacity ? block->entries[block->first].sequence
                                                      : warren__block_run(block)->first);
        run.last = block->capacity ? block->entries[block->end - 1].sequence
                                   : warren__block_run(block)->last;
        warren__list_append(&remains->blocks, link);
    }
    if (journal) {
        warren__journal_remove_run(journal, &run);
    }
}

/* The requeued messages have been put in `remains` already. */
static void queue_empty(struct queue *queue, struct journal *journal, struct remains *remains)
{
    struct backlog *backlog = &queue->backlog;
    remains->ready = queue_ready_count(queue);
    warren__queue_abandon_load(queue);
    while (!warren__list_is_empty(&backlog->lanes)) {
        lane_empty(queue, CONTAINER_OF(backlog->lanes.next, struct lane, link), journal, remains);
    }
    if (backlog->waiting) {
        lane_empty(queue, warren__backlog_lane(backlog, LANE_WAITING), journal, remains);
    }
    const struct loose_entry *returned = (void *)remains->returned.data;
    for (size_t at = 0; journal && at < warren__loose_count(&remains->returned); at++) {
        warren__journal_remove(journal,
                               warren__queue_place(queue, &returned[at].entry, returned[at].lane));
    }
    backlog->returned.size = 0;
    backlog->returned_earliest_ms = NO_DEADLINE;
    backlog->ready = backlog->ready_bytes = 0;
}

static void remains_init(struct remains *remains)
{
    *remains = (struct remains){0};
    warren__list_init(&remains->blocks);
}

bool warren__queue_purge(struct queue *queue, struct remains *remains, struct aftermath *after)
{
    remains_init(remains);
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    const struct buffer *returned = &queue->backlog.returned;
    struct journal *journal = queue->stored || queue->has_paged ? queue->services->journal : NULL;
    size_t changes = queue->traits.max_priority + 2U + warren__loose_count(returned);
    bool possible =
        (!journal || queue->deleted || warren__journal_reserve(journal, changes, 0)) &&
        (!returned->size || warren__buffer_append(queue->services->host, &remains->returned,
                                                  returned->data, returned->size));
    if (possible) {
        queue_empty(queue, journal, remains);
        warren__queue_advance(queue, after);
    }
    warren__queue_unlock(queue);
    return possible;
}

static unsigned queue_failed_condition(const struct queue *queue, unsigned conditions)
{
    if ((conditions & WARREN_IF_EMPTY) &&
        (queue->backlog.ready || queue->backlog.waiting || queue->stalled)) {
        return WARREN_IF_EMPTY;
    }
    if ((conditions & WARREN_IF_UNUSED) && queue->consumer_count) {
        return WARREN_IF_UNUSED;
    }
    return (conditions & QUEUE_IF_ABANDONED) && !warren__queue_is_abandoned(queue)
               ? QUEUE_IF_ABANDONED
               : 0;
}

unsigned warren__queue_retire(struct queue *queue, unsigned conditions, struct remains *remains,
                              struct aftermath *after)
{
    remains_init(remains);
    warren__queue_lock(queue);
    PREFETCH(queue->counters);
    PREFETCH(queue->backlog.spare.next);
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
    LIST_EACH (link, &queue->holders) {
        warren__consumer_detach_locked(CONTAINER_OF(link, warren_consumer, holder_link),
                                       WARREN_ERR_CANCELLED, after);
    }
    remains->returned = queue->backlog.returned;
    queue->backlog.returned = (struct buffer){0};
    queue_empty(queue, NULL, remains);
    /* An idle channel's routes may keep the queue for ever, where compaction cannot find it. */
    warren__queue_free_inbox(queue);
    warren__backlog_free_spare(&queue->backlog);
    warren__seen_destroy(queue);
    warren__timer_set(queue->services->timers, &queue->timer, NEVER);
    warren__queue_stir(queue);
    warren__queue_unlock(queue);
    return 0;
}

struct peek {
    const warren_host *host;
    struct buffer *entries;
    size_t limit;
    unsigned lane; /* With `sequence`, the first place that has not been seen. */
    uint64_t sequence;
    const struct loose_entry *returned;
    size_t returned_left;
};

static bool peek_has_seen(const struct peek *peek, unsigned lane, uint64_t sequence)
{
    return lane != peek->lane ? lane > peek->lane : sequence < peek->sequence;
}

static bool peek_wants_more(const struct peek *peek)
{
    return warren__loose_count(peek->entries) < peek->limit && !peek->entries->failed;
}

static void peek_add(struct peek *peek, const struct entry *entry, unsigned lane)
{
    struct loose_entry loose = {.entry = *entry, .lane = (uint16_t)lane};
    if (peek_wants_more(peek) && !peek_has_seen(peek, lane, entry->sequence) &&
        warren__buffer_append(peek->host, peek->entries, &loose, sizeof loose)) {
        warren__message_retain(entry->message);
    }
}

static void peek_returned_down_to(struct peek *peek, unsigned lane)
{
    for (; peek->returned_left && peek->returned->lane >= lane;
         peek->returned++, peek->returned_left--) {
        peek_add(peek, &peek->returned->entry, peek->returned->lane);
    }
}

/* Returns the paged block that it stopped at, if any. */
static struct block *peek_lanes(struct peek *peek, struct backlog *backlog)
{
    LIST_EACH (lane_link, &backlog->lanes) {
        struct lane *lane = CONTAINER_OF(lane_link, struct lane, link);
        peek_returned_down_to(peek, lane->number);
        LIST_EACH (link, &lane->blocks) {
            struct block *block = warren__block_at(link);
            if (!peek_wants_more(peek)) {
                return NULL;
            }
            if (!block->capacity &&
                !peek_has_seen(peek, lane->number, warren__block_run(block)->last)) {
                return block;
            }
            for (size_t at = block->first; at < block->end; at++) {
                peek_add(peek, &block->entries[at], lane->number);
            }
        }
    }
    peek_returned_down_to(peek, 0);
    return NULL;
}

warren_status warren__queue_peek(struct queue *queue, size_t limit, struct buffer *entries,
                                 struct load_waiter *waiter, struct aftermath *after)
{
    struct peek peek = {queue->services->host, entries, limit, LANE_WAITING, 0, NULL, 0};
    if (entries->size) {
        const struct loose_entry *last = (void *)(entries->data + entries->size - sizeof *last);
        peek.lane = last->lane;
        peek.sequence = last->entry.sequence + 1;
    }
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    warren__returned_sort(&queue->backlog);
    peek.returned = (void *)queue->backlog.returned.data;
    peek.returned_left = warren__loose_count(&queue->backlog.returned);
    struct block *paged = peek_lanes(&peek, &queue->backlog);
    warren_status status = entries->failed ? WARREN_ERR_NO_MEMORY : WARREN_OK;
    if (paged) {
        status = warren__queue_await_block(queue, paged, waiter);
    }
    warren__queue_unlock(queue);
    return status;
}
