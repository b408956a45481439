/* Making, comparing and describing the values of field tables. */
#include "message/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

warren_field warren_field_string(const char *name, const char *string)
{
    return warren_field_bytes(name, warren_text(string));
}

warren_field warren_field_bytes(const char *name, warren_bytes string)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_STRING, .bytes = string}};
}

warren_field warren_field_integer(const char *name, int64_t integer)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_INT64, .integer = integer}};
}

warren_field warren_field_real(const char *name, double real)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_DOUBLE, .real = real}};
}

warren_field warren_field_bool(const char *name, bool boolean)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_BOOL, .boolean = boolean}};
}

warren_field warren_field_table(const char *name, warren_table table)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_TABLE, .table = table}};
}

warren_field warren_field_array(const char *name, warren_array array)
{
    return (warren_field){warren_text(name), {.type = WARREN_TYPE_ARRAY, .array = array}};
}

/* The one type that stands for all those that compare with each other. */
static warren_type value_family(warren_type type)
{
    switch (type) {
    case WARREN_TYPE_INT8:
    case WARREN_TYPE_UINT8:
    case WARREN_TYPE_INT16:
    case WARREN_TYPE_UINT16:
    case WARREN_TYPE_INT32:
    case WARREN_TYPE_UINT32:
        return WARREN_TYPE_INT64;
    case WARREN_TYPE_FLOAT:
        return WARREN_TYPE_DOUBLE;
    default:
        return type;
    }
}

bool warren_value_is_integer(const warren_value *value)
{
    return value_family(value->type) == WARREN_TYPE_INT64;
}

/* Both zeros are one number, and so are all NaNs, so that every value equals itself. */
static uint64_t value_real_word(double real)
{
    if (isnan(real)) {
        return UINT64_MAX;
    }
    uint64_t bits = 0;
    memcpy(&bits, &real, sizeof bits);
    return bits << 1 ? bits : 0;
}

/* A word that tells apart the values of one family of fixed size. */
static uint64_t value_word(const warren_value *value)
{
    switch (value_family(value->type)) {
    case WARREN_TYPE_BOOL:
        return value->boolean;
    case WARREN_TYPE_INT64:
        return (uint64_t)value->integer;
    case WARREN_TYPE_DOUBLE:
        return value_real_word(value->real);
    case WARREN_TYPE_DECIMAL:
        return (uint64_t)value->decimal.scale << 32 | value->decimal.digits;
    case WARREN_TYPE_TIMESTAMP:
        return value->timestamp;
    default:
        return 0;
    }
}

/* Inside an array or a table, RabbitMQ tells integers of different widths apart. */
static bool value_members_equal(const warren_value *a, const warren_value *b)
{
    return a->type == b->type && warren__value_equal(a, b);
}

static bool value_arrays_equal(warren_array a, warren_array b)
{
    warren_value left;
    warren_value right;
    while (warren_array_next(&a, &left)) {
        if (!warren_array_next(&b, &right) || !value_members_equal(&left, &right)) {
            return false;
        }
    }
    return !warren_array_next(&b, &right);
}

static bool value_tables_equal(warren_table a, warren_table b)
{
    warren_field left;
    warren_field right;
    while (warren_table_next(&a, &left)) {
        if (!warren_table_next(&b, &right) || !warren__bytes_equal(left.name, right.name) ||
            !value_members_equal(&left.value, &right.value)) {
            return false;
        }
    }
    return !warren_table_next(&b, &right);
}

bool warren__value_equal(const warren_value *a, const warren_value *b)
{
    if (value_family(a->type) != value_family(b->type)) {
        return false;
    }
    switch (a->type) {
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        return warren__bytes_equal(a->bytes, b->bytes);
    case WARREN_TYPE_ARRAY:
        return value_arrays_equal(a->array, b->array);
    case WARREN_TYPE_TABLE:
        return value_tables_equal(a->table, b->table);
    default:
        return value_word(a) == value_word(b);
    }
}

uint64_t warren__value_hash(const warren_value *value, uint64_t seed)
{
    uint64_t hash = seed + value_family(value->type);
    warren_field item;
    switch (value->type) {
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        return warren__hash(value->bytes, hash);
    case WARREN_TYPE_ARRAY:
        for (warren_array rest = value->array; warren_array_next(&rest, &item.value);) {
            hash = warren__value_hash(&item.value, hash);
        }
        return warren__mix(hash);
    case WARREN_TYPE_TABLE:
        for (warren_table rest = value->table; warren_table_next(&rest, &item);) {
            hash = warren__value_hash(&item.value, warren__hash(item.name, hash));
        }
        return warren__mix(hash);
    default:
        return warren__mix(warren__mix(hash) ^ value_word(value));
    }
}

int warren__name_compare(warren_bytes a, warren_bytes b)
{
    size_t common = MIN_OF(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static const char *value_description(const warren_value *value)
{
    switch (value->type) {
    case WARREN_TYPE_VOID:
        return "void";
    case WARREN_TYPE_BOOL:
        return value->boolean ? "true" : "false";
    case WARREN_TYPE_DECIMAL:
        return "a decimal";
    case WARREN_TYPE_TIMESTAMP:
        return "a timestamp";
    case WARREN_TYPE_BYTES:
        return "a byte array";
    case WARREN_TYPE_ARRAY:
        return "an array";
    case WARREN_TYPE_TABLE:
        return "a table";
    default:
        return "a value of an unknown type";
    }
}

struct value_text warren__value_text(const warren_value *value)
{
    const size_t shown_max = 80;
    struct value_text words;
    switch (value_family(value->type)) {
    case WARREN_TYPE_INT64:
        (void)snprintf(words.text, sizeof words.text, "%" PRId64, value->integer);
        break;
    case WARREN_TYPE_DOUBLE:
        (void)snprintf(words.text, sizeof words.text, "the real number %g", value->real);
        break;
    case WARREN_TYPE_STRING: {
        warren_bytes shown = {value->bytes.data, MIN_OF(value->bytes.size, shown_max)};
        (void)snprintf(words.text, sizeof words.text, "'%.*s%s'", BYTES_FORMAT(shown),
                       shown.size < value->bytes.size ? "..." : "");
        break;
    }
    default:
        (void)snprintf(words.text, sizeof words.text, "%s", value_description(value));
    }
    return words;
}
