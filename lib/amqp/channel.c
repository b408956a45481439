/*
 * A channel on the wire: opening, failing and closing, and handing each method to its handler.
 *
 * The loop never blocks. When a channel has to wait, its frames are copied aside and replayed
 * later, so the connection's other channels, and its heartbeats, go on.
 */
#include <stdarg.h>
#include <stdio.h>

#include "amqp/server.h"

/* ---- Waiting ------------------------------------------------------------------------------- */

void warren__amqp_wait(struct amqp_channel *channel, enum amqp_wait wait)
{
    struct amqp_connection *connection = channel->connection;
    connection->waiting_channels -= channel->wait != AMQP_WAIT_NONE;
    connection->blocked_channels -= channel->wait == AMQP_WAIT_MEMORY;
    channel->wait = wait;
    connection->waiting_channels += wait != AMQP_WAIT_NONE;
    connection->blocked_channels += wait == AMQP_WAIT_MEMORY;
}

void warren__amqp_park(struct amqp_channel *channel)
{
    if (warren__list_is_empty(&channel->parked_link)) {
        warren__list_append(&channel->connection->parked, &channel->parked_link);
    }
    if (!channel->paused) {
        channel->paused = true;
        warren_channel_pause(channel->core, true);
    }
}

static void amqp_hold(struct amqp_channel *channel, const struct amqp_frame *frame)
{
    struct amqp_connection *connection = channel->connection;
    size_t size = (size_t)frame->size + AMQP_FRAME_OVERHEAD;
    if (!warren__buffer_append(connection->host, &channel->held,
                               frame->payload - AMQP_FRAME_HEAD_BYTES, size)) {
        warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "out of memory");
        return;
    }
    connection->held_bytes += size;
    channel->holds_commands |=
        frame->type == AMQP_FRAME_METHOD && amqp_frame_method(frame) != AMQP_BASIC_PUBLISH;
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

/* Closes the broker's side. Held frames stay, as they may open the channel again. */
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
    warren__buffer_free(connection->host, &channel->arrival.kept);
    warren__free(connection->host, channel->last_queue);
    channel->last_queue = NULL;
    channel->confirms.next_id = channel->confirms.pending = channel->confirms.owed = 0;
    channel->answer = (struct amqp_answer){0};
    channel->transactional = channel->paused = channel->may_retry = false;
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
    connection->held_bytes -= channel->held.size - channel->held_start;
    connection->latest = NULL;
    warren__map_remove(&connection->channels, &channel->node);
    warren__map_free(connection->host, &channel->consumers);
    warren__buffer_free(connection->host, &channel->held);
    warren__free(connection->host, channel);
}

/* The acknowledgements that passed these publishes may have ended the only other copy of them. */
static void amqp_rescue_overtaken(struct amqp_channel *channel)
{
    struct amqp_connection *connection = channel->connection;
    warren__amqp_wait(channel, AMQP_WAIT_NONE);
    warren_channel_overdraw(channel->core);
    channel->confirms.next_id = 0;
    connection->parting = true;
    warren__amqp_take_publishes(channel, channel->held.data + channel->held_start,
                                channel->held.size - channel->held_start);
    connection->parting = false;
}

void warren__amqp_free_channels(struct amqp_connection *connection)
{
    /* Otherwise what one channel requeues would go to the next, only to be requeued again. */
    MAP_EACH (node, &connection->channels) {
        struct amqp_channel *channel = CONTAINER_OF(node, struct amqp_channel, node);
        if (channel->core) {
            warren_channel_pause(channel->core, true);
        }
    }
    MAP_EACH (node, &connection->channels) {
        struct amqp_channel *channel = CONTAINER_OF(node, struct amqp_channel, node);
        if (connection->overtaken && channel->wait == AMQP_WAIT_MEMORY && channel->held.size) {
            amqp_rescue_overtaken(channel);
        }
    }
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
    if (channel->held.size > 0) {
        amqp_on_wake(channel); /* The broker no longer will. */
    }
}

/* ---- The channel's own methods ------------------------------------------------------------- */

struct amqp_channel *warren__amqp_find_channel(struct amqp_connection *connection, uint16_t number)
{
    struct map_node *node = warren__map_find(&connection->channels, number);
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
    case AMQP_EXCHANGE_BIND:
    case AMQP_EXCHANGE_UNBIND:
        return warren__amqp_exchange_binding;
    case AMQP_QUEUE_DECLARE:
        return warren__amqp_queue_declare;
    case AMQP_QUEUE_BIND:
    case AMQP_QUEUE_UNBIND:
        return warren__amqp_queue_binding;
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

/* Handles a frame that is no step of a publish. False if it has to be repeated. */
static bool amqp_channel_frame(struct amqp_channel *channel, const struct amqp_frame *frame)
{
    struct amqp_reader fields = amqp_frame_reader(frame);
    uint32_t method = amqp_frame_method(frame);
    amqp_take32(&fields);
    channel->method = method;
    if (channel->due == AMQP_DUE_METHOD && amqp_is_settlement(method)) {
        warren__amqp_basic_settle(channel, &fields);
    } else if (!channel->core) {
        amqp_closed_channel_frame(channel, method, &fields);
    } else if (channel->due != AMQP_DUE_METHOD) {
        channel->method = AMQP_BASIC_PUBLISH;
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "expected content %s",
                          channel->due == AMQP_DUE_HEADER ? "header" : "body");
    } else if (method == AMQP_NO_METHOD) {
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "content follows no basic.publish");
    } else {
        amqp_command(channel, method, &fields);
    }
    return channel->wait == AMQP_WAIT_NONE || channel->wait == AMQP_WAIT_SYNC;
}

