/* When a loop with its own thread stays awake. It reads its host's clock once for each turn. */
#include <time.h>

#include "net/loop.h"
#include "support/support.h"

enum {
    CALLS = 400,
    TRICKLE_GAP_NS = 300000,
    TURNS_PER_CALL_MAX = 12,
    IDLE_NS = 20000000,
    IDLE_ATTEMPTS = 500
};

static uint64_t count_turn(void *turns)
{
    return atomic_fetch_add((atomic_uint *)turns, 1);
}

static void do_nothing(void *context)
{
    (void)context;
}

static warren_loop *open_and_call(atomic_uint *turns, long gap_ns)
{
    warren_loop *loop;
    warren_loop_options options = {.own_thread = true,
                                   .host.clock = {.monotonic_ns = count_turn, .context = turns}};
    assert_ok(warren_loop_open(&options, &loop));
    for (unsigned i = 0; i < CALLS; i++) {
        warren__loop_call(loop, do_nothing, NULL);
        if (gap_ns) {
            nanosleep(&(struct timespec){.tv_nsec = gap_ns}, NULL);
        }
    }
    return loop;
}

static void it_sleeps_after_a_burst(void **state)
{
    (void)state;
    atomic_uint turns = 0;
    warren_loop *loop = open_and_call(&turns, 0);
    unsigned attempts = 0;
    for (unsigned before = 0; before != turns; attempts++) {
        assert_true(attempts < IDLE_ATTEMPTS);
        before = turns;
        nanosleep(&(struct timespec){.tv_nsec = IDLE_NS}, NULL);
    }
    warren_loop_close(loop);
}

static void it_gives_up_spinning_at_a_trickle(void **state)
{
    (void)state;
    atomic_uint turns = 0;
    warren_loop_close(open_and_call(&turns, TRICKLE_GAP_NS));
    assert_in_range(turns, 1, CALLS * TURNS_PER_CALL_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_sleeps_after_a_burst),
                                       cmocka_unit_test(it_gives_up_spinning_at_a_trickle)};
    return cmocka_run_group_tests_name("loop", tests, NULL, NULL);
}
