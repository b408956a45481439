/* Paging out. Loading back is in loading.c. */
#include "queue/paging.h"

enum {
    PAGING_BLOCKS_AT_ONCE = 32, /* How long the journal's lock and the queue's are held. */
    LAZY_KEPT_RUNS = 3,         /* The one being read, the next, and some slack. */

    /* On its way to storage a small message takes several times its size, outside the bound. So a
     * queue that turns lazy with a backlog pages a slice at a time, as storage keeps up. */
    LAZY_SLICE_BYTES = 2 << 20
};

struct standing warren__entry_standing(const struct entry *entry, bool transient)
{
    uint64_t deadline_ms = warren__entry_deadline(entry);
    return (struct standing){.deadline_wall_ms = deadline_ms == NO_DEADLINE ? NEVER : deadline_ms,
                             .deliveries = warren__entry_deliveries(entry),
                             .redelivered = entry->state & ENTRY_REDELIVERED,
                             .transient = transient};
}

bool warren__queue_restore_run(struct queue *queue, const struct run *run)
{
    struct lane *lane = warren__backlog_lane(&queue->backlog, run->lane);
    struct block *block = lane && warren__queue_ensure_counters(queue)
                              ? warren__block_create(queue->services->account, 0)
                              : NULL;
    if (!block) {
        return false;
    }
    *warren__block_run(block) = (struct paged_run){.first = run->first,
                                                   .last = run->last,
                                                   .count = run->count,
                                                   .body_bytes = run->body_bytes,
                                                   .weight = queue->services->run_bytes};
    block->expiry.key = MIN_OF(run->earliest_wall_ms, NO_DEADLINE);
    warren__backlog_insert(&queue->backlog, lane, lane->blocks.previous, block);
    return true;
}

static void paging_request(struct queue *queue, uint64_t resident_bytes, struct aftermath *after)
{
    queue->page_down_to = MIN_OF(queue->page_down_to, resident_bytes);
    warren__queue_needs_tending(queue, after);
}

uint64_t warren__queue_page_down(struct queue *queue, uint64_t resident_bytes,
                                 struct aftermath *after)
{
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    uint64_t resident = warren__backlog_resident_bytes(&queue->backlog);
    if (resident > resident_bytes) {
        paging_request(queue, resident_bytes, after);
    }
    warren__queue_unlock(queue);
    return resident;
}

bool warren__queue_check_lazy(struct queue *queue, struct aftermath *after)
{
    uint64_t run_bytes = queue->services->run_bytes;
    bool is_read = queue->was_read || !warren__list_is_empty(&queue->holders);
    uint64_t kept = is_read ? LAZY_KEPT_RUNS * run_bytes : 0;
    uint64_t most = 2 * kept + run_bytes / 4;
    uint64_t resident = warren__backlog_resident_bytes(&queue->backlog);
    if (resident <= most + LAZY_SLICE_BYTES) {
        if (resident > most) {
            paging_request(queue, kept, after);
        }
        return false;
    }
    struct journal *journal = queue->services->journal;
    if (!warren__journal_congestion(journal)) {
        paging_request(queue, resident - LAZY_SLICE_BYTES, after);
    }
    bool only_unfit_remain =
        queue->next_rejoin_ns && warren__list_is_empty(&queue->backlog.resident);
    return !only_unfit_remain && warren__journal_health(journal) == WARREN_OK;
}

/*
 * Joins a paged block to the paged one before it, and returns the link of whichever remains. Runs
 * whose deadlines overlap stay small, because each deadline will load a whole run.
 */
static struct list *paging_merge(struct queue *queue, struct lane *lane, struct list *link)
{
    if (link == &lane->blocks || link->previous == &lane->blocks) {
        return link;
    }
    struct block *earlier = warren__block_at(link->previous);
    struct block *later = warren__block_at(link);
    if (earlier->capacity || later->capacity || warren__queue_is_loading(queue, earlier) ||
        warren__queue_is_loading(queue, later)) {
        return link;
    }
    struct paged_run *run = warren__block_run(earlier);
    const struct paged_run *rest = warren__block_run(later);
    if (run->weight + rest->weight > queue->services->run_bytes ||
        run->latest_ms > later->expiry.key) {
        return link;
    }
    struct list *place = earlier->link.previous;
    warren__backlog_extract(&queue->backlog, earlier);
    warren__backlog_extract(&queue->backlog, later);
    run->last = rest->last;
    run->count += rest->count;
    run->body_bytes += rest->body_bytes;
    run->weight += rest->weight;
    run->latest_ms = MAX_OF(run->latest_ms, rest->latest_ms);
    earlier->expiry.key = MIN_OF(earlier->expiry.key, later->expiry.key);
    warren__backlog_insert(&queue->backlog, lane, place, earlier);
    warren__block_free(queue->services->account, later);
    return &earlier->link;
}

