/* Running a channel's callbacks. Any of them may close its consumer, or the channel. */
#include "channel/channel.h"
#include "channel/completion.h"
#include "channel/consumer.h"
#include "channel/receive.h"
#include "channel/waiting.h"

/* These bound one dispatch, and one consumer's share of it. */
enum {
    DISPATCH_MAX_STEPS = 2048,
    MAIL_AT_ONCE = 256,
    PULLS_AT_ONCE = 64
};

struct dispatching {
    warren_channel *channel;
    bool may_gather;
    size_t steps;
    bool called; /* Any callback has run. */
};

/* Calls `on_delivery` or, with no delivery, `on_cancel`. False if that closed the consumer. */
static bool consumer_call(struct dispatching *run, warren_consumer *consumer,
                          warren_delivery *delivery, warren_status cause)
{
    const warren_consumer_options *options = &consumer->options;
    run->channel->running = consumer;
    run->called = true;
    run->steps++;
    if (delivery) {
        ASSERT_NO_LOCK_HELD();
        options->on_delivery(options->context, delivery);
    } else if (options->on_cancel) {
        ASSERT_NO_LOCK_HELD();
        options->on_cancel(options->context, consumer, cause);
    }
    run->channel->running = NULL;
    if (UNLIKELY(consumer->closed)) {
        warren__consumer_dismiss(consumer);
        return false;
    }
    return true;
}

static bool dispatch_mail(struct dispatching *run)
{
    warren_channel *channel = run->channel;
    struct ledger *ledger = &channel->ledger;
    struct follow_up after;
    warren__follow_up_init(&after);
    size_t count = 0;
    for (; count < MAIL_AT_ONCE && !warren__channel_is_ended(channel); count++) {
        warren_consumer *consumer;
        warren_delivery *delivery = warren__ledger_take_mail(ledger, &consumer, &after);
        if (!delivery) {
            break;
        }
        warren__channel_follow_up(channel, &after);
        warren__delivery_prepare(channel, delivery, consumer->queue);
        consumer_call(run, consumer, delivery, WARREN_OK);
    }
    return count > 0;
}

static void dispatch_pulls(struct dispatching *run, warren_consumer *consumer)
{
    for (size_t count = 0; count < PULLS_AT_ONCE && !warren__channel_is_ended(run->channel);
         count++) {
        struct taken taken;
        if (consumer->caught_up && run->may_gather) {
            warren__let_gather(consumer);
        }
        if (warren__channel_take(run->channel, consumer, TAKE_LEAVE, &taken) != WARREN_OK ||
            !consumer_call(run, consumer, taken.delivery, WARREN_OK)) {
            return;
        }
    }
}

static bool dispatch_consumer(struct dispatching *run)
{
    warren_channel *channel = run->channel;
    struct ledger *ledger = &channel->ledger;
    struct follow_up after;
    warren__follow_up_init(&after);
    struct dispatchable next = warren__ledger_take_dispatchable(ledger, &after);
    warren_consumer *consumer = next.consumer;
    if (!consumer) {
        return false;
    }

    run->steps++;
    if (consumer->options.push && next.cause == WARREN_OK) {
        warren__consumer_visit(consumer, false, &after);
    }
    warren__channel_follow_up(channel, &after);
    if (next.cause != WARREN_OK) {
        consumer_call(run, consumer, NULL, next.cause);
    } else if (!consumer->options.push) {
        consumer->caught_up &= next.is_alone; /* Serving the others has been pause enough. */
        dispatch_pulls(run, consumer);
    }
    return true;
}

static void dispatch_all(struct dispatching *run)
{
    warren_channel *channel = run->channel;
    struct doorbell *bell = &channel->ledger.bell;
    if (warren__doorbell_take(bell, BELL_STORED)) {
        run->called |= warren__completions_dispatch(channel);
    }
    if (!warren__channel_is_ended(channel) && warren__doorbell_take(bell, BELL_RETRY)) {
        run->called = true;
        atomic_store(&channel->blocked, false);
        if (channel->options.on_retry) {
            ASSERT_NO_LOCK_HELD();
            channel->options.on_retry(channel->options.context);
        }
    }
    bool progress = true;
    while (progress && run->steps < DISPATCH_MAX_STEPS &&
           (warren__doorbell_bits(bell) & (BELL_CONSUMERS | BELL_CLOSED)) == BELL_CONSUMERS) {
        progress = dispatch_mail(run);
        progress |= !warren__channel_is_ended(channel) && dispatch_consumer(run);
    }
}

static void dispatch_until_called(struct dispatching *run, int timeout_ms)
{
    warren_channel *channel = run->channel;
    uint64_t deadline_ns = 0;
    for (bool in_time = timeout_ms != 0;; run->steps = 0) {
        dispatch_all(run);
        if (run->called || !in_time || warren__channel_is_ended(channel)) {
            return;
        }
        deadline_ns = deadline_ns ? deadline_ns : warren__deadline_after(timeout_ms);
        warren__ledger_listen(&channel->ledger, true, false);
        in_time = warren__channel_wait(channel, BELL_DISPATCH, &channel->spinner, deadline_ns) &&
                  (deadline_ns == NEVER || warren__real_ns() < deadline_ns);
        warren__ledger_listen(&channel->ledger, false, false);
    }
}

warren_status warren_channel_dispatch(warren_channel *channel, int timeout_ms, bool *out_worked)
{
    if (out_worked) {
        *out_worked = false;
    }
    if (!channel) {
        return WARREN_ERR_INVALID;
    }
    if (channel->dispatching) {
        return FAIL(&channel->error, WARREN_ERR_STATE,
                    "a callback cannot dispatch its own channel");
    }
    struct ledger *ledger = &channel->ledger;
    struct dispatching run = {.channel = channel, .may_gather = timeout_ms != 0};
    warren__retain(&channel->counted);
    channel->dispatching = true;
    warren__doorbell_begin_dispatch(&ledger->bell);
    if (ledger->has_descriptor) {
        warren__ledger_listen(ledger, false, false);
    }
    dispatch_until_called(&run, timeout_ms);
    if (ledger->has_descriptor) {
        warren__ledger_listen(ledger, true, false);
    }
    channel->dispatching = false;
    warren__doorbell_end_dispatch(&ledger->bell);

    warren_status status = WARREN_OK;
    if (warren__channel_is_ended(channel) && !channel->closed) {
        status = warren__channel_refuse(channel);
    } else if (out_worked) {
        *out_worked = run.called;
    }
    warren__release(&channel->counted);
    return status;
}
