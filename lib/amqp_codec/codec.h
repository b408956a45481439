/*
 * AMQP 0-9-1 frames, for servers and clients alike. Reading is in place, one field after another;
 * writing goes straight into a session's output.
 */
#ifndef WARREN_AMQP_CODEC_CODEC_H
#define WARREN_AMQP_CODEC_CODEC_H

#include <warren/message.h>

#include "base/bytes.h"
#include "net/session.h"

#define AMQP_PROTOCOL_HEADER "AMQP\0\0\x09\x01"

enum {
    AMQP_PORT = 5672,
    AMQP_PROTOCOL_HEADER_BYTES = 8,
    AMQP_FRAME_HEAD_BYTES = 7, /* Type, channel and size. */
    AMQP_FRAME_OVERHEAD = 8,   /* Those, and the end marker. */
    AMQP_FRAME_END = 0xce,
    AMQP_FRAME_MIN = 4096,
    AMQP_CONTENT_HEAD_BYTES = 12, /* Class, weight and body size, before the properties. */

    /* A body of this size is worth lending to the output, not copying. */
    AMQP_LEND_BYTES = 8192
};

enum amqp_frame_type {
    AMQP_FRAME_METHOD = 1,
    AMQP_FRAME_HEADER = 2,
    AMQP_FRAME_BODY = 3,
    AMQP_FRAME_HEARTBEAT = 8
};

enum amqp_class {
    AMQP_CLASS_CONNECTION = 10,
    AMQP_CLASS_CHANNEL = 20,
    AMQP_CLASS_ACCESS = 30,
    AMQP_CLASS_EXCHANGE = 40,
    AMQP_CLASS_QUEUE = 50,
    AMQP_CLASS_BASIC = 60,
    AMQP_CLASS_CONFIRM = 85,
    AMQP_CLASS_TX = 90
};

