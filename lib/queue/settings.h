/*
 * A queue's arguments, checked, and merged with a policy into the settings that it runs by.
 *
 * Typed options are turned into arguments first, so there is one set of rules for both.
 */
#ifndef WARREN_QUEUE_SETTINGS_H
#define WARREN_QUEUE_SETTINGS_H

#include <warren/warren.h>

#include "base/os.h"
#include "message/table.h"
#include "queue/entry.h"

/* A hundred years. */
#define DELAY_MAX_MS UINT64_C(3153600000000)

/* The highest that a message's count of deliveries can pass. */
#define DELIVERY_LIMIT_MAX ((uint64_t)ENTRY_DELIVERIES_MAX - 1)

/* A number that is not set is NEVER. */
struct settings {
    uint64_t message_ttl_ms;
    uint64_t expires_ms;
    uint64_t max_length;
    uint64_t max_bytes;
    uint64_t delivery_limit;
    uint64_t retry_delay_ms;
    uint64_t retry_max_delay_ms;
    uint64_t ack_timeout_ms;
    warren_overflow overflow;
    bool lazy;
    bool keeps_dead_letters; /* Until every queue that they are routed to takes them. */
    bool wants_replication;

    /* NULL data if not set. */
    warren_bytes dead_letter_exchange;
    warren_bytes dead_letter_key;
};

/* Copies one of those strings to `*at`, and moves that on. */
static inline warren_bytes warren__settings_copy_string(uint8_t **at, warren_bytes string)
{
    if (!string.data) {
        return string;
    }
    *at = warren__store_bytes(*at, string);
    return (warren_bytes){*at - string.size, string.size};
}

/* What no policy can change. */
struct traits {
    uint64_t deduplication_ms; /* 0: off. */
    uint32_t deduplication_size;
    uint8_t max_priority;
    bool single_active_consumer;
    bool quorum;
    bool two_priorities; /* High and normal, as in a quorum queue of RabbitMQ's. */
};

/* Appends the options' arguments and typed settings as one checked table. */
warren_status warren__settings_encode(const warren_host *host, const warren_queue_options *options,
                                      struct buffer *buffer, warren_error *error);

/* Whether any version could have stored a queue with this well-formed table of arguments. */
bool warren__settings_are_storable(warren_table arguments);

/* The settings' strings point into the tables. */
void warren__settings_read(warren_table arguments, warren_table policy, struct settings *settings,
                           struct traits *traits);

/* Compares one thing about a redeclared `kind` of object. A value of type 0 is absent. */
warren_status warren__inequivalent(warren_error *error, const char *kind, const char *object,
                                   const char *name, const warren_value *current,
                                   const warren_value *received);

/* Fails with WARREN_ERR_MISMATCH at the first known argument that differs. */
warren_status warren__settings_compare(const char *queue, warren_table current,
                                       warren_table received, warren_error *error);

/* Checks one field of a policy. WARREN_ERR_NOT_FOUND, with no sentence, if it is not a queue's. */
warren_status warren__settings_check_policy(const warren_field *field, warren_error *error);

#endif
