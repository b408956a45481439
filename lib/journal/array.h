/* Buffers used as arrays of structs, most of which are ordered by a leading uint64_t. */
#ifndef WARREN_JOURNAL_ARRAY_H
#define WARREN_JOURNAL_ARRAY_H

#include <string.h>

#include "base/buffer.h"

#define ARRAY_OF(type, buffer) ((type *)(void *)(buffer).data)
#define LENGTH_OF(type, buffer) ((buffer).size / sizeof(type))

/* Unlike warren__buffer_reserve, a failure is not remembered. */
static inline bool warren__array_reserve(const warren_host *host, struct buffer *array, size_t more)
{
    array->failed = false;
    return warren__buffer_reserve(host, array, more);
}

/* The same for an array that lasts: it grows by an eighth. */
bool warren__array_reserve_tightly(const warren_host *host, struct buffer *array, size_t more);

static inline bool warren__array_push(const warren_host *host, struct buffer *array,
                                      const void *element, size_t size)
{
    if (size == 0) {
        return true;
    }
    if (!warren__array_reserve(host, array, size)) {
        return false;
    }
    memcpy(array->data + array->size, element, size);
    array->size += size;
    return true;
}

static inline uint64_t warren__array_key(const void *element)
{
    uint64_t key;
    memcpy(&key, element, sizeof key);
    return key;
}

/* The position of the first element whose key is at least `key`, or `count`. */
static inline size_t warren__array_search(const void *elements, size_t count, size_t size,
                                          uint64_t key)
{
    size_t low = 0;
    while (count > 0) {
        size_t half = count / 2;
        bool below = warren__array_key((const uint8_t *)elements + (low + half) * size) < key;
        low = below ? low + half + 1 : low;
        count = below ? count - half - 1 : half;
    }
    return low;
}

/* Inserts by key, into room that was reserved, and returns the copy. */
void *warren__array_insert(struct buffer *array, const void *element, size_t size);

/*
 * A stable sort that is linear for what is in order already. qsort is neither, and allocates
 * behind the host's back. A NULL `precedes` sorts by key. False if there is no memory.
 */
bool warren__array_sort(const warren_host *host, struct buffer *array, size_t size,
                        bool (*precedes)(const void *, const void *));

/* Gives back memory if most of it is unused. */
void warren__array_trim(const warren_host *host, struct buffer *array);

/* Gives back whatever an empty array has beyond `kept` bytes. */
void warren__array_shrink(const warren_host *host, struct buffer *array, size_t kept);

#endif
