/* Loading paged messages back, one run of one queue at a time, on the journal's thread. */
#include "queue/paging.h"

enum {
    READ_AHEAD_MAX_BLOCKS = 32,
    LOAD_KEPT_MS = 1000 /* For the reader to come back for its message. */
};

struct load {
    struct journal_load request;
    struct queue *queue;
    struct block *block; /* Guarded by the head lock. NULL once nobody wants the result. */

    /* The journal's thread only. */
    struct carver carver;
    struct list blocks;
    uint64_t count;
    bool failed;
};

static struct block *load_block_with_room(struct load *load)
{
    if (!warren__list_is_empty(&load->blocks)) {
        struct block *last = warren__block_at(load->blocks.previous);
        if (last->end < last->capacity) {
            return last;
        }
    }
    uint64_t left =
        load->request.run.count > load->count ? load->request.run.count - load->count : 1;
    struct block *block = warren__block_create(load->carver.account,
                                               (size_t)MIN_OF(left, (uint64_t)BLOCK_MAX_ENTRIES));
    if (block) {
        warren__list_append(&load->blocks, &block->link);
    }
    return block;
}

static bool load_on_message(struct journal_load *request, uint64_t sequence,
                            struct standing standing, struct payload payload)
{
    struct load *load = CONTAINER_OF(request, struct load, request);
    if (!warren__message_head_is_valid(payload.head)) {
        return true;
    }
    struct block *block = load_block_with_room(load);
    struct message *message =
        block ? warren__message_restore(&load->carver, payload.head, payload.body) : NULL;
    if (!message) {
        load->failed = true;
        return false;
    }
    unsigned flags = ENTRY_STORED | (standing.redelivered ? ENTRY_REDELIVERED : 0);
    block->entries[block->end++] =
        (struct entry){message, sequence,
                       warren__entry_state(standing.deadline_wall_ms, standing.deliveries, flags)};
    load->count++;
    return true;
}

/* Puts what was read in the place of the paged block. */
static void load_install(struct load *load, struct aftermath *after)
{
    struct queue *queue = load->queue;
    struct backlog *backlog = &queue->backlog;
    struct lane *lane = load->block->lane;
    struct list *place = load->block->link.previous;
    warren__backlog_extract(backlog, load->block);
    warren__block_free(backlog->account, load->block);
    while (!warren__list_is_empty(&load->blocks)) {
        struct block *block = warren__block_at(load->blocks.previous);
        warren__list_remove(&block->link);
        warren__backlog_insert(backlog, lane, place, block);
        warren__list_remove(&block->resident_link);
        warren__list_insert_after(&backlog->resident, &block->resident_link);
        queue->kept_sequence = block->entries[0].sequence;
    }
    queue->kept_until_ms = warren__now_ms(queue->services->timers) + LOAD_KEPT_MS;
    if (load->count < load->request.run.count) {
        struct loose_entry lost = {.entry.sequence = load->request.run.count - load->count,
                                   .reason = WARREN_REASON_CORRUPT};
        warren__queue_depart(queue, lost, after);
    }
}

static void load_on_done(struct journal_load *request, warren_status status)
{
    struct load *load = CONTAINER_OF(request, struct load, request);
    struct queue *queue = load->queue;
    const struct queue_services *services = queue->services;
    struct aftermath after;
    warren__aftermath_init(&after);
    warren__carver_close(&load->carver);
    if (load->failed) {
        status = WARREN_ERR_NO_MEMORY;
    }

    warren__queue_lock(queue);
    if (status == WARREN_OK || !load->block) {
        if (load->block) {
            load_install(load, &after);
        }
        queue->load = NULL;
        warren__queue_expire(queue, &after);
        warren__queue_trim(queue, &after); /* These were over the limit before anyone asked. */
        warren__queue_advance(queue, &after);
        warren__queue_stir(queue);
    } else {
        queue->load = NULL;
        warren__queue_stall(queue);
    }
    LIST_EACH (link, &queue->load_waiters) {
        struct load_waiter *waiter = CONTAINER_OF(link, struct load_waiter, link);
        warren__list_remove(link);
        atomic_store(&waiter->outcome, status);
        if (warren__doorbell_set(&waiter->ledger->bell, waiter->bell_bit)) {
            warren__aftermath_add_bell(&after, waiter->ledger);
        }
    }
    warren__queue_unlock(queue);

    warren__blocks_discard(services->account, &load->blocks);
    warren__free(services->host, load);
    services->finish(services, &after);
    services->make_room(services);
    warren__release(queue->owner);
}

