#include "queue/sweep.h"

#include "queue/consumer.h"

enum {
    SWEEP_TURN_STEPS = 2048,
    SWEEP_STEP_BYTES =
        2048 /* Of the memory bound, as what a turn tells the journal has to fit in that. */
};

/* 0, or a ticket that the next turn has to wait for. */
static uint64_t sweep_awaited(const struct ledger *ledger)
{
    return ledger->sweep.uses_storage ? ledger->services->storage_backlog(ledger->services, false)
                                      : 0;
}

/* Requeued messages come before the rest of their queue, which waits until all are back. */
static void sweep_hold_queues(struct ledger *ledger, struct chain claimed)
{
    for (const warren_delivery *delivery = claimed.first; delivery; delivery = delivery->next) {
        warren_consumer *consumer = delivery->consumer;
        if (delivery->outcome == WARREN_REQUEUE && !consumer->is_requeueing) {
            consumer->is_requeueing = true;
            consumer->holds++;
            consumer->next_requeueing = ledger->requeueing;
            ledger->requeueing = consumer;
            warren__unlock(&ledger->lock);
            warren__queue_hold_lanes(consumer->queue, true);
            warren__lock(&ledger->lock);
        }
    }
}

void warren__sweep_end_turn(struct ledger *ledger, bool used_storage, struct follow_up *after)
{
    warren__lock(&ledger->lock);
    ledger->sweep.uses_storage = used_storage;
    ledger->sweepers--;
    while (ledger->requeueing && !ledger->is_sweeping && !ledger->sweepers) {
        warren_consumer *consumer = ledger->requeueing;
        ledger->requeueing = consumer->next_requeueing;
        consumer->is_requeueing = false;
        warren__unlock(&ledger->lock);
        warren__queue_hold_lanes(consumer->queue, false);
        warren__consumer_visit(consumer, true, after);
        warren__consumer_let_go(consumer);
        warren__lock(&ledger->lock);
    }
    warren__unlock(&ledger->lock);
}

/* The ledger is locked before and after, and the caller has a reference to its owner. */
static void sweep_take_turn(struct ledger *ledger, struct chain claimed)
{
    size_t most = ledger->services->storage_backlog(ledger->services, false)
                      ? 0
                      : ledger->memory->limit / SWEEP_STEP_BYTES;
    ledger->sweep.turn_steps =
        MAX_OF(MIN_OF(most, (size_t)SWEEP_TURN_STEPS), (size_t)BLOCK_MAX_ENTRIES);
    ledger->is_sweeping = warren__ledger_claim(ledger, &ledger->sweep, &claimed);
    if (!ledger->is_sweeping && ledger->sweep.requeue_tag) {
        ledger->sweep =
            (struct sweep){.last_tag = ledger->sweep.requeue_tag, .outcome = WARREN_REQUEUE};
        ledger->is_sweeping = true;
    }
    ledger->sweepers++;
    if (ledger->is_sweeping || ledger->requeueing) {
        sweep_hold_queues(ledger, claimed);
    }
    warren__unlock(&ledger->lock);
    ledger->services->settle(ledger, claimed, true);
    warren__lock(&ledger->lock);
}

static void sweep_finish(struct ledger *ledger)
{
    while (ledger->is_sweeping) {
        uint64_t ticket = sweep_awaited(ledger);
        if (ticket) {
            warren__unlock(&ledger->lock);
            (void)warren__journal_wait(ledger->services->journal, ticket);
            warren__lock(&ledger->lock);
        }
        if (ledger->is_sweeping) {
            sweep_take_turn(ledger, (struct chain){0});
        }
    }
}

static void sweep_put_off(struct ledger *ledger)
{
    if (ledger->is_sweeping && !ledger->sweep_is_put_off) {
        ledger->sweep_is_put_off = true;
        warren__retain(ledger->owner);
        warren__timer_set_locked(ledger->timers, &ledger->sweep_timer,
                                 warren__now_ms(ledger->timers) + (sweep_awaited(ledger) != 0));
        warren__timer_mark_pause(ledger->timers, &ledger->sweep_timer, 1);
    }
}

