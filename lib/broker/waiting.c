/* How a channel's thread waits: it spins while that has been paying, and otherwise sleeps. */
#include <sched.h>

#include "broker/channel.h"

enum {
    /* Longer than a sleeping peer takes to wake, so that two threads can both come to spin. */
    SPIN_NS = 50000,
    SPIN_WITHOUT_YIELDING_NS = 4000,
    SPIN_MAX_FAILURES = 8,
    SPIN_TURNS_PER_CLOCK_READ = 16,
    LINGER_NS = 4000
};

static bool patience_allows(struct patience *patience)
{
    bool allows = !patience->skip;
    patience->skip -= !allows;
    return allows;
}

static bool patience_learn(struct patience *patience, bool paid)
{
    patience->failures = paid ? 0 : (uint16_t)MIN_OF(patience->failures + 1, SPIN_MAX_FAILURES);
    patience->skip = (uint16_t)((1U << patience->failures) - 1);
    return paid;
}

/* Looks at `ready` again and again for a moment, unless that has lately been in vain. */
static bool patience_spin_until(struct patience *patience, bool (*ready)(const void *),
                                const void *context)
{
    if (!patience_allows(patience)) {
        return false;
    }
    uint64_t started_ns = 0;
    for (unsigned turn = 1; !ready(context); turn++) {
        warren__relax();
        if (turn % SPIN_TURNS_PER_CLOCK_READ) {
            continue;
        }
        uint64_t now_ns = warren__real_ns();
        started_ns = started_ns ? started_ns : now_ns;
        if (now_ns - started_ns > SPIN_NS) {
            return patience_learn(patience, false);
        }
        if (now_ns - started_ns > SPIN_WITHOUT_YIELDING_NS) {
            sched_yield();
        }
    }
    return patience_learn(patience, true);
}

static bool queue_is_stirred(const void *queue)
{
    return atomic_load_explicit(&((const struct queue *)queue)->stirred, memory_order_relaxed);
}

void warren__linger(warren_consumer *consumer)
{
    struct patience *patience = &consumer->lingering;
    if (patience_allows(patience)) {
        for (uint64_t until_ns = warren__real_ns() + LINGER_NS; warren__real_ns() < until_ns;) {
            warren__relax();
        }
        patience_learn(patience, queue_is_stirred(consumer->queue));
    }
}

bool warren__consumer_watch(warren_consumer *consumer)
{
    return patience_spin_until(&consumer->patience, queue_is_stirred, consumer->queue);
}

struct bell_watch {
    const struct doorbell *bell;
    unsigned bits;
};

static bool bell_has_rung(const void *context)
{
    const struct bell_watch *watch = context;
    return warren__doorbell_bits(watch->bell) & watch->bits;
}

bool warren__channel_wait(warren_channel *channel, unsigned bits, struct patience *patience,
                          uint64_t deadline_ns)
{
    struct bell_watch watch = {&channel->ledger.bell, bits};
    return (patience && patience_spin_until(patience, bell_has_rung, &watch)) ||
           warren__doorbell_wait(&channel->ledger.bell, bits, deadline_ns);
}
