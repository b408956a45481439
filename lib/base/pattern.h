/*
 * The regular expressions of permissions, policies and list filters, which RabbitMQ gives to PCRE.
 *
 * Understood: literals, `.`, classes (with POSIX names), \d \w \s \b and their negations, \xHH and
 * the other escapes, \Q..\E, ^ $ \A \z \Z, groups (plain, named and `(?:`), alternation, greedy
 * and lazy repeats with or without counts, lookahead, lookbehind, and the flags i, m and s.
 * Refused by name: back-references, possessive repeats, atomic groups, recursion, conditions and
 * Unicode properties. Patterns and subjects are bytes, and only ASCII has case.
 *
 * Nothing backtracks: a search takes time in proportion to the subject times the pattern.
 */
#ifndef WARREN_BASE_PATTERN_H
#define WARREN_BASE_PATTERN_H

#include "base/host.h"

enum {
    PATTERN_SOURCE_MAX = 16384, /* Bytes. */
    PATTERN_STEPS_MAX = 24576,  /* About one for each character, once counts are written out. */
    PATTERN_DEPTH_MAX = 64,     /* Of groups. */
    PATTERN_LOOKAROUNDS_MAX = 64,
    PATTERN_SUBJECT_MAX = 1024 /* Bytes. A longer subject matches nothing. */
};

struct pattern;

/*
 * Errors, each with a sentence that gives the cause and its offset: WARREN_ERR_INVALID,
 * _UNSUPPORTED, _TOO_LARGE and _NO_MEMORY. The empty pattern matches everything.
 */
warren_status warren__pattern_compile(const warren_host *host, warren_bytes source,
                                      struct pattern **out_pattern, warren_error *error);

/* Whether it matches anywhere in the subject. Allocates nothing; any threads may call it at once.
 */
bool warren__pattern_matches(const struct pattern *pattern, warren_bytes subject);

/* NULL is ignored. */
void warren__pattern_free(const warren_host *host, struct pattern *pattern);

#endif
