/* The least that works: one queue, one message. */
#include "example.h"

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = "hello"}, NULL));

    /* With no exchange named, the routing key is the name of a queue. */
    warren_message message = {.routing_key = "hello", .body = warren_text("Hello, world")};
    check(channel, warren_publish(channel, &message));

    warren_consumer *consumer;
    warren_delivery *delivery;
    check(channel,
          warren_consumer_open(channel, &(warren_consumer_options){.queue = "hello"}, &consumer));
    check(channel, warren_consumer_next(consumer, 1000, &delivery));
    printf("%.*s\n", WARREN_PRINT(warren_delivery_body(delivery)));
    check(NULL, warren_delivery_ack(delivery));

    warren_broker_close(broker);
}
