/*
 * What is left to do once a queue's lock is released: threads to wake, and queues to maintain.
 *
 * Maintaining one queue may add others. The broker works through them in a loop, which is why
 * dead-lettering takes constant stack.
 */
#ifndef WARREN_QUEUE_FOLLOW_UP_H
#define WARREN_QUEUE_FOLLOW_UP_H

#include <stdbool.h>
#include <stddef.h>

enum {
    FOLLOW_UP_MAX_BELLS = 8
};

struct follow_up {
    struct queue *first; /* Retained, and linked by `next_to_maintain`. */
    struct queue *last;
    struct queue *behind;      /* Retained: another thread maintains it, and needs help. */
    struct ledger *more_bells; /* Retained, and linked by `next_to_ring`. */
    unsigned bell_count;
    struct ledger *bells[FOLLOW_UP_MAX_BELLS]; /* Retained. */
};

static inline void warren__follow_up_init(struct follow_up *after)
{
    after->first = after->behind = NULL;
    after->more_bells = NULL;
    after->bell_count = 0;
}

static inline bool warren__follow_up_is_empty(const struct follow_up *after)
{
    return !after->first && !after->behind && !after->bell_count;
}

/* Has the ledger's bell notified once no lock is held. */
void warren__follow_up_add_bell(struct follow_up *after, struct ledger *ledger);

void warren__follow_up_ring(struct follow_up *after);

#endif
