#include "amqp/peer.h"

#include <stdio.h>

/* ---- The rig ------------------------------------------------------------------------------- */

void add_guest(warren_channel *host)
{
    warren_permission rights = {"guest", "/", .configure = ".*", .write = ".*", .read = ".*"};
    assert_ok(warren_user_set(host, &(warren_user){.name = "guest", .password = "guest"}));
    assert_ok(warren_permission_set(host, &rights));
}

struct rig *rig_open(warren_broker_options broker, warren_amqp_options amqp)
{
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    warren__list_init(&rig->peers);
    rig->hooks = (warren_host){.allocator = counting_allocator_hooks(&rig->allocator),
                               .clock = fake_clock_hooks(&rig->clock),
                               .log = log_catcher_hooks(&rig->log)};
    broker.host = rig->hooks;
    broker.manual_timers = true;
    assert_ok(warren_broker_open(&broker, &rig->broker));
    assert_ok(warren_channel_open(rig->broker, NULL, &rig->host));
    add_guest(rig->host);
    assert_ok(warren_queue_declare(rig->host, &(warren_queue_options){.name = "q"}, NULL));
    assert_ok(warren_loop_open(&(warren_loop_options){.host = rig->hooks}, &rig->loop));
    amqp.listener.loop = rig->loop;
    amqp.listener.no_socket = !amqp.listener.address;
    assert_ok(warren_amqp_listen(rig->broker, &amqp, &rig->listener));
    return rig;
}

void rig_close(struct rig *rig)
{
    warren_broker_close(rig->broker);
    warren_loop_close(rig->loop);
    LIST_EACH (link, &rig->peers) {
        struct peer *peer = CONTAINER_OF(link, struct peer, link);
        warren_feed_close(peer->feed);
        free(peer->out.data);
        free(peer->in.data);
        free(peer);
    }
    assert_int_equal(rig->allocator.live_blocks, 0);
    free(rig);
}

int rig_set_up(void **state)
{
    *state = rig_open((warren_broker_options){0}, (warren_amqp_options){0});
    return 0;
}

int rig_tear_down(void **state)
{
    rig_close(*state);
    return 0;
}

void rig_settle(struct rig *rig)
{
    for (unsigned turns = 0; loop_works(rig->loop, 0); turns++) {
        assert_true(turns < 100000); /* Otherwise something spins. */
    }
}

void rig_pass_time(struct rig *rig, uint64_t ms)
{
    for (uint64_t step = 0; ms > 0; ms -= step) {
        step = MIN_OF(ms, 100);
        fake_clock_advance(&rig->clock, step);
        warren_broker_run_timers(rig->broker);
        rig_settle(rig);
    }
}

warren_queue_info rig_queue(struct rig *rig, const char *name)
{
    warren_queue_info info;
    warren_queue_options options = {.name = name, .passive = true};
    assert_ok(warren_queue_declare(rig->host, &options, &info));
    return info;
}

void rig_put(struct rig *rig, const char *queue, warren_bytes body)
{
    assert_ok(warren_publish(rig->host, &(warren_message){.routing_key = queue, .body = body}));
}

/* ---- Scripts ------------------------------------------------------------------------------- */

static uint8_t *script_room(struct script *script, size_t size)
{
    if (script->capacity - script->size <= size) {
        script->capacity = 2 * (script->size + size) + 1;
        uint8_t *data = realloc(script->data, script->capacity);
        assert_non_null(data);
        script->data = data;
    }
    return script->data + script->size;
}

void script_bytes(struct script *script, const void *data, size_t size)
{
    warren__store_bytes(script_room(script, size), (warren_bytes){data, size});
    script->size += size;
}

static void script_fields(struct script *script, const struct amqp_field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t number[8];
        warren__store64(number, fields[i].number);
        script_bytes(script, number + 8 - fields[i].width, fields[i].width);
        script_bytes(script, fields[i].data, fields[i].data ? (size_t)fields[i].number : 0);
    }
}

void script_frame(struct script *script, uint8_t type, uint16_t channel, warren_bytes payload)
{
    script_fields(script,
                  AMQP_FIELDS(amqp_u8(type), amqp_u16(channel), amqp_long(payload), amqp_u8(0xce)));
}

void script_method(struct script *script, uint16_t channel, uint32_t method,
                   const struct amqp_field *fields, size_t count)
{
    struct script payload = {0};
    script_fields(&payload, AMQP_FIELDS(amqp_u32(method)));
    script_fields(&payload, fields, count);
    script_frame(script, AMQP_FRAME_METHOD, channel, (warren_bytes){payload.data, payload.size});
    free(payload.data);
}

