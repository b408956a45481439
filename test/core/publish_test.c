/* The ways to publish, what each reports, and what arrives. */
#include "scene.h"

static void count_call(void *count)
{
    ++*(int *)count;
}

static void count_return(void *count, const warren_content *content)
{
    assert_text(content->exchange, "amq.direct");
    assert_text(content->routing_key, "nowhere");
    assert_text(content->body, "m");
    count_call(count);
}

static void all_fourteen_properties_arrive_as_they_were_sent(void **state)
{
    (void)state;
    warren_properties sent = {.content_type = WARREN_TEXT_INIT("text/plain"),
                              .content_encoding = WARREN_TEXT_INIT(""),
                              .headers = WARREN_TABLE(warren_field_table(
                                  "outer", WARREN_TABLE(warren_field_real("pi", 3.5)))),
                              .delivery_mode = WARREN_PERSISTENT,
                              .present = WARREN_HAS_PRIORITY,
                              .correlation_id = WARREN_TEXT_INIT("a\0\377"),
                              .reply_to = WARREN_TEXT_INIT("replies"),
                              .expiration_ms = 60000,
                              .message_id = WARREN_TEXT_INIT("id"),
                              .timestamp = UINT64_C(1) << 40,
                              .type = WARREN_TEXT_INIT("kind"),
                              .user_id = WARREN_TEXT_INIT("anyone"),
                              .app_id = WARREN_TEXT_INIT("app"),
                              .cluster_id = WARREN_TEXT_INIT("cluster")};
    uint8_t encoded[256];
    size_t size;
    assert_ok(warren_properties_encode(&sent, encoded, sizeof encoded, &size));
    QUEUE(.name = "q");
    PUBLISH(.routing_key = "q", .properties = &sent);
    PUBLISH(.routing_key = "q", .encoded_properties = {encoded, size});
    for (int i = 0; i < 2; i++) {
        warren_delivery *delivery = get("q");
        warren_bytes arrived = warren_delivery_content(delivery).encoded_properties;
        assert_int_equal(arrived.size, size);
        assert_memory_equal(arrived.data, encoded, size);
        assert_text(warren_delivery_properties(delivery).expiration, "60000");
        assert_true(field_of(header_of(delivery, "outer").table, "pi").real == 3.5);
    }
}

static void absent_properties_stay_absent(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    PUBLISH(.routing_key = "q");
    warren_delivery *delivery = get("q");
    warren_properties properties = warren_delivery_properties(delivery);
    assert_int_equal(warren_delivery_body(delivery).size, 0);
    assert_int_equal(properties.present, 0);
    assert_null(properties.content_type.data);
    assert_null(properties.headers.encoded.data);
}

static void bodies_of_every_size_are_copied_whole(void **state)
{
    (void)state;
    static uint8_t source[1 << 21];
    struct generator generator = generator_seeded(1);
    generator_fill(&generator, source, sizeof source);
    QUEUE(.name = "q");
    for (size_t size = 1; size < sizeof source; size += 1 + size / 8) {
        PUBLISH(.routing_key = "q", .body = {source + size % 7, size});
    }
    for (size_t size = 1; size < sizeof source; size += 1 + size / 8) {
        warren_delivery *delivery = get("q");
        warren_bytes body = warren_delivery_body(delivery);
        assert_int_equal(body.size, size);
        assert_int_equal(memcmp(body.data, source + size % 7, size), 0);
        assert_ok(warren_delivery_ack(delivery));
    }
}

