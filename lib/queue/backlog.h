/*
 * The messages that one queue holds, in order. It has no lock and no clock of its own.
 *
 * Each priority in use has a lane, and so have delayed messages and held dead letters. A lane is a
 * list of blocks in order of sequence, and so are their entries. But while a block is in the
 * waiting lane, its entries are in order of deadline, so that the next one due is at its front.
 *
 * Requeued messages left from the front of their lane, so they come before all that is still in it.
 * Their blocks may interleave, and are in a heap by their first entries. The blocks that have
 * deadlines are in another, which is how a message expires anywhere.
 *
 * Messages that are to be dead-lettered or moved are *leaving* until the broker has done that.
 */
#ifndef WARREN_QUEUE_BACKLOG_H
#define WARREN_QUEUE_BACKLOG_H

#include "queue/block.h"

struct lane {
    struct list link; /* Among the lanes that have ready messages, highest first. */
    struct list blocks;
    uint16_t number;
};

struct backlog {
    struct account *account;
    uint64_t ready;
    uint64_t ready_bytes;
    uint64_t resident_bytes; /* Roughly what its messages and paged blocks take in memory. */
    struct list lanes;
    struct heap requeued;
    struct lane plain; /* Priority 0. */
    struct list spare; /* Emptied blocks. */
    bool shares_turns; /* Every third message is the oldest, and requeued ones go before any. */
    uint8_t turn;
    unsigned spare_count;
    unsigned other_count;
    unsigned exempt_bytes; /* What it has, but is not charged for. */
    struct lane **others;  /* The waiting lane, then priorities from 1, as far as any was used. */

    struct heap expiring;
    uint64_t waiting;
    uint64_t waiting_bytes;
    uint64_t held;
    uint64_t held_bytes;
    uint64_t paged;
    size_t paged_block_count;
    struct list resident_blocks; /* Those that are needed last are last. */
    struct list paged_blocks;
    struct list *compacted; /* How far through the resident ones compaction has got. */

    /* Empty blocks, so that a requeue works when the allocator has nothing. */
    struct list reserve;
    size_t reserve_room;
    size_t reserved;          /* For how many deliveries consumers have asked for room. */
    struct block *requeueing; /* The requeued block that is being filled, or NULL. */

    /* Once many requeued blocks are paged, a cache finds them by their sequences. */
    size_t paged_requeued;
    size_t nearby_capacity; /* 0, or a power of two. */
    struct block **nearby;

    struct list leaving;
    uint64_t leaving_count; /* With the block that is being dealt with. */
    uint64_t leaving_bytes;
    uint64_t leaving_end; /* Above the sequence of each. The journal may still have them. */
};

void warren__backlog_init(struct backlog *backlog, struct account *account);

/* Makes sure that messages of these priorities can pass through with no more memory. */
bool warren__backlog_prepare(struct backlog *backlog, unsigned max_priority);

/* Nothing may be ready or waiting. */
void warren__backlog_destroy(struct backlog *backlog);

/* Finds or makes a lane. */
struct lane *warren__backlog_lane(struct backlog *backlog, unsigned number);

/*
 * Adds entries to the end of a lane, and returns how many there was memory for. It is told their
 * amount, which spares it touching each message.
 */
size_t warren__backlog_append(struct backlog *backlog, unsigned lane, const struct entry *entries,
                              struct amount amount);

enum {
    OLDEST_TURN = 2
};

/* The message that is next for delivery. `entry` is NULL if there is none, or if it is paged. */
struct front {
    struct entry *entry;
    struct block *block;
};

static ALWAYS_INLINE struct front warren__backlog_front(const struct backlog *backlog)
{
    struct block *block = NULL;
    if (LIKELY(!warren__list_is_empty(&backlog->lanes))) {
        block = warren__block_at(CONTAINER_OF(backlog->lanes.next, struct lane, link)->blocks.next);
    }
    if (UNLIKELY(backlog->turn == OLDEST_TURN) && block) {
        struct block *low =
            warren__block_at(CONTAINER_OF(backlog->lanes.previous, struct lane, link)->blocks.next);
        block =
            warren__block_first_sequence(low) < warren__block_first_sequence(block) ? low : block;
    }
    if (UNLIKELY(backlog->requeued.least)) {
        struct block *requeued = CONTAINER_OF(backlog->requeued.least, struct block, order);
        block = !block || requeued->lane >= block->lane || backlog->shares_turns ? requeued : block;
    }
    return (struct front){block && block->capacity ? &block->entries[block->first] : NULL, block};
}

