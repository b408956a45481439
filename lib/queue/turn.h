/*
 * Maintaining a queue: what cannot be done under its lock is done in turns, by one thread at a
 * time, which keeps its dead letters in order.
 */
#ifndef WARREN_QUEUE_TURN_H
#define WARREN_QUEUE_TURN_H

#include "queue/queue.h"

/* What one turn has to do. */
struct turn {
    /* Or NULL. Its `first` is moved past each entry that has left. */
    struct block *leaving;
    struct list discarded; /* Blocks to free, by their `kind_link`. */
    warren_reason discard_reason;
    uint64_t corrupt_count;
    bool is_held;  /* `leaving` is of held dead letters, */
    bool is_round; /* which rejoin the tail if they cannot go. */
    bool is_deleted;
    bool must_page;
    bool has_stale_ids;
    bool forgets_ids_early;
    bool is_abandoned;
    bool wants_room;

    bool leaving_waits; /* Set by the caller, if the rest of `leaving` cannot go yet. */

    bool stays;
    struct amount leaving_amount;
};

/* False for a helper that has waited for another's turn, and so has been slowed enough. */
bool warren__queue_begin_turn(struct queue *queue, bool is_helper, struct turn *turn);

/*
 * The journal must have been told of what has left. Returns true, once, when a queue that outlives
 * its deletion has no more use for it.
 */
bool warren__queue_end_turn(struct queue *queue, const struct turn *turn, struct follow_up *after);

/* Forgets ids whose time is over. A stored queue needs the journal open. */
void warren__queue_forget_ids(struct queue *queue, struct follow_up *after);

#endif
