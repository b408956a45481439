/* A backlog's requeued messages: a binary heap in delivery order, whose room is reserved ahead. */
#include "base/sort.h"
#include "queue/backlog.h"

static struct loose_entry *returned_entries(const struct backlog *backlog)
{
    return (void *)backlog->returned.data;
}

static bool returned_is_before(const void *left, const void *right)
{
    const struct loose_entry *a = left;
    const struct loose_entry *b = right;
    return a->lane != b->lane ? a->lane > b->lane : a->entry.sequence < b->entry.sequence;
}

static void returned_sift_down(struct loose_entry *heap, size_t count, size_t at)
{
    struct loose_entry moving = heap[at];
    for (size_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        if (child + 1 < count && returned_is_before(&heap[child + 1], &heap[child])) {
            child++;
        }
        if (!returned_is_before(&heap[child], &moving)) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

bool warren__returned_reserve(struct backlog *backlog, size_t count)
{
    size_t room = (backlog->returned_reserved + count) * sizeof(struct loose_entry);
    if (!warren__buffer_reserve(backlog->account->memory->host, &backlog->returned, room)) {
        backlog->returned.failed = false;
        return false;
    }
    backlog->returned_reserved += count;
    return true;
}

void warren__returned_unreserve(struct backlog *backlog, size_t count)
{
    backlog->returned_reserved -= count;
    if (!backlog->returned_reserved && !backlog->returned.size) {
        warren__buffer_free(backlog->account->memory->host, &backlog->returned);
    }
}

void warren__returned_push(struct backlog *backlog, struct entry entry, unsigned lane)
{
    struct loose_entry *heap = returned_entries(backlog);
    struct loose_entry added = {.entry = entry, .lane = (uint16_t)lane};
    size_t at = warren__loose_count(&backlog->returned);
    for (; at && returned_is_before(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2) {
        heap[at] = heap[(at - 1) / 2];
    }
    heap[at] = added;
    backlog->returned.size += sizeof added;
    backlog->returned_reserved--;
    backlog->returned_earliest_ms =
        MIN_OF(backlog->returned_earliest_ms, warren__entry_deadline(&entry));
    backlog->ready++;
    backlog->ready_bytes += entry.message->body_size;
}

void warren__returned_pop(struct backlog *backlog)
{
    struct loose_entry *heap = returned_entries(backlog);
    backlog->returned.size -= sizeof *heap;
    size_t count = warren__loose_count(&backlog->returned);
    if (count) {
        heap[0] = heap[count];
        returned_sift_down(heap, count, 0);
    } else {
        backlog->returned_earliest_ms = NO_DEADLINE;
    }
}

void warren__returned_sort(struct backlog *backlog)
{
    warren__sort(backlog->returned.data, warren__loose_count(&backlog->returned),
                 sizeof(struct loose_entry), returned_is_before);
}

static bool returned_is_due_before(const void *a, const void *b)
{
    uint64_t a_ms = warren__entry_deadline(&((const struct loose_entry *)a)->entry);
    uint64_t b_ms = warren__entry_deadline(&((const struct loose_entry *)b)->entry);
    return a_ms != b_ms ? a_ms < b_ms : returned_is_before(a, b);
}

void warren__returned_take_due(struct backlog *backlog, uint64_t now_ms, struct buffer *leaving)
{
    const warren_host *host = backlog->account->memory->host;
    struct loose_entry *heap = returned_entries(backlog);
    size_t left_before = warren__loose_count(leaving);
    size_t kept = 0;
    backlog->returned_earliest_ms = NO_DEADLINE;
    for (size_t at = 0; at < warren__loose_count(&backlog->returned); at++) {
        struct loose_entry loose = heap[at];
        uint64_t deadline_ms = warren__entry_deadline(&loose.entry);
        loose.reason = WARREN_REASON_EXPIRED;
        if (deadline_ms <= now_ms && warren__buffer_append(host, leaving, &loose, sizeof loose)) {
            backlog->ready--;
            backlog->ready_bytes -= loose.entry.message->body_size;
        } else {
            backlog->returned_earliest_ms = MIN_OF(backlog->returned_earliest_ms, deadline_ms);
            heap[kept++] = heap[at];
        }
    }
    backlog->returned.size = kept * sizeof *heap;
    size_t left = warren__loose_count(leaving) - left_before;
    if (left) {
        warren__sort((struct loose_entry *)(void *)leaving->data + left_before, left, sizeof *heap,
                     returned_is_due_before);
        for (size_t at = kept / 2; at-- > 0;) {
            returned_sift_down(heap, kept, at);
        }
    }
}

void warren__returned_rejoin(struct backlog *backlog)
{
    warren__returned_sort(backlog);
    const struct loose_entry *sorted = returned_entries(backlog);
    while (backlog->returned.size) {
        size_t end = warren__loose_count(&backlog->returned);
        size_t start = end - 1;
        while (start && end - start < BLOCK_MAX_ENTRIES &&
               sorted[start - 1].lane == sorted[start].lane) {
            start--;
        }
        struct lane *lane = warren__backlog_lane(backlog, sorted[start].lane);
        struct block *block = lane ? warren__block_create(backlog->account, end - start) : NULL;
        if (!block) {
            return;
        }
        for (size_t at = start; at < end; at++) {
            block->entries[block->end++] = sorted[at].entry;
            backlog->ready--;
            backlog->ready_bytes -= sorted[at].entry.message->body_size;
        }
        backlog->returned.size = start * sizeof *sorted;
        warren__backlog_insert(backlog, lane, &lane->blocks, block);
    }
    backlog->returned_earliest_ms = NO_DEADLINE;
}
