#include "base/lock_order.h"

#include <stdio.h>

#include "base/compiler.h"

#ifdef WARREN_DEBUG
enum {
    LOCKS_HELD_MAX = 32
};

static _Thread_local struct {
    unsigned count;
    struct {
        const void *lock;
        unsigned rank;
    } locks[LOCKS_HELD_MAX];
} this_thread;

unsigned warren__innermost_rank(void)
{
    unsigned rank = 0;
    for (unsigned i = 0; i < this_thread.count; i++) {
        rank = MAX_OF(rank, this_thread.locks[i].rank);
    }
    return rank;
}

void warren__lock_order_check(enum lock_rank rank)
{
    unsigned innermost = warren__innermost_rank();
    if (innermost >= rank) {
        char claim[80];
        (void)snprintf(claim, sizeof claim, "lock order: rank %u is taken under rank %u",
                       (unsigned)rank, innermost);
        warren__assertion_failed(__FILE__, __LINE__, claim);
    }
}

void warren__lock_order_add(const void *lock, enum lock_rank rank)
{
    ASSERT(this_thread.count < LOCKS_HELD_MAX);
    this_thread.locks[this_thread.count].lock = lock;
    this_thread.locks[this_thread.count++].rank = rank;
}

static unsigned held_lock_index(const void *lock)
{
    unsigned at = 0;
    while (at < this_thread.count && this_thread.locks[at].lock != lock) {
        at++;
    }
    return at;
}

bool warren__lock_is_held(const void *lock)
{
    return held_lock_index(lock) < this_thread.count;
}

void warren__lock_order_remove(const void *lock)
{
    ASSERT_HELD(lock);
    unsigned at = held_lock_index(lock);
    this_thread.locks[at] = this_thread.locks[--this_thread.count];
}
#endif
