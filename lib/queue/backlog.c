#include "queue/backlog.h"

enum {
    BLOCK_MIN_ENTRIES = 4,
    BACKLOG_SPARE_BLOCKS = 8
};

static size_t block_size(size_t capacity)
{
    return sizeof(struct block) +
           (capacity ? capacity * sizeof(struct entry) : sizeof(struct paged_run));
}

static struct block *block_reset(struct block *block, size_t capacity)
{
    *block = (struct block){.capacity = (uint16_t)capacity, .expiry.key = NO_DEADLINE};
    warren__list_init(&block->link);
    warren__list_init(&block->resident_link);
    return block;
}

struct block *warren__block_create(struct account *account, size_t capacity)
{
    struct block *block = warren__account_allocate(account, block_size(capacity));
    return block ? block_reset(block, capacity) : NULL;
}

void warren__block_free(struct account *account, struct block *block)
{
    warren__account_free(account, block, block_size(block->capacity));
}

void warren__blocks_discard(struct account *account, struct list *blocks)
{
    LIST_EACH (link, blocks) {
        struct block *block = warren__block_at(link);
        for (size_t at = block->first; at < block->end; at++) {
            warren__message_release(block->entries[at].message);
        }
        warren__block_free(account, block);
    }
    warren__list_init(blocks);
}

void warren__loose_discard(const warren_host *host, struct buffer *entries)
{
    const struct loose_entry *loose = (void *)entries->data;
    for (size_t at = 0; at < warren__loose_count(entries); at++) {
        if (loose[at].entry.message) {
            warren__message_release(loose[at].entry.message);
        }
    }
    warren__buffer_free(host, entries);
}

static void lane_init(struct lane *lane, unsigned number)
{
    warren__list_init(&lane->link);
    warren__list_init(&lane->blocks);
    lane->number = (uint16_t)number;
}

void warren__backlog_init(struct backlog *backlog, struct account *account)
{
    *backlog = (struct backlog){.account = account, .returned_earliest_ms = NO_DEADLINE};
    warren__list_init(&backlog->lanes);
    warren__list_init(&backlog->spare);
    warren__list_init(&backlog->resident);
    lane_init(&backlog->plain, 0);
}

