#include "rig.h"

#include <stdio.h>
#include <string.h>

#define PUBLISH "POST /api/exchanges/%2F/amq.default/publish"

static void put_messages(struct rig *rig, const char *queue, int count)
{
    assert_ok(warren_queue_declare(rig->channel, &(warren_queue_options){.name = queue}, NULL));
    for (int i = 0; i < count; i++) {
        assert_ok(warren_publish(
            rig->channel, &(warren_message){.routing_key = queue, .body = WARREN_TEXT_INIT("m")}));
    }
}

static void a_queue_is_created_shown_and_deleted(void **state)
{
    struct rig *rig = *state;
    const char *options = "{'durable':'true','arguments':{'x-max-length':5}}";
    assert_answer(rig, "PUT /api/queues/%2F/a%2Fb%20+", options, 201, "");
    assert_answer(rig, "PUT /api/queues/%2F/a%2Fb%20+", options, 204, "");
    assert_answer(rig, "PUT /api/queues/%2F/a%2Fb%20+", "{'durable':true}", 400, "x-max-length");
    assert_answer(rig, "GET /api/queues/%2f/", NULL, 200,
                  "'name':'a/b +','type':'classic','durable':true");
    assert_answer(rig, "DELETE /api/queues/%2F/a%2Fb%20+", NULL, 204, "");
    assert_answer(rig, "DELETE /api/queues/%2F/a%2Fb%20+", NULL, 404, "Object Not Found");
    put_messages(rig, "q", 1);
    assert_answer(rig, "DELETE /api/queues/%2F/q?if-empty=true", NULL, 400, "bad_request");
    assert_answer(rig, "DELETE /api/queues/%2F/q/contents", NULL, 204, "");
    assert_answer(rig, "DELETE /api/queues/%2F/q?if-empty=true", NULL, 204, "");
}

static void bad_requests_say_why(void **state)
{
    struct rig *rig = *state;
    assert_answer(rig, "PUT /api/queues/%2F/q", "{\n'durable':}", 400, "line 2, column 11");
    assert_answer(rig, "PUT /api/queues/%2F/q", "[]", 400, "must be a JSON object");
    assert_answer(rig, "PUT /api/queues/%2F/q", "{'durable':1}", 400, "must be true or false");
    assert_answer(rig, "PUT /api/queues/%2F/q", "{'durable':true,'durable':false}", 400, "twice");
    assert_answer(rig, "PUT /api/queues/%2F/q", "{'arguments':{'a':1e999}}", 400, "out of range");
    assert_answer(rig, "PUT /api/queues/%2F/q%00x", "{}", 400, "zero byte");
    assert_answer(rig, "PUT /api/queues/%2F/q%2", "{}", 400, "hexadecimal");
    assert_answer(rig, "PUT /api/queues/nowhere/q", "{}", 404, "nowhere");
    assert_answer(rig, "PUT /api/parameters/federation-upstream/%2F/u", "{'value':{}}", 400,
                  "no component");
    assert_answer(rig, "GET /api/queues", NULL, 200, "[]");
    assert_answer(rig, "GET /a/b/c/d/e/f/g/h/i/j", NULL, 404, "Not Found");
    assert_answer(rig, "POST /api/queues/%2F/q", "{}", 405, "");
    assert_contains(rig->head, "Allow: GET, HEAD, PUT, DELETE, OPTIONS\r\n");
}

static void listings_are_filtered_sorted_paged_and_trimmed(void **state)
{
    struct rig *rig = *state;
    put_messages(rig, "beta", 10);
    put_messages(rig, "Alpha", 2);
    put_messages(rig, "gamma", 9);
    assert_answer(rig, "GET /api/queues?columns=name", NULL, 200,
                  "[{'name':'Alpha'},{'name':'beta'},{'name':'gamma'}]");
    assert_answer(
        rig, "GET /api/queues?columns=message_stats.publish,no&sort=messages&sort_reverse=true",
        NULL, 200, "[{'message_stats':{'publish':10}},{'message_stats':{'publish':9}},{");
    assert_answer(
        rig, "GET /api/queues?columns=name&page=2&page_size=2", NULL, 200,
        "'item_count':1,'page':2,'page_size':2,'page_count':2,'items':[{'name':'gamma'}]");
    assert_answer(rig, "GET /api/queues?columns=name&page=1&name=aL", NULL, 200,
                  "'total_count':3,'filtered_count':1");
    assert_answer(rig, "GET /api/queues?columns=name&page=1&name=%5E%5Bab%5D&use_regex=true", NULL,
                  200, "'items':[{'name':'Alpha'},{'name':'beta'}]");
    assert_answer(rig, "GET /api/queues?page=1&name=(&use_regex=true", NULL, 400, "bad_request");
    assert_answer(rig, "GET /api/queues?page=2", NULL, 400, "page_out_of_range");
    assert_answer(rig, "GET /api/queues?page=1&page_size=501", NULL, 400, "invalid_pagination");
}

