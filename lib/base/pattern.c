/*
 * Compiles a pattern in one pass, straight to steps. Only whether a pattern matches is ever asked,
 * so groups capture nothing and a lazy repeat is the same as a greedy one.
 */
#include "base/pattern.h"

#include "base/bytes.h"
#include "base/pattern_parser.h"

/* ---- Writing ------------------------------------------------------------------------------- */

static size_t pattern_end(const struct pattern_parser *parser)
{
    return parser->steps.size / sizeof(struct pattern_step);
}

static struct pattern_step *pattern_steps(const struct pattern_parser *parser)
{
    return (struct pattern_step *)(void *)parser->steps.data;
}

/* Opens a gap of `count` steps before the step `index`. */
static bool pattern_make_room(struct pattern_parser *parser, size_t index, size_t count)
{
    size_t end = pattern_end(parser);
    if (end + count > PATTERN_STEPS_MAX) {
        warren__pattern_fail(parser, WARREN_ERR_TOO_LARGE,
                             "over 24576 steps, with its counts written out");
    } else if (!warren__buffer_extend(parser->host, &parser->steps,
                                      count * sizeof(struct pattern_step))) {
        warren__pattern_fail(parser, WARREN_ERR_NO_MEMORY, "run out of memory");
    }
    if (parser->status != WARREN_OK) {
        return false;
    }
    struct pattern_step *gap = pattern_steps(parser) + index;
    memmove(gap + count, gap, (end - index) * sizeof *gap);
    return true;
}

static void pattern_insert(struct pattern_parser *parser, size_t index,
                           enum pattern_operation operation, unsigned value, ptrdiff_t operand)
{
    if (pattern_make_room(parser, index, 1)) {
        pattern_steps(parser)[index] =
            (struct pattern_step){(uint8_t)operation, (uint8_t)value, (int16_t)operand};
    }
}

static void pattern_emit(struct pattern_parser *parser, enum pattern_operation operation,
                         unsigned value, ptrdiff_t operand)
{
    pattern_insert(parser, pattern_end(parser), operation, value, operand);
}

static void pattern_emit_copy(struct pattern_parser *parser, size_t start, size_t count)
{
    size_t end = pattern_end(parser);
    if (pattern_make_room(parser, end, count)) {
        struct pattern_step *steps = pattern_steps(parser);
        memcpy(steps + end, steps + start, count * sizeof *steps);
    }
}

static void pattern_emit_byte(struct pattern_parser *parser, unsigned byte)
{
    if (parser->flags & PATTERN_IGNORE_CASE && warren__is_ascii_letter(byte)) {
        pattern_emit(parser, PATTERN_LETTER, byte | 0x20, 0);
    } else {
        pattern_emit(parser, PATTERN_BYTE, byte, 0);
    }
}

static void pattern_emit_set(struct pattern_parser *parser, const struct pattern_set *set)
{
    pattern_emit(parser, PATTERN_SET, 0, (ptrdiff_t)(parser->sets.size / sizeof *set));
    if (!warren__buffer_append(parser->host, &parser->sets, set, sizeof *set)) {
        warren__pattern_fail(parser, WARREN_ERR_NO_MEMORY, "run out of memory");
    }
}

static void pattern_reverse(struct pattern_step *steps, size_t start, size_t end)
{
    for (; start + 1 < end; start++, end--) {
        struct pattern_step first = steps[start];
        steps[start] = steps[end - 1];
        steps[end - 1] = first;
    }
}

/* ---- Repeats ------------------------------------------------------------------------------- */

/* Reads a repeat, if one is next. A brace that opens no count is a literal. */
static bool pattern_count(struct pattern_parser *parser, unsigned *out_least, unsigned *out_most)
{
    size_t start = parser->at;
    unsigned byte = warren__pattern_take(parser);
    *out_least = byte == '+';
    *out_most = byte == '?' ? 1 : PATTERN_UNBOUNDED;
    if (warren__pattern_index("*+?", byte) >= 0) {
        return true;
    }
    if (byte == '{') {
        bool has_least = warren__pattern_number(parser, 10, SIZE_MAX, out_least);
        *out_most = *out_least;
        if (warren__pattern_accept(parser, ",") &&
            !warren__pattern_number(parser, 10, SIZE_MAX, out_most)) {
            *out_most = PATTERN_UNBOUNDED;
        }
        if (has_least && warren__pattern_accept(parser, "}")) {
            return true;
        }
        /* PCRE's versions disagree on whether this is a count or plain text. */
        if (*out_most != PATTERN_UNBOUNDED && *out_most && warren__pattern_accept(parser, "}")) {
            warren__pattern_fail(parser, WARREN_ERR_UNSUPPORTED,
                                 "a count with no minimum; write {0,n}");
            return false;
        }
    }
    parser->at = start;
    return false;
}

