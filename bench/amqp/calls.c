/* Measures requests that wait for their answers. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "trial.h"

#define REPLY_QUEUE "amq.rabbitmq.reply-to"

enum {
    CALL_BYTES = 1024,
    HAS_REPLY_TO = 0x200,
    CONSUME_NO_ACK = 2,
    QUEUE_DURABLE = 2,
    QUEUE_EXCLUSIVE = 4
};

static uint8_t *store_numbered(uint8_t *at, const char *key, const char *reply_to, uint64_t number)
{
    uint8_t properties[CALL_BYTES];
    uint8_t *end =
        reply_to ? store_fields(properties, "2s", HAS_REPLY_TO, reply_to) : store(properties, 0, 2);
    return frame_content(frame_method(at, BASIC_PUBLISH, "2ss1", 0, "", key, 0),
                         (warren_bytes){properties, (size_t)(end - properties)},
                         (warren_bytes){&number, sizeof number});
}

/* Takes a delivery that must have this number, and returns where its reply should go. */
static struct name take_numbered(struct client *client, uint64_t number)
{
    struct frame frame = client_await(client, FRAME_METHOD);
    if (!frame_is(frame, BASIC_DELIVER)) {
        client_fail_on(frame);
    }
    struct name reply_to = {""};
    const uint8_t *properties = client_await(client, FRAME_HEADER).payload + 12;
    if (properties[0] << 8 == HAS_REPLY_TO) {
        memcpy(reply_to.text, properties + 3, properties[2]);
    }
    if (memcmp(client_await(client, FRAME_BODY).payload, &number, sizeof number) != 0) {
        give_up("a request or a reply is missing");
    }
    return reply_to;
}

/* Direct reply-to, `in_flight` requests at a time. */
void measure_replies(const struct settings *settings)
{
    const unsigned window = settings->workload.in_flight;
    struct name queue = indexed_name("calls.", (unsigned)getpid(), "");
    struct client caller;
    struct client server;
    client_open(&caller, settings->port);
    client_open(&server, settings->port);
    client_call(&server, QUEUE_DECLARE, "2s14", 0, queue.text, QUEUE_EXCLUSIVE, 0);
    client_call(&server, BASIC_CONSUME, "2ss14", 0, queue.text, "", CONSUME_NO_ACK, 0);
    client_call(&caller, BASIC_CONSUME, "2ss14", 0, REPLY_QUEUE, "", CONSUME_NO_ACK, 0);
    uint8_t *batch = must_allocate(window, CALL_BYTES);
    struct stopwatch watch = {0};
    uint64_t first = 0;
    stopwatch_start(&watch, settings);
    for (double until = now_s() + settings->seconds; now_s() < until; first += window) {
        uint8_t *end = batch;
        for (unsigned i = 0; i < window; i++) {
            end = store_numbered(end, queue.text, REPLY_QUEUE, first + i);
        }
        socket_write_all(caller.socket, batch, (size_t)(end - batch));
        end = batch;
        for (unsigned i = 0; i < window; i++) {
            end = store_numbered(end, take_numbered(&server, first + i).text, NULL, first + i);
        }
        socket_write_all(server.socket, batch, (size_t)(end - batch));
        for (unsigned i = 0; i < window; i++) {
            take_numbered(&caller, first + i);
        }
    }
    stopwatch_stop(&watch, settings, first);
    stopwatch_print(&watch);
    client_close(&caller);
    client_close(&server);
    free(batch);
}

/* Declares a queue, binds it, publishes to it, and deletes it with that message in it. */
void measure_queue_churn(const struct settings *settings)
{
    struct client client;
    client_open(&client, settings->port);
    struct stopwatch watch = {0};
    unsigned count = 0;
    stopwatch_start(&watch, settings);
    for (double until = now_s() + settings->seconds; now_s() < until; count++) {
        struct name queue = indexed_name("churn.", count, "");
        client_call(&client, QUEUE_DECLARE, "2s14", 0, queue.text,
                    settings->workload.persistent ? QUEUE_DURABLE : 0, 0);
        client_call(&client, QUEUE_BIND, "2sss14", 0, queue.text, "amq.direct", queue.text, 0, 0);
        uint8_t frames[CALL_BYTES];
        uint8_t *end = store_numbered(frames, queue.text, NULL, count);
        socket_write_all(client.socket, frames, (size_t)(end - frames));
        if (read32(client_call(&client, QUEUE_DELETE, "2s1", 0, queue.text, 0)) != 1) {
            give_up("a new queue missed its message");
        }
    }
    stopwatch_stop(&watch, settings, count);
    stopwatch_print(&watch);
    client_close(&client);
}

/* Logs in, opens a channel, and leaves. */
void measure_connection_churn(const struct settings *settings)
{
    struct stopwatch watch = {0};
    uint64_t count = 0;
    stopwatch_start(&watch, settings);
    for (double until = now_s() + settings->seconds; now_s() < until; count++) {
        struct client client;
        client_open(&client, settings->port);
        client_close(&client);
    }
    stopwatch_stop(&watch, settings, count);
    stopwatch_print(&watch);
}

void shake_hands(const struct settings *settings)
{
    struct client client;
    client_open(&client, settings->port);
    printf("{\"at\": %.6f}\n", now_s());
    client_close(&client);
}

static double resident_bytes(pid_t pid)
{
    char text[128];
    (void)snprintf(text, sizeof text, "/proc/%d/statm", (int)pid);
    FILE *file = fopen(text, "r");
    if (!file || !fgets(text, sizeof text, file)) {
        give_up("cannot read the size of process %d", (int)pid);
    }
    (void)fclose(file);
    return strtod(text + strcspn(text, " "), NULL) * (double)sysconf(_SC_PAGESIZE);
}

/* The sockets stay open until the program ends. */
void hold_connections(const struct settings *settings)
{
    shake_hands(settings); /* What the first connection alone costs is left out. */
    double before = resident_bytes(settings->pid);
    for (uint64_t i = 0; i < settings->count; i++) {
        struct client client;
        client_open(&client, settings->port);
        client_detach(&client);
    }
    printf("{\"resident\": %.0f}\n",
           (resident_bytes(settings->pid) - before) / (double)settings->count);
}
