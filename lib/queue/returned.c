/*
 * A backlog's requeued messages: a four-way heap in delivery order, whose room is reserved ahead.
 * Beside each place is the earliest deadline at or below it, which leads to what expires next.
 */
#include "base/sort.h"
#include "queue/backlog.h"

enum {
    RETURNED_WAYS = 4
};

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

static void returned_measure(struct backlog *backlog, size_t at)
{
    size_t count = warren__loose_count(&backlog->returned);
    uint64_t *deadlines = backlog->returned_deadlines;
    uint64_t earliest_ms =
        at < count ? warren__entry_deadline(&returned_entries(backlog)[at].entry) : NO_DEADLINE;
    for (size_t child = RETURNED_WAYS * at + 1; child <= RETURNED_WAYS * (at + 1) && child < count;
         child++) {
        earliest_ms = MIN_OF(earliest_ms, deadlines[child]);
    }
    deadlines[at] = earliest_ms;
}

/* Follows a change to this place, or to any above it. With no deadline, all say so already. */
static void returned_measure_upwards(struct backlog *backlog, size_t at)
{
    if (backlog->returned_earliest_ms == NO_DEADLINE) {
        return;
    }
    for (; at; at = (at - 1) / RETURNED_WAYS) {
        returned_measure(backlog, at);
    }
    returned_measure(backlog, 0);
    backlog->returned_earliest_ms = backlog->returned_deadlines[0];
}

static void returned_measure_all(struct backlog *backlog)
{
    backlog->returned_earliest_ms = NO_DEADLINE;
    for (size_t at = warren__loose_count(&backlog->returned); at-- > 0;) {
        returned_measure(backlog, at);
        backlog->returned_earliest_ms = backlog->returned_deadlines[at];
    }
}

/* Fills a vacant place, and moves the entry up or down to where it belongs. */
static void returned_place(struct backlog *backlog, size_t vacant, struct loose_entry moving)
{
    struct loose_entry *heap = returned_entries(backlog);
    size_t count = warren__loose_count(&backlog->returned);
    size_t at = vacant;
    while (at && returned_is_before(&moving, &heap[(at - 1) / RETURNED_WAYS])) {
        heap[at] = heap[(at - 1) / RETURNED_WAYS];
        at = (at - 1) / RETURNED_WAYS;
    }
    for (size_t first; (first = RETURNED_WAYS * at + 1) < count;) {
        size_t least = first;
        for (size_t child = first + 1; child < MIN_OF(first + RETURNED_WAYS, count); child++) {
            least = returned_is_before(&heap[child], &heap[least]) ? child : least;
        }
        if (!returned_is_before(&heap[least], &moving)) {
            break;
        }
        heap[at] = heap[least];
        at = least;
    }
    heap[at] = moving;
    backlog->returned_earliest_ms =
        MIN_OF(backlog->returned_earliest_ms, warren__entry_deadline(&moving.entry));
    returned_measure_upwards(backlog, MAX_OF(at, vacant));
}

static void returned_remove(struct backlog *backlog, size_t at)
{
    backlog->returned.size -= sizeof(struct loose_entry);
    size_t last = warren__loose_count(&backlog->returned);
    returned_measure_upwards(backlog, last);
    if (at < last) {
        returned_place(backlog, at, returned_entries(backlog)[last]);
    }
}

bool warren__returned_reserve(struct backlog *backlog, size_t count)
{
    const warren_host *host = backlog->account->memory->host;
    size_t room = backlog->returned_reserved + count;
    if (!warren__buffer_reserve(host, &backlog->returned, room * sizeof(struct loose_entry))) {
        backlog->returned.failed = false;
        return false;
    }
    size_t places = backlog->returned.capacity / sizeof(struct loose_entry);
    if (places > backlog->returned_places) {
        uint64_t *deadlines =
            warren__reallocate(host, backlog->returned_deadlines, places * sizeof *deadlines);
        if (!deadlines) {
            return false;
        }
        backlog->returned_deadlines = deadlines;
        backlog->returned_places = places;
    }
    backlog->returned_reserved += count;
    return true;
}

void warren__returned_unreserve(struct backlog *backlog, size_t count)
{
    backlog->returned_reserved -= count;
    if (!backlog->returned_reserved && !backlog->returned.size) {
        warren__buffer_free(backlog->account->memory->host, &backlog->returned);
        warren__free(backlog->account->memory->host, backlog->returned_deadlines);
        backlog->returned_deadlines = NULL;
        backlog->returned_places = 0;
    }
}

