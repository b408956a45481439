#include "queue/backlog.h"

enum {
    BLOCK_MIN_ENTRIES = 4,
    BLOCK_TIGHT_ENTRIES = 16,
    BACKLOG_SPARE_BLOCKS = 8,
    BACKLOG_VITAL_BLOCKS = 2, /* One to file messages in, and one for them to leave by. */
    RESERVE_FREED_AT_ONCE = 256,
    NEARBY_MIN_CAPACITY = 32,
    CHECKED_MAX_ENTRIES = 128 /* Checking takes time, so it is for short backlogs. */
};

static void lane_init(struct lane *lane, unsigned number)
{
    warren__list_init(&lane->link);
    warren__list_init(&lane->blocks);
    lane->number = (uint16_t)number;
}

void warren__backlog_init(struct backlog *backlog, struct account *account)
{
    *backlog = (struct backlog){.account = account, .compacted = &backlog->resident_blocks};
    warren__list_init(&backlog->lanes);
    warren__list_init(&backlog->spare);
    warren__list_init(&backlog->resident_blocks);
    warren__list_init(&backlog->paged_blocks);
    warren__list_init(&backlog->reserve);
    warren__list_init(&backlog->leaving);
    lane_init(&backlog->plain, 0);
}

/* Comes before any block that was exempt can be freed. */
static void backlog_end_exemption(struct backlog *backlog)
{
    if (UNLIKELY(backlog->exempt_bytes)) {
        warren__account_charge(backlog->account, backlog->exempt_bytes);
        backlog->exempt_bytes = 0;
    }
}

void warren__backlog_destroy(struct backlog *backlog)
{
    backlog_end_exemption(backlog);
    const warren_host *host = backlog->account->memory->host;
    for (size_t at = 0; at < backlog->other_count; at++) {
        warren__free(host, backlog->others[at]);
    }
    warren__free(host, backlog->others);
    warren__blocks_discard(backlog->account, &backlog->spare);
    warren__blocks_discard(backlog->account, &backlog->reserve);
    warren__blocks_discard(backlog->account, &backlog->leaving);
}

struct lane *warren__backlog_lane(struct backlog *backlog, unsigned number)
{
    if (number == 0) {
        return &backlog->plain;
    }
    const warren_host *host = backlog->account->memory->host;
    unsigned place = number == LANE_WAITING ? 0 : number;
    if (place >= backlog->other_count) {
        struct lane **others =
            warren__reallocate(host, backlog->others, (place + 1) * sizeof(struct lane *));
        if (!others) {
            return NULL;
        }
        for (backlog->others = others; backlog->other_count <= place;) {
            others[backlog->other_count++] = NULL;
        }
    }
    struct lane **slot = &backlog->others[place];
    if (!*slot) {
        *slot = warren__allocate(host, sizeof **slot);
        if (*slot) {
            lane_init(*slot, number);
        }
    }
    return *slot;
}

/* ---- Empty blocks -------------------------------------------------------------------------- */

static struct block *blocks_take_first(struct list *blocks)
{
    struct block *block = warren__block_at(blocks->next);
    warren__list_remove(&block->link);
    return block;
}

static void reserve_add(struct backlog *backlog, struct block *block)
{
    warren__list_insert_after(&backlog->reserve, &block->link);
    backlog->reserve_room += block->capacity;
}

static struct block *reserve_take(struct backlog *backlog)
{
    backlog_end_exemption(backlog);
    struct block *block = blocks_take_first(&backlog->reserve);
    backlog->reserve_room -= block->capacity;
    return block;
}

static struct block *spare_take(struct backlog *backlog)
{
    backlog_end_exemption(backlog);
    backlog->spare_count--;
    return blocks_take_first(&backlog->spare);
}

