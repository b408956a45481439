/* Checks for any thread, as cmocka's assertions work only on the main one. */
#ifndef WARREN_TEST_CORE_REQUIRE_H
#define WARREN_TEST_CORE_REQUIRE_H

#include <stdio.h>
#include <stdlib.h>

#include <warren/warren.h>

#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define EXPECT(call, status) expect(call, status, __FILE__, __LINE__)

static inline void require(bool holds, const char *condition, const char *file, int line)
{
    if (!holds) {
        fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
        abort();
    }
}

static inline void expect(warren_status actual, warren_status wanted, const char *file, int line)
{
    if (actual != wanted) {
        fprintf(stderr, "%s:%d: %s\n", file, line, warren_status_text(actual));
        abort();
    }
}

#endif