/* Follows the removal of entries from a block: it is put in order again, or goes if it is empty. */
void warren__backlog_shrank(struct backlog *backlog, struct block *block);

/* Takes out what warren__backlog_front just showed. */
static ALWAYS_INLINE struct entry warren__backlog_pop(struct backlog *backlog, struct front front)
{
    struct entry entry = *front.entry;
    if (UNLIKELY(backlog->shares_turns) && front.block->place == BLOCK_IN_LANE) {
        backlog->turn = (uint8_t)((backlog->turn + 1) % (OLDEST_TURN + 1));
    }
    backlog->ready--;
    backlog->ready_bytes -= entry.message->body_size;
    backlog->resident_bytes -= warren__entry_weight(&entry);
    if (UNLIKELY(++front.block->first == front.block->end || front.block->place != BLOCK_IN_LANE)) {
        warren__backlog_shrank(backlog, front.block);
    }
    return entry;
}

/* No later than any deadline in it. */
static inline uint64_t warren__backlog_earliest(const struct backlog *backlog)
{
    return backlog->expiring.least ? backlog->expiring.least->key : NO_DEADLINE;
}

/*
 * Has the entries with the earliest deadline leave. They must be in a resident block. False if
 * there is no memory.
 */
bool warren__backlog_expire(struct backlog *backlog);

/* Takes back a block that is nowhere, and whose messages have gone. */
void warren__backlog_recycle(struct backlog *backlog, struct block *block);

/* Frees the empty blocks that it can do without. */
void warren__backlog_free_spare(struct backlog *backlog);

/*
 * Stops charging for the few blocks that it can never give up, until it next uses one. Otherwise
 * enough idle or wholly paged queues would fill the bound for good.
 */
void warren__backlog_exempt_fixed_cost(struct backlog *backlog);

/* Goes on copying stragglers out of their chunks, within `*steps`. True once it is through. */
bool warren__backlog_compact(struct backlog *backlog, struct carver *carver, size_t *steps);

/* ---- Whole blocks -------------------------------------------------------------------------- */

/* Where a block is: enough to put others in its stead. */
struct position {
    enum block_place place;
    struct list *after; /* Unless it is requeued. */
};

static inline struct position warren__block_position(const struct block *block)
{
    return (struct position){(enum block_place)block->place, block->link.previous};
}

/*
 * Adds a block that is not empty, and counts what it holds. Its lane must exist, and if it is paged
 * its expiry key must be set.
 */
void warren__backlog_insert(struct backlog *backlog, struct position position, struct block *block);

/* Takes a block out, with what it holds in order of sequence. */
void warren__backlog_extract(struct backlog *backlog, struct block *block);

/* Moves all that is ready or waiting to `blocks`, by their `kind_link`, in a few steps. */
void warren__backlog_clear(struct backlog *backlog, struct list *blocks);

#ifdef WARREN_DEBUG
/* Checks the counts against the blocks. */
void warren__backlog_check(const struct backlog *backlog);
#else
#define warren__backlog_check(backlog) ((void)0)
#endif

/* ---- Coming back, and leaving -------------------------------------------------------------- */

/*
 * Makes room for `count` more requeues, so that they cannot fail. If they may be of several
 * priorities, each needs a block of its own.
 */
bool warren__backlog_reserve(struct backlog *backlog, size_t count, bool singly);
void warren__backlog_unreserve(struct backlog *backlog, size_t count);

/* Puts an entry back in its place. Room for it must be reserved. */
void warren__backlog_requeue(struct backlog *backlog, unsigned lane, struct entry entry);

/* A paged, requeued block that probably has messages near those of this one; or NULL. */
struct block *warren__backlog_find_nearby(const struct backlog *backlog, const struct block *block);

/*
 * Takes in a block that was a consumer's, as requeued or as leaving. One with a single resident
 * message is several times the size of its entry, which moves to another block if it can.
 */
void warren__backlog_take_back(struct backlog *backlog, struct position position,
                               struct block *block);

/* Adds an entry to those that are leaving. False if there is no memory. */
bool warren__backlog_add_leaving(struct backlog *backlog, unsigned lane, struct entry entry,
                                 unsigned reason);

#endif
