#include "queue/settling.h"

#include "queue/bundle.h"
#include "queue/consumer.h"
#include "queue/sweep.h"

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

void warren__retire_claimed(struct chain claimed, struct follow_up *after)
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
        for (; ledger->parting_records && ledger->unused; ledger->parting_records--) {
            warren__delivery_free(warren__ledger_take_unused(ledger));
        }
        consumer->holds++;
        bool visit = consumer_has_regained_room(consumer);
        bool was_last = ledger_ends_as_orphan(ledger);
        warren__unlock(&ledger->lock);
        settle_make_room(consumer, visit, requeued, after);
        if (was_last) {
            warren__release(ledger->owner);
        }
    }
}

/* Unlocks the ledger and settles. The channel may be closed by another thread meanwhile. */
static NO_INLINE void settle_unlocking(struct ledger *ledger, struct chain claimed)
{
    warren__retain(ledger->owner);
    warren__unlock(&ledger->lock);
    ledger->services->settle(ledger, claimed, false);
    warren__release(ledger->owner);
}

static NO_INLINE void settle_make_room_unlocking(warren_consumer *consumer)
{
    struct ledger *ledger = consumer->ledger;
    bool visit = consumer_has_regained_room(consumer);
    struct follow_up after;
    warren__follow_up_init(&after);
    consumer->holds++;
    warren__retain(ledger->owner);
    warren__unlock(&ledger->lock);
    settle_make_room(consumer, visit, false, &after);
    warren__services_follow_up(ledger->services, &after);
    warren__release(ledger->owner);
}

/* Settles one unsettled delivery, and unlocks the ledger. */
static ALWAYS_INLINE void settle_one_unlocking(warren_delivery *delivery, warren_outcome outcome)
{
    struct ledger *ledger = delivery->ledger;
    struct memory *memory = ledger->memory;
    delivery->outcome = (uint8_t)outcome;
    if (UNLIKELY(ledger->transactional)) {
        delivery->stage = DELIVERY_UNCOMMITTED;
        warren__chain_append(&ledger->uncommitted, delivery);
        warren__unlock(&ledger->lock);
        return;
    }
    warren__delivery_claim(delivery);
    if (UNLIKELY(outcome != WARREN_ACK || (delivery->entry.state & ENTRY_STORED) ||
                 ledger->reports_events)) {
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
    warren__memory_notify(memory);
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
        struct memory *memory = ledger->memory;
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

static NO_INLINE warren_status settle_bundled_unlocking(warren_delivery *bundle, uint64_t tag,
                                                        warren_outcome outcome, warren_error *error)
{
    struct ledger *ledger = bundle->ledger;
    struct chain claimed = {0};
    bundle = warren__bundle_unfold(bundle, tag);
    warren_status status =
        bundle && warren__bundle_settle(bundle, UINT64_C(1) << (tag - bundle->tag), outcome,
                                        ledger->transactional ? NULL : &claimed)
            ? WARREN_OK
            : FAIL_NO_MEMORY(error);
    warren__retain(ledger->owner);
    settle_unlocking(ledger, claimed);
    if (claimed.first) {
        warren__sweep_keep_pace(ledger);
    }
    warren__release(ledger->owner);
    return status;
}

static COLD warren_status settle_refuse_unlocking(struct ledger *ledger, uint64_t tag,
                                                  warren_error *error)
{
    warren__unlock(&ledger->lock);
    return FAIL(error, WARREN_ERR_STALE, "unknown delivery tag %llu", (unsigned long long)tag);
}

warren_status warren__ledger_settle(struct ledger *ledger, uint64_t tag, warren_outcome outcome,
                                    warren_error *error)
{
    warren__lock(&ledger->lock);
    warren_delivery *delivery = warren__ledger_find(ledger, tag);
    if (UNLIKELY(!delivery || delivery->tags)) {
        return delivery ? settle_bundled_unlocking(delivery, tag, outcome, error)
                        : settle_refuse_unlocking(ledger, tag, error);
    }
    settle_one_unlocking(delivery, outcome);
    return WARREN_OK;
}

warren_status warren__ledger_settle_up_to(struct ledger *ledger, uint64_t tag,
                                          warren_outcome outcome, warren_error *error)
{
    struct sweep sweep = {.last_tag = tag ? tag : UINT64_MAX, .outcome = outcome};
    warren__lock(&ledger->lock);
    if (tag && !warren__ledger_find(ledger, tag)) {
        return settle_refuse_unlocking(ledger, tag, error);
    }
    if (ledger->transactional) {
        warren__ledger_claim(ledger, &sweep, NULL);
        warren__unlock(&ledger->lock);
    } else {
        sweep.failed = !warren__sweep_unlocking(ledger, sweep, (struct chain){0});
    }
    return sweep.failed ? FAIL_NO_MEMORY(error) : WARREN_OK;
}

void warren__delivery_claim_as(warren_delivery *delivery, unsigned outcome, struct chain *claimed)
{
    warren__lock(&delivery->ledger->lock);
    delivery->held = false;
    delivery->outcome = (uint8_t)outcome;
    warren__delivery_claim(delivery);
    warren__chain_append(claimed, delivery);
    warren__unlock(&delivery->ledger->lock);
}

void warren__ledger_begin_transaction(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    ledger->transactional = true;
    warren__unlock(&ledger->lock);
}

bool warren__ledger_commit(struct ledger *ledger, struct chain *claimed, bool *any_stored)
{
    bool is_complete = true;
    warren__lock(&ledger->lock);
    struct chain uncommitted = warren__ledger_take_uncommitted(ledger);
    for (warren_delivery *delivery; (delivery = warren__chain_pop(&uncommitted));) {
        if (delivery->tags) {
            *any_stored |= delivery->consumer->queue->stored;
            is_complete &= warren__bundle_commit(delivery, claimed);
        } else {
            *any_stored |= delivery->entry.state & ENTRY_STORED;
            warren__delivery_claim(delivery);
            warren__chain_append(claimed, delivery);
        }
    }
    warren__unlock(&ledger->lock);
    return is_complete;
}

void warren__ledger_roll_back(struct ledger *ledger, bool is_last)
{
    warren__lock(&ledger->lock);
    ledger->transactional &= !is_last; /* Nothing would commit a late settlement. */
    struct chain uncommitted = warren__ledger_take_uncommitted(ledger);
    for (warren_delivery *delivery; (delivery = warren__chain_pop(&uncommitted));) {
        if (delivery->tags) {
            warren__bundle_roll_back(delivery);
        }
        delivery->stage = DELIVERY_UNSETTLED;
        warren__ledger_watch(ledger, delivery->due_ms);
    }
    warren__unlock(&ledger->lock);
    warren__memory_notify(ledger->memory);
}

void warren__ledger_abandon(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    bool is_orphan = ledger->is_orphan = warren__ledger_is_in_use(ledger);
    warren__unlock(&ledger->lock);
    if (!is_orphan) {
        warren__release(ledger->owner);
    }
}
