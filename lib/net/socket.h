/* Sockets that never block, raise no signal and close on exec; and a socket as a warren_stream. */
#ifndef WARREN_NET_SOCKET_H
#define WARREN_NET_SOCKET_H

#include "base/os.h"
#include "net/address.h"

enum {
    SOCKET_PARTS_MAX = 64 /* A write looks at this many parts. */
};

struct socket_stream {
    int descriptor;
    unsigned awaited; /* Gains POLLER_READ or POLLER_WRITE when that direction would block. */
    struct errno_text failure;
};

/* The stream borrows `socket`, and closing it closes the descriptor. */
warren_stream warren__socket_stream(struct socket_stream *socket);

/* These three return a descriptor, or -1 with errno set. */
int warren__socket_listen(const struct endpoint *endpoint);
int warren__socket_accept(int listening); /* Anything but EAGAIN is our own trouble. */

/* The socket becomes writable once the attempt is over; then ask warren__socket_outcome. */
int warren__socket_connect(const struct endpoint *endpoint);

/* 0 if the socket has connected, and otherwise an errno value. */
int warren__socket_outcome(int descriptor);

/* Sets a connected socket up for messaging, and says who is at each end. */
bool warren__socket_prepare(int descriptor, warren_peer *out_peer);

/* Why the stream's latest read or write returned `status`. */
const char *warren__stream_error(const warren_stream *stream, warren_status status);

#endif
