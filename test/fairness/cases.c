#include "cases.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    HANG_S = 300
};

struct variant {
    const struct fairness_case *row;
    enum way way;
    bool stored;
    char name[160];
};

static const char *const way_names[WAY_COUNT] = {"next", "push", "batch",   "callback",
                                                 "get",  "amqp", "amqp-get"};

static _Noreturn void run_in_child(const struct variant *variant)
{
    /* Neither a failed assertion nor a crash may return to cmocka's copy of the list of tests. */
    CHECK(setenv("CMOCKA_TEST_ABORT", "1", 1) == 0);
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < COUNT_OF(crashes); i++) {
        (void)signal(crashes[i], SIG_DFL);
    }
    alarm(HANG_S);

    const struct fairness_case *row = variant->row;
    struct site site = {.bound = row->bound,
                        .stored = variant->stored,
                        .frozen = row->frozen,
                        .stepped = row->stepped,
                        .access = row->access};
    site_open(&site);
    row->run(&site, variant->way);
    site_close(&site);
    exit(EXIT_SUCCESS);
}

static void run_variant(void **state)
{
    (void)fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        run_in_child(*state);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status)) {
        fail_msg("%s", strsignal(WTERMSIG(status)));
    }
    assert_int_equal(WEXITSTATUS(status), EXIT_SUCCESS);
}

int run_cases(const struct fairness_case *cases, size_t count, const char *pattern)
{
    size_t most = count * WAY_COUNT * 2;
    struct variant *variants = must_allocate(most, sizeof *variants);
    struct CMUnitTest *tests = must_allocate(most, sizeof *tests);
    size_t total = 0;
    for (size_t i = 0; i < most; i++) {
        struct variant *variant = &variants[i];
        const struct fairness_case *row = &cases[i / 2 / WAY_COUNT];
        *variant = (struct variant){.row = row, .way = i / 2 % WAY_COUNT, .stored = i % 2};
        if (row->ways >> variant->way & 1 && row->storage & (i % 2 ? STORED : IN_MEMORY)) {
            (void)snprintf(variant->name, sizeof variant->name, "%s/%s/%s/%zuKiB", row->name,
                           way_names[variant->way], i % 2 ? "stored" : "memory", row->bound / KIB);
            tests[total++] = (struct CMUnitTest){
                .name = variant->name, .test_func = run_variant, .initial_state = variant};
        }
    }
    if (pattern) {
        cmocka_set_test_filter(pattern);
    }
    int failures = _cmocka_run_group_tests("fairness", tests, total, NULL, NULL);
    free(tests);
    free(variants);
    return failures;
}
