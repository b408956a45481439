#include "rig.h"

#include <stdio.h>
#include <string.h>

#define HOST "Host: localhost:1\r\n"
#define HOSTLESS "GET /api/whoami HTTP/1.1\r\n"
#define WHOAMI HOSTLESS HOST
#define PUT_QUEUE "PUT /api/queues/%2F/q HTTP/1.1\r\n" HOST ADMIN_LOGIN

static unsigned send_raw(struct rig *rig, const char *text)
{
    rig_send(rig, text);
    return rig_receive(rig);
}

/* ---- Logins and tags ----------------------------------------------------------------------- */

static void only_the_console_needs_no_login(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(send_raw(rig, "GET / HTTP/1.1\r\n" HOST "\r\n"), 200);
    assert_contains(rig->head, "default-src 'self'");
    assert_contains(rig->head, "frame-ancestors 'none'");
    assert_int_equal(send_raw(rig, "GET /app.js HTTP/1.1\r\n" HOST "\r\n"), 200);
    assert_int_equal(send_raw(rig, "GET /metrics HTTP/1.1\r\n" HOST "\r\n"), 401);
    assert_contains(rig->head, "WWW-Authenticate: Basic");
    assert_int_equal(send_raw(rig, WHOAMI "Authorization: Basic YWRtaW46\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, WHOAMI "Authorization: Basic YWRtaW4AeDpwdw==\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, WHOAMI "Authorization: Basic !\r\n\r\n"), 401);
    assert_int_equal(
        send_raw(rig, "PUT /api/users/u HTTP/1.1\r\n" HOST "Content-Length: 999999\r\n\r\n"), 401);
    assert_contains(rig->head, "Connection: close");
}

#define WRONG_LOGIN "Authorization: Basic YWRtaW46bm8=\r\n"

static warren_feed *ask_from(struct rig *rig, const char *address, const char *login)
{
    warren_feed_options options = {0};
    (void)snprintf(options.peer.host, sizeof options.peer.host, "%s", address);
    rig->feed = NULL;
    assert_ok(warren_feed_open(rig->listener, &options, &rig->feed));
    rig_send(rig, WHOAMI);
    rig_send(rig, login);
    /* This asks for an answer that needs no other thread. */
    rig_send(rig, "Content-Length: 999999999\r\n\r\n");
    return rig->feed;
}

static bool is_answered(struct rig *rig, warren_feed *feed, const char *code)
{
    char text[64] = "";
    size_t size = 0;
    warren_loop_run(rig->loop, 0, NULL);
    warren_feed_read(feed, text, sizeof text - 1, &size);
    if (size > 0) {
        assert_contains(text, code);
        warren_feed_close(feed);
        rig->feed = NULL;
    }
    return size > 0;
}

static void failed_logins_are_logged_and_slowed(void **state)
{
    (void)state;
    struct log_catcher log = {0};
    struct rig *rig = rig_open(&(warren_broker_options){.host.log = log_catcher_hooks(&log)}, NULL);
    rig_add_user(rig, "u", "management", NULL);
    assert_int_equal(send_raw(rig, WHOAMI "Connection: close\r\n\r\n"), 401);
    assert_int_equal(log.lines_at[WARREN_LOG_WARNING], 0);
    for (int i = 0; i < 5; i++) {
        assert_true(is_answered(rig, ask_from(rig, "192.0.2.1", WRONG_LOGIN), "401"));
    }
    assert_true(log_catcher_saw(&log, "HTTP login from 192.0.2.1 failed for user 'admin'"));
    for (int i = 0; i < 20; i++) {
        warren_feed *wrong = ask_from(rig, "192.0.2.1", WRONG_LOGIN);
        warren_feed *right = ask_from(rig, "192.0.2.1", ADMIN_LOGIN);
        assert_true(is_answered(rig, ask_from(rig, "192.0.2.2", ADMIN_LOGIN), "413"));
        assert_true(is_answered(
            rig, ask_from(rig, "192.0.2.1", "Authorization: Basic dTpwdw==\r\n"), "413"));
        fake_clock_advance(&rig->clock, 99);
        assert_false(is_answered(rig, wrong, "") || is_answered(rig, right, ""));
        fake_clock_advance(&rig->clock, 401);
        assert_true(is_answered(rig, wrong, "401") && is_answered(rig, right, "413"));
    }
    assert_int_equal(log.lines_at[WARREN_LOG_WARNING], 25);
    assert_true(is_answered(rig, ask_from(rig, "192.0.2.1", ADMIN_LOGIN), "413"));

    /* Another address does not start the count again, and a request that was held is served. */
    warren_feed *wrong = ask_from(rig, "", WRONG_LOGIN);
    assert_false(is_answered(rig, wrong, ""));
    warren_feed_close(wrong);
    rig->feed = NULL;
    rig_send(rig, WHOAMI ADMIN_LOGIN "Connection: close\r\n\r\n");
    fake_clock_advance(&rig->clock, 500);
    assert_int_equal(rig_receive(rig), 200);

    fake_clock_advance(&rig->clock, 60000);
    assert_true(is_answered(rig, ask_from(rig, "192.0.2.1", WRONG_LOGIN), "401"));
    rig_close(rig);
}

