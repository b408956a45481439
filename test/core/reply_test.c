/* Direct reply-to, and the one-call request that is built on it. */
#include <pthread.h>

#include "scene.h"

static warren_consumer *ask(warren_channel *on)
{
    warren_consumer *replies = CONSUMER(on, .queue = WARREN_REPLY_TO, .auto_ack = true);
    assert_ok(warren_publish(
        on, &(warren_message){.routing_key = "q",
                              PROPERTIES(.reply_to = WARREN_TEXT_INIT(WARREN_REPLY_TO),
                                         .correlation_id = WARREN_TEXT_INIT("7"))}));
    return replies;
}

static void each_channel_gets_only_its_own_replies(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *first = ask(CHANNEL(0));
    warren_consumer *second = ask(CHANNEL(0));
    assert_done(warren_reply(channel, get("q"), warren_text("a")));
    assert_done(warren_reply(channel, get("q"), warren_text("b")));
    assert_receives(second, "b");
    warren_delivery *reply = next(first);
    assert_text(warren_delivery_body(reply), "a");
    assert_text(warren_delivery_properties(reply).correlation_id, "7");
}

static void an_address_lives_as_long_as_its_consumer(void **state)
{
    (void)state;
    char address[WARREN_NAME_MAX + 1] = "";
    QUEUE(.name = "q");
    warren_consumer *replies = ask(CHANNEL(0));
    warren_bytes reply_to = warren_delivery_properties(get("q")).reply_to;
    memcpy(address, reply_to.data, reply_to.size);
    assert_memory_equal(address, WARREN_REPLY_TO ".", sizeof WARREN_REPLY_TO);
    QUEUE(.name = address, .passive = true);
    assert_int_not_equal(TRY_CONSUME(.queue = address, .auto_ack = true), WARREN_OK);
    put(address, "a");
    assert_receives(replies, "a");
    warren_consumer_close(replies);
    assert_status(TRY_QUEUE(.name = address, .passive = true), WARREN_ERR_NOT_FOUND);
    assert_status(TRY_PUBLISH(.routing_key = address), WARREN_ERR_UNROUTABLE);
}

static void replies_need_exactly_one_consumer_that_does_not_acknowledge(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    assert_int_not_equal(TRY_CONSUME(.queue = WARREN_REPLY_TO), WARREN_OK);
    assert_int_not_equal(
        TRY_PUBLISH(.routing_key = "q", PROPERTIES(.reply_to = WARREN_TEXT_INIT(WARREN_REPLY_TO))),
        WARREN_OK);
    assert_contains(warren_channel_error(channel), "reply");
    assert_int_equal(queue_report("q").ready, 0);
    ask(channel);
    assert_int_not_equal(TRY_CONSUME(.queue = WARREN_REPLY_TO, .auto_ack = true), WARREN_OK);
}

static void a_message_with_no_address_cannot_be_answered(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    put("q", "a");
    assert_fails(warren_reply(channel, get("q"), warren_text("b")), WARREN_ERR_INVALID, "reply");
}

/* Answers two requests with their own bodies, the first only once the second has come. */
static void *echo_late(void *on)
{
    warren_consumer *consumer;
    warren_delivery *requests[2];
    if (warren_consumer_open(on, &(warren_consumer_options){.queue = "q"}, &consumer) ||
        warren_consumer_next(consumer, 30000, &requests[0]) ||
        warren_consumer_next(consumer, 30000, &requests[1])) {
        return NULL;
    }
    warren_bytes address = warren_delivery_properties(requests[1]).reply_to;
    warren_publish(on, &(warren_message){.routing_key = address.data,
                                         .routing_key_size = (uint16_t)address.size,
                                         PROPERTIES(.correlation_id = WARREN_TEXT_INIT("other"))});
    for (size_t i = 0; i < 2; i++) {
        warren_reply(on, requests[i], warren_delivery_body(requests[i]));
    }
    return NULL;
}

static void a_request_gets_its_own_reply_and_not_a_late_one(void **state)
{
    (void)state;
    pthread_t thread;
    warren_delivery *reply;
    warren_message request = {.routing_key = "q", .body = {"a", 1}};
    QUEUE(.name = "q");
    assert_status(warren_request(channel, &request, 1, &reply), WARREN_ERR_TIMEOUT);
    assert_int_equal(pthread_create(&thread, NULL, echo_late, CHANNEL(0)), 0);
    request.body = warren_text("b");
    warren_status status = warren_request(channel, &request, 30000, &reply);
    pthread_join(thread, NULL);
    assert_done(status);
    assert_text(warren_delivery_body(reply), "b");
}

static void a_request_keeps_its_own_properties(void **state)
{
    (void)state;
    warren_delivery *reply;
    QUEUE(.name = "q");
    assert_status(
        warren_request(channel,
                       &(warren_message){
                           .routing_key = "q",
                           PROPERTIES(.correlation_id = WARREN_TEXT_INIT("mine"), .priority = 3)},
                       0, &reply),
        WARREN_ERR_TIMEOUT);
    warren_properties properties = warren_delivery_properties(get("q"));
    assert_text(properties.correlation_id, "mine");
    assert_int_equal(properties.priority, 3);
}

static void a_request_that_can_never_be_answered_fails_at_once(void **state)
{
    (void)state;
    warren_delivery *reply;
    warren_message request = {.routing_key = "q"};
    assert_status(warren_request(channel, &request, WARREN_FOREVER, &reply), WARREN_ERR_UNROUTABLE);
    QUEUE(.name = "q");
    assert_done(warren_transaction_select(channel));
    assert_fails(warren_request(channel, &request, WARREN_FOREVER, &reply), WARREN_ERR_STATE,
                 "transaction");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(each_channel_gets_only_its_own_replies),
        broker_test(an_address_lives_as_long_as_its_consumer),
        broker_test(replies_need_exactly_one_consumer_that_does_not_acknowledge),
        broker_test(a_message_with_no_address_cannot_be_answered),
        broker_test(a_request_gets_its_own_reply_and_not_a_late_one),
        broker_test(a_request_keeps_its_own_properties),
        broker_test(a_request_that_can_never_be_answered_fails_at_once),
    };
    return cmocka_run_group_tests_name("reply", tests, NULL, NULL);
}
