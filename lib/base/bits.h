/* Sets of up to 64 small numbers, as the bits of one word. */
#ifndef WARREN_BASE_BITS_H
#define WARREN_BASE_BITS_H

#include <stdint.h>

static inline unsigned warren__bit_count(uint64_t bits)
{
    bits -= bits >> 1 & 0x5555555555555555U;
    bits = (bits & 0x3333333333333333U) + (bits >> 2 & 0x3333333333333333U);
    return (unsigned)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0fU) * 0x0101010101010101U >> 56);
}

/* The members below `end`, which may be 64 or more. */
static inline uint64_t warren__bits_below(uint64_t end)
{
    return end < 64 ? (UINT64_C(1) << end) - 1 : UINT64_MAX;
}

/* 64 if there is none. */
static inline unsigned warren__lowest_bit(uint64_t bits)
{
    return warren__bit_count(~bits & (bits - 1));
}

/* There must be one. */
static inline unsigned warren__highest_bit(uint64_t bits)
{
    for (unsigned shift = 1; shift < 64; shift *= 2) {
        bits |= bits >> shift;
    }
    return warren__bit_count(bits) - 1;
}

/* The members of `set` at some positions, where bit i stands for its i-th member. */
static inline uint64_t warren__bits_at(uint64_t set, uint64_t positions)
{
    uint64_t chosen = 0;
    for (; set && positions; set &= set - 1, positions >>= 1) {
        chosen |= positions & 1 ? set & (0 - set) : 0;
    }
    return chosen;
}

/* The reverse: the positions in `set` of some of its members. */
static inline uint64_t warren__bit_positions(uint64_t set, uint64_t chosen)
{
    uint64_t positions = 0;
    for (; chosen; chosen &= chosen - 1) {
        uint64_t below = ~chosen & (chosen - 1);
        positions |= UINT64_C(1) << (warren__bit_count(set & below) & 63);
    }
    return positions;
}

#endif