void warren__backlog_recycle(struct backlog *backlog, struct block *block)
{
    unsigned most =
        warren__account_is_tight(backlog->account) ? BACKLOG_VITAL_BLOCKS : BACKLOG_SPARE_BLOCKS;
    if (UNLIKELY(backlog->reserve_room < backlog->reserved) && block->capacity) {
        reserve_add(backlog, block);
    } else if (backlog->spare_count < most && block->capacity) {
        warren__list_insert_after(&backlog->spare, &block->link);
        backlog->spare_count++;
    } else {
        warren__block_free(backlog->account, block);
    }
}

/* An empty block, for about as many entries as are wanted if memory allows. */
static struct block *backlog_new_block(struct backlog *backlog, unsigned lane, size_t wanted)
{
    wanted = MIN_OF(MAX_OF(wanted, (size_t)BLOCK_MIN_ENTRIES), (size_t)BLOCK_MAX_ENTRIES);
    struct block *spare = backlog->spare_count ? spare_take(backlog) : NULL;
    struct block *block = spare && spare->capacity >= wanted
                              ? NULL
                              : warren__block_create(backlog->account, lane, wanted);
    if (!block) {
        return spare ? warren__block_reset(spare, lane) : NULL;
    }
    if (spare && backlog->spare_count < BACKLOG_VITAL_BLOCKS) {
        warren__list_append(&backlog->spare, &spare->link);
        backlog->spare_count++;
    } else {
        warren__block_free(backlog->account, spare);
    }
    return block;
}

/* Blocks double in size, but many queues that grow at once must not overshoot the bound. */
static size_t capacity_after(const struct backlog *backlog, const struct block *full)
{
    size_t doubled = full ? 2 * (size_t)full->capacity : 0;
    return warren__account_is_tight(backlog->account) ? MIN_OF(doubled, (size_t)BLOCK_TIGHT_ENTRIES)
                                                      : doubled;
}

bool warren__backlog_prepare(struct backlog *backlog, unsigned max_priority)
{
    for (unsigned lane = max_priority; lane > 0; lane--) {
        if (!warren__backlog_lane(backlog, lane)) {
            return false;
        }
    }
    for (; backlog->spare_count < BACKLOG_VITAL_BLOCKS; backlog->spare_count++) {
        struct block *block = warren__block_create(backlog->account, 0, BLOCK_MIN_ENTRIES);
        if (!block) {
            return false;
        }
        warren__list_append(&backlog->spare, &block->link);
    }
    while (backlog->reserve_room < 2) {
        struct block *block = warren__block_create(backlog->account, 0, 1);
        if (!block) {
            return false;
        }
        reserve_add(backlog, block);
    }
    return true;
}

void warren__backlog_free_spare(struct backlog *backlog)
{
    while (backlog->spare_count > BACKLOG_VITAL_BLOCKS) {
        warren__block_free(backlog->account, spare_take(backlog));
    }
}

static size_t vital_bytes(const struct list *blocks)
{
    size_t bytes = 0;
    const struct list *link = blocks->next;
    for (int count = 0; count < BACKLOG_VITAL_BLOCKS && link != blocks; count++) {
        bytes += warren__block_size(warren__block_at(link)->capacity);
        link = link->next;
    }
    return bytes;
}

void warren__backlog_exempt_fixed_cost(struct backlog *backlog)
{
    size_t bytes = vital_bytes(&backlog->spare) + vital_bytes(&backlog->reserve) +
                   (backlog->paged_block_count ? warren__block_size(0) : 0);
    if (bytes > backlog->exempt_bytes) {
        warren__account_discharge(backlog->account, bytes - backlog->exempt_bytes);
        backlog->exempt_bytes = (unsigned)bytes;
    }
}

/* It keeps twice what is asked, so that what was requeued without memory can be taken again. */
bool warren__backlog_reserve(struct backlog *backlog, size_t count, bool singly)
{
    size_t needed = backlog->reserved + count;
    while (backlog->reserve_room < 2 * needed) {
        size_t capacity = MIN_OF(2 * needed - backlog->reserve_room, (size_t)BLOCK_MAX_ENTRIES);
        struct block *block = warren__block_create(backlog->account, 0, singly ? 1 : capacity);
        if (!block) {
            break;
        }
        reserve_add(backlog, block);
    }
    if (backlog->reserve_room < needed) {
        return false;
    }
    backlog->reserved = needed;
    return true;
}

