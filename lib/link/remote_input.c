/* What another broker sends to a link, and the heartbeats that show that it is there. */
#include <stdarg.h>
#include <stdio.h>

#include "link/remote.h"

enum {
    REMOTE_FRAME_BYTES_MAX = 16 * 1024 * 1024,
    REMOTE_BODY_BYTES_MAX = 1024 * 1024 * 1024,
    REMOTE_SILENT_BEATS_MAX = 4 /* There are two to an interval. */
};

void warren__link_remote_fail(struct remote_end *remote, warren_status status, const char *format,
                              ...)
{
    if (remote->failure == WARREN_OK) {
        va_list values;
        va_start(values, format);
        (void)vsnprintf(remote->end->error.text, sizeof remote->end->error.text, format, values);
        va_end(values);
        remote->failure = status;
    }
}

/* For a failure after which there is no point in saying goodbye. */
static void remote_break(struct remote_end *remote, const char *why)
{
    warren__link_remote_fail(remote, WARREN_ERR_CLOSED, "%s", why);
    remote->is_open = false;
    warren__session_abort(remote->session, why);
}

/* ---- Deliveries ---------------------------------------------------------------------------- */

static void remote_on_deliver(struct remote_end *remote, struct amqp_reader *reader)
{
    struct remote_delivery *delivery = &remote->delivery;
    (void)amqp_take_short(reader);
    delivery->tag = amqp_take64(reader);
    (void)amqp_take8(reader);
    warren_bytes exchange = amqp_take_short(reader);
    warren_bytes key = amqp_take_short(reader);
    warren__store_bytes(warren__store_bytes(delivery->names, exchange), key);
    delivery->exchange_size = exchange.size;
    delivery->key_size = key.size;
    delivery->next_frame = AMQP_FRAME_HEADER;
    reader->failed |= remote->end != &remote->end->link->source;
}

static void remote_finish_delivery(struct remote_end *remote)
{
    struct link *link = remote->end->link;
    struct remote_delivery *delivery = &remote->delivery;
    if (delivery->bytes.failed) {
        warren__link_remote_fail(remote, WARREN_ERR_NO_MEMORY, "out of memory");
        return;
    }
    uint8_t *exchange = delivery->bytes.data;
    const uint8_t *key = exchange + delivery->exchange_size;
    const uint8_t *properties = key + delivery->key_size;
    struct link_slot slot = {
        .content = {.exchange = {exchange, delivery->exchange_size},
                    .routing_key = {key, delivery->key_size},
                    .encoded_properties = {properties, delivery->properties_size},
                    .body = {properties + delivery->properties_size, delivery->body_size}},
        .memory = exchange};
    delivery->bytes = (struct buffer){0};
    delivery->next_frame = 0;
    if (!warren__link_take(link, delivery->tag, slot)) {
        remote_break(remote, "a delivery came out of turn, or past the prefetch");
    } else if (warren__link_window_is_full(link) && !link->winding_down && !remote->awaited) {
        warren__session_pause(remote->session, true);
    }
}

/* False if the frame is malformed. */
static bool remote_on_content(struct remote_end *remote, const struct amqp_frame *frame)
{
    const warren_host *host = remote->end->link->host;
    struct remote_delivery *delivery = &remote->delivery;
    struct amqp_reader reader = amqp_frame_reader(frame);
    if (frame->type == AMQP_FRAME_HEADER) {
        (void)amqp_take32(&reader);
        uint64_t body_size = amqp_take64(&reader);
        if (reader.failed || body_size > REMOTE_BODY_BYTES_MAX) {
            return false;
        }
        size_t names_size = delivery->exchange_size + delivery->key_size;
        delivery->properties_size = frame->size - AMQP_CONTENT_HEAD_BYTES;
        delivery->body_left = delivery->body_size = (size_t)body_size;
        delivery->next_frame = AMQP_FRAME_BODY;
        warren__buffer_reserve(host, &delivery->bytes,
                               names_size + frame->size +
                                   MIN_OF(delivery->body_size, remote->frame_max));
        warren__buffer_append(host, &delivery->bytes, delivery->names, names_size);
    } else if (frame->size <= delivery->body_left) {
        delivery->body_left -= frame->size;
    } else {
        return false;
    }
    warren_bytes rest = amqp_take_rest(&reader);
    warren__buffer_append(host, &delivery->bytes, rest.data, rest.size);
    if (delivery->body_left == 0) {
        remote_finish_delivery(remote);
    }
    return true;
}

