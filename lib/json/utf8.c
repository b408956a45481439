/* Which bytes are UTF-8: no overlong forms, no surrogates, nothing past U+10FFFF. */
#include "json/json.h"

size_t warren__utf8_character(const uint8_t *at, size_t left)
{
    uint8_t lead = at[0];
    if (lead < 0x80) {
        return 1;
    }
    size_t size = 2 + (size_t)(lead >= 0xe0) + (size_t)(lead >= 0xf0);
    if (lead < 0xc2 || lead > 0xf4 || size > left) {
        return 0;
    }
    uint32_t code = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (at[i] & 0x3fU);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < least[size] || code > 0x10ffff || is_surrogate ? 0 : size;
}

bool warren__utf8_is_valid(warren_bytes bytes)
{
    const uint8_t *data = bytes.data;
    for (size_t done = 0; done < bytes.size;) {
        size_t size = warren__utf8_character(data + done, bytes.size - done);
        if (size == 0) {
            return false;
        }
        done += size;
    }
    return true;
}
