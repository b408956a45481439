/*
 * A client that speaks AMQP over a pair of sockets, whose small buffers hide little. Like most
 * clients, it keeps whatever the broker sends while it waits for something else.
 */
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"

enum {
    FRAME_BYTES = 131072,
    TRICKLE_BYTES = 16384
};

struct remote {
    struct client client;
    int socket;
    struct script out;
    size_t sent;

    uint32_t answer; /* The latest method that was no delivery or confirm. */
    bool closed;     /* The broker has closed the channel or the connection. */
    bool confirming;
    uint64_t published; /* Since confirms were asked for. */
    uint64_t confirmed;

    bool arriving; /* A delivery's content is on its way. */
    struct received delivery;
    struct script body;
    size_t in_size;
    uint8_t in[2 * FRAME_BYTES];
};

static struct remote *remote_of(struct client *client)
{
    return CONTAINER_OF(client, struct remote, client);
}

/* ---- Input and output ---------------------------------------------------------------------- */

static void on_method(struct remote *remote, struct amqp_reader fields)
{
    uint32_t method = amqp_take32(&fields);
    switch (method) {
    case AMQP_BASIC_DELIVER:
    case AMQP_BASIC_GET_OK:
        if (method == AMQP_BASIC_DELIVER) {
            remote->delivery.source = *(const uint8_t *)amqp_take_short(&fields).data - '0';
        } else {
            remote->answer = method;
        }
        remote->delivery.tag = amqp_take64(&fields);
        remote->delivery.redelivered = amqp_take8(&fields);
        remote->arriving = true;
        break;
    case AMQP_BASIC_ACK:
    case AMQP_BASIC_NACK: {
        uint64_t tag = amqp_take64(&fields);
        remote->confirmed = amqp_take8(&fields) & 1 ? tag : remote->confirmed + 1;
        if (method == AMQP_BASIC_NACK) {
            client_note_refusal(&remote->client, warren_text("basic.nack"));
        }
        break;
    }
    case AMQP_CHANNEL_CLOSE:
    case AMQP_CONNECTION_CLOSE:
        amqp_take16(&fields);
        client_note_refusal(&remote->client, amqp_take_short(&fields));
        remote->closed = true;
        break;
    case AMQP_CONNECTION_BLOCKED:
    case AMQP_CONNECTION_UNBLOCKED:
        break;
    default:
        remote->answer = method == AMQP_BASIC_GET_EMPTY ? AMQP_BASIC_GET_OK : method;
    }
}

static void on_frame(struct remote *remote, const struct amqp_frame *frame)
{
    if (frame->type == AMQP_FRAME_METHOD) {
        on_method(remote, amqp_frame_reader(frame));
    } else if (frame->type == AMQP_FRAME_HEADER) {
        remote->delivery.size = (uint32_t)warren__load64(frame->payload + 4);
        remote->body.size = 0;
    } else if (frame->type != AMQP_FRAME_HEARTBEAT) {
        CHECK(frame->type == AMQP_FRAME_BODY && remote->arriving);
        script_bytes(&remote->body, frame->payload, frame->size);
        if (remote->body.size >= remote->delivery.size) {
            warren_bytes body = {remote->body.data, remote->body.size};
            client_note_delivery(&remote->client, remote->delivery, body);
            remote->arriving = false;
        }
    }
}

/* This and write_some say whether any byte moved. */
static bool read_some(struct remote *remote)
{
    ssize_t size = recv(remote->socket, remote->in + remote->in_size,
                        sizeof remote->in - remote->in_size, MSG_DONTWAIT);
    if (size <= 0) {
        CHECK(remote->closed || (size < 0 && errno == EAGAIN));
        return false;
    }
    remote->in_size += (size_t)size;
    size_t at = 0;
    for (struct amqp_frame frame; amqp_frame_read(remote->in + at, remote->in_size - at,
                                                  FRAME_BYTES, &frame) == AMQP_FRAMING_WHOLE;) {
        on_frame(remote, &frame);
        at += frame.size + AMQP_FRAME_OVERHEAD;
    }
    remote->in_size -= at;
    memmove(remote->in, remote->in + at, remote->in_size);
    return true;
}

static bool write_some(struct remote *remote)
{
    size_t left = remote->out.size - remote->sent;
    if (left == 0) {
        return false;
    }
    if (remote->client.trickles && left > TRICKLE_BYTES) {
        left = MAX_OF(TRICKLE_BYTES, left / 4);
        nap();
    }
    ssize_t size =
        send(remote->socket, remote->out.data + remote->sent, left, MSG_DONTWAIT | MSG_NOSIGNAL);
    remote->sent += size > 0 ? (size_t)size : 0;
    if (remote->sent == remote->out.size) {
        remote->sent = remote->out.size = 0;
    }
    return size > 0;
}

/* Moves bytes either way. If none can move, it waits for up to a nap, and returns false. */
static bool exchange(struct remote *remote)
{
    bool wrote = write_some(remote);
    bool stepped = remote->client.site->stepped && site_step(remote->client.site);
    if (read_some(remote) || wrote || stepped) {
        return true;
    }
    short events = remote->out.size ? POLLIN | POLLOUT : POLLIN;
    poll(&(struct pollfd){remote->socket, events, 0}, 1, 1);
    return false;
}

static void await(struct remote *remote, uint32_t answer, uint64_t confirms)
{
    remote->answer = AMQP_NO_METHOD;
    for (unsigned naps = 0; !remote->closed && (remote->answer != answer || remote->arriving ||
                                                remote->confirmed < confirms);) {
        naps = exchange(remote) ? 0 : naps + 1;
        if (naps == PATIENCE_MS) {
            give_up("waited in vain for method %u.%u, with %zu bytes unsent and %u unconfirmed",
                    answer >> 16, answer & 0xffff, remote->out.size - remote->sent,
                    (unsigned)(remote->published - remote->confirmed));
        }
    }
}

