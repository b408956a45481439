#include <stdio.h>
#include <string.h>

#include "base/digest.h"
#include "support/support.h"

static void check_hex(enum digest_kind kind, const uint8_t *digest, const char *expected)
{
    char hex[2 * DIGEST_SIZE_MAX + 1] = "";
    for (size_t i = 0; i < warren__digest_size(kind); i++) {
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    }
    assert_string_equal(hex, expected);
}

static void abc_has_its_published_digests(void **state)
{
    (void)state;
    uint8_t digest[DIGEST_SIZE_MAX];
    warren__digest(DIGEST_SHA256, warren_text("a"), warren_text("bc"), digest);
    check_hex(DIGEST_SHA256, digest,
              "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    warren__digest(DIGEST_SHA512, warren_text("a"), warren_text("bc"), digest);
    check_hex(DIGEST_SHA512, digest,
              "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a"
              "2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f");
    warren__digest(DIGEST_MD5, warren_text("a"), warren_text("bc"), digest);
    check_hex(DIGEST_MD5, digest, "900150983cd24fb0d6963f7d28e17f72");
}

/* Each digest salts the next, so the last depends on them all. */
static void check_chain(enum digest_kind kind, const char *expected)
{
    uint8_t text[300];
    uint8_t digest[DIGEST_SIZE_MAX] = {0};
    for (size_t size = 0; size < sizeof text; size++) {
        text[size] = (uint8_t)(size * 7);
        warren_bytes salt = {digest, size ? warren__digest_size(kind) : 0};
        warren__digest(kind, salt, (warren_bytes){text, size}, digest);
    }
    check_hex(kind, digest, expected);
}

/* The expected values are from Python's hashlib. */
static void every_length_around_a_block_is_padded_right(void **state)
{
    (void)state;
    check_chain(DIGEST_SHA256, "7807053b4905eb2bb9d0e1241151b339356bff2f22dea7f624450e5e140d9399");
    check_chain(DIGEST_SHA512, "f435149fb573d6c4ff1cd53a86c2d54c953513dd1e2a3d74f154a0b10f12415a"
                               "74447602779a6c80b4cc63627d7761368ed509c7efb416e702a758e7d09b8dae");
    check_chain(DIGEST_MD5, "66b47ac96e867f8c30b0e6a9f1417405");
}

static void secrets_differ_by_any_one_bit(void **state)
{
    (void)state;
    const uint8_t zeros[8] = {0};
    assert_true(warren__secrets_equal(zeros, (uint8_t[8]){0}, 8));
    for (unsigned bit = 0; bit < 64; bit++) {
        uint8_t other[8] = {0};
        other[bit / 8] = (uint8_t)(1U << bit % 8);
        assert_false(warren__secrets_equal(zeros, other, 8));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(abc_has_its_published_digests),
        cmocka_unit_test(every_length_around_a_block_is_padded_right),
        cmocka_unit_test(secrets_differ_by_any_one_bit),
    };
    return cmocka_run_group_tests_name("digest", tests, NULL, NULL);
}
