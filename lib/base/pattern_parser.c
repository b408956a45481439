/* The small parts of a pattern's source: numbers, escapes and classes. */
#include "base/pattern_parser.h"

#include "base/bytes.h"
#include "base/digits.h"

/* ---- Reading ------------------------------------------------------------------------------- */

void warren__pattern_fail(struct pattern_parser *parser, warren_status status, const char *cause)
{
    if (parser->status == WARREN_OK) {
        parser->status = FAIL(parser->error, status, "pattern '%.*s' has %s, at offset %zu",
                              BYTES_FORMAT(parser->source), cause, parser->at);
    }
    parser->at = parser->source.size;
}

unsigned warren__pattern_peek(const struct pattern_parser *parser, size_t ahead)
{
    const uint8_t *source = parser->source.data;
    return parser->at + ahead < parser->source.size ? source[parser->at + ahead] : PATTERN_NO_BYTE;
}

unsigned warren__pattern_take(struct pattern_parser *parser)
{
    unsigned byte = warren__pattern_peek(parser, 0);
    parser->at += byte != PATTERN_NO_BYTE;
    return byte;
}

bool warren__pattern_accept(struct pattern_parser *parser, const char *text)
{
    size_t size = 0;
    for (; text[size]; size++) {
        if (warren__pattern_peek(parser, size) != (uint8_t)text[size]) {
            return false;
        }
    }
    parser->at += size;
    return true;
}

int warren__pattern_index(const char *list, unsigned byte)
{
    const char *found = byte && byte != PATTERN_NO_BYTE ? strchr(list, (int)byte) : NULL;
    return found ? (int)(found - list) : -1;
}

bool warren__pattern_number(struct pattern_parser *parser, unsigned base, size_t most,
                            unsigned *out_number)
{
    size_t start = parser->at;
    *out_number = 0;
    for (; parser->at - start < most; parser->at++) {
        unsigned digit = (unsigned)warren__hex_digit((int)warren__pattern_peek(parser, 0));
        if (digit >= base) {
            break;
        }
        *out_number = MIN_OF(*out_number * base + digit, PATTERN_UNBOUNDED - 1U);
    }
    return parser->at > start;
}

void warren__pattern_skip_marks(struct pattern_parser *parser, bool in_class)
{
    for (;;) {
        if (warren__pattern_accept(parser, "\\E")) {
            parser->quoting = false;
        } else if (!parser->quoting && warren__pattern_accept(parser, "\\Q")) {
            parser->quoting = true;
        } else if (!parser->quoting && !in_class && warren__pattern_accept(parser, "(?#")) {
            while (!warren__pattern_accept(parser, ")") && parser->status == WARREN_OK) {
                if (warren__pattern_take(parser) == PATTERN_NO_BYTE) {
                    warren__pattern_fail(parser, WARREN_ERR_INVALID,
                                         "a comment that is never closed");
                }
            }
        } else {
            return;
        }
    }
}

/* ---- Sets ---------------------------------------------------------------------------------- */

void warren__pattern_add_range(const struct pattern_parser *parser, struct pattern_set *set,
                               unsigned low, unsigned high)
{
    for (unsigned byte = low; byte <= high; byte++) {
        set->bits[byte / 8] |= (uint8_t)(1U << byte % 8);
        if (parser->flags & PATTERN_IGNORE_CASE && warren__is_ascii_letter(byte)) {
            set->bits[(byte ^ 0x20) / 8] |= (uint8_t)(1U << byte % 8);
        }
    }
}

static void pattern_add_set(struct pattern_set *set, const struct pattern_set *more, bool negated)
{
    for (size_t i = 0; i < sizeof set->bits; i++) {
        set->bits[i] |= (uint8_t)(negated ? ~more->bits[i] : more->bits[i]);
    }
}

/* The first three are \d, \w and \s. `ranges` holds the two ends of each. */
static const struct {
    char name[9];
    char ranges[9];
    uint8_t size;
} pattern_named_sets[] = {
    {"digit:]", "09", 2},       {"word:]", "09AZaz__", 8}, {"space:]", "\t\r  ", 4},
    {"alnum:]", "09AZaz", 6},   {"alpha:]", "AZaz", 4},    {"ascii:]", "\0\177", 2},
    {"blank:]", "\t\t  ", 4},   {"graph:]", "!~", 2},      {"cntrl:]", "\0\37\177\177", 4},
    {"lower:]", "az", 2},       {"print:]", " ~", 2},      {"upper:]", "AZ", 2},
    {"punct:]", "!/:@[`{~", 8}, {"xdigit:]", "09AFaf", 6},
};

static void pattern_add_named(const struct pattern_parser *parser, struct pattern_set *set,
                              size_t index, bool negated)
{
    struct pattern_set named = {0};
    const char *ranges = pattern_named_sets[index].ranges;
    for (size_t i = 0; i < pattern_named_sets[index].size; i += 2) {
        warren__pattern_add_range(parser, &named, (uint8_t)ranges[i], (uint8_t)ranges[i + 1]);
    }
    pattern_add_set(set, &named, negated);
}