static void call(struct remote *remote, uint32_t method, const struct amqp_field *fields,
                 size_t count)
{
    script_method(&remote->out, 1, method, fields, count);
    await(remote, method + 1, 0);
}

/* ---- The calls ----------------------------------------------------------------------------- */

static struct client *remote_open(struct site *site, const char *vhost)
{
    struct remote *remote = must_allocate(1, sizeof *remote);
    remote->client.site = site;
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK_OK(warren_listener_adopt(site->listener, ends[1]));
    remote->socket = ends[0];
    script_login(&remote->out, (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"));
    script_method(&remote->out, 0, AMQP_CONNECTION_TUNE_OK,
                  AMQP_FIELDS(amqp_u16(1), amqp_u32(FRAME_BYTES), amqp_u16(0)));
    script_method(&remote->out, 0, AMQP_CONNECTION_OPEN,
                  AMQP_FIELDS(amqp_short(warren_text(vhost)), amqp_u16(0)));
    call(remote, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    return &remote->client;
}

static void remote_close(struct client *client)
{
    struct remote *remote = remote_of(client);
    close(remote->socket);
    free(remote->out.data);
    free(remote->body.data);
}

static void remote_declare(struct client *client, const char *queue)
{
    script_declare(&remote_of(client)->out, 1, queue, 2);
    await(remote_of(client), AMQP_QUEUE_DECLARE_OK, 0);
}

static void remote_publish(struct client *client, const warren_message *message)
{
    struct remote *remote = remote_of(client);
    warren_bytes body = message->body;
    script_method(&remote->out, 1, AMQP_BASIC_PUBLISH,
                  AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(message->exchange)),
                              amqp_short(warren_text(message->routing_key)), amqp_u8(0)));
    script_header(&remote->out, 1, body.size,
                  message->encoded_properties.size ? message->encoded_properties : NO_PROPERTIES);
    for (size_t at = 0, size = 0; at < body.size; at += size) {
        size = MIN_OF(FRAME_BYTES - AMQP_FRAME_OVERHEAD, body.size - at);
        script_frame(&remote->out, AMQP_FRAME_BODY, 1,
                     (warren_bytes){(const uint8_t *)body.data + at, size});
    }
    remote->published += remote->confirming;
}

static bool remote_send(struct client *client)
{
    struct remote *remote = remote_of(client);
    while (write_some(remote) ||
           (remote->out.size && poll(&(struct pollfd){remote->socket, POLLOUT, 0}, 1, 1) > 0 &&
            write_some(remote))) {
    }
    return remote->out.size == 0;
}

static bool remote_begin_upload(struct client *client, const warren_message *message)
{
    remote_publish(client, message);
    remote_of(client)->out.size -= 4 * KIB;
    return remote_send(client);
}

static void remote_use_confirms(struct client *client)
{
    call(remote_of(client), AMQP_CONFIRM_SELECT, AMQP_FIELDS(amqp_u8(0)));
    remote_of(client)->confirming = true;
}

static void remote_sync(struct client *client)
{
    struct remote *remote = remote_of(client);
    script_method(&remote->out, 1, AMQP_CHANNEL_FLOW, AMQP_FIELDS(amqp_u8(1)));
    await(remote, AMQP_CHANNEL_FLOW_OK, remote->published);
}

static void remote_transact(struct client *client, bool commit)
{
    call(remote_of(client), commit ? AMQP_TX_COMMIT : AMQP_TX_SELECT, NULL, 0);
}

/* It does not wait for the answer, so that a client can leave its deliveries unread. */
static void remote_consume(struct client *client, uint16_t prefetch)
{
    struct remote *remote = remote_of(client);
    if (prefetch) {
        call(remote, AMQP_BASIC_QOS, AMQP_FIELDS(amqp_u32(0), amqp_u16(prefetch), amqp_u8(0)));
    }
    enum {
        NO_ACK = 2,
        NO_WAIT = 8
    };
    char tag = (char)('0' + client->sources);
    script_method(&remote->out, 1, AMQP_BASIC_CONSUME,
                  AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(client->queue.text)),
                              amqp_short((warren_bytes){&tag, 1}),
                              amqp_u8(client->auto_ack ? NO_WAIT | NO_ACK : NO_WAIT), amqp_u32(0)));
    remote_send(client);
}

static void remote_fetch(struct client *client)
{
    struct remote *remote = remote_of(client);
    if (client->way == AMQP_GET) {
        call(remote, AMQP_BASIC_GET,
             AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(client->queue.text)),
                         amqp_u8(client->auto_ack)));
    }
    while (client->inbox.size == 0 && exchange(remote)) {
    }
}

static void remote_settle(struct client *client, uint64_t tag, bool up_to, warren_outcome outcome)
{
    unsigned flags = (up_to ? 1 : 0) | (outcome == WARREN_REQUEUE ? 2 : 0);
    script_method(&remote_of(client)->out, 1,
                  outcome == WARREN_ACK ? AMQP_BASIC_ACK : AMQP_BASIC_NACK,
                  AMQP_FIELDS(amqp_u64(tag), amqp_u8(flags)));
}

const struct client_calls remote_calls = {remote_open,         remote_close,        remote_declare,
                                          remote_publish,      remote_begin_upload, remote_send,
                                          remote_use_confirms, remote_sync,         remote_transact,
                                          remote_consume,      remote_fetch,        remote_settle};
