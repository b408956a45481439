/* What the examples share. On any error they say what went wrong, and stop. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <warren/warren.h>

static inline void require(warren_status status, const char *sentence)
{
    if (status != WARREN_OK) {
        fprintf(stderr, "%s\n", sentence);
        exit(EXIT_FAILURE);
    }
}

/* `channel` is where the call left its sentence, or NULL for a call that leaves none there. */
static inline void check(const warren_channel *channel, warren_status status)
{
    require(status, channel ? warren_channel_error(channel) : warren_status_text(status));
}

static inline void start_thread(pthread_t *out_thread, void *(*run)(void *), void *argument)
{
    if (pthread_create(out_thread, NULL, run, argument) != 0) {
        check(NULL, WARREN_ERR_SYSTEM);
    }
}

/* Prints and acknowledges everything that is ready in a queue. */
static inline void print_queue(warren_channel *channel, const char *queue)
{
    warren_delivery *delivery;
    warren_status status;
    while ((status = warren_queue_get(channel, queue, false, &delivery, NULL)) !=
           WARREN_ERR_EMPTY) {
        check(channel, status);
        printf("%s: %.*s\n", queue, WARREN_PRINT(warren_delivery_body(delivery)));
        check(NULL, warren_delivery_ack(delivery));
    }
}

#endif
