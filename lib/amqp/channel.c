/*
 * A channel on the wire: opening, failing and closing, and handing each method to its handler.
 *
 * The loop never blocks. A frame that has to wait stays in the input, with all that follows it,
 * while deliveries, confirms and heartbeats go on.
 */
#include <stdarg.h>
#include <stdio.h>

#include "amqp/channel.h"

/* ---- Waiting ------------------------------------------------------------------------------- */

void warren__amqp_wait(struct amqp_channel *channel, enum amqp_wait wait)
{
    struct amqp_connection *connection = channel->connection;
    if (channel->wait != AMQP_WAIT_NONE) {
        connection->waiting_channels--;
        warren__session_pause(channel->session, false);
    }
    channel->wait = wait;
    connection->waiting_channels += wait != AMQP_WAIT_NONE;
    if (wait > AMQP_WAIT_SYNC) {
        connection->halted_by = channel;
    } else if (connection->halted_by == channel) {
        connection->halted_by = NULL;
    }
}

static void amqp_pause_channel(struct amqp_channel *channel)
{
    if (!channel->paused) {
        channel->paused = true;
        warren_channel_pause(channel->core, true);
    }
}

void warren__amqp_park(struct amqp_channel *channel)
{
    if (warren__list_is_empty(&channel->parked_link)) {
        warren__list_append(&channel->connection->parked, &channel->parked_link);
    }
    amqp_pause_channel(channel);
}

static void amqp_give_turn(struct amqp_channel *channel)
{
    struct amqp_connection *connection = channel->connection;
    warren__lock(&connection->lock);
    if (warren__list_is_empty(&channel->woken_link)) {
        warren__list_append(&connection->woken, &channel->woken_link);
    }
    warren__unlock(&connection->lock);
}

static void amqp_on_wake(void *context)
{
    struct amqp_channel *channel = context;
    amqp_give_turn(channel);
    warren__session_wake(channel->session);
}

static void amqp_on_retry(void *context)
{
    struct amqp_channel *channel = context;
    channel->may_retry = true;
}

static void amqp_on_complete(void *context, warren_status status)
{
    struct amqp_channel *channel = context;
    channel->answer.syncs_due--;
    channel->answer.sync_failed |= status != WARREN_OK;
}

/* ---- Closing and failing ------------------------------------------------------------------- */

/* Closes the broker's side. */
static void amqp_channel_reset(struct amqp_channel *channel, enum amqp_due due)
{
    struct amqp_connection *connection = channel->connection;
    warren_channel_close(channel->core);
    warren_delivery_release(channel->postponed.delivery);
    channel->postponed.delivery = NULL;
    channel->core = NULL;
    channel->due = due;
    warren__amqp_wait(channel, AMQP_WAIT_NONE);
    warren__list_remove(&channel->parked_link);
    warren__list_remove(&channel->confirms.link);
    warren__amqp_forget_arrival(channel);
    warren__free(connection->host, channel->last_queue);
    channel->last_queue = NULL;
    channel->confirms.next_id = channel->confirms.pending = channel->confirms.owed = 0;
    channel->answer = (struct amqp_answer){0};
    channel->transactional = channel->paused = channel->may_retry = false;
    channel->settles = channel->owed_room = channel->closing = false;
    channel->prefetch = 0;
    if (connection->borrower == channel) {
        connection->borrower = NULL;
    }
}

static void amqp_channel_free(struct amqp_channel *channel)
{
    struct amqp_connection *connection = channel->connection;
    amqp_channel_reset(channel, AMQP_DUE_OPEN);
    warren__lock(&connection->lock);
    warren__list_remove(&channel->woken_link);
    warren__unlock(&connection->lock);
    connection->latest = NULL;
    warren__map_remove(&connection->channels, &channel->node);
    warren__map_free(connection->host, &channel->consumers);
    warren__free(connection->host, channel);
}

