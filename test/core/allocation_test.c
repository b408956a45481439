/*
 * Fails the Nth allocation of each story, for every N, in three ways.
 *
 * A call that reports no memory has changed nothing, so it is repeated, and the story must then
 * end exactly as it does without a fault. Nothing may leak, even if memory never comes back.
 */
#include "scene.h"

#include <stdio.h>

enum shortage {
    SHORTAGE_ONCE,
    SHORTAGE_UNTIL_NOTICED,
    SHORTAGE_FOR_GOOD, /* The story is abandoned, and the broker closed without memory. */
    SHORTAGE_KINDS
};

/* Spans of time are long beside the pause after which the broker retries its own work. */
enum {
    MINUTE_MS = 60000,
    RECOVERY_MS = 100
};

static enum shortage shortage;
static bool recovered;
static size_t failing_nth;
static jmp_buf abandoned;

/* Once the fault has struck, gives memory back and lets the broker catch up. */
static void recover(void)
{
    if (recovered || scene_allocator.failures == 0) {
        return;
    }
    if (shortage == SHORTAGE_FOR_GOOD) {
        longjmp(abandoned, 1);
    }
    recovered = true;
    counting_allocator_fail(&scene_allocator, 0, false);
    if (broker) {
        advance(RECOVERY_MS);
    }
}

static void check(bool holds, const char *what, int line)
{
    if (!holds) {
        fail_msg("line %d: %s, after allocation %zu failed in way %d", line, what, failing_nth,
                 (int)shortage);
    }
}

