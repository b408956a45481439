#include "measure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static uint64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

uint64_t now_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t process_cpu_ns(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

uint64_t cpu_ns_of(pid_t process)
{
    clockid_t clock;
    if (clock_getcpuclockid(process, &clock) != 0) {
        give_up("cannot read the CPU time of process %d", (int)process);
    }
    return read_clock(clock);
}

uint64_t thread_cpu_ns(pthread_t thread)
{
    clockid_t clock;
    if (pthread_getcpuclockid(thread, &clock) != 0) {
        give_up("cannot read the CPU time of a thread");
    }
    return read_clock(clock);
}

void sleep_ns(uint64_t ns)
{
    nanosleep(&(struct timespec){.tv_sec = (time_t)(ns / NS_PER_SECOND),
                                 .tv_nsec = (long)(ns % NS_PER_SECOND)},
              NULL);
}

void give_up(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

void *must_allocate(size_t count, size_t size)
{
    size_t rounded = (count * size / 128 + 1) * 128;
    void *memory = aligned_alloc(128, rounded);
    if (!memory) {
        give_up("out of memory");
    }
    return memset(memory, 0, rounded);
}
