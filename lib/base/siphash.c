#include "base/siphash.h"

static uint64_t sip_rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_rounds(uint64_t v[4], int count)
{
    for (int round = 0; round < count; round++) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = sip_rotate(v[1], 13) ^ v[0];
        v[3] = sip_rotate(v[3], 16) ^ v[2];
        v[0] = sip_rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = sip_rotate(v[1], 17) ^ v[2];
        v[3] = sip_rotate(v[3], 21) ^ v[0];
        v[2] = sip_rotate(v[2], 32);
    }
}

static inline void sip_absorb(uint64_t v[4], uint64_t word)
{
    v[3] ^= word;
    sip_rounds(v, 2);
    v[0] ^= word;
}

static uint64_t sip_squeeze(uint64_t v[4])
{
    sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

struct bits128 warren__siphash(struct bits128 key, warren_bytes bytes)
{
    uint64_t v[4] = {
        key.low ^ UINT64_C(0x736f6d6570736575), key.high ^ UINT64_C(0x646f72616e646f6d) ^ 0xee,
        key.low ^ UINT64_C(0x6c7967656e657261), key.high ^ UINT64_C(0x7465646279746573)};
    const uint8_t *data = bytes.data;
    uint64_t word = 0;
    for (size_t at = 0; at < bytes.size; at++) {
        word |= (uint64_t)data[at] << at % 8 * 8;
        if (at % 8 == 7) {
            sip_absorb(v, word);
            word = 0;
        }
    }
    sip_absorb(v, word | (uint64_t)bytes.size << 56);

    struct bits128 digest;
    v[2] ^= 0xee;
    digest.low = sip_squeeze(v);
    v[1] ^= 0xdd;
    digest.high = sip_squeeze(v);
    return digest;
}
