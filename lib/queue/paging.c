/* Paging out. Loading back is in loading.c. */
#include "queue/paging.h"

#include "queue/bundle.h"

enum {
    PAGING_STEPS_AT_ONCE = 2048, /* How long the journal's lock and the queue's are held. */
    PAGING_MAX_PASSED = 64,      /* Blocks that cannot be paged, before it gives up. */
    CROWDED_RUN_FACTOR = 16,     /* How much longer than most a run may then be. */
    LAZY_KEPT_RUNS = 3           /* The one being read, the next, and some slack. */
};

struct metadata warren__entry_metadata(const struct entry *entry, bool transient)
{
    uint64_t deadline_ms = warren__entry_deadline(entry);
    return (struct metadata){.deadline_ms = deadline_ms == NO_DEADLINE ? NEVER : deadline_ms,
                             .deliveries = warren__entry_deliveries(entry),
                             .redelivered = entry->state & ENTRY_REDELIVERED,
                             .transient = transient};
}

void warren__queue_unstore(const struct queue *queue, struct place place)
{
    if (!warren__journal_remove(queue->services->journal, place)) {
        atomic_store(queue->services->lost_track, true);
    }
}

void warren__queue_amend(const struct queue *queue, struct place place, uint32_t deliveries)
{
    if (!warren__journal_amend(queue->services->journal, place, deliveries)) {
        atomic_store(queue->services->lost_track, true);
    }
}

/* ---- Runs ---------------------------------------------------------------------------------- */

static uint64_t ms_after(uint64_t later_ms, uint64_t earlier_ms)
{
    return later_ms > earlier_ms ? later_ms - earlier_ms : 0;
}

/*
 * Runs of mixed deadlines or sizes are dearer to read the longer they are, but their records must
 * not fill memory. One that is due is being read, and would have to start again.
 */
static bool paging_must_merge(const struct queue *queue, const struct block *earlier,
                              const struct block *later)
{
    const struct backlog *backlog = &queue->backlog;
    size_t most = atomic_load(&queue->services->account->limit) / 16 / warren__block_size(0);
    return backlog->paged_block_count > most &&
           warren__block_count(earlier) + warren__block_count(later) <=
               CROWDED_RUN_FACTOR * (backlog->paged / backlog->paged_block_count) &&
           MIN_OF(earlier->expiry.key, later->expiry.key) > warren__now_ms(queue->services->timers);
}

/*
 * Joins a block of a lane to the one before it if both are paged, so that a backlog of any length
 * takes little memory. Returns the link of whichever remains.
 */
static struct list *paging_merge(struct queue *queue, struct lane *lane, struct list *link,
                                 bool at_any_cost)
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
    if ((!at_any_cost && !warren__blocks_may_join(earlier, later, queue->services->run_bytes) &&
         !paging_must_merge(queue, earlier, later)) ||
        warren__block_run(earlier)->last < queue->backlog.leaving_end) {
        return link;
    }
    struct position position = warren__block_position(earlier);
    warren__backlog_extract(&queue->backlog, earlier);
    warren__backlog_extract(&queue->backlog, later);
    warren__blocks_join(earlier, later);
    warren__backlog_insert(&queue->backlog, position, earlier);
    warren__block_free(queue->services->account, later);
    return &earlier->link;
}

bool warren__queue_restore_run(struct queue *queue, const struct run *run)
{
    struct account *account = queue->services->account;
    struct lane *lane = warren__backlog_lane(&queue->backlog, run->lane);
    struct block *block =
        lane && warren__queue_prepare(queue) ? warren__block_create(account, run->lane, 0) : NULL;
    if (!block) {
        return false;
    }
    /* Neither the heads' sizes nor the order of the deadlines is known. */
    uint64_t weight = run->body_bytes + 2 * (uint64_t)ENTRY_OVERHEAD_BYTES * run->count;
    block->expiry.key = MIN_OF(run->earliest_ms, NO_DEADLINE);
    *warren__block_run(block) = (struct paged_run){
        .first = run->first,
        .last = run->last,
        .count = run->count,
        .body_bytes = run->body_bytes,
        .weight = weight,
        .heaviest = run->count > 1 ? MIN_OF(weight, queue->services->run_bytes) : weight,
        .latest_ms = NO_DEADLINE,
        .disorder_ms = NO_DEADLINE - block->expiry.key};
    warren__backlog_insert(&queue->backlog, (struct position){BLOCK_IN_LANE, lane->blocks.previous},
                           block);
    paging_merge(queue, lane, &block->link, warren__account_is_tight(account));
    return true;
}

