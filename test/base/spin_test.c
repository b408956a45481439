/* When a thread spins before it sleeps. These count looks, not time. */
#include "base/spin.h"

#include "base/os.h"
#include "support/support.h"

struct watched {
    unsigned looks;
    unsigned ready_at; /* The look that succeeds; 0 for none. */
};

static bool look(void *context)
{
    struct watched *watched = context;
    return ++watched->looks == watched->ready_at;
}

static void spinning_in_vain_soon_becomes_rare(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    unsigned spins = 0;
    for (unsigned wait = 0; wait < 10000; wait++) {
        struct watched watched = {0};
        assert_false(warren__spin(&spinner, look, &watched));
        spins += watched.looks > 0;
    }
    assert_in_range(spins, 100, 1000);
}

/* Work that was there already saves no sleep, so it must not pay for spins that fail. */
static void only_a_saved_sleep_is_rewarded(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    while (!spinner.has_stopped) {
        warren__spin(&spinner, look, &(struct watched){0});
    }
    for (unsigned wait = 0; wait < 100; wait++) {
        warren__spin(&spinner, look, &(struct watched){.ready_at = 1});
    }
    assert_true(spinner.has_stopped);
}

static void busy_polling_never_gives_up_but_keeps_a_deadline(void **state)
{
    (void)state;
    warren_host host = {.threads.busy_poll_us = UINT32_MAX};
    struct spinner spinner = {0};
    for (int round = 0; round < 3; round++) {
        assert_false(warren__spin_or_poll(&spinner, &host, warren__deadline_after(1), look,
                                          &(struct watched){0}));
        assert_true(warren__spin_or_poll(&spinner, &host, NEVER, look,
                                         &(struct watched){.ready_at = 10000}));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spinning_in_vain_soon_becomes_rare),
        cmocka_unit_test(only_a_saved_sleep_is_rewarded),
        cmocka_unit_test(busy_polling_never_gives_up_but_keeps_a_deadline),
    };
    return cmocka_run_group_tests_name("spin", tests, NULL, NULL);
}
