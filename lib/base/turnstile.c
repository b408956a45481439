#include "base/turnstile.h"

#include <time.h>

#include "base/os.h"

enum {
    CROWDED_GAP_NS = 5000,
    WATCH_NS = 4000,
    SATURATED_COUNT = 56, /* In one watch: about as many as pass when two threads share it. */
    UNWATCHED_NS = 30000, /* After a watch that was in vain. */
    STAND_BACK_NS = 150000
};

unsigned warren__turnstile_watch(const struct turnstile *turnstile, uint64_t span_ns)
{
    unsigned before = atomic_load_explicit(&turnstile->passed, memory_order_relaxed);
    for (uint64_t until_ns = warren__real_ns() + span_ns; warren__real_ns() < until_ns;) {
        warren__relax();
    }
    return atomic_load_explicit(&turnstile->passed, memory_order_relaxed) - before;
}

void warren__turnstile_await(struct turnstile *turnstile)
{
    unsigned now_ns = (unsigned)warren__real_ns();
    unsigned met_at_ns = atomic_load_explicit(&turnstile->met_at_ns, memory_order_relaxed);
    bool is_unwatched = met_at_ns - now_ns - 1 < UNWATCHED_NS;
    if (!is_unwatched) {
        atomic_store_explicit(&turnstile->met_at_ns, now_ns, memory_order_relaxed);
    }
    if (now_ns - met_at_ns < CROWDED_GAP_NS) {
        if (warren__turnstile_watch(turnstile, WATCH_NS) >= SATURATED_COUNT) {
            nanosleep(&(struct timespec){.tv_nsec = STAND_BACK_NS}, NULL);
        } else {
            atomic_store_explicit(&turnstile->met_at_ns, now_ns + UNWATCHED_NS,
                                  memory_order_relaxed);
        }
    }
    warren__lock(&turnstile->lock);
}
