/* Clocks and giving up, for benchmark programs. */
#ifndef WARREN_BENCH_MEASURE_H
#define WARREN_BENCH_MEASURE_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <warren/base.h>

#define NS_PER_SECOND UINT64_C(1000000000)

uint64_t now_ns(void);
uint64_t process_cpu_ns(void);
uint64_t cpu_ns_of(pid_t process);
uint64_t thread_cpu_ns(pthread_t thread);
void sleep_ns(uint64_t ns);

_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Zeroed, and on cache lines of its own. */
void *must_allocate(size_t count, size_t size);

#define MUST(call) must_succeed(call, #call)

static inline void must_succeed(warren_status status, const char *call)
{
    if (status != WARREN_OK) {
        give_up("%s: %s", call, warren_status_text(status));
    }
}

#endif
