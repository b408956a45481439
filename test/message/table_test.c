/* Field tables: their bytes, their limits, and what happens to malformed ones. */
#include "support/support.h"

#include <math.h>

#include "message/table.h"

#define BYTES_OF(literal) ((warren_bytes)WARREN_TEXT_INIT(literal))

static const warren_value two_items[] = {{.type = WARREN_TYPE_INT8, .integer = 1},
                                         {.type = WARREN_TYPE_VOID}};
static const warren_field one_field = {WARREN_TEXT_INIT("n"), {.type = WARREN_TYPE_VOID}};

/* Each is the field "k". */
static const struct {
    warren_value value;
    warren_bytes encoded;
} samples[] = {
    {{.type = WARREN_TYPE_VOID}, WARREN_TEXT_INIT("\1kV")},
    {{.type = WARREN_TYPE_BOOL, .boolean = true}, WARREN_TEXT_INIT("\1kt\1")},
    {{.type = WARREN_TYPE_INT8, .integer = -128}, WARREN_TEXT_INIT("\1kb\x80")},
    {{.type = WARREN_TYPE_UINT8, .integer = 255}, WARREN_TEXT_INIT("\1kB\xff")},
    {{.type = WARREN_TYPE_INT16, .integer = -2}, WARREN_TEXT_INIT("\1ks\xff\xfe")},
    {{.type = WARREN_TYPE_UINT16, .integer = 65534}, WARREN_TEXT_INIT("\1ku\xff\xfe")},
    {{.type = WARREN_TYPE_INT32, .integer = INT32_MAX}, WARREN_TEXT_INIT("\1kI\x7f\xff\xff\xff")},
    {{.type = WARREN_TYPE_UINT32, .integer = UINT32_MAX}, WARREN_TEXT_INIT("\1ki\xff\xff\xff\xff")},
    {{.type = WARREN_TYPE_INT64, .integer = INT64_MIN}, WARREN_TEXT_INIT("\1kl\x80\0\0\0\0\0\0\0")},
    {{.type = WARREN_TYPE_FLOAT, .real = 1.5}, WARREN_TEXT_INIT("\1kf\x3f\xc0\0\0")},
    {{.type = WARREN_TYPE_DOUBLE, .real = -2}, WARREN_TEXT_INIT("\1kd\xc0\0\0\0\0\0\0\0")},
    {{.type = WARREN_TYPE_DECIMAL, .decimal = {2, 258}}, WARREN_TEXT_INIT("\1kD\2\0\0\1\2")},
    {{.type = WARREN_TYPE_TIMESTAMP, .timestamp = 258}, WARREN_TEXT_INIT("\1kT\0\0\0\0\0\0\1\2")},
    {{.type = WARREN_TYPE_STRING, .bytes = WARREN_TEXT_INIT("\0z")},
     WARREN_TEXT_INIT("\1kS\0\0\0\2\0z")},
    {{.type = WARREN_TYPE_BYTES}, WARREN_TEXT_INIT("\1kx\0\0\0\0")},
    {{.type = WARREN_TYPE_ARRAY, .array = {two_items, 2, {0}}},
     WARREN_TEXT_INIT("\1kA\0\0\0\3b\1V")},
    {{.type = WARREN_TYPE_TABLE, .table = {&one_field, 1, {0}}},
     WARREN_TEXT_INIT("\1kF\0\0\0\3\1nV")},
};

static warren_status check_value(warren_value value, warren_error *error)
{
    warren_host host = warren__host_with_defaults(NULL);
    struct buffer buffer = {0};
    warren_status status = warren__table_append(
        &host, &buffer, WARREN_TABLE({WARREN_TEXT_INIT("k"), value}), "arguments", error);
    assert_true(status == WARREN_OK || buffer.size == 0);
    warren__buffer_free(&host, &buffer);
    return status;
}

static warren_status check_encoded(warren_bytes encoded)
{
    size_t size = 0;
    return warren_table_encode(warren__table_view(encoded), NULL, 0, &size);
}

