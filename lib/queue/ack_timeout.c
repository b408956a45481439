#include "queue/ack_timeout.h"

#include "queue/consumer.h"
#include "queue/sweep.h"

enum {
    OVERDUE_SLOTS_PER_MS = 4096 /* How many deliveries the search for overdue ones may read. */
};

/* Marks and lists the consumers with an overdue delivery, each with a hold, and sets the timer. */
static warren_consumer *ledger_mark_overdue(struct ledger *ledger)
{
    uint64_t now_ms = warren__now_ms(ledger->timers);
    uint64_t next_ms = NEVER;
    warren_consumer *first = NULL;
    warren_consumer **end = &first;
    warren__lock(&ledger->lock);
    size_t count = ledger->slot_count;
    for (size_t at = ledger->first_slot; at < count; at++) {
        const warren_delivery *delivery = ledger->slots[at].delivery;
        if (!delivery || delivery->stage != DELIVERY_UNSETTLED || delivery->consumer->overdue) {
            continue;
        }
        if (delivery->due_ms > now_ms) {
            next_ms = MIN_OF(next_ms, delivery->due_ms);
            continue;
        }
        *end = delivery->consumer;
        end = &delivery->consumer->next_overdue;
        delivery->consumer->overdue = true;
        delivery->consumer->holds++;
    }
    *end = NULL;
    ledger->timer_due_ms = NEVER;
    warren__ledger_watch(ledger, MAX_OF(next_ms, now_ms + count / OVERDUE_SLOTS_PER_MS));
    warren__unlock(&ledger->lock);
    return first;
}

/* All of them stop before anything is requeued, or it would only go to the next of them. */
void warren__on_ack_timeout(struct timer *timer)
{
    struct ledger *ledger = CONTAINER_OF(timer, struct ledger, timer);
    warren_consumer *first = ledger_mark_overdue(ledger);
    if (!first) {
        warren__memory_notify(ledger->memory);
        return;
    }
    struct follow_up after;
    struct chain claimed = {0};
    warren__follow_up_init(&after);
    for (warren_consumer *consumer = first; consumer; consumer = consumer->next_overdue) {
        warren__log(ledger->host, WARREN_LOG_WARNING,
                    "a delivery from queue '%s' was not settled in time, so its consumer is ended",
                    ledger->services->name_of(consumer->queue));
        warren__consumer_detach(consumer, WARREN_ERR_ACK_TIMEOUT, &after);
    }
    warren__lock(&ledger->lock);
    for (warren_consumer *consumer = first; consumer; consumer = consumer->next_overdue) {
        warren__consumer_recall_mail(consumer, &claimed);
        warren__consumer_refresh(consumer, &after);
    }
    warren__sweep_unlocking(
        ledger,
        (struct sweep){.last_tag = UINT64_MAX, .outcome = WARREN_REQUEUE, .overdue_only = true},
        claimed);
    while (first) {
        warren_consumer *consumer = first;
        warren__lock(&ledger->lock);
        first = consumer->next_overdue;
        consumer->overdue = false;
        warren__unlock(&ledger->lock);
        warren__consumer_visit(consumer, true, &after);
        warren__consumer_let_go(consumer);
        warren__ledger_revive(ledger, &after);
    }
    warren__services_follow_up(ledger->services, &after);
}
