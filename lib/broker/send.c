#include "broker/send.h"

enum admission warren__send_with_care(struct work *work, struct hosted_queue *queue,
                                      struct arrival *arrival, uint64_t header_delay_ms)
{
    struct message *message = arrival->message;
    struct arrival own = *arrival;
    if (queue->role == ROLE_HOLDING) {
        own.delay_ms += header_delay_ms;
    }
    bool stored = warren__is_stored_in(queue, warren__message_is_persistent(message));
    if (stored || (queue->queue.stored && queue->queue.traits.deduplication_ms)) {
        /* One put for the message, and one for its id. */
        if (!warren__journal_reserve(warren__work_journal(work), 2, 0)) {
            return ADMISSION_NO_MEMORY;
        }
        own.flags |= stored ? ENTRY_STORED : 0;
    }
    warren__message_retain(message); /* A consumer may be done with it before this returns. */
    enum admission admission = warren__queue_enqueue(&queue->queue, &own, &work->after);
    arrival->start_ms = own.start_ms;
    if (admission == ADMITTED && !own.again) {
        warren__work_note(work, WARREN_EVENT_ENQUEUED, queue, message);
    }
    if (admission != ADMITTED || !stored) {
        warren__message_release(message);
        return admission;
    }
    warren__journal_put(warren__work_journal(work),
                        warren__queue_place(&queue->queue, &own.entry, own.lane),
                        warren__entry_standing(&own.entry, false), message);
    if (warren__entry_deadline(&own.entry) != NO_DEADLINE) {
        warren__store_clock(work->vhost->broker, false);
    }
    return admission;
}

void warren__send_turned_away(struct work *work, struct hosted_queue *queue,
                              struct message *message, enum admission admission, struct sent *sent)
{
    sent->accepted += admission == ADMISSION_DUPLICATE;
    sent->refused += admission == ADMISSION_REFUSED || admission == ADMISSION_REFUSED_AND_KEPT;
    sent->failed += admission == ADMISSION_NO_MEMORY;
    if (!sent->first_refusal && (sent->refused || sent->failed)) {
        sent->first_refusal = queue;
    }
    if (admission == ADMISSION_DUPLICATE || admission == ADMISSION_REFUSED) {
        warren_reason reason =
            admission == ADMISSION_REFUSED ? WARREN_REASON_OVERFLOW : WARREN_REASON_DUPLICATE;
        warren__work_lose(work,
                          (struct happening){WARREN_EVENT_DROPPED, reason, queue, message, 1});
    }
    if (admission != ADMISSION_REFUSED_AND_KEPT) {
        warren__message_release(message);
    }
}

struct sent warren__forward(struct work *work, struct destinations to, struct arrival *arrival)
{
    return warren__send(work, to, arrival);
}
