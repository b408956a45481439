/* SHA-256 and SHA-512 (FIPS 180-4), which differ only in word size and shifts, and MD5 (RFC 1321).
 */
#include "base/digest.h"

#include "base/bytes.h"

/* The fractions of the cube roots and square roots of the first primes. SHA-256 takes the upper
 * half of each. */
static const uint64_t sha_round_constants[80] = {
    0x428a2f98d728ae22, 0x7137449123ef65cd, 0xb5c0fbcfec4d3b2f, 0xe9b5dba58189dbbc,
    0x3956c25bf348b538, 0x59f111f1b605d019, 0x923f82a4af194f9b, 0xab1c5ed5da6d8118,
    0xd807aa98a3030242, 0x12835b0145706fbe, 0x243185be4ee4b28c, 0x550c7dc3d5ffb4e2,
    0x72be5d74f27b896f, 0x80deb1fe3b1696b1, 0x9bdc06a725c71235, 0xc19bf174cf692694,
    0xe49b69c19ef14ad2, 0xefbe4786384f25e3, 0x0fc19dc68b8cd5b5, 0x240ca1cc77ac9c65,
    0x2de92c6f592b0275, 0x4a7484aa6ea6e483, 0x5cb0a9dcbd41fbd4, 0x76f988da831153b5,
    0x983e5152ee66dfab, 0xa831c66d2db43210, 0xb00327c898fb213f, 0xbf597fc7beef0ee4,
    0xc6e00bf33da88fc2, 0xd5a79147930aa725, 0x06ca6351e003826f, 0x142929670a0e6e70,
    0x27b70a8546d22ffc, 0x2e1b21385c26c926, 0x4d2c6dfc5ac42aed, 0x53380d139d95b3df,
    0x650a73548baf63de, 0x766a0abb3c77b2a8, 0x81c2c92e47edaee6, 0x92722c851482353b,
    0xa2bfe8a14cf10364, 0xa81a664bbc423001, 0xc24b8b70d0f89791, 0xc76c51a30654be30,
    0xd192e819d6ef5218, 0xd69906245565a910, 0xf40e35855771202a, 0x106aa07032bbd1b8,
    0x19a4c116b8d2d0c8, 0x1e376c085141ab53, 0x2748774cdf8eeb99, 0x34b0bcb5e19b48a8,
    0x391c0cb3c5c95a63, 0x4ed8aa4ae3418acb, 0x5b9cca4f7763e373, 0x682e6ff3d6b2b8a3,
    0x748f82ee5defb2fc, 0x78a5636f43172f60, 0x84c87814a1f0ab72, 0x8cc702081a6439ec,
    0x90befffa23631e28, 0xa4506cebde82bde9, 0xbef9a3f7b2c67915, 0xc67178f2e372532b,
    0xca273eceea26619c, 0xd186b8c721c0c207, 0xeada7dd6cde0eb1e, 0xf57d4f7fee6ed178,
    0x06f067aa72176fba, 0x0a637dc5a2c898a6, 0x113f9804bef90dae, 0x1b710b35131c471b,
    0x28db77f523047d84, 0x32caab7b40c72493, 0x3c9ebe0a15c9bebc, 0x431d67c49c100d4c,
    0x4cc5d4becb3e42b6, 0x597f299cfc657e2a, 0x5fcb6fab3ad6faec, 0x6c44198c4a475817};
