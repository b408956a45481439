/* Answers requests from remote AMQP clients on the host's own thread, until one says "quit". */
#include <string.h>

#include <warren/admin.h>
#include <warren/amqp.h>

#include "example.h"

int main(int argc, char **argv)
{
    warren_broker *broker;
    warren_channel *channel;
    warren_consumer *consumer;
    warren_listener *listener;
    warren_user guest = {.name = "guest", .password = "guest"}; /* From this machine only. */
    warren_permission rights = {"guest", "/", .configure = ".*", .write = ".*", .read = ".*"};
    warren_amqp_options amqp = {.listener.address = argc > 1 ? argv[1] : "127.0.0.1:5672"};
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel, warren_user_set(channel, &guest));
    check(channel, warren_permission_set(channel, &rights));
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = "echo"}, NULL));
    check(channel,
          warren_consumer_open(channel, &(warren_consumer_options){.queue = "echo"}, &consumer));
    check(NULL, warren_amqp_listen(broker, &amqp, &listener));
    fprintf(stderr, "Echoing the queue 'echo' on %s\n", warren_listener_address(listener));

    for (bool quit = false; !quit;) {
        warren_delivery *request;
        check(channel, warren_consumer_next(consumer, WARREN_FOREVER, &request));
        warren_bytes body = warren_delivery_body(request);
        quit = body.size == 4 && memcmp(body.data, "quit", 4) == 0;
        if (!quit && warren_reply(channel, request, body) != WARREN_OK) {
            fprintf(stderr, "No reply went out: %s\n", warren_channel_error(channel));
        }
        check(NULL, warren_delivery_ack(request));
    }
    warren_broker_close(broker); /* Closes the listener too. */
}
