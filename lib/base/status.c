/* The functions of <warren/base.h>. */
#include <string.h>

#include <warren/base.h>

#include "base/compiler.h"

const char *warren_version(void)
{
    return WARREN_VERSION;
}

warren_bytes warren_text(const char *string)
{
    return (warren_bytes){string, string ? strlen(string) : 0};
}

const char *warren_status_text(warren_status status)
{
    static const char *const texts[] = {
        [WARREN_OK] = "ok",
        [WARREN_PENDING] = "pending",
        [WARREN_ERR_INVALID] = "invalid argument",
        [WARREN_ERR_NOT_FOUND] = "not found",
        [WARREN_ERR_MISMATCH] = "exists with other options",
        [WARREN_ERR_EXISTS] = "already exists",
        [WARREN_ERR_ACCESS] = "access refused",
        [WARREN_ERR_LOCKED] = "locked",
        [WARREN_ERR_IN_USE] = "in use",
        [WARREN_ERR_STATE] = "wrong state",
        [WARREN_ERR_TOO_LARGE] = "too large",
        [WARREN_ERR_UNROUTABLE] = "unroutable",
        [WARREN_ERR_REFUSED] = "refused by a queue",
        [WARREN_ERR_UNKNOWN] = "outcome unknown",
        [WARREN_ERR_FULL] = "full",
        [WARREN_ERR_TIMEOUT] = "timed out",
        [WARREN_ERR_EMPTY] = "empty",
        [WARREN_ERR_WOULD_BLOCK] = "would block",
        [WARREN_ERR_STALE] = "stale delivery",
        [WARREN_ERR_CANCELLED] = "cancelled",
        [WARREN_ERR_ACK_TIMEOUT] = "acknowledgement timed out",
        [WARREN_ERR_CLOSED] = "closed",
        [WARREN_ERR_NO_MEMORY] = "out of memory",
        [WARREN_ERR_SYSTEM] = "system error",
        [WARREN_ERR_STORAGE] = "storage error",
        [WARREN_ERR_CORRUPT] = "corrupt data",
        [WARREN_ERR_UNSUPPORTED] = "not supported",
    };
    return (size_t)status < COUNT_OF(texts) ? texts[status] : "unknown status";
}
