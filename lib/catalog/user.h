/* Users and their permissions, as the files that set and check them share them. */
#ifndef WARREN_CATALOG_USER_H
#define WARREN_CATALOG_USER_H

#include "base/digest.h"
#include "catalog/catalog.h"

enum {
    PASSWORD_SALT_SIZE = 4
};

struct password_hash {
    uint8_t salt[PASSWORD_SALT_SIZE];
    uint8_t digest[DIGEST_SIZE_MAX]; /* Filled up with zeros. */
};

struct broker_user {
    struct item item;

    /* Constant. */
    warren_user report;
    unsigned tags;
    bool has_password;
    struct password_hash hash;

    /* Guarded by the admin mutex. A permission is a bare item, with a pattern for each right. */
    struct list permissions;
};

static inline struct definition_key warren__user_key(const char *name)
{
    return (struct definition_key){DEFINITION_USER, 1, {warren_text(name)}};
}

/* Returns it retained, or NULL. */
static inline struct broker_user *warren__user_find(warren_broker *broker, const char *name)
{
    struct definition_key key = warren__user_key(name);
    return (struct broker_user *)warren__item_find(broker, &key);
}

/* NULL is ignored. */
static inline void warren__user_release(struct broker_user *user)
{
    warren__item_release((struct item *)user);
}

#endif
