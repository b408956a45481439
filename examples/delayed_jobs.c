/*
 * Jobs that start after a delay. One that fails is tried again, after a wait that doubles each
 * time, and after too many tries it moves to a queue of dead letters.
 */
#include "example.h"

enum {
    RETRIES = 3
};

static void schedule(warren_channel *channel, const char *job)
{
    warren_message message = {.routing_key = "jobs", .body = warren_text(job), .delay_ms = 50};
    check(channel, warren_publish(channel, &message));
}

/* Stands in for a worker whose job needs `tries_needed` tries. */
static void work(warren_channel *channel, warren_consumer *consumer, unsigned tries_needed)
{
    for (bool over = false; !over;) {
        warren_delivery *job;
        check(channel, warren_consumer_next(consumer, WARREN_FOREVER, &job));
        warren_bytes name = warren_delivery_body(job);
        unsigned tries = warren_delivery_count(job) + 1;
        bool done = tries == tries_needed;
        printf("%.*s: try %u %s\n", WARREN_PRINT(name), tries, done ? "worked" : "failed");
        check(NULL, done ? warren_delivery_ack(job) : warren_delivery_requeue(job));
        over = done || tries > RETRIES;
    }
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));

    warren_queue_options jobs = {.name = "jobs",
                                 .retry_delay_ms = 10,
                                 .delivery_limit = RETRIES,
                                 .dead_letter_exchange = "", /* The default exchange. */
                                 .dead_letter_routing_key = "given up"};
    check(channel, warren_queue_declare(channel, &jobs, NULL));
    check(channel,
          warren_queue_declare(channel, &(warren_queue_options){.name = "given up"}, NULL));

    warren_consumer *consumer;
    check(channel,
          warren_consumer_open(channel, &(warren_consumer_options){.queue = "jobs"}, &consumer));
    schedule(channel, "send the receipt");
    work(channel, consumer, 2);
    schedule(channel, "charge the card");
    work(channel, consumer, 100);

    print_queue(channel, "given up");
    warren_broker_close(broker);
}
