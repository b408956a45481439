/* The AMQP form of field tables, for the files that read and write it. */
#ifndef WARREN_MESSAGE_TABLE_FORMAT_H
#define WARREN_MESSAGE_TABLE_FORMAT_H

#include "message/table.h"

/* Some clients tag a 64-bit integer as the printed specification does, and RabbitMQ reads it. */
#define TAG_INT64_ALIAS 'L'

enum {
    WIDTH_COUNTED = -1, /* A 32-bit length, then that many bytes. */
    WIDTH_UNKNOWN = -2
};

/* How many bytes follow a tag. */
static ALWAYS_INLINE int warren__tag_width(unsigned tag)
{
    switch (tag) {
    case WARREN_TYPE_VOID:
        return 0;
    case WARREN_TYPE_BOOL:
    case WARREN_TYPE_INT8:
    case WARREN_TYPE_UINT8:
        return 1;
    case WARREN_TYPE_INT16:
    case WARREN_TYPE_UINT16:
        return 2;
    case WARREN_TYPE_INT32:
    case WARREN_TYPE_UINT32:
    case WARREN_TYPE_FLOAT:
        return 4;
    case WARREN_TYPE_DECIMAL:
        return 5;
    case WARREN_TYPE_INT64:
    case TAG_INT64_ALIAS:
    case WARREN_TYPE_DOUBLE:
    case WARREN_TYPE_TIMESTAMP:
        return 8;
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
    case WARREN_TYPE_ARRAY:
    case WARREN_TYPE_TABLE:
        return WIDTH_COUNTED;
    default:
        return WIDTH_UNKNOWN;
    }
}

/* Each take moves bytes off the front of `rest`, or returns false if there are too few. */
static ALWAYS_INLINE bool warren__take(warren_bytes *rest, size_t size, warren_bytes *out_taken)
{
    if (rest->size < size) {
        return false;
    }
    *out_taken = (warren_bytes){rest->data, size};
    *rest = (warren_bytes){(const uint8_t *)rest->data + size, rest->size - size};
    return true;
}

static ALWAYS_INLINE bool warren__take_short(warren_bytes *rest, warren_bytes *out_taken)
{
    warren_bytes length;
    return warren__take(rest, 1, &length) &&
           warren__take(rest, *(const uint8_t *)length.data, out_taken);
}

static ALWAYS_INLINE bool warren__take_counted(warren_bytes *rest, warren_bytes *out_taken)
{
    warren_bytes length;
    return warren__take(rest, 4, &length) &&
           warren__take(rest, warren__load32(length.data), out_taken);
}

/* A value that is framed but not decoded. */
struct raw_value {
    uint8_t tag;
    warren_bytes payload;
};

static ALWAYS_INLINE bool warren__take_value(warren_bytes *rest, struct raw_value *out_value)
{
    warren_bytes tag;
    if (!warren__take(rest, 1, &tag)) {
        return false;
    }
    out_value->tag = *(const uint8_t *)tag.data;
    int width = warren__tag_width(out_value->tag);
    if (width == WIDTH_COUNTED) {
        return warren__take_counted(rest, &out_value->payload);
    }
    return width >= 0 && warren__take(rest, (size_t)width, &out_value->payload);
}

static inline bool warren__tag_nests(unsigned tag)
{
    return tag == WARREN_TYPE_TABLE || tag == WARREN_TYPE_ARRAY;
}

/* Checks the contents of a table or array that lies `depth` deep, where the outermost is at 1. */
warren_status warren__nest_check(struct raw_value nest, unsigned depth);

/* Words for what warren__nest_check found, to follow a name. */
const char *warren__nest_problem(warren_status status);

/* Writes while there is room, and measures all the same. The first problem stops it. */
struct table_writer {
    uint8_t *data;
    size_t capacity;
    uint64_t size;
    warren_status status;
    const char *problem;
    warren_bytes culprit; /* The name of the field or property that has the problem. */
};

void warren__write_number(struct table_writer *writer, uint64_t number, size_t width);
void warren__write_short(struct table_writer *writer, warren_bytes string);
void warren__write_counted_table(struct table_writer *writer, const warren_table *table);

typedef void table_encoder(struct table_writer *writer, const void *subject);

/* Runs an encoder into a caller's buffer, as warren_table_encode describes. */
warren_status warren__encode(table_encoder *encoder, const void *subject, void *buffer,
                             size_t capacity, size_t *out_size);

/* Runs an encoder onto the end of `buffer`. `what` names the subject in the sentence. */
warren_status warren__encode_append(const warren_host *host, struct buffer *buffer,
                                    table_encoder *encoder, const void *subject, const char *what,
                                    warren_error *error);

#endif
