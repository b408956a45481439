#include "queue/footprint.h"

#include "queue/bundle.h"
#include "queue/consumer.h"
#include "queue/seen.h"

static warren_consumer *holder_at(const struct list *link)
{
    return CONTAINER_OF(link, warren_consumer, holder_link);
}

struct footprint warren__queue_measure(struct queue *queue, struct follow_up *after)
{
    warren__queue_lock(queue);
    warren__queue_advance(queue, after);
    struct footprint footprint = {
        .queued = queue->backlog.resident_bytes + warren__seen_held_bytes(queue),
        .leaving = queue->backlog.leaving_bytes,
        .drains =
            queue->consumer_count || warren__backlog_earliest(&queue->backlog) != NO_DEADLINE};
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = holder_at(link);
        warren__lock(&consumer->ledger->lock);
        footprint.unsettled += warren__consumer_held_bytes(consumer);
        warren__unlock(&consumer->ledger->lock);
    }
    atomic_store(&queue->gone_bytes, queue->collected_bytes - footprint.queued -
                                         footprint.unsettled - footprint.leaving);
    warren__queue_unlock(queue);
    return footprint;
}

uint64_t warren__queue_hope_ns(struct queue *queue, uint64_t now_ns)
{
    uint64_t hope_ns = 0;
    warren__queue_lock(queue);
    LIST_EACH (link, &queue->holders) {
        const warren_consumer *consumer = holder_at(link);
        warren__lock(&consumer->ledger->lock);
        if (consumer->state != CONSUMER_DETACHED || consumer->in_flight) {
            uint64_t since_ns = atomic_load(consumer->ledger->stalled_since_ns);
            hope_ns = MAX_OF(hope_ns, since_ns && !consumer->options.auto_ack ? since_ns : now_ns);
        }
        warren__unlock(&consumer->ledger->lock);
    }
    bool drains_itself = warren__backlog_earliest(&queue->backlog) != NO_DEADLINE;
    warren__queue_unlock(queue);
    return hope_ns && !drains_itself ? hope_ns : now_ns;
}

/* Mail that a pause keeps from its consumer goes back to the queue, where it can be paged. */
static void consumer_return_mail(warren_consumer *consumer, struct follow_up *after)
{
    struct chain mail = {0};
    warren__consumer_recall_mail(consumer, &mail);
    for (warren_delivery *delivery; (delivery = warren__chain_pop(&mail));) {
        warren__backlog_requeue(&consumer->queue->backlog, delivery->lane, delivery->entry);
        warren__delivery_retire(delivery, 1);
    }
    warren__consumer_rejoin(consumer, after);
}

static void consumer_shrink(warren_consumer *consumer, struct shrinking *shrinking,
                            struct carver *carver, struct follow_up *after)
{
    struct ledger *ledger = consumer->ledger;
    if (shrinking->may_page && consumer->mail_count && !consumer->ended && ledger->paused &&
        consumer->options.on_delivery) {
        consumer_return_mail(consumer, after);
    }
    size_t steps = shrinking->paging.steps / 2 + 1;
    size_t allowed = steps;
    if (ledger->repacked_lap != shrinking->lap &&
        warren__ledger_pack(ledger, &ledger->repacked_tag, &steps, carver)) {
        ledger->repacked_lap = shrinking->lap;
        ledger->repacked_tag = 0;
    }
    shrinking->paging.steps -= MIN_OF(shrinking->paging.steps, allowed - steps);
    if (shrinking->may_page) {
        warren__consumer_page_out(consumer, &shrinking->paging);
    }
    warren__refund_pay(&ledger->refund);
    warren__ledger_shrink(ledger);
    size_t needed = consumer->in_flight - consumer->bundled + 1;
    if (consumer->reserved > 2 * needed) {
        warren__backlog_unreserve(&consumer->queue->backlog, consumer->reserved - needed);
        consumer->reserved = needed;
    }
}

bool warren__queue_shrink(struct queue *queue, struct shrinking *shrinking, struct follow_up *after)
{
    struct carver own = {.account = queue->services->account};
    struct carver *carver = shrinking->is_thorough ? &own : NULL;
    struct paging *paging = &shrinking->paging;
    bool is_through = true;
    warren__queue_lock(queue);
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = holder_at(link);
        warren__lock(&consumer->ledger->lock);
        consumer_shrink(consumer, shrinking, carver, after);
        is_through &= consumer->ledger->repacked_lap == shrinking->lap;
        warren__unlock(&consumer->ledger->lock);
    }
    if (carver && !queue->deleted && warren__queue_collect(queue, true)) {
        warren__queue_free_inbox(queue);
        warren__backlog_free_spare(&queue->backlog);
    }
    warren__backlog_unreserve(&queue->backlog, 0);
    warren__queue_advance(queue, after);
    if (shrinking->may_page) {
        warren__queue_page_out(queue, shrinking->kept_bytes, paging);
    }
    is_through = is_through && paging->steps &&
                 (!carver || warren__backlog_compact(&queue->backlog, carver, &paging->steps));
    if (carver) {
        warren__backlog_exempt_fixed_cost(&queue->backlog);
    }
    warren__queue_unlock(queue);
    warren__carver_close(&own);
    return is_through || !paging->quota_bytes;
}
