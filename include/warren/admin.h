/*
 * Looking at a broker and running it: listings with live counts, vhosts, users, permissions,
 * policies and parameters. The rules at the top of warren.h hold here too.
 *
 * These calls take a channel for its error sentence and its way of waiting for storage. They
 * reach every vhost, so the channel must act as the host: on a user's connection they fail with
 * WARREN_ERR_ACCESS. What they change is stored, if the broker has storage. Deleting what does
 * not exist, or setting something in a missing vhost, fails with WARREN_ERR_NOT_FOUND.
 * Each change to a vhost, user or permission is logged, with the channel's `actor`.
 */
#ifndef WARREN_ADMIN_H
#define WARREN_ADMIN_H

#include <warren/warren.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Listings ------------------------------------------------------------------------------ */

/**
 * Every warren_*_list calls `visit` once for each object that the filter admits, in no particular
 * order, until it returns false. `visit` is a callback, and borrows the report for the call.
 * A filter that admits nothing is no error. NULL, as the filter or a field, admits everything.
 */
typedef struct warren_filter {
    const char *vhost;
    const char *name;        /* For bindings, the source; for consumers, the queue. */
    const char *destination; /* For bindings only. */
} warren_filter;

/** Running totals, from when the object was created or the broker opened. */
typedef struct warren_counters {
    uint64_t published; /* For a queue: enqueued. */
    uint64_t returned;
    uint64_t delivered;          /* To consumers that acknowledge. */
    uint64_t delivered_auto_ack; /* To consumers that do not. */
    uint64_t got;                /* By warren_queue_get, to be acknowledged. */
    uint64_t got_auto_ack;
    uint64_t redelivered;
    uint64_t acknowledged;
    uint64_t dead_lettered[WARREN_REASON_COUNT];
    uint64_t dropped[WARREN_REASON_COUNT];
} warren_counters;

#define WARREN_DIGEST_SIZE 32

typedef struct warren_broker_report {
    uint64_t uptime_ms;
    size_t memory_bytes; /* What counts against the bound. */
    size_t memory_limit_bytes;
    size_t max_message_bytes;
    bool has_storage;
    bool ephemeral;
    bool replicated;      /* The storage is, and so is every durable queue. */
    bool storage_failing; /* Full or broken: publishes that need it are refused. */
    uint64_t storage_bytes;
    uint64_t connections_opened;
    uint64_t channels_opened;

    /* Since its storage was new, which tells a host whether to add a first user. It is always true
     * of storage that 0.1.0 made. */
    bool has_had_users;
    uint8_t imported[WARREN_DIGEST_SIZE]; /* See warren_broker_note_import. At first all zero. */
} warren_broker_report;

/** Reports on the broker as a whole. */
WARREN_API warren_status warren_broker_inspect(warren_channel *channel,
                                               warren_broker_report *out_report);

/** Stores WARREN_DIGEST_SIZE bytes that stand for the definitions which were last imported. */
WARREN_API warren_status warren_broker_note_import(warren_channel *channel, const uint8_t *digest);

typedef struct warren_vhost_report {
    const char *name;
    const char *description;
    const char *default_queue_type; /* NULL if not set. */
    warren_array tags;
    size_t memory_bytes;
    size_t memory_limit_bytes; /* 0: only the broker's bound applies. */
    uint64_t exchanges;
    uint64_t queues;
    uint64_t bindings;
    uint64_t connections;
    uint64_t channels;
    uint64_t consumers;
    uint64_t ready;
    uint64_t unacknowledged;
    uint64_t delayed;
    warren_counters counters; /* Including queues and channels that are gone. */
    bool protected_from_deletion;
} warren_vhost_report;

WARREN_API warren_status warren_vhost_list(warren_channel *channel, const warren_filter *filter,
                                           bool (*visit)(void *, const warren_vhost_report *),
                                           void *context);

typedef struct warren_exchange_report {
    const char *vhost;
    const char *name; /* "" for the default exchange. */
    const char *type_name;
    bool durable;
    bool auto_delete;
    bool internal;
    warren_table arguments;
    const char *policy; /* NULL if none applies. */
    uint64_t bindings;  /* Of which it is the source. */
    uint64_t delayed;
    uint64_t published_in;  /* Messages published to it. */
    uint64_t published_out; /* Copies of those that reached queues. */
} warren_exchange_report;

