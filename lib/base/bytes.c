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
