#include "base/buffer.h"

#include <string.h>

bool warren__buffer_grow(const warren_host *host, struct buffer *buffer, size_t more)
{
    if (buffer->failed || more > SIZE_MAX / 2 - buffer->size) {
        buffer->failed = true;
        return false;
    }
    size_t capacity = MAX_OF(buffer->size + more, MAX_OF(2 * buffer->capacity, 64));
    uint8_t *data = warren__reallocate(host, buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

bool warren__buffer_append(const warren_host *host, struct buffer *buffer, const void *data,
                           size_t size)
{
    void *at = warren__buffer_extend(host, buffer, size);
    if (at && size) {
        memcpy(at, data, size);
    }
    return at != NULL;
}

void warren__buffer_free(const warren_host *host, struct buffer *buffer)
{
    warren__free(host, buffer->data);
    *buffer = (struct buffer){0};
}
