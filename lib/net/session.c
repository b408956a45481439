#include "net/session.h"

#include <string.h>

enum {
    /* Less left-over input than this is copied to the front of the loop's buffer. More stays where
     * it is, so that a peer that trickles a long frame does not have it copied again and again. */
    SESSION_CARRY_BYTES = 8 * 1024,

    /* How often one turn may fill and write the output before others have theirs. */
    SESSION_ROUNDS = 16,

    /* The clock is read after twice as many steps as before, if those took less than this. */
    SESSION_SHORT_STRIDE_NS = 20 * 1000,
    SESSION_STRIDE_MAX = 32
};

static bool session_has_socket(const struct session *session)
{
    return session->socket.descriptor >= 0;
}

/* Whether the poller can tell if a read is worth trying. */
static bool session_is_bare(const struct session *session)
{
    return session_has_socket(session) && !session->wrapped;
}

static void session_post(struct session *session)
{
    warren__loop_post(session->loop, &session->task);
}

static void session_start_clock(struct session *session, uint64_t now_ns)
{
    session->turn_end_ns = now_ns + warren__loop_allowance_ns(session->loop);
    session->checked_ns = now_ns;
    session->stride = session->steps_left = 1;
    session->spent = false;
}

/* Half of the share is for input. The output's buffer grows by doubling, so it fills a quarter. */
static void session_count_buffers(struct session *session)
{
    session->share_bytes = SIZE_MAX;
    if (session->phase == SESSION_OPEN && session->protocol->count_buffers) {
        const struct output *output = &session->output;
        session->share_bytes = session->protocol->count_buffers(
            session, session->input.capacity + output->copied.capacity + output->loans.capacity);
    }
    session->full_bytes =
        session->write_failure ? 0 : MIN_OF(session->share_bytes / 4, SESSION_FULL_BYTES);
}

/* ---- For protocols ------------------------------------------------------------------------- */

bool warren__session_grow(struct session *session, size_t size)
{
    struct buffer *copied = &session->output.copied;
    if (!copied->data && !copied->failed) {
        *copied = session->loop->spare_output;
        session->loop->spare_output = (struct buffer){0};
    }
    return warren__buffer_reserve(session->host, copied, size + 1);
}

bool warren__session_try_grow(struct session *session, size_t size, size_t loans)
{
    struct output *output = &session->output;
    if (output->copied.failed) {
        return false;
    }
    bool grown = warren__session_grow(session, size) &&
                 (loans == 0 || warren__buffer_reserve(session->host, &output->loans,
                                                       loans * sizeof(struct output_loan)));
    output->copied.failed = output->loans.failed = false;
    return grown;
}

void warren__session_send(struct session *session, const void *data, size_t size)
{
    uint8_t *at = size ? warren__session_reserve(session, size) : NULL;
    if (at) {
        memcpy(at, data, size);
        warren__session_commit(session, at + size);
    }
}

bool warren__session_check_turn(struct session *session)
{
    uint64_t now_ns = warren__monotonic_ns(session->host);
    session->spent = now_ns >= session->turn_end_ns;
    bool quick = now_ns - session->checked_ns < SESSION_SHORT_STRIDE_NS && !session->spent;
    session->stride = quick ? MIN_OF(2 * session->stride, SESSION_STRIDE_MAX) : 1;
    session->steps_left = session->stride;
    session->checked_ns = now_ns;
    return session->spent;
}

void warren__session_wake(struct session *session)
{
    if (!atomic_exchange(&session->woken, true)) {
        session_post(session);
    }
}

void warren__session_pause(struct session *session, bool paused)
{
    if (session->paused != paused) {
        session->paused = paused;
        session->offer_again = true;
        session_post(session);
    }
}

void warren__session_set_deadline(struct session *session, uint64_t due_ns)
{
    warren__loop_set_timer(session->loop, &session->timer, due_ns);
}

