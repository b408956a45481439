/* Malformed input, and a heap that runs out: each costs at most its own connection. */
#include "amqp/peer.h"

#define PUBLISH "\1\0\1\0\0\0\x0a\0\x3c\0\x28\0\0\0\1q\0\xce"
#define HEADER(size) "\2\0\1\0\0\0\x0e\0\x3c\0\0" size "\0\0\xce"

static struct bad_case {
    const char *rule;
    warren_bytes input;
    uint16_t closes; /* A channel, or 0 for the connection. */
    enum amqp_code code;
    const char *words;
} cases[] = {
    {"a frame needs its marker", WARREN_TEXT_INIT("\x08\0\0\0\0\0\0\0"), 0, 501, "marker"},
    {"a huge frame is refused at its head", WARREN_TEXT_INIT("\3\0\1\xff\xff\xff\xff"), 0, 501,
     "frame_too_large"},
    {"a frame has a known type", WARREN_TEXT_INIT("\x09\0\1\0\0\0\0\xce"), 0, 501, "type 9"},
    {"a method frame names a method", WARREN_TEXT_INIT("\1\0\1\0\0\0\2\0\x3c\xce"), 0, 501,
     "type 1"},
    {"heartbeats are for channel 0", WARREN_TEXT_INIT("\x08\0\1\0\0\0\0\xce"), 0, 505, "channel 1"},
    {"content is not", WARREN_TEXT_INIT("\3\0\0\0\0\0\0\xce"), 0, 505, "channel 0"},
    {"content needs a publish", WARREN_TEXT_INIT(HEADER("\0\0\0\0\0\0\0\0")), 0, 505,
     "basic.publish"},
    {"a publish needs a header", WARREN_TEXT_INIT(PUBLISH PUBLISH), 0, 505,
     "expected content header"},
    {"a name stays in its frame", WARREN_TEXT_INIT("\1\0\1\0\0\0\x08\0\x3c\0\x28\0\0\xffx\xce"), 0,
     501, "run past"},
    {"an ack has nine bytes", WARREN_TEXT_INIT("\1\0\1\0\0\0\4\0\x3c\0\x50\xce"), 0, 501,
     "run past"},
    {"a method fills its frame", WARREN_TEXT_INIT("\1\0\1\0\0\0\5\0\x5a\0\x0ax\xce"), 0, 501,
     "fill"},
    {"a header has its flags", WARREN_TEXT_INIT(PUBLISH "\2\0\1\0\0\0\2\0\x3c\xce"), 0, 501,
     "short"},
    {"properties stay in their frame",
     WARREN_TEXT_INIT(PUBLISH "\2\0\1\0\0\0\x0f\0\x3c\0\0\0\0\0\0\0\0\0\0\x80\0\x09\xce"), 0, 501,
     "properties"},
    {"a body is no longer than promised",
     WARREN_TEXT_INIT(PUBLISH HEADER("\0\0\0\0\0\0\0\1") "\3\0\1\0\0\0\2xy\xce"), 0, 505, "longer"},
    {"a huge body is refused at its header", WARREN_TEXT_INIT(PUBLISH HEADER("\0\0\0\0\x08\0\0\1")),
     1, 406, "134217729"},
    {"even one past 32 bits",
     WARREN_TEXT_INIT(PUBLISH HEADER("\0\0\0\1\0\0\0\1") "\3\0\1\0\0\0\1x\xce"), 1, 406,
     "4294967297"},
    {"a table has known types",
     WARREN_TEXT_INIT("\1\0\1\0\0\0\x10\0\x32\0\x0a\0\0\1n\0\0\0\0\3\1kZ\xce"), 0, 501, "table"},
    {"a name holds no zero",
     WARREN_TEXT_INIT("\1\0\1\0\0\0\x0f\0\x32\0\x0a\0\0\3q\0x\0\0\0\0\0\xce"), 1, 406, "zero byte"},
    {"a method exists", WARREN_TEXT_INIT("\1\0\1\0\0\0\4\0\x3c\3\xe7\xce"), 0, 503, "60/999"},
    {"a channel is opened first", WARREN_TEXT_INIT("\1\0\2\0\0\0\4\0\x5a\0\x0a\xce"), 0, 504,
     "open"},
    {"the handshake happens once", WARREN_TEXT_INIT("\1\0\0\0\0\0\4\0\x0a\0\x1f\xce"), 0, 504,
     "method"},
};

static void check_case(void **state)
{
    const struct bad_case *row = *state;
    struct rig *rig = rig_open((warren_broker_options){0}, (warren_amqp_options){0});
    struct peer *bystander = peer_open(rig);
    struct peer *peer = peer_open(rig);
    script_bytes(&peer->out, row->input.data, row->input.size);
    peer_expect_close(peer, row->closes, row->code, row->words);
    script_method(&peer->out, 0, row->closes ? AMQP_CONNECTION_CLOSE : AMQP_CONNECTION_CLOSE_OK,
                  AMQP_NO_FIELDS);
    assert_true(peer_is_dropped(peer));
    peer_expect_alive(bystander, 1);
    assert_int_equal(rig_queue(rig, "q").ready, 0);
    rig_close(rig);
}

