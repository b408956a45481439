/* Names for many objects, made much more quickly than by snprintf, which would be what is timed. */
#ifndef WARREN_BENCH_NAME_H
#define WARREN_BENCH_NAME_H

#include <string.h>

struct name {
    char text[256];
};

/* `number` is below 2^24. */
static inline struct name numbered(const char *prefix, size_t number, const char *suffix)
{
    struct name name;
    char *at = stpcpy(name.text, prefix);
    for (int shift = 0; shift < 24; shift += 4) {
        *at++ = "0123456789abcdef"[(number >> shift) & 15];
    }
    stpcpy(at, suffix);
    return name;
}

#endif