static const uint64_t sha_initial_state[8] = {
    0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

/* The fractions of |sin 1| to |sin 64|. */
static const uint32_t md5_round_constants[64] = {
    0xd76aa478, 0xe8c7b756, 0x242070db, 0xc1bdceee, 0xf57c0faf, 0x4787c62a, 0xa8304613, 0xfd469501,
    0x698098d8, 0x8b44f7af, 0xffff5bb1, 0x895cd7be, 0x6b901122, 0xfd987193, 0xa679438e, 0x49b40821,
    0xf61e2562, 0xc040b340, 0x265e5a51, 0xe9b6c7aa, 0xd62f105d, 0x02441453, 0xd8a1e681, 0xe7d3fbc8,
    0x21e1cde6, 0xc33707d6, 0xf4d50d87, 0x455a14ed, 0xa9e3e905, 0xfcefa3f8, 0x676f02d9, 0x8d2a4c8a,
    0xfffa3942, 0x8771f681, 0x6d9d6122, 0xfde5380c, 0xa4beea44, 0x4bdecfa9, 0xf6bb4b60, 0xbebfbc70,
    0x289b7ec6, 0xeaa127fa, 0xd4ef3085, 0x04881d05, 0xd9d4d039, 0xe6db99e5, 0x1fa27cf8, 0xc4ac5665,
    0xf4292244, 0x432aff97, 0xab9423a7, 0xfc93a039, 0x655b59c3, 0x8f0ccc92, 0xffeff47d, 0x85845dd1,
    0x6fa87e4f, 0xfe2ce6e0, 0xa3014314, 0x4e0811a1, 0xf7537e82, 0xbd3af235, 0x2ad7d2bb, 0xeb86d391};
static const uint64_t md5_initial_state[4] = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476};

struct sha_shape {
    unsigned bits; /* In a word. Bits above these are ignored, never cleared. */
    unsigned rounds;
    uint8_t shifts[4][3];
};

static const struct sha_shape sha256_shape = {
    32, 64, {{7, 18, 3}, {17, 19, 10}, {2, 13, 22}, {6, 11, 25}}};
static const struct sha_shape sha512_shape = {
    64, 80, {{1, 8, 7}, {19, 61, 6}, {28, 34, 39}, {14, 18, 41}}};

/* The four sigma functions. The first two end with a shift where the others rotate. */
static ALWAYS_INLINE uint64_t sha_sigma(const struct sha_shape *shape, unsigned which,
                                        uint64_t word)
{
    const uint8_t *by = shape->shifts[which];
    unsigned bits = shape->bits;
    word &= UINT64_MAX >> (64 - bits);
    return word >> by[0] ^ word << (bits - by[0]) ^ word >> by[1] ^ word << (bits - by[1]) ^
           word >> by[2] ^ (which < 2 ? 0 : word << (bits - by[2]));
}

static ALWAYS_INLINE void sha_compress(const struct sha_shape *shape, uint64_t *state,
                                       const uint8_t *block)
{
    uint64_t words[80];
    uint64_t v[8];
    memcpy(v, state, sizeof v);
    for (size_t i = 0; i < shape->rounds; i++) {
        if (i < 16) {
            words[i] =
                shape->bits == 64 ? warren__load64(block + 8 * i) : warren__load32(block + 4 * i);
        } else {
            words[i] = words[i - 16] + sha_sigma(shape, 0, words[i - 15]) + words[i - 7] +
                       sha_sigma(shape, 1, words[i - 2]);
        }
        uint64_t first = v[7] + sha_sigma(shape, 3, v[4]) + ((v[4] & v[5]) ^ (~v[4] & v[6])) +
                         (sha_round_constants[i] >> (64 - shape->bits)) + words[i];
        uint64_t second =
            sha_sigma(shape, 2, v[0]) + ((v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]));
        const uint64_t next[8] = {first + second, v[0], v[1], v[2], v[3] + first, v[4], v[5], v[6]};
        memcpy(v, next, sizeof v);
    }
    for (size_t i = 0; i < 8; i++) {
        state[i] += v[i];
    }
}

