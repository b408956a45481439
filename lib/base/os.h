/*
 * Real time, threads, randomness and wake-up descriptors.
 *
 * Linux-only calls live in lib/base/os*.c and nowhere else. Each has a plain POSIX twin, which
 * other systems get, and which -DWARREN_PORTABLE selects on Linux.
 */
#ifndef WARREN_BASE_OS_H
#define WARREN_BASE_OS_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/lock.h"

#define NEVER UINT64_MAX

uint64_t warren__real_ns(void);
uint64_t warren__real_wall_ms(void);

/* As warren__real_ns, but it also counts time in suspend. */
uint64_t warren__boot_ns(void);

/* A value that changes with each tick and after a suspend, and is several times cheaper to read. */
uint64_t warren__tick(void);

/* When a timeout that starts now ends, on warren__real_ns. A negative one gives NEVER. */
uint64_t warren__deadline_after(int64_t timeout_ms);

/* Starts a joinable thread with every signal blocked, and a stack of at least 1 MiB. `name` is a
 * literal of up to 15 bytes. */
bool warren__thread_start(const warren_host *host, const char *name, pthread_t *out_thread,
                          void *(*run)(void *), void *context);

/* Fills in `processors`, unless it names some. */
void warren__default_processors(warren_threads *threads);

/* A condition variable that times its waits on warren__real_ns. */
bool warren__condition_init(pthread_cond_t *condition);

/* False if the deadline passed. */
bool warren__condition_wait(pthread_cond_t *condition, struct mutex *mutex, uint64_t deadline_ns);

#ifdef WARREN_LINUX
/* Sleeps, unless the word has changed, until a wake or a timeout of under a second. */
void warren__futex_wait(atomic_uint *word, unsigned expected, long timeout_ns);
void warren__futex_wake(atomic_uint *word);

/* A word, 0 while it is free, whose owner runs at the priority of whoever waits to own it. */
bool warren__futex_try_own(atomic_uint *word);
void warren__futex_own(atomic_uint *word);
void warren__futex_disown(atomic_uint *word);
#endif

/* Up to 256 unpredictable bytes. */
bool warren__random(void *buffer, size_t size);

#ifdef __aarch64__
/* Whether this processor has the CRC instructions, which are optional in ARMv8.0. */
bool warren__has_arm_crc(void);
#endif

/* The words for an errno value; thread-safe. Use as warren__errno_text(errno).text. */
struct errno_text {
    char text[128];
};
struct errno_text warren__errno_text(int number);

/* A descriptor that is readable from a raise until the next lower. */
struct beacon {
    int readable;
    int writable;
};

bool warren__beacon_open(struct beacon *beacon);
void warren__beacon_raise(const struct beacon *beacon);
void warren__beacon_lower(const struct beacon *beacon);
void warren__beacon_close(const struct beacon *beacon);

#endif
