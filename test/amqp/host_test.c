/* The listener as a guest in the host's process, over real sockets. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "amqp/peer.h"
#include "net/client.h"

enum {
    DESCRIPTORS_SEEN = 256
};

static int set_up(void **state)
{
    *state = rig_open((warren_broker_options){0}, (warren_amqp_options){.listener.address = ":0"});
    return 0;
}

static void dial(warren_listener *listener, struct net_client *client)
{
    struct net_client_options options = {.address = warren_listener_address(listener)};
    assert_ok(warren__client_open(client, &options, warren__deadline_after(PATIENCE_MS), NULL));
}

static void write_script(struct net_client *client, struct script *script)
{
    assert_ok(warren__client_write(client, &(warren_bytes){script->data, script->size}, 1,
                                   warren__deadline_after(PATIENCE_MS), NULL));
    free(script->data);
    *script = (struct script){0};
}

/* Connects, and asks to consume from "q". */
static void subscribe(warren_listener *listener, struct net_client *client)
{
    struct script script = {0};
    script_handshake(&script, 131072, 0);
    script_consume(&script, 1, "q", false);
    dial(listener, client);
    write_script(client, &script);
}

static void run_until_consumers(struct rig *rig, uint32_t count)
{
    while (rig_queue(rig, "q").consumers != count) {
        assert_true(loop_works(rig->loop, PATIENCE_MS));
    }
}

/* Reads from a listener that has its own thread, until these bytes have come. */
static void read_until(struct net_client *client, const char *text)
{
    char seen[4096];
    for (size_t total = 0, size = 0; !memmem(seen, total, text, strlen(text)); total += size) {
        assert_ok(warren__client_read(client, seen + total, sizeof seen - total, &size,
                                      warren__deadline_after(PATIENCE_MS), NULL));
    }
}

/* How many descriptors are open without the given flags. */
static int count_descriptors(int without)
{
    int count = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        int flags = fcntl(descriptor, F_GETFD);
        count += flags >= 0 && !(flags & without);
    }
    return count;
}

static void a_dead_peer_raises_no_signal(void **state)
{
    struct rig *rig = *state;
    assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_ok(warren_listener_adopt(rig->listener, ends[0]));
    assert_int_equal(write(ends[1], AMQP_PROTOCOL_HEADER, 8), 8);
    close(ends[1]);
    while (!log_catcher_saw(&rig->log, "Broken pipe")) {
        assert_true(loop_works(rig->loop, PATIENCE_MS));
    }
    assert_true(signal(SIGPIPE, SIG_DFL) == SIG_DFL);
}

static void every_descriptor_closes_on_exec(void **state)
{
    (void)state;
    int before = count_descriptors(FD_CLOEXEC);
    void *rig = NULL;
    set_up(&rig);
    struct net_client client;
    subscribe(((struct rig *)rig)->listener, &client);
    run_until_consumers(rig, 1);
    assert_int_equal(count_descriptors(FD_CLOEXEC), before);
    warren__client_close(&client);
    rig_close(rig);
}

static warren_status note_signals(void *context, const warren_stream *inner, warren_peer *peer,
                                  warren_stream *out_stream)
{
    (void)peer;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    *(atomic_bool *)context = sigismember(&blocked, SIGINT) && sigismember(&blocked, SIGALRM);
    *out_stream = *inner;
    out_stream->close = NULL;
    return WARREN_OK;
}

static void threads_block_signals_and_leave_nothing_behind(void **state)
{
    struct rig *rig = *state;
    int descriptors = count_descriptors(0);
    for (int round = 0; round < 10; round++) {
        atomic_bool blocked = false;
        warren_listener *listener = NULL;
        warren_amqp_options options = {
            .listener = {.address = ":0", .threads = 2, .wrapper = {note_signals, &blocked}}};
        assert_ok(warren_amqp_listen(rig->broker, &options, &listener));
        struct net_client client;
        subscribe(listener, &client);
        rig_put(rig, "q", warren_text("across threads"));
        read_until(&client, "across threads");
        assert_true(blocked);
        warren_listener_close(listener);
        read_until(&client, "CONNECTION_FORCED");
        warren__client_close(&client);
        assert_int_equal(count_descriptors(0), descriptors);
        assert_ok(warren_queue_purge(rig->host, "q", NULL));
    }
}

static void a_forked_child_changes_nothing(void **state)
{
    struct rig *rig = *state;
    struct net_client client;
    subscribe(rig->listener, &client);
    run_until_consumers(rig, 1);
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    rig_put(rig, "q", warren_text("after the fork"));
    rig_settle(rig);
    read_until(&client, "after the fork");
    warren__client_close(&client);
    run_until_consumers(rig, 0);
}

/* Lets the process open only `spare` more descriptors, and returns the limit to restore. */
static struct rlimit limit_descriptors(int spare)
{
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    int limit = 0;
    for (; spare > 0 || fcntl(limit, F_GETFD) >= 0; limit++) {
        spare -= fcntl(limit, F_GETFD) < 0;
    }
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, before.rlim_max}), 0);
    return before;
}

static void without_descriptors_the_listener_rests_then_recovers(void **state)
{
    struct rig *rig = *state;
    struct net_client client;
    subscribe(rig->listener, &client);
    struct rlimit before = limit_descriptors(0);
    assert_true(loop_works(rig->loop, PATIENCE_MS));
    rig_pass_time(rig, 1000); /* This fails if the loop never goes idle. */
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(rig->log.lines_at[WARREN_LOG_WARNING], 1);
    rig_pass_time(rig, 100);
    run_until_consumers(rig, 1);
    warren__client_close(&client);
}

