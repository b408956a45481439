/* Measures any AMQP broker on a loopback port, and prints the figures as JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "quiet.h"
#include "trial.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static const char usage[] =
    "usage: %s ROW port=PORT [pid=BROKER] [seconds=1] [count=N] [rate=N] [size=BYTES]\n"
    "       [in_flight=N] [queues=N] [prefetch=N] [unconfirmed=N] [commit_every=N] [quiet=1]\n\n"
    "`pid` adds the broker's CPU time per message. `quiet` adds a line with the worst round trip\n"
    "of a quiet client meanwhile. The rows:\n";

#define SMALL .body_bytes = 16
#define DURABLE(size, window)                                                                      \
    .body_bytes = (size), .persistent = true, .prefetch = 1000, .unconfirmed = (window)
#define HELD SMALL, .holding = true, .in_flight = 1000
#define LAZY .arguments = WARREN_TEXT_INIT("\14x-queue-modeS\0\0\0\4lazy")
#define QUORUM .arguments = WARREN_TEXT_INIT("\14x-queue-typeS\0\0\0\6quorum")
#define EXPIRING .arguments = WARREN_TEXT_INIT("\15x-message-ttlI\0\0\0\377")
#define OWN_DEAD_LETTERS .arguments = WARREN_TEXT_INIT("\26x-dead-letter-exchangeS\0\0\0\0")

static const struct row {
    const char *name;
    const char *description;
    trial *run;
    struct workload workload;
} rows[] = {
    {"small", "16 B, no ack", measure_rate, {SMALL}},
    {"acked", "16 B, each acked", measure_rate, {SMALL, .prefetch = 1000}},
    {"1k", "1 KiB, no ack", measure_rate, {.body_bytes = 1024}},
    {"64k", "64 KiB, no ack", measure_rate, {.body_bytes = 65536}},
    {"fanout", "16 B to 10 queues", measure_rate, {SMALL, .topology = &fanout, .queues = 10}},
    {"topic", "1,000 bindings", measure_rate, {SMALL, .topology = &topic}},
    {"single", "one message in flight", measure_rate, {SMALL, .in_flight = 1}},
    {"relay", "the same with no broker, and no port", measure_bare_relay, {SMALL}},
    {"latency", "at `rate` a second", measure_latency, {SMALL}},
    {"persistent", "1 KiB, 1,000 unconfirmed", measure_rate, {DURABLE(1024, 1000)}},
    {"confirm", "1 KiB, one confirm at a time", measure_rate, {DURABLE(1024, 1)}},
    {"bare", "the same with no broker, and no port", measure_bare_sync, {.body_bytes = 1024}},
    {"quorum", "256 B to a quorum queue", measure_rate, {DURABLE(256, 1000), QUORUM}},
    {"queues", "to 1,000 durable queues", measure_writing, {DURABLE(1024, 1000), .queues = 1000}},

    {"few-headers", "10 bindings", measure_rate, {SMALL, .topology = &few_headers}},
    {"many-headers", "2,000 bindings", measure_rate, {SMALL, .topology = &many_headers}},
    {"long-keys", "of 30 words", measure_rate, {SMALL, .topology = &long_keys}},
    {"hashes", "patterns with four #", measure_rate, {SMALL, .topology = &hashes}},
    {"chain", "of 10 exchanges", measure_rate, {SMALL, .topology = &chain}},
    {"properties", "all, and 50 headers", measure_rate, {SMALL, .topology = &all_properties}},
    {"delay", "by way of a queue's time to live", measure_rate, {SMALL, .topology = &delay}},
    {"rebind", "every 100 messages", measure_rate, {SMALL, .topology = &topic, .churn_every = 100}},
    {"commit", "every message", measure_rate, {SMALL, .commit_every = 1}},
    {"commit-synced", "every message", measure_rate, {DURABLE(1024, 0), .commit_every = 1}},
    {"crowd", "`count` threads", measure_crowd, {SMALL}},
    {"crowd-synced", "`count` threads", measure_crowd, {DURABLE(1024, 1)}},
    {"among-idle", "beside `count` idle consumers", measure_among_idle, {SMALL}},
    {"c-publisher", "needs no port", measure_in_c, {SMALL, .in_c = END_PUBLISHER}},
    {"c-consumer", "needs no port", measure_in_c, {SMALL, .in_c = END_CONSUMER}},

    {"get", "`in_flight` at a time", measure_gets, {SMALL, .unconfirmed = 1000, .in_flight = 1}},
    {"scattered-acks", "for `count` messages", measure_scattered_acks, {HELD}},
    {"requeue", "`count` messages at once", measure_requeue, {HELD}},
    {"dead-letter", "`count` messages at once", measure_rejection, {HELD, OWN_DEAD_LETTERS}},
    {"expiry", "of `count` messages at once", measure_expiry, {HELD, EXPIRING}},
    {"ack-all", "`count` messages at once", measure_ack_of_all, {HELD}},
    {"close", "a channel that holds `count`", measure_closing, {HELD, .persistent = true}},
    {"purge", "a queue of `count`", measure_purge, {DURABLE(16, 20000)}},
    {"delete", "a queue of `count`", measure_deletion, {DURABLE(16, 20000)}},
    {"overflow", "pile up `count`, transient", fill_backlog, {SMALL, .unconfirmed = 20000}},
    {"paged", "drain `count` from a lazy queue", measure_draining, {DURABLE(16, 5000), LAZY}},
    {"fill", "leave `count` in one", fill_backlog, {DURABLE(16, 20000), LAZY, .lasting = true}},
    {"drain", "what fill left", drain_backlog, {DURABLE(16, 20000), LAZY, .lasting = true}},

    {"reply-to", "`in_flight` at a time", measure_replies, {.in_flight = 1}},
    {"queue-churn", "declare, bind, use, delete", measure_queue_churn, {0}},
    {"durable-churn", "the same, durable", measure_queue_churn, {.persistent = true}},
    {"connection-churn", "log in and leave", measure_connection_churn, {0}},
    {"handshake", "when, on the monotonic clock, the port first answers", shake_hands, {0}},
    {"idle", "resident bytes for each of `count` connections", hold_connections, {0}},
};

_Noreturn static void show_usage(const char *program)
{
    (void)fprintf(stderr, usage, program);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        (void)fprintf(stderr, "  %-17s %s\n", rows[i].name, rows[i].description);
    }
    exit(2);
}

/* The number in the argument NAME=NUMBER, which is then struck out; or else `fallback`. */
static double take_number(char **arguments, const char *name, double most, double fallback)
{
    size_t length = strlen(name);
    for (; *arguments; arguments++) {
        if (strncmp(*arguments, name, length) == 0 && (*arguments)[length] == '=') {
            char *end;
            double number = strtod(*arguments + length + 1, &end);
            if (*end || !(number >= 0 && number <= most)) {
                give_up("%s takes a number up to %.0f", name, most);
            }
            *arguments += strlen(*arguments);
            return number;
        }
    }
    return fallback;
}

