/* Threads that publish, consume, bind and delete at once lose and duplicate nothing. */
#include "support/support.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <warren/admin.h>
#include <warren/storage.h>

#include "require.h"

enum {
    PUBLISHERS = 3,
    MESSAGES_EACH = 4000,
    MESSAGES = PUBLISHERS * MESSAGES_EACH,
    GROUP = 8,
    THREADS_MAX = 16
};

struct body {
    uint32_t number;
    uint8_t filler[60];
};

struct crowd;

struct member {
    pthread_t thread;
    struct crowd *crowd;
    warren_channel *channel;
    struct generator generator;
    uint32_t index; /* Among those that do the same job. */
    bool cancelled;
    void (*job)(struct member *);
};

struct crowd {
    struct counting_allocator allocator;
    warren_memory_store *store;
    warren_broker *broker;
    warren_channel *channel;
    warren_properties properties;
    int hand_off[2]; /* A pipe of deliveries, for another thread to settle. */

    struct member members[THREADS_MAX];
    size_t member_count;

    atomic_uchar finishes[MESSAGES];
    atomic_size_t finished;
    atomic_size_t returned;
};

static struct crowd *crowd_open(size_t memory_limit_bytes, bool stored)
{
    struct crowd *crowd = calloc(1, sizeof *crowd);
    assert_non_null(crowd);
    warren_storage storage;
    if (stored) {
        assert_ok(warren_memory_store_create(NULL, &crowd->store));
        assert_ok(warren_memory_storage_open(crowd->store, &storage));
        crowd->properties.delivery_mode = WARREN_PERSISTENT;
    }
    warren_broker_options options = {.storage = stored ? &storage : NULL,
                                     .ephemeral = !stored,
                                     .memory_limit_bytes = memory_limit_bytes,
                                     .host.allocator = counting_allocator_hooks(&crowd->allocator)};
    assert_ok(warren_broker_open(&options, &crowd->broker));
    assert_ok(warren_channel_open(crowd->broker, NULL, &crowd->channel));
    assert_int_equal(pipe(crowd->hand_off), 0);
    return crowd;
}

static void count_return(void *context, const warren_content *content)
{
    (void)content;
    ((struct crowd *)context)->returned++;
}

static void member_open_channel(struct member *member)
{
    warren_channel_options options = {
        .publish_timeout_ms = WARREN_FOREVER, .on_return = count_return, .context = member->crowd};
    EXPECT(warren_channel_open(member->crowd->broker, &options, &member->channel), WARREN_OK);
}

static void *member_run(void *context)
{
    struct member *member = context;
    member_open_channel(member);
    member->job(member);
    warren_channel_close(member->channel);
    return NULL;
}

static void crowd_start(struct crowd *crowd, void (*job)(struct member *), uint32_t count)
{
    for (uint32_t index = 0; index < count; index++) {
        struct member *member = &crowd->members[crowd->member_count++];
        *member = (struct member){.crowd = crowd,
                                  .generator = generator_seeded(crowd->member_count),
                                  .index = index,
                                  .job = job};
        assert_int_equal(pthread_create(&member->thread, NULL, member_run, member), 0);
    }
}

/* Waits for the threads, and checks that every message met exactly one end. */
static void crowd_close(struct crowd *crowd)
{
    for (size_t i = 0; i < crowd->member_count; i++) {
        assert_int_equal(pthread_join(crowd->members[i].thread, NULL), 0);
    }
    for (size_t i = 0; i < MESSAGES; i++) {
        assert_int_equal(crowd->finishes[i], 1);
    }
    warren_broker_close(crowd->broker);
    warren_memory_store_destroy(crowd->store);
    assert_int_equal(crowd->allocator.live_blocks, 0);
    close(crowd->hand_off[0]);
    close(crowd->hand_off[1]);
    free(crowd);
}

static void declare(warren_channel *channel, warren_queue_options options, const char *pattern)
{
    EXPECT(warren_queue_declare(channel, &options, NULL), WARREN_OK);
    if (pattern) {
        warren_binding binding = {
            .exchange = "amq.topic", .key = pattern, .destination = options.name};
        EXPECT(warren_queue_bind(channel, &binding), WARREN_OK);
    }
}

static uint32_t number_of(const warren_delivery *delivery)
{
    struct body body;
    warren_bytes bytes = warren_delivery_body(delivery);
    REQUIRE(bytes.size == sizeof body);
    memcpy(&body, bytes.data, sizeof body);
    REQUIRE(body.number < MESSAGES && body.filler[sizeof body.filler - 1] == (uint8_t)body.number);
    return body.number;
}

