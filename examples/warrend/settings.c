#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "warrend.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The flags that take a value. */
static const struct flag {
    const char *name;
    const char *value;
    size_t offset;
    const char *help;
} flags[] = {
    {"--amqp", "HOST:PORT", offsetof(struct settings, amqp),
     "where to serve AMQP (127.0.0.1:5672); also unix:PATH"},
    {"--http", "HOST:PORT", offsetof(struct settings, http),
     "where to serve the management API and console"},
    {"--http-names", "NAME,...", offsetof(struct settings, http_names),
     "host names that the management API answers to"},
    {"--definitions", "FILE", offsetof(struct settings, definitions),
     "import users, queues and the like, if it has changed"},
    {"--data-dir", "DIR", offsetof(struct settings, data_directory),
     "where durable data goes (./warren-data)"},
    {"--memory-limit", "BYTES", offsetof(struct settings, memory_limit),
     "the bound on memory for messages (256MiB)"},
    {"--threads", "COUNT", offsetof(struct settings, threads),
     "threads for AMQP (one for every four processors)"},
    {"--busy-poll", "MICROSECONDS", offsetof(struct settings, busy_poll),
     "look for work this long before sleeping, to cut latency"},
    {"--log-level", "LEVEL", offsetof(struct settings, log_level),
     "debug, info, warning or error (info)"},
    {"--etcd", "HOST:PORT,...", offsetof(struct settings, etcd),
     "keep durable data in etcd, and serve while active"},
    {"--cluster", "NAME", offsetof(struct settings, cluster), "the brokers that share that data"},
    {"--node", "NAME", offsetof(struct settings, node), "this broker's name among them"},
    {"--etcd-user", "NAME", offsetof(struct settings, etcd_user),
     "log in to etcd, with $WARREN_ETCD_PASSWORD"},
    {"--etcd-password-file", "FILE", offsetof(struct settings, etcd_password_file),
     "or with the password in this file"},
    {"--etcd-snapshot-count", "N", offsetof(struct settings, etcd_snapshot_count),
     "etcd's own setting; a lower one is faster (100000)"},
};

static void print_option(const char *name, const char *value, const char *help)
{
    printf("  %s %-*s %s\n", name, 25 - (int)strlen(name), value, help);
}

static _Noreturn void print_help(void)
{
    puts("Usage: warrend [OPTION]...\n"
         "Runs a message broker for RabbitMQ's clients, until SIGTERM or SIGINT.\n");
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        print_option(flags[i].name, flags[i].value, flags[i].help);
    }
    print_option("--ephemeral", "", "store nothing, but accept durable declarations");
    print_option("--help", "", "print this");
    print_option("--version", "", "print the version");
    puts("\nPort 0 picks a free port, which is printed. A broker with no users gets\n"
         "guest/guest, who can log in only from this machine.");
    exit(EXIT_SUCCESS);
}

static _Noreturn void refuse(const char *flag, const char *problem, const char *value)
{
    fprintf(stderr, "warrend: %s %s%s%s%s\nTry 'warrend --help'.\n", flag, problem,
            value ? ", not '" : "", value ? value : "", value ? "'" : "");
    exit(2);
}

/* The number at the start of `text`, or 0 if there is none or it is too large. */
static unsigned long long read_number(const char *text, char **out_rest)
{
    errno = 0;
    unsigned long long number = strtoull(text, out_rest, 10);
    return isdigit((unsigned char)*text) && errno == 0 ? number : 0;
}

static size_t read_memory_limit(const char *text)
{
    static const struct {
        const char *name;
        size_t bytes;
    } units[] = {{"", 1},        {"B", 1},         {"K", 1 << 10},    {"M", 1 << 20},
                 {"G", 1 << 30}, {"KiB", 1 << 10}, {"MiB", 1 << 20},  {"GiB", 1 << 30},
                 {"kB", 1000},   {"MB", 1000000},  {"GB", 1000000000}};
    char *unit = NULL;
    unsigned long long count = read_number(text, &unit);
    unit += *unit == ' ';
    for (size_t i = 0; i < COUNT_OF(units) && count > 0; i++) {
        if (strcasecmp(unit, units[i].name) == 0 && count <= SIZE_MAX / units[i].bytes) {
            return (size_t)count * units[i].bytes;
        }
    }
    refuse("--memory-limit", "takes a size such as 1048576, 64MiB or 2GB", text);
}

