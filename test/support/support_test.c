/* Other tests pass in silence if these hooks do not fire, so the hooks are tested too. */
#include "support/support.h"

static void allocator_counts_what_is_live(void **state)
{
    (void)state;
    struct counting_allocator counts = {0};
    warren_allocator hooks = counting_allocator_hooks(&counts);
    void *block = hooks.allocate(&counts, 100);
    block = hooks.reallocate(&counts, block, 40);
    assert_int_equal(counts.live_blocks, 1);
    assert_int_equal(counts.live_bytes, 40);
    hooks.free(&counts, block);
    assert_int_equal(counts.live_blocks, 0);
    assert_int_equal(counts.live_bytes, 0);
    assert_int_equal(counts.peak_bytes, 100);
}

static void allocator_fails_the_nth_attempt(void **state)
{
    (void)state;
    struct counting_allocator counts = {0};
    warren_allocator hooks = counting_allocator_hooks(&counts);
    for (int keep_failing = 0; keep_failing <= 1; keep_failing++) {
        counting_allocator_fail(&counts, 2, keep_failing);
        for (int attempt = 1; attempt <= 3; attempt++) {
            void *block = hooks.allocate(&counts, 8);
            assert_int_equal(block == NULL, attempt == 2 || (keep_failing && attempt == 3));
            hooks.free(&counts, block);
        }
        assert_int_equal(counts.failures, 1 + keep_failing);
    }
}

static void both_clocks_advance_together(void **state)
{
    (void)state;
    struct fake_clock clock = {0};
    warren_clock hooks = fake_clock_hooks(&clock);
    fake_clock_advance(&clock, 7);
    assert_int_equal(hooks.monotonic_ns(&clock), FAKE_CLOCK_START_NS + 7000000);
    assert_int_equal(hooks.wall_ms(&clock), FAKE_CLOCK_START_WALL_MS + 7);
}

static void log_catcher_keeps_lines(void **state)
{
    (void)state;
    struct log_catcher catcher = {0};
    log_catcher_hooks(&catcher).write(&catcher, WARREN_LOG_WARNING, "the disk is slow");
    assert_true(log_catcher_saw(&catcher, "disk"));
    assert_false(log_catcher_saw(&catcher, "fast"));
    assert_int_equal(catcher.lines_at[WARREN_LOG_WARNING], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocator_counts_what_is_live),
        cmocka_unit_test(allocator_fails_the_nth_attempt),
        cmocka_unit_test(both_clocks_advance_together),
        cmocka_unit_test(log_catcher_keeps_lines),
    };
    return cmocka_run_group_tests_name("support", tests, NULL, NULL);
}
