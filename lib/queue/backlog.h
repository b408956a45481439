/*
 * The messages that one queue holds, in order. It has no lock and no clock of its own.
 *
 * Each priority in use has a lane, and delayed messages have another. A lane is a list of blocks;
 * a block holds a few dozen entries or, once paged, stands for a run of them in the journal. The
 * blocks that have deadlines are also in a heap, which is how a message expires anywhere.
 *
 * Blocks are in order of sequence, and so are their entries. But while a block is in the waiting
 * lane, its entries are in order of deadline, so that the next one due is at its front.
 *
 * Requeued messages are in a heap of their own. They left from the front of their lane, so they
 * come before all that is still in it.
 */
#ifndef WARREN_QUEUE_BACKLOG_H
#define WARREN_QUEUE_BACKLOG_H

#include "base/buffer.h"
#include "base/heap.h"
#include "queue/entry.h"

enum {
    BLOCK_MAX_ENTRIES = 64
};

struct lane {
    struct list link; /* Among the lanes that have ready messages, highest first. */
    struct list blocks;
    uint16_t number;
};

/* What a paged block stands for. */
struct paged_run {
    uint64_t first;
    uint64_t last;
    uint64_t count;
    uint64_t body_bytes;
    uint64_t weight;
    uint64_t latest_ms; /* Its last deadline, or 0. */
};

struct block {
    struct list link;
    struct lane *lane;
    struct heap_node expiry; /* The key is no later than any deadline in the block. */
    uint16_t first;
    uint16_t end;
    uint16_t capacity; /* 0 if paged, and then a `struct paged_run` takes the entries' place. */
    struct list resident_link;
    struct entry entries[];
};

struct backlog {
    struct account *account;
    uint64_t ready;
    uint64_t ready_bytes;
    struct list lanes;
    struct lane plain; /* Priority 0. */
    struct list spare; /* Emptied blocks. */
    unsigned spare_count;
    unsigned other_count;
    struct lane **others; /* The waiting lane, then priorities from 1, as far as any was used. */

    /* A heap of `struct loose_entry`, with room for all that consumers have reserved. */
    struct buffer returned;
    uint64_t *returned_deadlines; /* One for each place. */
    size_t returned_places;
    size_t returned_reserved;
    uint64_t returned_earliest_ms;

    struct heap expiring;
    uint64_t waiting;
    uint64_t waiting_bytes;

    struct list resident; /* Blocks in memory; those that are needed last are last. */
    uint64_t paged;
    uint64_t paged_bytes;
};

static inline struct paged_run *warren__block_run(struct block *block)
{
    return (void *)block->entries;
}

static inline struct block *warren__block_at(const struct list *link)
{
    return CONTAINER_OF(link, struct block, link);
}

void warren__backlog_init(struct backlog *backlog, struct account *account);

/* It must be empty. */
void warren__backlog_destroy(struct backlog *backlog);

/* Finds or makes a lane. */
struct lane *warren__backlog_lane(struct backlog *backlog, unsigned number);

/*
 * Adds entries to the end of a lane, and returns how many there was memory for. It is told the size
 * of their bodies, which spares it touching each message.
 */
size_t warren__backlog_append(struct backlog *backlog, unsigned lane, const struct entry *entries,
                              size_t count, uint64_t body_bytes);

/* The message that is next for delivery. `entry` is NULL if there is none, or if it is paged. */
struct front {
    struct entry *entry;
    struct block *block; /* NULL for a requeued message. */
    unsigned lane;
};

static ALWAYS_INLINE struct front warren__backlog_front(const struct backlog *backlog)
{
    struct front front = {0};
    if (LIKELY(!warren__list_is_empty(&backlog->lanes))) {
        const struct lane *lane = CONTAINER_OF(backlog->lanes.next, struct lane, link);
        front.block = warren__block_at(lane->blocks.next);
        front.entry = front.block->capacity ? &front.block->entries[front.block->first] : NULL;
        front.lane = lane->number;
    }
    if (UNLIKELY(backlog->returned.size)) {
        struct loose_entry *returned = (void *)backlog->returned.data;
        if (returned->lane >= front.lane) {
            return (struct front){.entry = &returned->entry, .lane = returned->lane};
        }
    }
    return front;
}

