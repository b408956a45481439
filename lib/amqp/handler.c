/* What the methods' handlers share: checking fields, acting on the broker's status, answering. */
#include "amqp/channel.h"

bool warren__amqp_fields_are_whole(struct amqp_channel *channel, const struct amqp_reader *fields)
{
    return amqp_reader_is_done(fields) ||
           warren__amqp_check_fields(channel->connection, fields, channel->method);
}

bool warren__amqp_table_is_sound(struct amqp_channel *channel, warren_table table)
{
    size_t size = 0;
    warren_status status = warren_table_encode(table, NULL, 0, &size);
    if (status == WARREN_ERR_TOO_LARGE) {
        warren__amqp_fail(channel, AMQP_PRECONDITION_FAILED,
                          "the arguments are nested more than %d deep", WARREN_TABLE_DEPTH_MAX);
    } else if (status != WARREN_OK) {
        warren__amqp_fail(channel, AMQP_FRAME_ERROR, "the table of arguments is malformed");
    }
    return status == WARREN_OK;
}

bool warren__amqp_copy_text(struct amqp_channel *channel, warren_bytes text,
                            struct amqp_name *out_name)
{
    bool copied = amqp_terminate(text, out_name);
    if (!copied) {
        warren__amqp_fail(channel, AMQP_PRECONDITION_FAILED,
                          "the name that starts '%.*s' holds a zero byte", BYTES_FORMAT(text));
    }
    return copied;
}

static enum amqp_code amqp_code_for(warren_status status)
{
    switch (status) {
    case WARREN_ERR_ACCESS:
        return AMQP_ACCESS_REFUSED;
    case WARREN_ERR_NOT_FOUND:
        return AMQP_NOT_FOUND;
    case WARREN_ERR_LOCKED:
        return AMQP_RESOURCE_LOCKED;
    case WARREN_ERR_EXISTS:
        return AMQP_NOT_ALLOWED;
    case WARREN_ERR_UNSUPPORTED:
        return AMQP_NOT_IMPLEMENTED;
    case WARREN_ERR_NO_MEMORY:
    case WARREN_ERR_SYSTEM:
        return AMQP_RESOURCE_ERROR;
    case WARREN_ERR_UNKNOWN:
        return AMQP_INTERNAL_ERROR;
    default:
        return AMQP_PRECONDITION_FAILED;
    }
}

/*
 * A publish is refused because it could only wait for acknowledgements behind it. A nack would let
 * those through, and each would end a job whose result is lost. So whatever could bring one is
 * closed, and its deliveries are requeued.
 */
static void amqp_refuse_full(struct amqp_channel *channel)
{
    enum amqp_code code = AMQP_PRECONDITION_FAILED;
    MAP_EACH (node, &channel->connection->channels) {
        const struct amqp_channel *other = CONTAINER_OF(node, struct amqp_channel, node);
        if (other != channel && other->settles) {
            code = AMQP_RESOURCE_ERROR;
        }
    }
    warren__amqp_fail(channel, code, "%s", warren_channel_error(channel->core));
}

bool warren__amqp_succeeded(struct amqp_channel *channel, warren_status status)
{
    if (status == WARREN_PENDING) {
        channel->answer.syncs_due++;
        channel->answer.cause = channel->method;
    } else if (status == WARREN_ERR_WOULD_BLOCK) {
        channel->may_retry = false;
        warren__amqp_wait(channel, warren_channel_is_blocked(channel->core) ? AMQP_WAIT_MEMORY
                                                                            : AMQP_WAIT_RETRY);
    } else if (status == WARREN_ERR_CLOSED) {
        warren__amqp_force_close(channel->connection);
    } else if (status == WARREN_ERR_FULL) {
        amqp_refuse_full(channel);
    } else if (status != WARREN_OK) {
        warren__amqp_fail(channel, amqp_code_for(status), "%s",
                          warren_channel_error(channel->core));
    }
    return status == WARREN_OK || status == WARREN_PENDING;
}

void warren__amqp_answer(struct amqp_channel *channel, enum amqp_method method,
                         const struct amqp_field *fields, size_t count)
{
    struct amqp_answer *answer = &channel->answer;
    if (answer->syncs_due == 0 && channel->wait == AMQP_WAIT_NONE) {
        answer->method = AMQP_NO_METHOD;
        warren__amqp_send_confirms(channel);
        warren__amqp_send_method(channel->session, channel->number, method, fields, count);
        return;
    }
    answer->method = method;
    answer->count = count;
    for (size_t i = 0; i < count; i++) {
        answer->fields[i] = fields[i];
    }
    if (channel->wait == AMQP_WAIT_NONE) {
        warren__amqp_wait(channel, AMQP_WAIT_SYNC);
    }
}
