/*
 * A broker with a listener, and clients that feed it frames with no socket. The test's own thread
 * runs the loop whenever a client writes or waits, and time moves only when the test says so.
 */
#ifndef WARREN_TEST_PEER_H
#define WARREN_TEST_PEER_H

#include <warren/admin.h>
#include <warren/amqp.h>

#include "amqp_codec/codec.h"
#include "support/support.h"

enum {
    PATIENCE_MS = 20000
};

struct rig {
    struct counting_allocator allocator;
    struct fake_clock clock;
    struct log_catcher log;
    warren_host hooks;
    warren_broker *broker;
    warren_channel *host; /* The host's own channel. */
    warren_loop *loop;
    warren_listener *listener;
    struct list peers;
};

/* The user "guest", with that password, may do anything. The queue "q" exists. */
struct rig *rig_open(warren_broker_options broker, warren_amqp_options amqp);

/* Closes everything, and checks that no memory is left. */
void rig_close(struct rig *rig);

int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

void add_guest(warren_channel *host);

/* Runs the loop until it has nothing to do. */
void rig_settle(struct rig *rig);

/* Moves the clock in steps of at most 100 ms, settling after each. */
void rig_pass_time(struct rig *rig, uint64_t ms);

warren_queue_info rig_queue(struct rig *rig, const char *name);
void rig_put(struct rig *rig, const char *queue, warren_bytes body);

/* Frames to be sent, built up in any order. */
struct script {
    uint8_t *data;
    size_t size;
    size_t capacity;
};

void script_bytes(struct script *script, const void *data, size_t size);
void script_frame(struct script *script, uint8_t type, uint16_t channel, warren_bytes payload);
void script_method(struct script *script, uint16_t channel, uint32_t method,
                   const struct amqp_field *fields, size_t count);
void script_header(struct script *script, uint16_t channel, uint64_t size, warren_bytes properties);

/* A whole message for a queue, in frames of at most 4 KiB. */
void script_publish(struct script *script, uint16_t channel, const char *queue, warren_bytes body,
                    warren_bytes properties);

/* From the protocol header to channel.open for channel 1. */
void script_handshake(struct script *script, uint32_t frame_max, uint16_t heartbeat_s);

/* Its two halves: up to connection.start-ok, and the rest. */
void script_login(struct script *script, warren_bytes plain_response);
void script_tuning(struct script *script, uint32_t frame_max, uint16_t heartbeat_s);

void script_declare(struct script *script, uint16_t channel, const char *queue, unsigned flags);
void script_consume(struct script *script, uint16_t channel, const char *queue, bool no_ack);
void script_ack(struct script *script, uint16_t channel, uint64_t tag);
void script_close(struct script *script, uint16_t channel);

#define NO_PROPERTIES ((warren_bytes){"\0\0", 2})
#define PERSISTENT ((warren_bytes){"\x10\0\2", 3})

struct peer {
    struct rig *rig;
    warren_feed *feed;
    struct script out; /* What peer_send will write. */
    struct script in;
    size_t in_used;
    bool ended;
    struct list link;
};

/* These last until the rig closes. */
struct peer *peer_attach(struct rig *rig, bool loopback);
struct peer *peer_open(struct rig *rig);
struct peer *peer_open_tuned(struct rig *rig, uint32_t frame_max, uint16_t heartbeat_s);
void peer_hang_up(struct peer *peer);

/* Writes as much of `out` as the listener will take. True if that was all. */
bool peer_send(struct peer *peer);

/* Sends, and takes a frame if one comes before the loop is idle. It lasts until the next. */
bool peer_poll(struct peer *peer, struct amqp_frame *out_frame);

/* Sends, and waits for the next frame, which must be this method. Returns its fields. */
struct amqp_reader peer_expect(struct peer *peer, uint16_t channel, uint32_t method);

/* Takes the content that follows a method, checks its body, and decodes its properties. */
warren_properties peer_expect_content(struct peer *peer, warren_bytes body);

/* Takes a delivery with this body, and returns its tag. */
uint64_t peer_expect_delivery(struct peer *peer, uint16_t channel, warren_bytes body);

/* Takes the close of a channel or, for channel 0, of the connection. */
void peer_expect_close(struct peer *peer, uint16_t channel, enum amqp_code code, const char *words);

void peer_expect_silence(struct peer *peer);

/* Discards frames until the loop is idle, and says whether the listener has hung up. */
bool peer_is_dropped(struct peer *peer);

/* Makes a round trip on a channel. */
void peer_expect_alive(struct peer *peer, uint16_t channel);

#endif
