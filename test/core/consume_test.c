/* The four ways to consume, and which consumer gets a message. */
#include <pthread.h>

#include "scene.h"

struct inbox {
    char letters[64];
    warren_consumer *consumer;
    warren_status cause;
    int closes;
};

static void keep(void *context, warren_delivery *delivery)
{
    struct inbox *inbox = context;
    assert_int_equal(inbox->closes, 0);
    strncat(inbox->letters, warren_delivery_body(delivery).data, 1);
    assert_ok(warren_delivery_ack(delivery));
}

static void count_close(void *context)
{
    ((struct inbox *)context)->closes++;
}

static void close_on_cancel(void *context, warren_consumer *consumer, warren_status cause)
{
    ((struct inbox *)context)->cause = cause;
    warren_consumer_close(consumer);
}

static void listen_with(struct inbox *inbox, void (*on_delivery)(void *, warren_delivery *))
{
    QUEUE(.name = "q");
    inbox->consumer =
        CONSUMER(channel, .queue = "q", .on_delivery = on_delivery, .on_cancel = close_on_cancel,
                 .on_close = count_close, .context = inbox);
}

static void dispatch_all(void)
{
    for (int rounds = 0; dispatch_works(channel, 0); rounds++) {
        assert_true(rounds < 100);
    }
}

static int descriptor_of(warren_channel *of)
{
    int descriptor;
    assert_ok(warren_channel_descriptor(of, &descriptor));
    return descriptor;
}

static void *publish_one(void *on)
{
    return warren_publish(on, &(warren_message){.routing_key = "q", .body = {"a", 1}}) ? NULL : on;
}

static void a_blocking_call_times_out_or_wakes_for_a_lone_message(void **state)
{
    (void)state;
    pthread_t thread;
    warren_delivery *delivery;
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    assert_status(warren_consumer_next(consumer, 1, &delivery), WARREN_ERR_TIMEOUT);
    assert_int_equal(pthread_create(&thread, NULL, publish_one, CHANNEL(0)), 0);
    warren_status status = warren_consumer_next(consumer, 30000, &delivery);
    pthread_join(thread, NULL);
    assert_ok(status);
    assert_text(warren_delivery_body(delivery), "a");
}

static void a_batch_takes_what_is_ready_within_capacity_and_prefetch(void **state)
{
    (void)state;
    warren_delivery *deliveries[8];
    size_t count;
    QUEUE(.name = "q");
    put("q", "abcdef");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .prefetch = 5);
    assert_done(warren_consumer_next_batch(consumer, 0, deliveries, 3, &count));
    assert_int_equal(count, 3);
    assert_text(warren_delivery_body(deliveries[2]), "c");
    assert_done(warren_consumer_next_batch(consumer, WARREN_FOREVER, deliveries, 8, &count));
    assert_int_equal(count, 2);
    assert_status(warren_consumer_next_batch(consumer, 0, deliveries, 8, &count),
                  WARREN_ERR_TIMEOUT);
    assert_int_equal(count, 0);
    assert_status(warren_consumer_next_batch(consumer, 0, deliveries, 0, &count),
                  WARREN_ERR_INVALID);
}

static void a_missing_place_for_a_result_is_named_and_takes_nothing(void **state)
{
    (void)state;
    warren_delivery *delivery;
    QUEUE(.name = "q");
    put("q", "a");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    assert_fails(warren_consumer_next(consumer, 0, NULL), WARREN_ERR_INVALID, "the delivery");
    assert_fails(warren_consumer_next_batch(consumer, 0, &delivery, 1, NULL), WARREN_ERR_INVALID,
                 "the count");
    assert_fails(warren_queue_get(channel, "q", true, NULL, NULL), WARREN_ERR_INVALID,
                 "the delivery");
    assert_fails(warren_channel_descriptor(channel, NULL), WARREN_ERR_INVALID, "the descriptor");
    assert_drains("q", "a");
}

static void callbacks_run_only_inside_dispatch(void **state)
{
    (void)state;
    static struct inbox inbox;
    warren_delivery *delivery;
    listen_with(&inbox, keep);
    put("q", "abc");
    assert_string_equal(inbox.letters, "");
    assert_status(warren_consumer_next(inbox.consumer, 0, &delivery), WARREN_ERR_STATE);
    dispatch_all();
    assert_string_equal(inbox.letters, "abc");
    RECHANNEL(0);
    assert_int_equal(inbox.closes, 1);
}

