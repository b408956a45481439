/*
 * The way out of a queue: it gives messages to consumers that have room, or a consumer takes one.
 */
#include "queue/bundle.h"
#include "queue/consumer.h"
#include "queue/loan.h"
#include "queue/paging.h"
#include "queue/probation.h"

/* A push consumer's buffer credit: enough to fill a socket's write, too little to starve others. */
enum {
    MAIL_MAX_COUNT = 1024,
    MAIL_MAX_BYTES = 256 * 1024,
    RESERVE_MIN_COUNT = 4,
    RECORDS_UNCOUNTED = 8, /* A channel may always have this many deliveries. */
    PACK_STEPS = 512,
    AMPLE_BATCH = 128, /* Enough messages to repay a look at the inbox. */
    READ_AHEAD_INTERVAL = 16
};

/*
 * What asking for more is judged by. With no storage a message takes as much in the queue as it
 * does here, unless it is a handle that keeps it. Both locks are held.
 */
static struct demand consumer_demand_locked(const warren_consumer *consumer, struct front front)
{
    const struct ledger *ledger = consumer->ledger;
    const struct queue *queue = consumer->queue;
    uint64_t held = ledger->can_page ? warren__consumer_held_bytes(consumer) : 0;
    size_t in_use = ledger->delivery_count - ledger->unused_count;
    uint64_t weight =
        front.entry   ? warren__entry_weight(front.entry)
        : front.block ? warren__block_run(front.block)->weight / warren__block_count(front.block)
                      : 0;
    if (consumer->options.auto_ack) {
        /* The channel's unsettled deliveries count towards their own consumers' shares. */
        held += (in_use - MIN_OF(in_use, consumer->mail_count + ledger->unsettled)) * weight;
    }
    held += in_use > RECORDS_UNCOUNTED ? warren__ledger_record_bytes(ledger) : 0;
    struct demand demand = {.held = (size_t)MIN_OF(held, (uint64_t)SIZE_MAX),
                            .size = sizeof(warren_delivery),
                            .may_pin = atomic_load(&ledger->account->memory->is_pinned)};
    demand.on_credit = !held && !demand.may_pin && !front.entry;
    if (front.block && !front.entry) {
        demand.size = warren__queue_load_size(queue, front.block);
    } else if (front.entry && front.entry->message->body_size > ledger->large_bytes) {
        demand.size = demand.begun = (size_t)weight;
    }
    return demand;
}

struct demand warren__consumer_demand(warren_consumer *consumer)
{
    warren__queue_lock(consumer->queue);
    warren__lock(&consumer->ledger->lock);
    struct demand demand =
        consumer_demand_locked(consumer, warren__backlog_front(&consumer->queue->backlog));
    warren__unlock(&consumer->ledger->lock);
    warren__queue_unlock(consumer->queue);
    return demand;
}

static bool consumer_reserve_more(warren_consumer *consumer)
{
    struct queue *queue = consumer->queue;
    size_t more =
        MAX_OF(MIN_OF(consumer->reserved, (size_t)MAIL_MAX_COUNT), (size_t)RESERVE_MIN_COUNT);
    more = warren__account_is_tight(queue->services->account) ? RESERVE_MIN_COUNT : more;
    if (!warren__backlog_reserve(&queue->backlog, more, queue->traits.max_priority)) {
        more = 1;
        if (!warren__backlog_reserve(&queue->backlog, more, true)) {
            return false;
        }
    }
    consumer->reserved += more;
    return true;
}