static void tags_decide_who_may_do_what(void **state)
{
    struct rig *rig = *state;
    static const char *const tags[] = {"impersonator", "management", "policymaker", "monitoring",
                                       "administrator"};
    static const struct {
        const char *line, *json, *allowed; /* One character for each of the tags. */
    } rules[] = {
        {"GET /api/overview", NULL, "-yyyy"},
        {"GET /api/queues/%2F", NULL, "-yyyy"},
        {"GET /api/queues/other", NULL, "----y"},
        {"GET /api/vhosts/other/connections", NULL, "----y"},
        {"PUT /api/queues/%2F/mine", "{}", "-yyyy"},
        {"PUT /api/queues/%2F/theirs", "{}", "-----"},
        {"POST /api/queues/%2F/secret/peek", "{}", "-----"},
        {"DELETE /api/queues/%2F/secret/contents", NULL, "-----"},
        {"POST /api/exchanges/other/amq.topic/trace", "{'routing_key':''}", "----y"},
        {"PUT /api/policies/%2F/p", "{'pattern':'x','definition':{'max-length':1}}", "--y-y"},
        {"PUT /api/policies/other/p", "{'pattern':'x','definition':{'max-length':1}}", "----y"},
        {"GET /api/parameters", NULL, "--y-y"},
        {"GET /api/parameters/shovel", NULL, "----y"},
        {"GET /api/nodes", NULL, "---yy"},
        {"GET /metrics", NULL, "---yy"},
        {"GET /api/users", NULL, "----y"},
        {"PUT /api/users/new", "{'tags':'administrator'}", "----y"},
        {"PUT /api/vhosts/new", "{}", "----y"},
        {"GET /api/definitions/%2F", NULL, "----y"},
        {"POST /api/definitions", "{}", "----y"},
    };
    assert_ok(warren_vhost_set(rig->channel, &(warren_vhost_options){.name = "other"}));
    assert_ok(warren_queue_declare(rig->channel, &(warren_queue_options){.name = "secret"}, NULL));
    for (size_t tag = 0; tag < COUNT_OF(tags); tag++) {
        rig_add_user(rig, tags[tag], tags[tag], "^mine");
        rig->user = tags[tag];
        for (size_t i = 0; i < COUNT_OF(rules); i++) {
            unsigned code = rig_call(rig, rules[i].line, rules[i].json);
            if (rules[i].allowed[tag] == 'y' ? code / 100 != 2 : code != 401) {
                fail_msg("%s: %s gave %u", tags[tag], rules[i].line, code);
            }
        }
    }
}

static void listings_show_only_what_the_user_may_see(void **state)
{
    struct rig *rig = *state;
    warren_connection *connection;
    assert_answer(rig, "PUT /api/vhosts/other", NULL, 201, "");
    assert_answer(rig, "PUT /api/queues/other/hidden", NULL, 201, "");
    assert_ok(warren_parameter_set(
        rig->channel,
        &(warren_parameter){"/", "shovel", "s",
                            WARREN_TABLE(warren_field_string("src-uri", "amqp://u:secret@h"))}));
    assert_ok(warren_connection_open(
        rig->broker, &(warren_connection_options){.user = "admin", .trusted = true, .name = "c"},
        &connection));
    rig_add_user(rig, "plain", "policymaker", ".*");
    rig_add_user(rig, "watcher", "monitoring", ".*");

    rig->user = "plain";
    assert_answer(rig, "GET /api/vhosts?columns=name", NULL, 200, "[{'name':'/'}]");
    assert_answer(rig, "GET /api/overview", NULL, 200, "'queues':0");
    static const char *const empty[] = {"GET /api/queues", "GET /api/bindings",
                                        "GET /api/parameters", "GET /api/connections",
                                        "GET /api/channels"};
    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        assert_int_equal(rig_call(rig, empty[i], NULL), 200);
        assert_string_equal(rig->body, "[]");
    }
    assert_answer(rig, "DELETE /api/parameters/shovel/%2F/s", NULL, 401, "Not administrator");
    assert_answer(rig, "DELETE /api/connections/c", NULL, 404, "");
    rig->user = "watcher";
    assert_answer(rig, "GET /api/connections/c", NULL, 200, "'user':'admin'");
    assert_answer(rig, "DELETE /api/connections/c", NULL, 401, "");
    rig->user = "admin";
    assert_answer(rig, "DELETE /api/connections/c", NULL, 204, "");
    warren_channel *channel;
    assert_status(warren_channel_open(
                      rig->broker, &(warren_channel_options){.connection = connection}, &channel),
                  WARREN_ERR_CLOSED);
}

