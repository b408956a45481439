/* Putting one message into the queues that it was routed to, and into the journal. */
#ifndef WARREN_VHOST_SEND_H
#define WARREN_VHOST_SEND_H

#include "vhost/work.h"

/* How many queues did what. */
struct sent {
    size_t accepted; /* Or had seen it already. */
    size_t refused;
    size_t failed;                     /* For want of memory. */
    struct named_queue *first_refusal; /* Of either kind. */
    bool stored;
};

static inline bool warren__is_stored_in(const struct named_queue *queue, bool persistent)
{
    return queue->queue.stored && (persistent || queue->queue.stores_all);
}

/* Whether the queue stores the message or its id, delays it, or is watched by the event hook. */
static ALWAYS_INLINE bool warren__send_needs_care(const struct work *work,
                                                  const struct named_queue *queue,
                                                  const struct arrival *arrival,
                                                  uint64_t header_delay_ms)
{
    return warren__wants_events(work->vhost) || header_delay_ms ||
           (queue->queue.stored && (warren__message_is_persistent(arrival->message) ||
                                    arrival->id.size || queue->queue.stores_all));
}

/* For a message that needs care, or that the queue's gate has turned away. */
void warren__send_slowly(struct work *work, struct named_queue *queue, struct arrival *arrival,
                         uint64_t header_delay_ms, struct sent *sent);

/* Takes over the caller's reference to the arrival's message. There is at least one queue. */
static ALWAYS_INLINE void warren__send(struct work *work, struct destinations to,
                                       struct arrival *arrival, struct sent *sent)
{
    *sent = (struct sent){.accepted = to.count};
    if (to.count > 1) {
        atomic_fetch_add_explicit(&arrival->message->references, (unsigned)to.count - 1,
                                  memory_order_relaxed);
    }
    for (size_t at = 0; at < to.count; at++) {
        struct named_queue *queue = to.queues[at];
        struct entry entry;
        if (UNLIKELY(warren__send_needs_care(work, queue, arrival, to.header_delay_ms) ||
                     !warren__queue_pass_gate(&queue->queue, arrival, &entry))) {
            struct arrival own = *arrival;
            warren__send_slowly(work, queue, &own, to.header_delay_ms, sent);
            arrival->start_ms = own.start_ms;
        }
    }
}

/* The same, out of line, for all but the publisher's path. */
struct sent warren__forward(struct work *work, struct destinations to, struct arrival *arrival);

/* How much of what the queues hold is counted. */
enum counting {
    COUNT_ROUGHLY, /* Too much perhaps, but with no lock and no follow-up. */
    COUNT_ALL,
    COUNT_STAYING, /* Not what is leaving. */
    COUNT_QUEUED   /* Nor what is unsettled. */
};

/* What sending a message with `size` bytes of head and body asks of the memory bound. */
struct demand warren__demand_to_send(struct destinations to, size_t size, enum counting counting,
                                     struct follow_up *after);

#endif
