#include "http/rates.h"

enum {
    RATES_SHORTEST_MS = 500,       /* Askers who come sooner get the same answer. */
    RATES_KEEP_MS = 15 * 60 * 1000 /* A sample that is older may be of an object that is gone. */
};

struct rates_sample {
    struct map_cell cell;
    uint64_t taken_ms;
    bool measured;
    size_t count;
    struct {
        uint64_t total;
        double rate;
    } values[];
};

static void rates_forget_before(const warren_host *host, struct rates *rates, uint64_t limit_ms)
{
    MAP_EACH (cell, &rates->samples) {
        struct rates_sample *sample = CONTAINER_OF(cell, struct rates_sample, cell);
        if (sample->taken_ms < limit_ms) {
            warren__map_remove(&rates->samples, cell);
            warren__free(host, sample);
        }
    }
}

static struct rates_sample *rates_sample_of(const warren_host *host, struct rates *rates,
                                            uint64_t subject, uint64_t now_ms, size_t count)
{
    struct map_cell *cell = warren__map_find(&rates->samples, subject);
    for (; cell; cell = warren__map_find_next(cell)) {
        if (CONTAINER_OF(cell, struct rates_sample, cell)->count == count) {
            return CONTAINER_OF(cell, struct rates_sample, cell);
        }
    }
    if (rates->samples.count > rates->sweep_above) {
        rates_forget_before(host, rates, now_ms - MIN_OF(now_ms, (uint64_t)RATES_KEEP_MS));
        rates->sweep_above = 2 * rates->samples.count;
    }
    struct rates_sample *sample =
        warren__allocate_zeroed(host, sizeof *sample + count * sizeof sample->values[0]);
    if (sample) {
        sample->taken_ms = rates->since_ms;
        sample->count = count;
        warren__map_insert(host, &rates->samples, &sample->cell, subject);
    }
    return sample;
}

static void rates_update(struct rates_sample *sample, uint64_t now_ms, const uint64_t *totals)
{
    if (sample->measured && now_ms < sample->taken_ms + RATES_SHORTEST_MS) {
        return;
    }
    uint64_t elapsed_ms = MAX_OF(now_ms - sample->taken_ms, (uint64_t)RATES_SHORTEST_MS);
    for (size_t i = 0; i < sample->count; i++) {
        /* A total that fell belongs to a new object with the old name. */
        uint64_t before = totals[i] < sample->values[i].total ? 0 : sample->values[i].total;
        uint64_t tenths = ((totals[i] - before) * 10000 + elapsed_ms / 2) / elapsed_ms;
        sample->values[i].rate = (double)tenths / 10;
        sample->values[i].total = totals[i];
    }
    sample->taken_ms = now_ms;
    sample->measured = true;
}

void warren__rates_measure(const warren_host *host, struct rates *rates, uint64_t subject,
                           uint64_t now_ms, const uint64_t *totals, size_t count, double *out_rates)
{
    warren__mutex_lock(&rates->lock);
    struct rates_sample *sample = rates_sample_of(host, rates, subject, now_ms, count);
    if (sample) {
        rates_update(sample, now_ms, totals);
    }
    for (size_t i = 0; i < count; i++) {
        out_rates[i] = sample ? sample->values[i].rate : 0;
    }
    warren__mutex_unlock(&rates->lock);
}

void warren__rates_free(const warren_host *host, struct rates *rates)
{
    rates_forget_before(host, rates, UINT64_MAX);
    warren__map_free(host, &rates->samples);
}
