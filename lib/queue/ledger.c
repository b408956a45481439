#include "queue/ledger.h"

void warren__aftermath_add_bell(struct aftermath *after, struct ledger *ledger)
{
    if (after->bell_count && after->bells[after->bell_count - 1] == ledger) {
        return;
    }
    if (after->bell_count == AFTERMATH_MAX_BELLS) {
        warren__doorbell_notify(&ledger->bell);
        return;
    }
    warren__retain(ledger->owner);
    after->bells[after->bell_count++] = ledger;
}

void warren__aftermath_ring(struct aftermath *after)
{
    for (unsigned at = 0; at < after->bell_count; at++) {
        warren__doorbell_notify(&after->bells[at]->bell);
        warren__release(after->bells[at]->owner);
    }
    after->bell_count = 0;
}

void warren__ledger_init(struct ledger *ledger)
{
    warren__lock_init(&ledger->lock, ledger->host, LOCK_LEDGER);
    warren__list_init(&ledger->mail);
    warren__list_init(&ledger->dispatchable);
    warren__list_init(&ledger->nextable);
    warren__list_init(&ledger->starved);
    warren__list_init(&ledger->suspended);
    warren__list_init(&ledger->deliveries);
    ledger->timer_due_ms = NEVER;
    ledger->timer.owner = ledger->owner;
}

void warren__ledger_destroy(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->deliveries) {
        warren_delivery *delivery = CONTAINER_OF(link, warren_delivery, link);
        if (delivery->held && delivery->owns_shown) {
            warren__message_release(delivery->shown);
        }
        warren__free(ledger->host, delivery);
    }
    warren__refund_pay(&ledger->refund);
    warren__free(ledger->host, ledger->slots);
    warren__doorbell_destroy(&ledger->bell);
    warren__lock_destroy(&ledger->lock);
}

bool warren__ledger_has_unsettled(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    bool any = ledger->unsettled > 0;
    warren__unlock(&ledger->lock);
    return any;
}

static void ledger_show(struct ledger *ledger, unsigned bit, bool on, struct aftermath *after)
{
    /* These bits change only under the ledger's lock, so looking first is safe. */
    if (on != (bool)(warren__doorbell_bits(&ledger->bell) & bit) &&
        (on ? warren__doorbell_set : warren__doorbell_clear)(&ledger->bell, bit)) {
        warren__aftermath_add_bell(after, ledger);
    }
}

void warren__ledger_refresh(struct ledger *ledger, struct aftermath *after)
{
    bool has_work =
        !warren__list_is_empty(&ledger->mail) || !warren__list_is_empty(&ledger->dispatchable);
    ledger_show(ledger, BELL_CONSUMERS, has_work && !ledger->paused, after);
    if (ledger->has_descriptor) {
        ledger_show(ledger, BELL_NEXT, !warren__list_is_empty(&ledger->nextable), after);
    }
}

void warren__consumer_refresh(warren_consumer *consumer, struct aftermath *after)
{
    struct ledger *ledger = consumer->ledger;
    bool has_callbacks = consumer->options.on_delivery;
    bool has_end = consumer->ended && !consumer->end_told && !consumer->mail_count;
    bool has_work = has_end || consumer->alerted ||
                    (has_callbacks ? consumer->needs_visit : consumer->mail_count > 0);
    if (!has_work) {
        warren__list_remove(&consumer->work_link);
    } else if (warren__list_is_empty(&consumer->work_link)) {
        warren__list_append(has_callbacks ? &ledger->dispatchable : &ledger->nextable,
                            &consumer->work_link);
    }
    if (has_work && consumer->waiting && warren__doorbell_set(&ledger->bell, BELL_CALL)) {
        warren__aftermath_add_bell(after, ledger);
    }
    warren__ledger_refresh(ledger, after);
}

/* Reviving stops at the first that prefetch holds back, so those that it cannot go in front. */
void warren__ledger_resume(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->suspended) {
        bool heeds = CONTAINER_OF(link, warren_consumer, starved_link)->heeds_channel;
        warren__list_remove(link);
        warren__list_insert_after(heeds ? ledger->starved.previous : &ledger->starved, link);
    }
}

bool warren__ledger_add_delivery(struct ledger *ledger)
{
    warren_delivery *delivery = warren__allocate(ledger->host, sizeof *delivery);
    if (!delivery) {
        return false;
    }
    *delivery =
        (warren_delivery){.ledger = ledger, .stage = DELIVERY_RETIRED, .next = ledger->unused};
    warren__list_append(&ledger->deliveries, &delivery->link);
    ledger->unused = delivery;
    ledger->unused_count++;
    ledger->delivery_count++;
    return true;
}

