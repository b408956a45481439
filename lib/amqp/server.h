/*
 * A listener and its connections:
 *
 *   listen.c      options, and mounting on the broker
 *   connection.c  frames in, heartbeats, and how a connection ends
 *   handshake.c   logging in and tuning
 *
 * A connection lives on one loop, and all of this is for that thread unless a heading says
 * otherwise. The rules of the message model are the broker's; only those of the wire are here.
 */
#ifndef WARREN_AMQP_SERVER_H
#define WARREN_AMQP_SERVER_H

#include <warren/amqp.h>

#include "amqp_codec/codec.h"
#include "base/map.h"
#include "net/login_brake.h"

/* What a listener's connections share. */
struct amqp_server {
    /* Constant once it listens, with defaults filled in. */
    warren_broker *broker;
    const warren_host *host;
    warren_listener *listener;
    uint16_t channel_max;
    uint16_t heartbeat_s;
    uint32_t frame_max;
    uint32_t handshake_timeout_ms;
    struct buffer properties; /* The encoded table for connection.start. */

    /* Atomic. */
    atomic_size_t portless; /* How many connections have come with no port to be named by. */

    struct login_brake brake; /* Has its own lock. */
};

enum amqp_phase {
    AMQP_AWAIT_PROTOCOL,
    AMQP_AWAIT_START_OK,
    AMQP_LOGIN_HELD, /* The answer to the start-ok waits for the deadline. */
    AMQP_AWAIT_TUNE_OK,
    AMQP_AWAIT_OPEN,
    AMQP_RUNNING,
    AMQP_AWAIT_CLOSE_OK, /* We sent connection.close, and heed only the answer. */
    AMQP_DONE
};

struct amqp_connection {
    struct amqp_server *server;
    struct session *session;
    const warren_host *host;
    warren_connection *core;
    enum amqp_phase phase;
    struct buffer login; /* The start-ok, from when it comes until the vhost is open. */
    bool login_accepted;

    uint32_t frame_max;
    uint16_t channel_max;
    uint16_t heartbeat_s;
    bool hears_blocked; /* These two are among the client's capabilities. */
    bool hears_cancel;

    struct map channels;           /* By number. */
    struct amqp_channel *latest;   /* The one that the last frame was for. */
    struct amqp_channel *borrower; /* Its unfinished publish points into the input. */
    struct list confirming;        /* Channels that owe an ack. */
    struct list parked;            /* Channels that wait for room in the output. */
    size_t kept_bytes;             /* In every channel's `arrival.kept`. */

    /* A long body frame is taken in pieces. This much of it is to come, and then its marker. */
    uint32_t frame_left;
    uint16_t frame_channel;

    unsigned waiting_channels;
    struct amqp_channel *halted_by; /* The one whose wait stops all input. */
    uint64_t progress_ns;           /* When input was last taken. */
    bool told_blocked;
    bool short_of_memory; /* A delivery is postponed, so parked channels wait for the next tick. */

    uint64_t tick_due_ns;
    uint64_t tick_received; /* The session's totals, at the latest heartbeat tick. */
    uint64_t tick_sent;
    unsigned silent_ticks;
    uint64_t counted_received; /* The same, as the broker knows them. */
    uint64_t counted_sent;

    /* Guarded by lock. */
    struct lock lock;
    struct list woken; /* Channels to dispatch. */

    /* Written once, from any thread: first the reason, then the flag. */
    char end_reason[WARREN_NAME_MAX + 1];
    atomic_bool ended;
};

/* A name from the wire, with a terminator. */
struct amqp_name {
    char text[WARREN_NAME_MAX + 1];
};

/* False if the bytes are too many, or hold a zero. */
static inline bool amqp_terminate(warren_bytes bytes, struct amqp_name *out_name)
{
    if (bytes.size > WARREN_NAME_MAX || (bytes.size && memchr(bytes.data, 0, bytes.size))) {
        return false;
    }
    *warren__store_bytes((uint8_t *)out_name->text, bytes) = '\0';
    return true;
}

/* ---- connection.c -------------------------------------------------------------------------- */

extern const struct protocol warren__amqp_protocol;

/* Sends connection.close, unless that is done. Never from one of a channel's callbacks. */
COLD void warren__amqp_refuse(struct amqp_connection *connection, enum amqp_code code,
                              uint32_t cause, const char *format, ...) PRINTF_LIKE(4, 5);

/* Logs why, and ends the connection with no frame of explanation. */
COLD void warren__amqp_drop(struct amqp_connection *connection, const char *reason);

/* Whether a method's fields were all there, and nothing else; if not, refuses the connection. */
bool warren__amqp_check_fields(struct amqp_connection *connection, const struct amqp_reader *fields,
                               uint32_t method);

/* The hook for the broker's `on_end`. */
void warren__amqp_on_end(void *context, const char *reason);

/* Refuses the connection because the broker has ended it, or has shut down. */
void warren__amqp_force_close(struct amqp_connection *connection);

void warren__amqp_schedule_tick(struct amqp_connection *connection);

/* ---- handshake.c --------------------------------------------------------------------------- */

void warren__amqp_greet(struct amqp_connection *connection, const uint8_t *protocol_header);
void warren__amqp_handshake(struct amqp_connection *connection, uint32_t method,
                            struct amqp_reader *fields);
void warren__amqp_answer_login(struct amqp_connection *connection);
void warren__amqp_forget_login(struct amqp_connection *connection);

#endif
