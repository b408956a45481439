/* Cases about what a queue does with its messages, and about things that come and go. */
#include <warren/admin.h>

#include "scene.h"

static void priorities(struct scene *scene)
{
    declare(scene, (warren_queue_options){.name = "work", .max_priority = (uint8_t)scene->count});
    warren_consumer *consumer = consume(scene, (warren_consumer_options){0});
    warren_properties properties = {0};
    scene->message.properties = &properties;
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            properties.priority = (uint8_t)(scene->sent * 7919 % scene->count);
            send_some(scene, 1);
        }
        take_all(scene, consumer);
    }
}

/* Declares "work" to send its dead letters to another queue, and consumes from that. */
static warren_consumer *consume_dead_letters(struct scene *scene, warren_queue_options work)
{
    work.name = "work";
    work.dead_letter_exchange = "";
    work.dead_letter_routing_key = "dead";
    declare(scene, work);
    declare(scene, (warren_queue_options){.name = "dead"});
    return consume(scene, (warren_consumer_options){.queue = "dead"});
}

static void expiry(struct scene *scene)
{
    warren_consumer *dead =
        consume_dead_letters(scene, (warren_queue_options){.message_ttl_ms = 60000});
    while (going(scene)) {
        send_some(scene, scene->count);
        skip_ms(scene, 120000);
        take_all(scene, dead);
    }
}

static void settle_all_at_once(struct scene *scene, warren_consumer *consumer,
                               warren_outcome outcome)
{
    send_some(scene, scene->count);
    for (size_t i = 0; i < scene->count; i++) {
        warren_delivery_release(next(consumer));
    }
    MUST(warren_channel_settle_up_to(scene->channel, 0, outcome));
}

static void reject(struct scene *scene)
{
    warren_consumer *dead = consume_dead_letters(scene, (warren_queue_options){0});
    warren_consumer *consumer = consume(scene, (warren_consumer_options){0});
    while (going(scene)) {
        settle_all_at_once(scene, consumer, WARREN_REJECT);
        take_all(scene, dead);
    }
}

static void requeue(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    while (going(scene)) {
        settle_all_at_once(scene, consumer, WARREN_REQUEUE);
        take_all(scene, consumer);
    }
}

/* Fills a lazy queue until all but its front is on disk, and drains it. */
static void paged(struct scene *scene)
{
    declare(scene, (warren_queue_options){.name = "work", .lazy = true});
    while (going(scene)) {
        send_some(scene, scene->count);
        MUST(warren_channel_sync(scene->channel));
        warren_consumer *consumer = consume(scene, (warren_consumer_options){0});
        take_all(scene, consumer);
        warren_consumer_close(consumer);
    }
}

/* A queue is declared, bound, consumed from and deleted for each message, among `count` policies.
 */
static void queue_churn(struct scene *scene)
{
    for (size_t i = 0; i < scene->count; i++) {
        struct name pattern = numbered("^team\\.", i, "\\.");
        MUST(warren_policy_set(
            scene->channel,
            &(warren_policy){.name = pattern.text,
                             .pattern = pattern.text,
                             .definition = WARREN_TABLE(warren_field_integer("max-length", 9))}));
    }
    scene->message.exchange = "amq.direct";
    while (going(scene)) {
        struct name queue = numbered("team.", scene->sent % scene->count, ".work");
        declare(scene, (warren_queue_options){.name = queue.text, .auto_delete = true});
        bind_queue(scene, "amq.direct", "work", queue.text);
        warren_consumer *consumer = consume(scene, (warren_consumer_options){.queue = queue.text});
        send_some(scene, 1);
        take_all(scene, consumer);
        warren_consumer_close(consumer);
    }
}

/* A connection is opened and closed for each message, in one of `count` vhosts. */
static void connection_churn(struct scene *scene)
{
    warren_channel *host = scene->channel;
    for (size_t i = 0; i < scene->count; i++) {
        struct name vhost = numbered("vhost.", i, "");
        MUST(warren_vhost_set(host, &(warren_vhost_options){.name = vhost.text}));
    }
    while (going(scene)) {
        struct name vhost = numbered("vhost.", scene->sent % scene->count, "");
        MUST(warren_channel_open(scene->broker, &(warren_channel_options){.vhost = vhost.text},
                                 &scene->channel));
        warren_consumer *consumer = consume_work(scene);
        send_some(scene, 1);
        take_all(scene, consumer);
        warren_channel_close(scene->channel);
    }
}

/* A connection opens `count` channels, each to send one message, and then closes. */
static void channel_churn(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    while (going(scene)) {
        warren_channel_options options = {0};
        MUST(warren_connection_open(scene->broker, NULL, &options.connection));
        for (size_t i = 0; i < scene->count; i++) {
            MUST(warren_channel_open(scene->broker, &options, &scene->channel));
            send_some(scene, 1);
            take_all(scene, consumer);
        }
        warren_connection_close(options.connection);
    }
}

const struct feature queue_features[] = {{"priorities", priorities, BROKER_DEFAULT},
                                         {"expiry", expiry, BROKER_WITH_SKIPPING_CLOCK},
                                         {"reject", reject, BROKER_DEFAULT},
                                         {"requeue", requeue, BROKER_DEFAULT},
                                         {"paged", paged, BROKER_WITH_FILES},
                                         {"queue-churn", queue_churn, BROKER_DEFAULT},
                                         {"connection-churn", connection_churn, BROKER_DEFAULT},
                                         {"channel-churn", channel_churn, BROKER_DEFAULT},
                                         {0}};
