/* Measures messages that flow from a publisher to a consumer. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include <warren/admin.h>
#include <warren/amqp.h>

#include "trial.h"

static void print_timed_run(const struct settings *settings, struct load *load, bool publish_only)
{
    struct load_plan plan = {.seconds = settings->seconds, .publish_only = publish_only};
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    stopwatch_stop(&watch, settings, load_run(load, plan));
    stopwatch_print(&watch);
}

void measure_rate(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    load_run(load, (struct load_plan){.seconds = settings->seconds / 5}); /* To warm up. */
    print_timed_run(settings, load, false);
    load_close(load);
}

void measure_writing(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    print_timed_run(settings, load, true);
    load_close(load);
}

static int compare_latencies(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

void measure_latency(const struct settings *settings)
{
    size_t count = (size_t)MAX(settings->rate * settings->seconds, 2000); /* For a p99.9. */
    double *latencies = must_allocate(count, sizeof *latencies);
    struct load *load = load_open(settings->port, &settings->workload);
    load_run(load, (struct load_plan){.messages = settings->rate / 10 + 1, .rate = settings->rate});
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    load_run(load,
             (struct load_plan){.messages = count, .rate = settings->rate, .latencies = latencies});
    stopwatch_stop(&watch, settings, count);
    load_close(load);
    qsort(latencies, count, sizeof *latencies, compare_latencies);
    printf("{\"p50\": %.4g, \"p99\": %.4g, \"p99.9\": %.4g, \"cpu_s\": %.4g}\n",
           latencies[count / 2], latencies[count * 99 / 100], latencies[count * 999 / 1000],
           watch.broker_cpu_s / (double)count);
    free(latencies);
}

struct runner {
    pthread_t thread;
    struct load *load;
    double seconds;
    uint64_t delivered;
};

static void *run_load(void *context)
{
    struct runner *runner = context;
    runner->delivered = load_run(runner->load, (struct load_plan){.seconds = runner->seconds});
    return NULL;
}

/* `count` threads, each with two connections and a queue. */
void measure_crowd(const struct settings *settings)
{
    size_t count = (size_t)settings->count;
    struct runner *runners = must_allocate(count, sizeof *runners);
    for (size_t i = 0; i < count; i++) {
        runners[i].load = load_open(settings->port, &settings->workload);
        runners[i].seconds = settings->seconds;
    }
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    for (size_t i = 0; i < count; i++) {
        if (pthread_create(&runners[i].thread, NULL, run_load, &runners[i]) != 0) {
            give_up("cannot start a thread");
        }
    }
    uint64_t delivered = 0;
    for (size_t i = 0; i < count; i++) {
        pthread_join(runners[i].thread, NULL);
        delivered += runners[i].delivered;
    }
    stopwatch_stop(&watch, settings, delivered);
    stopwatch_print(&watch);
    for (size_t i = 0; i < count; i++) {
        load_close(runners[i].load);
    }
    free(runners);
}

/* Beside `count` connections that consume from a queue that stays empty. */
void measure_among_idle(const struct settings *settings)
{
    const unsigned auto_delete = 8;
    struct name queue = indexed_name("idle.", (unsigned)getpid(), "");
    struct client *idlers = must_allocate((size_t)settings->count, sizeof *idlers);
    for (size_t i = 0; i < settings->count; i++) {
        client_open(&idlers[i], settings->port);
        client_call(&idlers[i], QUEUE_DECLARE, "2s14", 0, queue.text, auto_delete, 0);
        client_call(&idlers[i], BASIC_CONSUME, "2ss14", 0, queue.text, "", 0, 0);
    }
    measure_rate(settings);
    for (size_t i = 0; i < settings->count; i++) {
        client_close(&idlers[i]);
    }
    free(idlers);
}

/* The broker is in this process, so its CPU time includes the generator's. */
void measure_in_c(const struct settings *settings)
{
    struct settings own = *settings;
    warren_channel *channel;
    warren_listener *listener;
    MUST(warren_broker_open(NULL, &own.workload.broker));
    MUST(warren_channel_open(own.workload.broker, NULL, &channel));
    MUST(warren_user_set(channel, &(warren_user){.name = "guest", .password = "guest"}));
    MUST(warren_permission_set(
        channel,
        &(warren_permission){
            .user = "guest", .vhost = "/", .configure = ".*", .write = ".*", .read = ".*"}));
    MUST(warren_amqp_listen(own.workload.broker,
                            &(warren_amqp_options){.listener.address = "127.0.0.1:0"}, &listener));
    own.port = warren_listener_port(listener);
    own.pid = getpid();
    measure_rate(&own);
    warren_broker_close(own.workload.broker);
}