/* ---- Other methods ------------------------------------------------------------------------- */

static void remote_on_confirm(struct remote_end *remote, struct amqp_reader *reader, bool accepted)
{
    struct link *link = remote->end->link;
    uint64_t last = amqp_take64(reader);
    bool multiple = amqp_take8(reader) & 1;
    last = multiple && last == 0 ? remote->next_publish - 1 : last;
    reader->failed |= last >= remote->next_publish;
    if (reader->failed) {
        return;
    }
    uint64_t first = multiple ? remote->oldest_publish : MAX_OF(last, remote->oldest_publish);
    for (uint64_t publish = first; publish <= last; publish++) {
        uint64_t *tag = &remote->tags[publish & link->window.mask];
        warren__link_confirm(link, *tag, accepted);
        *tag = 0;
    }
    while (remote->oldest_publish < remote->next_publish &&
           remote->tags[remote->oldest_publish & link->window.mask] == 0) {
        remote->oldest_publish++;
    }
}

static void remote_on_tune(struct remote_end *remote, struct amqp_reader *reader)
{
    remote->channel_max = amqp_take16(reader);
    uint32_t frame_max = amqp_take32(reader);
    uint16_t heartbeat_s = amqp_take16(reader);
    frame_max = frame_max ? frame_max : REMOTE_FRAME_BYTES;
    reader->failed |= frame_max < AMQP_FRAME_MIN;
    remote->frame_max = MIN_OF(frame_max, (uint32_t)REMOTE_FRAME_BYTES_MAX);
    remote->heartbeat_s = remote->end->uri.heartbeat_s ? remote->end->uri.heartbeat_s : heartbeat_s;
}

static void remote_on_close(struct remote_end *remote, struct amqp_reader *reader, bool whole)
{
    uint16_t code = amqp_take16(reader);
    warren_bytes text = amqp_take_short(reader);
    warren__amqp_send_method(remote->session, whole ? 0 : REMOTE_CHANNEL,
                             whole ? AMQP_CONNECTION_CLOSE_OK : AMQP_CHANNEL_CLOSE_OK,
                             AMQP_NO_FIELDS);
    if (!whole && code == AMQP_NOT_FOUND && remote->may_be_missing) {
        warren__explain(&remote->end->error, "%.*s", BYTES_FORMAT(text));
        remote->not_found = true;
        remote->awaited = AMQP_NO_METHOD;
        return;
    }
    warren__link_remote_fail(remote, WARREN_ERR_CLOSED, "%.*s", BYTES_FORMAT(text));
    remote->is_open &= !whole;
}

/* False if the method is malformed, or has no place here. */
static bool remote_on_method(struct remote_end *remote, const struct amqp_frame *frame)
{
    struct amqp_reader reader = amqp_frame_reader(frame);
    uint32_t method = amqp_take32(&reader);
    switch (method) {
    case AMQP_BASIC_DELIVER:
        remote_on_deliver(remote, &reader);
        break;
    case AMQP_BASIC_ACK:
    case AMQP_BASIC_NACK:
        remote_on_confirm(remote, &reader, method == AMQP_BASIC_ACK);
        break;
    case AMQP_BASIC_RETURN:
        (void)amqp_take16(&reader);
        (void)amqp_take_short(&reader);
        (void)amqp_take_short(&reader);
        remote->failure =
            warren__link_returned(remote->end->link, amqp_take_short(&reader), &remote->end->error);
        break;
    case AMQP_BASIC_CANCEL:
        warren__link_remote_fail(remote, WARREN_ERR_CANCELLED, "the consumer was cancelled");
        break;
    case AMQP_CONNECTION_BLOCKED:
    case AMQP_CONNECTION_UNBLOCKED:
        remote->blocked = method == AMQP_CONNECTION_BLOCKED;
        break;
    case AMQP_CHANNEL_FLOW:
        remote->flow_stopped = !(amqp_take8(&reader) & 1);
        warren__amqp_send_method(remote->session, REMOTE_CHANNEL, AMQP_CHANNEL_FLOW_OK,
                                 AMQP_FIELDS(amqp_u8(!remote->flow_stopped)));
        break;
    case AMQP_CONNECTION_CLOSE:
    case AMQP_CHANNEL_CLOSE:
        remote_on_close(remote, &reader, method == AMQP_CONNECTION_CLOSE);
        break;
    default:
        if (method != remote->awaited) {
            return false;
        }
        remote->awaited = AMQP_NO_METHOD;
        if (method == AMQP_CONNECTION_TUNE) {
            remote_on_tune(remote, &reader);
        } else if (method == AMQP_QUEUE_DECLARE_OK) {
            (void)amqp_take_short(&reader);
            remote->ready_count = amqp_take32(&reader);
        }
    }
    remote->end->blocked = remote->blocked || remote->flow_stopped;
    return !reader.failed;
}

