/* Two brokers, joined over loopback, of which the near one runs the links. */
#ifndef WARREN_TEST_LINK_RIG_H
#define WARREN_TEST_LINK_RIG_H

#include <stdio.h>
#include <string.h>
#include <time.h>

#include <warren/admin.h>
#include <warren/amqp.h>
#include <warren/link.h>
#include <warren/storage.h>

#include "base/compiler.h"
#include "base/os.h"
#include "support/support.h"

enum {
    PATIENCE_MS = 30000
};

#define assert_soon(condition)                                                                     \
    for (uint64_t deadline_ns = warren__deadline_after(PATIENCE_MS); !(condition);                 \
         nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL)) {                                \
        assert_true(warren__real_ns() < deadline_ns);                                              \
    }

struct site {
    warren_broker *broker;
    warren_channel *channel;
};

/* What the wrapper does to the bytes that a link reads. */
enum meddling {
    MEDDLE_NOT,
    MEDDLE_TRICKLE,
    MEDDLE_SWALLOW,
    MEDDLE_CORRUPT
};

struct fixture {
    struct site near; /* Runs the links. */
    struct site far;
    warren_links *links;
    warren_listener *listener;
    char address[64];
    char uri[128];
    struct counting_allocator allocator;
    struct log_catcher log;
    _Atomic enum meddling meddling;
    atomic_uint connections;
    warren_stream inner;
    struct generator generator;

    /* From the latest look at the one link. */
    bool listed;
    warren_link_report report;
    char text[4096];
};

/* A link from the queue "from" to the queue "to", and the sites that they are at. */
struct route {
    const struct site *from;
    const struct site *to;
    warren_link link;
};

enum direction {
    WITHIN,
    OUTWARD,
    INWARD
};

void near_open(struct fixture *fixture, warren_broker_options options);
void far_open(struct fixture *fixture, warren_broker_options options);
int set_up(void **state);
int tear_down(void **state);
const warren_link_report *look(struct fixture *fixture);
void await_running(struct fixture *fixture);
void await_failure(struct fixture *fixture, const char *part);
void declare(const struct site *site, warren_queue_options options);
warren_queue_info inspect(const struct site *site, const char *queue);
void send_numbers(const struct site *site, const char *queue, int first, int count);
warren_delivery *receive(const struct site *site, const char *queue);
int receive_number(const struct site *site, const char *queue);
void expect_numbers(const struct site *site, const char *queue, int first, int count);
struct route route_for(struct fixture *fixture, enum direction direction);
void start(struct fixture *fixture, const struct route *route);
void stop(struct fixture *fixture);

#endif
