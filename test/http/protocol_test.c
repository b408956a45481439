/* What RFC 9110 and RFC 9112 ask of a server, beyond the framing in message_test.c. */
#include "rig.h"

#include <string.h>

#include "http_parser/parser.h"

#define HERE "Host: localhost\r\n" ADMIN_LOGIN

static struct exchange {
    const char *rule, *request;
    unsigned code;
    const char *in_head;
} exchanges[] = {
    {"HTTP/1.1 needs a Host", "GET / HTTP/1.1\r\n\r\n", 400, "Connection: close"},
    {"HTTP/1.0 needs none", "GET / HTTP/1.0\r\n\r\n", 200, "Connection: close"},
    {"two Hosts are refused", "GET / HTTP/1.0\r\n" HERE "Host: b\r\n\r\n", 400, ""},
    {"a target may be a URL", "GET HTTP://localhost:1/api/whoami?a=/ HTTP/1.1\r\n" HERE "\r\n", 200,
     "application/json"},
    {"a URL needs no path", "GET http://localhost?a=/b HTTP/1.1\r\n" HERE "\r\n", 200, "text/html"},
    {"a URL's host overrides the field", "GET http://other.example/ HTTP/1.1\r\n" HERE "\r\n", 403,
     ""},
    {"OPTIONS lists the methods", "OPTIONS /api/queues/%2F/q HTTP/1.1\r\n" HERE "\r\n", 200,
     "Allow: GET, HEAD, PUT, DELETE, OPTIONS\r\n"},
    {"an empty body has no type", "PUT /api/queues/%2F/q HTTP/1.1\r\n" HERE "\r\n", 201,
     "Content-Length: 0\r\nCache-Control"},
    {"HTTP/1.0 is never told to continue",
     "PUT /api/queues/%2F/q HTTP/1.0\r\n" HERE
     "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
     201, ""},
    {"a login may follow several spaces",
     "GET /api/whoami HTTP/1.0\r\nAuthorization: bASIC   YWRtaW46cHc=\r\n\r\n", 200, ""},
};

static void check_exchange(void **state)
{
    const struct exchange *row = *state;
    struct rig *rig = rig_open(NULL, NULL);
    rig_send(rig, row->request);
    assert_int_equal(rig_receive(rig), row->code);
    assert_contains(rig->head, row->in_head);
    rig_close(rig);
}

static void an_answer_is_dated_by_the_hosts_clock(void **state)
{
    struct rig *rig = *state;
    warren_clock clock = fake_clock_hooks(&rig->clock);
    rig->clock.wall_offset_ms += INT64_C(1709251199000) - (int64_t)clock.wall_ms(clock.context);
    assert_int_equal(rig_call(rig, "GET /api/whoami", NULL), 200);
    assert_contains(rig->head, "Date: Thu, 29 Feb 2024 23:59:59 GMT\r\n");
}

static void a_target_that_is_too_long_gets_414(void **state)
{
    struct rig *rig = *state;
    static char text[HTTP_HEAD_MAX + 1] = "GET /";
    memset(text + strlen(text), 'a', HTTP_HEAD_MAX - strlen(text));
    rig_send(rig, text);
    assert_int_equal(rig_receive(rig), 414);
}

int main(void)
{
    struct CMUnitTest tests[2 + COUNT_OF(exchanges)] = {
        rig_test(an_answer_is_dated_by_the_hosts_clock),
        rig_test(a_target_that_is_too_long_gets_414)};
    for (size_t i = 0; i < COUNT_OF(exchanges); i++) {
        tests[2 + i] = (struct CMUnitTest){
            .name = exchanges[i].rule, .test_func = check_exchange, .initial_state = &exchanges[i]};
    }
    return cmocka_run_group_tests_name("HTTP protocol", tests, NULL, NULL);
}
