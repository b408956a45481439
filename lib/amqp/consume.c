/*
 * Messages to a client, and how it settles them.
 *
 * A delivery's handle is released as soon as its bytes are copied to the output or, if its body is
 * large, written to the stream. The client settles it later, by tag.
 */
#include "amqp/channel.h"

enum {
    AMQP_CONSUME_NO_ACK = 2,
    AMQP_CONSUME_EXCLUSIVE = 4,
    AMQP_CONSUME_NO_WAIT = 8
};

struct amqp_consumer {
    struct map_cell node;
    struct amqp_channel *channel;
    warren_consumer *core;
    warren_bytes tag; /* The broker's copy. */
    bool no_ack;
};

/* ---- Deliveries ---------------------------------------------------------------------------- */

static void amqp_release_delivery(void *delivery)
{
    warren_delivery_release(delivery);
}

static COLD void amqp_refuse_delivery(struct amqp_channel *channel, warren_delivery *delivery,
                                      uint32_t method)
{
    size_t size = warren_delivery_content(delivery).encoded_properties.size;
    warren_channel_pause(channel->core, true);
    (void)warren_delivery_requeue(delivery);
    channel->method = method;
    warren__amqp_fail(channel, AMQP_CONTENT_TOO_LARGE,
                      "a message's properties take %zu bytes, and frame_max is only %lu", size,
                      (unsigned long)channel->connection->frame_max);
}

/* A no-ack delivery cannot go back to its queue, so one that finds no memory waits for some. */
static COLD void amqp_postpone_delivery(struct amqp_channel *channel, struct amqp_outgoing outgoing)
{
    struct amqp_connection *connection = channel->connection;
    channel->postponed = outgoing;
    warren__amqp_park(channel);
    connection->short_of_memory = true;
    warren__amqp_schedule_tick(connection);
}

/* False if it was not sent. */
static ALWAYS_INLINE bool amqp_send_delivery(struct amqp_channel *channel,
                                             struct amqp_outgoing outgoing)
{
    const struct amqp_consumer *consumer = outgoing.consumer;
    warren_delivery *delivery = outgoing.delivery;
    warren_content message = warren_delivery_content(delivery);
    uint64_t tag = warren_delivery_tag(delivery);
    bool redelivered = warren_delivery_redelivered(delivery);
    struct amqp_content content = {.channel = channel->number,
                                   .frame_max = channel->connection->frame_max,
                                   .properties = message.encoded_properties,
                                   .body = message.body,
                                   .release = amqp_release_delivery,
                                   .context = delivery,
                                   .lends = message.body.size > channel->session->full_bytes};
    if (UNLIKELY(!amqp_content_fits(&content))) {
        amqp_refuse_delivery(channel, delivery, consumer ? AMQP_BASIC_DELIVER : AMQP_BASIC_GET);
        return false;
    }
    uint8_t *frame = amqp_try_reserve_lent(channel->session, &content);
    if (UNLIKELY(!frame)) {
        amqp_postpone_delivery(channel, outgoing);
        return false;
    }
    uint8_t *at =
        amqp_put_method(frame, content.channel, consumer ? AMQP_BASIC_DELIVER : AMQP_BASIC_GET_OK);
    if (consumer) {
        at = amqp_put_short(at, consumer->tag);
    }
    at = warren__store64(at, tag);
    *at++ = redelivered;
    at = amqp_put_short(amqp_put_short(at, message.exchange), message.routing_key);
    if (!consumer) {
        at = warren__store32(at, (uint32_t)MIN_OF(outgoing.remaining, UINT32_MAX));
    }
    amqp_send_content(channel->session, amqp_end_frame(frame, at), &content);
    if (UNLIKELY(redelivered && outgoing.no_ack)) {
        /* The broker spares one that a delivery count might have made too large. Others are stale.
         */
        (void)warren_channel_settle(channel->core, tag, WARREN_ACK);
    }
    return true;
}

bool warren__amqp_send_postponed(struct amqp_channel *channel)
{
    struct amqp_outgoing outgoing = channel->postponed;
    channel->postponed.delivery = NULL;
    return !outgoing.delivery || amqp_send_delivery(channel, outgoing);
}

static void amqp_on_delivery(void *context, warren_delivery *delivery)
{
    const struct amqp_consumer *consumer = context;
    struct amqp_channel *channel = consumer->channel;
    struct amqp_outgoing outgoing = {delivery, consumer, .no_ack = consumer->no_ack};
    if (amqp_send_delivery(channel, outgoing) &&
        UNLIKELY(warren__session_is_full(channel->session))) {
        warren__amqp_park(channel);
    }
}

