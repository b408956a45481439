/*
 * Properties in their AMQP encoding: sixteen flags, of which the highest stands for the first
 * property, then the value of each property whose flag is set.
 */
#include "message/properties.h"

#include <inttypes.h>

#include "base/digits.h"
#include "message/table_format.h"

enum property {
    PROPERTY_CONTENT_TYPE,
    PROPERTY_CONTENT_ENCODING,
    PROPERTY_HEADERS,
    PROPERTY_DELIVERY_MODE,
    PROPERTY_PRIORITY,
    PROPERTY_CORRELATION_ID,
    PROPERTY_REPLY_TO,
    PROPERTY_EXPIRATION,
    PROPERTY_MESSAGE_ID,
    PROPERTY_TIMESTAMP,
    PROPERTY_TYPE,
    PROPERTY_USER_ID,
    PROPERTY_APP_ID,
    PROPERTY_CLUSTER_ID,
    PROPERTY_COUNT
};

static inline unsigned property_flag(unsigned property)
{
    return 0x8000U >> property;
}

/* ---- Reading ------------------------------------------------------------------------------- */

/* Reads the properties in order. Once it has failed, it reads each as absent. */
struct property_reader {
    warren_bytes rest;
    unsigned flags; /* Of the properties that have not been read. */
    bool failed;
};

static ALWAYS_INLINE struct property_reader property_reader_open(warren_bytes encoded)
{
    struct property_reader reader = {.rest = encoded};
    warren_bytes flags;
    if (encoded.data && warren__take(&reader.rest, 2, &flags)) {
        reader.flags = warren__load16(flags.data);
    }
    return reader;
}

/* The value without its length. Its `data` is NULL if the property is absent. */
static ALWAYS_INLINE warren_bytes property_read(struct property_reader *reader, unsigned property)
{
    warren_bytes value = {0};
    if (!(reader->flags & property_flag(property))) {
        return value;
    }
    bool whole = false;
    switch (property) {
    case PROPERTY_HEADERS:
        whole = warren__take_counted(&reader->rest, &value);
        break;
    case PROPERTY_DELIVERY_MODE:
    case PROPERTY_PRIORITY:
        whole = warren__take(&reader->rest, 1, &value);
        break;
    case PROPERTY_TIMESTAMP:
        whole = warren__take(&reader->rest, 8, &value);
        break;
    default:
        whole = warren__take_short(&reader->rest, &value);
    }
    reader->flags = whole ? reader->flags & ~property_flag(property) : 0;
    reader->failed = !whole;
    return value;
}

static ALWAYS_INLINE bool property_reader_is_done(const struct property_reader *reader)
{
    return !reader->failed && reader->flags == 0 && reader->rest.size == 0;
}

static inline uint8_t property_octet(warren_bytes value)
{
    return value.data ? *(const uint8_t *)value.data : 0;
}

/* RabbitMQ allows a sign, and so "-0". */
static bool property_parse_expiration(warren_bytes text, uint64_t *out_ms)
{
    const uint8_t *digits = text.data;
    size_t first = text.size > 1 && (digits[0] == '+' || digits[0] == '-');
    uint64_t ms = 0;
    if (text.size == 0 ||
        !warren__decimal_read((warren_bytes){digits + first, text.size - first}, &ms) ||
        (digits[0] == '-' && ms > 0)) {
        return false;
    }
    *out_ms = ms;
    return true;
}