/* Whoever sees the last message off deletes the queues, which ends their consumers. */
static void finish(struct crowd *crowd, uint32_t number)
{
    REQUIRE(crowd->finishes[number]++ == 0);
    if (++crowd->finished == MESSAGES) {
        EXPECT(warren_queue_delete(crowd->channel, "work", 0, NULL), WARREN_OK);
        EXPECT(warren_queue_delete(crowd->channel, "dead", 0, NULL), WARREN_OK);
        void *end = NULL;
        REQUIRE(write(crowd->hand_off[1], &end, sizeof end) == sizeof end);
    }
}

static void work_on(struct member *member, warren_delivery *delivery)
{
    uint32_t number = number_of(delivery);
    if (generator_below(&member->generator, 16) == 0) {
        EXPECT(warren_delivery_requeue(delivery), WARREN_OK);
        return;
    }
    EXPECT(warren_delivery_ack(delivery), WARREN_OK);
    finish(member->crowd, number);
}

/* ---- Publishers ---------------------------------------------------------------------------- */

static warren_message message_for(const struct member *member, uint32_t sent, struct body *body)
{
    body->number = member->index * MESSAGES_EACH + sent;
    memset(body->filler, (uint8_t)body->number, sizeof body->filler);
    return (warren_message){.exchange = "amq.topic",
                            .routing_key = sent % 2 ? "job.odd" : "job.even",
                            .body = {body, sizeof *body},
                            .properties = sent % 16 ? NULL : &member->crowd->properties};
}

/* The first publishes singly, the second in batches and the third in transactions. */
static void publish_all(struct member *member)
{
    if (member->index == 2) {
        EXPECT(warren_transaction_select(member->channel), WARREN_OK);
    }
    for (uint32_t sent = 0; sent < MESSAGES_EACH; sent += GROUP) {
        struct body bodies[GROUP];
        warren_message messages[GROUP];
        for (uint32_t i = 0; i < GROUP; i++) {
            messages[i] = message_for(member, sent + i, &bodies[i]);
            if (member->index != 1) {
                EXPECT(warren_publish(member->channel, &messages[i]), WARREN_OK);
            }
        }
        if (member->index == 1) {
            EXPECT(warren_publish_batch(member->channel, messages, GROUP, NULL), WARREN_OK);
        } else if (member->index == 2) {
            /* A queue that comes and goes may have missed its copy, which the commit reports. */
            warren_status status = warren_transaction_commit(member->channel);
            if (status != WARREN_ERR_NOT_FOUND && status != WARREN_ERR_REFUSED) {
                EXPECT(status, WARREN_OK);
            }
        }
    }
}

/* ---- The four ways to consume -------------------------------------------------------------- */

/* NULL if the work is over already. */
static warren_consumer *subscribe(struct member *member, warren_consumer_options options)
{
    warren_consumer *consumer = NULL;
    warren_status status = warren_consumer_open(member->channel, &options, &consumer);
    EXPECT(status, status == WARREN_OK ? WARREN_OK : WARREN_ERR_NOT_FOUND);
    return status == WARREN_OK ? consumer : NULL;
}

static bool goes_on(warren_status status)
{
    EXPECT(status, status == WARREN_OK ? WARREN_OK : WARREN_ERR_CANCELLED);
    return status == WARREN_OK;
}

static void consume_from(struct member *member, const char *queue)
{
    warren_consumer *consumer = subscribe(member, (warren_consumer_options){.queue = queue});
    warren_delivery *delivery = NULL;
    while (consumer && goes_on(warren_consumer_next(consumer, WARREN_FOREVER, &delivery))) {
        work_on(member, delivery);
    }
}

static void consume_blocking(struct member *member)
{
    consume_from(member, "work");
}

static void consume_dead_letters(struct member *member)
{
    consume_from(member, "dead");
}

static void consume_batches_for_another_thread(struct member *member)
{
    warren_consumer *consumer =
        subscribe(member, (warren_consumer_options){.queue = "work", .prefetch = 20});
    warren_delivery *batch[GROUP];
    size_t count = 0;
    while (consumer &&
           goes_on(warren_consumer_next_batch(consumer, WARREN_FOREVER, batch, GROUP, &count))) {
        size_t size = count * sizeof batch[0];
        REQUIRE(write(member->crowd->hand_off[1], batch, size) == (ssize_t)size);
    }
}

/* NULL at the end. */
static warren_delivery *take_hand_off(const struct crowd *crowd)
{
    warren_delivery *delivery = NULL;
    REQUIRE(read(crowd->hand_off[0], &delivery, sizeof delivery) == sizeof delivery);
    return delivery;
}

static void settle_hand_offs(struct member *member)
{
    for (warren_delivery *delivery; (delivery = take_hand_off(member->crowd));) {
        work_on(member, delivery);
    }
}

static void on_delivery(void *context, warren_delivery *delivery)
{
    work_on(context, delivery);
}

