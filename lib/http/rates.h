/*
 * Rates from running totals. Nothing is sampled in the background, so an idle broker sleeps: a
 * rate is the average since the object was last asked about or, at first, since the broker opened.
 */
#ifndef WARREN_HTTP_RATES_H
#define WARREN_HTTP_RATES_H

#include "base/lock.h"
#include "base/map.h"

enum {
    RATES_PER_SUBJECT_MAX = 12
};

/* Start with all zero but `since_ms`. Any thread may use it. */
struct rates {
    uint64_t since_ms;

    /* Guarded by lock. */
    struct mutex lock;
    struct map samples;
    size_t sweep_above;
};

/*
 * Gives `count` rates per second. `subject` is a hash that stands for the object, which must always
 * bring the same count.
 */
void warren__rates_measure(const warren_host *host, struct rates *rates, uint64_t subject,
                           uint64_t now_ms, const uint64_t *totals, size_t count,
                           double *out_rates);

void warren__rates_free(const warren_host *host, struct rates *rates);

#endif
