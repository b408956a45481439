/* Settling deliveries: by handle from any thread, or by tag. */
#include "channel/channel.h"
#include "queue/bundle.h"

static void settle_lose_with_queue(struct work *work, struct queue *queue, struct message *message)
{
    warren__work_lose(work, (struct noted_event){WARREN_EVENT_DROPPED, WARREN_REASON_QUEUE_DELETED,
                                                 warren__named_of(queue), message, 1});
    warren__message_drop(message);
}

static bool consumer_lacks_room(const warren_consumer *consumer)
{
    struct ledger *ledger = consumer->ledger;
    warren__lock(&ledger->lock);
    bool lacks = !warren__consumer_is_within_limits(consumer);
    warren__unlock(&ledger->lock);
    return lacks;
}

/*
 * What cannot go at once waits among those that are leaving the queue. A dead
 * letter for its own queue waits until its prefetch slot is free, or a limit could drop it; but not
 * in a stored commit, which must be atomic.
 */
static void settle_dead_letter(struct work *work, warren_consumer *consumer, struct entry entry,
                               unsigned lane, warren_reason reason)
{
    struct queue *queue = consumer->queue;
    unsigned liberties = work->needs_sync
                             ? TRANSFER_MAY_RETURN | TRANSFER_PAST_BOUND | TRANSFER_IS_NEXT
                         : consumer_lacks_room(consumer) ? 0
                                                         : TRANSFER_MAY_RETURN;
    struct transfer transfer = {queue, entry, lane, reason, liberties};
    if (warren__transfer(work, &transfer) != TRANSFERRED &&
        !warren__consumer_add_leaving(consumer, entry, lane, reason)) {
        settle_lose_with_queue(work, queue, entry.message);
    }
}

/* For want of memory, a retry goes without its delay. */
static void settle_requeue(struct work *work, warren_consumer *consumer, struct entry entry,
                           unsigned lane, unsigned outcome)
{
    struct queue *queue = consumer->queue;
    struct named_queue *named = warren__named_of(queue);
    struct place place = warren__queue_place(queue, &entry, lane);
    struct journal *journal = NULL;
    if (outcome != OUTCOME_UNSEEN) {
        warren__entry_count_delivery(&entry);
        journal = entry.state & ENTRY_STORED ? warren__work_journal(work) : NULL;
        warren__work_note(work, WARREN_EVENT_REQUEUED, named, entry.message);
    }
    enum requeue_verdict verdict =
        warren__consumer_requeue(consumer, entry, lane, outcome == WARREN_REQUEUE);
    if (verdict == REQUEUE_LATER &&
        warren__transfer(work, &(struct transfer){queue, entry, lane, REASON_RETRY, 0}) !=
            TRANSFERRED) {
        verdict = warren__consumer_requeue(consumer, entry, lane, false);
    }
    if (verdict == REQUEUE_OVER_LIMIT) {
        settle_dead_letter(work, consumer, entry, lane, WARREN_REASON_DELIVERY_LIMIT);
    } else if (verdict == REQUEUE_GONE) {
        settle_lose_with_queue(work, queue, entry.message);
    } else if (verdict == REQUEUED && journal) {
        warren__queue_amend(queue, place, warren__entry_deliveries(&entry));
    }
}

static void settle_note_block(struct work *work, warren_event_kind kind, struct queue *queue,
                              const struct block *block)
{
    for (size_t at = 0; warren__wants_events(work->vhost) && at < warren__block_count(block);
         at++) {
        warren__work_note(work, kind, warren__named_of(queue),
                          block->capacity ? block->entries[block->first + at].message : NULL);
    }
}

