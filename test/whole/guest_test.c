/* A broker with files, timers, AMQP, HTTP and a link, all at once, as a guest in its process. */
#include <dirent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <warren/http.h>
#include <warren/link.h>
#include <warren/storage.h>

#include "amqp/peer.h"

enum {
    DESCRIPTORS_SEEN = 256,
    THREADS_SEEN = 64,
    STANDARD_SIGNALS = 32,
    PEERS = 4
};

static struct {
    struct temporary_directory directory;
    struct counting_allocator allocator;
    warren_broker *broker;
    warren_channel *channel;
    uint16_t amqp_port;
    uint16_t http_port;
    pthread_t main_thread;
    atomic_uint foreign_allocations;
    atomic_uint with_signals_open;
    long old_threads[THREADS_SEEN];
} host;

static void nap(long ms)
{
    nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

#define assert_soon(condition)                                                                     \
    for (int naps = 0; !(condition); nap(1)) {                                                     \
        assert_true(++naps < PATIENCE_MS);                                                         \
    }

static void *watched_allocate(void *context, size_t size)
{
    if (!pthread_equal(pthread_self(), host.main_thread)) {
        sigset_t mask;
        pthread_sigmask(SIG_SETMASK, NULL, &mask);
        host.foreign_allocations++;
        host.with_signals_open += !sigismember(&mask, SIGTERM) || !sigismember(&mask, SIGCHLD);
    }
    return counting_allocator_hooks(context).allocate(context, size);
}

static uint64_t count_ready(const char *queue)
{
    warren_queue_info info = {0};
    warren_queue_options options = {.name = queue, .passive = true};
    (void)warren_queue_declare(host.channel, &options, &info);
    return info.ready;
}

/* Connects to one of the broker's listeners, and sends these bytes. */
static int dial(uint16_t port, warren_bytes bytes)
{
    int peer = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    assert_true(peer >= 0 && connect(peer, (struct sockaddr *)&address, sizeof address) == 0);
    assert_int_equal(write(peer, bytes.data, bytes.size), bytes.size);
    return peer;
}

static void await_bytes(int peer)
{
    assert_int_equal(poll(&(struct pollfd){peer, POLLIN, 0}, 1, PATIENCE_MS), 1);
}

/* Has every kind of thread do some work: a delayed message crosses a link and is stored. */
static void open_whole(void)
{
    warren_host hooks = {.allocator = counting_allocator_hooks(&host.allocator)};
    hooks.allocator.allocate = watched_allocate;
    warren_storage storage;
    assert_ok(warren_file_storage_open(
        &(warren_file_storage_options){.directory = host.directory.path, .host = hooks}, &storage));
    assert_ok(warren_broker_open(&(warren_broker_options){.storage = &storage, .host = hooks},
                                 &host.broker));
    assert_ok(warren_channel_open(host.broker, NULL, &host.channel));
    add_guest(host.channel);
    assert_ok(warren_user_set(host.channel, &(warren_user){.name = "guest", .tags = "monitoring"}));

    warren_listener *listener;
    assert_ok(warren_amqp_listen(
        host.broker, &(warren_amqp_options){.listener.address = ":0", .heartbeat_s = WARREN_ZERO},
        &listener));
    host.amqp_port = warren_listener_port(listener);
    assert_ok(warren_http_listen(host.broker, &(warren_http_options){.listener.address = ":0"},
                                 &listener));
    host.http_port = warren_listener_port(listener);
    int peer = dial(host.http_port, warren_text("GET /api/overview HTTP/1.1\r\nHost: localhost\r\n"
                                                "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n"));
    await_bytes(peer);
    close(peer);

    char uri[64];
    warren_links *links;
    snprintf(uri, sizeof uri, "amqp://127.0.0.1:%u?heartbeat=0", host.amqp_port);
    assert_ok(warren_queue_declare(host.channel,
                                   &(warren_queue_options){.name = "from", .durable = true}, NULL));
    assert_ok(
        warren_link_set(host.channel, &(warren_link){.name = "l",
                                                     .source.queue = "from",
                                                     .destination = {.uri = uri, .queue = "to"}}));
    assert_ok(warren_links_open(host.broker, NULL, &links));
    uint64_t before = count_ready("to");
    warren_message message = {.routing_key = "from",
                              .delay_ms = 1,
                              .properties = &(warren_properties){.delivery_mode = 2}};
    assert_ok(warren_publish(host.channel, &message));
    assert_soon(count_ready("to") > before);
}

static void close_whole(void)
{
    warren_broker_close(host.broker);
    assert_int_equal(host.allocator.live_blocks, 0);
}

static size_t list_threads(long out_ids[THREADS_SEEN])
{
    size_t count = 0;
    DIR *directory = opendir("/proc/self/task");
    assert_non_null(directory);
    for (struct dirent *entry; (entry = readdir(directory)) && count < THREADS_SEEN;) {
        out_ids[count] = strtol(entry->d_name, NULL, 10);
        count += out_ids[count] > 0;
    }
    closedir(directory);
    return count;
}

/* How often the threads that began during this test have slept; 0 if there are none. */
static unsigned long count_new_threads_sleeps(void)
{
    long ids[THREADS_SEEN];
    unsigned long sleeps = 0;
    for (size_t i = list_threads(ids); i-- > 0;) {
        bool is_new = true;
        for (size_t old = 0; old < THREADS_SEEN; old++) {
            is_new &= host.old_threads[old] != ids[i];
        }
        char line[256];
        snprintf(line, sizeof line, "/proc/self/task/%ld/status", ids[i]);
        FILE *file = is_new ? fopen(line, "r") : NULL;
        while (file && fgets(line, sizeof line, file)) {
            sleeps +=
                strstr(line, "ctxt_switches:") ? 1 + strtoul(strchr(line, ':') + 1, NULL, 10) : 0;
        }
        assert_true(!file || fclose(file) == 0);
    }
    return sleeps;
}

/* Those that are open, and lack these flags. */
static int count_descriptors(int flags)
{
    int count = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEEN; descriptor++) {
        int found = fcntl(descriptor, F_GETFD);
        count += found >= 0 && !(found & flags);
    }
    return count;
}

