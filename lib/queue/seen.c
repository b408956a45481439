#include "queue/seen.h"

#include "queue/paging.h"

enum {
    SEEN_GRACE_MS = 1000 /* So that the timer forgets many ids at a time. */
};

/* A stored id is kept in the journal as a message whose routing key it is. */
struct seen_id {
    struct map_node node;
    struct seen_id *newer;
    uint64_t sequence;
    uint64_t until_ms;
    struct message *to_store; /* Between preparing and committing. */
    bool stored;
    uint8_t size;
    uint8_t bytes[];
};

struct seen_ids {
    struct map map;
    struct seen_id *oldest;
    struct seen_id *newest;
};

static uint64_t seen_hash(const struct seen_ids *ids, warren_bytes id)
{
    return warren__hash(id, (uintptr_t)ids);
}

static struct place seen_place(const struct queue *queue, const struct seen_id *seen)
{
    return (struct place){.queue = queue->id, .sequence = seen->sequence, .lane = LANE_SEEN_IDS};
}

void warren__seen_abandon(struct queue *queue, struct seen_id *seen)
{
    if (seen->to_store) {
        warren__message_release(seen->to_store);
    }
    warren__account_free(queue->services->account, seen, sizeof *seen + seen->size);
}

static void seen_forget_oldest(struct queue *queue, bool unstore)
{
    struct seen_id *seen = queue->seen->oldest;
    queue->seen->oldest = seen->newer;
    warren__map_remove(&queue->seen->map, &seen->node);
    /* The publisher's two puts keep their room. Without any, a restart forgets the id again. */
    if (seen->stored && unstore && warren__journal_reserve(queue->services->journal, 3, 0)) {
        warren__journal_remove(queue->services->journal, seen_place(queue, seen));
    }
    warren__seen_abandon(queue, seen);
}

uint64_t warren__seen_due_ms(const struct queue *queue)
{
    return queue->seen && queue->seen->oldest && !queue->deleted
               ? queue->seen->oldest->until_ms + SEEN_GRACE_MS
               : NEVER;
}

void warren__seen_expire(struct queue *queue)
{
    uint64_t now_ms = warren__now_ms(queue->services->timers);
    while (queue->seen && queue->seen->oldest && queue->seen->oldest->until_ms <= now_ms) {
        seen_forget_oldest(queue, true);
    }
}

bool warren__seen_contains(struct queue *queue, warren_bytes id)
{
    struct seen_ids *ids = queue->seen;
    if (!ids) {
        return false;
    }
    warren__seen_expire(queue);
    for (struct map_node *node = warren__map_find(&ids->map, seen_hash(ids, id)); node;
         node = warren__map_find_next(node)) {
        const struct seen_id *seen = CONTAINER_OF(node, struct seen_id, node);
        if (warren__bytes_equal(id, (warren_bytes){seen->bytes, seen->size})) {
            return true;
        }
    }
    return false;
}

struct seen_id *warren__seen_prepare(struct queue *queue, warren_bytes id, bool stored)
{
    const struct queue_services *services = queue->services;
    if (!queue->seen) {
        queue->seen = warren__allocate_zeroed(services->host, sizeof *queue->seen);
    }
    struct seen_id *seen =
        queue->seen ? warren__account_allocate(services->account, sizeof *seen + id.size) : NULL;
    if (!seen) {
        return NULL;
    }
    *seen = (struct seen_id){.stored = stored, .size = (uint8_t)id.size};
    warren__store_bytes(seen->bytes, id);
    if (stored) {
        struct carver carver = {.account = services->account};
        seen->to_store = warren__message_compose(
            &carver, &(struct message_parts){.content.routing_key = id, .ttl_ms = NEVER});
        warren__carver_close(&carver);
        if (!seen->to_store) {
            warren__seen_abandon(queue, seen);
            return NULL;
        }
    }
    return seen;
}

static void seen_link(struct queue *queue, struct seen_id *seen)
{
    struct seen_ids *ids = queue->seen;
    warren__map_insert(queue->services->host, &ids->map, &seen->node,
                       seen_hash(ids, (warren_bytes){seen->bytes, seen->size}));
    *(ids->oldest ? &ids->newest->newer : &ids->oldest) = seen;
    ids->newest = seen;
}

void warren__seen_commit(struct queue *queue, struct seen_id *seen, const struct entry *entry,
                         uint64_t deadline_ms)
{
    seen->sequence = entry->sequence;
    seen->until_ms = deadline_ms;
    if (seen->to_store) {
        /* The publisher reserved room for this. */
        warren__journal_put(queue->services->journal, seen_place(queue, seen),
                            (struct standing){.deadline_wall_ms = deadline_ms}, seen->to_store);
        seen->to_store = NULL;
    }
    seen_link(queue, seen);
    while (queue->seen->map.count > queue->traits.deduplication_size) {
        seen_forget_oldest(queue, true);
    }
}

struct seen_load {
    struct journal_load request;
    struct queue *queue;
    warren_status status;
    struct latch finished;
};

static bool seen_on_message(struct journal_load *request, uint64_t sequence,
                            struct standing standing, struct payload payload)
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
    seen->stored = true;
    seen->sequence = sequence;
    seen->until_ms = MIN_OF(standing.deadline_wall_ms, NO_DEADLINE);
    seen_link(load->queue, seen);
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
    if (queue->seen) {
        while (queue->seen->oldest) {
            seen_forget_oldest(queue, false);
        }
        warren__map_free(queue->services->host, &queue->seen->map);
        warren__free(queue->services->host, queue->seen);
        queue->seen = NULL;
    }
}