/* Gets a record for one more delivery. WARREN_ERR_WOULD_BLOCK if the memory bound refuses. */
static NO_INLINE warren_status consumer_prepare(warren_consumer *consumer, struct front front)
{
    struct ledger *ledger = consumer->ledger;
    /* Slow readers must leave publishers some room, or they would have to wait with the disk idle.
     */
    if (front.entry->message->body_size > ledger->large_bytes &&
        !warren__account_admits(ledger->account, consumer_demand_locked(consumer, front), 0)) {
        return WARREN_ERR_WOULD_BLOCK;
    }
    if (!ledger->unused && warren__account_is_tight(ledger->account) &&
        ledger->delivery_count >= RECORDS_UNCOUNTED) {
        size_t steps = PACK_STEPS;
        if (warren__ledger_pack(ledger, &ledger->packed_tag, &steps, NULL)) {
            ledger->packed_tag -=
                MIN_OF(ledger->packed_tag, (uint64_t)RECORDS_UNCOUNTED); /* These may be held. */
        }
        bool holds_any = consumer->in_flight ||
                         (consumer->options.auto_ack && warren__list_is_empty(&ledger->mail));
        if (!ledger->unused && holds_any &&
            !warren__account_admits(ledger->account, consumer_demand_locked(consumer, front), 0)) {
            return WARREN_ERR_WOULD_BLOCK;
        }
    }
    return warren__ledger_prepare(ledger) &&
                   (warren__consumer_has_reserve(consumer) || consumer_reserve_more(consumer))
               ? WARREN_OK
               : WARREN_ERR_NO_MEMORY;
}

static ALWAYS_INLINE warren_status consumer_ensure_record(warren_consumer *consumer,
                                                          struct front front)
{
    return LIKELY(warren__ledger_is_prepared(consumer->ledger) &&
                  warren__consumer_has_reserve(consumer) &&
                  front.entry->message->body_size <= consumer->ledger->large_bytes)
               ? WARREN_OK
               : consumer_prepare(consumer, front);
}

/* Takes one that memory holds back out of turn, until it settles something or a moment has passed.
 */
static void consumer_await_room(warren_consumer *consumer, struct follow_up *after)
{
    struct ledger *ledger = consumer->ledger;
    if (consumer->state == CONSUMER_DETACHED) {
        return;
    }
    warren__consumer_set_state(consumer, CONSUMER_ABSENT);
    if (consumer->mail_count && consumer->options.push) {
        return; /* It comes back when that runs out. */
    }
    consumer->starved = true;
    consumer->alerted = false;
    if (warren__list_is_empty(&consumer->starved_link)) {
        warren__list_append(&ledger->starved, &consumer->starved_link);
    }
    warren__consumer_refresh(consumer, after);
    warren__ledger_retry_later(ledger);
    warren__queue_want_room(consumer->queue, after);
}

static bool consumer_load(warren_consumer *consumer, struct front front)
{
    struct queue *queue = consumer->queue;
    struct demand demand = consumer_demand_locked(consumer, front);
    if (queue->leaving_waits && warren__journal_health(queue->services->journal) == WARREN_OK) {
        /* What it rejects cannot be paged until it has left, which waits only for the disk. */
        demand.held +=
            (size_t)MIN_OF(queue->backlog.leaving_bytes, (uint64_t)SIZE_MAX - demand.held);
        demand.on_credit = false;
    }
    if (front.block->expiry.key != NO_DEADLINE && warren__queue_is_behind(queue)) {
        demand.held =
            SIZE_MAX; /* Reading on through expired messages must not outrun their leaving. */
    }
    return warren__queue_load(queue, front.block, demand);
}

/* Turns the front of the queue into a delivery, for which there is a record. Both locks are held.
 */
static ALWAYS_INLINE warren_delivery *consumer_receive(warren_consumer *consumer,
                                                       struct front front)
{
    struct queue *queue = consumer->queue;
    uint8_t lane = (uint8_t)front.block->lane;
    warren_delivery *delivery =
        warren__delivery_make(consumer, warren__backlog_pop(&queue->backlog, front));
    delivery->lane = lane;
    if (warren__queue_doubts(queue, &delivery->entry)) {
        warren__probation_begin(consumer, &delivery->entry);
    }
    if (UNLIKELY(queue->backlog.paged) && delivery->entry.sequence % READ_AHEAD_INTERVAL == 0) {
        warren__queue_read_ahead(queue);
    }
    return delivery;
}

