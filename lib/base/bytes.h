/* Comparing, copying and hashing byte strings, and big-endian integers. */
#ifndef WARREN_BASE_BYTES_H
#define WARREN_BASE_BYTES_H

#include <string.h>

#include <warren/base.h>

#include "base/compiler.h"

static inline uint16_t warren__load16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t warren__load32(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static inline uint64_t warren__load64(const uint8_t *at)
{
    return (uint64_t)warren__load32(at) << 32 | warren__load32(at + 4);
}

/* Each store returns the address after what it wrote. */
static inline uint8_t *warren__store16(uint8_t *at, uint16_t value)
{
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
    return at + 2;
}

static inline uint8_t *warren__store32(uint8_t *at, uint32_t value)
{
    at[0] = (uint8_t)(value >> 24);
    at[1] = (uint8_t)(value >> 16);
    at[2] = (uint8_t)(value >> 8);
    at[3] = (uint8_t)value;
    return at + 4;
}

static inline uint8_t *warren__store64(uint8_t *at, uint64_t value)
{
    return warren__store32(warren__store32(at, (uint32_t)(value >> 32)), (uint32_t)value);
}

/* Names and small bodies are copied in overlapping words, which beats a call to memcpy. */
static ALWAYS_INLINE uint8_t *warren__store_bytes(uint8_t *at, warren_bytes bytes)
{
    const uint8_t *from = bytes.data;
    size_t size = bytes.size;
    if (size > 16) {
        memcpy(at, from, size);
    } else if (size >= 8) {
        memcpy(at, from, 8);
        memcpy(at + size - 8, from + size - 8, 8);
    } else if (size >= 4) {
        memcpy(at, from, 4);
        memcpy(at + size - 4, from + size - 4, 4);
    } else if (size > 0) {
        at[0] = from[0];
        at[size / 2] = from[size / 2];
        at[size - 1] = from[size - 1];
    }
    return at + size;
}

/* A word that stands for up to 8 bytes: equal sizes and equal words mean equal bytes. */
static ALWAYS_INLINE uint64_t warren__short_word(const uint8_t *at, size_t size)
{
    if (size >= 4) {
        return (uint64_t)warren__load32(at) << 32 | warren__load32(at + size - 4);
    }
    return size ? (uint64_t)at[0] << 16 | (uint64_t)at[size / 2] << 8 | at[size - 1] : 0;
}

static ALWAYS_INLINE bool warren__bytes_equal(warren_bytes a, warren_bytes b)
{
    const uint8_t *left = a.data;
    const uint8_t *right = b.data;
    size_t size = a.size;
    if (size != b.size) {
        return false;
    }
    if (size > 16) {
        return memcmp(left, right, size) == 0;
    }
    if (size >= 8) {
        return memcmp(left, right, 8) == 0 && memcmp(left + size - 8, right + size - 8, 8) == 0;
    }
    if (size >= 4) {
        return memcmp(left, right, 4) == 0 && memcmp(left + size - 4, right + size - 4, 4) == 0;
    }
    return warren__short_word(left, size) == warren__short_word(right, size);
}

static inline bool warren__bytes_are(warren_bytes bytes, const char *text)
{
    size_t size = strlen(text);
    return bytes.size == size && (size == 0 || memcmp(bytes.data, text, size) == 0);
}

/* Whether they are the same but for the case of ASCII letters. */
bool warren__bytes_equal_caseless(warren_bytes a, warren_bytes b);

static inline bool warren__bytes_are_caseless(warren_bytes bytes, const char *text)
{
    return warren__bytes_equal_caseless(bytes, warren_text(text));
}

static inline bool warren__bytes_start_with(warren_bytes bytes, const char *prefix)
{
    size_t size = strlen(prefix);
    return bytes.size >= size && memcmp(bytes.data, prefix, size) == 0;
}

/* Takes what comes before the first `separator` off `rest`, and the separator too; or all of it. */
warren_bytes warren__bytes_cut(warren_bytes *rest, char separator);

/* The two values that printf's "%.*s" takes. */
#define BYTES_FORMAT(bytes)                                                                        \
    (int)MIN_OF((bytes).size, (size_t)WARREN_NAME_MAX),                                            \
        (bytes).data ? (const char *)(bytes).data : ""

static ALWAYS_INLINE uint64_t warren__mix(uint64_t value)
{
    value *= UINT64_C(0x9e3779b97f4a7c15);
    value ^= value >> 32;
    value *= UINT64_C(0xd6e8feb86659fd93);
    return value ^ value >> 32;
}

/* The same on every machine, so that a consistent-hash exchange keeps its placements. */
static ALWAYS_INLINE uint64_t warren__hash(warren_bytes bytes, uint64_t seed)
{
    const uint8_t *at = bytes.data;
    size_t left = bytes.size;
    uint64_t hash = seed + bytes.size * UINT64_C(0xa0761d6478bd642f);
    for (; left > 8; at += 8, left -= 8) {
        hash = warren__mix(hash ^ warren__load64(at));
    }
    return warren__mix(hash ^ warren__short_word(at, left));
}

#endif
