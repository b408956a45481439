/* What differs between one libc or word size and the next. */
#include "base/os.h"

#include <sys/types.h>
#include <time.h>

#include "support/support.h"

static void *measure_stack(void *out_size)
{
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstacksize(&attributes, out_size);
        pthread_attr_destroy(&attributes);
    }
    return NULL;
}

static void a_thread_has_stack_enough_for_hooks(void **state)
{
    (void)state;
    pthread_t thread;
    size_t size = 0;
    assert_true(warren__thread_start(&(warren_host){0}, "test", &thread, measure_stack, &size));
    pthread_join(thread, NULL);
    assert_true(size >= (size_t)1 << 20);
}

static void times_pass_2038_and_files_pass_4_gib(void **state)
{
    (void)state;
    assert_int_equal(sizeof(time_t), 8);
    assert_int_equal(sizeof(off_t), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_has_stack_enough_for_hooks),
        cmocka_unit_test(times_pass_2038_and_files_pass_4_gib),
    };
    return cmocka_run_group_tests_name("os", tests, NULL, NULL);
}
