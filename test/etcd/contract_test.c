/* The etcd backend keeps the promises of storage.h, with a new node for each opening. */
#include "nodes.h"
#include "storage/contract.h"

struct relay {
    struct mock *mock;
    struct test_node node;
};

static warren_status open_on_a_new_node(void *context, warren_storage *out_storage)
{
    struct relay *relay = context;
    warren_etcd_close(relay->node.etcd);
    relay->node = (struct test_node){0};
    warren_etcd_options options = test_node_options(&relay->node, relay->mock, "a");
    test_node_activate(&relay->node, &options);
    *out_storage = relay->node.storage;
    return WARREN_OK;
}

static void etcd_keeps_the_contract(void **state)
{
    (void)state;
    struct relay relay = {.mock = mock_start()};
    const char *broken = storage_contract_check(open_on_a_new_node, &relay);
    warren_etcd_close(relay.node.etcd);
    mock_stop(relay.mock);
    if (broken) {
        fail_msg("broken: %s", broken);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(etcd_keeps_the_contract)};
    return cmocka_run_group_tests_name("etcd contract", tests, NULL, NULL);
}
