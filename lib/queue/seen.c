/*
 * An id is remembered as its keyed digest, so each takes the same 44 bytes or so.
 *
 * They lie in pages, in order of arrival. The index is a linear hash table: it gains or loses one
 * bucket at a time, so no call does work that grows with the window.
 */
#include "queue/seen.h"

#include "base/siphash.h"
#include "queue/paging.h"

enum {
    SEEN_GRACE_MS = 1000, /* So that the timer forgets many ids at a time. */
    SEEN_TURN_IDS = 256,  /* The most that one call forgets. */
    SEEN_PAGE_MIN_IDS = 4,
    SEEN_PAGE_MAX_IDS = 1024,
    SEEN_IDS_PER_BUCKET = 2,
    SEEN_LEVELS = 32
};

/* A stored id is kept in the journal as a message whose routing key it is. */
struct seen_id {
    struct bits128 digest;
    struct seen_id *next; /* In its bucket. */
    uint64_t sequence;
    uint64_t state; /* As an entry's: the end of its time, and ENTRY_STORED. */
};

struct seen_page {
    struct seen_page *newer;
    uint32_t first; /* Those before it are forgotten. */
    uint32_t end;
    uint32_t capacity;
    struct seen_id ids[];
};

struct seen_ids {
    struct account *account;
    struct bits128 key;
    size_t held_bytes;
    size_t count;
    bool overflowed;
    bool overflow_told;

    struct seen_page *oldest;
    struct seen_page *newest;
    struct message *to_store; /* Between preparing and committing. */

    /* Bucket 0 is `only`, and level n has the 2^n buckets from 2^n on. */
    size_t bucket_count;
    struct seen_id *only;
    struct seen_id **levels[SEEN_LEVELS];
};

static void *seen_allocate(struct seen_ids *ids, size_t size)
{
    void *memory = warren__account_allocate(ids->account, size);
    ids->held_bytes += memory ? size : 0;
    return memory;
}

static void seen_free(struct seen_ids *ids, void *memory, size_t size)
{
    ids->held_bytes -= size;
    warren__account_free(ids->account, memory, size);
}

/* ---- The index ----------------------------------------------------------------------------- */

static unsigned seen_level_of(size_t bucket)
{
    unsigned level = 0;
    for (unsigned step = SEEN_LEVELS / 2; step; step /= 2) {
        level += bucket >> (level + step) ? step : 0;
    }
    return level;
}

static struct seen_id **seen_bucket_at(struct seen_ids *ids, size_t bucket)
{
    unsigned level = seen_level_of(bucket);
    return bucket ? &ids->levels[level][bucket - ((size_t)1 << level)] : &ids->only;
}

static struct seen_id **seen_bucket_of(struct seen_ids *ids, struct bits128 digest)
{
    size_t half = (size_t)1 << seen_level_of(ids->bucket_count);
    size_t bucket = (size_t)digest.low & (2 * half - 1);
    return seen_bucket_at(ids, bucket < ids->bucket_count ? bucket : bucket - half);
}

/* Puts each id of a chain into the bucket where it now belongs. */
static void seen_file(struct seen_ids *ids, struct seen_id *chain)
{
    while (chain) {
        struct seen_id *seen = chain;
        struct seen_id **bucket = seen_bucket_of(ids, seen->digest);
        chain = seen->next;
        seen->next = *bucket;
        *bucket = seen;
    }
}

/* Without memory, chains get longer. */
static void seen_add_bucket(struct seen_ids *ids)
{
    unsigned level = seen_level_of(ids->bucket_count);
    if (!ids->levels[level]) {
        ids->levels[level] = seen_allocate(ids, sizeof(struct seen_id *) << level);
    }
    if (ids->levels[level]) {
        struct seen_id **twin = seen_bucket_at(ids, ids->bucket_count - ((size_t)1 << level));
        struct seen_id *chain = *twin;
        *twin = NULL;
        *seen_bucket_at(ids, ids->bucket_count++) = NULL;
        seen_file(ids, chain);
    }
}

static void seen_free_level(struct seen_ids *ids, unsigned level)
{
    if (ids->levels[level]) {
        seen_free(ids, ids->levels[level], sizeof(struct seen_id *) << level);
        ids->levels[level] = NULL;
    }
}

static void seen_remove_bucket(struct seen_ids *ids)
{
    size_t last = --ids->bucket_count;
    seen_file(ids, *seen_bucket_at(ids, last));
    if (!(last & (last - 1))) {
        seen_free_level(ids, seen_level_of(last));
    }
}

/* ---- Forgetting ---------------------------------------------------------------------------- */

