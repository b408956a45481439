#include "catalog/user.h"

const struct hashing warren__hashings[] = {[WARREN_HASHING_SHA256] = {"SHA-256", DIGEST_SHA256},
                                           [WARREN_HASHING_SHA512] = {"SHA-512", DIGEST_SHA512},
                                           [WARREN_HASHING_MD5] = {"MD5", DIGEST_MD5}};

static size_t password_hash_size(warren_password_hashing hashing)
{
    return PASSWORD_SALT_SIZE + warren__digest_size(warren__hashings[hashing].digest);
}

static void password_digest(struct password_hash *hash, size_t hashing, warren_bytes password)
{
    warren__digest(warren__hashings[hashing].digest, (warren_bytes){hash->salt, sizeof hash->salt},
                   password, hash->digest);
}

/* Every hashing is tried, so the time tells neither which one is used nor if the user exists. */
bool warren__user_has_password(const struct broker_user *user, warren_bytes password)
{
    static const struct broker_user nobody = {.has_password = false};
    user = user ? user : &nobody;
    unsigned matches = 0;
    for (size_t hashing = 0; hashing < COUNT_OF(warren__hashings); hashing++) {
        struct password_hash offered = {0};
        memcpy(offered.salt, user->hash.salt, sizeof offered.salt);
        password_digest(&offered, hashing, password);
        matches |= (unsigned)warren__secrets_equal(&offered, &user->hash, sizeof offered)
                   << hashing;
    }
    /* An empty password never works, as in RabbitMQ, whose tools store one to mean "none". */
    return matches >> user->report.hashing & user->has_password & (password.size > 0);
}

bool warren__password_hash_write(const warren_user *user, char *out_text)
{
    struct password_hash hash = {0};
    if (!warren__random(hash.salt, sizeof hash.salt)) {
        return false;
    }
    password_digest(&hash, user->hashing, warren_text(user->password));
    warren_bytes bytes = {&hash, password_hash_size(user->hashing)};
    out_text[warren__base64_encode(bytes, out_text)] = '\0';
    return true;
}

warren_status warren__password_hash_read(struct broker_user *user, warren_error *error)
{
    const warren_user *report = &user->report;
    warren_bytes text = warren_text(report->password_hash);
    uint8_t bytes[BASE64_DECODED_MAX(2 * PASSWORD_HASH_TEXT_MAX)]; /* With room for white space. */
    size_t size;
    if (BASE64_DECODED_MAX(text.size) > sizeof bytes ||
        !warren__base64_decode(text, bytes, &size) ||
        (size && size != password_hash_size(report->hashing))) {
        return FAIL(
            error, WARREN_ERR_INVALID,
            "the password hash of user '%s' is not the base64 of a 4-byte salt and a %s hash",
            report->name, warren__hashings[report->hashing].name);
    }
    memcpy(&user->hash, bytes, size);
    user->has_password = size > 0;
    return WARREN_OK;
}
