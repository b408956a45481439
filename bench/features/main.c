/* Runs one case, checks that nothing was lost, and prints its rate. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <warren/storage.h>

#include "scene.h"

enum {
    SMALL_BODY = 16,
    LARGEST_BODY = 1 << 20
};

struct reading {
    uint64_t received;
    uint64_t time_ns;
    uint64_t cpu_ns;
};

struct run {
    struct scene scene;
    uint64_t length_ns;
    uint64_t warm_at_ns;
    struct reading from;
    struct reading to;
};

bool going(struct scene *scene)
{
    struct run *run = (struct run *)scene;
    uint64_t now = now_ns();
    if (!run->warm_at_ns) {
        run->warm_at_ns = now + run->length_ns / 5;
    } else if (!run->from.time_ns && now >= run->warm_at_ns) {
        run->from = (struct reading){scene->received, now, process_cpu_ns()};
    } else if (run->from.time_ns && now - run->from.time_ns >= run->length_ns) {
        run->to = (struct reading){scene->received, now, process_cpu_ns()};
    }
    return !run->to.time_ns;
}

static uint64_t skipping_clock(void *context)
{
    const struct scene *scene = context;
    return now_ns() + scene->skipped_ms * (NS_PER_SECOND / 1000);
}

void skip_ms(struct scene *scene, uint64_t ms)
{
    scene->skipped_ms += ms;
    while (warren_broker_run_timers(scene->broker) == 0) {
    }
}

void declare(struct scene *scene, warren_queue_options options)
{
    MUST(warren_queue_declare(scene->channel, &options, NULL));
}

void bind_queue(struct scene *scene, const char *exchange, const char *key, const char *queue)
{
    MUST(warren_queue_bind(
        scene->channel, &(warren_binding){.exchange = exchange, .key = key, .destination = queue}));
}

warren_consumer *consume(struct scene *scene, warren_consumer_options options)
{
    warren_consumer *consumer;
    options.queue = options.queue ? options.queue : "work";
    options.context = scene;
    MUST(warren_consumer_open(scene->channel, &options, &consumer));
    return consumer;
}

warren_consumer *consume_work(struct scene *scene)
{
    declare(scene, (warren_queue_options){.name = "work"});
    return consume(scene, (warren_consumer_options){0});
}

void stream_to(struct scene *scene, warren_consumer *consumer)
{
    while (going(scene)) {
        send_some(scene, BURST);
        take_all(scene, consumer);
    }
}

static const struct feature *find_feature(const char *name)
{
    const struct feature *const tables[] = {routing_features, queue_features, consumer_features};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++) {
        for (const struct feature *feature = tables[i]; feature->name; feature++) {
            if (strcmp(feature->name, name) == 0) {
                return feature;
            }
        }
    }
    return NULL;
}

static void open_scene(struct scene *scene, const struct feature *feature, const char *directory)
{
    warren_broker_options options = {0};
    warren_storage storage;
    if (feature->broker == BROKER_WITH_SKIPPING_CLOCK) {
        options.manual_timers = true;
        options.host.clock = (warren_clock){.monotonic_ns = skipping_clock, .context = scene};
    } else if (feature->broker == BROKER_WITH_FILES) {
        MUST(warren_file_storage_open(&(warren_file_storage_options){.directory = directory},
                                      &storage));
        options.storage = &storage;
    }
    MUST(warren_broker_open(&options, &scene->broker));
    MUST(warren_channel_open(scene->broker, NULL, &scene->channel));
    scene->body = must_allocate(1, LARGEST_BODY);
    scene->message = (warren_message){.routing_key = "work", .body = {scene->body, SMALL_BODY}};
    scene->copies = 1;
}

int main(int argc, char **argv)
{
    const struct feature *feature = argc == 4 || argc == 5 ? find_feature(argv[1]) : NULL;
    size_t count = feature ? strtoul(argv[2], NULL, 10) : 0;
    if (count == 0 || count > LARGEST_BODY) {
        give_up("usage: %s CASE COUNT SECONDS [DIRECTORY]\n"
                "bench/rows/features.py lists the cases, and what each counts.",
                argv[0]);
    }
    struct run run = {.scene.count = count, .length_ns = (uint64_t)(strtod(argv[3], NULL) * 1e9)};
    struct scene *scene = &run.scene;
    open_scene(scene, feature, argv[4]);
    feature->run(scene);
    warren_broker_close(scene->broker);
    free(scene->body);

    if (scene->received != scene->copies * scene->sent ||
        scene->received_sum != scene->copies * (scene->sent * (scene->sent + 1) / 2)) {
        give_up("messages were lost or repeated: %" PRIu64 " of %" PRIu64, scene->received,
                scene->copies * scene->sent);
    }
    double deliveries = (double)(run.to.received - run.from.received);
    printf("{\"rate\": %.0f, \"cpu_s\": %.4g}\n",
           deliveries * 1e9 / (double)(run.to.time_ns - run.from.time_ns),
           (double)(run.to.cpu_ns - run.from.cpu_ns) / deliveries / 1e9);
    return EXIT_SUCCESS;
}