static void *do_nothing(void *context)
{
    return context;
}

static int start(void **state)
{
    pthread_t thread; /* A sanitizer may start a thread of its own along with the first. */
    assert_int_equal(pthread_create(&thread, NULL, do_nothing, state), 0);
    pthread_join(thread, NULL);
    list_threads(host.old_threads);
    host.main_thread = pthread_self();
    host.directory = temporary_directory_create();
    return 0;
}

static int finish(void **state)
{
    (void)state;
    temporary_directory_remove(&host.directory);
    return 0;
}

static void no_thread_takes_signals_and_no_handler_changes(void **state)
{
    (void)state;
    struct sigaction before[STANDARD_SIGNALS];
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        assert_int_equal(sigaction(number, NULL, &before[number]), 0);
    }
    open_whole();
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        struct sigaction now;
        assert_int_equal(sigaction(number, NULL, &now), 0);
        assert_true(now.sa_handler == before[number].sa_handler);
    }
    close_whole();
    assert_true(host.foreign_allocations > 0);
    assert_int_equal(host.with_signals_open, 0);
}

static void descriptors_close_on_exec_and_all_returns_to_the_baseline(void **state)
{
    (void)state;
    int open = count_descriptors(0);
    int inherited = count_descriptors(FD_CLOEXEC);
    for (int round = 0; round < 3; round++) {
        open_whole();
        assert_true(count_descriptors(0) > open && count_new_threads_sleeps() > 0);
        assert_int_equal(count_descriptors(FD_CLOEXEC), inherited);
        close_whole();
        assert_int_equal(count_descriptors(0), open);
        assert_soon(count_new_threads_sleeps() == 0);
    }
}

static void no_thread_wakes_while_nothing_is_due(void **state)
{
    (void)state;
    open_whole();
    for (unsigned long seen = 0, quiet_ms = 0, waited_ms = 0; quiet_ms < 1100; waited_ms += 100) {
        assert_true(waited_ms < PATIENCE_MS);
        nap(100);
        unsigned long sleeps = count_new_threads_sleeps();
        quiet_ms = sleeps == seen ? quiet_ms + 100 : 0;
        seen = sleeps;
    }
    close_whole();
}

static void a_forked_childs_exit_leaves_the_files_and_sockets_working(void **state)
{
    (void)state;
    open_whole();
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO); /* A leak checker would miss the other threads. */
        exit(0);
    }
    assert_int_equal(waitpid(child, NULL, 0), child);
    warren_message message = {.routing_key = "from",
                              .properties = &(warren_properties){.delivery_mode = 2}};
    assert_ok(warren_publish(host.channel, &message));
    assert_soon(count_ready("to") == 2);
    close_whole();
    open_whole();
    assert_soon(count_ready("to") >= 3);
    close_whole();
}

static void closing_waits_for_no_backlog_and_no_stalled_peer(void **state)
{
    (void)state;
    static const uint8_t body[100000];
    open_whole();
    assert_ok(warren_queue_declare(host.channel, &(warren_queue_options){.name = "q"}, NULL));
    for (int i = 0; i < 300; i++) {
        assert_ok(warren_publish(
            host.channel, &(warren_message){.routing_key = "q", .body = {body, sizeof body}}));
    }
    struct script deaf = {0};
    script_handshake(&deaf, 131072, 0);
    script_consume(&deaf, 1, "q", false);
    int peers[PEERS] = {dial(host.amqp_port, (warren_bytes){deaf.data, deaf.size}),
                        dial(host.amqp_port, (warren_bytes){deaf.data, 20}),
                        dial(host.http_port, warren_text("GET /api/que")),
                        socket(AF_INET, SOCK_STREAM, 0)};
    free(deaf.data);
    assert_soon(count_ready("q") < 300);

    /* The last is a broker that never greets the link that calls it. */
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    assert_true(peers[3] >= 0 && bind(peers[3], (struct sockaddr *)&address, size) == 0 &&
                listen(peers[3], 1) == 0 &&
                getsockname(peers[3], (struct sockaddr *)&address, &size) == 0);
    char uri[80];
    snprintf(uri, sizeof uri, "amqp://127.0.0.1:%u?connection_timeout=600000",
             ntohs(address.sin_port));
    assert_ok(
        warren_link_set(host.channel, &(warren_link){.name = "unanswered",
                                                     .source.queue = "q",
                                                     .destination = {.uri = uri, .queue = "q"}}));
    await_bytes(peers[3]);

    alarm(PATIENCE_MS / 1000);
    close_whole();
    alarm(0);
    for (size_t i = 0; i < PEERS; i++) {
        close(peers[i]);
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(no_thread_takes_signals_and_no_handler_changes),
        TEST(descriptors_close_on_exec_and_all_returns_to_the_baseline),
        TEST(no_thread_wakes_while_nothing_is_due),
        TEST(a_forked_childs_exit_leaves_the_files_and_sockets_working),
        TEST(closing_waits_for_no_backlog_and_no_stalled_peer),
    };
    return cmocka_run_group_tests_name("a whole broker as a guest", tests, NULL, NULL);
}
