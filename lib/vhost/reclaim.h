/*
 * Freeing memory when it is tight, a bounded turn at a time, on the thread of whoever needs it.
 *
 * The turns go round all queues in *laps*, and shrink those that hold more than a *level*. The
 * level falls with each lap that frees nothing, so the largest give way first. At level 0 every
 * queue is visited, and compacted too; that is all that can be done without storage.
 */
#ifndef WARREN_VHOST_RECLAIM_H
#define WARREN_VHOST_RECLAIM_H

#include "queue/footprint.h"

struct reclaimer {
    struct memory *memory;
    struct journal *journal; /* NULL without storage. */

    /* Guarded by lock. The queue at the front is the next to be visited. */
    struct lock lock;
    struct list queues;
    size_t queue_count;

    _Atomic uint64_t ticket; /* Its sync frees what was last paged. */

    /* For whoever has set `is_busy`. */
    atomic_bool is_busy;
    const struct account *only; /* Whose queues the lap is for, or NULL for all. Only compared. */
    uint64_t lap;
    size_t lap_left;
    uint64_t level;
    uint64_t largest_bytes;
    uint64_t unsettled_bytes;
    uint64_t lap_freed_bytes;
    uint64_t unsynced_bytes;
    uint64_t quota_bytes; /* What the front queue may still page in this lap. */
    uint64_t fruitless_ns;
    uint64_t rest_until_ns;
};

enum reclaimed {
    RECLAIM_AGAIN,  /* Ask for room again and, failing that, take another turn. */
    RECLAIM_COMING, /* The sync of `ticket`, or another thread's turn, is worth waiting for. */
    RECLAIM_NOTHING
};

void warren__reclaimer_init(struct reclaimer *reclaimer, struct memory *memory);
void warren__reclaimer_destroy(struct reclaimer *reclaimer);

/* A queue is listed from when it is in use until it is deleted. */
void warren__reclaimer_add(struct reclaimer *reclaimer, struct queue *queue);
void warren__reclaimer_remove(struct reclaimer *reclaimer, struct queue *queue);

static inline bool warren__reclaimer_can_page(const struct reclaimer *reclaimer)
{
    return reclaimer->journal && warren__journal_health(reclaimer->journal) == WARREN_OK;
}

/*
 * Takes one turn. After finding nothing it rests for a while, unless the caller must `insist`. Hold
 * no lock; the follow-up may have queues of any vhost.
 */
enum reclaimed warren__reclaim(struct reclaimer *reclaimer, const struct account *account,
                               bool insist, struct follow_up *after);

#endif
