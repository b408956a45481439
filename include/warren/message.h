/*
 * Messages, their properties, and the field tables that headers and arguments are made of.
 * Programs include <warren/warren.h>, which includes this file.
 *
 * Nothing here allocates or keeps state: every value borrows the memory that it points to, and
 * every function may be called from any thread.
 */
#ifndef WARREN_MESSAGE_H
#define WARREN_MESSAGE_H

#include <warren/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Field tables -------------------------------------------------------------------------- */

/** Tables and arrays may nest this deep. */
#define WARREN_TABLE_DEPTH_MAX 64

/** The type of a value, which is also its tag on the wire, and the member that holds it. */
typedef enum warren_type {
    WARREN_TYPE_VOID = 'V',      /* No member. */
    WARREN_TYPE_BOOL = 't',      /* boolean */
    WARREN_TYPE_INT8 = 'b',      /* integer */
    WARREN_TYPE_UINT8 = 'B',     /* integer */
    WARREN_TYPE_INT16 = 's',     /* integer */
    WARREN_TYPE_UINT16 = 'u',    /* integer */
    WARREN_TYPE_INT32 = 'I',     /* integer */
    WARREN_TYPE_UINT32 = 'i',    /* integer */
    WARREN_TYPE_INT64 = 'l',     /* integer */
    WARREN_TYPE_FLOAT = 'f',     /* real */
    WARREN_TYPE_DOUBLE = 'd',    /* real */
    WARREN_TYPE_DECIMAL = 'D',   /* decimal */
    WARREN_TYPE_TIMESTAMP = 'T', /* timestamp */
    WARREN_TYPE_STRING = 'S',    /* bytes */
    WARREN_TYPE_BYTES = 'x',     /* bytes */
    WARREN_TYPE_ARRAY = 'A',     /* array */
    WARREN_TYPE_TABLE = 'F'      /* table */
} warren_type;

/**
 * Named values, in order. You write one as `fields` and `count`; warren hands one back as
 * `encoded`, the AMQP form of its fields without the leading length. Every call takes either
 * form. With both pointers NULL the table is absent, which differs from empty.
 */
typedef struct warren_table {
    const struct warren_field *fields;
    size_t count;
    warren_bytes encoded;
} warren_table;

/** Values in order, in the same two forms as a table. */
typedef struct warren_array {
    const struct warren_value *values;
    size_t count;
    warren_bytes encoded;
} warren_array;

/** digits / 10^scale */
typedef struct warren_decimal {
    uint8_t scale;
    uint32_t digits;
} warren_decimal;

typedef struct warren_value {
    warren_type type;
    union {
        bool boolean;
        int64_t integer;
        double real;
        warren_decimal decimal;
        uint64_t timestamp; /* Seconds since 1970. */
        warren_bytes bytes;
        warren_array array;
        warren_table table;
    };
} warren_value;

typedef struct warren_field {
    warren_bytes name;
    warren_value value;
} warren_field;

/*
 * Fields of the common types; the first two both make a WARREN_TYPE_STRING. With WARREN_TABLE, a C
 * program writes a table in place:
 *
 *     .headers = WARREN_TABLE(warren_field_string("unit", "kPa"), warren_field_integer("zone", 4))
 */
WARREN_API warren_field warren_field_string(const char *name, const char *string);
WARREN_API warren_field warren_field_bytes(const char *name, warren_bytes string);
WARREN_API warren_field warren_field_integer(const char *name, int64_t integer);
WARREN_API warren_field warren_field_real(const char *name, double real);
WARREN_API warren_field warren_field_bool(const char *name, bool boolean);
WARREN_API warren_field warren_field_table(const char *name, warren_table table);
WARREN_API warren_field warren_field_array(const char *name, warren_array array);

#ifndef __cplusplus /* There, the fields would not outlive the statement. */
#define WARREN_TABLE(...)                                                                          \
    ((warren_table){.fields = (const warren_field[]){__VA_ARGS__},                                 \
                    .count = sizeof((const warren_field[]){__VA_ARGS__}) / sizeof(warren_field)})
#endif

/** A table of the fields in an array (not a pointer), in C or C++. */
#define WARREN_TABLE_OF(fields) warren_table_of(fields, sizeof(fields) / sizeof((fields)[0]))

static inline warren_table warren_table_of(const warren_field *fields, size_t count)
{
    warren_table table = {fields, count, {NULL, 0}};
    return table;
}

/**
 * Takes the first field off `rest`. False at the end, or at a malformed field.
 *
 *     warren_field field;
 *     for (warren_table rest = headers; warren_table_next(&rest, &field);) { ... }
 */
WARREN_API bool warren_table_next(warren_table *rest, warren_field *out_field);

