/* Messages in and out: publish, trace, get, peek, purge and redrive. */
#include "base/base64.h"
#include "http/api.h"

enum {
    MESSAGES_ANSWER_BYTES = 32 << 20 /* A get or a peek adds no message once it has this much. */
};

static const struct string_property {
    const char *name;
    size_t offset;
} string_properties[] = {{"content_type", offsetof(warren_properties, content_type)},
                         {"content_encoding", offsetof(warren_properties, content_encoding)},
                         {"correlation_id", offsetof(warren_properties, correlation_id)},
                         {"reply_to", offsetof(warren_properties, reply_to)},
                         {"expiration", offsetof(warren_properties, expiration)},
                         {"message_id", offsetof(warren_properties, message_id)},
                         {"type", offsetof(warren_properties, type)},
                         {"user_id", offsetof(warren_properties, user_id)},
                         {"app_id", offsetof(warren_properties, app_id)},
                         {"cluster_id", offsetof(warren_properties, cluster_id)}};

static warren_bytes *string_property_in(warren_properties *properties, size_t place)
{
    return (warren_bytes *)(void *)((char *)properties + string_properties[place].offset);
}

/* ---- In ------------------------------------------------------------------------------------ */

static uint64_t read_number_property(struct form *form, const char *name, int64_t most,
                                     warren_properties *properties, unsigned bit)
{
    int64_t number = warren__form_integer(form, name, -1, 0, most);
    properties->present |= number < 0 ? 0 : bit;
    return number < 0 ? 0 : (uint64_t)number;
}

static void read_json_properties(struct form *form, warren_properties *properties)
{
    const struct json *message = form->object;
    const struct json *given = warren__form_value(form, "properties");
    if (given && given->type != JSON_OBJECT && given->size > 0) {
        warren__form_refuse(form, "properties", "must be an object");
        return;
    }
    form->object = given;
    for (size_t i = 0; i < COUNT_OF(string_properties); i++) {
        /* An id or an expiration is often written as a number. */
        const struct json *value = warren__form_value(form, string_properties[i].name);
        *string_property_in(properties, i) =
            warren__json_is(value, JSON_NUMBER)
                ? (warren_bytes){value->text, value->size}
                : warren__form_bytes(form, string_properties[i].name);
    }
    properties->headers = warren__form_table(form, "headers");
    properties->delivery_mode = (uint8_t)read_number_property(form, "delivery_mode", UINT8_MAX,
                                                              properties, WARREN_HAS_DELIVERY_MODE);
    properties->priority =
        (uint8_t)read_number_property(form, "priority", UINT8_MAX, properties, WARREN_HAS_PRIORITY);
    properties->timestamp =
        read_number_property(form, "timestamp", INT64_MAX, properties, WARREN_HAS_TIMESTAMP);
    form->object = message;
}

/* Reads all of a message but its body. It points to `properties`. */
static warren_message read_json_envelope(struct http_request *request,
                                         warren_properties *properties)
{
    *properties = (warren_properties){0};
    read_json_properties(&request->form, properties);
    warren__form_require(&request->form, "routing_key");
    warren_bytes key = warren__form_key(&request->form, "routing_key");
    return (warren_message){.exchange = request->id.name,
                            .routing_key = key.data,
                            .routing_key_size = (uint16_t)key.size,
                            .properties = properties};
}

static warren_bytes read_json_payload(struct form *form)
{
    static const char *const encodings[] = {"string", "base64", NULL};
    warren__form_require(form, "payload");
    warren_bytes payload = warren__form_bytes(form, "payload");
    if (warren__form_choice(form, "payload_encoding", encodings) == 0) {
        return payload;
    }
    void *bytes = warren__form_allocate(form, BASE64_DECODED_MAX(payload.size));
    size_t size = 0;
    if (bytes && !warren__base64_decode(payload, bytes, &size)) {
        warren__form_refuse(form, "payload", "is not base64");
    }
    return (warren_bytes){bytes, size};
}

