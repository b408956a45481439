/* Reading and editing properties in their AMQP encoding, which is how messages keep them. */
#ifndef WARREN_MESSAGE_PROPERTIES_H
#define WARREN_MESSAGE_PROPERTIES_H

#include "message/table.h"

/* Ten years, the longest time to live that RabbitMQ accepts. */
#define TTL_MAX_MS UINT64_C(315360000000)

/* What the broker acts on. The views point into the encoding, and are NULL where absent. */
struct property_summary {
    bool persistent;
    bool has_expiration;
    uint8_t priority;
    uint64_t expiration_ms;
    warren_table headers;
    warren_array cc;
    warren_array bcc;
    warren_bytes reply_to;
    warren_bytes message_id;
    warren_bytes user_id;
};

/* Appends the encoding, or says which property is wrong. */
warren_status warren__properties_append(const warren_host *host, struct buffer *buffer,
                                        const warren_properties *properties, warren_error *error);

/*
 * Checks encoded properties in one pass: their structure, that `expiration` is a number within
 * TTL_MAX_MS, and that "CC" and "BCC" are arrays.
 */
warren_status warren__properties_summarize(warren_bytes encoded, struct property_summary *out,
                                           warren_error *error);

/*
 * The edits append a changed copy of checked properties to `buffer`, and leave every other byte as
 * it was. They fail only if the buffer does.
 */
bool warren__properties_set_header(const warren_host *host, struct buffer *buffer,
                                   warren_bytes encoded, warren_field header);
bool warren__properties_remove_header(const warren_host *host, struct buffer *buffer,
                                      warren_bytes encoded, const char *name);
bool warren__properties_set_reply_to(const warren_host *host, struct buffer *buffer,
                                     warren_bytes encoded, warren_bytes reply_to);

/*
 * For other edits of the headers: opening appends the properties that come before them, the caller
 * appends fields, and closing appends the rest, without `expiration` if so asked.
 */
struct header_edit {
    warren_table headers; /* As they were. */
    warren_bytes expiration;
    warren_bytes encoded;
    size_t start;
    size_t mark;
};

struct header_edit warren__header_edit_open(const warren_host *host, struct buffer *buffer,
                                            warren_bytes encoded);
bool warren__header_edit_close(const warren_host *host, struct buffer *buffer,
                               const struct header_edit *edit, bool drop_expiration);

#endif
