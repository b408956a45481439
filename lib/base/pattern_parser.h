/*
 * Reading a pattern's source. Private to pattern*.c.
 *
 * The first failure is kept and moves the parser to the end, so callers need not check each step.
 */
#ifndef WARREN_BASE_PATTERN_PARSER_H
#define WARREN_BASE_PATTERN_PARSER_H

#include "base/buffer.h"
#include "base/pattern_program.h"

enum {
    PATTERN_IGNORE_CASE = 1,
    PATTERN_MULTILINE = 2,
    PATTERN_DOT_ALL = 4,
    PATTERN_BACKWARDS = 8 /* In a lookahead, where sequences are written last item first. */
};

enum {
    PATTERN_NO_BYTE = 256, /* The end of the source, or an item that is a whole set. */
    PATTERN_UNBOUNDED = 1 << 20
};

struct pattern_parser {
    const warren_host *host;
    warren_bytes source;
    size_t at;
    unsigned flags;
    unsigned depth;
    bool quoting; /* Between \Q and \E. */
    struct buffer steps;
    struct buffer sets;
    struct pattern *pattern;
    warren_status status;
    warren_error *error;
};

/* `cause` follows the word "has". */
void warren__pattern_fail(struct pattern_parser *parser, warren_status status, const char *cause);

/* PATTERN_NO_BYTE past the end. */
unsigned warren__pattern_peek(const struct pattern_parser *parser, size_t ahead);

unsigned warren__pattern_take(struct pattern_parser *parser);

/* Takes `text` if it is next. */
bool warren__pattern_accept(struct pattern_parser *parser, const char *text);

/* Where the byte is in the list, or -1. */
int warren__pattern_index(const char *list, unsigned byte);

/* Reads up to `most` digits, and says whether there were any. Huge numbers saturate. */
bool warren__pattern_number(struct pattern_parser *parser, unsigned base, size_t most,
                            unsigned *out_number);

/* Passes over \Q, \E and, outside a class, comments. */
void warren__pattern_skip_marks(struct pattern_parser *parser, bool in_class);

void warren__pattern_add_range(const struct pattern_parser *parser, struct pattern_set *set,
                               unsigned low, unsigned high);

/* After a backslash: returns the byte, or adds to `set` and returns PATTERN_NO_BYTE. */
unsigned warren__pattern_escape(struct pattern_parser *parser, struct pattern_set *set);

/* After a "[". */
struct pattern_set warren__pattern_class(struct pattern_parser *parser);

#endif
