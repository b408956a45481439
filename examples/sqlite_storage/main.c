/* A broker whose storage is a SQLite database. Each run takes the note that the last one left. */
#include "../example.h"
#include "sqlite_storage.h"

int main(int count, char **arguments)
{
    if (count != 3) {
        fprintf(stderr, "usage: %s DATABASE NOTE\n", arguments[0]);
        return EXIT_FAILURE;
    }
    warren_storage storage;
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, sqlite_storage_open(arguments[1], &storage));
    check(NULL, warren_broker_open(&(warren_broker_options){.storage = &storage}, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel, warren_queue_declare(
                       channel, &(warren_queue_options){.name = "notes", .durable = true}, NULL));

    print_queue(channel, "notes");
    warren_message note = {.routing_key = "notes",
                           .body = warren_text(arguments[2]),
                           .properties = &(warren_properties){.delivery_mode = WARREN_PERSISTENT}};
    check(channel, warren_publish(channel, &note));
    warren_broker_close(broker);
    return EXIT_SUCCESS;
}
