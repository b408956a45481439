/*
 * Runs the actors in three rounds: a short one to warm up, and two long ones. After each, the
 * queues are drained and every confirmed message must have been acknowledged. The last round must
 * need little more than the earlier ones did, both at its peak and at rest afterwards.
 */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <warren/storage.h>

#include "amqp/peer.h"
#include "soak.h"

enum {
    NAPS_PER_SECOND = 1000 / NAP_MS,
    PATIENCE_NAPS = 60 * NAPS_PER_SECOND,
    ROUNDS = 3,
    ACTORS = 12,
    KIB = 1024
};

#ifndef RESIDENT_SLACK_KIB
#define RESIDENT_SLACK_KIB 32768
#endif

enum gauge {
    GAUGE_BOUNDED,
    GAUGE_ALLOCATED,
    GAUGE_BLOCKS,
    GAUGE_RESIDENT,
    GAUGE_DISK,
    GAUGE_DESCRIPTORS,
    GAUGE_THREADS,
    GAUGES
};

/* How far the last round may be above the others, by chance. */
static const struct {
    const char *name;
    size_t peak_slack;
    size_t rest_slack;
} gauges[GAUGES] = {
    {"bounded KiB", 8192, 256}, {"heap KiB", 16384, 2048},
    {"blocks", 20000, 100},     {"resident KiB", RESIDENT_SLACK_KIB, RESIDENT_SLACK_KIB},
    {"disk KiB", 65536, 16384}, {"descriptors", 24, 4},
    {"threads", 0, 0},
};

struct run {
    struct soak soak;
    struct counting_allocator allocator;
    struct temporary_directory directory;
    warren_channel *channel;
    struct actor actors[ACTORS];
    pthread_t threads[ACTORS];
    unsigned long steps_seen[ACTORS];
    unsigned naps_stuck[ACTORS];
    uint64_t most_paged;
    size_t peaks[ROUNDS][GAUGES];
    size_t rests[ROUNDS][GAUGES];
};

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("soak: ", stdout);
    vprintf(format, arguments);
    va_end(arguments);
    puts("");
    fflush(stdout);
    abort();
}

void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = NAP_MS * 1000000L}, NULL);
}

static void log_line(void *context, warren_log_level level, const char *line)
{
    (void)context;
    if (level == WARREN_LOG_ERROR) {
        give_up("the broker logged: %s", line);
    }
}

static void open_broker(struct run *run)
{
    warren_host host = {.allocator = counting_allocator_hooks(&run->allocator),
                        .log = {.write = log_line}};
    warren_storage storage;
    assert_ok(warren_file_storage_open(
        &(warren_file_storage_options){.directory = run->directory.path, .host = host}, &storage));
    warren_broker_options options = {
        .storage = &storage, .memory_limit_bytes = MEMORY_LIMIT_BYTES, .host = host};
    assert_ok(warren_broker_open(&options, &run->soak.broker));
    assert_ok(warren_channel_open(run->soak.broker, NULL, &run->channel));
}

static void close_broker(struct run *run)
{
    warren_broker_close(run->soak.broker);
    assert_int_equal(run->allocator.live_blocks, 0);
}

/* Returns the number of entries, and adds up the room that they take. */
static size_t survey(const char *path, size_t *out_kib)
{
    DIR *directory = opendir(path);
    assert_non_null(directory);
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat status;
        count += entry->d_name[0] != '.';
        if (out_kib && fstatat(dirfd(directory), entry->d_name, &status, 0) == 0) {
            *out_kib += (size_t)status.st_blocks / 2;
        }
    }
    closedir(directory);
    return count;
}

static size_t resident_kib(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "r");
    assert_true(file && fgets(line, sizeof line, file));
    fclose(file);
    char *second;
    (void)strtoul(line, &second, 10);
    return strtoul(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) / KIB;
}

static void read_gauges(struct run *run, size_t readings[GAUGES])
{
    warren_broker_report report;
    assert_ok(warren_broker_inspect(run->channel, &report));
    readings[GAUGE_BOUNDED] = report.memory_bytes / KIB;
    readings[GAUGE_ALLOCATED] = run->allocator.live_bytes / KIB;
    readings[GAUGE_BLOCKS] = run->allocator.live_blocks;
    readings[GAUGE_RESIDENT] = resident_kib();
    readings[GAUGE_DISK] = 0;
    survey(run->directory.path, &readings[GAUGE_DISK]);
    readings[GAUGE_DESCRIPTORS] = survey("/proc/self/fd", NULL);
    readings[GAUGE_THREADS] = survey("/proc/self/task", NULL);
}

