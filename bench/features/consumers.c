/* Cases about the ways to receive and settle. */
#include <poll.h>
#include <stdlib.h>

#include "scene.h"

static void prefetch(struct scene *scene)
{
    declare(scene, (warren_queue_options){.name = "work"});
    stream_to(scene, consume(scene, (warren_consumer_options){.prefetch = (uint32_t)scene->count}));
}

/* From `count` queues in turn. */
static void get(struct scene *scene)
{
    for (size_t i = 0; i < scene->count; i++) {
        declare(scene, (warren_queue_options){.name = numbered("queue.", i, "").text});
    }
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            struct name queue = numbered("queue.", scene->sent % scene->count, "");
            warren_delivery *delivery;
            scene->message.routing_key = queue.text;
            send_some(scene, 1);
            MUST(warren_queue_get(scene->channel, queue.text, false, &delivery, NULL));
            take(scene, delivery);
        }
    }
}

static void batches(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    warren_message messages[BURST];
    warren_delivery *deliveries[BURST];
    for (size_t i = 0; i < BURST; i++) {
        messages[i] = scene->message;
        messages[i].body.data = &scene->body[2 * i];
    }
    while (going(scene)) {
        for (size_t i = 0; i < BURST; i++) {
            scene->body[2 * i] = ++scene->sent;
        }
        size_t count;
        MUST(warren_publish_batch(scene->channel, messages, BURST, NULL));
        MUST(warren_consumer_next_batch(consumer, 0, deliveries, BURST, &count));
        for (size_t i = 0; i < count; i++) {
            take(scene, deliveries[i]);
        }
    }
}

/* Bursts of `count`, each noticed by poll. */
static void descriptor(struct scene *scene)
{
    struct pollfd watch = {.events = POLLIN};
    declare(scene, (warren_queue_options){.name = "work"});
    consume(scene, (warren_consumer_options){.on_delivery = take});
    MUST(warren_channel_descriptor(scene->channel, &watch.fd));
    while (going(scene)) {
        send_some(scene, scene->count);
        while (scene->received < scene->sent) {
            if (poll(&watch, 1, 0) != 1) {
                give_up("the descriptor is not readable");
            }
            MUST(warren_channel_dispatch(scene->channel, 0, NULL));
        }
    }
}

static void callbacks(struct scene *scene)
{
    declare(scene, (warren_queue_options){.name = "work"});
    for (size_t i = 0; i < scene->count; i++) {
        consume(scene, (warren_consumer_options){.on_delivery = take});
    }
    while (going(scene)) {
        send_some(scene, BURST);
        dispatch_all(scene);
    }
}

/* One message at a time, among `count` consumers: of one queue, or each of its own. */
static void trickle_among(struct scene *scene, bool own_queues)
{
    for (size_t i = 0; i < scene->count; i++) {
        struct name queue = numbered("queue.", own_queues ? i : 0, "");
        declare(scene, (warren_queue_options){.name = queue.text});
        consume(scene, (warren_consumer_options){.queue = queue.text, .on_delivery = take});
    }
    while (going(scene)) {
        for (size_t i = 0; i < 10; i++) {
            struct name queue =
                numbered("queue.", own_queues ? scene->sent * 7919 % scene->count : 0, "");
            scene->message.routing_key = queue.text;
            send_some(scene, 1);
            dispatch_all(scene);
        }
    }
}

static void trickle(struct scene *scene)
{
    trickle_among(scene, false);
}

static void idle(struct scene *scene)
{
    trickle_among(scene, true);
}

/* Returns the tag of the delivery, which stays unsettled. */
static uint64_t send_and_hold(struct scene *scene, warren_consumer *consumer)
{
    send_some(scene, 1);
    warren_delivery *delivery = next(consumer);
    uint64_t tag = warren_delivery_tag(delivery);
    count_delivery(scene, delivery);
    warren_delivery_release(delivery);
    return tag;
}

