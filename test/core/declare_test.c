/* Declaring, purging and deleting queues, and who owns them. */
#include "scene.h"

static warren_status declare_with(warren_field argument)
{
    return TRY_QUEUE(.name = "q", .arguments = WARREN_TABLE(argument));
}

static void a_declaration_reports_live_counts(void **state)
{
    (void)state;
    warren_queue_info info;
    QUEUE(.name = "q");
    put("q", "abc");
    PUBLISH(.routing_key = "q", .delay_ms = 10);
    next(CONSUMER(channel, .queue = "q"));
    assert_done(warren_queue_declare(channel, &(warren_queue_options){.name = "q"}, &info));
    assert_string_equal(info.name, "q");
    assert_int_equal(info.ready, 2);
    assert_int_equal(info.delayed, 1);
    assert_int_equal(info.consumers, 1);
}

static void the_broker_picks_a_name_that_only_a_passive_declaration_may_repeat(void **state)
{
    (void)state;
    warren_queue_info first;
    warren_queue_info second;
    assert_done(warren_queue_declare(channel, NULL, &first));
    assert_done(warren_queue_declare(channel, &(warren_queue_options){.name = ""}, &second));
    assert_memory_equal(first.name, "amq.gen-", 8);
    assert_string_not_equal(first.name, second.name);
    QUEUE(.name = first.name, .passive = true);
    assert_fails(TRY_QUEUE(.name = first.name), WARREN_ERR_ACCESS, "amq.");
}

static void a_name_has_at_most_255_bytes(void **state)
{
    (void)state;
    QUEUE(.name = long_name(255));
    assert_fails(TRY_QUEUE(.name = long_name(256)), WARREN_ERR_INVALID, "255");
    put(long_name(255), "a");
    assert_drains(long_name(255), "a");
}

static void calls_on_a_missing_queue_name_it(void **state)
{
    (void)state;
    warren_delivery *delivery;
    uint64_t count = 7;
    assert_fails(TRY_QUEUE(.name = "q", .passive = true), WARREN_ERR_NOT_FOUND, "'q'");
    assert_fails(TRY_CONSUME(.queue = "q"), WARREN_ERR_NOT_FOUND, "'q'");
    assert_fails(warren_queue_purge(channel, "q", NULL), WARREN_ERR_NOT_FOUND, "'q'");
    assert_fails(warren_queue_redrive(channel, "q", 0, NULL), WARREN_ERR_NOT_FOUND, "'q'");
    assert_fails(warren_queue_get(channel, "q", false, &delivery, NULL), WARREN_ERR_NOT_FOUND,
                 "'q'");
    assert_done(warren_queue_delete(channel, "q", 0, &count));
    assert_int_equal(count, 0);
}

static void a_missing_name_is_invalid(void **state)
{
    (void)state;
    warren_delivery *delivery;
    assert_fails(TRY_CONSUME(.queue = NULL), WARREN_ERR_INVALID, "name");
    assert_fails(warren_queue_purge(channel, NULL, NULL), WARREN_ERR_INVALID, "name");
    assert_fails(warren_queue_delete(channel, NULL, 0, NULL), WARREN_ERR_INVALID, "name");
    assert_fails(warren_queue_get(channel, NULL, false, &delivery, NULL), WARREN_ERR_INVALID,
                 "name");
}

static void a_mismatch_names_the_setting_and_changes_nothing(void **state)
{
    (void)state;
    static const struct {
        const char *setting;
        warren_queue_options options;
    } rows[] = {{"durable", {.durable = true}},
                {"auto_delete", {.auto_delete = true}},
                {"x-message-ttl", {.message_ttl_ms = WARREN_ZERO}},
                {"x-expires", {.expires_ms = 1}},
                {"x-max-length", {.max_length = 1}},
                {"x-max-length-bytes", {.max_bytes = 1}},
                {"x-overflow", {.overflow = WARREN_OVERFLOW_REJECT_PUBLISH}},
                {"x-max-priority", {.max_priority = 1}},
                {"x-dead-letter-exchange", {.dead_letter_exchange = ""}},
                {"x-delivery-limit", {.delivery_limit = 1}},
                {"x-retry-delay", {.retry_delay_ms = 1}},
                {"x-deduplication-window", {.deduplication_ms = 1}},
                {"x-single-active-consumer", {.single_active_consumer = true}},
                {"x-queue-mode", {.lazy = true}}};
    QUEUE(.name = "q");
    for (size_t i = 0; i < COUNT(rows); i++) {
        warren_queue_options options = rows[i].options;
        options.name = "q";
        assert_fails(warren_queue_declare(channel, &options, NULL), WARREN_ERR_MISMATCH,
                     rows[i].setting);
        assert_contains(warren_channel_error(channel), "'q'");
        options.passive = true;
        assert_done(warren_queue_declare(channel, &options, NULL));
    }
    put("q", "abc");
    advance(10);
    assert_drains("q", "abc");
}

