/*
 * The listener's state, shared by its files:
 *
 *   listen.c      options, and mounting on the broker
 *   connection.c  frames in, heartbeats, and how a connection ends
 *   handshake.c   logging in and tuning
 *   channel.c     a channel's life, its errors, and what it waits for
 *   topology.c    exchange and queue methods
 *   publish.c     content in; returns and confirms out
 *   consume.c     content out; acknowledgements in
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

/* Which frame a channel can take next. */
enum amqp_due {
    AMQP_DUE_OPEN, /* It is closed, and is freed. */
    AMQP_DUE_METHOD,
    AMQP_DUE_HEADER,
    AMQP_DUE_BODY,
    AMQP_DUE_CLOSE_OK /* We sent channel.close, and heed only the answer. */
};

/*
 * What a channel waits for. No frame passes another, so the connection's input stops: for a sync,
 * at the channel's next frame, and otherwise at once. The last three leave their frame unread.
 */
enum amqp_wait {
    AMQP_WAIT_NONE,
    AMQP_WAIT_SYNC,     /* Its latest method is not yet stored. */
    AMQP_WAIT_SETTLING, /* Its latest method settles many deliveries, and is still at it. */
    AMQP_WAIT_RETRY,    /* The broker will say when to repeat the frame. */
    AMQP_WAIT_MEMORY,   /* The same, at the memory bound. */
    AMQP_WAIT_OUTPUT    /* For room in the output, or a postponed delivery. */
};

/* The message that is arriving on a channel. */
struct amqp_arrival {
    warren_message message;
    uint64_t body_size;
    uint64_t body_gathered;
    bool gathering;     /* warren_body_begin has been called. */
    struct buffer kept; /* Its names and properties, if they had to outlast the input. */
};

struct amqp_confirms {
    uint64_t next_id; /* 0: the channel is not in confirm mode. */
    uint64_t pending; /* How many are being stored. */
    uint64_t owed;    /* How many acks one cumulative ack of `owed_id` would stand for. */
    uint64_t owed_id;
    struct list link; /* In the connection's `confirming`. */
};

/* The answer to a method, while that is being finished or stored. */
struct amqp_answer {
    enum amqp_method method; /* AMQP_NO_METHOD: none is owed. */
    struct amqp_field fields[3];
    size_t count;
    unsigned syncs_due;
    uint32_t cause; /* The latest method that needed a sync. */
    bool sync_failed;
};

/* A delivery on its way to the output. */
struct amqp_outgoing {
    warren_delivery *delivery;
    const struct amqp_consumer *consumer; /* NULL: it answers basic.get. */
    uint64_t remaining;
    bool no_ack;
};

struct amqp_channel {
    struct amqp_connection *connection;
    struct session *session;
    warren_channel *core; /* NULL once closed. */
    uint16_t number;
    enum amqp_due due;
    enum amqp_wait wait;
    uint32_t method; /* The one being handled, for errors to name. */

    struct amqp_arrival arrival;
    struct amqp_confirms confirms;
    struct amqp_answer answer;
    struct amqp_outgoing postponed; /* While it has a delivery, the channel is parked. */
    bool transactional;
    uint16_t prefetch;    /* For consumers still to come. */
    struct map consumers; /* By tag. */
    char *last_queue;     /* What an empty queue name stands for. */

    bool settles;   /* It has been given something to acknowledge, or may be. */
    bool owed_room; /* It has waited its turn at the output, so one get may overfill that. */
    bool closing;   /* It stays paused. */
    bool may_retry;
    bool paused;
    struct list parked_link;
    struct map_cell node;

