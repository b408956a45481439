/* Workers share one queue. Each job goes to an idle worker, and stays queued until it is acked. */
#include <string.h>

#include "example.h"

enum {
    WORKERS = 3,
    JOBS = 100
};

static void *work(void *argument)
{
    warren_channel *channel = argument;
    warren_consumer *consumer;
    warren_delivery *job;
    warren_status status =
        warren_consumer_open(channel, &(warren_consumer_options){.queue = "jobs"}, &consumer);
    while (status == WARREN_OK &&
           (status = warren_consumer_next(consumer, WARREN_FOREVER, &job)) == WARREN_OK) {
        int number;
        memcpy(&number, warren_delivery_body(job).data, sizeof number);
        int square = number * number;
        warren_message result = {.routing_key = "results", .body = {&square, sizeof square}};
        check(channel, warren_publish(channel, &result));

        /* Last, so that the job goes to another worker if this one's channel closes first. */
        check(NULL, warren_delivery_ack(job));
    }
    if (status != WARREN_ERR_CLOSED) {
        check(channel, status);
    }
    return NULL;
}

static int add_results(warren_channel *channel)
{
    warren_consumer *consumer;
    check(channel,
          warren_consumer_open(channel, &(warren_consumer_options){.queue = "results"}, &consumer));
    int sum = 0;
    for (int i = 0; i < JOBS; i++) {
        warren_delivery *result;
        int square;
        check(channel, warren_consumer_next(consumer, WARREN_FOREVER, &result));
        memcpy(&square, warren_delivery_body(result).data, sizeof square);
        sum += square;
        check(NULL, warren_delivery_ack(result));
    }
    return sum;
}

int main(void)
{
    warren_broker *broker;
    warren_channel *channel;
    check(NULL, warren_broker_open(NULL, &broker));
    check(NULL, warren_channel_open(broker, NULL, &channel));
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = "jobs"}, NULL));
    check(channel, warren_queue_declare(channel, &(warren_queue_options){.name = "results"}, NULL));

    pthread_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        warren_channel *own; /* A channel is for one thread at a time. */
        check(NULL, warren_channel_open(broker, NULL, &own));
        start_thread(&workers[i], work, own);
    }
    for (int number = 1; number <= JOBS; number++) {
        warren_message job = {.routing_key = "jobs", .body = {&number, sizeof number}};
        check(channel, warren_publish(channel, &job));
    }
    printf("The squares of 1 to %d add up to %d\n", JOBS, add_results(channel));

    warren_broker_shutdown(broker); /* Wakes the workers with WARREN_ERR_CLOSED. */
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
    warren_broker_close(broker);
}