WARREN_API warren_status warren_exchange_list(warren_channel *channel, const warren_filter *filter,
                                              bool (*visit)(void *, const warren_exchange_report *),
                                              void *context);

typedef struct warren_queue_report {
    const char *vhost;
    const char *name;
    bool durable;
    bool exclusive;
    bool auto_delete;
    bool quorum;
    bool replicated;
    uint64_t owner_id; /* The connection of an exclusive queue. */
    warren_table arguments;
    const char *policy; /* NULL if none applies. */
    warren_table policy_definition;
    uint64_t ready;
    uint64_t ready_bytes; /* Of bodies. */
    uint64_t unacknowledged;
    uint64_t delayed;
    uint64_t paged; /* Ready or delayed, and in storage only. */
    uint32_t consumers;
    warren_counters counters;
    uint64_t held_dead_letters; /* Waiting for somewhere to go; see `dead_letter_at_least_once`. */
    uint64_t delivery_limit;    /* From its argument, policy or default. UINT64_MAX: none. */
} warren_queue_report;

WARREN_API warren_status warren_queue_list(warren_channel *channel, const warren_filter *filter,
                                           bool (*visit)(void *, const warren_queue_report *),
                                           void *context);

/** The default exchange's bindings are implied, and not listed. */
typedef struct warren_binding_report {
    const char *vhost;
    warren_binding binding;
    bool to_exchange;
    bool durable; /* Both ends are. */
} warren_binding_report;

WARREN_API warren_status warren_binding_list(warren_channel *channel, const warren_filter *filter,
                                             bool (*visit)(void *, const warren_binding_report *),
                                             void *context);

/** A channel that was opened without a connection has one of its own, with no name or user. */
typedef struct warren_connection_report {
    uint64_t id;
    warren_connection_options options; /* Without the password and the hook. */
    uint64_t opened_wall_ms;
    uint32_t channels;
    bool blocked; /* A channel is waiting at the memory bound. */
    uint64_t bytes_received;
    uint64_t bytes_sent;
} warren_connection_report;

WARREN_API warren_status
warren_connection_list(warren_channel *channel, const warren_filter *filter,
                       bool (*visit)(void *, const warren_connection_report *), void *context);

/** Ends a connection: its owner hears `reason` through `on_end`. Errors: WARREN_ERR_NOT_FOUND. */
WARREN_API warren_status warren_connection_end(warren_channel *channel, uint64_t id,
                                               const char *reason);

typedef struct warren_channel_report {
    const char *vhost;
    uint64_t id;
    uint64_t connection_id;
    const char *connection_name; /* What the filter's `name` selects. May be NULL. */
    const char *user;            /* NULL for the host. */
    uint16_t number;
    bool transactional;
    bool confirming; /* It has published with a `confirm_id`. */
    bool blocked;
    uint32_t prefetch;
    uint32_t consumers;
    uint64_t unacknowledged;
    warren_counters counters;
} warren_channel_report;

WARREN_API warren_status warren_channel_list(warren_channel *channel, const warren_filter *filter,
                                             bool (*visit)(void *, const warren_channel_report *),
                                             void *context);

typedef struct warren_consumer_report {
    const char *vhost;
    const char *queue;
    const char *tag;
    uint64_t channel_id;
    uint16_t channel_number;
    uint64_t connection_id;
    const char *connection_name; /* May be NULL. */
    const char *user;            /* NULL for the host. */
    uint32_t prefetch;
    int32_t priority;
    bool auto_ack;
    bool exclusive;
    bool active; /* False while it stands by for a single active consumer. */
    warren_table arguments;
    uint64_t unacknowledged;
} warren_consumer_report;

WARREN_API warren_status warren_consumer_list(warren_channel *channel, const warren_filter *filter,
                                              bool (*visit)(void *, const warren_consumer_report *),
                                              void *context);

/**
 * Shows where a message would go in the channel's own vhost, and publishes nothing. `visit` gets
 * each exchange that it would pass through, and each queue that it would reach.
 *
 * Errors: WARREN_ERR_NOT_FOUND if there is no such exchange.
 */
WARREN_API warren_status warren_route_trace(warren_channel *channel, const warren_message *message,
                                            void (*visit)(void *, const char *name, bool is_queue),
                                            void *context);

/* ---- Vhosts -------------------------------------------------------------------------------- */