warren_status warren_properties_decode(warren_bytes encoded, warren_properties *out_properties)
{
    struct property_reader reader = property_reader_open(encoded);
    warren_properties *out = out_properties;
    out->content_type = property_read(&reader, PROPERTY_CONTENT_TYPE);
    out->content_encoding = property_read(&reader, PROPERTY_CONTENT_ENCODING);
    warren_bytes headers = property_read(&reader, PROPERTY_HEADERS);
    out->headers = (warren_table){.encoded = {headers.data, headers.size}};
    warren_bytes delivery_mode = property_read(&reader, PROPERTY_DELIVERY_MODE);
    warren_bytes priority = property_read(&reader, PROPERTY_PRIORITY);
    out->correlation_id = property_read(&reader, PROPERTY_CORRELATION_ID);
    out->reply_to = property_read(&reader, PROPERTY_REPLY_TO);
    out->expiration = property_read(&reader, PROPERTY_EXPIRATION);
    out->message_id = property_read(&reader, PROPERTY_MESSAGE_ID);
    warren_bytes timestamp = property_read(&reader, PROPERTY_TIMESTAMP);
    out->type = property_read(&reader, PROPERTY_TYPE);
    out->user_id = property_read(&reader, PROPERTY_USER_ID);
    out->app_id = property_read(&reader, PROPERTY_APP_ID);
    out->cluster_id = property_read(&reader, PROPERTY_CLUSTER_ID);

    out->delivery_mode = property_octet(delivery_mode);
    out->priority = property_octet(priority);
    out->timestamp = timestamp.data ? warren__load64(timestamp.data) : 0;
    out->expiration_ms = 0;
    bool expires = property_parse_expiration(out->expiration, &out->expiration_ms);
    out->present = (delivery_mode.data ? WARREN_HAS_DELIVERY_MODE : 0U) |
                   (priority.data ? WARREN_HAS_PRIORITY : 0U) |
                   (timestamp.data ? WARREN_HAS_TIMESTAMP : 0U) |
                   (expires ? WARREN_HAS_EXPIRATION : 0U);

    warren_status status =
        property_reader_is_done(&reader)
            ? warren__nest_check((struct raw_value){WARREN_TYPE_TABLE, out->headers.encoded}, 1)
            : WARREN_ERR_INVALID;
    if (status != WARREN_OK) {
        *out = (warren_properties){0};
    }
    return status;
}

static warren_status property_summarize_headers(struct property_summary *out, warren_error *error)
{
    for (warren_bytes rest = out->headers.encoded; rest.size > 0;) {
        warren_bytes name;
        struct raw_value value;
        if (!warren__take_short(&rest, &name) || !warren__take_value(&rest, &value)) {
            return FAIL(error, WARREN_ERR_INVALID, "the table of headers %s",
                        warren__nest_problem(WARREN_ERR_INVALID));
        }
        warren_status status =
            warren__tag_nests(value.tag) ? warren__nest_check(value, 2) : WARREN_OK;
        if (status != WARREN_OK) {
            return FAIL(error, status, "header '%.*s' %s", BYTES_FORMAT(name),
                        warren__nest_problem(status));
        }
        bool is_cc = warren__bytes_are(name, "CC");
        if (is_cc || warren__bytes_are(name, "BCC")) {
            if (value.tag != WARREN_TYPE_ARRAY) {
                return FAIL(error, WARREN_ERR_INVALID,
                            "header '%.*s' must be an array of routing keys", BYTES_FORMAT(name));
            }
            warren_array *keys = is_cc ? &out->cc : &out->bcc;
            if (!keys->encoded.data) {
                keys->encoded = value.payload;
            }
        }
    }
    return WARREN_OK;
}

warren_status warren__properties_summarize(warren_bytes encoded, struct property_summary *out,
                                           warren_error *error)
{
    struct property_reader reader = property_reader_open(encoded);
    (void)property_read(&reader, PROPERTY_CONTENT_TYPE);
    (void)property_read(&reader, PROPERTY_CONTENT_ENCODING);
    out->headers = warren__table_view(property_read(&reader, PROPERTY_HEADERS));
    out->persistent =
        property_octet(property_read(&reader, PROPERTY_DELIVERY_MODE)) == WARREN_PERSISTENT;
    out->priority = property_octet(property_read(&reader, PROPERTY_PRIORITY));
    (void)property_read(&reader, PROPERTY_CORRELATION_ID);
    out->reply_to = property_read(&reader, PROPERTY_REPLY_TO);
    warren_bytes expiration = property_read(&reader, PROPERTY_EXPIRATION);
    out->message_id = property_read(&reader, PROPERTY_MESSAGE_ID);
    (void)property_read(&reader, PROPERTY_TIMESTAMP);
    (void)property_read(&reader, PROPERTY_TYPE);
    out->user_id = property_read(&reader, PROPERTY_USER_ID);
    (void)property_read(&reader, PROPERTY_APP_ID);
    (void)property_read(&reader, PROPERTY_CLUSTER_ID);
    out->cc = out->bcc = (warren_array){0};
    out->has_expiration = expiration.data != NULL;
    out->expiration_ms = 0;

    if (!property_reader_is_done(&reader)) {
        return FAIL(error, WARREN_ERR_INVALID, "the encoded properties do not match their flags");
    }
    if (expiration.data && (!property_parse_expiration(expiration, &out->expiration_ms) ||
                            out->expiration_ms > TTL_MAX_MS)) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "invalid expiration '%.*s': it must be from 0 to %" PRIu64 " milliseconds",
                    BYTES_FORMAT(expiration), TTL_MAX_MS);
    }
    return out->headers.encoded.size ? property_summarize_headers(out, error) : WARREN_OK;
}

