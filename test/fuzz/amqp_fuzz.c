/*
 * An AMQP connection. The first byte says what the rest is: '<', all that the client sends; '>',
 * what it sends after opening channel 1; or else frames for that point, each a type, a channel and
 * a payload, with '|' between them, so that a mutation need not mend a frame's size.
 */
#include <warren/amqp.h>

#include "fuzz/fuzz.h"

static void send_frames(struct stage *stage, warren_bytes rest)
{
    while (rest.size > 0) {
        warren_bytes frame = warren__http_cut(&rest, '|');
        const uint8_t *bytes = frame.data;
        if (frame.size >= 2) {
            uint8_t head[7] = {bytes[0], 0, bytes[1]};
            warren__store32(head + 3, (uint32_t)frame.size - 2);
            stage_send(stage, (warren_bytes){head, sizeof head});
            stage_send(stage, (warren_bytes){bytes + 2, frame.size - 2});
            stage_send(stage, LITERAL("\xce"));
        }
    }
}

static void shake_hands(struct stage *stage)
{
    stage_send(stage, LITERAL("AMQP\0\0\11\1"));
    send_frames(stage, LITERAL("\1\0\0\12\0\13\0\0\0\0\5PLAIN\0\0\0\14\0guest\0guest\5en_US|"
                               "\1\0\0\12\0\37\0\10\0\0\20\0\0\0|" /* connection.tune-ok */
                               "\1\0\0\12\0\50\1/\0\0|"            /* connection.open */
                               "\1\1\0\24\0\12\0"));               /* channel.open */
    require(stage_settle(stage, 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0) {
        return 0;
    }
    struct stage stage = stage_open();
    warren_amqp_options options = {.listener = {.no_socket = true, .loop = stage.loop}};
    warren_listener *listener = NULL;
    require(warren_amqp_listen(stage.broker, &options, &listener) == WARREN_OK);
    stage_connect(&stage, listener);
    if (data[0] != '<') {
        shake_hands(&stage);
    }
    if (data[0] == '<' || data[0] == '>') {
        stage_send(&stage, (warren_bytes){data + 1, size - 1});
    } else {
        send_frames(&stage, (warren_bytes){data + 1, size - 1});
    }
    stage_close(&stage);
    return 0;
}
