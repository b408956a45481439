/* In a priority queue the most urgent message goes first, and equals keep their order. */
#include "example.h"

static void report(warren_channel *channel, uint8_t priority, const char *problem)
{
    warren_message message = {.routing_key = "tickets",
                              .body = warren_text(problem),
                              .properties = &(warren_properties){.priority = priority}};
    check(channel, warren_publish(channel, &message));
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    warren_queue_options tickets = {.name = "tickets", .max_priority = 9};
    check(channel, warren_queue_declare(channel, &tickets, NULL));

    report(channel, 0, "a typo on the home page");
    report(channel, 5, "search is slow");
    report(channel, 9, "the site is down");
    report(channel, 5, "an invoice is wrong");

    print_queue(channel, "tickets");
    warren_broker_close(broker);
}