static void names_that_look_like_numbers_sort_as_text(void **state)
{
    struct rig *rig = *state;
    put_messages(rig, "9", 0);
    put_messages(rig, "10", 0);
    put_messages(rig, "1x", 0);
    assert_answer(rig, "GET /api/queues?columns=name&sort=name", NULL, 200,
                  "[{'name':'10'},{'name':'1x'},{'name':'9'}]");
}

static void accounts_answer_as_provisioning_tools_expect(void **state)
{
    struct rig *rig = *state;
    rig_add_user(rig, "a,b", "", NULL);
    assert_answer(rig, "GET /api/users/a,b/permissions", NULL, 200, "[]");
    assert_answer(rig, "GET /api/users/a,b/topic-permissions", NULL, 200, "[]");
    assert_answer(rig, "POST /api/users/bulk-delete", "{'users':['a,b',1]}", 400, "of names");
    assert_answer(rig, "GET /api/users/a,b", NULL, 200, "");
    assert_answer(rig, "POST /api/users/bulk-delete", "{'users':['absent','a,b']}", 204, "");
    assert_answer(rig, "GET /api/users/a,b/permissions", NULL, 404, "");
    assert_answer(rig, "PUT /api/vhosts/v", "{'defaultqueuetype':'quorum'}", 201, "");
    assert_answer(rig, "GET /api/vhosts/v", NULL, 200, "'default_queue_type':'quorum'");
    assert_answer(rig, "GET /api/version", NULL, 200, "'4.");
}

static void counts_are_current_and_rates_span_two_requests(void **state)
{
    struct rig *rig = *state;
    const char *ask = "GET /api/queues/%2F/q?columns=messages,message_stats.publish_details";
    put_messages(rig, "q", 0);
    assert_answer(rig, ask, NULL, 200,
                  "{'messages':0,'message_stats':{'publish_details':{'rate':0.0}}}");
    put_messages(rig, "q", 25);
    assert_answer(rig, ask, NULL, 200, "'messages':25");
    fake_clock_advance(&rig->clock, 2000);
    assert_answer(rig, ask, NULL, 200, "'rate':12.5");
    fake_clock_advance(&rig->clock, 2000);
    assert_answer(rig, ask, NULL, 200, "'rate':0.0");
}

static void a_binding_is_found_at_its_location(void **state)
{
    struct rig *rig = *state;
    static const char *const bodies[] = {"{}", "{'routing_key':'a b~/%.#\\u0000'}",
                                         "{'arguments':{'a':1,'b':[2]}}", "{'arguments':{'a':2}}"};
    char lines[COUNT_OF(bodies)][256];
    put_messages(rig, "q", 0);
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        assert_answer(rig, "POST /api/bindings/%2F/e/amq.topic/q/q", bodies[i], 201, "");
        const char *location = strstr(rig->head, "Location: ");
        assert_non_null(location);
        (void)snprintf(lines[i], sizeof lines[i], "DELETE /api/bindings/%%2F/e/amq.topic/q/%.*s",
                       (int)strcspn(location + 10, "\r"), location + 10);
    }
    assert_answer(rig, "GET /api/queues/%2F/q/bindings", NULL, 200,
                  "'properties_key':'a+b%7E%2F%25.%23%00'");
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        assert_answer(rig, lines[i], NULL, 204, "");
        assert_answer(rig, lines[i], NULL, 404, "");
    }
    assert_answer(rig, "GET /api/bindings?columns=source", NULL, 200, "[{'source':''}]");
}

static void a_message_comes_back_as_it_went_in(void **state)
{
    struct rig *rig = *state;
#define PROPERTIES "'properties':{'type':'','headers':{'a':[1,2.5,null,{'b':true}]},'priority':0}"
    put_messages(rig, "q", 0);
    assert_answer(rig, PUBLISH,
                  "{'routing_key':'q','payload':'/wA=','payload_encoding':'base64'," PROPERTIES "}",
                  200, "{'routed':true}");
    assert_answer(rig, PUBLISH, "{'routing_key':'q','payload':'a\\u00e9'}", 200, "{'routed':true}");
    assert_answer(rig, PUBLISH, "{'routing_key':'none','payload':''}", 200, "{'routed':false}");
    assert_answer(rig, PUBLISH, "{'routing_key':'q','payload':'!','payload_encoding':'base64'}",
                  400, "not base64");
    assert_answer(rig, "POST /api/queues/%2F/q/peek", "{'count':0}", 400, "count");
    assert_answer(rig, "POST /api/queues/%2F/q/peek", "{'count':5,'truncate':2}", 200,
                  "'payload_encoding':'string','payload':'a'}]");
    assert_answer(rig, "POST /api/queues/%2F/q/get", "{'ackmode':'ack_requeue_true'}", 200,
                  "'redelivered':false,'exchange':'','routing_key':'q'," PROPERTIES
                  ",'payload_encoding':'base64','payload':'/wA=','message_count':1}]");
    assert_answer(rig, "POST /api/queues/%2F/q/get", "{'count':'9','ackmode':'ack_requeue_false'}",
                  200, "'redelivered':true");
    assert_answer(rig, "POST /api/queues/%2F/q/get", "{'ackmode':'ack_requeue_false'}", 200, "[]");
}

