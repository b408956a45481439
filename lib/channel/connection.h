/* Connections: an identity, and the owner of channels and exclusive queues. */
#ifndef WARREN_CHANNEL_CONNECTION_H
#define WARREN_CHANNEL_CONNECTION_H

#include "channel/clients.h"
#include "vhost/caller.h"

struct warren_connection {
    struct counted counted;

    /* Constant. */
    warren_broker *broker;
    struct vhost *vhost;      /* Retained. NULL behind a channel with `no_vhost`. */
    struct queue_owner owner; /* With its id. */
    uint64_t opened_wall_ms;
    warren_connection_options options; /* With its own strings, and no password. */

    /* Set at login, for a user whom the host's hook let in. */
    bool hook_user;
    unsigned hook_tags;

    size_t buffered_bytes; /* What warren_connection_buffer has charged. */

    _Atomic uint64_t bytes_received;
    _Atomic uint64_t bytes_sent;
    atomic_uint partial_bodies; /* How many of its channels have part of one. */

    _Atomic uint64_t stalled_since_ns; /* See `struct ledger`. 0 unless a publish waits for room. */

    struct mutex ending; /* Held while `on_end` runs, so that closing waits for it. */

    /* Guarded by the registry mutex. */
    struct list link;
    struct list channels;
    bool is_identified; /* Its login has got far enough for a review to check it. */
    bool logged_in;
    char *end_reason; /* May stay NULL without memory. */
    bool ended;
    uint64_t credit_bytes; /* Published on credit, and not yet made up for by settling. */
    uint64_t repaid_bytes; /* How much it had settled when that was last worked out. */
};

/* Opens a connection as the host, or for a user who has still to log in. */
warren_status warren__connection_create(warren_broker *broker,
                                        const warren_connection_options *options, bool no_vhost,
                                        warren_connection **out_connection);

/*
 * Ends each connection that `must_end` picks: its calls fail, and its owner is told. Both happen
 * with the registry unlocked. Returns whether any was picked. Hold admin at most.
 */
bool warren__connections_end_if(warren_broker *broker,
                                bool (*must_end)(warren_connection *, const void *context),
                                const void *context, const char *reason);

#endif
