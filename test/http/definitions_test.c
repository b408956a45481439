#include "rig.h"

#include <stdio.h>
#include <string.h>

#include <warren/definitions.h>

/* The hash is of "secret". Bindings come first, to show that the order of sections is free. */
#define SHOP                                                                                       \
    "'bindings':[{'vhost':'shop','source':'x','destination':'q','destination_type':'queue',"       \
    "'routing_key':'a.#'}],\r\n"                                                                   \
    "'users':[{'name':'u','password_hash':'c2FsdL7ekDhtRQzqi3e4IviIcGXk5avxMsL53M/"                \
    "Mf71Mul41','tags':'a,b'}],\r\n"                                                               \
    "'vhosts':[{'name':'shop','metadata':{'description':'d','default_queue_type':'undefined'}}],"  \
    "'permissions':[{'user':'u','vhost':'shop','configure':'','write':'.*','read':'^q'}],"         \
    "'policies':[{'vhost':'shop','name':'p','pattern':'q','definition':{'max-length':3}}],"        \
    "'exchanges':[{'vhost':'shop','name':'x','type':'topic'}],"                                    \
    "'queues':[{'vhost':'shop','name':'q','arguments':{'x-message-ttl':5000}}]"

static warren_error error;
static char warnings[4096];

static void keep_warning(void *context, const char *warning)
{
    (void)context;
    size_t used = strlen(warnings);
    (void)snprintf(warnings + used, sizeof warnings - used, "%s\n", warning);
}

static warren_status import(warren_broker *broker, const char *vhost, const char *json)
{
    char *text = with_double_quotes(json);
    warren_definitions_options options = {
        .vhost = vhost, .on_warning = keep_warning, .error = &error};
    warnings[0] = '\0';
    warren_status status = warren_definitions_import(broker, &options, warren_text(text));
    free(text);
    return status;
}

struct exported {
    char text[4096];
};

static void keep_export(void *context, warren_bytes text)
{
    struct exported *exported = context;
    assert_true(text.size < sizeof exported->text);
    memcpy(exported->text, text.data, text.size);
}

static struct exported export_of(warren_broker *broker, const char *vhost)
{
    struct exported exported = {""};
    assert_ok(warren_definitions_export(broker, &(warren_definitions_options){.vhost = vhost},
                                        keep_export, &exported));
    return exported;
}

static void an_export_imports_to_the_same(void **state)
{
    struct rig *rig = *state;
    struct rig *other = rig_open(NULL, NULL);
    assert_ok(import(rig->broker, NULL, "\xef\xbb\xbf{" SHOP "}"));
    assert_string_equal(warnings, "");
    struct exported first = export_of(rig->broker, NULL);
    assert_contains(first.text,
                    "\"durable\":true,\"auto_delete\":false,\"arguments\":{\"x-message-ttl\":5000");
    for (int round = 0; round < 2; round++) {
        assert_ok(import(other->broker, NULL, first.text));
        assert_string_equal(warnings, "");
        assert_string_equal(export_of(other->broker, NULL).text, first.text);
    }
    assert_ok(warren_user_authenticate(other->broker, "u", warren_text("secret"), false, NULL));

    assert_ok(import(other->broker, "/", export_of(rig->broker, "shop").text));
    assert_string_equal(export_of(other->broker, "/").text, export_of(rig->broker, "shop").text);
    assert_status(import(other->broker, "nowhere", "{}"), WARREN_ERR_NOT_FOUND);
    rig_close(other);
}

static void exclusive_queues_are_not_exported(void **state)
{
    struct rig *rig = *state;
    struct exported before = export_of(rig->broker, NULL);
    assert_ok(warren_queue_declare(rig->channel,
                                   &(warren_queue_options){.name = "e", .exclusive = true}, NULL));
    assert_ok(warren_queue_bind(rig->channel,
                                &(warren_binding){.exchange = "amq.topic", .destination = "e"}));
    assert_string_equal(export_of(rig->broker, NULL).text, before.text);
}

static warren_status refuse_value(void *context, const warren_parameter *parameter,
                                  warren_error *why)
{
    (void)context, (void)parameter;
    (void)snprintf(why->text, sizeof why->text, "its module objects");
    return WARREN_ERR_INVALID;
}