/* Moves a block's entries from `from` on into the run of `paged`, and their messages to storage. */
static void paging_fill_run(struct queue *queue, struct block *block, size_t from,
                            struct block *paged, struct paging *paging)
{
    struct paged_run *run = warren__block_run(paged);
    *run = (struct paged_run){.first = block->entries[from].sequence,
                              .last = block->entries[block->end - 1].sequence,
                              .deliveries = warren__entry_deliveries(&block->entries[from])};
    for (size_t at = from; at < block->end; at++) {
        const struct entry *entry = &block->entries[at];
        uint64_t weight = warren__entry_weight(entry);
        uint64_t deadline_ms = warren__entry_deadline(entry);
        run->only |= UINT64_C(1) << ((entry->sequence - run->first) & 63);
        run->count++;
        run->body_bytes += entry->message->body_size;
        run->weight += weight;
        run->heaviest = MAX_OF(run->heaviest, weight);
        run->disorder_ms = MAX_OF(run->disorder_ms, ms_after(run->latest_ms, deadline_ms));
        run->latest_ms = MAX_OF(run->latest_ms, deadline_ms);
        paged->expiry.key = MIN_OF(paged->expiry.key, deadline_ms);
        paging->freed_bytes += sizeof *entry + warren__message_weight(entry->message) /
                                                   warren__message_references(entry->message);
        if (entry->state & ENTRY_STORED) {
            warren__message_drop(entry->message);
        } else {
            warren__journal_put(queue->services->journal,
                                warren__queue_place(queue, entry, block->lane),
                                warren__entry_metadata(entry, true), entry->message);
        }
    }
    block->end = (uint16_t)from;
    paging->steps -= MIN_OF(paging->steps, (size_t)run->count);
    paging->quota_bytes -= MIN_OF(paging->quota_bytes, run->weight);
    queue->has_paged = true;
}

/* An empty paged block, and room in the journal for all of `block`; or NULL. */
static struct block *paging_prepare(struct queue *queue, const struct block *block)
{
    return warren__journal_reserve(queue->services->journal, block->end, 0)
               ? warren__block_create(queue->services->account, block->lane, 0)
               : NULL;
}

static bool paging_may_go_on(const struct queue *queue, const struct paging *paging)
{
    return paging->steps && paging->quota_bytes && !queue->deleted &&
           warren__journal_health(queue->services->journal) == WARREN_OK;
}

/* ---- What is ready or waiting -------------------------------------------------------------- */

/* Where the run that ends the block begins, at `stop` at the earliest. */
static size_t paging_run_start(const struct queue *queue, const struct block *block, size_t stop,
                               bool names_each)
{
    size_t from = block->end - 1U;
    uint64_t last = block->entries[from].sequence;
    for (uint64_t weight = warren__entry_weight(&block->entries[from]); from > stop; from--) {
        const struct entry *entry = &block->entries[from - 1];
        weight += warren__entry_weight(entry);
        if (weight > queue->services->run_bytes ||
            (names_each && last - entry->sequence >= BLOCK_MAX_ENTRIES)) {
            break;
        }
    }
    return from;
}