static void typed_fields_and_arguments_are_the_same_settings(void **state)
{
    (void)state;
    QUEUE(.name = "q", .message_ttl_ms = WARREN_ZERO, .expires_ms = 2, .max_length = 3,
          .max_bytes = 4, .overflow = WARREN_OVERFLOW_REJECT_PUBLISH_DLX, .max_priority = 5,
          .dead_letter_exchange = "x", .dead_letter_routing_key = "k", .delivery_limit = 6,
          .retry_delay_ms = 7, .retry_max_delay_ms = 8, .deduplication_ms = 9,
          .deduplication_size = 10, .ack_timeout_ms = 11, .single_active_consumer = true,
          .lazy = true);
    QUEUE(.name = "q",
          .arguments = WARREN_TABLE(
              warren_field_integer("x-message-ttl", 0), warren_field_integer("x-expires", 2),
              {WARREN_TEXT_INIT("x-max-length"), {.type = WARREN_TYPE_INT8, .integer = 3}},
              warren_field_integer("x-max-length-bytes", 4),
              warren_field_string("x-overflow", "reject-publish-dlx"),
              warren_field_integer("x-max-priority", 5),
              warren_field_string("x-dead-letter-exchange", "x"),
              warren_field_string("x-dead-letter-routing-key", "k"),
              warren_field_integer("x-delivery-limit", 6), warren_field_integer("x-retry-delay", 7),
              warren_field_integer("x-retry-max-delay", 8),
              warren_field_integer("x-deduplication-window", 9),
              warren_field_integer("x-deduplication-size", 10),
              warren_field_integer("x-consumer-timeout", 11),
              warren_field_bool("x-single-active-consumer", true),
              warren_field_string("x-queue-mode", "lazy"),
              warren_field_string("x-queue-type", "classic"),
              warren_field_string("x-unknown", "is ignored")));
}

static void a_bad_argument_is_refused_by_name(void **state)
{
    (void)state;
    const warren_field arguments[] = {
        warren_field_integer("x-message-ttl", -1),
        warren_field_string("x-message-ttl", "1000"),
        warren_field_integer("x-expires", 0),
        warren_field_real("x-max-length", 1.5),
        warren_field_integer("x-max-length-bytes", -1),
        warren_field_string("x-overflow", "spill"),
        warren_field_integer("x-max-priority", 256),
        warren_field_integer("x-dead-letter-exchange", 1),
        warren_field_string("x-dead-letter-exchange", long_name(256)),
        warren_field_string("x-dead-letter-routing-key", "needs an exchange"),
        warren_field_string("x-delivery-limit", "3"),
        warren_field_integer("x-retry-delay", -1),
        warren_field_bool("x-deduplication-window", true),
        warren_field_string("x-consumer-timeout", "soon"),
        warren_field_string("x-single-active-consumer", "yes"),
        warren_field_string("x-queue-type", "bogus"),
        warren_field_string("x-queue-mode", "eager"),
        warren_field_string("x-queue-master-locator", "bogus"),
        warren_field_string("x-ha-policy", "bogus"),
        warren_field_integer("x-ha-nodes", 1)};
    for (size_t i = 0; i < COUNT(arguments); i++) {
        assert_fails(declare_with(arguments[i]), WARREN_ERR_INVALID, arguments[i].name.data);
        assert_false(queue_exists("q"));
    }
    assert_fails(TRY_QUEUE(.name = "q", .overflow = (warren_overflow)7), WARREN_ERR_INVALID,
                 "overflow");
    assert_fails(TRY_QUEUE(.name = "q", .arguments = {.encoded = WARREN_TEXT_INIT("\5ab")}),
                 WARREN_ERR_INVALID, "arguments");
    assert_done(declare_with(warren_field_integer("x-max-priority", 255)));
}

static bool check_kept_arguments(void *visits, const warren_queue_report *report)
{
    assert_text(field_of(report->arguments, "x-queue-master-locator").bytes, "min-masters");
    assert_text(field_of(report->arguments, "x-ha-policy").bytes, "nodes");
    assert_int_equal(field_of(report->arguments, "x-ha-nodes").type, WARREN_TYPE_ARRAY);
    assert_int_equal(field_of(report->arguments, "mine").integer, 7);
    return ++*(int *)visits;
}

