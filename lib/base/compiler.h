/* Hints to the compiler and the processor. Each is harmless where it is not understood. */
#ifndef WARREN_BASE_COMPILER_H
#define WARREN_BASE_COMPILER_H

#include <stddef.h>
#include <stdint.h>

#if defined(__linux__) && !defined(WARREN_PORTABLE)
#define WARREN_LINUX 1
#endif

#define CACHE_LINE 64
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))

#if defined(__GNUC__)
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define NO_INLINE __attribute__((noinline))
#define COLD __attribute__((cold))
#define PRINTF_LIKE(format_at, values_at) __attribute__((format(printf, format_at, values_at)))
#define PREFETCH(address) __builtin_prefetch(address, 0)
#else
#define LIKELY(condition) (condition)
#define UNLIKELY(condition) (condition)
#define NO_INLINE
#define COLD
#define PRINTF_LIKE(format_at, values_at)
#define PREFETCH(address) ((void)0)
#endif

/* Forced only in a build for speed. */
#if defined(__GNUC__) && !defined(__OPTIMIZE_SIZE__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#else
#define ALWAYS_INLINE inline
#endif

/* Starts taking a cache line from the core that last read it. The address need not be valid. */
static inline void warren__prefetch_to_write(const void *base, size_t offset)
{
#if defined(__GNUC__) && defined(__x86_64__)
    /* The builtin would only fetch to read. A processor without this instruction ignores it. */
    __asm__("prefetchw (%0,%1)" : : "r"(base), "r"(offset));
#elif defined(__GNUC__)
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 1);
#else
    (void)base;
    (void)offset;
#endif
}

/* One turn of a loop that waits for another core. */
static inline void warren__relax(void)
{
#if defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
    __builtin_ia32_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif
