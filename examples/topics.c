/* A topic exchange matches the words between dots: `*` stands for one, `#` for any number. */
#include "example.h"

static void subscribe(warren_channel *channel, const char *queue, const char *pattern)
{
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = queue}, NULL));
    warren_binding binding = {.exchange = "amq.topic", .key = pattern, .destination = queue};
    check(channel, warren_queue_bind(channel, &binding));
}

static void announce(warren_channel *channel, const char *key)
{
    warren_message message = {
        .exchange = "amq.topic", .routing_key = key, .body = warren_text(key)};
    check(channel, warren_publish(channel, &message));
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    subscribe(channel, "billing", "order.*.paid");
    subscribe(channel, "europe", "*.eu.#");
    subscribe(channel, "europe", "order.eu.*"); /* Two matches still make one copy. */

    announce(channel, "order.eu.paid");
    announce(channel, "order.us.paid");
    announce(channel, "stock.eu.paris.low");

    print_queue(channel, "billing");
    print_queue(channel, "europe");
    warren_broker_close(broker);
}