static void use_the_broker(void *context, warren_delivery *delivery)
{
    keep(context, delivery);
    QUEUE(.name = "made");
    put("made", "m");
    assert_status(warren_channel_dispatch(channel, WARREN_FOREVER, NULL), WARREN_ERR_STATE);
    warren_consumer_close(((struct inbox *)context)->consumer);
}

static void a_callback_may_ack_declare_publish_and_cancel_itself(void **state)
{
    (void)state;
    static struct inbox inbox;
    listen_with(&inbox, use_the_broker);
    put("q", "abc");
    dispatch_all();
    assert_string_equal(inbox.letters, "a");
    assert_int_equal(inbox.closes, 1);
    assert_drains("made", "m");
    assert_drains("q", "bc");
}

static void close_the_channel(void *context, warren_delivery *delivery)
{
    keep(context, delivery);
    warren_channel_close(channel);
}

static void a_callback_may_close_its_channel(void **state)
{
    (void)state;
    static struct inbox inbox;
    listen_with(&inbox, close_the_channel);
    put("q", "abc");
    assert_true(dispatch_works(channel, 0));
    channel = CHANNEL(0);
    assert_string_equal(inbox.letters, "a");
    assert_int_equal(inbox.closes, 1);
    assert_drains("q", "bc");
}

static void feed_itself(void *context, warren_delivery *delivery)
{
    (void)context;
    assert_ok(warren_delivery_ack(delivery));
    put("q", "a");
}

static void dispatch_returns_even_if_work_never_ends(void **state)
{
    (void)state;
    static struct inbox inbox;
    listen_with(&inbox, feed_itself);
    put("q", "a");
    assert_true(dispatch_works(channel, 0));
    assert_true(is_readable(descriptor_of(channel)));
}

static void pause_the_channel(void *context, warren_delivery *delivery)
{
    keep(context, delivery);
    warren_channel_pause(channel, true);
}

static void a_pause_stops_callbacks_at_once(void **state)
{
    (void)state;
    static struct inbox inbox;
    int descriptor = descriptor_of(channel);
    listen_with(&inbox, pause_the_channel);
    put("q", "ab");
    dispatch_all();
    assert_string_equal(inbox.letters, "a");
    assert_false(is_readable(descriptor));
    warren_channel_pause(channel, false);
    assert_true(is_readable(descriptor));
    dispatch_all();
    assert_string_equal(inbox.letters, "ab");
}

static void a_paused_push_consumer_leaves_new_messages_to_others(void **state)
{
    (void)state;
    static struct inbox inbox;
    QUEUE(.name = "q");
    CONSUMER(channel, .queue = "q", .push = true, .on_delivery = keep, .context = &inbox);
    warren_channel_pause(channel, true);
    warren_consumer *other = CONSUMER(CHANNEL(0), .queue = "q", .push = true);
    put("q", "abcd");
    assert_receives(other, "abcd");
}

static void deleting_a_queue_tells_each_kind_of_consumer(void **state)
{
    (void)state;
    static struct inbox inbox;
    warren_delivery *delivery;
    listen_with(&inbox, keep);
    warren_consumer *pulling = CONSUMER(channel, .queue = "q", .tag = "t");
    assert_done(warren_queue_delete(channel, "q", 0, NULL));
    assert_true(is_readable(descriptor_of(channel)));
    assert_fails(warren_consumer_next(pulling, WARREN_FOREVER, &delivery), WARREN_ERR_CANCELLED,
                 "'q'");
    warren_consumer_close(pulling);
    dispatch_all();
    assert_status(inbox.cause, WARREN_ERR_CANCELLED);
    assert_int_equal(inbox.closes, 1);
    assert_false(is_readable(descriptor_of(channel)));
}

static void a_consumer_that_fails_to_open_is_never_closed(void **state)
{
    (void)state;
    static struct inbox inbox;
    assert_status(TRY_CONSUME(.queue = "q", .on_close = count_close, .context = &inbox),
                  WARREN_ERR_NOT_FOUND);
    listen_with(&inbox, keep);
    REOPEN(0);
    assert_int_equal(inbox.closes, 1);
}

