/* Numbers in text that has no terminator, whatever the locale. */
#ifndef WARREN_BASE_DIGITS_H
#define WARREN_BASE_DIGITS_H

#include <warren/base.h>

/* The value of a hexadecimal digit, or -1. */
static inline int warren__hex_digit(int character)
{
    if (character >= '0' && character <= '9') {
        return character - '0';
    }
    int lower = character | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* False unless the text is one or more hexadecimal digits whose value fits. */
static inline bool warren__hex_read(warren_bytes text, uint64_t *out_number)
{
    *out_number = 0;
    for (size_t i = 0; i < text.size; i++) {
        int digit = warren__hex_digit(((const uint8_t *)text.data)[i]);
        if (digit < 0 || *out_number > UINT64_MAX >> 4) {
            return false;
        }
        *out_number = *out_number << 4 | (unsigned)digit;
    }
    return text.size > 0;
}

/* False unless the text is one or more decimal digits whose value fits. */
static inline bool warren__decimal_read(warren_bytes text, uint64_t *out_number)
{
    const uint8_t *data = text.data;
    uint64_t number = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned digit = (unsigned)data[i] - '0';
        if (digit > 9 || number > (UINT64_MAX - digit) / 10) {
            return false;
        }
        number = number * 10 + digit;
    }
    *out_number = number;
    return text.size > 0;
}

#endif
