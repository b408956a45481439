#include "support/support.h"

#include <math.h>
#include <stdio.h>

#include "json/json.h"

static warren_host host;

/* Gives the text written compactly, or the reader's sentence. */
static warren_error rewrite(warren_bytes text)
{
    warren_error result;
    struct json_document document;
    if (warren__json_read(&host, text, &document, &result) == WARREN_OK) {
        struct json_writer writer = {.host = &host};
        warren__json_put_value(&writer, NULL, document.root);
        (void)snprintf(result.text, sizeof result.text, "%.*s", (int)writer.text.size,
                       (const char *)writer.text.data);
        warren__buffer_free(&host, &writer.text);
        warren__json_free(&host, &document);
    }
    return result;
}

static struct reading {
    const char *rule, *text, *result;
} readings[] = {
    {"space goes", " { \"a\" : [ 1 , -2.5e+3 , true , null ] , \"b\" : { } } ",
     "{\"a\":[1,-2.5e+3,true,null],\"b\":{}}"},
    {"a scalar may stand alone", "0", "0"},
    {"a byte-order mark is skipped", "\xef\xbb\xbf[]", "[]"},
    {"escapes are decoded", "\"\\u00e9\\/\\t\\ud83d\\ude00\\u0000\"",
     "\"\xc3\xa9/\\u0009\xf0\x9f\x98\x80\\u0000\""},
    {"nothing is no value", "", "line 1, column 1: expected a value, but the text ends"},
    {"CRLF is one line", "[\r\n1,\r\n]", "line 3, column 1: a comma after the last member"},
    {"CR is one line", "[\r1\r2]", "line 3, column 1: expected ',' or ']', but found '2'"},
    {"columns count characters", "[\"\xc3\xa9\" x",
     "line 1, column 6: expected ',' or ']', but found 'x'"},
    {"comments are named", "{// c",
     "line 1, column 2: expected a name in double quotes; JSON has no comments"},
    {"curly quotes are named", "\xe2\x80\x9c",
     "line 1, column 1: expected a value, but found '\xe2\x80\x9c', which is not ASCII"},
    {"UTF-16 is named", "\xff\xfe{", "line 1, column 1: the text is UTF-16; save it as UTF-8"},
    {"Latin-1 is refused", "\"caf\xe9\"", "line 1, column 5: the text is not UTF-8"},
    {"overlong forms are refused", "\"\xe0\x80\xaf\"", "line 1, column 2: the text is not UTF-8"},
    {"half a pair is refused", "\"\\ud83d\"", "line 1, column 8: half of a surrogate pair"},
    {"a string ends on its line", "\"a\n\"",
     "line 1, column 3: expected a closing quote, but found the byte 0x0a"},
    {"no leading zero", "01", "line 1, column 2: expected nothing more, but found '1'"},
    {"no bare point", "1.", "line 1, column 3: expected a digit, but the text ends"},
    {"brackets must match", "[}", "line 1, column 2: expected a value, but found '}'"},
};

static void check_reading(void **state)
{
    const struct reading *row = *state;
    assert_string_equal(rewrite(warren_text(row->text)).text, row->result);
}

static void nesting_is_limited(void **state)
{
    (void)state;
    char text[2 * JSON_DEPTH_MAX];
    memset(text, '[', sizeof text);
    assert_contains(rewrite((warren_bytes){text, JSON_DEPTH_MAX + 1}).text, "more than 80 deep");
    memset(text + JSON_DEPTH_MAX, ']', JSON_DEPTH_MAX);
    assert_memory_equal(rewrite((warren_bytes){text, sizeof text}).text, text, sizeof text);
}

static bool integer_of(const char *text, int64_t *out_integer)
{
    struct json value = {.type = JSON_STRING, .text = text, .size = (uint32_t)strlen(text)};
    return warren__json_as_integer(&value, out_integer);
}

static void integers_are_exact(void **state)
{
    (void)state;
    int64_t integer = 0;
    assert_true(integer_of("9223372036854775807", &integer) && integer == INT64_MAX);
    assert_true(integer_of("-9223372036854775808", &integer) && integer == INT64_MIN);
    assert_false(integer_of("9223372036854775808", &integer));
    assert_false(integer_of("18446744073709551617", &integer));
    assert_false(integer_of("1.5", &integer));
    assert_false(integer_of("", &integer));
}

static void whatever_is_written_reads_back(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(1);
    for (int round = 0; round < 3000; round++) {
        uint8_t bytes[6];
        double real;
        generator_fill(&generator, bytes, sizeof bytes);
        generator_fill(&generator, &real, sizeof real);
        real = isfinite(real) && round % 2 ? real : round;
        warren_bytes string = {bytes, generator_below(&generator, sizeof bytes)};
        struct json_writer writer = {.host = &host};
        warren__json_begin_object(&writer, NULL);
        warren__json_put_bytes(&writer, "string", string);
        warren__json_put_real(&writer, "real", real);
        warren__json_end_object(&writer);

        struct json_document document;
        double real_read = 0;
        int64_t integer;
        assert_ok(warren__json_read(&host, warren__buffer_bytes(&writer.text), &document, NULL));
        const struct json *number = warren__json_member(document.root, "real");
        assert_true(warren__json_as_real(number, &real_read) && real_read == real);
        assert_false(warren__json_as_integer(number, &integer));
        warren_bytes read = warren__json_bytes(warren__json_member(document.root, "string"));
        bool same = read.size == string.size &&
                    (!read.size || (read.data && memcmp(read.data, string.data, read.size) == 0));
        assert_int_equal(same, warren__utf8_is_valid(string));
        warren__json_free(&host, &document);
        warren__buffer_free(&host, &writer.text);
    }
}

static void damaged_text_is_read_or_explained(void **state)
{
    (void)state;
    static const char sound[] =
        "{\"a\":[1,-2.5e3,true,\"\\ud83d\\ude00\xc3\xa9\"],\"b\":{\"c\":null}}";
    struct generator generator = generator_seeded(2);
    for (int round = 0; round < 5000; round++) {
        size_t size = 1 + generator_below(&generator, sizeof sound - 1);
        char *text = malloc(size); /* Exact, so that a sanitizer sees a read past the end. */
        assert_non_null(text);
        memcpy(text, sound, size);
        text[generator_below(&generator, size)] = sound[generator_below(&generator, sizeof sound)];
        warren_error result = rewrite((warren_bytes){text, size});
        if (strncmp(result.text, "line 1, ", 8) != 0) {
            assert_string_equal(rewrite(warren_text(result.text)).text, result.text);
        }
        free(text);
    }
}

int main(void)
{
    host = warren__host_with_defaults(&(warren_host){0});
    struct CMUnitTest tests[COUNT_OF(readings) + 4] = {
        cmocka_unit_test(nesting_is_limited), cmocka_unit_test(integers_are_exact),
        cmocka_unit_test(whatever_is_written_reads_back),
        cmocka_unit_test(damaged_text_is_read_or_explained)};
    for (size_t i = 0; i < COUNT_OF(readings); i++) {
        tests[4 + i] = (struct CMUnitTest){
            .name = readings[i].rule, .test_func = check_reading, .initial_state = &readings[i]};
    }
    return cmocka_run_group_tests_name("json", tests, NULL, NULL);
}
