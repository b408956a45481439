/*
 * Publish and subscribe between threads. Two stations publish readings to a topic exchange, and
 * three subscribers each get a copy of those that match their pattern.
 */
#include "example.h"

enum {
    STATIONS = 2,
    SUBSCRIBERS = 3,
    READINGS = 100000 /* From each station. */
};

struct station {
    const char *name;
    warren_channel *channel;
    pthread_t thread;
};

struct subscriber {
    const char *pattern;
    warren_channel *channel;
    warren_consumer *consumer;
    pthread_t thread;
    int received;
};

static void *publish_readings(void *argument)
{
    const struct station *station = argument;
    for (int reading = 0; reading < READINGS; reading++) {
        char key[64];
        snprintf(key, sizeof key, "weather.%s.%s", station->name, reading % 10 ? "wind" : "rain");
        warren_message message = {.exchange = "amq.topic",
                                  .routing_key = key,
                                  .body = {&reading, sizeof reading},
                                  .allow_unroutable = true}; /* Even if nobody subscribes. */
        check(station->channel, warren_publish(station->channel, &message));
    }
    return NULL;
}

/* Counts readings until the empty message that marks their end. */
static void *count_readings(void *argument)
{
    struct subscriber *subscriber = argument;
    for (bool more = true; more; subscriber->received += more) {
        warren_delivery *delivery;
        check(subscriber->channel,
              warren_consumer_next(subscriber->consumer, WARREN_FOREVER, &delivery));
        more = warren_delivery_body(delivery).size > 0;
        check(NULL, warren_delivery_ack(delivery));
    }
    return NULL;
}

/* Gives the subscriber a queue of its own, which the broker names. */
static void subscribe(warren_broker *broker, struct subscriber *subscriber)
{
    check(NULL, warren_channel_open(broker, NULL, &subscriber->channel));
    warren_channel *channel = subscriber->channel;
    warren_queue_info queue;
    check(channel,
          warren_queue_declare(channel, &(warren_queue_options){.exclusive = true}, &queue));

    warren_binding readings = {
        .exchange = "amq.topic", .key = subscriber->pattern, .destination = queue.name};
    warren_binding end = {.exchange = "amq.fanout", .destination = queue.name};
    check(channel, warren_queue_bind(channel, &readings));
    check(channel, warren_queue_bind(channel, &end));
    check(channel, warren_consumer_open(channel, &(warren_consumer_options){.queue = queue.name},
                                        &subscriber->consumer));
}

int main(void)
{
    struct station stations[STATIONS] = {{.name = "north"}, {.name = "south"}};
    struct subscriber subscribers[SUBSCRIBERS] = {
        {.pattern = "weather.#"}, {.pattern = "weather.north.*"}, {.pattern = "*.*.rain"}};
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    /* Subscribers first: a message goes only to the queues that are bound when it is published. */
    for (int i = 0; i < SUBSCRIBERS; i++) {
        subscribe(broker, &subscribers[i]);
        start_thread(&subscribers[i].thread, count_readings, &subscribers[i]);
    }
    for (int i = 0; i < STATIONS; i++) {
        check(NULL, warren_channel_open(broker, NULL, &stations[i].channel));
        start_thread(&stations[i].thread, publish_readings, &stations[i]);
    }
    for (int i = 0; i < STATIONS; i++) {
        pthread_join(stations[i].thread, NULL);
        printf("%s published %d readings\n", stations[i].name, READINGS);
    }
    check(channel, warren_publish(channel, &(warren_message){.exchange = "amq.fanout"}));
    for (int i = 0; i < SUBSCRIBERS; i++) {
        pthread_join(subscribers[i].thread, NULL);
        printf("%-15s received %d\n", subscribers[i].pattern, subscribers[i].received);
    }
    warren_broker_close(broker);
}