/* Requeues the channel's deliveries, and closes its consumers. False if that is not yet done. */
static bool amqp_channel_empty(struct amqp_channel *channel, bool patient)
{
    if (!channel->core) {
        return true;
    }
    channel->closing = true;
    amqp_pause_channel(channel);
    if (channel->transactional) {
        /* What it has settled is then requeued with the rest, in order. */
        (void)warren_transaction_rollback(channel->core);
    }
    (void)warren_channel_recover(channel->core);
    if (patient && warren_channel_is_settling(channel->core)) {
        channel->may_retry = false;
        warren__amqp_wait(channel, AMQP_WAIT_RETRY);
        return false;
    }
    return warren__amqp_close_consumers(channel);
}

/* Otherwise what one channel requeues would go to the next, only to be requeued again. */
static void amqp_pause_channels(struct amqp_connection *connection)
{
    MAP_EACH (node, &connection->channels) {
        struct amqp_channel *channel = CONTAINER_OF(node, struct amqp_channel, node);
        if (channel->core && !channel->closing) {
            channel->closing = true;
            amqp_pause_channel(channel);
        }
    }
}

bool warren__amqp_close_channels(struct amqp_connection *connection, bool patient)
{
    amqp_pause_channels(connection);
    MAP_EACH (node, &connection->channels) {
        struct amqp_channel *channel = CONTAINER_OF(node, struct amqp_channel, node);
        if (!amqp_channel_empty(channel, patient)) {
            break;
        }
        amqp_channel_free(channel);
        if (warren__session_check_turn(connection->session)) {
            break;
        }
    }
    return connection->channels.count == 0;
}

void warren__amqp_free_channels(struct amqp_connection *connection)
{
    amqp_pause_channels(connection);
    MAP_EACH (node, &connection->channels) {
        amqp_channel_free(CONTAINER_OF(node, struct amqp_channel, node));
    }
    warren__map_free(connection->host, &connection->channels);
}

void warren__amqp_fail(struct amqp_channel *channel, enum amqp_code code, const char *format, ...)
{
    struct amqp_connection *connection = channel->connection;
    warren_error words;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(words.text, sizeof words.text, format, values);
    va_end(values);
    if (code >= AMQP_FRAME_ERROR) {
        warren__amqp_refuse(connection, code, channel->method, "%s", words.text);
        return;
    }
    const warren_peer *peer = &channel->session->peer;
    warren__log(connection->host, WARREN_LOG_WARNING,
                "AMQP connection from %s: closing channel %u: %s",
                warren__address_text(peer->host, peer->port).text, channel->number, words.text);
    warren__amqp_send_confirms(channel);
    warren__amqp_send_close(channel->session, channel->number, code, words.text, channel->method);
    amqp_channel_reset(channel, AMQP_DUE_CLOSE_OK);
}

/* ---- The channel's own methods ------------------------------------------------------------- */

struct amqp_channel *warren__amqp_find_channel(struct amqp_connection *connection, uint16_t number)
{
    struct map_cell *node = warren__map_find(&connection->channels, number);
    if (node) {
        return connection->latest = CONTAINER_OF(node, struct amqp_channel, node);
    }
    if (connection->channels.count >= connection->channel_max) {
        warren__amqp_refuse(connection, AMQP_NOT_ALLOWED, AMQP_NO_METHOD,
                            "number of channels opened has reached the negotiated channel_max (%u)",
                            connection->channel_max);
        return NULL;
    }
    struct amqp_channel *channel = warren__allocate_zeroed(connection->host, sizeof *channel);
    if (!channel) {
        warren__amqp_refuse(connection, AMQP_RESOURCE_ERROR, AMQP_NO_METHOD, "out of memory");
        return NULL;
    }
    channel->connection = connection;
    channel->session = connection->session;
    channel->number = number;
    warren__list_init(&channel->confirms.link);
    warren__list_init(&channel->parked_link);
    warren__list_init(&channel->woken_link);
    warren__map_insert(connection->host, &connection->channels, &channel->node, number);
    return connection->latest = channel;
}