struct census {
    uint64_t messages;
    uint64_t paged;
    uint64_t others; /* Consumers, and queues that ought to go. */
    bool print;
};

static bool count_queue(void *context, const warren_queue_report *queue)
{
    struct census *census = context;
    census->messages += queue->ready + queue->unacknowledged + queue->delayed;
    census->paged += queue->paged;
    census->others += queue->consumers + (strncmp(queue->name, "churn", 5) == 0);
    if (census->print) {
        printf("%s: %llu ready, %llu paged, %llu unacknowledged, %u consumers\n", queue->name,
               (unsigned long long)queue->ready, (unsigned long long)queue->paged,
               (unsigned long long)queue->unacknowledged, queue->consumers);
    }
    return true;
}

static struct census take_census(struct run *run, bool print)
{
    struct census census = {.print = print};
    assert_ok(warren_queue_list(run->channel, NULL, count_queue, &census));
    return census;
}

/* Naps, and returns how many actors are still running. */
static size_t watch_actors(struct run *run)
{
    size_t running = 0;
    nap();
    for (size_t i = 0; i < ACTORS; i++) {
        unsigned long steps = run->actors[i].steps;
        running += steps > 0;
        run->naps_stuck[i] = steps && steps == run->steps_seen[i] ? run->naps_stuck[i] + 1 : 0;
        run->steps_seen[i] = steps;
        if (run->naps_stuck[i] > PATIENCE_NAPS) {
            take_census(run, true);
            give_up("a %s %s is stuck", i % 2 ? "remote" : "local", run->actors[i].name);
        }
    }
    return running;
}

static void start_actors(struct run *run, size_t round)
{
    static const struct actor parts[ACTORS / 2] = {
        {.name = "publisher", .session = publisher_session},
        {.name = "worker", .session = worker_session},
        {.name = "worker", .session = worker_session},
        {.name = "worker", .session = worker_session},
        {.name = "auditor", .session = auditor_session},
        {.name = "churner", .session = churner_session},
    };
    run->soak.draining = run->soak.stopping = false;
    for (size_t i = 0; i < ACTORS; i++) {
        run->actors[i] = (struct actor){.soak = &run->soak,
                                        .name = parts[i / 2].name,
                                        .calls = i % 2 ? &remote_calls : &local_calls,
                                        .session = parts[i / 2].session,
                                        .generator = generator_seeded(round * ACTORS + i),
                                        .steps = 1};
        assert_int_equal(pthread_create(&run->threads[i], NULL, actor_run, &run->actors[i]), 0);
    }
}

static void apply_load(struct run *run, size_t naps, size_t peaks[GAUGES])
{
    run->allocator.peak_bytes = 0;
    for (size_t i = 0; i < naps; i++) {
        watch_actors(run);
        if (i % 5 == 0) {
            size_t readings[GAUGES];
            read_gauges(run, readings);
            for (size_t gauge = 0; gauge < GAUGES; gauge++) {
                peaks[gauge] = MAX_OF(peaks[gauge], readings[gauge]);
            }
            uint64_t paged = take_census(run, false).paged;
            run->most_paged = MAX_OF(run->most_paged, paged);
        }
    }
    peaks[GAUGE_ALLOCATED] = run->allocator.peak_bytes / KIB;
}

static void drain(struct run *run)
{
    run->soak.draining = true;
    for (size_t naps = 0;; naps++) {
        size_t running = watch_actors(run);
        struct census census = take_census(run, naps > PATIENCE_NAPS);
        unsigned long owed = accounts_totals(run->soak.accounts).owed;
        if (naps > PATIENCE_NAPS) {
            give_up("%lu confirmed messages are not accounted for", owed);
        }
        if (running == 0 && census.others == 0) {
            break;
        }
        if (running <= ACTORS - 4 && owed == 0 && census.messages == 0) {
            run->soak.stopping = true; /* Publishers and churners have already left. */
        }
    }
    for (size_t i = 0; i < ACTORS; i++) {
        pthread_join(run->threads[i], NULL);
    }
}

