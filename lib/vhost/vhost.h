/* A vhost's life, from its creation to its removal, and finding one by name. */
#ifndef WARREN_VHOST_VHOST_H
#define WARREN_VHOST_VHOST_H

#include "catalog/definition.h"
#include "vhost/reclaim.h"

enum {
    VHOST_STRIPES = 8
};

/* A share of a vhost's names, and the bindings of the exchanges among them. */
struct stripe {
    struct wide_lock lock;
    struct map exchanges;
    struct map queues;
};

/* It outlives its vhost for as long as the journal holds any of that vhost's messages. */
struct vhost_account {
    struct account account;
    atomic_bool orphaned;
    struct list link;
};

struct vhost {
    struct counted counted;

    /* Constant. */
    warren_broker *broker;
    char *name;
    struct vhost_account *account;
    struct queue_services services;
    char apart_from_generation[CACHE_LINE];

    /* Rises whenever a route or a permission that a channel remembers may have changed. */
    _Atomic uint64_t generation;
    char apart_from_the_rest[CACHE_LINE];

    /* Changed only under topology and the stripe's write lock, and read under either. */
    struct stripe stripes[VHOST_STRIPES];

    /* Guarded by topology, which every declaration, binding and deletion takes. */
    struct mutex topology;
    bool deleted;
    struct buffer settings; /* The options of warren_vhost_set, as a table. */
    bool quorum_by_default;
    struct list exchanges;
    struct list queues;
    struct map bindings;
    struct list policies;

    /* Guarded by the admin mutex. */
    struct list parameters;

    /* Changed under the admin mutex and that of `struct vhosts`, and read under either. */
    struct map_cell name_cell;

    /* Guarded by the registry of clients: the counts of channels that are gone. */
    warren_counters channel_totals;

    /* Guarded by totals_lock: all losses. */
    struct lock totals_lock;
    warren_counters totals;
};

/* All of one broker's. */
struct vhosts {
    uint64_t first_sequence; /* Constant once the broker is open. */
    _Atomic uint64_t next_queue_id;
    struct reclaimer reclaimer;

    /* Guarded by mutex. */
    struct mutex mutex;
    struct map by_name;
    struct list accounts;
};

void warren__vhosts_init(warren_broker *broker);

/* Each must have been dismantled. */
void warren__vhosts_destroy(warren_broker *broker);

/* About how much of a queue is paged in at a time. */
size_t warren__run_bytes(const warren_broker *broker);

/* Returns it retained, or NULL. A NULL name means "/". */
struct vhost *warren__vhost_find(warren_broker *broker, const char *name);

/*
 * Fills `vhosts`, an empty buffer, with retained `struct vhost *`: all of them, or the one that
 * `name` picks. Pass it to warren__vhosts_release afterwards, even if this fails.
 */
bool warren__vhosts_snapshot(warren_broker *broker, const char *name, struct buffer *vhosts);
void warren__vhosts_release(warren_broker *broker, struct buffer *vhosts);

/* Creates or changes a vhost from its settings table, and perhaps stores it. Hold admin. */
warren_status warren__vhost_put(warren_broker *broker, const char *name, warren_table table,
                                bool store, warren_error *error);

/* Takes it out of the table, whose reference passes to the caller. Hold admin. */
void warren__vhost_unlist(struct vhost *vhost);

/* Then removes its resources and policies and, with `erase`, takes them out of storage. */
struct work;
void warren__vhost_dismantle(struct work *work, bool erase);

/* Rebuilds an exchange, a queue or a binding from storage. */
warren_status warren__vhost_restore(struct vhost *vhost, const struct definition_key *key,
                                    warren_table value, warren_error *error);

#endif