typedef struct warren_vhost_options {
    const char *name;
    const char *description;
    const char *default_queue_type; /* "classic" or "quorum", for durable queues that name none. */
    warren_array tags;
    size_t memory_limit_bytes; /* A bound of its own, within the broker's. 0: none. */
} warren_vhost_options;

/** Creates a vhost, or changes an existing one's options. Its protection stays as it is. */
WARREN_API warren_status warren_vhost_set(warren_channel *channel,
                                          const warren_vhost_options *options);

/** Protects a vhost from deletion, or lifts that protection. What is in it can still be deleted. */
WARREN_API warren_status warren_vhost_protect(warren_channel *channel, const char *name,
                                              bool protect);

/**
 * Deletes a vhost with all that is in it, and ends its connections.
 * Errors: WARREN_ERR_IN_USE if it is protected from deletion.
 */
WARREN_API warren_status warren_vhost_delete(warren_channel *channel, const char *name);

/* ---- Users and permissions ----------------------------------------------------------------- */

/** The tags that mean something. Each of the first four includes what "management" allows. */
typedef enum warren_user_tag {
    WARREN_TAG_MANAGEMENT = 1,
    WARREN_TAG_POLICYMAKER = 2,
    WARREN_TAG_MONITORING = 4,
    WARREN_TAG_ADMINISTRATOR = 8,
    WARREN_TAG_IMPERSONATOR = 16 /* May publish with any `user_id`. */
} warren_user_tag;

typedef enum warren_password_hashing {
    WARREN_HASHING_SHA256,
    WARREN_HASHING_SHA512,
    WARREN_HASHING_MD5
} warren_password_hashing;

typedef struct warren_user {
    const char *name;
    const char *password; /* Hashed with a new salt, and never listed. "" never logs in. */

    /* In place of `password`, as RabbitMQ has it: base64 of a 4-byte salt and the hash of salt
     * and password. "": no password works. With both NULL, an existing user's stays. */
    const char *password_hash;
    warren_password_hashing hashing;

    const char *tags; /* Separated by commas, such as "monitoring,policymaker". */

    /* May log in only from this machine. A user named "guest" always has this. */
    bool loopback_only;
} warren_user;

/** Creates or replaces a user. */
WARREN_API warren_status warren_user_set(warren_channel *channel, const warren_user *user);

/** Deletes a user with their permissions, and ends their connections. */
WARREN_API warren_status warren_user_delete(warren_channel *channel, const char *name);

WARREN_API warren_status warren_user_list(warren_channel *channel, const warren_filter *filter,
                                          bool (*visit)(void *, const warren_user *),
                                          void *context);

/**
 * Checks a login without opening a connection. `out_tags`, which may be NULL, gets the user's
 * warren_user_tag bits. Errors: WARREN_ERR_ACCESS, whichever of the name or password is wrong.
 */
WARREN_API warren_status warren_user_authenticate(warren_broker *broker, const char *name,
                                                  warren_bytes password, bool from_loopback,
                                                  unsigned *out_tags);

/**
 * What a user may do in a vhost: unanchored regular expressions over the names of exchanges and
 * queues, in which the default exchange is "amq.default". NULL or "" allows nothing.
 */
typedef struct warren_permission {
    const char *user;
    const char *vhost;     /* NULL: "/". */
    const char *configure; /* Declare and delete. */
    const char *write;     /* Publish, and be a binding's destination. */
    const char *read;      /* Consume, get, peek, purge, and be a binding's source. */
} warren_permission;

/**
 * Set and delete take effect on open connections: one that may no longer open its vhost, or read
 * a queue that it consumes from, is ended. Errors: WARREN_ERR_NOT_FOUND.
 */
WARREN_API warren_status warren_permission_set(warren_channel *channel,
                                               const warren_permission *permission);
WARREN_API warren_status warren_permission_delete(warren_channel *channel, const char *vhost,
                                                  const char *user);

/** The filter's `name` is the user's. */
WARREN_API warren_status warren_permission_list(warren_channel *channel,
                                                const warren_filter *filter,
                                                bool (*visit)(void *, const warren_permission *),
                                                void *context);

/** Checks every open connection again, after the host's `authorize` hook has changed its mind. */
WARREN_API void warren_access_refresh(warren_broker *broker);

