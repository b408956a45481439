/* Reading field tables, in either of their forms. */
#include "message/table_format.h"

_Static_assert(sizeof(float) == 4 && sizeof(double) == 8, "AMQP's reals are those of IEEE 754");

static uint64_t table_load_number(warren_bytes payload)
{
    const uint8_t *at = payload.data;
    uint64_t number = 0;
    for (size_t i = 0; i < payload.size; i++) {
        number = number << 8 | at[i];
    }
    return number;
}

static int64_t table_load_signed(warren_bytes payload)
{
    uint64_t number = table_load_number(payload);
    uint64_t sign = UINT64_C(1) << ((8 * payload.size - 1) & 63);
    return number & sign ? -(int64_t)(~number & (sign - 1)) - 1 : (int64_t)number;
}

static double table_load_real(warren_bytes payload)
{
    uint64_t bits = table_load_number(payload);
    if (payload.size == sizeof(float)) {
        uint32_t narrow_bits = (uint32_t)bits;
        float narrow = 0;
        memcpy(&narrow, &narrow_bits, sizeof narrow);
        return narrow;
    }
    double real = 0;
    memcpy(&real, &bits, sizeof real);
    return real;
}

static void table_decode_value(struct raw_value raw, warren_value *out)
{
    *out = (warren_value){.type = raw.tag == TAG_INT64_ALIAS ? WARREN_TYPE_INT64 : raw.tag,
                          .table = {0}};
    switch (out->type) {
    case WARREN_TYPE_VOID:
        break;
    case WARREN_TYPE_BOOL:
        out->boolean = table_load_number(raw.payload) != 0;
        break;
    case WARREN_TYPE_INT8:
    case WARREN_TYPE_INT16:
    case WARREN_TYPE_INT32:
    case WARREN_TYPE_INT64:
        out->integer = table_load_signed(raw.payload);
        break;
    case WARREN_TYPE_UINT8:
    case WARREN_TYPE_UINT16:
    case WARREN_TYPE_UINT32:
        out->integer = (int64_t)table_load_number(raw.payload);
        break;
    case WARREN_TYPE_FLOAT:
    case WARREN_TYPE_DOUBLE:
        out->real = table_load_real(raw.payload);
        break;
    case WARREN_TYPE_DECIMAL: {
        uint64_t both = table_load_number(raw.payload);
        out->decimal = (warren_decimal){(uint8_t)(both >> 32), (uint32_t)both};
        break;
    }
    case WARREN_TYPE_TIMESTAMP:
        out->timestamp = table_load_number(raw.payload);
        break;
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        out->bytes = raw.payload;
        break;
    case WARREN_TYPE_ARRAY:
        out->array = (warren_array){.encoded = raw.payload};
        break;
    case WARREN_TYPE_TABLE:
        out->table = warren__table_view(raw.payload);
        break;
    }
}

bool warren_table_next(warren_table *rest, warren_field *out_field)
{
    if (rest->fields) {
        if (rest->count == 0) {
            return false;
        }
        rest->count--;
        *out_field = *rest->fields++;
        return true;
    }
    warren_bytes left = rest->encoded;
    warren_bytes name;
    struct raw_value raw;
    if (!left.data || !warren__take_short(&left, &name) || !warren__take_value(&left, &raw)) {
        return false;
    }
    rest->encoded = left;
    out_field->name = name;
    table_decode_value(raw, &out_field->value);
    return true;
}

bool warren_array_next(warren_array *rest, warren_value *out_value)
{
    if (rest->values) {
        if (rest->count == 0) {
            return false;
        }
        rest->count--;
        *out_value = *rest->values++;
        return true;
    }
    warren_bytes left = rest->encoded;
    struct raw_value raw;
    if (!left.data || !warren__take_value(&left, &raw)) {
        return false;
    }
    rest->encoded = left;
    table_decode_value(raw, out_value);
    return true;
}

bool warren_table_find(warren_table table, const char *name, warren_value *out_value)
{
    warren_bytes wanted = warren_text(name);
    warren_field field;
    while (warren_table_next(&table, &field)) {
        if (warren__bytes_equal(field.name, wanted)) {
            if (out_value) {
                *out_value = field.value;
            }
            return true;
        }
    }
    return false;
}

warren_status warren__nest_check(struct raw_value nest, unsigned depth)
{
    if (depth > WARREN_TABLE_DEPTH_MAX) {
        return WARREN_ERR_TOO_LARGE;
    }
    for (warren_bytes rest = nest.payload; rest.size > 0;) {
        warren_bytes name;
        struct raw_value value;
        if ((nest.tag == WARREN_TYPE_TABLE && !warren__take_short(&rest, &name)) ||
            !warren__take_value(&rest, &value)) {
            return WARREN_ERR_INVALID;
        }
        if (warren__tag_nests(value.tag)) {
            warren_status status = warren__nest_check(value, depth + 1);
            if (status != WARREN_OK) {
                return status;
            }
        }
    }
    return WARREN_OK;
}

const char *warren__nest_problem(warren_status status)
{
    _Static_assert(WARREN_TABLE_DEPTH_MAX == 64, "the words below give the limit");
    return status == WARREN_ERR_TOO_LARGE ? "is nested more than 64 deep"
                                          : "is cut short or has a value of an unknown type";
}

warren_value warren__table_get(warren_table table, const char *name)
{
    warren_value found;
    if (!warren_table_find(table, name, &found)) {
        memset(&found, 0, sizeof found);
    }
    return found;
}
