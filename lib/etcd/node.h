/*
 * A node, and the terms in which it is active. Under "warren/CLUSTER/", etcd holds:
 *
 *     owner                  The number of the latest write, and the active node's name. The key is
 *                            attached to that node's lease, and goes when the lease does.
 *     sizes/OBJECT           How many bytes the object has.
 *     data/OBJECT/OFFSET     A piece of the object.
 */
#ifndef WARREN_ETCD_NODE_H
#define WARREN_ETCD_NODE_H

#include <warren/etcd.h>

#include "base/counted.h"
#include "etcd/gateway.h"

#define NS_PER_SECOND (1000 * NS_PER_MS)

enum {
    ETCD_NAME_MAX = 63,
    ETCD_NUMBER_DIGITS = 16 /* Numbers in keys and values are in hex of this width, so they sort. */
};

struct etcd_key {
    char text[192];
};

struct warren_etcd {
    struct counted counted; /* By the host, and by each term. */

    /* Constant once open. */
    struct etcd_members members;
    char cluster[ETCD_NAME_MAX + 1];
    char name[WARREN_NAME_MAX + 1];
    uint32_t lease_s;
    uint64_t capacity_bytes;
    uint32_t snapshot_count;
    warren_status (*on_active)(void *context, const warren_storage *storage);
    void (*on_standby)(void *context, const char *reason);
    void *context;
    pthread_t thread;

    /* The node's thread's. */
    struct gateway gateway;
    warren_error latest_news; /* So that a lasting condition is logged once. */
    uint64_t next_compaction_ns;
    uint64_t next_rescue_ns;

    /* Guarded by lock. */
    struct mutex lock;
    pthread_cond_t changed;  /* Signalled for any change below, and when a term ends. */
    struct beacon interrupt; /* Raised when `closing` is set, and when a term ends. */
    bool closing;
    int64_t removed_revision; /* Of the latest removal that is not yet compacted, or 0. */
    bool over_quota;          /* etcd has refused a write for lack of space. */
    bool worth_rescuing;      /* There may be space to win back since the last attempt. */
};

/* ---- node.c -------------------------------------------------------------------------------- */

struct etcd_key warren__etcd_key(const warren_etcd *node, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* ---- space.c ------------------------------------------------------------------------------- */

/* Errors: WARREN_ERR_ACCESS if the login may not compact, and others of the node's gateway. */
warren_status warren__etcd_check_compaction(warren_etcd *node, uint64_t timeout_ns);

void warren__etcd_note_removal(warren_etcd *node, int64_t revision);
void warren__etcd_note_over_quota(warren_etcd *node);

/* Some node has become or is still active, so there may be space to win back again. */
void warren__etcd_note_activity(warren_etcd *node);

/* When warren__etcd_tidy will have work, or NEVER. */
uint64_t warren__etcd_tidy_due_locked(const warren_etcd *node);

/* On the node's thread: makes etcd give back the space of what was removed. */
void warren__etcd_tidy(warren_etcd *node);

#endif