static void a_policy_dead_letters_and_redrive_undoes_it(void **state)
{
    struct rig *rig = *state;
    put_messages(rig, "dead", 0);
    put_messages(rig, "work", 2);
    assert_answer(rig, "PUT /api/policies/%2F/p",
                  "{'pattern':'^work','definition':{'dead-letter-exchange':'','dead-letter-routing-"
                  "key':'dead'}}",
                  201, "");
    assert_answer(rig, "GET /api/queues/%2F/work", NULL, 200,
                  "'policy':'p','effective_policy_definition':{'dead");
    assert_answer(rig, "POST /api/queues/%2F/work/get",
                  "{'count':2,'ackmode':'reject_requeue_false'}", 200, "");
    assert_answer(rig, "POST /api/queues/%2F/dead/redrive", "{'count':1}", 200, "{'moved':1}");
    assert_answer(rig, "GET /api/queues?columns=messages", NULL, 200,
                  "[{'messages':1},{'messages':1}]");
}

static void a_trace_publishes_nothing(void **state)
{
    struct rig *rig = *state;
    put_messages(rig, "q", 0);
    assert_answer(rig, "POST /api/bindings/%2F/e/amq.topic/q/q", "{'routing_key':'a.*'}", 201, "");
    assert_answer(rig, "POST /api/exchanges/%2F/amq.topic/trace", "{'routing_key':'a.b'}", 200,
                  "{'type':'queue','name':'q'}");
    assert_answer(rig, "POST /api/exchanges/%2F/amq.topic/trace", "{'routing_key':'b'}", 200,
                  "[{'type':'exchange','name':'amq.topic'}]");
    assert_answer(rig, "GET /api/queues/%2F/q", NULL, 200, "'messages':0");
}

static void metrics_keep_names_as_text(void **state)
{
    struct rig *rig = *state;
    put_messages(rig, "a\"\\\n\xff", 2);
    put_messages(rig, "b", 3);
    assert_answer(rig, "GET /metrics", NULL, 200, "\nrabbitmq_queue_messages_ready 5\n");
    assert_contains(rig->body, "\nrabbitmq_global_messages_received_total 5\n");
    assert_answer(rig, "GET /metrics/per-object", NULL, 200,
                  "\nrabbitmq_queue_messages_ready{vhost='/',queue='a\\'\\\\\\n%FF'} 2\n");
}

static warren_status list_one_link(warren_links *links,
                                   bool (*visit)(void *, const warren_link_report *), void *context)
{
    (void)links;
    visit(context, &(warren_link_report){.vhost = "/",
                                         .name = "up",
                                         .state = WARREN_LINK_FAILED,
                                         .reason = "refused",
                                         .source.queue = "out"});
    return WARREN_OK;
}

static void users_without_permissions_are_listed(void **state)
{
    struct rig *rig = *state;
    rig_add_user(rig, "busy", "", ".*");
    assert_answer(rig, "PUT /api/users/idle", "{'password':'p','tags':''}", 201, "");
    assert_answer(rig, "GET /api/users/without-permissions?columns=name", NULL, 200,
                  "[{'name':'idle'}]");
}