void warren__backlog_unreserve(struct backlog *backlog, size_t count)
{
    backlog->reserved -= count;
    for (int freed = 0; freed < RESERVE_FREED_AT_ONCE && backlog->reserve_room &&
                        backlog->reserve_room - warren__block_at(backlog->reserve.next)->capacity >=
                            2 * backlog->reserved + 2;
         freed++) {
        warren__block_free(backlog->account, reserve_take(backlog));
    }
}

/* ---- Requeued blocks that are paged -------------------------------------------------------- */

static struct block **nearby_slot(const struct backlog *backlog, const struct block *block)
{
    uint64_t window = warren__block_first_sequence(block) / BLOCK_MAX_ENTRIES;
    return &backlog->nearby[(window + block->lane * UINT64_C(0x9e3779b1)) &
                            (backlog->nearby_capacity - 1)];
}

struct block *warren__backlog_find_nearby(const struct backlog *backlog, const struct block *block)
{
    return backlog->nearby ? *nearby_slot(backlog, block) : NULL;
}

static void nearby_clear(struct backlog *backlog)
{
    warren__account_free(backlog->account, (void *)backlog->nearby,
                         backlog->nearby_capacity * sizeof(struct block *));
    backlog->nearby = NULL;
    backlog->nearby_capacity = backlog->paged_requeued = 0;
}

static void nearby_grow(struct backlog *backlog)
{
    struct block **old = backlog->nearby;
    size_t count = backlog->nearby_capacity;
    size_t capacity = 2 * MAX_OF(count, (size_t)NEARBY_MIN_CAPACITY);
    struct block **slots =
        (struct block **)warren__account_allocate(backlog->account, capacity * sizeof *old);
    if (!slots) {
        return;
    }
    memset((void *)slots, 0, capacity * sizeof *old);
    backlog->nearby = slots;
    backlog->nearby_capacity = capacity;
    for (size_t at = 0; at < count; at++) {
        if (old[at]) {
            *nearby_slot(backlog, old[at]) = old[at];
        }
    }
    warren__account_free(backlog->account, (void *)old, count * sizeof *old);
}

static void nearby_add(struct backlog *backlog, struct block *block)
{
    if (++backlog->paged_requeued > MAX_OF(backlog->nearby_capacity, (size_t)NEARBY_MIN_CAPACITY)) {
        nearby_grow(backlog);
    }
    if (backlog->nearby) {
        *nearby_slot(backlog, block) = block;
    }
}

static void nearby_remove(struct backlog *backlog, const struct block *block)
{
    if (--backlog->paged_requeued == 0) {
        nearby_clear(backlog);
    } else if (warren__backlog_find_nearby(backlog, block) == block) {
        *nearby_slot(backlog, block) = NULL;
    }
}

/* ---- Blocks in their places ---------------------------------------------------------------- */

static struct amount amount_negated(struct amount amount)
{
    return (struct amount){0 - amount.count, 0 - amount.body_bytes, 0 - amount.resident_bytes};
}

/* Counts wrap, so subtracting is adding the negation. */
static void backlog_count(struct backlog *backlog, const struct block *block, struct amount amount)
{
    if (block->place == BLOCK_LEAVING) {
        backlog->leaving_count += amount.count;
        backlog->leaving_bytes += amount.resident_bytes;
        return;
    }
    if (LIKELY(block->lane < LANE_WAITING)) {
        backlog->ready += amount.count;
        backlog->ready_bytes += amount.body_bytes;
    } else {
        *(block->lane == LANE_HELD ? &backlog->held : &backlog->waiting) += amount.count;
        *(block->lane == LANE_HELD ? &backlog->held_bytes : &backlog->waiting_bytes) +=
            amount.body_bytes;
    }
    backlog->resident_bytes += amount.resident_bytes;
    backlog->paged += block->capacity ? 0 : amount.count;
}

