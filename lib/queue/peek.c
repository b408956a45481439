#include "queue/peek.h"

#include "base/sort.h"

/* One look, under the queue's lock. What it adds has no references yet. */
struct look {
    const warren_host *host;
    struct peek *peek;
    struct peeked seen;  /* The last place that an earlier look got to. */
    struct block *paged; /* The first that is in the way. */
    struct peeked barrier;
};

static bool peeked_precedes(const void *left, const void *right)
{
    const struct peeked *a = left;
    const struct peeked *b = right;
    return a->lane != b->lane ? a->lane > b->lane : a->entry.sequence < b->entry.sequence;
}

/* Returns how many of its messages are new, or 1 if it is paged and any may be. */
static size_t look_at_block(struct look *look, struct block *block)
{
    struct peeked place = {{.sequence = warren__block_last_sequence(block)}, block->lane};
    if (!peeked_precedes(&look->seen, &place)) {
        return 0;
    }
    if (!block->capacity) {
        place.entry.sequence = warren__block_first_sequence(block);
        if (!look->paged || peeked_precedes(&place, &look->barrier)) {
            look->paged = block;
            look->barrier = place;
        }
        return 1;
    }
    size_t count = 0;
    for (size_t at = block->first; at < block->end; at++) {
        place.entry = block->entries[at];
        count += peeked_precedes(&look->seen, &place) &&
                 warren__buffer_append(look->host, &look->peek->found, &place, sizeof place);
    }
    return count;
}

/* The blocks interleave, but the first few messages are in as many of the first blocks. */
static void look_at_requeued(struct look *look, struct backlog *backlog, size_t wanted)
{
    struct heap visited = {0};
    for (size_t blocks = 0; backlog->requeued.least && blocks < wanted && !look->paged;) {
        struct block *block = CONTAINER_OF(backlog->requeued.least, struct block, order);
        warren__heap_remove(&backlog->requeued, &block->order);
        warren__heap_insert(&visited, &block->order);
        struct peeked first = {{.sequence = warren__block_first_sequence(block)}, block->lane};
        look_at_block(look, block);
        blocks += peeked_precedes(&look->seen, &first);
    }
    for (struct heap_cell *resource; (resource = visited.least);) {
        warren__heap_remove(&visited, resource);
        warren__heap_insert(&backlog->requeued, resource);
    }
}

static void look_at_lanes(struct look *look, struct backlog *backlog, size_t wanted)
{
    size_t count = 0;
    LIST_EACH (lane_link, &backlog->lanes) {
        LIST_EACH (link, &CONTAINER_OF(lane_link, struct lane, link)->blocks) {
            struct block *block = warren__block_at(link);
            size_t added = look_at_block(look, block);
            count += added;
            if (count >= wanted || (added && !block->capacity)) {
                return;
            }
        }
    }
}

warren_status warren__queue_peek(struct queue *queue, struct peek *peek, struct follow_up *after)
{
    size_t count = warren__peek_count(peek);
    struct look look = {.host = queue->services->host, .peek = peek, .seen.lane = LANE_WAITING};
    if (count) {
        look.seen = ((struct peeked *)(void *)peek->found.data)[count - 1];
    }
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    look_at_requeued(&look, &queue->backlog, peek->limit - count);
    look_at_lanes(&look, &queue->backlog, peek->limit - count);
    struct peeked *all = (void *)peek->found.data;
    size_t end = peek->found.failed ? count : warren__peek_count(peek);
    if (end > count && queue->backlog.requeued.least) {
        warren__sort(all + count, end - count, sizeof *all, peeked_precedes);
    }
    for (; count < MIN_OF(end, peek->limit) &&
           (!look.paged || peeked_precedes(&all[count], &look.barrier));
         count++) {
        warren__message_retain(all[count].entry.message);
        peek->held_bytes += (size_t)warren__entry_weight(&all[count].entry) + sizeof *all;
    }
    peek->found.size = count * sizeof *all;
    warren_status status = peek->found.failed ? WARREN_ERR_NO_MEMORY : WARREN_OK;
    queue->kept_sequence = queue->consumer_count ? queue->kept_sequence : NEVER;
    if (status == WARREN_OK && look.paged && count < peek->limit) {
        peek->wanted_bytes = warren__queue_load_size(queue, look.paged);
        status = warren__queue_load(
                     queue, look.paged,
                     (struct demand){.held = warren__peek_has_enough(queue, peek) ? SIZE_MAX : 0})
                     ? WARREN_ERR_WOULD_BLOCK
                     : WARREN_ERR_FULL;
    }
    warren__queue_unlock(queue);
    return status;
}

void warren__peek_free(const warren_host *host, struct peek *peek)
{
    for (size_t at = 0; at < warren__peek_count(peek); at++) {
        warren__message_release(((struct peeked *)(void *)peek->found.data)[at].entry.message);
    }
    warren__buffer_free(host, &peek->found);
}