static void cluster_and_unknown_arguments_are_kept(void **state)
{
    (void)state;
    int visits = 0;
    warren_value node = string_value("rabbit@a");
    QUEUE(.name = "q", .master_locator = "min-masters", .ha_policy = "nodes",
          .ha_nodes = {.values = &node, .count = 1},
          .arguments = WARREN_TABLE(warren_field_integer("mine", 7)));
    assert_done(warren_queue_list(channel, NULL, check_kept_arguments, &visits));
    assert_int_equal(visits, 1);
    assert_true(log_catcher_saw(&scene_log, "replicat"));
}

static void a_quorum_queue_is_durable_named_and_shared(void **state)
{
    (void)state;
    assert_fails(declare_with(warren_field_string("x-queue-type", "quorum")), WARREN_ERR_INVALID,
                 "durable");
    assert_status(TRY_QUEUE(.name = "q", .quorum = true, .durable = true, .exclusive = true),
                  WARREN_ERR_INVALID);
    assert_status(TRY_QUEUE(.name = "q", .quorum = true, .durable = true, .auto_delete = true),
                  WARREN_ERR_INVALID);
    assert_status(TRY_QUEUE(.quorum = true, .durable = true), WARREN_ERR_INVALID);
    QUEUE(.name = "q", .quorum = true, .durable = true);
    assert_fails(TRY_QUEUE(.name = "q", .durable = true), WARREN_ERR_MISMATCH, "x-queue-type");
    assert_true(queue_report("q").quorum);
    assert_false(queue_report("q").replicated);
}

static void without_storage_a_durable_declaration_is_refused(void **state)
{
    (void)state;
    REOPEN(.ephemeral = false);
    assert_fails(TRY_QUEUE(.name = "q", .durable = true), WARREN_ERR_STORAGE, "storage");
    assert_fails(TRY_EXCHANGE(.name = "x", .durable = true), WARREN_ERR_STORAGE, "storage");
    assert_false(queue_exists("q"));
    EXCHANGE(.name = "amq.topic", .type = WARREN_EXCHANGE_TOPIC, .durable = true);
    QUEUE(.name = "q");
    PUT_WITH("q", "a", .delivery_mode = WARREN_PERSISTENT);
}

static void others_may_only_publish_to_an_exclusive_queue(void **state)
{
    (void)state;
    warren_delivery *delivery;
    warren_channel *owner = channel;
    QUEUE(.name = "q", .exclusive = true);
    channel = CHANNEL(0);
    put("q", "a");
    assert_fails(TRY_QUEUE(.name = "q", .exclusive = true), WARREN_ERR_LOCKED, "'q'");
    assert_status(TRY_QUEUE(.name = "q", .passive = true), WARREN_ERR_LOCKED);
    assert_status(TRY_CONSUME(.queue = "q"), WARREN_ERR_LOCKED);
    assert_status(TRY_BIND(.exchange = "amq.topic", .destination = "q"), WARREN_ERR_LOCKED);
    assert_status(warren_queue_get(channel, "q", true, &delivery, NULL), WARREN_ERR_LOCKED);
    assert_status(warren_queue_purge(channel, "q", NULL), WARREN_ERR_LOCKED);
    assert_status(warren_queue_delete(channel, "q", 0, NULL), WARREN_ERR_LOCKED);
    assert_receives(CONSUMER(owner, .queue = "q"), "a");
    warren_channel_close(owner);
    assert_false(queue_exists("q"));
}

static void disconnecting_deletes_exclusive_queues_and_requeues_the_rest(void **state)
{
    (void)state;
    warren_connection *connection;
    assert_ok(warren_connection_open(broker, NULL, &connection));
    RECHANNEL(.connection = connection);
    QUEUE(.name = "mine", .exclusive = true, .durable = true);
    QUEUE(.name = "shared");
    RECHANNEL(.connection = connection);
    put("mine", "a");
    put("shared", "bc");
    assert_receives(CONSUMER(channel, .queue = "mine"), "a");
    assert_receives(CONSUMER(channel, .queue = "shared", .prefetch = 1), "b");
    warren_connection_close(connection);
    channel = CHANNEL(0);
    assert_false(queue_exists("mine"));
    assert_drains("shared", "b'c");
}

static void an_auto_delete_queue_goes_with_its_last_consumer(void **state)
{
    (void)state;
    QUEUE(.name = "q", .auto_delete = true);
    assert_drains("q", "");
    warren_channel *other = CHANNEL(0);
    CONSUMER(other, .queue = "q");
    warren_consumer_close(CONSUMER(channel, .queue = "q"));
    assert_true(queue_exists("q"));
    warren_channel_close(other);
    assert_false(queue_exists("q"));
}

