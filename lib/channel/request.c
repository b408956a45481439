/* Request and reply in one call each, on direct reply-to. */
#include "channel/channel.h"
#include "channel/consumer.h"

enum {
    REQUEST_ID_DIGITS = 16
};

static warren_status request_send(warren_channel *channel, const warren_message *request,
                                  char own_id[REQUEST_ID_DIGITS], warren_bytes *out_id)
{
    warren_properties properties = {0};
    if (request->properties) {
        properties = *request->properties;
    } else if (warren_properties_decode(request->encoded_properties, &properties) != WARREN_OK) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "the request's properties are malformed");
    }
    if (!properties.correlation_id.data) {
        uint64_t number = ++channel->request_count;
        for (int at = REQUEST_ID_DIGITS; at-- > 0; number /= 16) {
            own_id[at] = "0123456789abcdef"[number % 16];
        }
        properties.correlation_id = (warren_bytes){own_id, REQUEST_ID_DIGITS};
    }
    properties.reply_to = warren__named_of(channel->requester->queue)->resource.name;
    *out_id = properties.correlation_id;
    warren_message message = *request;
    message.properties = &properties;
    message.encoded_properties = (warren_bytes){0};
    warren_status status = warren_publish(channel, &message);
    return status == WARREN_PENDING ? WARREN_OK : status;
}

static warren_status request_await(warren_channel *channel, warren_bytes id, int timeout_ms,
                                   warren_delivery **out_reply)
{
    uint64_t deadline_ns = warren__deadline_after(timeout_ms);
    for (int left_ms = timeout_ms;;) {
        warren_status status = warren_consumer_next(channel->requester, left_ms, out_reply);
        if (status == WARREN_ERR_TIMEOUT) {
            return FAIL(&channel->error, status, "no reply came within %d ms", timeout_ms);
        }
        if (status != WARREN_OK ||
            warren__bytes_equal(warren_delivery_properties(*out_reply).correlation_id, id)) {
            return status;
        }
        warren_delivery_release(*out_reply);
        if (timeout_ms > 0) {
            uint64_t now_ns = MIN_OF(warren__real_ns(), deadline_ns);
            left_ms = (int)((deadline_ns - now_ns + NS_PER_MS - 1) / NS_PER_MS);
        }
    }
}

warren_status warren_request(warren_channel *channel, const warren_message *request, int timeout_ms,
                             warren_delivery **out_reply)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    if (!request || !out_reply) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a request needs a message, and a place for the reply");
    }
    *out_reply = NULL;
    if (channel->transactional) {
        return FAIL(&channel->error, WARREN_ERR_STATE,
                    "a request in a transaction would not be sent until the commit");
    }
    if (!channel->requester) {
        status = warren__reply_consumer_open(channel, &(warren_consumer_options){.auto_ack = true},
                                             &channel->requester);
    }
    char own_id[REQUEST_ID_DIGITS];
    warren_bytes id;
    if (status == WARREN_OK) {
        status = request_send(channel, request, own_id, &id);
    }
    if (status == WARREN_OK) {
        status = request_await(channel, id, timeout_ms, out_reply);
    }
    /* With the address gone, a late reply can neither pile up nor make the descriptor readable. */
    if (status != WARREN_OK || channel->ledger.has_descriptor) {
        warren_consumer_close(channel->requester);
    }
    return status;
}

warren_status warren_reply(warren_channel *channel, const warren_delivery *request,
                           warren_bytes body)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    warren_properties asked =
        request ? warren_delivery_properties(request) : (warren_properties){0};
    if (!asked.reply_to.size) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "the request has no reply_to");
    }
    return warren_publish(
        channel, &(warren_message){
                     .routing_key = asked.reply_to.data,
                     .routing_key_size = (uint16_t)asked.reply_to.size,
                     .body = body,
                     .properties = &(warren_properties){.correlation_id = asked.correlation_id}});
}