void warren__session_finish(struct session *session)
{
    if (session->phase < SESSION_FINISHING) {
        session->phase = session->phase == SESSION_OPEN ? SESSION_FINISHING : SESSION_ENDED;
        session_post(session);
    }
}

void warren__session_await_close(struct session *session)
{
    session->write_finished = session_has_socket(session);
    warren__session_finish(session);
}

void warren__session_abort(struct session *session, const char *failure)
{
    if (session->phase != SESSION_ENDED) {
        session->failure = session->phase < SESSION_FINISHING ? failure : NULL;
        session->phase = SESSION_ENDED;
        session_post(session);
    }
}

/* ---- Input --------------------------------------------------------------------------------- */

static bool session_wants_input(const struct session *session)
{
    return session->phase == SESSION_LINGERING ||
           (session->phase == SESSION_OPEN && !session->paused && !session->choked);
}

/* The buffer to read into, with the left-over input at its front and `room` after it; or NULL. */
static struct buffer *session_input_buffer(struct session *session, size_t room)
{
    struct buffer *own = &session->input;
    struct buffer *shared = &session->loop->shared_input;
    if (session->input_start) {
        own->size -= session->input_start;
        memmove(own->data, own->data + session->input_start, own->size);
        session->input_start = 0;
    }
    if (own->size >= SESSION_CARRY_BYTES) {
        return warren__buffer_reserve(session->host, own, MIN_OF(own->size, room)) ? own : NULL;
    }
    warren__buffer_clear(shared);
    if (!warren__buffer_reserve(session->host, shared, SESSION_CARRY_BYTES + room)) {
        return NULL;
    }
    warren__buffer_append(session->host, shared, own->data, own->size);
    return shared;
}

static warren_status session_fill(struct session *session, struct buffer *buffer, size_t end)
{
    warren_status status;
    do {
        size_t size = 0;
        status = session->stream.read(session->stream.context, buffer->data + buffer->size,
                                      end - buffer->size, &size);
        if (status == WARREN_OK) {
            buffer->size += size;
            session->bytes_received += size;
        }
    } while (status == WARREN_OK && !session_is_bare(session) && buffer->size < end);
    return status;
}

/* Offers the buffer to the protocol, and keeps what it leaves. */
static void session_offer(struct session *session, struct buffer *buffer)
{
    struct buffer *own = &session->input;
    size_t start = session->input_start;
    size_t left = buffer->size - start;
    size_t copied_before = session->output.copied.size;
    size_t used = session->phase == SESSION_OPEN
                      ? session->protocol->receive(session, buffer->data + start, left)
                      : left;
    session->answer_bytes += session->output.copied.size - copied_before;
    start += used;
    left -= used;
    if (left && session->spent) {
        session->offer_again = true;
        session_post(session);
    }
    if (buffer == own && left > own->capacity / 4) {
        session->input_start = start;
        return;
    }
    struct buffer kept = {0};
    if (left && !warren__buffer_append(session->host, &kept, buffer->data + start, left)) {
        warren__session_abort(session, "out of memory");
    }
    warren__buffer_free(session->host, own);
    *own = kept;
    session->input_start = 0;
}

static void session_hang_up(struct session *session, bool all_read)
{
    session->hung_up = true;
    session->all_read = all_read;
    if (session->phase != SESSION_OPEN) {
        return;
    }
    if (session->protocol->hang_up) {
        session->protocol->hang_up(session, all_read);
    } else if (all_read) {
        warren__session_finish(session);
    }
}

