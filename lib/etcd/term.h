/* A term, and the storage that lasts as long as it does. */
#ifndef WARREN_ETCD_TERM_H
#define WARREN_ETCD_TERM_H

#include "etcd/node.h"

/* One spell as the active node. Once it has ended, its storage fails for good. */
struct term {
    struct counted counted; /* By the node's thread, and by the storage. */

    /* Constant. */
    warren_etcd *node;
    int64_t lease;
    uint64_t lease_ns;
    pthread_t renewer;

    /* The renewer's. */
    uint64_t renewed_ns; /* When the latest renewal that succeeded was sent. */

    /* Guarded by the node's lock. */
    bool ended;
    struct beacon end; /* Raised when `ended` is set. */
    warren_error reason;
};

/* ---- term.c -------------------------------------------------------------------------------- */

/* Errors: WARREN_ERR_LOCKED if some node is active, and those of the node's gateway. */
warren_status warren__term_check_vacancy(warren_etcd *node, uint64_t timeout_ns);

/* Tries once to become active. Errors are as above, with a sentence in the node's gateway. */
warren_status warren__term_begin(warren_etcd *node, struct term **out_term);

/* Stops renewing the lease and fails the storage. Any thread; only the first reason is kept. */
void warren__term_end(struct term *term, const char *format, ...) PRINTF_LIKE(2, 3);

/* On the node's thread, after the end: hands the lease back, and releases the term. */
void warren__term_finish(struct term *term);

/*
 * Starts a transaction that takes effect only while the term owns the cluster, and no write with a
 * higher number has. It leaves the array of operations open.
 */
struct json_writer *warren__term_fence(const struct term *term, struct gateway *gateway,
                                       uint64_t write_number);

/* The operation that shuts out writes with lower numbers. */
void warren__term_put_owner(const struct term *term, struct json_writer *writer,
                            uint64_t write_number);

/* ---- objects.c ----------------------------------------------------------------------------- */

/* Reads which objects there are. On success, the storage holds a reference to the term. */
warren_status warren__etcd_storage_open(struct term *term, warren_storage *out_storage,
                                        warren_error *error);

#endif
