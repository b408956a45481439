/* The index of users, permissions, policies and parameters. Changes need the admin mutex. */
#ifndef WARREN_CATALOG_CATALOG_H
#define WARREN_CATALOG_CATALOG_H

#include "catalog/history.h"
#include "catalog/item.h"

struct catalog {
    struct mutex lock; /* A leaf, so that rights can be checked under any other. */
    struct map items[DEFINITION_PARAMETER - DEFINITION_USER + 1];

    struct history history;

    _Atomic uint64_t definition_ticket;
    atomic_bool removals_behind; /* `removals` may have some. */

    /* Guarded by the journal's lock: keys that it has yet to take, each followed by its size. */
    struct buffer removals;
};

void warren__catalog_init(warren_broker *broker);

/* It leaves storage alone. */
void warren__catalog_destroy(warren_broker *broker);

/* Returns it retained, or NULL. */
struct item *warren__item_find(warren_broker *broker, const struct definition_key *key);

/* Appends the items that the filter picks, retained, as `struct item *`. */
void warren__items_gather(warren_broker *broker, enum definition_kind kind, warren_filter filter,
                          struct buffer *gathered);

/* Puts it in the index, which retains it, in place of any item with the same key. */
void warren__item_publish(struct item *item);

/* Takes it out of the index and its list and, with `erase`, out of storage. */
void warren__item_withdraw(struct item *item, bool erase);

/* Deletes the permissions in a vhost that is being deleted. */
void warren__catalog_forget_vhost(warren_broker *broker, const char *vhost);

#endif
