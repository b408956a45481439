/* One client's bytes: cutting them into frames, heartbeats, and every way that they can end. */
#include <stdarg.h>
#include <stdio.h>

#include "amqp/server.h"

enum {
    /* The largest frame before tuning: room for a token as the password. */
    AMQP_HANDSHAKE_FRAME_MAX = 32 * 1024,

    AMQP_CLOSE_TIMEOUT_MS = 3000,
    AMQP_PROBE_MS = 2000,
    AMQP_MEMORY_RETRY_MS = 100,

    /* Two ticks to a heartbeat, and two heartbeats may be missed. */
    AMQP_SILENT_TICKS_MAX = 4,

    /* How far to read past frames that have to wait. A connection that consumes gets further,
     * because the acknowledgements that would free memory may be behind them. */
    AMQP_HELD_BYTES_MAX = 64 * 1024,
    AMQP_HELD_BYTES_MAX_SETTLING = 8 * 1024 * 1024
};

/* ---- Ending -------------------------------------------------------------------------------- */

static void amqp_log(const struct amqp_connection *connection, warren_log_level level,
                     const char *event, const char *detail)
{
    const warren_peer *peer = &connection->session->peer;
    warren__log(connection->host, level, "AMQP connection from %s: %s%s",
                warren__address_text(peer->host, peer->port).text, event, detail);
}

/* Requeues the connection's deliveries, and deletes its exclusive queues. */
static void amqp_leave_broker(struct amqp_connection *connection)
{
    warren__amqp_free_channels(connection);
    warren_connection_close(connection->core);
    connection->core = NULL;
}

static void amqp_finish(struct amqp_connection *connection)
{
    connection->phase = AMQP_DONE;
    warren__session_finish(connection->session);
}

static void amqp_send_all_confirms(struct amqp_connection *connection)
{
    LIST_EACH (link, &connection->confirming) {
        warren__amqp_send_confirms(CONTAINER_OF(link, struct amqp_channel, confirms.link));
    }
}

void warren__amqp_refuse(struct amqp_connection *connection, enum amqp_code code, uint32_t cause,
                         const char *format, ...)
{
    if (connection->phase >= AMQP_AWAIT_CLOSE_OK) {
        return;
    }
    warren_error words;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(words.text, sizeof words.text, format, values);
    va_end(values);
    amqp_log(connection, code == AMQP_CONNECTION_FORCED ? WARREN_LOG_INFO : WARREN_LOG_WARNING,
             "closing it: ", words.text);

    struct session *session = connection->session;
    amqp_send_all_confirms(connection);
    warren__amqp_send_close(session, 0, code, words.text, cause);
    connection->phase = AMQP_AWAIT_CLOSE_OK;
    warren__session_set_deadline(session,
                                 session->loop->now_ns + AMQP_CLOSE_TIMEOUT_MS * NS_PER_MS);
}

void warren__amqp_drop(struct amqp_connection *connection, const char *reason)
{
    amqp_log(connection, WARREN_LOG_WARNING, "dropping it: ", reason);
    amqp_finish(connection);
}

bool warren__amqp_check_fields(struct amqp_connection *connection, const struct amqp_reader *fields,
                               uint32_t method)
{
    if (!amqp_reader_is_done(fields)) {
        warren__amqp_refuse(connection, AMQP_FRAME_ERROR, method, "the method's fields %s",
                            fields->failed ? "run past its frame" : "do not fill its frame");
    }
    return amqp_reader_is_done(fields);
}

void warren__amqp_on_end(void *context, const char *reason)
{
    struct amqp_connection *connection = context;
    (void)snprintf(connection->end_reason, sizeof connection->end_reason, "%s", reason);
    atomic_store(&connection->ended, true);
    warren__session_wake(connection->session);
}

void warren__amqp_force_close(struct amqp_connection *connection)
{
    warren__amqp_refuse(connection, AMQP_CONNECTION_FORCED, AMQP_NO_METHOD, "%s",
                        atomic_load(&connection->ended)
                            ? connection->end_reason
                            : "broker forced connection closure with reason 'shutdown'");
}

/* ---- Heartbeats ---------------------------------------------------------------------------- */

/* A peer whose input is not being read could die unseen, so it is probed even without heartbeats.
 */
void warren__amqp_schedule_tick(struct amqp_connection *connection)
{
    struct session *session = connection->session;
    uint64_t gap_ms = connection->heartbeat_s * UINT64_C(500);
    if ((session->paused || session->hung_up) && (gap_ms == 0 || gap_ms > AMQP_PROBE_MS)) {
        gap_ms = AMQP_PROBE_MS;
    }
    if (connection->short_of_memory) {
        gap_ms = AMQP_MEMORY_RETRY_MS;
    }
    uint64_t due_ns = gap_ms ? session->loop->now_ns + gap_ms * NS_PER_MS : NEVER;
    /* Never later, or a client that is paused again and again would get no heartbeat. */
    connection->tick_due_ns = MIN_OF(connection->tick_due_ns, due_ns);
    warren__session_set_deadline(session, connection->tick_due_ns);
}

