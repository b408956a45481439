/*
 * What users, permissions, policies and parameters have in common. Each is an immutable item,
 * built from the key and the table that storage holds, so that setting and recovering are one
 * path. A change replaces the item, and a reader keeps a reference rather than a lock.
 *
 * The key of a user is its name. The other keys start with the vhost and end with the name.
 */
#ifndef WARREN_CATALOG_ITEM_H
#define WARREN_CATALOG_ITEM_H

#include "base/map.h"
#include "base/pattern.h"
#include "catalog/definition.h"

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

/* Makes an item that is in no index or list yet, and is zero after its first member. */
warren_status warren__item_create(warren_broker *broker, const struct item_shape *shape,
                                  const struct definition_key *key, warren_table value,
                                  struct item **out_item, warren_error *error);

/* Compiles `texts[index]` into `patterns[index]`. */
warren_status warren__item_compile(struct item *item, size_t index, warren_error *error);

/* NULL is ignored. */
void warren__item_release(struct item *item);

/* The key of something in a vhost, where NULL means "/". */
static inline struct definition_key warren__key_in_vhost(enum definition_kind kind,
                                                         const char *vhost, const char *name)
{
    return (struct definition_key){kind, 2, {warren_text(vhost ? vhost : "/"), warren_text(name)}};
}

#endif
