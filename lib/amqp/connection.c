/* One client's bytes: cutting them into frames, heartbeats, and every way that they can end. */
#include <stdarg.h>
#include <stdio.h>

#include "amqp/channel.h"

enum {
    /* The largest frame before tuning: room for a token as the password. */
    AMQP_HANDSHAKE_FRAME_MAX = 32 * 1024,

    AMQP_CLOSE_TIMEOUT_MS = 3000,
    AMQP_PROBE_MS = 2000,
    AMQP_MEMORY_RETRY_MS = 100,

    /* Two ticks to a heartbeat, and two heartbeats may be missed. */
    AMQP_SILENT_TICKS_MAX = 4,

    /* A body frame of this size or more is taken as it comes, not kept until it is whole. */
    AMQP_STREAMED_FRAME_BYTES = SESSION_LEAST_SHARE_BYTES / 2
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

/* The same, for one turn. False if there is more to do. */
static bool amqp_leave_in_turns(struct amqp_connection *connection, bool patient)
{
    bool done = warren__amqp_close_channels(connection, patient);
    if (done) {
        amqp_leave_broker(connection);
    }
    return done;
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

/* A peer that is not being read could die unseen, so it is probed even without heartbeats. */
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
    bool behind = session->paused || (session->offer_again && !session->choked);
    bool excused = behind || (session->choked && sent) || !connection->heartbeat_s;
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
    const struct amqp_channel *halted = connection->halted_by;
    uint64_t stuck_ns = connection->session->loop->now_ns - connection->progress_ns;
    if (halted && halted->wait >= AMQP_WAIT_MEMORY && stuck_ns >= AMQP_PROBE_MS * NS_PER_MS) {
        amqp_give_up(connection);
        return;
    }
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

/* False if it has to be repeated: the answer says that the deliveries are back in their queues. */
static bool amqp_close_on_request(struct amqp_connection *connection)
{
    amqp_send_all_confirms(connection);
    if (!amqp_leave_in_turns(connection, true)) {
        return false;
    }
    warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_CLOSE_OK, AMQP_NO_FIELDS);
    amqp_log(connection, WARREN_LOG_INFO, "closed by the client", "");
    connection->phase = AMQP_DONE;
    /* Some clients take the end of the stream for a failure, if they see it before the answer. */
    warren__session_await_close(connection->session);
    return true;
}

static bool amqp_connection_method(struct amqp_connection *connection,
                                   const struct amqp_frame *frame)
{
    struct amqp_reader fields = amqp_frame_reader(frame);
    uint32_t method = amqp_take32(&fields);
    if (method == AMQP_CONNECTION_CLOSE) {
        return amqp_close_on_request(connection);
    }
    if (method == AMQP_CONNECTION_UPDATE_SECRET && connection->phase == AMQP_RUNNING) {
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
    return true;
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

/* Takes a frame that is for no channel, or that no channel may have. False: repeat it. */
static bool amqp_connection_frame(struct amqp_connection *connection,
                                  const struct amqp_frame *frame)
{
    if (connection->phase == AMQP_AWAIT_CLOSE_OK) {
        amqp_await_close_ok(connection, frame);
    } else if (frame->channel == 0 && amqp_frame_method(frame)) {
        return amqp_connection_method(connection, frame);
    } else if (frame->type != AMQP_FRAME_HEARTBEAT || frame->channel != 0) {
        bool known = frame->type == AMQP_FRAME_HEARTBEAT || frame->type == AMQP_FRAME_HEADER ||
                     frame->type == AMQP_FRAME_BODY || amqp_frame_method(frame);
        warren__amqp_refuse(connection, known ? AMQP_UNEXPECTED_FRAME : AMQP_FRAME_ERROR,
                            AMQP_NO_METHOD, "%s frame of type %u on channel %u",
                            known ? "unexpected" : "malformed", frame->type, frame->channel);
    }
    return true;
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

static size_t amqp_stop_input(struct amqp_connection *connection)
{
    warren__session_pause(connection->session, true);
    if (connection->phase == AMQP_RUNNING) {
        warren__amqp_schedule_tick(connection);
    }
    return 0;
}

/*
 * Hands on the frame or piece of one that takes up the first `frame_size` bytes of the input, and
 * any run of publishes that it starts. Returns how much was taken.
 */
static ALWAYS_INLINE size_t amqp_route(struct amqp_connection *connection,
                                       const struct amqp_frame *frame, size_t frame_size,
                                       warren_bytes input)
{
    if (UNLIKELY(connection->phase != AMQP_RUNNING || !amqp_is_channel_frame(frame))) {
        if (connection->phase == AMQP_LOGIN_HELD ||
            (connection->phase == AMQP_RUNNING && connection->waiting_channels > 0 &&
             amqp_frame_method(frame) == AMQP_CONNECTION_CLOSE)) {
            return amqp_stop_input(connection);
        }
        return amqp_connection_frame(connection, frame) ? frame_size : 0;
    }
    struct amqp_channel *channel = connection->latest;
    if (!channel || channel->number != frame->channel) {
        warren__amqp_keep_arrival(connection);
        channel = warren__amqp_find_channel(connection, frame->channel);
        if (connection->phase != AMQP_RUNNING) {
            return frame_size;
        }
    }
    if (UNLIKELY(channel->wait != AMQP_WAIT_NONE)) {
        return amqp_stop_input(connection);
    }
    size_t taken = input.size ? warren__amqp_take_publishes(channel, input.data, input.size) : 0;
    if (taken > 0 || channel->wait != AMQP_WAIT_NONE) {
        return taken;
    }
    return warren__amqp_channel_receive(channel, frame) ? frame_size : 0;
}

/* The last byte waits for the marker, so that a spoilt frame never ends a message. */
static size_t amqp_take_piece(struct amqp_connection *connection, const uint8_t *input, size_t size)
{
    bool last = size > connection->frame_left;
    struct amqp_frame piece = {
        AMQP_FRAME_BODY, connection->frame_channel,
        last ? connection->frame_left : (uint32_t)MIN_OF(size, connection->frame_left - 1), input};
    if (last && input[piece.size] != AMQP_FRAME_END) {
        amqp_lose_framing(connection, AMQP_FRAMING_BAD_END, &piece);
        return 0;
    }
    if (piece.size == 0 || !amqp_route(connection, &piece, piece.size, (warren_bytes){0})) {
        return 0;
    }
    connection->frame_left -= piece.size;
    return (size_t)piece.size + last;
}

/* Takes one frame, or a run of publishes, from the front of the input. 0: none for now. */
static size_t amqp_take_frames(struct amqp_connection *connection, const uint8_t *input,
                               size_t size)
{
    if (UNLIKELY(connection->frame_left > 0)) {
        return amqp_take_piece(connection, input, size);
    }
    /* Like RabbitMQ, this forgives clients that leave the overhead out of frame_max. */
    struct amqp_frame frame = {0};
    enum amqp_framing framing = amqp_frame_read(input, size, connection->frame_max, &frame);
    if (LIKELY(framing == AMQP_FRAMING_WHOLE)) {
        return amqp_route(connection, &frame, (size_t)frame.size + AMQP_FRAME_OVERHEAD,
                          (warren_bytes){input, size});
    }
    if (framing != AMQP_FRAMING_PARTIAL) {
        amqp_lose_framing(connection, framing, &frame);
    } else if (frame.type == AMQP_FRAME_BODY && frame.size >= AMQP_STREAMED_FRAME_BYTES) {
        connection->frame_left = frame.size;
        connection->frame_channel = frame.channel;
        return AMQP_FRAME_HEAD_BYTES;
    }
    return 0;
}

/* ---- Turns --------------------------------------------------------------------------------- */

static void amqp_tell_if_blocked(struct amqp_connection *connection)
{
    bool blocked = connection->halted_by && connection->halted_by->wait == AMQP_WAIT_MEMORY;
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

/* One cumulative ack takes no room while it waits, so a client may publish without reading. */
static void amqp_confirm_if_room(struct amqp_connection *connection)
{
    if (connection->phase == AMQP_RUNNING && !warren__session_is_full(connection->session)) {
        amqp_send_all_confirms(connection);
    }
}

/* Does what is done once for a whole batch of frames or deliveries. */
static void amqp_wind_up(struct amqp_connection *connection)
{
    if (connection->phase == AMQP_RUNNING) {
        amqp_confirm_if_room(connection);
        amqp_count_bytes(connection);
    } else if (connection->phase > AMQP_RUNNING && !amqp_leave_in_turns(connection, false)) {
        warren__session_wake(connection->session);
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
    while (connection->phase != AMQP_DONE && !connection->halted_by) {
        size_t taken = amqp_take_frames(connection, input + used, size - used);
        used += taken;
        if (taken == 0 || session->spent || warren__session_step(session)) {
            break;
        }
    }
    if (used > 0) {
        connection->progress_ns = session->loop->now_ns;
    }
    warren__amqp_keep_arrival(connection);
    if (connection->halted_by) {
        amqp_stop_input(connection);
    }
    amqp_wind_up(connection);
    if (connection->phase == AMQP_RUNNING) {
        amqp_tell_if_blocked(connection);
    }
    return used;
}

static void amqp_service(struct session *session)
{
    struct amqp_connection *connection = session->state;
    if (atomic_load(&connection->ended)) {
        warren__amqp_force_close(connection);
    }
    amqp_confirm_if_room(connection);
    warren__amqp_dispatch(connection);
    amqp_wind_up(connection);
}

static size_t amqp_count_buffers(struct session *session, size_t bytes)
{
    const struct amqp_connection *connection = session->state;
    return connection->core
               ? warren_connection_buffer(connection->core, bytes + connection->kept_bytes)
               : SESSION_LEAST_SHARE_BYTES;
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

static bool amqp_wind_down(struct session *session)
{
    return !session->state || amqp_leave_in_turns(session->state, false);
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

const struct protocol warren__amqp_protocol = {.open = amqp_accept,
                                               .receive = amqp_receive,
                                               .service = amqp_service,
                                               .expire = amqp_expire,
                                               .hang_up = amqp_hang_up,
                                               .stop = amqp_stop,
                                               .count_buffers = amqp_count_buffers,
                                               .wind_down = amqp_wind_down,
                                               .close = amqp_close,
                                               .hears_out = true};
