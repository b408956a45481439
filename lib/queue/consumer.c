/* A consumer's life in its queue, from attaching to being freed. */
#include "queue/consumer.h"

#include "queue/probation.h"

COLD warren_consumer *warren__consumer_create(struct ledger *ledger, struct queue *queue,
                                              const warren_consumer_options *options,
                                              bool is_getter)
{
    warren_bytes tag = warren_text(options->tag);
    warren_bytes arguments = options->arguments.encoded;
    warren_consumer *consumer =
        warren__allocate(ledger->host, sizeof *consumer + tag.size + 1 + arguments.size);
    if (!consumer && is_getter) {
        warren__lock(&ledger->lock);
        consumer = ledger->spare_getter;
        ledger->spare_getter = NULL;
        warren__unlock(&ledger->lock);
    }
    if (!consumer) {
        return NULL;
    }
    *consumer = (warren_consumer){
        .ledger = ledger, .queue = queue, .options = *options, .is_getter = is_getter, .holds = 1};
    uint8_t *at = warren__store_bytes((uint8_t *)(consumer + 1), tag);
    *at++ = '\0';
    warren__store_bytes(at, arguments);
    consumer->options.queue = NULL;
    consumer->options.tag = (const char *)(consumer + 1);
    consumer->options.arguments = warren__table_view((warren_bytes){at, arguments.size});
    consumer->is_limited = !options->auto_ack && !is_getter;
    if (!consumer->is_limited) {
        consumer->options.prefetch = 0;
    }
    warren__list_init(&consumer->holder_link);
    warren__list_init(&consumer->turn_link);
    warren__list_init(&consumer->siblings);
    warren__list_init(&consumer->work_link);
    warren__list_init(&consumer->starved_link);
    warren__list_init(&consumer->bundles);
    warren__lock(&ledger->lock);
    warren__list_append(&ledger->consumers, &consumer->ledger_link);
    warren__unlock(&ledger->lock);
    warren__retain(queue->owner);
    warren__retain(ledger->owner);
    return consumer;
}

static int32_t turn_priority(const struct list *link)
{
    return CONTAINER_OF(link, warren_consumer, turn_link)->options.priority;
}

/* It searches from both ends, so that a few preferred consumers do not walk past a crowd. */
static void consumer_join_turns(warren_consumer *consumer)
{
    struct list *turns = &consumer->queue->available;
    struct list *place = turns->previous;
    int32_t priority = consumer->options.priority;
    for (struct list *front = turns->next; place != turns && turn_priority(place) < priority;
         front = front->next) {
        place = turn_priority(front) < priority ? front->previous : place->previous;
    }
    warren__list_insert_after(place, &consumer->turn_link);
}

static uint32_t *consumer_available_count(const warren_consumer *consumer)
{
    return consumer->returning ? &consumer->queue->returning_count : &consumer->queue->eager_count;
}

void warren__consumer_set_state(warren_consumer *consumer, enum consumer_state state)
{
    struct queue *queue = consumer->queue;
    if (state == CONSUMER_AVAILABLE && queue->active && queue->active != consumer) {
        state = CONSUMER_ABSENT;
    }
    if (consumer->state == CONSUMER_PARKED) {
        warren__list_remove(&consumer->siblings);
    } else if (state == CONSUMER_ABSENT || state == CONSUMER_DETACHED) {
        warren__consumer_pass_turn(consumer);
    }
    if (consumer->state == CONSUMER_AVAILABLE) {
        --*consumer_available_count(consumer);
    }
    warren__list_remove(&consumer->turn_link);
    consumer->state = (uint8_t)state;
    if (state == CONSUMER_AVAILABLE) {
        ++*consumer_available_count(consumer);
        consumer_join_turns(consumer);
    } else if (state == CONSUMER_ALERTED) {
        warren__list_append(&queue->alerted, &consumer->turn_link);
    }
}

warren_consumer *warren__consumer_pass_turn(warren_consumer *consumer)
{
    if (warren__list_is_empty(&consumer->siblings)) {
        return NULL;
    }
    warren_consumer *next = CONTAINER_OF(consumer->siblings.next, warren_consumer, siblings);
    warren__list_remove(&consumer->siblings);
    next->state = CONSUMER_ABSENT;
    warren__consumer_set_state(next, CONSUMER_AVAILABLE);
    return next;
}

void warren__consumer_set_returning(warren_consumer *consumer, bool returning)
{
    bool available = consumer->state == CONSUMER_AVAILABLE;
    *consumer_available_count(consumer) -= available;
    consumer->returning = returning;
    *consumer_available_count(consumer) += available;
}

