/* Vhosts, connections, and the listings of every kind of object. */
#include "scene.h"

#define FILTER(...) (&(warren_filter){__VA_ARGS__})

/* A listing must visit this many objects. Each visitor below counts, and checks what it sees. */
#define assert_lists(list, filter, visit, expected)                                                \
    do {                                                                                           \
        int visits = 0;                                                                            \
        assert_done(list(channel, filter, visit, &visits));                                        \
        assert_int_equal(visits, expected);                                                        \
    } while (0)

static bool count_queue(void *visits, const warren_queue_report *report)
{
    (void)report;
    return ++*(int *)visits;
}

static bool count_exchange(void *visits, const warren_exchange_report *report)
{
    (void)report;
    return ++*(int *)visits;
}

static void count_end(void *ends, const char *reason)
{
    assert_true(reason[0] != '\0');
    ++*(int *)ends;
}

static void add_vhost(const char *name)
{
    assert_done(warren_vhost_set(channel, &(warren_vhost_options){.name = name}));
}

static void vhosts_share_nothing_and_filters_tell_them_apart(void **state)
{
    (void)state;
    add_vhost("away");
    QUEUE(.name = "q");
    EXCHANGE(.name = "x");
    put("q", "a");
    RECHANNEL(.vhost = "away");
    QUEUE(.name = "q", .max_length = 5);
    QUEUE(.name = "r");
    assert_drains("q", "");
    assert_false(exchange_exists("x"));
    assert_lists(warren_queue_list, NULL, count_queue, 3);
    assert_lists(warren_queue_list, FILTER(.vhost = "away"), count_queue, 2);
    assert_lists(warren_queue_list, FILTER(.name = "q"), count_queue, 2);
    assert_lists(warren_queue_list, FILTER(.vhost = "missing"), count_queue, 0);
    assert_lists(warren_exchange_list, FILTER(.vhost = "away"), count_exchange, 6);
}

static void deleting_a_vhost_ends_its_connections_and_takes_all_that_is_in_it(void **state)
{
    (void)state;
    static int ends;
    warren_connection *connection;
    warren_delivery *delivery;
    warren_channel *admin = channel;
    add_vhost("away");
    assert_ok(warren_connection_open(
        broker,
        &(warren_connection_options){.vhost = "away", .on_end = count_end, .context = &ends},
        &connection));
    channel = CHANNEL(.connection = connection);
    QUEUE(.name = "q");
    put("q", "ab");
    warren_consumer *consumer = CONSUMER(channel, .queue = "q");
    warren_delivery *held = next(consumer);
    assert_ok(warren_vhost_delete(admin, "away"));
    assert_int_equal(ends, 1);
    assert_status(TRY_PUBLISH(.routing_key = "q"), WARREN_ERR_CLOSED);
    assert_status(warren_consumer_next(consumer, WARREN_FOREVER, &delivery), WARREN_ERR_CLOSED);
    assert_text(warren_delivery_body(held), "a");
    channel = admin;
    assert_fails(warren_vhost_delete(channel, "away"), WARREN_ERR_NOT_FOUND, "away");
    add_vhost("away");
    warren_connection_close(connection);
    assert_lists(warren_queue_list, NULL, count_queue, 0);
}

static void a_channel_needs_its_vhost_unless_it_only_administers(void **state)
{
    (void)state;
    warren_error error;
    warren_channel *refused;
    RECHANNEL(.no_vhost = true);
    assert_done(warren_vhost_delete(channel, "/"));
    assert_status(warren_channel_open(broker, &(warren_channel_options){.error = &error}, &refused),
                  WARREN_ERR_NOT_FOUND);
    assert_contains(error.text, "'/'");
    assert_int_not_equal(TRY_QUEUE(.name = "q"), WARREN_OK);
    assert_int_not_equal(TRY_PUBLISH(.routing_key = "q"), WARREN_OK);
    add_vhost("/");
}

static void a_default_queue_type_applies_to_durable_queues_that_name_none(void **state)
{
    (void)state;
    assert_fails(warren_vhost_set(
                     channel, &(warren_vhost_options){.name = "/", .default_queue_type = "bogus"}),
                 WARREN_ERR_INVALID, "bogus");
    assert_done(warren_vhost_set(
        channel, &(warren_vhost_options){.name = "/", .default_queue_type = "quorum"}));
    QUEUE(.name = "durable", .durable = true);
    QUEUE(.name = "durable", .durable = true);
    QUEUE(.name = "transient");
    assert_true(queue_report("durable").quorum);
    assert_false(queue_report("transient").quorum);
}