static void a_bad_message_is_refused_and_the_channel_goes_on(void **state)
{
    (void)state;
    REOPEN(.max_message_bytes = 100);
    QUEUE(.name = "q");
    put("q", "a");
    assert_fails(TRY_PUBLISH(.exchange = "x", .routing_key = "q"), WARREN_ERR_NOT_FOUND, "'x'");
    assert_fails(TRY_PUBLISH(.routing_key = long_name(256)), WARREN_ERR_INVALID, "255");
    assert_fails(TRY_PUBLISH(.exchange = long_name(256)), WARREN_ERR_INVALID, "255");
    assert_fails(TRY_PUBLISH(.routing_key = "q", .body = warren_text(long_name(101))),
                 WARREN_ERR_TOO_LARGE, "100");
    assert_fails(TRY_PUBLISH(.routing_key = "q", .body = {NULL, 1}), WARREN_ERR_INVALID, "body");
    assert_fails(TRY_PUBLISH(.routing_key = "q", .delay_ms = DAY_MS * 366 * 101),
                 WARREN_ERR_INVALID, "delay");
    assert_fails(
        TRY_PUBLISH(.routing_key = "q", PROPERTIES(.expiration = WARREN_TEXT_INIT("soon"))),
        WARREN_ERR_INVALID, "expiration");
    assert_fails(TRY_PUBLISH(.routing_key = "q", PROPERTIES(.expiration_ms = DAY_MS * 366 * 11)),
                 WARREN_ERR_INVALID, "expiration");
    assert_fails(TRY_PUBLISH(.routing_key = "q", PROPERTIES(.app_id = warren_text(long_name(256)))),
                 WARREN_ERR_INVALID, "app");
    assert_fails(
        TRY_PUBLISH(.routing_key = "q", .encoded_properties = WARREN_TEXT_INIT("\200\0\7ab")),
        WARREN_ERR_INVALID, "propert");
    put("q", "b");
    assert_drains("q", "ab");
    PUBLISH(.routing_key = "q", .body = warren_text(long_name(100)));
}

static void only_an_unroutable_mandatory_message_is_returned(void **state)
{
    (void)state;
    int returns = 0;
    warren_message message = {.exchange = "amq.direct", .routing_key = "nowhere", .body = {"m", 1}};
    RECHANNEL(.on_return = count_return, .context = &returns);
    QUEUE(.name = "q", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    PUBLISH(.routing_key = "q", .mandatory = true);
    assert_status(TRY_PUBLISH(.routing_key = "q", .mandatory = true), WARREN_ERR_REFUSED);
    assert_fails(warren_publish(channel, &message), WARREN_ERR_UNROUTABLE, "nowhere");
    assert_int_equal(returns, 0);
    message.mandatory = true;
    assert_status(warren_publish(channel, &message), WARREN_ERR_UNROUTABLE);
    assert_int_equal(returns, 1);
    assert_int_equal(vhost_counters().returned, 1);
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_UNROUTABLE], 1);
}

static void a_refusal_by_one_queue_leaves_the_others_their_copy(void **state)
{
    (void)state;
    QUEUE(.name = "full", .max_length = WARREN_ZERO, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    QUEUE(.name = "roomy");
    BIND(.exchange = "amq.fanout", .destination = "full");
    BIND(.exchange = "amq.fanout", .destination = "roomy");
    assert_fails(TRY_PUBLISH(.exchange = "amq.fanout", .body = {"m", 1}), WARREN_ERR_REFUSED,
                 "'full'");
    assert_drains("full", "");
    assert_drains("roomy", "m");
}

static void a_batch_goes_on_past_a_failure_and_reports_each(void **state)
{
    (void)state;
    const warren_message messages[] = {{.routing_key = "q", .body = {"a", 1}},
                                       {.routing_key = "nowhere"},
                                       {.exchange = "missing"},
                                       {.routing_key = "q", .body = {"b", 1}}};
    const warren_status expected[] = {WARREN_OK, WARREN_ERR_UNROUTABLE, WARREN_ERR_NOT_FOUND,
                                      WARREN_OK};
    warren_status statuses[4];
    QUEUE(.name = "q");
    assert_status(warren_publish_batch(channel, messages, 4, statuses), WARREN_ERR_NOT_FOUND);
    assert_memory_equal(statuses, expected, sizeof expected);
    assert_done(warren_publish_batch(channel, messages, 1, NULL));
    assert_done(warren_publish_batch(channel, NULL, 0, NULL));
    assert_fails(warren_publish_batch(channel, messages, 2, NULL), WARREN_ERR_UNROUTABLE,
                 "nowhere");
    assert_drains("q", "abaa");
}

static void a_message_that_needs_no_listener_succeeds_and_is_counted(void **state)
{
    (void)state;
    PUBLISH(.exchange = "amq.topic", .allow_unroutable = true);
    assert_status(TRY_PUBLISH(.exchange = "none", .allow_unroutable = true), WARREN_ERR_NOT_FOUND);
    assert_done(warren_transaction_select(channel));
    PUBLISH(.exchange = "amq.topic", .allow_unroutable = true);
    assert_done(warren_transaction_commit(channel));
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_UNROUTABLE], 2);
}