/* What a dropped connection had sent, and never had confirmed, may arrive after the draining. */
static bool purge_latecomers(void *channel, const warren_queue_report *queue)
{
    return !queue->ready || warren_queue_purge(channel, queue->name, NULL) == WARREN_OK;
}

static void print_row(const char *title, size_t round, const size_t readings[GAUGES])
{
    printf("round %zu %s", round + 1, title);
    for (size_t gauge = 0; gauge < GAUGES; gauge++) {
        printf("%13zu", readings[gauge]);
    }
    puts("");
    fflush(stdout);
}

/* Returns the name of a gauge that is too far above where it was in every earlier round. */
static const char *find_growth(const struct run *run, size_t round, bool at_rest)
{
    const size_t(*readings)[GAUGES] = at_rest ? run->rests : run->peaks;
    for (size_t gauge = 0; gauge < GAUGES && round == ROUNDS - 1; gauge++) {
        size_t slack = at_rest ? gauges[gauge].rest_slack : gauges[gauge].peak_slack;
        if (readings[2][gauge] > MAX_OF(readings[0][gauge], readings[1][gauge]) + slack) {
            return gauges[gauge].name;
        }
    }
    return NULL;
}

static void run_round(struct run *run, size_t round, size_t naps)
{
    start_actors(run, round);
    apply_load(run, naps, run->peaks[round]);
    print_row("peak", round, run->peaks[round]);
    drain(run);
    size_t rested = 0;
    do { /* Storage tidies up once it has been left alone. */
        nap();
        assert_ok(warren_queue_list(run->channel, NULL, purge_latecomers, run->channel));
        read_gauges(run, run->rests[round]);
    } while (++rested < 15 || (find_growth(run, round, true) && rested < PATIENCE_NAPS));
    print_row("rest", round, run->rests[round]);
    const char *grown = find_growth(run, round, false);
    if (grown || (grown = find_growth(run, round, true))) {
        give_up("'%s' has not levelled off", grown);
    }
}

static void report(struct run *run)
{
    struct totals totals = accounts_totals(run->soak.accounts);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("All %lu confirmed messages were acknowledged, after %lu redeliveries; %lu were dead "
           "letters.\nUp to %llu were paged at once. Of %lu connections, %lu were dropped. It took "
           "%ld s of processor time.\n",
           totals.confirmed, totals.redeliveries, totals.dead_letters,
           (unsigned long long)run->most_paged, run->soak.sessions, run->soak.dropped_sessions,
           (long)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec));
    assert_true(totals.confirmed > 0 && totals.owed == 0);
}

int main(int count, char **arguments)
{
    size_t naps = count == 2 ? strtoul(arguments[1], NULL, 10) * NAPS_PER_SECOND : 0;
    if (naps == 0) {
        fputs("usage: soak SECONDS\n", stderr);
        return 2;
    }
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* Assertions are made outside any test here. */
    static struct run run;
    run.directory = temporary_directory_create();
    run.soak.accounts =
        accounts_open((uint32_t)((naps + PATIENCE_NAPS) * 2 * BATCHES_PER_NAP * BATCH_MAX));
    open_broker(&run);
    add_guest(run.channel);
    declare_topology(run.channel);
    warren_listener *listener;
    warren_amqp_options options = {.listener = {.address = "127.0.0.1:0", .threads = 2},
                                   .handshake_timeout_ms = UINT32_MAX};
    assert_ok(warren_amqp_listen(run.soak.broker, &options, &listener));
    run.soak.port = warren_listener_port(listener);

    printf("%12s", "");
    for (size_t gauge = 0; gauge < GAUGES; gauge++) {
        printf("%13s", gauges[gauge].name);
    }
    puts("");
    for (size_t round = 0; round < ROUNDS; round++) {
        run_round(&run, round, round ? naps * 9 / 20 : naps / 10);
    }
    report(&run);

    uint64_t left = take_census(&run, false).messages;
    close_broker(&run);
    open_broker(&run);
    assert_true(take_census(&run, false).messages <= left);
    close_broker(&run);
    accounts_close(run.soak.accounts);
    temporary_directory_remove(&run.directory);
    return 0;
}
