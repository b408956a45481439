/* What survives a restart, through the public API. Most tests run after a close and after a crash.
 */
#include <string.h>

#include "broker_rig.h"

struct ending {
    struct site *site;
    bool crashes;
};

static int start(void **state, bool crashes)
{
    static struct ending ending;
    ending = (struct ending){site_create(disk_create(65536)), crashes};
    site_open(ending.site);
    *state = &ending;
    return 0;
}

static int to_close(void **state)
{
    return start(state, false);
}

static int to_crash(void **state)
{
    return start(state, true);
}

static int finish(void **state)
{
    site_destroy(((struct ending *)*state)->site);
    return 0;
}

static struct site *site_of(void **state)
{
    return ((struct ending *)*state)->site;
}

static void restart(void **state)
{
    struct ending *ending = *state;
    if (ending->crashes) {
        site_lose_power(ending->site, 1);
    } else {
        site_restart(ending->site);
    }
}

static warren_status find_queue(struct site *site, const char *name)
{
    return warren_queue_declare(site->channel,
                                &(warren_queue_options){.name = name, .passive = true}, NULL);
}

static warren_status find_exchange(struct site *site, const char *name)
{
    return warren_exchange_declare(site->channel,
                                   &(warren_exchange_options){.name = name, .passive = true});
}

static void send_one(struct site *site, warren_message message, unsigned number)
{
    assert_ok(site_send(site, site->channel, message, number));
}

static void durable_topology_survives_and_the_rest_does_not(void **state)
{
    struct site *site = site_of(state);
    const warren_exchange_options exchanges[] = {
        {.name = "front", .type = WARREN_EXCHANGE_TOPIC, .durable = true},
        {.name = "back", .type = WARREN_EXCHANGE_FANOUT, .durable = true},
        {.name = "deleted", .durable = true},
        {.name = "passing"}};
    for (size_t i = 0; i < 4; i++) {
        assert_ok(warren_exchange_declare(site->channel, &exchanges[i]));
    }
    site_declare(site, (warren_queue_options){.name = "jobs", .max_length = 5});
    site_declare(site, (warren_queue_options){.name = "mine", .exclusive = true});
    assert_ok(warren_queue_declare(site->channel, &(warren_queue_options){.name = "brief"}, NULL));
    warren_binding unbound = {.exchange = "front", .key = "b.#", .destination = "jobs"};
    assert_ok(warren_queue_bind(site->channel, &unbound));
    assert_ok(warren_exchange_bind(
        site->channel,
        &(warren_binding){.exchange = "front", .key = "a.*", .destination = "back"}));
    assert_ok(warren_queue_bind(site->channel,
                                &(warren_binding){.exchange = "back", .destination = "jobs"}));
    assert_ok(warren_queue_bind(
        site->channel, &(warren_binding){.exchange = "amq.fanout", .destination = "jobs"}));
    assert_ok(warren_queue_bind(site->channel,
                                &(warren_binding){.exchange = "deleted", .destination = "jobs"}));
    assert_ok(warren_queue_unbind(site->channel, &unbound));
    assert_ok(warren_exchange_delete(site->channel, "deleted", 0));
    assert_ok(warren_exchange_declare(site->channel, &exchanges[2]));
    restart(state);

    assert_status(find_exchange(site, "passing"), WARREN_ERR_NOT_FOUND);
    assert_status(find_queue(site, "mine"), WARREN_ERR_NOT_FOUND);
    assert_status(find_queue(site, "brief"), WARREN_ERR_NOT_FOUND);
    assert_ok(find_queue(site, "jobs"));
    site_declare(site, (warren_queue_options){.name = "jobs", .max_length = 5});
    send_one(site, (warren_message){.exchange = "front", .routing_key = "a.b"}, 1);
    send_one(site, (warren_message){.exchange = "amq.fanout"}, 2);
    assert_status(site_send(site, site->channel,
                            (warren_message){.exchange = "front", .routing_key = "b"}, 3),
                  WARREN_ERR_UNROUTABLE);
    assert_status(site_send(site, site->channel, (warren_message){.exchange = "deleted"}, 4),
                  WARREN_ERR_UNROUTABLE);
    site_expect(site, "jobs", 1, 2);
}

static warren_status log_in(struct site *site, const char *vhost, const char *user)
{
    warren_connection *connection = NULL;
    warren_status status = warren_connection_open(
        site->broker,
        &(warren_connection_options){
            .vhost = vhost, .user = user, .password = WARREN_TEXT_INIT("secret")},
        &connection);
    warren_connection_close(connection);
    return status;
}