void warren__amqp_basic_get(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields); /* Reserved. */
    warren_bytes queue = amqp_take_short(fields);
    bool no_ack = amqp_take8(fields) & 1;
    struct amqp_name name;
    if (!warren__amqp_fields_are_whole(channel, fields) ||
        !warren__amqp_name_queue(channel, queue, &name)) {
        return;
    }
    if (warren__session_is_full(channel->session) && !channel->owed_room) {
        warren__amqp_park(channel);
        warren__amqp_wait(channel, AMQP_WAIT_OUTPUT);
        return;
    }
    channel->owed_room = false;
    warren_delivery *delivery = NULL;
    uint64_t remaining = 0;
    warren_status status =
        warren_queue_get(channel->core, name.text, no_ack, &delivery, &remaining);
    if (status == WARREN_ERR_EMPTY) {
        warren__amqp_answer(channel, AMQP_BASIC_GET_EMPTY, AMQP_FIELDS(amqp_u8(0)));
    } else if (warren__amqp_succeeded(channel, status)) {
        channel->settles |= !no_ack;
        amqp_send_delivery(channel, (struct amqp_outgoing){delivery, NULL, remaining, no_ack});
    }
}

/* ---- Consumers ----------------------------------------------------------------------------- */

static void amqp_on_consumer_close(void *context)
{
    struct amqp_consumer *consumer = context;
    warren__map_remove(&consumer->channel->consumers, &consumer->node);
    warren__free(consumer->channel->connection->host, consumer);
}

static void amqp_on_cancel(void *context, warren_consumer *core, warren_status cause)
{
    const struct amqp_consumer *consumer = context;
    struct amqp_channel *channel = consumer->channel;
    if (cause == WARREN_ERR_ACK_TIMEOUT) {
        channel->method = AMQP_NO_METHOD;
        warren__amqp_fail(channel, AMQP_PRECONDITION_FAILED,
                          "delivery acknowledgement on channel %u timed out, for consumer '%.*s'",
                          channel->number, BYTES_FORMAT(consumer->tag));
        return;
    }
    if (channel->connection->hears_cancel) {
        warren__amqp_send_method(channel->session, channel->number, AMQP_BASIC_CANCEL,
                                 AMQP_FIELDS(amqp_short(consumer->tag), amqp_u8(true)));
    }
    warren_consumer_close(core);
}

static struct amqp_consumer *amqp_open_consumer(struct amqp_channel *channel,
                                                warren_consumer_options *options)
{
    const warren_host *host = channel->connection->host;
    struct amqp_consumer *consumer = warren__allocate_zeroed(host, sizeof *consumer);
    if (!consumer) {
        warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "out of memory");
        return NULL;
    }
    consumer->channel = channel;
    consumer->no_ack = options->auto_ack;
    options->push = true;
    options->on_delivery = amqp_on_delivery;
    options->on_cancel = amqp_on_cancel;
    options->on_close = amqp_on_consumer_close;
    options->context = consumer;
    if (!warren__amqp_succeeded(channel,
                                warren_consumer_open(channel->core, options, &consumer->core))) {
        warren__free(host, consumer);
        return NULL;
    }
    consumer->tag = warren_text(warren_consumer_tag(consumer->core));
    warren__map_insert(host, &channel->consumers, &consumer->node, warren__hash(consumer->tag, 0));
    channel->settles |= !options->auto_ack;
    return consumer;
}

void warren__amqp_basic_consume(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields); /* Reserved. */
    warren_bytes queue = amqp_take_short(fields);
    warren_bytes wanted_tag = amqp_take_short(fields);
    unsigned flags = amqp_take8(fields);
    warren_table arguments = amqp_take_table(fields);
    struct amqp_name name;
    struct amqp_name tag;
    if (!warren__amqp_fields_are_whole(channel, fields) ||
        !warren__amqp_table_is_sound(channel, arguments) ||
        !warren__amqp_name_queue(channel, queue, &name) ||
        !warren__amqp_copy_text(channel, wanted_tag, &tag)) {
        return;
    }
    warren_consumer_options options = {.queue = name.text,
                                       .tag = tag.text,
                                       .prefetch = channel->prefetch,
                                       .auto_ack = flags & AMQP_CONSUME_NO_ACK,
                                       .exclusive = flags & AMQP_CONSUME_EXCLUSIVE,
                                       .arguments = arguments};
    const struct amqp_consumer *consumer = amqp_open_consumer(channel, &options);
    if (consumer && !(flags & AMQP_CONSUME_NO_WAIT)) {
        warren__amqp_send_method(channel->session, channel->number, AMQP_BASIC_CONSUME_OK,
                                 AMQP_FIELDS(amqp_short(consumer->tag)));
    }
}

