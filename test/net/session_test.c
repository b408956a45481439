/* Loops, listeners, sessions and clients, with a protocol that echoes lines. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "net/client.h"
#include "net/listener.h"
#include "support/support.h"

enum {
    PATIENCE_MS = 20000,
    LENT_BYTES = 3 * 1000 * 1000
};

struct fixture {
    struct counting_allocator allocator;
    struct fake_clock clock;
    warren_host host;
    warren_listener *listener;
    warren_error error;
    atomic_int loans_out;
    atomic_int wrappers_open;
    uint8_t lent[LENT_BYTES];
};

static int set_up(void **state)
{
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    warren_host host = {.allocator = counting_allocator_hooks(&fixture->allocator),
                        .clock = fake_clock_hooks(&fixture->clock)};
    fixture->host = warren__host_with_defaults(&host);
    struct generator generator = generator_seeded(1);
    generator_fill(&generator, fixture->lent, LENT_BYTES);
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    warren_listener_close(fixture->listener);
    assert_int_equal(fixture->allocator.live_blocks, 0);
    assert_int_equal(fixture->loans_out, 0);
    assert_int_equal(fixture->wrappers_open, 0);
    free(fixture);
    return 0;
}

/* ---- The protocol: "lend" asks for the large run, "bye" ends it, and other lines come back -- */

static bool echo_open(struct session *session)
{
    return session->owner != NULL;
}

static void repay(void *context)
{
    ((struct fixture *)context)->loans_out--;
}

static size_t echo_receive(struct session *session, const uint8_t *input, size_t size)
{
    struct fixture *fixture = session->owner;
    size_t used = 0;
    const uint8_t *end;
    while (session->phase == SESSION_OPEN && (end = memchr(input + used, '\n', size - used))) {
        size_t line = (size_t)(end - input) + 1 - used;
        if (line == 5 && memcmp(input + used, "lend\n", 5) == 0) {
            fixture->loans_out++;
            warren__output_lend(session->host, &session->output,
                                (warren_bytes){fixture->lent, LENT_BYTES}, repay, fixture);
        } else if (line == 4 && memcmp(input + used, "bye\n", 4) == 0) {
            warren__session_finish(session);
        } else {
            warren__session_send(session, input + used, line);
        }
        used += line;
    }
    return used;
}

static void echo_close(struct session *session, const char *failure)
{
    (void)session;
    (void)failure;
}

static void forget(void *owner)
{
    ((struct fixture *)owner)->listener = NULL;
}

static warren_status listen_for(struct fixture *fixture, warren_listener_options options,
                                warren_listener **out_listener)
{
    static const struct protocol echo = {
        .open = echo_open, .receive = echo_receive, .close = echo_close};
    struct listener_service service = {"echo", 0, &echo, fixture, forget};
    return warren__listener_open(&fixture->host, &options, &service, out_listener, &fixture->error);
}

static void start(struct fixture *fixture, warren_listener_options options)
{
    assert_ok(listen_for(fixture, options, &fixture->listener));
}

/* ---- A wrapper that inverts every byte, a few at a time ------------------------------------ */

struct inverter {
    const warren_stream *inner;
    struct fixture *fixture;
};

static void invert(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        to[i] = (uint8_t)~from[i];
    }
}

static warren_status inverter_read(void *context, void *buffer, size_t capacity, size_t *out_size)
{
    const warren_stream *inner = ((struct inverter *)context)->inner;
    warren_status status = inner->read(inner->context, buffer, MIN_OF(capacity, 5000), out_size);
    invert(buffer, buffer, status == WARREN_OK ? *out_size : 0);
    return status;
}

static warren_status inverter_write(void *context, const warren_bytes *parts, size_t count,
                                    size_t *out_size)
{
    (void)count;
    const warren_stream *inner = ((struct inverter *)context)->inner;
    uint8_t inverted[5000];
    warren_bytes part = {inverted, MIN_OF(parts->size, sizeof inverted)};
    invert(inverted, parts->data, part.size);
    return inner->write(inner->context, &part, 1, out_size);
}

static void inverter_finish(void *context)
{
    const warren_stream *inner = ((struct inverter *)context)->inner;
    inner->finish(inner->context);
}

static void inverter_close(void *context)
{
    ((struct inverter *)context)->fixture->wrappers_open--;
    free(context);
}

