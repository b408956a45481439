/* Memory, time and the log, through the host's hooks; and error sentences. */
#ifndef WARREN_BASE_HOST_H
#define WARREN_BASE_HOST_H

#include <warren/base.h>

#include "base/compiler.h"

#define NS_PER_MS UINT64_C(1000000)

/* Fills in the hooks that are missing. The functions below need a host that came from here. */
warren_host warren__host_with_defaults(const warren_host *host);

void *warren__allocate(const warren_host *host, size_t size);
void *warren__allocate_zeroed(const warren_host *host, size_t size);
void *warren__reallocate(const warren_host *host, void *memory, size_t size);
void warren__free(const warren_host *host, void *memory);

/* A copy with a terminator added, or NULL if there is no memory. */
char *warren__copy_bytes(const warren_host *host, warren_bytes bytes);

static inline uint64_t warren__monotonic_ns(const warren_host *host)
{
    return host->clock.monotonic_ns(host->clock.context);
}

static inline uint64_t warren__wall_ms(const warren_host *host)
{
    return host->clock.wall_ms(host->clock.context);
}

COLD void warren__log(const warren_host *host, warren_log_level level, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* A client's text in quotes that it cannot close, cut short if long. Use as warren__quoted().text.
 */
struct quoted_text {
    char text[WARREN_NAME_MAX + 16];
};
COLD struct quoted_text warren__quoted(const char *text);

/* Writes the sentence, unless `error` is NULL. */
COLD void warren__explain(warren_error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes the sentence and is worth `status`; a macro, so that analysers see the value. */
#define FAIL(error, status, ...) (warren__explain(error, __VA_ARGS__), (warren_status)(status))
#define FAIL_NO_MEMORY(error) FAIL(error, WARREN_ERR_NO_MEMORY, "out of memory")

/* For a limit that zero would make useless, and that would otherwise take it for a huge number. */
#define IS_WARREN_ZERO(option)                                                                     \
    ((option) == (sizeof(option) < sizeof(uint64_t) ? (uint32_t)WARREN_ZERO : WARREN_ZERO))
#define FAIL_ZERO(error, name) FAIL(error, WARREN_ERR_INVALID, "%s cannot be WARREN_ZERO", name)

#endif
