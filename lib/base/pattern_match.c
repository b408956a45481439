/*
 * Runs a compiled pattern, by following every path through it at once.
 *
 * Each lookaround gets one pass of its own beforehand, which marks the positions where it
 * matches. A lookahead's pass runs from the end of the subject, over a body written backwards.
 */
#include <string.h>

#include "base/pattern_program.h"

enum {
    PATTERN_WORDS_MAX = (PATTERN_STEPS_MAX + 63) / 64
};

struct pattern_search {
    const struct pattern *pattern;
    const uint8_t *subject;
    size_t size;
    size_t words;
    uint64_t seen[PATTERN_SUBJECT_MAX + 1]; /* By position, a bit for each lookaround. */

    /* A bit for each step: reached at this position, followed already, reached at the next. */
    uint64_t reached[PATTERN_WORDS_MAX];
    uint64_t followed[PATTERN_WORDS_MAX];
    uint64_t upcoming[PATTERN_WORDS_MAX];
};

static void pattern_mark(uint64_t *steps, size_t step)
{
    steps[step / 64] |= UINT64_C(1) << step % 64;
}

static unsigned pattern_lowest_bit(uint64_t word)
{
#if defined(__GNUC__)
    return (unsigned)__builtin_ctzll(word);
#else
    unsigned bit = 0;
    while (!(word >> bit & 1)) {
        bit++;
    }
    return bit;
#endif
}

static bool pattern_anchor_holds(const struct pattern_search *search, unsigned anchor, size_t at)
{
    bool first = at == 0;
    bool last = at == search->size;
    unsigned before = first ? 0 : search->subject[at - 1];
    unsigned after = last ? 0 : search->subject[at];
    switch (anchor) {
    case PATTERN_AT_START:
        return first;
    case PATTERN_AT_END:
        return last;
    case PATTERN_AT_LAST_LINE_END:
        return last || (after == '\n' && at + 1 == search->size);
    case PATTERN_AT_LINE_START:
        return first || (before == '\n' && !last);
    case PATTERN_AT_LINE_END:
        return last || after == '\n';
    default:
        return (warren__is_word_byte(before) != warren__is_word_byte(after)) ==
               (anchor == PATTERN_AT_WORD_EDGE);
    }
}

static bool pattern_step_takes(const struct pattern *pattern, struct pattern_step step,
                               unsigned byte)
{
    if (step.operation == PATTERN_SET) {
        return warren__pattern_set_has(&pattern->sets[step.operand], byte);
    }
    return (step.operation == PATTERN_LETTER ? byte | 0x20 : byte) == step.value;
}

/* Follows one step. Returns the step that it jumps to, if any, and otherwise itself. */
static size_t pattern_follow(struct pattern_search *search, size_t index, size_t at, unsigned byte)
{
    struct pattern_step step = search->pattern->steps[index];
    size_t target = (size_t)((ptrdiff_t)index + step.operand);
    switch (step.operation) {
    case PATTERN_FORK:
        pattern_mark(search->reached, index + 1);
        return target;
    case PATTERN_JUMP:
        return target;
    case PATTERN_ANCHOR:
        return index + pattern_anchor_holds(search, step.value, at);
    case PATTERN_IF_SEEN:
        return search->seen[at] >> step.value & 1 ? target : index;
    case PATTERN_IF_UNSEEN:
        return search->seen[at] >> step.value & 1 ? index : target;
    default:
        if (pattern_step_takes(search->pattern, step, byte)) {
            pattern_mark(search->upcoming, index + 1);
        }
        return index;
    }
}

/* Follows every step that is reached at one position, each once. True if a path ends there. */
static bool pattern_advance(struct pattern_search *search, size_t at, unsigned byte)
{
    bool matched = false;
    for (size_t word = 0; word < search->words;) {
        uint64_t waiting = search->reached[word] & ~search->followed[word];
        if (!waiting) {
            word++;
            continue;
        }
        size_t index = word * 64 + pattern_lowest_bit(waiting);
        pattern_mark(search->followed, index);
        if (search->pattern->steps[index].operation == PATTERN_MATCH) {
            matched = true;
            continue;
        }
        size_t target = pattern_follow(search, index, at, byte);
        pattern_mark(search->reached, target);
        word = MIN_OF(word, target / 64);
    }
    return matched;
}

/* Marks every match with `bit`; or, if that is zero, says whether there is one. */
static bool pattern_pass(struct pattern_search *search, size_t entry, uint64_t bit)
{
    bool backwards = search->pattern->lookaheads & bit;
    struct pattern_step first = search->pattern->steps[entry];
    bool anchored =
        !backwards && first.operation == PATTERN_ANCHOR && first.value == PATTERN_AT_START;
    memset(search->upcoming, 0, search->words * sizeof(uint64_t));
    for (size_t done = 0; done <= search->size; done++) {
        uint64_t alive = 0;
        for (size_t word = 0; word < search->words; word++) {
            alive |= search->reached[word] = search->upcoming[word];
            search->upcoming[word] = search->followed[word] = 0;
        }
        if (anchored && done > 0 && !alive) {
            break;
        }
        pattern_mark(search->reached, entry);
        size_t at = backwards ? search->size - done : done;
        unsigned byte = done == search->size ? 0 : search->subject[at - backwards];
        if (pattern_advance(search, at, byte)) {
            if (!bit) {
                return true;
            }
            search->seen[at] |= bit;
        }
    }
    return false;
}

/* Most patterns start with "^" and some plain text, which settles most subjects at once. */
static bool pattern_start_differs(const struct pattern *pattern, warren_bytes subject)
{
    const struct pattern_step *step = pattern->steps;
    if (step->operation != PATTERN_ANCHOR || step->value != PATTERN_AT_START) {
        return false;
    }
    const uint8_t *text = subject.data;
    for (size_t at = 0; (++step)->operation == PATTERN_BYTE; at++) {
        if (at == subject.size || text[at] != step->value) {
            return true;
        }
    }
    return false;
}

bool warren__pattern_matches(const struct pattern *pattern, warren_bytes subject)
{
    if (subject.size > PATTERN_SUBJECT_MAX || pattern_start_differs(pattern, subject)) {
        return false;
    }
    struct pattern_search search; /* Too large to clear for every name. */
    search.pattern = pattern;
    search.subject = subject.data;
    search.size = subject.size;
    search.words = (pattern->step_count + 63) / 64;
    memset(search.seen, 0, (subject.size + 1) * sizeof(uint64_t));
    for (unsigned i = 0; i < pattern->lookaround_count; i++) {
        if (pattern->lookaround_bodies[i]) {
            pattern_pass(&search, pattern->lookaround_bodies[i], UINT64_C(1) << i);
        }
    }
    return pattern_pass(&search, 0, 0);
}
