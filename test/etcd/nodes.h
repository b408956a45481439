/* Nodes on a mock gateway, whose changes of role a test can wait for. */
#ifndef WARREN_TEST_ETCD_NODES_H
#define WARREN_TEST_ETCD_NODES_H

#include <warren/etcd.h>

#include "base/os.h"
#include "mock_gateway.h"

/* Polls for something that another thread brings about. */
#define assert_soon(condition)                                                                     \
    for (uint64_t deadline_ns = warren__deadline_after(30000); !(condition); nap()) {              \
        assert_true(warren__real_ns() < deadline_ns);                                              \
    }

void nap(void);

struct test_node {
    warren_etcd *etcd;
    atomic_uint activations;
    atomic_uint standbys;
    warren_storage storage; /* Of the first term, for the test to close. Later terms are refused. */
    warren_error reason;    /* For the first standby. */
    warren_error error;
    struct log_catcher log;
};

/* The lease is long enough to outlast any hiccup; a test that waits for one shortens it. */
warren_etcd_options test_node_options(struct test_node *node, struct mock *mock, const char *name);

/* Opens a node, and waits until it is active. */
void test_node_activate(struct test_node *node, const warren_etcd_options *options);

/* Closes the node, then its storage. */
void test_node_close(struct test_node *node);

#endif