static bool consumer_has_room(const warren_consumer *consumer)
{
    const struct ledger *ledger = consumer->ledger;
    if (!warren__consumer_is_within_limits(consumer)) {
        return false;
    }
    if (consumer->options.push) {
        return consumer->mail_count < MAIL_MAX_COUNT && consumer->mail_bytes < MAIL_MAX_BYTES;
    }
    bool is_heard = consumer->options.on_delivery || ledger->has_descriptor;
    return !consumer->mail_count && (consumer->waiting || (ledger->listening && is_heard));
}

/*
 * One thread runs a channel's callbacks, so alerting one of its consumers is as good as alerting
 * all. The rest are parked behind that one, which lets the next go each time it gets a message.
 */
static bool consumer_park(warren_consumer *consumer)
{
    const struct list *work = &consumer->ledger->dispatchable;
    if (!consumer->options.on_delivery || warren__list_is_empty(work)) {
        return false;
    }
    warren_consumer *leader = CONTAINER_OF(work->previous, warren_consumer, work_link);
    if (leader->queue != consumer->queue || leader->state != CONSUMER_ALERTED ||
        leader->options.priority != consumer->options.priority) {
        return false;
    }
    warren__consumer_set_state(consumer, CONSUMER_PARKED);
    struct list *last = leader->siblings.previous;
    warren__list_splice(&leader->siblings, &consumer->siblings);
    warren__list_insert_after(last, &consumer->siblings);
    return true;
}

static void consumer_alert(warren_consumer *consumer)
{
    consumer->alerted = true;
    consumer->queue->alerted_descriptor |= consumer->ledger->has_descriptor;
    warren__consumer_set_state(consumer, CONSUMER_ALERTED);
}

/* Takes a consumer with no room out of turn, and arranges for it to come back. */
static void consumer_pass_over(warren_consumer *consumer)
{
    struct ledger *ledger = consumer->ledger;
    if (!warren__consumer_is_within_limits(consumer)) {
        consumer->starved = true;
        ledger->ranked |= consumer->options.priority != 0;
        if (!warren__consumer_is_full(consumer) && warren__list_is_empty(&consumer->starved_link)) {
            warren__list_append(consumer->heeds_channel ? &ledger->starved : &ledger->suspended,
                                &consumer->starved_link);
        }
    } else if (!consumer->options.push &&
               (consumer->options.on_delivery || ledger->has_descriptor)) {
        if (!consumer_park(consumer)) {
            consumer_alert(consumer);
        }
        return;
    }
    warren__consumer_set_state(consumer, CONSUMER_ABSENT);
}

static void consumer_mail(warren_consumer *consumer, struct front front)
{
    warren_delivery *delivery = consumer_receive(consumer, front);
    warren__chain_append(&consumer->mail, delivery);
    if (consumer->options.on_delivery) {
        warren__list_append(&consumer->ledger->mail, &delivery->mail_link);
    }
    consumer->mail_count++;
    consumer->mail_bytes += (size_t)warren__entry_weight(&delivery->entry);
}

/* Gives a consumer that has room its turn, and more while nobody else is waiting for one. */
static struct front consumer_serve(warren_consumer *consumer, struct front front, uint64_t fresh,
                                   struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    struct ledger *ledger = consumer->ledger;
    warren__consumer_pass_turn(consumer);
    const struct list *rival = consumer->turn_link.next;
    bool is_alone = rival == &queue->available ||
                    CONTAINER_OF(rival, warren_consumer, turn_link)->options.priority <
                        consumer->options.priority;
    do {
        consumer_mail(consumer, front);
        front = warren__queue_front(queue, fresh, after);
    } while (is_alone && front.entry && !queue->awaited && consumer_has_room(consumer) &&
             consumer_ensure_record(consumer, front) == WARREN_OK &&
             warren__probation_admits(consumer, front));

    if (consumer->options.push) {
        warren__consumer_set_returning(consumer, true);
    } else if (consumer->options.on_delivery || ledger->has_descriptor) {
        ledger->listening = false;
    } else {
        warren__consumer_set_state(consumer, CONSUMER_ABSENT);
        return front;
    }
    if (!is_alone) {
        warren__consumer_set_state(consumer, CONSUMER_AVAILABLE);
    }
    return front;
}

