/* Users and their permissions, as the files that set and check them share them. */
#ifndef WARREN_CATALOG_USER_H
#define WARREN_CATALOG_USER_H

#include "base/base64.h"
#include "base/digest.h"
#include "catalog/catalog.h"

enum {
    PASSWORD_SALT_SIZE = 4
};

struct password_hash {
    uint8_t salt[PASSWORD_SALT_SIZE];
    uint8_t digest[DIGEST_SIZE_MAX]; /* Filled up with zeros. */
};

enum {
    PASSWORD_HASH_TEXT_MAX = BASE64_ENCODED_SIZE(sizeof(struct password_hash))
};

struct hashing {
    char name[8];
    enum digest_kind digest;
};

extern const struct hashing warren__hashings[WARREN_HASHING_MD5 + 1];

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

/* Takes as long for a NULL user as for any other. */
bool warren__user_has_password(const struct broker_user *user, warren_bytes password);

/* Writes the base64 of a new salt and the hash. False if the system has no randomness. */
bool warren__password_hash_write(const warren_user *user, char *out_text);
warren_status warren__password_hash_read(struct broker_user *user, warren_error *error);

#endif
