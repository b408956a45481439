/* An end of a link in another broker: one AMQP connection, with one channel. */
#ifndef WARREN_LINK_REMOTE_H
#define WARREN_LINK_REMOTE_H

#include "amqp_codec/codec.h"
#include "link/window.h"

enum {
    REMOTE_CHANNEL = 1,
    REMOTE_FRAME_BYTES = 128 * 1024 /* Unless the peer says otherwise. */
};

/* A delivery whose frames are still arriving. */
struct remote_delivery {
    uint8_t next_frame; /* Its type, or 0 between deliveries. */
    uint64_t tag;
    size_t exchange_size;
    size_t key_size;
    size_t properties_size;
    size_t body_size;
    size_t body_left;
    uint8_t names[2 * WARREN_NAME_MAX];
    struct buffer bytes; /* The exchange, the key, the properties, and the body so far. */
};

struct remote_end {
    struct link_end *end;
    struct session *session; /* NULL once the connection is gone. */
    bool is_open;            /* The handshake is over, and neither side has begun to close. */

    /* After a failure, only the end of the connection is heeded. */
    warren_status failure;

    uint32_t awaited;     /* The method that a call is waiting for. */
    bool may_be_missing;  /* The call only asks whether a queue exists... */
    bool not_found;       /* ...and the peer said no, by closing the channel. */
    uint32_t ready_count; /* From the latest declaration. */

    uint16_t channel_max;
    uint32_t frame_max;
    uint16_t heartbeat_s;
    uint64_t bytes_heard;
    unsigned silent_beats;

    bool has_output; /* Publishes that the session has not been woken for. */
    bool blocked;
    bool flow_stopped;
    struct remote_delivery delivery;

    /* The window's tag for each publish from the oldest unanswered one, or 0 if it is answered. */
    uint64_t *tags;
    uint64_t oldest_publish;
    uint64_t next_publish;
};

/* How a session reads the peer's frames into the remote_end that is its state. */
extern const struct protocol warren__link_remote_protocol;

void warren__link_remote_fail(struct remote_end *remote, warren_status status, const char *format,
                              ...) PRINTF_LIKE(3, 4);

void warren__link_remote_schedule_beat(const struct remote_end *remote);

#endif
