/*
 * A growable run of bytes. An all-zero buffer is empty.
 *
 * A failed allocation sets `failed`, after which appends do nothing, so that a writer can check
 * once at the end.
 */
#ifndef WARREN_BASE_BUFFER_H
#define WARREN_BASE_BUFFER_H

#include "base/host.h"

struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

bool warren__buffer_grow(const warren_host *host, struct buffer *buffer, size_t more);

/* Makes room for `more` bytes past the end. */
static inline bool warren__buffer_reserve(const warren_host *host, struct buffer *buffer,
                                          size_t more)
{
    return (buffer->capacity - buffer->size >= more && buffer->data && !buffer->failed) ||
           warren__buffer_grow(host, buffer, more);
}

/* Adds `size` bytes for the caller to fill, or returns NULL. */
static inline void *warren__buffer_extend(const warren_host *host, struct buffer *buffer,
                                          size_t size)
{
    if (!warren__buffer_reserve(host, buffer, size)) {
        return NULL;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

bool warren__buffer_append(const warren_host *host, struct buffer *buffer, const void *data,
                           size_t size);

static inline warren_bytes warren__buffer_bytes(const struct buffer *buffer)
{
    return (warren_bytes){buffer->data, buffer->size};
}

/* Forgets the contents and any failure, and keeps the memory. */
static inline void warren__buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

void warren__buffer_free(const warren_host *host, struct buffer *buffer);

#endif
