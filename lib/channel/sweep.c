/*
 * Settling many deliveries at once, in turns. A waiting channel takes them all in the call; any
 * other takes the first, and leaves the rest to the timer thread.
 */
#include "channel/channel.h"

enum {
    SWEEP_TURN_STEPS = 2048,
    SWEEP_STEP_BYTES =
        2048 /* Of the memory bound, as what a turn tells the journal has to fit in that. */
};

/* 0, or a ticket that the next turn has to wait for. */
static uint64_t sweep_awaited(const warren_channel *channel)
{
    return channel->ledger.sweep.uses_storage ? warren__storage_backlog(channel->broker) : 0;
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

static void sweep_release_queues(struct ledger *ledger, struct follow_up *after)
{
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
}

/* The ledger is locked before and after, and the caller has a reference to the channel. */
static void sweep_take_turn(warren_channel *channel, struct chain claimed)
{
    struct ledger *ledger = &channel->ledger;
    struct work work;
    warren__work_init(&work, channel->vhost);
    size_t most = warren__storage_backlog(channel->broker)
                      ? 0
                      : channel->broker->memory.limit / SWEEP_STEP_BYTES;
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
    warren__settle_claimed(&work, claimed);
    bool uses_storage = work.journal_open;
    warren__work_commit(&work);
    warren__lock(&ledger->lock);
    ledger->sweep.uses_storage = uses_storage;
    ledger->sweepers--;
    sweep_release_queues(ledger, &work.after);
    warren__unlock(&ledger->lock);
    warren__work_finish(&work);
    warren__lock(&ledger->lock);
}

static void sweep_finish(warren_channel *channel)
{
    struct ledger *ledger = &channel->ledger;
    while (ledger->is_sweeping) {
        uint64_t ticket = sweep_awaited(channel);
        if (ticket) {
            warren__unlock(&ledger->lock);
            (void)warren__journal_wait(channel->broker->journal, ticket);
            warren__lock(&ledger->lock);
        }
        if (ledger->is_sweeping) {
            sweep_take_turn(channel, (struct chain){0});
        }
    }
}

static void sweep_put_off(warren_channel *channel)
{
    struct ledger *ledger = &channel->ledger;
    if (ledger->is_sweeping && !ledger->sweep_is_put_off) {
        ledger->sweep_is_put_off = true;
        warren__retain(&channel->counted);
        warren__timer_set_locked(ledger->timers, &ledger->sweep_timer,
                                 warren__now_ms(ledger->timers) + (sweep_awaited(channel) != 0));
        warren__timer_mark_pause(ledger->timers, &ledger->sweep_timer, 1);
    }
}

void warren__on_sweep_timer(struct timer *timer)
{
    struct ledger *ledger = CONTAINER_OF(timer, struct ledger, sweep_timer);
    warren_channel *channel = warren__channel_of(ledger);
    bool is_held_back = warren__storage_holds_back(channel->broker);
    warren__lock(&ledger->lock);
    if (ledger->is_sweeping && !(is_held_back && ledger->sweep.uses_storage)) {
        sweep_take_turn(channel, (struct chain){0});
    }
    ledger->sweep_is_put_off = false;
    sweep_put_off(channel);
    bool is_over = !ledger->sweep_is_put_off;
    warren__unlock(&ledger->lock);
    if (is_over) {
        warren__doorbell_ring(&ledger->bell, BELL_RETRY);
    }
    warren__memory_notify(&channel->broker->memory);
    warren__release(&channel->counted);
}

bool warren__sweep_unlocking(warren_channel *channel, struct sweep sweep, struct chain claimed)
{
    struct ledger *ledger = &channel->ledger;
    warren__retain(&channel->counted);
    sweep.last_tag = MIN_OF(sweep.last_tag, ledger->last_tag);
    if (ledger->is_sweeping && sweep.outcome == WARREN_REQUEUE && !sweep.overdue_only) {
        /* A close cannot wait for its turn, and must not do all that is left at once. */
        ledger->sweep.requeue_tag = MAX_OF(ledger->sweep.requeue_tag, sweep.last_tag);
    } else {
        sweep_finish(channel);
        ledger->sweep = sweep;
    }
    sweep_take_turn(channel, claimed);
    if (warren__channel_waits(channel) || sweep.overdue_only) {
        sweep_finish(channel);
    }
    sweep_put_off(channel);
    bool failed = ledger->sweep.failed;
    warren__unlock(&ledger->lock);
    warren__memory_notify(&channel->broker->memory);
    warren__release(&channel->counted);
    return !failed;
}

bool warren_channel_is_settling(const warren_channel *channel)
{
    if (!channel) {
        return false;
    }
    struct ledger *ledger = (struct ledger *)&channel->ledger;
    warren__lock(&ledger->lock);
    bool is_settling = ledger->sweep_is_put_off;
    warren__unlock(&ledger->lock);
    return is_settling;
}
