/*
 * Messages from a client, and what it hears back: returns, confirms and commits.
 *
 * A message is read in place: its names and properties point into the input, and a body of one
 * frame goes from there to the broker. Only a message that the input ends in the middle of has
 * those few bytes copied.
 */
#include "amqp/channel.h"

enum {
    AMQP_PUBLISH_MANDATORY = 1,
    AMQP_PUBLISH_IMMEDIATE = 2,
    AMQP_PROPERTY_FLAGS_BYTES = 2,

    /* What a connection may keep for unfinished messages, beside two frames. */
    AMQP_KEPT_BYTES_PER_CHANNEL = 2048
};

/* ---- Confirms and returns ------------------------------------------------------------------ */

static void amqp_send_verdict(struct amqp_channel *channel, enum amqp_method verdict, uint64_t id,
                              bool multiple)
{
    warren__amqp_send_method(channel->session, channel->number, verdict,
                             AMQP_FIELDS(amqp_u64(id), amqp_u8(multiple)));
}

void warren__amqp_send_confirms(struct amqp_channel *channel)
{
    struct amqp_confirms *confirms = &channel->confirms;
    if (confirms->owed > 0) {
        amqp_send_verdict(channel, AMQP_BASIC_ACK, confirms->owed_id, confirms->owed > 1);
        confirms->owed = 0;
        warren__list_remove(&confirms->link);
    }
}

/*
 * Acks are saved up for one cumulative ack, which is right only if every earlier message has its
 * verdict. So a nack, or an ack that passes a message that is still being stored, goes at once.
 */
static void amqp_confirm(struct amqp_channel *channel, uint64_t id, bool taken, bool in_turn)
{
    struct amqp_confirms *confirms = &channel->confirms;
    if (taken && in_turn) {
        if (confirms->owed++ == 0) {
            warren__list_append(&channel->connection->confirming, &confirms->link);
        }
        confirms->owed_id = id;
        return;
    }
    warren__amqp_send_confirms(channel);
    amqp_send_verdict(channel, taken ? AMQP_BASIC_ACK : AMQP_BASIC_NACK, id, false);
}

void warren__amqp_on_confirm(void *context, uint64_t confirm_id, warren_status status)
{
    struct amqp_channel *channel = context;
    channel->confirms.pending--;
    amqp_confirm(channel, confirm_id, status == WARREN_OK, true);
}

void warren__amqp_on_return(void *context, const warren_content *returned)
{
    struct amqp_channel *channel = context;
    struct amqp_content content = {.channel = channel->number,
                                   .frame_max = channel->connection->frame_max,
                                   .properties = returned->encoded_properties,
                                   .body = returned->body};
    if (!amqp_content_fits(&content)) {
        /* They came in such a frame, so only at the very limit. The client has them anyway. */
        content.properties.size = 0;
    }
    uint8_t *frame = warren__session_reserve(channel->session, amqp_content_room(&content));
    if (!frame) {
        return;
    }
    uint8_t *at = amqp_put_method(frame, channel->number, AMQP_BASIC_RETURN);
    at = amqp_put_short(warren__store16(at, AMQP_NO_ROUTE), warren_text("NO_ROUTE"));
    at = amqp_put_short(amqp_put_short(at, returned->exchange), returned->routing_key);
    amqp_send_content(channel->session, amqp_end_frame(frame, at), &content);
}

/* ---- Publishing ---------------------------------------------------------------------------- */

/* Whether the status is a verdict on the message. Otherwise the channel waits, or fails. */
static NO_INLINE bool amqp_is_verdict(struct amqp_channel *channel, warren_status status)
{
    warren_properties properties;
    switch (status) {
    case WARREN_PENDING:
    case WARREN_ERR_UNROUTABLE:
    case WARREN_ERR_REFUSED:
        return true;
    case WARREN_ERR_STORAGE:
    case WARREN_ERR_UNKNOWN:
        /* Without confirms, only an error can tell the client that its message is not safe. */
        if (channel->confirms.next_id) {
            return true;
        }
        break;
    case WARREN_ERR_INVALID:
        if (warren_properties_decode(channel->arrival.message.encoded_properties, &properties) ==
            WARREN_ERR_INVALID) {
            warren__amqp_fail(channel, AMQP_FRAME_ERROR, "the message's properties are malformed");
            return false;
        }
        break;
    default:
        break;
    }
    return warren__amqp_succeeded(channel, status);
}

static ALWAYS_INLINE void amqp_publish(struct amqp_channel *channel)
{
    struct amqp_confirms *confirms = &channel->confirms;
    channel->arrival.message.confirm_id = confirms->next_id;
    warren_status status = warren_publish(channel->core, &channel->arrival.message);
    if (status != WARREN_OK && !amqp_is_verdict(channel, status)) {
        return;
    }
    channel->due = AMQP_DUE_METHOD;
    if (confirms->next_id == 0) {
        return;
    }
    if (status == WARREN_PENDING) {
        confirms->pending++;
    } else {
        amqp_confirm(channel, confirms->next_id,
                     status == WARREN_OK || status == WARREN_ERR_UNROUTABLE,
                     confirms->pending == 0);
    }
    confirms->next_id++;
}

