#include "base/spin.h"

#include "base/os.h"

enum {
    /* A sleep costs several microseconds, but a thread that wakes late finds several messages. */
    SPIN_NS = 2000,
    SPIN_GLANCE_NS = 1000,
    SPIN_ASIDE_NS = 3000,

    SPIN_FAILURE_DEBT = 4, /* So many successes pay for one failure. */
    SPIN_DEBT_MAX = 8 * SPIN_FAILURE_DEBT
};

static bool spinner_skips(struct spinner *spinner)
{
    bool skips = spinner->to_skip > 0;
    spinner->to_skip = (uint16_t)(spinner->to_skip - skips);
    return skips;
}

/* Each failure that is not paid for doubles the number of waits that go without a spin. */
static bool spinner_learn(struct spinner *spinner, bool succeeded)
{
    if (succeeded) {
        spinner->debt = (uint16_t)(spinner->debt - (spinner->debt > 0));
    } else {
        spinner->debt = (uint16_t)MIN_OF(spinner->debt + SPIN_FAILURE_DEBT, SPIN_DEBT_MAX);
        spinner->to_skip = (uint16_t)((1U << spinner->debt / SPIN_FAILURE_DEBT) - 1);
    }
    return succeeded;
}

/* It does not yield: on a busy machine that gives away a time slice, where sleeping does not. */
static bool spin_for(uint64_t span_ns, uint64_t deadline_ns, spin_test *is_ready, void *context)
{
    uint64_t until_ns = warren__real_ns() + span_ns;
    until_ns = MIN_OF(until_ns, deadline_ns);
    while (!(is_ready && is_ready(context))) {
        if (warren__real_ns() >= until_ns) {
            return false;
        }
        warren__relax();
    }
    return true;
}

bool warren__spin(struct spinner *spinner, spin_test *is_ready, void *context)
{
    return !spinner_skips(spinner) &&
           spinner_learn(spinner, spin_for(SPIN_NS, NEVER, is_ready, context));
}

bool warren__spin_or_poll(struct spinner *spinner, const warren_host *host, uint64_t deadline_ns,
                          spin_test *is_ready, void *context)
{
    uint64_t poll_ns = host->threads.busy_poll_us * UINT64_C(1000);
    return poll_ns ? spin_for(poll_ns, deadline_ns, is_ready, context)
                   : warren__spin(spinner, is_ready, context);
}

void warren__spin_aside(struct spinner *spinner, spin_test *is_busy, void *context)
{
    if (!spinner_skips(spinner)) {
        spin_for(SPIN_GLANCE_NS, NEVER, NULL, NULL);
        if (spinner_learn(spinner, is_busy(context))) {
            spin_for(SPIN_ASIDE_NS, NEVER, NULL, NULL);
        }
    }
}