static void the_descriptor_is_readable_exactly_while_next_has_a_delivery(void **state)
{
    (void)state;
    int descriptor = descriptor_of(channel);
    QUEUE(.name = "q");
    for (int push = 0; push < 2; push++) {
        warren_consumer *consumer = CONSUMER(channel, .queue = "q", .prefetch = 2, .push = push);
        assert_false(is_readable(descriptor));
        put("q", "abc");
        assert_true(is_readable(descriptor));
        warren_delivery *first = next(consumer);
        assert_true(is_readable(descriptor));
        next(consumer);
        assert_false(is_readable(descriptor));
        assert_ok(warren_delivery_ack(first));
        assert_true(is_readable(descriptor));
        assert_ok(warren_delivery_ack(next(consumer)));
        assert_false(is_readable(descriptor));
        put("q", "d");
        warren_consumer_close(consumer);
        assert_false(is_readable(descriptor));
        assert_drains("q", "d");
    }
    assert_int_equal(descriptor_of(channel), descriptor);
}

static void the_descriptor_is_readable_exactly_while_dispatch_has_work(void **state)
{
    (void)state;
    static struct inbox inbox;
    listen_with(&inbox, keep);
    put("q", "a");
    int descriptor = descriptor_of(channel);
    assert_true(is_readable(descriptor));
    assert_true(dispatch_works(channel, 0));
    assert_false(is_readable(descriptor));
    PUBLISH(.routing_key = "q", .body = {"b", 1}, .delay_ms = 10);
    assert_false(is_readable(descriptor));
    advance(10);
    assert_true(is_readable(descriptor));
    assert_true(dispatch_works(channel, 0));
    assert_false(is_readable(descriptor));
    assert_string_equal(inbox.letters, "ab");
}

static void the_descriptor_covers_every_consumer_of_the_channel(void **state)
{
    (void)state;
    int descriptor = descriptor_of(channel);
    QUEUE(.name = "q");
    QUEUE(.name = "r");
    put("q", "a");
    put("r", "b");
    warren_consumer *one = CONSUMER(channel, .queue = "q");
    warren_consumer *two = CONSUMER(channel, .queue = "r");
    assert_receives(one, "a");
    assert_true(is_readable(descriptor));
    assert_receives(two, "b");
    assert_false(is_readable(descriptor));
}

static void a_busy_pull_consumer_hoards_nothing(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *busy = CONSUMER(channel, .queue = "q", .priority = 9);
    warren_consumer *idle = CONSUMER(CHANNEL(0), .queue = "q");
    put("q", "abcd");
    next(busy);
    assert_int_equal(queue_report("q").ready, 3);
    assert_receives(idle, "bcd");
}

static void push_consumers_take_turns_in_the_order_they_came(void **state)
{
    (void)state;
    warren_consumer *consumers[3];
    QUEUE(.name = "q");
    for (size_t i = 0; i < 3; i++) {
        consumers[i] = CONSUMER(CHANNEL(0), .queue = "q", .push = true);
    }
    put("q", "abcdefg");
    assert_receives(consumers[2], "cf");
    assert_receives(consumers[0], "adg");
    assert_receives(consumers[1], "be");
}

static void what_was_only_set_aside_is_not_marked_redelivered(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q", .push = true, .auto_ack = true);
    put("q", "abc");
    warren_delivery_release(next(consumer));
    warren_consumer_close(consumer);
    assert_drains("q", "bc");
}

static void a_push_consumer_that_stops_reading_holds_only_a_small_buffer(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    CONSUMER(CHANNEL(0), .queue = "q", .push = true);
    for (int i = 0; i < 20000; i++) {
        put("q", "a");
    }
    assert_in_range(queue_report("q").ready, 15000, 20000);
}

static void a_lower_priority_is_served_only_while_the_higher_are_full(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *low = CONSUMER(channel, .queue = "q", .push = true, .priority = -1);
    warren_consumer *normal = CONSUMER(channel, .queue = "q", .push = true, .prefetch = 2);
    warren_consumer *high =
        CONSUMER(channel, .queue = "q", .push = true, .prefetch = 2,
                 .arguments = WARREN_TABLE(warren_field_integer("x-priority", 5)));
    put("q", "abcde");
    assert_receives(low, "e");
    assert_receives(high, "ab");
    assert_receives(normal, "cd");
    assert_fails(TRY_CONSUME(.queue = "q",
                             .arguments = WARREN_TABLE(warren_field_string("x-priority", "high"))),
                 WARREN_ERR_INVALID, "x-priority");
}