static void vhosts_users_and_permissions_survive(void **state)
{
    struct site *site = site_of(state);
    assert_ok(warren_vhost_set(site->channel, &(warren_vhost_options){.name = "shop"}));
    assert_ok(warren_vhost_set(site->channel, &(warren_vhost_options){.name = "closed"}));
    assert_ok(warren_user_set(site->channel, &(warren_user){.name = "ada", .password = "secret"}));
    assert_ok(warren_permission_set(
        site->channel, &(warren_permission){.vhost = "shop", .user = "ada", .read = ".*"}));
    warren_channel *channel;
    assert_ok(
        warren_channel_open(site->broker, &(warren_channel_options){.vhost = "closed"}, &channel));
    assert_ok(
        warren_queue_declare(channel, &(warren_queue_options){.name = "q", .durable = true}, NULL));
    assert_ok(site_send(site, channel, (warren_message){.routing_key = "q"}, 1));
    warren_channel_close(channel);
    assert_ok(warren_vhost_delete(site->channel, "closed"));
    restart(state);

    assert_ok(log_in(site, "shop", "ada"));
    assert_status(log_in(site, "/", "ada"), WARREN_ERR_ACCESS);
    assert_status(log_in(site, "closed", NULL), WARREN_ERR_NOT_FOUND);
    assert_ok(warren_vhost_set(site->channel, &(warren_vhost_options){.name = "closed"}));
    restart(state);
    assert_ok(
        warren_channel_open(site->broker, &(warren_channel_options){.vhost = "closed"}, &channel));
    assert_status(site_send(site, channel, (warren_message){.routing_key = "q"}, 1),
                  WARREN_ERR_UNROUTABLE);
}

static void persistent_messages_keep_their_order_priority_and_properties(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs", .max_priority = 2});
    warren_properties properties = {.correlation_id = WARREN_TEXT_INIT("a\0b"),
                                    .timestamp = 7,
                                    .headers = WARREN_TABLE(warren_field_integer("n", -5))};
    for (unsigned number = 0; number < 12; number++) {
        properties.priority = (uint8_t)(number % 3);
        properties.delivery_mode = number < 9 ? WARREN_PERSISTENT : WARREN_TRANSIENT;
        send_one(site, (warren_message){.routing_key = "jobs", .properties = &properties}, number);
    }
    restart(state);

    assert_int_equal(site_report(site, "jobs").ready, 9);
    assert_int_equal(site_report(site, "jobs").ready_bytes, 9 * 16);
    send_one(
        site,
        (warren_message){.routing_key = "jobs", .properties = &(warren_properties){.priority = 1}},
        20);
    warren_delivery *delivery = site_take(site, "jobs");
    assert_non_null(delivery);
    warren_properties found = warren_delivery_properties(delivery);
    warren_value value;
    assert_text(warren_delivery_content(delivery).routing_key, "jobs");
    assert_true(found.correlation_id.size == 3 && found.timestamp == 7 && found.priority == 2);
    assert_true(warren_table_find(found.headers, "n", &value) && value.integer == -5);
    assert_ok(warren_delivery_requeue(delivery));
    const unsigned expected[] = {2, 5, 8, 1, 4, 7, 20, 0, 3, 6};
    for (size_t i = 0; i < 10; i++) {
        assert_int_equal(site_receive(site, "jobs").number, expected[i]);
    }
    assert_null(site_take(site, "jobs"));
}

static void every_type_of_field_survives(void **state)
{
    static const char fields[] = "\1aV\1bt\1\1cb\x80\1dB\xff\1es\xff\xfe\1fu\xff\xfe"
                                 "\1gI\x80\0\0\0\1hi\xff\xff\xff\xff\1il\x80\0\0\0\0\0\0\0"
                                 "\1jf\x3f\xc0\0\0\1kd\xc0\0\0\0\0\0\0\0\1lD\2\0\0\1\2"
                                 "\1mT\0\0\0\0\0\0\1\2\1nS\0\0\0\2\0z\1ox\0\0\0\1\xff"
                                 "\1pA\0\0\0\3b\1V\1qF\0\0\0\3\1nV";
    struct site *site = site_of(state);
    warren_table table = {.encoded = {fields, sizeof fields - 1}};
    warren_binding binding = {.exchange = "amq.fanout", .destination = "jobs", .arguments = table};
    warren_message message = {
        .exchange = "amq.fanout",
        .properties = &(warren_properties){.headers = table, .delivery_mode = WARREN_PERSISTENT}};
    site_declare(site, (warren_queue_options){.name = "jobs"});
    assert_ok(warren_queue_bind(site->channel, &binding));
    send_one(site, message, 1);
    restart(state);

    warren_bytes found = warren_delivery_properties(site_take(site, "jobs")).headers.encoded;
    assert_int_equal(found.size, table.encoded.size);
    assert_memory_equal(found.data, fields, found.size);
    send_one(site, message, 2);
    assert_ok(warren_queue_unbind(site->channel, &binding));
    assert_status(site_send(site, site->channel, message, 3), WARREN_ERR_UNROUTABLE);
}

