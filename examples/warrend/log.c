#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "warrend.h"

static void write_line(void *context, warren_log_level level, const char *line)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    const struct settings *settings = context;
    if (level < settings->least_level) {
        return;
    }
    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(stderr, "%s.%03ldZ %-7s %s\n", stamp, now.tv_nsec / 1000000, levels[level], line);
}

warren_host logging_host(const struct settings *settings)
{
    return (warren_host){.log = {write_line, (void *)settings},
                         .threads.busy_poll_us = settings->busy_poll_us};
}

void log_line(const struct settings *settings, warren_log_level level, const char *format, ...)
{
    char line[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    write_line((void *)settings, level, line);
}
