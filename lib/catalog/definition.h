/*
 * Definitions in the journal. Without storage, all of this does nothing and succeeds.
 *
 * A key is the kind, then each part with its length in four bytes; a value is a field table.
 * Recovery reads keys in order, so a kind comes after those that it depends on.
 */
#ifndef WARREN_CATALOG_DEFINITION_H
#define WARREN_CATALOG_DEFINITION_H

#include "instance/instance.h"
#include "message/table.h"

enum definition_kind {
    DEFINITION_CLOCK = 'a',
    DEFINITION_VHOST = 'b',
    DEFINITION_USER = 'c',
    DEFINITION_PERMISSION = 'd',
    DEFINITION_POLICY = 'e',
    DEFINITION_PARAMETER = 'f',
    DEFINITION_EXCHANGE = 'g',
    DEFINITION_QUEUE = 'h',
    DEFINITION_BINDING = 'i'
};

enum {
    DEFINITION_MAX_PARTS = 6
};

struct definition_key {
    enum definition_kind kind;
    size_t count;
    warren_bytes parts[DEFINITION_MAX_PARTS]; /* Recovery gives each a terminator. */
};

/*
 * Stores a definition, or fails if storage is failing. It cannot be taken back, so do it after
 * all else that can fail, and under the lock that orders changes to that object.
 */
warren_status warren__store(warren_broker *broker, const struct definition_key *key,
                            warren_table value, warren_error *error);

/* Fails while storage is full or broken. */
warren_status warren__store_check(warren_broker *broker, warren_error *error);

/* Sets aside the room in which removals wait if memory fails. */
bool warren__store_open(warren_broker *broker);

/* Gives the journal any removals that are waiting there. False if there is still no memory. */
bool warren__store_catch_up(warren_broker *broker);

/* Removes a definition. This works on a full disk too, and without memory. */
void warren__unstore(warren_broker *broker, const struct definition_key *key);

/* Removes all of a queue's messages. */
void warren__unstore_messages(warren_broker *broker, uint64_t queue_id);

/* A ticket for every change so far. */
uint64_t warren__store_ticket(warren_broker *broker);

/* Commits the open journal, so that warren__store_finish waits for it. */
void warren__store_commit(warren_broker *broker);

/* Errors: WARREN_ERR_INVALID, with the name of a required hook that is missing. */
warren_status warren__storage_check_hooks(const warren_storage *storage, warren_error *error);

#endif
