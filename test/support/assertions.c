#include <string.h>

#include "support/support.h"

void check_status(warren_status actual, warren_status expected, const char *call, const char *file,
                  int line)
{
    if (actual != expected) {
        print_error("%s\n    gave \"%s\", not \"%s\"\n", call, warren_status_text(actual),
                    warren_status_text(expected));
        _fail(file, line);
    }
}

void check_text(warren_bytes actual, const char *expected, const char *file, int line)
{
    if (actual.size != strlen(expected) ||
        (actual.size && memcmp(actual.data, expected, actual.size) != 0)) {
        print_error("\"%.*s\" is not \"%s\"\n", (int)actual.size,
                    actual.data ? (const char *)actual.data : "", expected);
        _fail(file, line);
    }
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (!text || !strstr(text, part)) {
        print_error("\"%s\" does not contain \"%s\"\n", text ? text : "(null)", part);
        _fail(file, line);
    }
}

bool dispatch_works(warren_channel *dispatched, int timeout_ms)
{
    bool worked = false;
    assert_ok(warren_channel_dispatch(dispatched, timeout_ms, &worked));
    return worked;
}

bool loop_works(warren_loop *turned, int timeout_ms)
{
    bool worked = false;
    assert_ok(warren_loop_run(turned, timeout_ms, &worked));
    return worked;
}
