/* The event hook and the counters, which must tell the same story. */
#include <stdio.h>

#include "scene.h"

static char story[1024];

/* Such as "[a dropped q expired]". */
static void tell(void *context, const warren_event *event)
{
    static const char *const kinds[] = {"published", "enqueued", "delivered",     "acknowledged",
                                        "requeued",  "returned", "dead-lettered", "dropped"};
    (void)context;
    assert_string_equal(event->vhost, "/");
    assert_int_equal(event->count, 1);
    size_t size = strlen(story);
    snprintf(story + size, sizeof story - size, "[%.1s %s %s%s%s]",
             (const char *)event->content.body.data, kinds[event->kind],
             event->queue ? event->queue : "-", event->reason ? " " : "",
             event->reason ? warren_reason_text(event->reason) : "");
}

static void listen_to_events(void)
{
    REOPEN(.on_event = tell);
    story[0] = '\0';
}

static void assert_dropped(const char *letter, const char *queue, warren_reason reason)
{
    char line[64];
    snprintf(line, sizeof line, "[%s dropped %s %s]", letter, queue, warren_reason_text(reason));
    assert_contains(story, line);
    assert_int_equal(vhost_counters().dropped[reason], 1);
}

static void each_step_of_a_life_is_told_once(void **state)
{
    (void)state;
    listen_to_events();
    QUEUE(.name = "q");
    put("q", "a");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_ok(warren_delivery_ack(next(CONSUMER(channel, .queue = "q"))));
    assert_string_equal(story, "[a published -][a enqueued q][a delivered q][a requeued q]"
                               "[a delivered q][a acknowledged q]");
}

static void a_dead_letter_and_a_return_are_not_drops(void **state)
{
    (void)state;
    listen_to_events();
    QUEUE_WITH_DEAD(.name = "q", .message_ttl_ms = 10);
    put("q", "a");
    advance(10);
    TRY_PUBLISH(.routing_key = "nowhere", .body = {"b", 1}, .mandatory = true);
    assert_contains(story, "[a dead-lettered q expired]");
    assert_contains(story, "[a enqueued dead]");
    assert_contains(story, "[b returned -");
    assert_null(strstr(story, "dropped"));
    assert_int_equal(queue_report("q").counters.dead_lettered[WARREN_REASON_EXPIRED], 1);
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_EXPIRED], 0);
}

static void every_discarded_message_is_told_and_counted_with_its_reason(void **state)
{
    (void)state;
    listen_to_events();
    QUEUE(.name = "q", .max_length = 1, .delivery_limit = WARREN_ZERO, .deduplication_ms = 1000);
    TRY_PUBLISH(.routing_key = "nowhere", .body = {"a", 1});
    assert_dropped("a", "-", WARREN_REASON_UNROUTABLE);
    put("q", "bc");
    assert_dropped("b", "q", WARREN_REASON_OVERFLOW);
    assert_ok(warren_delivery_reject(get("q")));
    assert_dropped("c", "q", WARREN_REASON_REJECTED);
    PUT_WITH("q", "d", .expiration_ms = 10, .message_id = WARREN_TEXT_INIT("1"));
    advance(10);
    assert_dropped("d", "q", WARREN_REASON_EXPIRED);
    PUT_WITH("q", "e", .message_id = WARREN_TEXT_INIT("1"));
    assert_dropped("e", "q", WARREN_REASON_DUPLICATE);
    put("q", "f");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_dropped("f", "q", WARREN_REASON_DELIVERY_LIMIT);
    put("q", "g");
    assert_done(warren_queue_purge(channel, "q", NULL));
    assert_dropped("g", "q", WARREN_REASON_PURGED);
    put("q", "h");
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_dropped("h", "q", WARREN_REASON_QUEUE_DELETED);
}

static void inspect_the_queue(void *other, const warren_event *event)
{
    warren_channel *on = *(warren_channel **)other;
    if (event->queue && on) {
        assert_ok(warren_queue_declare(
            on, &(warren_queue_options){.name = event->queue, .passive = true}, NULL));
        assert_ok(warren_queue_declare(on, NULL, NULL));
        tell(NULL, event);
    }
}

static void the_hook_runs_under_no_lock(void **state)
{
    (void)state;
    static warren_channel *other;
    story[0] = '\0';
    REOPEN(.on_event = inspect_the_queue, .context = &other);
    QUEUE_WITH_DEAD(.name = "q", .max_length = 1, .message_ttl_ms = 10);
    other = CHANNEL(0);
    put("q", "ab");
    assert_ok(warren_delivery_requeue(get("q")));
    advance(10);
    assert_done(warren_queue_purge(channel, "dead", NULL));
    other = NULL;
    assert_contains(story, "[b dropped dead purged]");
}

static void check_counters(warren_counters counters)
{
    assert_int_equal(counters.published, 5);
    assert_int_equal(counters.got, 1);
    assert_int_equal(counters.delivered, 2);
    assert_int_equal(counters.redelivered, 1);
    assert_int_equal(counters.acknowledged, 2);
    assert_int_equal(counters.got_auto_ack, 1);
    assert_int_equal(counters.delivered_auto_ack, 2);
}

static void counters_tell_the_ways_of_taking_apart_and_outlive_their_objects(void **state)
{
    (void)state;
    warren_delivery *delivery;
    QUEUE(.name = "q");
    put("q", "abcde");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_receives(CONSUMER(channel, .queue = "q", .prefetch = 2), "a'b");
    assert_done(warren_channel_settle_up_to(channel, 0, WARREN_ACK));
    assert_done(warren_queue_get(channel, "q", true, &delivery, NULL));
    assert_receives(CONSUMER(channel, .queue = "q", .auto_ack = true), "de");
    check_counters(queue_report("q").counters);
    check_counters(vhost_counters());
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    RECHANNEL(0);
    check_counters(vhost_counters());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(each_step_of_a_life_is_told_once),
        broker_test(a_dead_letter_and_a_return_are_not_drops),
        broker_test(every_discarded_message_is_told_and_counted_with_its_reason),
        broker_test(the_hook_runs_under_no_lock),
        broker_test(counters_tell_the_ways_of_taking_apart_and_outlive_their_objects),
    };
    return cmocka_run_group_tests_name("event", tests, NULL, NULL);
}
