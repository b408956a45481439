/*
 * The way out of a queue: it gives messages to consumers that have room, or a consumer takes one.
 */
#include "queue/consumer.h"
#include "queue/loan.h"
#include "queue/paging.h"

/* A push consumer's buffer credit: enough to fill a socket's write, too little to starve others. */
enum {
    MAIL_MAX_COUNT = 1024,
    MAIL_MAX_BYTES = 256 * 1024,
    RESERVE_MIN_COUNT = 4,
    AMPLE_BATCH = 128, /* Enough messages to repay a look at the inbox. */
    READ_AHEAD_INTERVAL = 16
};

static bool consumer_reserve_more(warren_consumer *consumer)
{
    size_t more = MAX_OF(consumer->in_flight, (size_t)RESERVE_MIN_COUNT);
    if (!warren__returned_reserve(&consumer->queue->backlog, more)) {
        return false;
    }
    consumer->reserved += more;
    return true;
}

/* Turns the front of the queue into a delivery, or returns NULL. Both locks are held. */
static ALWAYS_INLINE warren_delivery *consumer_receive(warren_consumer *consumer,
                                                       struct front front)
{
    struct queue *queue = consumer->queue;
    if (UNLIKELY(!warren__ledger_prepare(consumer->ledger))) {
        return NULL;
    }
    if (UNLIKELY(consumer->in_flight >= consumer->reserved)) {
        if (!consumer_reserve_more(consumer)) {
            return NULL;
        }
        if (!front.block) {
            front.entry = (void *)queue->backlog.returned.data; /* The heap may have moved. */
        }
    }
    warren_delivery *delivery =
        warren__delivery_make(consumer, warren__backlog_pop(&queue->backlog, front));
    delivery->lane = (uint8_t)front.lane;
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
    if (leader->queue != consumer->queue || leader->standing != CONSUMER_ALERTED ||
        leader->options.priority != consumer->options.priority) {
        return false;
    }
    warren__consumer_set_standing(consumer, CONSUMER_PARKED);
    struct list *last = leader->siblings.previous;
    warren__list_splice(&leader->siblings, &consumer->siblings);
    warren__list_insert_after(last, &consumer->siblings);
    return true;
}

static void consumer_alert(warren_consumer *consumer)
{
    consumer->alerted = true;
    consumer->queue->alerted_descriptor |= consumer->ledger->has_descriptor;
    warren__consumer_set_standing(consumer, CONSUMER_ALERTED);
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
    warren__consumer_set_standing(consumer, CONSUMER_ABSENT);
}

static bool consumer_mail(warren_consumer *consumer, struct front front)
{
    warren_delivery *delivery = consumer_receive(consumer, front);
    if (!delivery) {
        warren__queue_stall(consumer->queue);
        return false;
    }
    warren__chain_append(&consumer->mail, delivery);
    if (consumer->options.on_delivery) {
        warren__list_append(&consumer->ledger->mail, &delivery->mail_link);
    }
    consumer->mail_count++;
    consumer->mail_bytes += delivery->entry.message->body_size;
    return true;
}

/* Gives a consumer that has room its turn, and more while nobody else is waiting for one. */
static struct front consumer_serve(warren_consumer *consumer, struct front front, uint64_t fresh,
                                   struct aftermath *after)
{
    struct queue *queue = consumer->queue;
    struct ledger *ledger = consumer->ledger;
    warren__consumer_pass_baton(consumer);
    const struct list *rival = consumer->turn_link.next;
    bool is_alone = rival == &queue->available ||
                    CONTAINER_OF(rival, warren_consumer, turn_link)->options.priority <
                        consumer->options.priority;
    do {
        if (!consumer_mail(consumer, front)) {
            return (struct front){0};
        }
        front = warren__queue_front(queue, fresh, after);
    } while (is_alone && front.entry && consumer_has_room(consumer));

    if (consumer->options.push) {
        warren__consumer_set_returning(consumer, true);
    } else if (consumer->options.on_delivery || ledger->has_descriptor) {
        ledger->listening = false;
    } else {
        warren__consumer_set_standing(consumer, CONSUMER_ABSENT);
        return front;
    }
    if (!is_alone) {
        warren__consumer_set_standing(consumer, CONSUMER_AVAILABLE);
    }
    return front;
}

void warren__queue_dispatch(struct queue *queue, uint64_t fresh, struct aftermath *after)
{
    if (warren__list_is_empty(&queue->available)) {
        return;
    }
    struct front front = warren__queue_front(queue, fresh, after);
    while ((front.entry || front.block) && !warren__list_is_empty(&queue->available)) {
        warren_consumer *consumer = CONTAINER_OF(queue->available.next, warren_consumer, turn_link);
        warren__lock(&consumer->ledger->lock);
        if (!consumer_has_room(consumer)) {
            consumer_pass_over(consumer);
        } else if (front.entry) {
            front = consumer_serve(consumer, front, fresh, after);
        } else {
            warren__queue_load_for(consumer, front.block);
            front.block = NULL;
        }
        warren__consumer_refresh(consumer, after);
        warren__unlock(&consumer->ledger->lock);
    }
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
                warren__backlog_front(&queue->backlog).lane);
}

static NO_INLINE void take_advance(warren_consumer *consumer, struct aftermath *after)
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
                                               struct taken *taken, struct aftermath *after)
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
                        (queue->active && queue->active != consumer && !consumer->is_getter))) {
        return WARREN_ERR_EMPTY;
    } else if (UNLIKELY(!front.entry)) {
        if (front.block) {
            warren__queue_load_for(consumer, front.block);
            return WARREN_ERR_WOULD_BLOCK;
        }
        return queue->intake.count ? WARREN_ERR_NO_MEMORY : WARREN_ERR_EMPTY;
    } else {
        taken->delivery = consumer_receive(consumer, front);
        if (LIKELY(taken->delivery)) {
            warren__delivery_hand_over(taken->delivery);
        }
        if (UNLIKELY(!warren__list_is_empty(&consumer->siblings)) &&
            consumer->standing == CONSUMER_ALERTED) {
            warren_consumer *next = warren__consumer_pass_baton(consumer);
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
    if (consumer->standing == CONSUMER_DETACHED) {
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
           (consumer->standing == CONSUMER_ABSENT || !warren__consumer_is_within_limits(consumer));
}

warren_status warren__consumer_take(warren_consumer *consumer, enum take_mode mode,
                                    struct taken *taken, struct aftermath *after)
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
    warren_status status = take_locked(consumer, front, taken, after);
    ledger->backlogged = status == WARREN_OK && queue->backlog.ready && !consumer->is_getter &&
                         !consumer->options.push;
    if (UNLIKELY(!ledger->backlogged)) {
        warren__refund_pay(&ledger->refund);
    }
    bool advance = take_must_rejoin(consumer, mode, status);
    if (UNLIKELY(advance)) {
        warren__consumer_rejoin(consumer, after);
        advance = consumer->standing == CONSUMER_AVAILABLE;
    }
    consumer->borrowed =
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
