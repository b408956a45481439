/* SipHash-2-4 with 128 bits of output, for keys that clients choose and must not make collide. */
#ifndef WARREN_BASE_SIPHASH_H
#define WARREN_BASE_SIPHASH_H

#include <warren/base.h>

struct bits128 {
    uint64_t low;
    uint64_t high;
};

struct bits128 warren__siphash(struct bits128 key, warren_bytes bytes);

#endif
