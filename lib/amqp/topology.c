/* The exchange and queue methods. */
#include "amqp/channel.h"

enum {
    AMQP_DECLARE_PASSIVE = 1,
    AMQP_DECLARE_DURABLE = 2,
    AMQP_DECLARE_NO_WAIT = 16,
    AMQP_EXCHANGE_AUTO_DELETE = 4,
    AMQP_EXCHANGE_INTERNAL = 8,
    AMQP_QUEUE_EXCLUSIVE = 4,
    AMQP_QUEUE_AUTO_DELETE = 8
};

/* As in RabbitMQ, line ends are no part of a name, so one that was read from a file works. */
static bool amqp_name_object(struct amqp_channel *channel, warren_bytes name,
                             struct amqp_name *out_name)
{
    if (!warren__amqp_copy_text(channel, name, out_name)) {
        return false;
    }
    char *to = out_name->text;
    for (const char *from = to; *from; from++) {
        if (*from != '\r' && *from != '\n') {
            *to++ = *from;
        }
    }
    *to = '\0';
    return true;
}

bool warren__amqp_name_queue(struct amqp_channel *channel, warren_bytes name,
                             struct amqp_name *out_name)
{
    if (name.size == 0 && !channel->last_queue) {
        warren__amqp_fail(channel, AMQP_NOT_FOUND, "no previously declared queue");
        return false;
    }
    if (memchr(name.data, 0, name.size)) {
        warren__amqp_fail(channel, AMQP_NOT_FOUND, "no queue has a zero byte in its name");
        return false;
    }
    return amqp_name_object(channel, name.size ? name : warren_text(channel->last_queue), out_name);
}

/* ---- Exchanges ----------------------------------------------------------------------------- */

void warren__amqp_exchange_declare(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields); /* Reserved, as in each method below. */
    warren_bytes exchange = amqp_take_short(fields);
    warren_bytes type = amqp_take_short(fields);
    unsigned flags = amqp_take8(fields);
    warren_table arguments = amqp_take_table(fields);
    struct amqp_name name;
    struct amqp_name type_name;
    if (!warren__amqp_fields_are_whole(channel, fields) ||
        !warren__amqp_table_is_sound(channel, arguments) ||
        !amqp_name_object(channel, exchange, &name) ||
        !warren__amqp_copy_text(channel, type, &type_name)) {
        return;
    }
    warren_exchange_options options = {.name = name.text,
                                       .type_name = type_name.text,
                                       .passive = flags & AMQP_DECLARE_PASSIVE,
                                       .durable = flags & AMQP_DECLARE_DURABLE,
                                       .auto_delete = flags & AMQP_EXCHANGE_AUTO_DELETE,
                                       .internal = flags & AMQP_EXCHANGE_INTERNAL,
                                       .arguments = arguments};
    if (warren__amqp_succeeded(channel, warren_exchange_declare(channel->core, &options)) &&
        !(flags & AMQP_DECLARE_NO_WAIT)) {
        warren__amqp_answer(channel, AMQP_EXCHANGE_DECLARE_OK, AMQP_NO_FIELDS);
    }
}

void warren__amqp_exchange_delete(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields);
    warren_bytes exchange = amqp_take_short(fields);
    unsigned flags = amqp_take8(fields);
    unsigned conditions = flags & 1 ? WARREN_IF_UNUSED : 0;
    bool no_wait = flags & 2;
    struct amqp_name name;
    if (warren__amqp_fields_are_whole(channel, fields) &&
        amqp_name_object(channel, exchange, &name) &&
        warren__amqp_succeeded(channel,
                               warren_exchange_delete(channel->core, name.text, conditions)) &&
        !no_wait) {
        warren__amqp_answer(channel, AMQP_EXCHANGE_DELETE_OK, AMQP_NO_FIELDS);
    }
}

/* ---- Queues -------------------------------------------------------------------------------- */