/* As one that is starved, it visits the queue whenever it settles. */
void warren__queue_await_consumer(warren_consumer *consumer, uint64_t until_ms)
{
    consumer->starved = consumer->in_flight;
    warren__list_remove(&consumer->starved_link);
    consumer->queue->awaited = consumer->in_flight ? consumer : NULL;
    consumer->queue->awaited_until_ms = until_ms;
    warren__probation_release(consumer->queue);
}

void warren__consumer_rejoin(warren_consumer *consumer, struct follow_up *after)
{
    consumer->starved = consumer->alerted = consumer->needs_visit = false;
    warren__list_remove(&consumer->starved_link);
    if (UNLIKELY(consumer->queue->awaited == consumer)) {
        warren__queue_await_consumer(consumer, consumer->queue->awaited_until_ms);
    }
    warren__consumer_refresh(consumer, after);
    if (consumer->state == CONSUMER_DETACHED) {
        return;
    }
    warren__consumer_set_returning(consumer, consumer->options.push && consumer->mail_count);
    bool can_hear = consumer->options.push || consumer->options.on_delivery || consumer->waiting ||
                    consumer->ledger->has_descriptor;
    if (!can_hear || consumer->state != CONSUMER_AVAILABLE) {
        warren__consumer_set_state(consumer, can_hear ? CONSUMER_AVAILABLE : CONSUMER_ABSENT);
    }
}

static void consumer_lock_and_rejoin(warren_consumer *consumer, struct follow_up *after)
{
    warren__lock(&consumer->ledger->lock);
    warren__consumer_rejoin(consumer, after);
    warren__unlock(&consumer->ledger->lock);
}

void warren__queue_withdraw_alerts(struct queue *queue, struct follow_up *after)
{
    queue->alerted_descriptor = false;
    LIST_EACH (link, &queue->alerted) {
        consumer_lock_and_rejoin(CONTAINER_OF(link, warren_consumer, turn_link), after);
    }
}

static warren_status consumer_check_attach(const warren_consumer *consumer)
{
    const struct queue *queue = consumer->queue;
    if (queue->deleted) {
        return WARREN_ERR_NOT_FOUND;
    }
    bool wants_it_alone = consumer->options.exclusive &&
                          (queue->consumer_count || queue->traits.single_active_consumer);
    return !consumer->is_getter && (queue->has_exclusive_consumer || wants_it_alone)
               ? WARREN_ERR_ACCESS
               : WARREN_OK;
}

/* Those who stand by for a single active consumer are kept in order of priority, then of age. */
static COLD void consumer_join_holders(warren_consumer *consumer)
{
    struct queue *queue = consumer->queue;
    struct list *place = queue->holders.previous;
    while (queue->traits.single_active_consumer && !consumer->is_getter &&
           place != &queue->holders) {
        const warren_consumer *other = CONTAINER_OF(place, warren_consumer, holder_link);
        if (other->state != CONSUMER_DETACHED &&
            other->options.priority >= consumer->options.priority) {
            break;
        }
        place = place->previous;
    }
    warren__list_insert_after(place, &consumer->holder_link);
}

/* In a quorum queue, a higher priority takes over once the active consumer has settled everything.
 */
static void consumer_claim_activity(warren_consumer *consumer)
{
    struct queue *queue = consumer->queue;
    warren_consumer *previous = queue->active;
    if (previous &&
        (!queue->traits.quorum || previous->options.priority >= consumer->options.priority)) {
        return;
    }
    queue->active = consumer;
    if (previous) {
        warren__consumer_set_state(previous, CONSUMER_ABSENT);
        warren__lock(&previous->ledger->lock);
        if (previous->in_flight && !previous->options.auto_ack) {
            warren__queue_await_consumer(previous, NEVER);
        }
        warren__unlock(&previous->ledger->lock);
    }
}

warren_status warren__consumer_attach(warren_consumer *consumer, struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);
    warren_status status = consumer_check_attach(consumer);
    if (status == WARREN_OK) {
        consumer_join_holders(consumer);
    }
    if (status == WARREN_OK && !consumer->is_getter) {
        warren__queue_advance(queue, after); /* What came earlier is not for it. */
        queue->consumer_count++;
        queue->has_exclusive_consumer = consumer->options.exclusive;
        if (queue->traits.single_active_consumer) {
            consumer_claim_activity(consumer);
        }
        consumer->state = CONSUMER_ABSENT;
        consumer_lock_and_rejoin(consumer, after);
        warren__queue_advance(queue, after);
    }
    warren__queue_unlock(queue);
    return status;
}

