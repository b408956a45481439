/* Measures any AMQP broker on a loopback port, and prints the figures as JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "bare.h"
#include "load.h"

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

static const char usage[] =
    "usage: %s ROW port=PORT [pid=BROKER] [seconds=1] [count=N] [rate=N] [size=BYTES]\n"
    "       [in_flight=N] [queues=N] [prefetch=N] [unconfirmed=N]\n\n"
    "`pid` adds the broker's CPU time per message. The rows:\n";

struct settings {
    struct workload workload;
    int port;
    pid_t pid;
    double seconds;
    uint64_t count;
    unsigned rate;
};

static double broker_cpu_s(pid_t pid)
{
    clockid_t clock;
    struct timespec time = {0};
    if (pid && (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0)) {
        give_up("cannot read the CPU time of process %d", (int)pid);
    }
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double resident_bytes(pid_t pid)
{
    char text[128];
    (void)snprintf(text, sizeof text, "/proc/%d/statm", (int)pid);
    FILE *file = fopen(text, "r");
    if (!file || !fgets(text, sizeof text, file)) {
        give_up("cannot read the size of process %d", (int)pid);
    }
    (void)fclose(file);
    return strtod(text + strcspn(text, " "), NULL) * (double)sysconf(_SC_PAGESIZE);
}

static void print_timed_run(const struct settings *settings, struct load *load,
                            struct load_plan plan)
{
    double start = now_s();
    double cpu_s = broker_cpu_s(settings->pid);
    uint64_t own_cpu_ns = process_cpu_ns();
    double count = (double)load_run(load, plan);
    printf("{\"rate\": %.0f, \"cpu_s\": %.4g, \"generator_cpu_s\": %.4g}\n",
           count / (now_s() - start), (broker_cpu_s(settings->pid) - cpu_s) / count,
           (double)(process_cpu_ns() - own_cpu_ns) / 1e9 / count);
}

static void measure_rate(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    load_run(load, (struct load_plan){.seconds = settings->seconds / 5}); /* To warm up. */
    print_timed_run(settings, load, (struct load_plan){.seconds = settings->seconds});
    load_close(load);
}

static void measure_writing(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    print_timed_run(settings, load,
                    (struct load_plan){.seconds = settings->seconds, .publish_only = true});
    load_close(load);
}

static int compare_latencies(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static void measure_latency(const struct settings *settings)
{
    size_t count = (size_t)(settings->rate * settings->seconds) + 1;
    double *latencies = must_allocate(count, sizeof *latencies);
    struct load *load = load_open(settings->port, &settings->workload);
    load_run(load, (struct load_plan){.messages = count / 5, .rate = settings->rate});
    load_run(load,
             (struct load_plan){.messages = count, .rate = settings->rate, .latencies = latencies});
    load_close(load);
    qsort(latencies, count, sizeof *latencies, compare_latencies);
    printf("{\"p50\": %.4g, \"p99\": %.4g, \"p99.9\": %.4g}\n", latencies[count / 2],
           latencies[count * 99 / 100], latencies[count * 999 / 1000]);
    free(latencies);
}

static void measure_bare_loop(const struct settings *settings)
{
    printf("{\"rate\": %.0f}\n", bare_sync_rate(settings->workload.body_bytes, settings->seconds));
}

static void fill_backlog(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    print_timed_run(settings, load,
                    (struct load_plan){.messages = settings->count, .publish_only = true});
    load_abandon(load);
}

static void drain_backlog(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    load_resume(load, settings->count);
    double first = now_s();
    load_run(load, (struct load_plan){0});
    printf("{\"at\": %.6f, \"rate\": %.0f}\n", first, (double)settings->count / (now_s() - first));
    load_close(load);
}

static void shake_hands(const struct settings *settings)
{
    struct client client;
    client_open(&client, settings->port);
    printf("{\"at\": %.6f}\n", now_s());
    client_close(&client);
}

/* The sockets stay open until the program ends. */
static void hold_connections(const struct settings *settings)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    shake_hands(settings); /* What the first connection alone costs is left out. */
    double before = resident_bytes(settings->pid);
    for (uint64_t i = 0; i < settings->count; i++) {
        struct client client;
        client_open(&client, settings->port);
        client_detach(&client);
    }
    printf("{\"resident\": %.0f}\n",
           (resident_bytes(settings->pid) - before) / (double)settings->count);
}

#define DURABLE(size, window)                                                                      \
    .body_bytes = (size), .persistent = true, .prefetch = 1000, .unconfirmed = (window)

static const struct row {
    const char *name;
    const char *description;
    void (*run)(const struct settings *settings);
    struct workload workload;
} rows[] = {
    {"small", "16 B, no ack", measure_rate, {.body_bytes = 16}},
    {"acked", "16 B, each acked", measure_rate, {.body_bytes = 16, .prefetch = 1000}},
    {"1k", "1 KiB, no ack", measure_rate, {.body_bytes = 1024}},
    {"64k", "64 KiB, no ack", measure_rate, {.body_bytes = 65536}},
    {"fanout",
     "16 B to 10 queues",
     measure_rate,
     {.body_bytes = 16, .routing = ROUTING_FANOUT, .queues = 10}},
    {"topic", "1,000 bindings", measure_rate, {.body_bytes = 16, .routing = ROUTING_TOPIC}},
    {"single", "one message in flight", measure_rate, {.body_bytes = 16, .in_flight = 1}},
    {"latency", "at `rate` a second", measure_latency, {.body_bytes = 16}},
    {"persistent", "1 KiB, 1,000 unconfirmed", measure_rate, {DURABLE(1024, 1000)}},
    {"confirm", "1 KiB, one confirm at a time", measure_rate, {DURABLE(1024, 1)}},
    {"quorum", "256 B to a quorum queue", measure_rate, {DURABLE(256, 1000), .quorum = true}},
    {"bare", "the same with no broker, and no port", measure_bare_loop, {.body_bytes = 1024}},
    {"queues",
     "1 KiB to 1,000 durable queues, consumed afterwards",
     measure_writing,
     {DURABLE(1024, 1000), .queues = 1000}},
    {"fill", "leave `count` in a lazy queue", fill_backlog, {DURABLE(16, 20000), .lazy = true}},
    {"drain", "consume what fill left", drain_backlog, {DURABLE(16, 20000), .lazy = true}},
    {"handshake", "when, on the monotonic clock, the port first answers", shake_hands, {0}},
    {"idle", "resident bytes for each of `count` connections", hold_connections, {0}},
};

_Noreturn static void show_usage(const char *program)
{
    (void)fprintf(stderr, usage, program);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        (void)fprintf(stderr, "  %-11s %s\n", rows[i].name, rows[i].description);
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
    load.body_bytes =
        (size_t)take_number(arguments, "size", FRAME_MAX - FRAME_OVERHEAD, (double)load.body_bytes);
    load.in_flight = (unsigned)take_number(arguments, "in_flight", 1e9, load.in_flight);
    load.queues = (unsigned)take_number(arguments, "queues", MOST_QUEUES, load.queues);
    load.prefetch = (unsigned)take_number(arguments, "prefetch", UINT16_MAX, load.prefetch);
    load.unconfirmed = (unsigned)take_number(arguments, "unconfirmed", 1e9, load.unconfirmed);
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
    for (int i = 2; i < argc; i++) {
        if (*argv[i]) {
            show_usage(argv[0]);
        }
    }
    if (!settings.port && row->run != measure_bare_loop) {
        show_usage(argv[0]);
    }
    row->run(&settings);
    return EXIT_SUCCESS;
}