static void a_handshake_has_ten_seconds_however_it_trickles(void **state)
{
    struct peer *silent = peer_attach(*state, true);
    struct peer *slow = peer_attach(*state, true);
    script_login(&slow->out, (warren_bytes)WARREN_TEXT_INIT("\0guest\0guest"));
    for (int second = 0; second < 10; second++) {
        script_frame(&slow->out, AMQP_FRAME_HEARTBEAT, 0, warren_text(""));
        assert_false(peer_is_dropped(silent) || peer_is_dropped(slow));
        rig_pass_time(*state, 1000);
    }
    assert_true(peer_is_dropped(silent) && peer_is_dropped(slow));
}

static void a_malformed_login_is_dropped(void **state)
{
    static const warren_bytes responses[] = {WARREN_TEXT_INIT(""), WARREN_TEXT_INIT("guest"),
                                             WARREN_TEXT_INIT("\0guest")};
    for (size_t i = 0; i < COUNT_OF(responses); i++) {
        struct peer *peer = peer_attach(*state, true);
        script_login(&peer->out, responses[i]);
        peer_expect(peer, 0, AMQP_CONNECTION_START);
        assert_true(peer_is_dropped(peer));
    }
}

static struct peer *log_in_with(struct rig *rig, warren_bytes response)
{
    struct peer *peer = peer_attach(rig, true);
    script_login(&peer->out, response);
    script_tuning(&peer->out, 4096, 0);
    peer_expect(peer, 0, AMQP_CONNECTION_START);
    return peer;
}

static void failed_logins_are_logged_and_slowed(void **state)
{
    static const warren_bytes wrong = WARREN_TEXT_INIT("\0guest\0guess");
    static const warren_bytes right = WARREN_TEXT_INIT("\0guest\0guest");
    struct rig *rig = *state;
    struct peer *bystander = peer_open(rig);
    for (int i = 0; i < 5; i++) {
        peer_expect_close(log_in_with(rig, wrong), 0, AMQP_ACCESS_REFUSED, "refused");
    }
    assert_true(log_catcher_saw(&rig->log, "failed for user 'guest'"));
    struct peer *guesser = log_in_with(rig, wrong);
    struct peer *rightful = log_in_with(rig, right);
    peer_expect_silence(guesser);
    peer_expect_silence(rightful);
    peer_expect_alive(bystander, 1);
    rig_pass_time(rig, 100);
    peer_expect_close(guesser, 0, AMQP_ACCESS_REFUSED, "refused");
    peer_expect(rightful, 0, AMQP_CONNECTION_TUNE);
    peer_expect(rightful, 0, AMQP_CONNECTION_OPEN_OK);
    peer_expect(log_in_with(rig, right), 0, AMQP_CONNECTION_TUNE);
}

/* Arguments that are `depth` tables deep, counting themselves. */
static void declare_nested(struct peer *peer, size_t depth)
{
    uint8_t nested[1000];
    size_t size = 6 * (depth - 1);
    for (size_t at = 0; at < size; at += 6) {
        memcpy(nested + at, "\0F", 2);
        warren__store32(nested + at + 2, (uint32_t)(size - at - 6));
    }
    script_method(
        &peer->out, 1, AMQP_QUEUE_DECLARE,
        AMQP_FIELDS(amqp_u16(0), amqp_u8(0), amqp_u8(0), amqp_long((warren_bytes){nested, size})));
}

static void tables_nest_only_so_deep(void **state)
{
    struct peer *peer = peer_open(*state);
    declare_nested(peer, WARREN_TABLE_DEPTH_MAX);
    peer_expect(peer, 1, AMQP_QUEUE_DECLARE_OK);
    declare_nested(peer, WARREN_TABLE_DEPTH_MAX + 1);
    peer_expect_close(peer, 1, AMQP_PRECONDITION_FAILED, "nested");
}

static void memory_is_not_reserved_on_a_promise(void **state)
{
    struct rig *rig = *state;
    struct peer *peer = peer_open(rig);
    peer_expect_alive(peer, 1); /* The loop's own buffer grows once. */
    size_t before = rig->allocator.live_bytes;
    static const char promises[] =
        PUBLISH HEADER("\0\0\0\0\7\0\0\0") "\3\0\1\0\0\0\1x\xce\3\0\1\0\1\xff\0x";
    script_bytes(&peer->out, promises, sizeof promises - 1);
    peer_expect_silence(peer);
    assert_in_range(rig->allocator.live_bytes - before, 0, 100000);
}