void warren__returned_push(struct backlog *backlog, struct loose_entry loose)
{
    backlog->returned.size += sizeof(struct loose_entry);
    backlog->returned_reserved--;
    size_t last = warren__loose_count(&backlog->returned) - 1;
    backlog->returned_deadlines[last] = NO_DEADLINE;
    returned_place(backlog, last, loose);
    backlog->ready++;
    backlog->ready_bytes += loose.entry.message->body_size;
}

void warren__returned_pop(struct backlog *backlog)
{
    returned_remove(backlog, 0);
}

COLD void warren__returned_sort(struct backlog *backlog)
{
    warren__sort(backlog->returned.data, warren__loose_count(&backlog->returned),
                 sizeof(struct loose_entry), returned_is_before);
    returned_measure_all(backlog);
}

static bool returned_is_due_before(const void *a, const void *b)
{
    uint64_t a_ms = warren__entry_deadline(&((const struct loose_entry *)a)->entry);
    uint64_t b_ms = warren__entry_deadline(&((const struct loose_entry *)b)->entry);
    return a_ms != b_ms ? a_ms < b_ms : returned_is_before(a, b);
}

static size_t returned_find_earliest(const struct backlog *backlog)
{
    uint64_t earliest_ms = backlog->returned_earliest_ms;
    size_t at = 0;
    while (warren__entry_deadline(&returned_entries(backlog)[at].entry) != earliest_ms) {
        at = RETURNED_WAYS * at + 1;
        while (backlog->returned_deadlines[at] != earliest_ms) {
            at++;
        }
    }
    return at;
}

void warren__returned_take_due(struct backlog *backlog, uint64_t now_ms, struct buffer *leaving)
{
    size_t left_before = warren__loose_count(leaving);
    while (backlog->returned_earliest_ms <= now_ms) {
        size_t at = returned_find_earliest(backlog);
        struct loose_entry loose = returned_entries(backlog)[at];
        loose.reason = loose.reason ? loose.reason : WARREN_REASON_EXPIRED;
        if (!warren__buffer_append(backlog->account->memory->host, leaving, &loose, sizeof loose)) {
            break;
        }
        backlog->ready--;
        backlog->ready_bytes -= loose.entry.message->body_size;
        returned_remove(backlog, at);
    }
    size_t left = warren__loose_count(leaving) - left_before;
    if (left) {
        warren__sort((struct loose_entry *)(void *)leaving->data + left_before, left,
                     sizeof(struct loose_entry), returned_is_due_before);
    }
}

/* Puts neighbours of one lane at its front. */
static bool returned_make_block(struct backlog *backlog, const struct loose_entry *entries,
                                size_t count)
{
    struct lane *lane = warren__backlog_lane(backlog, entries->lane);
    struct block *block = lane ? warren__block_create(backlog->account, count) : NULL;
    if (!block) {
        return false;
    }
    for (size_t at = 0; at < count; at++) {
        block->entries[block->end++] = entries[at].entry;
        backlog->ready--;
        backlog->ready_bytes -= entries[at].entry.message->body_size;
    }
    warren__backlog_insert(backlog, lane, &lane->blocks, block);
    return true;
}

COLD void warren__returned_rejoin(struct backlog *backlog, const uint64_t *floors)
{
    warren__returned_sort(backlog);
    struct loose_entry *sorted = returned_entries(backlog);
    size_t all = warren__loose_count(&backlog->returned);
    size_t end = all;
    size_t stayers = all; /* They gather from here to `all`. */
    while (end) {
        unsigned lane = sorted[end - 1].lane;
        size_t start = end;
        while (start && end - start < BLOCK_MAX_ENTRIES && sorted[start - 1].lane == lane &&
               sorted[start - 1].entry.sequence >= floors[lane] && !sorted[start - 1].reason) {
            start--;
        }
        if (start == end) {
            sorted[--stayers] = sorted[--end];
        } else if (returned_make_block(backlog, sorted + start, end - start)) {
            end = start;
        } else {
            break;
        }
    }
    memmove(sorted + end, sorted + stayers, (all - stayers) * sizeof *sorted);
    backlog->returned.size = (end + all - stayers) * sizeof *sorted;
    returned_measure_all(backlog);
}
