#include "vhost/send.h"

#include "catalog/history.h"

static enum admission send_with_care(struct work *work, struct named_queue *queue,
                                     struct arrival *arrival, bool stored)
{
    struct message *message = arrival->message;
    if (stored || (queue->queue.stored && queue->queue.traits.deduplication_ms)) {
        /* One put for the message, and one for its id. */
        if (!warren__journal_reserve(warren__work_journal(work), 2, 0)) {
            return ADMISSION_NO_MEMORY;
        }
        arrival->flags |= stored ? ENTRY_STORED : 0;
    }
    warren__message_retain(message); /* A consumer may be done with it before this returns. */
    arrival->lane = warren__queue_lane_of(&queue->queue, message);
    enum admission admission = warren__queue_pass_gate(&queue->queue, arrival, &arrival->entry)
                                   ? ADMITTED
                                   : warren__queue_admit(&queue->queue, arrival, &work->after);
    if (admission == ADMITTED && !arrival->again) {
        warren__work_note(work, WARREN_EVENT_ENQUEUED, queue, message);
    }
    if (admission != ADMITTED || !stored) {
        warren__message_drop(message);
        return admission;
    }
    warren__journal_put(warren__work_journal(work),
                        warren__queue_place(&queue->queue, &arrival->entry, arrival->lane),
                        warren__entry_metadata(&arrival->entry, false), message);
    if (warren__entry_deadline(&arrival->entry) != NO_DEADLINE) {
        warren__store_clock(work->vhost->broker, false);
    }
    return admission;
}

static void send_turned_away(struct work *work, struct named_queue *queue, struct message *message,
                             enum admission admission, struct sent *sent)
{
    sent->accepted -= admission != ADMISSION_DUPLICATE;
    sent->refused += admission == ADMISSION_REFUSED || admission == ADMISSION_REFUSED_AND_KEPT;
    sent->failed += admission == ADMISSION_NO_MEMORY;
    if (!sent->first_refusal && (sent->refused || sent->failed)) {
        sent->first_refusal = queue;
    }
    if (admission == ADMISSION_DUPLICATE || admission == ADMISSION_REFUSED) {
        warren_reason reason =
            admission == ADMISSION_REFUSED ? WARREN_REASON_OVERFLOW : WARREN_REASON_DUPLICATE;
        warren__work_lose(work,
                          (struct noted_event){WARREN_EVENT_DROPPED, reason, queue, message, 1});
    }
    if (admission != ADMISSION_REFUSED_AND_KEPT) {
        warren__message_drop(message);
    }
}

void warren__send_slowly(struct work *work, struct named_queue *queue, struct arrival *arrival,
                         uint64_t header_delay_ms, struct sent *sent)
{
    bool stored = warren__is_stored_in(queue, warren__message_is_persistent(arrival->message));
    if (queue->role == ROLE_HOLDING) {
        arrival->delay_ms += header_delay_ms;
    }
    enum admission admission = warren__send_needs_care(work, queue, arrival, header_delay_ms)
                                   ? send_with_care(work, queue, arrival, stored)
                                   : warren__queue_admit(&queue->queue, arrival, &work->after);
    sent->stored |= stored && (admission == ADMITTED || admission == ADMISSION_DUPLICATE);
    if (admission != ADMITTED) {
        send_turned_away(work, queue, arrival->message, admission, sent);
    }
}

struct sent warren__forward(struct work *work, struct destinations to, struct arrival *arrival)
{
    struct sent sent;
    warren__send(work, to, arrival, &sent);
    return sent;
}

struct demand warren__demand_to_send(struct destinations to, size_t size, enum counting counting,
                                     struct follow_up *after)
{
    uint64_t largest = 0;
    uint64_t total = 0;
    for (size_t at = 0; at < to.count; at++) {
        struct queue *queue = &to.queues[at]->queue;
        uint64_t held = warren__queue_estimate(queue);
        if (counting != COUNT_ROUGHLY && held) {
            struct footprint footprint = warren__queue_measure(queue, after);
            held = footprint.queued + (counting != COUNT_QUEUED ? footprint.unsettled : 0) +
                   (counting == COUNT_ALL ? footprint.leaving : 0);
        }
        largest = MAX_OF(largest, held);
        total += held;
    }
    /* The queues are taken to share their messages, and to have only their entries to themselves.
     */
    uint64_t held =
        largest + (total - largest) / (size + ENTRY_OVERHEAD_BYTES) * sizeof(struct entry);
    struct demand demand = {.held = (size_t)MIN_OF(held, (uint64_t)SIZE_MAX),
                            .size = size,
                            .is_awaited = counting != COUNT_ROUGHLY && !held};
    for (size_t at = 0; demand.is_awaited && at < to.count; at++) {
        demand.is_awaited = warren__queue_measure(&to.queues[at]->queue, after).drains;
    }
    return demand;
}
