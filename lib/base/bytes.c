#include "base/bytes.h"

warren_bytes warren__bytes_cut(warren_bytes *rest, char separator)
{
    const char *start = rest->data;
    const char *found = rest->size ? memchr(start, separator, rest->size) : NULL;
    size_t size = found ? (size_t)(found - start) : rest->size;
    size_t taken = size + (found != NULL);
    *rest = (warren_bytes){taken ? start + taken : start, rest->size - taken};
    return (warren_bytes){start, size};
}

static int ascii_lower(uint8_t byte)
{
    return byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte;
}

bool warren__bytes_equal_caseless(warren_bytes a, warren_bytes b)
{
    const uint8_t *left = a.data;
    const uint8_t *right = b.data;
    bool same = a.size == b.size;
    for (size_t i = 0; same && i < a.size; i++) {
        same = ascii_lower(left[i]) == ascii_lower(right[i]);
    }
    return same;
}
