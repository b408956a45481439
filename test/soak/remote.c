/* A client that speaks AMQP over a loopback socket. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "amqp/peer.h"
#include "soak.h"

enum {
    FRAME_BYTES = 32768
};

struct remote {
    int socket;
    struct script out;
    bool confirming;
    uint64_t published; /* On this channel. */
    size_t taken;
    size_t received;
    uint8_t in[2 * FRAME_BYTES];
    uint8_t body[BODY_BYTES_MAX];
};

static void remote_send(struct remote *remote, size_t size)
{
    for (size_t sent = 0; sent < size;) {
        ssize_t part = send(remote->socket, remote->out.data + sent, size - sent, MSG_NOSIGNAL);
        if (part < 0 && errno != EINTR) {
            give_up("cannot write to the broker: %s", strerror(errno));
        }
        sent += part > 0 ? (size_t)part : 0;
    }
    remote->out.size = 0;
}

/* Sends what is waiting only when there is nothing to read, so that settlements go in batches. */
static bool remote_frame(struct remote *remote, int timeout_ms, struct amqp_frame *out_frame)
{
    while (amqp_frame_read(remote->in + remote->taken, remote->received - remote->taken,
                           FRAME_BYTES, out_frame) != AMQP_FRAMING_WHOLE) {
        remote_send(remote, remote->out.size);
        remote->received -= remote->taken;
        memmove(remote->in, remote->in + remote->taken, remote->received);
        remote->taken = 0;
        if (poll(&(struct pollfd){remote->socket, POLLIN, 0}, 1, timeout_ms) == 0) {
            return false;
        }
        ssize_t size = recv(remote->socket, remote->in + remote->received,
                            sizeof remote->in - remote->received, 0);
        if (size <= 0) {
            give_up("cannot read from the broker: %s", size ? strerror(errno) : "it hung up");
        }
        remote->received += (size_t)size;
    }
    remote->taken += out_frame->size + AMQP_FRAME_OVERHEAD;
    uint32_t method = amqp_frame_method(out_frame);
    if (method == AMQP_CHANNEL_CLOSE || method == AMQP_CONNECTION_CLOSE) {
        give_up("the broker says: %.*s", out_frame->payload[6], out_frame->payload + 7);
    }
    if (method == AMQP_BASIC_NACK || method == AMQP_BASIC_RETURN) {
        give_up("the broker refused or returned a message");
    }
    return true;
}

/* Passes over other frames, and returns the method's fields. */
static struct amqp_reader remote_await(struct remote *remote, uint32_t method)
{
    struct amqp_frame frame;
    while (!remote_frame(remote, WARREN_FOREVER, &frame) || amqp_frame_method(&frame) != method) {
    }
    struct amqp_reader fields = amqp_frame_reader(&frame);
    amqp_take32(&fields);
    return fields;
}

static void remote_call(struct remote *remote, uint32_t method, const struct amqp_field *fields,
                        size_t count)
{
    script_method(&remote->out, 1, method, fields, count);
    remote_await(remote, method + 1);
}