/* True if there may be more to read at once. */
static bool session_read(struct session *session)
{
    size_t room = MIN_OF(session->share_bytes / 2, SESSION_READ_BYTES);
    struct buffer *buffer = session_input_buffer(session, room);
    if (!buffer) {
        warren__session_abort(session, "out of memory");
        return false;
    }
    size_t before = buffer->size;
    size_t end = MIN_OF(buffer->capacity, before + room);
    warren_status status = session_fill(session, buffer, end);
    bool filled = buffer->size == end;
    if (buffer->size > before) {
        session_offer(session, buffer);
    }
    /* If the protocol has yet to take what came before it, the end is read again afterwards. */
    bool all_taken = !session->offer_again || session->phase != SESSION_OPEN;
    if (session->write_failure && status != WARREN_OK && all_taken) {
        warren__session_abort(session, session->write_failure);
    } else if (status == WARREN_ERR_CLOSED) {
        session_hang_up(session, all_taken);
    } else if (status == WARREN_OK && !session_is_bare(session)) {
        session_post(session);
    } else if (status != WARREN_OK && status != WARREN_ERR_WOULD_BLOCK) {
        if (all_taken) {
            warren__session_abort(session, warren__stream_error(&session->stream, status));
        } else {
            session_hang_up(session, false);
        }
    }
    return status == WARREN_OK && filled;
}

static bool session_may_read(const struct session *session)
{
    return session_wants_input(session) && !session->all_read && !session->offer_again;
}

static void session_take_input(struct session *session, unsigned events)
{
    if (session->offer_again && session_wants_input(session)) {
        session->offer_again = false;
        if (session->input.size) {
            session_offer(session, &session->input);
        }
    }
    if (!session_may_read(session)) {
        if (events & (POLLER_HANG_UP | POLLER_BROKEN) && !session->hung_up) {
            session_hang_up(session, false);
        }
    } else if (events & ~(unsigned)POLLER_WRITE || !session_is_bare(session)) {
        /* A small share makes for small reads, not for short turns. */
        uint64_t enough = session->bytes_received + SESSION_READ_BYTES;
        while (session_read(session) && session->bytes_received < enough && !session->spent &&
               session_may_read(session)) {
            session_count_buffers(session);
        }
    }
}

/* ---- Output -------------------------------------------------------------------------------- */

/* Gives an empty output's buffer to the loop, for whichever session writes next. */
static void session_return_output(struct session *session)
{
    struct buffer *spare = &session->loop->spare_output;
    struct buffer own = session->output.copied;
    if (own.capacity > spare->capacity && own.capacity <= SESSION_CHOKED_BYTES) {
        session->output.copied = *spare;
        *spare = own;
    }
    warren__output_free(session->host, &session->output);
}

/* A peer that is slow to read keeps no more of the loop's buffer than its share. */
static void session_trim_output(struct session *session)
{
    struct buffer *copied = &session->output.copied;
    if (copied->capacity > MAX_OF(session->share_bytes / 2, 2 * copied->size)) {
        uint8_t *data = warren__reallocate(session->host, copied->data, copied->size + 1);
        if (data) {
            copied->data = data;
            copied->capacity = copied->size + 1;
        }
    }
}

static void session_fail_write(struct session *session, const char *failure)
{
    if (!session->protocol->hears_out || session->phase != SESSION_OPEN || session->all_read) {
        warren__session_abort(session, failure);
        return;
    }
    session->write_failure = failure;
    session->full_bytes = 0;
    session_hang_up(session, false);
    session_post(session);
}

/* True if all the output has gone. */
static bool session_flush(struct session *session)
{
    struct output *output = &session->output;
    if (output->copied.failed) {
        warren__session_abort(session, "out of memory");
    }
    if (session->phase == SESSION_ENDED) {
        return false;
    }
    warren_status status = WARREN_OK;
    if (!session->write_failure) {
        status = warren__output_write(output, &session->stream, &session->bytes_sent);
    }
    if (status != WARREN_OK && status != WARREN_ERR_WOULD_BLOCK) {
        session_fail_write(session, warren__stream_error(&session->stream, status));
    }
    if (session->write_failure) {
        warren__output_free(session->host, output);
    }
    session->answer_bytes =
        MIN_OF(session->answer_bytes, output->copied.size - output->copied_sent);
    bool choked = session->answer_bytes >= MIN_OF(session->share_bytes / 2, SESSION_CHOKED_BYTES);
    if (session->choked && !choked) {
        session_post(session);
    }
    session->choked = choked;
    return status == WARREN_OK;
}

