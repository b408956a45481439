/*
 * The memory bound, and the chunks that small messages are carved from.
 *
 * Charging never fails or waits: the bound is kept by asking beforehand. Up to three quarters of
 * it, everything is admitted. The rest is kept for those who hold little: each queue, consumer,
 * transaction or connection then has a *share*, which shrinks as memory fills.
 *
 * A chunk is charged whole until its last message goes, so the shared counters change once per
 * chunk, and what a straggler pins is counted.
 *
 * Memory may be freed under any lock. What has to follow, waking those who wait for room and
 * calling the host's `release`, is left for warren__memory_notify.
 */
#ifndef WARREN_MESSAGE_MEMORY_H
#define WARREN_MESSAGE_MEMORY_H

#include "base/counted.h"
#include "base/host.h"
#include "base/list.h"
#include "base/lock.h"
#include "message/copies.h"

enum {
    CHUNK_MAX_BYTES = 64 * 1024,
    CARVED_MAX_BYTES = 8 * 1024,
    CARVE_AHEAD_BYTES = 1024
};

/* One broker's. */
struct memory {
    const warren_host *host;
    size_t limit;
    atomic_bool has_waiters;
    atomic_bool must_notify;
    atomic_bool is_pinned; /* Deliveries that cannot be paged fill most of it, as last seen. */
    atomic_bool is_tight;  /* Shares apply. Publishers read this, as it seldom changes. */
    char apart[CACHE_LINE];

    atomic_size_t used;
    atomic_size_t largest; /* See `struct account`. */
    atomic_size_t large_bytes;

    /* What is held only for speed, and an idle owner may keep for ever. */
    atomic_size_t open_bytes; /* Chunks that are still being carved. */
    atomic_size_t inbox_bytes;

    _Atomic(struct dropped *) dropped;

    struct copies copies;

    struct lock admission; /* Makes one step of asking and charging. */

    /* Guarded by pool_lock. Reuse spares the allocator returning pages to the system. */
    struct lock pool_lock;
    struct pooled *pool;
    size_t pool_bytes;

    /* Guarded by waiter_mutex. */
    struct mutex waiter_mutex;
    struct list waiters;
};

/* One vhost's part. It must outlive all that is charged to it. */
struct account {
    struct memory *memory;
    atomic_size_t limit; /* At most the memory's. */
    atomic_bool is_tight;
    char apart[CACHE_LINE];
    atomic_size_t used;

    /* The largest message reserved since memory became tight. It does not count against shares,
     * so that a message near the size of the bound stops nobody else. */
    atomic_size_t largest;

    /* Large messages, and bodies that are arriving. `largest` applies only as far as these go, or
     * small messages would take the room of one that is paged, and it could never be loaded. */
    atomic_size_t large_bytes;
};

/* A request for more memory. */
struct demand {
    size_t held; /* What the asker holds already. */
    size_t size;
    size_t begun;    /* The part of `size` that is charged already. */
    bool may_pin;    /* It would add to what `is_pinned` says. */
    bool on_credit;  /* The asker will free as much in return, so its share does not apply. */
    bool is_awaited; /* It is for empty queues that have consumers. */
};

struct waiter;

/* Something that has been freed but for a call to the host. */
struct dropped {
    struct dropped *next;
    void (*finish)(struct dropped *dropped);
};

struct chunk {
    atomic_size_t live_bytes; /* Vastly overstated while it is being carved. */
    size_t capacity;
    struct account *account;
    char apart[CACHE_LINE - 3 * sizeof(size_t)];
};

/* Where one thread makes its messages. All zero but for `account` is ready for use. */
struct carver {
    struct account *account;
    struct chunk *chunk;
    size_t offset;
    size_t capacity;
    size_t fetched;  /* How far the chunk has been prefetched. */
    size_t appetite; /* The size that the next chunk would like to be. */
};

void warren__memory_init(struct memory *memory, const warren_host *host, size_t limit);
void warren__memory_destroy(struct memory *memory);

void warren__account_charge(struct account *account, size_t size);
void warren__account_discharge(struct account *account, size_t size);

/* Changes `large_bytes`. Sizes wrap, so a negated one takes away. */
void warren__account_count_large(struct account *account, size_t change);

/* Allocate and free, and keep the account. */
void *warren__account_allocate(struct account *account, size_t size);
void warren__account_free(struct account *account, void *memory, size_t size);

/* For chunks and large messages, and charged to nobody. Taking may raise `size` by an eighth. */
void *warren__pool_take(struct memory *memory, size_t *size);
void warren__pool_give(struct memory *memory, void *allocation, size_t size);

/* ---- Asking for room ----------------------------------------------------------------------- */

static inline bool warren__account_is_tight(const struct account *account)
{
    return atomic_load_explicit(&account->memory->is_tight, memory_order_relaxed) ||
           atomic_load_explicit(&account->is_tight, memory_order_relaxed);
}

/* A larger message is given no part of the last room. */
static inline size_t warren__small_bytes(size_t limit)
{
    return limit / 128;
}

/* Whether so little is asked, with so much to spare, that it may be taken with no more ado. */
static inline bool warren__account_is_ample(const struct account *account, size_t size)
{
    return size <=
               warren__small_bytes(atomic_load_explicit(&account->limit, memory_order_relaxed)) &&
           !warren__account_is_tight(account);
}

/* How much one holder may have, if memory is tight. */
size_t warren__account_share(const struct account *account);

/* Whether the demand would be met, if `freed` bytes were freed first. */
bool warren__account_admits(const struct account *account, struct demand demand, size_t freed);

/* Whether it is the vhost's own limit that refuses the demand. */
bool warren__account_is_at_own_limit(const struct account *account, struct demand demand);

/* Charges the rest of the demand if it is admitted. Discharge that once the real thing is charged.
 */
bool warren__account_reserve(struct account *account, struct demand demand);

/* Rings the waiter, when enough is freed that it may be worth asking again. */
void warren__memory_watch(struct waiter *waiter, const struct account *account,
                          struct demand demand);
void warren__memory_unwatch(struct memory *memory, struct waiter *waiter);

/* Leaves something for warren__memory_notify to finish. */
void warren__memory_defer(struct memory *memory, struct dropped *dropped);

void warren__memory_notify_now(struct memory *memory);

/* Follows any freeing, once no lock is held. */
static inline void warren__memory_notify(struct memory *memory)
{
    if (UNLIKELY(atomic_load_explicit(&memory->must_notify, memory_order_relaxed))) {
        warren__memory_notify_now(memory);
    }
}

/* ---- Chunks -------------------------------------------------------------------------------- */

/* Gives the carver a new chunk with room for `size` bytes. */
bool warren__carver_refill(struct carver *carver, size_t size);

/* Lets go of the carver's chunk. The carver can still be used. */
void warren__carver_close(struct carver *carver);

/* Returns the memory to notify. */
struct memory *warren__chunk_free(struct chunk *chunk);

/* Returns the memory to notify if that was the last of the chunk, or else NULL. */
static inline struct memory *warren__chunk_return(struct chunk *chunk, size_t size)
{
    return atomic_fetch_sub_explicit(&chunk->live_bytes, size, memory_order_acq_rel) == size
               ? warren__chunk_free(chunk)
               : NULL;
}

/* Bytes of one chunk that are dead, and will be returned together. All zero is none. */
struct refund {
    struct chunk *chunk;
    size_t bytes;
};

static inline void warren__refund_pay(struct refund *refund)
{
    if (refund->chunk) {
        warren__chunk_return(refund->chunk, refund->bytes);
        *refund = (struct refund){0};
    }
}

#endif