static void a_bad_file_changes_nothing(void **state)
{
    struct rig *rig = *state;
    static const char *const faults[][2] = {
        {"'queues':[,]", "line 4, column 11: expected a value"},
        {"'queues':{'name':'r'}", "line 4: 'queues' must be an array"},
        {"'queues':[{'name':'r'}]", "line 4: queue 'r': 'vhost' is missing"},
        {"'queues':[{'name':'r','vhost':'/',\n'durable':'yes'}]",
         "line 5: queue 'r': 'durable' must"},
        {"'queues':[{'name':'r','vhost':'typo'}]", "typo"},
        {"'queues':[{'name':'r','vhost':'/','arguments':{'x-max-length':-1}}]", "x-max-length"},
        {"'exchanges':[{'name':'y','vhost':'/','type':'topik'}]", "topik"},
        {"'exchanges':[{'name':'y','vhost':'/','Type':'topic'}]", "'type' is missing"},
        {"'users':[{'name':'v','password_hash':'AAAA'}]", "line 4: user 'v'"},
        {"'policies':[{'vhost':'/','name':'o','pattern':'(','definition':{'expires':1}}]",
         "line 4: policy 'o'"},
        {"'bindings':[{'vhost':'shop','source':'x','destination':'absent','destination_type':'"
         "queue'}]",
         "absent"},
        {"'parameters':[{'vhost':'shop','component':'c','name':'n','value':{}}]",
         "its module objects"},
    };
    warren_component component = {.name = "c", .check = refuse_value};
    assert_ok(warren_component_register(rig->broker, &component));
    struct exported before = export_of(rig->broker, NULL);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        char text[2048];
        (void)snprintf(text, sizeof text, "{" SHOP ",\n%s}", faults[i][0]);
        assert_status(import(rig->broker, NULL, text), WARREN_ERR_INVALID);
        assert_contains(error.text, faults[i][1]);
        assert_string_equal(export_of(rig->broker, NULL).text, before.text);
    }
    warren_component_unregister(rig->broker, &component);
}

static void a_broker_without_storage_refuses_the_whole_file(void **state)
{
    (void)state;
    struct rig *rig = rig_open(&(warren_broker_options){0}, NULL);
    struct exported before = export_of(rig->broker, NULL);
    assert_status(import(rig->broker, NULL, "{" SHOP "}"), WARREN_ERR_STORAGE);
    assert_string_equal(export_of(rig->broker, NULL).text, before.text);
    rig_close(rig);
}

static void a_file_may_refer_to_what_the_broker_has(void **state)
{
    struct rig *rig = *state;
    assert_ok(import(rig->broker, NULL, "{" SHOP "}"));
    assert_ok(import(
        rig->broker, NULL,
        "{'permissions':[{'user':'admin','vhost':'shop','configure':'','write':'','read':''}],"
        "'bindings':[{'vhost':'shop','source':'x','destination':'q',"
        "'destination_type':'queue','routing_key':'second'}]}"));
    assert_contains(export_of(rig->broker, "shop").text, "second");
}

static void what_is_left_out_is_named(void **state)
{
    struct rig *rig = *state;
    assert_ok(warren_queue_declare(rig->channel, &(warren_queue_options){.name = "old"}, NULL));
    assert_answer(
        rig, "POST /api/definitions/%2F",
        "{'queues':[{'name':'s','arguments':{'x-queue-type':'stream'}},\n"
        "{'name':'old','durable':true},{'name':'kept','auto-delete':true}],\n"
        "'exchanges':[{'name':'r','type':'x-random'}],'users':[{'name':'u'}],\n"
        "'bindings':[{'source':'amq.topic','destination':'s','destination_type':'queue'}],"
        "'policies':[{'name':'p','pattern':'','definition':{'federation-upstream':'f'}}],"
        "'parameters':[{'component':'vhost-limits','name':'limits','value':{'a':1}}],"
        "'topic_permissions':[{}],'global_parameters':[{'name':'g','value':1},"
        "{'name':'internal_cluster_id','value':'x'}],'qeues':[{}]}",
        200, "'warning_count':11");
    static const char *const named[] = {"line 1: queue 's'",
                                        "line 2: queue 'old'",
                                        "'auto-delete'",
                                        "line 3: exchange 'r'",
                                        "'users'",
                                        "line 4: binding from 'amq.topic'",
                                        "'federation-upstream'",
                                        "'vhost-limits'",
                                        "'topic_permissions'",
                                        "parameter 'g'",
                                        "'qeues'"};
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        assert_contains(rig->body, named[i]);
    }
    assert_answer(rig, "GET /api/queues?columns=name", NULL, 200,
                  "[{'name':'kept'},{'name':'old'}]");
}

