/*
 * How bytes reach a broker's modules: streams, event loops and listeners.
 *
 * A module's listen call, such as warren_amqp_listen, gives a warren_listener. By default it has a
 * socket and a thread of its own. A host may instead run it in its own loop, wrap each
 * connection's bytes (in TLS, say), hand it descriptors, or feed it bytes with no socket at all.
 *
 * An *address* is "HOST:PORT", "[IPV6]:PORT" or "unix:PATH". Without a host it means 127.0.0.1,
 * and without a port, the protocol's usual one. A listener on port 0 picks a free port.
 *
 * A host name is looked up on a thread of its own, so a stalled resolver delays no timeout and no
 * close. That thread ends when the resolver answers. A listener waits 15 s for its own name.
 */
#ifndef WARREN_TRANSPORT_H
#define WARREN_TRANSPORT_H

#include <warren/base.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct warren_loop warren_loop;
typedef struct warren_listener warren_listener;
typedef struct warren_feed warren_feed;

/* ---- Streams ------------------------------------------------------------------------------- */

/**
 * One connection's bytes. Sockets are built on this table too. warren copies it, and calls its
 * hooks from one thread at a time; they must not block.
 *
 * `read` and `write` return WARREN_OK if they moved at least one byte, and
 * WARREN_ERR_WOULD_BLOCK if they can move none yet. `read` returns WARREN_ERR_CLOSED once the
 * peer has finished. Any other status ends the connection.
 */
typedef struct warren_stream {
    warren_status (*read)(void *context, void *buffer, size_t capacity, size_t *out_size);

    /* Takes bytes from the front of `parts`, and counts only those that need no further call.
     * Bytes that it did not count are offered again, perhaps at another address. */
    warren_status (*write)(void *context, const warren_bytes *parts, size_t count,
                           size_t *out_size);

    /* Optional. Nothing more will be written. */
    void (*finish)(void *context);

    /* Optional. A few words on why the latest read or write failed. */
    const char *(*error)(void *context);

    /* Only for warren_listener_adopt_stream, and called before any read or write. Until `close`
     * returns, call `wake(waker)`, from any thread, whenever one is worth trying again. */
    void (*start)(void *context, void (*wake)(void *waker), void *waker);

    /* Optional. Called once, last; `context` may be freed here. */
    void (*close)(void *context);

    void *context;
} warren_stream;

/** The two ends of a connection. */
typedef struct warren_peer {
    char host[256]; /* A numeric address; or, if warren dialled, the name that it was given. */
    char local_host[64];
    uint16_t port;
    uint16_t local_port;
    bool loopback; /* The peer is on this machine, which some users must be. */
    bool secure;   /* The bytes are encrypted; for listings only. */
} warren_peer;

/**
 * Puts a stream of the host's, such as TLS, around each connection. All zero wraps nothing.
 *
 * `wrap` is a hook, which fills in `out_stream` and may amend `peer`. The new stream returns
 * WARREN_ERR_WOULD_BLOCK only when `inner` has just done so, in either direction; warren then
 * waits for whichever it was. `inner` lasts until the new stream is closed, and warren closes it.
 */
typedef struct warren_wrapper {
    warren_status (*wrap)(void *context, const warren_stream *inner, warren_peer *peer,
                          warren_stream *out_stream);
    void *context;
} warren_wrapper;

/* ---- Event loops --------------------------------------------------------------------------- */

typedef struct warren_loop_options {
    bool own_thread;  /* warren runs the loop. Otherwise the host calls warren_loop_run. */
    warren_host host; /* Usually *warren_broker_host(broker). Its clock times the heartbeats. */
    warren_error *error;
} warren_loop_options;

/**
 * Opens a loop, which any number of listeners may share.
 *
 * Errors: WARREN_ERR_SYSTEM, WARREN_ERR_NO_MEMORY.
 */
WARREN_API warren_status warren_loop_open(const warren_loop_options *options,
                                          warren_loop **out_loop);

/** Closes a loop, after its listeners or their brokers have been closed. NULL is ignored. */
WARREN_API void warren_loop_close(warren_loop *loop);

/**
 * Waits up to `timeout_ms` for work, and does a bounded amount.
 * Having nothing to do is no error; `out_worked`, which may be NULL, says whether there was any.
 *
 * Threads: one at a time, and that one also opens and closes the loop's listeners.
 * Errors:
 *   WARREN_ERR_STATE  The loop has its own thread, or is running already.
 */