warren_status warren__api_publish(struct http_request *request)
{
    warren_properties properties;
    warren_message message = read_json_envelope(request, &properties);
    message.body = read_json_payload(&request->form);
    message.mandatory = true;
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_publish(request->channel, &message);
    if (status != WARREN_OK && status != WARREN_ERR_UNROUTABLE) {
        /* To RabbitMQ, a publish that is not allowed is a bad request. */
        return warren__request_adopt(request, request->channel,
                                     status == WARREN_ERR_ACCESS ? WARREN_ERR_INVALID : status);
    }
    struct json_writer *json = &request->answer.body;
    request->answer.code = 200;
    warren__json_begin_object(json, NULL);
    warren__json_put_bool(json, "routed", status == WARREN_OK);
    warren__json_end_object(json);
    return WARREN_OK;
}

static void put_trace_stop(void *json, const char *name, bool is_queue)
{
    warren__json_begin_object(json, NULL);
    warren__json_put_string(json, "type", is_queue ? "queue" : "exchange");
    warren__json_put_string(json, "name", name);
    warren__json_end_object(json);
}

/* It acts as the host, as it shows no more than the bindings that the user may list. */
warren_status warren__api_trace(struct http_request *request)
{
    warren_properties properties;
    warren_message message = read_json_envelope(request, &properties);
    warren_channel *channel = NULL;
    warren_channel_options options = {.vhost = request->id.vhost, .error = &request->error};
    warren_status status = request->form.status;
    if (status == WARREN_OK) {
        status = warren_channel_open(request->site->broker, &options, &channel);
    }
    if (status == WARREN_OK) {
        struct json_writer *json = &request->answer.body;
        request->answer.code = 200;
        warren__json_begin_array(json, NULL);
        status = warren__request_adopt(request, channel,
                                       warren_route_trace(channel, &message, put_trace_stop, json));
        warren__json_end_array(json);
    }
    warren_channel_close(channel);
    return status;
}

/* ---- Out ----------------------------------------------------------------------------------- */

struct message_view {
    struct http_request *request;
    struct json_writer *json;
    size_t count;
    size_t truncate_bytes;
    bool always_base64;
};

static struct message_view read_message_view(struct http_request *request, int least_count)
{
    static const char *const encodings[] = {"auto", "base64", NULL};
    struct form *form = &request->form;
    struct message_view view = {.request = request, .json = &request->answer.body};
    view.count = (size_t)warren__form_integer(form, "count", 1, least_count, INT32_MAX);
    view.truncate_bytes = (size_t)warren__form_integer(form, "truncate", INT32_MAX, 0, INT32_MAX);
    view.always_base64 = warren__form_choice(form, "encoding", encodings) == 1;
    request->answer.code = 200;
    return view;
}

static void put_json_properties(struct json_writer *json, warren_bytes encoded)
{
    warren_properties properties = {0};
    warren_properties_decode(encoded, &properties);
    warren__json_begin_object(json, "properties");
    for (size_t i = 0; i < COUNT_OF(string_properties); i++) {
        const warren_bytes *string = string_property_in(&properties, i);
        if (string->data) {
            warren__json_put_bytes(json, string_properties[i].name, *string);
        }
    }
    if (properties.headers.encoded.data) {
        warren__render_table(json, "headers", properties.headers);
    }
    if (properties.delivery_mode || properties.present & WARREN_HAS_DELIVERY_MODE) {
        warren__json_put_count(json, "delivery_mode", properties.delivery_mode);
    }
    if (properties.priority || properties.present & WARREN_HAS_PRIORITY) {
        warren__json_put_count(json, "priority", properties.priority);
    }
    if (properties.timestamp || properties.present & WARREN_HAS_TIMESTAMP) {
        warren__json_put_count(json, "timestamp", properties.timestamp);
    }
    warren__json_end_object(json);
}

static void put_json_payload(const struct message_view *view, warren_bytes body)
{
    struct json_writer *json = view->json;
    warren_bytes shown = {body.data, MIN_OF(body.size, view->truncate_bytes)};
    warren_bytes text = shown;
    /* Text that is cut inside a character is still text. */
    for (int i = 0; i < 3 && text.size > 0 && text.size < body.size; i++) {
        text.size -= (((const uint8_t *)body.data)[text.size] & 0xc0) == 0x80;
    }
    bool is_text = !view->always_base64 && warren__utf8_is_valid(text);
    warren__json_put_string(json, "payload_encoding", is_text ? "string" : "base64");
    if (is_text) {
        warren__json_put_bytes(json, "payload", text);
    } else {
        warren__json_put_base64(json, "payload", shown);
    }
}

