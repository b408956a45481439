/*
 * A host's hook that takes its time stops only the thread that it runs on. Each case catches a
 * thread inside a hook, and keeps it there until others have used the same queue and the registry.
 */
#include <pthread.h>

#include "cases.h"

enum trap_state {
    TRAP_IDLE,
    TRAP_SET,
    TRAP_SPRUNG
};

static _Atomic enum trap_state trap;
static _Thread_local bool is_prey;

static void stay_if_trapped(void *context)
{
    (void)context;
    enum trap_state expected = TRAP_SET;
    if (is_prey && atomic_compare_exchange_strong(&trap, &expected, TRAP_SPRUNG)) {
        for (unsigned naps = 0; trap == TRAP_SPRUNG;) {
            keep_waiting(&naps, "others to get on while a hook runs");
        }
    }
}

struct prey {
    void (*act)(warren_channel *channel);
    warren_channel *channel;
};

static void *run_prey(void *context)
{
    struct prey *prey = context;
    is_prey = true;
    prey->act(prey->channel);
    trap = TRAP_IDLE;
    return NULL;
}

/* Has the prey act on a thread of its own, and says whether the hook was called on that one. */
static bool catch_and_get_on(struct site *site, enum way way, struct prey prey)
{
    pthread_t thread;
    trap = TRAP_SET;
    CHECK(pthread_create(&thread, NULL, run_prey, &prey) == 0);
    for (unsigned naps = 0; trap == TRAP_SET;) {
        keep_waiting(&naps, "the hook to be called");
    }
    bool caught = trap == TRAP_SPRUNG;

    struct client *bystander = bystander_open(site, way, "/");
    bystander_go_round(bystander, 3, 100);
    warren_message message = {.routing_key = "q", .allow_unroutable = true};
    CHECK_OK(warren_publish(site->host, &message));
    CHECK(site_count(site, "q") <= 2);
    client_close(bystander);

    trap = TRAP_IDLE;
    pthread_join(thread, NULL);
    return caught;
}

/* ---- What the trapped thread does ---------------------------------------------------------- */

static void publish(warren_channel *channel)
{
    CHECK_OK(warren_publish(channel, &(warren_message){.routing_key = "q"}));
}

static void get_and_ack(warren_channel *channel)
{
    warren_delivery *delivery = NULL;
    CHECK_OK(warren_queue_get(channel, "q", false, &delivery, NULL));
    CHECK_OK(warren_delivery_ack(delivery));
}

static void purge(warren_channel *channel)
{
    CHECK_OK(warren_queue_purge(channel, "q", NULL));
}

static void delete_queue(warren_channel *channel)
{
    CHECK_OK(warren_queue_delete(channel, "q", 0, NULL));
}

static void declare(warren_channel *channel)
{
    CHECK_OK(warren_queue_declare(channel, &(warren_queue_options){.name = "new"}, NULL));
}

static void bind_queue(warren_channel *channel)
{
    warren_binding binding = {.exchange = "amq.fanout", .destination = "q"};
    CHECK_OK(warren_queue_bind(channel, &binding));
}

static void consume(warren_channel *channel)
{
    warren_consumer *consumer = NULL;
    CHECK_OK(warren_consumer_open(channel, &(warren_consumer_options){.queue = "q"}, &consumer));
    warren_consumer_close(consumer);
}

/* ---- The hooks ----------------------------------------------------------------------------- */

static void slow_release_stops_nobody(struct site *site, enum way way)
{
    static const uint8_t body[100000];
    void (*const acts[])(warren_channel *) = {get_and_ack, publish, purge, delete_queue};
    warren_channel *channel = NULL;
    CHECK_OK(warren_channel_open(site->broker, NULL, &channel));
    for (size_t i = 0; i < COUNT_OF(acts); i++) {
        /* Now and then, one of the broker's own threads gets to the release first. */
        bool caught = false;
        for (unsigned attempts = 0; !caught; attempts++) {
            CHECK(attempts < 20);
            DECLARE(site, .name = "q", .max_length = 1);
            warren_message message = {.routing_key = "q", .body = {body, sizeof body}};
            CHECK_OK(warren_publish_owned(site->host, &message, stay_if_trapped, NULL));
            caught = catch_and_get_on(site, way, (struct prey){acts[i], channel});
        }
    }
}

static void acknowledge(void *context, warren_delivery *delivery)
{
    (void)context;
    CHECK_OK(warren_delivery_ack(delivery));
}

static void slow_wake_stops_nobody(struct site *site, enum way way)
{
    void (*const acts[])(warren_channel *) = {publish, delete_queue};
    warren_channel *channel = NULL;
    warren_channel *woken = NULL;
    CHECK_OK(warren_channel_open(site->broker, NULL, &channel));
    warren_channel_options options = {.on_wake = stay_if_trapped};
    CHECK_OK(warren_channel_open(site->broker, &options, &woken));
    DECLARE(site, .name = "q");
    warren_consumer_options consumer = {.queue = "q", .on_delivery = acknowledge, .push = true};
    CHECK_OK(warren_consumer_open(woken, &consumer, NULL));
    for (size_t i = 0; i < COUNT_OF(acts); i++) {
        while (dispatch_works(woken, 0)) {
        }
        CHECK(catch_and_get_on(site, way, (struct prey){acts[i], channel}));
    }
}

static bool let_in(void *context, const char *user, warren_bytes password, bool from_loopback,
                   unsigned *out_tags)
{
    (void)context, (void)user, (void)password, (void)from_loopback;
    *out_tags = 0;
    return true;
}

static bool authorize_slowly(void *context, const char *user, const char *vhost, warren_right right,
                             const char *name)
{
    (void)user, (void)vhost, (void)right, (void)name;
    stay_if_trapped(context);
    return true;
}

static void slow_authorization_stops_nobody(struct site *site, enum way way)
{
    void (*const acts[])(warren_channel *) = {declare, bind_queue, publish,     get_and_ack,
                                              consume, purge,      delete_queue};
    DECLARE(site, .name = "q", .max_length = 1);
    for (size_t i = 0; i < COUNT_OF(acts); i++) {
        warren_connection *connection = NULL;
        warren_channel *channel = NULL;
        warren_connection_options visitor = {.user = "visitor"};
        CHECK_OK(warren_connection_open(site->broker, &visitor, &connection));
        warren_channel_options options = {.connection = connection};
        CHECK_OK(warren_channel_open(site->broker, &options, &channel));
        CHECK(catch_and_get_on(site, way, (struct prey){acts[i], channel}));
        warren_connection_close(connection);
    }
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(slow_release_stops_nobody, BOTH, EITHER, 16 * MIB),
        CASE(slow_wake_stops_nobody, BOTH, EITHER, 16 * MIB),
        CASE(slow_authorization_stops_nobody, BOTH, EITHER, 16 * MIB,
             .access = {.authenticate = let_in, .authorize = authorize_slowly}),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
