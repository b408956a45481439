/* warrend's command line, and its start and stop. */
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <warren/storage.h>

#include "amqp/peer.h"
#include "net/client.h"

struct warrend {
    pid_t pid;
    FILE *output; /* Standard output and standard error together. */
    char line[1024];
};

static struct warrend start(const char *const flags[4])
{
    const char *program = BUILD_DIRECTORY "/warrend";
    const char *all[] = {getenv("EMULATOR"), program, flags[0], flags[1], flags[2], flags[3], NULL};
    const char **words = all[0] ? all : all + 1;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    struct warrend warrend = {.output = fdopen(ends[0], "r")};
    assert_int_equal(
        posix_spawnp(&warrend.pid, words[0], &actions, NULL, (char *const *)words, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    return warrend;
}

static void await_line(struct warrend *warrend, const char *part)
{
    while (fgets(warrend->line, sizeof warrend->line, warrend->output) &&
           !strstr(warrend->line, part)) {
    }
    assert_contains(warrend->line, part);
}

static int exit_status(struct warrend *warrend)
{
    int status = 0;
    assert_int_equal(waitpid(warrend->pid, &status, 0), warrend->pid);
    fclose(warrend->output);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static struct command_case {
    const char *rule;
    const char *flags[4];
    int status;
    const char *words;
} cases[] = {
    {"help lists the flags", {"--help"}, 0, "--memory-limit BYTES"},
    {"version", {"--version"}, 0, "warrend " WARREN_VERSION},
    {"an unknown flag is named", {"--amq", ":0"}, 2, "--amq is not an option"},
    {"a flag needs its value", {"--data-dir", "--ephemeral"}, 2, "--data-dir needs a value"},
    {"a flag comes once", {"--amqp=:0", "--amqp=:0"}, 2, "--amqp is given twice"},
    {"storage is one or the other", {"--ephemeral", "--data-dir=d"}, 2, "cannot go with"},
    {"a size is a size", {"--memory-limit", "-5"}, 2, "not '-5'"},
    {"a size does not wrap", {"--memory-limit", "99999999999999G"}, 2, "takes a size"},
    {"a tiny bound is explained", {"--ephemeral", "--amqp=:0", "--memory-limit=1K"}, 1, "memory"},
    {"a bad address is explained", {"--ephemeral", "--amqp", "a:b"}, 1, "the port in 'a:b'"},
};

static void check_case(void **state)
{
    const struct command_case *row = *state;
    struct warrend warrend = start(row->flags);
    await_line(&warrend, row->words);
    assert_int_equal(exit_status(&warrend), row->status);
}

static const char *await_address(struct warrend *warrend)
{
    await_line(warrend, "amqp 127.0.0.1:");
    warrend->line[strcspn(warrend->line, "\n")] = '\0';
    return warrend->line + strlen("amqp ");
}

/* Frees the script. */
static void connect_and_send(struct net_client *client, const char *address, struct script script)
{
    assert_ok(
        warren__client_open(client, &(struct net_client_options){.address = address}, NEVER, NULL));
    assert_ok(
        warren__client_write(client, &(warren_bytes){script.data, script.size}, 1, NEVER, NULL));
    free(script.data);
}

static void serves_guest_on_the_port_it_prints_until_sigterm(void **state)
{
    (void)state;
    struct warrend warrend =
        start((const char *[]){"--ephemeral", "--amqp=:0", "--memory-limit", "64 MiB"});
    const char *address = await_address(&warrend);

    struct warrend second = start((const char *[]){"--ephemeral", "--amqp", address, NULL});
    await_line(&second, "cannot listen for AMQP");
    assert_int_equal(exit_status(&second), 1);

    struct net_client client;
    struct script script = {0};
    script_handshake(&script, 4096, 0);
    connect_and_send(&client, address, script);
    await_line(&warrend, "user 'guest' opened vhost '/'");
    assert_int_equal(kill(warrend.pid, SIGTERM), 0);
    assert_int_equal(exit_status(&warrend), 0);
    warren__client_close(&client);
}

/* Starts and stops warrend on a directory, and checks that it logs `words` as it starts. */
static void run_on(const char *directory, const char *definitions, const char *words)
{
    char flag[300];
    (void)snprintf(flag, sizeof flag, "--definitions=%s", definitions ? definitions : "");
    struct warrend warrend =
        start((const char *[]){"--amqp=:0", "--data-dir", directory, definitions ? flag : NULL});
    bool logged = false;
    while (fgets(warrend.line, sizeof warrend.line, warrend.output) &&
           strncmp(warrend.line, "amqp ", 5) != 0) {
        logged |= strstr(warrend.line, words) != NULL;
    }
    assert_int_equal(kill(warrend.pid, SIGTERM), 0);
    assert_int_equal(exit_status(&warrend), 0);
    assert_true(logged);
}

static warren_channel *open_directory(const char *directory, warren_broker **out_broker)
{
    warren_storage storage;
    warren_channel *channel;
    assert_ok(
        warren_file_storage_open(&(warren_file_storage_options){.directory = directory}, &storage));
    assert_ok(warren_broker_open(&(warren_broker_options){.storage = &storage}, out_broker));
    assert_ok(warren_channel_open(*out_broker, NULL, &channel));
    return channel;
}

static void a_deleted_guest_stays_deleted(void **state)
{
    (void)state;
    struct temporary_directory data = temporary_directory_create();
    warren_broker *broker;
    open_directory(data.path, &broker);
    warren_broker_close(broker);
    run_on(data.path, NULL, "warrend created user 'guest'");
    assert_ok(warren_user_delete(open_directory(data.path, &broker), "guest"));
    warren_broker_close(broker);
    run_on(data.path, NULL, "nobody can log in");
    temporary_directory_remove(&data);
}

static void definitions_are_applied_only_when_they_have_changed(void **state)
{
    (void)state;
    struct temporary_directory data = temporary_directory_create();
    struct temporary_directory settings = temporary_directory_create();
    char path[sizeof settings.path + 8];
    (void)snprintf(path, sizeof path, "%s/d.json", settings.path);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs("{\"users\":[{\"name\":\"u\",\"password\":\"first\"}],\"vhosts\":[{\"name\":\"v\","
          "\"metadata\":{\"protected_from_deletion\":true}}]}",
          file);
    fflush(file);
    run_on(data.path, path, "--definitions created user 'u'");

    warren_broker *broker;
    assert_ok(warren_user_set(open_directory(data.path, &broker),
                              &(warren_user){.name = "u", .password = "rotated"}));
    warren_broker_close(broker);
    run_on(data.path, path, "unchanged");
    assert_status(warren_vhost_delete(open_directory(data.path, &broker), "v"), WARREN_ERR_IN_USE);
    assert_ok(warren_user_authenticate(broker, "u", warren_text("rotated"), true, NULL));
    warren_broker_close(broker);

    fputs("\n", file);
    fclose(file);
    run_on(data.path, path, "--definitions changed user 'u'");
    temporary_directory_remove(&settings);
    temporary_directory_remove(&data);
}

static long status_mib(pid_t pid, const char *field)
{
    char line[256];
    (void)snprintf(line, sizeof line, "/proc/%d/status", (int)pid);
    FILE *file = fopen(line, "r");
    assert_non_null(file);
    while (fgets(line, sizeof line, file) && !strstr(line, field)) {
    }
    fclose(file);
    return strtol(line + strlen(field), NULL, 10) / 1024;
}

/* It rounds sizes up, where musl's and the sanitizers' do not. */
static bool allocator_is_glibcs(void)
{
    void *byte = malloc(1);
    bool rounded = malloc_usable_size(byte) > 1;
    free(byte);
    return rounded;
}

static void gives_back_the_memory_of_a_backlog(void **state)
{
    (void)state;
    if (getenv("EMULATOR") || !allocator_is_glibcs()) {
        skip();
    }
    static const char body[16 * 1024];
    struct warrend warrend = start((const char *[]){"--ephemeral", "--amqp=:0", NULL, NULL});
    struct script script = {0};
    script_handshake(&script, 4096, 0);
    script_declare(&script, 1, "backlog", 0);
    script_declare(&script, 1, "pin", 0);
    for (unsigned i = 1; i <= 4096; i++) {
        /* What stays keeps the heap from shrinking by itself. */
        script_publish(&script, 1, i % 512 ? "backlog" : "pin", (warren_bytes){body, sizeof body},
                       NO_PROPERTIES);
    }
    script_method(&script, 1, AMQP_QUEUE_PURGE,
                  AMQP_FIELDS(amqp_u16(0), amqp_short(warren_text("backlog")), amqp_u8(0)));
    struct net_client client;
    connect_and_send(&client, await_address(&warrend), script);
    bool given_back = false;
    for (int waited_ms = 0; !given_back && waited_ms < PATIENCE_MS; waited_ms += 10) {
        usleep(10000);
        given_back =
            status_mib(warrend.pid, "VmHWM:") > 60 && status_mib(warrend.pid, "VmRSS:") < 20;
    }
    assert_int_equal(kill(warrend.pid, SIGTERM), 0);
    assert_int_equal(exit_status(&warrend), 0);
    warren__client_close(&client);
    assert_true(given_back);
}

int main(void)
{
    struct CMUnitTest tests[4 + COUNT_OF(cases)] = {
        cmocka_unit_test(a_deleted_guest_stays_deleted),
        cmocka_unit_test(definitions_are_applied_only_when_they_have_changed),
        cmocka_unit_test(serves_guest_on_the_port_it_prints_until_sigterm),
        cmocka_unit_test(gives_back_the_memory_of_a_backlog)};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tests[4 + i] = (struct CMUnitTest){
            .name = cases[i].rule, .test_func = check_case, .initial_state = &cases[i]};
    }
    return cmocka_run_group_tests_name("warrend", tests, NULL, NULL);
}