static void listening_survives_any_refused_descriptor(void **state)
{
    struct rig *rig = *state;
    int descriptors = count_descriptors(0);
    warren_error error;
    warren_amqp_options options = {.listener = {.address = ":0", .threads = 2}, .error = &error};
    for (int spare = 0;; spare++) {
        struct rlimit before = limit_descriptors(spare);
        warren_status status = warren_amqp_listen(rig->broker, &options, NULL);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
        if (status == WARREN_OK) {
            break;
        }
        assert_status(status, WARREN_ERR_SYSTEM);
        assert_contains(error.text, warren__errno_text(EMFILE).text);
        assert_int_equal(count_descriptors(0), descriptors);
    }
}

static void listening_survives_a_refused_thread(void **state)
{
#ifdef __GLIBC__
    struct rig *rig = *state;
    int descriptors = count_descriptors(0);
    warren_error error;
    warren_amqp_options options = {.listener = {.address = ":0", .threads = 2}, .error = &error};
    pthread_attr_t usual;
    pthread_attr_t impossible;
    assert_int_equal(pthread_getattr_default_np(&usual), 0);
    pthread_attr_init(&impossible);
    assert_int_equal(pthread_attr_setstacksize(&impossible, SIZE_MAX - SIZE_MAX / 16), 0);
    assert_int_equal(pthread_setattr_default_np(&impossible), 0);
    warren_status status = warren_amqp_listen(rig->broker, &options, NULL);
    pthread_setattr_default_np(&usual);
    pthread_attr_destroy(&usual);
    pthread_attr_destroy(&impossible);
    assert_status(status, WARREN_ERR_SYSTEM);
    assert_contains(error.text, "thread");
    assert_int_equal(count_descriptors(0), descriptors);
    assert_ok(warren_amqp_listen(rig->broker, &options, NULL));
#else
    (void)state;
    skip();
#endif
}

static void an_idle_listener_has_nothing_to_wake_for(void **state)
{
    struct rig *rig = *state;
    struct net_client client;
    subscribe(rig->listener, &client);
    run_until_consumers(rig, 1);
    rig_settle(rig);
    int timeout_ms = 0;
    warren_loop_waits(rig->loop, NULL, 0, &timeout_ms);
    assert_int_equal(timeout_ms, WARREN_FOREVER);
    warren__client_close(&client);
}

/* Its socket still takes writes, so only the end of its input shows that it has gone. */
static void a_blocked_publisher_that_stops_sending_is_cleaned_up(void **state)
{
    (void)state;
    static const uint8_t body[1000];
    struct rig *rig =
        rig_open((warren_broker_options){.memory_limit_bytes = 65536}, (warren_amqp_options){0});
    struct script script = {0};
    script_handshake(&script, 4096, 0);
    script_declare(&script, 1, "mine", 4);
    for (int i = 0; i < 90; i++) {
        script_publish(&script, 1, "q", (warren_bytes){body, sizeof body}, NO_PROPERTIES);
    }
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_ok(warren_listener_adopt(rig->listener, ends[0]));
    for (size_t at = 0; at < script.size; at += 4096) {
        assert_true(write(ends[1], script.data + at, MIN_OF(script.size - at, 4096)) > 0);
        rig_settle(rig);
    }
    free(script.data);
#ifdef WARREN_PORTABLE
    shutdown(ends[1], SHUT_RDWR); /* Plain poll does not show a half close behind unread bytes. */
#else
    shutdown(ends[1], SHUT_WR);
#endif
    rig_pass_time(rig, 100);
    warren_queue_options mine = {.name = "mine", .passive = true};
    assert_status(warren_queue_declare(rig->host, &mine, NULL), WARREN_ERR_LOCKED);
    rig_pass_time(rig, 6000);
    assert_status(warren_queue_declare(rig->host, &mine, NULL), WARREN_ERR_NOT_FOUND);
    close(ends[1]);
    rig_close(rig);
}

static void two_brokers_share_nothing(void **state)
{
    struct rig *first = *state;
    struct rig *second = rig_open((warren_broker_options){0}, (warren_amqp_options){0});
    struct peer *peer = peer_open(second);
    script_publish(&peer->out, 1, "q", warren_text("m"), NO_PROPERTIES);
    peer_expect_alive(peer, 1);
    assert_int_equal(rig_queue(second, "q").ready, 1);
    assert_int_equal(rig_queue(first, "q").ready, 0);
    rig_close(second);
    peer_expect_alive(peer_open(first), 1);
}

int main(void)
{
#define SOCKET_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, rig_tear_down)
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_dead_peer_raises_no_signal),
        cmocka_unit_test(every_descriptor_closes_on_exec),
        RIG_TEST(threads_block_signals_and_leave_nothing_behind),
        SOCKET_TEST(a_forked_child_changes_nothing),
        SOCKET_TEST(without_descriptors_the_listener_rests_then_recovers),
        RIG_TEST(listening_survives_any_refused_descriptor),
        RIG_TEST(listening_survives_a_refused_thread),
        SOCKET_TEST(an_idle_listener_has_nothing_to_wake_for),
        cmocka_unit_test(a_blocked_publisher_that_stops_sending_is_cleaned_up),
        RIG_TEST(two_brokers_share_nothing),
    };
    return cmocka_run_group_tests_name("the listener in its host", tests, NULL, NULL);
}
