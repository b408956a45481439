/* Properties: exact round trips, the summary, and edits of the encoding. */
#include "support/support.h"

#include "message/properties.h"

struct encoding {
    uint8_t data[512];
    size_t size;
};

static struct encoding encode(const warren_properties *properties)
{
    struct encoding encoding;
    assert_ok(
        warren_properties_encode(properties, encoding.data, sizeof encoding.data, &encoding.size));
    assert_true(encoding.size <= sizeof encoding.data);
    return encoding;
}

static warren_bytes bytes_of(const struct encoding *encoding)
{
    return (warren_bytes){encoding->data, encoding->size};
}

/* The wire form of the properties in `flags`, with every value empty or every value full. */
static struct encoding encode_by_hand(unsigned flags, bool full)
{
    static const warren_bytes fulls[] = {
        WARREN_TEXT_INIT("\1a"),          WARREN_TEXT_INIT("\1b"),
        WARREN_TEXT_INIT("\0\0\0\3\1kV"), WARREN_TEXT_INIT("\2"),
        WARREN_TEXT_INIT("\7"),           WARREN_TEXT_INIT("\2\0\xff"),
        WARREN_TEXT_INIT("\1r"),          WARREN_TEXT_INIT("\003050"),
        WARREN_TEXT_INIT("\1m"),          WARREN_TEXT_INIT("\0\0\0\0\0\0\1\0"),
        WARREN_TEXT_INIT("\1t"),          WARREN_TEXT_INIT("\1u"),
        WARREN_TEXT_INIT("\1p"),          WARREN_TEXT_INIT("\1c")};
    static const size_t empty_sizes[] = {1, 1, 4, 1, 1, 1, 1, 1, 1, 8, 1, 1, 1, 1};
    struct encoding encoding = {.size = 2};
    warren__store16(encoding.data, (uint16_t)flags);
    for (size_t i = 0; i < COUNT_OF(fulls); i++) {
        if (flags & 0x8000U >> i) {
            if (full) {
                memcpy(encoding.data + encoding.size, fulls[i].data, fulls[i].size);
            }
            encoding.size += full ? fulls[i].size : empty_sizes[i];
        }
    }
    return encoding;
}

static void every_combination_round_trips(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 0x8000; i++) {
        struct encoding original = encode_by_hand(i >> 1 << 2, i & 1);
        warren_properties properties;
        assert_ok(warren_properties_decode(bytes_of(&original), &properties));
        struct encoding again = encode(&properties);
        assert_true(warren__bytes_equal(bytes_of(&again), bytes_of(&original)));
    }
}

static void each_property_lands_in_its_field(void **state)
{
    (void)state;
    struct encoding all = encode_by_hand(0xfffc, true);
    warren_properties read;
    assert_ok(warren_properties_decode(bytes_of(&all), &read));
    assert_text(read.content_type, "a");
    assert_text(read.content_encoding, "b");
    assert_true(warren_table_find(read.headers, "k", NULL));
    assert_int_equal(read.delivery_mode, WARREN_PERSISTENT);
    assert_int_equal(read.priority, 7);
    assert_int_equal(read.correlation_id.size, 2);
    assert_text(read.reply_to, "r");
    assert_int_equal(read.expiration_ms, 50);
    assert_text(read.message_id, "m");
    assert_int_equal(read.timestamp, 256);
    assert_text(read.type, "t");
    assert_text(read.user_id, "u");
    assert_text(read.app_id, "p");
    assert_text(read.cluster_id, "c");

    struct property_summary summary;
    assert_ok(warren__properties_summarize(bytes_of(&all), &summary, NULL));
    assert_true(summary.persistent && summary.has_expiration);
    assert_int_equal(summary.priority, 7);
    assert_int_equal(summary.expiration_ms, 50);
    assert_text(summary.reply_to, "r");
    assert_text(summary.message_id, "m");
    assert_text(summary.user_id, "u");

    assert_ok(warren__properties_summarize((warren_bytes){0}, &summary, NULL));
    assert_false(summary.persistent || summary.has_expiration || summary.priority ||
                 summary.headers.encoded.data || summary.cc.encoded.data || summary.user_id.data);
}

static void expiration_is_a_bounded_number(void **state)
{
    (void)state;
    static const char *const accepted[] = {"0", "007", "+5", "-0", "315360000000"};
    static const char *const refused[] = {
        "", "-1", "+", "1.5", "soon", "10 ", "315360000001", "18446744073709551617"};
    struct property_summary summary;
    warren_error error;
    for (size_t i = 0; i < COUNT_OF(accepted); i++) {
        struct encoding encoding =
            encode(&(warren_properties){.expiration = warren_text(accepted[i])});
        assert_ok(warren__properties_summarize(bytes_of(&encoding), &summary, &error));
        assert_int_equal(summary.expiration_ms, strtoull(accepted[i], NULL, 10));
    }
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        struct encoding encoding =
            encode(&(warren_properties){.expiration = warren_text(refused[i])});
        assert_status(warren__properties_summarize(bytes_of(&encoding), &summary, &error),
                      WARREN_ERR_INVALID);
        assert_contains(error.text, "expiration");
    }
    warren_properties read;
    struct encoding encoding = encode(&(warren_properties){.expiration_ms = UINT64_MAX});
    assert_ok(warren_properties_decode(bytes_of(&encoding), &read));
    assert_text(read.expiration, "18446744073709551615");
    encoding = encode(&(warren_properties){.present = WARREN_HAS_EXPIRATION});
    assert_ok(warren_properties_decode(bytes_of(&encoding), &read));
    assert_text(read.expiration, "0");
}

