/*
 * The management listener. An input that starts with '<' is all that the client sends. Any other is
 * the administrator's requests with '|' between them, each a method and a target, a line feed, and
 * a body.
 */
#include <stdio.h>
#include <warren/http.h>

#include "fuzz/fuzz.h"

enum {
    REQUESTS_MAX = 8
};

static void send_request(struct stage *stage, warren_bytes body)
{
    stage_send(stage, warren__bytes_cut(&body, '\n'));
    char head[200];
    (void)snprintf(head, sizeof head,
                   " HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
                   "Connection: close\r\nContent-Length: %zu\r\n\r\n",
                   body.size);
    stage_send(stage, warren_text(head));
    stage_send(stage, body);

    /* The answer may come from a worker thread. */
    int turns = 0;
    while (turns < 5 && stage_settle(stage, turns ? 10 : 0)) {
        turns++;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stage stage = stage_open();
    warren_http_options options = {.listener = {.no_socket = true, .loop = stage.loop}};
    warren_listener *listener = NULL;
    require(warren_http_listen(stage.broker, &options, &listener) == WARREN_OK);
    if (size > 0 && data[0] == '<') {
        stage_connect(&stage, listener);
        stage_send(&stage, (warren_bytes){data + 1, size - 1});
    } else {
        warren_bytes rest = {data, size};
        for (int sent = 0; sent < REQUESTS_MAX && rest.size > 0; sent++) {
            stage_connect(&stage, listener);
            send_request(&stage, warren__bytes_cut(&rest, '|'));
        }
    }
    stage_close(&stage);
    return 0;
}