static bool let_outsider_in(void *context, const char *user, warren_bytes password,
                            bool from_loopback, unsigned *out_tags)
{
    (void)context, (void)password, (void)from_loopback;
    *out_tags = WARREN_TAG_MANAGEMENT;
    return strcmp(user, "outsider") == 0;
}

static bool allow_only_the_root(void *context, const char *user, const char *vhost,
                                warren_right right, const char *name)
{
    (void)context, (void)user, (void)right, (void)name;
    return strcmp(vhost, "/") == 0;
}

static void the_hosts_own_accounts_are_honoured(void **state)
{
    (void)state;
    struct rig *rig = rig_open(
        &(warren_broker_options){.access = {let_outsider_in, allow_only_the_root, NULL}}, NULL);
    assert_answer(rig, "PUT /api/vhosts/other", NULL, 201, "");
    rig->user = "outsider";
    assert_answer(rig, "GET /api/whoami", NULL, 200, "'tags':['management']");
    assert_answer(rig, "GET /api/vhosts?columns=name", NULL, 200, "[{'name':'/'}]");
    assert_answer(rig, "PUT /api/queues/%2F/q", NULL, 201, "");
    rig_close(rig);
}

static void an_update_keeps_restrictions_that_it_does_not_name(void **state)
{
    struct rig *rig = *state;
    assert_answer(rig, "PUT /api/users/u", "{'tags':'','password':'pw','loopback_only':true}", 201,
                  "");
    assert_answer(rig, "PUT /api/users/u", "{'tags':'management','password':'pw'}", 204, "");
    assert_ok(warren_user_authenticate(rig->broker, "u", warren_text("pw"), true, NULL));
    assert_status(warren_user_authenticate(rig->broker, "u", warren_text("pw"), false, NULL),
                  WARREN_ERR_ACCESS);
    assert_answer(rig, "PUT /api/users/u", "{'tags':'','password':''}", 204, "");
    assert_status(warren_user_authenticate(rig->broker, "u", warren_text(""), true, NULL),
                  WARREN_ERR_ACCESS);
    assert_answer(rig, "PUT /api/vhosts/v", "{'memory_limit_bytes':1000000}", 201, "");
    assert_answer(rig, "PUT /api/vhosts/v", "{'description':'d'}", 204, "");
    assert_answer(rig, "GET /api/vhosts/v", NULL, 200, "'memory_limit_bytes':1000000");
}

static void a_user_who_is_set_without_a_password_has_none(void **state)
{
    struct rig *rig = *state;
    static const char *const requests[][2] = {
        {"PUT /api/users/u", "{'tags':'management'}"},
        {"PUT /api/users/u", "{'tags':'','password':null,'password_hash':null}"},
        {"POST /api/definitions", "{'users':[{'name':'u','tags':''}]}"}};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        rig_add_user(rig, "u", "", NULL);
        assert_answer(rig, requests[i][0], requests[i][1], 204, "");
        assert_status(warren_user_authenticate(rig->broker, "u", warren_text("pw"), true, NULL),
                      WARREN_ERR_ACCESS);
    }
}

