/*
 * Text to values, in one pass and without recursion.
 *
 * Decoded strings go into one block as large as the text. They always fit: a decoded string is
 * shorter than its spelling, and a number's terminator takes the place of what follows it.
 */
#include "json/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    JSON_TEXT_MAX = (1 << 28) - 2, /* So that every line's number fits a value. */
    JSON_REAL_DIGITS = 800         /* More than can affect a double. */
};

struct json_reader {
    const warren_host *host;
    const uint8_t *at;
    const uint8_t *end;
    const uint8_t *line_start;
    uint32_t line;
    char *free_space;
    struct buffer values;
    uint32_t count;
    uint32_t open[JSON_DEPTH_MAX]; /* The containers that have not ended. */
    size_t depth;
    warren_error *error;
    warren_status status;
};

static bool json_fail(struct json_reader *reader, warren_status status, const char *cause)
{
    size_t column = 1;
    for (const uint8_t *at = reader->line_start; at < reader->at; at++) {
        column += (*at & 0xc0) != 0x80;
    }
    reader->status = FAIL(reader->error, status, "line %lu, column %zu: %s",
                          (unsigned long)reader->line, column, cause);
    return false;
}

static int json_peek(const struct json_reader *reader)
{
    return reader->at < reader->end ? *reader->at : EOF;
}

static bool json_take(struct json_reader *reader, const char *word)
{
    warren_bytes rest = {reader->at, (size_t)(reader->end - reader->at)};
    bool found = warren__bytes_start_with(rest, word);
    reader->at += found ? strlen(word) : 0;
    return found;
}

static bool json_expected(struct json_reader *reader, const char *wanted)
{
    char cause[128];
    int found = json_peek(reader);
    size_t size =
        found == EOF ? 0 : warren__utf8_character(reader->at, (size_t)(reader->end - reader->at));
    if (found == EOF) {
        (void)snprintf(cause, sizeof cause, "expected %s, but the text ends", wanted);
    } else if (found == '/' || found == '#') {
        (void)snprintf(cause, sizeof cause, "expected %s; JSON has no comments", wanted);
    } else if (found < ' ' || size == 0) {
        (void)snprintf(cause, sizeof cause, "expected %s, but found the byte 0x%02x", wanted,
                       (unsigned)found);
    } else {
        (void)snprintf(cause, sizeof cause, "expected %s, but found '%.*s'%s", wanted, (int)size,
                       (const char *)reader->at, size > 1 ? ", which is not ASCII" : "");
    }
    return json_fail(reader, WARREN_ERR_INVALID, cause);
}

static void json_skip_space(struct json_reader *reader)
{
    while (reader->at < reader->end) {
        uint8_t byte = *reader->at;
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t') {
            return;
        }
        reader->at++;
        if (byte == '\n' || (byte == '\r' && json_peek(reader) != '\n')) {
            reader->line++;
            reader->line_start = reader->at;
        }
    }
}

/* ---- Strings ------------------------------------------------------------------------------- */

static bool json_read_unit(struct json_reader *reader, uint32_t *out_unit)
{
    *out_unit = 0;
    for (int i = 0; i < 4; i++, reader->at++) {
        int digit = warren__hex_digit(json_peek(reader));
        if (digit < 0) {
            return json_expected(reader, "four hexadecimal digits after \\u");
        }
        *out_unit = *out_unit << 4 | (uint32_t)digit;
    }
    return true;
}

static void json_store_character(struct json_reader *reader, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *reader->free_space++ = (char)(leads[more] | code >> 6 * more);
    while (more-- > 0) {
        *reader->free_space++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
}

static bool json_read_escape(struct json_reader *reader)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = json_peek(reader) > 0 ? strchr(letters, json_peek(reader)) : NULL;
    if (letter) {
        reader->at++;
        *reader->free_space++ = meanings[letter - letters];
        return true;
    }
    if (!json_take(reader, "u")) {
        return json_expected(reader, "an escape (a backslash itself is written \\\\)");
    }
    uint32_t code;
    uint32_t low = 0;
    if (!json_read_unit(reader, &code)) {
        return false;
    }
    if (code >= 0xd800 && code <= 0xdfff) {
        if (json_take(reader, "\\u") && !json_read_unit(reader, &low)) {
            return false;
        }
        if (code > 0xdbff || low < 0xdc00 || low > 0xdfff) {
            return json_fail(reader, WARREN_ERR_INVALID, "half of a surrogate pair");
        }
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
    }
    json_store_character(reader, code);
    return true;
}

static void json_copy_plain(struct json_reader *reader)
{
    const uint8_t *at = reader->at;
    const uint8_t *end = reader->end;
    char *to = reader->free_space;
    while (at < end && warren__json_is_plain(*at)) {
        *to++ = (char)*at++;
    }
    reader->at = at;
    reader->free_space = to;
}