/* Leaves the message's object open. */
static void put_json_message(const struct message_view *view, const warren_peeked *message)
{
    struct json_writer *json = view->json;
    warren__json_begin_object(json, NULL);
    warren__json_put_count(json, "payload_bytes", message->content.body.size);
    warren__json_put_bool(json, "redelivered", message->redelivered);
    warren__json_put_bytes(json, "exchange", message->content.exchange);
    warren__json_put_bytes(json, "routing_key", message->content.routing_key);
    put_json_properties(json, message->content.encoded_properties);
    put_json_payload(view, message->content.body);
}

static bool message_view_has_room(const struct message_view *view)
{
    struct http_request *request = view->request;
    const struct buffer *text = &view->json->text;
    /* The next message may be of any size, so this never counts as a small request. */
    return !text->failed && text->size < MESSAGES_ANSWER_BYTES &&
           warren__room_try_claim(&request->site->room, &request->claim,
                                  text->size + ROOM_SMALL_BYTES + 1);
}

static warren_status message_view_open(const struct message_view *view)
{
    warren_status status = warren__request_act(view->request);
    if (status == WARREN_OK && !message_view_has_room(view)) {
        return FAIL(&view->request->error, WARREN_ERR_FULL, ROOM_REFUSAL);
    }
    return status;
}

/* Nothing is settled until the whole answer is written; on a failure, closing requeues it all. */
warren_status warren__api_get(struct http_request *request)
{
    static const char *const modes[] = {"ack_requeue_true", "reject_requeue_true",
                                        "ack_requeue_false", "reject_requeue_false", NULL};
    static const warren_outcome outcomes[] = {WARREN_REQUEUE, WARREN_REQUEUE, WARREN_ACK,
                                              WARREN_REJECT};
    struct message_view view = read_message_view(request, 0);
    warren__form_require(&request->form, "ackmode");
    warren_outcome outcome = outcomes[warren__form_choice(&request->form, "ackmode", modes)];
    warren_status status = message_view_open(&view);
    if (status != WARREN_OK) {
        return status;
    }
    warren__json_begin_array(view.json, NULL);
    for (size_t i = 0;
         status == WARREN_OK && i < view.count && (i == 0 || message_view_has_room(&view)); i++) {
        warren_delivery *delivery;
        uint64_t remaining;
        status = warren_queue_get(request->channel, request->id.name, false, &delivery, &remaining);
        if (status == WARREN_OK) {
            put_json_message(&view, &(warren_peeked){warren_delivery_content(delivery),
                                                     warren_delivery_redelivered(delivery)});
            warren__json_put_count(view.json, "message_count", remaining);
            warren__json_end_object(view.json);
            warren_delivery_release(delivery);
        }
    }
    warren__json_end_array(view.json);
    if ((status == WARREN_OK || status == WARREN_ERR_EMPTY) && !view.json->text.failed) {
        status = warren_channel_settle_up_to(request->channel, 0, outcome);
    }
    return warren__request_adopt(request, request->channel, status);
}

static bool put_peeked_message(void *context, const warren_peeked *message)
{
    const struct message_view *view = context;
    put_json_message(view, message);
    warren__json_end_object(view->json);
    return message_view_has_room(view);
}

warren_status warren__api_peek(struct http_request *request)
{
    struct message_view view = read_message_view(request, 1);
    warren_status status = message_view_open(&view);
    if (status != WARREN_OK) {
        return status;
    }
    warren__json_begin_array(view.json, NULL);
    status = warren_queue_peek(request->channel, request->id.name, view.count, put_peeked_message,
                               &view);
    warren__json_end_array(view.json);
    return warren__request_adopt(request, request->channel, status);
}

warren_status warren__api_purge(struct http_request *request)
{
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_queue_purge(request->channel, request->id.name, NULL);
    return warren__request_adopt(request, request->channel, status);
}

warren_status warren__api_redrive(struct http_request *request)
{
    uint64_t limit = (uint64_t)warren__form_integer(&request->form, "count", 0, 1, INT64_MAX);
    uint64_t moved = 0;
    warren_status status = warren__request_act(request);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_queue_redrive(request->channel, request->id.name, limit, &moved);
    struct json_writer *json = &request->answer.body;
    request->answer.code = 200;
    warren__json_begin_object(json, NULL);
    warren__json_put_count(json, "moved", moved);
    warren__json_end_object(json);
    return warren__request_adopt(request, request->channel, status);
}
