/*
 * An outgoing connection whose calls wait, for a module that has a thread to spare.
 *
 * Deadlines are on warren__real_ns, or NEVER. Every call may fail with WARREN_ERR_TIMEOUT; with
 * WARREN_ERR_CANCELLED, while the `interrupt` beacon is raised; or with WARREN_ERR_SYSTEM.
 */
#ifndef WARREN_NET_CLIENT_H
#define WARREN_NET_CLIENT_H

#include "net/dial.h"

/* All zero is closed. It must not move while it is open. */
struct net_client {
    bool open;
    const struct beacon *interrupt;
    warren_peer peer;
    struct socket_stream socket;
    warren_stream plain;
    warren_stream stream;
};

struct net_client_options {
    const char *address;
    uint16_t default_port;
    const warren_host *host; /* These two are for a name, as in struct dial. */
    struct lookup *lookup;
    warren_wrapper wrapper;
    const struct beacon *interrupt; /* May be NULL. Borrowed until the client is closed. */
};

warren_status warren__client_open(struct net_client *client,
                                  const struct net_client_options *options, uint64_t deadline_ns,
                                  warren_error *error);

/* Writes all of the parts. */
warren_status warren__client_write(struct net_client *client, const warren_bytes *parts,
                                   size_t count, uint64_t deadline_ns, warren_error *error);

/* Reads at least one byte. Errors: also WARREN_ERR_CLOSED, at the end of the stream. */
warren_status warren__client_read(struct net_client *client, void *buffer, size_t capacity,
                                  size_t *out_size, uint64_t deadline_ns, warren_error *error);

/* Harmless if it is closed already. */
void warren__client_close(struct net_client *client);

#endif
