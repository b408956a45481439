#include "traffic.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MOST_THREADS = 256,
    FULL_WINDOW_PAUSE_NS = 20000,
    /* Below this a publisher sleeps between messages. Above it, sleep is too coarse. */
    SPINNING_RATE = 5000,
    DRAIN_SECONDS = 20
};

struct traffic {
    struct workload workload;
    const struct side *side;
    void *context;
    struct receiver *receivers;
    uint64_t start_ns;
    atomic_bool stopping;

    /* At an offered rate, each message's latency, by sequence. */
    uint64_t *latencies_ns;
    size_t latency_capacity;
};

struct worker {
    struct traffic *traffic;
    size_t index;
    pthread_t publisher;
    pthread_t consumer;
    uint64_t sent;
};

static const char usage[] =
    "usage: %s SHAPE [size=BYTES] [threads=N] [rate=PER_SECOND] [seconds=S]\n"
    "SHAPE is direct, pairs, topic, fanout, request, ttl, short-ttl, priority,\n"
    "unprioritised (the same messages in a plain queue) or limit.\n"
    "Only direct and pairs take threads, and a rate needs one of each.";

static struct workload parse_workload(int argc, char **argv)
{
    static const char *const shapes[] = {"direct",        "pairs", "topic",     "fanout",
                                         "request",       "ttl",   "short-ttl", "priority",
                                         "unprioritised", "limit"};
    struct workload workload = {.size = sizeof(struct stamp), .threads = 1, .seconds = 1};
    while (argc < 2 || strcmp(argv[1], shapes[workload.shape]) != 0) {
        if (workload.shape++ == SHAPE_LIMIT) {
            give_up(usage, argv[0]);
        }
    }
    for (int i = 2; i < argc; i++) {
        char *end = strchr(argv[i], '=');
        double value = end ? strtod(end + 1, &end) : 0;
        bool valid = end && !*end && value > 0 && value <= 1e9;
        if (valid && strncmp(argv[i], "size=", 5) == 0 && value >= sizeof(struct stamp)) {
            workload.size = (size_t)value;
        } else if (valid && strncmp(argv[i], "threads=", 8) == 0 && value <= MOST_THREADS) {
            workload.threads = (size_t)value;
        } else if (valid && strncmp(argv[i], "rate=", 5) == 0) {
            workload.rate = (uint64_t)value;
        } else if (valid && strncmp(argv[i], "seconds=", 8) == 0) {
            workload.seconds = value;
        } else {
            give_up(usage, argv[0]);
        }
    }
    if (!workload.threads ||
        (workload.threads > 1 && (workload.shape > SHAPE_PAIRS || workload.rate))) {
        give_up(usage, argv[0]);
    }
    workload.copies = workload.shape == SHAPE_FANOUT ? FANOUT_QUEUES : 1;
    workload.levels = workload.shape == SHAPE_PRIORITY || workload.shape == SHAPE_UNPRIORITISED
                          ? PRIORITY_LEVELS
                          : 1;
    return workload;
}

/* ---- Pacing -------------------------------------------------------------------------------- */

/* Deliveries so far, of the messages of `count` publishers. */
static uint64_t deliveries_from(const struct traffic *traffic, size_t first, size_t count)
{
    const struct workload *workload = &traffic->workload;
    uint64_t total = 0;
    for (size_t i = 0; i < workload->threads * workload->copies; i++) {
        const struct tally *tallies = traffic->receivers[i].tallies + first * workload->levels;
        for (size_t stream = 0; stream < count * workload->levels; stream++) {
            total += atomic_load_explicit(&tallies[stream].count, memory_order_relaxed);
        }
    }
    return total;
}

static uint64_t due_ns(const struct traffic *traffic, uint64_t sequence)
{
    return traffic->start_ns + sequence * NS_PER_SECOND / traffic->workload.rate;
}

