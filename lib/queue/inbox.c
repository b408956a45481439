/* The way into a queue: the inbox and its gate, and admitting what the gate turns away. */
#include "queue/held.h"
#include "queue/seen.h"

enum {
    INBOX_MIN_ENTRIES = 4,
    INBOX_SIZES = 13,
    INBOX_MAX_ENTRIES = 512,
    INBOX_SHARE_OF_BOUND = 16, /* All inboxes together take no more than this fraction. */
    /* A publisher that empties the inbox itself holds up a consumer, so then it is let grow. */
    INBOX_MAX_CONSUMED_ENTRIES = 32768
};

static bool gate_may_open(const struct queue *queue)
{
    /* A consumer that is coming back anyway can wait for its messages, unless waiting could let
     * another overtake them. */
    bool consumers_can_wait =
        !queue->eager_count && !(queue->returning_count && queue->traits.max_priority);
    return consumers_can_wait && !queue->traits.deduplication_ms && queue->counters &&
           !queue->stalled && !queue->deleted && !warren__queue_is_behind(queue);
}

/* A message that a consumer has room for must not expire in the inbox. */
static uint64_t gate_deadline(const struct queue *queue)
{
    return queue->returning_count ? NO_DEADLINE : MIN_OF(queue->timer_due_ms, NO_DEADLINE);
}

bool warren__queue_gate_is_stale(const struct queue *queue)
{
    return queue->gate_open != gate_may_open(queue) ||
           (queue->gate_open && queue->granted_deadline_ms != gate_deadline(queue));
}

static uint64_t gate_headroom(uint64_t limit, uint64_t used)
{
    return limit > used ? limit - used : 0;
}

static void inbox_resize(struct account *account, struct inbox *inbox, uint32_t capacity)
{
    struct entry *entries = NULL;
    if (capacity) {
        entries = warren__account_allocate(account, capacity * sizeof *entries);
        if (!entries) {
            return;
        }
    }
    warren__account_free(account, inbox->entries, inbox->capacity * sizeof *entries);
    atomic_fetch_add(&account->memory->inbox_bytes,
                     ((size_t)capacity - inbox->capacity) * sizeof *entries);
    *inbox = (struct inbox){.entries = entries, .capacity = capacity};
}

static bool inbox_may_grow(const struct account *account, uint32_t capacity)
{
    size_t total = atomic_load(&account->memory->inbox_bytes) + capacity * sizeof(struct entry);
    return capacity <= INBOX_MIN_ENTRIES ||
           (total <= account->memory->limit / INBOX_SHARE_OF_BOUND &&
            warren__account_is_ample(account, capacity * sizeof(struct entry)));
}

/* `amount` is the intake's, or all zero if that is not known. */
static bool intake_file(struct queue *queue, struct amount amount)
{
    struct inbox *intake = &queue->intake;
    bool singly = queue->traits.max_priority || !amount.count;
    uint32_t done = 0;
    while (done < intake->count) {
        unsigned lane = 0;
        if (singly) {
            lane = warren__queue_lane_of(queue, intake->entries[done].message);
            amount = warren__entries_amount(intake->entries + done, 1);
        }
        size_t filed =
            warren__backlog_append(&queue->backlog, lane, intake->entries + done, amount);
        done += (uint32_t)filed;
        if (filed < amount.count) {
            memmove(intake->entries, intake->entries + done,
                    (intake->count - done) * sizeof(struct entry));
            warren__queue_stall(queue);
            break;
        }
    }
    intake->count -= done;
    return intake->count == 0;
}

/* What counts against the length limits. Held dead letters do only where the limits refuse. */
static struct amount queue_length(const struct queue *queue)
{
    struct amount length = {queue->backlog.ready, queue->backlog.ready_bytes, 0};
    if (queue->settings->overflow >= WARREN_OVERFLOW_REJECT_PUBLISH) {
        length.count += warren__held_count(queue);
        length.body_bytes += warren__held_bytes(queue);
    }
    return length;
}

