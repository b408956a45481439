/*
 * A host application with a listener on the address that is its argument. It puts three messages
 * in "to-wire", and then checks that "to-c" gives it the same three, field by field.
 */
#include <string.h>

#include <warren/amqp.h>
#include <warren/warren.h>

#include "expect.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static const warren_value items[] = {{WARREN_TYPE_INT32, .integer = 1},
                                     {WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("two")}};
static const warren_field inner[] = {{WARREN_TEXT_INIT("list"), {'A', .array = {items, 2, {0}}}}};
static const warren_field headers[] = {
    {WARREN_TEXT_INIT("V"), {WARREN_TYPE_VOID, .integer = 0}},
    {WARREN_TEXT_INIT("t"), {WARREN_TYPE_BOOL, .boolean = true}},
    {WARREN_TEXT_INIT("b"), {WARREN_TYPE_INT8, .integer = INT8_MIN}},
    {WARREN_TEXT_INIT("B"), {WARREN_TYPE_UINT8, .integer = UINT8_MAX}},
    {WARREN_TEXT_INIT("s"), {WARREN_TYPE_INT16, .integer = INT16_MIN}},
    {WARREN_TEXT_INIT("u"), {WARREN_TYPE_UINT16, .integer = UINT16_MAX}},
    {WARREN_TEXT_INIT("I"), {WARREN_TYPE_INT32, .integer = INT32_MIN}},
    {WARREN_TEXT_INIT("i"), {WARREN_TYPE_UINT32, .integer = UINT32_MAX}},
    {WARREN_TEXT_INIT("l"), {WARREN_TYPE_INT64, .integer = INT64_MIN}},
    {WARREN_TEXT_INIT("f"), {WARREN_TYPE_FLOAT, .real = 1.5}},
    {WARREN_TEXT_INIT("d"), {WARREN_TYPE_DOUBLE, .real = -2.25e100}},
    {WARREN_TEXT_INIT("D"), {WARREN_TYPE_DECIMAL, .decimal = {2, 12345}}},
    {WARREN_TEXT_INIT("T"), {WARREN_TYPE_TIMESTAMP, .timestamp = 1000000000}},
    {WARREN_TEXT_INIT("S"), {WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("a\0b")}},
    {WARREN_TEXT_INIT("x"), {WARREN_TYPE_BYTES, .bytes = WARREN_TEXT_INIT("\0\xff")}},
    {WARREN_TEXT_INIT("F"), {WARREN_TYPE_TABLE, .table = {inner, 1, {0}}}}};

static const warren_properties samples[] = {{.content_type = WARREN_TEXT_INIT("text/plain"),
                                             .content_encoding = WARREN_TEXT_INIT("utf-8"),
                                             .headers = {headers, COUNT_OF(headers), {0}},
                                             .delivery_mode = WARREN_PERSISTENT,
                                             .priority = 7,
                                             .correlation_id = WARREN_TEXT_INIT("c\0d"),
                                             .reply_to = WARREN_TEXT_INIT("answers"),
                                             .expiration_ms = 600000,
                                             .message_id = WARREN_TEXT_INIT("id"),
                                             .timestamp = UINT64_MAX,
                                             .type = WARREN_TEXT_INIT("kind"),
                                             .user_id = WARREN_TEXT_INIT("guest"),
                                             .app_id = WARREN_TEXT_INIT("app"),
                                             .cluster_id = WARREN_TEXT_INIT("cluster"),
                                             .present = WARREN_HAS_DELIVERY_MODE |
                                                        WARREN_HAS_PRIORITY | WARREN_HAS_TIMESTAMP |
                                                        WARREN_HAS_EXPIRATION},
                                            {.content_type = WARREN_TEXT_INIT(""),
                                             .headers = {headers, 0, {0}},
                                             .present = WARREN_HAS_PRIORITY | WARREN_HAS_TIMESTAMP},
                                            {.present = 0}};

static bool same_bytes(warren_bytes got, warren_bytes wanted)
{
    return !got.data == !wanted.data && got.size == wanted.size &&
           (!got.data || memcmp(got.data, wanted.data, got.size) == 0);
}

static void expect_table(warren_table got, warren_table wanted);

