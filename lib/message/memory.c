#include "message/memory.h"

#include "message/waiter.h"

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
    warren__lock_init(&memory->admission, host, LOCK_ADMISSION);
    warren__lock_init(&memory->copies.lock, host, LOCK_LEAF);
    warren__list_init(&memory->waiters);
}

/* ---- Shares -------------------------------------------------------------------------------- */

/* One of the two bounds that apply to an account: its own, or the broker's. */
struct bound {
    size_t limit;
    size_t ceiling; /* Nothing is admitted past this, but for one largest message. */
    size_t used;
    size_t largest;
};

static size_t tight_above(size_t limit)
{
    return limit - limit / 4;
}

static size_t less(size_t amount, size_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static struct bound bound_of_vhost(const struct account *account, size_t freed)
{
    size_t limit = atomic_load(&account->limit);
    /* A vhost with no limit of its own leaves all the judging to the broker's. */
    bool is_limited = limit < account->memory->limit;
    return (struct bound){
        is_limited ? limit : SIZE_MAX / 2, limit + limit / 16,
        less(atomic_load(&account->used), freed),
        MIN_OF(atomic_load(&account->largest), atomic_load(&account->large_bytes))};
}

/* A vhost that holds little goes further, so that another's many queues cannot crowd it out. */
static struct bound bound_of_broker(const struct account *account, size_t freed)
{
    const struct memory *memory = account->memory;
    size_t step = memory->limit / 16;
    return (struct bound){memory->limit,
                          memory->limit + step + less(step, atomic_load(&account->used) / 2),
                          less(atomic_load(&memory->used), freed),
                          MIN_OF(atomic_load(&memory->largest), atomic_load(&memory->large_bytes))};
}

static size_t bound_room(struct bound bound)
{
    return less(bound.ceiling, less(bound.used, bound.largest));
}

/* It falls with the square of the room, so that hundreds of stuck queues still leave some. */
static size_t bound_share(struct bound bound)
{
    size_t room = bound_room(bound);
    size_t most = less(bound.ceiling, tight_above(bound.limit));
    return room >= most ? room / 4 : (size_t)((double)room * (double)room / (4.0 * (double)most));
}

/* The room that is kept back goes to anyone, then to publishers, on credit, and to small messages.
 */
static bool bound_admits(struct bound bound, struct demand demand)
{
    /* Enough stuck queues take all the room, at one message each. They cannot take this. */
    bound.ceiling += demand.is_awaited ? bound.limit / 32 : 0;
    size_t others = less(bound.used, demand.begun);
    bool is_small = demand.size <= warren__small_bytes(bound.limit);
    if (others + (is_small ? 0 : demand.size) <= tight_above(bound.limit)) {
        return true;
    }
    if (demand.held > bound_share(bound) && !demand.on_credit) {
        return false;
    }
    if (demand.begun && demand.begun >= demand.size && !demand.may_pin) {
        return true;
    }
    if (demand.on_credit) {
        return others + demand.size + bound.limit / 32 <=
               bound.ceiling + MAX_OF(bound.largest, demand.size);
    }
    return (others + demand.size <= bound.limit && !demand.may_pin) ||
           others <= bound.limit - bound.limit / 16 * 3 ||
           (is_small && demand.size <= bound_room(bound) / 4);
}

size_t warren__account_share(const struct account *account)
{
    size_t share = bound_share(bound_of_broker(account, 0));
    struct bound own = bound_of_vhost(account, 0);
    return own.limit < account->memory->limit ? MIN_OF(share, bound_share(own)) : share;
}

bool warren__account_admits(const struct account *account, struct demand demand, size_t freed)
{
    return bound_admits(bound_of_broker(account, freed), demand) &&
           bound_admits(bound_of_vhost(account, freed), demand);
}

bool warren__account_is_at_own_limit(const struct account *account, struct demand demand)
{
    return !bound_admits(bound_of_vhost(account, 0), demand);
}

static void note_largest(atomic_size_t *largest, const atomic_bool *is_tight, size_t size)
{
    if (atomic_load(is_tight) && size > atomic_load(largest)) {
        atomic_store(largest, size);
    }
}

bool warren__account_reserve(struct account *account, struct demand demand)
{
    struct memory *memory = account->memory;
    warren__lock(&memory->admission);
    bool admitted = warren__account_admits(account, demand, 0);
    if (admitted) {
        warren__account_charge(account, demand.size - demand.begun);
        note_largest(&account->largest, &account->is_tight, demand.size);
        note_largest(&memory->largest, &memory->is_tight, demand.size);
    }
    warren__unlock(&memory->admission);
    return admitted;
}

/* ---- Waiting ------------------------------------------------------------------------------- */

/* Nobody knows here whose memory was freed, so it is taken to be the waiter's. */
static bool waiter_may_have_room(const struct waiter *waiter)
{
    struct demand demand = waiter->demand;
    demand.held = less(demand.held, less(waiter->used_before, atomic_load(&waiter->account->used)));
    return warren__account_admits(waiter->account, demand, 0);
}

static void memory_wake_waiters(struct memory *memory)
{
    struct list woken;
    warren__list_init(&woken);
    warren__mutex_lock(&memory->waiter_mutex);
    LIST_EACH (link, &memory->waiters) {
        if (waiter_may_have_room(CONTAINER_OF(link, struct waiter, link))) {
            warren__list_remove(link);
            warren__list_append(&woken, link);
        }
    }
    atomic_store(&memory->has_waiters, !warren__list_is_empty(&memory->waiters));
    while (!warren__list_is_empty(&woken)) {
        struct waiter *waiter = CONTAINER_OF(woken.next, struct waiter, link);
        warren__list_remove(&waiter->link);
        warren__retain(waiter->owner);
        warren__mutex_unlock(&memory->waiter_mutex);
        warren__waiter_ring(waiter);
        warren__release(waiter->owner);
        warren__mutex_lock(&memory->waiter_mutex);
    }
    warren__mutex_unlock(&memory->waiter_mutex);
}

void warren__memory_watch(struct waiter *waiter, const struct account *account,
                          struct demand demand)
{
    struct memory *memory = account->memory;
    warren__mutex_lock(&memory->waiter_mutex);
    warren__list_remove(&waiter->link);
    waiter->account = account;
    waiter->demand = demand;
    waiter->used_before = atomic_load(&account->used);
    warren__list_append(&memory->waiters, &waiter->link);
    atomic_store(&memory->has_waiters, true);
    warren__mutex_unlock(&memory->waiter_mutex);
}

void warren__memory_unwatch(struct memory *memory, struct waiter *waiter)
{
    warren__mutex_lock(&memory->waiter_mutex);
    warren__list_remove(&waiter->link);
    warren__mutex_unlock(&memory->waiter_mutex);
}

void warren__memory_defer(struct memory *memory, struct dropped *dropped)
{
    dropped->next = atomic_load(&memory->dropped);
    while (!atomic_compare_exchange_weak(&memory->dropped, &dropped->next, dropped)) {
    }
    atomic_store(&memory->must_notify, true);
}

void warren__memory_notify_now(struct memory *memory)
{
    while (atomic_exchange(&memory->must_notify, false)) {
        for (struct dropped *next = atomic_exchange(&memory->dropped, NULL); next;) {
            struct dropped *dropped = next;
            next = dropped->next;
            dropped->finish(dropped);
        }
        if (atomic_load(&memory->has_waiters)) {
            memory_wake_waiters(memory);
            return;
        }
    }
}

/* ---- Charging ------------------------------------------------------------------------------ */

/* A flag that a race leaves wrong is put right by the next change. */
static void note_tightness(size_t used, size_t limit, atomic_bool *is_tight, atomic_size_t *largest)
{
    bool tight = used > tight_above(limit);
    if (tight != atomic_load(is_tight)) {
        atomic_store(is_tight, tight);
        atomic_store(largest, 0);
    }
}

/* Sizes wrap, so a negated one takes away. */
static void account_change(struct account *account, size_t change)
{
    struct memory *memory = account->memory;
    note_tightness(atomic_load(&account->used) + change, atomic_load(&account->limit),
                   &account->is_tight, &account->largest);
    atomic_fetch_add(&account->used, change); /* An account that is empty may be freed at once. */
    note_tightness(atomic_fetch_add(&memory->used, change) + change, memory->limit,
                   &memory->is_tight, &memory->largest);
}

/* The pool is charged to nobody, so it gives way to what is. */
static void pool_empty(struct memory *memory)
{
    warren__lock(&memory->pool_lock);
    struct pooled *next = memory->pool;
    memory->pool = NULL;
    memory->pool_bytes = 0;
    warren__unlock(&memory->pool_lock);
    while (next) {
        struct pooled *pooled = next;
        next = pooled->next;
        warren__free(memory->host, pooled);
    }
}

static bool memory_is_nearly_full(const struct memory *memory)
{
    return atomic_load(&memory->used) > memory->limit - memory->limit / 8;
}

void warren__account_count_large(struct account *account, size_t change)
{
    atomic_fetch_add(&account->large_bytes, change);
    atomic_fetch_add(&account->memory->large_bytes, change);
}

void warren__account_charge(struct account *account, size_t size)
{
    account_change(account, size);
    if (UNLIKELY(memory_is_nearly_full(account->memory))) {
        pool_empty(account->memory);
    }
}

void warren__account_discharge(struct account *account, size_t size)
{
    struct memory *memory = account->memory;
    account_change(account, 0 - size);
    if (atomic_load(&memory->has_waiters)) {
        atomic_store(&memory->must_notify, true);
    }
}

void warren__memory_destroy(struct memory *memory)
{
    warren__memory_notify(memory);
    pool_empty(memory);
    warren__mutex_destroy(&memory->waiter_mutex);
    warren__lock_destroy(&memory->admission);
    warren__lock_destroy(&memory->pool_lock);
    warren__lock_destroy(&memory->copies.lock);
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
    if (size >= POOLED_MIN_BYTES && !memory_is_nearly_full(memory)) {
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

struct memory *warren__chunk_free(struct chunk *chunk)
{
    struct account *account = chunk->account;
    struct memory *memory = account->memory;
    size_t capacity = chunk->capacity;
    warren__pool_give(memory, chunk, capacity);
    warren__account_discharge(account, capacity);
    return memory;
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

/* Chunks grow as a publisher proves busy, and shrink as open ones near a 16th of the bound. */
static size_t carver_next_capacity(struct carver *carver, size_t size)
{
    const struct account *account = carver->account;
    size_t affordable =
        less(atomic_load(&account->limit) / 16, atomic_load(&account->memory->open_bytes)) / 8;
    if (warren__account_is_tight(account)) {
        affordable = MIN_OF(affordable, warren__account_share(account) / 8);
    }
    carver->appetite = MIN_OF(MAX_OF(2 * carver->appetite, 512), (size_t)CHUNK_MAX_BYTES);
    size_t capacity = MIN_OF(carver->appetite, affordable);
    /* A smaller one is not pooled, so it can be cut to fit messages of this size. */
    return capacity == CHUNK_MAX_BYTES
               ? capacity
               : sizeof(struct chunk) +
                     MAX_OF(less(capacity, sizeof(struct chunk)) / size, 1) * size;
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
