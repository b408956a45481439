/*
 * Splits topic keys and patterns into words, eight bytes at a time.
 *
 * A word's code is never zero. A word of up to seven bytes is its own code, so comparing codes is
 * exact; a longer word's code is a hash with WORD_LONG set, and its text must be compared as well.
 */
#ifndef WARREN_ROUTE_TOPIC_WORD_H
#define WARREN_ROUTE_TOPIC_WORD_H

#include "base/bytes.h"

#define WORD_LONG (UINT64_C(1) << 63)
#define WORD_STAR (UINT64_C(0x100) | '*')
#define WORD_HASH (UINT64_C(0x100) | '#')
#define WORD_EACH_BYTE UINT64_C(0x0101010101010101)

/* A key, read as if a dot followed it. A position is the offset of a word, or `end`. */
struct word_reader {
    const uint8_t *text;
    size_t end;      /* Just past the imagined dot; 0 for the empty key, which has no words. */
    uint64_t ending; /* The eight bytes before `end`. */
    uint64_t seed;
};

struct word {
    uint64_t code;
    size_t next; /* The position after it. */
};

/* The first byte is the lowest. */
static ALWAYS_INLINE uint64_t warren__word_load(const uint8_t *at)
{
    return (uint64_t)at[0] | (uint64_t)at[1] << 8 | (uint64_t)at[2] << 16 | (uint64_t)at[3] << 24 |
           (uint64_t)at[4] << 32 | (uint64_t)at[5] << 40 | (uint64_t)at[6] << 48 |
           (uint64_t)at[7] << 56;
}

static ALWAYS_INLINE struct word_reader warren__word_reader(warren_bytes key, uint64_t seed)
{
    const uint8_t *text = key.data;
    uint64_t last = 0;
    if (key.size >= 8) {
        last = warren__word_load(text + key.size - 8);
    } else {
        for (size_t i = 0; i < key.size; i++) {
            last = last >> 8 | (uint64_t)text[i] << 56;
        }
    }
    return (struct word_reader){text, key.size ? key.size + 1 : 0, last >> 8 | (uint64_t)'.' << 56,
                                seed};
}

static ALWAYS_INLINE uint64_t warren__word_chunk(const struct word_reader *reader, size_t position)
{
    size_t left = reader->end - position;
    return left > 8 ? warren__word_load(reader->text + position)
                    : reader->ending >> ((64 - 8 * left) & 63);
}

/* Has the top bit of the first byte that is a dot set, and no lower bit. */
static ALWAYS_INLINE uint64_t warren__word_dots(uint64_t chunk)
{
    uint64_t others = chunk ^ WORD_EACH_BYTE * '.';
    return (others - WORD_EACH_BYTE) & ~others & WORD_EACH_BYTE << 7;
}

/* The word at `position`, which is before the end. */
static ALWAYS_INLINE struct word warren__word_at(const struct word_reader *reader, size_t position)
{
    uint64_t hash = 0;
    uint64_t chunk = warren__word_chunk(reader, position);
    uint64_t dots = warren__word_dots(chunk);
    while (!dots) {
        hash = warren__mix(hash ^ chunk ^ reader->seed) | WORD_LONG;
        position += 8;
        chunk = warren__word_chunk(reader, position);
        dots = warren__word_dots(chunk);
    }
    /* A one in place of the dot marks the length. */
    uint64_t stop = (dots & -dots) >> 7;
    size_t size = (size_t)((((dots ^ (dots - 1)) & WORD_EACH_BYTE) * WORD_EACH_BYTE) >> 56);
    return (struct word){hash ^ ((chunk & (stop - 1)) | stop), position + size};
}

static ALWAYS_INLINE warren_bytes warren__word_text(const struct word_reader *reader,
                                                    size_t position, struct word word)
{
    return (warren_bytes){reader->text + position, word.next - position - 1};
}

#endif
