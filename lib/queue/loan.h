/*
 * A consumer that takes one message after another is *lent* the rest of the queue's front block, if
 * nothing could overtake it. It takes those entries under its ledger's lock alone, in order.
 *
 * They are still the queue's. Whoever locks the queue ends the loan and counts what was taken, so
 * the rest can go to another consumer, be purged or be overtaken as if there had been none.
 */
#ifndef WARREN_QUEUE_LOAN_H
#define WARREN_QUEUE_LOAN_H

#include "queue/queue.h"

enum loan_kind {
    LOAN_NONE,
    LOAN_TIMELESS,
    LOAN_TIMED /* Some of its entries have deadlines. */
};

/* Follows a take that left messages behind, with both locks held. */
enum loan_kind warren__loan_offer(warren_consumer *consumer);

/* Whether it has room for two, as the queue may have to hear that the last of it is used. */
static ALWAYS_INLINE bool warren__loan_is_within_limits(const warren_consumer *consumer)
{
    const struct ledger *ledger = consumer->ledger;
    /* Subtracting turns a prefetch of 0, which is no limit, into the greatest. */
    return !ledger->paused && consumer->in_flight < (size_t)consumer->options.prefetch - 1 &&
           ledger->in_flight < (size_t)ledger->prefetch - 1;
}

/* Hands over the next entry of a loan. NULL if the consumer has to visit the queue instead. */
static ALWAYS_INLINE warren_delivery *warren__loan_take(warren_consumer *consumer,
                                                        enum loan_kind kind)
{
    struct ledger *ledger = consumer->ledger;
    struct loan *loan = &consumer->loan;
    if (UNLIKELY(!warren__try_lock(&ledger->lock))) {
        return NULL;
    }
    warren_delivery *delivery = NULL;
    if (LIKELY(loan->next != loan->end && warren__loan_is_within_limits(consumer) &&
               warren__consumer_has_reserve(consumer) && warren__ledger_is_prepared(ledger) &&
               (kind == LOAN_TIMELESS || !warren__queue_may_be_due(consumer->queue, loan->next)))) {
        struct entry entry = *loan->next++;
        loan->body_bytes += entry.message->body_size;
        delivery = warren__delivery_make(consumer, entry);
        delivery->lane = 0;
        warren__delivery_hand_over(delivery);
        ledger->backlogged = true;
        ledger->listening = false;
    } else {
        consumer->loan_kind = LOAN_NONE;
    }
    warren__unlock(&ledger->lock);
    return delivery;
}

#endif
