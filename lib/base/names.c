#include "base/names.h"

#include "base/base64.h"
#include "base/bytes.h"
#include "base/os.h"

warren_status warren__random_name(const char *prefix, char out_name[WARREN_NAME_MAX + 1],
                                  warren_error *error)
{
    enum {
        RANDOM_BYTES = 16,
        RANDOM_CHARACTERS = 22
    };
    uint8_t random[RANDOM_BYTES];
    if (!warren__random(random, sizeof random)) {
        return FAIL(error, WARREN_ERR_SYSTEM, "the system has no randomness to make a name from");
    }
    char *at = (char *)warren__store_bytes((uint8_t *)out_name, warren_text(prefix));
    warren__base64_encode((warren_bytes){random, sizeof random}, at);
    at[RANDOM_CHARACTERS] = '\0';
    for (; (at = strpbrk(at, "+/")); at++) {
        *at = *at == '+' ? '-' : '_';
    }
    return WARREN_OK;
}

warren_status warren__check_name(const char *name, const char *what, warren_error *error)
{
    if (!name || !*name) {
        return FAIL(error, WARREN_ERR_INVALID, "the %s name is missing", what);
    }
    if (strnlen(name, WARREN_NAME_MAX + 1) > WARREN_NAME_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "the %s name '%.32s...' is longer than %d bytes",
                    what, name, WARREN_NAME_MAX);
    }
    return WARREN_OK;
}