static void md5_compress(uint64_t *state, const uint8_t *block)
{
    static const uint8_t shifts[4][4] = {
        {7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
    uint32_t a = (uint32_t)state[0];
    uint32_t b = (uint32_t)state[1];
    uint32_t c = (uint32_t)state[2];
    uint32_t d = (uint32_t)state[3];
    for (size_t i = 0; i < 64; i++) {
        const uint32_t mixes[4] = {(b & c) | (~b & d), (d & b) | (~d & c), b ^ c ^ d, c ^ (b | ~d)};
        const size_t picks[4] = {i, 5 * i + 1, 3 * i + 5, 7 * i};
        const uint8_t *at = block + picks[i / 16] % 16 * 4;
        uint32_t word =
            (uint32_t)at[3] << 24 | (uint32_t)at[2] << 16 | (uint32_t)at[1] << 8 | at[0];
        uint32_t sum = a + mixes[i / 16] + md5_round_constants[i] + word;
        unsigned shift = shifts[i / 16][i % 4];
        a = d;
        d = c;
        c = b;
        b += sum << shift | sum >> (32 - shift);
    }
    state[0] += a;
    state[1] += b;
    state[2] += c;
    state[3] += d;
}

struct digest {
    enum digest_kind kind;
    size_t word_size; /* A block is sixteen words. */
    size_t filled;
    uint64_t state[8];
    uint8_t block[128];
};

static void digest_add(struct digest *digest, uint8_t byte)
{
    digest->block[digest->filled++] = byte;
    if (digest->filled < 16 * digest->word_size) {
        return;
    }
    digest->filled = 0;
    if (digest->kind == DIGEST_SHA256) {
        sha_compress(&sha256_shape, digest->state, digest->block);
    } else if (digest->kind == DIGEST_SHA512) {
        sha_compress(&sha512_shape, digest->state, digest->block);
    } else {
        md5_compress(digest->state, digest->block);
    }
}

/* Byte `index` of a number that is `size` bytes long, in the digest's byte order. */
static uint8_t digest_byte(enum digest_kind kind, uint64_t number, size_t size, size_t index)
{
    size_t place = kind == DIGEST_MD5 ? index : size - 1 - index;
    return (uint8_t)(place < 8 ? number >> 8 * place : 0);
}

size_t warren__digest_size(enum digest_kind kind)
{
    static const uint8_t sizes[] = {[DIGEST_SHA256] = 32, [DIGEST_SHA512] = 64, [DIGEST_MD5] = 16};
    return sizes[kind];
}

void warren__digest(enum digest_kind kind, warren_bytes salt, warren_bytes text,
                    uint8_t *out_digest)
{
    size_t word_size = kind == DIGEST_SHA512 ? 8 : 4;
    struct digest digest = {.kind = kind, .word_size = word_size};
    for (size_t i = 0; i < 8; i++) {
        digest.state[i] = kind == DIGEST_MD5 ? md5_initial_state[i % 4]
                                             : sha_initial_state[i] >> (64 - 8 * word_size);
    }
    for (size_t i = 0; i < salt.size; i++) {
        digest_add(&digest, ((const uint8_t *)salt.data)[i]);
    }
    for (size_t i = 0; i < text.size; i++) {
        digest_add(&digest, ((const uint8_t *)text.data)[i]);
    }
    digest_add(&digest, 0x80);
    while (digest.filled != 14 * word_size) {
        digest_add(&digest, 0);
    }
    uint64_t bits = 8 * ((uint64_t)salt.size + text.size);
    for (size_t i = 0; i < 2 * word_size; i++) {
        digest_add(&digest, digest_byte(kind, bits, 2 * word_size, i));
    }
    for (size_t i = 0; i < warren__digest_size(kind); i++) {
        out_digest[i] = digest_byte(kind, digest.state[i / word_size], word_size, i % word_size);
    }
}

bool warren__secrets_equal(const void *a, const void *b, size_t size)
{
    const uint8_t *left = a;
    const uint8_t *right = b;
    volatile uint8_t difference = 0; /* So that the compiler cannot stop at the first one. */
    for (size_t i = 0; i < size; i++) {
        difference = (uint8_t)(difference | (left[i] ^ right[i]));
    }
    return difference == 0;
}
