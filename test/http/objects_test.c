/* Each kind of object but queues, from its creation over HTTP to its deletion. */
#include "rig.h"

static void check_deletes(struct rig *rig, const char *get, const char *removal)
{
    assert_answer(rig, get, NULL, 200, "");
    assert_answer(rig, removal, NULL, 204, "");
    assert_answer(rig, get, NULL, 404, "");
    assert_answer(rig, removal, NULL, 404, "");
}

#define assert_deletes(rig, path) check_deletes(rig, "GET /api/" path, "DELETE /api/" path)

static void an_exchange_shows_its_traffic_and_stays_while_in_use(void **state)
{
    struct rig *rig = *state;
    assert_answer(rig, "PUT /api/exchanges/%2F/x", "{'type':'fanout'}", 201, "");
    assert_answer(rig, "PUT /api/exchanges/%2F/x", "{'type':'fanout'}", 204, "");
    assert_answer(rig, "PUT /api/exchanges/%2F/x", "{'type':'topic'}", 400, "type");
    assert_answer(rig, "POST /api/bindings/%2F/e/x/e/amq.topic", "{'routing_key':'k'}", 201, "");
    assert_answer(rig, "GET /api/exchanges/%2F/amq.topic/bindings/destination", NULL, 200,
                  "'source':'x'");
    assert_status(warren_publish(rig->channel, &(warren_message){.exchange = "x"}),
                  WARREN_ERR_UNROUTABLE);
    assert_answer(rig, "GET /api/exchanges/%2F/x", NULL, 200, "'publish_in':1");
    assert_answer(rig, "DELETE /api/exchanges/%2F/x?if-unused=true", NULL, 400, "in use");
    assert_answer(rig, "DELETE /api/bindings/%2F/e/x/e/amq.topic/k", NULL, 204, "");
    assert_deletes(rig, "exchanges/%2F/x?if-unused=true");
}

static void a_permission_lets_its_user_in_until_it_is_deleted(void **state)
{
    struct rig *rig = *state;
    const char *rights = "{'configure':'','write':'^w','read':'^r'}";
    warren_connection *connection;
    warren_connection_options login = {.vhost = "v", .user = "u", .password = {"pw", 2}};
    assert_answer(rig, "PUT /api/vhosts/v", NULL, 201, "");
    assert_answer(rig, "PUT /api/permissions/v/u", rights, 400, "");
    assert_answer(rig, "PUT /api/users/u", "{'password':'pw','tags':''}", 201, "");
    assert_answer(rig, "PUT /api/permissions/v/u", rights, 201, "");
    assert_answer(rig, "GET /api/users/u/permissions", NULL, 200, "'write':'^w'");
    assert_ok(warren_connection_open(rig->broker, &login, &connection));
    assert_deletes(rig, "permissions/v/u");
    assert_status(warren_connection_open(rig->broker, &login, &connection), WARREN_ERR_ACCESS);
    assert_deletes(rig, "users/u");
    assert_deletes(rig, "vhosts/v");
}

static void policies_and_parameters_are_exported_until_deleted(void **state)
{
    struct rig *rig = *state;
    warren_field exact = {WARREN_TEXT_INIT("d"), {WARREN_TYPE_DECIMAL, .decimal = {2, 150}}};
    warren_parameter parameter = {
        .component = "c", .name = "n", .value = WARREN_TABLE(warren_field_integer("i", -3), exact)};
    assert_ok(warren_parameter_set(rig->channel, &parameter));
    assert_answer(rig, "GET /api/definitions", NULL, 200, "'value':{'i':-3,'d':1.5}");
    assert_deletes(rig, "parameters/c/%2F/n");
    assert_answer(rig, "PUT /api/policies/%2F/p",
                  "{'pattern':'','priority':1e30,'definition':{'max-length':1}}", 400, "priority");
    assert_answer(rig, "PUT /api/policies/%2F/p", "{'pattern':'','definition':{'max-length':1}}",
                  201, "");
    assert_deletes(rig, "policies/%2F/p");
}

static void a_consumer_is_shown_with_its_channel_and_queue(void **state)
{
    struct rig *rig = *state;
    warren_connection *connection;
    warren_channel *channel;
    warren_consumer *consumer;
    warren_delivery *delivery;
    assert_ok(warren_connection_open(
        rig->broker, &(warren_connection_options){.name = "c", .user = "admin", .trusted = true},
        &connection));
    assert_ok(warren_channel_open(
        rig->broker, &(warren_channel_options){.connection = connection, .number = 7}, &channel));
    assert_ok(warren_queue_declare(channel, &(warren_queue_options){.name = "q"}, NULL));
    assert_ok(warren_publish(channel, &(warren_message){.routing_key = "q"}));
    assert_ok(warren_consumer_open(
        channel, &(warren_consumer_options){.queue = "q", .tag = "t", .prefetch = 5}, &consumer));
    assert_ok(warren_consumer_next(consumer, 0, &delivery));

    assert_answer(rig, "GET /api/consumers?columns=consumer_tag,prefetch_count,queue.name", NULL,
                  200, "[{'consumer_tag':'t','prefetch_count':5,'queue':{'name':'q'}}]");
    assert_answer(rig, "GET /api/connections/c/channels?columns=name,messages_unacknowledged", NULL,
                  200, "[{'name':'c (7)','messages_unacknowledged':1}]");
    assert_answer(rig, "GET /api/channels/c%20(7)", NULL, 200, "'consumer_tag':'t'");
    assert_answer(rig, "GET /api/queues/%2F/q", NULL, 200, "'connection_name':'c'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(an_exchange_shows_its_traffic_and_stays_while_in_use),
        rig_test(a_permission_lets_its_user_in_until_it_is_deleted),
        rig_test(policies_and_parameters_are_exported_until_deleted),
        rig_test(a_consumer_is_shown_with_its_channel_and_queue),
    };
    return cmocka_run_group_tests_name("objects over HTTP", tests, NULL, NULL);
}
