/* Someone who waits for a sync, for room in memory or for a load, and hears through a doorbell. */
#ifndef WARREN_MESSAGE_WAITER_H
#define WARREN_MESSAGE_WAITER_H

#include "base/doorbell.h"
#include "message/memory.h"

/* It waits for one thing at a time, and is rung once. */
struct waiter {
    /* Constant. */
    struct doorbell *bell;
    unsigned bit;
    struct counted *owner; /* Of the bell, for ringing it under no lock. */

    /* These belong to what it waits for. */
    struct list link;
    uint64_t ticket;               /* The journal's. */
    _Atomic warren_status outcome; /* A load's. */
    const struct account *account; /* The memory bound's, like the rest. */
    struct demand demand;
    size_t used_before;
};

static inline void warren__waiter_init(struct waiter *waiter, struct doorbell *bell, unsigned bit,
                                       struct counted *owner)
{
    *waiter = (struct waiter){.bell = bell, .bit = bit, .owner = owner};
    warren__list_init(&waiter->link);
}

static inline void warren__waiter_ring(const struct waiter *waiter)
{
    warren__doorbell_ring(waiter->bell, waiter->bit);
}

#endif
