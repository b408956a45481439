#include "channel/waiting.h"

static bool queue_is_stirred(void *queue)
{
    return atomic_load_explicit(&((const struct queue *)queue)->stirred, memory_order_relaxed);
}

struct arrival_watch {
    const struct queue *queue;
    uint64_t arrived_bytes;
};

static bool more_has_arrived(void *context)
{
    const struct arrival_watch *watch = context;
    return atomic_load_explicit(&watch->queue->arrived_bytes, memory_order_relaxed) !=
           watch->arrived_bytes;
}

/* What came earlier shows nothing, as this thread may have published it. */
void warren__let_gather(warren_consumer *consumer)
{
    struct arrival_watch watch = {
        consumer->queue,
        atomic_load_explicit(&consumer->queue->arrived_bytes, memory_order_relaxed)};
    warren__spin_aside(&consumer->gathering, more_has_arrived, &watch);
}

bool warren__consumer_watch(warren_consumer *consumer)
{
    return warren__spin(&consumer->spinner, queue_is_stirred, consumer->queue);
}

struct bell_watch {
    const struct doorbell *bell;
    unsigned bits;
};

static bool bell_has_rung(void *context)
{
    const struct bell_watch *watch = context;
    return warren__doorbell_bits(watch->bell) & watch->bits;
}

bool warren__channel_wait(warren_channel *channel, unsigned bits, struct spinner *spinner,
                          uint64_t deadline_ns)
{
    struct bell_watch watch = {&channel->ledger.bell, bits};
    return (spinner && warren__spin_or_poll(spinner, channel->ledger.host, deadline_ns,
                                            bell_has_rung, &watch)) ||
           warren__doorbell_wait(&channel->ledger.bell, bits, deadline_ns);
}
