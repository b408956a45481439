/* A broker on a simulated disk and a fake clock, whose messages are numbers. */
#ifndef WARREN_TEST_BROKER_RIG_H
#define WARREN_TEST_BROKER_RIG_H

#include <warren/admin.h>

#include "simulated_disk.h"

struct site {
    /* May be set before opening. */
    size_t memory_limit_bytes;
    size_t body_size;     /* 0: a small one. */
    uint64_t downtime_ms; /* Passes before the next opening. */
    bool lazy;            /* For every queue that site_declare makes. */
    bool transient;       /* For every message. */

    struct disk *disk;
    warren_broker *broker;
    warren_channel *channel;
    warren_error error;
    struct fake_clock clock;
    struct counting_allocator allocator;
    struct log_catcher log;
};

/* What a delivery said. */
struct received {
    unsigned number;
    bool redelivered;
    uint32_t deliveries;
};

/* Takes over the disk, and is not open yet. */
struct site *site_create(struct disk *disk);

/* Checks that nothing leaked. */
void site_destroy(struct site *site);

warren_status site_try_open(struct site *site, warren_storage storage);
void site_open(struct site *site);
void site_close(struct site *site);
void site_restart(struct site *site);
void site_lose_power(struct site *site, uint64_t seed);

/* Moves both clocks on, and runs what is then due. */
void site_advance(struct site *site, uint64_t ms);

/* The queue is made durable. */
void site_declare(struct site *site, warren_queue_options options);

struct confirms {
    size_t stored;
    size_t unknown;
};

/* A channel whose publishes do not wait, and which counts their outcomes as it is dispatched. */
warren_channel *site_confirming_channel(struct site *site, struct confirms *confirms);

/* Adds the body, and unless the site says otherwise makes the message persistent. */
warren_status site_send(const struct site *site, warren_channel *channel, warren_message message,
                        unsigned number);
void site_publish(struct site *site, const char *queue, unsigned first, unsigned last);

/* Checks the whole body. */
unsigned number_in(warren_bytes body);

/* The next message, unsettled; or NULL if there is none. */
warren_delivery *site_take(struct site *site, const char *queue);

/* Acknowledges the next message, which must exist. */
struct received site_receive(struct site *site, const char *queue);
void site_expect(struct site *site, const char *queue, unsigned first, unsigned last);

/* Only the numbers in it can be used. */
warren_queue_report site_report(struct site *site, const char *queue);
warren_broker_report site_inspect(struct site *site);

/* Runs timers until the queue has this many ready, for work that has to wait for a load. */
void site_await_ready(struct site *site, const char *queue, uint64_t ready);

#endif