static void block_set_earliest(struct backlog *backlog, struct block *block, uint64_t earliest_ms)
{
    warren__heap_remove(&backlog->expiring, &block->expiry);
    block->expiry.key = earliest_ms;
    if (earliest_ms != NO_DEADLINE) {
        block->expiry.tiebreak = warren__block_first_sequence(block);
        warren__heap_insert(&backlog->expiring, &block->expiry);
    }
}

static void requeued_enter(struct backlog *backlog, struct block *block)
{
    block->order = (struct heap_cell){.key = (uint64_t)LANE_WAITING - block->lane,
                                      .tiebreak = warren__block_first_sequence(block)};
    warren__heap_insert(&backlog->requeued, &block->order);
}

static void lane_enter(struct backlog *backlog, struct lane *lane)
{
    struct list *above = &backlog->lanes;
    while (above->next != &backlog->lanes &&
           CONTAINER_OF(above->next, struct lane, link)->number > lane->number) {
        above = above->next;
    }
    warren__list_insert_after(above, &lane->link);
}

static void block_link(struct backlog *backlog, struct position position, struct block *block)
{
    block->place = (uint8_t)position.place;
    if (position.place == BLOCK_IN_LANE) {
        struct lane *lane = warren__backlog_lane(backlog, block->lane);
        if (warren__list_is_empty(&lane->blocks) && lane->number < LANE_WAITING) {
            lane_enter(backlog, lane);
        }
    }
    if (position.place == BLOCK_REQUEUED) {
        requeued_enter(backlog, block);
        if (!block->capacity) {
            nearby_add(backlog, block);
        }
    } else {
        warren__list_insert_after(position.after, &block->link);
    }
    if (position.place != BLOCK_LEAVING) {
        warren__list_append(block->capacity ? &backlog->resident_blocks : &backlog->paged_blocks,
                            &block->kind_link);
        backlog->paged_block_count += !block->capacity;
    }
}

static void block_unlink(struct backlog *backlog, struct block *block)
{
    if (UNLIKELY(!block->capacity) && block->place != BLOCK_LEAVING) {
        backlog_end_exemption(backlog);
        backlog->paged_block_count--;
    }
    warren__heap_remove(&backlog->expiring, &block->expiry);
    if (UNLIKELY(backlog->compacted == &block->kind_link)) {
        backlog->compacted = block->kind_link.previous;
    }
    warren__list_remove(&block->kind_link);
    if (UNLIKELY(block->place == BLOCK_REQUEUED)) {
        warren__heap_remove(&backlog->requeued, &block->order);
        warren__list_init(&block->link);
        backlog->requeueing = backlog->requeueing == block ? NULL : backlog->requeueing;
        if (!block->capacity) {
            nearby_remove(backlog, block);
        }
    } else if (block->place == BLOCK_IN_LANE && block->link.next == block->link.previous) {
        warren__list_remove(&CONTAINER_OF(block->link.next, struct lane, blocks)->link);
    }
    warren__list_remove(&block->link);
    block->place = BLOCK_NOWHERE;
}

/* Another core wrote these messages, and fetching them together costs less than one by one. */
static void backlog_prefetch_front(const struct backlog *backlog)
{
    const struct block *block = warren__backlog_front(backlog).block;
    for (size_t at = block ? block->first : 0; block && at < block->end; at++) {
        PREFETCH(block->entries[at].message);
    }
}

void warren__backlog_shrank(struct backlog *backlog, struct block *block)
{
    if (block->first == block->end) {
        block_unlink(backlog, block);
        backlog_prefetch_front(backlog);
        warren__backlog_recycle(backlog, block);
    } else if (block->place == BLOCK_REQUEUED) {
        warren__heap_remove(&backlog->requeued, &block->order);
        requeued_enter(backlog, block);
    }
}

