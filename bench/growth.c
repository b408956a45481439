/*
 * What one operation costs among COUNT objects, on one thread. A case fills a fresh broker, uses
 * it and empties it, and reports seconds per operation for each phase. Objects are used in a
 * scattered order, so that the larger count cannot hide in the processor's caches.
 *
 * Both counts are timed after a first round, in memory that the allocator has kept. Otherwise only
 * the large one would pay for fresh pages, which cost the same per object at any count.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <warren/warren.h>

#include "support/measure.h"
#include "support/name.h"

enum {
    MOST_PHASES = 4,
    BODY_SIZE = 16,
    LONGEST_DELAY_MS = 3600000,
    /* A small case is repeated for this long, so that its time can be measured. */
    LEAST_RUN_NS = 200000000
};

struct trial {
    size_t count;
    size_t *scattered; /* Each number below `count`, once. */
    void **handles;
    uint64_t skipped_ns; /* Added to the broker's clock. */
    warren_broker *broker;
    warren_channel *channel;

    size_t phase;
    uint64_t phase_start_ns;
    const char *phase_names[MOST_PHASES];
    uint64_t phase_ns[MOST_PHASES];
    double resident; /* Bytes per object. */
};

static void start_phase(struct trial *trial)
{
    trial->phase_start_ns = now_ns();
}

static void end_phase(struct trial *trial, const char *name)
{
    trial->phase_names[trial->phase] = name;
    trial->phase_ns[trial->phase++] += now_ns() - trial->phase_start_ns;
    start_phase(trial);
}

static double resident_bytes(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(line, sizeof line, file)) {
        give_up("cannot read /proc/self/statm");
    }
    fclose(file);
    return strtod(line + strcspn(line, " "), NULL) * (double)sysconf(_SC_PAGESIZE);
}

static void note_resident(struct trial *trial, double before, double payload)
{
    trial->resident = (resident_bytes() - before) / (double)trial->count - payload;
    start_phase(trial);
}

static void publish(warren_channel *channel, warren_message message, size_t number)
{
    uint64_t body[BODY_SIZE / sizeof(uint64_t)] = {number};
    message.body = (warren_bytes){body, sizeof body};
    MUST(warren_publish(channel, &message));
}

static size_t number_in(const warren_delivery *delivery)
{
    uint64_t number;
    memcpy(&number, warren_delivery_body(delivery).data, sizeof number);
    return (size_t)number;
}

static void ack_expecting(warren_delivery *delivery, size_t number)
{
    if (number_in(delivery) != number) {
        give_up("message %zu came in place of %zu", number_in(delivery), number);
    }
    MUST(warren_delivery_ack(delivery));
}

static warren_delivery *next(warren_consumer *consumer)
{
    warren_delivery *delivery;
    MUST(warren_consumer_next(consumer, 0, &delivery));
    return delivery;
}

static warren_consumer *open_consumer(struct trial *trial)
{
    warren_consumer *consumer;
    MUST(warren_consumer_open(trial->channel, &(warren_consumer_options){.queue = "work"},
                              &consumer));
    return consumer;
}

static void fill(struct trial *trial)
{
    for (size_t i = 0; i < trial->count; i++) {
        publish(trial->channel, (warren_message){.routing_key = "work"}, i);
    }
}

/* ---- The cases ----------------------------------------------------------------------------- */

static void brokers(struct trial *trial)
{
    for (size_t i = 0; i < trial->count; i++) {
        warren_broker *broker;
        MUST(warren_broker_open(NULL, &broker));
        warren_broker_close(broker);
    }
    end_phase(trial, "open");
}

static void queues(struct trial *trial)
{
    double before = resident_bytes();
    start_phase(trial);
    for (size_t i = 0; i < trial->count; i++) {
        struct name name = numbered("queue.", i, "");
        MUST(
            warren_queue_declare(trial->channel, &(warren_queue_options){.name = name.text}, NULL));
    }
    end_phase(trial, "declare");
    note_resident(trial, before, 0);
    for (size_t i = 0; i < trial->count; i++) {
        struct name name = numbered("queue.", trial->scattered[i], "");
        warren_delivery *delivery;
        publish(trial->channel, (warren_message){.routing_key = name.text}, i);
        MUST(warren_queue_get(trial->channel, name.text, false, &delivery, NULL));
        ack_expecting(delivery, i);
    }
    end_phase(trial, "use");
    for (size_t i = 0; i < trial->count; i++) {
        struct name name = numbered("queue.", trial->scattered[i], "");
        MUST(warren_queue_delete(trial->channel, name.text, 0, NULL));
    }
    end_phase(trial, "delete");
}