/* Repeats the steps from `start` on. */
static void pattern_repeat(struct pattern_parser *parser, size_t start, unsigned least,
                           unsigned most)
{
    size_t size = pattern_end(parser) - start;
    if (most == 0 || size == 0) {
        parser->steps.size = start * sizeof(struct pattern_step);
        return;
    }
    if (least == 0) {
        pattern_insert(parser, start++, PATTERN_FORK, 0,
                       (ptrdiff_t)size + 1 + (most == PATTERN_UNBOUNDED));
    }
    unsigned copies = most == PATTERN_UNBOUNDED ? least : most;
    for (unsigned i = 1; i < copies && parser->status == WARREN_OK; i++) {
        if (i >= least) {
            pattern_emit(parser, PATTERN_FORK, 0, (ptrdiff_t)size + 1);
        }
        pattern_emit_copy(parser, start, size);
    }
    if (most == PATTERN_UNBOUNDED) {
        pattern_emit(parser, PATTERN_FORK, 0, -(ptrdiff_t)size);
    }
}

static void pattern_repeat_if_asked(struct pattern_parser *parser, size_t start)
{
    unsigned least;
    unsigned most;
    warren__pattern_skip_marks(parser, false);
    if (parser->quoting || !pattern_count(parser, &least, &most)) {
        return;
    }
    warren__pattern_skip_marks(parser, false);
    if (most < least) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a count whose ends are out of order");
    } else if (!parser->quoting && warren__pattern_accept(parser, "+")) {
        warren__pattern_fail(parser, WARREN_ERR_UNSUPPORTED,
                             "a possessive repeat, which is not supported");
    }
    parser->at += !parser->quoting && warren__pattern_peek(parser, 0) == '?';
    pattern_repeat(parser, start, least, most);
}

/* ---- Groups, sequences and alternatives ---------------------------------------------------- */

static void pattern_alternatives(struct pattern_parser *parser);

static void pattern_group_body(struct pattern_parser *parser, unsigned flags)
{
    unsigned outer_flags = parser->flags;
    if (++parser->depth > PATTERN_DEPTH_MAX) {
        warren__pattern_fail(parser, WARREN_ERR_TOO_LARGE, "groups nested over 64 deep");
        return;
    }
    parser->flags = flags;
    pattern_alternatives(parser);
    if (!warren__pattern_accept(parser, ")")) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a ( that is never closed");
    }
    parser->flags = outer_flags;
    parser->depth--;
}

static void pattern_lookaround(struct pattern_parser *parser, bool ahead)
{
    enum pattern_operation test =
        warren__pattern_take(parser) == '=' ? PATTERN_IF_SEEN : PATTERN_IF_UNSEEN;
    size_t start = pattern_end(parser);
    pattern_group_body(parser, ahead ? parser->flags | PATTERN_BACKWARDS
                                     : parser->flags & ~(unsigned)PATTERN_BACKWARDS);
    if (parser->pattern->lookaround_count == PATTERN_LOOKAROUNDS_MAX) {
        warren__pattern_fail(parser, WARREN_ERR_TOO_LARGE, "over 64 lookaheads and lookbehinds");
        return;
    }
    unsigned number = parser->pattern->lookaround_count++;
    parser->pattern->lookaheads |= (uint64_t)ahead << number;
    pattern_emit(parser, PATTERN_MATCH, 0, 0);
    pattern_insert(parser, start, test, number, (ptrdiff_t)(pattern_end(parser) - start) + 1);
}

