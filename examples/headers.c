/* A headers exchange ignores the routing key, and matches all or any of a binding's arguments. */
#include "example.h"

static void subscribe(warren_channel *channel, const char *queue, warren_table wanted)
{
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = queue}, NULL));
    warren_binding binding = {.exchange = "amq.headers", .destination = queue, .arguments = wanted};
    check(channel, warren_queue_bind(channel, &binding));
}

static void submit(warren_channel *channel, const char *title, const char *paper, bool colour)
{
    warren_properties properties = {.headers = WARREN_TABLE(warren_field_string("paper", paper),
                                                            warren_field_bool("colour", colour))};
    warren_message message = {
        .exchange = "amq.headers", .body = warren_text(title), .properties = &properties};
    check(channel, warren_publish(channel, &message));
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    subscribe(channel, "office",
              WARREN_TABLE(warren_field_string("x-match", "all"),
                           warren_field_string("paper", "A4"), warren_field_bool("colour", false)));
    subscribe(channel, "print shop",
              WARREN_TABLE(warren_field_string("x-match", "any"),
                           warren_field_string("paper", "A0"), warren_field_bool("colour", true)));

    submit(channel, "minutes", "A4", false);
    submit(channel, "brochure", "A4", true);
    submit(channel, "floor plan", "A0", false);

    print_queue(channel, "office");
    print_queue(channel, "print shop");
    warren_broker_close(broker);
}