static void settle_bundle(struct work *work, const warren_delivery *bundle)
{
    struct queue *queue = bundle->consumer->queue;
    struct block *block = bundle->block;
    if (bundle->outcome == WARREN_ACK) {
        settle_note_block(work, WARREN_EVENT_ACKNOWLEDGED, queue, block);
        warren__work_unstore_block(work, queue, block);
        warren__block_discard(queue->services->account, block);
        return;
    }
    if (bundle->outcome == WARREN_REQUEUE) {
        settle_note_block(work, WARREN_EVENT_REQUEUED, queue, block);
        if (queue->services->journal) {
            warren__work_journal(work);
        }
    }
    if (!warren__consumer_return_block(bundle->consumer, block, (warren_outcome)bundle->outcome)) {
        warren__lose_with_queue(work, queue, block);
        warren__block_free(queue->services->account, block);
    }
}

static void settle_act(struct work *work, const warren_delivery *delivery)
{
    struct queue *queue = delivery->consumer->queue;
    struct entry entry = delivery->entry;
    if (UNLIKELY(delivery->tags)) {
        settle_bundle(work, delivery);
    } else if (delivery->outcome == WARREN_ACK) {
        warren__work_note(work, WARREN_EVENT_ACKNOWLEDGED, warren__named_of(queue), entry.message);
        warren__work_unstore(work, queue, &entry, delivery->lane);
        if (entry.message) {
            warren__message_drop(entry.message);
        }
    } else if (delivery->outcome == WARREN_REJECT) {
        settle_dead_letter(work, delivery->consumer, entry, delivery->lane, WARREN_REASON_REJECTED);
    } else {
        settle_requeue(work, delivery->consumer, entry, delivery->lane, delivery->outcome);
    }
}

/* Whether the last delivery of a closed channel has just gone. Hold the lock. */
static bool ledger_ends_as_orphan(struct ledger *ledger)
{
    bool stops = UNLIKELY(ledger->is_orphan) && !warren__ledger_is_in_use(ledger);
    if (stops) {
        ledger->is_orphan = false;
    }
    return stops;
}

/* Passes on the room that retiring has made, and drops the hold that the caller took to do so. */
static void settle_make_room(warren_consumer *consumer, bool visit, bool requeued,
                             struct follow_up *after)
{
    struct ledger *ledger = consumer->ledger;
    if (visit || requeued) {
        warren__consumer_visit(consumer, requeued, after);
    }
    warren__consumer_let_go(consumer);
    warren__ledger_revive(ledger, after);
}

static bool consumer_has_regained_room(const warren_consumer *consumer)
{
    return consumer->starved && warren__list_is_empty(&consumer->starved_link);
}

/* Retires claimed deliveries whose entries have been dealt with. */
static void settle_retire_claimed(struct work *work, struct chain claimed)
{
    while (claimed.first) {
        warren_consumer *consumer = claimed.first->consumer;
        struct ledger *ledger = consumer->ledger;
        bool requeued = false;
        warren__lock(&ledger->lock);
        while (claimed.first && claimed.first->consumer == consumer) {
            warren_delivery *delivery = warren__chain_pop(&claimed);
            size_t count = delivery->tags ? delivery->claimed_count : 1;
            requeued |= delivery->outcome != WARREN_ACK;
            consumer->bundled -= delivery->tags ? count : 0;
            delivery->tags = 0;
            warren__delivery_retire(delivery, count);
        }
        consumer->holds++;
        bool visit = consumer_has_regained_room(consumer);
        bool was_last = ledger_ends_as_orphan(ledger);
        warren__unlock(&ledger->lock);
        settle_make_room(consumer, visit, requeued, &work->after);
        if (was_last) {
            warren__release(ledger->owner);
        }
    }
}

void warren__settle_claimed(struct work *work, struct chain claimed)
{
    for (const warren_delivery *delivery = claimed.first; delivery; delivery = delivery->next) {
        settle_act(work, delivery);
    }
    settle_retire_claimed(work, claimed);
}