void warren__on_sweep_timer(struct timer *timer)
{
    struct ledger *ledger = CONTAINER_OF(timer, struct ledger, sweep_timer);
    bool is_held_back = ledger->services->storage_backlog(ledger->services, true);
    warren__lock(&ledger->lock);
    if (ledger->is_sweeping && !(is_held_back && ledger->sweep.uses_storage)) {
        sweep_take_turn(ledger, (struct chain){0});
    }
    ledger->sweep_is_put_off = false;
    sweep_put_off(ledger);
    bool is_over = !ledger->sweep_is_put_off;
    warren__unlock(&ledger->lock);
    if (is_over) {
        warren__doorbell_ring(&ledger->bell, BELL_RETRY);
    }
    warren__memory_notify(ledger->memory);
    warren__release(ledger->owner);
}

bool warren__sweep_unlocking(struct ledger *ledger, struct sweep sweep, struct chain claimed)
{
    warren__retain(ledger->owner);
    sweep.last_tag = MIN_OF(sweep.last_tag, ledger->last_tag);
    if (ledger->is_sweeping && sweep.outcome == WARREN_REQUEUE && !sweep.overdue_only) {
        /* A close cannot wait for its turn, and must not do all that is left at once. */
        ledger->sweep.requeue_tag = MAX_OF(ledger->sweep.requeue_tag, sweep.last_tag);
    } else {
        ledger->is_sweeping &= ledger->sweep.last_tag || ledger->sweep.requeue_tag;
        sweep_finish(ledger);
        ledger->sweep = sweep;
    }
    sweep_take_turn(ledger, claimed);
    if (ledger->waits || sweep.overdue_only) {
        sweep_finish(ledger);
    }
    sweep_put_off(ledger);
    bool failed = ledger->sweep.failed;
    warren__unlock(&ledger->lock);
    warren__memory_notify(ledger->memory);
    warren__release(ledger->owner);
    return !failed;
}

void warren__sweep_keep_pace(struct ledger *ledger)
{
    if (!ledger->services->storage_backlog(ledger->services, false)) {
        return;
    }
    warren__lock(&ledger->lock);
    if (!ledger->is_sweeping) {
        ledger->sweep = (struct sweep){.uses_storage = true};
        ledger->is_sweeping = true;
    }
    if (ledger->waits) {
        sweep_finish(ledger);
    }
    sweep_put_off(ledger);
    warren__unlock(&ledger->lock);
}

bool warren__sweep_help(struct queue *queue)
{
    struct ledger *helped = NULL;
    warren__queue_lock(queue);
    LIST_EACH (link, &queue->holders) {
        warren_consumer *consumer = CONTAINER_OF(link, warren_consumer, holder_link);
        warren__lock(&consumer->ledger->lock);
        if (!helped && consumer->is_requeueing && !sweep_awaited(consumer->ledger)) {
            helped = consumer->ledger;
            warren__retain(helped->owner);
        }
        warren__unlock(&consumer->ledger->lock);
    }
    warren__queue_unlock(queue);
    if (!helped) {
        return false;
    }
    bool has_turn = warren__timer_take(helped->timers, &helped->sweep_timer);
    if (has_turn) {
        warren__on_sweep_timer(&helped->sweep_timer);
    }
    warren__release(helped->owner);
    return has_turn;
}

void warren__sweep_requeue_all(struct ledger *ledger, struct chain claimed)
{
    warren__lock(&ledger->lock);
    warren__sweep_unlocking(
        ledger, (struct sweep){.last_tag = UINT64_MAX, .outcome = WARREN_REQUEUE}, claimed);
}

bool warren__sweep_is_put_off(struct ledger *ledger)
{
    warren__lock(&ledger->lock);
    bool is_put_off = ledger->sweep_is_put_off;
    warren__unlock(&ledger->lock);
    return is_put_off;
}