static struct place seen_place(const struct queue *queue, const struct seen_id *seen)
{
    return (struct place){.queue = queue->id, .sequence = seen->sequence, .lane = LANE_SEEN_IDS};
}

static uint64_t seen_until_ms(const struct seen_id *seen)
{
    return seen->state >> ENTRY_DEADLINE_SHIFT;
}

static uint64_t seen_oldest_until_ms(const struct seen_ids *ids)
{
    return ids && ids->count ? seen_until_ms(&ids->oldest->ids[ids->oldest->first]) : NEVER;
}

static size_t seen_page_bytes(size_t capacity)
{
    return sizeof(struct seen_page) + capacity * sizeof(struct seen_id);
}

static void seen_free_oldest_page(struct seen_ids *ids)
{
    struct seen_page *page = ids->oldest;
    ids->oldest = page->newer;
    seen_free(ids, page, seen_page_bytes(page->capacity));
}

static void seen_forget_oldest(struct queue *queue)
{
    struct seen_ids *ids = queue->seen;
    struct seen_page *page = ids->oldest;
    struct seen_id *seen = &page->ids[page->first++];
    struct seen_id **link = seen_bucket_of(ids, seen->digest);
    while (*link != seen) {
        link = &(*link)->next;
    }
    *link = seen->next;
    ids->count--;
    /* The publisher's two puts keep their room. Without any, a restart forgets the id again. */
    if (seen->state & ENTRY_STORED && warren__journal_reserve(queue->services->journal, 3, 0)) {
        warren__journal_remove(queue->services->journal, seen_place(queue, seen));
    }
    if (page->first == page->end) {
        seen_free_oldest_page(ids);
    }
    if (ids->bucket_count > MAX_OF(ids->count, (size_t)1)) {
        seen_remove_bucket(ids);
    }
}

uint64_t warren__seen_due_ms(const struct queue *queue)
{
    uint64_t until_ms = seen_oldest_until_ms(queue->seen);
    return until_ms == NEVER || queue->deleted ? NEVER : until_ms + SEEN_GRACE_MS;
}

/* A window is over its size by one at most, unless a restart found ids that were forgotten. */
static void seen_trim(struct queue *queue, uint64_t now_ms)
{
    const struct seen_ids *ids = queue->seen;
    for (int turn = 0; turn < SEEN_TURN_IDS && (seen_oldest_until_ms(ids) <= now_ms ||
                                                ids->count > queue->traits.deduplication_size);
         turn++) {
        seen_forget_oldest(queue);
    }
}

void warren__seen_expire(struct queue *queue)
{
    if (queue->seen) {
        seen_trim(queue, warren__now_ms(queue->services->timers));
    }
}

/* ---- Remembering --------------------------------------------------------------------------- */

size_t warren__seen_held_bytes(const struct queue *queue)
{
    const struct seen_ids *ids = queue->seen;
    bool grows = ids && ids->count < queue->traits.deduplication_size &&
                 seen_oldest_until_ms(ids) > warren__now_ms(queue->services->timers);
    return grows ? ids->held_bytes : 0;
}

bool warren__seen_contains(struct queue *queue, warren_bytes id)
{
    struct seen_ids *ids = queue->seen;
    if (!ids) {
        return false;
    }
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    seen_trim(queue, now_ms);
    struct bits128 digest = warren__siphash(ids->key, id);
    for (const struct seen_id *seen = *seen_bucket_of(ids, digest); seen; seen = seen->next) {
        if (seen->digest.low == digest.low && seen->digest.high == digest.high &&
            seen_until_ms(seen) > now_ms) {
            return true;
        }
    }
    return false;
}

static struct seen_ids *seen_window(struct queue *queue)
{
    struct account *account = queue->services->account;
    if (!queue->seen) {
        queue->seen = warren__allocate(queue->services->host, sizeof *queue->seen);
        if (queue->seen) {
            /* Where the system has no randomness, the address has a little. */
            *queue->seen = (struct seen_ids){
                .account = account, .key.low = (uintptr_t)queue->seen, .bucket_count = 1};
            (void)warren__random(&queue->seen->key, sizeof queue->seen->key);
        }
    }
    return queue->seen;
}

/* The place after the newest id. Pages grow with the window, so a small one stays small. */
static struct seen_id *seen_next_slot(struct seen_ids *ids)
{
    if (!ids->oldest || ids->newest->end == ids->newest->capacity) {
        size_t capacity =
            MIN_OF(MAX_OF(ids->count / 16, (size_t)SEEN_PAGE_MIN_IDS), (size_t)SEEN_PAGE_MAX_IDS);
        struct seen_page *page = seen_allocate(ids, seen_page_bytes(capacity));
        if (!page) {
            return NULL;
        }
        *page = (struct seen_page){.capacity = (uint32_t)capacity};
        *(ids->oldest ? &ids->newest->newer : &ids->oldest) = page;
        ids->newest = page;
    }
    return &ids->newest->ids[ids->newest->end];
}