WARREN_API warren_status warren_loop_run(warren_loop *loop, int timeout_ms, bool *out_worked);

/** A descriptor to wait on, and POLLIN or POLLOUT or both. */
typedef struct warren_wait {
    int descriptor;
    short events;
} warren_wait;

/**
 * For a host that waits in poll or the like: call this before each wait, and warren_loop_run with
 * a timeout of 0 after it. Returns how many descriptors there are, and writes those that fit. On
 * Linux there is one, which never changes. `out_timeout_ms` may come back as WARREN_FOREVER.
 *
 * Threads: the one that runs the loop.
 */
WARREN_API size_t warren_loop_waits(warren_loop *loop, warren_wait *out_waits, size_t capacity,
                                    int *out_timeout_ms);

/* ---- Listeners ----------------------------------------------------------------------------- */

typedef struct warren_listener_options {
    const char *address; /* NULL: 127.0.0.1, on the protocol's usual port. */
    bool no_socket;      /* Listen nowhere: connections are adopted or fed. */

    warren_loop *loop; /* Borrowed until the listener closes. NULL: threads of its own. */
    unsigned threads;  /* Without `loop`. 0: one for every four processors, and four at most. */

    uint32_t max_connections; /* Any more are closed at once. 0: 65,536. */
    warren_wrapper wrapper;

    /* On Linux, connections from this machine use Reno in place of the system's congestion
     * control. That is faster where the system's paces packets, as BBR does. */
    bool unpaced_loopback;
} warren_listener_options;

/** The TCP port in use, or 0 if there is none. */
WARREN_API uint16_t warren_listener_port(const warren_listener *listener);

/** The address in use, with the port filled in; "" if there is none. */
WARREN_API const char *warren_listener_address(const warren_listener *listener);

/**
 * Serve a connected socket that the host accepted, or a stream of the host's own. A NULL `peer`
 * is a nameless one on another machine.
 *
 * Ownership: the listener closes the descriptor or stream, whatever the status.
 * Threads: any.
 * Errors:
 *   WARREN_ERR_TOO_LARGE  The listener has `max_connections` already.
 *   WARREN_ERR_INVALID    The descriptor is no connected socket, or a required hook is missing.
 */
WARREN_API warren_status warren_listener_adopt(warren_listener *listener, int descriptor);
WARREN_API warren_status warren_listener_adopt_stream(warren_listener *listener,
                                                      const warren_stream *stream,
                                                      const warren_peer *peer);

/**
 * Stops listening, and closes every connection without waiting for its peer. Closing the broker
 * does this too, and frees the handle. NULL is ignored.
 *
 * Threads: nothing else may be using the listener. Not from a callback or a hook.
 */
WARREN_API void warren_listener_close(warren_listener *listener);

/* ---- Feeding bytes ------------------------------------------------------------------------- */

typedef struct warren_feed_options {
    warren_peer peer;
    size_t buffer_bytes; /* How much may wait in each direction. 0: 256 KiB. */

    /* A hook, called from the listener's loop: a read or write is worth trying again. */
    void (*on_ready)(void *context);
    void *context;
} warren_feed_options;

/**
 * Connects to a listener with no socket: the host writes the client's bytes, and reads the
 * answers. The listener handles them on its loop.
 *
 * Ownership: close the feed, before or after the listener.
 * Threads: any, for every call on a feed.
 * Errors: as for warren_listener_adopt.
 */
WARREN_API warren_status warren_feed_open(warren_listener *listener,
                                          const warren_feed_options *options,
                                          warren_feed **out_feed);

/**
 * Move as many bytes as can be moved now.
 *
 * Errors:
 *   WARREN_ERR_WOULD_BLOCK  None can.
 *   WARREN_ERR_CLOSED       The listener has ended the connection.
 */
WARREN_API warren_status warren_feed_write(warren_feed *feed, warren_bytes bytes, size_t *out_size);
WARREN_API warren_status warren_feed_read(warren_feed *feed, void *buffer, size_t capacity,
                                          size_t *out_size);

/** Hangs up, as a client that closes its socket does, and frees the handle. NULL is ignored. */
WARREN_API void warren_feed_close(warren_feed *feed);

#ifdef __cplusplus
}
#endif

#endif
