/* Links within one broker, and between two over loopback. */
#include "rig.h"

/* ---- What holds in every direction --------------------------------------------------------- */

static void moves_in_order(struct fixture *fixture, struct route route)
{
    route.link.prefetch = 100;
    send_numbers(route.from, "from", 0, 2000);
    start(fixture, &route);
    expect_numbers(route.to, "to", 0, 2000);
    assert_soon(look(fixture)->forwarded == 2000 && fixture->report.pending == 0);
    assert_soon(unacknowledged_in(route.from->channel, "from") == 0);
    assert_int_equal(inspect(route.from, "from").ready, 0);
    assert_int_equal(inspect(route.to, "to").ready, 0);
}

static void repeats_nothing_after_a_stop(struct fixture *fixture, struct route route)
{
    route.link.prefetch = 10;
    send_numbers(route.from, "from", 0, 5000);
    for (int i = 0; i < 5; i++) {
        start(fixture, &route);
        await_running(fixture);
        stop(fixture);
    }
    assert_soon(inspect(route.from, "from").consumers == 0 &&
                unacknowledged_in(route.from->channel, "from") == 0);
    assert_int_equal(inspect(route.from, "from").ready + inspect(route.to, "to").ready, 5000);
}

static void keeps_large_and_empty_bodies(struct fixture *fixture, struct route route)
{
    static const size_t SIZES[] = {0, 9 << 20, 9 << 20, 131064, 131065, 1};
    uint8_t *bytes = malloc(9 << 20);
    assert_non_null(bytes);
    generator_fill(&fixture->generator, bytes, 9 << 20);
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        warren_message message = {.routing_key = "from",
                                  .body = {bytes, SIZES[i]},
                                  .properties =
                                      &(warren_properties){.type = WARREN_TEXT_INIT("t")}};
        assert_ok(warren_publish(route.from->channel, &message));
    }
    start(fixture, &route);
    for (size_t i = 0; i < COUNT_OF(SIZES); i++) {
        warren_delivery *delivery = receive(route.to, "to");
        assert_int_equal(warren_delivery_body(delivery).size, SIZES[i]);
        assert_true(!SIZES[i] || !memcmp(warren_delivery_body(delivery).data, bytes, SIZES[i]));
        assert_text(warren_delivery_properties(delivery).type, "t");
        warren_delivery_release(delivery);
    }
    free(bytes);
}

