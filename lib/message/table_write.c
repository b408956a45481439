/* Checking field tables and writing their AMQP form. */
#include "message/table_format.h"

#include "base/sort.h"

static void table_writer_fail(struct table_writer *writer, warren_status status,
                              const char *problem)
{
    if (writer->status == WARREN_OK) {
        writer->status = status;
        writer->problem = problem;
    }
}

/* Counts `size` more bytes, and gives their place unless the writer has no room for them. */
static inline uint8_t *writer_claim(struct table_writer *writer, size_t size)
{
    if (size > UINT32_MAX - writer->size) {
        table_writer_fail(writer, WARREN_ERR_TOO_LARGE, "does not fit in 4 GiB");
        return NULL;
    }
    writer->size += size;
    return writer->size <= writer->capacity ? writer->data + writer->size - size : NULL;
}

static void writer_put(struct table_writer *writer, warren_bytes bytes)
{
    if (!bytes.data && bytes.size > 0) {
        table_writer_fail(writer, WARREN_ERR_INVALID, "has a size but no data");
        return;
    }
    uint8_t *at = bytes.size ? writer_claim(writer, bytes.size) : NULL;
    if (at) {
        warren__store_bytes(at, bytes);
    }
}

static inline void writer_put_octet(struct table_writer *writer, size_t octet)
{
    uint8_t *at = writer_claim(writer, 1);
    if (at) {
        *at = (uint8_t)octet;
    }
}

void warren__write_number(struct table_writer *writer, uint64_t number, size_t width)
{
    uint8_t *at = writer_claim(writer, width);
    if (at && width == 8) {
        warren__store64(at, number);
    } else if (at && width == 4) {
        warren__store32(at, (uint32_t)number);
    } else {
        for (; at && width; number >>= 8) {
            at[--width] = (uint8_t)number;
        }
    }
}

void warren__write_short(struct table_writer *writer, warren_bytes string)
{
    if (string.size > WARREN_NAME_MAX) {
        table_writer_fail(writer, WARREN_ERR_INVALID, "is longer than 255 bytes");
        return;
    }
    writer_put_octet(writer, string.size);
    writer_put(writer, string);
}

static void writer_put_integer(struct table_writer *writer, const warren_value *value, size_t width)
{
    bool is_unsigned = value->type == WARREN_TYPE_UINT8 || value->type == WARREN_TYPE_UINT16 ||
                       value->type == WARREN_TYPE_UINT32;
    if (width < 8) {
        int64_t span = INT64_C(1) << 8 * width;
        int64_t least = is_unsigned ? 0 : -span / 2;
        if (value->integer < least || value->integer >= least + span) {
            table_writer_fail(writer, WARREN_ERR_INVALID, "does not fit its integer type");
        }
    }
    warren__write_number(writer, (uint64_t)value->integer, width);
}

static uint64_t writer_real_bits(const warren_value *value)
{
    if (value->type == WARREN_TYPE_FLOAT) {
        float narrow = (float)value->real;
        uint32_t narrow_bits = 0;
        memcpy(&narrow_bits, &narrow, sizeof narrow_bits);
        return narrow_bits;
    }
    uint64_t bits = 0;
    memcpy(&bits, &value->real, sizeof bits);
    return bits;
}

static void writer_put_counted_nest(struct table_writer *writer, const warren_value *nest,
                                    unsigned depth);

/* `depth` is that of the table or array that holds the value. */
static void writer_put_value(struct table_writer *writer, const warren_value *value, unsigned depth)
{
    size_t width = (size_t)warren__tag_width(value->type);
    writer_put_octet(writer, value->type);
    if (warren_value_is_integer(value)) {
        writer_put_integer(writer, value, width);
        return;
    }
    switch (value->type) {
    case WARREN_TYPE_VOID:
        break;
    case WARREN_TYPE_BOOL:
        warren__write_number(writer, value->boolean, width);
        break;
    case WARREN_TYPE_FLOAT:
    case WARREN_TYPE_DOUBLE:
        warren__write_number(writer, writer_real_bits(value), width);
        break;
    case WARREN_TYPE_DECIMAL:
        warren__write_number(writer, (uint64_t)value->decimal.scale << 32 | value->decimal.digits,
                             width);
        break;
    case WARREN_TYPE_TIMESTAMP:
        warren__write_number(writer, value->timestamp, width);
        break;
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        warren__write_number(writer, value->bytes.size, 4);
        writer_put(writer, value->bytes);
        break;
    case WARREN_TYPE_ARRAY:
    case WARREN_TYPE_TABLE:
        writer_put_counted_nest(writer, value, depth + 1);
        break;
    default:
        table_writer_fail(writer, WARREN_ERR_INVALID, "has an unknown type");
    }
}

