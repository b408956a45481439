/* Well-behaved clients. The conformance corpus covers each method; this, what it cannot see. */
#include "amqp/peer.h"

static void fill(uint8_t *body, size_t size)
{
    struct generator generator = generator_seeded(size);
    generator_fill(&generator, body, size);
}

static void properties_cross_between_c_and_the_wire(void **state)
{
    struct rig *rig = *state;
    warren_properties sent = {.content_type = WARREN_TEXT_INIT("a\0b"),
                              .headers = WARREN_TABLE(warren_field_integer("n", -4)),
                              .present = WARREN_HAS_PRIORITY,
                              .user_id = WARREN_TEXT_INIT("guest")};
    uint8_t encoded[100];
    warren_bytes form = {encoded, 0};
    assert_ok(warren_properties_encode(&sent, encoded, sizeof encoded, &form.size));
    struct peer *peer = peer_open(rig);
    script_publish(&peer->out, 1, "q", warren_text("up"), form);
    peer_expect_alive(peer, 1);
    warren_delivery *delivery = NULL;
    assert_ok(warren_queue_get(rig->host, "q", false, &delivery, NULL));
    assert_text(warren_delivery_body(delivery), "up");
    assert_true(warren__bytes_equal(warren_delivery_content(delivery).encoded_properties, form));
    assert_ok(warren_delivery_ack(delivery));

    script_consume(&peer->out, 1, "q", true);
    peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
    assert_ok(
        warren_publish(rig->host, &(warren_message){.routing_key = "q", .properties = &sent}));
    peer_expect(peer, 1, AMQP_BASIC_DELIVER);
    warren_properties got = peer_expect_content(peer, (warren_bytes){0});
    assert_true(warren__bytes_equal(got.content_type, sent.content_type));
    assert_true(got.present & WARREN_HAS_PRIORITY);
    warren_value value;
    assert_true(warren_table_find(got.headers, "n", &value) && value.integer == -4);
}

static void bodies_of_every_size_survive(void **state)
{
    static const size_t sizes[] = {0, 1, 4087, 4088, 4089, 8191, 8192, 131064, 131065, 1500000};
    static uint8_t body[1500000];
    fill(body, sizeof body);
    for (uint32_t frame_max = 4096; frame_max <= 131072; frame_max *= 32) {
        struct peer *peer = peer_open_tuned(*state, frame_max, 0);
        script_consume(&peer->out, 1, "q", false);
        peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            script_publish(&peer->out, 1, "q", (warren_bytes){body, sizes[i]}, NO_PROPERTIES);
        }
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            script_ack(&peer->out, 1,
                       peer_expect_delivery(peer, 1, (warren_bytes){body, sizes[i]}));
        }
        script_close(&peer->out, 0);
        peer_expect(peer, 0, AMQP_CONNECTION_CLOSE_OK);
        assert_true(peer_is_dropped(peer));
    }
    assert_int_equal(rig_queue(*state, "q").ready, 0);
}