static bool check_vhost(void *visits, const warren_vhost_report *report)
{
    assert_string_equal(report->description, "home");
    assert_int_equal(report->queues, 1);
    assert_int_equal(report->bindings, 1);
    assert_int_equal(report->channels, 1);
    assert_int_equal(report->consumers, 1);
    assert_int_equal(report->ready, 2);
    assert_int_equal(report->unacknowledged, 1);
    assert_true(report->memory_bytes > 0);
    return ++*(int *)visits;
}

static void a_vhost_adds_up_what_is_in_it(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    BIND(.exchange = "amq.topic", .destination = "q");
    put("q", "abc");
    next(CONSUMER(channel, .queue = "q"));
    assert_done(
        warren_vhost_set(channel, &(warren_vhost_options){.name = "/", .description = "home"}));
    assert_lists(warren_vhost_list, NULL, check_vhost, 1);
}

static bool check_exchange(void *visits, const warren_exchange_report *report)
{
    assert_string_equal(report->type_name, "topic");
    assert_text(field_of(report->arguments, "alternate-exchange").bytes, "spare");
    assert_true(report->auto_delete);
    assert_int_equal(report->bindings, 3);
    assert_int_equal(report->published_in, 2);
    assert_int_equal(report->published_out, 2);
    return ++*(int *)visits;
}

static bool check_binding(void *visits, const warren_binding_report *report)
{
    assert_string_equal(report->binding.exchange, "x");
    assert_string_equal(report->binding.key, "a.*");
    assert_int_equal(report->to_exchange, strcmp(report->binding.destination, "amq.fanout") == 0);
    assert_false(report->durable);
    return ++*(int *)visits;
}

static void an_exchange_shows_its_bindings_and_traffic(void **state)
{
    (void)state;
    EXCHANGE(.name = "x", .type = WARREN_EXCHANGE_TOPIC, .auto_delete = true,
             .alternate_exchange = "spare");
    QUEUE(.name = "q");
    QUEUE(.name = "r");
    BIND(.exchange = "x", .key = "a.*", .destination = "q");
    BIND(.exchange = "x", .key = "a.*", .destination = "r");
    assert_done(warren_exchange_bind(
        channel, &(warren_binding){.exchange = "x", .key = "a.*", .destination = "amq.fanout"}));
    PUBLISH(.exchange = "x", .routing_key = "a.b");
    assert_status(TRY_PUBLISH(.exchange = "x", .routing_key = "b"), WARREN_ERR_UNROUTABLE);
    assert_lists(warren_exchange_list, FILTER(.name = "x"), check_exchange, 1);
    assert_lists(warren_binding_list, NULL, check_binding, 3);
    assert_lists(warren_binding_list, FILTER(.name = "x", .destination = "r"), check_binding, 1);
    assert_lists(warren_binding_list, FILTER(.name = "amq.topic"), check_binding, 0);
}

static uint64_t named_connection;

static bool check_connection(void *visits, const warren_connection_report *report)
{
    assert_string_equal(report->options.peer_host, "::1");
    assert_text(field_of(report->options.client_properties, "product").bytes, "test");
    assert_null(report->options.password.data);
    assert_int_equal(report->opened_wall_ms, FAKE_CLOCK_START_WALL_MS);
    assert_int_equal(report->channels, 1);
    assert_int_equal(report->bytes_received, 3);
    assert_int_equal(report->bytes_sent, 4);
    named_connection = report->id;
    return ++*(int *)visits;
}

static bool check_channel(void *visits, const warren_channel_report *report)
{
    assert_int_equal(report->connection_id, named_connection);
    assert_int_equal(report->number, 7);
    assert_int_equal(report->prefetch, 9);
    assert_int_equal(report->consumers, 1);
    assert_int_equal(report->unacknowledged, 2);
    assert_int_equal(report->counters.delivered, 2);
    return ++*(int *)visits;
}

static bool check_consumer(void *visits, const warren_consumer_report *report)
{
    assert_string_equal(report->tag, "t");
    assert_string_equal(report->connection_name, "peer");
    assert_int_equal(report->channel_number, 7);
    assert_int_equal(report->prefetch, 2);
    assert_int_equal(report->unacknowledged, 2);
    assert_true(report->active);
    return ++*(int *)visits;
}