static void a_user_whose_keys_are_limited_is_granted_nothing(void **state)
{
    struct rig *rig = *state;
    assert_ok(import(
        rig->broker, NULL,
        "{'vhosts':[{'name':'v'}],'users':[{'name':'limited'},{'name':'free'}],'permissions':[\n"
        "{'user':'limited','vhost':'/','configure':'.*','write':'.*','read':'.*'},"
        "{'user':'limited','vhost':'v','configure':'.*','write':'.*','read':'.*'},"
        "{'user':'free','vhost':'/','configure':'.*','write':'.*','read':'.*'}],\n"
        "'topic_permissions':["
        "{'user':'limited','vhost':'/','exchange':'amq.topic','write':'.*','read':'^own'},"
        "{'user':'free','vhost':'/','exchange':'amq.topic','write':'.*','read':'.*'}]}"));
    assert_string_equal(warnings, "line 3: topic permission of 'limited': left out: warren has no "
                                  "topic permissions\n"
                                  "line 2: permission of 'limited': left out: without its topic "
                                  "permission, it would allow every key\n");
    warren_connection *connection;
    warren_connection_options login = {.user = "limited", .trusted = true};
    assert_status(warren_connection_open(rig->broker, &login, &connection), WARREN_ERR_ACCESS);
    login.vhost = "v";
    assert_ok(warren_connection_open(rig->broker, &login, &connection));
    login = (warren_connection_options){.user = "free", .trusted = true};
    assert_ok(warren_connection_open(rig->broker, &login, &connection));
}

static void a_restriction_that_cannot_be_enforced_keeps_its_user_out(void **state)
{
    struct rig *rig = *state;
    static const char *const restrictions[] = {
        "'topic_permissions':[{'user':'u','vhost':'/','exchange':'x','write':'a','read':'a'}]",
        "'users':[{'name':'u','limits':{'max-connections':0}}]",
        "'vhosts':[{'name':'/','limits':[{'name':'max-connections','value':0}]}]",
        ("'parameters':[{'vhost':'/','component':'vhost-limits','name':'limits',"
         "'value':{'max-connections':0}}]")};
    for (size_t i = 0; i < COUNT_OF(restrictions); i++) {
        char text[512];
        (void)snprintf(text, sizeof text,
                       "{%s,'permissions':[{'user':'u','vhost':'/','configure':'','write':'.*',"
                       "'read':''}]}",
                       restrictions[i]);
        rig_add_user(rig, "u", "", ".*");
        assert_ok(import(rig->broker, NULL, text));
        assert_contains(warnings, "permission of 'u': withdrawn in vhost '/'");
        warren_connection *connection;
        warren_connection_options login = {.user = "u", .trusted = true};
        assert_status(warren_connection_open(rig->broker, &login, &connection), WARREN_ERR_ACCESS);
    }
}

static void what_rabbitmq_provides_itself_does_not_sink_a_file(void **state)
{
    struct rig *rig = *state;
    assert_ok(import(
        rig->broker, NULL,
        "{'vhosts':[{'name':'v','metadata':{'default_queue_type':'stream'}}],"
        "'queues':[{'vhost':'v','name':'q'}],'bindings':["
        "{'vhost':'v','source':'amq.rabbitmq.trace','destination':'q','destination_type':'queue'},"
        "{'vhost':'v','source':'','destination':'q','destination_type':'queue','routing_key':'q'}]"
        "}"));
    assert_string_equal(
        warnings, "line 1: vhost 'v': its default queue type is left out: warren has no streams\n"
                  "line 1: binding from 'amq.rabbitmq.trace': left out: warren has no exchanges "
                  "for traces, logs or events\n");
    assert_answer(rig, "GET /api/queues/v/q", NULL, 200, "'type':'classic'");
}

static void a_type_alone_makes_no_quorum_queue_and_says_so(void **state)
{
    struct rig *rig = *state;
    assert_ok(
        import(rig->broker, NULL,
               "{'queues':[{'vhost':'/','name':'a','type':'quorum'},"
               "{'vhost':'/','name':'b','type':'quorum','arguments':{'x-queue-type':'quorum'}}]}"));
    assert_string_equal(warnings, "line 1: queue 'a': 'type' is left out: with no x-queue-type "
                                  "argument, it gets the vhost's default\n");
    assert_answer(rig, "GET /api/queues/%2F/a", NULL, 200, "'type':'classic'");
    assert_answer(rig, "GET /api/queues/%2F/b", NULL, 200, "'type':'quorum'");
}