static void amqp_tick(struct amqp_connection *connection)
{
    struct session *session = connection->session;
    if (connection->short_of_memory) {
        /* This tick came early, so it says nothing about the peer. */
        connection->short_of_memory = false;
        connection->tick_due_ns = NEVER;
        warren__amqp_schedule_tick(connection);
        warren__session_wake(session);
        return;
    }
    bool sent = session->bytes_sent > connection->tick_sent;
    bool heard = session->bytes_received > connection->tick_received;
    bool excused = session->paused || (session->choked && sent) || !connection->heartbeat_s;
    connection->silent_ticks = heard || excused ? 0 : connection->silent_ticks + 1;
    if (connection->silent_ticks >= AMQP_SILENT_TICKS_MAX) {
        warren__session_abort(session, "it missed its heartbeats");
        return;
    }
    connection->tick_due_ns = NEVER;
    connection->tick_received = session->bytes_received;
    connection->tick_sent = session->bytes_sent;
    if (!sent && warren__output_size(&session->output) == 0 &&
        (connection->heartbeat_s || session->paused)) {
        warren__amqp_send_heartbeat(session);
        connection->tick_sent += AMQP_FRAME_OVERHEAD;
    }
    warren__amqp_schedule_tick(connection);
}

static void amqp_give_up(struct amqp_connection *connection)
{
    if (connection->phase == AMQP_RUNNING) {
        amqp_log(connection, WARREN_LOG_WARNING, "the client left without closing it", "");
    }
    amqp_finish(connection);
}

/* What a departed peer sent still waits for the disk, but for room only while it gets some. */
static void amqp_tick_departed(struct amqp_connection *connection)
{
    bool held_up = connection->blocked_channels > 0 || !warren__list_is_empty(&connection->parked);
    if (held_up && !connection->progressed) {
        amqp_give_up(connection);
        return;
    }
    connection->progressed = false;
    connection->tick_due_ns = NEVER;
    warren__amqp_schedule_tick(connection);
}

static void amqp_time_handshake(struct amqp_connection *connection)
{
    struct session *session = connection->session;
    warren__session_set_deadline(session, session->loop->now_ns +
                                              connection->server->handshake_timeout_ms * NS_PER_MS);
}

static void amqp_expire(struct session *session)
{
    struct amqp_connection *connection = session->state;
    if (connection->phase == AMQP_LOGIN_HELD) {
        amqp_time_handshake(connection);
        warren__session_pause(session, false);
        warren__amqp_answer_login(connection);
    } else if (connection->phase < AMQP_RUNNING) {
        warren__amqp_drop(connection, "its handshake took too long");
    } else if (connection->phase == AMQP_RUNNING && session->hung_up &&
               connection->waiting_channels > 0) {
        amqp_tick_departed(connection);
    } else if (connection->phase == AMQP_RUNNING) {
        amqp_tick(connection);
    } else {
        amqp_finish(connection);
    }
}

/* ---- Frames -------------------------------------------------------------------------------- */

static void amqp_connection_method(struct amqp_connection *connection,
                                   const struct amqp_frame *frame)
{
    struct amqp_reader fields = amqp_frame_reader(frame);
    uint32_t method = amqp_take32(&fields);
    if (method == AMQP_CONNECTION_CLOSE) {
        amqp_send_all_confirms(connection);
        amqp_leave_broker(connection);
        warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_CLOSE_OK, AMQP_NO_FIELDS);
        amqp_log(connection, WARREN_LOG_INFO, "closed by the client", "");
        amqp_finish(connection);
    } else if (method == AMQP_CONNECTION_UPDATE_SECRET && connection->phase == AMQP_RUNNING) {
        /* A login does not expire, so the new secret has nothing to extend. */
        amqp_take_long(&fields);
        amqp_take_short(&fields);
        if (warren__amqp_check_fields(connection, &fields, method)) {
            warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_UPDATE_SECRET_OK,
                                     AMQP_NO_FIELDS);
        }
    } else {
        warren__amqp_handshake(connection, method, &fields);
    }
}

static void amqp_await_close_ok(struct amqp_connection *connection, const struct amqp_frame *frame)
{
    uint32_t method = frame->channel == 0 ? amqp_frame_method(frame) : AMQP_NO_METHOD;
    if (method == AMQP_CONNECTION_CLOSE) {
        warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_CLOSE_OK, AMQP_NO_FIELDS);
    }
    if (method == AMQP_CONNECTION_CLOSE || method == AMQP_CONNECTION_CLOSE_OK) {
        amqp_finish(connection);
    }
}