static unsigned pattern_hex_escape(struct pattern_parser *parser)
{
    unsigned byte;
    bool braced = warren__pattern_accept(parser, "{");
    bool has_digits = warren__pattern_number(parser, 16, braced ? SIZE_MAX : 2, &byte);
    if (!has_digits || byte > 255 || (braced && !warren__pattern_accept(parser, "}"))) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID,
                             "a \\x that is not followed by one byte in hex");
        return 0;
    }
    return byte;
}

unsigned warren__pattern_escape(struct pattern_parser *parser, struct pattern_set *set)
{
    unsigned byte = warren__pattern_take(parser);
    int named = warren__pattern_index("dwsDWS", byte);
    int control = warren__pattern_index("abefnrt", byte);
    if (named >= 0) {
        pattern_add_named(parser, set, (size_t)named % 3, named >= 3);
        return PATTERN_NO_BYTE;
    }
    if (control >= 0) {
        return (uint8_t)("\a\b\033\f\n\r\t"[control]);
    }
    if (byte == 'x') {
        return pattern_hex_escape(parser);
    }
    if (byte == '0') {
        warren__pattern_number(parser, 8, 2, &byte);
    } else if (byte == PATTERN_NO_BYTE) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a backslash with nothing after it");
    } else if (warren__is_ascii_digit(byte) || byte == 'g' || byte == 'k') {
        warren__pattern_fail(parser, WARREN_ERR_UNSUPPORTED,
                             "a back-reference, which is not supported");
    } else if (byte == 'p' || byte == 'P') {
        warren__pattern_fail(parser, WARREN_ERR_UNSUPPORTED,
                             "a Unicode property, which is not supported");
    } else if (warren__is_ascii_letter(byte)) {
        warren__pattern_fail(parser, WARREN_ERR_UNSUPPORTED,
                             "an escaped letter that is not supported");
    }
    return byte;
}

/* Whether a name such as ":alpha:]" is next. */
static bool pattern_at_set_name(const struct pattern_parser *parser)
{
    size_t size = warren__pattern_peek(parser, 1) == '^' ? 2 : 1;
    while (warren__is_ascii_letter(warren__pattern_peek(parser, size))) {
        size++;
    }
    return warren__pattern_peek(parser, 0) == ':' && warren__pattern_peek(parser, size) == ':' &&
           warren__pattern_peek(parser, size + 1) == ']';
}

/* One member of a class, returned as by warren__pattern_escape. */
static unsigned pattern_class_member(struct pattern_parser *parser, struct pattern_set *set)
{
    unsigned byte = warren__pattern_take(parser);
    if (byte == PATTERN_NO_BYTE) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a [ that is never closed");
    } else if (byte == '\\' && !parser->quoting) {
        byte = warren__pattern_escape(parser, set);
    } else if (byte == '[' && !parser->quoting && pattern_at_set_name(parser)) {
        parser->at++;
        bool negated = warren__pattern_accept(parser, "^");
        for (size_t i = 0; i < COUNT_OF(pattern_named_sets); i++) {
            if (warren__pattern_accept(parser, pattern_named_sets[i].name)) {
                pattern_add_named(parser, set, i, negated);
                return PATTERN_NO_BYTE;
            }
        }
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "an unknown class name");
    }
    return byte;
}

/* A member or a range. A hyphen beside a set, as in [\w-.], stands for itself. */
static void pattern_class_item(struct pattern_parser *parser, struct pattern_set *set)
{
    unsigned low = pattern_class_member(parser, set);
    unsigned high = low;
    warren__pattern_skip_marks(parser, true);
    if (low == PATTERN_NO_BYTE) {
        return;
    }
    if (!parser->quoting && warren__pattern_peek(parser, 1) != ']' &&
        warren__pattern_accept(parser, "-")) {
        warren__pattern_skip_marks(parser, true);
        high = pattern_class_member(parser, set);
        warren__pattern_skip_marks(parser, true);
    }
    if (high == PATTERN_NO_BYTE) {
        warren__pattern_add_range(parser, set, '-', '-');
        high = low;
    } else if (high < low) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID, "a range whose ends are out of order");
    }
    warren__pattern_add_range(parser, set, low, high);
}

struct pattern_set warren__pattern_class(struct pattern_parser *parser)
{
    struct pattern_set members = {0};
    struct pattern_set set = {0};
    if (pattern_at_set_name(parser)) {
        warren__pattern_fail(parser, WARREN_ERR_INVALID,
                             "a class name outside a class; write [[:name:]]");
    }
    bool negated = warren__pattern_accept(parser, "^");
    warren__pattern_skip_marks(parser, true);
    do {
        pattern_class_item(parser, &members);
    } while (parser->status == WARREN_OK &&
             (parser->quoting || !warren__pattern_accept(parser, "]")));
    pattern_add_set(&set, &members, negated);
    return set;
}