static void *remote_open(struct soak *soak)
{
    struct remote *remote = calloc(1, sizeof *remote);
    assert_non_null(remote);
    remote->socket = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(soak->port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (remote->socket < 0 ||
        connect(remote->socket, (struct sockaddr *)&address, sizeof address) != 0) {
        give_up("cannot connect: %s", strerror(errno));
    }
    setsockopt(remote->socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    script_handshake(&remote->out, FRAME_BYTES, 0);
    remote_await(remote, AMQP_CHANNEL_OPEN_OK);
    return remote;
}

static void remote_close(void *client, bool abruptly)
{
    struct remote *remote = client;
    if (abruptly) { /* In the middle of a frame, and with a reset every other time. */
        remote_send(remote, remote->out.size / 2);
        struct linger reset = {.l_onoff = (int)(remote->received % 2)};
        setsockopt(remote->socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    } else {
        script_close(&remote->out, 0);
        remote_await(remote, AMQP_CONNECTION_CLOSE_OK);
    }
    close(remote->socket);
    free(remote->out.data);
    free(remote);
}

static void remote_renew_channel(void *client)
{
    struct remote *remote = client;
    script_close(&remote->out, 1);
    remote_await(remote, AMQP_CHANNEL_CLOSE_OK);
    remote_call(remote, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    remote->confirming = false;
    remote->published = 0;
}

static void remote_write_message(struct remote *remote, const warren_message *message)
{
    script_method(&remote->out, 1, AMQP_BASIC_PUBLISH,
                  AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(message->exchange)),
                              amqp_short(warren_text(message->routing_key)), amqp_u8(1)));
    script_header(&remote->out, 1, message->body.size, message->encoded_properties);
    for (size_t at = 0; at < message->body.size; at += FRAME_BYTES / 2) {
        script_frame(&remote->out, AMQP_FRAME_BODY, 1,
                     (warren_bytes){(const char *)message->body.data + at,
                                    MIN_OF(FRAME_BYTES / 2, message->body.size - at)});
    }
}

static void remote_publish(void *client, const warren_message *messages, size_t count, bool confirm)
{
    struct remote *remote = client;
    if (!remote->confirming) {
        remote_call(remote, AMQP_CONFIRM_SELECT, AMQP_FIELDS(amqp_u8(0)));
        remote->confirming = true;
    }
    for (size_t i = 0; i < count; i++) {
        remote_write_message(remote, &messages[i]);
    }
    uint64_t first = remote->published + 1;
    remote->published += count;
    for (uint64_t waiting = (UINT64_C(1) << count) - 1; waiting && confirm;) {
        struct amqp_reader fields = remote_await(remote, AMQP_BASIC_ACK);
        uint64_t index = amqp_take64(&fields) - first;
        if (index >= count || !(waiting >> index & 1)) {
            give_up("a confirm names a message that is not waiting for one");
        }
        uint64_t bit = UINT64_C(1) << index;
        waiting &= ~(amqp_take8(&fields) ? 2 * bit - 1 : bit);
    }
}

static void remote_consume(void *client, const char *queue, uint16_t prefetch)
{
    struct remote *remote = client;
    remote_call(remote, AMQP_BASIC_QOS, AMQP_FIELDS(amqp_u32(0), amqp_u16(prefetch), amqp_u8(0)));
    script_consume(&remote->out, 1, queue, false);
    remote_await(remote, AMQP_BASIC_CONSUME_OK);
}

static bool remote_receive(void *client, struct received *out_received)
{
    struct remote *remote = client;
    struct amqp_frame frame;
    if (!remote_frame(remote, NAP_MS, &frame)) {
        return false;
    }
    struct amqp_reader fields = amqp_frame_reader(&frame);
    assert_int_equal(amqp_take32(&fields), AMQP_BASIC_DELIVER);
    amqp_take_short(&fields);
    out_received->tag = amqp_take64(&fields);
    out_received->redelivered = amqp_take8(&fields);

    assert_true(remote_frame(remote, WARREN_FOREVER, &frame) && frame.type == AMQP_FRAME_HEADER);
    size_t size = (size_t)warren__load64(frame.payload + 4);
    for (size_t at = 0; at < size; at += frame.size) {
        assert_true(remote_frame(remote, WARREN_FOREVER, &frame) && frame.type == AMQP_FRAME_BODY);
        assert_true(at + frame.size <= sizeof remote->body);
        memcpy(remote->body + at, frame.payload, frame.size);
    }
    out_received->body = (warren_bytes){remote->body, size};
    return true;
}

static void remote_settle(void *client, uint64_t tag, bool multiple, warren_outcome outcome)
{
    struct remote *remote = client;
    unsigned flags = (multiple ? 1 : 0) | (outcome == WARREN_REQUEUE ? 2 : 0);
    script_method(&remote->out, 1, outcome == WARREN_ACK ? AMQP_BASIC_ACK : AMQP_BASIC_NACK,
                  AMQP_FIELDS(amqp_u64(tag), amqp_u8(flags)));
}

static void remote_declare(void *client, const char *queue, bool durable)
{
    struct remote *remote = client;
    script_declare(&remote->out, 1, queue, durable ? 2 : 4);
    remote_await(remote, AMQP_QUEUE_DECLARE_OK);
}

static void remote_bind(void *client, const char *queue, const char *key, bool bound)
{
    /* Only a bind has flags before its empty table. */
    remote_call(client, bound ? AMQP_QUEUE_BIND : AMQP_QUEUE_UNBIND,
                AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(queue)),
                            amqp_short(warren_text("amq.topic")), amqp_short(warren_text(key)),
                            {.width = bound}, amqp_u32(0)));
}

static void remote_remove(void *client, const char *queue)
{
    remote_call(client, AMQP_QUEUE_DELETE,
                AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(queue)), amqp_u8(0)));
}

const struct client_calls remote_calls = {
    remote_open,    remote_close,  remote_renew_channel, remote_publish, remote_consume,
    remote_receive, remote_settle, remote_declare,       remote_bind,    remote_remove};