static void an_owned_body_is_not_copied_and_is_released_after_its_last_reader(void **state)
{
    (void)state;
    static const char body[100000] = "m";
    int releases = 0;
    QUEUE(.name = "one");
    QUEUE_WITH_DEAD(.name = "two");
    BIND(.exchange = "amq.fanout", .destination = "one");
    BIND(.exchange = "amq.fanout", .destination = "two");
    assert_done(warren_publish_owned(
        channel, &(warren_message){.exchange = "amq.fanout", .body = {body, sizeof body}},
        count_call, &releases));
    warren_delivery *held = get("one");
    assert_ok(warren_delivery_reject(get("two")));
    warren_delivery *dead = get("dead");
    assert_int_equal(memcmp(warren_delivery_body(dead).data, body, sizeof body), 0);
    assert_ok(warren_delivery_ack(dead));
    assert_ptr_equal(warren_delivery_body(held).data, body);
    assert_int_equal(releases, 0);
    assert_ok(warren_delivery_ack(held));
    assert_int_equal(releases, 1);
}

static void an_owned_body_is_released_once_whatever_the_status(void **state)
{
    (void)state;
    const warren_message messages[] = {{.routing_key = "nowhere", .body = {"m", 1}},
                                       {.exchange = "missing", .body = {"m", 1}},
                                       {.routing_key = "full", .body = {"m", 1}},
                                       {.routing_key = long_name(256), .body = {"m", 1}},
                                       {.routing_key = "q", .body = {"too large", 9}}};
    const warren_message good = {.routing_key = "q", .body = {"m", 1}};
    int releases = 0;
    REOPEN(.max_message_bytes = 8);
    QUEUE(.name = "q");
    QUEUE(.name = "full", .max_length = WARREN_ZERO, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    for (size_t i = 0; i < COUNT(messages); i++) {
        assert_int_not_equal(warren_publish_owned(channel, &messages[i], count_call, &releases),
                             WARREN_OK);
        assert_int_equal(releases, i + 1);
    }
    releases = 0;
    assert_done(warren_publish_owned(channel, &good, count_call, &releases));
    warren_broker_shutdown(broker);
    assert_status(warren_publish_owned(channel, &good, count_call, &releases), WARREN_ERR_CLOSED);
    assert_int_equal(releases, 1);
    REOPEN(0);
    assert_int_equal(releases, 2);
}

static void a_body_may_arrive_in_parts(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_done(warren_body_begin(channel, 9));
    assert_done(warren_body_append(channel, warren_text("forgot")));
    assert_done(warren_body_begin(channel, 5));
    assert_done(warren_body_append(channel, warren_text("he")));
    assert_done(warren_body_append(channel, warren_text("")));
    assert_done(warren_body_append(channel, warren_text("llo")));
    PUBLISH(.routing_key = "q", .body = {"ignored", 7}, .body_appended = true);
    assert_drains("q", "hello");
}

static void a_body_in_parts_must_have_the_size_that_was_announced(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_fails(warren_body_begin(channel, UINT64_C(1) << 32), WARREN_ERR_TOO_LARGE, "134217728");
    assert_int_not_equal(warren_body_append(channel, warren_text("a")), WARREN_OK);
    assert_done(warren_body_begin(channel, 2));
    assert_status(warren_body_append(channel, warren_text("abc")), WARREN_ERR_INVALID);
    assert_done(warren_body_append(channel, warren_text("a")));
    assert_int_not_equal(TRY_PUBLISH(.routing_key = "q", .body_appended = true), WARREN_OK);
    assert_drains("q", "");
}

static void a_repeated_message_id_is_dropped_within_the_window(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100);
    PUT_WITH("q", "a", .message_id = WARREN_TEXT_INIT("1"));
    assert_drains("q", "a");
    advance(99);
    PUT_WITH("q", "b", .message_id = WARREN_TEXT_INIT("1"));
    PUT_WITH("q", "c", .message_id = WARREN_TEXT_INIT("2"));
    put("q", "dd");
    advance(2);
    PUT_WITH("q", "e", .message_id = WARREN_TEXT_INIT("1"));
    PUT_WITH("q", "f", .message_id = WARREN_TEXT_INIT("2"));
    assert_drains("q", "cdde");
    assert_int_equal(queue_report("q").counters.dropped[WARREN_REASON_DUPLICATE], 2);
}

