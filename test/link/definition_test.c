/* Reading a link's URIs and keys. */
#include "link/definition.h"
#include "support/support.h"

static void uris_are_read_and_shown_without_their_login(void **state)
{
    static const struct {
        const char *text, *shown, *user, *password;
    } CASES[] = {
        {"amqp://", "amqp:///%2F", "guest", "guest"},
        {"amqp:///a%2fb", "amqp:///a%2Fb", "guest", "guest"},
        {"amqp://hub/", "amqp://hub:5672/%2F", "guest", "guest"},
        {"amqps://me:p%40ss%2F@hub/v?heartbeat=3", "amqps://hub:5671/v", "me", "p@ss/"},
        {"amqp://me:a:b@c@[::1]:99", "amqp://[::1]:99/%2F", "me", "a:b@c"},
        {"amqp://me@/v", "amqp:///v", "me", "guest"},
        {"AMQP://me:@/v", "amqp:///v", "me", ""},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        struct link_uri uri;
        assert_ok(warren__link_uri_parse(warren_text(CASES[i].text), &uri, NULL));
        assert_string_equal(warren__link_uri_show(&uri).text, CASES[i].shown);
        assert_string_equal(uri.user, CASES[i].user);
        assert_string_equal(uri.password, CASES[i].password);
    }
}

static void a_bad_uri_is_explained_and_never_quoted(void **state)
{
    static const struct {
        const char *text, *complaint;
    } CASES[] = {
        {"http://me:secret@hub", "must start with"},
        {"amqp://me:12/secret@hub", "%2F"},
        {"amqp://me:secret", "host or port"},
        {"amqp://me:secret%@hub", "password has a bad"},
        {"amqp://me:secret%00@hub", "password has a bad"},
        {"amqp://hub:70000", "host or port"},
        {"amqp://hub?password=secret", "options"},
        {"amqp://hub?heartbeat=soon", "options"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        struct link_uri uri;
        warren_error error;
        bool is_for_tls = strstr(CASES[i].text, "?password") != NULL;
        assert_status(warren__link_uri_parse(warren_text(CASES[i].text), &uri, &error),
                      is_for_tls ? WARREN_ERR_UNSUPPORTED : WARREN_ERR_INVALID);
        assert_contains(error.text, CASES[i].complaint);
        assert_null(strstr(error.text, "secret"));
    }
}

static warren_status read_with(warren_field extra, struct link_definition *out_definition,
                               warren_error *error)
{
    warren_parameter parameter = {.name = "n",
                                  .value =
                                      WARREN_TABLE(warren_field_string("src-uri", "amqp://"),
                                                   warren_field_string("src-exchange", "x"),
                                                   warren_field_string("dest-uri", "amqp://hub"),
                                                   warren_field_string("dest-queue", "q"), extra)};
    return warren__link_definition_read(&parameter, out_definition, error);
}

static void a_bad_key_is_named(void **state)
{
    const struct {
        warren_field field;
        const char *complaint;
    } cases[] = {
        {warren_field_integer("src-quue", 1), "'src-quue' is not a setting"},
        {warren_field_integer("src-queue", 1), "'src-queue' must be a string"},
        {warren_field_string("dest-exchange", "x"), "cannot have both"},
        {warren_field_string("src-exchange", ""), "needs 'src-queue' or 'src-exchange'"},
        {warren_field_string("dest-protocol", "amqp"), "amqp091"},
        {warren_field_string("dest-uri", "hub"), "URI 2 of 'dest-uri'"},
        {warren_field_integer("prefetch-count", 65536), "up to 65535"},
        {warren_field_integer("reconnect-delay", -1), "seconds"},
        {warren_field_string("src-delete-after", "later"), "queue-length"},
        {warren_field_string("ack-mode", "maybe"), "on-confirm"},
        {warren_field_string("src-predeclared", "yes"), "true or false"},
        {warren_field_integer("dest-queue-args", 1), "an object"},
        {warren_field_table("publish-properties",
                            WARREN_TABLE(warren_field_integer("priority", 256))),
         "'priority'"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct link_definition definition;
        warren_error error;
        assert_status(read_with(cases[i].field, &definition, &error), WARREN_ERR_INVALID);
        assert_contains(error.text, cases[i].complaint);
    }
}

static void other_spellings_that_rabbitmq_takes_are_read(void **state)
{
    struct link_definition definition;
    (void)state;
    assert_ok(read_with(warren_field_real("reconnect-delay", 2.5), &definition, NULL));
    assert_int_equal(definition.reconnect_delay_ms, 2500);
    assert_ok(read_with(warren_field_real("reconnect-delay", 1e-9), &definition, NULL));
    assert_int_equal(definition.reconnect_delay_ms, 1);
    assert_ok(read_with(warren_field_bool("add-timestamp-header", true), &definition, NULL));
    assert_true(definition.add_timestamp_header);
}

static void the_queue_for_an_exchange_is_named_after_its_binding(void **state)
{
    struct link_definition first;
    struct link_definition second;
    (void)state;
    assert_ok(read_with(warren_field_integer("prefetch-count", 5), &first, NULL));
    assert_ok(read_with(warren_field_string("ack-mode", "no-ack"), &second, NULL));
    assert_true(first.source.owns_queue);
    assert_string_equal(first.source.queue.text, second.source.queue.text);
    assert_ok(read_with(warren_field_string("src-exchange-key", "k"), &second, NULL));
    assert_string_not_equal(first.source.queue.text, second.source.queue.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uris_are_read_and_shown_without_their_login),
        cmocka_unit_test(a_bad_uri_is_explained_and_never_quoted),
        cmocka_unit_test(a_bad_key_is_named),
        cmocka_unit_test(other_spellings_that_rabbitmq_takes_are_read),
        cmocka_unit_test(the_queue_for_an_exchange_is_named_after_its_binding),
    };
    return cmocka_run_group_tests_name("link definition", tests, NULL, NULL);
}