void warren__backlog_destroy(struct backlog *backlog)
{
    const warren_host *host = backlog->account->memory->host;
    for (size_t at = 0; at < backlog->other_count; at++) {
        warren__free(host, backlog->others[at]);
    }
    warren__free(host, backlog->others);
    warren__buffer_free(host, &backlog->returned);
    warren__free(host, backlog->returned_deadlines);
    warren__blocks_discard(backlog->account, &backlog->spare);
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

/* Counts wrap, so subtracting is adding the negation. */
static void backlog_count(struct backlog *backlog, unsigned lane, uint64_t count, uint64_t bytes)
{
    if (lane == LANE_WAITING) {
        backlog->waiting += count;
        backlog->waiting_bytes += bytes;
    } else {
        backlog->ready += count;
        backlog->ready_bytes += bytes;
    }
}

static void block_set_earliest(struct backlog *backlog, struct block *block, uint64_t earliest_ms)
{
    warren__heap_remove(&backlog->expiring, &block->expiry);
    block->expiry.key = earliest_ms;
    if (earliest_ms != NO_DEADLINE) {
        block->expiry.tiebreak = block->capacity ? block->entries[block->first].sequence
                                                 : warren__block_run(block)->first;
        warren__heap_insert(&backlog->expiring, &block->expiry);
    }
}

static void block_link(struct backlog *backlog, struct lane *lane, struct list *place,
                       struct block *block)
{
    if (warren__list_is_empty(&lane->blocks) && lane->number != LANE_WAITING) {
        struct list *above = &backlog->lanes;
        while (above->next != &backlog->lanes &&
               CONTAINER_OF(above->next, struct lane, link)->number > lane->number) {
            above = above->next;
        }
        warren__list_insert_after(above, &lane->link);
    }
    block->lane = lane;
    warren__list_insert_after(place, &block->link);
    if (block->capacity) {
        warren__list_append(&backlog->resident, &block->resident_link);
    }
}

static void block_unlink(struct backlog *backlog, struct block *block)
{
    warren__heap_remove(&backlog->expiring, &block->expiry);
    warren__list_remove(&block->link);
    warren__list_remove(&block->resident_link);
    if (warren__list_is_empty(&block->lane->blocks)) {
        warren__list_remove(&block->lane->link);
    }
}

/* Another core wrote these messages, and fetching them together costs less than one by one. */
static void backlog_prefetch_front(const struct backlog *backlog)
{
    const struct block *block = warren__backlog_front(backlog).block;
    for (size_t at = block ? block->first : 0; block && at < block->end; at++) {
        PREFETCH(block->entries[at].message);
    }
}

void warren__backlog_remove_block(struct backlog *backlog, struct block *block)
{
    block_unlink(backlog, block);
    backlog_prefetch_front(backlog);
    block->first = block->end = 0;
    if (backlog->spare_count < BACKLOG_SPARE_BLOCKS) {
        warren__list_insert_after(&backlog->spare, &block->link);
        backlog->spare_count++;
    } else {
        warren__block_free(backlog->account, block);
    }
}

/* A stable sort, by deadline or by sequence, of entries that are sorted up to `from`. */
static void block_sort(struct block *block, size_t from, bool by_deadline)
{
    for (; from < block->end; from++) {
        struct entry moving = block->entries[from];
        struct entry *at = &block->entries[from];
        for (; at > &block->entries[block->first] &&
               (by_deadline ? warren__entry_deadline(at - 1) > warren__entry_deadline(&moving)
                            : at[-1].sequence > moving.sequence);
             at--) {
            *at = at[-1];
        }
        *at = moving;
    }
}

static uint64_t entries_body_bytes(const struct entry *entries, size_t count)
{
    uint64_t bytes = 0;
    for (size_t at = 0; at < count; at++) {
        bytes += entries[at].message->body_size;
    }
    return bytes;
}

/* Takes in the deadlines of entries that have been written into a linked block. */
static void block_note_deadlines(struct backlog *backlog, struct block *block, size_t from)
{
    uint64_t least_state = UINT64_MAX;
    for (size_t at = from; at < block->end; at++) {
        least_state = MIN_OF(least_state, block->entries[at].state);
    }
    if (block->lane->number == LANE_WAITING) {
        block_sort(block, from, true);
    }
    if (least_state >> ENTRY_DEADLINE_SHIFT < block->expiry.key) {
        block_set_earliest(backlog, block, least_state >> ENTRY_DEADLINE_SHIFT);
    }
}

static struct block *backlog_new_block(struct backlog *backlog, size_t wanted)
{
    wanted = MIN_OF(MAX_OF(wanted, (size_t)BLOCK_MIN_ENTRIES), (size_t)BLOCK_MAX_ENTRIES);
    if (backlog->spare_count) {
        struct block *spare = warren__block_at(backlog->spare.next);
        warren__list_remove(&spare->link);
        backlog->spare_count--;
        if (spare->capacity >= wanted) {
            return block_reset(spare, spare->capacity);
        }
        warren__block_free(backlog->account, spare);
    }
    return warren__block_create(backlog->account, wanted);
}

size_t warren__backlog_append(struct backlog *backlog, unsigned lane_number,
                              const struct entry *entries, size_t count, uint64_t body_bytes)
{
    bool was_empty = !backlog->ready;
    struct lane *lane = warren__backlog_lane(backlog, lane_number);
    size_t done = 0;
    while (lane && done < count) {
        struct block *block =
            warren__list_is_empty(&lane->blocks) ? NULL : warren__block_at(lane->blocks.previous);
        if (!block || block->end == block->capacity) {
            size_t doubled = block ? 2 * (size_t)block->capacity : 0;
            block = backlog_new_block(backlog, MAX_OF(doubled, count - done));
            if (!block) {
                break;
            }
            block_link(backlog, lane, lane->blocks.previous, block);
        }
        size_t from = block->end;
        size_t taken = MIN_OF(count - done, block->capacity - from);
        memcpy(block->entries + from, entries + done, taken * sizeof *entries);
        block->end = (uint16_t)(from + taken);
        block_note_deadlines(backlog, block, from);
        done += taken;
    }
    backlog_count(backlog, lane_number, done,
                  done == count ? body_bytes : entries_body_bytes(entries, done));
    if (was_empty && count > 1) {
        backlog_prefetch_front(backlog);
    }
    return done;
}

void warren__backlog_insert(struct backlog *backlog, struct lane *lane, struct list *place,
                            struct block *block)
{
    block_link(backlog, lane, place, block);
    if (block->capacity) {
        block->expiry.key = NO_DEADLINE;
        size_t count = (size_t)block->end - block->first;
        backlog_count(backlog, lane->number, count,
                      entries_body_bytes(block->entries + block->first, count));
        block_note_deadlines(backlog, block, block->first);
        return;
    }
    const struct paged_run *run = warren__block_run(block);
    backlog_count(backlog, lane->number, run->count, run->body_bytes);
    backlog->paged += run->count;
    backlog->paged_bytes += run->body_bytes;
    block_set_earliest(backlog, block, block->expiry.key);
}

void warren__backlog_extract(struct backlog *backlog, struct block *block)
{
    uint64_t count = (uint64_t)block->end - block->first;
    uint64_t bytes = entries_body_bytes(block->entries + block->first, (size_t)count);
    if (!block->capacity) {
        count = warren__block_run(block)->count;
        bytes = warren__block_run(block)->body_bytes;
        backlog->paged -= count;
        backlog->paged_bytes -= bytes;
    }
    if (block->lane->number == LANE_WAITING) {
        block_sort(block, block->first, false);
    }
    backlog_count(backlog, block->lane->number, 0 - count, 0 - bytes);
    block_unlink(backlog, block);
}

/* Keeps a few long-lived messages from holding a block each. */
static void block_merge_into_previous(struct backlog *backlog, struct block *block)
{
    size_t count = (size_t)block->end - block->first;
    if (count > BLOCK_MAX_ENTRIES / 4 || block->link.previous == &block->lane->blocks) {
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
    if (block->lane->number == LANE_WAITING) {
        block_sort(previous, own, true);
    }
    block_set_earliest(backlog, previous, MIN_OF(previous->expiry.key, block->expiry.key));
    warren__backlog_remove_block(backlog, block);
}

/* Takes only the earliest deadline's entries, so that blocks interleave in order of time. */
static void block_take_earliest(struct backlog *backlog, struct block *block,
                                struct buffer *leaving)
{
    uint16_t lane = block->lane->number;
    uint8_t reason = lane == LANE_WAITING ? WARREN_REASON_NONE : WARREN_REASON_EXPIRED;
    uint64_t next_ms = NO_DEADLINE;
    uint16_t kept = block->first;
    for (uint16_t at = block->first; at < block->end; at++) {
        struct entry entry = block->entries[at];
        uint64_t deadline_ms = warren__entry_deadline(&entry);
        if (deadline_ms <= block->expiry.key) {
            *(struct loose_entry *)(void *)(leaving->data + leaving->size) =
                (struct loose_entry){entry, lane, reason};
            leaving->size += sizeof(struct loose_entry);
            continue;
        }
        next_ms = MIN_OF(next_ms, deadline_ms);
        if (lane == LANE_WAITING) {
            block->first = at;
            kept = block->end;
            break;
        }
        block->entries[kept++] = entry;
    }
    block->end = kept;
    if (block->first < block->end) {
        block_set_earliest(backlog, block, next_ms);
        block_merge_into_previous(backlog, block);
    } else {
        warren__backlog_remove_block(backlog, block);
    }
}

struct block *warren__backlog_take_due(struct backlog *backlog, uint64_t now_ms,
                                       struct buffer *leaving)
{
    if (backlog->returned_earliest_ms <= now_ms) {
        warren__returned_take_due(backlog, now_ms, leaving);
    }
    size_t counted = warren__loose_count(leaving);
    struct block *paged = NULL;
    while (backlog->expiring.least && backlog->expiring.least->key <= now_ms) {
        struct block *block = CONTAINER_OF(backlog->expiring.least, struct block, expiry);
        if (!block->capacity) {
            paged = block;
            break;
        }
        if (!warren__buffer_reserve(backlog->account->memory->host, leaving,
                                    block->end * sizeof(struct loose_entry))) {
            break;
        }
        block_take_earliest(backlog, block, leaving);
    }
    /* In a loop of its own, the processor fetches many messages at once. */
    for (; counted < warren__loose_count(leaving); counted++) {
        const struct loose_entry *loose = (struct loose_entry *)(void *)leaving->data + counted;
        backlog_count(backlog, loose->lane, UINT64_MAX,
                      0 - (uint64_t)loose->entry.message->body_size);
    }
    return paged;
}

uint64_t warren__backlog_resident_bytes(const struct backlog *backlog)
{
    return backlog->ready_bytes + backlog->waiting_bytes - backlog->paged_bytes +
           (backlog->ready + backlog->waiting - backlog->paged) * ENTRY_OVERHEAD_BYTES;
}

static void entry_compact(struct entry *entry, struct carver *carver)
{
    struct message *message = entry->message;
    if (warren__message_is_straggler(message)) {
        struct message *copy =
            warren__message_restore(carver, (warren_bytes){message->head, message->head_size},
                                    warren__message_body(message));
        if (copy) {
            entry->message = copy;
            warren__message_release(message);
        }
    }
}

void warren__backlog_free_spare(struct backlog *backlog)
{
    warren__blocks_discard(backlog->account, &backlog->spare);
    backlog->spare_count = 0;
}

void warren__backlog_compact(struct backlog *backlog, struct carver *carver)
{
    warren__backlog_free_spare(backlog);
    LIST_EACH (link, &backlog->resident) {
        struct block *block = CONTAINER_OF(link, struct block, resident_link);
        for (size_t at = block->first; at < block->end; at++) {
            entry_compact(&block->entries[at], carver);
        }
    }
    struct loose_entry *returned = (void *)backlog->returned.data;
    for (size_t at = 0; at < warren__loose_count(&backlog->returned); at++) {
        entry_compact(&returned[at].entry, carver);
    }
}