static void a_protected_vhost_stays_until_its_protection_is_lifted(void **state)
{
    struct rig *rig = *state;
    static const char *const ways[][2] = {
        {"POST /api/vhosts/v/deletion/protection", NULL},
        {"PUT /api/vhosts/v", "{'protected_from_deletion':true}"},
        {"POST /api/definitions/v", "{'metadata':{'protected_from_deletion':true}}"},
        {"POST /api/definitions",
         "{'vhosts':[{'name':'v','metadata':{'protected_from_deletion':true}}]}"}};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        assert_answer(rig, "PUT /api/vhosts/v", "{}", 201, "");
        assert_answer(rig, "GET /api/vhosts/v", NULL, 200, "'protected_from_deletion':false");
        assert_answer(rig, ways[i][0], ways[i][1], 204, "");
        assert_answer(rig, "POST /api/definitions", "{'vhosts':[{'name':'v'}]}", 204, "");
        assert_answer(rig, "PUT /api/vhosts/v", "{'description':'d'}", 204, "");
        assert_answer(rig, "DELETE /api/vhosts/v", NULL, 412, "protected from deletion");
        assert_answer(rig, "GET /api/definitions", NULL, 200, "'protected_from_deletion':true}");
        assert_answer(rig, "GET /api/definitions/v", NULL, 200, "'protected_from_deletion':true}");
        assert_answer(rig, "DELETE /api/vhosts/v/deletion/protection", NULL, 204, "");
        assert_answer(rig, "GET /api/vhosts/v", NULL, 200, "'description':'d'");
        assert_answer(rig, "DELETE /api/vhosts/v", NULL, 204, "");
    }
    assert_answer(rig, ways[0][0], NULL, 404, "no vhost");
}

static void a_safeguard_that_would_be_dropped_is_refused(void **state)
{
    struct rig *rig = *state;
    static const char *const requests[][3] = {
        {"PUT /api/users/u", "{'tags':'','limits':{'max-connections':1}}", "limits"},
        {"PUT /api/vhosts/v", "{'limits':{'max-queues':1}}", "limits"},
        {"PUT /api/vhosts/v", "{'tracing':true}", "tracing"},
        {"PUT /api/vhosts/v", "{'protected_from_deletion':'yes'}", "true or false"},
        {"PUT /api/vhost-limits/%2F/max-queues", "{'value':1}", "does not enforce"},
        {"PUT /api/user-limits/admin/max-channels", "{'value':1}", "does not enforce"},
        {"PUT /api/operator-policies/%2F/p", "{}", "does not enforce"},
        {"PUT /api/topic-permissions/%2F/admin", "{}", "does not enforce"},
        {"PUT /api/parameters/vhost-limits/%2F/limits", "{'value':{}}", "does not enforce"},
        {"PUT /api/parameters/operator_policy/%2F/p", "{'value':{}}", "does not enforce"},
        {"PUT /api/queues/%2F/r", "{'durable':true,'type':'Quorum'}", "classic or quorum"},
        {"DELETE /api/queues/%2F/q?if-empty=1", NULL, "true or false"},
        {"DELETE /api/queues/%2F/q?if-unused", NULL, "true or false"}};
    assert_answer(rig, "PUT /api/queues/%2F/q", "{}", 201, "");
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        assert_answer(rig, requests[i][0], requests[i][1], 400, requests[i][2]);
    }
    assert_answer(rig, "PUT /api/users/u", "{'tags':'','limits':{}}", 201, "");
    assert_answer(rig, "PUT /api/vhosts/v", "{'limits':[],'tracing':false}", 201, "");
}

static void each_change_is_logged_with_who_made_it(void **state)
{
    (void)state;
    static const char *const changes[][3] = {
        {"PUT /api/users/u", "{'tags':'a','password':'secret'}",
         "created user 'u', with a new password and the tags 'a'"},
        {"PUT /api/users/u", "{'tags':''}", "changed user 'u', with no password"},
        {"PUT /api/vhosts/v", "{}", "created vhost 'v'"},
        {"PUT /api/permissions/v/u", "{'configure':'c','write':'w','read':'r'}",
         "set the permissions of user 'u' in vhost 'v': configure 'c', write 'w', read 'r'"},
        {"DELETE /api/permissions/v/u", NULL, "removed the permissions of user 'u' in vhost 'v'"},
        {"POST /api/vhosts/%2F/deletion/protection", NULL, "protected vhost '/' from deletion"},
        {"DELETE /api/vhosts/v", NULL, "deleted vhost 'v'"},
        {"POST /api/users/bulk-delete", "{'users':['u']}", "deleted user 'u'"},
        {"POST /api/definitions", "{'vhosts':[{'name':'w'}]}", "created vhost 'w'"},
        {"PUT /api/vhosts/a%27%0A%C2%9B%E2%80%AE%25s%C3%A9", "{}",
         "created vhost 'a\\'\\x0a\\xc2\\x9b\\xe2\\x80\\xae%s\xc3\xa9'"}};
    struct log_catcher log = {0};
    struct rig *rig = rig_open(&(warren_broker_options){.host.log = log_catcher_hooks(&log)}, NULL);
    assert_true(log_catcher_saw(&log, "the host created user 'admin'"));
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        char line[256];
        (void)snprintf(line, sizeof line, "\nuser 'admin' (HTTP) %s", changes[i][2]);
        assert_in_range(rig_call(rig, changes[i][0], changes[i][1]), 201, 204);
        assert_contains(log.text, line);
    }
    assert_false(log_catcher_saw(&log, "secret"));
    rig_close(rig);
}