void warren__amqp_basic_cancel(struct amqp_channel *channel, struct amqp_reader *fields)
{
    warren_bytes tag = amqp_take_short(fields);
    bool no_wait = amqp_take8(fields) & 1;
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    for (struct map_cell *node = warren__map_find(&channel->consumers, warren__hash(tag, 0)); node;
         node = warren__map_find_next(node)) {
        const struct amqp_consumer *consumer = CONTAINER_OF(node, struct amqp_consumer, node);
        if (warren__bytes_equal(consumer->tag, tag)) {
            warren_consumer_close(consumer->core);
            break;
        }
    }
    if (!no_wait) {
        warren__amqp_send_method(channel->session, channel->number, AMQP_BASIC_CANCEL_OK,
                                 AMQP_FIELDS(amqp_short(tag)));
    }
}

bool warren__amqp_close_consumers(struct amqp_channel *channel)
{
    MAP_EACH (node, &channel->consumers) {
        warren_consumer_close(CONTAINER_OF(node, struct amqp_consumer, node)->core);
        if (warren__session_step(channel->session)) {
            break;
        }
    }
    return channel->consumers.count == 0;
}

/* A limit for each new consumer also lifts the one that the channel's consumers share. */
void warren__amqp_basic_qos(struct amqp_channel *channel, struct amqp_reader *fields)
{
    uint32_t prefetch_size = amqp_take32(fields);
    uint16_t prefetch = amqp_take16(fields);
    bool global = amqp_take8(fields) & 1;
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    if (prefetch_size != 0) {
        warren__amqp_fail(channel, AMQP_NOT_IMPLEMENTED, "prefetch_size!=0 (%lu)",
                          (unsigned long)prefetch_size);
    } else if (warren__amqp_succeeded(
                   channel, warren_channel_set_prefetch(channel->core, global ? prefetch : 0))) {
        channel->prefetch = global ? channel->prefetch : prefetch;
        warren__amqp_answer(channel, AMQP_BASIC_QOS_OK, AMQP_NO_FIELDS);
    }
}

/* ---- Settling ------------------------------------------------------------------------------ */

/* As warren__amqp_succeeded, for a call that settles any number of deliveries. */
static bool amqp_settled_many(struct amqp_channel *channel, warren_status status)
{
    if (!warren__amqp_succeeded(channel, status)) {
        return false;
    }
    if (warren_channel_is_settling(channel->core)) {
        warren__amqp_wait(channel, AMQP_WAIT_SETTLING);
    }
    warren__session_check_turn(channel->session);
    return true;
}

void warren__amqp_basic_settle(struct amqp_channel *channel, struct amqp_reader *fields)
{
    uint64_t tag = amqp_take64(fields);
    unsigned flags = amqp_take8(fields);
    if (UNLIKELY(!amqp_reader_is_done(fields))) {
        warren__amqp_fields_are_whole(channel, fields);
        return;
    }
    bool single = channel->method == AMQP_BASIC_REJECT;
    bool multiple = !single && flags & 1;
    bool requeue = flags & (single ? 1 : 2);
    warren_outcome outcome = requeue ? WARREN_REQUEUE : WARREN_REJECT;
    if (channel->method == AMQP_BASIC_ACK) {
        outcome = WARREN_ACK;
    }
    if (multiple) {
        amqp_settled_many(channel, warren_channel_settle_up_to(channel->core, tag, outcome));
        return;
    }
    warren_status status = warren_channel_settle(channel->core, tag, outcome);
    if (UNLIKELY(status != WARREN_OK || warren_channel_is_settling(channel->core))) {
        amqp_settled_many(channel, status);
    }
}

void warren__amqp_basic_recover(struct amqp_channel *channel, struct amqp_reader *fields)
{
    bool requeue = amqp_take8(fields) & 1;
    if (!warren__amqp_fields_are_whole(channel, fields)) {
        return;
    }
    if (!requeue) {
        warren__amqp_fail(channel, AMQP_NOT_IMPLEMENTED, "requeue=false");
    } else if (amqp_settled_many(channel, warren_channel_recover(channel->core)) &&
               channel->method == AMQP_BASIC_RECOVER) {
        warren__amqp_answer(channel, AMQP_BASIC_RECOVER_OK, AMQP_NO_FIELDS);
    }
}