/* A class and a method together, as a method frame's first four bytes have them. */
enum amqp_method {
    AMQP_NO_METHOD = 0,
    AMQP_CONNECTION_START = AMQP_CLASS_CONNECTION << 16 | 10,
    AMQP_CONNECTION_START_OK = AMQP_CLASS_CONNECTION << 16 | 11,
    AMQP_CONNECTION_TUNE = AMQP_CLASS_CONNECTION << 16 | 30,
    AMQP_CONNECTION_TUNE_OK = AMQP_CLASS_CONNECTION << 16 | 31,
    AMQP_CONNECTION_OPEN = AMQP_CLASS_CONNECTION << 16 | 40,
    AMQP_CONNECTION_OPEN_OK = AMQP_CLASS_CONNECTION << 16 | 41,
    AMQP_CONNECTION_CLOSE = AMQP_CLASS_CONNECTION << 16 | 50,
    AMQP_CONNECTION_CLOSE_OK = AMQP_CLASS_CONNECTION << 16 | 51,
    AMQP_CONNECTION_BLOCKED = AMQP_CLASS_CONNECTION << 16 | 60,
    AMQP_CONNECTION_UNBLOCKED = AMQP_CLASS_CONNECTION << 16 | 61,
    AMQP_CONNECTION_UPDATE_SECRET = AMQP_CLASS_CONNECTION << 16 | 70,
    AMQP_CONNECTION_UPDATE_SECRET_OK = AMQP_CLASS_CONNECTION << 16 | 71,
    AMQP_CHANNEL_OPEN = AMQP_CLASS_CHANNEL << 16 | 10,
    AMQP_CHANNEL_OPEN_OK = AMQP_CLASS_CHANNEL << 16 | 11,
    AMQP_CHANNEL_FLOW = AMQP_CLASS_CHANNEL << 16 | 20,
    AMQP_CHANNEL_FLOW_OK = AMQP_CLASS_CHANNEL << 16 | 21,
    AMQP_CHANNEL_CLOSE = AMQP_CLASS_CHANNEL << 16 | 40,
    AMQP_CHANNEL_CLOSE_OK = AMQP_CLASS_CHANNEL << 16 | 41,
    AMQP_ACCESS_REQUEST = AMQP_CLASS_ACCESS << 16 | 10,
    AMQP_ACCESS_REQUEST_OK = AMQP_CLASS_ACCESS << 16 | 11,
    AMQP_EXCHANGE_DECLARE = AMQP_CLASS_EXCHANGE << 16 | 10,
    AMQP_EXCHANGE_DECLARE_OK = AMQP_CLASS_EXCHANGE << 16 | 11,
    AMQP_EXCHANGE_DELETE = AMQP_CLASS_EXCHANGE << 16 | 20,
    AMQP_EXCHANGE_DELETE_OK = AMQP_CLASS_EXCHANGE << 16 | 21,
    AMQP_EXCHANGE_BIND = AMQP_CLASS_EXCHANGE << 16 | 30,
    AMQP_EXCHANGE_BIND_OK = AMQP_CLASS_EXCHANGE << 16 | 31,
    AMQP_EXCHANGE_UNBIND = AMQP_CLASS_EXCHANGE << 16 | 40,
    AMQP_EXCHANGE_UNBIND_OK = AMQP_CLASS_EXCHANGE << 16 | 51,
    AMQP_QUEUE_DECLARE = AMQP_CLASS_QUEUE << 16 | 10,
    AMQP_QUEUE_DECLARE_OK = AMQP_CLASS_QUEUE << 16 | 11,
    AMQP_QUEUE_BIND = AMQP_CLASS_QUEUE << 16 | 20,
    AMQP_QUEUE_BIND_OK = AMQP_CLASS_QUEUE << 16 | 21,
    AMQP_QUEUE_PURGE = AMQP_CLASS_QUEUE << 16 | 30,
    AMQP_QUEUE_PURGE_OK = AMQP_CLASS_QUEUE << 16 | 31,
    AMQP_QUEUE_DELETE = AMQP_CLASS_QUEUE << 16 | 40,
    AMQP_QUEUE_DELETE_OK = AMQP_CLASS_QUEUE << 16 | 41,
    AMQP_QUEUE_UNBIND = AMQP_CLASS_QUEUE << 16 | 50,
    AMQP_QUEUE_UNBIND_OK = AMQP_CLASS_QUEUE << 16 | 51,
    AMQP_BASIC_QOS = AMQP_CLASS_BASIC << 16 | 10,
    AMQP_BASIC_QOS_OK = AMQP_CLASS_BASIC << 16 | 11,
    AMQP_BASIC_CONSUME = AMQP_CLASS_BASIC << 16 | 20,
    AMQP_BASIC_CONSUME_OK = AMQP_CLASS_BASIC << 16 | 21,
    AMQP_BASIC_CANCEL = AMQP_CLASS_BASIC << 16 | 30,
    AMQP_BASIC_CANCEL_OK = AMQP_CLASS_BASIC << 16 | 31,
    AMQP_BASIC_PUBLISH = AMQP_CLASS_BASIC << 16 | 40,
    AMQP_BASIC_RETURN = AMQP_CLASS_BASIC << 16 | 50,
    AMQP_BASIC_DELIVER = AMQP_CLASS_BASIC << 16 | 60,
    AMQP_BASIC_GET = AMQP_CLASS_BASIC << 16 | 70,
    AMQP_BASIC_GET_OK = AMQP_CLASS_BASIC << 16 | 71,
    AMQP_BASIC_GET_EMPTY = AMQP_CLASS_BASIC << 16 | 72,
    AMQP_BASIC_ACK = AMQP_CLASS_BASIC << 16 | 80,
    AMQP_BASIC_REJECT = AMQP_CLASS_BASIC << 16 | 90,
    AMQP_BASIC_RECOVER_ASYNC = AMQP_CLASS_BASIC << 16 | 100,
    AMQP_BASIC_RECOVER = AMQP_CLASS_BASIC << 16 | 110,
    AMQP_BASIC_RECOVER_OK = AMQP_CLASS_BASIC << 16 | 111,
    AMQP_BASIC_NACK = AMQP_CLASS_BASIC << 16 | 120,
    AMQP_CONFIRM_SELECT = AMQP_CLASS_CONFIRM << 16 | 10,
    AMQP_CONFIRM_SELECT_OK = AMQP_CLASS_CONFIRM << 16 | 11,
    AMQP_TX_SELECT = AMQP_CLASS_TX << 16 | 10,
    AMQP_TX_SELECT_OK = AMQP_CLASS_TX << 16 | 11,
    AMQP_TX_COMMIT = AMQP_CLASS_TX << 16 | 20,
    AMQP_TX_COMMIT_OK = AMQP_CLASS_TX << 16 | 21,
    AMQP_TX_ROLLBACK = AMQP_CLASS_TX << 16 | 30,
    AMQP_TX_ROLLBACK_OK = AMQP_CLASS_TX << 16 | 31
};