void warren__queue_load(struct queue *queue, struct block *block)
{
    const struct queue_services *services = queue->services;
    if (queue->load || atomic_load(services->stopping)) {
        return;
    }
    struct load *load = warren__allocate(services->host, sizeof *load);
    if (!load) {
        warren__queue_stall(queue);
        return;
    }
    const struct paged_run *run = warren__block_run(block);
    *load = (struct load){.request = {.run = {.queue = queue->id,
                                              .lane = block->lane->number,
                                              .first = run->first,
                                              .last = run->last,
                                              .count = run->count},
                                      .on_message = load_on_message,
                                      .on_done = load_on_done},
                          .queue = queue,
                          .block = block,
                          .carver.account = services->account};
    warren__list_init(&load->blocks);
    warren__retain(queue->owner);
    queue->load = load;
    queue->was_read = true;
    warren__journal_load(services->journal, &load->request);
}

void warren__queue_load_for(warren_consumer *consumer, struct block *block)
{
    struct queue *queue = consumer->queue;
    if (!consumer->in_flight || warren__account_has_room(queue->services->account, 0, true)) {
        warren__queue_load(queue, block);
    } else {
        warren__queue_stall(queue);
    }
}

void warren__queue_load_to_drop(struct queue *queue, struct block *block)
{
    if (warren__journal_health(queue->services->journal) == WARREN_OK ||
        warren__account_has_room(queue->services->account, 0, true)) {
        warren__queue_load(queue, block);
    } else {
        warren__queue_stall(queue);
    }
}

bool warren__queue_is_loading(const struct queue *queue, const struct block *block)
{
    return queue->load && queue->load->block == block;
}

void warren__queue_abandon_load(struct queue *queue)
{
    if (queue->load) {
        queue->load->block = NULL;
    }
}

void warren__queue_read_ahead(struct queue *queue)
{
    const struct backlog *backlog = &queue->backlog;
    if (queue->load || warren__list_is_empty(&backlog->lanes) ||
        !warren__account_has_room(backlog->account, queue->services->run_bytes, false)) {
        return;
    }
    struct list *blocks = &CONTAINER_OF(backlog->lanes.next, struct lane, link)->blocks;
    struct list *link = blocks->next;
    uint64_t ahead_bytes = 0;
    for (int seen = 0;
         seen < READ_AHEAD_MAX_BLOCKS && link != blocks && ahead_bytes < queue->services->run_bytes;
         seen++, link = link->next) {
        struct block *block = warren__block_at(link);
        if (!block->capacity) {
            warren__queue_load(queue, block);
            return;
        }
        /* One message stands for its block. */
        ahead_bytes += warren__message_weight(block->entries[block->first].message) *
                       (size_t)(block->end - block->first);
    }
}

warren_status warren__queue_await_block(struct queue *queue, struct block *block,
                                        struct load_waiter *waiter)
{
    warren__queue_load(queue, block);
    if (!queue->load) {
        return WARREN_ERR_NO_MEMORY;
    }
    warren__list_append(&queue->load_waiters, &waiter->link);
    return WARREN_ERR_WOULD_BLOCK;
}

warren_status warren__queue_await_front(struct queue *queue, struct load_waiter *waiter)
{
    warren__queue_lock(queue);
    struct front front = warren__backlog_front(&queue->backlog);
    warren_status status = front.block && !front.entry
                               ? warren__queue_await_block(queue, front.block, waiter)
                               : WARREN_OK;
    warren__queue_unlock(queue);
    return status;
}

void warren__queue_forget_waiter(struct queue *queue, struct load_waiter *waiter)
{
    warren__queue_lock(queue);
    warren__list_remove(&waiter->link);
    warren__queue_unlock(queue);
}