static bool amqp_is_channel_frame(const struct amqp_frame *frame)
{
    return frame->channel != 0 && (frame->type == AMQP_FRAME_HEADER ||
                                   frame->type == AMQP_FRAME_BODY || amqp_frame_method(frame));
}

/* Takes a frame that is for no channel, or that no channel may have. */
static void amqp_connection_frame(struct amqp_connection *connection,
                                  const struct amqp_frame *frame)
{
    if (connection->phase == AMQP_AWAIT_CLOSE_OK) {
        amqp_await_close_ok(connection, frame);
    } else if (frame->channel == 0 && amqp_frame_method(frame)) {
        amqp_connection_method(connection, frame);
    } else if (frame->type != AMQP_FRAME_HEARTBEAT || frame->channel != 0) {
        bool known = frame->type == AMQP_FRAME_HEARTBEAT || frame->type == AMQP_FRAME_HEADER ||
                     frame->type == AMQP_FRAME_BODY || amqp_frame_method(frame);
        warren__amqp_refuse(connection, known ? AMQP_UNEXPECTED_FRAME : AMQP_FRAME_ERROR,
                            AMQP_NO_METHOD, "%s frame of type %u on channel %u",
                            known ? "unexpected" : "malformed", frame->type, frame->channel);
    }
}

/* After this, nobody knows where a frame starts, so there is no waiting for an answer. */
static void amqp_lose_framing(struct amqp_connection *connection, enum amqp_framing framing,
                              const struct amqp_frame *frame)
{
    if (framing == AMQP_FRAMING_TOO_LARGE) {
        warren__amqp_refuse(connection, AMQP_FRAME_ERROR, AMQP_NO_METHOD,
                            "frame_too_large: %lu bytes, where frame_max is %lu",
                            (unsigned long)frame->size, (unsigned long)connection->frame_max);
    } else {
        warren__amqp_refuse(connection, AMQP_FRAME_ERROR, AMQP_NO_METHOD,
                            "a frame does not end with its marker");
    }
    amqp_finish(connection);
}

/* Whether to leave a frame unread until the channels have caught up. */
static bool amqp_must_defer(const struct amqp_connection *connection,
                            const struct amqp_frame *frame)
{
    if (LIKELY(connection->waiting_channels == 0) || connection->phase != AMQP_RUNNING) {
        return false;
    }
    size_t limit = connection->settles ? AMQP_HELD_BYTES_MAX_SETTLING : AMQP_HELD_BYTES_MAX;
    return connection->held_bytes >= limit || amqp_frame_method(frame) == AMQP_CONNECTION_CLOSE;
}

static void amqp_set_paused(struct amqp_connection *connection, bool paused)
{
    if (connection->session->paused != paused) {
        warren__session_pause(connection->session, paused);
        if (connection->phase == AMQP_RUNNING) {
            warren__amqp_schedule_tick(connection);
        }
    }
}

/* Takes one frame, or a run of publishes, from the front of the input. 0: none for now. */
static size_t amqp_take_frames(struct amqp_connection *connection, const uint8_t *input,
                               size_t size)
{
    /* Like RabbitMQ, this forgives clients that leave the overhead out of frame_max. */
    struct amqp_frame frame;
    enum amqp_framing framing = amqp_frame_read(input, size, connection->frame_max, &frame);
    if (framing != AMQP_FRAMING_WHOLE) {
        if (framing != AMQP_FRAMING_PARTIAL) {
            amqp_lose_framing(connection, framing, &frame);
        }
        return 0;
    }
    if (connection->phase == AMQP_LOGIN_HELD || amqp_must_defer(connection, &frame)) {
        amqp_set_paused(connection, true);
        return 0;
    }
    size_t frame_size = (size_t)frame.size + AMQP_FRAME_OVERHEAD;
    if (connection->phase != AMQP_RUNNING || !amqp_is_channel_frame(&frame)) {
        amqp_connection_frame(connection, &frame);
        return frame_size;
    }
    struct amqp_channel *channel = connection->latest;
    if (!channel || channel->number != frame.channel) {
        warren__amqp_keep_arrival(connection);
        channel = warren__amqp_find_channel(connection, frame.channel);
    }
    size_t taken = channel ? warren__amqp_take_publishes(channel, input, size) : frame_size;
    if (taken == 0) {
        warren__amqp_channel_receive(channel, &frame);
    }
    return taken ? taken : frame_size;
}

/* ---- Turns --------------------------------------------------------------------------------- */

