/* The registry of a broker's connections and channels. */
#ifndef WARREN_CHANNEL_CLIENTS_H
#define WARREN_CHANNEL_CLIENTS_H

#include "channel/uploads.h"
#include "vhost/vhost.h"

struct clients {
    struct uploads uploads;

    /* Guarded by registry. */
    struct mutex registry;
    struct list connections;
    struct list channels; /* Until they are freed, which a held delivery puts off. */
    _Atomic uint64_t connections_opened;
    _Atomic uint64_t channels_opened;
};

void warren__clients_init(warren_broker *broker);

/* Closes every connection. Destroying then frees the channels whose deliveries are still held. */
void warren__clients_close(warren_broker *broker);
void warren__clients_destroy(warren_broker *broker);

/* Fills in what the vhost's clients are, and have done. */
void warren__clients_total(struct vhost *vhost, warren_vhost_report *report);

enum client_level {
    CLIENT_CONNECTIONS,
    CLIENT_CHANNELS,
    CLIENT_CONSUMERS
};

/* Held at its deepest level, which keeps those above it. */
struct listed_client {
    warren_connection *connection;
    warren_channel *channel;
    warren_consumer *consumer;
    size_t members; /* A connection's channels, or a channel's consumers. */
    bool blocked;
};

/* Appends a `struct listed_client` for each that the filter picks. */
void warren__clients_gather(warren_broker *broker, warren_filter filter, enum client_level level,
                            struct buffer *found);

#endif