static void what_was_settled_purged_or_deleted_stays_gone(void **state)
{
    struct site *site = site_of(state);
    const char *const queues[] = {"acked", "purged", "deleted", "auto"};
    for (size_t i = 0; i < 4; i++) {
        site_declare(site, (warren_queue_options){.name = queues[i]});
        site_publish(site, queues[i], 1, 4);
    }
    warren_delivery *held = site_take(site, "purged");
    site_expect(site, "acked", 1, 2);
    assert_ok(warren_delivery_reject(site_take(site, "acked")));
    warren_delivery *delivery;
    assert_ok(warren_queue_get(site->channel, "auto", true, &delivery, NULL));
    warren_delivery_release(delivery);
    assert_ok(warren_queue_purge(site->channel, "purged", NULL));
    assert_ok(warren_queue_delete(site->channel, "deleted", 0, NULL));
    site_declare(site, (warren_queue_options){.name = "deleted"});
    warren_delivery_release(held);
    restart(state);

    site_expect(site, "acked", 4, 4);
    site_expect(site, "auto", 2, 4);
    site_expect(site, "purged", 1, 1);
    for (size_t i = 0; i < 4; i++) {
        assert_null(site_take(site, queues[i]));
    }
}

static void expiry_and_delays_count_the_time_that_the_broker_was_down(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "dead"});
    site_declare(site, (warren_queue_options){.name = "later"});
    site_declare(site, (warren_queue_options){.name = "jobs",
                                              .message_ttl_ms = 9000,
                                              .dead_letter_exchange = "",
                                              .dead_letter_routing_key = "dead"});
    send_one(site, (warren_message){.routing_key = "jobs"}, 2);
    send_one(site,
             (warren_message){.routing_key = "jobs",
                              .properties = &(warren_properties){.expiration_ms = 1000}},
             1);
    send_one(site, (warren_message){.routing_key = "later", .delay_ms = 9000}, 2);
    send_one(site, (warren_message){.routing_key = "later", .delay_ms = 1000}, 1);
    site->downtime_ms = 5000;
    restart(state);

    site_await_ready(site, "dead", 1);
    site_await_ready(site, "later", 1);
    site_advance(site, 3990);
    assert_int_equal(site_report(site, "jobs").ready, 1);
    assert_int_equal(site_report(site, "later").delayed, 1);
    site_advance(site, 20);
    site_await_ready(site, "dead", 2);
    site_await_ready(site, "later", 2);
    assert_ok(warren_channel_sync(site->channel));
    site_restart(site);
    site_await_ready(site, "later", 2);
    site_expect(site, "dead", 1, 2);
    site_expect(site, "later", 1, 2);
    assert_null(site_take(site, "jobs"));
}

static void the_deduplication_window_survives(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs", .deduplication_ms = 5000});
    warren_message message = {.routing_key = "jobs",
                              .properties =
                                  &(warren_properties){.message_id = WARREN_TEXT_INIT("a")}};
    send_one(site, message, 1);
    site_expect(site, "jobs", 1, 1);
    site_publish(site, "jobs", 2, 2);
    restart(state);

    send_one(site, message, 9);
    site_advance(site, 5010);
    send_one(site, message, 3);
    site_expect(site, "jobs", 2, 3);
    assert_null(site_take(site, "jobs"));
}

static void no_repeat_delivery_claims_to_be_the_first(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs", .quorum = true});
    site_publish(site, "jobs", 1, 3);
    assert_ok(warren_delivery_requeue(site_take(site, "jobs")));
    assert_non_null(site_take(site, "jobs"));
    assert_non_null(site_take(site, "jobs"));
    restart(state);
    site_publish(site, "jobs", 4, 4);
    site_restart(site);

    struct received received[4];
    for (size_t i = 0; i < 4; i++) {
        received[i] = site_receive(site, "jobs");
        assert_int_equal(received[i].number, i + 1);
    }
    assert_true(received[0].redelivered && received[1].redelivered && !received[3].redelivered);
    if (!((struct ending *)*state)->crashes) {
        assert_true(received[0].deliveries == 2 && received[1].deliveries == 1);
        assert_true(!received[2].redelivered && received[2].deliveries == 0);
    }
}