/* Takes in the deadlines of entries that have been written into a linked block. */
static void block_note_deadlines(struct backlog *backlog, struct block *block, size_t from)
{
    uint64_t least_state = UINT64_MAX;
    for (size_t at = from; at < block->end; at++) {
        least_state = MIN_OF(least_state, block->entries[at].state);
    }
    if (block->lane == LANE_WAITING) {
        warren__block_sort(block, from, true);
    }
    if (least_state >> ENTRY_DEADLINE_SHIFT < block->expiry.key) {
        block_set_earliest(backlog, block, least_state >> ENTRY_DEADLINE_SHIFT);
    }
}

size_t warren__backlog_append(struct backlog *backlog, unsigned lane_number,
                              const struct entry *entries, struct amount amount)
{
    bool was_empty = !backlog->ready;
    struct lane *lane = warren__backlog_lane(backlog, lane_number);
    size_t count = (size_t)amount.count;
    size_t done = 0;
    while (lane && done < count) {
        struct block *block =
            warren__list_is_empty(&lane->blocks) ? NULL : warren__block_at(lane->blocks.previous);
        if (!block || block->end == block->capacity) {
            block = backlog_new_block(backlog, lane_number,
                                      MAX_OF(capacity_after(backlog, block), count - done));
            if (!block) {
                break;
            }
            block_link(backlog, (struct position){BLOCK_IN_LANE, lane->blocks.previous}, block);
        }
        size_t from = block->end;
        size_t taken = MIN_OF(count - done, block->capacity - from);
        memcpy(block->entries + from, entries + done, taken * sizeof *entries);
        block->end = (uint16_t)(from + taken);
        block_note_deadlines(backlog, block, from);
        done += taken;
    }
    if (done) {
        backlog_count(backlog, warren__block_at(lane->blocks.previous),
                      done == count ? amount : warren__entries_amount(entries, done));
    }
    if (was_empty && count > 1) {
        backlog_prefetch_front(backlog);
    }
    return done;
}

void warren__backlog_insert(struct backlog *backlog, struct position position, struct block *block)
{
    block_link(backlog, position, block);
    backlog_count(backlog, block, warren__block_whole_amount(block));
    if (position.place == BLOCK_LEAVING) {
        return;
    }
    if (block->capacity) {
        block->expiry.key = NO_DEADLINE;
        block_note_deadlines(backlog, block, block->first);
    } else {
        block_set_earliest(backlog, block, block->expiry.key);
    }
}

void warren__backlog_extract(struct backlog *backlog, struct block *block)
{
    if (block->lane == LANE_WAITING && block->place == BLOCK_IN_LANE) {
        warren__block_sort(block, block->first, false);
    }
    backlog_count(backlog, block, amount_negated(warren__block_whole_amount(block)));
    block_unlink(backlog, block);
}

void warren__backlog_clear(struct backlog *backlog, struct list *blocks)
{
    backlog_end_exemption(backlog);
    warren__list_splice(blocks, &backlog->resident_blocks);
    warren__list_splice(blocks, &backlog->paged_blocks);
    lane_init(&backlog->plain, 0);
    for (size_t at = 0; at < backlog->other_count; at++) {
        if (backlog->others[at]) {
            lane_init(backlog->others[at], backlog->others[at]->number);
        }
    }
    warren__list_init(&backlog->lanes);
    backlog->requeued.least = backlog->expiring.least = NULL;
    backlog->requeueing = NULL;
    nearby_clear(backlog);
    backlog->paged_block_count = 0;
    backlog->compacted = &backlog->resident_blocks;
    backlog->ready = backlog->ready_bytes = backlog->waiting = backlog->waiting_bytes = 0;
    backlog->held = backlog->held_bytes = backlog->paged = backlog->resident_bytes = 0;
}

