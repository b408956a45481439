/* Runs each case once for every way and kind of site that it names, as a test of its own.
 * Each has a process to itself, because any of its threads may fail it, and a deadlock cannot be
 * cleaned up. */
#ifndef WARREN_TEST_FAIRNESS_CASES_H
#define WARREN_TEST_FAIRNESS_CASES_H

#include "client.h"

/* Sets of ways. */
enum {
    IN_C = 1 << C_NEXT,
    OVER_AMQP = 1 << AMQP_CONSUME,
    BOTH = IN_C | OVER_AMQP,
    EVERY_C_WAY = (1 << AMQP_CONSUME) - 1,
    EVERY_WAY = (1 << WAY_COUNT) - 1
};

enum storage {
    IN_MEMORY = 1,
    STORED = 2,
    EITHER = IN_MEMORY | STORED
};

struct fairness_case {
    const char *name;
    void (*run)(struct site *site, enum way way); /* The site is open, and is closed afterwards. */
    unsigned ways;
    enum storage storage;

    /* As in struct site. */
    size_t bound;
    bool frozen;
    bool stepped;
    warren_access_hooks access;
};

#define CASE(function, in_ways, with_storage, ...)                                                 \
    {                                                                                              \
        .name = #function, .run = function, .ways = (in_ways), .storage = (with_storage),          \
        .bound = __VA_ARGS__                                                                       \
    }

/* `pattern`, unless NULL, picks tests by name, with * and ?. */
int run_cases(const struct fairness_case *cases, size_t count, const char *pattern);

#endif
