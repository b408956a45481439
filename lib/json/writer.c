/* Values to compact text. */
#include "json/json.h"

#include <math.h>
#include <stdio.h>

#include "base/base64.h"

static void json_append(struct json_writer *writer, const void *data, size_t size)
{
    uint8_t *at = warren__buffer_extend(writer->host, &writer->text, size);
    if (at) {
        warren__store_bytes(at, (warren_bytes){data, size});
    }
}

void warren__json_put_raw(struct json_writer *writer, const char *name, warren_bytes json)
{
    size_t name_size = name ? strlen(name) : 0;
    size_t size = writer->needs_comma + (name ? name_size + 3 : 0) + json.size;
    uint8_t *at = warren__buffer_extend(writer->host, &writer->text, size);
    if (!at) {
        return;
    }
    if (writer->needs_comma) {
        *at++ = ',';
    }
    if (name) {
        *at++ = '"';
        at = warren__store_bytes(at, (warren_bytes){name, name_size});
        *at++ = '"';
        *at++ = ':';
    }
    warren__store_bytes(at, json);
    writer->needs_comma = true;
}

void warren__json_begin_object(struct json_writer *writer, const char *name)
{
    warren__json_put_raw(writer, name, (warren_bytes)WARREN_TEXT_INIT("{"));
    writer->needs_comma = false;
}

void warren__json_end_object(struct json_writer *writer)
{
    json_append(writer, "}", 1);
    writer->needs_comma = true;
}

void warren__json_begin_array(struct json_writer *writer, const char *name)
{
    warren__json_put_raw(writer, name, (warren_bytes)WARREN_TEXT_INIT("["));
    writer->needs_comma = false;
}

void warren__json_end_array(struct json_writer *writer)
{
    json_append(writer, "]", 1);
    writer->needs_comma = true;
}

/* Writes a character that is not plain, and returns how many bytes it took. */
static size_t json_append_special(struct json_writer *writer, const uint8_t *at, size_t left)
{
    static const char hex[] = "0123456789abcdef";
    size_t size = warren__utf8_character(at, left);
    if (size > 1) {
        json_append(writer, at, size);
        return size;
    }
    if (size == 0) {
        json_append(writer, "\xef\xbf\xbd", 3);
    } else if (*at >= ' ' || *at == '\n') {
        json_append(writer, (uint8_t[]){'\\', *at == '\n' ? 'n' : *at}, 2);
    } else {
        json_append(writer, (char[]){'\\', 'u', '0', '0', hex[*at >> 4], hex[*at & 15]}, 6);
    }
    return 1;
}

void warren__json_put_bytes(struct json_writer *writer, const char *name, warren_bytes string)
{
    const uint8_t *data = string.data;
    warren__json_put_raw(writer, name, (warren_bytes)WARREN_TEXT_INIT("\""));
    for (size_t done = 0; done < string.size;) {
        size_t start = done;
        while (done < string.size && warren__json_is_plain(data[done])) {
            done++;
        }
        json_append(writer, data + start, done - start);
        if (done < string.size) {
            done += json_append_special(writer, data + done, string.size - done);
        }
    }
    json_append(writer, "\"", 1);
}

void warren__json_put_name(struct json_writer *writer, warren_bytes name)
{
    warren__json_put_bytes(writer, NULL, name);
    json_append(writer, ":", 1);
    writer->needs_comma = false;
}

void warren__json_put_string(struct json_writer *writer, const char *name, const char *string)
{
    if (string) {
        warren__json_put_bytes(writer, name, (warren_bytes){string, strlen(string)});
    } else {
        warren__json_put_raw(writer, name, (warren_bytes)WARREN_TEXT_INIT("null"));
    }
}

void warren__json_put_base64(struct json_writer *writer, const char *name, warren_bytes bytes)
{
    warren__json_put_raw(writer, name, warren_text("\""));
    char *text =
        warren__buffer_extend(writer->host, &writer->text, BASE64_ENCODED_SIZE(bytes.size) + 1);
    if (text) {
        text[warren__base64_encode(bytes, text)] = '"';
    }
}

static void json_put_whole(struct json_writer *writer, const char *name, uint64_t size,
                           bool negative)
{
    char digits[24];
    char *at = digits + sizeof digits;
    do {
        *--at = (char)('0' + size % 10);
        size /= 10;
    } while (size > 0);
    if (negative) {
        *--at = '-';
    }
    warren__json_put_raw(writer, name, (warren_bytes){at, (size_t)(digits + sizeof digits - at)});
}

void warren__json_put_integer(struct json_writer *writer, const char *name, int64_t integer)
{
    json_put_whole(writer, name, integer < 0 ? 0 - (uint64_t)integer : (uint64_t)integer,
                   integer < 0);
}

void warren__json_put_count(struct json_writer *writer, const char *name, uint64_t count)
{
    json_put_whole(writer, name, count, false);
}

void warren__json_put_bool(struct json_writer *writer, const char *name, bool boolean)
{
    warren__json_put_raw(writer, name, (warren_bytes){boolean ? "true" : "false", boolean ? 4 : 5});
}

/* Puts "." where printf put the locale's decimal point, and ".0" after a whole number. */
static struct json json_format_real(double real, int precision, char text[48])
{
    char printed[40];
    (void)snprintf(printed, sizeof printed, "%.*g", precision, real);
    size_t whole = strspn(printed, "-0123456789");
    const char *rest = printed + whole + strcspn(printed + whole, "e0123456789");
    int size = snprintf(text, 48, "%.*s%s%s", (int)whole, printed, *rest == 'e' ? "" : ".",
                        *rest ? rest : "0");
    return (struct json){.type = JSON_NUMBER, .text = text, .size = (uint32_t)size};
}

void warren__json_put_real(struct json_writer *writer, const char *name, double real)
{
    if (!isfinite(real)) {
        warren__json_put_string(writer, name, NULL);
        return;
    }
    char text[48];
    double read_back = 0;
    struct json number = json_format_real(real, 15, text);
    if (!warren__json_as_real(&number, &read_back) || read_back != real) {
        number = json_format_real(real, 17, text);
    }
    warren__json_put_raw(writer, name, (warren_bytes){number.text, number.size});
}

/* NOLINTNEXTLINE(misc-no-recursion): the reader bounds the depth. */
void warren__json_put_value(struct json_writer *writer, const char *name, const struct json *value)
{
    if (value->type == JSON_STRING) {
        warren__json_put_bytes(writer, name, warren__json_bytes(value));
    } else if (value->type == JSON_ARRAY) {
        warren__json_begin_array(writer, name);
        JSON_EACH (member, value) {
            warren__json_put_value(writer, NULL, member);
        }
        warren__json_end_array(writer);
    } else if (value->type == JSON_OBJECT) {
        warren__json_begin_object(writer, name);
        JSON_EACH (member, value) {
            warren__json_put_name(writer, warren__json_name(member));
            warren__json_put_value(writer, NULL, member);
        }
        warren__json_end_object(writer);
    } else {
        warren__json_put_raw(writer, name, (warren_bytes){value->text, value->size});
    }
}
