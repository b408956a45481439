/*
 * What one feature costs, on one thread that both publishes and consumes.
 *
 * A case sets its scene, and then repeats a round of work while `going` says so. Its figure is
 * deliveries per second. Every message is numbered, and each must arrive as often as it should.
 */
#ifndef WARREN_BENCH_SCENE_H
#define WARREN_BENCH_SCENE_H

#include <string.h>

#include <warren/warren.h>

#include "../support/measure.h"
#include "../support/name.h"

enum {
    BURST = 100 /* The messages in a round, for most cases. */
};

struct scene {
    size_t count; /* Of whatever the case has many of. */
    warren_broker *broker;
    warren_channel *channel;
    uint64_t skipped_ms;    /* Added to the broker's clock, in a case that moves it. */
    warren_message message; /* To the queue "work", unless the case changes that. */
    uint64_t *body;
    uint64_t copies; /* How many deliveries a message should cause. */

    uint64_t sent;
    uint64_t received;
    uint64_t received_sum;
};

struct feature {
    const char *name;
    void (*run)(struct scene *scene);
    enum {
        BROKER_DEFAULT,
        BROKER_WITH_SKIPPING_CLOCK,
        BROKER_WITH_FILES
    } broker;
};

/* Each ends with an entry that has no name. */
extern const struct feature routing_features[];
extern const struct feature queue_features[];
extern const struct feature consumer_features[];

/* Whether to do another round. The first few are not timed. */
bool going(struct scene *scene);

/* Moves the clock on, and runs the timers that this makes due. */
void skip_ms(struct scene *scene, uint64_t ms);

void declare(struct scene *scene, warren_queue_options options);
void bind_queue(struct scene *scene, const char *exchange, const char *key, const char *queue);
warren_consumer *consume(struct scene *scene, warren_consumer_options options);

/* Declares the queue "work", and opens a plain consumer of it. */
warren_consumer *consume_work(struct scene *scene);

static inline void send_some(struct scene *scene, size_t count)
{
    while (count--) {
        *scene->body = ++scene->sent;
        MUST(warren_publish(scene->channel, &scene->message));
    }
}

static inline void count_delivery(struct scene *scene, const warren_delivery *delivery)
{
    uint64_t number;
    memcpy(&number, warren_delivery_body(delivery).data, sizeof number);
    scene->received++;
    scene->received_sum += number;
}

/* Counts and acknowledges. It also serves as `on_delivery`. */
static inline void take(void *scene, warren_delivery *delivery)
{
    count_delivery(scene, delivery);
    MUST(warren_delivery_ack(delivery));
}

static inline warren_delivery *next(warren_consumer *consumer)
{
    warren_delivery *delivery;
    MUST(warren_consumer_next(consumer, 10000, &delivery));
    return delivery;
}

static inline void take_all(struct scene *scene, warren_consumer *consumer)
{
    while (scene->received < scene->sent * scene->copies) {
        take(scene, next(consumer));
    }
}

static inline void dispatch_all(struct scene *scene)
{
    while (scene->received < scene->sent * scene->copies) {
        MUST(warren_channel_dispatch(scene->channel, 0, NULL));
    }
}

/* Sends bursts of the scene's message to one consumer, until the run ends. */
void stream_to(struct scene *scene, warren_consumer *consumer);

#endif