static void expect_value(warren_value got, warren_value wanted)
{
    warren_value item;
    EXPECT(got.type == wanted.type);
    switch (wanted.type) {
    case WARREN_TYPE_VOID:
        break;
    case WARREN_TYPE_BOOL:
        EXPECT(got.boolean == wanted.boolean);
        break;
    case WARREN_TYPE_FLOAT:
    case WARREN_TYPE_DOUBLE:
        EXPECT(got.real == wanted.real);
        break;
    case WARREN_TYPE_DECIMAL:
        EXPECT(got.decimal.scale == wanted.decimal.scale);
        EXPECT(got.decimal.digits == wanted.decimal.digits);
        break;
    case WARREN_TYPE_TIMESTAMP:
        EXPECT(got.timestamp == wanted.timestamp);
        break;
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        EXPECT(same_bytes(got.bytes, wanted.bytes));
        break;
    case WARREN_TYPE_ARRAY:
        for (size_t i = 0; i < wanted.array.count; i++) {
            EXPECT(warren_array_next(&got.array, &item));
            expect_value(item, wanted.array.values[i]);
        }
        EXPECT(!warren_array_next(&got.array, &item));
        break;
    case WARREN_TYPE_TABLE:
        expect_table(got.table, wanted.table);
        break;
    default:
        EXPECT(got.integer == wanted.integer);
    }
}

static void expect_table(warren_table got, warren_table wanted)
{
    warren_field field;
    EXPECT(!got.encoded.data == !wanted.fields);
    for (size_t i = 0; wanted.fields && i < wanted.count; i++) {
        EXPECT(warren_table_next(&got, &field) && same_bytes(field.name, wanted.fields[i].name));
        expect_value(field.value, wanted.fields[i].value);
    }
    EXPECT(!warren_table_next(&got, &field));
}

static void expect_properties(warren_properties got, const warren_properties *wanted)
{
    EXPECT(same_bytes(got.content_type, wanted->content_type));
    EXPECT(same_bytes(got.content_encoding, wanted->content_encoding));
    expect_table(got.headers, wanted->headers);
    EXPECT(got.delivery_mode == wanted->delivery_mode);
    EXPECT(got.priority == wanted->priority);
    EXPECT(same_bytes(got.correlation_id, wanted->correlation_id));
    EXPECT(same_bytes(got.reply_to, wanted->reply_to));
    EXPECT(got.expiration_ms == wanted->expiration_ms);
    EXPECT(same_bytes(got.message_id, wanted->message_id));
    EXPECT(got.timestamp == wanted->timestamp);
    EXPECT(same_bytes(got.type, wanted->type));
    EXPECT(same_bytes(got.user_id, wanted->user_id));
    EXPECT(same_bytes(got.app_id, wanted->app_id));
    EXPECT(same_bytes(got.cluster_id, wanted->cluster_id));
    EXPECT(got.present == wanted->present);
}

static bool let_in(void *context, const char *user, warren_bytes password, bool from_loopback,
                   unsigned *out_tags)
{
    (void)context;
    *out_tags = 0;
    return from_loopback && strcmp(user, "guest") == 0 && same_bytes(password, warren_text(user));
}

static bool allow_all(void *context, const char *user, const char *vhost, warren_right right,
                      const char *name)
{
    (void)context, (void)user, (void)vhost, (void)right, (void)name;
    return true;
}

int main(int count, char **arguments)
{
    const warren_bytes body = WARREN_TEXT_INIT("bo\0dy");
    warren_broker *broker;
    warren_channel *channel;
    warren_consumer *consumer;
    warren_listener *listener;
    EXPECT(count == 2);
    EXPECT(!warren_broker_open(&(warren_broker_options){.access = {let_in, allow_all, NULL}},
                               &broker));
    EXPECT(!warren_channel_open(broker, NULL, &channel));
    EXPECT(!warren_queue_declare(channel, &(warren_queue_options){.name = "to-wire"}, NULL));
    EXPECT(!warren_queue_declare(channel, &(warren_queue_options){.name = "to-c"}, NULL));
    EXPECT(!warren_consumer_open(channel, &(warren_consumer_options){.queue = "to-c"}, &consumer));
    EXPECT(!warren_amqp_listen(broker, &(warren_amqp_options){.listener.address = arguments[1]},
                               &listener));
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        EXPECT(!warren_publish(
            channel,
            &(warren_message){.routing_key = "to-wire", .body = body, .properties = &samples[i]}));
    }
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        warren_delivery *delivery;
        EXPECT(!warren_consumer_next(consumer, 30000, &delivery));
        EXPECT(same_bytes(warren_delivery_body(delivery), body));
        expect_properties(warren_delivery_properties(delivery), &samples[i]);
        EXPECT(!warren_delivery_ack(delivery));
    }
    warren_broker_close(broker);
    return EXIT_SUCCESS;
}