void script_header(struct script *script, uint16_t channel, uint64_t size, warren_bytes properties)
{
    script_fields(script, AMQP_FIELDS(amqp_u8(AMQP_FRAME_HEADER), amqp_u16(channel),
                                      amqp_u32(12 + properties.size), amqp_u16(60), amqp_u16(0),
                                      amqp_u64(size)));
    script_bytes(script, properties.data, properties.size);
    script_bytes(script, "\xce", 1);
}

void script_publish(struct script *script, uint16_t channel, const char *queue, warren_bytes body,
                    warren_bytes properties)
{
    script_method(script, channel, AMQP_BASIC_PUBLISH,
                  AMQP_FIELDS(amqp_u16(0), amqp_u8(0), amqp_short(warren_text(queue)), amqp_u8(1)));
    script_header(script, channel, body.size, properties);
    for (size_t at = 0; at < body.size; at += 4088) {
        script_frame(script, AMQP_FRAME_BODY, channel,
                     (warren_bytes){(const char *)body.data + at, MIN_OF(4088, body.size - at)});
    }
}

void script_login(struct script *script, warren_bytes plain_response)
{
    warren_table capabilities =
        WARREN_TABLE(warren_field_bool("authentication_failure_close", true),
                     warren_field_bool("connection.blocked", true),
                     warren_field_bool("consumer_cancel_notify", true));
    uint8_t encoded[200];
    size_t size = 0;
    assert_ok(warren_table_encode(WARREN_TABLE(warren_field_table("capabilities", capabilities)),
                                  encoded, sizeof encoded, &size));
    script_bytes(script, AMQP_PROTOCOL_HEADER, AMQP_PROTOCOL_HEADER_BYTES);
    script_method(script, 0, AMQP_CONNECTION_START_OK,
                  AMQP_FIELDS(amqp_long((warren_bytes){encoded, size}),
                              amqp_short(warren_text("PLAIN")), amqp_long(plain_response),
                              amqp_short(warren_text("en_US"))));
}

void script_handshake(struct script *script, uint32_t frame_max, uint16_t heartbeat_s)
{
    script_login(script, (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"));
    script_tuning(script, frame_max, heartbeat_s);
}

void script_tuning(struct script *script, uint32_t frame_max, uint16_t heartbeat_s)
{
    script_method(script, 0, AMQP_CONNECTION_TUNE_OK,
                  AMQP_FIELDS(amqp_u16(2047), amqp_u32(frame_max), amqp_u16(heartbeat_s)));
    script_method(script, 0, AMQP_CONNECTION_OPEN,
                  AMQP_FIELDS(amqp_short(warren_text("/")), amqp_u16(0)));
    script_method(script, 1, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
}

void script_declare(struct script *script, uint16_t channel, const char *queue, unsigned flags)
{
    script_method(
        script, channel, AMQP_QUEUE_DECLARE,
        AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(queue)), amqp_u8(flags), amqp_u32(0)));
}

void script_consume(struct script *script, uint16_t channel, const char *queue, bool no_ack)
{
    script_method(script, channel, AMQP_BASIC_CONSUME,
                  AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text(queue)), amqp_u8(0),
                              amqp_u8(no_ack ? 2 : 0), amqp_u32(0)));
}

void script_ack(struct script *script, uint16_t channel, uint64_t tag)
{
    script_method(script, channel, AMQP_BASIC_ACK, AMQP_FIELDS(amqp_u64(tag), amqp_u8(0)));
}

void script_close(struct script *script, uint16_t channel)
{
    script_method(script, channel, channel ? AMQP_CHANNEL_CLOSE : AMQP_CONNECTION_CLOSE,
                  AMQP_FIELDS(amqp_u16(200), amqp_u8(0), amqp_u32(0)));
}

/* ---- Peers --------------------------------------------------------------------------------- */

struct peer *peer_attach(struct rig *rig, bool loopback)
{
    struct peer *peer = calloc(1, sizeof *peer);
    assert_non_null(peer);
    peer->rig = rig;
    warren__list_append(&rig->peers, &peer->link);
    warren_feed_options options = {.peer.loopback = loopback, .buffer_bytes = 60000};
    assert_ok(warren_feed_open(rig->listener, &options, &peer->feed));
    return peer;
}

struct peer *peer_open_tuned(struct rig *rig, uint32_t frame_max, uint16_t heartbeat_s)
{
    struct peer *peer = peer_attach(rig, true);
    script_handshake(&peer->out, frame_max, heartbeat_s);
    peer_expect(peer, 0, AMQP_CONNECTION_START);
    peer_expect(peer, 0, AMQP_CONNECTION_TUNE);
    peer_expect(peer, 0, AMQP_CONNECTION_OPEN_OK);
    peer_expect(peer, 1, AMQP_CHANNEL_OPEN_OK);
    return peer;
}

struct peer *peer_open(struct rig *rig)
{
    return peer_open_tuned(rig, 131072, 0);
}

void peer_hang_up(struct peer *peer)
{
    warren_feed_close(peer->feed);
    peer->feed = NULL;
    rig_settle(peer->rig);
}

