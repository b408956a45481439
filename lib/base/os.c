#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#ifdef WARREN_LINUX
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#endif

#include "base/compiler.h"

#define NS_PER_S UINT64_C(1000000000)

/* The host's hooks run on our threads, and musl gives a thread only 128 KiB unless asked. */
#define THREAD_STACK_LEAST_BYTES ((size_t)1 << 20)

static uint64_t read_clock_ns(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

uint64_t warren__real_ns(void)
{
    return read_clock_ns(CLOCK_MONOTONIC);
}

uint64_t warren__boot_ns(void)
{
#ifdef CLOCK_BOOTTIME
    return read_clock_ns(CLOCK_BOOTTIME);
#else
    return warren__real_ns();
#endif
}

uint64_t warren__tick(void)
{
#ifdef WARREN_LINUX
    return read_clock_ns(CLOCK_REALTIME_COARSE);
#else
    return warren__real_wall_ms();
#endif
}

uint64_t warren__real_wall_ms(void)
{
    return read_clock_ns(CLOCK_REALTIME) / 1000000;
}

uint64_t warren__deadline_after(int64_t timeout_ms)
{
    if (timeout_ms == (int64_t)WARREN_ZERO) {
        return warren__real_ns();
    }
    bool ends = timeout_ms >= 0 && timeout_ms < INT64_MAX / 1000000;
    return ends ? warren__real_ns() + (uint64_t)timeout_ms * 1000000 : NEVER;
}

#ifdef WARREN_LINUX
void warren__default_processors(warren_threads *threads)
{
    static const uint64_t none[COUNT_OF(threads->processors)];
    cpu_set_t set;
    if (memcmp(threads->processors, none, sizeof none) == 0 &&
        sched_getaffinity(getpid(), sizeof set, &set) == 0) {
        for (size_t at = 0; at < MIN_OF(CPU_SETSIZE, 64 * COUNT_OF(none)); at++) {
            threads->processors[at / 64] |= (uint64_t)(CPU_ISSET(at, &set) != 0) << at % 64;
        }
    }
}

static void thread_take_name_and_processors(const char *name, const warren_threads *threads)
{
    pthread_setname_np(pthread_self(), name);
    cpu_set_t set;
    CPU_ZERO(&set);
    for (size_t at = 0; at < MIN_OF(CPU_SETSIZE, 64 * COUNT_OF(threads->processors)); at++) {
        if (threads->processors[at / 64] >> at % 64 & 1) {
            CPU_SET(at, &set);
        }
    }
    sched_setaffinity(0, sizeof set, &set);
}

/* Asks the kernel, as libc remembers only what was set through pthreads. */
static int thread_policy(void)
{
    return (int)syscall(SYS_sched_getscheduler, 0);
}
#else
void warren__default_processors(warren_threads *threads)
{
    (void)threads;
}

static void thread_take_name_and_processors(const char *name, const warren_threads *threads)
{
    (void)name;
    (void)threads;
}

static int thread_policy(void)
{
    int policy = SCHED_OTHER;
    pthread_getschedparam(pthread_self(), &policy, &(struct sched_param){0});
    return policy;
}
#endif

struct thread_launch {
    warren_threads threads;
    const char *name;
    void *(*run)(void *);
    void *context;
    struct latch *copied;
};

static void *thread_main(void *context)
{
    /* The starter is let go first, so that it never waits for a thread of lower priority. */
    struct thread_launch launch = *(const struct thread_launch *)context;
    warren__latch_open(launch.copied);

    /* Before it gives up priority, or a busy starter could keep it off their one processor. */
    thread_take_name_and_processors(launch.name, &launch.threads);
    int policy = thread_policy();
    if (policy == SCHED_FIFO || policy == SCHED_RR) {
        pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
    }
    if (launch.threads.on_start) {
        launch.threads.on_start(launch.threads.context, launch.name);
    }
    return launch.run(launch.context);
}

bool warren__thread_start(const warren_host *host, const char *name, pthread_t *out_thread,
                          void *(*run)(void *), void *context)
{
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) {
        return false;
    }
    size_t usual_bytes = 0;
    pthread_attr_getstacksize(&attributes, &usual_bytes);
    pthread_attr_setstacksize(&attributes, MAX_OF(usual_bytes, THREAD_STACK_LEAST_BYTES));

    struct latch copied;
    warren__latch_init(&copied);
    struct thread_launch launch = {host->threads, name, run, context, &copied};
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(out_thread, &attributes, thread_main, &launch);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    if (failure) {
        warren__latch_open(&copied);
    }
    warren__latch_await(&copied);
    return !failure;
}

bool warren__condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0) {
        return false;
    }
    bool made = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC) == 0 &&
                pthread_cond_init(condition, &attributes) == 0;
    pthread_condattr_destroy(&attributes);
    return made;
}