static void a_connection_is_listed_with_its_channels_and_can_be_ended(void **state)
{
    (void)state;
    static int ends;
    warren_connection *connection;
    assert_ok(warren_connection_open(
        broker,
        &(warren_connection_options){.name = "peer",
                                     .peer_host = "::1",
                                     .password = WARREN_TEXT_INIT("secret"),
                                     .client_properties =
                                         WARREN_TABLE(warren_field_string("product", "test")),
                                     .on_end = count_end,
                                     .context = &ends},
        &connection));
    warren_channel *remote = CHANNEL(.connection = connection, .number = 7);
    warren_connection_count_bytes(connection, 3, 4);
    QUEUE(.name = "q");
    put("q", "abc");
    assert_ok(warren_channel_set_prefetch(remote, 9));
    assert_receives(CONSUMER(remote, .queue = "q", .tag = "t", .prefetch = 2), "ab");
    assert_lists(warren_connection_list, FILTER(.name = "peer"), check_connection, 1);
    assert_lists(warren_channel_list, FILTER(.name = "peer"), check_channel, 1);
    assert_lists(warren_consumer_list, FILTER(.name = "q"), check_consumer, 1);
    assert_done(warren_connection_end(channel, named_connection, "maintenance"));
    warren_connection_end(channel, named_connection, "again");
    assert_int_equal(ends, 1);
    assert_status(warren_queue_declare(remote, NULL, NULL), WARREN_ERR_CLOSED);
    assert_contains(warren_channel_error(remote), "maintenance");
    warren_connection_close(connection);
    assert_status(warren_connection_end(channel, named_connection, "late"), WARREN_ERR_NOT_FOUND);
    assert_drains("q", "a'b'c");
}

static bool delete_two(void *visits, const warren_queue_report *report)
{
    assert_done(warren_queue_delete(channel, report->name, 0, NULL));
    assert_int_equal(report->name[0], 'n');
    return ++*(int *)visits < 2;
}

static void a_visitor_may_call_the_broker_and_may_stop(void **state)
{
    (void)state;
    for (size_t i = 1; i <= 5; i++) {
        QUEUE(.name = long_name(i));
    }
    assert_lists(warren_queue_list, NULL, delete_two, 2);
    assert_lists(warren_queue_list, NULL, count_queue, 3);
}

/* An exchange whose name is n letters long has been published to n times. */
static bool check_published(void *total, const warren_exchange_report *report)
{
    if (report->published_in) {
        assert_int_equal(report->published_in, strlen(report->name));
    }
    *(uint64_t *)total += report->published_in;
    return true;
}

static void counts_hold_over_more_exchanges_than_a_channel_remembers(void **state)
{
    (void)state;
    QUEUE(.name = "q");
    for (size_t size = 1; size <= 100; size++) {
        EXCHANGE(.name = long_name(size), .type = WARREN_EXCHANGE_FANOUT);
        BIND(.exchange = long_name(size), .destination = "q");
    }
    for (size_t least = 1; least <= 100; least++) {
        for (size_t size = least; size <= 100; size++) {
            PUBLISH(.exchange = long_name(size));
        }
    }
    uint64_t total = 0;
    assert_done(warren_exchange_list(channel, NULL, check_published, &total));
    assert_int_equal(total, 5050);
    assert_int_equal(queue_report("q").ready, 5050);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        broker_test(vhosts_share_nothing_and_filters_tell_them_apart),
        broker_test(deleting_a_vhost_ends_its_connections_and_takes_all_that_is_in_it),
        broker_test(a_channel_needs_its_vhost_unless_it_only_administers),
        broker_test(a_default_queue_type_applies_to_durable_queues_that_name_none),
        broker_test(a_vhost_adds_up_what_is_in_it),
        broker_test(an_exchange_shows_its_bindings_and_traffic),
        broker_test(a_connection_is_listed_with_its_channels_and_can_be_ended),
        broker_test(a_visitor_may_call_the_broker_and_may_stop),
        broker_test(counts_hold_over_more_exchanges_than_a_channel_remembers),
    };
    return cmocka_run_group_tests_name("listing", tests, NULL, NULL);
}