/* ---- Policies ------------------------------------------------------------------------------ */

/**
 * Settings for every queue or exchange whose name matches, now or later. Only the matching policy
 * with the highest priority applies. Between a policy and an argument, the lower number wins;
 * for any other kind of value, the argument does.
 */
typedef struct warren_policy {
    const char *vhost; /* NULL: "/". */
    const char *name;
    const char *pattern; /* An unanchored regular expression. */

    /* "queues", "classic_queues", "quorum_queues", "exchanges" or "all". NULL: "all". */
    const char *apply_to;

    int32_t priority;
    warren_table definition; /* Argument names without their "x-", such as "max-length". */
} warren_policy;

/** Both take effect at once, which may drop messages and so cannot be undone. */
WARREN_API warren_status warren_policy_set(warren_channel *channel, const warren_policy *policy);
WARREN_API warren_status warren_policy_delete(warren_channel *channel, const char *vhost,
                                              const char *name);
WARREN_API warren_status warren_policy_list(warren_channel *channel, const warren_filter *filter,
                                            bool (*visit)(void *, const warren_policy *),
                                            void *context);

/* ---- Parameters ---------------------------------------------------------------------------- */

/** A stored setting that belongs to a module, such as a link. The core only keeps it. */
typedef struct warren_parameter {
    const char *vhost; /* NULL: "/". It goes when the vhost does. */
    const char *component;
    const char *name;
    warren_table value;
} warren_parameter;

/**
 * Setting one fails as its component's `check` does, if the component is registered. RabbitMQ's
 * "vhost-limits" and "operator_policy" would restrict nothing, so without a component of that name
 * they fail with WARREN_ERR_UNSUPPORTED.
 */
WARREN_API warren_status warren_parameter_set(warren_channel *channel,
                                              const warren_parameter *parameter);
WARREN_API warren_status warren_parameter_delete(warren_channel *channel, const char *vhost,
                                                 const char *component, const char *name);
WARREN_API warren_status warren_parameter_list(warren_channel *channel, const warren_filter *filter,
                                               bool (*visit)(void *, const warren_parameter *),
                                               void *context);

/**
 * Sets a parameter only if its value is still `expected`, so that no other change is undone.
 * Errors: WARREN_ERR_MISMATCH if it has another value, or is gone.
 */
WARREN_API warren_status warren_parameter_replace(warren_channel *channel,
                                                  const warren_parameter *parameter,
                                                  warren_table expected);

/**
 * Asks the parameter's component whether it would accept it, and changes nothing.
 * Errors: WARREN_ERR_NOT_FOUND if no such component is registered.
 */
WARREN_API warren_status warren_parameter_check(warren_channel *channel,
                                                const warren_parameter *parameter);

/** How a module looks after the parameters of its component. These are hooks, from any thread. */
typedef struct warren_component {
    const char *name;
    /* WARREN_OK accepts a value. Otherwise it writes why, and the caller gets the status: _INVALID,
     * or _UNSUPPORTED for a sound value that cannot be honoured here, which an import passes over.
     */
    warren_status (*check)(void *context, const warren_parameter *parameter, warren_error *error);
    /* One of the component's parameters was set or deleted. */
    void (*on_change)(void *context);
    void *context;
    /* First in warren_broker_close, to finish work in hand. It may wait, and call the broker. */
    void (*on_closing)(void *context);
} warren_component;

/**
 * Ownership: `component` is borrowed until it is unregistered, after which no hook is running.
 * Errors: WARREN_ERR_EXISTS.
 */
WARREN_API warren_status warren_component_register(warren_broker *broker,
                                                   const warren_component *component);
WARREN_API void warren_component_unregister(warren_broker *broker,
                                            const warren_component *component);

/* ---- Backup -------------------------------------------------------------------------------- */

/**
 * Copies a consistent picture of a running broker's storage into empty storage, from which a
 * broker can then be opened. It holds all that was confirmed before the call. It always waits.
 *
 * Ownership: `destination` is closed, whatever the status.
 * Errors: those of either storage's hooks, and
 *   WARREN_ERR_STORAGE  The broker has none.
 *   WARREN_ERR_EXISTS   The destination is not empty.
 */
WARREN_API warren_status warren_broker_backup(warren_channel *channel,
                                              const struct warren_storage *destination);

#ifdef __cplusplus
}
#endif

#endif