static void amqp_channel_open(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take_short(fields); /* Reserved. */
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    warren_error error;
    warren_channel_options options = {.connection = channel->connection->core,
                                      .number = channel->number,
                                      .max_properties_bytes =
                                          amqp_properties_max(channel->connection->frame_max),
                                      .on_return = warren__amqp_on_return,
                                      .on_confirm = warren__amqp_on_confirm,
                                      .on_complete = amqp_on_complete,
                                      .on_retry = amqp_on_retry,
                                      .on_wake = amqp_on_wake,
                                      .context = channel,
                                      .error = &error};
    warren_status status =
        warren_channel_open(channel->connection->server->broker, &options, &channel->core);
    if (status == WARREN_OK) {
        channel->due = AMQP_DUE_METHOD;
        warren__amqp_answer(channel, AMQP_CHANNEL_OPEN_OK, AMQP_FIELDS(amqp_u32(0)));
    } else if (status == WARREN_ERR_CLOSED) {
        warren__amqp_force_close(channel->connection);
    } else {
        warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "%s", error.text);
    }
}

static void amqp_channel_close(struct amqp_channel *channel, struct amqp_reader *fields)
{
    (void)fields;
    if (!amqp_channel_empty(channel, true)) {
        return;
    }
    warren__amqp_send_confirms(channel);
    amqp_channel_reset(channel, AMQP_DUE_OPEN);
    warren__amqp_answer(channel, AMQP_CHANNEL_CLOSE_OK, AMQP_NO_FIELDS);
}

static void amqp_channel_flow(struct amqp_channel *channel, struct amqp_reader *fields)
{
    bool active = amqp_take8(fields) & 1;
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    if (active) {
        warren__amqp_answer(channel, AMQP_CHANNEL_FLOW_OK, AMQP_FIELDS(amqp_u8(1)));
    } else {
        warren__amqp_fail(channel, AMQP_NOT_IMPLEMENTED, "active=false");
    }
}

/* Clients from the days of 0-8 ask for a ticket, which nothing checks. */
static void amqp_access_request(struct amqp_channel *channel, struct amqp_reader *fields)
{
    (void)fields;
    warren__amqp_answer(channel, AMQP_ACCESS_REQUEST_OK, AMQP_FIELDS(amqp_u16(1)));
}

/* ---- Frames -------------------------------------------------------------------------------- */

static amqp_handler *amqp_handler_for(uint32_t method)
{
    switch (method) {
    case AMQP_CHANNEL_CLOSE:
        return amqp_channel_close;
    case AMQP_CHANNEL_FLOW:
        return amqp_channel_flow;
    case AMQP_ACCESS_REQUEST:
        return amqp_access_request;
    case AMQP_EXCHANGE_DECLARE:
        return warren__amqp_exchange_declare;
    case AMQP_EXCHANGE_DELETE:
        return warren__amqp_exchange_delete;
    case AMQP_QUEUE_DECLARE:
        return warren__amqp_queue_declare;
    case AMQP_EXCHANGE_BIND:
    case AMQP_EXCHANGE_UNBIND:
    case AMQP_QUEUE_BIND:
    case AMQP_QUEUE_UNBIND:
        return warren__amqp_binding;
    case AMQP_QUEUE_PURGE:
        return warren__amqp_queue_purge;
    case AMQP_QUEUE_DELETE:
        return warren__amqp_queue_delete;
    case AMQP_BASIC_QOS:
        return warren__amqp_basic_qos;
    case AMQP_BASIC_CONSUME:
        return warren__amqp_basic_consume;
    case AMQP_BASIC_CANCEL:
        return warren__amqp_basic_cancel;
    case AMQP_BASIC_GET:
        return warren__amqp_basic_get;
    case AMQP_BASIC_RECOVER:
    case AMQP_BASIC_RECOVER_ASYNC:
        return warren__amqp_basic_recover;
    case AMQP_CONFIRM_SELECT:
        return warren__amqp_confirm_select;
    case AMQP_TX_SELECT:
    case AMQP_TX_COMMIT:
    case AMQP_TX_ROLLBACK:
        return warren__amqp_transaction;
    default:
        return NULL;
    }
}