static bool json_copy_character(struct json_reader *reader)
{
    size_t size = warren__utf8_character(reader->at, (size_t)(reader->end - reader->at));
    if (size == 0) {
        return json_fail(reader, WARREN_ERR_INVALID, "the text is not UTF-8");
    }
    memcpy(reader->free_space, reader->at, size);
    reader->free_space += size;
    reader->at += size;
    return true;
}

static bool json_read_string(struct json_reader *reader, const char **out_text, uint32_t *out_size)
{
    *out_text = reader->free_space;
    reader->at++;
    for (json_copy_plain(reader); !json_take(reader, "\""); json_copy_plain(reader)) {
        if (json_peek(reader) < ' ') {
            return json_expected(reader, "a closing quote");
        }
        if (!(json_take(reader, "\\") ? json_read_escape(reader) : json_copy_character(reader))) {
            return false;
        }
    }
    *out_size = (uint32_t)(reader->free_space - *out_text);
    *reader->free_space++ = '\0';
    return true;
}

/* ---- Values -------------------------------------------------------------------------------- */

static bool json_skip_digits(struct json_reader *reader)
{
    const uint8_t *start = reader->at;
    while (json_peek(reader) >= '0' && json_peek(reader) <= '9') {
        reader->at++;
    }
    return reader->at > start || json_expected(reader, "a digit");
}

static bool json_skip_number(struct json_reader *reader)
{
    json_take(reader, "-");
    if (!json_take(reader, "0") && !json_skip_digits(reader)) {
        return false;
    }
    if (json_take(reader, ".") && !json_skip_digits(reader)) {
        return false;
    }
    if (!json_take(reader, "e") && !json_take(reader, "E")) {
        return true;
    }
    if (!json_take(reader, "+")) {
        json_take(reader, "-");
    }
    return json_skip_digits(reader);
}

static bool json_read_word(struct json_reader *reader, struct json *value)
{
    const uint8_t *start = reader->at;
    int first = json_peek(reader);
    if (first == '-' || (first >= '0' && first <= '9')) {
        value->type = JSON_NUMBER;
        if (!json_skip_number(reader)) {
            return false;
        }
    } else if (json_take(reader, "true")) {
        value->type = JSON_TRUE;
    } else if (json_take(reader, "false")) {
        value->type = JSON_FALSE;
    } else if (!json_take(reader, "null")) {
        return json_expected(reader, "a value");
    }
    value->text = reader->free_space;
    value->size = (uint32_t)(reader->at - start);
    memcpy(reader->free_space, start, value->size);
    reader->free_space += value->size;
    *reader->free_space++ = '\0';
    return true;
}

static struct json *json_innermost(const struct json_reader *reader)
{
    return (struct json *)(void *)reader->values.data + reader->open[reader->depth - 1];
}

static bool json_read_name(struct json_reader *reader, struct json *value)
{
    if (json_peek(reader) != '"') {
        return json_expected(reader, "a name in double quotes");
    }
    if (!json_read_string(reader, &value->name, &value->name_size)) {
        return false;
    }
    json_skip_space(reader);
    if (!json_take(reader, ":")) {
        return json_expected(reader, "':'");
    }
    json_skip_space(reader);
    return true;
}

/* Reads a scalar, or the bracket that opens a container. */
static bool json_read_value(struct json_reader *reader)
{
    if (reader->count == JSON_VALUES_MAX) {
        return json_fail(reader, WARREN_ERR_TOO_LARGE, "more than 8 million values");
    }
    struct json *value = warren__buffer_extend(reader->host, &reader->values, sizeof *value);
    if (!value) {
        return json_fail(reader, WARREN_ERR_NO_MEMORY, "out of memory");
    }
    *value = (struct json){.span = 1, .line = reader->line & 0xfffffffU, .type = JSON_NULL};
    reader->count++;
    if (reader->depth > 0) {
        json_innermost(reader)->size++;
        if (json_innermost(reader)->type == JSON_OBJECT && !json_read_name(reader, value)) {
            return false;
        }
    }
    int first = json_peek(reader);
    if (first == '"') {
        value->type = JSON_STRING;
        return json_read_string(reader, &value->text, &value->size);
    }
    if (first != '[' && first != '{') {
        return json_read_word(reader, value);
    }
    if (reader->depth == JSON_DEPTH_MAX) {
        return json_fail(reader, WARREN_ERR_TOO_LARGE, "nested more than 80 deep");
    }
    value->type = first == '[' ? JSON_ARRAY : JSON_OBJECT;
    reader->open[reader->depth++] = reader->count - 1;
    reader->at++;
    return true;
}

