/* Remote procedure calls: a server thread answers requests, and a client waits for each answer. */
#include "example.h"

static void answer(void *context, warren_delivery *request)
{
    warren_channel *channel = context;
    char greeting[64];
    warren_bytes name = warren_delivery_body(request);
    snprintf(greeting, sizeof greeting, "Hello, %.*s", WARREN_PRINT(name));
    check(channel, warren_reply(channel, request, warren_text(greeting)));
    check(NULL, warren_delivery_ack(request));
}

static void *serve(void *argument)
{
    warren_channel *channel = argument;
    warren_consumer *consumer;
    warren_consumer_options options = {
        .queue = "greeter", .on_delivery = answer, .context = channel};
    warren_status status = warren_consumer_open(channel, &options, &consumer);
    while (status == WARREN_OK) {
        status = warren_channel_dispatch(channel, WARREN_FOREVER, NULL); /* Calls answer. */
    }
    if (status != WARREN_ERR_CLOSED) {
        check(channel, status);
    }
    return NULL;
}

static void call(warren_channel *channel, const char *name)
{
    warren_message request = {.routing_key = "greeter", .body = warren_text(name)};
    warren_delivery *reply;
    check(channel, warren_request(channel, &request, 30000, &reply));
    printf("%.*s\n", WARREN_PRINT(warren_delivery_body(reply)));
    warren_delivery_release(reply);
}

int main(void)
{
    warren_broker *broker;
    warren_channel *client;
    warren_channel *server;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &client));
    check(NULL, warren_channel_open(broker, NULL, &server));
    check(server, warren_queue_declare(server, &(warren_queue_options){.name = "greeter"}, NULL));

    pthread_t thread;
    start_thread(&thread, serve, server);
    call(client, "Hazel");
    call(client, "Clover");

    warren_broker_shutdown(broker); /* Wakes the server with WARREN_ERR_CLOSED. */
    pthread_join(thread, NULL);
    warren_broker_close(broker);
}
