#ifndef WARREN_INTEROP_EXPECT_H
#define WARREN_INTEROP_EXPECT_H

#include <stdio.h>
#include <stdlib.h>

/* Ends the program, and names the condition, unless it holds. */
#define EXPECT(condition) expect_at(condition, #condition, __LINE__)

static inline void expect_at(int holds, const char *condition, int line)
{
    if (!holds) {
        (void)fprintf(stderr, "line %d: expected %s\n", line, condition);
        exit(EXIT_FAILURE);
    }
}

#endif