static warren_status inverter_wrap(void *context, const warren_stream *inner, warren_peer *peer,
                                   warren_stream *out_stream)
{
    struct inverter *inverter = malloc(sizeof *inverter);
    if (!inverter) {
        return WARREN_ERR_NO_MEMORY;
    }
    *inverter = (struct inverter){inner, context};
    inverter->fixture->wrappers_open++;
    peer->secure = true;
    *out_stream = (warren_stream){.read = inverter_read,
                                  .write = inverter_write,
                                  .finish = inverter_finish,
                                  .close = inverter_close,
                                  .context = inverter};
    return WARREN_OK;
}

/* ---- The client ---------------------------------------------------------------------------- */

static void dial(struct fixture *fixture, struct net_client *client, warren_wrapper wrapper)
{
    struct net_client_options options = {.address = warren_listener_address(fixture->listener),
                                         .wrapper = wrapper};
    assert_ok(warren__client_open(client, &options, warren__deadline_after(PATIENCE_MS), NULL));
}

static void say(struct net_client *client, const char *text)
{
    warren_bytes bytes = {text, strlen(text)};
    assert_ok(warren__client_write(client, &bytes, 1, warren__deadline_after(PATIENCE_MS), NULL));
}

static warren_status listen_once(struct net_client *client, int timeout_ms)
{
    size_t size = 0;
    return warren__client_read(client, &(char){0}, 1, &size, warren__deadline_after(timeout_ms),
                               NULL);
}

static void hear(struct net_client *client, const void *expected, size_t total)
{
    for (size_t heard = 0, size = 0; heard < total; heard += size) {
        uint8_t part[50000];
        assert_ok(warren__client_read(client, part, MIN_OF(sizeof part, total - heard), &size,
                                      warren__deadline_after(PATIENCE_MS), NULL));
        assert_true(memcmp(part, (const uint8_t *)expected + heard, size) == 0);
    }
}

static void converse(struct fixture *fixture, warren_wrapper wrapper)
{
    struct net_client client;
    dial(fixture, &client, wrapper);
    assert_true(client.peer.loopback);
    say(&client, "one\nlend\ntw");
    hear(&client, "one\n", 4);
    say(&client, "o\nlend\nlend\nthree\nbye\nunheard\n");
    hear(&client, fixture->lent, LENT_BYTES);
    hear(&client, "two\n", 4);
    hear(&client, fixture->lent, LENT_BYTES);
    hear(&client, fixture->lent, LENT_BYTES);
    hear(&client, "three\n", 6);
    assert_status(listen_once(&client, PATIENCE_MS), WARREN_ERR_CLOSED);
    warren__client_close(&client);
}

/* ---- Tests --------------------------------------------------------------------------------- */

static void port_zero_picks_a_port_on_loopback(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, (warren_listener_options){.address = ":0", .threads = 3});
    char address[32];
    snprintf(address, sizeof address, "127.0.0.1:%u", warren_listener_port(fixture->listener));
    assert_string_equal(warren_listener_address(fixture->listener), address);
    for (int i = 0; i < 3; i++) {
        converse(fixture, (warren_wrapper){0});
    }
    warren_listener *second = NULL;
    assert_status(listen_for(fixture, (warren_listener_options){.address = address}, &second),
                  WARREN_ERR_EXISTS);
    assert_contains(fixture->error.text, address);
}

static void ipv6_works(void **state)
{
    struct fixture *fixture = *state;
    warren_listener_options options = {.address = "[::1]:0"};
    if (listen_for(fixture, options, &fixture->listener) == WARREN_ERR_SYSTEM) {
        skip(); /* This machine has no IPv6. */
    }
    converse(fixture, (warren_wrapper){0});
}

static void unix_socket_replaces_only_a_dead_one(void **state)
{
    struct fixture *fixture = *state;
    struct temporary_directory directory = temporary_directory_create();
    char text[300];
    snprintf(text, sizeof text, "unix:%s/socket", directory.path);
    warren_listener_options options = {.address = text};
    struct address address;
    assert_ok(warren__address_parse(text, 0, &address, NULL));

    FILE *file = fopen(address.host, "w");
    assert_non_null(file);
    fclose(file);
    assert_status(listen_for(fixture, options, &fixture->listener), WARREN_ERR_EXISTS);
    assert_int_equal(unlink(address.host), 0);

    int other = warren__socket_listen(&address.endpoints[0]);
    assert_status(listen_for(fixture, options, &fixture->listener), WARREN_ERR_EXISTS);
    close(other);
    start(fixture, options);
    converse(fixture, (warren_wrapper){0});
    warren_listener_close(fixture->listener);
    assert_int_not_equal(access(address.host, F_OK), 0);
    temporary_directory_remove(&directory);
}