/* With `count` outstanding, each ack is of one picked at random, and goes by tag. */
static void scattered_acks(struct scene *scene)
{
    warren_consumer *consumer = consume_work(scene);
    uint64_t *tags = must_allocate(scene->count, sizeof *tags);
    for (size_t i = 0; i < scene->count; i++) {
        tags[i] = send_and_hold(scene, consumer);
    }
    for (uint64_t random = 1; going(scene);) {
        for (size_t i = 0; i < BURST; i++) {
            random = random * UINT64_C(6364136223846793005) + 1;
            uint64_t *tag = &tags[(size_t)(random >> 33) % scene->count];
            MUST(warren_channel_settle(scene->channel, *tag, WARREN_ACK));
            *tag = send_and_hold(scene, consumer);
        }
    }
    free(tags);
}

/* `count` consumers of one channel take four messages each, in turn, and time out. */
static void timeouts(struct scene *scene)
{
    warren_consumer **consumers = must_allocate(scene->count, sizeof(warren_consumer *));
    declare(scene, (warren_queue_options){.name = "work", .ack_timeout_ms = 60000});
    warren_consumer *heir = consume(scene, (warren_consumer_options){0});
    while (going(scene)) {
        for (size_t i = 0; i < scene->count; i++) {
            consumers[i] = consume(scene, (warren_consumer_options){0});
        }
        send_some(scene, 4 * scene->count);
        for (size_t i = 0; i < 4 * scene->count; i++) {
            warren_delivery_release(next(consumers[i % scene->count]));
        }
        skip_ms(scene, 120000);
        for (size_t i = 0; i < scene->count; i++) {
            warren_consumer_close(consumers[i]);
        }
        take_all(scene, heir);
    }
    free(consumers);
}

/* `count` consumers of one channel have four messages each set aside, in turn, and close. */
static void closing(struct scene *scene)
{
    warren_consumer **consumers = must_allocate(scene->count, sizeof(warren_consumer *));
    warren_consumer *heir = consume_work(scene);
    while (going(scene)) {
        for (size_t i = 0; i < scene->count; i++) {
            consumers[i] = consume(
                scene, (warren_consumer_options){.push = true, .prefetch = 4, .on_delivery = take});
        }
        send_some(scene, 4 * scene->count);
        for (size_t i = 0; i < scene->count; i++) {
            warren_consumer_close(consumers[i]);
        }
        take_all(scene, heir);
    }
    free(consumers);
}

/* Direct reply-to, with `count` requests in flight. The figure counts replies. */
static void replies(struct scene *scene)
{
    warren_consumer *server = consume_work(scene);
    warren_consumer *client =
        consume(scene, (warren_consumer_options){.queue = WARREN_REPLY_TO, .auto_ack = true});
    scene->message.properties = &(warren_properties){.reply_to = warren_text(WARREN_REPLY_TO),
                                                     .correlation_id = warren_text("request")};
    while (going(scene)) {
        send_some(scene, scene->count);
        for (size_t i = 0; i < scene->count; i++) {
            warren_delivery *request = next(server);
            MUST(warren_reply(scene->channel, request, warren_delivery_body(request)));
            MUST(warren_delivery_ack(request));
        }
        for (size_t i = 0; i < scene->count; i++) {
            warren_delivery *reply = next(client);
            count_delivery(scene, reply);
            warren_delivery_release(reply);
        }
    }
}

const struct feature consumer_features[] = {{"prefetch", prefetch, BROKER_DEFAULT},
                                            {"get", get, BROKER_DEFAULT},
                                            {"batches", batches, BROKER_DEFAULT},
                                            {"descriptor", descriptor, BROKER_DEFAULT},
                                            {"callbacks", callbacks, BROKER_DEFAULT},
                                            {"trickle", trickle, BROKER_DEFAULT},
                                            {"idle", idle, BROKER_DEFAULT},
                                            {"scattered-acks", scattered_acks, BROKER_DEFAULT},
                                            {"timeouts", timeouts, BROKER_WITH_SKIPPING_CLOCK},
                                            {"closing", closing, BROKER_DEFAULT},
                                            {"replies", replies, BROKER_DEFAULT},
                                            {0}};
