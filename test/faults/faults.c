/* Counts are relaxed, so that they order no threads and hide no race from TSan. */
#include "faults.h"

#include <stdio.h>
#include <time.h>

#include "base/compiler.h"

#define LOAD(counter) atomic_load_explicit(&(counter), memory_order_relaxed)
#define STORE(counter, value) atomic_store_explicit(&(counter), value, memory_order_relaxed)

enum duration {
    ONCE,
    UNTIL_NOTICED,
    FOR_GOOD,
    DURATIONS
};

enum {
    STORIES_MAX = 8,
    NAP_NS = 200000,
    NAPS_UNHURRIED = 3,
    NAPS_HURRIED = 50,
    NAP_SKIP_MS = 100,
    STEP_LIMIT_S = 60
};

static const char *const kind_names[FAULT_KINDS] = {"allocation", "thread", "descriptor",
                                                    "file error", "full disk"};
static const char *const duration_names[DURATIONS] = {"once", "until noticed", "for good"};

static struct {
    atomic_uint kind;
    atomic_size_t nth; /* 0 while there is no fault. */
    atomic_bool lasts;
    atomic_size_t calls;
    atomic_bool struck;
} fault;

static struct {
    size_t nth;
    enum duration duration;
    jmp_buf cut_short;
    unsigned naps;
    time_t step_began;
    warren_error error;
} telling;

static struct counting_allocator allocator;

bool faults_strike(enum fault_kind kind)
{
    size_t nth = LOAD(fault.nth);
    if (nth == 0 || kind != LOAD(fault.kind) || system_is_spared()) {
        return false;
    }
    size_t call = atomic_fetch_add_explicit(&fault.calls, 1, memory_order_relaxed) + 1;
    bool fails = call == nth || (call > nth && LOAD(fault.lasts));
    if (fails) {
        STORE(fault.struck, true);
    }
    return fails;
}

bool faults_have_struck(void)
{
    return LOAD(fault.struck);
}

static void *faulty_reallocate(void *context, void *memory, size_t size)
{
    return faults_strike(FAULT_MEMORY)
               ? NULL
               : counting_allocator_hooks(context).reallocate(context, memory, size);
}

static void *faulty_allocate(void *context, size_t size)
{
    return faulty_reallocate(context, NULL, size);
}

warren_host faults_host(void)
{
    warren_host host = {.allocator = counting_allocator_hooks(&allocator)};
    host.allocator.allocate = faulty_allocate;
    host.allocator.reallocate = faulty_reallocate;
    return host;
}

warren_error *faults_error(void)
{
    return &telling.error;
}

/* ---- A story's steps ----------------------------------------------------------------------- */

void faults_check(bool holds, const char *what, int line)
{
    if (!holds) {
        /* The story's threads are still running, so no later test could be trusted. */
        (void)fprintf(stderr, "line %d: %s, with %s %zu failing %s. Last error: %s\n", line, what,
                      kind_names[LOAD(fault.kind)], telling.nth, duration_names[telling.duration],
                      telling.error.text);
        _Exit(EXIT_FAILURE);
    }
}

void faults_begin_step(void)
{
    telling.naps = 0;
    telling.step_began = time(NULL);
    telling.error.text[0] = '\0';
}

static void notice_fault(void)
{
    if (telling.duration == FOR_GOOD && LOAD(fault.nth)) {
        longjmp(telling.cut_short, 1);
    }
    STORE(fault.nth, 0);
}

void faults_wait(const char *what, int line)
{
    faults_check(time(NULL) - telling.step_began < STEP_LIMIT_S, what, line);
    if (faults_have_struck() && ++telling.naps > NAPS_UNHURRIED) {
        notice_fault();

        /* Less each time, lest a slow machine never beat the library's timeouts. */
        system_skip_time(NAP_SKIP_MS * NAPS_HURRIED / MAX_OF(telling.naps, NAPS_HURRIED));
    }
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

bool faults_must_repeat(warren_status status, const warren_channel *channel, const char *call,
                        int line)
{
    if (status == WARREN_OK) {
        return false;
    }
    if (channel) {
        (void)snprintf(telling.error.text, sizeof telling.error.text, "%s",
                       warren_channel_error(channel));
    }
    bool is_fitting = status == WARREN_ERR_STORAGE || status == WARREN_ERR_UNKNOWN ||
                      status == WARREN_ERR_NO_MEMORY || status == WARREN_ERR_SYSTEM ||
                      status == WARREN_ERR_FULL;
    faults_check(faults_have_struck() && is_fitting, warren_status_text(status), line);
    faults_check(telling.error.text[0], "no sentence", line);
    notice_fault();
    faults_wait(call, line);
    return true;
}

/* ---- Telling it ---------------------------------------------------------------------------- */

struct trial {
    const struct story *story;
    enum fault_kind kind;
    char name[80];
};

static void tell(const struct story *story)
{
    size_t descriptors = system_descriptors_open();
    STORE(fault.struck, false);
    STORE(fault.calls, 0);
    STORE(fault.lasts, telling.duration != ONCE);
    if (story->prepare) {
        story->prepare();
    }
    STORE(fault.nth, telling.nth);
    if (setjmp(telling.cut_short) == 0) {
        story->tell();
    }
    story->close();
    STORE(fault.nth, 0);
    if (story->verify) {
        story->verify();
    }
    CHECK(allocator.live_blocks == 0);
    CHECK(system_threads_running() == 0);
    CHECK(system_descriptors_open() == descriptors);
}

static void fail_every_call(void **state)
{
    const struct trial *trial = *state;
    STORE(fault.kind, trial->kind);
    for (telling.duration = ONCE; telling.duration < DURATIONS; telling.duration++) {
        telling.nth = 0;
        do {
            telling.nth++;
            tell(trial->story);
        } while (faults_have_struck());
        assert_true(telling.nth > 1);
    }
    print_message("%zu failed in turn\n", telling.nth - 1);
}

int faults_run(const char *group, const struct story *stories, size_t count)
{
    static struct trial trials[STORIES_MAX * FAULT_KINDS];
    struct CMUnitTest tests[COUNT_OF(trials)] = {0};
    size_t used = 0;
    for (size_t i = 0; i < count * FAULT_KINDS && used < COUNT_OF(trials); i++) {
        struct trial *trial = &trials[used];
        *trial = (struct trial){&stories[i / FAULT_KINDS], (enum fault_kind)(i % FAULT_KINDS), ""};
        if (!(trial->story->spared >> trial->kind & 1)) {
            (void)snprintf(trial->name, sizeof trial->name, "%s: each %s", trial->story->name,
                           kind_names[trial->kind]);
            tests[used++] = (struct CMUnitTest){
                .name = trial->name, .test_func = fail_every_call, .initial_state = trial};
        }
    }
    return _cmocka_run_group_tests(group, tests, used, NULL, NULL);
}