static void a_single_active_consumer_hands_over_to_the_next_oldest(void **state)
{
    (void)state;
    QUEUE(.name = "q", .single_active_consumer = true);
    warren_channel *first = CHANNEL(0);
    warren_consumer *one = CONSUMER(first, .queue = "q", .prefetch = 1);
    warren_consumer *two = CONSUMER(channel, .queue = "q");
    warren_consumer *three = CONSUMER(channel, .queue = "q", .push = true);
    put("q", "abc");
    assert_receives(one, "a");
    assert_receives(two, "");
    warren_channel_close(first);
    assert_receives(three, "");
    assert_receives(two, "a'bc");
    assert_status(TRY_CONSUME(.queue = "q", .exclusive = true), WARREN_ERR_ACCESS);
}

static void an_exclusive_consumer_keeps_out_consumers_but_not_gets(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *only = CONSUMER(channel, .queue = "q", .exclusive = true);
    assert_fails(TRY_CONSUME(.queue = "q"), WARREN_ERR_ACCESS, "exclusive");
    put("q", "a");
    assert_drains("q", "a");
    warren_consumer_close(only);
    CONSUMER(channel, .queue = "q");
    assert_fails(TRY_CONSUME(.queue = "q", .exclusive = true), WARREN_ERR_ACCESS, "exclusive");
}

static void a_tag_is_unique_on_its_channel_while_in_use(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    const char *picked = warren_consumer_tag(CONSUMER(channel, .queue = "q"));
    assert_memory_equal(picked, "amq.ctag-", 9);
    assert_string_not_equal(warren_consumer_tag(CONSUMER(channel, .queue = "q", .tag = "")),
                            picked);
    warren_consumer *named = CONSUMER(channel, .queue = "q", .tag = "mine");
    assert_fails(TRY_CONSUME(.queue = "q", .tag = "mine"), WARREN_ERR_EXISTS, "mine");
    assert_fails(TRY_CONSUME(.queue = "q", .tag = long_name(256)), WARREN_ERR_INVALID, "255");
    CONSUMER(CHANNEL(0), .queue = "q", .tag = "mine");
    warren_consumer_close(named);
    CONSUMER(channel, .queue = "q", .tag = "mine");
}

static void count_wake(void *wakes)
{
    ++*(int *)wakes;
}

static void the_wake_hook_fires_once_for_each_dispatch(void **state)
{
    (void)state;
    static struct inbox inbox;
    static int wakes;
    RECHANNEL(.on_wake = count_wake, .context = &wakes);
    listen_with(&inbox, keep);
    dispatch_all();
    wakes = 0;
    put("q", "abc");
    assert_int_equal(wakes, 1);
    dispatch_all();
    wakes = 0;
    put("q", "d");
    assert_int_equal(wakes, 1);
    dispatch_all();
    RECHANNEL(0);
    wakes = 0;
    put("q", "e");
    assert_int_equal(wakes, 0);
    assert_string_equal(inbox.letters, "abcd");
}

static void the_descriptor_falls_silent_when_the_backlog_goes_elsewhere(void **state)
{
    (void)state;
    int descriptor = descriptor_of(channel);
    QUEUE(.name = "q", .message_ttl_ms = 10);
    put("q", "ab");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    next(consumer);
    assert_true(is_readable(descriptor));
    assert_receives(CONSUMER(CHANNEL(0), .queue = "q"), "b");
    assert_false(is_readable(descriptor));
    put("q", "cd");
    next(consumer);
    assert_done(warren_queue_purge(channel, "q", NULL));
    assert_false(is_readable(descriptor));
    put("q", "ef");
    next(consumer);
    advance(10);
    assert_false(is_readable(descriptor));
}

