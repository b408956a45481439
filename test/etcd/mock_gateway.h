/*
 * As much of etcd's JSON gateway as the backend uses, on two loopback ports that share one store.
 * Leases end only when they are revoked or a test says so.
 */
#ifndef WARREN_TEST_ETCD_MOCK_GATEWAY_H
#define WARREN_TEST_ETCD_MOCK_GATEWAY_H

#include "support/support.h"

enum mock_fate {
    MOCK_ANSWER,
    MOCK_LOSE_ANSWER, /* The request takes effect, and its connection is closed. */
    MOCK_HOLD,        /* Nothing happens until mock_release_held. */
    MOCK_RELAY,       /* As a proxy may: an interim answer, then one that ends at the close. */
    MOCK_GARBLE,      /* The answer is not HTTP. */
    MOCK_FORBID,      /* The user may not do that. */
    MOCK_NOT_FOUND    /* As from an etcd whose gateway is off. */
};

struct mock;

struct mock *mock_start(void);
void mock_stop(struct mock *mock);
const char *mock_endpoints(const struct mock *mock);

/* What becomes of the next `count` requests whose path contains `path`. */
void mock_set_fate(struct mock *mock, const char *path, enum mock_fate fate, unsigned count);

/* Lets the latest request that was held take effect now. */
void mock_release_held(struct mock *mock);

void mock_stop_member(struct mock *mock, size_t member);

/* Makes it a learner, which refuses every request. */
void mock_demote_second_member(struct mock *mock);
void mock_expire_lease(struct mock *mock);

/* As in etcd, deleted values count until they are compacted and defragmented. */
void mock_set_quota(struct mock *mock, size_t bytes);
void mock_raise_alarm(struct mock *mock);

/* Requires the user "warren" with the password "p\"w". Tokens given so far stop working. */
void mock_require_login(struct mock *mock);

size_t mock_count_keys(struct mock *mock, const char *prefix);
size_t mock_count_calls(struct mock *mock, const char *path);

#endif