/** Takes the first value off `rest`, as warren_table_next does. */
WARREN_API bool warren_array_next(warren_array *rest, warren_value *out_value);

/** Finds the first field called `name`. */
WARREN_API bool warren_table_find(warren_table table, const char *name, warren_value *out_value);

/** Whether the value is an integer of any width. */
WARREN_API bool warren_value_is_integer(const warren_value *value);

/**
 * Checks a table and writes its `encoded` form to `buffer`, if that has room. `out_size` is the
 * room needed either way, so a call with no buffer checks and measures.
 *
 * Errors:
 *   WARREN_ERR_INVALID    An unknown type, a long name, an integer that does not fit its type,
 *                         or a malformed encoding.
 *   WARREN_ERR_TOO_LARGE  Nested deeper than WARREN_TABLE_DEPTH_MAX, or over 4 GiB.
 */
WARREN_API warren_status warren_table_encode(warren_table table, void *buffer, size_t capacity,
                                             size_t *out_size);

/* ---- Properties ---------------------------------------------------------------------------- */

/** Values of `delivery_mode`. A persistent message in a durable queue survives a restart. */
enum {
    WARREN_TRANSIENT = 1,
    WARREN_PERSISTENT = 2
};

/** Bits of `present`. */
enum {
    WARREN_HAS_DELIVERY_MODE = 1,
    WARREN_HAS_PRIORITY = 2,
    WARREN_HAS_TIMESTAMP = 4,
    WARREN_HAS_EXPIRATION = 8
};

/**
 * AMQP's fourteen properties. A string is absent while its `data` is NULL, and holds at most
 * WARREN_NAME_MAX bytes. A number is absent while it is zero and has no bit in `present`.
 */
typedef struct warren_properties {
    warren_bytes content_type;
    warren_bytes content_encoding;
    warren_table headers; /* "CC" and "BCC", arrays of strings, are further routing keys. */
    uint8_t delivery_mode;
    uint8_t priority; /* Higher goes first, in a queue that has `max_priority`. */
    warren_bytes correlation_id;
    warren_bytes reply_to;
    uint64_t expiration_ms;  /* How long the message may wait in a queue; ten years at most. */
    warren_bytes expiration; /* The same in decimal, as on the wire. If set, it is what counts. */
    warren_bytes message_id;
    uint64_t timestamp; /* Seconds since 1970. */
    warren_bytes type;
    warren_bytes user_id; /* Must name the connection's user, if it has one. */
    warren_bytes app_id;
    warren_bytes cluster_id;
    unsigned present;
} warren_properties;

/**
 * Checks properties and writes them as an AMQP content header has them: the flags, then the
 * values. `buffer`, `capacity`, `out_size` and the errors are as for warren_table_encode.
 */
WARREN_API warren_status warren_properties_encode(const warren_properties *properties, void *buffer,
                                                  size_t capacity, size_t *out_size);

/**
 * Reads encoded properties, and checks all of their structure. No bytes means no properties.
 * The result points into `encoded`. An `expiration` that is no number leaves `expiration_ms` zero
 * and its bit clear. Errors are as for warren_table_encode.
 */
WARREN_API warren_status warren_properties_decode(warren_bytes encoded,
                                                  warren_properties *out_properties);

/* ---- Messages ------------------------------------------------------------------------------ */

/** A message to publish. Only the fields that you need have to be set. */
typedef struct warren_message {
    const char *exchange;    /* NULL or "": the default exchange, which routes by queue name. */
    const char *routing_key; /* NULL: the empty key. */
    warren_bytes body;
    const warren_properties *properties; /* NULL: none. */

    /* It is routed now, and joins its queues after this long; a hundred years at most. */
    uint64_t delay_ms;

    /* If it reaches no queue, it goes to the channel's `on_return` and counts as returned. */
    bool mandatory;

    /* Nobody need be listening: if it reaches no queue, it is counted, and the status is OK. */
    bool allow_unroutable;

    /* The body is what warren_body_append gathered, and `body` is ignored. */
    bool body_appended;

    /* If not zero, the size of a name that has no terminator or may hold any byte. */
    uint16_t exchange_size;
    uint16_t routing_key_size;

    /* Any number but zero, by which the channel's `on_confirm` will know this message. */
    uint64_t confirm_id;

    /* In place of `properties`: the form that warren_properties_encode writes. */
    warren_bytes encoded_properties;
} warren_message;

/** A message as the broker holds it. It is borrowed from the delivery or call that gave it. */
typedef struct warren_content {
    warren_bytes exchange;
    warren_bytes routing_key;
    warren_bytes encoded_properties; /* For warren_properties_decode; empty if there are none. */
    warren_bytes body;
} warren_content;

#ifdef __cplusplus
}
#endif

#endif