void warren__amqp_queue_declare(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields);
    warren_bytes queue = amqp_take_short(fields);
    unsigned flags = amqp_take8(fields);
    warren_table arguments = amqp_take_table(fields);
    bool passive = flags & AMQP_DECLARE_PASSIVE;
    struct amqp_name name;
    if (!warren__amqp_fields_are_whole(channel, fields) ||
        !warren__amqp_table_is_sound(channel, arguments) ||
        !(passive ? warren__amqp_name_queue : amqp_name_object)(channel, queue, &name)) {
        return;
    }
    warren_queue_options options = {.name = name.text,
                                    .passive = passive,
                                    .durable = flags & AMQP_DECLARE_DURABLE,
                                    .exclusive = flags & AMQP_QUEUE_EXCLUSIVE,
                                    .auto_delete = flags & AMQP_QUEUE_AUTO_DELETE,
                                    .arguments = arguments};
    warren_queue_info info;
    if (!warren__amqp_succeeded(channel, warren_queue_declare(channel->core, &options, &info))) {
        return;
    }
    const warren_host *host = channel->connection->host;
    warren__free(host, channel->last_queue);
    channel->last_queue = warren__copy_bytes(host, warren_text(info.name));
    if (!channel->last_queue) {
        warren__amqp_fail(channel, AMQP_RESOURCE_ERROR, "out of memory");
    } else if (!(flags & AMQP_DECLARE_NO_WAIT)) {
        warren__amqp_answer(channel, AMQP_QUEUE_DECLARE_OK,
                            AMQP_FIELDS(amqp_short(warren_text(channel->last_queue)),
                                        amqp_u32(info.ready), amqp_u32(info.consumers)));
    }
}

void warren__amqp_queue_purge(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields);
    warren_bytes queue = amqp_take_short(fields);
    bool no_wait = amqp_take8(fields) & 1;
    struct amqp_name name;
    uint64_t count = 0;
    if (warren__amqp_fields_are_whole(channel, fields) &&
        warren__amqp_name_queue(channel, queue, &name) &&
        warren__amqp_succeeded(channel, warren_queue_purge(channel->core, name.text, &count)) &&
        !no_wait) {
        warren__amqp_answer(channel, AMQP_QUEUE_PURGE_OK, AMQP_FIELDS(amqp_u32(count)));
    }
}

void warren__amqp_queue_delete(struct amqp_channel *channel, struct amqp_reader *fields)
{
    amqp_take16(fields);
    warren_bytes queue = amqp_take_short(fields);
    unsigned flags = amqp_take8(fields);
    unsigned conditions = (flags & 1 ? WARREN_IF_UNUSED : 0U) | (flags & 2 ? WARREN_IF_EMPTY : 0U);
    bool no_wait = flags & 4;
    struct amqp_name name;
    uint64_t count = 0;
    if (warren__amqp_fields_are_whole(channel, fields) &&
        warren__amqp_name_queue(channel, queue, &name) &&
        warren__amqp_succeeded(channel,
                               warren_queue_delete(channel->core, name.text, conditions, &count)) &&
        !no_wait) {
        warren__amqp_answer(channel, AMQP_QUEUE_DELETE_OK, AMQP_FIELDS(amqp_u32(count)));
    }
}

/* ---- Bindings ------------------------------------------------------------------------------ */

/* Binds or unbinds, a queue or an exchange. The four methods have nearly the same fields. */
void warren__amqp_binding(struct amqp_channel *channel, struct amqp_reader *fields)
{
    uint32_t method = channel->method;
    bool to_queue = method >> 16 == AMQP_CLASS_QUEUE;
    amqp_take16(fields);
    warren_bytes to = amqp_take_short(fields);
    warren_bytes from = amqp_take_short(fields);
    warren_bytes key = amqp_take_short(fields);
    bool no_wait = method != AMQP_QUEUE_UNBIND && amqp_take8(fields) & 1;
    warren_table arguments = amqp_take_table(fields);
    struct amqp_name destination;
    struct amqp_name source;
    if (!warren__amqp_fields_are_whole(channel, fields) ||
        !warren__amqp_table_is_sound(channel, arguments) ||
        !(to_queue ? warren__amqp_name_queue : amqp_name_object)(channel, to, &destination) ||
        !amqp_name_object(channel, from, &source)) {
        return;
    }
    if (to_queue && to.size == 0 && key.size == 0) {
        key = warren_text(destination.text);
    }
    warren_binding binding = {.exchange = source.text,
                              .key = key.size ? key.data : NULL,
                              .key_size = (uint16_t)key.size,
                              .destination = destination.text,
                              .arguments = arguments};
    warren_status status =
        method == AMQP_QUEUE_BIND || method == AMQP_EXCHANGE_BIND
            ? (to_queue ? warren_queue_bind : warren_exchange_bind)(channel->core, &binding)
            : (to_queue ? warren_queue_unbind : warren_exchange_unbind)(channel->core, &binding);
    if (warren__amqp_succeeded(channel, status) && !no_wait) {
        /* Only this one's answer does not have the next number. */
        warren__amqp_answer(channel,
                            method == AMQP_EXCHANGE_UNBIND ? AMQP_EXCHANGE_UNBIND_OK
                                                           : (enum amqp_method)(method + 1),
                            AMQP_NO_FIELDS);
    }
}
