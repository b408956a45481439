#include "net/address.h"

#include <string.h>

#include "base/compiler.h"
#include "support/support.h"

static struct address_case {
    const char *rule;
    const char *text;
    const char *host; /* NULL: it is refused. */
    uint16_t port;
} cases[] = {
    {"nothing is loopback", NULL, "127.0.0.1", 99},
    {"a port alone is on loopback", "5672", "127.0.0.1", 5672},
    {"so is a port after a colon", ":0", "127.0.0.1", 0},
    {"a host alone takes the usual port", "localhost", "localhost", 99},
    {"host and port", "0.0.0.0:65535", "0.0.0.0", 65535},
    {"IPv6 in brackets", "[::1]:1", "::1", 1},
    {"IPv6 without a port", "[::]", "::", 99},
    {"a Unix socket", "unix:/run/a:b", "/run/a:b", 0},
    {"IPv6 needs brackets", "::1", NULL, 0},
    {"a bracket must close", "[::1:80", NULL, 0},
    {"only a port follows the bracket", "[::1]x", NULL, 0},
    {"a port has sixteen bits", "h:65536", NULL, 0},
    {"a huge port does not wrap", "h:18446744073709551617", NULL, 0},
    {"a port is a number", "h:-1", NULL, 0},
    {"a colon needs a port", "h:", NULL, 0},
    {"a URL is no address", "amqp://h", NULL, 0},
    {"a Unix socket needs a path", "unix:", NULL, 0},
};

static void check_case(void **state)
{
    const struct address_case *row = *state;
    struct address address;
    warren_error error = {""};
    warren_status status = warren__address_parse(row->text, 99, &address, &error);
    assert_status(status, row->host ? WARREN_OK : WARREN_ERR_INVALID);
    if (row->host) {
        assert_string_equal(address.host, row->host);
        assert_int_equal(address.port, row->port);
    } else {
        assert_true(strlen(error.text) > 0);
    }
}

static bool is_loopback(const char *text)
{
    struct address address;
    assert_ok(warren__address_parse(text, 1, &address, NULL));
    return warren__endpoint_is_loopback(&address.endpoints[0]);
}

static void only_this_machine_is_loopback(void **state)
{
    (void)state;
    assert_true(is_loopback("127.8.0.1"));
    assert_true(is_loopback("[::1]"));
    assert_true(is_loopback("[::ffff:127.0.0.1]"));
    assert_true(is_loopback("unix:x"));
    assert_false(is_loopback("0.0.0.0"));
    assert_false(is_loopback("192.0.2.127"));
    assert_false(is_loopback("[::ffff:192.0.2.1]"));
    assert_false(is_loopback("[2001:db8::7f00:1]"));
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(cases) + 1] = {
        cmocka_unit_test(only_this_machine_is_loopback)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[i + 1] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_case, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("address", tests, NULL, NULL);
}
