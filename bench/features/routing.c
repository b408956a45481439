/* Cases about what is published, and how it finds its queues. */
#include <stdlib.h>

#include "scene.h"

static void plain(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    scene->message.body.size = scene->count;
    while (going(scene)) {
        send_some(scene, scene->count > 65536 ? 4 : BURST);
        take_all(scene, consumer);
    }
}

/* Every property and `count` headers, which the consumer decodes. */
static void properties(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    struct name *names = must_allocate(scene->count, sizeof *names);
    warren_field *headers = must_allocate(scene->count, sizeof *headers);
    for (size_t i = 0; i < scene->count; i++) {
        names[i] = numbered("header.", i, "");
        headers[i] = i % 2 ? warren_field_integer(names[i].text, (int64_t)i)
                           : warren_field_string(names[i].text, "a short value");
    }
    warren_bytes text = warren_text("about twenty letters");
    scene->message.properties = &(warren_properties){.content_type = text,
                                                     .content_encoding = text,
                                                     .headers = {headers, scene->count, {0}},
                                                     .delivery_mode = WARREN_TRANSIENT,
                                                     .priority = 1,
                                                     .correlation_id = text,
                                                     .reply_to = text,
                                                     .expiration_ms = 600000,
                                                     .message_id = text,
                                                     .timestamp = 1,
                                                     .type = text,
                                                     .user_id = text,
                                                     .app_id = text,
                                                     .cluster_id = text};
    while (going(scene)) {
        send_some(scene, BURST);
        for (size_t i = 0; i < BURST; i++) {
            warren_delivery *delivery = next(consumer);
            if (warren_delivery_properties(delivery).app_id.size != text.size) {
                give_up("a property was lost");
            }
            take(scene, delivery);
        }
    }
    free(headers);
    free(names);
}

/* Bindings that want all of their conditions have some in common. */
static void set_conditions(warren_field *fields, uint64_t number, bool any)
{
    fields[0].value.integer = (int64_t)(any ? number : number % 10);
    fields[1].value.integer = (int64_t)(any ? number : number % 100);
    fields[2].value.integer = (int64_t)number;
}

/* `count` bindings of three conditions, of which a message satisfies one binding's. */
static void match_headers(struct scene *scene, const char *mode)
{
    warren_consumer *consumer = consume_work(scene);
    warren_field fields[] = {warren_field_integer("site", 0), warren_field_integer("line", 0),
                             warren_field_integer("unit", 0), warren_field_string("x-match", mode)};
    warren_table table = {.fields = fields, .count = 4};
    bool any = strcmp(mode, "any") == 0;
    scene->message.exchange = "amq.headers";
    scene->message.properties = &(warren_properties){.headers = table};
    for (size_t i = 0; i < scene->count; i++) {
        set_conditions(fields, i, any);
        MUST(warren_queue_bind(scene->channel, &(warren_binding){.exchange = "amq.headers",
                                                                 .destination = "work",
                                                                 .arguments = table}));
    }
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            set_conditions(fields, scene->sent * 7919 % scene->count, any);
            send_some(scene, 1);
        }
        take_all(scene, consumer);
    }
}

static void headers_all(struct scene *scene)
{
    match_headers(scene, "all");
}

static void headers_any(struct scene *scene)
{
    match_headers(scene, "any");
}

/* Keys of `prefix`, a number below `variety` and `suffix`, in a scattered order. */
static void stream_keys(struct scene *scene, warren_consumer *consumer, const char *prefix,
                        size_t variety, const char *suffix)
{
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            struct name key = numbered(prefix, scene->sent * 7919 % variety, suffix);
            scene->message.routing_key = key.text;
            send_some(scene, 1);
        }
        take_all(scene, consumer);
    }
}

#define TEN_WORDS "one.two.three.four.five.six.seven.eight.nine.ten."

static void long_keys(struct scene *scene)
{
    static const char prefix[] = TEN_WORDS TEN_WORDS TEN_WORDS TEN_WORDS;
    warren_consumer *consumer = consume_work(scene);
    for (size_t i = 0; i < scene->count; i++) {
        bind_queue(scene, "amq.topic", numbered(prefix, i, ".*").text, "work");
    }
    scene->message.exchange = "amq.topic";
    stream_keys(scene, consumer, prefix, scene->count, ".end");
}