/* Acknowledgements free memory, so they pass publishes that wait for it, and nothing else. */
static bool amqp_may_overtake(const struct amqp_channel *channel, const struct amqp_frame *frame)
{
    return channel->wait == AMQP_WAIT_MEMORY && !channel->holds_commands &&
           !channel->transactional && amqp_is_settlement(amqp_frame_method(frame));
}

static void amqp_channel_retire(struct amqp_channel *channel)
{
    if (channel->due == AMQP_DUE_OPEN && channel->held.size == 0) {
        amqp_channel_free(channel);
    }
}

void warren__amqp_channel_receive(struct amqp_channel *channel, const struct amqp_frame *frame)
{
    if (channel->connection->phase != AMQP_RUNNING) {
        return;
    }
    if (channel->wait == AMQP_WAIT_NONE && channel->held.size == 0) {
        if (!amqp_channel_frame(channel, frame)) {
            amqp_hold(channel, frame);
        }
        amqp_channel_retire(channel);
        return;
    }
    if (amqp_may_overtake(channel, frame)) {
        struct amqp_reader fields = amqp_frame_reader(frame);
        channel->method = amqp_take32(&fields);
        warren__amqp_basic_settle(channel, &fields);
    } else {
        amqp_hold(channel, frame);
    }
}

/* ---- Catching up --------------------------------------------------------------------------- */

static void amqp_replay(struct amqp_channel *channel)
{
    struct amqp_connection *connection = channel->connection;
    struct buffer *held = &channel->held;
    while (channel->held_start < held->size && channel->wait == AMQP_WAIT_NONE &&
           connection->phase == AMQP_RUNNING) {
        const uint8_t *input = held->data + channel->held_start;
        size_t size = held->size - channel->held_start;
        size_t taken = warren__amqp_take_publishes(channel, input, size);
        struct amqp_frame frame;
        if (taken == 0 && channel->wait == AMQP_WAIT_NONE &&
            amqp_frame_read(input, size, UINT32_MAX, &frame) == AMQP_FRAMING_WHOLE &&
            amqp_channel_frame(channel, &frame)) {
            taken = (size_t)frame.size + AMQP_FRAME_OVERHEAD;
        }
        channel->held_start += taken;
        connection->held_bytes -= taken;
    }
    warren__amqp_keep_arrival(connection);

    size_t left = held->size - channel->held_start;
    if (left == 0) {
        warren__buffer_free(connection->host, held);
        channel->held_start = 0;
        channel->holds_commands = false;
        connection->overtaken &= connection->held_bytes > 0;
    } else if (channel->held_start >= left) {
        memmove(held->data, held->data + channel->held_start, left);
        held->size = left;
        channel->held_start = 0;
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
    } else if (channel->wait == AMQP_WAIT_SYNC && answer->syncs_due == 0) {
        warren__amqp_wait(channel, AMQP_WAIT_NONE);
        warren__amqp_answer(channel, answer->method, answer->fields, answer->count);
    } else if ((channel->wait == AMQP_WAIT_DISK || channel->wait == AMQP_WAIT_MEMORY) &&
               channel->may_retry) {
        warren__amqp_wait(channel, AMQP_WAIT_NONE);
    }
    if (channel->held.size > 0) {
        amqp_replay(channel);
    }
    amqp_channel_retire(channel);
}

static void amqp_unpark(struct amqp_channel *channel)
{
    warren__list_remove(&channel->parked_link);
    if (!warren__amqp_send_postponed(channel)) {
        return;
    }
    if (channel->wait == AMQP_WAIT_OUTPUT) {
        warren__amqp_wait(channel, AMQP_WAIT_NONE);
    }
    amqp_give_turn(channel);
    channel->paused = false;
    warren_channel_pause(channel->core, false);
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

void warren__amqp_dispatch(struct amqp_connection *connection)
{
    if (connection->phase == AMQP_RUNNING && !warren__session_is_full(connection->session)) {
        /* The channel that filled the output was parked first, and now goes last. */
        while (!connection->short_of_memory && !warren__list_is_empty(&connection->parked)) {
            struct list *first = connection->parked.next;
            struct list *link = first->next == &connection->parked ? first : first->next;
            amqp_unpark(CONTAINER_OF(link, struct amqp_channel, parked_link));
        }
    }
    /* Channels take turns until none has work, which a full output brings about. */
    struct amqp_channel *channel;
    while (connection->phase == AMQP_RUNNING && (channel = amqp_next_woken(connection))) {
        if (channel->core) {
            amqp_run_callbacks(channel);
        }
        if (connection->phase == AMQP_RUNNING) {
            amqp_resume(channel);
        }
    }
}