static void of_two_idle_event_loops_only_one_wakes_for_a_message(void **state)
{
    (void)state;
    warren_consumer *consumers[2];
    int descriptors[2];
    QUEUE(.name = "q");
    for (size_t i = 0; i < 2; i++) {
        warren_channel *loop = CHANNEL(0);
        descriptors[i] = descriptor_of(loop);
        consumers[i] = CONSUMER(loop, .queue = "q");
    }
    for (size_t turn = 0; turn < 4; turn++) {
        put("q", "a");
        assert_true(is_readable(descriptors[turn % 2]));
        assert_false(is_readable(descriptors[1 - turn % 2]));
        assert_receives(consumers[turn % 2], "a");
    }
}

static void the_descriptor_follows_a_channel_limit_and_a_hand_over(void **state)
{
    (void)state;
    int descriptor = descriptor_of(channel);
    QUEUE(.name = "q", .single_active_consumer = true);
    QUEUE(.name = "r");
    warren_consumer *active = CONSUMER(CHANNEL(0), .queue = "q");
    warren_consumer *standby = CONSUMER(channel, .queue = "q");
    CONSUMER(channel, .queue = "r");
    assert_done(warren_channel_set_prefetch(channel, 1));
    put("q", "ab");
    assert_false(is_readable(descriptor));
    warren_consumer_close(active);
    assert_true(is_readable(descriptor));
    warren_delivery *held = next(standby);
    put("r", "c");
    assert_false(is_readable(descriptor));
    assert_ok(warren_delivery_ack(held));
    assert_true(is_readable(descriptor));
}

static void a_busy_queue_does_not_starve_another_on_the_same_channel(void **state)
{
    (void)state;
    static struct inbox feeding;
    static struct inbox other;
    listen_with(&feeding, feed_itself);
    QUEUE(.name = "r");
    CONSUMER(channel, .queue = "r", .on_delivery = keep, .context = &other);
    put("q", "aaaa");
    put("r", "bc");
    for (int round = 0; round < 4; round++) {
        assert_true(dispatch_works(channel, 0));
    }
    assert_string_equal(other.letters, "bc");
}

static void hold(void *context, warren_delivery *delivery)
{
    (void)context;
    warren_delivery_release(delivery);
}

static void a_callback_consumer_hears_of_its_ack_timeout(void **state)
{
    (void)state;
    static struct inbox inbox;
    REOPEN(.ack_timeout_ms = 100);
    listen_with(&inbox, hold);
    put("q", "a");
    dispatch_all();
    advance(200);
    dispatch_all();
    assert_status(inbox.cause, WARREN_ERR_ACK_TIMEOUT);
    assert_drains("q", "a'");
}

static void count_and_hold(void *count, warren_delivery *delivery)
{
    ++*(int *)count;
    warren_delivery_release(delivery);
}

static void every_callback_consumer_of_a_crowd_gets_its_turn_as_others_close(void **state)
{
    (void)state;
    warren_consumer *crowd[12];
    int counts[COUNT(crowd)] = {0};
    QUEUE(.name = "q");
    for (size_t i = 0; i < COUNT(crowd); i++) {
        crowd[i] = CONSUMER(channel, .queue = "q", .prefetch = 2, .on_delivery = count_and_hold,
                            .context = &counts[i]);
    }
    /* Closed after the first has been alerted on behalf of the rest. */
    put("q", "abc");
    for (size_t i = 0; i < COUNT(crowd); i += 3) {
        warren_consumer_close(crowd[i]);
    }
    for (int left = 14; left; left--) {
        dispatch_all();
        assert_int_equal(queue_report("q").ready, 0);
        put("q", "d");
    }
    dispatch_all();
    assert_holds("q", "d");
    for (size_t i = 0; i < COUNT(crowd); i++) {
        assert_int_equal(counts[i], i % 3 ? 2 : 0);
    }
}

struct worker {
    warren_consumer *consumer;
    warren_delivery *held;
};

static void hold_one(void *context, warren_delivery *delivery)
{
    struct worker *worker = context;
    assert_null(worker->held);
    worker->held = delivery;
    put("q", warren_delivery_tag(delivery) % 4 ? "" : "b");
}

static void disturb(struct worker *worker, warren_channel *on, struct generator *generator)
{
    if (worker->held) {
        assert_ok((generator_below(generator, 4) ? warren_delivery_ack
                                                 : warren_delivery_requeue)(worker->held));
        worker->held = NULL;
    } else if (!worker->consumer) {
        worker->consumer =
            CONSUMER(on, .queue = "q", .prefetch = 1, .on_delivery = hold_one,
                     .priority = generator_below(generator, 8) == 0, .context = worker);
    } else {
        warren_consumer_close(worker->consumer);
        worker->consumer = NULL;
    }
}