static void queue_choose_active(struct queue *queue, struct follow_up *after)
{
    queue->active = NULL;
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, holder_link);
        if (consumer->state != CONSUMER_DETACHED) {
            queue->active = consumer;
            if (queue->awaited == consumer && queue->awaited_until_ms == NEVER) {
                queue->awaited = NULL; /* It has nobody left to yield to. */
            }
            consumer_lock_and_rejoin(consumer, after);
            return;
        }
    }
}

COLD void warren__consumer_detach_locked(warren_consumer *consumer, warren_status cause,
                                         struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    if (consumer->state == CONSUMER_DETACHED) {
        return;
    }
    warren__consumer_set_state(consumer, CONSUMER_DETACHED);
    queue->has_exclusive_consumer = false;
    if (--queue->consumer_count == 0 && queue->settings->expires_ms != NEVER) {
        queue->last_used_ms = warren__start_ms(queue->services->timers);
    }
    warren__lock(&consumer->ledger->lock);
    consumer->ended = cause;
    warren__consumer_rejoin(consumer, after);
    warren__unlock(&consumer->ledger->lock);
    if (queue->active == consumer && !queue->deleted) {
        queue_choose_active(queue, after);
    }
}

void warren__consumer_detach(warren_consumer *consumer, warren_status cause,
                             struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);

    warren__consumer_detach_locked(consumer, cause, after);
    warren__queue_unlock(queue);
}

void warren__tally_add(warren_counters *counters, const struct tally *tally)
{
    counters->delivered += tally->delivered[0];
    counters->delivered_auto_ack += tally->delivered[DELIVERED_AUTO_ACK];
    counters->got += tally->delivered[DELIVERED_BY_GET];
    counters->got_auto_ack += tally->delivered[DELIVERED_BY_GET | DELIVERED_AUTO_ACK];
    counters->redelivered += tally->redelivered;
    counters->acknowledged += tally->acknowledged;
}

void warren__consumer_withdraw(warren_consumer *consumer, struct chain *claimed,
                               struct follow_up *after)
{
    consumer->closed = true;
    warren__lock(&consumer->ledger->lock);
    warren__consumer_recall_mail(consumer, claimed);
    warren__refund_pay(&consumer->ledger->refund);
    consumer->ledger->backlogged = false;
    consumer->end_told = true;
    consumer->needs_visit = false;
    warren__consumer_refresh(consumer, after);
    warren__unlock(&consumer->ledger->lock);
}

void warren__consumer_hold(warren_consumer *consumer)
{
    warren__lock(&consumer->ledger->lock);
    consumer->holds++;
    warren__unlock(&consumer->ledger->lock);
}

void warren__consumer_let_go(warren_consumer *consumer)
{
    struct ledger *ledger = consumer->ledger;
    struct queue *queue = consumer->queue;
    warren__lock(&ledger->lock);
    bool unused = --consumer->holds == 0 && consumer->in_flight == 0;
    warren__unlock(&ledger->lock);
    if (!unused) {
        return;
    }
    warren__queue_lock(queue);
    ASSERT(queue->awaited != consumer);
    warren__list_remove(&consumer->holder_link);
    warren__backlog_unreserve(&queue->backlog, consumer->reserved);
    if (queue->counters) {
        warren__tally_add(queue->counters, &consumer->tally);
    }
    warren__queue_unlock(queue);

    warren__lock(&ledger->lock);
    ASSERT(!warren__consumer_held_bytes(consumer) && !consumer->bundled);
    warren__list_remove(&consumer->ledger_link);
    ledger->freed_bytes += consumer->options.auto_ack ? 0 : consumer->freed_bytes;
    if (consumer->is_getter && !ledger->spare_getter) {
        ledger->spare_getter = consumer;
        consumer = NULL;
    }
    warren__unlock(&ledger->lock);
    warren__free(ledger->host, consumer);
    warren__release(queue->owner);
    warren__release(ledger->owner);
}

COLD void warren__consumer_visit(warren_consumer *consumer, bool advance, struct follow_up *after)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);
    consumer_lock_and_rejoin(consumer, after);
    /* One that still has mail is served when it comes back, so acks are answered in batches. */
    if (advance || !consumer->returning || warren__queue_gate_is_stale(queue)) {
        warren__queue_advance(queue, after);
    }
    if (advance && queue->backlog.ready) {
        warren__queue_stir(queue);
    }
    warren__queue_unlock(queue);
}

