#include "message/memory.h"

#define CHUNK_OPEN_BIAS ((size_t)1 << 24)
#define POOLED_MIN_BYTES ((size_t)CHUNK_MAX_BYTES)
#define POOL_MAX_BYTES ((size_t)32 << 20)

struct pooled {
    struct pooled *next;
    size_t size;
};

void warren__memory_init(struct memory *memory, const warren_host *host, size_t limit)
{
    *memory = (struct memory){.host = host, .limit = limit};
    warren__mutex_init(&memory->waiter_mutex, host, LOCK_MEMORY_WAITERS);
    warren__lock_init(&memory->pool_lock, host, LOCK_LEAF);
    warren__list_init(&memory->waiters);
}

void warren__memory_destroy(struct memory *memory)
{
    while (memory->pool) {
        struct pooled *pooled = memory->pool;
        memory->pool = pooled->next;
        warren__free(memory->host, pooled);
    }
    warren__mutex_destroy(&memory->waiter_mutex);
    warren__lock_destroy(&memory->pool_lock);
}

static bool memory_waiter_has_room(const struct memory_waiter *waiter)
{
    return warren__account_has_room(waiter->account, waiter->size, waiter->may_use_reserve);
}

static void memory_call_waiters(struct memory *memory, bool all)
{
    warren__mutex_lock(&memory->waiter_mutex);
    LIST_EACH (link, &memory->waiters) {
        struct memory_waiter *waiter = CONTAINER_OF(link, struct memory_waiter, link);
        if (all || memory_waiter_has_room(waiter)) {
            warren__list_remove(link);
            waiter->on_room(waiter);
        }
    }
    atomic_store(&memory->has_waiters, !warren__list_is_empty(&memory->waiters));
    warren__mutex_unlock(&memory->waiter_mutex);
}

void warren__memory_rouse(struct memory *memory)
{
    memory_call_waiters(memory, true);
}

bool warren__memory_watch(struct memory_waiter *waiter, const struct account *account, size_t size,
                          bool may_use_reserve)
{
    struct memory *memory = account->memory;
    warren__mutex_lock(&memory->waiter_mutex);
    warren__list_remove(&waiter->link);
    waiter->account = account;
    waiter->size = size;
    waiter->may_use_reserve = may_use_reserve;
    /* Raised before looking, so that a discharge is either seen here or sees the flag. */
    atomic_store(&memory->has_waiters, true);
    bool must_wait = !memory_waiter_has_room(waiter);
    if (must_wait) {
        warren__list_append(&memory->waiters, &waiter->link);
    }
    warren__mutex_unlock(&memory->waiter_mutex);
    return must_wait;
}

void warren__memory_unwatch(struct memory *memory, struct memory_waiter *waiter)
{
    warren__mutex_lock(&memory->waiter_mutex);
    warren__list_remove(&waiter->link);
    warren__mutex_unlock(&memory->waiter_mutex);
}

/* Only charges set the flag, so one that a race leaves wrong is put right by the next. */
static void memory_charge(atomic_size_t *used, size_t size, size_t limit, atomic_bool *is_tight)
{
    bool tight = atomic_fetch_add(used, size) + size > limit - limit / 4;
    if (tight != atomic_load(is_tight)) {
        atomic_store(is_tight, tight);
    }
}

void warren__account_charge(struct account *account, size_t size)
{
    struct memory *memory = account->memory;
    memory_charge(&account->used, size, atomic_load(&account->limit), &account->is_tight);
    memory_charge(&memory->used, size, memory->limit, &memory->is_tight);
}

void warren__account_discharge(struct account *account, size_t size)
{
    struct memory *memory = account->memory; /* An account that is empty may be freed at once. */
    atomic_fetch_sub(&account->used, size);
    atomic_fetch_sub(&memory->used, size);
    if (atomic_load(&memory->has_waiters)) {
        memory_call_waiters(memory, false);
    }
}

void *warren__account_allocate(struct account *account, size_t size)
{
    void *allocation = warren__allocate(account->memory->host, size);
    if (allocation) {
        warren__account_charge(account, size);
    }
    return allocation;
}

void warren__account_free(struct account *account, void *memory, size_t size)
{
    if (memory) {
        warren__free(account->memory->host, memory);
        warren__account_discharge(account, size);
    }
}

/* One that does not fit is freed, so that the pool follows the sizes in use. */
void *warren__pool_take(struct memory *memory, size_t *size)
{
    if (*size >= POOLED_MIN_BYTES) {
        warren__lock(&memory->pool_lock);
        struct pooled *pooled = memory->pool;
        if (pooled) {
            memory->pool = pooled->next;
            memory->pool_bytes -= pooled->size;
        }
        warren__unlock(&memory->pool_lock);
        if (pooled && pooled->size >= *size && pooled->size - *size <= *size / 8) {
            *size = pooled->size;
            return pooled;
        }
        warren__free(memory->host, pooled);
    }
    return warren__allocate(memory->host, *size);
}

void warren__pool_give(struct memory *memory, void *allocation, size_t size)
{
    bool kept = false;
    if (size >= POOLED_MIN_BYTES) {
        warren__lock(&memory->pool_lock);
        kept = size <= MIN_OF(memory->limit / 8, POOL_MAX_BYTES) - memory->pool_bytes;
        if (kept) {
            *(struct pooled *)allocation = (struct pooled){memory->pool, size};
            memory->pool = allocation;
            memory->pool_bytes += size;
        }
        warren__unlock(&memory->pool_lock);
    }
    if (!kept) {
        warren__free(memory->host, allocation);
    }
}

void warren__chunk_free(struct chunk *chunk)
{
    struct account *account = chunk->account;
    size_t capacity = chunk->capacity;
    warren__pool_give(account->memory, chunk, capacity);
    warren__account_discharge(account, capacity);
}

void warren__carver_close(struct carver *carver)
{
    if (carver->chunk) {
        atomic_fetch_sub(&carver->account->memory->open_bytes, carver->capacity);
        warren__chunk_return(carver->chunk,
                             CHUNK_OPEN_BIAS - (carver->offset - sizeof(struct chunk)));
        carver->chunk = NULL;
        carver->offset = carver->capacity = 0;
    }
}

/* Chunks grow as a publisher proves busy, and shrink as open ones near an eighth of the bound. */
static size_t carver_next_capacity(struct carver *carver, size_t size)
{
    size_t share = atomic_load(&carver->account->limit) / 8;
    size_t open_bytes = atomic_load(&carver->account->memory->open_bytes);
    size_t affordable = open_bytes < share ? (share - open_bytes) / 8 : 0;
    carver->appetite = MIN_OF(MAX_OF(2 * carver->appetite, 512), (size_t)CHUNK_MAX_BYTES);
    return MAX_OF(MIN_OF(carver->appetite, affordable), sizeof(struct chunk) + size);
}

bool warren__carver_refill(struct carver *carver, size_t size)
{
    struct memory *memory = carver->account->memory;
    warren__carver_close(carver);
    size_t capacity = carver_next_capacity(carver, size);
    struct chunk *chunk = warren__pool_take(memory, &capacity);
    if (!chunk) {
        return false;
    }
    warren__account_charge(carver->account, capacity);
    atomic_init(&chunk->live_bytes, CHUNK_OPEN_BIAS);
    chunk->capacity = capacity;
    chunk->account = carver->account;
    carver->chunk = chunk;
    carver->offset = carver->fetched = sizeof(struct chunk);
    carver->capacity = MIN_OF(capacity, (size_t)CHUNK_MAX_BYTES);
    atomic_fetch_add(&memory->open_bytes, carver->capacity);
    return true;
}
