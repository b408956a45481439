#include "queue/ledger.h"

#include "queue/ack_timeout.h"
#include "queue/bundle.h"
#include "queue/consumer.h"
#include "queue/sweep.h"

enum {

    LEDGER_UNUSED_TIGHT = 4,
    AUDIT_INTERVAL = 64,
    AUDIT_MAX_RECORDS = 1024,
    PINNED_FAIR_BYTES = 4096 /* For each held delivery. */
};

void warren__follow_up_add_bell(struct follow_up *after, struct ledger *ledger)
{
    if (after->bell_count && after->bells[after->bell_count - 1] == ledger) {
        return;
    }
    if (after->bell_count < FOLLOW_UP_MAX_BELLS) {
        warren__retain(ledger->owner);
        after->bells[after->bell_count++] = ledger;
    } else if (!atomic_exchange(&ledger->awaits_ringing, true)) {
        warren__retain(ledger->owner);
        ledger->next_to_ring = after->more_bells;
        after->more_bells = ledger;
    }
}

void warren__follow_up_ring(struct follow_up *after)
{
    for (unsigned at = 0; at < after->bell_count; at++) {
        warren__doorbell_notify(&after->bells[at]->bell);
        warren__release(after->bells[at]->owner);
    }
    after->bell_count = 0;
    while (after->more_bells) {
        struct ledger *ledger = after->more_bells;
        after->more_bells = ledger->next_to_ring;
        atomic_store(&ledger->awaits_ringing, false);
        warren__doorbell_notify(&ledger->bell);
        warren__release(ledger->owner);
    }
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
    warren__list_init(&ledger->consumers);
    ledger->timer_due_ms = NEVER;
    ledger->timer.owner = ledger->retry_timer.owner = ledger->owner;
    ledger->timer.fire = warren__on_ack_timeout;
    ledger->retry_timer.fire = warren__on_retry_timer;
    ledger->sweep_timer = (struct timer){.fire = warren__on_sweep_timer, .must_fire = true};
}

bool warren__ledger_stock(struct ledger *ledger, bool for_gets)
{
    warren__lock(&ledger->lock);
    if (for_gets) {
        ledger->spare_getter = warren__allocate(ledger->host, sizeof(warren_consumer) + 1);
    }
    bool stocked = (ledger->spare_getter || !for_gets) &&
                   (ledger->delivery_count > 1 ||
                    (warren__ledger_prepare(ledger) && warren__ledger_add_delivery(ledger)));
    warren__unlock(&ledger->lock);
    return stocked;
}

void warren__ledger_close(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    ledger->closed = true;
    warren__unlock(&ledger->lock);
    warren__timer_set(ledger->timers, &ledger->timer, NEVER);
    warren__timer_set(ledger->timers, &ledger->retry_timer, NEVER);
}

void warren__ledger_destroy(struct ledger *ledger)
{
    LIST_EACH (link, &ledger->deliveries) {
        warren_delivery *delivery = CONTAINER_OF(link, warren_delivery, link);
        if (delivery->held && delivery->owns_shown) {
            warren__message_drop(delivery->shown);
        }
        warren__delivery_free(delivery);
    }
    warren__refund_pay(&ledger->refund);
    warren__account_free(ledger->account, ledger->slots,
                         ledger->slot_capacity * sizeof *ledger->slots);
    warren__free(ledger->host, ledger->spare_getter);
    warren__doorbell_destroy(&ledger->bell);
    warren__lock_destroy(&ledger->lock);
}

void warren__ledger_add_turnover(struct ledger *ledger, struct turnover *turnover)
{
    warren__lock(&ledger->lock);
    turnover->gained_bytes += ledger->freed_bytes;
    turnover->freed_bytes += ledger->freed_bytes;
    LIST_EACH (link, &ledger->consumers) {
        const warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, ledger_link);
        if (!consumer->options.auto_ack) {
            /* Its mail is no more the client's than what is still in the queue. */
            turnover->gained_bytes += consumer->gained_bytes - consumer->mail_bytes;
            turnover->freed_bytes += consumer->freed_bytes;
            turnover->in_flight += consumer->in_flight - consumer->mail_count;
        }
    }
    warren__unlock(&ledger->lock);
}