/* The first that waits or, if one of the same queue outranks it, that one, in its turn. */
static warren_consumer *starved_choose(const struct ledger *ledger, struct list *waiting)
{
    warren_consumer *first = CONTAINER_OF(waiting->next, warren_consumer, starved_link);
    warren_consumer *best = first;
    for (struct list *link = waiting->next; ledger->ranked && link != waiting; link = link->next) {
        warren_consumer *rival = CONTAINER_OF(link, warren_consumer, starved_link);
        if (rival->queue == first->queue && rival->options.priority > best->options.priority) {
            best = rival;
        }
    }
    if (best != first) {
        warren__list_remove(&first->starved_link);
        warren__list_append(waiting, &first->starved_link);
    }
    return best;
}

void warren__ledger_revive(struct ledger *ledger, struct follow_up *after)
{
    struct list waiting;
    warren__list_init(&waiting);
    warren__lock(&ledger->lock);
    warren__list_splice(&waiting, &ledger->starved);
    while (!warren__list_is_empty(&waiting)) {
        warren_consumer *consumer = CONTAINER_OF(waiting.next, warren_consumer, starved_link);
        bool is_paused = ledger->paused && consumer->options.on_delivery;
        if (!is_paused && warren__ledger_holds_back(ledger, consumer)) {
            break;
        }
        consumer = is_paused ? consumer : starved_choose(ledger, &waiting);
        warren__list_remove(&consumer->starved_link);
        if (is_paused) {
            warren__list_append(&ledger->suspended, &consumer->starved_link);
            continue;
        }
        consumer->holds++;
        warren__unlock(&ledger->lock);
        warren__consumer_visit(consumer, false, after);
        warren__consumer_let_go(consumer);
        warren__lock(&ledger->lock);
    }
    /* Those that were not reached keep their turn. */
    warren__list_splice(&waiting, &ledger->starved);
    warren__list_splice(&ledger->starved, &waiting);
    warren__unlock(&ledger->lock);
}

void warren__ledger_set_prefetch(struct ledger *ledger, uint32_t prefetch, struct follow_up *after)
{
    warren__lock(&ledger->lock);
    ledger->prefetch = prefetch;
    warren__unlock(&ledger->lock);
    warren__ledger_revive(ledger, after);
}

void warren__ledger_pause(struct ledger *ledger, bool paused, struct follow_up *after)
{
    warren__lock(&ledger->lock);
    ledger->paused = paused;
    /* Reviving stops at the first that prefetch holds back, so those that it cannot go in front. */
    while (!paused && !warren__list_is_empty(&ledger->suspended)) {
        struct list *link = ledger->suspended.next;
        bool heeds = CONTAINER_OF(link, warren_consumer, starved_link)->heeds_channel;
        warren__list_remove(link);
        warren__list_insert_after(heeds ? ledger->starved.previous : &ledger->starved, link);
    }
    warren__ledger_refresh(ledger, after);
    warren__unlock(&ledger->lock);
    warren__ledger_revive(ledger, after);
}

void warren__on_retry_timer(struct timer *timer)
{
    struct ledger *ledger = CONTAINER_OF(timer, struct ledger, retry_timer);
    struct follow_up after;
    warren__follow_up_init(&after);
    warren__lock(&ledger->lock);
    bool rings = ledger->retry_rings;
    ledger->retry_is_set = ledger->retry_rings = false;
    warren__unlock(&ledger->lock);
    warren__ledger_revive(ledger, &after);
    warren__services_follow_up(ledger->services, &after);
    if (rings) {
        warren__doorbell_ring(&ledger->bell, BELL_RETRY);
    }
}

bool warren__consumer_is_at_limit(const warren_consumer *consumer)
{
    warren__lock(&consumer->ledger->lock);
    bool is_at_limit = !warren__consumer_is_within_limits(consumer);
    warren__unlock(&consumer->ledger->lock);
    return is_at_limit;
}

bool warren__consumer_report(warren_consumer *consumer, warren_consumer_report *report)
{
    struct queue *queue = consumer->queue;
    warren__queue_lock(queue);
    bool attached = consumer->state != CONSUMER_DETACHED;
    report->active = !queue->active || queue->active == consumer;
    warren__lock(&consumer->ledger->lock);
    report->unacknowledged = consumer->options.auto_ack ? 0 : consumer->in_flight;
    warren__unlock(&consumer->ledger->lock);
    warren__queue_unlock(queue);
    return attached;
}