static void writer_put_field(struct table_writer *writer, const warren_field *field, unsigned depth)
{
    warren_bytes outer = writer->culprit;
    writer->culprit = field->name;
    warren__write_short(writer, field->name);
    writer_put_value(writer, &field->value, depth);
    if (writer->status == WARREN_OK) {
        writer->culprit = outer;
    }
}

static void writer_put_encoded(struct table_writer *writer, struct raw_value nest, size_t count,
                               unsigned depth)
{
    if (count > 0 && !nest.payload.data) {
        table_writer_fail(writer, WARREN_ERR_INVALID, "has a count but no items");
    }
    writer_put(writer, nest.payload);
    if (writer->status == WARREN_OK) {
        warren_status status = warren__nest_check(nest, depth);
        if (status != WARREN_OK) {
            table_writer_fail(writer, status, warren__nest_problem(status));
        }
    }
}

static void writer_put_table(struct table_writer *writer, const warren_table *table, unsigned depth)
{
    if (!table->fields) {
        writer_put_encoded(writer, (struct raw_value){WARREN_TYPE_TABLE, table->encoded},
                           table->count, depth);
        return;
    }
    for (size_t i = 0; i < table->count && writer->status == WARREN_OK; i++) {
        writer_put_field(writer, &table->fields[i], depth);
    }
}

static void writer_put_array(struct table_writer *writer, const warren_array *array, unsigned depth)
{
    if (!array->values) {
        writer_put_encoded(writer, (struct raw_value){WARREN_TYPE_ARRAY, array->encoded},
                           array->count, depth);
        return;
    }
    for (size_t i = 0; i < array->count && writer->status == WARREN_OK; i++) {
        writer_put_value(writer, &array->values[i], depth);
    }
}

static void writer_put_counted_nest(struct table_writer *writer, const warren_value *nest,
                                    unsigned depth)
{
    if (depth > WARREN_TABLE_DEPTH_MAX) {
        table_writer_fail(writer, WARREN_ERR_TOO_LARGE, warren__nest_problem(WARREN_ERR_TOO_LARGE));
        return;
    }
    warren__write_number(writer, 0, 4);
    uint64_t start = writer->size;
    if (nest->type == WARREN_TYPE_TABLE) {
        writer_put_table(writer, &nest->table, depth);
    } else {
        writer_put_array(writer, &nest->array, depth);
    }
    if (writer->status == WARREN_OK && writer->size <= writer->capacity) {
        warren__store32(writer->data + start - 4, (uint32_t)(writer->size - start));
    }
}

void warren__write_counted_table(struct table_writer *writer, const warren_table *table)
{
    writer_put_counted_nest(writer, &(warren_value){.type = WARREN_TYPE_TABLE, .table = *table}, 1);
}

warren_status warren__encode(table_encoder *encoder, const void *subject, void *buffer,
                             size_t capacity, size_t *out_size)
{
    struct table_writer writer = {.data = buffer, .capacity = buffer ? capacity : 0};
    encoder(&writer, subject);
    if (out_size) {
        *out_size = writer.status == WARREN_OK ? (size_t)writer.size : 0;
    }
    return writer.status;
}

warren_status warren__encode_append(const warren_host *host, struct buffer *buffer,
                                    table_encoder *encoder, const void *subject, const char *what,
                                    warren_error *error)
{
    /* A buffer that is reused has room, and takes one pass. */
    for (size_t needed = 0; warren__buffer_reserve(host, buffer, needed);) {
        struct table_writer writer = {.data = buffer->data + buffer->size,
                                      .capacity = buffer->capacity - buffer->size};
        encoder(&writer, subject);
        if (writer.status != WARREN_OK) {
            return writer.culprit.data
                       ? FAIL(error, writer.status, "in %s, '%.*s' %s", what,
                              BYTES_FORMAT(writer.culprit), writer.problem)
                       : FAIL(error, writer.status, "the table of %s %s", what, writer.problem);
        }
        needed = (size_t)writer.size;
        if (needed <= writer.capacity) {
            buffer->size += needed;
            return WARREN_OK;
        }
    }
    return FAIL_NO_MEMORY(error);
}