static bool session_needs_service(struct session *session)
{
    bool drained =
        session->was_full && warren__output_size(&session->output) < session->full_bytes / 2;
    return session->phase == SESSION_OPEN && (drained || atomic_load(&session->woken));
}

static void session_give_output(struct session *session)
{
    bool emptied = false;
    session_start_clock(session, session->checked_ns);
    for (unsigned round = 0; round < SESSION_ROUNDS && !session->spent; round++) {
        if (session_needs_service(session)) {
            atomic_store(&session->woken, false);
            session->was_full &= warren__output_size(&session->output) >= session->full_bytes / 2;
            if (session->protocol->service) {
                session->protocol->service(session);
            }
        }
        emptied = session_flush(session);
        if (!emptied || !session_needs_service(session)) {
            break;
        }
    }
    if (emptied) {
        session_return_output(session);
    } else {
        session_trim_output(session);
    }
    if (session_needs_service(session)) {
        session_post(session);
    }
}

/* ---- Beginning ----------------------------------------------------------------------------- */

static void session_on_stream_ready(void *waker)
{
    session_post(waker);
}

static void session_open(struct session *session)
{
    if (session->plain.start) {
        session->plain.start(session->plain.context, session_on_stream_ready, session);
    }
    if (session->wrapper.wrap) {
        warren_stream outer = {0};
        warren_status status = session->wrapper.wrap(session->wrapper.context, &session->plain,
                                                     &session->peer, &outer);
        if (status != WARREN_OK) {
            warren__session_abort(session, "the stream could not be wrapped");
            return;
        }
        session->stream = outer;
        session->wrapped = true;
    }
    session->phase = SESSION_OPEN;
    if (!session->protocol->open(session)) {
        warren__session_abort(session, "out of memory");
    }
}

/* ---- Ending -------------------------------------------------------------------------------- */

static void session_close_protocol(struct session *session)
{
    if (!session->protocol_closed) {
        session->protocol_closed = true;
        session->protocol->close(session, session->failure);
    }
}

static void session_free(struct session *session)
{
    session->phase = SESSION_ENDED;
    session_close_protocol(session);
    warren__loop_watch(session->loop, &session->watch, 0);
    warren__session_set_deadline(session, NEVER);
    if (session->wrapped && session->stream.close) {
        session->stream.close(session->stream.context);
    }
    if (session->plain.close) {
        session->plain.close(session->plain.context);
    }
    warren__output_free(session->host, &session->output);
    warren__buffer_free(session->host, &session->input);
    if (session->on_free) {
        session->on_free(session);
    }
    /* Last, because until now the protocol or the stream could still wake the session. */
    warren__loop_cancel(session->loop, &session->task);
    warren__loop_cancel_turn(session->loop, &session->turn);
    warren__free(session->host, session);
}

/*
 * Closing a socket that has unread input resets it, and the peer may then lose our last words.
 * So they are written, the stream is finished, and the peer is given time to close first.
 */
static void session_linger(struct session *session, uint64_t sent_before)
{
    if (session->phase == SESSION_FINISHING || session->bytes_sent != sent_before) {
        session_close_protocol(session);
        session->phase = SESSION_LINGERING;
        warren__session_set_deadline(session,
                                     session->loop->now_ns + SESSION_LINGER_MS * NS_PER_MS);
    }
    if (warren__output_size(&session->output) > 0) {
        return;
    }
    if (!session->write_finished && session->stream.finish) {
        session->stream.finish(session->stream.context);
    }
    session->write_finished = true;
    if (session->all_read || session->write_failure || !session_has_socket(session)) {
        session->phase = SESSION_ENDED;
    }
}