static bool amqp_is_settlement(uint32_t method)
{
    return method == AMQP_BASIC_ACK || method == AMQP_BASIC_NACK || method == AMQP_BASIC_REJECT;
}

static bool amqp_run_callbacks(struct amqp_channel *channel)
{
    if (warren__session_is_full(channel->session)) {
        warren__amqp_park(channel);
    }
    bool worked;
    if (warren_channel_dispatch(channel->core, 0, &worked) == WARREN_ERR_CLOSED) {
        warren__amqp_force_close(channel->connection);
    }
    return worked;
}

static void amqp_command(struct amqp_channel *channel, uint32_t method, struct amqp_reader *fields)
{
    /* What was published before a question is delivered before its answer; but a client that is
     * leaving is given nothing more. */
    if (channel->consumers.count > 0 && method != AMQP_BASIC_CANCEL &&
        method != AMQP_CHANNEL_CLOSE && amqp_run_callbacks(channel)) {
        amqp_on_wake(channel);
    }
    if (!channel->core || channel->connection->phase != AMQP_RUNNING) {
        return;
    }
    amqp_handler *handler = amqp_handler_for(method);
    if (channel->postponed.delivery) {
        warren__amqp_wait(channel, AMQP_WAIT_OUTPUT);
    } else if (handler) {
        handler(channel, fields);
    } else if (method == AMQP_CHANNEL_OPEN) {
        warren__amqp_fail(channel, AMQP_CHANNEL_ERROR, "second 'channel.open' seen");
    } else if (method != AMQP_BASIC_CANCEL_OK) {
        warren__amqp_fail(channel, AMQP_COMMAND_INVALID, "a server takes no method %u/%u here",
                          (unsigned)(method >> 16), (unsigned)(method & 0xffff));
    }
}

static void amqp_closed_channel_frame(struct amqp_channel *channel, uint32_t method,
                                      struct amqp_reader *fields)
{
    if (method == AMQP_CHANNEL_CLOSE) {
        warren__amqp_answer(channel, AMQP_CHANNEL_CLOSE_OK, AMQP_NO_FIELDS);
    } else if (method == AMQP_CHANNEL_CLOSE_OK) {
        channel->due = AMQP_DUE_OPEN;
    } else if (channel->due == AMQP_DUE_CLOSE_OK) {
        return;
    } else if (method == AMQP_CHANNEL_OPEN) {
        amqp_channel_open(channel, fields);
    } else if (method == AMQP_NO_METHOD) {
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "content on a channel that is not open");
    } else if (!amqp_is_settlement(method)) {
        /* A settlement may have raced the client's own close, from another of its threads. */
        warren__amqp_fail(channel, AMQP_CHANNEL_ERROR, "expected 'channel.open'");
    }
}

