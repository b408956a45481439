/*
 * What users, permissions, policies and parameters have in common. Each is an immutable item,
 * built from the key and the table that storage holds, so that setting and recovering are one
 * path. A change replaces the item, and a reader keeps a reference rather than a lock.
 *
 * The key of a user is its name. The other keys start with the vhost and end with the name.
 */
#ifndef WARREN_CATALOG_ITEM_H
#define WARREN_CATALOG_ITEM_H

#include "base/pattern.h"
#include "catalog/definition.h"
#include "catalog/history.h"

enum {
    ITEM_TEXTS_MAX = 3
};

/* The first member of each kind's own struct. */
struct item {
    struct counted counted;

    /* Constant once published. */
    warren_broker *broker;
    struct definition_key key; /* Each part has a terminator. */
    warren_table value;
    const char *texts[ITEM_TEXTS_MAX]; /* The shape's fields, or "" where the value has none. */
    struct pattern *patterns[ITEM_TEXTS_MAX];
    struct buffer bytes; /* What the above point into. */

    /* Guarded by the index's lock. */
    struct map_cell cell;

    /* In its owner's list, and guarded as that is. */
    struct list link;
};

struct item_shape {
    const char *noun;
    size_t size;
    size_t key_parts;
    const char *text_fields[ITEM_TEXTS_MAX];
};

/* Takes as long for a NULL user as for any other. */
struct broker_user;
typedef bool password_check(const struct broker_user *user, warren_bytes password);

/* The index of all items. Changes need the admin mutex too. */
struct access {
    struct mutex lock;
    struct map items[DEFINITION_PARAMETER - DEFINITION_USER + 1];

    /* NULL until the first user brings it, so that a program with none links no digests. */
    password_check *_Atomic has_password;

    struct history history;
};

/* Makes an item that is in no index or list yet, and is zero after its first member. */
warren_status warren__item_create(warren_broker *broker, const struct item_shape *shape,
                                  const struct definition_key *key, warren_table value,
                                  struct item **out_item, warren_error *error);

/* Compiles `texts[index]` into `patterns[index]`. */
warren_status warren__item_compile(struct item *item, size_t index, warren_error *error);

/* Returns it retained, or NULL. */
struct item *warren__item_find(warren_broker *broker, const struct definition_key *key);

/* With the index's lock held; nothing is retained. */
struct item *warren__item_find_locked(warren_broker *broker, const struct definition_key *key);
struct map *warren__items_of_kind(warren_broker *broker, enum definition_kind kind);

/* NULL is ignored. */
void warren__item_release(struct item *item);

/* Puts it in the index, which retains it, in place of any item with the same key. */
void warren__item_publish(struct item *item);

/* Takes it out of the index and its list and, with `erase`, out of storage. */
void warren__item_withdraw(struct item *item, bool erase);

/* A whole listing call of admin.h. `visit` runs under no lock. */
warren_status warren__items_visit(warren_channel *channel, enum definition_kind kind,
                                  const warren_filter *filter,
                                  bool (*visit)(void *, const struct item *), void *context);

/* Finds the vhost that a key starts with, and returns it retained. Hold admin, so that it stays. */
warren_status warren__key_vhost(warren_broker *broker, const struct definition_key *key,
                                struct vhost **out_vhost, warren_error *error);

/* Starts a call of admin.h that changes or deletes the `noun` called `name`. */
warren_status warren__item_enter(warren_channel *channel, const char *noun, const char *name);

/* Logs what the channel's actor did. Hold admin, so that lines come in the order of the changes. */
COLD void warren__log_change(const warren_channel *channel, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* The key of something in a vhost, where NULL means "/". */
static inline struct definition_key warren__key_in_vhost(enum definition_kind kind,
                                                         const char *vhost, const char *name)
{
    return (struct definition_key){kind, 2, {warren_text(vhost ? vhost : "/"), warren_text(name)}};
}

#endif
