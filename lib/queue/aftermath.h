/*
 * What is left to do once a queue's lock is released: threads to wake, and queues to tend.
 *
 * Tending one queue may add others. The broker works through them in a loop, which is why
 * dead-lettering takes constant stack.
 */
#ifndef WARREN_QUEUE_AFTERMATH_H
#define WARREN_QUEUE_AFTERMATH_H

#include <stdbool.h>
#include <stddef.h>

enum {
    AFTERMATH_MAX_BELLS = 8
};

struct aftermath {
    struct queue *first; /* Retained, and linked by `next_to_tend`. */
    struct queue *last;
    struct queue *behind;      /* Retained: another thread tends it, and needs help. */
    struct ledger *more_bells; /* Retained, and linked by `next_to_ring`. */
    unsigned bell_count;
    struct ledger *bells[AFTERMATH_MAX_BELLS]; /* Retained. */
};

static inline void warren__aftermath_init(struct aftermath *after)
{
    after->first = after->behind = NULL;
    after->more_bells = NULL;
    after->bell_count = 0;
}

static inline bool warren__aftermath_is_empty(const struct aftermath *after)
{
    return !after->first && !after->behind && !after->bell_count;
}

/* Has the ledger's bell notified once no lock is held. */
void warren__aftermath_add_bell(struct aftermath *after, struct ledger *ledger);

void warren__aftermath_ring(struct aftermath *after);

#endif