static void on_cancel(void *context, warren_consumer *consumer, warren_status cause)
{
    EXPECT(cause, WARREN_ERR_CANCELLED);
    warren_consumer_close(consumer);
    ((struct member *)context)->cancelled = true;
}

static void consume_by_callback(struct member *member)
{
    warren_consumer *consumer =
        subscribe(member, (warren_consumer_options){.queue = "work",
                                                    .push = member->index,
                                                    .prefetch = 30,
                                                    .on_delivery = on_delivery,
                                                    .on_cancel = on_cancel,
                                                    .context = member});
    while (consumer && !member->cancelled) {
        EXPECT(warren_channel_dispatch(member->channel, WARREN_FOREVER, NULL), WARREN_OK);
    }
}

static void consume_by_descriptor(struct member *member)
{
    struct pollfd watched = {.events = POLLIN};
    EXPECT(warren_channel_descriptor(member->channel, &watched.fd), WARREN_OK);
    warren_consumer *consumer = subscribe(member, (warren_consumer_options){.queue = "work"});
    while (consumer) {
        REQUIRE(poll(&watched, 1, -1) == 1);
        warren_delivery *delivery = NULL;
        warren_status status = warren_consumer_next(consumer, 0, &delivery);
        if (status == WARREN_OK) {
            work_on(member, delivery);
        } else if (status != WARREN_ERR_TIMEOUT && !goes_on(status)) {
            return;
        }
    }
}

static void start_workers(struct crowd *crowd)
{
    crowd_start(crowd, consume_blocking, 1);
    crowd_start(crowd, consume_batches_for_another_thread, 1);
    crowd_start(crowd, settle_hand_offs, 1);
    crowd_start(crowd, consume_by_callback, 2);
    crowd_start(crowd, consume_by_descriptor, 1);
}

/* ---- Bystanders ---------------------------------------------------------------------------- */

static void check_order_of_copies(struct member *member)
{
    warren_consumer *consumer =
        subscribe(member, (warren_consumer_options){.queue = "copy", .auto_ack = true});
    uint32_t seen[PUBLISHERS] = {0};
    for (size_t i = 0; i < MESSAGES; i++) {
        warren_delivery *delivery = NULL;
        EXPECT(warren_consumer_next(consumer, WARREN_FOREVER, &delivery), WARREN_OK);
        uint32_t number = number_of(delivery);
        REQUIRE(number % MESSAGES_EACH == seen[number / MESSAGES_EACH]++);
        warren_delivery_release(delivery);
    }
}

static bool visit_queue(void *context, const warren_queue_report *report)
{
    (void)context;
    REQUIRE(report->ready <= MESSAGES + 1);
    return true;
}

/* Binds to the busy keys and to one of its own, which shows that a bind or unbind is seen. */
static void churn_topology(struct member *member)
{
    warren_channel *channel = member->channel;
    const char *name = member->index ? "one" : "other";
    warren_binding own = {.exchange = "amq.topic", .key = name, .destination = name};
    warren_message probe = {.exchange = "amq.topic", .routing_key = name};
    for (size_t round = 0; round < 300; round++) {
        declare(channel, (warren_queue_options){.name = name, .max_length = 4}, "job.*");
        EXPECT(warren_queue_bind(channel, &own), WARREN_OK);
        EXPECT(warren_publish(channel, &probe), WARREN_OK);
        warren_consumer *consumer = subscribe(
            member, (warren_consumer_options){.queue = name, .push = true, .prefetch = 2});
        EXPECT(warren_queue_unbind(channel, &own), WARREN_OK);
        EXPECT(warren_publish(channel, &probe), WARREN_ERR_UNROUTABLE);
        EXPECT(warren_queue_list(channel, NULL, visit_queue, NULL), WARREN_OK);
        EXPECT(warren_queue_purge(channel, name, NULL), WARREN_OK);
        EXPECT(warren_queue_delete(channel, name, 0, NULL), WARREN_OK);
        warren_consumer_close(consumer);
        sched_yield();
    }
}

/* ---- Tests --------------------------------------------------------------------------------- */

static void run_everything(size_t memory_limit_bytes, bool stored)
{
    struct crowd *crowd = crowd_open(memory_limit_bytes, stored);
    declare(crowd->channel, (warren_queue_options){.name = "work", .durable = true}, "job.#");
    declare(crowd->channel, (warren_queue_options){.name = "copy", .lazy = true}, "*.*");
    crowd_start(crowd, publish_all, PUBLISHERS);
    start_workers(crowd);
    crowd_start(crowd, check_order_of_copies, 1);
    crowd_start(crowd, churn_topology, 2);
    crowd_close(crowd);
}

static void everything_at_once(void **state)
{
    (void)state;
    run_everything(0, false);
}

static void everything_at_once_at_the_memory_bound(void **state)
{
    (void)state;
    run_everything(128 * 1024, false);
}