/* ---- Writing ------------------------------------------------------------------------------- */

/* Each returns the property's flag if it wrote a value, and otherwise zero. */
static ALWAYS_INLINE unsigned property_write_string(struct table_writer *writer, unsigned property,
                                                    const char *name, warren_bytes string)
{
    if ((!string.data && string.size == 0) || writer->status != WARREN_OK) {
        return 0;
    }
    warren__write_short(writer, string);
    if (writer->status != WARREN_OK) {
        writer->culprit = warren_text(name);
    }
    return property_flag(property);
}

static ALWAYS_INLINE unsigned property_write_number(struct table_writer *writer, unsigned property,
                                                    uint64_t number, unsigned present)
{
    if (!number && !present) {
        return 0;
    }
    warren__write_number(writer, number, property == PROPERTY_TIMESTAMP ? 8 : 1);
    return property_flag(property);
}

static unsigned property_write_headers(struct table_writer *writer, const warren_table *headers)
{
    if (!warren__table_is_present(headers) || writer->status != WARREN_OK) {
        return 0;
    }
    writer->culprit = (warren_bytes)WARREN_TEXT_INIT("headers");
    warren__write_counted_table(writer, headers);
    return property_flag(PROPERTY_HEADERS);
}

static unsigned property_write_expiration(struct table_writer *writer, const warren_properties *all)
{
    char digits[20];
    warren_bytes text = all->expiration;
    if (!text.data && (all->expiration_ms || all->present & WARREN_HAS_EXPIRATION)) {
        /* By hand, as snprintf would take longer than the rest of a publish. */
        size_t first = sizeof digits;
        uint64_t left = all->expiration_ms;
        do {
            digits[--first] = (char)('0' + left % 10);
            left /= 10;
        } while (left > 0);
        text = (warren_bytes){digits + first, sizeof digits - first};
    }
    return property_write_string(writer, PROPERTY_EXPIRATION, "expiration", text);
}

static void property_encode_all(struct table_writer *writer, const void *subject)
{
    const warren_properties *all = subject;
    warren__write_number(writer, 0, 2);
    if (!all) {
        return;
    }
    unsigned flags =
        property_write_string(writer, PROPERTY_CONTENT_TYPE, "content_type", all->content_type);
    flags |= property_write_string(writer, PROPERTY_CONTENT_ENCODING, "content_encoding",
                                   all->content_encoding);
    flags |= property_write_headers(writer, &all->headers);
    flags |= property_write_number(writer, PROPERTY_DELIVERY_MODE, all->delivery_mode,
                                   all->present & WARREN_HAS_DELIVERY_MODE);
    flags |= property_write_number(writer, PROPERTY_PRIORITY, all->priority,
                                   all->present & WARREN_HAS_PRIORITY);
    flags |= property_write_string(writer, PROPERTY_CORRELATION_ID, "correlation_id",
                                   all->correlation_id);
    flags |= property_write_string(writer, PROPERTY_REPLY_TO, "reply_to", all->reply_to);
    flags |= property_write_expiration(writer, all);
    flags |= property_write_string(writer, PROPERTY_MESSAGE_ID, "message_id", all->message_id);
    flags |= property_write_number(writer, PROPERTY_TIMESTAMP, all->timestamp,
                                   all->present & WARREN_HAS_TIMESTAMP);
    flags |= property_write_string(writer, PROPERTY_TYPE, "type", all->type);
    flags |= property_write_string(writer, PROPERTY_USER_ID, "user_id", all->user_id);
    flags |= property_write_string(writer, PROPERTY_APP_ID, "app_id", all->app_id);
    flags |= property_write_string(writer, PROPERTY_CLUSTER_ID, "cluster_id", all->cluster_id);
    if (writer->size <= writer->capacity) {
        warren__store16(writer->data, (uint16_t)flags);
    }
}

warren_status warren_properties_encode(const warren_properties *properties, void *buffer,
                                       size_t capacity, size_t *out_size)
{
    return warren__encode(property_encode_all, properties, buffer, capacity, out_size);
}

warren_status warren__properties_append(const warren_host *host, struct buffer *buffer,
                                        const warren_properties *properties, warren_error *error)
{
    return warren__encode_append(host, buffer, property_encode_all, properties, "the properties",
                                 error);
}

/* ---- Editing ------------------------------------------------------------------------------- */