void warren__session_stop(struct session *session)
{
    if (session->phase == SESSION_OPEN && session->protocol->stop) {
        session->protocol->stop(session);
    }
    if (session->phase >= SESSION_OPEN) {
        session_flush(session);
    }
    session_free(session);
}

/* ---- Turns --------------------------------------------------------------------------------- */

static unsigned session_awaited_events(const struct session *session)
{
    if (session_wants_input(session) && !session->all_read) {
        return session->socket.awaited | POLLER_READ;
    }
    return session->socket.awaited | (session->hung_up ? 0U : POLLER_HANG_UP);
}

/* True if the protocol needs more turns before it can be closed. */
static bool session_is_winding_down(struct session *session)
{
    if (session->phase < SESSION_FINISHING || session->protocol_closed ||
        !session->protocol->wind_down) {
        return false;
    }
    session_start_clock(session, session->checked_ns);
    return !session->protocol->wind_down(session);
}

static void session_turn(struct loop_turn *turn)
{
    struct session *session = CONTAINER_OF(turn, struct session, turn);
    uint64_t sent_before = session->bytes_sent;
    unsigned events = session->events;
    session->events = session->socket.awaited = 0;
    session_start_clock(session, session->loop->now_ns);
    if (session->phase == SESSION_NEW) {
        session_open(session);
    }
    if (session->phase >= SESSION_OPEN && session->phase != SESSION_ENDED) {
        session_count_buffers(session);
        session_take_input(session, events);
        session_give_output(session);
        session_count_buffers(session);
    }
    if (session_is_winding_down(session)) {
        warren__loop_watch(session->loop, &session->watch, 0);
        session_post(session);
        return;
    }
    if (session->phase == SESSION_FINISHING || session->phase == SESSION_LINGERING) {
        session_linger(session, sent_before);
    }
    if (session->phase != SESSION_ENDED && session_has_socket(session) &&
        !warren__loop_watch(session->loop, &session->watch, session_awaited_events(session))) {
        warren__session_abort(session, "out of memory");
    }
    if (session->phase == SESSION_ENDED) {
        session_free(session);
    }
}

static void session_on_ready(struct loop_watch *watch, unsigned events)
{
    struct session *session = CONTAINER_OF(watch, struct session, watch);
    if (session->events) {
        /* It still waits for its turn, and would crowd others out of the poller's reports. */
        warren__loop_watch(session->loop, watch, 0);
    }
    session->events |= events;
    warren__loop_queue_turn(session->loop, &session->turn);
}

static void session_on_task(struct loop_task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, task);
    warren__loop_queue_turn(session->loop, &session->turn);
}

static void session_on_timer(struct loop_timer *timer)
{
    struct session *session = CONTAINER_OF(timer, struct session, timer);
    if (session->phase == SESSION_LINGERING) {
        session->phase = SESSION_ENDED;
    } else if (session->phase <= SESSION_OPEN && session->protocol->expire) {
        session->protocol->expire(session);
    }
    warren__loop_queue_turn(session->loop, &session->turn);
}

struct session *warren__session_create(warren_loop *loop, const struct protocol *protocol,
                                       const warren_stream *stream, int descriptor)
{
    struct session *session = warren__allocate_zeroed(&loop->host, sizeof *session);
    if (!session) {
        return NULL;
    }
    session->loop = loop;
    session->host = &loop->host;
    session->protocol = protocol;
    session->socket.descriptor = session->watch.entry.descriptor = stream ? -1 : descriptor;
    session->stream = session->plain = stream ? *stream : warren__socket_stream(&session->socket);
    session->watch.ready = session_on_ready;
    session->timer.fire = session_on_timer;
    warren__loop_task_init(&session->task, session_on_task);
    warren__loop_turn_init(&session->turn, session_turn);
    session_count_buffers(session);
    warren__list_init(&session->link);
    return session;
}

void warren__session_start(struct session *session)
{
    session_post(session);
}