static ALWAYS_INLINE void amqp_take_publish(struct amqp_channel *channel, struct amqp_reader fields)
{
    amqp_take_bytes(&fields, 6); /* The method, and a reserved field. */
    warren_bytes exchange = amqp_take_short(&fields);
    warren_bytes key = amqp_take_short(&fields);
    unsigned flags = amqp_take8(&fields);
    if (UNLIKELY(!amqp_reader_is_done(&fields))) {
        struct amqp_reader spoilt = fields;
        warren__amqp_fields_are_whole(channel, &spoilt);
        return;
    }
    if (UNLIKELY(flags & AMQP_PUBLISH_IMMEDIATE)) {
        warren__amqp_fail(channel, AMQP_NOT_IMPLEMENTED, "immediate=true");
        return;
    }
    warren_message *message = &channel->arrival.message;
    message->exchange = exchange.size ? exchange.data : NULL;
    message->exchange_size = (uint16_t)exchange.size;
    message->routing_key = key.size ? key.data : NULL;
    message->routing_key_size = (uint16_t)key.size;
    message->mandatory = flags & AMQP_PUBLISH_MANDATORY;
    channel->due = AMQP_DUE_HEADER;
}

static ALWAYS_INLINE void amqp_take_header(struct amqp_channel *channel, const uint8_t *payload,
                                           size_t size)
{
    if (UNLIKELY(size < AMQP_CONTENT_HEAD_BYTES + AMQP_PROPERTY_FLAGS_BYTES)) {
        warren__amqp_fail(channel, AMQP_FRAME_ERROR, "the content header is cut short");
        return;
    }
    if (UNLIKELY(warren__load16(payload) != AMQP_CLASS_BASIC)) {
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME, "the content header is of another class");
        return;
    }
    struct amqp_arrival *arrival = &channel->arrival;
    arrival->message.encoded_properties =
        (warren_bytes){payload + AMQP_CONTENT_HEAD_BYTES, size - AMQP_CONTENT_HEAD_BYTES};
    arrival->message.body_appended = arrival->gathering = false;
    arrival->body_size = warren__load64(payload + 4);
    arrival->body_gathered = 0;
    if (arrival->body_size > 0) {
        channel->due = AMQP_DUE_BODY;
    } else {
        arrival->message.body = (warren_bytes){0};
        amqp_publish(channel);
    }
}

/* Has the broker check the body's size, before any of it is kept. */
static bool amqp_begin_body(struct amqp_channel *channel)
{
    struct amqp_arrival *arrival = &channel->arrival;
    if (!arrival->gathering) {
        arrival->gathering =
            warren__amqp_succeeded(channel, warren_body_begin(channel->core, arrival->body_size));
    }
    return arrival->gathering;
}

/* True once the body is whole. Its last frame comes again if the publish then has to wait. */
static NO_INLINE bool amqp_gather(struct amqp_channel *channel, warren_bytes part)
{
    struct amqp_arrival *arrival = &channel->arrival;
    if (arrival->message.body_appended || part.size == 0) {
        return arrival->message.body_appended;
    }
    uint64_t frame_left = MAX_OF(part.size, channel->connection->frame_left);
    if (frame_left > arrival->body_size - arrival->body_gathered) {
        warren__amqp_fail(channel, AMQP_UNEXPECTED_FRAME,
                          "the body is longer than its header said");
        return false;
    }
    if (!amqp_begin_body(channel) ||
        !warren__amqp_succeeded(channel,
                                warren_body_append_for(channel->core, &arrival->message, part))) {
        return false;
    }
    arrival->body_gathered += part.size;
    arrival->message.body_appended = arrival->body_gathered == arrival->body_size;
    return arrival->message.body_appended;
}

static ALWAYS_INLINE void amqp_take_body(struct amqp_channel *channel, warren_bytes part)
{
    struct amqp_arrival *arrival = &channel->arrival;
    arrival->message.body = part;
    if (LIKELY(part.size == arrival->body_size && arrival->body_gathered == 0) ||
        amqp_gather(channel, part)) {
        amqp_publish(channel);
    }
}

void warren__amqp_take_piece(struct amqp_channel *channel, warren_bytes piece)
{
    channel->method = AMQP_BASIC_PUBLISH;
    if (amqp_gather(channel, piece)) {
        amqp_publish(channel);
        channel->connection->borrower = channel;
    }
}

