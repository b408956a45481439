/*
 * JSON as RFC 8259 has it: a strict reader that builds a tree, and a writer that streams into a
 * buffer. Both take time in proportion to the text, and neither depends on the locale.
 */
#ifndef WARREN_JSON_JSON_H
#define WARREN_JSON_JSON_H

#include "base/buffer.h"
#include "base/bytes.h"
#include "base/digits.h"

/* ---- Reading ------------------------------------------------------------------------------- */

enum {
    JSON_DEPTH_MAX = 80,
    JSON_VALUES_MAX = 8 << 20
};

enum json_type {
    JSON_NULL,
    JSON_FALSE,
    JSON_TRUE,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
};

/* Values lie in one array in the order of the text, so a container's contents follow it. */
struct json {
    const char *name; /* For a member of an object; terminated. */
    const char *text; /* A decoded string, or a number or literal as written; terminated. */
    uint32_t name_size;
    uint32_t size; /* Of `text`, which may hold zero bytes; or a container's own members. */
    uint32_t span; /* This value and all within it. */
    unsigned line : 28;
    unsigned type : 4;
};

/* All zero is empty. It does not borrow the text that it was read from. */
struct json_document {
    const struct json *root;
    struct buffer values;
    char *strings;
};

/*
 * Reads one value, after an optional byte-order mark. A failure leaves the document empty, and its
 * sentence starts "line L, column C: ". Errors: WARREN_ERR_INVALID, _TOO_LARGE, _NO_MEMORY.
 */
warren_status warren__json_read(const warren_host *host, warren_bytes text,
                                struct json_document *out_document, warren_error *error);
void warren__json_free(const warren_host *host, struct json_document *document);

/* The functions below take NULL for a value that is absent, so that look-ups can be chained. */

static inline bool warren__json_is(const struct json *value, enum json_type type)
{
    return value && value->type == (unsigned)type;
}

/* The member after `previous`, or the first if that is NULL. Only containers have members. */
static inline const struct json *warren__json_after(const struct json *container,
                                                    const struct json *previous)
{
    if (!container) {
        return NULL;
    }
    const struct json *next = previous ? previous + previous->span : container + 1;
    return next < container + container->span ? next : NULL;
}

#define JSON_EACH(member, container)                                                               \
    for (const struct json *member = warren__json_after(container, NULL); (member) != NULL;        \
         (member) = warren__json_after(container, member))

/* The last member called `name`, or NULL. */
const struct json *warren__json_member(const struct json *object, const char *name);

/* A string's bytes, or {NULL, 0} for anything else. */
static inline warren_bytes warren__json_bytes(const struct json *value)
{
    return warren__json_is(value, JSON_STRING) ? (warren_bytes){value->text, value->size}
                                               : (warren_bytes){NULL, 0};
}

static inline warren_bytes warren__json_name(const struct json *member)
{
    return (warren_bytes){member->name, member->name_size};
}

/* A whole number that fits, written as a number or, as many programs send it, as a string. */
bool warren__json_as_integer(const struct json *value, int64_t *out_integer);

/* A number that a double can hold. */
bool warren__json_as_real(const struct json *value, double *out_real);

/* ---- Writing ------------------------------------------------------------------------------- */

/*
 * Start with `{.host = host}`, write, check `text.failed` once, and free `text`.
 *
 * Each call takes the member's `name`, which is written as it is and so must need no escaping. It
 * is NULL in an array, at the top, and after warren__json_put_name.
 */
struct json_writer {
    const warren_host *host;
    struct buffer text;
    bool needs_comma;
};

void warren__json_begin_object(struct json_writer *writer, const char *name);
void warren__json_end_object(struct json_writer *writer);
void warren__json_begin_array(struct json_writer *writer, const char *name);
void warren__json_end_array(struct json_writer *writer);

/* A member's name that may hold any byte. */
void warren__json_put_name(struct json_writer *writer, warren_bytes name);

/* Each byte that is not part of valid UTF-8 becomes U+FFFD. */
void warren__json_put_bytes(struct json_writer *writer, const char *name, warren_bytes string);

/* The same for a C string. NULL gives null. */
void warren__json_put_string(struct json_writer *writer, const char *name, const char *string);

void warren__json_put_base64(struct json_writer *writer, const char *name, warren_bytes bytes);

void warren__json_put_integer(struct json_writer *writer, const char *name, int64_t integer);
void warren__json_put_count(struct json_writer *writer, const char *name, uint64_t count);
void warren__json_put_bool(struct json_writer *writer, const char *name, bool boolean);

/* It reads back as the same double, and never as an integer. What is not finite gives null. */
void warren__json_put_real(struct json_writer *writer, const char *name, double real);

/* Text that is JSON already. */
void warren__json_put_raw(struct json_writer *writer, const char *name, warren_bytes json);

/* A value that was read, with all within it. */
void warren__json_put_value(struct json_writer *writer, const char *name, const struct json *value);

/* ---- UTF-8 --------------------------------------------------------------------------------- */

/* Whether a byte is ASCII that stands for itself in a string. */
static inline bool warren__json_is_plain(uint8_t byte)
{
    return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\';
}

/* The size of the valid character that starts the `left` > 0 bytes at `at`, or 0. */
size_t warren__utf8_character(const uint8_t *at, size_t left);
bool warren__utf8_is_valid(warren_bytes bytes);

#endif