static void every_type_has_its_bytes(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        uint8_t bytes[32];
        size_t size = 0;
        warren_table table = WARREN_TABLE({WARREN_TEXT_INIT("k"), samples[i].value});
        assert_ok(warren_table_encode(table, bytes, sizeof bytes, &size));
        assert_int_equal(size, samples[i].encoded.size);
        assert_memory_equal(bytes, samples[i].encoded.data, size);

        warren_value read;
        assert_true(warren_table_find(warren__table_view(samples[i].encoded), "k", &read));
        assert_int_equal(read.type, samples[i].value.type);
        for (size_t j = 0; j < COUNT_OF(samples); j++) {
            assert_int_equal(warren__value_equal(&read, &samples[j].value), i == j);
            assert_int_equal(
                warren__value_hash(&read, 1) == warren__value_hash(&samples[j].value, 1), i == j);
        }
    }
}

static void the_specification_s_long_tag_is_read(void **state)
{
    (void)state;
    warren_bytes encoded = WARREN_TEXT_INIT("\1kL\xff\xff\xff\xff\xff\xff\xff\xfe");
    warren_value read;
    assert_ok(check_encoded(encoded));
    assert_true(warren_table_find(warren__table_view(encoded), "k", &read));
    assert_int_equal(read.type, WARREN_TYPE_INT64);
    assert_true(read.integer == -2);
}

static void a_short_buffer_is_measured_and_not_overrun(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        for (size_t capacity = 0; capacity < samples[i].encoded.size; capacity++) {
            uint8_t bytes[32];
            size_t size = 0;
            memset(bytes, 0xee, sizeof bytes);
            assert_ok(warren_table_encode(WARREN_TABLE({WARREN_TEXT_INIT("k"), samples[i].value}),
                                          bytes, capacity, &size));
            assert_int_equal(size, samples[i].encoded.size);
            for (size_t at = capacity; at < sizeof bytes; at++) {
                assert_int_equal(bytes[at], 0xee);
            }
        }
    }
}

static void malformed_encodings_are_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        for (size_t size = 1; size < samples[i].encoded.size; size++) {
            warren_bytes cut = {samples[i].encoded.data, size};
            assert_status(check_encoded(cut), WARREN_ERR_INVALID);
            assert_false(warren_table_find(warren__table_view(cut), "k", NULL));
        }
    }
    assert_status(check_encoded(BYTES_OF("\1kU\0\0")), WARREN_ERR_INVALID);
    assert_status(check_encoded(BYTES_OF("\1kS\xff\xff\xff\xff")), WARREN_ERR_INVALID);
    assert_status(check_encoded(BYTES_OF("\1kA\0\0\0\1I\0\0\0\0")), WARREN_ERR_INVALID);
}

static void bad_values_are_refused_by_name(void **state)
{
    (void)state;
    static const warren_value refused[] = {
        {.type = WARREN_TYPE_INT8, .integer = 128},
        {.type = WARREN_TYPE_INT16, .integer = -32769},
        {.type = WARREN_TYPE_UINT8, .integer = -1},
        {.type = WARREN_TYPE_UINT32, .integer = INT64_C(1) << 32},
        {.type = WARREN_TYPE_STRING, .bytes = {NULL, 1}},
        {.type = WARREN_TYPE_TABLE, .table = {.count = 1}},
        {.type = WARREN_TYPE_ARRAY, .array = {.encoded = WARREN_TEXT_INIT("?")}},
        {.integer = 1},
    };
    warren_error error;
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        assert_status(check_value(refused[i], &error), WARREN_ERR_INVALID);
        assert_contains(error.text, "in arguments, 'k'");
    }
    char name[WARREN_NAME_MAX + 2] = {0};
    memset(name, 'n', WARREN_NAME_MAX + 1);
    size_t size = 0;
    assert_status(warren_table_encode(WARREN_TABLE(warren_field_bool(name, true)), NULL, 0, &size),
                  WARREN_ERR_INVALID);
    assert_ok(warren_table_encode(WARREN_TABLE(warren_field_bool(name + 1, true)), NULL, 0, &size));
}