static struct settings take_settings(char **arguments, struct workload load)
{
    load.body_bytes = (size_t)take_number(arguments, "size", 1 << 27, (double)load.body_bytes);
    load.in_flight = (unsigned)take_number(arguments, "in_flight", 1e9, load.in_flight);
    load.queues = (unsigned)take_number(arguments, "queues", MOST_INDEXES, load.queues);
    load.prefetch = (unsigned)take_number(arguments, "prefetch", UINT16_MAX, load.prefetch);
    load.unconfirmed = (unsigned)take_number(arguments, "unconfirmed", 1e9, load.unconfirmed);
    load.commit_every = (unsigned)take_number(arguments, "commit_every", 1e9, load.commit_every);
    return (struct settings){.workload = load,
                             .port = (int)take_number(arguments, "port", UINT16_MAX, 0),
                             .pid = (pid_t)take_number(arguments, "pid", INT32_MAX, 0),
                             .seconds = take_number(arguments, "seconds", 1e6, 1),
                             .count = (uint64_t)take_number(arguments, "count", 1e12, 1000),
                             .rate = (unsigned)take_number(arguments, "rate", 1e9, 10000)};
}

int main(int argc, char **argv)
{
    const struct row *row = rows;
    while (argc < 2 || strcmp(argv[1], row->name) != 0) {
        if (++row == rows + COUNT_OF(rows)) {
            show_usage(argv[0]);
        }
    }
    struct settings settings = take_settings(argv + 2, row->workload);
    bool with_quiet = take_number(argv + 2, "quiet", 1, 0) > 0;
    for (int i = 2; i < argc; i++) {
        if (*argv[i]) {
            show_usage(argv[0]);
        }
    }
    bool has_no_port =
        row->run == measure_bare_sync || row->run == measure_bare_relay || row->run == measure_in_c;
    if (!settings.port && (with_quiet || !has_no_port)) {
        show_usage(argv[0]);
    }
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    struct quiet *quiet = with_quiet ? quiet_start(settings.port) : NULL;
    row->run(&settings);
    if (quiet) {
        quiet_finish(quiet);
    }
    return EXIT_SUCCESS;
}
