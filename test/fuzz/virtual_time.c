/* A monotonic clock that moves when it is told to, and a little each time it is read. */
#include <time.h>

#include "fuzz/fuzz.h"

#define NS_PER_S UINT64_C(1000000000)

static uint64_t now_ns;

WRAPPER(int, clock_gettime, clockid_t clock, struct timespec *out_time)
{
    if (clock == CLOCK_REALTIME) {
        return REAL(clock_gettime)(clock, out_time);
    }
    now_ns += 1000;
    *out_time = (struct timespec){(time_t)(now_ns / NS_PER_S), (long)(now_ns % NS_PER_S)};
    return 0;
}

void time_begin(void)
{
    now_ns = NS_PER_S;
}

void time_pass_until(uint64_t deadline_ns)
{
    now_ns = MAX_OF(now_ns, deadline_ns);
}
