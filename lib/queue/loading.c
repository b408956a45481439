/* Loading paged messages back, part of one run of one queue at a time, on the journal's threads. */
#include "queue/paging.h"

enum {
    READ_AHEAD_MAX_BLOCKS = 32,
    LOAD_KEPT_MS = 100 /* For the reader to come back for its message. */
};

struct load {
    struct journal_load request;
    struct queue *queue;
    struct block *block; /* Guarded by the head lock. NULL once nobody wants the result. */
    size_t reserved_bytes;
    size_t wanted_bytes;

    /* The journal's thread only. */
    struct carver carver;
    struct list blocks;
    struct amount amount;
    uint64_t latest_ms;
    uint64_t next_sequence; /* If it has stopped short, where the rest begins; or else 0. */
    bool failed;
};

static struct block *load_block_with_room(struct load *load, uint64_t weight)
{
    if (!warren__list_is_empty(&load->blocks)) {
        struct block *last = warren__block_at(load->blocks.previous);
        if (last->end < last->capacity) {
            return last;
        }
    }
    uint64_t left = load->request.run.count - MIN_OF(load->request.run.count, load->amount.count);
    left = MIN_OF(left, (load->wanted_bytes - load->amount.resident_bytes) / weight + 1);
    struct block *block =
        warren__block_create(load->carver.account, load->request.run.lane,
                             (size_t)MIN_OF(MAX_OF(left, 1), (uint64_t)BLOCK_MAX_ENTRIES));
    if (block) {
        warren__list_append(&load->blocks, &block->link);
    }
    return block;
}

static bool load_on_message(struct journal_load *request, uint64_t sequence,
                            struct metadata metadata, struct payload payload)
{
    struct load *load = CONTAINER_OF(request, struct load, request);
    if (!warren__message_head_is_valid(payload.head)) {
        return true;
    }
    uint64_t weight = (uint64_t)payload.head.size + payload.body.size + ENTRY_OVERHEAD_BYTES;
    struct block *block = load_block_with_room(load, weight);
    struct message *message = block ? payload.message : NULL;
    if (message) {
        warren__message_retain(message);
    } else if (block) {
        message = warren__message_restore(&load->carver, payload.head, payload.body);
    }
    if (!message) {
        load->failed = true;
        return false;
    }
    unsigned flags = ENTRY_STORED | (metadata.redelivered ? ENTRY_REDELIVERED : 0);
    struct entry *entry = &block->entries[block->end++];
    *entry = (struct entry){message, sequence,
                            warren__entry_state(metadata.deadline_ms, metadata.deliveries, flags)};
    load->amount.count++;
    load->amount.body_bytes += payload.body.size;
    load->amount.resident_bytes += weight;
    load->latest_ms = MAX_OF(load->latest_ms, warren__entry_deadline(entry));
    if (load->amount.resident_bytes < load->wanted_bytes) {
        return true;
    }
    bool has_more = sequence < request->run.last && load->amount.count < request->run.count;
    load->next_sequence = has_more ? sequence + 1 : 0;
    return false;
}

/* Makes a paged block stand for what a load did not reach. */
static void load_keep_rest(const struct load *load, struct block *block)
{
    struct paged_run *run = warren__block_run(block);
    run->count -= load->amount.count;
    run->body_bytes -= MIN_OF(run->body_bytes, load->amount.body_bytes);
    run->weight -= MIN_OF(run->weight, load->amount.resident_bytes);
    run->weight = MAX_OF(run->weight, run->body_bytes + run->count * ENTRY_OVERHEAD_BYTES);
    if (run->only) {
        warren__run_narrow(run, run->only & ~warren__bits_below(load->next_sequence - run->first));
    } else {
        run->first = load->next_sequence;
    }
    block->expiry.key =
        MAX_OF(block->expiry.key, load->latest_ms - MIN_OF(load->latest_ms, run->disorder_ms));
}