/* After "(?": the flags as changed by letters such as "i-s". */
static unsigned pattern_changed_flags(struct pattern_parser *parser)
{
    unsigned flags = parser->flags;
    for (bool off = false;; parser->at++) {
        int flag = warren__pattern_index("ims", warren__pattern_peek(parser, 0));
        if (flag >= 0) {
            flags = off ? flags & ~(1U << flag) : flags | 1U << flag;
        } else if (!off && warren__pattern_peek(parser, 0) == '-') {
            off = true;
        } else {
            return flags;
        }
    }
}

static void pattern_group_name(struct pattern_parser *parser, const char *closer)
{
    size_t start = parser->at;
    while (warren__is_word_byte(warren__pattern_peek(parser, 0))) {
        parser->at++;
    }
    if (parser->at == start || !warren__pattern_accept(parser, closer)) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a malformed group name");
    }
}

/* After "(". False if it only set flags, and so cannot be repeated. */
static bool pattern_group(struct pattern_parser *parser)
{
    unsigned flags = parser->flags;
    if (warren__pattern_accept(parser, "?")) {
        bool behind = warren__pattern_peek(parser, 0) == '<';
        if (warren__pattern_index("=!", warren__pattern_peek(parser, behind)) >= 0) {
            parser->at += behind;
            pattern_lookaround(parser, !behind);
            return true;
        }
        if (warren__pattern_accept(parser, "<") || warren__pattern_accept(parser, "P<")) {
            pattern_group_name(parser, ">");
        } else if (warren__pattern_accept(parser, "'")) {
            pattern_group_name(parser, "'");
        } else {
            flags = pattern_changed_flags(parser);
            if (warren__pattern_accept(parser, ")")) {
                parser->flags = flags;
                return false;
            }
            if (!warren__pattern_accept(parser, ":")) {
                warren__pattern_fail(
                    parser, WARREN_ERR_UNSUPPORTED,
                    "an atomic group, recursion, condition or flag that is not supported");
            }
        }
    }
    pattern_group_body(parser, flags);
    return true;
}

static bool pattern_anchor(struct pattern_parser *parser)
{
    static const struct {
        char text[3];
        uint8_t anchor;
        uint8_t if_multiline;
    } anchors[] = {{"^", PATTERN_AT_START, PATTERN_AT_LINE_START},
                   {"$", PATTERN_AT_LAST_LINE_END, PATTERN_AT_LINE_END},
                   {"\\A", PATTERN_AT_START, PATTERN_AT_START},
                   {"\\z", PATTERN_AT_END, PATTERN_AT_END},
                   {"\\Z", PATTERN_AT_LAST_LINE_END, PATTERN_AT_LAST_LINE_END},
                   {"\\b", PATTERN_AT_WORD_EDGE, PATTERN_AT_WORD_EDGE},
                   {"\\B", PATTERN_OFF_WORD_EDGE, PATTERN_OFF_WORD_EDGE}};
    bool multiline = parser->flags & PATTERN_MULTILINE;
    for (size_t i = 0; i < COUNT_OF(anchors); i++) {
        if (warren__pattern_accept(parser, anchors[i].text)) {
            pattern_emit(parser, PATTERN_ANCHOR,
                         multiline ? anchors[i].if_multiline : anchors[i].anchor, 0);
            return true;
        }
    }
    return false;
}

/* Compiles one item, and says whether a repeat may follow it. */
static bool pattern_item(struct pattern_parser *parser)
{
    struct pattern_set set = {0};
    unsigned count;
    if (parser->quoting) {
        pattern_emit_byte(parser, warren__pattern_take(parser));
        return true;
    }
    if (pattern_count(parser, &count, &count)) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID,
                             "nothing to repeat; \".*\" matches any text");
    }
    if (parser->status != WARREN_OK || pattern_anchor(parser)) {
        return false;
    }
    unsigned byte = warren__pattern_take(parser);
    if (byte == '(') {
        return pattern_group(parser);
    }
    if (byte == '[') {
        set = warren__pattern_class(parser);
        byte = PATTERN_NO_BYTE;
    } else if (byte == '.') {
        warren__pattern_add_range(parser, &set, 0,
                                  parser->flags & PATTERN_DOT_ALL ? '\n' : '\n' - 1);
        warren__pattern_add_range(parser, &set, '\n' + 1, 255);
        byte = PATTERN_NO_BYTE;
    } else if (byte == '\\') {
        byte = warren__pattern_escape(parser, &set);
    }
    if (byte == PATTERN_NO_BYTE) {
        pattern_emit_set(parser, &set);
    } else {
        pattern_emit_byte(parser, byte);
    }
    return true;
}