size_t warren__amqp_take_publishes(struct amqp_channel *channel, const uint8_t *input, size_t size)
{
    struct amqp_connection *connection = channel->connection;
    size_t used = 0;
    struct amqp_frame frame;
    channel->method = AMQP_BASIC_PUBLISH;
    while (channel->wait == AMQP_WAIT_NONE && connection->phase == AMQP_RUNNING &&
           amqp_frame_read(input + used, size - used, connection->frame_max, &frame) ==
               AMQP_FRAMING_WHOLE &&
           frame.channel == channel->number) {
        if (channel->due == AMQP_DUE_METHOD && amqp_frame_method(&frame) == AMQP_BASIC_PUBLISH) {
            if (used > 0 && warren__session_step(channel->session)) {
                break;
            }
            amqp_take_publish(channel, amqp_frame_reader(&frame));
        } else if (channel->due == AMQP_DUE_HEADER && frame.type == AMQP_FRAME_HEADER) {
            amqp_take_header(channel, frame.payload, frame.size);
        } else if (channel->due == AMQP_DUE_BODY && frame.type == AMQP_FRAME_BODY) {
            amqp_take_body(channel, (warren_bytes){frame.payload, frame.size});
        } else {
            break;
        }
        if (LIKELY(channel->wait == AMQP_WAIT_NONE)) {
            used += (size_t)frame.size + AMQP_FRAME_OVERHEAD;
        }
    }
    if (used > 0) {
        connection->borrower = channel;
    }
    return used;
}

void warren__amqp_forget_arrival(struct amqp_channel *channel)
{
    channel->connection->kept_bytes -= channel->arrival.kept.capacity;
    warren__buffer_free(channel->connection->host, &channel->arrival.kept);
}

void warren__amqp_keep_arrival(struct amqp_connection *connection)
{
    struct amqp_channel *channel = connection->borrower;
    connection->borrower = NULL;
    if (!channel || connection->phase != AMQP_RUNNING) {
        return;
    }
    struct amqp_arrival *arrival = &channel->arrival;
    warren_message *message = &arrival->message;
    struct buffer kept = {0};
    if (channel->due == AMQP_DUE_HEADER || channel->due == AMQP_DUE_BODY) {
        warren_bytes properties =
            channel->due == AMQP_DUE_BODY ? message->encoded_properties : (warren_bytes){0};
        warren__buffer_reserve(connection->host, &kept,
                               properties.size + message->exchange_size +
                                   message->routing_key_size);
        warren__buffer_append(connection->host, &kept, properties.data, properties.size);
        warren__buffer_append(connection->host, &kept, message->exchange, message->exchange_size);
        warren__buffer_append(connection->host, &kept, message->routing_key,
                              message->routing_key_size);
        if (!kept.failed) {
            const char *names = (const char *)kept.data + properties.size;
            message->encoded_properties.data = kept.data;
            message->exchange = message->exchange_size ? names : NULL;
            message->routing_key =
                message->routing_key_size ? names + message->exchange_size : NULL;
        }
    }
    warren__amqp_forget_arrival(channel);
    arrival->kept = kept;
    connection->kept_bytes += kept.capacity;
    channel->method = AMQP_BASIC_PUBLISH;
    if (kept.failed) {
        warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "out of memory");
    } else if (kept.size > AMQP_KEPT_BYTES_PER_CHANNEL &&
               connection->kept_bytes >
                   2 * (size_t)connection->frame_max +
                       connection->channels.count * AMQP_KEPT_BYTES_PER_CHANNEL) {
        warren__amqp_fail(channel, AMQP_CONTENT_TOO_LARGE,
                          "too many messages with large properties are arriving at once");
    } else if (channel->due == AMQP_DUE_BODY && channel->wait == AMQP_WAIT_NONE) {
        amqp_begin_body(channel);
    }
}

/* ---- Modes --------------------------------------------------------------------------------- */

void warren__amqp_confirm_select(struct amqp_channel *channel, struct amqp_reader *fields)
{
    bool no_wait = amqp_take8(fields) & 1;
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    if (channel->transactional) {
        warren__amqp_fail(channel, AMQP_PRECONDITION_FAILED,
                          "cannot switch from tx to confirm mode");
        return;
    }
    channel->confirms.next_id = MAX_OF(channel->confirms.next_id, 1);
    if (!no_wait) {
        warren__amqp_answer(channel, AMQP_CONFIRM_SELECT_OK, AMQP_NO_FIELDS);
    }
}

void warren__amqp_transaction(struct amqp_channel *channel, struct amqp_reader *fields)
{
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    if (channel->method == AMQP_TX_COMMIT) {
        warren_status status = warren_transaction_commit(channel->core);
        if (status == WARREN_ERR_NOT_FOUND) {
            warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "%s",
                              warren_channel_error(channel->core));
        } else if (warren__amqp_succeeded(channel, status)) {
            warren__amqp_answer(channel, AMQP_TX_COMMIT_OK, AMQP_NO_FIELDS);
        }
    } else if (channel->method == AMQP_TX_ROLLBACK) {
        if (warren__amqp_succeeded(channel, warren_transaction_rollback(channel->core))) {
            warren__amqp_answer(channel, AMQP_TX_ROLLBACK_OK, AMQP_NO_FIELDS);
        }
    } else if (channel->confirms.next_id) {
        warren__amqp_fail(channel, AMQP_PRECONDITION_FAILED,
                          "cannot switch from confirm to tx mode");
    } else if (warren__amqp_succeeded(channel, warren_transaction_select(channel->core))) {
        channel->transactional = true;
        warren__amqp_answer(channel, AMQP_TX_SELECT_OK, AMQP_NO_FIELDS);
    }
}
