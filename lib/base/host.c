#include "base/host.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"

static void *libc_allocate(void *context, size_t size)
{
    (void)context;
    return malloc(size);
}

static void *libc_reallocate(void *context, void *memory, size_t size)
{
    (void)context;
    return realloc(memory, size);
}

static void libc_free(void *context, void *memory)
{
    (void)context;
    free(memory);
}

static uint64_t system_monotonic_ns(void *context)
{
    (void)context;
    return warren__real_ns();
}

static uint64_t system_wall_ms(void *context)
{
    (void)context;
    return warren__real_wall_ms();
}

warren_host warren__host_with_defaults(const warren_host *host)
{
    warren_host filled = host ? *host : (warren_host){0};
    if (!filled.allocator.allocate || !filled.allocator.reallocate || !filled.allocator.free) {
        filled.allocator = (warren_allocator){libc_allocate, libc_reallocate, libc_free, NULL};
    }
    if (!filled.clock.monotonic_ns) {
        filled.clock.monotonic_ns = system_monotonic_ns;
    }
    if (!filled.clock.wall_ms) {
        filled.clock.wall_ms = system_wall_ms;
    }
    warren__default_processors(&filled.threads);
    return filled;
}

void *warren__allocate(const warren_host *host, size_t size)
{
    return host->allocator.allocate(host->allocator.context, size ? size : 1);
}

void *warren__allocate_zeroed(const warren_host *host, size_t size)
{
    void *memory = warren__allocate(host, size);
    return memory ? memset(memory, 0, size) : NULL;
}

void *warren__reallocate(const warren_host *host, void *memory, size_t size)
{
    if (!memory) {
        return warren__allocate(host, size);
    }
    return host->allocator.reallocate(host->allocator.context, memory, size ? size : 1);
}

void warren__free(const warren_host *host, void *memory)
{
    if (memory) {
        host->allocator.free(host->allocator.context, memory);
    }
}

char *warren__copy_bytes(const warren_host *host, warren_bytes bytes)
{
    char *copy = warren__allocate(host, bytes.size + 1);
    if (copy) {
        if (bytes.size) {
            memcpy(copy, bytes.data, bytes.size);
        }
        copy[bytes.size] = '\0';
    }
    return copy;
}

/* The size of the control character, line separator or change of direction at `at`; or 0. */
static size_t log_control_size(const unsigned char *at)
{
    if (at[0] == 0xc2) {
        return at[1] >= 0x80 && at[1] <= 0x9f ? 2 : 0;
    }
    if (at[0] == 0xe2) {
        bool breaks_or_turns = at[1] == 0x80 && at[2] >= 0xa8 && at[2] <= 0xae;
        return breaks_or_turns || (at[1] == 0x81 && at[2] >= 0xa6 && at[2] <= 0xa9) ? 3 : 0;
    }
    return at[0] < ' ' || at[0] == 0x7f;
}

void warren__log(const warren_host *host, warren_log_level level, const char *format, ...)
{
    ASSERT_MAY_CALL_HOOK();
    if (!host->log.write) {
        return;
    }
    char raw[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(raw, sizeof raw, format, values);
    va_end(values);

    /* Names come from clients, and must not forge a line or drive a terminal. */
    char line[4 * sizeof raw];
    size_t size = 0;
    size_t to_escape = 0;
    for (const unsigned char *at = (const unsigned char *)raw; *at; at++) {
        to_escape = to_escape ? to_escape : log_control_size(at);
        if (to_escape) {
            to_escape--;
            size += (size_t)snprintf(line + size, sizeof line - size, "\\x%02x", *at);
        } else {
            line[size++] = (char)*at;
        }
    }
    line[size] = '\0';
    host->log.write(host->log.context, level, line);
}

struct quoted_text warren__quoted(const char *text)
{
    struct quoted_text quoted = {"'"};
    size_t size = 1;
    for (; text && *text && size < sizeof quoted.text - sizeof "\\''..."; text++) {
        if (*text == '\'' || *text == '\\') {
            quoted.text[size++] = '\\';
        }
        quoted.text[size++] = *text;
    }
    (void)snprintf(quoted.text + size, sizeof quoted.text - size, "'%s",
                   text && *text ? "..." : "");
    return quoted;
}

void warren__explain(warren_error *error, const char *format, ...)
{
    if (error) {
        va_list values;
        va_start(values, format);
        (void)vsnprintf(error->text, sizeof error->text, format, values);
        va_end(values);
    }
}