void warren__ledger_trim(struct ledger *ledger)
{
    ledger->unused = NULL;
    ledger->unused_count = 0;
    LIST_EACH (link, &ledger->deliveries) {
        warren_delivery *delivery = CONTAINER_OF(link, warren_delivery, link);
        if (delivery->stage != DELIVERY_RETIRED || delivery->held) {
            continue;
        }
        if (ledger->unused_count < LEDGER_UNUSED_KEPT) {
            delivery->next = ledger->unused;
            ledger->unused = delivery;
            ledger->unused_count++;
        } else {
            warren__list_remove(link);
            ledger->delivery_count--;
            warren__free(ledger->host, delivery);
        }
    }
}

/* Closes the gaps if they are half of the slots, so that one old delivery costs one slot. */
bool warren__ledger_add_slots(struct ledger *ledger)
{
    size_t count = ledger->slot_count;
    if (2 * ledger->unsettled >= count) {
        size_t capacity = MAX_OF(2 * count, 4);
        struct ledger_slot *grown =
            warren__reallocate(ledger->host, ledger->slots, capacity * sizeof *grown);
        if (grown) {
            ledger->slots = grown;
            ledger->slot_capacity = capacity;
        }
        return grown;
    }
    struct ledger_slot *slots = ledger->slots;
    uint32_t kept = 0;
    for (size_t at = ledger->first_slot; at < count; at++) {
        if (slots[at].delivery) {
            slots[at].delivery->slot = kept;
            slots[kept++] = slots[at];
        }
    }
    ledger->first_slot = ledger->swept_slots = 0;
    ledger->slot_count = kept;
    return true;
}

warren_delivery *warren__ledger_find(const struct ledger *ledger, uint64_t tag)
{
    const struct ledger_slot *slots = ledger->slots;
    size_t low = ledger->first_slot;
    size_t high = ledger->slot_count;
    /* Tags are mostly consecutive, so the first probe counts from the oldest. */
    size_t probe = low < high && tag - slots[low].tag < high - low
                       ? low + (size_t)(tag - slots[low].tag)
                       : low + (high - low) / 2;
    for (; low < high; probe = low + (high - low) / 2) {
        if (slots[probe].tag == tag) {
            warren_delivery *delivery = slots[probe].delivery;
            return delivery && delivery->stage == DELIVERY_UNSETTLED ? delivery : NULL;
        }
        if (slots[probe].tag < tag) {
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    return NULL;
}

static inline warren_delivery *consumer_pop_mail(warren_consumer *consumer)
{
    warren_delivery *delivery = warren__chain_pop(&consumer->mail);
    if (consumer->options.on_delivery) {
        warren__list_remove(&delivery->mail_link);
    }
    consumer->mail_count--;
    consumer->mail_bytes -= delivery->entry.message->body_size;
    return delivery;
}

warren_delivery *warren__consumer_take_mail(warren_consumer *consumer, struct aftermath *after)
{
    struct ledger *ledger = consumer->ledger;
    if (ledger->slot_count == ledger->slot_capacity && !warren__ledger_add_slots(ledger)) {
        return NULL;
    }
    warren_delivery *delivery = consumer_pop_mail(consumer);
    warren__delivery_hand_over(delivery);
    if (!consumer->mail_count) {
        consumer->needs_visit = consumer->options.push && !consumer->ended;
        warren__consumer_refresh(consumer, after);
    }
    return delivery;
}

void warren__consumer_recall_mail(warren_consumer *consumer, struct chain *claimed)
{
    while (consumer->mail.first) {
        warren_delivery *delivery = consumer_pop_mail(consumer);
        delivery->stage = DELIVERY_CLAIMED;
        delivery->outcome = OUTCOME_UNSEEN;
        warren__chain_append(claimed, delivery);
    }
}

void warren__ledger_claim(struct ledger *ledger, uint64_t last_tag, bool overdue_only,
                          warren_outcome outcome, struct chain *claimed)
{
    const struct ledger_slot *slots = ledger->slots;
    size_t at = MAX_OF(ledger->first_slot, ledger->swept_slots);
    for (; at < ledger->slot_count && slots[at].tag <= last_tag; at++) {
        warren_delivery *delivery = slots[at].delivery;
        if (delivery && delivery->stage == DELIVERY_UNSETTLED &&
            (!overdue_only || delivery->consumer->overdue)) {
            delivery->outcome = (uint8_t)outcome;
            if (claimed) {
                warren__delivery_claim(delivery);
            } else {
                delivery->stage = DELIVERY_UNCOMMITTED;
            }
            warren__chain_append(claimed ? claimed : &ledger->uncommitted, delivery);
        }
    }
    if (!claimed) {
        ledger->swept_slots = at;
    }
}

void warren__ledger_watch(struct ledger *ledger, uint64_t due_ms)
{
    if (due_ms < ledger->timer_due_ms) {
        ledger->timer_due_ms = due_ms;
        warren__timer_set(ledger->timers, &ledger->timer, due_ms);
    }
}