void warren__ledger_add_tally(struct ledger *ledger, warren_counters *counters)
{
    warren__lock(&ledger->lock);
    warren__tally_add(counters, &ledger->tally);
    warren__unlock(&ledger->lock);
}

void warren__ledger_report(struct ledger *ledger, warren_channel_report *report)
{
    warren__lock(&ledger->lock);
    report->transactional = ledger->transactional;
    report->prefetch = ledger->prefetch;
    LIST_EACH (link, &ledger->consumers) {
        const warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, ledger_link);
        report->unacknowledged +=
            consumer->options.auto_ack ? 0 : consumer->in_flight - consumer->mail_count;
    }
    warren__unlock(&ledger->lock);
}

void warren__ledger_listen(struct ledger *ledger, bool listening, bool gets_descriptor)
{
    warren__lock(&ledger->lock);
    ledger->listening = listening;
    ledger->has_descriptor |= gets_descriptor;
    warren__unlock(&ledger->lock);
}

size_t warren__ledger_record_bytes(const struct ledger *ledger)
{
    return ledger->delivery_count * (sizeof(warren_delivery) + 2 * sizeof(struct entry)) +
           ledger->slot_capacity * sizeof *ledger->slots;
}

/* Whether the held deliveries keep far more in memory than themselves. */
static bool ledger_pins_chunks(const struct ledger *ledger)
{
    size_t pinned = 0;
    size_t fair = 2 * (size_t)CHUNK_MAX_BYTES; /* A batch may begin and end in the middle of one. */
    size_t seen = 0;
    for (const struct list *link = ledger->deliveries.previous;
         link != &ledger->deliveries && seen < AUDIT_MAX_RECORDS; link = link->previous, seen++) {
        const warren_delivery *delivery = CONTAINER_OF(link, warren_delivery, link);
        if (delivery->held) {
            pinned += warren__message_pinned_bytes(delivery->shown);
            fair += PINNED_FAIR_BYTES;
        }
    }
    return pinned > MIN_OF(fair, fair - 2 * (size_t)CHUNK_MAX_BYTES +
                                     atomic_load(&ledger->account->limit) / 64);
}

/*
 * A message that the application can read cannot be moved out of its chunk. So once a channel is
 * seen to keep stragglers, it is handed copies, until it has let go of most of what it held.
 */
void warren__ledger_audit(warren_delivery *delivery)
{
    struct ledger *ledger = delivery->ledger;
    warren__lock(&ledger->lock);
    size_t in_use = ledger->delivery_count - ledger->unused_count;
    if (in_use < ledger->audited_in_use / 2 || in_use <= 2) {
        ledger->audited_in_use = in_use;
        ledger->pins_chunks = false;
    } else if (!ledger->pins_chunks &&
               (in_use >= 2 * ledger->audited_in_use ||
                delivery->tag - ledger->audited_tag > 16 * ledger->delivery_count)) {
        ledger->audited_in_use = in_use;
        ledger->audited_tag = delivery->tag;
        ledger->pins_chunks = ledger_pins_chunks(ledger);
    }
    struct message *carved = delivery->shown;
    bool is_whole = delivery->stage == DELIVERY_UNSETTLED && !delivery->owns_shown;
    bool may_copy = is_whole || (delivery->stage == DELIVERY_RETIRED && delivery->owns_shown);
    struct message *copy = ledger->pins_chunks && may_copy && warren__message_pinned_bytes(carved)
                               ? warren__message_copy_alone(ledger->account, carved)
                               : NULL;
    if (copy) {
        delivery->shown = delivery->entry.message = copy;
        warren__message_drop(carved);
    }
    ledger->audit_tag = ledger->pins_chunks ? 0 : delivery->tag + AUDIT_INTERVAL;
    warren__unlock(&ledger->lock);
    warren__memory_notify(ledger->memory);
}

static void ledger_show(struct ledger *ledger, unsigned bit, bool on, struct follow_up *after)
{
    /* These bits change only under the ledger's lock, so looking first is safe. */
    if (on != (bool)(warren__doorbell_bits(&ledger->bell) & bit) &&
        (on ? warren__doorbell_set : warren__doorbell_clear)(&ledger->bell, bit)) {
        warren__follow_up_add_bell(after, ledger);
    }
}