/* ---- Other web pages ----------------------------------------------------------------------- */

static void another_site_cannot_act(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(send_raw(rig, PUT_QUEUE "Origin: http://other.example\r\n\r\n"), 403);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Origin: http://localhost:2\r\n\r\n"), 403);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Origin: null\r\n\r\n"), 403);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Sec-Fetch-Site: cross-site\r\n\r\n"), 403);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Sec-Fetch-Site: same-site\r\n\r\n"), 403);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Origin: http://localhost:1\r\n\r\n"), 201);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Sec-Fetch-Site: same-origin\r\n\r\n"), 204);
}

static void a_rebound_name_does_not_reach_loopback(void **state)
{
    (void)state;
    static const struct {
        const char *host;
        unsigned code;
    } hosts[] = {{"127.0.0.1:15672", 200},   {"[::1]:15672", 200},   {"LocalHost", 200},
                 {"mq.example:443", 200},    {"other.example", 403}, {"localhost.example", 403},
                 {"127.0.0.1.example", 403}, {"x.mq.example", 403}};
    struct rig *rig = rig_open(NULL, &(warren_http_options){.host_names = "first, mq.example"});
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        char text[128];
        (void)snprintf(text, sizeof text, HOSTLESS ADMIN_LOGIN "Host: %s\r\n\r\n", hosts[i].host);
        assert_int_equal(send_raw(rig, text), hosts[i].code);
    }
    rig_close(rig);
}