static void wait_until_due(const struct traffic *traffic, uint64_t sequence)
{
    uint64_t due = due_ns(traffic, sequence);
    for (uint64_t now = now_ns(); now < due; now = now_ns()) {
        if (traffic->workload.rate < SPINNING_RATE) {
            sleep_ns(due - now);
        }
    }
}

bool sender_wait(struct sender *sender)
{
    struct traffic *traffic = sender->traffic;
    const struct workload *workload = &traffic->workload;
    uint64_t window = MOST_IN_FLIGHT / workload->threads;
    while (!atomic_load_explicit(&traffic->stopping, memory_order_relaxed)) {
        uint64_t limit = deliveries_from(traffic, sender->index, 1) / workload->copies + window;
        if (workload->rate && limit > sender->sent) {
            wait_until_due(traffic, ++sender->allowed);
            return true;
        }
        /* Waiting for a good share of the window keeps this off the receivers' cache lines. */
        if (limit >= sender->sent + window / 4) {
            sender->allowed = limit;
            return true;
        }
        sleep_ns(FULL_WINDOW_PAUSE_NS);
    }
    return false;
}

/* From when the message was due, so that a stalled publisher hides no delay. */
void receiver_time(const struct receiver *receiver, uint64_t sequence)
{
    struct traffic *traffic = receiver->traffic;
    if (sequence < traffic->latency_capacity) {
        traffic->latencies_ns[sequence] = now_ns() - due_ns(traffic, sequence);
    }
}

/* ---- Threads ------------------------------------------------------------------------------- */

static void *run_publisher(void *argument)
{
    struct worker *worker = argument;
    struct traffic *traffic = worker->traffic;
    struct sender sender = {.traffic = traffic,
                            .index = worker->index,
                            .first_stream = worker->index * traffic->workload.levels,
                            .level_mask = traffic->workload.levels - 1};
    traffic->side->publish(traffic->context, &sender);
    worker->sent = sender.sent;
    return NULL;
}

static void *run_consumer(void *argument)
{
    struct worker *worker = argument;
    struct traffic *traffic = worker->traffic;
    traffic->side->consume(traffic->context, worker->index,
                           traffic->receivers + worker->index * traffic->workload.copies);
    return NULL;
}

static void make_receivers(struct traffic *traffic)
{
    const struct workload *workload = &traffic->workload;
    size_t count = workload->threads * workload->copies;
    size_t streams = workload->threads * workload->levels;
    traffic->receivers = must_allocate(count, sizeof(struct receiver));
    for (size_t i = 0; i < count; i++) {
        traffic->receivers[i] =
            (struct receiver){.traffic = traffic,
                              .size = workload->size,
                              .streams = streams,
                              .timed = workload->rate != 0,
                              .tallies = must_allocate(streams, sizeof(struct tally))};
    }
    traffic->latency_capacity = (size_t)((double)workload->rate * workload->seconds * 2);
    traffic->latencies_ns = must_allocate(traffic->latency_capacity, sizeof(uint64_t));
}

static void start_workers(struct traffic *traffic, struct worker *workers)
{
    traffic->start_ns = now_ns();
    for (size_t i = 0; i < traffic->workload.threads; i++) {
        workers[i] = (struct worker){.traffic = traffic, .index = i};
        if (pthread_create(&workers[i].consumer, NULL, run_consumer, &workers[i]) != 0 ||
            pthread_create(&workers[i].publisher, NULL, run_publisher, &workers[i]) != 0) {
            give_up("cannot start a thread");
        }
    }
}