static bool must_repeat(warren_status status, warren_status wanted, int line)
{
    bool short_of_memory = status == WARREN_ERR_NO_MEMORY && scene_allocator.failures > 0;
    check(status == wanted || short_of_memory, warren_status_text(status), line);
    recover();
    return short_of_memory;
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define GIVES(wanted, call)                                                                        \
    while (must_repeat(call, wanted, __LINE__)) {                                                  \
    }
#define DO(call) GIVES(WARREN_OK, call)

static void wait_a_minute(void)
{
    recover();
    advance(MINUTE_MS + 2 * RECOVERY_MS);
    recover();
}

static bool body_is(const warren_delivery *delivery, char letter)
{
    warren_bytes body = warren_delivery_body(delivery);
    return body.size > 0 && ((const char *)body.data)[body.size - 1] == letter;
}

static warren_delivery *take(const char *queue, char letter, int line)
{
    warren_delivery *delivery = NULL;
    while (must_repeat(warren_queue_get(channel, queue, false, &delivery, NULL), WARREN_OK, line)) {
    }
    check(body_is(delivery, letter), "a wrong message", line);
    return delivery;
}

/* Takes and acknowledges these letters, after which the queue must be empty. */
static void take_all(const char *queue, const char *letters, int line)
{
    for (; *letters; letters++) {
        check(warren_delivery_ack(take(queue, *letters, line)) == WARREN_OK, "no ack", line);
    }
    warren_delivery *none = NULL;
    while (
        must_repeat(warren_queue_get(channel, queue, true, &none, NULL), WARREN_ERR_EMPTY, line)) {
    }
}

#define TAKE(queue, letter) take(queue, letter, __LINE__)
#define TAKE_ALL(queue, letters) take_all(queue, letters, __LINE__)

/* Settling frees the handle whatever happens, so it has to work without memory. */
#define SETTLE(call) (CHECK((call) == WARREN_OK), recover())

/* Without the memory to send a message on, the broker does that later, and for the same reason. */
static void check_death(char letter, const char *reason)
{
    warren_delivery *delivery = TAKE("dead", letter);
    warren_properties properties;
    warren_value first;
    CHECK(warren_properties_decode(warren_delivery_content(delivery).encoded_properties,
                                   &properties) == WARREN_OK);
    CHECK(warren_table_find(properties.headers, "x-first-death-reason", &first));
    assert_text(first.bytes, reason);
    SETTLE(warren_delivery_ack(delivery));
}

static void send_letters(const char *queue, const char *letters)
{
    for (; *letters; letters++) {
        DO(TRY_PUBLISH(.routing_key = queue, .body = {letters, 1}));
    }
}

static void declare_with_dead(warren_queue_options options)
{
    options.dead_letter_exchange = "";
    options.dead_letter_routing_key = "dead";
    DO(TRY_QUEUE(.name = "dead"));
    DO(warren_queue_declare(channel, &options, NULL));
}

/* ---- Stories ------------------------------------------------------------------------------- */

static void routing(void)
{
    warren_table wanted = WARREN_TABLE(warren_field_integer("zone", 4));
    DO(TRY_EXCHANGE(.name = "top", .type = WARREN_EXCHANGE_TOPIC, .alternate_exchange = "rest"));
    DO(TRY_EXCHANGE(.name = "rest", .type = WARREN_EXCHANGE_FANOUT, .auto_delete = true));
    DO(TRY_EXCHANGE(.name = "ring", .type = WARREN_EXCHANGE_CONSISTENT_HASH));
    DO(TRY_QUEUE(.name = "q", .arguments = wanted));
    DO(TRY_BIND(.exchange = "top", .key = "#.temperature.*", .destination = "q"));
    DO(TRY_BIND(.exchange = "rest", .destination = "q"));
    DO(TRY_BIND(.exchange = "ring", .key = "3", .destination = "q"));
    DO(TRY_BIND(.exchange = "amq.direct", .key = "copy", .destination = "q"));
    DO(TRY_BIND(.exchange = "amq.match", .arguments = wanted, .destination = "q"));
    warren_binding link = {.exchange = "amq.match", .arguments = wanted, .destination = "ring"};
    DO(warren_exchange_bind(channel, &link));

    warren_value copy = string_value("copy");
    warren_table hidden = WARREN_TABLE(warren_field_array("BCC", (warren_array){&copy, 1, {0}}));
    DO(TRY_PUBLISH(.exchange = "top", .routing_key = "a.temperature.b", .body = {"a", 1}));
    DO(TRY_PUBLISH(.exchange = "top", .routing_key = "other", .body = {"b", 1}));
    DO(TRY_PUBLISH(.exchange = "amq.match", .body = {"c", 1}, PROPERTIES(.headers = wanted)));
    DO(TRY_PUBLISH(.exchange = "amq.direct", .body = {"d", 1}, PROPERTIES(.headers = hidden)));
    DO(warren_exchange_unbind(channel, &link));
    DO(warren_queue_unbind(channel, &(warren_binding){.exchange = "rest", .destination = "q"}));
    GIVES(WARREN_ERR_UNROUTABLE, TRY_PUBLISH(.exchange = "top", .mandatory = true));
    DO(warren_exchange_delete(channel, "top", 0));
    TAKE_ALL("q", "abcd");
    DO(warren_queue_delete(channel, "q", 0, NULL));
    GIVES(WARREN_ERR_UNROUTABLE, TRY_PUBLISH(.exchange = "ring"));
}

static void fanning_out(void)
{
    static const char *const queues[] = {"a", "b", "c"};
    for (size_t i = 0; i < COUNT(queues); i++) {
        DO(TRY_QUEUE(.name = queues[i]));
        DO(TRY_BIND(.exchange = "amq.fanout", .destination = queues[i]));
    }
    /* A queue with no memory may refuse a message that the others have taken. */
    warren_status status = WARREN_OK;
    DO((status = TRY_PUBLISH(.exchange = "amq.fanout", .body = {"m", 1}),
        status == WARREN_ERR_REFUSED && scene_allocator.failures ? WARREN_OK : status));
    uint64_t copies = 0;
    for (size_t i = 0; i < COUNT(queues); i++) {
        uint64_t count = 0;
        DO(warren_queue_purge(channel, queues[i], &count));
        CHECK(count <= 1);
        copies += count;
    }
    CHECK(status == WARREN_OK ? copies == COUNT(queues) : copies < COUNT(queues));
}

static void count_release(void *context)
{
    ++*(int *)context;
}

/* A publish that fails has used up the body. */
static warren_status publish_in_parts(warren_bytes first, warren_bytes second)
{
    DO(warren_body_begin(channel, first.size + second.size));
    DO(warren_body_append(channel, first));
    DO(warren_body_append(channel, second));
    return TRY_PUBLISH(.routing_key = "q", .body_appended = true);
}

static void bodies(void)
{
    static char large[100000];
    static int lent;
    static int released;
    lent = released = 0;
    memset(large, 'l', sizeof large);
    warren_message message = {.routing_key = "q", .body = {large, sizeof large}};
    DO(TRY_QUEUE(.name = "q"));
    DO(warren_publish(channel, &message));
    DO((lent++, warren_publish_owned(channel, &message, count_release, &released)));
    DO(warren_publish_batch(channel, &message, 1, NULL));
    DO(publish_in_parts(message.body, warren_text("p")));
    TAKE_ALL("q", "lllp");
    DO(warren_queue_delete(channel, "q", 0, NULL));
    warren_channel_close(channel);
    CHECK(released == lent);
}

static void consuming(void)
{
    warren_channel *other = NULL;
    warren_consumer *consumer = NULL;
    warren_delivery *delivery = NULL;
    int descriptor = -1;
    DO(TRY_QUEUE(.name = "q", .single_active_consumer = true));
    DO(warren_channel_open(broker, NULL, &other));
    DO(warren_channel_descriptor(other, &descriptor));
    DO(warren_channel_set_prefetch(other, 8));
    DO(warren_consumer_open(other, &(warren_consumer_options){.queue = "q", .push = true},
                            &consumer));
    send_letters("q", "abcdefghij");
    for (const char *letter = "abcdefg"; *letter; letter++) {
        DO(warren_consumer_next(consumer, 0, &delivery));
        CHECK(body_is(delivery, *letter));
        warren_delivery_release(delivery);
    }
    DO(warren_channel_settle(other, 2, WARREN_ACK));
    DO(warren_channel_settle_up_to(other, 3, WARREN_REJECT));
    DO(warren_channel_settle(other, 5, WARREN_REQUEUE));
    DO(warren_channel_recover(other));
    warren_channel_close(other);
    recover();
    TAKE_ALL("q", "defghij");
}

static void acknowledge(void *context, warren_delivery *delivery)
{
    ++*(int *)context;
    CHECK(warren_delivery_ack(delivery) == WARREN_OK);
}

static void callbacks(void)
{
    static int received;
    received = 0;
    warren_consumer *consumer = NULL;
    warren_consumer_options options = {
        .queue = "q", .on_delivery = acknowledge, .context = &received};
    DO(TRY_QUEUE(.name = "q", .auto_delete = true));
    DO(warren_consumer_open(channel, &options, &consumer));
    send_letters("q", "abc");
    for (int round = 0; round < 6; round++) {
        (void)warren_channel_dispatch(channel, 0, NULL);
        recover();
    }
    CHECK(received == 3);
    warren_consumer_close(consumer);
    recover();
    GIVES(WARREN_ERR_NOT_FOUND, TRY_QUEUE(.name = "q", .passive = true));
}

static bool count_peeked(void *context, const warren_peeked *peeked)
{
    (void)peeked;
    ++*(int *)context;
    return true;
}

static void limits_and_priorities(void)
{
    declare_with_dead((warren_queue_options){.name = "q", .max_length = 2, .max_priority = 9});
    declare_with_dead((warren_queue_options){
        .name = "strict", .max_length = 1, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    send_letters("q", "abc");
    DO(TRY_PUBLISH(.routing_key = "q", .body = {"d", 1}, PROPERTIES(.priority = 5)));
    send_letters("strict", "e");
    GIVES(WARREN_ERR_REFUSED, TRY_PUBLISH(.routing_key = "strict", .body = {"f", 1}));
    int peeked = 0;
    DO((peeked = 0, warren_queue_peek(channel, "q", 9, count_peeked, &peeked)));
    CHECK(peeked == 2);
    TAKE_ALL("q", "bc");
    TAKE_ALL("strict", "e");
    TAKE_ALL("dead", "ad");
}

static void dead_letters_and_redrive(void)
{
    declare_with_dead((warren_queue_options){.name = "q", .delivery_limit = 1});
    send_letters("q", "a");
    SETTLE(warren_delivery_reject(TAKE("q", 'a')));
    TAKE_ALL("q", "");
    check_death('a', "rejected");
    send_letters("q", "b");
    SETTLE(warren_delivery_requeue(TAKE("q", 'b')));
    SETTLE(warren_delivery_requeue(TAKE("q", 'b')));
    TAKE_ALL("q", "");
    check_death('b', "delivery_limit");
    send_letters("q", "ab");
    SETTLE(warren_delivery_reject(TAKE("q", 'a')));
    SETTLE(warren_delivery_reject(TAKE("q", 'b')));
    DO(warren_queue_redrive(channel, "dead", 0, NULL));
    TAKE_ALL("q", "ab");
    TAKE_ALL("dead", "");
}

static void expiry_delays_and_retries(void)
{
    declare_with_dead((warren_queue_options){.name = "q", .retry_delay_ms = MINUTE_MS});
    DO(TRY_QUEUE(.name = "idle", .expires_ms = MINUTE_MS));
    DO(TRY_EXCHANGE(.name = "later", .delayed = true));
    DO(TRY_BIND(.exchange = "later", .destination = "q"));
    send_letters("q", "a");
    DO(TRY_PUBLISH(.routing_key = "q", .body = {"b", 1}, PROPERTIES(.expiration_ms = MINUTE_MS)));
    DO(TRY_PUBLISH(.routing_key = "q", .body = {"c", 1}, .delay_ms = 2 * MINUTE_MS));
    DO(TRY_PUBLISH(.exchange = "later", .body = {"d", 1},
                   PROPERTIES(.headers =
                                  WARREN_TABLE(warren_field_integer("x-delay", 3 * MINUTE_MS)))));
    SETTLE(warren_delivery_requeue(TAKE("q", 'a')));
    wait_a_minute();
    TAKE_ALL("q", "a");
    TAKE_ALL("dead", "b");
    wait_a_minute();
    TAKE_ALL("q", "c");
    wait_a_minute();
    TAKE_ALL("q", "d");
    GIVES(WARREN_ERR_NOT_FOUND, TRY_QUEUE(.name = "idle", .passive = true));
}

static void an_ack_timeout(void)
{
    warren_consumer *consumer = NULL;
    warren_delivery *delivery = NULL;
    DO(TRY_QUEUE(.name = "q", .ack_timeout_ms = MINUTE_MS));
    DO(warren_consumer_open(channel, &(warren_consumer_options){.queue = "q"}, &consumer));
    send_letters("q", "a");
    DO(warren_consumer_next(consumer, 0, &delivery));
    wait_a_minute();
    GIVES(WARREN_ERR_ACK_TIMEOUT, warren_consumer_next(consumer, 0, &(warren_delivery *){NULL}));
    TAKE_ALL("q", "a");
}

static void deduplication(void)
{
    DO(TRY_QUEUE(.name = "q", .deduplication_ms = MINUTE_MS));
    for (const char *letter = "abacbd"; *letter; letter++) {
        DO(TRY_PUBLISH(.routing_key = "q", .body = {letter, 1},
                       PROPERTIES(.message_id = {letter, 1})));
    }
    TAKE_ALL("q", "abcd");
}

static void transactions(void)
{
    DO(TRY_QUEUE(.name = "q"));
    send_letters("q", "ab");
    DO(warren_transaction_select(channel));
    send_letters("q", "x");
    DO(warren_transaction_rollback(channel));
    warren_delivery_release(TAKE("q", 'a'));
    DO(warren_channel_settle(channel, 1, WARREN_ACK));
    SETTLE(warren_delivery_requeue(TAKE("q", 'b')));
    send_letters("q", "cd");
    DO(warren_transaction_commit(channel));
    warren_channel_close(channel);
    DO(warren_channel_open(broker, NULL, &channel));
    TAKE_ALL("q", "bcd");
}

static void replies(void)
{
    warren_consumer *consumer = NULL;
    warren_delivery *reply = NULL;
    warren_consumer_options options = {.queue = WARREN_REPLY_TO, .auto_ack = true};
    DO(TRY_QUEUE(.name = "q"));
    DO(warren_consumer_open(channel, &options, &consumer));
    DO(TRY_PUBLISH(.routing_key = "q", .body = {"a", 1},
                   PROPERTIES(.reply_to = WARREN_TEXT_INIT(WARREN_REPLY_TO))));
    warren_delivery *request = TAKE("q", 'a');
    DO(warren_reply(channel, request, warren_text("b")));
    DO(warren_consumer_next(consumer, 0, &reply));
    CHECK(body_is(reply, 'b'));
    warren_consumer_close(consumer);
    GIVES(WARREN_ERR_TIMEOUT,
          warren_request(channel, &(warren_message){.routing_key = "q"}, 0, &reply));
}

#define COUNTER(name, report)                                                                      \
    static bool name(void *context, const report *item)                                            \
    {                                                                                              \
        (void)item;                                                                                \
        return ++*(int *)context;                                                                  \
    }
COUNTER(count_vhost, warren_vhost_report)
COUNTER(count_exchange, warren_exchange_report)
COUNTER(count_queue, warren_queue_report)
COUNTER(count_binding, warren_binding_report)
COUNTER(count_connection, warren_connection_report)
COUNTER(count_channel, warren_channel_report)
COUNTER(count_consumer, warren_consumer_report)

#define LISTS(wanted, list, visit)                                                                 \
    do {                                                                                           \
        int count = 0;                                                                             \
        DO((count = 0, list(channel, &(warren_filter){.vhost = "v"}, visit, &count)));             \
        CHECK(count == (wanted));                                                                  \
    } while (0)

static void vhosts_and_users(void)
{
    warren_connection *connection = NULL;
    warren_channel *guest = NULL;
    warren_consumer *consumer = NULL;
    warren_queue_info info;
    warren_connection_options login = {
        .vhost = "v", .user = "u", .password = WARREN_TEXT_INIT("p"), .name = "visitor"};
    DO(warren_vhost_set(channel, &(warren_vhost_options){.name = "v"}));
    DO(warren_user_set(channel, &(warren_user){.name = "u", .password = "p"}));
    DO(warren_permission_set(channel, &(warren_permission){"u", "v", ".*", "^amq", "^amq"}));
    DO(warren_connection_open(broker, &login, &connection));
    DO(warren_channel_open(broker, &(warren_channel_options){.connection = connection}, &guest));
    DO(warren_queue_declare(guest, &(warren_queue_options){.exclusive = true}, &info));
    DO(warren_queue_bind(guest,
                         &(warren_binding){.exchange = "amq.topic", .destination = info.name}));
    DO(warren_consumer_open(guest, &(warren_consumer_options){.queue = info.name}, &consumer));
    LISTS(1, warren_vhost_list, count_vhost);
    LISTS(6, warren_exchange_list, count_exchange);
    LISTS(1, warren_queue_list, count_queue);
    LISTS(1, warren_binding_list, count_binding);
    LISTS(1, warren_connection_list, count_connection);
    LISTS(1, warren_channel_list, count_channel);
    LISTS(1, warren_consumer_list, count_consumer);
    warren_connection_close(connection);
    recover();
    LISTS(0, warren_queue_list, count_queue);
    DO(warren_vhost_delete(channel, "v"));
    DO(warren_user_delete(channel, "u"));
}

static void policies(void)
{
    warren_table limit = WARREN_TABLE(warren_field_integer("max-length", 1),
                                      warren_field_string("dead-letter-exchange", "amq.fanout"));
    DO(TRY_QUEUE(.name = "q"));
    DO(TRY_QUEUE(.name = "dead"));
    DO(TRY_BIND(.exchange = "amq.fanout", .destination = "dead"));
    DO(TRY_POLICY(.name = "short", .pattern = "^q$", .definition = limit));
    send_letters("q", "ab");
    DO(warren_policy_delete(channel, NULL, "short"));
    send_letters("q", "c");
    TAKE_ALL("q", "bc");
    TAKE_ALL("dead", "a");
    DO(warren_parameter_set(channel, &(warren_parameter){NULL, "part", "name", limit}));
    DO(warren_parameter_delete(channel, NULL, "part", "name"));
}

/* ---- Running them -------------------------------------------------------------------------- */

struct story {
    const char *name;
    void (*tell)(void);
};

static void ignore_event(void *context, const warren_event *event)
{
    (void)context;
    (void)event;
}

/* Returns whether the fault struck. */
static bool tell_with_fault(const struct story *story)
{
    warren_broker_options options = {
        .ephemeral = true,
        .manual_timers = true,
        .on_event = shortage == SHORTAGE_ONCE ? NULL : ignore_event,
        .host = {.allocator = counting_allocator_hooks(&scene_allocator),
                 .clock = fake_clock_hooks(&scene_clock)}};
    recovered = false;
    counting_allocator_fail(&scene_allocator, failing_nth, shortage != SHORTAGE_ONCE);
    if (setjmp(abandoned) == 0) {
        DO(warren_broker_open(&options, &broker));
        DO(warren_channel_open(broker, NULL, &channel));
        story->tell();
    }
    warren_broker_close(broker);
    broker = NULL;
    CHECK(scene_allocator.live_blocks == 0);
    return recovered || scene_allocator.failures > 0;
}

static void fail_every_allocation(void **state)
{
    broker = NULL;
    memset(&scene_allocator, 0, sizeof scene_allocator);
    for (shortage = 0; shortage < SHORTAGE_KINDS; shortage++) {
        for (failing_nth = 1; tell_with_fault(*state); failing_nth++) {
        }
        assert_true(failing_nth > 10);
    }
}

/* clang-format off */
#define STORY(tell) {#tell, tell}
/* clang-format on */

int main(void)
{
    static struct story stories[] = {
        STORY(routing),
        STORY(fanning_out),
        STORY(bodies),
        STORY(consuming),
        STORY(callbacks),
        STORY(limits_and_priorities),
        STORY(dead_letters_and_redrive),
        STORY(expiry_delays_and_retries),
        STORY(an_ack_timeout),
        STORY(deduplication),
        STORY(transactions),
        STORY(replies),
        STORY(vhosts_and_users),
        STORY(policies),
    };
    struct CMUnitTest tests[COUNT(stories)];
    for (size_t i = 0; i < COUNT(stories); i++) {
        tests[i] = (struct CMUnitTest){.name = stories[i].name,
                                       .test_func = fail_every_allocation,
                                       .initial_state = &stories[i]};
    }
    return cmocka_run_group_tests_name("allocation", tests, NULL, NULL);
}
