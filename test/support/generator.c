/* Steele, Lea and Flood's SplitMix64. */
#include "support/support.h"

struct generator generator_seeded(uint64_t seed)
{
    const char *extra = getenv("WARREN_TEST_SEED");
    return (struct generator){seed + (extra ? strtoull(extra, NULL, 10) << 32 : 0)};
}

uint64_t generator_next(struct generator *generator)
{
    uint64_t mixed = generator->state += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

size_t generator_below(struct generator *generator, size_t bound)
{
    assert_true(bound > 0);
    return (size_t)(generator_next(generator) % bound);
}

void generator_fill(struct generator *generator, void *buffer, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        ((uint8_t *)buffer)[i] = (uint8_t)generator_next(generator);
    }
}