/* Pages a block from its end, down to the entry `stop`. False if memory ran out. */
static bool paging_page_block(struct queue *queue, struct block *block, size_t stop,
                              struct paging *paging)
{
    struct backlog *backlog = &queue->backlog;
    struct position position = warren__block_position(block);
    struct lane *lane =
        block->place == BLOCK_IN_LANE ? warren__backlog_lane(backlog, block->lane) : NULL;
    warren__backlog_extract(backlog, block);
    bool has_paged = false;
    while (block->end > stop && paging->quota_bytes) {
        struct block *paged = paging_prepare(queue, block);
        has_paged = paged;
        if (!paged) {
            break;
        }
        paging_fill_run(queue, block, paging_run_start(queue, block, stop, !lane), paged, paging);
        if (lane) {
            warren__block_run(paged)->only = 0;
            warren__backlog_insert(backlog, position, paged);
            paging_merge(queue, lane, paged->link.next, false);
        } else {
            warren__queue_take_back(queue, position, paged);
        }
    }
    if (block->end > block->first) {
        warren__backlog_insert(backlog, position, block);
    } else {
        warren__block_free(backlog->account, block);
        if (lane) {
            paging_merge(queue, lane, position.after->next, false);
        }
    }
    return has_paged;
}

/* Pages one block, from among those needed last. False if there is none, or no memory. */
static bool paging_step(struct queue *queue, struct paging *paging)
{
    struct list *resident = &queue->backlog.resident_blocks;
    struct list *link = resident->previous;
    for (int passed = 0; link != resident && passed < PAGING_MAX_PASSED;
         passed++, link = link->previous) {
        struct block *block = CONTAINER_OF(link, struct block, kind_link);
        size_t stop = block->first;
        stop +=
            block->entries[stop].sequence == queue->kept_sequence && block->lane != LANE_WAITING;
        bool may_have_gaps = false;
        for (size_t at = stop; at < block->end && block->place == BLOCK_IN_LANE; at++) {
            may_have_gaps |= block->entries[at].sequence < queue->backlog.leaving_end;
        }
        if (stop < block->end && !may_have_gaps) {
            return paging_page_block(queue, block, stop, paging);
        }
    }
    return false;
}

void warren__queue_page_out(struct queue *queue, uint64_t resident_bytes, struct paging *paging)
{
    if (queue->kept_until_ns <= warren__real_ns()) {
        queue->kept_sequence = NEVER;
    }
    while (queue->backlog.resident_bytes > resident_bytes && paging_may_go_on(queue, paging) &&
           paging_step(queue, paging)) {
    }
}

void warren__queue_check_lazy(struct queue *queue)
{
    const struct queue_services *services = queue->services;
    bool is_read = queue->was_read || !warren__list_is_empty(&queue->holders);
    uint64_t kept = is_read ? LAZY_KEPT_RUNS * (uint64_t)services->run_bytes : 0;
    if (queue->backlog.resident_bytes > queue->unpaged_bytes + 2 * kept + services->run_bytes / 4) {
        queue->page_down_to = kept;
    }
    queue->unpaged_bytes = MIN_OF(queue->unpaged_bytes, queue->backlog.resident_bytes);
}

size_t warren__queue_page_lazily(struct queue *queue)
{
    struct paging paging = {.steps = PAGING_STEPS_AT_ONCE, .quota_bytes = NEVER};
    warren__queue_lock(queue);
    uint64_t kept = queue->page_down_to;
    warren__queue_page_out(queue, kept, &paging);
    if (paging.steps && kept != NEVER) {
        queue->page_down_to = NEVER;
        queue->unpaged_bytes =
            queue->backlog.resident_bytes - MIN_OF(queue->backlog.resident_bytes, kept);
    }
    warren__queue_unlock(queue);
    return PAGING_STEPS_AT_ONCE - paging.steps;
}

/* ---- What is unsettled --------------------------------------------------------------------- */

void warren__consumer_page_out(warren_consumer *consumer, struct paging *paging)
{
    struct queue *queue = consumer->queue;
    while (!warren__list_is_empty(&consumer->bundles) && paging_may_go_on(queue, paging)) {
        struct block *block = warren__block_at(consumer->bundles.next);
        struct block *paged = paging_prepare(queue, block);
        if (!paged) {
            return;
        }
        paging_fill_run(queue, block, block->first, paged, paging);
        consumer->freed_bytes += warren__block_run(paged)->weight;
        warren_delivery *bundle = block->delivery;
        warren__bundle_replace_block(bundle, paged);
        warren__bundle_fold(bundle, queue->services->run_bytes);
    }
}