/* Passes closing brackets and a comma, up to the next value or the end of the outermost. */
static bool json_find_next(struct json_reader *reader)
{
    for (json_skip_space(reader); reader->depth > 0; json_skip_space(reader)) {
        struct json *container = json_innermost(reader);
        bool is_array = container->type == JSON_ARRAY;
        int closer = is_array ? ']' : '}';
        if (json_peek(reader) == closer) {
            reader->at++;
            container->span = reader->count - reader->open[--reader->depth];
            continue;
        }
        if (container->size > 0 && !json_take(reader, ",")) {
            return json_expected(reader, is_array ? "',' or ']'" : "',' or '}'");
        }
        json_skip_space(reader);
        return json_peek(reader) != closer ||
               json_fail(reader, WARREN_ERR_INVALID, "a comma after the last member");
    }
    return reader->at == reader->end || json_expected(reader, "nothing more");
}

static bool json_read_all(struct json_reader *reader)
{
    if (json_take(reader, "\xff\xfe") || json_take(reader, "\xfe\xff")) {
        reader->line_start = reader->at;
        return json_fail(reader, WARREN_ERR_INVALID, "the text is UTF-16; save it as UTF-8");
    }
    json_take(reader, "\xef\xbb\xbf");
    reader->line_start = reader->at;
    json_skip_space(reader);
    do {
        if (!json_read_value(reader) || !json_find_next(reader)) {
            return false;
        }
    } while (reader->depth > 0);
    return true;
}

warren_status warren__json_read(const warren_host *host, warren_bytes text,
                                struct json_document *out_document, warren_error *error)
{
    *out_document = (struct json_document){0};
    if (text.size > JSON_TEXT_MAX) {
        return FAIL(error, WARREN_ERR_TOO_LARGE, "line 1, column 1: the text is over 256 MiB");
    }
    char *strings = warren__allocate(host, text.size + 1);
    if (!strings) {
        return FAIL_NO_MEMORY(error);
    }
    const uint8_t *start = text.size ? text.data : (const uint8_t *)"";
    struct json_reader reader = {.host = host,
                                 .at = start,
                                 .end = start + text.size,
                                 .line = 1,
                                 .free_space = strings,
                                 .error = error};
    bool complete = json_read_all(&reader);
    *out_document = (struct json_document){(void *)reader.values.data, reader.values, strings};
    if (!complete) {
        warren__json_free(host, out_document);
    }
    return reader.status;
}

void warren__json_free(const warren_host *host, struct json_document *document)
{
    warren__buffer_free(host, &document->values);
    warren__free(host, document->strings);
    *document = (struct json_document){0};
}

/* ---- Looking at values --------------------------------------------------------------------- */

const struct json *warren__json_member(const struct json *object, const char *name)
{
    const struct json *found = NULL;
    warren_bytes wanted = {name, strlen(name)};
    if (warren__json_is(object, JSON_OBJECT)) {
        JSON_EACH (member, object) {
            found = warren__bytes_equal(warren__json_name(member), wanted) ? member : found;
        }
    }
    return found;
}

bool warren__json_as_integer(const struct json *value, int64_t *out_integer)
{
    if (!warren__json_is(value, JSON_NUMBER) && !warren__json_is(value, JSON_STRING)) {
        return false;
    }
    size_t sign = value->text[0] == '-';
    uint64_t size;
    if (!warren__decimal_read((warren_bytes){value->text + sign, value->size - sign}, &size) ||
        size > (uint64_t)INT64_MAX + sign) {
        return false;
    }
    *out_integer = sign && size ? -(int64_t)(size - 1) - 1 : (int64_t)size;
    return true;
}

/* strtod is given digits and an exponent only, as its decimal point depends on the locale. */
bool warren__json_as_real(const struct json *value, double *out_real)
{
    if (!warren__json_is(value, JSON_NUMBER) || value->size > JSON_REAL_DIGITS) {
        return false;
    }
    char digits[JSON_REAL_DIGITS + 16];
    size_t size = strcspn(value->text, "eE");
    long exponent = value->text[size] ? strtol(value->text + size + 1, NULL, 10) : 0;
    size_t whole = strcspn(value->text, ".eE");
    size_t fraction = whole < size ? size - whole - 1 : 0;
    (void)snprintf(digits, sizeof digits, "%.*s%.*se%ld", (int)whole, value->text, (int)fraction,
                   value->text + size - fraction,
                   MAX_OF(MIN_OF(exponent, 99999L), -99999L) - (long)fraction);
    *out_real = strtod(digits, NULL);
    return isfinite(*out_real);
}