static void deduplication_forgets_the_oldest_id_at_its_size(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100, .deduplication_size = 2);
    for (const char *id = "abcbca"; *id; id++) {
        PUBLISH(.routing_key = "q", .body = {id, 1}, PROPERTIES(.message_id = {id, 1}));
    }
    assert_drains("q", "abca");
}

static void a_refused_or_requeued_message_is_no_duplicate(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100, .max_length = 1,
          .overflow = WARREN_OVERFLOW_REJECT_PUBLISH);
    put("q", "a");
    assert_status(TRY_PUBLISH(.routing_key = "q", PROPERTIES(.message_id = WARREN_TEXT_INIT("1"))),
                  WARREN_ERR_REFUSED);
    assert_drains("q", "a");
    PUT_WITH("q", "b", .message_id = WARREN_TEXT_INIT("1"));
    assert_ok(warren_delivery_requeue(get("q")));
    assert_drains("q", "b'");
}

static void a_delayed_message_is_a_duplicate_only_of_others(void **state)
{
    (void)state;
    QUEUE(.name = "q", .deduplication_ms = 100, .retry_delay_ms = 5);
    for (int i = 0; i < 2; i++) {
        PUBLISH(.routing_key = "q", .body = {"a", 1}, .delay_ms = 10,
                PROPERTIES(.message_id = WARREN_TEXT_INIT("1")));
    }
    advance(10);
    assert_ok(warren_delivery_requeue(get("q")));
    advance(5);
    assert_drains("q", "a'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(all_fourteen_properties_arrive_as_they_were_sent),
        broker_test(absent_properties_stay_absent),
        broker_test(bodies_of_every_size_are_copied_whole),
        broker_test(a_bad_message_is_refused_and_the_channel_goes_on),
        broker_test(only_an_unroutable_mandatory_message_is_returned),
        broker_test(a_refusal_by_one_queue_leaves_the_others_their_copy),
        broker_test(a_batch_goes_on_past_a_failure_and_reports_each),
        broker_test(a_message_that_needs_no_listener_succeeds_and_is_counted),
        broker_test(an_owned_body_is_not_copied_and_is_released_after_its_last_reader),
        broker_test(an_owned_body_is_released_once_whatever_the_status),
        broker_test(a_body_may_arrive_in_parts),
        broker_test(a_body_in_parts_must_have_the_size_that_was_announced),
        broker_test(a_repeated_message_id_is_dropped_within_the_window),
        broker_test(deduplication_forgets_the_oldest_id_at_its_size),
        broker_test(a_refused_or_requeued_message_is_no_duplicate),
        broker_test(a_delayed_message_is_a_duplicate_only_of_others),
    };
    return cmocka_run_group_tests_name("publish", tests, NULL, NULL);
}
