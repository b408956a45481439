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

#if defined(__linux__) && !defined(WARREN_PORTABLE)
#define WARREN_LINUX 1
#endif

#define NEVER UINT64_MAX

uint64_t warren__real_ns(void);
uint64_t warren__real_wall_ms(void);

/* The same clock as of the last tick, which is several times cheaper to read. */
uint64_t warren__rough_ns(void);

/* When a timeout that starts now ends, on warren__real_ns. A negative one gives NEVER. */
uint64_t warren__deadline_after(int timeout_ms);

/* Starts a joinable thread with every signal blocked, and a stack of at least 1 MiB. */
bool warren__thread_start(pthread_t *out_thread, void *(*run)(void *), void *context);

/* A condition variable that times its waits on warren__real_ns. */
bool warren__condition_init(pthread_cond_t *condition);

/* False if the deadline passed. */
bool warren__condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                            uint64_t deadline_ns);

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
