/*
 * The memory bound, and the chunks that small messages are carved from.
 *
 * Charging never fails or waits: the bound is kept by making publishers wait beforehand. A chunk
 * is charged whole until its last message goes, so the shared counters change once per chunk, and
 * what a straggler pins is counted.
 */
#ifndef WARREN_MESSAGE_MEMORY_H
#define WARREN_MESSAGE_MEMORY_H

#include "base/host.h"
#include "base/list.h"
#include "base/lock.h"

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
    atomic_bool is_tight; /* Near its limit. Publishers read this, as it seldom changes. */
    char apart[CACHE_LINE];

    atomic_size_t used;

    /* Of chunks that are still being carved, which an idle publisher may keep for ever. */
    atomic_size_t open_bytes;

    /* Guarded by pool_lock. Reuse spares the allocator returning pages to the system. */
    struct lock pool_lock;
    struct pooled *pool;
    size_t pool_bytes;

    /* Guarded by waiter_mutex. */
    struct mutex waiter_mutex;
    struct list waiters;
};

/* One vhost's share. It must outlive all that is charged to it. */
struct account {
    struct memory *memory;
    atomic_size_t limit; /* At most the memory's. */
    atomic_bool is_tight;
    char apart[CACHE_LINE];
    atomic_size_t used;
};

struct memory_waiter {
    struct list link; /* Initialised by the owner. */
    const struct account *account;
    size_t size;
    bool may_use_reserve;
    void (*on_room)(
        struct memory_waiter *waiter); /* Runs under waiter_mutex, and any other lock. */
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

/* Allocate and free, and keep the account. */
void *warren__account_allocate(struct account *account, size_t size);
void warren__account_free(struct account *account, void *memory, size_t size);

/* For chunks and large messages, and charged to nobody. Taking may raise `size` by an eighth. */
void *warren__pool_take(struct memory *memory, size_t *size);
void warren__pool_give(struct memory *memory, void *allocation, size_t size);

/* A quarter of the bound may be overheads that never drain, so a large message ignores that. */
static inline bool warren__bound_admits(size_t used, size_t limit, size_t size, bool with_reserve)
{
    return used + size <= limit + (with_reserve ? limit / 8 : 0) || used <= limit / 4;
}

static inline bool warren__account_has_room(const struct account *account, size_t size,
                                            bool with_reserve)
{
    const struct memory *memory = account->memory;
    if (LIKELY(size <= CARVED_MAX_BYTES && !atomic_load(&memory->is_tight) &&
               !atomic_load(&account->is_tight))) {
        return true;
    }
    return warren__bound_admits(atomic_load(&memory->used), memory->limit, size, with_reserve) &&
           warren__bound_admits(atomic_load(&account->used), atomic_load(&account->limit), size,
                                with_reserve);
}

/* Calls `on_room` once when there is room. False, with no call, if there is room now. */
bool warren__memory_watch(struct memory_waiter *waiter, const struct account *account, size_t size,
                          bool may_use_reserve);
void warren__memory_unwatch(struct memory *memory, struct memory_waiter *waiter);

/* Calls every waiter, room or not, so that it can try to make some. */
void warren__memory_rouse(struct memory *memory);

/* Gives the carver a new chunk with room for `size` bytes. */
bool warren__carver_refill(struct carver *carver, size_t size);

/* Lets go of the carver's chunk. The carver can still be used. */
void warren__carver_close(struct carver *carver);

void warren__chunk_free(struct chunk *chunk);

static inline void warren__chunk_return(struct chunk *chunk, size_t size)
{
    if (atomic_fetch_sub_explicit(&chunk->live_bytes, size, memory_order_acq_rel) == size) {
        warren__chunk_free(chunk);
    }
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
