/* WARREN_ZERO means zero or is refused, and is never taken for a huge number or for "for ever". */
#include <warren/admin.h>
#include <warren/amqp.h>
#include <warren/http.h>
#include <warren/storage.h>

#include "core/scene.h"

static void a_publish_with_no_time_to_wait_fails_at_the_bound(void **state)
{
    (void)state;
    static const char body[1000];
    REOPEN(.memory_limit_bytes = 64 << 10);
    RECHANNEL(.publish_timeout_ms = (int64_t)WARREN_ZERO);
    QUEUE(.name = "q");
    warren_status status = WARREN_OK;
    for (int count = 0; count < 1000 && status == WARREN_OK; count++) {
        status = TRY_PUBLISH(.routing_key = "q", .body = {body, sizeof body});
    }
    assert_status(status, WARREN_ERR_FULL);
}

static void a_call_given_it_as_a_timeout_does_not_wait(void **state)
{
    (void)state;
    warren_delivery *delivery;
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    assert_status(warren_consumer_next(consumer, (int)WARREN_ZERO, &delivery), WARREN_ERR_TIMEOUT);
    assert_done(warren_channel_dispatch(channel, (int)WARREN_ZERO, NULL));
    put("q", "a");
    assert_status(warren_queue_wait_empty(channel, "q", (int)WARREN_ZERO), WARREN_ERR_TIMEOUT);
}

static void for_ever_is_not_taken_for_zero(void **state)
{
    (void)state;
    assert_fails(TRY_QUEUE(.name = "q", .message_ttl_ms = (uint64_t)WARREN_FOREVER),
                 WARREN_ERR_INVALID, "x-message-ttl");
    QUEUE(.name = "q", .max_length = UINT64_MAX, .max_bytes = UINT64_MAX,
          .delivery_limit = UINT64_MAX);
    put("q", "a");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_drains("q", "a'");
}

static void assert_refused(warren_status status, const warren_error *error, const char *name)
{
    assert_status(status, WARREN_ERR_INVALID);
    assert_non_null(strstr(error->text, name));
}

static void a_limit_that_zero_would_make_useless_refuses_it(void **state)
{
    (void)state;
    const uint32_t narrow = (uint32_t)WARREN_ZERO;
    const size_t wide = (size_t)WARREN_ZERO;
    warren_error error;
    warren_amqp_options amqp = {
        .handshake_timeout_ms = narrow, .listener.address = "127.0.0.1:0", .error = &error};
    assert_refused(warren_amqp_listen(broker, &amqp, NULL), &error, "handshake_timeout_ms");
    amqp = (warren_amqp_options){
        .listener.max_connections = narrow, .listener.address = "127.0.0.1:0", .error = &error};
    assert_refused(warren_amqp_listen(broker, &amqp, NULL), &error, "max_connections");
    warren_http_options http = {
        .timeout_ms = narrow, .listener.address = "127.0.0.1:0", .error = &error};
    assert_refused(warren_http_listen(broker, &http, NULL), &error, "timeout_ms");
    http = (warren_http_options){
        .max_request_bytes = wide, .listener.address = "127.0.0.1:0", .error = &error};
    assert_refused(warren_http_listen(broker, &http, NULL), &error, "max_request_bytes");
    warren_broker *other;
    warren_broker_options unbounded = {.memory_limit_bytes = wide, .error = &error};
    assert_refused(warren_broker_open(&unbounded, &other), &error, "memory_limit_bytes");
    warren_vhost_options vhost = {.name = "v", .memory_limit_bytes = wide};
    assert_fails(warren_vhost_set(channel, &vhost), WARREN_ERR_INVALID, "memory_limit_bytes");
}

static void so_do_the_limits_of_channels_stores_and_feeds(void **state)
{
    (void)state;
    warren_error error;
    warren_broker *other;
    warren_broker_options impatient = {.ack_timeout_ms = WARREN_ZERO, .error = &error};
    assert_refused(warren_broker_open(&impatient, &other), &error, "ack_timeout_ms");
    warren_channel *narrow;
    warren_channel_options bare = {.max_properties_bytes = (uint32_t)WARREN_ZERO, .error = &error};
    assert_refused(warren_channel_open(broker, &bare, &narrow), &error, "max_properties_bytes");
    warren_memory_store *store;
    assert_status(warren_memory_store_create(
                      &(warren_memory_store_options){.capacity_bytes = WARREN_ZERO}, &store),
                  WARREN_ERR_INVALID);
    warren_listener *listener;
    warren_feed *feed;
    assert_ok(warren_amqp_listen(broker, &(warren_amqp_options){.listener.address = "127.0.0.1:0"},
                                 &listener));
    assert_status(warren_feed_open(
                      listener, &(warren_feed_options){.buffer_bytes = (size_t)WARREN_ZERO}, &feed),
                  WARREN_ERR_INVALID);
    warren_listener_close(listener);
}

static void each_setting_of_a_queue_takes_it_for_zero_or_refuses_it(void **state)
{
    (void)state;
    assert_fails(TRY_QUEUE(.name = "q", .expires_ms = WARREN_ZERO), WARREN_ERR_INVALID,
                 "x-expires");
    assert_fails(TRY_QUEUE(.name = "q", .ack_timeout_ms = WARREN_ZERO), WARREN_ERR_INVALID,
                 "x-consumer-timeout");
    assert_fails(TRY_QUEUE(.name = "q", .deduplication_ms = 1, .deduplication_size = WARREN_ZERO),
                 WARREN_ERR_INVALID, "x-deduplication-size");
    QUEUE(.name = "q", .delivery_limit = WARREN_ZERO);
    assert_int_equal(queue_report("q").delivery_limit, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_publish_with_no_time_to_wait_fails_at_the_bound),
        broker_test(a_call_given_it_as_a_timeout_does_not_wait),
        broker_test(for_ever_is_not_taken_for_zero),
        broker_test(a_limit_that_zero_would_make_useless_refuses_it),
        broker_test(so_do_the_limits_of_channels_stores_and_feeds),
        broker_test(each_setting_of_a_queue_takes_it_for_zero_or_refuses_it),
    };
    return cmocka_run_group_tests_name("zero", tests, NULL, NULL);
}