enum amqp_code {
    AMQP_REPLY_SUCCESS = 200,
    AMQP_CONTENT_TOO_LARGE = 311,
    AMQP_NO_ROUTE = 312,
    AMQP_CONNECTION_FORCED = 320,
    AMQP_ACCESS_REFUSED = 403,
    AMQP_NOT_FOUND = 404,
    AMQP_RESOURCE_LOCKED = 405,
    AMQP_PRECONDITION_FAILED = 406,
    AMQP_FRAME_ERROR = 501,
    AMQP_SYNTAX_ERROR = 502,
    AMQP_COMMAND_INVALID = 503,
    AMQP_CHANNEL_ERROR = 504,
    AMQP_UNEXPECTED_FRAME = 505,
    AMQP_RESOURCE_ERROR = 506,
    AMQP_NOT_ALLOWED = 530,
    AMQP_NOT_IMPLEMENTED = 540,
    AMQP_INTERNAL_ERROR = 541
};

/* The constant that a reply text opens with, such as "NOT_FOUND". */
const char *warren__amqp_code_name(enum amqp_code code);

/* ---- Reading ------------------------------------------------------------------------------- */

/* A read past the end gives zero or nothing and sets `failed`, so a caller can check once. */
struct amqp_reader {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

struct amqp_frame {
    uint8_t type;
    uint16_t channel;
    uint32_t size;
    const uint8_t *payload;
};

enum amqp_framing {
    AMQP_FRAMING_WHOLE,
    AMQP_FRAMING_PARTIAL,
    AMQP_FRAMING_TOO_LARGE,
    AMQP_FRAMING_BAD_END
};

/* Looks at the frame that `input` starts with. It takes up `size + AMQP_FRAME_OVERHEAD` bytes. */
static ALWAYS_INLINE enum amqp_framing amqp_frame_read(const uint8_t *input, size_t size,
                                                       uint32_t payload_max,
                                                       struct amqp_frame *out_frame)
{
    if (UNLIKELY(size < AMQP_FRAME_HEAD_BYTES)) {
        return AMQP_FRAMING_PARTIAL;
    }
    *out_frame = (struct amqp_frame){input[0], warren__load16(input + 1), warren__load32(input + 3),
                                     input + AMQP_FRAME_HEAD_BYTES};
    if (UNLIKELY(out_frame->size > payload_max)) {
        return AMQP_FRAMING_TOO_LARGE;
    }
    if (UNLIKELY(size - AMQP_FRAME_HEAD_BYTES <= out_frame->size)) {
        return AMQP_FRAMING_PARTIAL;
    }
    return out_frame->payload[out_frame->size] == AMQP_FRAME_END ? AMQP_FRAMING_WHOLE
                                                                 : AMQP_FRAMING_BAD_END;
}

static ALWAYS_INLINE struct amqp_reader amqp_frame_reader(const struct amqp_frame *frame)
{
    return (struct amqp_reader){frame->payload, frame->payload + frame->size, false};
}

static ALWAYS_INLINE warren_bytes amqp_take_bytes(struct amqp_reader *reader, size_t size)
{
    if (UNLIKELY((size_t)(reader->end - reader->at) < size)) {
        reader->failed = true;
        size = 0;
    }
    reader->at += size;
    return (warren_bytes){reader->at - size, size};
}

static ALWAYS_INLINE warren_bytes amqp_take_rest(struct amqp_reader *reader)
{
    return amqp_take_bytes(reader, (size_t)(reader->end - reader->at));
}

/* Also a run of bit fields, the first of which is the lowest bit. */
static ALWAYS_INLINE uint8_t amqp_take8(struct amqp_reader *reader)
{
    warren_bytes bytes = amqp_take_bytes(reader, 1);
    return bytes.size ? *(const uint8_t *)bytes.data : 0;
}

static ALWAYS_INLINE uint16_t amqp_take16(struct amqp_reader *reader)
{
    warren_bytes bytes = amqp_take_bytes(reader, 2);
    return bytes.size ? warren__load16(bytes.data) : 0;
}

static ALWAYS_INLINE uint32_t amqp_take32(struct amqp_reader *reader)
{
    warren_bytes bytes = amqp_take_bytes(reader, 4);
    return bytes.size ? warren__load32(bytes.data) : 0;
}

static ALWAYS_INLINE uint64_t amqp_take64(struct amqp_reader *reader)
{
    warren_bytes bytes = amqp_take_bytes(reader, 8);
    return bytes.size ? warren__load64(bytes.data) : 0;
}

static ALWAYS_INLINE warren_bytes amqp_take_short(struct amqp_reader *reader)
{
    return amqp_take_bytes(reader, amqp_take8(reader));
}

static inline warren_bytes amqp_take_long(struct amqp_reader *reader)
{
    return amqp_take_bytes(reader, amqp_take32(reader));
}

/* Its fields are not checked here; warren_table_encode does that. */
static inline warren_table amqp_take_table(struct amqp_reader *reader)
{
    return (warren_table){.encoded = amqp_take_long(reader)};
}

/* Whether every field was there, and nothing else. */
static ALWAYS_INLINE bool amqp_reader_is_done(const struct amqp_reader *reader)
{
    return !reader->failed && reader->at == reader->end;
}

/* A method frame's method. Other frames, and one too short to say, have AMQP_NO_METHOD. */
static ALWAYS_INLINE uint32_t amqp_frame_method(const struct amqp_frame *frame)
{
    return frame->type == AMQP_FRAME_METHOD && frame->size >= 4 ? warren__load32(frame->payload)
                                                                : AMQP_NO_METHOD;
}

/* ---- Writing ------------------------------------------------------------------------------- */

/* A number of `width` bytes; with `data`, that is the size of the bytes that follow it. */
struct amqp_field {
    uint8_t width;
    uint64_t number;
    const void *data;
};

static ALWAYS_INLINE struct amqp_field amqp_u8(unsigned number)
{
    return (struct amqp_field){1, number, NULL};
}

static ALWAYS_INLINE struct amqp_field amqp_u16(unsigned number)
{
    return (struct amqp_field){2, number, NULL};
}

/* A larger count is sent as the largest that fits. */
static ALWAYS_INLINE struct amqp_field amqp_u32(uint64_t number)
{
    return (struct amqp_field){4, MIN_OF(number, UINT32_MAX), NULL};
}

static ALWAYS_INLINE struct amqp_field amqp_u64(uint64_t number)
{
    return (struct amqp_field){8, number, NULL};
}

/* At most 255 bytes. */
static ALWAYS_INLINE struct amqp_field amqp_short(warren_bytes bytes)
{
    return (struct amqp_field){1, bytes.size, bytes.data};
}

/* A long string, or a table's `encoded` form. */
static ALWAYS_INLINE struct amqp_field amqp_long(warren_bytes bytes)
{
    return (struct amqp_field){4, bytes.size, bytes.data};
}

/* The two values that a function's `fields` and `count` take. */
#define AMQP_FIELDS(...)                                                                           \
    (const struct amqp_field[]){__VA_ARGS__},                                                      \
        sizeof((const struct amqp_field[]){__VA_ARGS__}) / sizeof(struct amqp_field)
#define AMQP_NO_FIELDS NULL, 0

void warren__amqp_send_method(struct session *session, uint16_t channel, enum amqp_method method,
                              const struct amqp_field *fields, size_t count);

void warren__amqp_send_heartbeat(struct session *session);

/* Sends connection.close on channel 0, and otherwise channel.close. Long text is cut. */
void warren__amqp_send_close(struct session *session, uint16_t channel, enum amqp_code code,
                             const char *text, uint32_t cause);

/*
 * A method with content is written piece by piece, as it is most of the traffic:
 *
 *     uint8_t *frame = warren__session_reserve(session, amqp_content_room(&content));
 *     uint8_t *at = amqp_put_method(frame, channel, AMQP_BASIC_PUBLISH);
 *     ...the method's fields, with amqp_put_short and the stores of base/bytes.h...
 *     amqp_send_content(session, amqp_end_frame(frame, at), &content);
 */
struct amqp_content {
    uint16_t channel;
    uint32_t frame_max;
    warren_bytes properties; /* Encoded, or empty. See amqp_content_fits. */
    warren_bytes body;

