#include "base/base64.h"

#include "base/compiler.h"

size_t warren__base64_encode(warren_bytes bytes, char *out_text)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint8_t *from = bytes.data;
    char *at = out_text;
    for (size_t i = 0; i < bytes.size; i += 3, at += 4) {
        size_t left = bytes.size - i;
        uint32_t group = (uint32_t)from[i] << 16 | (left > 1 ? (uint32_t)from[i + 1] << 8 : 0) |
                         (left > 2 ? from[i + 2] : 0U);
        at[0] = alphabet[group >> 18];
        at[1] = alphabet[group >> 12 & 63];
        at[2] = (char)(left > 1 ? alphabet[group >> 6 & 63] : '=');
        at[3] = (char)(left > 2 ? alphabet[group & 63] : '=');
    }
    return (size_t)(at - out_text);
}

enum {
    BASE64_PAD = 65,
    BASE64_SPACE = 66
};

/* A digit's value plus one, so that zero stands for every character that is not listed. */
/* clang-format off */
static const uint8_t base64_values[256] = {
    ['A'] = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13,
              14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26,
    ['a'] = 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39,
            40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52,
    ['0'] = 53, 54, 55, 56, 57, 58, 59, 60, 61, 62,
    ['+'] = 63, ['/'] = 64, ['='] = BASE64_PAD,
    [' '] = BASE64_SPACE, ['\t'] = BASE64_SPACE, ['\r'] = BASE64_SPACE, ['\n'] = BASE64_SPACE};
/* clang-format on */

bool warren__base64_decode(warren_bytes text, void *out_bytes, size_t *out_size)
{
    const uint8_t *from = text.data;
    uint8_t *out = out_bytes;
    size_t size = 0;
    size_t padding = 0;
    uint32_t group = 0;
    unsigned digits = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint32_t value = base64_values[from[i]];
        if (UNLIKELY(value >= BASE64_PAD)) {
            padding += value == BASE64_PAD;
            continue;
        }
        if (UNLIKELY(value == 0 || padding)) {
            return false;
        }
        group = group << 6 | (value - 1);
        if (++digits == 4) {
            out[size++] = (uint8_t)(group >> 16);
            out[size++] = (uint8_t)(group >> 8);
            out[size++] = (uint8_t)group;
            digits = 0;
        }
    }
    if (digits == 1 || (padding && padding != (4 - digits) % 4)) {
        return false;
    }
    for (unsigned bits = 6 * digits; bits >= 8; bits -= 8) {
        out[size++] = (uint8_t)(group >> (bits - 8));
    }
    *out_size = size;
    return true;
}
