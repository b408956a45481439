#include "queue/block.h"

#include "base/bits.h"

enum {
    LONG_RUN_DISORDER_MS = 4
};

struct amount warren__entries_amount(const struct entry *entries, size_t count)
{
    struct amount amount = {.count = count};
    for (size_t at = 0; at < count; at++) {
        amount.body_bytes += entries[at].message->body_size;
        amount.resident_bytes += warren__entry_weight(&entries[at]);
    }
    return amount;
}

struct amount warren__block_amount(const struct block *block)
{
    if (block->capacity) {
        return warren__entries_amount(block->entries + block->first,
                                      (size_t)block->end - block->first);
    }
    return (struct amount){warren__block_run(block)->count, warren__block_run(block)->body_bytes,
                           0};
}

struct amount warren__block_whole_amount(const struct block *block)
{
    struct amount amount = warren__block_amount(block);
    amount.resident_bytes += block->capacity ? 0 : warren__block_size(0);
    return amount;
}

size_t warren__block_size(size_t capacity)
{
    return sizeof(struct block) +
           (capacity ? capacity * sizeof(struct entry) : sizeof(struct paged_run));
}

struct block *warren__block_reset(struct block *block, unsigned lane)
{
    *block = (struct block){
        .lane = (uint16_t)lane, .capacity = block->capacity, .expiry.key = NO_DEADLINE};
    warren__list_init(&block->link);
    warren__list_init(&block->kind_link);
    return block;
}

struct block *warren__block_create(struct account *account, unsigned lane, size_t capacity)
{
    struct block *block = warren__account_allocate(account, warren__block_size(capacity));
    if (!block) {
        return NULL;
    }
    block->capacity = (uint16_t)capacity;
    return warren__block_reset(block, lane);
}

void warren__block_free(struct account *account, struct block *block)
{
    if (block) {
        warren__account_free(account, block, warren__block_size(block->capacity));
    }
}

void warren__block_discard(struct account *account, struct block *block)
{
    for (size_t at = block->first; at < block->end; at++) {
        warren__message_drop(block->entries[at].message);
    }
    warren__block_free(account, block);
}

void warren__blocks_discard(struct account *account, struct list *blocks)
{
    LIST_EACH (link, blocks) {
        warren__block_discard(account, warren__block_at(link));
    }
    warren__list_init(blocks);
}

void warren__block_sort(struct block *block, size_t from, bool by_deadline)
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

void warren__entry_compact(struct entry *entry, struct carver *carver)
{
    struct message *message = entry->message;
    struct message *copy =
        warren__message_is_straggler(message)
            ? warren__message_restore(carver, (warren_bytes){message->head, message->head_size},
                                      warren__message_body(message))
            : NULL;
    if (copy) {
        entry->message = copy;
        warren__message_drop(message);
    }
}

void warren__block_compact(struct block *block, struct carver *carver)
{
    for (size_t at = block->first; at < block->end; at++) {
        warren__entry_compact(&block->entries[at], carver);
    }
}

static uint64_t blocks_disorder_ms(const struct block *earlier, const struct block *later)
{
    const struct paged_run *run = warren__block_run(earlier);
    uint64_t between_ms = run->latest_ms - MIN_OF(run->latest_ms, later->expiry.key);
    return MAX_OF(MAX_OF(run->disorder_ms, warren__block_run(later)->disorder_ms), between_ms);
}

bool warren__blocks_may_join(const struct block *earlier, const struct block *later,
                             size_t run_bytes)
{
    if (earlier->capacity || later->capacity || earlier->lane != later->lane) {
        return false;
    }
    const struct paged_run *a = warren__block_run(earlier);
    const struct paged_run *b = warren__block_run(later);
    uint64_t heaviest = MAX_OF(a->heaviest, b->heaviest);
    return blocks_disorder_ms(earlier, later) <= LONG_RUN_DISORDER_MS &&
           (heaviest <= run_bytes ||
            heaviest / 4 <= MIN_OF(a->weight / a->count, b->weight / b->count));
}

bool warren__blocks_may_join_whole(const struct block *earlier, const struct block *later,
                                   size_t run_bytes)
{
    const struct paged_run *a = warren__block_run(earlier);
    const struct paged_run *b = warren__block_run(later);
    return warren__blocks_may_join(earlier, later, run_bytes) && a->last + 1 == b->first &&
           b->last - a->first + 1 == a->count + b->count && a->deliveries == b->deliveries;
}

void warren__blocks_join(struct block *earlier, const struct block *later)
{
    struct paged_run *run = warren__block_run(earlier);
    const struct paged_run *rest = warren__block_run(later);
    run->disorder_ms = blocks_disorder_ms(earlier, later);
    run->last = rest->last;
    run->count += rest->count;
    run->only = run->only && run->count <= BLOCK_MAX_ENTRIES ? warren__bits_below(run->count) : 0;
    run->body_bytes += rest->body_bytes;
    run->weight += rest->weight;
    run->heaviest = MAX_OF(run->heaviest, rest->heaviest);
    run->latest_ms = MAX_OF(run->latest_ms, rest->latest_ms);
    earlier->expiry.key = MIN_OF(earlier->expiry.key, later->expiry.key);
}

bool warren__blocks_may_interleave(const struct block *block, const struct block *other)
{
    const struct paged_run *a = warren__block_run(block);
    const struct paged_run *b = warren__block_run(other);
    return !block->capacity && !other->capacity && block->lane == other->lane && a->only &&
           b->only && MAX_OF(a->last, b->last) - MIN_OF(a->first, b->first) < BLOCK_MAX_ENTRIES;
}

void warren__blocks_interleave(struct block *block, const struct block *other)
{
    struct paged_run *run = warren__block_run(block);
    const struct paged_run a = *run;
    const struct paged_run *b = warren__block_run(other);
    warren__blocks_join(block, other);
    run->first = MIN_OF(a.first, b->first);
    run->last = MAX_OF(a.last, b->last);
    run->only = a.only << (a.first - run->first) | b->only << (b->first - run->first);
    run->disorder_ms = run->latest_ms - MIN_OF(run->latest_ms, block->expiry.key);
}

void warren__run_scale(struct paged_run *run, uint64_t count)
{
    double fraction = (double)count / (double)run->count;
    run->body_bytes = (uint64_t)((double)run->body_bytes * fraction + 0.5);
    run->weight = (uint64_t)((double)run->weight * fraction + 0.5);
    run->count = count;
}

void warren__run_narrow(struct paged_run *run, uint64_t only)
{
    unsigned lowest = warren__lowest_bit(only) & 63;
    run->last = run->first + warren__highest_bit(only);
    run->first += lowest;
    run->only = only >> lowest;
}

static void run_keep(struct paged_run *run, uint64_t only)
{
    warren__run_scale(run, warren__bit_count(only));
    warren__run_narrow(run, only);
}

void warren__block_split(struct block *block, uint64_t positions, struct block *part)
{
    if (!block->capacity) {
        struct paged_run *run = warren__block_run(block);
        uint64_t chosen = warren__bits_at(run->only, positions);
        if (part) {
            part->expiry.key = block->expiry.key;
            *warren__block_run(part) = *run;
            run_keep(warren__block_run(part), chosen);
        }
        run_keep(run, run->only & ~chosen);
        return;
    }
    uint16_t kept = block->first;
    for (size_t at = block->first; at < block->end; at++, positions >>= 1) {
        if (!(positions & 1)) {
            block->entries[kept++] = block->entries[at];
        } else if (part) {
            part->entries[part->end++] = block->entries[at];
        }
    }
    block->end = kept;
}
