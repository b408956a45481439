/* The order in which locks are taken, and the checks of it that debug builds make. */
#ifndef WARREN_BASE_LOCK_ORDER_H
#define WARREN_BASE_LOCK_ORDER_H

#include <stdbool.h>

#include "base/assert.h"

enum {
    READER_SLOTS = 16
};

/* A thread may wait for a lock only if all that it holds are above that one in this list. */
enum lock_rank {
    /* No message waits for these three, so a hook may run under them. */
    LOCK_ADMIN = 1,
    LOCK_TOPOLOGY,
    LOCK_CONNECTION_ENDING,

    LOCK_LINKS,
    LOCK_ETCD_READER,
    LOCK_REGISTRY,
    LOCK_VHOSTS,
    LOCK_JOURNAL_OBJECTS,
    LOCK_JOURNAL,
    LOCK_STRIPE_WRITER,
    LOCK_STRIPE, /* The first of its reader slots. */
    LOCK_QUEUE_HEAD = LOCK_STRIPE + READER_SLOTS,
    LOCK_QUEUE_TAIL,
    LOCK_VHOST_TOTALS,
    LOCK_LEDGER,
    LOCK_JOURNAL_WAITERS,
    LOCK_MEMORY_WAITERS,
    LOCK_DOORBELL,
    LOCK_UPLOADS,
    LOCK_ADMISSION,
    LOCK_FEED,
    LOCK_HTTP_WORKERS,

    LOCK_LEAF /* Nothing is taken under it. */
};

#ifdef WARREN_DEBUG
/* Keep this thread's list of what it holds. A lock that is only tried may be out of order. */
void warren__lock_order_check(enum lock_rank rank);
void warren__lock_order_add(const void *lock, enum lock_rank rank);
void warren__lock_order_remove(const void *lock);

bool warren__lock_is_held(const void *lock);

/* The rank of the innermost lock that this thread holds, or 0. */
unsigned warren__innermost_rank(void);

/* This thread holds the given `struct lock` or `struct mutex`. */
#define ASSERT_HELD(lock) ASSERT(warren__lock_is_held(lock))

/* Goes before a callback, which may call warren. */
#define ASSERT_NO_LOCK_HELD() ASSERT(warren__innermost_rank() == 0)

/* Goes before a hook, which may be slow: no lock is held that a message would wait for. */
#define ASSERT_MAY_CALL_HOOK() ASSERT(warren__innermost_rank() <= LOCK_CONNECTION_ENDING)
#else
#define ASSERT_HELD(lock) ((void)(lock))
#define ASSERT_NO_LOCK_HELD() ((void)0)
#define ASSERT_MAY_CALL_HOOK() ((void)0)
#endif

#endif