/* Appends the flags of checked properties, with that of `property` set. */
static void property_copy_flags(const warren_host *host, struct buffer *buffer,
                                warren_bytes encoded, unsigned property)
{
    uint8_t flags[2];
    warren__store16(flags,
                    (uint16_t)(property_reader_open(encoded).flags | property_flag(property)));
    warren__buffer_append(host, buffer, flags, sizeof flags);
}

/* Reads up to `end`, and returns the bytes that it passed. */
static warren_bytes property_skip_to(struct property_reader *reader, unsigned end)
{
    warren_bytes from = reader->rest;
    for (unsigned property = 0; property < end; property++) {
        (void)property_read(reader, property);
    }
    return (warren_bytes){from.data, from.size - reader->rest.size};
}

/* Appends the values of the properties from `first` up to `end`. */
static void property_copy_range(const warren_host *host, struct buffer *buffer,
                                warren_bytes encoded, unsigned first, unsigned end)
{
    struct property_reader reader = property_reader_open(encoded);
    (void)property_skip_to(&reader, first);
    warren_bytes range = property_skip_to(&reader, end);
    warren__buffer_append(host, buffer, range.data, range.size);
}

struct header_edit warren__header_edit_open(const warren_host *host, struct buffer *buffer,
                                            warren_bytes encoded)
{
    struct header_edit edit = {.encoded = encoded, .start = buffer->size};
    struct property_reader reader = property_reader_open(encoded);
    (void)property_skip_to(&reader, PROPERTY_HEADERS);
    edit.headers = warren__table_view(property_read(&reader, PROPERTY_HEADERS));
    (void)property_skip_to(&reader, PROPERTY_EXPIRATION);
    edit.expiration = property_read(&reader, PROPERTY_EXPIRATION);

    property_copy_flags(host, buffer, encoded, PROPERTY_HEADERS);
    property_copy_range(host, buffer, encoded, 0, PROPERTY_HEADERS);
    edit.mark = warren__length_open(host, buffer);
    return edit;
}

bool warren__header_edit_close(const warren_host *host, struct buffer *buffer,
                               const struct header_edit *edit, bool drop_expiration)
{
    warren__length_close(buffer, edit->mark);
    property_copy_range(host, buffer, edit->encoded, PROPERTY_HEADERS + 1, PROPERTY_EXPIRATION);
    property_copy_range(host, buffer, edit->encoded,
                        drop_expiration ? PROPERTY_EXPIRATION + 1 : PROPERTY_EXPIRATION,
                        PROPERTY_COUNT);
    if (drop_expiration && !buffer->failed) {
        uint8_t *flags = buffer->data + edit->start;
        warren__store16(flags,
                        (uint16_t)(warren__load16(flags) & ~property_flag(PROPERTY_EXPIRATION)));
    }
    return !buffer->failed;
}

bool warren__properties_set_header(const warren_host *host, struct buffer *buffer,
                                   warren_bytes encoded, warren_field header)
{
    struct header_edit edit = warren__header_edit_open(host, buffer, encoded);
    warren__fields_append_except(host, buffer, edit.headers, &header.name, 1);
    warren__field_append(host, buffer, header);
    return warren__header_edit_close(host, buffer, &edit, false);
}

bool warren__properties_remove_header(const warren_host *host, struct buffer *buffer,
                                      warren_bytes encoded, const char *name)
{
    if (!(property_reader_open(encoded).flags & property_flag(PROPERTY_HEADERS))) {
        return warren__buffer_append(host, buffer, encoded.data, encoded.size);
    }
    warren_bytes unwanted = warren_text(name);
    struct header_edit edit = warren__header_edit_open(host, buffer, encoded);
    warren__fields_append_except(host, buffer, edit.headers, &unwanted, 1);
    return warren__header_edit_close(host, buffer, &edit, false);
}

bool warren__properties_set_reply_to(const warren_host *host, struct buffer *buffer,
                                     warren_bytes encoded, warren_bytes reply_to)
{
    uint8_t length = (uint8_t)reply_to.size;
    property_copy_flags(host, buffer, encoded, PROPERTY_REPLY_TO);
    property_copy_range(host, buffer, encoded, 0, PROPERTY_REPLY_TO);
    warren__buffer_append(host, buffer, &length, 1);
    warren__buffer_append(host, buffer, reply_to.data, length);
    property_copy_range(host, buffer, encoded, PROPERTY_REPLY_TO + 1, PROPERTY_COUNT);
    return !buffer->failed;
}
