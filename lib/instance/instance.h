/*
 * The broker, its vhosts and its connections: what the rest of this folder shares.
 *
 * Lock order: broker.admin, vhost.topology, broker.registry, the journal, one stripe, then a
 * queue's locks. Publishing and consuming take none of the first three.
 */
#ifndef WARREN_INSTANCE_INSTANCE_H
#define WARREN_INSTANCE_INSTANCE_H

#include <warren/admin.h>

#include "channel/uploads.h"
#include "vhost/reclaim.h"

enum {
    VHOST_STRIPES = 8,
    MEMORY_LIMIT_MIN_BYTES = 64 * 1024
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

    /* Guarded by the broker's admin mutex. */
    struct list parameters;

    /* Changed under the broker's admin and registry mutexes, and read under either. */
    struct map_cell name_cell;

    /* Guarded by totals_lock: all losses, and the counts of channels that are gone. */
    struct lock totals_lock;
    warren_counters totals;
};

struct warren_connection {
    struct counted counted;

    /* Constant. */
    warren_broker *broker;
    struct vhost *vhost; /* Retained. NULL behind a channel with `no_vhost`. */
    uint64_t id;
    uint64_t opened_wall_ms;
    warren_connection_options options; /* With its own strings, and no password. */

    /* Set at login, for a user whom the host's hook let in. */
    bool hook_user;
    unsigned hook_tags;

    size_t buffered_bytes; /* What warren_connection_buffer has charged. */

    _Atomic uint64_t bytes_received;
    _Atomic uint64_t bytes_sent;
    atomic_uint partial_bodies; /* How many of its channels have part of one. */

    _Atomic uint64_t stalled_since_ns; /* See `struct ledger`. 0 unless a publish waits for room. */

    struct mutex ending; /* Held while `on_end` runs, so that closing waits for it. */

    /* Guarded by the broker's registry mutex. */
    struct list link;
    struct list channels;
    bool is_identified; /* Its login has got far enough for a review to check it. */
    bool logged_in;
    char *end_reason; /* May stay NULL without memory. */
    bool ended;
    uint64_t credit_bytes; /* Published on credit, and not yet made up for by settling. */
    uint64_t repaid_bytes; /* How much it had settled when that was last worked out. */

    /* Guarded by the vhost's topology mutex. */
    struct list exclusive_queues;
};

struct warren_broker {
    /* Constant once open. */
    warren_host host;
    warren_broker_options options; /* With defaults filled in, and without `storage` or `error`. */
    struct journal *journal;       /* NULL without storage. */
    bool replicated;
    uint64_t seed;
    uint64_t opened_ms;
    uint64_t first_sequence;
    struct access *access;

    struct timers timers;
    struct memory memory;

    struct reclaimer reclaimer;
    struct uploads uploads;

    /* Calls `on_timers_changed` once no lock is held. */
    struct dropped timer_news;
    atomic_bool has_timer_news;

    atomic_bool shut_down;
    atomic_bool stopping;
    _Atomic uint64_t next_queue_id;
    _Atomic uint64_t definition_ticket;
    atomic_bool removals_behind; /* `removals` may have some. */
    atomic_bool lost_track; /* The journal missed a change, so closing cannot be called clean. */

    /* Guarded by the journal's lock. */
    int64_t clock_skew_ms;  /* The wall clock less broker time, as last stored. */
    struct buffer removals; /* Keys that the journal has yet to take, each followed by its size. */

    /* Taken by every change to vhosts, users, permissions, policies and parameters. */
    struct mutex admin;
    struct list components;

    /* Guarded by registry. */
    struct mutex registry;
    struct map vhosts;
    struct list accounts;
    struct list connections;
    struct list channels; /* Until they are freed, which a held delivery puts off. */
    struct list mounts;
    uint64_t connections_opened;
    uint64_t channels_opened;
};

/* Sets broker time from the wall clock and the stored skew. */
void warren__broker_set_time(warren_broker *broker);

/* 0, or a ticket that bulk work should wait for, as so much has still to be written. */
static inline uint64_t warren__storage_backlog(const warren_broker *broker)
{
    return warren__reclaimer_can_page(&broker->reclaimer)
               ? warren__journal_congestion(broker->journal)
               : 0;
}

/* About how much of a queue is paged in at a time. */
size_t warren__run_bytes(const warren_broker *broker);

/* ---- Vhosts -------------------------------------------------------------------------------- */

/* Returns it retained, or NULL. A NULL name means "/". */
struct vhost *warren__vhost_find(warren_broker *broker, const char *name);
struct vhost *warren__vhost_find_locked(warren_broker *broker, const char *name);

/*
 * Fills `vhosts`, an empty buffer, with retained `struct vhost *`: all of them, or the one that
 * `name` picks. Pass it to warren__vhosts_release afterwards, even if this fails.
 */
bool warren__vhosts_snapshot(warren_broker *broker, const char *name, struct buffer *vhosts);
void warren__vhosts_release(warren_broker *broker, struct buffer *vhosts);

/* Creates or changes a vhost from its settings table, and perhaps stores it. Hold admin. */
warren_status warren__vhost_put(warren_broker *broker, const char *name, warren_table table,
                                bool store, warren_error *error);

/*
 * Takes a vhost out of the broker and, with `erase`, out of storage. Hold admin. The caller then
 * finishes the work with no lock held, and releases the broker's reference.
 */
struct work;
void warren__vhost_take_out(struct vhost *vhost, bool erase, struct work *work);

/* Takes a vhost out of the broker, and leaves it in storage. */
void warren__vhost_close(struct vhost *vhost);

/* Frees the accounts that nothing needs any more. Hold registry. */
void warren__accounts_free(warren_broker *broker);

/* ---- Connections --------------------------------------------------------------------------- */

/* Opens a connection as the host, or for a user who has still to log in. */
warren_status warren__connection_create(warren_broker *broker,
                                        const warren_connection_options *options, bool no_vhost,
                                        warren_connection **out_connection);

/*
 * Ends each connection that `must_end` picks: its calls fail, and its owner is told. Both happen
 * with the registry unlocked. Returns whether any was picked. Hold admin at most.
 */
bool warren__connections_end_if(warren_broker *broker,
                                bool (*must_end)(warren_connection *, const void *context),
                                const void *context, const char *reason);

/*
 * After users or permissions change: makes channels check their rights again, and ends the
 * connections that could no longer log in, or that may not read what they consume.
 * `user` NULL means all. Hold admin at most.
 */
void warren__connections_review(warren_broker *broker, const char *user, const char *reason);

/* ---- For calls on a channel ---------------------------------------------------------------- */

/* Starts a call of admin.h: fails unless the channel is usable and acts as the host. */
warren_status warren__admin_enter(warren_channel *channel);

/* A prefix and 22 characters that cannot be guessed. */
warren_status warren__random_name(const char *prefix, char out_name[WARREN_NAME_MAX + 1],
                                  warren_error *error);

/* Checks a name that must not be missing or too long. `what` is as in "queue". */
warren_status warren__check_name(const char *name, const char *what, warren_error *error);

#endif
