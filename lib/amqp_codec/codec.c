#include "amqp_codec/codec.h"

#include <stdio.h>

const char *warren__amqp_code_name(enum amqp_code code)
{
    static const struct {
        enum amqp_code code;
        char name[20];
    } names[] = {
        {AMQP_REPLY_SUCCESS, "REPLY_SUCCESS"},
        {AMQP_CONTENT_TOO_LARGE, "CONTENT_TOO_LARGE"},
        {AMQP_NO_ROUTE, "NO_ROUTE"},
        {AMQP_CONNECTION_FORCED, "CONNECTION_FORCED"},
        {AMQP_ACCESS_REFUSED, "ACCESS_REFUSED"},
        {AMQP_NOT_FOUND, "NOT_FOUND"},
        {AMQP_RESOURCE_LOCKED, "RESOURCE_LOCKED"},
        {AMQP_PRECONDITION_FAILED, "PRECONDITION_FAILED"},
        {AMQP_FRAME_ERROR, "FRAME_ERROR"},
        {AMQP_SYNTAX_ERROR, "SYNTAX_ERROR"},
        {AMQP_COMMAND_INVALID, "COMMAND_INVALID"},
        {AMQP_CHANNEL_ERROR, "CHANNEL_ERROR"},
        {AMQP_UNEXPECTED_FRAME, "UNEXPECTED_FRAME"},
        {AMQP_RESOURCE_ERROR, "RESOURCE_ERROR"},
        {AMQP_NOT_ALLOWED, "NOT_ALLOWED"},
        {AMQP_NOT_IMPLEMENTED, "NOT_IMPLEMENTED"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i].code == code) {
            return names[i].name;
        }
    }
    return "INTERNAL_ERROR";
}

void warren__amqp_send_method(struct session *session, uint16_t channel, enum amqp_method method,
                              const struct amqp_field *fields, size_t count)
{
    size_t size = AMQP_FRAME_OVERHEAD + 4;
    for (size_t i = 0; i < count; i++) {
        size += fields[i].width + (fields[i].data ? (size_t)fields[i].number : 0);
    }
    uint8_t *frame = warren__session_reserve(session, size);
    if (!frame) {
        return;
    }
    uint8_t *at = amqp_put_method(frame, channel, method);
    for (const struct amqp_field *field = fields; count-- > 0; field++) {
        for (unsigned left = field->width; left-- > 0;) {
            *at++ = (uint8_t)(field->number >> 8 * left);
        }
        if (field->data) {
            at = warren__store_bytes(at, (warren_bytes){field->data, (size_t)field->number});
        }
    }
    warren__session_commit(session, amqp_end_frame(frame, at));
}

void warren__amqp_send_heartbeat(struct session *session)
{
    static const uint8_t frame[] = {AMQP_FRAME_HEARTBEAT, 0, 0, 0, 0, 0, 0, AMQP_FRAME_END};
    warren__session_send(session, frame, sizeof frame);
}

void warren__amqp_send_close(struct session *session, uint16_t channel, enum amqp_code code,
                             const char *text, uint32_t cause)
{
    char reply[WARREN_NAME_MAX + 2];
    (void)snprintf(reply, sizeof reply, "%s - %s", warren__amqp_code_name(code), text);
    size_t size = strlen(reply);
    if (size > WARREN_NAME_MAX) {
        /* Clients decode the text, so it must not end in the middle of a UTF-8 character. */
        size = WARREN_NAME_MAX - strlen("...");
        while (((uint8_t)reply[size] & 0xc0) == 0x80) {
            size--;
        }
        memcpy(reply + size, "...", sizeof "...");
    }
    warren__amqp_send_method(
        session, channel, channel ? AMQP_CHANNEL_CLOSE : AMQP_CONNECTION_CLOSE,
        AMQP_FIELDS(amqp_u16(code), amqp_short(warren_text(reply)), amqp_u32(cause)));
}

void warren__amqp_send_large_body(struct session *session, const struct amqp_content *content)
{
    const uint8_t *at = content->body.data;
    for (size_t left = content->body.size; left > 0;) {
        warren_bytes part = {at, MIN_OF(left, content->frame_max - AMQP_FRAME_OVERHEAD)};
        at += part.size;
        left -= part.size;

        uint8_t head[AMQP_FRAME_HEAD_BYTES];
        amqp_put_head(head, AMQP_FRAME_BODY, content->channel);
        warren__store32(head + 3, (uint32_t)part.size);
        warren__session_send(session, head, sizeof head);
        if (content->release) {
            warren__output_lend(session->host, &session->output, part,
                                left ? NULL : content->release, content->context);
        } else {
            warren__session_send(session, part.data, part.size);
        }
        warren__session_send(session, &(uint8_t){AMQP_FRAME_END}, 1);
    }
}
