/* warren's side of the rows between threads: default settings, and an ack for every message. */
#include <stdio.h>
#include <stdlib.h>

#include <warren/warren.h>

#include "support/traffic.h"

struct rig {
    struct workload workload;
    warren_broker *broker;
    warren_channel **channels;   /* For each consuming thread. */
    warren_consumer **consumers; /* For each receiver. */
};

struct name {
    char text[32];
};

/* The queue, and routing key, for a publisher or a receiver. */
static struct name queue_name(const struct workload *workload, size_t index)
{
    struct name name;
    bool several = workload->shape == SHAPE_PAIRS || workload->shape == SHAPE_FANOUT;
    snprintf(name.text, sizeof name.text, "work.%zu", several ? index : 0);
    return name;
}

static const char *exchange_name(enum shape shape)
{
    return shape == SHAPE_TOPIC ? "amq.topic" : shape == SHAPE_FANOUT ? "amq.fanout" : "amq.direct";
}

static void declare_queue(warren_channel *channel, enum shape shape, const char *name)
{
    warren_queue_options options = {.name = name,
                                    .message_ttl_ms = shape == SHAPE_TTL         ? 60000
                                                      : shape == SHAPE_SHORT_TTL ? 5000
                                                                                 : 0,
                                    .max_priority = shape == SHAPE_PRIORITY ? 10 : 0,
                                    .max_length = shape == SHAPE_LIMIT ? 2 * MOST_IN_FLIGHT : 0};
    MUST(warren_queue_declare(channel, &options, NULL));

    warren_binding binding = {.exchange = exchange_name(shape), .key = name, .destination = name};
    if (shape != SHAPE_TOPIC) {
        MUST(warren_queue_bind(channel, &binding));
        return;
    }
    char pattern[TOPIC_PREFIX_SIZE + 2] = {0};
    binding.key = pattern;
    for (uint32_t i = 0; i < TOPIC_BINDINGS; i++) {
        topic_prefix(pattern, i);
        pattern[TOPIC_PREFIX_SIZE] = i % 2 ? '*' : '#';
        MUST(warren_queue_bind(channel, &binding));
    }
}

static void *open_rig(const struct workload *workload)
{
    struct rig *rig = must_allocate(1, sizeof *rig);
    size_t receivers = workload->threads * workload->copies;
    rig->workload = *workload;
    rig->channels = must_allocate(workload->threads, sizeof *rig->channels);
    rig->consumers = must_allocate(receivers, sizeof *rig->consumers);
    MUST(warren_broker_open(NULL, &rig->broker));
    for (size_t i = 0; i < workload->threads; i++) {
        MUST(warren_channel_open(rig->broker, NULL, &rig->channels[i]));
    }
    for (size_t i = 0; i < receivers; i++) {
        warren_channel *channel = rig->channels[i / workload->copies];
        struct name queue = queue_name(workload, i);
        declare_queue(channel, workload->shape, queue.text);
        MUST(warren_consumer_open(channel, &(warren_consumer_options){.queue = queue.text},
                                  &rig->consumers[i]));
    }
    return rig;
}

static void request(warren_channel *channel, const warren_message *message)
{
    warren_delivery *reply;
    MUST(warren_request(channel, message, WARREN_FOREVER, &reply));
    warren_bytes body = warren_delivery_body(reply);
    if (body.size != message->body.size || memcmp(body.data, message->body.data, body.size) != 0) {
        give_up("a reply does not match its request");
    }
    warren_delivery_release(reply);
}

static void publish(void *context, struct sender *sender)
{
    const struct rig *rig = context;
    enum shape shape = rig->workload.shape;
    warren_channel *channel;
    MUST(warren_channel_open(rig->broker, NULL, &channel));

    void *payload = must_allocate(1, rig->workload.size);
    struct name key =
        shape == SHAPE_TOPIC ? (struct name){{0}} : queue_name(&rig->workload, sender->index);
    bool has_priorities = rig->workload.levels > 1;
    warren_properties properties = {0};
    warren_message message = {.exchange = exchange_name(shape),
                              .routing_key = key.text,
                              .body = {payload, rig->workload.size},
                              .properties = has_priorities ? &properties : NULL};
    while (sender_next(sender, payload)) {
        if (shape == SHAPE_TOPIC) {
            topic_key(key.text, sender->sent);
        } else if (has_priorities) {
            properties.priority = (uint8_t)(sender->sent % PRIORITY_LEVELS);
        } else if (shape == SHAPE_REQUEST) {
            request(channel, &message);
            continue;
        }
        MUST(warren_publish(channel, &message));
    }
    free(payload);
}

static void consume(void *context, size_t index, const struct receiver *receivers)
{
    const struct rig *rig = context;
    size_t copies = rig->workload.copies;
    bool replies = rig->workload.shape == SHAPE_REQUEST;
    warren_consumer **consumers = rig->consumers + index * copies;
    for (size_t turn = 0;; turn = turn + 1 == copies ? 0 : turn + 1) {
        warren_delivery *delivery;
        warren_status status = warren_consumer_next(consumers[turn], WARREN_FOREVER, &delivery);
        if (status == WARREN_ERR_CLOSED) {
            return;
        }
        must_succeed(status, "warren_consumer_next");
        warren_bytes body = warren_delivery_body(delivery);
        receiver_take(&receivers[turn], body.data, body.size);
        if (replies) {
            MUST(warren_reply(rig->channels[index], delivery, body));
        }
        MUST(warren_delivery_ack(delivery));
    }
}

static void interrupt(void *context)
{
    const struct rig *rig = context;
    warren_broker_shutdown(rig->broker);
}

static void close_rig(void *context)
{
    struct rig *rig = context;
    warren_broker_close(rig->broker);
    free(rig->channels);
    free(rig->consumers);
    free(rig);
}

int main(int argc, char **argv)
{
    return traffic_main(argc, argv,
                        &(struct side){open_rig, publish, consume, interrupt, close_rig});
}