static void closing_leaves_the_unix_socket_of_a_successor(void **state)
{
    struct fixture *fixture = *state;
    struct temporary_directory directory = temporary_directory_create();
    char text[300];
    snprintf(text, sizeof text, "unix:%s/socket", directory.path);
    warren_listener_options options = {.address = text};
    warren_listener *first = NULL;
    assert_ok(listen_for(fixture, options, &first));
    assert_int_equal(unlink(text + strlen("unix:")), 0);
    warren_listener *second = NULL;
    assert_ok(listen_for(fixture, options, &second));
    warren_listener_close(first);
    fixture->listener = second;
    converse(fixture, (warren_wrapper){0});
    temporary_directory_remove(&directory);
}

static void wrappers_see_every_byte(void **state)
{
    struct fixture *fixture = *state;
    warren_wrapper wrapper = {inverter_wrap, fixture};
    start(fixture, (warren_listener_options){.address = ":0", .wrapper = wrapper});
    converse(fixture, wrapper);

    struct net_client plain;
    dial(fixture, &plain, (warren_wrapper){0});
    say(&plain, "\x80\xf5"); /* 0x7f and a line end, inverted. */
    hear(&plain, "\x80\xf5", 2);
    warren__client_close(&plain);
}

static void long_input_is_kept_until_it_is_whole(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, (warren_listener_options){.address = ":0"});
    char *line = (char *)fixture->lent;
    for (size_t i = 0; i < 900000; i++) {
        line[i] = (char)('a' + i % 23);
    }
    memcpy(line + 900000, "\n", 2);
    struct net_client client;
    dial(fixture, &client, (warren_wrapper){0});
    say(&client, line);
    hear(&client, line, 900001);
    warren__client_close(&client);
}

static void connections_past_the_limit_are_closed(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, (warren_listener_options){.address = ":0", .max_connections = 1});
    struct net_client first;
    struct net_client second;
    dial(fixture, &first, (warren_wrapper){0});
    dial(fixture, &second, (warren_wrapper){0});
    assert_status(listen_once(&second, PATIENCE_MS), WARREN_ERR_CLOSED);
    say(&first, "still here\nlend\nlend\nlend\nlend\n");
    hear(&first, "still here\n", 11);

    warren_listener_close(fixture->listener); /* Without waiting for `first` to read. */
    warren__client_close(&first);
    warren__client_close(&second);
}

static void a_client_stops_at_its_deadline_or_an_interrupt(void **state)
{
    struct fixture *fixture = *state;
    start(fixture, (warren_listener_options){.address = ":0"});
    struct beacon interrupt;
    assert_true(warren__beacon_open(&interrupt));
    struct net_client client;
    dial(fixture, &client, (warren_wrapper){0});
    client.interrupt = &interrupt;
    assert_status(listen_once(&client, 1), WARREN_ERR_TIMEOUT);
    warren__beacon_raise(&interrupt);
    assert_status(listen_once(&client, WARREN_FOREVER), WARREN_ERR_CANCELLED);
    warren__client_close(&client);
    warren__beacon_close(&interrupt);
}

/* What a host does to run a loop inside its own. */
static void run_as_host(warren_loop *loop)
{
    warren_wait waits[8];
    struct pollfd polled[8];
    int timeout_ms = 0;
    size_t count = warren_loop_waits(loop, waits, COUNT_OF(waits), &timeout_ms);
    assert_in_range(count, 1, COUNT_OF(waits));
    for (size_t i = 0; i < count && i < COUNT_OF(waits); i++) {
        polled[i] = (struct pollfd){.fd = waits[i].descriptor, .events = waits[i].events};
    }
    assert_true(poll(polled, (nfds_t)count, PATIENCE_MS) > 0);
    assert_true(loop_works(loop, 0));
}

