#include "support/support.h"

static uint64_t fake_monotonic_ns(void *context)
{
    struct fake_clock *clock = context;
    return FAKE_CLOCK_START_NS + clock->elapsed_ns;
}

static uint64_t fake_wall_ms(void *context)
{
    struct fake_clock *clock = context;
    return FAKE_CLOCK_START_WALL_MS + clock->elapsed_ns / 1000000 + (uint64_t)clock->wall_offset_ms;
}

warren_clock fake_clock_hooks(struct fake_clock *clock)
{
    return (warren_clock){fake_monotonic_ns, fake_wall_ms, clock};
}

void fake_clock_advance(struct fake_clock *clock, uint64_t ms)
{
    clock->elapsed_ns += ms * 1000000;
}
