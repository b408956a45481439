/* CRC32C, with the processor's instruction where it has one. */
#ifndef WARREN_BASE_CHECKSUM_H
#define WARREN_BASE_CHECKSUM_H

#include <warren/base.h>

/* Constant once initialised, so threads may share it. */
struct checksummer {
    bool hardware;
    uint32_t table[8][256];
};

/* Asks the processor, which takes microseconds in a virtual machine. */
void warren__checksummer_init(struct checksummer *checksummer);

/* The checksum of `bytes` following those whose checksum is `previous`, which is 0 for none. */
uint32_t warren__checksum(const struct checksummer *checksummer, uint32_t previous,
                          warren_bytes bytes);

#endif
