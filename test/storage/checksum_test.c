#include "base/checksum.h"
#include "support/support.h"

static uint32_t bit_by_bit(const uint8_t *bytes, size_t size)
{
    uint32_t remainder = UINT32_MAX;
    for (size_t bit = 0; bit < 8 * size; bit++) {
        bool carries = (remainder ^ (uint32_t)bytes[bit / 8] >> bit % 8) & 1;
        remainder = remainder >> 1 ^ (carries ? UINT32_C(0x82f63b78) : 0);
    }
    return ~remainder;
}

static void both_ways_give_crc32c_at_every_size_and_alignment(void **state)
{
    (void)state;
    static struct checksummer checksummer;
    warren__checksummer_init(&checksummer);
    print_message("This processor %s.\n", checksummer.hardware ? "helps" : "uses only the table");
    struct generator generator = generator_seeded(1);
    uint8_t bytes[1200];
    generator_fill(&generator, bytes, sizeof bytes);
    for (int way = 0; way < 2; way++) {
        assert_int_equal(warren__checksum(&checksummer, 0, warren_text("123456789")), 0xe3069283);
        for (size_t size = 0; size < sizeof bytes - 8; size++) {
            const uint8_t *start = bytes + generator_below(&generator, 8);
            size_t cut = generator_below(&generator, size + 1);
            uint32_t first = warren__checksum(&checksummer, 0, (warren_bytes){start, cut});
            assert_int_equal(
                warren__checksum(&checksummer, first, (warren_bytes){start + cut, size - cut}),
                bit_by_bit(start, size));
        }
        checksummer.hardware = false;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ways_give_crc32c_at_every_size_and_alignment),
    };
    return cmocka_run_group_tests_name("checksum", tests, NULL, NULL);
}
