/*
 * Storage that outlives a machine: the broker's objects are kept in an etcd cluster, 3.4 or later.
 *
 * Several nodes name the same cluster. The one that holds its lease is *active*, and runs a
 * broker; the others stand by. Every write is a transaction that fails unless its node still holds
 * the lease, so a node that was paused or cut off can never confirm again.
 */
#ifndef WARREN_ETCD_H
#define WARREN_ETCD_H

#include <warren/storage.h>
#include <warren/transport.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct warren_etcd warren_etcd;

typedef struct warren_etcd_options {
    const char *endpoints; /* "HOST:PORT,HOST:PORT": the client address of every etcd member. */
    const char *cluster;   /* Up to 63 letters, digits, '-', '_' and '.'. */
    const char *node;      /* What the other nodes call this one in their logs. */

    const char *user; /* For etcd's password login, with the role "root". NULL: none. */
    const char *password;

    warren_wrapper wrapper; /* For TLS. */

    /* How long a silent node stays active. A write that takes twice this ends its term. 0: 5 s. */
    uint32_t lease_s;

    /* Storage is full at this size. Keep it to half of etcd's quota, whose default is 2 GiB,
     * because etcd counts deleted data until it is compacted. 0: 1 GiB. */
    uint64_t capacity_bytes;

    /* etcd's --snapshot-count: how many writes a member keeps in memory. After a burst of a
     * quarter of the capacity, writes are kept so small that this many fit in 1 GiB. 0: 100,000. */
    uint32_t snapshot_count;

    /* The two callbacks take turns on one thread of the node's own, and may block. */

    /* This node is now active: open a broker on `storage`, and serve. The callback owns the
     * storage whatever it returns, and closing that gives up the lease. Any status but WARREN_OK
     * gives it up too, with no call to `on_standby`. */
    warren_status (*on_active)(void *context, const warren_storage *storage);

    /* This node is active no longer: close the broker. Its storage now fails at once, unless the
     * cause is warren_etcd_close, which keeps the lease until this returns. */
    void (*on_standby)(void *context, const char *reason);

    void *context;
    warren_host host;
    warren_error *error;
} warren_etcd_options;

/**
 * Starts a node, which stands by until the lease is free. If etcd cannot be reached, the node logs
 * why and keeps trying. `on_active` may run before this call returns.
 *
 * Ownership: the contexts of `wrapper` and `host` must outlive the node and its storage.
 * Errors:
 *   WARREN_ERR_INVALID      A malformed endpoint or name, or a missing callback.
 *   WARREN_ERR_ACCESS       etcd refused the login, or the user may not read the cluster's keys or
 *                           compact etcd's history.
 *   WARREN_ERR_UNSUPPORTED  Every member has its JSON gateway off.
 */
WARREN_API warren_status warren_etcd_open(const warren_etcd_options *options,
                                          warren_etcd **out_etcd);

/**
 * Stops the node. An active one calls `on_standby`, then hands the lease back, so that another
 * takes over at once. NULL is ignored.
 *
 * Threads: not from a callback.
 */
WARREN_API void warren_etcd_close(warren_etcd *etcd);

#ifdef __cplusplus
}
#endif

#endif
