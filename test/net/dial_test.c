/* Dialling, with a resolver that knows only the names below, and answers when a test lets it. */
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <warren/etcd.h>
#include <warren/link.h>

#include "net/dial.h"
#include "support/support.h"
#include "support/wrapper.h"

#define KNOWN_NAME "known.invalid"

static struct resolver {
    atomic_bool stalled;
    atomic_uint questions;
    atomic_uint answers;
    struct endpoint endpoints[2]; /* The first refuses calls, and the second takes them. */
    struct addrinfo found[2];
    int sockets[2];
} resolver;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

WRAPPER(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
        struct addrinfo **out_found)
{
    (void)service;
    (void)hints;
    resolver.questions++;
    while (resolver.stalled) {
        nap();
    }
    bool is_known = strcmp(host, KNOWN_NAME) == 0;
    *out_found = resolver.found;
    resolver.answers += !is_known;
    return is_known ? 0 : EAI_NONAME;
}

WRAPPER(void, freeaddrinfo, struct addrinfo *found)
{
    (void)found;
    resolver.answers++;
}

static int set_up(void **state)
{
    (void)state;
    resolver.questions = resolver.answers = 0;
    for (size_t i = 0; i < 2; i++) {
        struct address address;
        assert_ok(warren__address_parse("127.0.0.1:0", 0, &address, NULL));
        struct endpoint *endpoint = &resolver.endpoints[i];
        *endpoint = address.endpoints[0];
        resolver.sockets[i] = socket(AF_INET, SOCK_STREAM, 0);
        assert_int_equal(bind(resolver.sockets[i], &endpoint->any, endpoint->size), 0);
        assert_int_equal(getsockname(resolver.sockets[i], &endpoint->any, &endpoint->size), 0);
        resolver.found[i] = (struct addrinfo){.ai_addr = &endpoint->any,
                                              .ai_addrlen = endpoint->size,
                                              .ai_next = i ? NULL : &resolver.found[1]};
    }
    return listen(resolver.sockets[1], 8);
}

static int tear_down(void **state)
{
    (void)state;
    resolver.stalled = false;
    while (resolver.answers < resolver.questions) {
        nap();
    }
    close(resolver.sockets[0]);
    close(resolver.sockets[1]);
    return 0;
}

struct call {
    struct lookup lookup;
    struct beacon *interrupt;
    warren_peer peer;
    warren_error error;
};

static warren_status place(struct call *call, const char *address, int timeout_ms)
{
    warren_host host = warren__host_with_defaults(NULL);
    struct dial dial = {.host = &host,
                        .address = address,
                        .lookup = &call->lookup,
                        .wait = {warren__dial_sleep, call->interrupt},
                        .deadline_ns = warren__deadline_after(timeout_ms)};
    int descriptor;
    warren_status status = warren__dial(&dial, &descriptor, &call->peer, &call->error);
    assert_int_equal(descriptor >= 0, status == WARREN_OK);
    if (descriptor >= 0) {
        close(descriptor);
    }
    return status;
}

static void each_endpoint_is_tried(void **state)
{
    (void)state;
    struct call call = {0};
    assert_ok(place(&call, KNOWN_NAME, WARREN_FOREVER));
    assert_string_equal(call.peer.host, KNOWN_NAME);
    assert_status(place(&call, "unknown.invalid", WARREN_FOREVER), WARREN_ERR_NOT_FOUND);
    assert_contains(call.error.text, "unknown.invalid");
}

static void a_number_is_not_looked_up(void **state)
{
    (void)state;
    struct call call = {0};
    struct address_text deaf =
        warren__address_text("127.0.0.1", ntohs(resolver.endpoints[0].v4.sin_port));
    assert_status(place(&call, deaf.text, WARREN_FOREVER), WARREN_ERR_SYSTEM);
    assert_contains(call.error.text, "refused");
    assert_int_equal(resolver.questions, 0);
}

static void attempts_give_up_on_a_stalled_lookup_and_share_it(void **state)
{
    (void)state;
    struct beacon interrupt;
    assert_true(warren__beacon_open(&interrupt));
    struct call call = {.interrupt = &interrupt};
    resolver.stalled = true;
    assert_status(place(&call, KNOWN_NAME, 1), WARREN_ERR_TIMEOUT);
    assert_contains(call.error.text, "cannot find the host");
    warren__beacon_raise(&interrupt);
    assert_status(place(&call, KNOWN_NAME, WARREN_FOREVER), WARREN_ERR_CANCELLED);
    warren__beacon_lower(&interrupt);
    resolver.stalled = false;
    assert_ok(place(&call, KNOWN_NAME, WARREN_FOREVER));
    assert_int_equal(resolver.questions, 1);
    warren__beacon_close(&interrupt);
}

static void a_stalled_lookup_holds_up_no_link_and_no_close(void **state)
{
    (void)state;
    struct log_catcher log = {0};
    warren_broker *broker;
    warren_channel *channel;
    warren_broker_options options = {.ephemeral = true, .host.log = log_catcher_hooks(&log)};
    assert_ok(warren_broker_open(&options, &broker));
    assert_ok(warren_channel_open(broker, NULL, &channel));
    assert_ok(warren_links_open(broker, NULL, NULL));
    resolver.stalled = true;
    warren_link link = {.name = "hasty", .source.queue = "q"};
    link.destination.uri = "amqp://" KNOWN_NAME "?connection_timeout=1";
    assert_ok(warren_link_set(channel, &link));
    link.name = "patient";
    link.destination.uri = "amqp://" KNOWN_NAME "?connection_timeout=2000000000";
    assert_ok(warren_link_set(channel, &link));
    while (!log_catcher_saw(&log, "cannot find the host") || resolver.questions < 2) {
        nap();
    }
    warren_broker_close(broker);
    assert_int_equal(resolver.answers, 0);
}

static warren_status decline(void *context, const warren_storage *storage)
{
    (void)context;
    storage->close(storage->context);
    return WARREN_ERR_STATE;
}

static void ignore_standby(void *context, const char *reason)
{
    (void)context;
    (void)reason;
}

static void a_stalled_lookup_holds_up_no_etcd_node(void **state)
{
    (void)state;
    struct log_catcher log = {0};
    warren_etcd *etcd;
    warren_etcd_options options = {.endpoints = KNOWN_NAME,
                                   .cluster = "c",
                                   .node = "a",
                                   .lease_s = 1,
                                   .on_active = decline,
                                   .on_standby = ignore_standby,
                                   .host.log = log_catcher_hooks(&log)};
    resolver.stalled = true;
    assert_ok(warren_etcd_open(&options, &etcd));
    while (resolver.questions == 0) {
        nap();
    }
    warren_etcd_close(etcd);
    assert_int_equal(resolver.questions, 1);
    assert_int_equal(resolver.answers, 0);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(each_endpoint_is_tried),
        TEST(a_number_is_not_looked_up),
        TEST(attempts_give_up_on_a_stalled_lookup_and_share_it),
        TEST(a_stalled_lookup_holds_up_no_link_and_no_close),
        TEST(a_stalled_lookup_holds_up_no_etcd_node),
    };
    return cmocka_run_group_tests_name("dial", tests, NULL, NULL);
}