void warren__ledger_refresh(struct ledger *ledger, struct follow_up *after)
{
    bool has_work =
        !warren__list_is_empty(&ledger->mail) || !warren__list_is_empty(&ledger->dispatchable);
    ledger_show(ledger, BELL_CONSUMERS, has_work && !ledger->paused, after);
    if (ledger->has_descriptor) {
        ledger_show(ledger, BELL_NEXT, !warren__list_is_empty(&ledger->nextable), after);
    }
}

void warren__consumer_refresh(warren_consumer *consumer, struct follow_up *after)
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
        warren__follow_up_add_bell(after, ledger);
    }
    warren__ledger_refresh(ledger, after);
}

bool warren__ledger_add_delivery(struct ledger *ledger)
{
    warren_delivery *delivery = warren__account_allocate(ledger->account, sizeof *delivery);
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

void warren__delivery_free(warren_delivery *delivery)
{
    struct ledger *ledger = delivery->ledger;
    warren__list_remove(&delivery->link);
    ledger->delivery_count--;
    warren__account_free(ledger->account, delivery, sizeof *delivery);
}

/* Closes the gaps, and moves the slots to an array of this size unless that is 0. */
static bool ledger_move_slots(struct ledger *ledger, size_t capacity)
{
    struct ledger_slot *from = ledger->slots;
    struct ledger_slot *to =
        capacity ? warren__account_allocate(ledger->account, capacity * sizeof *to) : from;
    if (!to) {
        return false;
    }
    uint32_t kept = 0;
    for (size_t at = ledger->first_slot; at < ledger->slot_count; at++) {
        if (from[at].delivery) {
            if (kept != at) {
                from[at].delivery->slot = kept;
            }
            to[kept++] = from[at];
        }
    }
    ledger->first_slot = 0;
    ledger->slot_count = kept;
    if (capacity) {
        warren__account_free(ledger->account, from, ledger->slot_capacity * sizeof *from);
        ledger->slots = to;
        ledger->slot_capacity = capacity;
    }
    return true;
}

/* It grows only if the gaps are few, so that one old delivery costs one slot. */
bool warren__ledger_add_slots(struct ledger *ledger)
{
    size_t count = ledger->slot_count;
    return (3 * ledger->unsettled >= 2 * count &&
            ledger_move_slots(ledger, MAX_OF(count + count / 2, 4))) ||
           (ledger->unsettled < count && ledger_move_slots(ledger, 0));
}

void warren__ledger_shrink(struct ledger *ledger)
{
    while (ledger->unused_count > LEDGER_UNUSED_TIGHT) {
        warren__delivery_free(warren__ledger_take_unused(ledger));
    }
    size_t enough = 2 * (ledger->delivery_count + LEDGER_UNUSED_TIGHT);
    if (ledger->slot_capacity > 2 * enough) {
        ledger_move_slots(ledger, enough);
    }
}

inline size_t warren__ledger_seek(const struct ledger *ledger, uint64_t tag)
{
    const struct ledger_slot *slots = ledger->slots;
    size_t low = ledger->first_slot;
    size_t high = ledger->slot_count;
    /* Tags are mostly consecutive, so the first probe counts from the oldest. */
    size_t probe = low < high && tag - slots[low].tag < high - low
                       ? low + (size_t)(tag - slots[low].tag)
                       : low;
    for (; low < high; probe = low + (high - low) / 2) {
        if (slots[probe].tag == tag) {
            return probe;
        }
        if (slots[probe].tag < tag) {
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    return low;
}

/* The unsettled delivery in the last slot before this one that has any, or NULL. */
static warren_delivery *ledger_before(const struct ledger *ledger, size_t slot)
{
    while (slot > ledger->first_slot) {
        if (ledger->slots[--slot].delivery) {
            return ledger->slots[slot].delivery;
        }
    }
    return NULL;
}

static void ledger_place(struct ledger *ledger, size_t at, warren_delivery *delivery)
{
    ledger->slots[at] = (struct ledger_slot){delivery->tag, delivery};
    delivery->slot = (uint32_t)at;
}

/* Settling in order has just left a gap in front. Failing that, it takes the next one behind. */
void warren__ledger_insert_after(warren_delivery *earlier, warren_delivery *later)
{
    struct ledger *ledger = earlier->ledger;
    struct ledger_slot *slots = ledger->slots;
    size_t at = warren__ledger_seek(ledger, later->tag);
    ledger->unsettled++;
    if (at - 1 > earlier->slot && (at == ledger->slot_count || slots[at].tag != later->tag)) {
        ledger_place(ledger, at - 1, later);
    } else if (at - 1 == earlier->slot && at > 1 && !slots[at - 2].delivery &&
               (at == ledger->slot_count || slots[at].delivery)) {
        ledger->first_slot = MIN_OF(ledger->first_slot, at - 2);
        ledger_place(ledger, at - 2, earlier);
        ledger_place(ledger, at - 1, later);
    } else {
        size_t gap = at;
        while (gap < ledger->slot_count && slots[gap].delivery) {
            gap++;
        }
        ledger->slot_count += gap == ledger->slot_count;
        for (; gap > at; gap--) {
            ledger_place(ledger, gap, slots[gap - 1].delivery);
        }
        ledger_place(ledger, at, later);
    }
}

warren_delivery *warren__ledger_find(const struct ledger *ledger, uint64_t tag)
{
    const struct ledger_slot *slots = ledger->slots;
    size_t at = warren__ledger_seek(ledger, tag);
    warren_delivery *own =
        at < ledger->slot_count && slots[at].tag == tag ? slots[at].delivery : NULL;
    if (LIKELY(own && !own->tags)) {
        return own->stage == DELIVERY_UNSETTLED ? own : NULL;
    }
    /* A bundle is in the slot of the first tag that it had. */
    for (at += own != NULL; (own = ledger_before(ledger, at)); at = own->slot) {
        if (tag - own->tag >= BLOCK_MAX_ENTRIES) {
            return own->tags && warren__bundle_is_folded(own) &&
                           tag - own->tag < warren__block_count(own->block)
                       ? own
                       : NULL;
        }
        if (own->tags && warren__bundle_unsettled(own) >> (tag - own->tag) & 1) {
            return own;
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
    consumer->mail_bytes -= (size_t)warren__entry_weight(&delivery->entry);
    return delivery;
}

warren_delivery *warren__consumer_take_mail(warren_consumer *consumer, struct follow_up *after)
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

struct dispatchable warren__ledger_take_dispatchable(struct ledger *ledger, struct follow_up *after)
{
    struct dispatchable next = {0};
    warren__lock(&ledger->lock);
    if (!ledger->paused && !warren__list_is_empty(&ledger->dispatchable)) {
        next.consumer = CONTAINER_OF(ledger->dispatchable.next, warren_consumer, work_link);
        next.cause = next.consumer->mail_count ? WARREN_OK : next.consumer->ended;
        next.consumer->end_told = next.cause != WARREN_OK;
        warren__list_remove(&next.consumer->work_link);
        next.is_alone = warren__list_is_empty(&ledger->dispatchable);
        warren__consumer_refresh(next.consumer, after);
    }
    warren__unlock(&ledger->lock);
    return next;
}

void warren__delivery_finish_handing_over(warren_delivery *delivery, struct message *copy,
                                          uint64_t timeout_ms)
{
    struct ledger *ledger = delivery->ledger;
    struct message *replaced = NULL;
    warren__lock(&ledger->lock);
    if (copy) {
        replaced = delivery->owns_shown ? delivery->shown : NULL;
        delivery->shown = copy;
        delivery->owns_shown = true;
    }
    if (timeout_ms != NEVER && delivery->stage == DELIVERY_UNSETTLED) {
        delivery->due_ms = warren__start_ms(ledger->timers) + timeout_ms;
        warren__ledger_watch(ledger, delivery->due_ms);
    }
    if (delivery->auto_ack && delivery->stage == DELIVERY_CLAIMED) {
        warren__delivery_retire(delivery, 1);
    }
    warren__unlock(&ledger->lock);
    if (replaced) {
        warren__message_release(replaced);
    }
}

void warren__consumer_recall_mail(warren_consumer *consumer, struct chain *claimed)
{
    while (consumer->mail.first) {
        warren_delivery *delivery = consumer_pop_mail(consumer);
        delivery->stage = DELIVERY_CLAIMED;
        delivery->outcome = OUTCOME_UNSEEN;
        consumer->freed_bytes += warren__entry_weight(&delivery->entry);
        warren__chain_append(claimed, delivery);
    }
}

bool warren__ledger_claim(struct ledger *ledger, struct sweep *sweep, struct chain *claimed)
{
    /* Not far back, a bundle may have tags on either side of what the transaction has swept. */
    uint64_t swept_tag = ledger->swept_tag - MIN_OF(ledger->swept_tag, (uint64_t)BLOCK_MAX_ENTRIES);
    size_t at = warren__ledger_seek(ledger, MAX_OF(sweep->next_tag, swept_tag));
    for (size_t steps = 0; at < ledger->slot_count && ledger->slots[at].tag <= sweep->last_tag;
         at++) {
        warren_delivery *delivery = ledger->slots[at].delivery;
        if (claimed && steps >= sweep->turn_steps) {
            sweep->next_tag = ledger->slots[at].tag;
            return true;
        }
        steps += delivery && delivery->tags ? warren__bit_count(delivery->tags) : 1;
        if (!delivery || (sweep->overdue_only && !delivery->consumer->overdue)) {
            continue;
        }
        if (UNLIKELY(delivery->tags)) {
            /* Without memory to unfold it, it can still be claimed whole. */
            bool is_whole = claimed && delivery->tag + warren__block_count(delivery->block) - 1 <=
                                           sweep->last_tag;
            bool may_settle = warren__bundle_unfold(delivery, delivery->tag) || is_whole;
            at = delivery->slot;
            uint64_t span =
                MIN_OF(sweep->last_tag - delivery->tag, (uint64_t)BLOCK_MAX_ENTRIES) + 1;
            uint64_t tags = warren__bundle_unsettled(delivery) & warren__bits_below(span);
            sweep->failed |=
                tags &&
                !(may_settle && warren__bundle_settle(delivery, tags, sweep->outcome, claimed));
        } else if (delivery->stage == DELIVERY_UNSETTLED) {
            delivery->outcome = (uint8_t)sweep->outcome;
            if (claimed) {
                warren__delivery_claim(delivery);
            } else {
                delivery->stage = DELIVERY_UNCOMMITTED;
            }
            warren__chain_append(claimed ? claimed : &ledger->uncommitted, delivery);
        }
    }
    if (!claimed) {
        ledger->swept_tag = MAX_OF(ledger->swept_tag, MIN_OF(sweep->last_tag, ledger->last_tag));
    }
    return false;
}

void warren__ledger_watch(struct ledger *ledger, uint64_t due_ms)
{
    if (due_ms < ledger->timer_due_ms && !ledger->closed) {
        ledger->timer_due_ms = due_ms;
        warren__timer_set_locked(ledger->timers, &ledger->timer, due_ms);
    }
}

void warren__ledger_retry_later(struct ledger *ledger)
{
    if (ledger->retry_is_set || ledger->closed) {
        return;
    }
    int pause_ms = ledger->retried_tag == ledger->last_tag ? 2 * ledger->retry_ms : 0;
    ledger->retry_ms = (uint8_t)MIN_OF(MAX_OF(pause_ms, 1), RETRY_MAX_MS);
    ledger->retried_tag = ledger->last_tag;
    ledger->retry_is_set = true;
    warren__timer_set_locked(ledger->timers, &ledger->retry_timer,
                             warren__now_ms(ledger->timers) + ledger->retry_ms);
    warren__timer_mark_pause(ledger->timers, &ledger->retry_timer, ledger->retry_ms);
}

void warren__ledger_ring_later(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    ledger->retry_rings = true;
    warren__ledger_retry_later(ledger);
    warren__unlock(&ledger->lock);
    warren__memory_notify(ledger->memory);
}