/* Unlocks the ledger and settles. The channel may be closed by another thread meanwhile. */
static NO_INLINE void settle_unlocking(struct ledger *ledger, struct chain claimed)
{
    struct work work;
    warren__work_init(&work, warren__channel_of(ledger)->vhost);
    warren__retain(ledger->owner);
    warren__unlock(&ledger->lock);
    warren__settle_claimed(&work, claimed);
    warren__work_finish(&work);
    warren__release(ledger->owner);
}

static NO_INLINE void settle_make_room_unlocking(warren_consumer *consumer)
{
    warren_channel *channel = warren__channel_of(consumer->ledger);
    bool visit = consumer_has_regained_room(consumer);
    struct follow_up after;
    warren__follow_up_init(&after);
    consumer->holds++;
    warren__retain(&channel->counted);
    warren__unlock(&channel->ledger.lock);
    settle_make_room(consumer, visit, false, &after);
    warren__channel_follow_up(channel, &after);
    warren__release(&channel->counted);
}

/* Settles one unsettled delivery, and unlocks the ledger. */
static ALWAYS_INLINE void settle_one_unlocking(warren_delivery *delivery, warren_outcome outcome)
{
    struct ledger *ledger = delivery->ledger;
    warren_broker *broker = warren__channel_of(ledger)->broker;
    delivery->outcome = (uint8_t)outcome;
    if (UNLIKELY(ledger->transactional)) {
        delivery->stage = DELIVERY_UNCOMMITTED;
        warren__chain_append(&ledger->uncommitted, delivery);
        warren__unlock(&ledger->lock);
        return;
    }
    warren__delivery_claim(delivery);
    if (UNLIKELY(outcome != WARREN_ACK || (delivery->entry.state & ENTRY_STORED) ||
                 broker->options.on_event)) {
        delivery->next = NULL;
        settle_unlocking(ledger, (struct chain){delivery, delivery});
        return;
    }
    /* Nothing has to hear of this outcome, so the delivery retires without unlocking first. */
    struct message *message = delivery->entry.message;
    warren_consumer *consumer = delivery->consumer;
    warren__delivery_retire(delivery, 1);
    bool refunded = ledger->backlogged && warren__message_refund(message, &ledger->refund);
    if (UNLIKELY(consumer->starved || !consumer->holds ||
                 !warren__list_is_empty(&ledger->starved))) {
        settle_make_room_unlocking(consumer);
    } else {
        warren__unlock(&ledger->lock);
    }
    if (!refunded) {
        warren__message_drop(message);
    }
    warren__memory_notify(&broker->memory);
}

/* Frees the handle and, unless `outcome` is NULL, settles the delivery. */
static ALWAYS_INLINE warren_status settle_handle(warren_delivery *delivery,
                                                 const warren_outcome *outcome)
{
    if (UNLIKELY(!delivery)) {
        return WARREN_ERR_INVALID;
    }
    struct ledger *ledger = delivery->ledger;
    warren_status status = WARREN_OK;
    bool was_last = false;
    warren__lock(&ledger->lock);
    struct message *shown = delivery->owns_shown ? delivery->shown : NULL;
    delivery->held = delivery->owns_shown = false;
    if (outcome && LIKELY(delivery->stage == DELIVERY_UNSETTLED)) {
        settle_one_unlocking(delivery, *outcome);
    } else {
        status =
            delivery->auto_ack && outcome && *outcome == WARREN_ACK ? WARREN_OK : WARREN_ERR_STALE;
        if (shown && ledger->backlogged && warren__message_refund(shown, &ledger->refund)) {
            shown = NULL;
        }
        if (delivery->stage == DELIVERY_RETIRED) {
            warren__delivery_recycle(delivery);
            was_last = ledger_ends_as_orphan(ledger);
        }
        struct memory *memory = &warren__channel_of(ledger)->broker->memory;
        warren__unlock(&ledger->lock);
        warren__memory_notify(memory);
    }
    if (shown) {
        warren__message_release(shown);
    }
    if (UNLIKELY(was_last)) {
        warren__release(ledger->owner);
    }
    return status;
}

