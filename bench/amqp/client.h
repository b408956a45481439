/*
 * Just enough of an AMQP client to load a broker: one channel on a loopback socket. It shares no
 * code with warren's codec, so the two check each other. Any surprise ends the program.
 */
#ifndef WARREN_BENCH_AMQP_CLIENT_H
#define WARREN_BENCH_AMQP_CLIENT_H

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "../support/measure.h"

enum {
    FRAME_METHOD = 1,
    FRAME_HEADER = 2,
    FRAME_BODY = 3,
    FRAME_END = 0xCE,
    FRAME_PREFIX = 7,
    FRAME_OVERHEAD = 8,
    FRAME_MAX = 131072,
    ACK_BYTES = 21
};

/* A class and a method as one word. The answer to a method is the next one. */
enum method {
    CONNECTION_START = 10 << 16 | 10,
    CONNECTION_START_OK = 10 << 16 | 11,
    CONNECTION_TUNE = 10 << 16 | 30,
    CONNECTION_TUNE_OK = 10 << 16 | 31,
    CONNECTION_OPEN = 10 << 16 | 40,
    CONNECTION_CLOSE = 10 << 16 | 50,
    CHANNEL_OPEN = 20 << 16 | 10,
    CHANNEL_CLOSE = 20 << 16 | 40,
    EXCHANGE_DECLARE = 40 << 16 | 10,
    EXCHANGE_DELETE = 40 << 16 | 20,
    EXCHANGE_BIND = 40 << 16 | 30,
    QUEUE_DECLARE = 50 << 16 | 10,
    QUEUE_BIND = 50 << 16 | 20,
    QUEUE_PURGE = 50 << 16 | 30,
    QUEUE_DELETE = 50 << 16 | 40,
    QUEUE_UNBIND = 50 << 16 | 50,
    BASIC_QOS = 60 << 16 | 10,
    BASIC_CONSUME = 60 << 16 | 20,
    BASIC_CANCEL = 60 << 16 | 30,
    BASIC_PUBLISH = 60 << 16 | 40,
    BASIC_DELIVER = 60 << 16 | 60,
    BASIC_GET = 60 << 16 | 70,
    BASIC_GET_OK = 60 << 16 | 71,
    BASIC_GET_EMPTY = 60 << 16 | 72,
    BASIC_ACK = 60 << 16 | 80,
    BASIC_NACK = 60 << 16 | 120,
    CONFIRM_SELECT = 85 << 16 | 10,
    TX_SELECT = 90 << 16 | 10,
    TX_COMMIT = 90 << 16 | 20
};

struct frame {
    uint8_t type;
    uint32_t size;
    const uint8_t *payload;
};

struct client {
    int socket;
    uint8_t *input; /* Bytes from `taken` to `received` are still to be parsed. */
    size_t taken;
    size_t received;
};

static inline double now_s(void)
{
    return (double)now_ns() / 1e9;
}

static inline uint32_t read32(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static inline uint64_t read64(const uint8_t *at)
{
    return (uint64_t)read32(at) << 32 | read32(at + 4);
}

/* Writes the low `size` bytes of `value`, big-endian, and returns their end. */
static inline uint8_t *store(uint8_t *at, uint64_t value, size_t size)
{
    uint64_t big = htobe64(value);
    memcpy(at, (const uint8_t *)&big + sizeof big - size, size);
    return at + size;
}

/*
 * Writes fields and returns their end. Each letter of `layout` takes one argument: 1, 2, 4 or 8 an
 * unsigned of that many bytes; s a short string; S a warren_bytes, as a long string or a table.
 */
uint8_t *store_fields(uint8_t *at, const char *layout, ...);

/* The same, as a method frame. */
uint8_t *frame_method(uint8_t *at, enum method method, const char *layout, ...);

/* Writes a content header with these encoded properties, and the body's frames. */
uint8_t *frame_content(uint8_t *at, warren_bytes properties, warren_bytes body);

/* A connected socket with Nagle's algorithm off, or -1 if nothing listens on the loopback port. */
int socket_connect(int port);
void socket_write_all(int socket, const void *data, size_t size);

/* Logs in as guest and opens the channel, as soon as something listens on the port. */
void client_open(struct client *client, int port);

/* Frees everything but the socket, for a client that will stay idle, and returns that. */
int client_detach(struct client *client);

/* Says goodbye, so that the broker has let go of everything when this returns. */
void client_close(struct client *client);

/* Sends a method, as for frame_method. */
void client_send(struct client *client, enum method method, const char *layout, ...);

/* The same, and returns the fields of the answer. */
const uint8_t *client_call(struct client *client, enum method method, const char *layout, ...);

/* Reads once, waiting for the first byte. Earlier frames are no longer valid. */
void client_receive(struct client *client);

/* Waits for the next frame, which must be of this type. */
struct frame client_await(struct client *client, uint8_t type);

/* Ends the program with the reason in a close method, or with whatever else the frame is. */
_Noreturn void client_fail_on(struct frame frame);

/* Takes the next frame, if all of it has been received. */
static inline bool client_next_frame(struct client *client, struct frame *out_frame)
{
    const uint8_t *at = client->input + client->taken;
    size_t left = client->received - client->taken;
    if (left < FRAME_OVERHEAD || left - FRAME_OVERHEAD < read32(at + 3)) {
        return false;
    }
    *out_frame = (struct frame){at[0], read32(at + 3), at + FRAME_PREFIX};
    client->taken += out_frame->size + FRAME_OVERHEAD;
    return true;
}

static inline bool frame_is(struct frame frame, uint32_t method)
{
    return frame.type == FRAME_METHOD && read32(frame.payload) == method;
}

#endif
