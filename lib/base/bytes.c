/* One copy of each inline function, for the files that are compiled for size to share. */
#include "base/bytes.h"

extern inline uint16_t warren__load16(const uint8_t *at);
extern inline uint32_t warren__load32(const uint8_t *at);
extern inline uint64_t warren__load64(const uint8_t *at);
extern inline uint8_t *warren__store16(uint8_t *at, uint16_t value);
extern inline uint8_t *warren__store32(uint8_t *at, uint32_t value);
extern inline uint8_t *warren__store64(uint8_t *at, uint64_t value);
extern inline uint8_t *warren__store_bytes(uint8_t *at, warren_bytes bytes);
extern inline uint64_t warren__short_word(const uint8_t *at, size_t size);
extern inline bool warren__bytes_equal(warren_bytes a, warren_bytes b);
extern inline bool warren__bytes_are(warren_bytes bytes, const char *text);
extern inline bool warren__bytes_start_with(warren_bytes bytes, const char *prefix);
extern inline uint64_t warren__mix(uint64_t value);
extern inline uint64_t warren__hash(warren_bytes bytes, uint64_t seed);