static void input_may_be_cut_anywhere(void **state)
{
    struct script whole = {0};
    script_method(&whole, 2, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    script_method(&whole, 1, AMQP_BASIC_PUBLISH,
                  AMQP_FIELDS(amqp_u16(0), amqp_u8(0), amqp_short(warren_text("q")), amqp_u8(0)));
    script_publish(&whole, 2, "q", warren_text("first"), NO_PROPERTIES);
    script_header(&whole, 1, 6, PERSISTENT);
    script_frame(&whole, AMQP_FRAME_BODY, 1, warren_text("sec"));
    script_frame(&whole, AMQP_FRAME_HEARTBEAT, 0, warren_text(""));
    script_close(&whole, 2);
    script_frame(&whole, AMQP_FRAME_BODY, 1, warren_text("ond"));

    struct peer *peer = peer_open(*state);
    struct peer *reader = peer_open(*state);
    script_consume(&reader->out, 1, "q", true);
    peer_expect(reader, 1, AMQP_BASIC_CONSUME_OK);
    for (size_t step = 1; step <= whole.size; step++) {
        for (size_t at = 0; at < whole.size; at += step) {
            script_bytes(&peer->out, whole.data + at, MIN_OF(step, whole.size - at));
            peer_send(peer);
            /* Another connection uses the loop's buffer in between. */
            script_frame(&reader->out, AMQP_FRAME_HEARTBEAT, 0, (warren_bytes){whole.data, 100});
            peer_send(reader);
        }
        peer_expect(peer, 2, AMQP_CHANNEL_OPEN_OK);
        peer_expect(peer, 2, AMQP_CHANNEL_CLOSE_OK);
        peer_expect_delivery(reader, 1, warren_text("first"));
        peer_expect(reader, 1, AMQP_BASIC_DELIVER);
        assert_int_equal(peer_expect_content(reader, warren_text("second")).delivery_mode, 2);
    }
    free(whole.data);
}

static void heartbeats_follow_the_monotonic_clock(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open_tuned(rig, 4096, 10);
    rig->clock.wall_offset_ms = 86400000;
    rig_pass_time(rig, 4000);
    peer_expect_silence(peer);
    for (int i = 0; i < 10; i++) {
        script_frame(&peer->out, AMQP_FRAME_HEARTBEAT, 0, warren_text(""));
        peer_send(peer);
        rig_pass_time(rig, 10000);
        struct amqp_frame frame;
        assert_true(peer_poll(peer, &frame) && frame.type == AMQP_FRAME_HEARTBEAT);
        assert_false(peer_is_dropped(peer));
    }
    rig->clock.wall_offset_ms = -86400000;
    rig_pass_time(rig, 9000);
    assert_false(peer_is_dropped(peer));
    rig_pass_time(rig, 6000);
    assert_true(peer_is_dropped(peer));
    assert_true(log_catcher_saw(&rig->log, "missed its heartbeats"));
}

static void a_secret_can_be_updated(void **state)
{
    struct peer *peer = peer_open(*state);
    script_method(&peer->out, 0, AMQP_CONNECTION_UPDATE_SECRET,
                  AMQP_FIELDS(amqp_long(warren_text("new")), amqp_short(warren_text("why"))));
    peer_expect(peer, 0, AMQP_CONNECTION_UPDATE_SECRET_OK);
}

static void guest_logs_in_only_from_loopback(void **state)
{
    struct peer *peer = peer_attach(*state, false);
    script_handshake(&peer->out, 4096, 0);
    peer_expect(peer, 0, AMQP_CONNECTION_START);
    peer_expect_close(peer, 0, AMQP_ACCESS_REFUSED, "Login was refused");
    peer_expect_silence(peer);
}

static void deleting_a_user_forces_their_connection_closed(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open(rig);
    rig_put(rig, "q", warren_text("held"));
    script_consume(&peer->out, 1, "q", false);
    peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
    peer_expect_delivery(peer, 1, warren_text("held"));
    assert_ok(warren_user_delete(rig->host, "guest"));
    peer_expect_close(peer, 0, AMQP_CONNECTION_FORCED, "deleted");
    assert_int_equal(rig_queue(rig, "q").ready, 1);
    rig_pass_time(rig, 3000); /* It does not answer. */
    assert_true(peer_is_dropped(peer));
}

static void closing_the_listener_says_goodbye_and_leaves_the_broker(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open(rig);
    script_declare(&peer->out, 1, "mine", 4);
    peer_expect(peer, 1, AMQP_QUEUE_DECLARE_OK);
    warren_listener_close(rig->listener);
    peer_expect_close(peer, 0, AMQP_CONNECTION_FORCED, "shutdown");
    assert_true(peer_is_dropped(peer));
    warren_queue_options mine = {.name = "mine", .passive = true};
    assert_status(warren_queue_declare(rig->host, &mine, NULL), WARREN_ERR_NOT_FOUND);
}

static void shutting_the_broker_down_tells_clients(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open(rig);
    warren_broker_shutdown(rig->broker);
    peer_expect_close(peer, 0, AMQP_CONNECTION_FORCED, "shut");
}

static void a_slow_consumer_loses_its_channel(void **state)
{
    struct rig *rig = *state;
    warren_queue_options options = {.name = "timed", .ack_timeout_ms = 1000};
    assert_ok(warren_queue_declare(rig->host, &options, NULL));
    rig_put(rig, "timed", warren_text("m"));
    struct peer *peer = peer_open(rig);
    script_consume(&peer->out, 1, "timed", false);
    peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
    peer_expect_delivery(peer, 1, warren_text("m"));
    rig_pass_time(rig, 2500);
    peer_expect_close(peer, 1, AMQP_PRECONDITION_FAILED, "timed out");
    assert_int_equal(rig_queue(rig, "timed").ready, 1);
}

static void an_ack_racing_a_close_is_harmless(void **state)
{
    struct peer *peer = peer_open(*state);
    script_ack(&peer->out, 1, 7);
    peer_expect_close(peer, 1, AMQP_PRECONDITION_FAILED, "unknown delivery tag 7");
    script_ack(&peer->out, 1, 8);
    script_method(&peer->out, 1, AMQP_CHANNEL_CLOSE_OK, AMQP_NO_FIELDS);
    script_ack(&peer->out, 1, 9);
    script_method(&peer->out, 1, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    script_close(&peer->out, 1);
    script_ack(&peer->out, 1, 10);
    peer_expect(peer, 1, AMQP_CHANNEL_OPEN_OK);
    peer_expect(peer, 1, AMQP_CHANNEL_CLOSE_OK);
    peer_expect_silence(peer);
}

static void headers_too_large_for_a_consumer_stay_queued(void **state)
{
    struct rig *rig = *state;
    static uint8_t blob[5000];
    warren_properties large = {
        .headers = WARREN_TABLE(warren_field_bytes("h", (warren_bytes){blob, sizeof blob}))};
    assert_ok(
        warren_publish(rig->host, &(warren_message){.routing_key = "q", .properties = &large}));
    for (int no_ack = 0; no_ack < 2; no_ack++) {
        struct peer *peer = peer_open_tuned(rig, 4096, 0);
        script_consume(&peer->out, 1, "q", no_ack);
        peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
        peer_expect_close(peer, 1, AMQP_CONTENT_TOO_LARGE, "frame_max is only 4096");
        assert_int_equal(rig_queue(rig, "q").ready, 1);

        peer = peer_open_tuned(rig, 4096, 0);
        script_method(
            &peer->out, 1, AMQP_BASIC_GET,
            AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text("q")), amqp_u8((unsigned)no_ack)));
        peer_expect_close(peer, 1, AMQP_CONTENT_TOO_LARGE, "frame_max is only 4096");
        assert_int_equal(rig_queue(rig, "q").ready, 1);
    }
}

