/* The hash functions of RabbitMQ's password hashes. They are built for size, not for bulk. */
#ifndef WARREN_BASE_DIGEST_H
#define WARREN_BASE_DIGEST_H

#include <warren/base.h>

enum digest_kind {
    DIGEST_SHA256,
    DIGEST_SHA512,
    DIGEST_MD5
};

enum {
    DIGEST_SIZE_MAX = 64
};

size_t warren__digest_size(enum digest_kind kind);

/* Hashes `salt` followed by `text`, either of which may be empty. */
void warren__digest(enum digest_kind kind, warren_bytes salt, warren_bytes text,
                    uint8_t *out_digest);

/* Compares secrets, in a time that depends only on `size`. */
bool warren__secrets_equal(const void *a, const void *b, size_t size);

#endif
