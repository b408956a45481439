/* A compiled pattern: the steps of a nondeterministic automaton. Private to pattern*.c. */
#ifndef WARREN_BASE_PATTERN_PROGRAM_H
#define WARREN_BASE_PATTERN_PROGRAM_H

#include "base/pattern.h"

enum pattern_operation {
    PATTERN_BYTE,      /* Takes the byte `value`. */
    PATTERN_LETTER,    /* Takes the lower-case letter `value`, in either case. */
    PATTERN_SET,       /* Takes a byte of the set whose number is `operand`. */
    PATTERN_FORK,      /* Goes both to the next step, and `operand` steps on. */
    PATTERN_JUMP,      /* Goes `operand` steps on. */
    PATTERN_ANCHOR,    /* Goes on where the pattern_anchor `value` holds. */
    PATTERN_IF_SEEN,   /* Skips its body, `operand` steps, where lookaround `value` matches. */
    PATTERN_IF_UNSEEN, /* The same, where it does not. */
    PATTERN_MATCH      /* Ends the pattern, or the body of a lookaround. */
};

enum pattern_anchor {
    PATTERN_AT_START,
    PATTERN_AT_END,
    PATTERN_AT_LAST_LINE_END,
    PATTERN_AT_LINE_START,
    PATTERN_AT_LINE_END,
    PATTERN_AT_WORD_EDGE,
    PATTERN_OFF_WORD_EDGE
};

/* Distances are relative, so that a run of steps can be moved or copied. */
struct pattern_step {
    uint8_t operation;
    uint8_t value;
    int16_t operand;
};

struct pattern_set {
    uint8_t bits[32];
};

struct pattern {
    struct pattern_step *steps;
    struct pattern_set *sets;
    size_t step_count;

    /* Lookarounds are numbered innermost first. */
    unsigned lookaround_count;
    uint64_t lookaheads; /* A bit for each whose body is written backwards. */
    uint16_t lookaround_bodies[PATTERN_LOOKAROUNDS_MAX]; /* 0 if a count of zero removed it. */
};

static inline bool warren__pattern_set_has(const struct pattern_set *set, unsigned byte)
{
    return set->bits[byte / 8] >> byte % 8 & 1;
}

static inline bool warren__is_ascii_letter(unsigned byte)
{
    return (byte | 0x20) - 'a' < 26;
}

static inline bool warren__is_ascii_digit(unsigned byte)
{
    return byte - '0' < 10;
}

static inline bool warren__is_word_byte(unsigned byte)
{
    return warren__is_ascii_letter(byte) || warren__is_ascii_digit(byte) || byte == '_';
}

#endif