static void a_purge_spares_what_is_unacknowledged(void **state)
{
    (void)state;
    uint64_t count;
    QUEUE(.name = "q");
    put("q", "abc");
    warren_delivery *held = get("q");
    assert_done(warren_queue_purge(channel, "q", &count));
    assert_int_equal(count, 2);
    assert_ok(warren_delivery_requeue(held));
    put("q", "d");
    assert_drains("q", "a'd");
}

static void delete_conditions_look_at_ready_messages_and_consumers(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    BIND(.exchange = "amq.topic", .destination = "q");
    put("q", "a");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    assert_fails(warren_queue_delete(channel, "q", WARREN_IF_EMPTY, NULL), WARREN_ERR_IN_USE,
                 "'q'");
    assert_fails(warren_queue_delete(channel, "q", WARREN_IF_UNUSED, NULL), WARREN_ERR_IN_USE,
                 "'q'");
    assert_receives(consumer, "a");
    warren_consumer_close(consumer);
    assert_done(warren_queue_delete(channel, "q", WARREN_IF_EMPTY | WARREN_IF_UNUSED, NULL));

    QUEUE(.name = "both");
    CONSUMER(channel, .queue = "both");
    put("both", "a");
    assert_fails(warren_queue_delete(channel, "both", WARREN_IF_EMPTY | WARREN_IF_UNUSED, NULL),
                 WARREN_ERR_IN_USE, "not empty");
}

static void a_condition_that_means_nothing_deletes_nothing(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    EXCHANGE(.name = "x", .delayed = true);
    assert_fails(warren_queue_delete(channel, "q", 4, NULL), WARREN_ERR_INVALID, "conditions");
    assert_fails(warren_exchange_delete(channel, "x", WARREN_IF_EMPTY), WARREN_ERR_INVALID,
                 "conditions");
    assert_true(queue_exists("q"));
    EXCHANGE(.name = "x", .passive = true);
}

static void a_delivery_outlives_its_queue_and_never_joins_a_namesake(void **state)
{
    (void)state;
    uint64_t count;
    QUEUE(.name = "q");
    put("q", "abcd");
    warren_delivery *first = get("q");
    warren_delivery *second = get("q");
    assert_done(warren_queue_delete(channel, "q", 0, &count));
    assert_int_equal(count, 2);
    QUEUE(.name = "q");
    assert_text(warren_delivery_body(first), "a");
    assert_ok(warren_delivery_ack(first));
    assert_ok(warren_delivery_requeue(second));
    assert_drains("q", "");
    assert_int_equal(vhost_counters().dropped[WARREN_REASON_QUEUE_DELETED], 3);
}

static bool count_to_two(void *count, const warren_peeked *peeked)
{
    (void)peeked;
    return ++*(int *)count < 2;
}

static void a_peek_changes_nothing_and_stops_when_told(void **state)
{
    (void)state;
    int count = 0;
    QUEUE(.name = "q");
    put("q", "abc");
    assert_ok(warren_delivery_requeue(get("q")));
    assert_holds("q", "a'bc");
    assert_done(warren_queue_peek(channel, "q", 1, count_to_two, &count));
    assert_int_equal(count, 1);
    assert_done(warren_queue_peek(channel, "q", UINT64_MAX, count_to_two, &count));
    assert_int_equal(count, 2);
    count = -5;
    assert_done(warren_queue_peek(channel, "q", 0, count_to_two, &count));
    assert_int_equal(count, -5 + 3);
    assert_drains("q", "a'bc");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(a_declaration_reports_live_counts),
        broker_test(the_broker_picks_a_name_that_only_a_passive_declaration_may_repeat),
        broker_test(a_name_has_at_most_255_bytes),
        broker_test(calls_on_a_missing_queue_name_it),
        broker_test(a_missing_name_is_invalid),
        broker_test(a_mismatch_names_the_setting_and_changes_nothing),
        broker_test(typed_fields_and_arguments_are_the_same_settings),
        broker_test(a_bad_argument_is_refused_by_name),
        broker_test(cluster_and_unknown_arguments_are_kept),
        broker_test(a_quorum_queue_is_durable_named_and_shared),
        broker_test(without_storage_a_durable_declaration_is_refused),
        broker_test(others_may_only_publish_to_an_exclusive_queue),
        broker_test(disconnecting_deletes_exclusive_queues_and_requeues_the_rest),
        broker_test(an_auto_delete_queue_goes_with_its_last_consumer),
        broker_test(a_purge_spares_what_is_unacknowledged),
        broker_test(delete_conditions_look_at_ready_messages_and_consumers),
        broker_test(a_condition_that_means_nothing_deletes_nothing),
        broker_test(a_delivery_outlives_its_queue_and_never_joins_a_namesake),
        broker_test(a_peek_changes_nothing_and_stops_when_told),
    };
    return cmocka_run_group_tests_name("declare", tests, NULL, NULL);
}
