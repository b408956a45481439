/*
 * A connection's channels, for its loop's thread:
 *
 *   channel.c     a channel's life, its errors, and what it waits for
 *   topology.c    exchange and queue methods
 *   publish.c     content in; returns and confirms out
 *   consume.c     content out; acknowledgements in
 */
#ifndef WARREN_AMQP_CHANNEL_H
#define WARREN_AMQP_CHANNEL_H

#include "amqp/server.h"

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
