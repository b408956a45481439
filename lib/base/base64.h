/* Base64 with the standard alphabet (RFC 4648, section 4). */
#ifndef WARREN_BASE_BASE64_H
#define WARREN_BASE_BASE64_H

#include <warren/base.h>

/* The length of the text for `size` bytes, and the most bytes that `size` characters can hold. */
#define BASE64_ENCODED_SIZE(size) (((size_t)(size) + 2) / 3 * 4)
#define BASE64_DECODED_MAX(size) (((size_t)(size) + 3) / 4 * 3)

/* Writes BASE64_ENCODED_SIZE characters, padded and with no terminator, and returns that size. */
size_t warren__base64_encode(warren_bytes bytes, char *out_text);

/*
 * Writes up to BASE64_DECODED_MAX bytes; `out_bytes` may be the text itself. Padding is optional
 * and white space is skipped, as tools wrap lines. False if the text is not base64.
 */
bool warren__base64_decode(warren_bytes text, void *out_bytes, size_t *out_size);

#endif
