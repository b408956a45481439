#include "trial.h"

#include <stdio.h>

static double broker_cpu_s(pid_t pid)
{
    return pid ? (double)cpu_ns_of(pid) / 1e9 : 0;
}

void stopwatch_start(struct stopwatch *watch, const struct settings *settings)
{
    watch->broker_cpu_s -= broker_cpu_s(settings->pid);
    watch->own_cpu_s -= (double)process_cpu_ns() / 1e9;
    watch->seconds -= now_s();
}

void stopwatch_stop(struct stopwatch *watch, const struct settings *settings, uint64_t count)
{
    watch->seconds += now_s();
    watch->own_cpu_s += (double)process_cpu_ns() / 1e9;
    watch->broker_cpu_s += broker_cpu_s(settings->pid);
    watch->count += count;
}

void stopwatch_print(const struct stopwatch *watch)
{
    double count = (double)watch->count;
    printf("{\"rate\": %.1f, \"cpu_s\": %.4g, \"generator_cpu_s\": %.4g}\n", count / watch->seconds,
           watch->broker_cpu_s / count, watch->own_cpu_s / count);
}
