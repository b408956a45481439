/* A broker on etcd, and its successor. */
#include <warren/admin.h>

#include "nodes.h"

static warren_broker *open_broker(struct test_node *node, struct mock *mock,
                                  warren_channel **out_channel)
{
    warren_broker *broker;
    warren_etcd_options options = test_node_options(node, mock, "n");
    options.lease_s = 1000; /* So that only the fence can tell a node that it was deposed. */
    test_node_activate(node, &options);
    assert_ok(warren_broker_open(&(warren_broker_options){.storage = &node->storage}, &broker));
    assert_ok(warren_channel_open(broker, NULL, out_channel));
    return broker;
}

static warren_status publish(warren_channel *channel, const char *body)
{
    warren_properties persistent = {.delivery_mode = WARREN_PERSISTENT};
    return warren_publish(channel, &(warren_message){.routing_key = "q",
                                                     .body = warren_text(body),
                                                     .properties = &persistent});
}

static void a_deposed_broker_confirms_nothing_and_still_closes(void **state)
{
    (void)state;
    struct mock *mock = mock_start();
    struct test_node nodes[2] = {0};
    warren_channel *channel;
    warren_broker *broker = open_broker(&nodes[0], mock, &channel);
    warren_broker_report report;
    assert_ok(warren_broker_inspect(channel, &report));
    assert_true(report.replicated);
    assert_ok(
        warren_queue_declare(channel, &(warren_queue_options){.name = "q", .durable = true}, NULL));
    assert_ok(publish(channel, "confirmed"));

    mock_expire_lease(mock);
    assert_int_not_equal(publish(channel, "too late"), WARREN_OK);
    assert_soon(nodes[0].standbys == 1);
    warren_broker_close(broker);
    warren_etcd_close(nodes[0].etcd);

    warren_delivery *delivery;
    broker = open_broker(&nodes[1], mock, &channel);
    assert_ok(warren_queue_get(channel, "q", false, &delivery, NULL));
    assert_text(warren_delivery_body(delivery), "confirmed");
    assert_status(warren_queue_get(channel, "q", false, &delivery, NULL), WARREN_ERR_EMPTY);
    warren_broker_close(broker);
    warren_etcd_close(nodes[1].etcd);
    mock_stop(mock);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_deposed_broker_confirms_nothing_and_still_closes)};
    return cmocka_run_group_tests_name("etcd broker", tests, NULL, NULL);
}