static void everything_at_once_while_paging(void **state)
{
    (void)state;
    run_everything(128 * 1024, true);
}

static void consumers_race_expiry_overflow_and_retries(void **state)
{
    (void)state;
    struct crowd *crowd = crowd_open(0, false);
    crowd->properties.priority = 1;
    declare(crowd->channel,
            (warren_queue_options){.name = "dead", .retry_delay_ms = 1, .retry_max_delay_ms = 2},
            NULL);
    declare(crowd->channel,
            (warren_queue_options){.name = "work",
                                   .message_ttl_ms = 1,
                                   .max_length = 500,
                                   .max_priority = 1,
                                   .delivery_limit = 1,
                                   .dead_letter_exchange = "",
                                   .dead_letter_routing_key = "dead"},
            "#");
    start_workers(crowd);
    crowd_start(crowd, consume_dead_letters, 2);
    crowd_start(crowd, publish_all, PUBLISHERS);
    crowd_close(crowd);
}

/* Hands deliveries on, and closes its channel while they are being settled. */
static void consume_and_hang_up(struct member *member)
{
    for (;;) {
        warren_consumer *consumer =
            subscribe(member, (warren_consumer_options){.queue = "work", .push = member->index});
        for (size_t i = 0; i < GROUP; i++) {
            warren_delivery *delivery = NULL;
            if (!consumer || !goes_on(warren_consumer_next(consumer, WARREN_FOREVER, &delivery))) {
                return;
            }
            REQUIRE(write(member->crowd->hand_off[1], &delivery, sizeof delivery) ==
                    sizeof delivery);
        }
        sched_yield();
        warren_channel_close(member->channel);
        member_open_channel(member);
    }
}

static void settle_unless_stale(struct member *member)
{
    for (warren_delivery *delivery; (delivery = take_hand_off(member->crowd));) {
        uint32_t number = number_of(delivery);
        warren_status status = warren_delivery_ack(delivery);
        if (status != WARREN_ERR_STALE) {
            EXPECT(status, WARREN_OK);
            finish(member->crowd, number);
        }
    }
}

static void an_ack_that_races_a_close_counts_or_is_stale(void **state)
{
    (void)state;
    struct crowd *crowd = crowd_open(0, false);
    declare(crowd->channel, (warren_queue_options){.name = "work"}, "#");
    crowd_start(crowd, consume_and_hang_up, 2);
    crowd_start(crowd, settle_unless_stale, 1);
    crowd_start(crowd, consume_blocking, 1);
    crowd_start(crowd, publish_all, PUBLISHERS);
    crowd_close(crowd);
}

static void publish_mandatory(struct member *member)
{
    for (uint32_t sent = 0; sent < MESSAGES_EACH; sent++) {
        struct body body;
        warren_message message = message_for(member, sent, &body);
        message.mandatory = true;
        if (member->index == 0) {
            message.exchange = "";
            message.routing_key = "fleeting";
        }
        warren_status status = warren_publish(member->channel, &message);
        if (status != WARREN_OK) {
            EXPECT(status, WARREN_ERR_UNROUTABLE);
            REQUIRE(member->crowd->returned-- > 0);
            finish(member->crowd, body.number);
        }
        if (sent % 32 == 0) {
            sched_yield();
        }
    }
}

static void drain_and_delete_if_empty(struct member *member)
{
    while (member->crowd->finished < MESSAGES) {
        declare(member->channel, (warren_queue_options){.name = "fleeting"}, "job.*");
        uint64_t lost = 0;
        warren_status status = WARREN_OK;
        while (
            (status = warren_queue_delete(member->channel, "fleeting", WARREN_IF_EMPTY, &lost))) {
            EXPECT(status, WARREN_ERR_IN_USE);
            warren_delivery *delivery = NULL;
            EXPECT(warren_queue_get(member->channel, "fleeting", false, &delivery, NULL),
                   WARREN_OK);
            work_on(member, delivery);
        }
        REQUIRE(lost == 0);
        if (generator_below(&member->generator, 32) == 0) {
            sched_yield();
        }
    }
}

static void a_mandatory_publish_racing_delete_if_empty_is_queued_or_returned(void **state)
{
    (void)state;
    struct crowd *crowd = crowd_open(0, false);
    crowd_start(crowd, drain_and_delete_if_empty, 1);
    crowd_start(crowd, publish_mandatory, PUBLISHERS);
    crowd_close(crowd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_at_once),
        cmocka_unit_test(everything_at_once_at_the_memory_bound),
        cmocka_unit_test(everything_at_once_while_paging),
        cmocka_unit_test(consumers_race_expiry_overflow_and_retries),
        cmocka_unit_test(an_ack_that_races_a_close_counts_or_is_stale),
        cmocka_unit_test(a_mandatory_publish_racing_delete_if_empty_is_queued_or_returned),
    };
    return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
