#include "base/checksum.h"

#include <string.h>

#include "base/os.h"

#define CRC32C_POLYNOMIAL UINT32_C(0x82f63b78)

#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>
#include <nmmintrin.h>
#include <wmmintrin.h>

#define CRC_INSTRUCTIONS __attribute__((target("sse4.2,pclmul")))

/* The instruction takes three cycles but can start in each, so three strides run side by side. */
#define CRC_STRIDE ((size_t)112)

/* x^(8n - 33) modulo the polynomial, which carries a remainder past n bytes. */
#define CRC_PAST_ONE_STRIDE 0x47db8317
#define CRC_PAST_TWO_STRIDES 0x83348832

static bool crc_has_instructions(void)
{
    unsigned unused;
    unsigned features = 0;
    return __get_cpuid(1, &unused, &unused, &features, &unused) && (features & bit_SSE4_2) &&
           (features & bit_PCLMUL);
}

CRC_INSTRUCTIONS static uint64_t crc_add_word(uint64_t remainder, const uint8_t *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return _mm_crc32_u64(remainder, word);
}

CRC_INSTRUCTIONS static uint64_t crc_carry(uint64_t remainder, long long factor)
{
    __m128i product =
        _mm_clmulepi64_si128(_mm_cvtsi64_si128((long long)remainder), _mm_cvtsi64_si128(factor), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

CRC_INSTRUCTIONS static uint32_t crc_by_instruction(uint32_t start, const uint8_t *at, size_t size)
{
    uint64_t first = start;
    for (; size >= 3 * CRC_STRIDE; at += 3 * CRC_STRIDE, size -= 3 * CRC_STRIDE) {
        uint64_t second = 0;
        uint64_t third = 0;
        for (size_t i = 0; i < CRC_STRIDE; i += 8) {
            first = crc_add_word(first, at + i);
            second = crc_add_word(second, at + CRC_STRIDE + i);
            third = crc_add_word(third, at + 2 * CRC_STRIDE + i);
        }
        first =
            crc_carry(first, CRC_PAST_TWO_STRIDES) ^ crc_carry(second, CRC_PAST_ONE_STRIDE) ^ third;
    }
    for (; size >= 8; at += 8, size -= 8) {
        first = crc_add_word(first, at);
    }
    uint32_t remainder = (uint32_t)first;
    for (; size > 0; at++, size--) {
        remainder = _mm_crc32_u8(remainder, *at);
    }
    return remainder;
}

#elif defined(__GNUC__) && defined(__aarch64__) && !defined(__ARM_BIG_ENDIAN)

/* In assembly, since clang hides the intrinsics unless the whole program may use them. */
#define CRC_INSTRUCTIONS ".arch_extension crc\n"

static bool crc_has_instructions(void)
{
    return warren__has_arm_crc();
}

static uint32_t crc_by_instruction(uint32_t remainder, const uint8_t *at, size_t size)
{
    for (; size >= 8; at += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        __asm__(CRC_INSTRUCTIONS "crc32cx %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
    }
    for (; size > 0; at++, size--) {
        __asm__(CRC_INSTRUCTIONS "crc32cb %w0, %w0, %w1" : "+r"(remainder) : "r"(*at));
    }
    return remainder;
}
#endif

static uint32_t crc_by_table(const uint32_t table[8][256], uint32_t remainder, const uint8_t *at,
                             size_t size)
{
    for (; size >= 8; at += 8, size -= 8) {
        remainder = table[7][at[0] ^ (remainder & 0xff)] ^
                    table[6][at[1] ^ (remainder >> 8 & 0xff)] ^
                    table[5][at[2] ^ (remainder >> 16 & 0xff)] ^ table[4][at[3] ^ remainder >> 24] ^
                    table[3][at[4]] ^ table[2][at[5]] ^ table[1][at[6]] ^ table[0][at[7]];
    }
    for (; size > 0; at++, size--) {
        remainder = table[0][*at ^ (remainder & 0xff)] ^ remainder >> 8;
    }
    return remainder;
}

void warren__checksummer_init(struct checksummer *checksummer)
{
#ifdef CRC_INSTRUCTIONS
    checksummer->hardware = crc_has_instructions();
#else
    checksummer->hardware = false;
#endif
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (size_t row = 0; row < 8; row++) {
            for (int bit = 0; bit < 8; bit++) {
                remainder = remainder >> 1 ^ (remainder & 1 ? CRC32C_POLYNOMIAL : 0);
            }
            checksummer->table[row][byte] = remainder;
        }
    }
}

uint32_t warren__checksum(const struct checksummer *checksummer, uint32_t previous,
                          warren_bytes bytes)
{
#ifdef CRC_INSTRUCTIONS
    if (checksummer->hardware) {
        return ~crc_by_instruction(~previous, bytes.data, bytes.size);
    }
#endif
    return ~crc_by_table(checksummer->table, ~previous, bytes.data, bytes.size);
}
