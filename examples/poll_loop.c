/*
 * A host with its own event loop. warren adds one descriptor and one timeout to its poll, starts
 * no thread, and runs callbacks only when the host says so.
 */
#include <errno.h>
#include <poll.h>

#include "example.h"

static void on_reminder(void *context, warren_delivery *delivery)
{
    int *awaited = context;
    printf("%.*s\n", WARREN_PRINT(warren_delivery_body(delivery)));
    check(NULL, warren_delivery_ack(delivery));
    --*awaited;
}

static void remind(warren_channel *channel, uint64_t delay_ms, const char *text)
{
    warren_message message = {
        .routing_key = "reminders", .body = warren_text(text), .delay_ms = delay_ms};
    check(channel, warren_publish(channel, &message));
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(&(warren_broker_options){.manual_timers = true}, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel,
          warren_queue_declare(channel, &(warren_queue_options){.name = "reminders"}, NULL));

    int awaited = 3;
    warren_consumer *consumer;
    warren_consumer_options options = {
        .queue = "reminders", .on_delivery = on_reminder, .context = &awaited};
    check(channel, warren_consumer_open(channel, &options, &consumer));
    remind(channel, 0, "Boil the kettle");
    remind(channel, 20, "Pour the water");
    remind(channel, 40, "Drink the tea");

    /* The host's sockets would go in the same array. */
    struct pollfd watched[] = {{.events = POLLIN}};
    check(channel, warren_channel_descriptor(channel, &watched[0].fd));
    while (awaited > 0) {
        if (poll(watched, 1, warren_broker_run_timers(broker)) < 0 && errno != EINTR) {
            perror("poll");
            return EXIT_FAILURE;
        }
        check(channel, warren_channel_dispatch(channel, 0, NULL));
    }
    warren_broker_close(broker);
}
