#include "client.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    INPUT_BYTES = 3 * FRAME_MAX,
    METHOD_BYTES = 1024,
    PATIENCE_S = 60
};

/* Puts a frame on the one channel around the payload at `start + FRAME_PREFIX`. Returns its end. */
static uint8_t *frame_finish(uint8_t *start, uint8_t type, size_t payload_size)
{
    uint8_t *payload = store(store(store(start, type, 1), 1, 2), payload_size, 4);
    return store(payload + payload_size, FRAME_END, 1);
}

static uint8_t *store_string(uint8_t *at, warren_bytes string, size_t length_size)
{
    at = store(at, string.size, length_size);
    if (string.size) {
        memcpy(at, string.data, string.size);
    }
    return at + string.size;
}

static uint8_t *store_listed(uint8_t *at, const char *layout, va_list fields)
{
    for (; *layout; layout++) {
        if (*layout == 's') {
            at = store_string(at, warren_text(va_arg(fields, const char *)), 1);
        } else if (*layout == 'S') {
            at = store_string(at, va_arg(fields, warren_bytes), 4);
        } else {
            at = store(at, va_arg(fields, unsigned), (size_t)(*layout - '0'));
        }
    }
    return at;
}

uint8_t *store_fields(uint8_t *at, const char *layout, ...)
{
    va_list fields;
    va_start(fields, layout);
    at = store_listed(at, layout, fields);
    va_end(fields);
    return at;
}

static uint8_t *store_method(uint8_t *start, enum method method, const char *layout, va_list fields)
{
    uint8_t *at = store_listed(store(start + FRAME_PREFIX, method, 4), layout, fields);
    at = frame_finish(start, FRAME_METHOD, (size_t)(at - start) - FRAME_PREFIX);
    if (method < CHANNEL_OPEN) {
        store(start + 1, 0, 2); /* The connection's own methods go on channel 0. */
    }
    return at;
}

uint8_t *frame_method(uint8_t *at, enum method method, const char *layout, ...)
{
    va_list fields;
    va_start(fields, layout);
    at = store_method(at, method, layout, fields);
    va_end(fields);
    return at;
}

uint8_t *frame_content(uint8_t *at, warren_bytes properties, warren_bytes body)
{
    memcpy(store_fields(at + FRAME_PREFIX, "48", 60 << 16, (unsigned)body.size), properties.data,
           properties.size);
    at = frame_finish(at, FRAME_HEADER, 12 + properties.size);
    for (size_t done = 0, size; done < body.size; done += size) {
        size = MIN(body.size - done, FRAME_MAX - FRAME_OVERHEAD);
        memcpy(at + FRAME_PREFIX, (const uint8_t *)body.data + done, size);
        at = frame_finish(at, FRAME_BODY, size);
    }
    return at;
}

int socket_connect(int port)
{
    int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) {
        give_up("no socket: %s", strerror(errno));
    }
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0) {
        close(descriptor);
        return -1;
    }
    struct timeval patience = {.tv_sec = PATIENCE_S};
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return descriptor;
}

void socket_write_all(int socket, const void *data, size_t size)
{
    if (send(socket, data, size, MSG_NOSIGNAL) != (ssize_t)size) {
        give_up("cannot write to the broker: %s", strerror(errno));
    }
}

void client_receive(struct client *client)
{
    client->received -= client->taken;
    memmove(client->input, client->input + client->taken, client->received);
    client->taken = 0;
    ssize_t size =
        recv(client->socket, client->input + client->received, INPUT_BYTES - client->received, 0);
    if (size <= 0) {
        give_up("cannot read from the broker: %s", size ? strerror(errno) : "it hung up");
    }
    client->received += (size_t)size;
}

void client_fail_on(struct frame frame)
{
    if (frame_is(frame, CONNECTION_CLOSE) || frame_is(frame, CHANNEL_CLOSE)) {
        give_up("the broker says: %.*s", frame.payload[6], (const char *)frame.payload + 7);
    }
    uint32_t method = frame.type == FRAME_METHOD ? read32(frame.payload) : 0;
    give_up("unexpected frame of type %u (method %u/%u)", frame.type, method >> 16,
            method & 0xffff);
}

struct frame client_await(struct client *client, uint8_t type)
{
    struct frame frame;
    while (!client_next_frame(client, &frame)) {
        client_receive(client);
    }
    if (frame.type != type) {
        client_fail_on(frame);
    }
    return frame;
}

static const uint8_t *await_method(struct client *client, uint32_t method)
{
    struct frame frame = client_await(client, FRAME_METHOD);
    if (!frame_is(frame, method)) {
        client_fail_on(frame);
    }
    return frame.payload + 4;
}

static void send_method(struct client *client, enum method method, const char *layout,
                        va_list fields)
{
    uint8_t frame[METHOD_BYTES];
    uint8_t *end = store_method(frame, method, layout, fields);
    socket_write_all(client->socket, frame, (size_t)(end - frame));
}

void client_send(struct client *client, enum method method, const char *layout, ...)
{
    va_list fields;
    va_start(fields, layout);
    send_method(client, method, layout, fields);
    va_end(fields);
}

const uint8_t *client_call(struct client *client, enum method method, const char *layout, ...)
{
    va_list fields;
    va_start(fields, layout);
    send_method(client, method, layout, fields);
    va_end(fields);
    return await_method(client, method == CONNECTION_START_OK ? CONNECTION_TUNE : method + 1);
}

void client_open(struct client *client, int port)
{
    *client = (struct client){.input = malloc(INPUT_BYTES)}; /* Not zeroed: that would be timed. */
    if (!client->input) {
        give_up("out of memory");
    }
    uint64_t start_ns = now_ns();
    while ((client->socket = socket_connect(port)) < 0) {
        uint64_t waited_ns = now_ns() - start_ns;
        if (waited_ns > PATIENCE_S * NS_PER_SECOND) {
            give_up("nothing listens on port %d", port);
        }
        sleep_ns(waited_ns / 1000); /* Precise for a quick start, and light on a slow one. */
    }
    socket_write_all(client->socket, "AMQP\0\0\x09\x01", 8);
    await_method(client, CONNECTION_START);
    client_call(client, CONNECTION_START_OK, "4sSs", 0, "PLAIN",
                (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"), "en_US");
    client_send(client, CONNECTION_TUNE_OK, "242", 1, FRAME_MAX, 0);
    client_call(client, CONNECTION_OPEN, "ss1", "/", "", 0);
    client_call(client, CHANNEL_OPEN, "s", "");
}

int client_detach(struct client *client)
{
    free(client->input);
    client->input = NULL;
    return client->socket;
}

void client_close(struct client *client)
{
    client_call(client, CONNECTION_CLOSE, "2s4", 200, "", 0);
    close(client_detach(client));
}