/* Swaps the empty intake for the inbox, and grants what the limits leave room for. */
static void inbox_swap_locked(struct queue *queue, bool open)
{
    struct inbox collected = queue->inbox;
    struct amount length = queue_length(queue);
    uint64_t ready = length.count + collected.count;
    uint64_t ready_bytes = length.body_bytes + (queue->granted_bytes - queue->gate_bytes);
    queue->inbox = queue->intake;
    queue->intake = collected;

    uint64_t room = gate_headroom(queue->settings->max_length, ready);
    uint64_t bytes = gate_headroom(queue->settings->max_bytes, ready_bytes);
    queue->gate_room = open ? (uint32_t)MIN_OF(room, queue->inbox.capacity) : 0;
    queue->gate_bytes = queue->granted_bytes =
        queue->settings->lazy ? MIN_OF(bytes, queue->services->run_bytes) : bytes;
    queue->gate_deadline_ms = queue->granted_deadline_ms = gate_deadline(queue);
    queue->gate_ttl_ms = queue->settings->message_ttl_ms;
    if (queue->gate_priority) {
        queue->gate_priority = 0;
        atomic_store_explicit(&queue->inbox_priority, 0, memory_order_relaxed);
    }
    atomic_store_explicit(&queue->stirred, false, memory_order_relaxed);
}

bool warren__queue_collect(struct queue *queue, bool shut)
{
    if (UNLIKELY(queue->intake.count) && !intake_file(queue, (struct amount){0})) {
        warren__lock(&queue->tail);
        queue->gate_room = 0;
        warren__unlock(&queue->tail);
        queue->gate_open = false;
        return false;
    }
    queue->gate_open = !shut && gate_may_open(queue);
    if (queue->gate_open && queue->intake.capacity < queue->inbox_wanted) {
        if (inbox_may_grow(queue->services->account, queue->inbox_wanted)) {
            inbox_resize(queue->services->account, &queue->intake, queue->inbox_wanted);
        } else {
            queue->inbox_wanted /= 2;
        }
    }
    warren__lock(&queue->tail);
    struct amount amount = {queue->inbox.count, queue->granted_bytes - queue->gate_bytes,
                            atomic_load_explicit(&queue->arrived_bytes, memory_order_relaxed) -
                                queue->collected_bytes};
    queue->collected_bytes += amount.resident_bytes;
    inbox_swap_locked(queue, queue->gate_open);
    warren__unlock(&queue->tail);
    if (!queue->intake.count) {
        return true;
    }
    queue->last_collected = queue->intake.count;
    queue->counters->published += queue->intake.count;
    return intake_file(queue, amount);
}

static void inbox_free(struct account *account, struct inbox *inbox)
{
    for (uint32_t at = 0; at < inbox->count; at++) {
        warren__message_drop(inbox->entries[at].message);
    }
    inbox_resize(account, inbox, 0);
}

void warren__queue_free_inbox(struct queue *queue)
{
    inbox_free(queue->services->account, &queue->intake);
    inbox_free(queue->services->account, &queue->inbox);
    queue->inbox_wanted = 0;
}

bool warren__queue_prepare(struct queue *queue)
{
    if (!queue->counters && warren__backlog_prepare(&queue->backlog, queue->traits.max_priority)) {
        queue->counters = warren__allocate_zeroed(queue->services->host, sizeof *queue->counters);
    }
    return queue->counters;
}

static bool queue_overflows(const struct queue *queue, size_t body_size)
{
    const struct settings *settings = queue->settings;
    struct amount length = queue_length(queue);
    return settings->overflow >= WARREN_OVERFLOW_REJECT_PUBLISH &&
           (length.count >= settings->max_length ||
            length.body_bytes + body_size > settings->max_bytes);
}

bool warren__queue_would_refuse(struct queue *queue, size_t body_size, struct follow_up *after)
{
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    bool refuses = queue_overflows(queue, body_size) &&
                   (queue_length(queue).count || warren__list_is_empty(&queue->available));
    warren__queue_unlock(queue);
    return refuses;
}

static enum admission arrival_refuse(struct queue *queue, const struct arrival *arrival)
{
    if (arrival->keeps_refusal) {
        return ADMISSION_GONE;
    }
    bool kept =
        queue->settings->overflow == WARREN_OVERFLOW_REJECT_PUBLISH_DLX &&
        warren__backlog_add_leaving(&queue->backlog, 0, (struct entry){.message = arrival->message},
                                    WARREN_REASON_OVERFLOW);
    return kept ? ADMISSION_REFUSED_AND_KEPT : ADMISSION_REFUSED;
}

