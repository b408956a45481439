#include <warren/admin.h>

#include "fuzz/fuzz.h"

struct stage stage_open(void)
{
    struct stage stage = {0};
    warren_broker_options options = {
        .ephemeral = true, .manual_timers = true, .host.log = checked_log()};
    warren_user user = {.name = "guest", .password = "guest", .tags = "administrator"};
    warren_permission rights = {"guest", "/", ".*", ".*", ".*"};
    require(warren_broker_open(&options, &stage.broker) == WARREN_OK);
    require(warren_channel_open(stage.broker, NULL, &stage.channel) == WARREN_OK);
    require(warren_user_set(stage.channel, &user) == WARREN_OK);
    require(warren_permission_set(stage.channel, &rights) == WARREN_OK);
    require(warren_queue_declare(stage.channel, &(warren_queue_options){.name = "q"}, NULL) ==
            WARREN_OK);
    require(warren_loop_open(&(warren_loop_options){0}, &stage.loop) == WARREN_OK);
    return stage;
}

void stage_connect(struct stage *stage, warren_listener *listener)
{
    warren_feed_options options = {.peer.loopback = true, .buffer_bytes = 16384};
    warren_feed_close(stage->feed);
    require(warren_feed_open(listener, &options, &stage->feed) == WARREN_OK);
}

void stage_close(struct stage *stage)
{
    warren_broker_run_timers(stage->broker);
    warren_feed_close(stage->feed);
    warren_loop_run(stage->loop, 0, NULL);
    warren_broker_close(stage->broker);
    warren_loop_close(stage->loop);
}

bool stage_settle(struct stage *stage, int timeout_ms)
{
    bool worked;
    warren_status read;
    do {
        char answer[16384];
        size_t size = 0;
        warren_loop_run(stage->loop, timeout_ms, &worked);
        read = warren_feed_read(stage->feed, answer, sizeof answer, &size);
        timeout_ms = 0;
    } while (worked || read == WARREN_OK);
    return read != WARREN_ERR_CLOSED;
}

void stage_send(void *stage, warren_bytes bytes)
{
    warren_feed *feed = ((struct stage *)stage)->feed;
    size_t size = 0;
    while (bytes.size > 0 && warren_feed_write(feed, bytes, &size) == WARREN_OK) {
        bytes = (warren_bytes){(const char *)bytes.data + size, bytes.size - size};
        stage_settle(stage, 0);
    }
}