static void no_message_waits_while_one_of_a_changing_crowd_has_room(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(1);
    struct worker workers[24] = {0};
    warren_channel *channels[] = {channel, CHANNEL(0), CHANNEL(0)};
    QUEUE(.name = "q");
    descriptor_of(channels[2]);
    for (int round = 0; round < 5000; round++) {
        warren_channel *paused = channels[generator_below(&generator, COUNT(channels))];
        warren_channel_pause(paused, generator_below(&generator, 4) == 0);
        for (int step = 0; step < 6; step++) {
            size_t at = generator_below(&generator, COUNT(workers));
            disturb(&workers[at], channels[at % COUNT(channels)], &generator);
            put("q", generator_below(&generator, 8) || queue_report("q").ready > 3 ? "" : "a");
        }
        warren_channel_pause(paused, false);
        for (size_t idle = 0, turn = 0; idle < COUNT(channels); turn++) {
            idle = dispatch_works(channels[turn % COUNT(channels)], 0) ? 0 : idle + 1;
        }
        bool has_ready = queue_report("q").ready;
        for (size_t at = 0; at < COUNT(workers); at++) {
            assert_false(has_ready && workers[at].consumer && !workers[at].held);
        }
    }
}

static void fill_up_and_recruit(void *count, warren_delivery *delivery)
{
    warren_delivery_release(delivery);
    CONSUMER(channel, .queue = "q", .on_delivery = count_and_hold, .context = count);
    put("q", "b");
}

static void a_full_consumer_does_not_hold_up_another_on_its_channel(void **state)
{
    (void)state;
    int count = 0;
    QUEUE(.name = "q");
    CONSUMER(channel, .queue = "q", .prefetch = 1, .on_delivery = fill_up_and_recruit,
             .context = &count);
    put("q", "a");
    dispatch_all();
    assert_int_equal(count, 1);
}

static void closing_a_consumer_leaves_the_others_deliveries_in_order(void **state)
{
    (void)state;
    static struct inbox inbox;
    warren_consumer *consumers[3];
    QUEUE(.name = "q");
    for (size_t i = 0; i < COUNT(consumers); i++) {
        consumers[i] = CONSUMER(channel, .queue = "q", .push = true, .prefetch = 1,
                                .on_delivery = keep, .context = &inbox);
    }
    put("q", "abc");
    warren_consumer_close(consumers[1]);
    dispatch_all();
    assert_string_equal(inbox.letters, "acb");
}

static void consumers_that_time_out_together_pass_nothing_to_each_other(void **state)
{
    (void)state;
    QUEUE(.name = "q", .ack_timeout_ms = 100);
    warren_consumer *slow[] = {CONSUMER(channel, .queue = "q", .push = true),
                               CONSUMER(channel, .queue = "q", .push = true)};
    put("q", "ab");
    assert_receives(slow[0], "a");
    assert_receives(slow[1], "b");
    advance(60);
    warren_consumer *later =
        CONSUMER(channel, .queue = "q", .priority = 1, .push = true, .prefetch = 1);
    put("q", "c");
    assert_receives(later, "c");
    advance(60);
    assert_int_equal(queue_report("q").consumers, 1);
    assert_drains("q", "a'b'");
    advance(60);
    assert_drains("q", "c'");
}

static void an_auto_ack_consumer_waits_while_its_channel_is_at_its_prefetch(void **state)
{
    (void)state;
    struct inbox inbox = {0};
    QUEUE(.name = "q");
    QUEUE(.name = "free");
    assert_done(warren_channel_set_prefetch(channel, 1));
    put("q", "ab");
    assert_receives(CONSUMER(channel, .queue = "q", .push = true), "a");
    CONSUMER(channel, .queue = "free", .auto_ack = true, .on_delivery = keep, .context = &inbox);
    warren_channel_pause(channel, true);
    put("free", "c");
    warren_channel_pause(channel, false);
    dispatch_all();
    assert_string_equal(inbox.letters, "");
    assert_done(warren_channel_set_prefetch(channel, 3));
    dispatch_all();
    assert_string_equal(inbox.letters, "c");
}