static enum admission arrival_place(struct queue *queue, struct arrival *arrival,
                                    struct follow_up *after)
{
    struct entry counted = {.message = arrival->message};
    warren__queue_count_arrival(queue, &counted);
    queue->collected_bytes += warren__entry_weight(&counted);
    bool overflows = !arrival->again && queue_overflows(queue, arrival->message->body_size);
    if (overflows && (queue_length(queue).count || arrival->delay_ms)) {
        return arrival_refuse(queue, arrival);
    }
    uint64_t span_ms = arrival->delay_ms ? arrival->delay_ms
                                         : MIN_OF(arrival->ttl_ms, queue->settings->message_ttl_ms);
    arrival->lane =
        arrival->delay_ms ? LANE_WAITING : warren__queue_lane_of(queue, arrival->message);
    if (UNLIKELY(arrival->is_held)) {
        span_ms = NEVER;
        arrival->lane = LANE_HELD;
    }
    arrival->entry =
        (struct entry){arrival->message, queue->next_sequence++,
                       warren__entry_state(warren__arrival_deadline(queue, arrival, span_ms),
                                           arrival->deliveries, arrival->flags)};
    if (!warren__backlog_append(&queue->backlog, arrival->lane, &arrival->entry,
                                warren__entries_amount(&arrival->entry, 1))) {
        return ADMISSION_NO_MEMORY;
    }
    if (overflows) {
        /* It is alone in the queue, and a consumer with room comes before the limit. */
        warren__queue_dispatch(queue, arrival->entry.sequence, after);
        struct front unwanted = warren__backlog_front(&queue->backlog);
        if (unwanted.entry) {
            warren__backlog_pop(&queue->backlog, unwanted);
            return arrival_refuse(queue, arrival);
        }
    }
    queue->counters->published += !arrival->again;
    return ADMITTED;
}

static enum admission arrival_place_once(struct queue *queue, struct arrival *arrival,
                                         struct follow_up *after)
{
    if (!queue->traits.deduplication_ms || !arrival->id.size) {
        return arrival_place(queue, arrival, after);
    }
    if (warren__seen_contains(queue, arrival->id)) {
        return ADMISSION_DUPLICATE;
    }
    struct seen_id *seen = warren__seen_prepare(queue, arrival->id, arrival->flags & ENTRY_STORED);
    if (!seen) {
        return ADMISSION_NO_MEMORY;
    }
    enum admission admission = arrival_place(queue, arrival, after);
    if (admission == ADMITTED) {
        uint64_t until_ms =
            warren__arrival_deadline(queue, arrival, queue->traits.deduplication_ms);
        warren__seen_commit(queue, seen, &arrival->entry, until_ms);
    } else {
        warren__seen_abandon(queue, seen);
    }
    return admission;
}

/* Shuts the gate and deals with the inbox, so that the arrival comes after all that was there. */
static bool admit_earlier(struct queue *queue, struct follow_up *after)
{
    bool was_open = queue->gate_open;
    if ((was_open || queue->stalled) && !warren__queue_collect(queue, true)) {
        return false;
    }
    if (was_open && queue->last_collected >= queue->intake.capacity) {
        uint32_t most = queue->consumer_count ? INBOX_MAX_CONSUMED_ENTRIES : INBOX_MAX_ENTRIES;
        /* The queues of a fanout differ in size, or one publish would find them all full. */
        uint32_t next = queue->inbox_wanted
                            ? 2 * queue->inbox_wanted
                            : INBOX_MIN_ENTRIES + (uint32_t)(queue->id % INBOX_SIZES);
        queue->inbox_wanted = MIN_OF(next, most);
    }
    if (queue->settings->overflow >= WARREN_OVERFLOW_REJECT_PUBLISH) {
        warren__queue_dispatch(queue, NEVER, after);
        warren__queue_expire(queue, after);
    }
    return warren__queue_prepare(queue);
}

enum admission warren__queue_admit(struct queue *queue, struct arrival *arrival,
                                   struct follow_up *after)
{
    warren__queue_lock(queue);
    enum admission admission = ADMISSION_GONE;
    if (!queue->deleted) {
        admission = admit_earlier(queue, after) ? arrival_place_once(queue, arrival, after)
                                                : ADMISSION_NO_MEMORY;
        bool is_fresh = admission == ADMITTED && !(arrival->flags & ENTRY_REDELIVERED);
        warren__queue_advance_fresh(queue, is_fresh ? arrival->entry.sequence : NEVER, after);
        if (queue->backlog.ready) {
            warren__queue_stir(queue);
        }
    }
    warren__queue_unlock(queue);
    return admission;
}
