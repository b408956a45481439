/* Calls that return a delivery, and what a delivery shows. */
#ifndef WARREN_CHANNEL_RECEIVE_H
#define WARREN_CHANNEL_RECEIVE_H

#include "channel/channel.h"

/* What has to follow the handing over of some deliveries. */
void warren__delivery_prepare_slowly(warren_delivery *delivery, struct queue *queue);

static inline void warren__delivery_prepare(warren_channel *channel, warren_delivery *delivery,
                                            struct queue *queue)
{
    if (UNLIKELY((delivery->entry.state & ENTRY_REDELIVERED) ||
                 ((delivery->entry.state & ENTRY_STORED) &&
                  (delivery->auto_ack ||
                   atomic_load_explicit(&queue->records_deliveries, memory_order_relaxed))) ||
                 channel->broker->options.on_event ||
                 atomic_load_explicit(&queue->ack_timeout_ms, memory_order_relaxed) != NEVER)) {
        warren__delivery_prepare_slowly(delivery, queue);
    }
    if (UNLIKELY(delivery->tag >= channel->ledger.audit_tag)) {
        warren__ledger_audit(delivery);
    }
}

/* As warren__consumer_take, and ready for the application. */
warren_status warren__channel_take(warren_channel *channel, warren_consumer *consumer,
                                   enum take_mode mode, struct taken *taken);

/* Follows a take that would block: waits until another is worth trying, or arranges `on_retry`. */
warren_status warren__channel_await_take(warren_channel *channel, warren_consumer *consumer,
                                         const struct taken *taken);

#endif