void warren__queue_dispatch(struct queue *queue, uint64_t fresh, struct follow_up *after)
{
    if (warren__list_is_empty(&queue->available)) {
        return;
    }
    struct front front = warren__queue_front(queue, fresh, after);
    while (front.block && !queue->awaited && !warren__list_is_empty(&queue->available)) {
        warren_consumer *consumer = CONTAINER_OF(queue->available.next, warren_consumer, turn_link);
        if (!warren__probation_admits(consumer, front)) {
            break;
        }
        warren__lock(&consumer->ledger->lock);
        /* One that takes for itself is not alerted to what is still to be loaded. */
        bool awaits_load =
            !front.entry && !consumer->options.push && warren__consumer_is_within_limits(consumer);
        if (!awaits_load && !consumer_has_room(consumer)) {
            consumer_pass_over(consumer);
        } else if (front.entry ? consumer_ensure_record(consumer, front) != WARREN_OK
                               : !consumer_load(consumer, front)) {
            consumer_await_room(consumer, after);
        } else {
            front = front.entry ? consumer_serve(consumer, front, fresh, after) : (struct front){0};
        }
        warren__consumer_refresh(consumer, after);
        warren__unlock(&consumer->ledger->lock);
        if (UNLIKELY(queue->has_trial)) {
            warren__probation_release(queue);
        }
    }
}

static unsigned front_lane(const struct backlog *backlog)
{
    const struct block *block = warren__backlog_front(backlog).block;
    return block ? block->lane : 0;
}

/* Whether anything in the inbox, or any other consumer, could come before the present front. */
static ALWAYS_INLINE bool take_must_advance(const struct queue *queue,
                                            const warren_consumer *consumer)
{
    if (!queue->backlog.ready) {
        return atomic_load_explicit(&queue->stirred, memory_order_relaxed) || queue->stalled ||
               consumer->is_getter;
    }
    return consumer->is_getter || queue->returning_count > consumer->returning ||
           (queue->traits.max_priority &&
            atomic_load_explicit(&queue->inbox_priority, memory_order_relaxed) >
                front_lane(&queue->backlog));
}

static NO_INLINE void take_advance(warren_consumer *consumer, struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    if (consumer->is_getter && queue->settings->expires_ms != NEVER) {
        queue->last_used_ms = warren__start_ms(queue->services->timers);
    }
    if (!queue->gate_open) {
        atomic_store_explicit(&queue->stirred, false, memory_order_relaxed);
    }
    warren__queue_advance(queue, after);
}

static ALWAYS_INLINE warren_status take_locked(warren_consumer *consumer, struct front front,
                                               struct taken *taken, struct follow_up *after)
{
    const struct queue *queue = consumer->queue;
    if (UNLIKELY(consumer->mail_count)) {
        if (consumer->options.on_delivery) {
            return WARREN_ERR_EMPTY; /* Its mail is older, and is the ledger's to hand over. */
        }
        taken->delivery = warren__consumer_take_mail(consumer, after);
    } else if (UNLIKELY(consumer->ended || queue->deleted)) {
        consumer->end_told = !consumer->options.on_delivery;
        warren__consumer_refresh(consumer, after);
        return consumer->ended ? consumer->ended : WARREN_ERR_CANCELLED;
    } else if (UNLIKELY(!warren__consumer_is_within_limits(consumer) ||
                        ((queue->awaited || (queue->active && queue->active != consumer)) &&
                         !consumer->is_getter))) {
        return WARREN_ERR_EMPTY;
    } else if (UNLIKELY(!front.entry)) {
        taken->lacks_room = front.block && !consumer_load(consumer, front);
        taken->awaits_sweep = queue->requeue_holds && consumer->is_getter;
        taken->unfinished = !front.block && (queue->unfinished || taken->awaits_sweep);
        if (front.block || taken->unfinished) {
            return WARREN_ERR_WOULD_BLOCK;
        }
        return queue->intake.count || (queue->stalled && queue->backlog.ready)
                   ? WARREN_ERR_NO_MEMORY
                   : WARREN_ERR_EMPTY;
    } else {
        warren_status status = consumer_ensure_record(consumer, front);
        if (UNLIKELY(status != WARREN_OK)) {
            taken->lacks_room = status == WARREN_ERR_WOULD_BLOCK;
            return status;
        }
        if (!warren__probation_admits(consumer, front)) {
            return WARREN_ERR_EMPTY;
        }
        taken->delivery = consumer_receive(consumer, front);
        warren__delivery_hand_over(taken->delivery);
        if (UNLIKELY(!warren__list_is_empty(&consumer->siblings)) &&
            consumer->state == CONSUMER_ALERTED) {
            warren_consumer *next = warren__consumer_pass_turn(consumer);
            consumer_alert(next);
            warren__consumer_refresh(next, after);
        }
    }
    return taken->delivery ? WARREN_OK : WARREN_ERR_NO_MEMORY;
}