static void nesting_is_limited_in_both_forms(void **state)
{
    (void)state;
    warren_value chain[WARREN_TABLE_DEPTH_MAX] = {{.type = WARREN_TYPE_ARRAY}};
    for (size_t i = 1; i < COUNT_OF(chain); i++) {
        chain[i] = (warren_value){.type = WARREN_TYPE_ARRAY, .array = {&chain[i - 1], 1, {0}}};
    }
    warren_error error;
    assert_status(check_value(chain[COUNT_OF(chain) - 1], &error), WARREN_ERR_TOO_LARGE);
    assert_contains(error.text, "nested");

    uint8_t bytes[512];
    size_t size = 0;
    assert_ok(warren_table_encode(WARREN_TABLE({WARREN_TEXT_INIT("k"), chain[COUNT_OF(chain) - 2]}),
                                  bytes, sizeof bytes, &size));
    assert_ok(check_encoded((warren_bytes){bytes, size}));
    warren_value wrapped = {.type = WARREN_TYPE_TABLE, .table.encoded = {bytes, size}};
    assert_status(check_value(wrapped, NULL), WARREN_ERR_TOO_LARGE);

    chain[0].array = (warren_array){chain, 1, {0}};
    assert_status(check_value(chain[0], NULL), WARREN_ERR_TOO_LARGE);
}

static void numbers_are_equal_by_value(void **state)
{
    (void)state;
    const warren_value pairs[][2] = {
        {{.type = WARREN_TYPE_UINT8, .integer = 7}, {.type = WARREN_TYPE_INT64, .integer = 7}},
        {{.type = WARREN_TYPE_FLOAT, .real = 0.0}, {.type = WARREN_TYPE_DOUBLE, .real = -0.0}},
        {{.type = WARREN_TYPE_DOUBLE, .real = NAN}, {.type = WARREN_TYPE_DOUBLE, .real = -NAN}},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        assert_true(warren__value_equal(&pairs[i][0], &pairs[i][1]));
        assert_int_equal(warren__value_hash(&pairs[i][0], 9), warren__value_hash(&pairs[i][1], 9));
    }
    assert_string_equal(warren__value_text(&pairs[0][0]).text, "7");
    assert_string_equal(warren__value_text(&one_field.value).text, "void");
}

static void sorting_keeps_the_order_of_equal_names(void **state)
{
    (void)state;
    warren_bytes unsorted = WARREN_TEXT_INIT("\1bV\1aB\3\2abV\1aB\1\0V\1aB\2");
    warren_bytes sorted = WARREN_TEXT_INIT("\0V\1aB\3\1aB\1\1aB\2\2abV\1bV");
    struct counting_allocator allocator = {0};
    warren_host host = warren__host_with_defaults(
        &(warren_host){.allocator = counting_allocator_hooks(&allocator)});
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status != WARREN_OK; nth++) {
        struct buffer buffer = {0};
        counting_allocator_fail(&allocator, nth, false);
        status =
            warren__table_append_sorted(&host, &buffer, warren__table_view(unsorted), "", NULL);
        assert_status(status, allocator.failures ? WARREN_ERR_NO_MEMORY : WARREN_OK);
        assert_true(status || warren__bytes_equal(warren__buffer_bytes(&buffer), sorted));
        warren__buffer_free(&host, &buffer);
        assert_int_equal(allocator.live_blocks, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_has_its_bytes),
        cmocka_unit_test(the_specification_s_long_tag_is_read),
        cmocka_unit_test(a_short_buffer_is_measured_and_not_overrun),
        cmocka_unit_test(malformed_encodings_are_refused),
        cmocka_unit_test(bad_values_are_refused_by_name),
        cmocka_unit_test(nesting_is_limited_in_both_forms),
        cmocka_unit_test(numbers_are_equal_by_value),
        cmocka_unit_test(sorting_keeps_the_order_of_equal_names),
    };
    return cmocka_run_group_tests_name("table", tests, NULL, NULL);
}