void warren__backlog_remove_block(struct backlog *backlog, struct block *block);
void warren__returned_pop(struct backlog *backlog);

/* Takes out what warren__backlog_front just showed. */
static ALWAYS_INLINE struct entry warren__backlog_pop(struct backlog *backlog, struct front front)
{
    struct entry entry = *front.entry;
    backlog->ready--;
    backlog->ready_bytes -= entry.message->body_size;
    if (UNLIKELY(!front.block)) {
        warren__returned_pop(backlog);
    } else if (UNLIKELY(++front.block->first == front.block->end)) {
        warren__backlog_remove_block(backlog, front.block);
    }
    return entry;
}

/* No later than any deadline in it. */
static inline uint64_t warren__backlog_earliest(const struct backlog *backlog)
{
    const struct heap_node *least = backlog->expiring.least;
    return MIN_OF(least ? least->key : NO_DEADLINE, backlog->returned_earliest_ms);
}

/*
 * Moves the entries that are due to `leaving`, an array of `struct loose_entry`, earliest first.
 * It stops without memory, and at a paged block, which it returns.
 */
struct block *warren__backlog_take_due(struct backlog *backlog, uint64_t now_ms,
                                       struct buffer *leaving);

/* About what a message takes in memory beyond its body. */
enum {
    ENTRY_OVERHEAD_BYTES = 64
};

/* Roughly the memory that its messages take. */
uint64_t warren__backlog_resident_bytes(const struct backlog *backlog);

void warren__backlog_free_spare(struct backlog *backlog);

/* Copies stragglers out of the chunks that they pin, and frees what is spare. */
void warren__backlog_compact(struct backlog *backlog, struct carver *carver);

/* ---- Blocks, for paging and purging -------------------------------------------------------- */

/* A block in no lane. A capacity of 0 makes a paged one. */
struct block *warren__block_create(struct account *account, size_t capacity);

/* Frees a block that is in no lane, and not the messages in it. */
void warren__block_free(struct account *account, struct block *block);

/* Puts a block that is not empty into a lane, after the link `place`, and counts what it holds. A
 * paged block's expiry key must be set. */
void warren__backlog_insert(struct backlog *backlog, struct lane *lane, struct list *place,
                            struct block *block);

/* Takes a block out of its lane, with what it holds in order of sequence. */
void warren__backlog_extract(struct backlog *backlog, struct block *block);

/* Frees a list of blocks that are in no lane, and releases their messages. */
void warren__blocks_discard(struct account *account, struct list *blocks);

/* ---- Requeued messages --------------------------------------------------------------------- */

/* Makes room for `count` more requeues, so that they cannot fail. */
bool warren__returned_reserve(struct backlog *backlog, size_t count);
void warren__returned_unreserve(struct backlog *backlog, size_t count);

/* Uses up one reserved place. */
void warren__returned_push(struct backlog *backlog, struct loose_entry loose);

/* Sorts them into delivery order, which is also a heap's. */
void warren__returned_sort(struct backlog *backlog);

void warren__returned_take_due(struct backlog *backlog, uint64_t now_ms, struct buffer *leaving);

/* Moves back into its lane each one whose sequence is at least `floors[lane]`, which must be above
 * that of every delivery from the lane that is outstanding. */
void warren__returned_rejoin(struct backlog *backlog, const uint64_t *floors);

static inline size_t warren__loose_count(const struct buffer *entries)
{
    return entries->size / sizeof(struct loose_entry);
}

/* Frees an array of `struct loose_entry`, and releases their messages. */
void warren__loose_discard(const warren_host *host, struct buffer *entries);

#endif
