/*
 * Persistent 1 KiB messages from C to a durable queue on disk, with a thread that consumes and
 * acknowledges them. With a window of 1, each publish returns once it is synced.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <warren/storage.h>
#include <warren/warren.h>

#include "support/measure.h"

enum {
    BODY_BYTES = 1024,
    PATIENCE_MS = 60000
};

struct consumption {
    warren_broker *broker;
    uint64_t count;
};

/* Takes numbered messages, until an empty one. */
static void *consume(void *context)
{
    struct consumption *consumption = context;
    warren_channel *channel;
    warren_consumer *consumer;
    MUST(warren_channel_open(consumption->broker, NULL, &channel));
    MUST(warren_consumer_open(channel, &(warren_consumer_options){.queue = "q"}, &consumer));
    for (uint64_t number = 1;; number++) {
        warren_delivery *delivery;
        MUST(warren_consumer_next(consumer, PATIENCE_MS, &delivery));
        warren_bytes body = warren_delivery_body(delivery);
        if (body.size && (body.size != BODY_BYTES || memcmp(body.data, &number, 8) != 0)) {
            give_up("message %" PRIu64 " is missing or damaged", number);
        }
        MUST(warren_delivery_ack(delivery));
        if (!body.size) {
            consumption->count = number - 1;
            return NULL;
        }
    }
}

static void count_confirm(void *context, uint64_t confirm_id, warren_status status)
{
    uint64_t *confirmed = context;
    if (status != WARREN_OK || confirm_id != ++*confirmed) {
        give_up("confirm %" PRIu64 " failed or is out of order", confirm_id);
    }
}

static void await_confirms(warren_channel *channel)
{
    bool worked;
    MUST(warren_channel_dispatch(channel, PATIENCE_MS, &worked));
    if (!worked) {
        give_up("no confirm came");
    }
}

/* Returns how many messages were published and confirmed. */
static uint64_t publish(warren_channel *channel, uint64_t *confirmed, uint64_t window,
                        uint64_t until_ns)
{
    uint64_t body[BODY_BYTES / sizeof(uint64_t)] = {0};
    warren_message message = {.routing_key = "q",
                              .body = {body, sizeof body},
                              .properties =
                                  &(warren_properties){.delivery_mode = WARREN_PERSISTENT}};
    while (now_ns() < until_ns) {
        for (uint64_t last = *confirmed + window; message.confirm_id < last;) {
            body[0] = ++message.confirm_id;
            warren_status status = warren_publish(channel, &message);
            if (status != (window > 1 ? WARREN_PENDING : WARREN_OK)) {
                give_up("cannot publish: %s", warren_channel_error(channel));
            }
        }
        if (window > 1) {
            await_confirms(channel);
        } else {
            ++*confirmed;
        }
    }
    while (*confirmed < message.confirm_id) {
        await_confirms(channel);
    }
    return *confirmed;
}

int main(int argc, char **argv)
{
    uint64_t window = argc == 4 ? strtoull(argv[2], NULL, 10) : 0;
    if (!window) {
        give_up("usage: %s EMPTY-DIRECTORY UNCONFIRMED SECONDS", argv[0]);
    }
    warren_storage storage;
    struct consumption consumption = {0};
    warren_channel *channel;
    uint64_t confirmed = 0;
    warren_channel_options options = {.on_confirm = window > 1 ? count_confirm : NULL,
                                      .context = &confirmed};
    MUST(warren_file_storage_open(&(warren_file_storage_options){.directory = argv[1]}, &storage));
    MUST(warren_broker_open(&(warren_broker_options){.storage = &storage}, &consumption.broker));
    MUST(warren_channel_open(consumption.broker, &options, &channel));
    MUST(
        warren_queue_declare(channel, &(warren_queue_options){.name = "q", .durable = true}, NULL));
    pthread_t thread;
    if (pthread_create(&thread, NULL, consume, &consumption) != 0) {
        give_up("cannot start a thread");
    }

    uint64_t start_ns = now_ns();
    uint64_t cpu_ns = process_cpu_ns();
    uint64_t count =
        publish(channel, &confirmed, window, start_ns + (uint64_t)(strtod(argv[3], NULL) * 1e9));
    MUST(warren_publish(channel, &(warren_message){.routing_key = "q"}));
    pthread_join(thread, NULL);
    if (consumption.count != count) {
        give_up("%" PRIu64 " of %" PRIu64 " messages arrived", consumption.count, count);
    }
    printf("{\"rate\": %.0f, \"cpu_s\": %.4g}\n",
           (double)count * 1e9 / (double)(now_ns() - start_ns),
           (double)(process_cpu_ns() - cpu_ns) / 1e9 / (double)count);
    warren_broker_close(consumption.broker);
    return EXIT_SUCCESS;
}
