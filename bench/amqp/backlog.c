/* Measures what is done to messages that have piled up. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "trial.h"

enum {
    NACK_MULTIPLE = 1,
    NACK_REQUEUE = 2,
    DECLARE_PASSIVE = 1,
    REQUEUE_PATIENCE_S = 60
};

/* A get waits its turn behind what the channel has settled, where RabbitMQ's counts do not. */
static void expect_empty(struct load *load)
{
    client_send(load_consumer(load), BASIC_GET, "2s1", 0, load_queue(load).text, 1);
    struct frame answer = client_await(load_consumer(load), FRAME_METHOD);
    if (!frame_is(answer, BASIC_GET_EMPTY)) {
        client_fail_on(answer);
    }
}

static struct load *pile_up(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    load_run(load, (struct load_plan){.messages = settings->count,
                                      .publish_only = !settings->workload.holding});
    return load;
}

void measure_gets(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    struct stopwatch watch = {0};
    for (double end = now_s() + settings->seconds; now_s() < end;) {
        load_run(load, (struct load_plan){.messages = settings->count, .publish_only = true});
        stopwatch_start(&watch, settings);
        load_get(load, settings->workload.in_flight);
        stopwatch_stop(&watch, settings, settings->count);
    }
    load_close(load);
    stopwatch_print(&watch);
}

void measure_scattered_acks(const struct settings *settings)
{
    const uint64_t prime = 2654435761; /* So that its multiples visit each tag once. */
    uint8_t *acks = must_allocate((size_t)settings->count, ACK_BYTES);
    uint8_t *end = acks;
    for (uint64_t i = 0; i < settings->count; i++) {
        end = frame_method(end, BASIC_ACK, "81", (unsigned)(i * prime % settings->count + 1), 0);
    }
    struct load *load = pile_up(settings);
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    /* In growing batches, as a broker that searches a list for each tag would take minutes. */
    size_t done = 0;
    for (double until = now_s() + settings->seconds; done < settings->count && now_s() < until;) {
        size_t batch = MIN(done / 2 + 64, (size_t)settings->count - done);
        socket_write_all(load_consumer(load)->socket, acks + done * ACK_BYTES, batch * ACK_BYTES);
        expect_empty(load);
        done += batch;
    }
    stopwatch_stop(&watch, settings, done);
    if (done < settings->count) {
        client_send(load_consumer(load), BASIC_ACK, "81", 0, 1);
        expect_empty(load);
    }
    load_close(load);
    stopwatch_print(&watch);
    free(acks);
}

/* Refuses everything in one nack, and waits until it has all come again. */
static void measure_nack(const struct settings *settings, unsigned flags)
{
    struct load *load = pile_up(settings);
    struct stopwatch watch = {0};
    load_rewind(load, settings->count);
    stopwatch_start(&watch, settings);
    client_send(load_consumer(load), BASIC_NACK, "81", (unsigned)settings->count, flags);
    stopwatch_stop(&watch, settings, load_run(load, (struct load_plan){0}));
    client_send(load_consumer(load), BASIC_ACK, "81", 2 * (unsigned)settings->count, 1);
    expect_empty(load);
    load_close(load);
    stopwatch_print(&watch);
}

void measure_requeue(const struct settings *settings)
{
    measure_nack(settings, NACK_MULTIPLE | NACK_REQUEUE);
}

/* The queue must be its own dead-letter queue. */
void measure_rejection(const struct settings *settings)
{
    measure_nack(settings, NACK_MULTIPLE);
}

/* Messages that are held past their time to live all expire at the moment they are requeued. */
void measure_expiry(const struct settings *settings)
{
    struct load *load = pile_up(settings);
    client_call(load_consumer(load), BASIC_CANCEL, "s1", indexed_name("", 0, "").text, 0);
    sleep_ns((EXPIRY_MS + 2) * NS_PER_SECOND / 1000);
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    client_send(load_consumer(load), BASIC_NACK, "81", (unsigned)settings->count,
                NACK_MULTIPLE | NACK_REQUEUE);
    expect_empty(load);
    stopwatch_stop(&watch, settings, settings->count);
    load_close(load);
    stopwatch_print(&watch);
}

void measure_ack_of_all(const struct settings *settings)
{
    struct load *load = pile_up(settings);
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    client_send(load_consumer(load), BASIC_ACK, "81", (unsigned)settings->count, 1);
    expect_empty(load);
    stopwatch_stop(&watch, settings, settings->count);
    load_close(load);
    stopwatch_print(&watch);
}

static uint32_t count_ready(struct client *client, const char *queue)
{
    const uint8_t *name = client_call(client, QUEUE_DECLARE, "2s14", 0, queue, DECLARE_PASSIVE, 0);
    return read32(name + 1 + name[0]);
}

/* Piles up messages and disconnects. Then `out_client` connects, to deal with the queue. */
static struct name leave_backlog(const struct settings *settings, struct stopwatch *leaving,
                                 struct client *out_client)
{
    struct load *load = pile_up(settings);
    struct name queue = load_queue(load);
    client_open(out_client, settings->port);
    stopwatch_start(leaving, settings);
    load_abandon(load);
    for (double end = now_s() + REQUEUE_PATIENCE_S;
         count_ready(out_client, queue.text) != settings->count;) {
        if (now_s() > end) {
            give_up("the queue did not get all its messages back");
        }
        sleep_ns(NS_PER_SECOND / 1000);
    }
    stopwatch_stop(leaving, settings, settings->count);
    return queue;
}

void measure_closing(const struct settings *settings)
{
    struct client client;
    struct stopwatch watch = {0};
    struct name queue = leave_backlog(settings, &watch, &client);
    client_call(&client, QUEUE_DELETE, "2s1", 0, queue.text, 0);
    client_close(&client);
    stopwatch_print(&watch);
}

static void measure_emptying(const struct settings *settings, enum method method)
{
    struct client client;
    struct name queue = leave_backlog(settings, &(struct stopwatch){0}, &client);
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    if (read32(client_call(&client, method, "2s1", 0, queue.text, 0)) != settings->count) {
        give_up("the broker miscounts what it removed");
    }
    stopwatch_stop(&watch, settings, settings->count);
    client_call(&client, QUEUE_DELETE, "2s1", 0, queue.text, 0);
    client_close(&client);
    stopwatch_print(&watch);
}

void measure_purge(const struct settings *settings)
{
    measure_emptying(settings, QUEUE_PURGE);
}

void measure_deletion(const struct settings *settings)
{
    measure_emptying(settings, QUEUE_DELETE);
}

void measure_draining(const struct settings *settings)
{
    struct load *load = pile_up(settings);
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    stopwatch_stop(&watch, settings, load_run(load, (struct load_plan){0}));
    load_close(load);
    stopwatch_print(&watch);
}

void fill_backlog(const struct settings *settings)
{
    struct stopwatch watch = {0};
    stopwatch_start(&watch, settings);
    struct load *load = pile_up(settings);
    stopwatch_stop(&watch, settings, settings->count);
    (settings->workload.lasting ? load_abandon : load_close)(load);
    stopwatch_print(&watch);
}

void drain_backlog(const struct settings *settings)
{
    struct load *load = load_open(settings->port, &settings->workload);
    load_resume(load, settings->count);
    double first = now_s();
    load_run(load, (struct load_plan){0});
    printf("{\"at\": %.6f, \"rate\": %.0f}\n", first, (double)settings->count / (now_s() - first));
    load_close(load);
}