static void holds_what_a_full_queue_refuses(struct fixture *fixture, struct route route)
{
    declare(route.to, (warren_queue_options){.name = "to",
                                             .max_length = 4,
                                             .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    send_numbers(route.from, "from", 0, 10);
    start(fixture, &route);
    assert_soon(look(fixture)->blocked && fixture->report.forwarded == 4);
    assert_soon(unacknowledged_in(route.from->channel, "from") == 6);
    unsigned seen = 0;
    for (int i = 0; i < 10; i++) {
        seen |= 1U << receive_number(route.to, "to");
    }
    assert_int_equal(seen, 0x3ff);
    assert_soon(look(fixture)->forwarded == 10 && !fixture->report.blocked);
    assert_int_equal(inspect(route.to, "to").ready, 0);
}

static void outlives_its_queues(struct fixture *fixture, struct route route)
{
    start(fixture, &route);
    await_running(fixture);
    assert_ok(warren_queue_delete(route.to->channel, "to", 0, NULL));
    send_numbers(route.from, "from", 0, 5);
    expect_numbers(route.to, "to", 0, 5);
    assert_soon(look(fixture)->forwarded == 5);

    assert_ok(warren_queue_delete(route.from->channel, "from", 0, NULL));
    assert_soon(inspect(route.from, "from").consumers == 1);
    send_numbers(route.from, "from", 5, 1);
    expect_numbers(route.to, "to", 5, 1);
}

static void awaits_a_queue_named_by_key(struct fixture *fixture, struct route route)
{
    route.link.destination.queue = NULL;
    route.link.destination.exchange = "";
    route.link.destination.key = "to";
    send_numbers(route.from, "from", 0, 5);
    start(fixture, &route);
    await_failure(fixture, "'to'");
    declare(route.to, (warren_queue_options){.name = "to"});
    expect_numbers(route.to, "to", 0, 5);
}

static void keeps_what_no_binding_takes(struct fixture *fixture, struct route route)
{
    warren_binding binding = {.exchange = "amq.direct", .key = "bound", .destination = "to"};
    declare(route.to, (warren_queue_options){.name = "to"});
    assert_ok(warren_queue_bind(route.to->channel, &binding));
    assert_ok(warren_queue_bind(
        route.from->channel, &(warren_binding){.exchange = "amq.fanout", .destination = "from"}));
    for (int number = 0; number < 3; number++) {
        assert_ok(warren_publish(route.from->channel,
                                 &(warren_message){.exchange = "amq.fanout",
                                                   .routing_key = number == 1 ? "stray" : "bound",
                                                   .body = {&number, sizeof number}}));
    }
    route.link.destination.queue = NULL;
    route.link.destination.exchange = "amq.direct";
    start(fixture, &route);
    await_failure(fixture, "'stray'");
    assert_soon(look(fixture)->forwarded == 1);
    for (int attempt = 0; attempt < 2; attempt++) {
        uint64_t since_ms = fixture->report.since_wall_ms;
        assert_soon(look(fixture)->since_wall_ms != since_ms);
    }
    assert_true(inspect(route.to, "to").ready <= 3); /* Only the first attempt repeats any. */

    binding.key = "stray";
    assert_ok(warren_queue_bind(route.to->channel, &binding));
    assert_soon(look(fixture)->forwarded == 3);
    while (receive_number(route.to, "to") != 1) {
    }
    assert_int_equal(receive_number(route.to, "to"), 2);
}

static void joins_exchanges(struct fixture *fixture, struct route route)
{
    declare(route.to, (warren_queue_options){.name = "to"});
    assert_ok(warren_queue_bind(
        route.to->channel,
        &(warren_binding){.exchange = "amq.direct", .key = "a.b", .destination = "to"}));
    route.link.source.queue = route.link.destination.queue = NULL;
    route.link.source.exchange = "amq.topic";
    route.link.source.key = "a.*";
    route.link.destination.exchange = "amq.direct";
    route.link.drop_unroutable = true;
    start(fixture, &route);
    await_running(fixture);
    assert_ok(warren_publish(route.from->channel,
                             &(warren_message){.exchange = "amq.topic", .routing_key = "a.lost"}));
    warren_message message = {.exchange = "amq.topic", .routing_key = "a.b"};
    assert_ok(warren_publish(route.from->channel, &message));
    warren_delivery *delivery = receive(route.to, "to");
    assert_text(warren_delivery_content(delivery).routing_key, "a.b");
    warren_delivery_release(delivery);

    assert_ok(warren_link_delete(fixture->near.channel, NULL, "l"));
    assert_soon(warren_publish(route.from->channel, &message) == WARREN_ERR_UNROUTABLE);
}

static bool note_own_queue(void *name, const warren_link_report *report)
{
    (void)snprintf(name, WARREN_NAME_MAX + 1, "%s", report->source.queue);
    return false;
}

/* Redefines the link, and waits for it to read `key` through the queue that `out_queue` gets. */
static void follow_key(struct fixture *fixture, struct route *route, const char *key,
                       char *out_queue)
{
    route->link.source.key = key;
    start(fixture, route);
    assert_soon(warren_publish(route->from->channel,
                               &(warren_message){.exchange = "amq.topic", .routing_key = key}) ==
                WARREN_OK);
    assert_ok(warren_link_list(fixture->links, note_own_queue, out_queue));
}

static void keeps_its_backlog_when_its_key_changes(struct fixture *fixture, struct route route)
{
    char queues[3][WARREN_NAME_MAX + 1];
    declare(route.to, (warren_queue_options){.name = "to",
                                             .max_length = 1,
                                             .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    route.link.source.queue = NULL;
    route.link.source.exchange = "amq.topic";
    follow_key(fixture, &route, "forwarded", queues[0]);
    assert_soon(look(fixture)->forwarded == 1);
    follow_key(fixture, &route, "held", queues[1]);
    follow_key(fixture, &route, "latest", queues[2]);

    warren_queue_options emptied = {.name = queues[0], .passive = true};
    assert_status(warren_queue_declare(route.from->channel, &emptied, NULL), WARREN_ERR_NOT_FOUND);
    warren_message late = {.exchange = "amq.topic", .routing_key = "held"};
    assert_status(warren_publish(route.from->channel, &late), WARREN_ERR_UNROUTABLE);
    assert_soon(inspect(route.from, queues[1]).ready == 1);
    assert_true(log_catcher_saw(&fixture->log, queues[1]));
}

static void keeps_an_exchanges_backlog_unrouted_and_when_deleted(struct fixture *fixture,
                                                                 struct route route)
{
    char queue[WARREN_NAME_MAX + 1];
    route.link.source.queue = route.link.destination.queue = NULL;
    route.link.source.exchange = "amq.topic";
    route.link.destination.exchange = "amq.direct";
    follow_key(fixture, &route, "k", queue);
    await_failure(fixture, "'k'");
    stop(fixture);
    assert_true(log_catcher_saw(&fixture->log, queue));
    assert_soon(inspect(route.from, queue).ready == 1);
    warren_message late = {.exchange = "amq.topic", .routing_key = "k"};
    assert_status(warren_publish(route.from->channel, &late), WARREN_ERR_UNROUTABLE);

    declare(route.to, (warren_queue_options){.name = "to"});
    warren_binding binding = {.exchange = "amq.direct", .key = "k", .destination = "to"};
    assert_ok(warren_queue_bind(route.to->channel, &binding));
    start(fixture, &route);
    assert_soon(look(fixture)->forwarded == 1);
    assert_int_equal(inspect(route.to, "to").ready, 1);
    stop(fixture);
    warren_queue_options emptied = {.name = queue, .passive = true};
    assert_status(warren_queue_declare(route.from->channel, &emptied, NULL), WARREN_ERR_NOT_FOUND);
}

#define IN_EVERY_DIRECTION(check)                                                                  \
    static void check##_within(void **state)                                                       \
    {                                                                                              \
        check(*state, route_for(*state, WITHIN));                                                  \
    }                                                                                              \
    static void check##_outward(void **state)                                                      \
    {                                                                                              \
        check(*state, route_for(*state, OUTWARD));                                                 \
    }                                                                                              \
    static void check##_inward(void **state)                                                       \
    {                                                                                              \
        check(*state, route_for(*state, INWARD));                                                  \
    }

IN_EVERY_DIRECTION(moves_in_order)
IN_EVERY_DIRECTION(repeats_nothing_after_a_stop)
IN_EVERY_DIRECTION(keeps_large_and_empty_bodies)
IN_EVERY_DIRECTION(holds_what_a_full_queue_refuses)
IN_EVERY_DIRECTION(outlives_its_queues)
IN_EVERY_DIRECTION(awaits_a_queue_named_by_key)
IN_EVERY_DIRECTION(keeps_what_no_binding_takes)
IN_EVERY_DIRECTION(joins_exchanges)
IN_EVERY_DIRECTION(keeps_its_backlog_when_its_key_changes)
IN_EVERY_DIRECTION(keeps_an_exchanges_backlog_unrouted_and_when_deleted)

/* ---- The rest ------------------------------------------------------------------------------ */

/* Fails the nth allocation from the setting of a link to its first message, for each n. */
static void fail_each_allocation(struct fixture *fixture, struct route route)
{
    struct counting_allocator *allocator = &fixture->allocator;
    declare(route.to, (warren_queue_options){.name = "to"});
    size_t failures = 1;
    for (int nth = 1; failures > 0; nth++) {
        send_numbers(route.from, "from", nth, 1);
        route.link.prefetch = 1;
        counting_allocator_fail(allocator, (size_t)nth, false);
        (void)warren_link_set(fixture->near.channel, &route.link);
        assert_soon(allocator->failures > 0 || inspect(route.to, "to").ready > 0);
        failures = allocator->failures;
        counting_allocator_fail(allocator, 0, false);

        route.link.prefetch = 2; /* A new definition starts at once, with no wait to retry. */
        start(fixture, &route);
        while (receive_number(route.to, "to") != nth) {
        }
        stop(fixture);
        assert_ok(warren_queue_purge(route.to->channel, "to", NULL));
    }
}

static void failed_allocations_lose_nothing(void **state)
{
    fail_each_allocation(*state, route_for(*state, OUTWARD));
    fail_each_allocation(*state, route_for(*state, INWARD));
}

static void an_offline_device_forwards_after_a_restart(void **state)
{
    struct fixture *fixture = *state;
    struct temporary_directory directory = temporary_directory_create();
    warren_broker_close(fixture->far.broker);
    for (int life = 0; life < 2; life++) {
        warren_storage storage;
        warren_broker_close(fixture->near.broker);
        assert_ok(warren_file_storage_open(
            &(warren_file_storage_options){.directory = directory.path}, &storage));
        near_open(fixture, (warren_broker_options){.storage = &storage});
        if (life == 0) {
            struct route route = route_for(fixture, OUTWARD);
            start(fixture, &route);
        }
        await_failure(fixture, "cannot connect");
        send_numbers(&fixture->near, "from", 5 * life, 5);
        assert_int_equal(inspect(&fixture->near, "from").consumers, 0);
    }
    far_open(fixture, (warren_broker_options){0});
    expect_numbers(&fixture->far, "to", 0, 10);
    warren_broker_close(fixture->near.broker);
    fixture->near.broker = NULL;
    temporary_directory_remove(&directory);
}

static void a_refused_login_is_reported_and_the_next_uri_is_tried(void **state)
{
    struct fixture *fixture = *state;
    char uris[512];
    struct route route = route_for(fixture, OUTWARD);
    size_t size = (size_t)snprintf(uris, sizeof uris, "amqp://me:hunter3@%s", fixture->address);
    route.link.destination.uri = uris;
    start(fixture, &route);
    await_failure(fixture, "ACCESS_REFUSED");
    (void)snprintf(uris + size, sizeof uris - size, "  %s", fixture->uri);
    start(fixture, &route);
    await_running(fixture);
}

static void nothing_is_acknowledged_until_it_is_confirmed(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    (void)snprintf(strrchr(fixture->uri, '='), 32, "=1");
    start(fixture, &route);
    await_running(fixture);
    fixture->meddling = MEDDLE_SWALLOW;
    send_numbers(route.from, "from", 0, 3);
    expect_numbers(route.to, "to", 0, 3);
    assert_int_equal(look(fixture)->forwarded, 0);
    assert_soon(log_catcher_saw(&fixture->log, "heartbeat"));
    fixture->meddling = MEDDLE_NOT;
    expect_numbers(route.to, "to", 0, 3);
}

static void closing_the_broker_stops_its_links_first(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    start(fixture, &route);
    await_running(fixture);
    send_numbers(route.from, "from", 0, 1);
    expect_numbers(route.to, "to", 0, 1);
    warren_broker_close(fixture->near.broker);
    fixture->near.broker = NULL;
    assert_false(log_catcher_saw(&fixture->log, "failed"));
}

static void frames_may_arrive_a_byte_at_a_time(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, INWARD);
    fixture->meddling = MEDDLE_TRICKLE;
    send_numbers(route.from, "from", 0, 20);
    start(fixture, &route);
    expect_numbers(route.to, "to", 0, 20);
}

static void a_link_recovers_from_garbled_frames(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, INWARD);
    (void)snprintf(strrchr(fixture->uri, '='), 32, "=1&connection_timeout=100");
    fixture->meddling = MEDDLE_CORRUPT;
    for (int i = 0; i < 40; i++) {
        unsigned before = fixture->connections;
        send_numbers(route.from, "from", 0, 10);
        route.link.prefetch = (uint16_t)(1 + i);
        start(fixture, &route);
        assert_soon(fixture->connections > before);
    }
    stop(fixture);
    fixture->meddling = MEDDLE_NOT;
    route.link.destination.queue = "clean";
    (void)snprintf(strrchr(fixture->uri, '='), 32, "=30000");
    assert_soon(inspect(route.from, "from").consumers == 0);
    assert_ok(warren_queue_purge(route.from->channel, "from", NULL));
    send_numbers(route.from, "from", 7, 1);
    start(fixture, &route);
    expect_numbers(route.to, "clean", 7, 1);
}

static warren_status send_block(const struct site *site)
{
    static const uint8_t ZEROS[8192];
    return warren_publish(site->channel,
                          &(warren_message){.routing_key = "from", .body = {ZEROS, sizeof ZEROS}});
}

static void overfill_the_destination(struct fixture *fixture, struct route route)
{
    for (int i = 0; i < 300; i++) {
        assert_ok(send_block(route.from));
    }
    start(fixture, &route);
    assert_soon(look(fixture)->blocked);
    for (int i = 0; i < 300; i++) {
        warren_delivery_release(receive(route.to, "to"));
    }
    assert_soon(look(fixture)->forwarded == 300);
    assert_int_equal(fixture->connections, 1);
}

static const warren_broker_options SMALL = {.ephemeral = true,
                                            .memory_limit_bytes = (size_t)512 * 1024};

static void waits_while_the_peer_blocks_publishers(void **state)
{
    struct fixture *fixture = *state;
    warren_broker_close(fixture->far.broker);
    far_open(fixture, SMALL);
    overfill_the_destination(fixture, route_for(fixture, OUTWARD));
}

static void waits_at_its_own_brokers_memory_bound(void **state)
{
    struct fixture *fixture = *state;
    warren_broker_close(fixture->near.broker);
    near_open(fixture, SMALL);
    overfill_the_destination(fixture, route_for(fixture, INWARD));
}

static size_t memory_in_use(const struct site *site)
{
    warren_broker_report report;
    assert_ok(warren_broker_inspect(site->channel, &report));
    return report.memory_bytes;
}

static void what_it_holds_from_a_peer_is_counted_and_fits_its_share(void **state)
{
    enum {
        SHARE_BYTES = 256 * 1024
    };
    struct fixture *fixture = *state;
    warren_broker_close(fixture->near.broker);
    near_open(fixture, (warren_broker_options){.ephemeral = true,
                                               .memory_limit_bytes = (size_t)16 * SHARE_BYTES});
    struct route route = route_for(fixture, INWARD);
    declare(route.to, (warren_queue_options){.name = "to",
                                             .max_length = WARREN_ZERO,
                                             .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    for (int i = 0; i < 300; i++) {
        assert_ok(send_block(route.from));
    }
    size_t before = memory_in_use(&fixture->near);
    start(fixture, &route);
    assert_soon(look(fixture)->pending >= SHARE_BYTES / 8192 - 1);
    assert_soon(memory_in_use(&fixture->near) >= before + SHARE_BYTES - (size_t)3 * 8192);
    assert_in_range(look(fixture)->pending, 1, SHARE_BYTES / 8192 + 1);
    stop(fixture);
}

static void moves_a_queue_that_fills_memory(void **state)
{
    struct fixture *fixture = *state;
    warren_broker_close(fixture->near.broker);
    near_open(fixture, SMALL);
    struct route route = route_for(fixture, WITHIN);
    struct site hasty = {.broker = fixture->near.broker};
    assert_ok(warren_channel_open(hasty.broker, &(warren_channel_options){.publish_timeout_ms = 1},
                                  &hasty.channel));
    int count = 0;
    while (send_block(&hasty) == WARREN_OK) {
        count++;
    }
    assert_true(count > 10);
    start(fixture, &route);
    for (int i = 0; i < count; i++) {
        warren_delivery_release(receive(route.to, "to"));
    }
}

static warren_status set_shovel(const struct fixture *fixture, warren_field first,
                                warren_field second)
{
    warren_parameter parameter = {
        .component = "shovel",
        .name = "l",
        .value = WARREN_TABLE(warren_field_string("src-uri", "amqp://"),
                              warren_field_string("src-queue", "from"),
                              warren_field_string("dest-uri", fixture->uri),
                              warren_field_string("dest-queue", "to"), first, second)};
    return warren_parameter_set(fixture->near.channel, &parameter);
}

static bool note_parameter(void *found, const warren_parameter *parameter)
{
    (void)parameter;
    *(bool *)found = true;
    return false;
}

static bool has_parameter(const struct fixture *fixture)
{
    bool found = false;
    assert_ok(warren_parameter_list(fixture->near.channel, NULL, note_parameter, &found));
    return found;
}

static void moves_a_number_of_messages_and_deletes_itself(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    send_numbers(route.from, "from", 0, 10);
    for (int round = 0; round < 2; round++) {
        assert_ok(set_shovel(fixture, warren_field_integer("src-delete-after", 4),
                             warren_field_integer("src-prefetch-count", 3)));
        expect_numbers(route.to, "to", 4 * round, 4);
        assert_soon(!has_parameter(fixture));
    }
    assert_int_equal(inspect(route.from, "from").ready, 2);
    assert_int_equal(inspect(route.to, "to").ready, 0);
}

static void near_reopen(struct fixture *fixture, warren_memory_store *store)
{
    warren_storage storage;
    warren_broker_close(fixture->near.broker);
    assert_ok(warren_memory_storage_open(store, &storage));
    near_open(fixture, (warren_broker_options){.storage = &storage});
}

/* The count is 5, and the destination has room for 3 until the link's broker has restarted. */
static void count_across_a_restart(struct fixture *fixture, warren_field count)
{
    warren_memory_store *store;
    assert_ok(warren_memory_store_create(NULL, &store));
    near_reopen(fixture, store);
    struct route route = route_for(fixture, OUTWARD);
    declare(route.to, (warren_queue_options){.name = "to",
                                             .max_length = 3,
                                             .overflow = WARREN_OVERFLOW_REJECT_PUBLISH});
    send_numbers(route.from, "from", 0, 5);
    assert_ok(set_shovel(fixture, count, warren_field_integer("src-prefetch-count", 1)));
    assert_soon(look(fixture)->forwarded == 3);
    send_numbers(route.from, "from", 5, 5);
    near_reopen(fixture, store);
    expect_numbers(route.to, "to", 0, 5);
    assert_soon(!has_parameter(fixture));
    assert_int_equal(inspect(route.from, "from").ready, 5);
    warren_broker_close(fixture->near.broker);
    fixture->near.broker = NULL;
    warren_memory_store_destroy(store);
}

static void a_count_goes_on_after_a_restart(void **state)
{
    count_across_a_restart(*state, warren_field_integer("src-delete-after", 5));
    count_across_a_restart(*state, warren_field_string("delete-after", "queue-length"));
}

static void a_counting_link_keeps_its_connection_and_yields_to_a_new_count(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    warren_field prefetch = warren_field_integer("src-prefetch-count", 1);
    send_numbers(route.from, "from", 0, 2000);
    assert_ok(set_shovel(fixture, warren_field_integer("src-delete-after", 5000), prefetch));
    expect_numbers(route.to, "to", 0, 200);
    assert_int_equal(fixture->connections, 1);
    assert_ok(set_shovel(fixture, warren_field_integer("src-delete-after", 0), prefetch));
    assert_soon(!has_parameter(fixture));
}

static void moves_only_what_the_queue_held_and_can_make_it_persistent(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    assert_ok(warren_publish(route.from->channel, &(warren_message){.routing_key = "from"}));
    assert_ok(set_shovel(fixture, warren_field_string("src-delete-after", "queue-length"),
                         warren_field_table("dest-publish-properties",
                                            WARREN_TABLE(warren_field_integer("delivery_mode", 2),
                                                         warren_field_integer("priority", 3),
                                                         warren_field_integer("timestamp", 4)))));
    warren_properties got = warren_delivery_properties(receive(route.to, "to"));
    assert_true(got.delivery_mode == 2 && got.priority == 3 && got.timestamp == 4);
    assert_soon(!has_parameter(fixture));
}

static struct {
    warren_status (*sync)(void *context, const char *name);
    atomic_bool held;
} syncs;

static warren_status sync_when_let(void *context, const char *name)
{
    while (syncs.held) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return syncs.sync(context, name);
}

static void nothing_is_acknowledged_until_this_broker_has_synced_it(void **state)
{
    struct fixture *fixture = *state;
    warren_memory_store *store;
    warren_storage storage;
    assert_ok(warren_memory_store_create(NULL, &store));
    assert_ok(warren_memory_storage_open(store, &storage));
    syncs.sync = storage.sync;
    storage.sync = sync_when_let;
    warren_broker_close(fixture->near.broker);
    near_open(fixture, (warren_broker_options){.storage = &storage});
    struct route route = route_for(fixture, INWARD);
    start(fixture, &route);
    await_running(fixture);

    syncs.held = true;
    send_numbers(route.from, "from", 0, 5);
    assert_soon(look(fixture)->pending == 5 && inspect(route.to, "to").ready == 5);
    uint64_t unacknowledged = unacknowledged_in(route.from->channel, "from");
    syncs.held = false;
    assert_int_equal(unacknowledged, 5);
    assert_soon(unacknowledged_in(route.from->channel, "from") == 0);
    warren_broker_close(fixture->near.broker);
    fixture->near.broker = NULL;
    warren_memory_store_destroy(store);
}

static void a_local_login_lasts_as_long_as_its_user_and_needs_no_storage(void **state)
{
    struct fixture *fixture = *state;
    warren_broker_close(fixture->near.broker);
    near_open(fixture, (warren_broker_options){0});
    warren_channel *channel = fixture->near.channel;
    assert_ok(warren_user_set(channel, &(warren_user){.name = "me", .password = "hunter2"}));
    assert_ok(warren_permission_set(channel, &(warren_permission){"me", "/", ".*", ".*", ".*"}));
    struct route route = route_for(fixture, INWARD);
    route.link.destination.uri = "amqp://me:hunter2@";
    send_numbers(route.from, "from", 0, 1);
    start(fixture, &route);
    expect_numbers(route.to, "to", 0, 1);
    assert_ok(warren_user_delete(channel, "me"));
    await_failure(fixture, "login was refused");
}

static void rewrites_properties(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    warren_value earlier = {.type = WARREN_TYPE_BOOL};
    warren_properties sent = {
        .app_id = WARREN_TEXT_INIT("old"),
        .headers = WARREN_TABLE(
            warren_field_integer("own", 5),
            warren_field_array("x-shovelled", (warren_array){.values = &earlier, .count = 1}))};
    assert_ok(warren_publish(route.from->channel,
                             &(warren_message){.routing_key = "from", .properties = &sent}));
    assert_ok(set_shovel(fixture, warren_field_bool("dest-add-forward-headers", true),
                         warren_field_table("dest-publish-properties",
                                            WARREN_TABLE(warren_field_string("app_id", "new")))));
    warren_delivery *delivery = receive(route.to, "to");
    warren_properties got = warren_delivery_properties(delivery);
    warren_value history;
    warren_value hop;
    warren_value value;
    assert_text(got.app_id, "new");
    assert_true(warren_table_find(got.headers, "own", &value));
    assert_true(warren_table_find(got.headers, "x-shovelled", &history));
    assert_true(warren_array_next(&history.array, &hop));
    assert_true(warren_table_find(hop.table, "dest-uri", &value));
    assert_null(memchr(value.bytes.data, '@', value.bytes.size));
    assert_true(warren_array_next(&history.array, &hop));
    assert_int_equal(hop.type, WARREN_TYPE_BOOL);
    warren_delivery_release(delivery);
}

static void a_bad_definition_is_refused_or_shown_as_failed(void **state)
{
    struct fixture *fixture = *state;
    struct route route = route_for(fixture, OUTWARD);
    assert_status(warren_link_set(fixture->near.channel, &(warren_link){.name = "l"}),
                  WARREN_ERR_INVALID);
    assert_contains(warren_channel_error(fixture->near.channel), "src-queue");
    start(fixture, &route);
    assert_status(warren_links_open(fixture->near.broker, NULL, NULL), WARREN_ERR_EXISTS);
    assert_status(warren_links_open(NULL, NULL, NULL), WARREN_ERR_INVALID);
    warren_links_close(fixture->links);
    assert_ok(warren_links_open(fixture->near.broker, NULL, &fixture->links));
    await_failure(fixture, "needs TLS");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define TESTS(check) TEST(check##_within), TEST(check##_outward), TEST(check##_inward)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TESTS(moves_in_order),
        TESTS(repeats_nothing_after_a_stop),
        TESTS(keeps_large_and_empty_bodies),
        TESTS(holds_what_a_full_queue_refuses),
        TESTS(outlives_its_queues),
        TESTS(awaits_a_queue_named_by_key),
        TESTS(keeps_what_no_binding_takes),
        TESTS(joins_exchanges),
        TESTS(keeps_its_backlog_when_its_key_changes),
        TESTS(keeps_an_exchanges_backlog_unrouted_and_when_deleted),
        TEST(failed_allocations_lose_nothing),
        TEST(an_offline_device_forwards_after_a_restart),
        TEST(a_refused_login_is_reported_and_the_next_uri_is_tried),
        TEST(nothing_is_acknowledged_until_it_is_confirmed),
        TEST(closing_the_broker_stops_its_links_first),
        TEST(frames_may_arrive_a_byte_at_a_time),
        TEST(a_link_recovers_from_garbled_frames),
        TEST(waits_while_the_peer_blocks_publishers),
        TEST(waits_at_its_own_brokers_memory_bound),
        TEST(what_it_holds_from_a_peer_is_counted_and_fits_its_share),
        TEST(moves_a_queue_that_fills_memory),
        TEST(moves_a_number_of_messages_and_deletes_itself),
        TEST(a_count_goes_on_after_a_restart),
        TEST(a_counting_link_keeps_its_connection_and_yields_to_a_new_count),
        TEST(moves_only_what_the_queue_held_and_can_make_it_persistent),
        TEST(nothing_is_acknowledged_until_this_broker_has_synced_it),
        TEST(a_local_login_lasts_as_long_as_its_user_and_needs_no_storage),
        TEST(rewrites_properties),
        TEST(a_bad_definition_is_refused_or_shown_as_failed),
    };
    return cmocka_run_group_tests_name("link", tests, NULL, NULL);
}