static void hashes(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    for (size_t i = 0; i < scene->count; i++) {
        bind_queue(scene, "amq.topic", numbered("#.two.#.six.#.", i, ".#.ten.#").text, "work");
    }
    scene->message.exchange = "amq.topic";
    stream_keys(scene, consumer, TEN_WORDS, scene->count, "." TEN_WORDS "end");
}

/* The keys never repeat, so every message walks the whole chain. */
static void chain(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    struct name last = {"amq.topic"};
    for (size_t i = 1; i < scene->count; i++) {
        struct name name = numbered("link.", i, "");
        MUST(warren_exchange_declare(
            scene->channel,
            &(warren_exchange_options){.name = name.text, .type = WARREN_EXCHANGE_TOPIC}));
        MUST(warren_exchange_bind(
            scene->channel,
            &(warren_binding){.exchange = last.text, .key = "key.*", .destination = name.text}));
        last = name;
    }
    bind_queue(scene, last.text, "key.*", "work");
    scene->message.exchange = "amq.topic";
    stream_keys(scene, consumer, "key.", 1 << 24, "");
}

/* One channel publishes to `count` exchanges in turn. */
static void exchanges(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    struct name *names = must_allocate(scene->count, sizeof *names);
    for (size_t i = 0; i < scene->count; i++) {
        names[i] = numbered("exchange.", i, "");
        MUST(warren_exchange_declare(scene->channel,
                                     &(warren_exchange_options){.name = names[i].text}));
        bind_queue(scene, names[i].text, "work", "work");
    }
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            scene->message.exchange = names[scene->sent % scene->count].text;
            send_some(scene, 1);
        }
        take_all(scene, consumer);
    }
    free(names);
}

/* A bind or an unbind after every `count` messages. */
static void rebind(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    warren_binding binding = {.exchange = "amq.topic", .key = "other.*", .destination = "work"};
    bind_queue(scene, "amq.topic", "work", "work");
    scene->message.exchange = "amq.topic";
    while (going(scene)) {
        MUST(warren_queue_bind(scene->channel, &binding));
        send_some(scene, scene->count);
        MUST(warren_queue_unbind(scene->channel, &binding));
        send_some(scene, scene->count);
        take_all(scene, consumer);
    }
}

static void fanout(struct scene *scene)
{
    for (size_t i = 0; i < scene->count; i++) {
        struct name queue = numbered("queue.", i, "");
        declare(scene, (warren_queue_options){.name = queue.text});
        bind_queue(scene, "amq.fanout", "", queue.text);
        consume(scene, (warren_consumer_options){.queue = queue.text, .on_delivery = take});
    }
    scene->message.exchange = "amq.fanout";
    scene->copies = scene->count;
    while (going(scene)) {
        send_some(scene, 10);
        dispatch_all(scene);
    }
}

/* `count` publishes, and then as many acks, to a commit. */
static void transactions(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    MUST(warren_transaction_select(scene->channel));
    while (going(scene)) {
        send_some(scene, scene->count);
        MUST(warren_transaction_commit(scene->channel));
        take_all(scene, consumer);
        MUST(warren_transaction_commit(scene->channel));
    }
}

const struct feature routing_features[] = {{"plain", plain, BROKER_DEFAULT},
                                           {"properties", properties, BROKER_DEFAULT},
                                           {"headers-all", headers_all, BROKER_DEFAULT},
                                           {"headers-any", headers_any, BROKER_DEFAULT},
                                           {"long-keys", long_keys, BROKER_DEFAULT},
                                           {"hashes", hashes, BROKER_DEFAULT},
                                           {"chain", chain, BROKER_DEFAULT},
                                           {"exchanges", exchanges, BROKER_DEFAULT},
                                           {"rebind", rebind, BROKER_DEFAULT},
                                           {"fanout", fanout, BROKER_DEFAULT},
                                           {"transactions", transactions, BROKER_DEFAULT},
                                           {0}};
