#include "nodes.h"

#include <stdio.h>
#include <time.h>

void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static warren_status on_active(void *context, const warren_storage *storage)
{
    struct test_node *node = context;
    bool is_first = node->activations == 0;
    if (is_first) {
        node->storage = *storage;
    } else {
        storage->close(storage->context);
    }
    node->activations++;
    return is_first ? WARREN_OK : WARREN_ERR_STATE;
}

static void on_standby(void *context, const char *reason)
{
    struct test_node *node = context;
    (void)snprintf(node->reason.text, sizeof node->reason.text, "%s", reason);
    node->standbys++;
}

warren_etcd_options test_node_options(struct test_node *node, struct mock *mock, const char *name)
{
    return (warren_etcd_options){.endpoints = mock_endpoints(mock),
                                 .cluster = "c",
                                 .node = name,
                                 .lease_s = 10,
                                 .on_active = on_active,
                                 .on_standby = on_standby,
                                 .context = node,
                                 .host.log = log_catcher_hooks(&node->log),
                                 .error = &node->error};
}

void test_node_activate(struct test_node *node, const warren_etcd_options *options)
{
    assert_ok(warren_etcd_open(options, &node->etcd));
    assert_soon(node->activations > 0);
}

void test_node_close(struct test_node *node)
{
    warren_etcd_close(node->etcd);
    if (node->storage.close) {
        node->storage.close(node->storage.context);
    }
}
