#include "base/spin.h"

#include "base/host.h"
#include "base/os.h"

enum {
    /* On the low side, since a thread that wakes late finds several messages. */
    SPIN_SLEEP_COST_NS = 2000,

    /* Two threads that answer each other can both spin only if one first outwaits the other's
     * waking, and keeps that up until the other's next trial. */
    SPIN_LONGEST_NS = 50000,
    SPIN_TRIAL_EVERY = 15,
    SPIN_BUDGET_NS = 600000,
    SPIN_ALLOWANCE_NS = 200, /* For each wait. Trials use two thirds of it. */

    SPIN_GLANCE_NS = 1000,
    SPIN_ASIDE_NS = 3000
};

static void spinner_charge(struct spinner *spinner, int64_t cost_ns)
{
    int64_t spent_ns = MAX_OF(spinner->spent_ns + cost_ns, 0);
    spinner->spent_ns = (int32_t)MIN_OF(spent_ns, SPIN_BUDGET_NS);
    if (spent_ns == 0 || spent_ns >= SPIN_BUDGET_NS) {
        spinner->has_stopped = spent_ns != 0;
    }
}

/* How long this wait may spin. */
static uint64_t spinner_span_ns(struct spinner *spinner)
{
    spinner_charge(spinner, -SPIN_ALLOWANCE_NS);
    if (!spinner->has_stopped) {
        int32_t left_ns = SPIN_BUDGET_NS - spinner->spent_ns;
        return (uint64_t)MIN_OF(MAX_OF(left_ns, SPIN_SLEEP_COST_NS), SPIN_LONGEST_NS);
    }
    spinner->waits_since_trial = (uint8_t)((spinner->waits_since_trial + 1) % SPIN_TRIAL_EVERY);
    return spinner->waits_since_trial ? 0 : SPIN_SLEEP_COST_NS;
}

static void spinner_reward(struct spinner *spinner, uint64_t spun_ns)
{
    spinner->has_stopped = false;
    spinner_charge(spinner, (int64_t)spun_ns - SPIN_SLEEP_COST_NS);
}

/*
 * Returns how long it had spun before the look that succeeded, or NEVER. It does not yield: on a
 * busy machine that gives away a whole time slice, where sleeping does not.
 */
static uint64_t spin_for(uint64_t span_ns, uint64_t deadline_ns, spin_test *is_ready, void *context)
{
    uint64_t started_ns = warren__real_ns();
    uint64_t until_ns = MIN_OF(started_ns + span_ns, deadline_ns);
    for (uint64_t now_ns = started_ns; now_ns < until_ns; now_ns = warren__real_ns()) {
        if (is_ready && is_ready(context)) {
            return now_ns - started_ns;
        }
        warren__relax();
    }
    return NEVER;
}

bool warren__spin(struct spinner *spinner, spin_test *is_ready, void *context)
{
    uint64_t span_ns = spinner_span_ns(spinner);
    uint64_t spun_ns = span_ns ? spin_for(span_ns, NEVER, is_ready, context) : NEVER;
    if (spun_ns == NEVER) {
        spinner_charge(spinner, (int64_t)span_ns);
    } else if (spun_ns) { /* What is there at the first look has saved no sleep. */
        spinner_reward(spinner, spun_ns);
    }
    return spun_ns != NEVER;
}

bool warren__spin_or_poll(struct spinner *spinner, const warren_host *host, uint64_t deadline_ns,
                          spin_test *is_ready, void *context)
{
    uint32_t poll_us = host->threads.busy_poll_us;
    uint64_t poll_ns = IS_WARREN_ZERO(poll_us) ? 0 : poll_us * UINT64_C(1000);
    return poll_ns ? spin_for(poll_ns, deadline_ns, is_ready, context) != NEVER
                   : warren__spin(spinner, is_ready, context);
}

void warren__spin_aside(struct spinner *spinner, spin_test *is_busy, void *context)
{
    if (!spinner_span_ns(spinner)) {
        return;
    }
    spin_for(SPIN_GLANCE_NS, NEVER, NULL, NULL);
    if (is_busy(context)) {
        spin_for(SPIN_ASIDE_NS, NEVER, NULL, NULL);
        spinner_reward(spinner, SPIN_GLANCE_NS);
    } else {
        spinner_charge(spinner, SPIN_GLANCE_NS + SPIN_SLEEP_COST_NS);
    }
}