    /* If set, a large body is not copied, and this is called once the body is no longer needed. */
    void (*release)(void *context);
    void *context;
    bool lends; /* The body counts as large whatever its size, which is not 0. */
};

/* Properties cannot be split between frames. */
static ALWAYS_INLINE uint32_t amqp_properties_max(uint32_t frame_max)
{
    return frame_max - AMQP_FRAME_OVERHEAD - AMQP_CONTENT_HEAD_BYTES;
}

static ALWAYS_INLINE bool amqp_content_fits(const struct amqp_content *content)
{
    return content->properties.size <= amqp_properties_max(content->frame_max);
}

/* Whether the body goes in a single frame, as a copy. */
static ALWAYS_INLINE bool amqp_content_is_small(const struct amqp_content *content)
{
    return !content->lends && content->body.size < AMQP_LEND_BYTES &&
           content->body.size <= content->frame_max - AMQP_FRAME_OVERHEAD;
}

/* Enough for a method of three short strings and some numbers, the header, and a small body. */
static ALWAYS_INLINE size_t amqp_content_room(const struct amqp_content *content)
{
    return 1024 + content->properties.size +
           (amqp_content_is_small(content) ? content->body.size : 0);
}

/* Room for all of a content with `release`, or NULL. The session goes on either way. */
static ALWAYS_INLINE uint8_t *amqp_try_reserve_lent(struct session *session,
                                                    const struct amqp_content *content)
{
    size_t loans = amqp_content_is_small(content)
                       ? 0
                       : content->body.size / (content->frame_max - AMQP_FRAME_OVERHEAD) + 1;
    return warren__session_try_reserve(
        session, amqp_content_room(content) + loans * AMQP_FRAME_OVERHEAD, loans);
}

/* Starts a frame whose size amqp_end_frame will fill in. */
static ALWAYS_INLINE uint8_t *amqp_put_head(uint8_t *frame, uint8_t type, uint16_t channel)
{
    frame[0] = type;
    warren__store16(frame + 1, channel);
    return frame + AMQP_FRAME_HEAD_BYTES;
}

static ALWAYS_INLINE uint8_t *amqp_put_method(uint8_t *frame, uint16_t channel,
                                              enum amqp_method method)
{
    return warren__store32(amqp_put_head(frame, AMQP_FRAME_METHOD, channel), (uint32_t)method);
}

static ALWAYS_INLINE uint8_t *amqp_put_short(uint8_t *at, warren_bytes bytes)
{
    *at = (uint8_t)bytes.size;
    return warren__store_bytes(at + 1, bytes);
}

static ALWAYS_INLINE uint8_t *amqp_end_frame(uint8_t *frame, uint8_t *at)
{
    warren__store32(frame + 3, (uint32_t)(at - frame - AMQP_FRAME_HEAD_BYTES));
    *at = AMQP_FRAME_END;
    return at + 1;
}

void warren__amqp_send_large_body(struct session *session, const struct amqp_content *content);

/* Writes the header and the body at `frame`, which is in reserved room, and commits it all. */
static ALWAYS_INLINE void amqp_send_content(struct session *session, uint8_t *frame,
                                            const struct amqp_content *content)
{
    uint8_t *at = amqp_put_head(frame, AMQP_FRAME_HEADER, content->channel);
    at = warren__store64(warren__store32(at, AMQP_CLASS_BASIC << 16), content->body.size);
    at = content->properties.size ? warren__store_bytes(at, content->properties)
                                  : warren__store16(at, 0);
    frame = amqp_end_frame(frame, at);
    if (UNLIKELY(!amqp_content_is_small(content))) {
        struct amqp_content large = *content; /* So that a small one can stay in registers. */
        warren__session_commit(session, frame);
        warren__amqp_send_large_body(session, &large);
        return;
    }
    if (content->body.size) {
        at = amqp_put_head(frame, AMQP_FRAME_BODY, content->channel);
        frame = amqp_end_frame(frame, warren__store_bytes(at, content->body));
    }
    warren__session_commit(session, frame);
    if (content->release) {
        content->release(content->context);
    }
}

#endif
