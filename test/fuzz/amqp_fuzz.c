/*
 * An AMQP connection. The first byte says what the rest is: '<', all that the client sends; '>',
 * what it sends after opening channel 1; or else frames for that point, each a type, a channel and
 * a payload, with '|' between them, so that a mutation need not mend a frame's size. A
 * single byte in a frame's place lets a second pass.
 */
#include <warren/amqp.h>

#include "base/os.h"
#include "fuzz/fuzz.h"

static void send_frames(struct stage *stage, warren_bytes rest)
{
    while (rest.size > 0) {
        warren_bytes frame = warren__bytes_cut(&rest, '|');
        if (frame.size == 1) {
            time_pass_until(warren__deadline_after(1000));
            warren_broker_run_timers(stage->broker);
            stage_settle(stage, 0);
        } else {
            send_frame(stage_send, stage, frame);
        }
    }
}

static void shake_hands(struct stage *stage)
{
    stage_send(stage, LITERAL("AMQP\0\0\11\1"));
    send_frames(stage, LITERAL("\1\0\0\12\0\13\0\0\0\0\5PLAIN\0\0\0\14\0guest\0guest\5en_US|"
                               "\1\0\0\12\0\37\0\10\0\0\20\0\0\4|" /* connection.tune-ok */
                               "\1\0\0\12\0\50\1/\0\0|"            /* connection.open */
                               "\1\1\0\24\0\12\0"));               /* channel.open */
    require(stage_settle(stage, 0));
}

/* No input is long enough to bring a message that takes several frames. */
static void offer_large_message(struct stage *stage)
{
    static const char body[20000];
    warren_message message = {.routing_key = "big", .body = {body, sizeof body}};
    require(warren_queue_declare(stage->channel, &(warren_queue_options){.name = "big"}, NULL) ==
            WARREN_OK);
    require(warren_publish(stage->channel, &message) == WARREN_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0) {
        return 0;
    }
    time_begin();
    struct stage stage = stage_open();
    warren_amqp_options options = {.listener = {.no_socket = true, .loop = stage.loop}};
    warren_listener *listener = NULL;
    require(warren_amqp_listen(stage.broker, &options, &listener) == WARREN_OK);
    offer_large_message(&stage);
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