static void a_rebound_name_does_not_count_as_local(void **state)
{
    (void)state;
#define GUEST_LOGIN "Authorization: Basic Z3Vlc3Q6cHc=\r\n"
    struct rig *rig = rig_open(NULL, &(warren_http_options){.listener.no_socket = true});
    rig_add_user(rig, "guest", "administrator", NULL);
    assert_int_equal(send_raw(rig, HOSTLESS ADMIN_LOGIN "Host: other.example\r\n\r\n"), 200);
    assert_int_equal(send_raw(rig, HOSTLESS GUEST_LOGIN "Host: other.example\r\n\r\n"), 401);
#define LOCAL_GUEST HOSTLESS GUEST_LOGIN "Host: localhost\r\n"
    assert_int_equal(send_raw(rig, LOCAL_GUEST "X-Forwarded-For: 192.0.2.1\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, LOCAL_GUEST "X-Real-IP: 192.0.2.1\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, LOCAL_GUEST "Forwarded: for=192.0.2.1\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, LOCAL_GUEST "Via: 1.1 proxy\r\n\r\n"), 401);
    assert_int_equal(send_raw(rig, LOCAL_GUEST "\r\n"), 200);
    rig_close(rig);
}

/* ---- Limits -------------------------------------------------------------------------------- */

static void sizes_are_limited(void **state)
{
    (void)state;
    struct rig *rig = rig_open(NULL, &(warren_http_options){.max_request_bytes = 4});
    assert_int_equal(send_raw(rig, PUT_QUEUE "Content-Length: 4\r\n\r\n{  }"), 201);
    assert_int_equal(send_raw(rig, PUT_QUEUE "Content-Length: 5\r\n\r\n"), 413);
    assert_contains(rig->body, "limit of 4 bytes");
    assert_int_equal(
        send_raw(rig, PUT_QUEUE "Transfer-Encoding: chunked\r\n\r\n3\r\n{  \r\n2\r\n }\r\n"), 413);
    rig_send(rig, WHOAMI);
    for (int i = 0; i < 1100; i++) {
        rig_send(rig, "Filler: 0123456789012345678901\r\n");
    }
    assert_int_equal(rig_receive(rig), 431);
    assert_int_equal(send_raw(rig, "AMQP\r\n\r\n"), 400);
    rig_close(rig);
}

static void a_slow_request_is_ended(void **state)
{
    struct rig *rig = *state;
    rig_send(rig, WHOAMI);
    fake_clock_advance(&rig->clock, 29000);
    rig_send(rig, "A: trickle does not buy time\r\n");
    fake_clock_advance(&rig->clock, 2000);
    assert_int_equal(rig_receive(rig), 0);

    rig_send(rig, PUT_QUEUE "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n");
    assert_int_equal(rig_receive(rig), 100);
    rig_send(rig, "{");
    fake_clock_advance(&rig->clock, 31000);
    assert_int_equal(rig_receive(rig), 408);
}

static void pipelined_requests_are_answered_in_order(void **state)
{
    struct rig *rig = *state;
    rig_send(rig, PUT_QUEUE "Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n" WHOAMI
                            "\r\n" PUT_QUEUE "Connection: close\r\n\r\n");
    assert_int_equal(rig_receive(rig), 201);
    assert_int_equal(rig_receive(rig), 401);
    assert_int_equal(rig_receive(rig), 204);
    assert_contains(rig->head, "Connection: close");
}

/* The rig's closing finds any job that was lost. */
static void a_client_may_leave_before_its_answer(void **state)
{
    struct rig *rig = *state;
    for (int i = 0; i < 50; i++) {
        rig_send(rig, "GET /api/definitions HTTP/1.1\r\n" HOST ADMIN_LOGIN "\r\n");
        warren_feed_close(rig->feed);
        rig->feed = NULL;
    }
    assert_answer(rig, "GET /api/whoami", NULL, 200, "'name':'admin'");
    rig_send(rig, PUT_QUEUE "\r\n");
}

/* Characters are swapped for others of the same request, which keeps most of them nearly valid. */
static void damaged_requests_get_an_answer(void **state)
{
    struct rig *rig = *state;
    static const char *const sound[][2] = {
        {"PUT /api/queues/%2F/q", "{'durable':true,'arguments':{'x-max-length':5,'a':[1.5,{}]}}"},
        {"POST /api/bindings/%2F/e/amq.match/q/q",
         "{'routing_key':'','arguments':{'x-match':'any'}}"},
        {"POST /api/exchanges/%2F/amq.default/publish",
         "{'routing_key':'q','payload':'','properties':{'priority':1,'headers':{'CC':['q']}}}"},
        {"POST /api/queues/%2F/q/get", "{'count':2,'truncate':1,'ackmode':'ack_requeue_true'}"},
        {"GET /api/queues?page=1&sort=arguments.a&columns=arguments.a,name&name=q&use_regex=true",
         "{}"},
        {"DELETE /api/bindings/%2F/e/amq.match/q/q/a%252E~1", "{}"},
        {"POST /api/definitions", "{'vhosts':[{'name':'v','metadata':{'tags':['a']}}],"
                                  "'queues':[{'vhost':'v','name':'q','arguments':[]}]}"}};
    struct generator generator = generator_seeded(3);
    for (size_t round = 0; round < 700; round++) {
        char parts[2][160];
        for (size_t i = 0; i < 2; i++) {
            (void)snprintf(parts[i], sizeof parts[i], "%s", sound[round % COUNT_OF(sound)][i]);
        }
        char *victim = parts[generator_below(&generator, 2)];
        size_t from = generator_below(&generator, strlen(victim));
        victim[generator_below(&generator, strlen(victim))] = victim[from];
        assert_in_range(rig_call(rig, parts[0], parts[1]), 200, 405);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(only_the_console_needs_no_login),
        cmocka_unit_test(failed_logins_are_logged_and_slowed),
        rig_test(tags_decide_who_may_do_what),
        rig_test(listings_show_only_what_the_user_may_see),
        cmocka_unit_test(the_hosts_own_accounts_are_honoured),
        rig_test(an_update_keeps_restrictions_that_it_does_not_name),
        rig_test(a_user_who_is_set_without_a_password_has_none),
        rig_test(a_protected_vhost_stays_until_its_protection_is_lifted),
        rig_test(a_safeguard_that_would_be_dropped_is_refused),
        cmocka_unit_test(each_change_is_logged_with_who_made_it),
        rig_test(another_site_cannot_act),
        cmocka_unit_test(a_rebound_name_does_not_reach_loopback),
        cmocka_unit_test(a_rebound_name_does_not_count_as_local),
        cmocka_unit_test(sizes_are_limited),
        rig_test(a_slow_request_is_ended),
        rig_test(pipelined_requests_are_answered_in_order),
        rig_test(damaged_requests_get_an_answer),
        rig_test(a_client_may_leave_before_its_answer),
    };
    return cmocka_run_group_tests_name("management safety", tests, NULL, NULL);
}
