#include <string.h>

#include "base/base64.h"
#include "support/support.h"

static void the_vectors_of_the_standard_go_both_ways(void **state)
{
    (void)state;
    const char *texts[] = {"", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==", "Zm9vYmE=", "Zm9vYmFy"};
    for (size_t i = 0; i < 7; i++) {
        char out[16];
        size_t size = warren__base64_encode((warren_bytes){"foobar", i}, out);
        assert_int_equal(size, BASE64_ENCODED_SIZE(i));
        assert_text(((warren_bytes){out, size}), texts[i]);
        assert_true(warren__base64_decode(warren_text(texts[i]), out, &size));
        assert_int_equal(size, i);
        assert_memory_equal(out, "foobar", i);
    }
}

static void any_bytes_survive_and_decode_in_place(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(1);
    for (size_t size = 0; size < 300; size++) {
        uint8_t bytes[300];
        char text[BASE64_ENCODED_SIZE(sizeof bytes)];
        size_t decoded;
        generator_fill(&generator, bytes, size);
        size_t length = warren__base64_encode((warren_bytes){bytes, size}, text);
        assert_true(warren__base64_decode((warren_bytes){text, length}, text, &decoded));
        assert_int_equal(decoded, size);
        assert_memory_equal(text, bytes, size);
    }
}

static void padding_is_optional_and_lines_may_wrap(void **state)
{
    (void)state;
    const char *texts[] = {"+/+/Zg", "+/+/\r\nZg==\r\n", " +/ +/Z\tg= ="};
    for (size_t i = 0; i < 3; i++) {
        char out[16];
        size_t size;
        assert_true(warren__base64_decode(warren_text(texts[i]), out, &size));
        assert_text(((warren_bytes){out, size}), "\373\377\277f");
    }
}

static void other_text_is_refused(void **state)
{
    (void)state;
    const char *texts[] = {"Z", "Zg=", "Zg===", "Zm9v=", "=", "Zg==Zg==", "Zm-_", "Zm9\377"};
    for (size_t i = 0; i < sizeof texts / sizeof texts[0]; i++) {
        char out[16];
        size_t size;
        assert_false(warren__base64_decode(warren_text(texts[i]), out, &size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_vectors_of_the_standard_go_both_ways),
        cmocka_unit_test(any_bytes_survive_and_decode_in_place),
        cmocka_unit_test(padding_is_optional_and_lines_may_wrap),
        cmocka_unit_test(other_text_is_refused),
    };
    return cmocka_run_group_tests_name("base64", tests, NULL, NULL);
}