/* Puts what was read in the place of the paged block. */
static void load_install(struct load *load)
{
    struct queue *queue = load->queue;
    struct backlog *backlog = &queue->backlog;
    struct position position = warren__block_position(load->block);
    uint8_t reason = load->block->reason;
    warren__backlog_extract(backlog, load->block);
    if (load->next_sequence) {
        load_keep_rest(load, load->block);
        warren__backlog_insert(backlog, position, load->block);
    } else {
        warren__block_free(backlog->account, load->block);
        queue->corrupt_count +=
            load->request.run.count - MIN_OF(load->request.run.count, load->amount.count);
    }
    while (!warren__list_is_empty(&load->blocks)) {
        struct block *block = warren__block_at(load->blocks.previous);
        warren__list_remove(&block->link);
        block->reason = reason;
        queue->kept_sequence = block->entries[0].sequence;
        warren__backlog_insert(backlog, position, block);
        if (position.place != BLOCK_LEAVING) {
            warren__list_remove(&block->kind_link);
            warren__list_insert_after(&backlog->resident_blocks, &block->kind_link);
        }
    }
    queue->kept_until_ns = warren__deadline_after(LOAD_KEPT_MS);
    atomic_fetch_sub(&queue->gone_bytes, load->amount.resident_bytes);
}

static void load_on_done(struct journal_load *request, warren_status status)
{
    struct load *load = CONTAINER_OF(request, struct load, request);
    struct queue *queue = load->queue;
    const struct queue_services *services = queue->services;
    struct follow_up after;
    warren__follow_up_init(&after);
    warren__carver_close(&load->carver);
    warren__account_discharge(services->account, load->reserved_bytes);
    if (load->failed) {
        status = WARREN_ERR_NO_MEMORY;
    }

    warren__queue_lock(queue);
    queue->load = NULL;
    queue->load_status = status;
    if (status == WARREN_OK || !load->block) {
        if (load->block) {
            load_install(load);
        }
        queue->retry_ms = 1;
        queue->wants_room |= warren__account_is_tight(services->account);
        warren__queue_expire(queue, &after);
        warren__queue_trim(queue, &after); /* These were over the limit before anyone asked. */
        warren__queue_advance(queue, &after);
        warren__queue_stir(queue);
    } else {
        warren__queue_stall(queue);
    }
    if (queue->deleted) {
        warren__queue_maintain_if_needed(queue, &after);
    }
    LIST_EACH (link, &queue->load_waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        warren__list_remove(link);
        atomic_store(&waiter->outcome, status);
        if (warren__doorbell_set(waiter->bell, waiter->bit)) {
            warren__follow_up_add_bell(&after, CONTAINER_OF(waiter->bell, struct ledger, bell));
        }
    }
    warren__queue_unlock(queue);

    warren__blocks_discard(services->account, &load->blocks);
    warren__free(services->host, load);
    services->finish(services, &after);
    warren__release(queue->owner);
}

/* When memory is tight, less is read at a time. */
static size_t load_wanted_bytes(const struct queue *queue)
{
    const struct queue_services *services = queue->services;
    size_t most = warren__account_is_tight(services->account)
                      ? warren__account_share(services->account) / 4 + 1
                      : SIZE_MAX;
    return MIN_OF(services->run_bytes, most);
}

size_t warren__queue_load_size(const struct queue *queue, const struct block *block)
{
    const struct paged_run *run = warren__block_run(block);
    uint64_t usual =
        run->heaviest > queue->services->run_bytes ? run->heaviest : run->weight / run->count;
    return (size_t)MIN_OF(run->weight, load_wanted_bytes(queue) + usual);
}

/* Whether the load is the only way to free at least as much, which no bound may then prevent. */
static bool load_frees_more(const struct queue *queue, const struct block *block,
                            struct demand demand)
{
    const struct backlog *backlog = &queue->backlog;
    if (block->place == BLOCK_LEAVING) {
        return backlog->leaving_bytes >= demand.size;
    }
    uint64_t record_bytes = backlog->paged_block_count * (uint64_t)warren__block_size(0);
    return !demand.held && record_bytes >= demand.size &&
           backlog->resident_bytes - record_bytes <= record_bytes / 16;
}