static void table_encode_whole(struct table_writer *writer, const void *table)
{
    writer_put_table(writer, table, 1);
}

static void table_encode_field(struct table_writer *writer, const void *field)
{
    writer_put_field(writer, field, 1);
}

static void table_encode_value(struct table_writer *writer, const void *value)
{
    writer_put_value(writer, value, 1);
}

warren_status warren_table_encode(warren_table table, void *buffer, size_t capacity,
                                  size_t *out_size)
{
    return warren__encode(table_encode_whole, &table, buffer, capacity, out_size);
}

warren_status warren__table_append(const warren_host *host, struct buffer *buffer,
                                   warren_table table, const char *what, warren_error *error)
{
    return warren__encode_append(host, buffer, table_encode_whole, &table, what, error);
}

bool warren__field_append(const warren_host *host, struct buffer *buffer, warren_field field)
{
    return warren__encode_append(host, buffer, table_encode_field, &field, "", NULL) == WARREN_OK;
}

bool warren__value_append(const warren_host *host, struct buffer *buffer, warren_value value)
{
    return warren__encode_append(host, buffer, table_encode_value, &value, "", NULL) == WARREN_OK;
}

void warren__fields_append_except(const warren_host *host, struct buffer *buffer,
                                  warren_table table, const warren_bytes *names, size_t name_count)
{
    warren_field field;
    for (warren_bytes from = table.encoded; warren_table_next(&table, &field);
         from = table.encoded) {
        bool wanted = true;
        for (size_t i = 0; i < name_count && wanted; i++) {
            wanted = !warren__bytes_equal(field.name, names[i]);
        }
        if (wanted) {
            warren__buffer_append(host, buffer, from.data, from.size - table.encoded.size);
        }
    }
}

size_t warren__length_open(const warren_host *host, struct buffer *buffer)
{
    (void)warren__buffer_extend(host, buffer, 4);
    return buffer->size;
}

void warren__length_close(struct buffer *buffer, size_t mark)
{
    if (!buffer->failed) {
        warren__store32(buffer->data + mark - 4, (uint32_t)(buffer->size - mark));
    }
}

struct field_span {
    warren_bytes name;
    warren_bytes whole;
};

/* Fields of one name keep their order, since the first is the one that counts. */
static bool field_span_precedes(const void *a, const void *b)
{
    const struct field_span *left = a;
    const struct field_span *right = b;
    int order = warren__name_compare(left->name, right->name);
    return order ? order < 0 : (const char *)left->whole.data < (const char *)right->whole.data;
}

static bool table_append_in_order(const warren_host *host, struct buffer *buffer,
                                  warren_bytes encoded)
{
    struct buffer index = {0};
    warren_field field;
    warren_table rest = warren__table_view(encoded);
    for (warren_bytes from = encoded; warren_table_next(&rest, &field); from = rest.encoded) {
        struct field_span span = {field.name, {from.data, from.size - rest.encoded.size}};
        warren__buffer_append(host, &index, &span, sizeof span);
    }
    bool has_room = !index.failed && warren__buffer_reserve(host, buffer, encoded.size);
    if (has_room) {
        struct field_span *spans = (void *)index.data;
        size_t count = index.size / sizeof *spans;
        warren__sort(spans, count, sizeof *spans, field_span_precedes);
        for (size_t i = 0; i < count; i++) {
            warren__buffer_append(host, buffer, spans[i].whole.data, spans[i].whole.size);
        }
    }
    warren__buffer_free(host, &index);
    return has_room;
}

warren_status warren__table_append_sorted(const warren_host *host, struct buffer *buffer,
                                          warren_table table, const char *what, warren_error *error)
{
    if (!warren__table_is_present(&table)) {
        return WARREN_OK;
    }
    struct buffer unsorted = {0};
    warren_status status = warren__table_append(host, &unsorted, table, what, error);
    if (status == WARREN_OK &&
        !table_append_in_order(host, buffer, warren__buffer_bytes(&unsorted))) {
        status = FAIL_NO_MEMORY(error);
    }
    warren__buffer_free(host, &unsorted);
    return status;
}