static void a_no_ack_redelivery_that_just_fits_is_settled(void **state)
{
    struct rig *rig = *state;
    static uint8_t blob[4060];
    warren_properties large = {
        .headers = WARREN_TABLE(warren_field_bytes("h", (warren_bytes){blob, sizeof blob}))};
    assert_ok(
        warren_publish(rig->host, &(warren_message){.routing_key = "q", .properties = &large}));
    warren_delivery *delivery = NULL;
    assert_ok(warren_queue_get(rig->host, "q", false, &delivery, NULL));
    assert_ok(warren_delivery_requeue(delivery));
    struct peer *peer = peer_open_tuned(rig, 4096, 0);
    script_consume(&peer->out, 1, "q", true);
    peer_expect(peer, 1, AMQP_BASIC_CONSUME_OK);
    peer_expect_delivery(peer, 1, warren_text(""));
    assert_int_equal(unacknowledged_in(rig->host, "q"), 0);
    assert_int_equal(rig_queue(rig, "q").ready, 0);
}

static void a_long_reply_text_is_cut_between_characters(void **state)
{
    for (size_t shift = 0; shift < 2; shift++) {
        char name[256] = "x";
        for (size_t at = shift; at + 2 < sizeof name; at += 2) {
            memcpy(name + at, "\xc3\xa9", 2);
        }
        struct peer *peer = peer_open(*state);
        script_declare(&peer->out, 1, name, 1);
        peer_expect_close(peer, 1, AMQP_NOT_FOUND, "\xc3\xa9...");
    }
}

static void line_ends_are_no_part_of_a_name(void **state)
{
    struct peer *peer = peer_open(*state);
    script_declare(&peer->out, 1, "jobs\r\n", 0);
    struct amqp_reader fields = peer_expect(peer, 1, AMQP_QUEUE_DECLARE_OK);
    assert_text(amqp_take_short(&fields), "jobs");
}

static void the_host_chooses_what_is_offered(void **state)
{
    (void)state;
    struct rig *rig = rig_open(
        (warren_broker_options){0},
        (warren_amqp_options){
            .channel_max = 3, .frame_max = 8192, .heartbeat_s = WARREN_ZERO, .product = "mine"});
    struct peer *peer = peer_attach(rig, true);
    script_login(&peer->out, (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"));
    struct amqp_reader fields = peer_expect(peer, 0, AMQP_CONNECTION_START);
    amqp_take16(&fields);
    warren_table properties = amqp_take_table(&fields);
    warren_value value;
    assert_true(warren_table_find(properties, "product", &value));
    assert_text(value.bytes, "mine");
    assert_true(warren_table_find(properties, "platform", &value));
    assert_text(value.bytes, "warren " WARREN_VERSION);
    fields = peer_expect(peer, 0, AMQP_CONNECTION_TUNE);
    assert_int_equal(amqp_take16(&fields), 3);
    assert_int_equal(amqp_take32(&fields), 8192);
    assert_int_equal(amqp_take16(&fields), 0);

    warren_error error;
    warren_amqp_options bad = {.listener.no_socket = true, .frame_max = 100, .error = &error};
    assert_status(warren_amqp_listen(rig->broker, &bad, NULL), WARREN_ERR_INVALID);
    assert_contains(error.text, "frame_max");
    rig_close(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(properties_cross_between_c_and_the_wire),
        RIG_TEST(bodies_of_every_size_survive),
        RIG_TEST(input_may_be_cut_anywhere),
        RIG_TEST(heartbeats_follow_the_monotonic_clock),
        RIG_TEST(a_secret_can_be_updated),
        RIG_TEST(guest_logs_in_only_from_loopback),
        RIG_TEST(deleting_a_user_forces_their_connection_closed),
        RIG_TEST(closing_the_listener_says_goodbye_and_leaves_the_broker),
        RIG_TEST(shutting_the_broker_down_tells_clients),
        RIG_TEST(a_slow_consumer_loses_its_channel),
        RIG_TEST(an_ack_racing_a_close_is_harmless),
        RIG_TEST(headers_too_large_for_a_consumer_stay_queued),
        RIG_TEST(a_no_ack_redelivery_that_just_fits_is_settled),
        RIG_TEST(a_long_reply_text_is_cut_between_characters),
        RIG_TEST(line_ends_are_no_part_of_a_name),
        cmocka_unit_test(the_host_chooses_what_is_offered),
    };
    return cmocka_run_group_tests_name("AMQP protocol", tests, NULL, NULL);
}
