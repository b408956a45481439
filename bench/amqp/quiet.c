#include "quiet.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "topology.h"

enum {
    /* They take turns, so that one shares an event loop with the heavy client. */
    CONNECTIONS = 4,
    PAUSE_NS = 1000000,
    AFTERWARDS_NS = 200000000,
    QUEUE_EXCLUSIVE = 4,
    CONSUME_NO_ACK = 2
};

struct quiet {
    struct client clients[CONNECTIONS];
    struct name queues[CONNECTIONS];
    pthread_t thread;
    atomic_bool finished;
    uint64_t rounds;
    uint64_t worst_ns;
};

static void go_round(struct client *client, const char *queue, uint64_t number)
{
    uint8_t frames[512];
    uint8_t *end = frame_method(frames, BASIC_PUBLISH, "2ss1", 0, "", queue, 0);
    end = frame_content(end, (warren_bytes){"\0\0", 2}, (warren_bytes){&number, sizeof number});
    socket_write_all(client->socket, frames, (size_t)(end - frames));
    struct frame frame = client_await(client, FRAME_METHOD);
    if (!frame_is(frame, BASIC_DELIVER)) {
        client_fail_on(frame);
    }
    client_await(client, FRAME_HEADER);
    frame = client_await(client, FRAME_BODY);
    if (frame.size != sizeof number || memcmp(frame.payload, &number, sizeof number) != 0) {
        give_up("the quiet client got a message other than the one that it sent");
    }
}

static void *keep_going_round(void *context)
{
    struct quiet *quiet = context;
    for (; !quiet->finished; quiet->rounds++) {
        size_t turn = quiet->rounds % CONNECTIONS;
        uint64_t start_ns = now_ns();
        go_round(&quiet->clients[turn], quiet->queues[turn].text, quiet->rounds);
        uint64_t took_ns = now_ns() - start_ns;
        quiet->worst_ns = MAX(quiet->worst_ns, took_ns);
        sleep_ns(PAUSE_NS);
    }
    return NULL;
}

struct quiet *quiet_start(int port)
{
    struct quiet *quiet = must_allocate(1, sizeof *quiet);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        struct client *client = &quiet->clients[i];
        client_open(client, port);
        const uint8_t *name = client_call(client, QUEUE_DECLARE, "2s14", 0, "", QUEUE_EXCLUSIVE, 0);
        memcpy(quiet->queues[i].text, name + 1, name[0]);
        client_call(client, BASIC_CONSUME, "2ss14", 0, quiet->queues[i].text, "", CONSUME_NO_ACK,
                    0);
    }
    if (pthread_create(&quiet->thread, NULL, keep_going_round, quiet) != 0) {
        give_up("cannot start the quiet client's thread");
    }
    return quiet;
}

void quiet_finish(struct quiet *quiet)
{
    sleep_ns(AFTERWARDS_NS);
    quiet->finished = true;
    pthread_join(quiet->thread, NULL);
    for (size_t i = 0; i < CONNECTIONS; i++) {
        client_close(&quiet->clients[i]);
    }
    printf("{\"worst\": %.6f, \"rounds\": %.0f}\n", (double)quiet->worst_ns / 1e9,
           (double)quiet->rounds);
    free(quiet);
}