static void health_and_status_follow_what_the_host_gave(void **state)
{
    (void)state;
    warren_http_endpoint amqp = {"amqp", "127.0.0.1:5672"};
    struct rig *rig = rig_open(NULL, &(warren_http_options){.endpoints = &amqp,
                                                            .endpoint_count = 1,
                                                            .node_name = "n",
                                                            .links.list = list_one_link});
    assert_answer(rig, "GET /api/health/checks/port-listener/5672", NULL, 200, "'status':'ok'");
    assert_answer(rig, "GET /api/health/checks/protocol-listener/amqp091", NULL, 200, "'ok'");
    assert_answer(rig, "GET /api/health/checks/protocol-listener/mqtt", NULL, 503, "'failed'");
    assert_answer(rig, "GET /api/health/checks/protocol-listener/AMQP,http", NULL, 200, "'ok'");
    assert_answer(rig, "GET /api/health/checks/protocol-listener/amqp,mqtt", NULL, 503, "'failed'");
    static const struct {
        const char *line;
        unsigned code;
    } checks[] = {
        {"GET /api/healthchecks/node/n", 200},
        {"GET /api/healthchecks/node/other", 404},
        {"GET /api/health/checks/reached-target-cluster-size", 200},
        {"GET /api/health/checks/metadata-store/initialized/with-data", 200},
        {"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/", 200},
        {"GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/%2F/pattern/a", 200},
        {"GET /api/health/checks/certificate-expiration/1/months", 200},
        {"GET /api/health/checks/certificate-expiration/1/eons", 400},
        {"GET /api/health/checks/certificate-expiration/x/days", 400}};
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        assert_answer(rig, checks[i].line, NULL, checks[i].code, "");
    }
    assert_answer(rig, "GET /api/auth", NULL, 200, "{'oauth_enabled':false}");
    assert_answer(rig, "GET /api/all-configuration", NULL, 200, "'exchanges':[]");
    assert_answer(rig, "GET /api/aliveness-test/%2F", NULL, 200, "'ok'");
    assert_answer(rig, "GET /api/overview", NULL, 200, "'queues':0");
    assert_answer(rig, "GET /api/nodes/n", NULL, 200, "'running':true");
    assert_answer(rig, "GET /api/shovels/vhost/%2F/up?columns=state,reason,src_queue", NULL, 200,
                  "{'state':'terminated','reason':'refused','src_queue':'out'}");
    rig_close(rig);
}

/* Each request is repeated with a later allocation failing, until one passes untouched. */
static void running_out_of_memory_leaks_and_loses_nothing(void **state)
{
    struct rig *rig = *state;
    static const char *const calls[][2] = {
        {"PUT /api/queues/%2F/r", "{'arguments':{'x-max-length':5}}"},
        {"POST /api/bindings/%2F/e/amq.topic/q/q", "{'routing_key':'k','arguments':{'a':1}}"},
        {"GET /api/queues?sort=name&columns=name&page=1&name=q&use_regex=true", NULL},
        {"GET /api/bindings", NULL},
        {"POST /api/queues/%2F/q/get", "{'count':3,'ackmode':'ack_requeue_true'}"},
        {"PUT /api/users/u", "{'tags':['a','b'],'password':'p'}"},
        {"GET /api/definitions", NULL},
        {"GET /metrics/per-object", NULL},
        {"GET /", NULL}};
    put_messages(rig, "q", 3);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        unsigned code = 0;
        size_t failures = 1;
        for (size_t nth = 1; failures > 0; nth++) {
            counting_allocator_fail(&rig->allocator, nth, false);
            code = rig_call(rig, calls[i][0], calls[i][1]);
            failures = rig->allocator.failures;
            counting_allocator_fail(&rig->allocator, 0, false);
            if (code != 0 && code != 503 && code / 100 != 2) {
                fail_msg("%s gave %u %s at allocation %zu", calls[i][0], code, rig->body, nth);
            }
        }
        assert_int_equal(code / 100, 2);
    }
    assert_answer(rig, "GET /api/queues/%2F/q", NULL, 200, "'messages_ready':3");
}

static void mounting_survives_any_failed_allocation(void **state)
{
    struct rig *rig = *state;
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status == WARREN_ERR_NO_MEMORY; nth++) {
        counting_allocator_fail(&rig->allocator, nth, true);
        status = warren_http_listen(
            rig->broker, &(warren_http_options){.listener.address = "127.0.0.1:0"}, NULL);
        counting_allocator_fail(&rig->allocator, 0, false);
    }
    assert_ok(status);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(a_queue_is_created_shown_and_deleted),
        rig_test(bad_requests_say_why),
        rig_test(listings_are_filtered_sorted_paged_and_trimmed),
        rig_test(names_that_look_like_numbers_sort_as_text),
        rig_test(accounts_answer_as_provisioning_tools_expect),
        rig_test(users_without_permissions_are_listed),
        rig_test(counts_are_current_and_rates_span_two_requests),
        rig_test(a_binding_is_found_at_its_location),
        rig_test(a_message_comes_back_as_it_went_in),
        rig_test(a_policy_dead_letters_and_redrive_undoes_it),
        rig_test(a_trace_publishes_nothing),
        rig_test(metrics_keep_names_as_text),
        cmocka_unit_test(health_and_status_follow_what_the_host_gave),
        rig_test(running_out_of_memory_leaks_and_loses_nothing),
        rig_test(mounting_survives_any_failed_allocation),
    };
    return cmocka_run_group_tests_name("management API", tests, NULL, NULL);
}
