/* Locks exclude and wake, with and without inheritance, and debug builds catch their misuse. */
#include "base/lock.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/support.h"

enum {
    THREADS = 4,
    ROUNDS = 2000
};

struct crowd {
    struct lock lock;
    struct wide_lock wide;
    atomic_uint next_slot;
    unsigned count;
    unsigned halves[2];
    atomic_bool torn;
};

static void *jostle(void *context)
{
    struct crowd *crowd = context;
    unsigned slot = atomic_fetch_add(&crowd->next_slot, 1);
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (round % 2 || !warren__try_lock(&crowd->lock)) {
            warren__lock(&crowd->lock);
        }
        unsigned count = crowd->count;
        if (round % 100 == 0) {
            usleep(100); /* Outlasts any spin, so that the others sleep. */
        }
        crowd->count = count + 1;
        warren__unlock(&crowd->lock);

        if (round % 100 == slot) {
            warren__write_lock(&crowd->wide);
            crowd->halves[0]++;
            usleep(100);
            crowd->halves[1]++;
            warren__write_unlock(&crowd->wide);
        }
        warren__read_lock(&crowd->wide, slot);
        if (crowd->halves[0] != crowd->halves[1]) {
            atomic_store(&crowd->torn, true);
        }
        warren__read_unlock(&crowd->wide, slot);
    }
    return NULL;
}

static void check_crowd(bool inherit_priority)
{
    warren_host host = {.threads.inherit_priority = inherit_priority};
    struct crowd crowd = {0};
    warren__lock_init(&crowd.lock, &host, LOCK_LEAF);
    warren__wide_lock_init(&crowd.wide, &host);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, jostle, &crowd), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(crowd.count, THREADS * ROUNDS);
    assert_int_equal(crowd.halves[1], THREADS * ROUNDS / 100);
    assert_false(crowd.torn);
    warren__wide_lock_destroy(&crowd.wide);
    warren__lock_destroy(&crowd.lock);
}

static void locks_exclude_and_wake_their_sleepers(void **state)
{
    (void)state;
    check_crowd(false);
}

static void so_do_locks_that_inherit_priority(void **state)
{
    (void)state;
    check_crowd(true);
}

enum {
    URGENT_PRIORITY = 7
};

struct contest {
    struct lock lock;
    struct mutex mutex;
};

static void *wait_urgently(void *context)
{
    struct contest *contest = context;
    warren__lock(&contest->lock);
    warren__unlock(&contest->lock);
    warren__mutex_lock(&contest->mutex);
    warren__mutex_unlock(&contest->mutex);
    return NULL;
}

/* The 18th field is the priority in effect: -1 less a real-time one. */
static bool becomes_urgent(void)
{
    long priority = 0;
    for (int look = 0; look < 10000 && priority != -1 - URGENT_PRIORITY; look++) {
        usleep(1000);
        char line[1024] = "";
        FILE *file = fopen("/proc/thread-self/stat", "r");
        assert_non_null(fgets(line, sizeof line, file));
        (void)fclose(file);
        const char *field = strrchr(line, ')');
        for (int number = 2; number < 18; number++) {
            field = strchr(field + 1, ' ');
        }
        priority = strtol(field, NULL, 10);
    }
    return priority == -1 - URGENT_PRIORITY;
}

static void a_holder_takes_the_priority_of_a_waiter(void **state)
{
    (void)state;
    warren_host host = {.threads.inherit_priority = true};
    struct contest contest;
    warren__mutex_init(&contest.mutex, &host, LOCK_REGISTRY);
    warren__lock_init(&contest.lock, &host, LOCK_LEAF);
    warren__mutex_lock(&contest.mutex);
    warren__lock(&contest.lock);
    pthread_t waiter;
    assert_int_equal(pthread_create(&waiter, NULL, wait_urgently, &contest), 0);
    struct sched_param urgent = {.sched_priority = URGENT_PRIORITY};
    bool can_tell = access("/proc/thread-self/stat", R_OK) == 0 &&
                    pthread_setschedparam(waiter, SCHED_FIFO, &urgent) == 0;

    bool for_the_lock = can_tell && becomes_urgent();
    warren__unlock(&contest.lock);
    bool for_the_mutex = can_tell && becomes_urgent();
    warren__mutex_unlock(&contest.mutex);
    pthread_join(waiter, NULL);
    warren__lock_destroy(&contest.lock);
    warren__mutex_destroy(&contest.mutex);
    if (!can_tell) {
        skip();
    }
    assert_true(for_the_lock && for_the_mutex);
}

static void take_a_mutex(void)
{
    struct mutex mutex;
    warren__mutex_init(&mutex, &(warren_host){0}, LOCK_REGISTRY);
    warren__mutex_lock(&mutex);
    warren__mutex_unlock(&mutex);
}

static void call_a_hook(void)
{
    ASSERT_MAY_CALL_HOOK();
}

static void call_a_callback(void)
{
    ASSERT_NO_LOCK_HELD();
}

static bool aborts_under(enum lock_rank rank, void (*act)(void))
{
    pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        close(STDERR_FILENO);
        struct lock lock;
        warren__lock_init(&lock, &(warren_host){0}, rank);
        warren__lock(&lock);
        act();
        _exit(0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

static void only_a_debug_build_aborts_on_misuse(void **state)
{
    (void)state;
#ifdef WARREN_DEBUG
    bool checks = true;
#else
    bool checks = false;
#endif
    assert_false(aborts_under(LOCK_TOPOLOGY, take_a_mutex));
    assert_false(aborts_under(LOCK_TOPOLOGY, call_a_hook));
    assert_int_equal(aborts_under(LOCK_REGISTRY, take_a_mutex), checks);
    assert_int_equal(aborts_under(LOCK_QUEUE_HEAD, take_a_mutex), checks);
    assert_int_equal(aborts_under(LOCK_REGISTRY, call_a_hook), checks);
    assert_int_equal(aborts_under(LOCK_ADMIN, call_a_callback), checks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_debug_build_aborts_on_misuse),
        cmocka_unit_test(locks_exclude_and_wake_their_sleepers),
        cmocka_unit_test(so_do_locks_that_inherit_priority),
        cmocka_unit_test(a_holder_takes_the_priority_of_a_waiter),
    };
    return cmocka_run_group_tests_name("lock", tests, NULL, NULL);
}