struct seen_id *warren__seen_prepare(struct queue *queue, warren_bytes id, bool stored)
{
    struct seen_ids *ids = seen_window(queue);
    struct seen_id *seen = ids ? seen_next_slot(ids) : NULL;
    if (!seen) {
        return NULL;
    }
    *seen = (struct seen_id){.digest = warren__siphash(ids->key, id)};
    if (stored) {
        struct carver carver = {.account = ids->account};
        ids->to_store = warren__message_compose(
            &carver, &(struct message_parts){.content.routing_key = id, .ttl_ms = NEVER});
        warren__carver_close(&carver);
    }
    return stored && !ids->to_store ? NULL : seen;
}

void warren__seen_abandon(struct queue *queue, struct seen_id *seen)
{
    (void)seen; /* Its slot serves the next id. */
    if (queue->seen->to_store) {
        warren__message_drop(queue->seen->to_store);
        queue->seen->to_store = NULL;
    }
}

static void seen_link(struct seen_ids *ids, struct seen_id *seen)
{
    ids->newest->end++;
    seen_file(ids, seen);
    if (++ids->count > SEEN_IDS_PER_BUCKET * ids->bucket_count) {
        seen_add_bucket(ids);
    }
}

void warren__seen_commit(struct queue *queue, struct seen_id *seen, const struct entry *entry,
                         uint64_t deadline_ms)
{
    struct seen_ids *ids = queue->seen;
    seen->sequence = entry->sequence;
    seen->state = warren__entry_state(deadline_ms, 0, ids->to_store ? ENTRY_STORED : 0);
    if (ids->to_store) {
        /* The publisher reserved room for this. */
        warren__journal_put(queue->services->journal, seen_place(queue, seen),
                            (struct metadata){.deadline_ms = deadline_ms}, ids->to_store);
        ids->to_store = NULL;
    }
    seen_link(ids, seen);
    ids->overflowed =
        ids->overflowed || (ids->count > queue->traits.deduplication_size &&
                            seen_oldest_until_ms(ids) > warren__now_ms(queue->services->timers));
    seen_trim(queue, 0);
}

bool warren__seen_has_news(const struct queue *queue)
{
    return queue->seen && queue->seen->overflowed && !queue->seen->overflow_told;
}

bool warren__seen_take_news(struct queue *queue)
{
    bool has_news = warren__seen_has_news(queue);
    if (has_news) {
        queue->seen->overflow_told = true;
    }
    return has_news;
}

struct seen_load {
    struct journal_load request;
    struct queue *queue;
    warren_status status;
    struct latch finished;
};

static bool seen_on_message(struct journal_load *request, uint64_t sequence,
                            struct metadata metadata, struct payload payload)
{
    struct seen_load *load = CONTAINER_OF(request, struct seen_load, request);
    if (!warren__message_head_is_valid(payload.head)) {
        return true;
    }
    const uint8_t *head = payload.head.data;
    struct seen_id *seen = warren__seen_prepare(
        load->queue, (warren_bytes){head + MESSAGE_FIXED_BYTES + head[2], head[3]}, false);
    if (!seen) {
        load->status = WARREN_ERR_NO_MEMORY;
        return false;
    }
    seen->sequence = sequence;
    seen->state = warren__entry_state(metadata.deadline_ms, 0, ENTRY_STORED);
    seen_link(load->queue->seen, seen);
    return true;
}

static void seen_on_done(struct journal_load *request, warren_status status)
{
    struct seen_load *load = CONTAINER_OF(request, struct seen_load, request);
    if (status != WARREN_OK) {
        load->status = status;
    }
    warren__latch_open(&load->finished);
}

warren_status warren__seen_restore(struct queue *queue, const struct run *run)
{
    struct seen_load load = {
        .request = {.run = *run, .on_message = seen_on_message, .on_done = seen_on_done},
        .queue = queue};
    warren__latch_init(&load.finished);
    warren__journal_load(queue->services->journal, &load.request);
    warren__latch_await(&load.finished);
    return load.status;
}

void warren__seen_destroy(struct queue *queue)
{
    struct seen_ids *ids = queue->seen;
    if (ids) {
        while (ids->oldest) {
            seen_free_oldest_page(ids);
        }
        for (unsigned level = 0; level < SEEN_LEVELS; level++) {
            seen_free_level(ids, level);
        }
        warren__free(queue->services->host, ids);
        queue->seen = NULL;
    }
}