static void cc_and_bcc_are_arrays(void **state)
{
    (void)state;
    warren_value key = warren_field_string("", "copy").value;
    struct property_summary summary;
    warren_error error;
    struct encoding encoding = encode(&(warren_properties){
        .headers = WARREN_TABLE(warren_field_array("BCC", (warren_array){&key, 1, {0}}),
                                warren_field_integer("cc", 1))});
    assert_ok(warren__properties_summarize(bytes_of(&encoding), &summary, &error));
    assert_false(warren_array_next(&summary.cc, &key));
    assert_true(warren_array_next(&summary.bcc, &key));
    assert_text(key.bytes, "copy");

    encoding =
        encode(&(warren_properties){.headers = WARREN_TABLE(warren_field_string("CC", "k"))});
    assert_status(warren__properties_summarize(bytes_of(&encoding), &summary, &error),
                  WARREN_ERR_INVALID);
    assert_contains(error.text, "'CC'");
}

static void a_long_string_is_refused_by_name(void **state)
{
    (void)state;
    static const char text[WARREN_NAME_MAX + 1];
    warren_host host = warren__host_with_defaults(NULL);
    struct buffer buffer = {0};
    warren_error error;
    warren_properties properties = {.reply_to = {text, sizeof text},
                                    .app_id = WARREN_TEXT_INIT("fine")};
    assert_status(warren__properties_append(&host, &buffer, &properties, &error),
                  WARREN_ERR_INVALID);
    assert_contains(error.text, "'reply_to' is longer than 255");
    properties.reply_to.size--;
    assert_ok(warren__properties_append(&host, &buffer, &properties, &error));
    assert_int_equal(buffer.size, 2 + 256 + 5);
    warren__buffer_free(&host, &buffer);
}

/* Whatever is accepted must encode to the same bytes, and the summary accepts nothing more. */
static void damaged_encodings_are_refused_or_exact(void **state)
{
    (void)state;
    struct generator generator = generator_seeded(7);
    const struct encoding all = encode_by_hand(0xfffc, true);
    warren_properties read;
    struct property_summary summary;
    for (size_t size = 1; size <= all.size + 1; size++) {
        assert_status(warren_properties_decode((warren_bytes){all.data, size}, &read),
                      size == all.size ? WARREN_OK : WARREN_ERR_INVALID);
    }
    for (size_t round = 0; round < 50000; round++) {
        uint8_t *damaged = malloc(all.size);
        assert_non_null(damaged);
        memcpy(damaged, all.data, all.size);
        damaged[generator_below(&generator, all.size)] = (uint8_t)generator_next(&generator);
        damaged[generator_below(&generator, all.size)] ^= 1;
        warren_bytes bytes = {damaged, all.size};
        if (warren_properties_decode(bytes, &read) == WARREN_OK) {
            struct encoding again = encode(&read);
            assert_true(warren__bytes_equal(bytes_of(&again), bytes));
        } else {
            assert_status(warren__properties_summarize(bytes, &summary, NULL), WARREN_ERR_INVALID);
        }
        free(damaged);
    }
}

static void check_edit(struct buffer *buffer, const warren_properties *wanted)
{
    struct encoding encoding = encode(wanted);
    assert_true(warren__bytes_equal(warren__buffer_bytes(buffer), bytes_of(&encoding)));
    warren__buffer_clear(buffer);
}

static void edits_change_one_thing(void **state)
{
    (void)state;
    warren_host host = warren__host_with_defaults(NULL);
    struct buffer buffer = {0};
    const warren_field header = warren_field_integer("k", 2);
    for (unsigned flags = 0; flags < 0x10000; flags += 4) {
        struct encoding original = encode_by_hand(flags, true);
        warren_properties before;
        assert_ok(warren_properties_decode(bytes_of(&original), &before));

        warren_properties after = before;
        after.headers = WARREN_TABLE(header);
        assert_true(warren__properties_set_header(&host, &buffer, bytes_of(&original), header));
        check_edit(&buffer, &after);

        after = before;
        after.headers.encoded.size = 0;
        assert_true(warren__properties_remove_header(&host, &buffer, bytes_of(&original), "k"));
        check_edit(&buffer, &after);
        assert_true(warren__properties_remove_header(&host, &buffer, bytes_of(&original), "j"));
        check_edit(&buffer, &before);

        after = before;
        after.reply_to = warren_text("elsewhere");
        assert_true(
            warren__properties_set_reply_to(&host, &buffer, bytes_of(&original), after.reply_to));
        check_edit(&buffer, &after);
    }
    assert_true(warren__properties_set_header(&host, &buffer, (warren_bytes){0}, header));
    check_edit(&buffer, &(warren_properties){.headers = WARREN_TABLE(header)});
    warren__buffer_free(&host, &buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_round_trips),
        cmocka_unit_test(each_property_lands_in_its_field),
        cmocka_unit_test(expiration_is_a_bounded_number),
        cmocka_unit_test(cc_and_bcc_are_arrays),
        cmocka_unit_test(a_long_string_is_refused_by_name),
        cmocka_unit_test(damaged_encodings_are_refused_or_exact),
        cmocka_unit_test(edits_change_one_thing),
    };
    return cmocka_run_group_tests_name("properties", tests, NULL, NULL);
}