static void amqp_tell_if_blocked(struct amqp_connection *connection)
{
    bool blocked = connection->blocked_channels > 0;
    if (blocked == connection->told_blocked || !connection->hears_blocked ||
        connection->session->hung_up) {
        return;
    }
    connection->told_blocked = blocked;
    if (blocked) {
        warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_BLOCKED,
                                 AMQP_FIELDS(amqp_short(warren_text("low on memory"))));
    } else {
        warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_UNBLOCKED, AMQP_NO_FIELDS);
    }
}

static void amqp_count_bytes(struct amqp_connection *connection)
{
    const struct session *session = connection->session;
    uint64_t sent = session->bytes_sent + warren__output_size(&session->output);
    warren_connection_count_bytes(connection->core,
                                  session->bytes_received - connection->counted_received,
                                  sent - connection->counted_sent);
    connection->counted_received = session->bytes_received;
    connection->counted_sent = sent;
}

static void amqp_end_if_gone(struct amqp_connection *connection)
{
    bool spent = connection->session->all_read && connection->waiting_channels == 0;
    if (connection->phase != AMQP_DONE && (spent || connection->short_of_memory)) {
        amqp_give_up(connection);
    }
}

/* Does what is done once for a whole batch of frames or deliveries. */
static void amqp_wind_up(struct amqp_connection *connection)
{
    if (connection->phase == AMQP_RUNNING) {
        amqp_send_all_confirms(connection);
        amqp_tell_if_blocked(connection);
        amqp_count_bytes(connection);
    } else if (connection->phase > AMQP_RUNNING) {
        amqp_leave_broker(connection);
    }
    if (connection->session->hung_up) {
        amqp_end_if_gone(connection);
    }
}

static size_t amqp_receive(struct session *session, const uint8_t *input, size_t size)
{
    struct amqp_connection *connection = session->state;
    size_t used = 0;
    if (connection->phase == AMQP_AWAIT_PROTOCOL) {
        if (size < AMQP_PROTOCOL_HEADER_BYTES) {
            return 0;
        }
        warren__amqp_greet(connection, input);
        used = AMQP_PROTOCOL_HEADER_BYTES;
    }
    for (size_t taken = 1; taken > 0 && connection->phase != AMQP_DONE; used += taken) {
        taken = amqp_take_frames(connection, input + used, size - used);
    }
    warren__amqp_keep_arrival(connection);
    amqp_wind_up(connection);
    return used;
}

static void amqp_service(struct session *session)
{
    struct amqp_connection *connection = session->state;
    size_t held_before = connection->held_bytes;
    if (atomic_load(&connection->ended)) {
        warren__amqp_force_close(connection);
    }
    warren__amqp_dispatch(connection);
    amqp_wind_up(connection);
    if (connection->waiting_channels == 0 || connection->held_bytes < held_before) {
        connection->progressed = true;
        amqp_set_paused(connection, false);
    }
}

static void amqp_hang_up(struct session *session, bool all_read)
{
    (void)all_read;
    struct amqp_connection *connection = session->state;
    amqp_end_if_gone(connection);
    if (connection->phase == AMQP_RUNNING) {
        warren__amqp_schedule_tick(connection);
    }
}

static void amqp_stop(struct session *session)
{
    struct amqp_connection *connection = session->state;
    if (connection->phase > AMQP_AWAIT_PROTOCOL) {
        warren__amqp_force_close(connection);
    }
}

static bool amqp_accept(struct session *session)
{
    struct amqp_connection *connection = warren__allocate_zeroed(session->host, sizeof *connection);
    if (!connection) {
        return false;
    }
    session->state = connection;
    connection->session = session;
    connection->server = session->owner;
    connection->host = session->host;
    connection->frame_max = AMQP_HANDSHAKE_FRAME_MAX;
    connection->tick_due_ns = NEVER;
    warren__list_init(&connection->confirming);
    warren__list_init(&connection->parked);
    warren__list_init(&connection->woken);
    warren__lock_init(&connection->lock, session->host, LOCK_LEAF);
    amqp_time_handshake(connection);
    return true;
}

static void amqp_close(struct session *session, const char *failure)
{
    struct amqp_connection *connection = session->state;
    if (!connection) {
        return;
    }
    if (failure && connection->phase <= AMQP_RUNNING) {
        amqp_log(connection, WARREN_LOG_WARNING, "lost: ", failure);
    }
    connection->phase = AMQP_DONE;
    amqp_leave_broker(connection);
    warren__amqp_forget_login(connection);
    warren__lock_destroy(&connection->lock);
    warren__free(session->host, connection);
}

const struct protocol *warren__amqp_protocol(void)
{
    static const struct protocol protocol = {.open = amqp_accept,
                                             .receive = amqp_receive,
                                             .service = amqp_service,
                                             .expire = amqp_expire,
                                             .hang_up = amqp_hang_up,
                                             .stop = amqp_stop,
                                             .close = amqp_close};
    return &protocol;
}