bool warren__backlog_compact(struct backlog *backlog, struct carver *carver, size_t *steps)
{
    while ((backlog->compacted = backlog->compacted->next) != &backlog->resident_blocks) {
        struct block *block = CONTAINER_OF(backlog->compacted, struct block, kind_link);
        warren__block_compact(block, carver);
        *steps -= MIN_OF(*steps, (size_t)warren__block_count(block));
        if (!*steps) {
            return false;
        }
    }
    return true;
}

#ifdef WARREN_DEBUG
void warren__backlog_check(const struct backlog *backlog)
{
    if (backlog->ready + backlog->waiting + backlog->held > CHECKED_MAX_ENTRIES) {
        return;
    }
    struct backlog sum = {0};
    const struct list *kinds[] = {&backlog->resident_blocks, &backlog->paged_blocks};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        LIST_EACH (link, kinds[kind]) {
            const struct block *block = CONTAINER_OF(link, struct block, kind_link);
            ASSERT(warren__block_count(block) > 0 && (block->capacity == 0) == (kind == 1));
            backlog_count(&sum, block, warren__block_whole_amount(block));
        }
    }
    ASSERT(sum.ready == backlog->ready && sum.ready_bytes == backlog->ready_bytes);
    ASSERT(sum.waiting == backlog->waiting && sum.waiting_bytes == backlog->waiting_bytes);
    ASSERT(sum.held == backlog->held && sum.held_bytes == backlog->held_bytes);
    ASSERT(sum.paged == backlog->paged && sum.resident_bytes == backlog->resident_bytes);
    ASSERT(!backlog->ready == !warren__backlog_front(backlog).block);
}
#endif

/* ---- Coming back, and leaving -------------------------------------------------------------- */

void warren__backlog_requeue(struct backlog *backlog, unsigned lane, struct entry entry)
{
    struct block *block = backlog->requeueing;
    if (block && block->lane == lane && block->end - block->first < block->capacity) {
        warren__heap_remove(&backlog->requeued, &block->order);
        if (block->end == block->capacity) {
            block->end = (uint16_t)(block->end - block->first);
            memmove(block->entries, block->entries + block->first, block->end * sizeof entry);
            block->first = 0;
        }
        block->entries[block->end++] = entry;
        warren__block_sort(block, block->end - 1U, false);
        requeued_enter(backlog, block);
        backlog_count(backlog, block, warren__entries_amount(&entry, 1));
        if (warren__entry_deadline(&entry) < block->expiry.key) {
            block_set_earliest(backlog, block, warren__entry_deadline(&entry));
        }
        return;
    }
    bool is_full = block && block->lane == lane;
    block = backlog_new_block(backlog, lane, is_full ? 2 * (size_t)block->capacity : 0);
    ASSERT(block || backlog->reserve_room);
    block = block ? block : warren__block_reset(reserve_take(backlog), lane);
    block->entries[block->end++] = entry;
    warren__backlog_insert(backlog, (struct position){.place = BLOCK_REQUEUED}, block);
    backlog->requeueing = block;
}

bool warren__backlog_add_leaving(struct backlog *backlog, unsigned lane, struct entry entry,
                                 unsigned reason)
{
    struct list *last = backlog->leaving.previous;
    struct block *block = warren__block_at(last);
    bool fits = last != &backlog->leaving && block->lane == lane && block->reason == reason;
    if (!fits || block->end == block->capacity) {
        block = backlog_new_block(backlog, lane, fits ? 2 * (size_t)block->capacity : 0);
        if (!block &&
            backlog->reserve_room >=
                backlog->reserved + (backlog->reserve_room
                                         ? warren__block_at(backlog->reserve.next)->capacity
                                         : 1U)) {
            block = warren__block_reset(reserve_take(backlog), lane);
        }
        if (!block) {
            return false;
        }
        block->reason = (uint8_t)reason;
        block_link(backlog, (struct position){BLOCK_LEAVING, last}, block);
    }
    block->entries[block->end++] = entry;
    backlog_count(backlog, block, warren__entries_amount(&entry, 1));
    backlog->leaving_end = MAX_OF(backlog->leaving_end, entry.sequence + 1);
    return true;
}