/* Stops the publishers, lets the consumers finish, and checks that every message came once. */
static void finish_workers(struct traffic *traffic, struct worker *workers)
{
    const struct workload *workload = &traffic->workload;
    uint64_t expected = 0;
    uint64_t sum = 0;
    traffic->stopping = true;
    for (size_t i = 0; i < workload->threads; i++) {
        pthread_join(workers[i].publisher, NULL);
        expected += workload->copies * workers[i].sent;
        sum += workload->copies * (workers[i].sent * (workers[i].sent + 1) / 2);
    }
    uint64_t deadline = now_ns() + DRAIN_SECONDS * NS_PER_SECOND;
    while (deliveries_from(traffic, 0, workload->threads) < expected && now_ns() < deadline) {
        sleep_ns(NS_PER_SECOND / 1000);
    }
    traffic->side->interrupt(traffic->context);
    for (size_t i = 0; i < workload->threads; i++) {
        pthread_join(workers[i].consumer, NULL);
    }
    uint64_t received = deliveries_from(traffic, 0, workload->threads);
    for (size_t i = 0; i < workload->threads * workload->copies; i++) {
        for (size_t stream = 0; stream < traffic->receivers[i].streams; stream++) {
            sum -= traffic->receivers[i].tallies[stream].sum;
        }
        free(traffic->receivers[i].tallies);
    }
    if (received != expected || sum != 0) {
        give_up("messages were lost or repeated: %" PRIu64 " of %" PRIu64, received, expected);
    }
}

/* ---- Figures ------------------------------------------------------------------------------- */

struct reading {
    uint64_t deliveries;
    uint64_t time_ns;
    uint64_t cpu_ns;
    uint64_t consumer_cpu_ns;
};

static struct reading read_after(const struct traffic *traffic, const struct worker *workers,
                                 double seconds)
{
    sleep_ns((uint64_t)(seconds * 1e9));
    uint64_t consumer_cpu_ns = 0;
    for (size_t i = 0; i < traffic->workload.threads; i++) {
        consumer_cpu_ns += thread_cpu_ns(workers[i].consumer);
    }
    return (struct reading){deliveries_from(traffic, 0, traffic->workload.threads), now_ns(),
                            process_cpu_ns(), consumer_cpu_ns};
}

static int compare_times(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void print_figures(struct traffic *traffic, struct reading from, struct reading to)
{
    double count = (double)(to.deliveries - from.deliveries);
    if (count == 0) {
        give_up("no message arrived during the run");
    }
    printf("{\"rate\": %.0f, \"cpu_s\": %.4g", count * 1e9 / (double)(to.time_ns - from.time_ns),
           (double)(to.cpu_ns - from.cpu_ns) / count / 1e9);
    printf(", \"consumer_cpu_s\": %.4g",
           (double)(to.consumer_cpu_ns - from.consumer_cpu_ns) / count / 1e9);

    size_t first = (size_t)(from.deliveries / traffic->workload.copies) + 1;
    size_t end = (size_t)(to.deliveries / traffic->workload.copies) + 1;
    if (first < end && end <= traffic->latency_capacity) {
        uint64_t *times = traffic->latencies_ns + first;
        qsort(times, end - first, sizeof *times, compare_times);
        static const double percentiles[] = {50, 99, 99.9};
        for (size_t i = 0; i < sizeof percentiles / sizeof percentiles[0]; i++) {
            size_t rank = (size_t)((double)(end - first) * percentiles[i] / 100);
            printf(", \"p%g\": %.4g", percentiles[i], (double)times[rank] / 1e9);
        }
    }
    puts("}");
}

int traffic_main(int argc, char **argv, const struct side *side)
{
    struct traffic traffic = {.workload = parse_workload(argc, argv), .side = side};
    struct worker workers[MOST_THREADS];
    make_receivers(&traffic);
    traffic.context = side->open(&traffic.workload);
    start_workers(&traffic, workers);

    /* The first stretch is not timed: it warms caches and lets the threads find their cores. */
    struct reading from = read_after(&traffic, workers, traffic.workload.seconds / 5);
    struct reading to = read_after(&traffic, workers, traffic.workload.seconds);

    finish_workers(&traffic, workers);
    side->close(traffic.context);
    print_figures(&traffic, from, to);
    free(traffic.receivers);
    free(traffic.latencies_ns);
    return EXIT_SUCCESS;
}