static void a_paused_consumer_does_not_keep_freed_prefetch_from_another(void **state)
{
    (void)state;
    struct inbox inbox = {0};
    listen_with(&inbox, keep);
    QUEUE(.name = "other");
    assert_done(warren_channel_set_prefetch(channel, 1));
    warren_channel_pause(channel, true);
    put("q", "a");
    int descriptor = descriptor_of(channel);
    put("other", "bc");
    warren_delivery *first = next(CONSUMER(channel, .queue = "other", .push = true));
    assert_false(is_readable(descriptor));
    assert_ok(warren_delivery_ack(first));
    assert_true(is_readable(descriptor));
    warren_consumer_close(inbox.consumer);
}

static void preferred_consumers_take_turns_ahead_of_a_crowd(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    warren_consumer *oldest = CONSUMER(channel, .queue = "q", .push = true);
    for (int at = 0; at < 10; at++) {
        CONSUMER(channel, .queue = "q", .push = true);
    }
    warren_consumer *first =
        CONSUMER(channel, .queue = "q", .push = true, .prefetch = 2, .priority = 1);
    warren_consumer *second =
        CONSUMER(channel, .queue = "q", .push = true, .prefetch = 2, .priority = 1);
    put("q", "abcde");
    assert_receives(first, "ac");
    assert_receives(second, "bd");
    assert_receives(oldest, "e");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_blocking_call_times_out_or_wakes_for_a_lone_message),
        broker_test(a_batch_takes_what_is_ready_within_capacity_and_prefetch),
        broker_test(a_missing_place_for_a_result_is_named_and_takes_nothing),
        broker_test(callbacks_run_only_inside_dispatch),
        broker_test(a_callback_may_ack_declare_publish_and_cancel_itself),
        broker_test(a_callback_may_close_its_channel),
        broker_test(dispatch_returns_even_if_work_never_ends),
        broker_test(a_pause_stops_callbacks_at_once),
        broker_test(a_paused_push_consumer_leaves_new_messages_to_others),
        broker_test(deleting_a_queue_tells_each_kind_of_consumer),
        broker_test(a_consumer_that_fails_to_open_is_never_closed),
        broker_test(the_descriptor_is_readable_exactly_while_next_has_a_delivery),
        broker_test(the_descriptor_is_readable_exactly_while_dispatch_has_work),
        broker_test(the_descriptor_covers_every_consumer_of_the_channel),
        broker_test(a_busy_pull_consumer_hoards_nothing),
        broker_test(push_consumers_take_turns_in_the_order_they_came),
        broker_test(what_was_only_set_aside_is_not_marked_redelivered),
        broker_test(a_push_consumer_that_stops_reading_holds_only_a_small_buffer),
        broker_test(a_lower_priority_is_served_only_while_the_higher_are_full),
        broker_test(a_single_active_consumer_hands_over_to_the_next_oldest),
        broker_test(an_exclusive_consumer_keeps_out_consumers_but_not_gets),
        broker_test(a_tag_is_unique_on_its_channel_while_in_use),
        broker_test(the_wake_hook_fires_once_for_each_dispatch),
        broker_test(the_descriptor_falls_silent_when_the_backlog_goes_elsewhere),
        broker_test(of_two_idle_event_loops_only_one_wakes_for_a_message),
        broker_test(the_descriptor_follows_a_channel_limit_and_a_hand_over),
        broker_test(a_busy_queue_does_not_starve_another_on_the_same_channel),
        broker_test(a_callback_consumer_hears_of_its_ack_timeout),
        broker_test(every_callback_consumer_of_a_crowd_gets_its_turn_as_others_close),
        broker_test(no_message_waits_while_one_of_a_changing_crowd_has_room),
        broker_test(a_full_consumer_does_not_hold_up_another_on_its_channel),
        broker_test(closing_a_consumer_leaves_the_others_deliveries_in_order),
        broker_test(consumers_that_time_out_together_pass_nothing_to_each_other),
        broker_test(an_auto_ack_consumer_waits_while_its_channel_is_at_its_prefetch),
        broker_test(a_paused_consumer_does_not_keep_freed_prefetch_from_another),
        broker_test(preferred_consumers_take_turns_ahead_of_a_crowd),
    };
    return cmocka_run_group_tests_name("consume", tests, NULL, NULL);
}