void warren__backlog_take_back(struct backlog *backlog, struct position position,
                               struct block *block)
{
    bool is_single = block->end - block->first == 1;
    unsigned lane = block->lane;
    if (is_single && position.place == BLOCK_REQUEUED) {
        struct entry entry = block->entries[block->first];
        reserve_add(backlog, warren__block_reset(block, 0)); /* In case there is no memory. */
        warren__backlog_requeue(backlog, lane, entry);
        warren__backlog_unreserve(backlog, 0);
    } else if (is_single && warren__backlog_add_leaving(backlog, lane, block->entries[block->first],
                                                        block->reason)) {
        warren__block_free(backlog->account, block);
    } else {
        warren__backlog_insert(backlog, position, block);
        /* A few that are paged do not interrupt the filling of a resident block. */
        bool is_filling = backlog->requeueing && backlog->requeueing->capacity &&
                          warren__block_count(block) < BLOCK_MAX_ENTRIES;
        if (position.place == BLOCK_REQUEUED && !block->capacity && !is_filling) {
            backlog->requeueing = block;
        }
    }
}

/* Keeps a few long-lived messages from holding a block each. */
static void block_merge_into_previous(struct backlog *backlog, struct block *block)
{
    size_t count = (size_t)block->end - block->first;
    if (count > BLOCK_MAX_ENTRIES / 4 || block->place != BLOCK_IN_LANE ||
        block->link.previous == &warren__backlog_lane(backlog, block->lane)->blocks) {
        return;
    }
    struct block *previous = warren__block_at(block->link.previous);
    size_t own = (size_t)previous->end - previous->first;
    if (own + count > previous->capacity / 2U) {
        return;
    }
    memmove(previous->entries, previous->entries + previous->first, own * sizeof(struct entry));
    memcpy(previous->entries + own, block->entries + block->first, count * sizeof(struct entry));
    previous->first = 0;
    previous->end = (uint16_t)(own + count);
    if (block->lane == LANE_WAITING) {
        warren__block_sort(previous, own, true);
    }
    block_set_earliest(backlog, previous, MIN_OF(previous->expiry.key, block->expiry.key));
    block->first = block->end;
    warren__backlog_shrank(backlog, block);
}

/* It takes only the earliest deadline's entries, so that blocks interleave in order of time. */
bool warren__backlog_expire(struct backlog *backlog)
{
    struct block *block = CONTAINER_OF(backlog->expiring.least, struct block, expiry);
    unsigned reason = block->lane == LANE_WAITING ? WARREN_REASON_NONE : WARREN_REASON_EXPIRED;
    uint64_t next_ms = NO_DEADLINE;
    uint16_t kept = block->first;
    bool has_memory = true;
    for (uint16_t at = block->first; at < block->end; at++) {
        struct entry entry = block->entries[at];
        uint64_t deadline_ms = warren__entry_deadline(&entry);
        if (deadline_ms <= block->expiry.key && has_memory) {
            has_memory = warren__backlog_add_leaving(backlog, block->lane, entry, reason);
            if (has_memory) {
                backlog_count(backlog, block, amount_negated(warren__entries_amount(&entry, 1)));
                continue;
            }
        }
        next_ms = MIN_OF(next_ms, deadline_ms);
        if (block->lane == LANE_WAITING) {
            block->first = at;
            kept = block->end;
            break;
        }
        block->entries[kept++] = entry;
    }
    block->end = kept;
    bool remains = block->first < block->end;
    warren__backlog_shrank(backlog, block);
    if (remains) {
        block_set_earliest(backlog, block, next_ms);
        block_merge_into_previous(backlog, block);
    }
    return has_memory;
}
