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
    for (const unsigned char *at = (const unsigned char *)raw; *at; at++) {
        if (*at < ' ' || *at == 0x7f) {
            size += (size_t)snprintf(line + size, sizeof line - size, "\\x%02x", *at);
        } else {
            line[size++] = (char)*at;
        }
    }
    line[size] = '\0';
    host->log.write(host->log.context, level, line);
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