/* Whether the queue has to hear from the consumer, now that it has taken a message or not. */
static ALWAYS_INLINE bool take_must_rejoin(warren_consumer *consumer, enum take_mode mode,
                                           warren_status status)
{
    struct ledger *ledger = consumer->ledger;
    if (consumer->state == CONSUMER_DETACHED) {
        return false;
    }
    if (UNLIKELY(status != WARREN_OK)) {
        consumer->waiting = mode == TAKE_WAIT;
        ledger->listening |=
            mode != TAKE_LOOK && ledger->has_descriptor && !consumer->options.on_delivery;
        return mode != TAKE_LOOK;
    }
    ledger->listening = false;
    if (UNLIKELY(consumer->options.push)) {
        return !consumer->mail_count;
    }
    return UNLIKELY(ledger->has_descriptor) &&
           (consumer->state == CONSUMER_ABSENT || !warren__consumer_is_within_limits(consumer));
}

warren_status warren__consumer_take(warren_consumer *consumer, enum take_mode mode,
                                    struct taken *taken, struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    struct ledger *ledger = consumer->ledger;
    warren__queue_lock(queue);
    bool overtaken = false;
    if (UNLIKELY(take_must_advance(queue, consumer))) {
        overtaken = queue->backlog.ready && queue->traits.max_priority && queue->gate_open;
        take_advance(consumer, after);
    }
    struct front front = warren__queue_front(queue, NEVER, after);

    warren__lock(&ledger->lock);
    consumer->waiting = false;
    taken->delivery = NULL;
    taken->lacks_room = taken->unfinished = taken->awaits_sweep = false;
    warren_status status = take_locked(consumer, front, taken, after);
    ledger->backlogged = status == WARREN_OK && queue->backlog.ready && !consumer->is_getter &&
                         !consumer->options.push;
    if (UNLIKELY(!ledger->backlogged)) {
        warren__refund_pay(&ledger->refund);
    }
    bool advance = take_must_rejoin(consumer, mode, status);
    if (UNLIKELY(taken->lacks_room)) {
        consumer_await_room(consumer, after);
        advance = true;
    } else if (UNLIKELY(advance)) {
        warren__consumer_rejoin(consumer, after);
        advance = consumer->state == CONSUMER_AVAILABLE;
    }
    consumer->loan_kind =
        (uint8_t)(!advance && ledger->backlogged ? warren__loan_offer(consumer) : LOAN_NONE);
    warren__unlock(&ledger->lock);

    if (UNLIKELY(advance || (queue->alerted_descriptor && !queue->backlog.ready))) {
        warren__queue_advance(queue, after);
    }
    taken->remaining = queue->backlog.ready;
    taken->streaming = (overtaken || (queue->last_collected > 1 && !queue->backlog.ready)) &&
                       queue->last_collected < AMPLE_BATCH;
    if (UNLIKELY(status != WARREN_OK)) {
        queue->last_collected = 0;
        taken->stalled = queue->stalled;
        taken->may_spin = status == WARREN_ERR_EMPTY && !queue->backlog.ready && queue->gate_open &&
                          queue->settings->message_ttl_ms && queue->settings->max_length;
    }
    warren__queue_unlock(queue);
    return status;
}
