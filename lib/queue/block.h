/*
 * A block: a few dozen entries of one lane or, once paged, a run of them in the journal.
 *
 * Blocks are the one container for messages. Each is in a lane, among the requeued, on its way out
 * of the queue, or with a consumer as a bundle of unsettled deliveries; so it moves between those,
 * and is paged and loaded, in the same way everywhere.
 */
#ifndef WARREN_QUEUE_BLOCK_H
#define WARREN_QUEUE_BLOCK_H

#include "base/heap.h"
#include "queue/entry.h"

enum {
    BLOCK_MAX_ENTRIES = 64,
    ENTRY_OVERHEAD_BYTES = 48 /* About what a message takes beyond its head and body. */
};

/* What a paged block stands for. */
struct paged_run {
    uint64_t first;
    uint64_t last;
    uint64_t only; /* Bit i stands for `first + i`. If 0, all that the journal has in the range. */
    uint64_t count;
    uint64_t body_bytes;
    uint64_t weight;
    uint64_t heaviest;    /* No one message weighs more. */
    uint64_t latest_ms;   /* No deadline in it is later, */
    uint64_t disorder_ms; /* or more than this before that of an earlier message. */
    uint32_t deliveries;  /* Of each message, in a bundle. */
};

enum block_place {
    BLOCK_NOWHERE,
    BLOCK_IN_LANE,
    BLOCK_REQUEUED,
    BLOCK_LEAVING
};

struct block {
    union {
        struct heap_cell order; /* While it is requeued. */
        struct {
            struct list link;
            warren_delivery *delivery; /* Whose bundle it is. */
        };
    };
    struct list kind_link;   /* Among a backlog's resident blocks, or its paged ones. */
    struct heap_cell expiry; /* The key is no later than any deadline in the block. */
    uint16_t lane;
    uint8_t place;  /* A block_place. */
    uint8_t reason; /* A warren_reason, if it is leaving; none if its delay is over. */
    uint16_t first;
    uint16_t end;
    uint16_t capacity; /* 0 if paged, and then a `struct paged_run` takes the entries' place. */
    struct entry entries[];
};

/* How much some messages are. Paged ones have no `resident_bytes`. */
struct amount {
    uint64_t count;
    uint64_t body_bytes;
    uint64_t resident_bytes;
};

static ALWAYS_INLINE uint64_t warren__entry_weight(const struct entry *entry)
{
    return (uint64_t)entry->message->body_size + entry->message->head_size + ENTRY_OVERHEAD_BYTES;
}

struct amount warren__entries_amount(const struct entry *entries, size_t count);

static inline struct paged_run *warren__block_run(const struct block *block)
{
    return (void *)block->entries;
}

static inline struct block *warren__block_at(const struct list *link)
{
    return CONTAINER_OF(link, struct block, link);
}

static inline uint64_t warren__block_count(const struct block *block)
{
    return block->capacity ? (uint64_t)block->end - block->first : warren__block_run(block)->count;
}

static inline uint64_t warren__block_first_sequence(const struct block *block)
{
    return block->capacity ? block->entries[block->first].sequence
                           : warren__block_run(block)->first;
}

static inline uint64_t warren__block_last_sequence(const struct block *block)
{
    return block->capacity ? block->entries[block->end - 1].sequence
                           : warren__block_run(block)->last;
}

struct amount warren__block_amount(const struct block *block);

/* With the record of a paged run, which is all that it takes in memory. */
struct amount warren__block_whole_amount(const struct block *block);

/* What the block itself takes. */
size_t warren__block_size(size_t capacity);

/* An empty block that is nowhere, or NULL. A capacity of 0 makes a paged one. */
struct block *warren__block_create(struct account *account, unsigned lane, size_t capacity);
struct block *warren__block_reset(struct block *block, unsigned lane);

/* Frees a block that is nowhere, and not the messages in it. */
void warren__block_free(struct account *account, struct block *block);

/* Frees it, and drops its messages. */
void warren__block_discard(struct account *account, struct block *block);

/* The same for a list of them, by their `link`. */
void warren__blocks_discard(struct account *account, struct list *blocks);

/* A stable sort, by deadline or by sequence, of entries that are sorted up to `from`. */
void warren__block_sort(struct block *block, size_t from, bool by_deadline);

/* Copy stragglers out of the chunks that they pin. */
void warren__entry_compact(struct entry *entry, struct carver *carver);
void warren__block_compact(struct block *block, struct carver *carver);

/*
 * Takes the messages at some positions out of a resident block or one with `only`; bit i stands for
 * the i-th. They go to `part`, an empty block of the same kind, or are forgotten if that is NULL.
 */
void warren__block_split(struct block *block, uint64_t positions, struct block *part);

/*
 * Whether two paged blocks that follow each other could be one. A long run is read a part at a
 * time, so its deadlines have to be about in order, and its heaviest message not far above most.
 */
bool warren__blocks_may_join(const struct block *earlier, const struct block *later,
                             size_t run_bytes);

/* Whether, besides, they have every sequence from the first of one to the last of the other. */
bool warren__blocks_may_join_whole(const struct block *earlier, const struct block *later,
                                   size_t run_bytes);

/* Has `earlier` stand for both. Neither may be in a backlog. */
void warren__blocks_join(struct block *earlier, const struct block *later);

/* The same for paged blocks in any order, if one run can name each message of both. */
bool warren__blocks_may_interleave(const struct block *block, const struct block *other);
void warren__blocks_interleave(struct block *block, const struct block *other);

/* Keeps `count` of a run's messages, and the same fraction of its bytes. */
void warren__run_scale(struct paged_run *run, uint64_t count);

/* Makes a run stand for these bits of its `only`, of which there is at least one. */
void warren__run_narrow(struct paged_run *run, uint64_t only);

/* The sequence of each message that a run stands for, if it has `only` or no gaps. */
#define RUN_EACH(sequence, run)                                                                    \
    for (uint64_t sequence = (run)->first; (sequence) <= (run)->last; (sequence)++)                \
        if (!(run)->only || (run)->only >> ((sequence) - (run)->first) & 1)

#endif
