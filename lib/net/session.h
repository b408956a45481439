/*
 * One connection on an event loop. The session does the I/O, buffering and wrapping, so that its
 * protocol is a state machine from bytes to bytes.
 *
 * A session works in *turns*: it reads and offers the input, services the protocol if it was woken,
 * and then writes all the output at once. Input and service each have a short time, after which the
 * turn is `spent`. An idle session holds no buffer, and a busy one its share. Its functions are for
 * the loop's thread, except warren__session_wake, and none of them calls the protocol back. Output
 * that is added from outside the session's own callbacks needs a warren__session_wake to go out.
 */
#ifndef WARREN_NET_SESSION_H
#define WARREN_NET_SESSION_H

#include "net/loop.h"
#include "net/output.h"
#include "net/socket.h"

/* The first three are for the largest share, and shrink with it. */
enum {
    SESSION_READ_BYTES = 256 * 1024,

    /* With this much output waiting, a protocol should add no more of its own accord. */
    SESSION_FULL_BYTES = 256 * 1024,

    /* With this much waiting in answers to its input, the peer's input is left unread. */
    SESSION_CHOKED_BYTES = 4 * SESSION_FULL_BYTES,

    SESSION_LEAST_SHARE_BYTES = 4096,

    /* How long a finished session waits for a peer that takes none of its last output. */
    SESSION_LINGER_MS = 5000
};

struct session;

/* Each callback finds its own state in `session->state`. */
struct protocol {
    /* The stream is connected. False gives up. */
    bool (*open)(struct session *session);

    /* Takes what it can from the front of the input, and returns how much that was. The rest is
     * offered again with more, after a resume, or after a spent turn; the protocol must bound how
     * much it leaves. */
    size_t (*receive)(struct session *session, const uint8_t *input, size_t size);

    /* Optional. The session was woken, or its output is no longer full. */
    void (*service)(struct session *session);

    /* Optional. The time given to warren__session_set_deadline has come. */
    void (*expire)(struct session *session);

    /* Optional; the default is to finish once all is read. The peer will send no more. A paused
     * session may hear this early, without `all_read`, and then again. */
    void (*hang_up)(struct session *session, bool all_read);

    /* Optional. The listener is closing: a last chance to add output. */
    void (*stop)(struct session *session);

    /* Optional. Counts the session's buffers, now `bytes` in all, and returns their share. */
    size_t (*count_buffers)(struct session *session, size_t bytes);

    /* Optional. The session has ended. Called in each turn until it returns true, for work that is
     * too long for `close`. warren__session_stop goes straight to `close`. */
    bool (*wind_down)(struct session *session);

    /* Called once, last, even if `open` was not or failed; forget the session here. `failure` is
     * NULL after warren__session_finish or `stop`, and otherwise says what went wrong. */
    void (*close)(struct session *session, const char *failure);

    /* What has arrived is still offered after a write has failed. The output then counts as full,
     * and is discarded. */
    bool hears_out;
};

enum session_phase {
    SESSION_NEW,
    SESSION_OPEN,
    SESSION_FINISHING, /* The protocol is done, and is closed at the end of the turn. */
    SESSION_LINGERING, /* The last output is going out; input is discarded. */
    SESSION_ENDED      /* It is freed at the end of the turn. */
};

struct session {
    /* The protocol's. */
    void *state;
    struct output output;

    /* The protocol may read these. */
    void *owner; /* From the listener's configuration. */
    warren_loop *loop;
    const warren_host *host;
    warren_peer peer;
    uint64_t bytes_received;
    uint64_t bytes_sent;
    enum session_phase phase;
    bool paused;
    bool spent;       /* Stop for this turn, as of the latest look at the clock. */
    bool offer_again; /* `input` may be of use without more. */
    size_t full_bytes;