/* Moves entries off the end of `block` into the run of `paged`, and their messages to storage. */
static void paging_fill_run(struct queue *queue, struct block *block, size_t stop,
                            struct block *paged, struct buffer *spent)
{
    struct paged_run *run = warren__block_run(paged);
    size_t end = block->end;
    *run = (struct paged_run){.last = block->entries[end - 1].sequence};
    for (; block->end > stop; block->end--) {
        const struct entry *entry = &block->entries[block->end - 1];
        uint64_t weight = warren__message_weight(entry->message) + ENTRY_OVERHEAD_BYTES;
        uint64_t deadline_ms = warren__entry_deadline(entry);
        if (run->count && run->weight + weight > queue->services->run_bytes) {
            break;
        }
        run->first = entry->sequence;
        run->count++;
        run->body_bytes += entry->message->body_size;
        run->weight += weight;
        if (deadline_ms != NO_DEADLINE) {
            run->latest_ms = MAX_OF(run->latest_ms, deadline_ms);
            paged->expiry.key = MIN_OF(paged->expiry.key, deadline_ms);
        }
    }
    for (size_t at = block->end; at < end; at++) {
        const struct entry *entry = &block->entries[at];
        if (entry->state & ENTRY_STORED) {
            struct loose_entry loose = {.entry = *entry};
            warren__buffer_append(queue->services->host, spent, &loose, sizeof loose);
        } else {
            warren__journal_put(queue->services->journal,
                                warren__queue_place(queue, entry, block->lane->number),
                                warren__entry_standing(entry, true), entry->message);
        }
    }
}

/* Pages a block from its end, down to the entry `stop`. False if memory ran out. */
static bool paging_page_block(struct queue *queue, struct block *block, size_t stop,
                              struct buffer *spent)
{
    const struct queue_services *services = queue->services;
    if (!warren__journal_reserve(services->journal, block->end, 0) ||
        !warren__buffer_reserve(services->host, spent, block->end * sizeof(struct loose_entry))) {
        return false;
    }
    struct lane *lane = block->lane;
    struct list *place = block->link.previous;
    warren__backlog_extract(&queue->backlog, block);
    queue->has_paged = true;
    while (block->end > stop) {
        struct block *paged = warren__block_create(services->account, 0);
        if (!paged) {
            break;
        }
        paging_fill_run(queue, block, stop, paged, spent);
        warren__backlog_insert(&queue->backlog, lane, place, paged);
        paging_merge(queue, lane, paged->link.next);
    }
    bool complete = block->end == stop;
    if (block->end > block->first) {
        warren__backlog_insert(&queue->backlog, lane, place, block);
    } else {
        warren__block_free(services->account, block);
        paging_merge(queue, lane, place->next);
    }
    return complete;
}

static void paging_raise_floors(const warren_consumer *consumer, uint64_t *floors)
{
    LIST_EACH (link, &consumer->ledger->deliveries) {
        const warren_delivery *delivery = CONTAINER_OF(link, warren_delivery, link);
        if (delivery->stage != DELIVERY_RETIRED && delivery->consumer == consumer) {
            floors[delivery->lane] = MAX_OF(floors[delivery->lane], delivery->entry.sequence + 1);
        }
    }
}

/* Makes requeued messages fit to page, but for any that an outstanding delivery comes after. */
static bool paging_rejoin(struct queue *queue)
{
    size_t size = queue->backlog.returned.size;
    if (!size || warren__real_ns() < queue->next_rejoin_ns) {
        return false;
    }
    uint64_t floors[LANE_WAITING] = {0};
    LIST_EACH (link, &queue->holders) {
        const warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, holder_link);
        warren__lock(&consumer->ledger->lock);
        if (consumer->in_flight) {
            paging_raise_floors(consumer, floors);
        }
        warren__unlock(&consumer->ledger->lock);
    }
    warren__returned_rejoin(&queue->backlog, floors);
    queue->next_rejoin_ns =
        queue->backlog.returned.size ? warren__deadline_after(QUEUE_RETRY_MS) : 0;
    return queue->backlog.returned.size < size;
}

/* Pages one block, from among those needed last. False if there is none, or no memory. */
static bool paging_step(struct queue *queue, struct buffer *spent)
{
    struct list *resident = &queue->backlog.resident;
    for (struct list *link = resident->previous; link != resident; link = link->previous) {
        struct block *block = CONTAINER_OF(link, struct block, resident_link);
        size_t stop = block->first;
        stop += block->entries[stop].sequence == queue->kept_sequence;
        if (stop < block->end) {
            return paging_page_block(queue, block, stop, spent);
        }
    }
    return paging_rejoin(queue);
}

void warren__queue_page_out(struct queue *queue)
{
    struct journal *journal = queue->services->journal;
    struct buffer spent = {0};
    warren__journal_begin(journal);
    warren__queue_lock(queue);
    if (queue->kept_until_ms <= warren__now_ms(queue->services->timers)) {
        queue->kept_sequence = NEVER;
    }
    for (int step = 0; step < PAGING_BLOCKS_AT_ONCE && !queue->leaving.size; step++) {
        if (warren__backlog_resident_bytes(&queue->backlog) <= queue->page_down_to ||
            warren__journal_health(journal) != WARREN_OK || !paging_step(queue, &spent)) {
            queue->page_down_to = NEVER;
            break;
        }
    }
    warren__queue_unlock(queue);
    warren__journal_commit(journal, true); /* The sync is what frees the memory. */
    warren__loose_discard(queue->services->host, &spent);
}