static void a_queue_shows_the_delivery_limit_that_applies(void **state)
{
    struct rig *rig = *state;
    assert_ok(import(
        rig->broker, NULL,
        "{'policies':[{'vhost':'/','name':'p','pattern':'c','definition':{'delivery-limit':3}}],"
        "'queues':[{'vhost':'/','name':'a','arguments':{'x-queue-type':'quorum'}},"
        "{'vhost':'/"
        "','name':'b','arguments':{'x-queue-type':'quorum','x-dead-letter-exchange':''}},"
        "{'vhost':'/','name':'c'}]}"));
    assert_answer(rig, "GET /api/queues/%2F/a", NULL, 200, "'delivery_limit':'unlimited'");
    assert_answer(rig, "GET /api/queues/%2F/b", NULL, 200, "'delivery_limit':20,");
    assert_answer(rig, "GET /api/queues/%2F/c", NULL, 200, "'delivery_limit':3,");
}

static void a_shovel_that_cannot_run_here_is_named_and_the_rest_imported(void **state)
{
    struct rig *rig = *state;
    const char *file =
        "{'queues':[{'name':'kept'}],'parameters':["
        "{'component':'shovel','name':'a','value':{'src-uri':'amqp://','src-address':'q',"
        "'src-protocol':'amqp10','dest-uri':'amqp://'}},"
        "{'component':'shovel','name':'b','value':{'src-uri':'amqp://','src-queue':'q',"
        "'dest-uri':'amqps://127.0.0.1:1'}},"
        "{'component':'shovel','name':'c','value':{'src-uri':'amqp://','src-queue':'q',"
        "'dest-uri':'amqps://127.0.0.1:1?cacertfile=ca.pem'}}]}";
    const char *bad = "{'parameters':[{'component':'shovel','name':'d','value':{'src-queue':1}}]}";
    warren_links *links;
    assert_ok(warren_links_open(rig->broker, NULL, &links));
    assert_ok(import(rig->broker, "/", file));
    assert_contains(warnings, "'a': left out: 'src-protocol' is amqp10");
    assert_contains(warnings, "'b': left out: amqps:// needs TLS");
    assert_contains(warnings, "'c': left out: URI 1 of 'dest-uri'");
    assert_answer(rig, "GET /api/queues/%2F/kept", NULL, 200, "");
    assert_answer(rig, "GET /api/parameters", NULL, 200, "[]");
    assert_status(import(rig->broker, "/", bad), WARREN_ERR_INVALID);
    warren_links_close(links);
}

static void a_file_may_come_in_a_form(void **state)
{
    struct rig *rig = *state;
    rig_send(rig, "POST /api/definitions HTTP/1.1\r\nHost: localhost\r\n" ADMIN_LOGIN
                  "Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 45\r\n\r\n"
                  "--b\r\nA: b\r\n\r\n{\"vhosts\":[{\"name\":\"v\"}]}\r\n--b--");
    assert_int_equal(rig_receive(rig), 204);
    assert_answer(rig, "GET /api/vhosts/v", NULL, 200, "");
}

static void an_import_that_runs_out_of_memory_can_be_repeated(void **state)
{
    struct rig *rig = *state;
    warren_status status = WARREN_ERR_NO_MEMORY;
    for (size_t nth = 1; status == WARREN_ERR_NO_MEMORY; nth++) {
        counting_allocator_fail(&rig->allocator, nth, true);
        status = import(rig->broker, NULL, "{" SHOP "}");
        counting_allocator_fail(&rig->allocator, 0, false);
    }
    assert_ok(status);
    struct rig *other = rig_open(NULL, NULL);
    assert_ok(import(other->broker, NULL, "{" SHOP "}"));
    assert_string_equal(export_of(rig->broker, "shop").text, export_of(other->broker, "shop").text);
    rig_close(other);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(an_export_imports_to_the_same),
        rig_test(exclusive_queues_are_not_exported),
        rig_test(a_bad_file_changes_nothing),
        cmocka_unit_test(a_broker_without_storage_refuses_the_whole_file),
        rig_test(a_file_may_refer_to_what_the_broker_has),
        rig_test(what_is_left_out_is_named),
        rig_test(a_user_whose_keys_are_limited_is_granted_nothing),
        rig_test(a_restriction_that_cannot_be_enforced_keeps_its_user_out),
        rig_test(what_rabbitmq_provides_itself_does_not_sink_a_file),
        rig_test(a_type_alone_makes_no_quorum_queue_and_says_so),
        rig_test(a_queue_shows_the_delivery_limit_that_applies),
        rig_test(a_shovel_that_cannot_run_here_is_named_and_the_rest_imported),
        rig_test(a_file_may_come_in_a_form),
        rig_test(an_import_that_runs_out_of_memory_can_be_repeated),
    };
    return cmocka_run_group_tests_name("definitions", tests, NULL, NULL);
}