    size_t share_bytes;
    size_t answer_bytes; /* How much of the copied output `receive` added, at most. */
    uint64_t turn_end_ns;
    uint64_t checked_ns;
    unsigned stride; /* Steps between looks at the clock. */
    unsigned steps_left;
    unsigned events; /* What the poller has reported since the last turn. */
    bool choked;
    bool was_full;
    bool hung_up;
    bool all_read;
    bool write_finished;
    bool protocol_closed;
    bool wrapped;
    atomic_bool woken;
    const char *failure;
    const char *write_failure;
    const struct protocol *protocol;
    struct buffer input; /* What the protocol left, from `input_start` on. */
    size_t input_start;
    struct socket_stream socket;
    warren_stream plain;
    warren_stream stream; /* `plain`, or what wraps it. */
    warren_wrapper wrapper;
    struct loop_watch watch;
    struct loop_timer timer;
    struct loop_task task;
    struct loop_turn turn;

    /* For whoever keeps a list of sessions. */
    struct list link;
    void (*on_free)(struct session *session);
    void *keeper;
};

/* ---- For protocols ------------------------------------------------------------------------- */

/* Makes room when the output has none; see warren__session_reserve. */
bool warren__session_grow(struct session *session, size_t size);

/*
 * Gives room for up to `size` bytes of output, to be followed by warren__session_commit. Without
 * memory it gives NULL, and the session ends after this turn, so a writer need only return.
 */
static inline uint8_t *warren__session_reserve(struct session *session, size_t size)
{
    struct buffer *copied = &session->output.copied;
    if (UNLIKELY(copied->capacity - copied->size <= size) && !warren__session_grow(session, size)) {
        return NULL;
    }
    return copied->data + copied->size;
}

bool warren__session_try_grow(struct session *session, size_t size, size_t loans);

/* The same, with room for some loans too, for a writer that can wait: NULL ends nothing. */
static inline uint8_t *warren__session_try_reserve(struct session *session, size_t size,
                                                   size_t loans)
{
    struct buffer *copied = &session->output.copied;
    if (UNLIKELY(copied->capacity - copied->size <= size || loans > 0) &&
        !warren__session_try_grow(session, size, loans)) {
        return NULL;
    }
    return copied->data + copied->size;
}

static inline void warren__session_commit(struct session *session, const uint8_t *end)
{
    session->output.copied.size = (size_t)(end - session->output.copied.data);
}

/* Adds a copy to the output. For large runs, see warren__output_lend. */
void warren__session_send(struct session *session, const void *data, size_t size);

/* Once this has said yes, `service` is called when there is room again. */
static inline bool warren__session_is_full(struct session *session)
{
    bool full = warren__output_size(&session->output) >= session->full_bytes;
    session->was_full |= full;
    return full;
}

/* Looks at the clock, and returns `spent`. For work that may have been long. */
bool warren__session_check_turn(struct session *session);

/* The same after a step that is usually short. It looks less often while steps are. */
static inline bool warren__session_step(struct session *session)
{
    return UNLIKELY(--session->steps_left == 0) && warren__session_check_turn(session);
}

/* Has `service` called soon. Any thread, even under a lock, until `close` returns. */
void warren__session_wake(struct session *session);

/* Stops or restarts reading and `receive`. */
void warren__session_pause(struct session *session, bool paused);

/* Sets the one timer, on the clock of `loop->now_ns`. NEVER cancels it. */
void warren__session_set_deadline(struct session *session, uint64_t due_ns);

/* Ends the session once its output is written. `close` is the only callback still to come. */
void warren__session_finish(struct session *session);

/* The same, but leaves it to the peer to close a socket, for SESSION_LINGER_MS. */
void warren__session_await_close(struct session *session);

/* Ends the session, and drops its output. `failure` must last until `close`. */
void warren__session_abort(struct session *session, const char *failure);

/* ---- Starting and stopping ----------------------------------------------------------------- */

/*
 * Calls `stop` and `close`, writes what can be written now, and frees the session. Not from its
 * own callbacks. A session that finished may linger after its `close`, so before closing a loop,
 * end those too: `on_free` says when each goes. One that was aborted never lingers.
 */
void warren__session_stop(struct session *session);

/* Makes a session for `stream` or, if that is NULL, for `descriptor`. Any thread. */
struct session *warren__session_create(warren_loop *loop, const struct protocol *protocol,
                                       const warren_stream *stream, int descriptor);

/* Hands a created session to its loop. Any thread. */
void warren__session_start(struct session *session);

#endif