/* A little of everything, without waiting for answers. */
static void script_busy_day(struct script *script)
{
    static const uint8_t large[20000];
    script_handshake(script, 4096, 5);
    script_declare(script, 1, "own", 4);
    script_method(script, 1, AMQP_QUEUE_BIND,
                  AMQP_FIELDS(amqp_u16(0), amqp_u8(0), amqp_short(warren_text("amq.topic")),
                              amqp_short(warren_text("a.#")), amqp_u8(0), amqp_u32(0)));
    script_method(script, 1, AMQP_CONFIRM_SELECT, AMQP_FIELDS(amqp_u8(0)));
    script_consume(script, 1, "own", false);
    script_publish(script, 1, "own", warren_text("small"), PERSISTENT);
    script_publish(script, 1, "nowhere", warren_text("returned"), NO_PROPERTIES);
    script_method(script, 1, AMQP_BASIC_QOS, AMQP_FIELDS(amqp_u32(0), amqp_u16(5), amqp_u8(1)));
    script_ack(script, 1, 1);
    script_method(script, 2, AMQP_CHANNEL_OPEN, AMQP_FIELDS(amqp_u8(0)));
    script_method(script, 2, AMQP_TX_SELECT, AMQP_NO_FIELDS);
    script_publish(script, 2, "own", warren_text("committed"), NO_PROPERTIES);
    script_method(script, 2, AMQP_TX_COMMIT, AMQP_NO_FIELDS);
    script_close(script, 2);
    script_publish(script, 1, "own", (warren_bytes){large, sizeof large}, NO_PROPERTIES);
    script_method(script, 1, AMQP_BASIC_RECOVER, AMQP_FIELDS(amqp_u8(1)));
    script_declare(script, 1, "own", 1);
}

/* Writes in pieces, reads whatever comes, and hangs up. Returns how much came. */
static size_t play(struct rig *rig, const struct script *script, size_t step)
{
    static uint8_t answers[1 << 18];
    warren_feed *feed = NULL;
    size_t size = 0;
    if (warren_feed_open(rig->listener, &(warren_feed_options){.peer.loopback = true}, &feed) !=
        WARREN_OK) {
        return 0;
    }
    for (size_t at = 0; at < script->size; at += step) {
        warren_bytes piece = {script->data + at, MIN_OF(step, script->size - at)};
        if (warren_feed_write(feed, piece, &size) != WARREN_OK) {
            break;
        }
        rig_settle(rig);
    }
    (void)warren_feed_read(feed, answers, sizeof answers, &size);
    warren_feed_close(feed);
    rig_settle(rig);
    return size;
}

static void expect_no_trace(struct rig *rig)
{
    struct peer *peer = peer_open(rig);
    script_declare(&peer->out, 1, "own", 1);
    peer_expect_close(peer, 1, AMQP_NOT_FOUND, "own");
}

static void any_allocation_may_fail(void **state)
{
    (void)state;
    struct script script = {0};
    script_busy_day(&script);
    for (int persistently = 0; persistently < 2; persistently++) {
        size_t failures = 1;
        for (size_t nth = 1; failures > 0; nth++) {
            struct rig *rig = rig_open((warren_broker_options){0}, (warren_amqp_options){0});
            counting_allocator_fail(&rig->allocator, nth, persistently);
            size_t answered = play(rig, &script, 3000);
            failures = rig->allocator.failures;
            assert_true(failures > 0 || answered > 40000);
            counting_allocator_fail(&rig->allocator, 0, false);
            rig_pass_time(rig, 100); /* The end of the input may lie behind a postponed delivery. */
            expect_no_trace(rig);
            rig_close(rig);
        }
    }
    free(script.data);
}

static void listening_survives_any_failed_allocation(void **state)
{
    struct rig *rig = *state;
    warren_error error;
    warren_amqp_options options = {.listener = {.address = ":0", .threads = 2}, .error = &error};
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status != WARREN_OK; nth++) {
        assert_status(status, WARREN_ERR_NO_MEMORY);
        counting_allocator_fail(&rig->allocator, nth, true);
        status = warren_amqp_listen(rig->broker, &options, NULL);
    }
    counting_allocator_fail(&rig->allocator, 0, false);
}

static void damaged_input_harms_nobody_else(void **state)
{
    struct rig *rig = *state;
    struct generator generator = generator_seeded(4);
    struct peer *bystander = peer_open(rig);
    for (int round = 0; round < 1500; round++) {
        struct script script = {0};
        script_busy_day(&script);
        for (size_t hits = 1 + generator_below(&generator, 3); hits > 0; hits--) {
            size_t at = generator_below(&generator, 700);
            script.data[at] = (uint8_t)generator_below(&generator, round % 2 ? 256 : 4);
        }
        play(rig, &script, 100 + generator_below(&generator, 3000));
        free(script.data);
    }
    peer_expect_alive(bystander, 1);
}

int main(void)
{
    enum {
        OTHERS = 8
    };
    struct CMUnitTest tests[OTHERS + COUNT_OF(cases)] = {
        RIG_TEST(a_handshake_has_ten_seconds_however_it_trickles),
        RIG_TEST(a_malformed_login_is_dropped),
        RIG_TEST(failed_logins_are_logged_and_slowed),
        RIG_TEST(tables_nest_only_so_deep),
        RIG_TEST(memory_is_not_reserved_on_a_promise),
        cmocka_unit_test(any_allocation_may_fail),
        RIG_TEST(listening_survives_any_failed_allocation),
        RIG_TEST(damaged_input_harms_nobody_else),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[OTHERS + i] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_case, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("bad AMQP peers", tests, NULL, NULL);
}