static void a_host_adopts_a_descriptor_in_its_own_loop(void **state)
{
    struct fixture *fixture = *state;
    warren_loop *loop = NULL;
    assert_ok(warren_loop_open(&(warren_loop_options){.host = fixture->host}, &loop));
    start(fixture, (warren_listener_options){.no_socket = true, .loop = loop});
    assert_string_equal(warren_listener_address(fixture->listener), "");
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_status(warren_listener_adopt(fixture->listener, ends[0]), WARREN_ERR_INVALID);
    close(ends[1]);

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_ok(warren_listener_adopt(fixture->listener, ends[0]));
    assert_int_equal(write(ends[1], "hi\nbye\n", 7), 7);
    char answer[8];
    while (recv(ends[1], answer, sizeof answer, MSG_DONTWAIT) != 3) {
        run_as_host(loop);
    }
    assert_memory_equal(answer, "hi\n", 3);

    /* A peer that never closes its side is not waited for. */
    while (loop_works(loop, 0)) {
    }
    size_t lingering = fixture->allocator.live_blocks;
    fake_clock_advance(&fixture->clock, SESSION_LINGER_MS);
    assert_true(loop_works(loop, 0));
    assert_int_equal(fixture->allocator.live_blocks, lingering - 1);
    close(ends[1]);
    warren_listener_close(fixture->listener);
    warren_loop_close(loop);
}

static void a_peer_that_never_reads_is_no_longer_read(void **state)
{
    struct fixture *fixture = *state;
    warren_loop *loop = NULL;
    assert_ok(warren_loop_open(&(warren_loop_options){.host = fixture->host}, &loop));
    start(fixture, (warren_listener_options){.no_socket = true, .loop = loop});
    warren_feed *feed = NULL;
    assert_ok(warren_feed_open(fixture->listener, NULL, &feed));
    memset(fixture->lent, '\n', LENT_BYTES);
    size_t written = 0;
    size_t size = 0;
    while (warren_feed_write(feed, (warren_bytes){fixture->lent, 50000}, &size) == WARREN_OK) {
        written += size;
        assert_true(written < 2 * SESSION_CHOKED_BYTES);
        warren_loop_run(loop, 0, NULL);
    }
    for (size_t heard = 0; heard < written; heard += size) {
        warren_loop_run(loop, 0, NULL);
        assert_ok(warren_feed_read(feed, fixture->lent, LENT_BYTES, &size));
    }
    warren_listener_close(fixture->listener);
    assert_status(warren_feed_read(feed, fixture->lent, 1, &size), WARREN_ERR_CLOSED);
    assert_status(warren_feed_write(feed, warren_text("x"), &size), WARREN_ERR_CLOSED);
    warren_feed_close(feed);
    warren_loop_close(loop);
}

#ifdef WARREN_LINUX
struct congestion_control {
    char name[16];
};

static struct congestion_control congestion_control_of(int descriptor)
{
    struct congestion_control control = {""};
    socklen_t size = sizeof control.name - 1;
    assert_int_equal(getsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, control.name, &size), 0);
    return control;
}

static void loopback_keeps_the_systems_congestion_control_unless_asked(void **state)
{
    struct fixture *fixture = *state;
    int untouched = socket(AF_INET, SOCK_STREAM, 0);
    struct congestion_control usual = congestion_control_of(untouched);
    close(untouched);
    for (int asked = 0; asked < 2; asked++) {
        warren_listener_close(fixture->listener);
        start(fixture, (warren_listener_options){.address = ":0", .unpaced_loopback = asked});
        struct net_client client;
        dial(fixture, &client, (warren_wrapper){0});
        int descriptor = client.socket.descriptor;
        assert_string_equal(congestion_control_of(descriptor).name, usual.name);
        assert_ok(warren_listener_adopt(fixture->listener, dup(descriptor)));
        assert_string_equal(congestion_control_of(descriptor).name, asked ? "reno" : usual.name);
        warren__client_close(&client);
    }
}
#endif

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(port_zero_picks_a_port_on_loopback),
        TEST(ipv6_works),
        TEST(unix_socket_replaces_only_a_dead_one),
        TEST(closing_leaves_the_unix_socket_of_a_successor),
        TEST(wrappers_see_every_byte),
        TEST(long_input_is_kept_until_it_is_whole),
        TEST(connections_past_the_limit_are_closed),
        TEST(a_client_stops_at_its_deadline_or_an_interrupt),
        TEST(a_host_adopts_a_descriptor_in_its_own_loop),
        TEST(a_peer_that_never_reads_is_no_longer_read),
#ifdef WARREN_LINUX
        TEST(loopback_keeps_the_systems_congestion_control_unless_asked),
#endif
    };
    return cmocka_run_group_tests_name("session", tests, NULL, NULL);
}