/* Binds patterns that end in one of `endings`, and publishes keys that end in `key_ending`. */
static void route(struct trial *trial, const char *exchange, const char *const endings[2],
                  const char *key_ending)
{
    warren_consumer *consumer = open_consumer(trial);
    for (size_t i = 0; i < trial->count; i++) {
        struct name key = numbered("sensor.", i, endings[i % 2]);
        warren_binding binding = {.exchange = exchange, .key = key.text, .destination = "work"};
        MUST(warren_queue_bind(trial->channel, &binding));
    }
    end_phase(trial, "bind");
    for (size_t i = 0; i < trial->count; i++) {
        struct name key = numbered("sensor.", trial->scattered[i], key_ending);
        publish(trial->channel, (warren_message){.exchange = exchange, .routing_key = key.text}, i);
        ack_expecting(next(consumer), i);
    }
    end_phase(trial, "match");
    for (size_t i = 0; i < trial->count; i++) {
        struct name key =
            numbered("sensor.", trial->scattered[i], endings[trial->scattered[i] % 2]);
        warren_binding binding = {.exchange = exchange, .key = key.text, .destination = "work"};
        MUST(warren_queue_unbind(trial->channel, &binding));
    }
    end_phase(trial, "unbind");
}

static void bindings(struct trial *trial)
{
    route(trial, "amq.direct", (const char *[]){"", ""}, "");
}

static void topics(struct trial *trial)
{
    route(trial, "amq.topic", (const char *[]){".*", ".#"}, ".hot");
}

static void ack_and_count(void *context, warren_delivery *delivery)
{
    ++*(size_t *)context;
    MUST(warren_delivery_ack(delivery));
}

static void consumers(struct trial *trial)
{
    size_t delivered = 0;
    warren_consumer_options options = {
        .queue = "work", .push = true, .on_delivery = ack_and_count, .context = &delivered};
    for (size_t i = 0; i < trial->count; i++) {
        warren_consumer *consumer;
        MUST(warren_consumer_open(trial->channel, &options, &consumer));
        trial->handles[i] = consumer;
    }
    end_phase(trial, "open");
    for (size_t i = 0; i < trial->count; i++) {
        publish(trial->channel, (warren_message){.routing_key = "work"}, i);
        while (delivered <= i) {
            bool worked;
            MUST(warren_channel_dispatch(trial->channel, 0, &worked));
            if (!worked) {
                give_up("message %zu reached none of the consumers", i);
            }
        }
    }
    end_phase(trial, "deliver");
    for (size_t i = 0; i < trial->count; i++) {
        warren_consumer_close(trial->handles[trial->scattered[i]]);
    }
    end_phase(trial, "close");
}

/* A channel that is opened without a connection has one of its own. */
static void connections(struct trial *trial)
{
    warren_consumer *consumer = open_consumer(trial);
    for (size_t i = 0; i < trial->count; i++) {
        warren_channel *channel;
        MUST(warren_channel_open(trial->broker, NULL, &channel));
        trial->handles[i] = channel;
    }
    end_phase(trial, "open");
    for (size_t i = 0; i < trial->count; i++) {
        publish(trial->handles[trial->scattered[i]], (warren_message){.routing_key = "work"}, i);
        ack_expecting(next(consumer), i);
    }
    end_phase(trial, "publish");
    for (size_t i = 0; i < trial->count; i++) {
        warren_channel_close(trial->handles[trial->scattered[i]]);
    }
    end_phase(trial, "close");
}

static void backlog(struct trial *trial)
{
    double before = resident_bytes();
    start_phase(trial);
    fill(trial);
    end_phase(trial, "publish");
    note_resident(trial, before, BODY_SIZE);
    warren_consumer *consumer = open_consumer(trial);
    for (size_t i = 0; i < trial->count; i++) {
        ack_expecting(next(consumer), i);
    }
    end_phase(trial, "consume");
}

/* Takes every message and settles them by tag, as a client on the wire would. */
static void take_and_settle(struct trial *trial, warren_consumer *consumer, warren_outcome outcome)
{
    uint64_t first_tag = 0;
    for (size_t i = 0; i < trial->count; i++) {
        warren_delivery *delivery = next(consumer);
        if (number_in(delivery) != i) {
            give_up("message %zu lost its place", i);
        }
        first_tag = warren_delivery_tag(delivery) - i;
        warren_delivery_release(delivery);
    }
    for (size_t i = 0; i < trial->count; i++) {
        MUST(warren_channel_settle(trial->channel, first_tag + trial->scattered[i], outcome));
    }
}