bool warren__amqp_channel_receive(struct amqp_channel *channel, const struct amqp_frame *frame)
{
    struct amqp_reader fields = amqp_frame_reader(frame);
    uint32_t method = amqp_frame_method(frame);
    amqp_take32(&fields);
    channel->method = method;
    if (channel->due == AMQP_DUE_METHOD && amqp_is_settlement(method)) {
        warren__amqp_basic_settle(channel, &fields);
    } else if (!channel->core) {
        amqp_closed_channel_frame(channel, method, &fields);
    } else if (channel->due == AMQP_DUE_BODY && frame->type == AMQP_FRAME_BODY) {
        warren__amqp_take_piece(channel, (warren_bytes){frame->payload, frame->size});
    } else if (channel->due != AMQP_DUE_METHOD) {
        channel->method = AMQP_BASIC_PUBLISH;
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "expected content %s",
                          channel->due == AMQP_DUE_HEADER ? "header" : "body");
    } else if (method == AMQP_NO_METHOD) {
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "content follows no basic.publish");
    } else {
        amqp_command(channel, method, &fields);
        warren__session_check_turn(channel->session);
        if (channel->closing) {
            return false;
        }
    }
    if (UNLIKELY(channel->due == AMQP_DUE_OPEN)) {
        amqp_channel_free(channel);
        return true;
    }
    return channel->wait < AMQP_WAIT_RETRY;
}

/* ---- Catching up --------------------------------------------------------------------------- */

static bool amqp_wait_is_over(const struct amqp_channel *channel)
{
    switch (channel->wait) {
    case AMQP_WAIT_SYNC:
        return channel->answer.syncs_due == 0;
    case AMQP_WAIT_SETTLING:
        return !warren_channel_is_settling(channel->core);
    case AMQP_WAIT_RETRY:
    case AMQP_WAIT_MEMORY:
        return channel->may_retry;
    default:
        return false;
    }
}

/* Acts on what the broker's callbacks have noted. */
static void amqp_resume(struct amqp_channel *channel)
{
    struct amqp_answer *answer = &channel->answer;
    if (answer->sync_failed) {
        channel->method = answer->cause;
        warren__amqp_fail(channel, AMQP_INTERNAL_ERROR,
                          "storage failed, so the change may not survive a restart");
    } else if (amqp_wait_is_over(channel)) {
        warren__amqp_wait(channel, AMQP_WAIT_NONE);
        if (answer->method != AMQP_NO_METHOD) {
            warren__amqp_answer(channel, answer->method, answer->fields, answer->count);
        }
    }
}

static void amqp_unpark(struct amqp_channel *channel)
{
    warren__list_remove(&channel->parked_link);
    if (!warren__amqp_send_postponed(channel)) {
        return;
    }
    if (channel->wait == AMQP_WAIT_OUTPUT) {
        warren__amqp_wait(channel, AMQP_WAIT_NONE);
        channel->owed_room = true;
    }
    if (!channel->closing) {
        amqp_give_turn(channel);
        channel->paused = false;
        warren_channel_pause(channel->core, false);
    }
}

static struct amqp_channel *amqp_next_woken(struct amqp_connection *connection)
{
    struct amqp_channel *channel = NULL;
    warren__lock(&connection->lock);
    if (!warren__list_is_empty(&connection->woken)) {
        channel = CONTAINER_OF(connection->woken.next, struct amqp_channel, woken_link);
        warren__list_remove(&channel->woken_link);
    }
    warren__unlock(&connection->lock);
    return channel;
}

static bool amqp_may_unpark(struct amqp_connection *connection)
{
    return !warren__list_is_empty(&connection->parked) && !connection->short_of_memory &&
           !warren__session_is_full(connection->session);
}

/* Channels take turns until none has work, which a full output brings about, or time is up. */
void warren__amqp_dispatch(struct amqp_connection *connection)
{
    struct session *session = connection->session;
    while (connection->phase == AMQP_RUNNING) {
        if (amqp_may_unpark(connection)) {
            amqp_unpark(CONTAINER_OF(connection->parked.next, struct amqp_channel, parked_link));
        }
        struct amqp_channel *channel = amqp_next_woken(connection);
        if (!channel && !amqp_may_unpark(connection)) {
            return;
        }
        if (channel && channel->core) {
            amqp_run_callbacks(channel);
        }
        if (channel && connection->phase == AMQP_RUNNING) {
            amqp_resume(channel);
        }
        if (warren__session_check_turn(session)) {
            warren__session_wake(session);
            return;
        }
    }
}
