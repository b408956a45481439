/*
 * Messages that leave a queue for somewhere other than a consumer: dead letters, retries, and
 * those whose delay is over. Each transfer is one journal commit, so a crash cannot split it.
 *
 * One that runs out of memory halfway is repeated whole: a duplicate is better than a loss.
 */
#ifndef WARREN_VHOST_TRANSFER_H
#define WARREN_VHOST_TRANSFER_H

#include "vhost/work.h"

enum {
    TRANSFER_MAY_RETURN = 1, /* As a dead letter, to its own queue. */
    TRANSFER_PAST_BOUND = 2,
    TRANSFER_IS_NEXT = 4,     /* It need not wait behind others that are leaving. */
    TRANSFER_MAY_REJOIN = 8,  /* A held dead letter that cannot go is held again, at the tail. */
    TRANSFER_WAS_LEAVING = 16 /* So if its queue is deleted, that came later. */
};

struct transfer {
    struct queue *queue;
    struct entry entry;
    unsigned lane;
    unsigned reason; /* As a leaving block's. */
    unsigned liberties;
};

enum transferred {
    TRANSFERRED,
    TRANSFER_NO_ROOM, /* Under the memory bound. */
    TRANSFER_NOT_YET  /* There is no memory, or it may not return. */
};

/*
 * Sends an entry to the dead-letter exchange, to wait for its retry, or on from its delay; or drops
 * it. Unless that is done, it is still the caller's.
 */
enum transferred warren__transfer(struct work *work, const struct transfer *transfer);

#endif