static void unacked(struct trial *trial)
{
    warren_consumer *consumer = open_consumer(trial);
    fill(trial);
    start_phase(trial);
    take_and_settle(trial, consumer, WARREN_REQUEUE);
    end_phase(trial, "requeue");
    take_and_settle(trial, consumer, WARREN_ACK);
    end_phase(trial, "ack");
}

static void delays(struct trial *trial)
{
    for (size_t i = 0; i < trial->count; i++) {
        uint64_t delay_ms = 60000 + (uint64_t)trial->scattered[i] * LONGEST_DELAY_MS / trial->count;
        publish(trial->channel, (warren_message){.routing_key = "work", .delay_ms = delay_ms}, i);
    }
    end_phase(trial, "publish");
    warren_consumer *consumer = open_consumer(trial);
    trial->skipped_ns += 2 * NS_PER_SECOND / 1000 * LONGEST_DELAY_MS;
    while (warren_broker_run_timers(trial->broker) == 0) {
    }
    for (size_t i = 0; i < trial->count; i++) {
        MUST(warren_delivery_ack(next(consumer)));
    }
    end_phase(trial, "deliver");
}

/* ---- Running one --------------------------------------------------------------------------- */

static const struct {
    const char *name;
    void (*run)(struct trial *trial);
} cases[] = {{"brokers", brokers}, {"queues", queues},       {"bindings", bindings},
             {"topics", topics},   {"consumers", consumers}, {"connections", connections},
             {"backlog", backlog}, {"unacked", unacked},     {"delays", delays}};

static uint64_t skipping_clock(void *context)
{
    const struct trial *trial = context;
    return now_ns() + trial->skipped_ns;
}

static void scatter(size_t *numbers, size_t count)
{
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        size_t other = (size_t)(random >> 33) % (i + 1);
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
}

static void run_round(struct trial *trial, void (*run)(struct trial *trial))
{
    /* An hour's delays cannot be waited for, so that case moves the clock and runs the timers. */
    warren_broker_options skipping = {
        .manual_timers = true, .host.clock = {.monotonic_ns = skipping_clock, .context = trial}};
    MUST(warren_broker_open(run == delays ? &skipping : NULL, &trial->broker));
    MUST(warren_channel_open(trial->broker, NULL, &trial->channel));
    MUST(warren_queue_declare(trial->channel, &(warren_queue_options){.name = "work"}, NULL));
    trial->phase = 0;
    start_phase(trial);
    run(trial);
    warren_broker_close(trial->broker);
}

int main(int argc, char **argv)
{
    struct trial trial = {.count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0};
    void (*run)(struct trial *) = NULL;
    for (size_t i = 0; trial.count && i < sizeof cases / sizeof cases[0]; i++) {
        run = strcmp(argv[1], cases[i].name) == 0 ? cases[i].run : run;
    }
    if (!run || trial.count > 1 << 24) {
        give_up("usage: %s CASE COUNT\nCASE is brokers, queues, bindings, topics, consumers, "
                "connections, backlog, unacked or delays. COUNT is at most 16,777,216.",
                argv[0]);
    }
#ifdef M_TRIM_THRESHOLD
    mallopt(M_TRIM_THRESHOLD, -1);
    mallopt(M_MMAP_MAX, 0);
#endif
    trial.scattered = must_allocate(trial.count, sizeof *trial.scattered);
    trial.handles = must_allocate(trial.count, sizeof *trial.handles);
    scatter(trial.scattered, trial.count);

    run_round(&trial, run);
    printf("{\"resident\": %.1f, \"fresh\": %.4g", trial.resident,
           (double)trial.phase_ns[0] / (double)trial.count / 1e9);
    memset(trial.phase_ns, 0, sizeof trial.phase_ns);
    double operations = 0;
    for (uint64_t start = now_ns(); operations == 0 || now_ns() - start < LEAST_RUN_NS;) {
        run_round(&trial, run);
        operations += (double)trial.count;
    }
    for (size_t i = 0; i < trial.phase; i++) {
        printf(", \"%s\": %.4g", trial.phase_names[i],
               (double)trial.phase_ns[i] / operations / 1e9);
    }
    puts("}");
    free(trial.scattered);
    free(trial.handles);
    return EXIT_SUCCESS;
}
