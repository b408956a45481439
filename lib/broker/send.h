/* Putting one message into the queues that it was routed to, and into the journal. */
#ifndef WARREN_BROKER_SEND_H
#define WARREN_BROKER_SEND_H

#include "broker/work.h"

/* How many queues did what. */
struct sent {
    size_t accepted; /* Or had seen it already. */
    size_t refused;
    size_t failed;                      /* For want of memory. */
    struct hosted_queue *first_refusal; /* Of either kind. */
    bool stored;
};

/* For a queue that keeps the message in storage, delays it, or is watched by the event hook. */
enum admission warren__send_with_care(struct work *work, struct hosted_queue *queue,
                                      struct arrival *arrival, uint64_t header_delay_ms);

void warren__send_turned_away(struct work *work, struct hosted_queue *queue,
                              struct message *message, enum admission admission, struct sent *sent);

static inline bool warren__is_stored_in(const struct hosted_queue *queue, bool persistent)
{
    return persistent && queue->queue.stored;
}

/* Takes over the caller's reference to the arrival's message. There is at least one queue. */
static ALWAYS_INLINE struct sent warren__send(struct work *work, struct destinations to,
                                              struct arrival *arrival)
{
    struct message *message = arrival->message;
    bool persistent = warren__message_is_persistent(message);
    bool needs_care = warren__wants_events(work->vhost) || to.header_delay_ms;
    struct sent sent = {0};
    if (to.count > 1) {
        atomic_fetch_add_explicit(&message->references, (unsigned)to.count - 1,
                                  memory_order_relaxed);
    }
    for (size_t at = 0; at < to.count; at++) {
        struct hosted_queue *queue = to.queues[at];
        enum admission admission =
            UNLIKELY(needs_care || (queue->queue.stored && (persistent || arrival->id.size)))
                ? warren__send_with_care(work, queue, arrival, to.header_delay_ms)
                : warren__queue_enqueue(&queue->queue, arrival, &work->after);
        if (LIKELY(admission == ADMITTED)) {
            sent.accepted++;
        } else {
            warren__send_turned_away(work, queue, message, admission, &sent);
        }
        sent.stored |= warren__is_stored_in(queue, persistent) &&
                       (admission == ADMITTED || admission == ADMISSION_DUPLICATE);
    }
    return sent;
}

/* The same, out of line, for all but the publisher's path. */
struct sent warren__forward(struct work *work, struct destinations to, struct arrival *arrival);

#endif