warren_status warren_delivery_ack(warren_delivery *delivery)
{
    return settle_handle(delivery, &(warren_outcome){WARREN_ACK});
}

static NO_INLINE warren_status settle_otherwise(warren_delivery *delivery, warren_outcome outcome)
{
    return settle_handle(delivery, &outcome);
}

warren_status warren_delivery_reject(warren_delivery *delivery)
{
    return settle_otherwise(delivery, WARREN_REJECT);
}

warren_status warren_delivery_requeue(warren_delivery *delivery)
{
    return settle_otherwise(delivery, WARREN_REQUEUE);
}

void warren_delivery_release(warren_delivery *delivery)
{
    (void)settle_handle(delivery, NULL);
}

static NO_INLINE warren_status settle_range_unlocking(warren_channel *channel, struct sweep sweep)
{
    struct ledger *ledger = &channel->ledger;
    if (ledger->transactional) {
        warren__ledger_claim(ledger, &sweep, NULL);
        warren__unlock(&ledger->lock);
        return sweep.failed ? FAIL_NO_MEMORY(&channel->error) : WARREN_OK;
    }
    return warren__sweep_unlocking(channel, sweep, (struct chain){0})
               ? WARREN_OK
               : FAIL_NO_MEMORY(&channel->error);
}

static NO_INLINE warren_status settle_bundled_unlocking(warren_delivery *bundle, uint64_t tag,
                                                        warren_outcome outcome)
{
    struct ledger *ledger = bundle->ledger;
    struct chain claimed = {0};
    bundle = warren__bundle_unfold(bundle, tag);
    warren_status status =
        bundle && warren__bundle_settle(bundle, UINT64_C(1) << (tag - bundle->tag), outcome,
                                        ledger->transactional ? NULL : &claimed)
            ? WARREN_OK
            : FAIL_NO_MEMORY(&warren__channel_of(ledger)->error);
    settle_unlocking(ledger, claimed);
    return status;
}

static ALWAYS_INLINE warren_status settle_tag(warren_channel *channel, uint64_t tag, bool up_to,
                                              warren_outcome outcome)
{
    if (UNLIKELY(!channel || !channel->vhost)) {
        return warren__channel_enter(channel);
    }
    if (UNLIKELY((unsigned)outcome > WARREN_REQUEUE)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "%d is not an outcome", (int)outcome);
    }
    struct ledger *ledger = &channel->ledger;
    warren__lock(&ledger->lock);
    warren_delivery *delivery = warren__ledger_find(ledger, tag);
    if (UNLIKELY(!delivery) && (tag || !up_to)) {
        warren__unlock(&ledger->lock);
        return FAIL(&channel->error, WARREN_ERR_STALE, "unknown delivery tag %llu",
                    (unsigned long long)tag);
    }
    if (up_to) {
        return settle_range_unlocking(
            channel, (struct sweep){.last_tag = tag ? tag : UINT64_MAX, .outcome = outcome});
    }
    if (UNLIKELY(delivery->tags)) {
        return settle_bundled_unlocking(delivery, tag, outcome);
    }
    settle_one_unlocking(delivery, outcome);
    return WARREN_OK;
}

warren_status warren_channel_settle(warren_channel *channel, uint64_t tag, warren_outcome outcome)
{
    return settle_tag(channel, tag, false, outcome);
}

warren_status warren_channel_settle_up_to(warren_channel *channel, uint64_t tag,
                                          warren_outcome outcome)
{
    return settle_tag(channel, tag, true, outcome);
}

warren_status warren_channel_recover(warren_channel *channel)
{
    warren_status status = warren__channel_enter(channel);
    if (status == WARREN_OK) {
        warren__lock(&channel->ledger.lock);
        warren__sweep_unlocking(channel,
                                (struct sweep){.last_tag = UINT64_MAX, .outcome = WARREN_REQUEUE},
                                (struct chain){0});
    }
    return status;
}