    /* Guarded by the connection's lock. */
    struct list woken_link;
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

/* ---- channel.c ----------------------------------------------------------------------------- */

/* Finds or makes the channel for a frame, or refuses the connection and returns NULL. */
struct amqp_channel *warren__amqp_find_channel(struct amqp_connection *connection, uint16_t number);

/*
 * Takes any frame that is not the next step of a publish, or a piece of a body frame. False if it
 * has to be repeated. The channel may be freed.
 */
bool warren__amqp_channel_receive(struct amqp_channel *channel, const struct amqp_frame *frame);

/* Runs the callbacks of the channels that the broker has woken. */
void warren__amqp_dispatch(struct amqp_connection *connection);

/*
 * Closes channels for one turn. False if some are left: the turn is spent or, if it is `patient`, a
 * channel waits for its deliveries to be requeued.
 */
bool warren__amqp_close_channels(struct amqp_connection *connection, bool patient);

/* Frees all that are left at once. */
void warren__amqp_free_channels(struct amqp_connection *connection);

void warren__amqp_wait(struct amqp_channel *channel, enum amqp_wait wait);

/* Stops deliveries, or the channel's own frames, until the output has room. */
void warren__amqp_park(struct amqp_channel *channel);

/* Closes the channel or, for a code that calls for it, the connection. */
COLD void warren__amqp_fail(struct amqp_channel *channel, enum amqp_code code, const char *format,
                            ...) PRINTF_LIKE(3, 4);

/* ---- handler.c ------------------------------------------------------------------------------- */

/* Whether a call on the broker took effect. If not, the channel waits to repeat it, or fails. */
bool warren__amqp_succeeded(struct amqp_channel *channel, warren_status status);

/* Sends a reply once the channel's changes are done and stored. Its fields must last till then. */
void warren__amqp_answer(struct amqp_channel *channel, enum amqp_method method,
                         const struct amqp_field *fields, size_t count);

/* Each of these checks something from the wire, and fails the channel if it returns false. */
bool warren__amqp_fields_are_whole(struct amqp_channel *channel, const struct amqp_reader *fields);
bool warren__amqp_table_is_sound(struct amqp_channel *channel, warren_table table);
bool warren__amqp_copy_text(struct amqp_channel *channel, warren_bytes text,
                            struct amqp_name *out_name);

/* ---- topology.c ---------------------------------------------------------------------------- */

/* As warren__amqp_copy_text, where an empty name stands for the queue last declared. */
bool warren__amqp_name_queue(struct amqp_channel *channel, warren_bytes name,
                             struct amqp_name *out_name);

/* A method's handler. If it leaves the channel waiting to repeat it, it must have no effect. */
typedef void amqp_handler(struct amqp_channel *channel, struct amqp_reader *fields);

amqp_handler warren__amqp_exchange_declare;
amqp_handler warren__amqp_exchange_delete;
amqp_handler warren__amqp_queue_declare;
amqp_handler warren__amqp_queue_purge;
amqp_handler warren__amqp_queue_delete;
amqp_handler warren__amqp_binding;

/* ---- publish.c ----------------------------------------------------------------------------- */

/*
 * Takes frames from the front of the input for as long as they are steps of publishes on this
 * channel and it need not wait, and returns their size. Call warren__amqp_keep_arrival before the
 * input moves.
 */
size_t warren__amqp_take_publishes(struct amqp_channel *channel, const uint8_t *input, size_t size);
void warren__amqp_keep_arrival(struct amqp_connection *connection);
void warren__amqp_forget_arrival(struct amqp_channel *channel);

/* Takes a piece of the body frame that the connection is in the middle of. */
void warren__amqp_take_piece(struct amqp_channel *channel, warren_bytes piece);

void warren__amqp_on_return(void *context, const warren_content *returned);
void warren__amqp_on_confirm(void *context, uint64_t confirm_id, warren_status status);
void warren__amqp_send_confirms(struct amqp_channel *channel);

amqp_handler warren__amqp_confirm_select;
amqp_handler warren__amqp_transaction;

/* ---- consume.c ----------------------------------------------------------------------------- */

/* Sends the channel's postponed delivery, if it has one. False if it is postponed again. */
bool warren__amqp_send_postponed(struct amqp_channel *channel);

/* Closes the channel's consumers for one turn. False if some are left. */
bool warren__amqp_close_consumers(struct amqp_channel *channel);

amqp_handler warren__amqp_basic_qos;
amqp_handler warren__amqp_basic_consume;
amqp_handler warren__amqp_basic_cancel;
amqp_handler warren__amqp_basic_get;
amqp_handler warren__amqp_basic_settle;
amqp_handler warren__amqp_basic_recover;

#endif