bool peer_send(struct peer *peer)
{
    struct script *out = &peer->out;
    size_t sent = 0;
    size_t size = 0;
    rig_settle(peer->rig);
    while (sent < out->size &&
           warren_feed_write(peer->feed, (warren_bytes){out->data + sent, out->size - sent},
                             &size) == WARREN_OK) {
        sent += size;
        rig_settle(peer->rig);
    }
    out->size -= sent;
    if (sent) {
        memmove(out->data, out->data + sent, out->size);
    }
    return out->size == 0;
}

bool peer_poll(struct peer *peer, struct amqp_frame *out_frame)
{
    struct script *in = &peer->in;
    script_room(in, 1);
    for (;;) {
        enum amqp_framing framing =
            amqp_frame_read(in->data + peer->in_used, in->size - peer->in_used, 131064, out_frame);
        if (framing == AMQP_FRAMING_WHOLE) {
            peer->in_used += out_frame->size + AMQP_FRAME_OVERHEAD;
            return true;
        }
        assert_int_equal(framing, AMQP_FRAMING_PARTIAL);
        in->size -= peer->in_used;
        memmove(in->data, in->data + peer->in_used, in->size);
        peer->in_used = 0;

        peer_send(peer);
        size_t size = 0;
        warren_status status = warren_feed_read(peer->feed, script_room(in, 60000), 60000, &size);
        in->size += size;
        peer->ended = status == WARREN_ERR_CLOSED;
        if (status != WARREN_OK) {
            return false;
        }
    }
}

static struct amqp_frame peer_await(struct peer *peer)
{
    struct amqp_frame frame;
    while (!peer_poll(peer, &frame)) {
        assert_false(peer->ended);
        assert_true(loop_works(peer->rig->loop, PATIENCE_MS));
    }
    return frame;
}

struct amqp_reader peer_expect(struct peer *peer, uint16_t channel, uint32_t method)
{
    struct amqp_frame frame = peer_await(peer);
    if (amqp_frame_method(&frame) != method) {
        print_error("%s", peer->rig->log.text);
    }
    assert_int_equal(amqp_frame_method(&frame), method);
    assert_int_equal(frame.channel, channel);
    struct amqp_reader fields = amqp_frame_reader(&frame);
    amqp_take32(&fields);
    return fields;
}

warren_properties peer_expect_content(struct peer *peer, warren_bytes body)
{
    static uint8_t encoded[131072];
    struct amqp_frame frame = peer_await(peer);
    assert_int_equal(frame.type, AMQP_FRAME_HEADER);
    assert_int_equal(warren__load64(frame.payload + 4), body.size);
    memcpy(encoded, frame.payload + 12, frame.size - 12);
    warren_properties properties;
    assert_ok(warren_properties_decode((warren_bytes){encoded, frame.size - 12}, &properties));
    for (size_t at = 0; at < body.size; at += frame.size) {
        frame = peer_await(peer);
        assert_int_equal(frame.type, AMQP_FRAME_BODY);
        assert_true(frame.size > 0 && frame.size <= body.size - at);
        assert_true(memcmp(frame.payload, (const char *)body.data + at, frame.size) == 0);
    }
    return properties;
}

uint64_t peer_expect_delivery(struct peer *peer, uint16_t channel, warren_bytes body)
{
    struct amqp_reader fields = peer_expect(peer, channel, AMQP_BASIC_DELIVER);
    amqp_take_short(&fields);
    uint64_t tag = amqp_take64(&fields);
    peer_expect_content(peer, body);
    return tag;
}

void peer_expect_close(struct peer *peer, uint16_t channel, enum amqp_code code, const char *words)
{
    struct amqp_reader fields =
        peer_expect(peer, channel, channel ? AMQP_CHANNEL_CLOSE : AMQP_CONNECTION_CLOSE);
    uint16_t given = amqp_take16(&fields);
    warren_bytes reply = amqp_take_short(&fields);
    char text[256];
    snprintf(text, sizeof text, "%.*s", BYTES_FORMAT(reply));
    assert_contains(text, words);
    assert_int_equal(given, code);
    assert_true(warren__bytes_start_with(reply, warren__amqp_code_name(code)));
}

void peer_expect_silence(struct peer *peer)
{
    struct amqp_frame frame;
    assert_false(peer_poll(peer, &frame));
    assert_false(peer->ended);
}

bool peer_is_dropped(struct peer *peer)
{
    struct amqp_frame frame;
    while (peer_poll(peer, &frame)) {
    }
    return peer->ended;
}

void peer_expect_alive(struct peer *peer, uint16_t channel)
{
    script_method(&peer->out, channel, AMQP_CHANNEL_FLOW, AMQP_FIELDS(amqp_u8(1)));
    peer_expect(peer, channel, AMQP_CHANNEL_FLOW_OK);
}