static void a_confirm_waits_for_the_sync_and_transient_traffic_does_not(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site_publish(site, "jobs", 1, 1);
    struct confirms confirms = {0};
    warren_channel *channel = site_confirming_channel(site, &confirms);
    disk_stall(site->disk, DISK_SYNC);
    assert_status(
        site_send(site, channel, (warren_message){.routing_key = "jobs", .confirm_id = 1}, 2),
        WARREN_PENDING);
    disk_await_stalled(site->disk);
    site->transient = true;
    send_one(site, (warren_message){.routing_key = "jobs"}, 3);
    site_expect(site, "jobs", 1, 3);
    (void)warren_channel_dispatch(channel, 0, NULL);
    assert_int_equal(confirms.stored, 0);

    disk_stall(site->disk, 0);
    while (confirms.stored == 0) {
        assert_true(dispatch_works(channel, 60000));
    }
    assert_int_equal(confirms.unknown, 0);
}

static void a_batch_is_stored_when_it_returns(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    warren_properties persistent = {.delivery_mode = WARREN_PERSISTENT};
    warren_message batch[] = {{.routing_key = "jobs", .properties = &persistent},
                              {.routing_key = "nowhere", .properties = &persistent},
                              {.routing_key = "jobs"}};
    warren_status statuses[3];
    assert_status(warren_publish_batch(site->channel, batch, 3, statuses), WARREN_ERR_UNROUTABLE);
    assert_true(statuses[0] == WARREN_OK && statuses[2] == WARREN_OK);
    restart(state);
    assert_int_equal(site_report(site, "jobs").ready, 1);

    site_declare(site, (warren_queue_options){.name = "writable"});
    disk_fail(site->disk, DISK_SYNC, 1, true);
    assert_int_not_equal(warren_publish_batch(site->channel, batch, 3, statuses), WARREN_OK);
    assert_status(statuses[0], WARREN_ERR_UNKNOWN);
    assert_ok(statuses[2]);
}

static void note_retry(void *retried)
{
    *(bool *)retried = true;
}

static void ignore_completion(void *context, warren_status status)
{
    (void)context;
    (void)status;
}

static void a_publisher_that_outruns_the_disk_is_held_back(void **state)
{
    struct site *site = site_of(state);
    bool retried = false;
    warren_channel *channel;
    warren_channel_options options = {
        .on_complete = ignore_completion, .on_retry = note_retry, .context = &retried};
    assert_ok(warren_channel_open(site->broker, &options, &channel));
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site->body_size = 4000;
    disk_stall(site->disk, DISK_APPEND);
    unsigned sent = 0;
    warren_status status;
    while ((status = site_send(site, channel, (warren_message){.routing_key = "jobs"}, sent + 1)) ==
               WARREN_PENDING &&
           ++sent < 10000) {
    }
    disk_stall(site->disk, 0);
    assert_status(status, WARREN_ERR_WOULD_BLOCK);
    assert_false(warren_channel_is_blocked(channel));
    while (!retried) {
        assert_true(dispatch_works(channel, 60000));
    }
    site_expect(site, "jobs", 1, sent);
    assert_null(site_take(site, "jobs"));
}

static void a_backup_opens_as_a_broker(void **state)
{
    struct site *site = site_of(state);
    site_declare(site, (warren_queue_options){.name = "jobs"});
    site_publish(site, "jobs", 1, 1000);
    site_expect(site, "jobs", 1, 10);
    struct site *copy = site_create(disk_create(65536));
    warren_storage destination = disk_storage(copy->disk);
    assert_ok(warren_broker_backup(site->channel, &destination));
    site_publish(site, "jobs", 1001, 1001);

    site_lose_power(copy, 1);
    site_expect(copy, "jobs", 11, 1000);
    assert_null(site_take(copy, "jobs"));
    site_destroy(copy);
}

#define after(ending, test) ((struct CMUnitTest){#test ", " #ending, test, ending, finish, NULL})
#define after_both(test) after(to_close, test), after(to_crash, test)

int main(void)
{
    const struct CMUnitTest tests[] = {
        after_both(durable_topology_survives_and_the_rest_does_not),
        after_both(vhosts_users_and_permissions_survive),
        after_both(persistent_messages_keep_their_order_priority_and_properties),
        after_both(every_type_of_field_survives),
        after_both(what_was_settled_purged_or_deleted_stays_gone),
        after_both(expiry_and_delays_count_the_time_that_the_broker_was_down),
        after_both(the_deduplication_window_survives),
        after_both(no_repeat_delivery_claims_to_be_the_first),
        after(to_close, a_confirm_waits_for_the_sync_and_transient_traffic_does_not),
        after_both(a_batch_is_stored_when_it_returns),
        after(to_close, a_publisher_that_outruns_the_disk_is_held_back),
        after(to_close, a_backup_opens_as_a_broker),
    };
    return cmocka_run_group_tests_name("restarts", tests, NULL, NULL);
}