bool warren__queue_load(struct queue *queue, struct block *block, struct demand demand)
{
    const struct queue_services *services = queue->services;
    if (queue->load || (queue->deleted && block->place != BLOCK_LEAVING) ||
        atomic_load(services->stopping)) {
        return true;
    }
    demand.size = warren__queue_load_size(queue, block);
    size_t wanted_bytes = load_wanted_bytes(queue);
    if (!warren__account_reserve(services->account, demand)) {
        if (!load_frees_more(queue, block, demand)) {
            return false;
        }
        warren__account_charge(services->account, demand.size);
    }
    struct load *load = warren__allocate(services->host, sizeof *load);
    if (!load) {
        warren__account_discharge(services->account, demand.size);
        queue->load_status = WARREN_ERR_NO_MEMORY;
        warren__queue_stall(queue);
        return true;
    }
    const struct paged_run *run = warren__block_run(block);
    *load = (struct load){.request = {.run = {.queue = queue->id,
                                              .lane = block->lane,
                                              .first = run->first,
                                              .last = run->last,
                                              .count = run->count},
                                      .only = run->only,
                                      .carver = &load->carver,
                                      .on_message = load_on_message,
                                      .on_done = load_on_done},
                          .queue = queue,
                          .block = block,
                          .reserved_bytes = demand.size,
                          .wanted_bytes = wanted_bytes,
                          .carver.account = services->account};
    warren__list_init(&load->blocks);
    warren__retain(queue->owner);
    queue->load = load;
    queue->was_read = true;
    warren__journal_load(services->journal, &load->request);
    return true;
}

/* Paged messages that are leaving have only their records in memory, which must not stop them. */
void warren__queue_load_to_drop(struct queue *queue, struct block *block, struct follow_up *after)
{
    /* Any other waits for those, and its refusal would keep them from being tried. */
    struct list *leaving = &queue->backlog.leaving;
    if (!warren__list_is_empty(leaving) && !warren__block_at(leaving->next)->capacity &&
        !queue->leaving_waits) {
        block = warren__block_at(leaving->next);
    }
    size_t held = block->place == BLOCK_LEAVING ? 0 : (size_t)queue->backlog.leaving_bytes;
    if (!queue->stalled && !warren__queue_load(queue, block, (struct demand){.held = held})) {
        warren__queue_stall(queue);
        warren__queue_want_room(queue, after);
    }
}

bool warren__queue_is_loading(const struct queue *queue, const struct block *block)
{
    return queue->load && queue->load->block == block;
}

void warren__queue_abandon_load(struct queue *queue)
{
    struct load *load = queue->load;
    if (load && load->block && load->block->place != BLOCK_LEAVING) {
        load->block = NULL;
    }
}

void warren__queue_read_ahead(struct queue *queue)
{
    const struct backlog *backlog = &queue->backlog;
    if (queue->load || warren__list_is_empty(&backlog->lanes) || backlog->requeued.least) {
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
            /* It can do without, so it asks as one that holds more than any share. */
            warren__queue_load(queue, block, (struct demand){.held = SIZE_MAX});
            return;
        }
        /* One message stands for its block. */
        ahead_bytes +=
            warren__entry_weight(&block->entries[block->first]) * warren__block_count(block);
    }
}

warren_status warren__queue_await_load(struct queue *queue, struct waiter *waiter)
{
    warren__queue_lock(queue);
    warren_status status = queue->load ? WARREN_ERR_WOULD_BLOCK : queue->load_status;
    if (queue->load) {
        warren__list_append(&queue->load_waiters, &waiter->link);
    }
    warren__queue_unlock(queue);
    return status;
}

void warren__queue_forget_waiter(struct queue *queue, struct waiter *waiter)
{
    warren__queue_lock(queue);
    warren__list_remove(&waiter->link);
    warren__queue_unlock(queue);
}