static unsigned read_thread_count(const char *text)
{
    char *rest = NULL;
    unsigned long long count = read_number(text, &rest);
    if (count < 1 || count > 256 || *rest) {
        refuse("--threads", "takes a number from 1 to 256", text);
    }
    return (unsigned)count;
}

static uint32_t read_positive(const char *flag, const char *text)
{
    char *rest = NULL;
    unsigned long long count = read_number(text, &rest);
    if (count < 1 || count > UINT32_MAX || *rest) {
        refuse(flag, "takes a positive number", text);
    }
    return (uint32_t)count;
}

static warren_log_level read_log_level(const char *text)
{
    static const char *const levels[] = {"debug", "info", "warning", "error"};
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (strcasecmp(text, levels[i]) == 0) {
            return (warren_log_level)i;
        }
    }
    refuse("--log-level", "takes debug, info, warning or error", text);
}

/* Takes "--flag value" or "--flag=value", and returns how many words that was. */
static int read_flag(struct settings *settings, char **words)
{
    size_t size = strcspn(words[0], "=");
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        if (strlen(flag->name) != size || strncmp(words[0], flag->name, size) != 0) {
            continue;
        }
        const char **setting = (const char **)(void *)((char *)settings + flag->offset);
        const char *value = words[0][size] ? words[0] + size + 1 : words[1];
        if (!value || !*value || (value == words[1] && strncmp(value, "--", 2) == 0)) {
            refuse(flag->name, "needs a value", NULL);
        }
        if (*setting) {
            refuse(flag->name, "is given twice", NULL);
        }
        *setting = value;
        return value == words[1] ? 2 : 1;
    }
    refuse(words[0], "is not an option", NULL);
}

static void check_cluster_flags(const struct settings *settings)
{
    if (settings->etcd && (settings->data_directory || settings->ephemeral)) {
        refuse("--etcd", "cannot go with --data-dir or --ephemeral", NULL);
    }
    if (!settings->etcd != !settings->cluster || !settings->etcd != !settings->node) {
        refuse("--etcd,", "--cluster and --node go together", NULL);
    }
    if (settings->etcd_user && !settings->etcd) {
        refuse("--etcd-user", "needs --etcd", NULL);
    }
    if (settings->etcd_password_file && !settings->etcd_user) {
        refuse("--etcd-password-file", "needs --etcd-user", NULL);
    }
}

struct settings settings_read(int argc, char **argv)
{
    struct settings settings = {0};
    for (int i = 1; i < argc;) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            print_help();
        } else if (strcmp(argv[i], "--version") == 0) {
            printf("warrend %s\n", warren_version());
            exit(EXIT_SUCCESS);
        } else if (strcmp(argv[i], "--ephemeral") == 0) {
            settings.ephemeral = true;
            i++;
        } else {
            i += read_flag(&settings, argv + i);
        }
    }
    if (settings.ephemeral && settings.data_directory) {
        refuse("--ephemeral", "cannot go with --data-dir", NULL);
    }
    check_cluster_flags(&settings);
    if (settings.memory_limit) {
        settings.memory_limit_bytes = read_memory_limit(settings.memory_limit);
    }
    if (settings.threads) {
        settings.thread_count = read_thread_count(settings.threads);
    }
    if (settings.busy_poll) {
        settings.busy_poll_us = read_positive("--busy-poll", settings.busy_poll);
    }
    settings.least_level = read_log_level(settings.log_level ? settings.log_level : "info");
    if (settings.etcd_snapshot_count) {
        settings.snapshot_count =
            read_positive("--etcd-snapshot-count", settings.etcd_snapshot_count);
    }
    return settings;
}