/* Reversing each item's steps and then all of them leaves the items whole, last first. */
static void pattern_sequence(struct pattern_parser *parser)
{
    size_t first = pattern_end(parser);
    bool backwards = parser->flags & PATTERN_BACKWARDS;
    for (;;) {
        warren__pattern_skip_marks(parser, false);
        unsigned next = warren__pattern_peek(parser, 0);
        if (next == PATTERN_NO_BYTE || (!parser->quoting && (next == '|' || next == ')'))) {
            break;
        }
        size_t start = pattern_end(parser);
        if (pattern_item(parser)) {
            pattern_repeat_if_asked(parser, start);
        }
        if (backwards) {
            pattern_reverse(pattern_steps(parser), start, pattern_end(parser));
        }
    }
    if (backwards) {
        pattern_reverse(pattern_steps(parser), first, pattern_end(parser));
    }
}

/* Until the end is known, each branch's closing jump holds the place after the one before it. */
static void pattern_alternatives(struct pattern_parser *parser)
{
    size_t after_jump = 0;
    for (;;) {
        size_t start = pattern_end(parser);
        pattern_sequence(parser);
        if (!warren__pattern_accept(parser, "|")) {
            break;
        }
        pattern_insert(parser, start, PATTERN_FORK, 0,
                       (ptrdiff_t)(pattern_end(parser) - start) + 2);
        pattern_emit(parser, PATTERN_JUMP, 0, (ptrdiff_t)after_jump);
        after_jump = pattern_end(parser);
    }
    while (after_jump && parser->status == WARREN_OK) {
        struct pattern_step *jump = &pattern_steps(parser)[after_jump - 1];
        size_t distance = pattern_end(parser) - after_jump + 1;
        after_jump = (size_t)jump->operand;
        jump->operand = (int16_t)distance;
    }
}

static void pattern_find_lookarounds(struct pattern *pattern)
{
    for (size_t i = 0; i < pattern->step_count; i++) {
        struct pattern_step step = pattern->steps[i];
        if (step.operation == PATTERN_IF_SEEN || step.operation == PATTERN_IF_UNSEEN) {
            pattern->lookaround_bodies[step.value] = (uint16_t)(i + 1);
        }
    }
}

warren_status warren__pattern_compile(const warren_host *host, warren_bytes source,
                                      struct pattern **out_pattern, warren_error *error)
{
    *out_pattern = NULL;
    if (source.size > PATTERN_SOURCE_MAX) {
        return FAIL(error, WARREN_ERR_TOO_LARGE, "pattern '%.*s' is over %d bytes long",
                    BYTES_FORMAT(source), PATTERN_SOURCE_MAX);
    }
    struct pattern *pattern = warren__allocate_zeroed(host, sizeof *pattern);
    if (!pattern) {
        return FAIL_NO_MEMORY(error);
    }
    struct pattern_parser parser = {
        .host = host, .source = source, .pattern = pattern, .error = error};
    pattern_alternatives(&parser);
    if (parser.at < source.size) {
        warren__pattern_fail(&parser, WARREN_ERR_INVALID, "a ) that closes nothing");
    }
    pattern_emit(&parser, PATTERN_MATCH, 0, 0);
    pattern->steps = pattern_steps(&parser);
    pattern->step_count = pattern_end(&parser);
    pattern->sets = (struct pattern_set *)(void *)parser.sets.data;
    if (parser.status != WARREN_OK) {
        warren__pattern_free(host, pattern);
        return parser.status;
    }
    pattern_find_lookarounds(pattern);
    *out_pattern = pattern;
    return WARREN_OK;
}

void warren__pattern_free(const warren_host *host, struct pattern *pattern)
{
    if (pattern) {
        warren__free(host, pattern->steps);
        warren__free(host, pattern->sets);
        warren__free(host, pattern);
    }
}