static bool remote_on_frame(struct remote_end *remote, const struct amqp_frame *frame)
{
    uint32_t method = amqp_frame_method(frame);
    if (method == AMQP_CONNECTION_CLOSE_OK) {
        remote_break(remote, "the connection was closed");
        return true;
    }
    if (frame->type == AMQP_FRAME_HEARTBEAT || remote->failure != WARREN_OK) {
        return true;
    }
    uint8_t next_frame = frame->channel ? remote->delivery.next_frame : 0;
    if (frame->channel > REMOTE_CHANNEL || (next_frame && frame->type != next_frame)) {
        return false;
    }
    return next_frame ? remote_on_content(remote, frame)
                      : method != AMQP_NO_METHOD && remote_on_method(remote, frame);
}

/* ---- The session's callbacks --------------------------------------------------------------- */

static bool remote_session_open(struct session *session)
{
    warren__session_send(session, AMQP_PROTOCOL_HEADER, AMQP_PROTOCOL_HEADER_BYTES);
    return true;
}

static size_t remote_session_receive(struct session *session, const uint8_t *input, size_t size)
{
    struct remote_end *remote = session->state;
    size_t used = 0;
    while (session->phase == SESSION_OPEN && !session->paused) {
        /* RabbitMQ lets the headers that it adds take a frame past the agreed size. */
        struct amqp_frame frame;
        enum amqp_framing framing =
            amqp_frame_read(input + used, size - used, 2 * remote->frame_max, &frame);
        if (framing == AMQP_FRAMING_PARTIAL) {
            break;
        }
        if (framing != AMQP_FRAMING_WHOLE || !remote_on_frame(remote, &frame)) {
            remote_break(remote, "the peer does not follow AMQP 0-9-1");
            break;
        }
        used += frame.size + AMQP_FRAME_OVERHEAD;
    }
    return used;
}

void warren__link_remote_schedule_beat(const struct remote_end *remote)
{
    if (remote->heartbeat_s) {
        warren__session_set_deadline(remote->session, remote->session->loop->now_ns +
                                                          NS_PER_MS * 500 * remote->heartbeat_s);
    }
}

static void remote_session_expire(struct session *session)
{
    struct remote_end *remote = session->state;
    bool is_silent = session->bytes_received == remote->bytes_heard && !session->paused;
    remote->bytes_heard = session->bytes_received;
    remote->silent_beats = is_silent ? remote->silent_beats + 1 : 0;
    if (remote->silent_beats == REMOTE_SILENT_BEATS_MAX) {
        remote_break(remote, "the peer's heartbeats have stopped");
        return;
    }
    warren__amqp_send_heartbeat(session);
    warren__link_remote_schedule_beat(remote);
}

static void remote_session_hang_up(struct session *session, bool all_read)
{
    (void)all_read;
    remote_break(session->state, "the peer closed the connection");
}

/* As in the window, one message that is larger than the share is left out. */
static size_t remote_session_count_buffers(struct session *session, size_t bytes)
{
    struct link_end *end = ((struct remote_end *)session->state)->end;
    size_t messages = end == &end->link->source
                          ? warren__link_window_counted_bytes(end->link)
                          : MIN_OF(session->output.lent_bytes, end->share_bytes);
    return warren__link_count(end, bytes + messages);
}

static void remote_session_close(struct session *session, const char *failure)
{
    struct remote_end *remote = session->state;
    warren__link_remote_fail(remote, WARREN_ERR_CLOSED, "%s: %s",
                             remote->is_open ? "the connection was lost" : "cannot connect",
                             failure ? failure : "it was closed");
    remote->session = NULL;
    remote->is_open = false;
}

const struct protocol warren__link_remote_protocol = {.open = remote_session_open,
                                                      .receive = remote_session_receive,
                                                      .expire = remote_session_expire,
                                                      .hang_up = remote_session_hang_up,
                                                      .count_buffers = remote_session_count_buffers,
                                                      .close = remote_session_close};