bool warren__condition_wait(pthread_cond_t *condition, struct mutex *mutex, uint64_t deadline_ns)
{
    /* A 32-bit time_t cannot hold a later deadline, and no process lives to see one. */
    if (deadline_ns / NS_PER_S > INT32_MAX) {
        pthread_cond_wait(condition, &mutex->system);
        return true;
    }
    struct timespec until = {.tv_sec = (time_t)(deadline_ns / NS_PER_S),
                             .tv_nsec = (long)(deadline_ns % NS_PER_S)};
    return pthread_cond_timedwait(condition, &mutex->system, &until) != ETIMEDOUT;
}

#ifdef WARREN_LINUX
/* From <linux/futex.h>, which musl does not come with; each has FUTEX_PRIVATE_FLAG. */
enum {
    PRIVATE_FUTEX_WAIT = 128,
    PRIVATE_FUTEX_WAKE = 129,
    PRIVATE_FUTEX_LOCK_PI = 134,
    PRIVATE_FUTEX_UNLOCK_PI = 135
};

static bool futex_call(atomic_uint *word, int operation, unsigned value, long timeout_ns)
{
#ifdef SYS_futex
    long timeout[] = {0, timeout_ns};
    return syscall(SYS_futex, word, operation, value, timeout_ns ? timeout : NULL) >= 0;
#else
    int64_t timeout[] = {0, timeout_ns};
    return syscall(SYS_futex_time64, word, operation, value, timeout_ns ? timeout : NULL) >= 0;
#endif
}

void warren__futex_wait(atomic_uint *word, unsigned expected, long timeout_ns)
{
    futex_call(word, PRIVATE_FUTEX_WAIT, expected, timeout_ns);
}

void warren__futex_wake(atomic_uint *word)
{
    futex_call(word, PRIVATE_FUTEX_WAKE, 1, 0);
}

/* The kernel's id for this thread, without a system call: its CPU clock's id is made from it. */
static unsigned kernel_thread_id(void)
{
    clockid_t clock = 0;
    pthread_getcpuclockid(pthread_self(), &clock);
    return ~(unsigned)clock >> 3;
}

bool warren__futex_try_own(atomic_uint *word)
{
    unsigned nobody = 0;
    return atomic_compare_exchange_strong(word, &nobody, kernel_thread_id());
}

void warren__futex_own(atomic_uint *word)
{
    while (!warren__futex_try_own(word) && !futex_call(word, PRIVATE_FUTEX_LOCK_PI, 0, 0)) {
    }
    (void)atomic_load(word); /* Pairs with the release below, when the kernel hands it over. */
}

void warren__futex_disown(atomic_uint *word)
{
    unsigned unawaited = kernel_thread_id();
    if (!atomic_compare_exchange_strong(word, &unawaited, 0)) {
        atomic_fetch_or(word, 0);
        futex_call(word, PRIVATE_FUTEX_UNLOCK_PI, 0, 0);
    }
}
#endif

bool warren__random(void *buffer, size_t size)
{
    return getentropy(buffer, size) == 0;
}

#ifdef __aarch64__
bool warren__has_arm_crc(void)
{
#if defined(__ARM_FEATURE_CRC32)
    return true;
#elif defined(WARREN_LINUX)
    return getauxval(AT_HWCAP) & HWCAP_CRC32;
#else
    return false;
#endif
}
#endif

struct errno_text warren__errno_text(int number)
{
    /* strerror_r has two signatures, and strerror is not thread-safe. */
    struct errno_text words;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain) {
        (void)snprintf(words.text, sizeof words.text, "%s", strerror_l(number, plain));
        freelocale(plain);
    } else {
        (void)snprintf(words.text, sizeof words.text, "error %d", number);
    }
    return words;
}

bool warren__beacon_open(struct beacon *beacon)
{
#ifdef WARREN_LINUX
    beacon->readable = beacon->writable = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return beacon->readable >= 0;
#else
    int ends[2] = {-1, -1};
    bool made = pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0;
    *beacon = (struct beacon){.readable = ends[0], .writable = ends[1]};
    return made;
#endif
}

void warren__beacon_raise(const struct beacon *beacon)
{
    uint64_t one = 1;
    /* Any other failure means that it is full, and so readable already. */
    while (write(beacon->writable, &one, sizeof one) < 0 && errno == EINTR) {
    }
}

void warren__beacon_lower(const struct beacon *beacon)
{
    uint64_t raises[32];
    while (read(beacon->readable, raises, sizeof raises) == (ssize_t)sizeof raises) {
    }
}

void warren__beacon_close(const struct beacon *beacon)
{
    close(beacon->readable);
    if (beacon->writable != beacon->readable) {
        close(beacon->writable);
    }
}
