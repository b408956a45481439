/*
 * Consumers compete for a deep backlog, so that each in turn has a loan, while the main thread does
 * all that ends one. No message is finished twice, out of order, or unaccounted for.
 */
#include "support/support.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <warren/admin.h>
#include <warren/storage.h>

#include "queue/loan.h"
#include "require.h"

enum {
    PUBLISHERS = 2,
    CONSUMERS = 3,
    MESSAGES_EACH = 40000,
    MESSAGES = PUBLISHERS * MESSAGES_EACH,
    HEAD_START = 1000, /* Messages that are waiting before any consumer takes one. */
    BURST = 4000,
    PATIENCE_S = 120
};

struct race {
    warren_broker *broker;
    int hand_off[2]; /* A pipe of deliveries, for another thread to acknowledge. */
    atomic_uint publishers;
    atomic_uint consumers;
    atomic_uint taken_with_loan;
    atomic_uchar finishes[MESSAGES];
};

struct body {
    uint32_t number;
    uint8_t filler[40];
};

static uint32_t number_in(warren_bytes bytes)
{
    struct body body;
    REQUIRE(bytes.size == sizeof body);
    memcpy(&body, bytes.data, sizeof body);
    REQUIRE(body.number < MESSAGES && body.filler[sizeof body.filler - 1] == (uint8_t)body.number);
    return body.number;
}

/* `least` has, for each publisher, the lowest number that may still come. */
static void follow_order(uint32_t *least, uint32_t number)
{
    REQUIRE(number >= least[number / MESSAGES_EACH]);
    least[number / MESSAGES_EACH] = number + 1;
}

static warren_channel *race_channel(const struct race *race)
{
    warren_channel *channel;
    warren_channel_options options = {.publish_timeout_ms = WARREN_FOREVER};
    EXPECT(warren_channel_open(race->broker, &options, &channel), WARREN_OK);
    return channel;
}

static bool copy_report(void *context, const warren_queue_report *report)
{
    *(warren_queue_report *)context = *report;
    return true;
}

static warren_queue_report race_report(warren_channel *channel)
{
    warren_queue_report report = {0};
    EXPECT(warren_queue_list(channel, NULL, copy_report, &report), WARREN_OK);
    REQUIRE(report.ready_bytes >= report.ready * sizeof(struct body));
    return report;
}

static void *publish_all(void *context)
{
    struct race *race = context;
    warren_channel *channel = race_channel(race);
    uint32_t first = race->publishers++ * MESSAGES_EACH;
    for (struct body body = {.number = first}; body.number < first + MESSAGES_EACH; body.number++) {
        memset(body.filler, (uint8_t)body.number, sizeof body.filler);
        warren_message message = {.routing_key = "q", .body = {&body, sizeof body}};
        EXPECT(warren_publish(channel, &message), WARREN_OK);
        /* Bursts spread the backlog over the whole test, where one purge could take it all. */
        while (body.number % BURST == BURST - 1 && race_report(channel).ready > HEAD_START) {
            sched_yield();
        }
    }
    warren_channel_close(channel);
    return NULL;
}

/* Relaxed, so that the test itself orders nothing for the thread sanitizer. */
static void acknowledge(struct race *race, warren_delivery *delivery)
{
    atomic_uchar *finishes = &race->finishes[number_in(warren_delivery_body(delivery))];
    REQUIRE(atomic_fetch_add_explicit(finishes, 1, memory_order_relaxed) == 0);
    EXPECT(warren_delivery_ack(delivery), WARREN_OK);
}

static void hand_off(const struct race *race, warren_delivery *delivery)
{
    REQUIRE(write(race->hand_off[1], &delivery, sizeof delivery) == sizeof delivery);
}

static void *acknowledge_hand_offs(void *context)
{
    struct race *race = context;
    for (;;) {
        warren_delivery *delivery;
        REQUIRE(read(race->hand_off[0], &delivery, sizeof delivery) == sizeof delivery);
        if (!delivery) {
            return NULL;
        }
        acknowledge(race, delivery);
    }
}

static void *consume_all(void *context)
{
    struct race *race = context;
    warren_channel *channel = race_channel(race);
    warren_consumer *consumer;
    warren_consumer_options options = {.queue = "q", .prefetch = 8 * race->consumers++};
    EXPECT(warren_consumer_open(channel, &options, &consumer), WARREN_OK);
    struct generator generator = generator_seeded(options.prefetch);
    uint32_t least[PUBLISHERS] = {0};
    warren_delivery *delivery;
    warren_status status;
    unsigned taken_with_loan = 0;
    while ((status = warren_consumer_next(consumer, WARREN_FOREVER, &delivery)) == WARREN_OK) {
        taken_with_loan += consumer->loan_kind != LOAN_NONE;
        if (!warren_delivery_redelivered(delivery)) {
            follow_order(least, number_in(warren_delivery_body(delivery)));
        }
        uint64_t choice = generator_below(&generator, 128);
        if (choice == 0) {
            EXPECT(warren_delivery_requeue(delivery), WARREN_OK);
        } else if (choice < 4) {
            hand_off(race, delivery);
        } else {
            acknowledge(race, delivery);
        }
    }
    EXPECT(status, WARREN_ERR_CANCELLED);
    race->taken_with_loan += taken_with_loan;
    warren_channel_close(channel);
    return NULL;
}

static bool check_peeked(void *least, const warren_peeked *peeked)
{
    follow_order(least, number_in(peeked->content.body));
    return true;
}

static void set_policy(warren_channel *channel, warren_field field)
{
    warren_policy policy = {
        .name = "p", .pattern = "^q$", .definition = {.fields = &field, .count = 1}};
    assert_ok(warren_policy_set(channel, &policy));
}

static void meddle(warren_channel *channel, struct generator *generator, uint64_t *purged)
{
    uint64_t choice = generator_below(generator, 64);
    if (choice == 0) {
        uint64_t count;
        assert_ok(warren_queue_purge(channel, "q", &count));
        *purged += count;
    } else if (choice == 1) {
        set_policy(channel, warren_field_integer("max-length", HEAD_START));
    } else if (choice == 2) {
        set_policy(channel, warren_field_string("queue-mode", "lazy"));
    } else if (choice < 16) {
        set_policy(channel, warren_field_integer("message-ttl", 3600000));
    } else if (choice < 32) {
        set_policy(channel, warren_field_string("overflow", "drop-head"));
    } else {
        assert_ok(warren_queue_peek(channel, "q", 100, check_peeked, (uint32_t[PUBLISHERS]){0}));
    }
}

/* Returns how many were acknowledged. It acts only as consumers progress, to catch them at it. */
static uint64_t meddle_to_the_end(warren_channel *channel)
{
    struct generator generator = generator_seeded(1);
    uint64_t purged = 0;
    uint64_t acted_at = 0;
    for (time_t started = time(NULL);; sched_yield()) {
        warren_queue_report report = race_report(channel);
        const warren_counters *counters = &report.counters;
        uint64_t ended =
            counters->acknowledged + purged + counters->dropped[WARREN_REASON_OVERFLOW];
        if (ended >= MESSAGES && !report.unacknowledged) {
            assert_int_equal(ended, MESSAGES);
            assert_int_equal(counters->published, MESSAGES);
            assert_int_equal(counters->dropped[WARREN_REASON_PURGED], purged);
            assert_int_equal(report.ready + report.ready_bytes, 0);
            return counters->acknowledged;
        }
        REQUIRE(time(NULL) - started < PATIENCE_S);
        if (counters->acknowledged > acted_at + 100) {
            acted_at = counters->acknowledged;
            meddle(channel, &generator, &purged);
        }
    }
}

/* Says whether any consumer had a loan. */
static bool race_once(warren_broker_options options)
{
    struct race *race = calloc(1, sizeof *race);
    assert_non_null(race);
    assert_int_equal(pipe(race->hand_off), 0);
    assert_ok(warren_broker_open(&options, &race->broker));
    warren_channel *channel = race_channel(race);
    assert_ok(warren_queue_declare(channel, &(warren_queue_options){.name = "q"}, NULL));
    pthread_t settler;
    pthread_t threads[PUBLISHERS + CONSUMERS];
    assert_int_equal(pthread_create(&settler, NULL, acknowledge_hand_offs, race), 0);
    for (size_t i = 0; i < PUBLISHERS + CONSUMERS; i++) {
        while (i == PUBLISHERS && race_report(channel).ready < HEAD_START) {
            sched_yield();
        }
        assert_int_equal(
            pthread_create(&threads[i], NULL, i < PUBLISHERS ? publish_all : consume_all, race), 0);
    }
    uint64_t acknowledged = meddle_to_the_end(channel);

    while (race_report(channel).consumers < CONSUMERS) {
        sched_yield();
    }
    hand_off(race, NULL);
    assert_int_equal(pthread_join(settler, NULL), 0);
    assert_ok(warren_queue_delete(channel, "q", 0, NULL));
    for (size_t i = 0; i < PUBLISHERS + CONSUMERS; i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    uint64_t finished = 0;
    for (size_t i = 0; i < MESSAGES; i++) {
        finished += race->finishes[i];
    }
    assert_int_equal(finished, acknowledged);
    bool lent = race->taken_with_loan > 0;
    warren_broker_close(race->broker);
    close(race->hand_off[0]);
    close(race->hand_off[1]);
    free(race);
    return lent;
}

/* A race without a loan shows nothing. That can be chance, as a paged queue lends none. */
static void race_run(warren_broker_options options, warren_memory_store *store)
{
    for (unsigned attempts = 1;; attempts++) {
        warren_storage storage;
        if (store) {
            assert_ok(warren_memory_storage_open(store, &storage));
            options.storage = &storage;
        }
        if (race_once(options)) {
            return;
        }
        assert_true(attempts < 10);
    }
}

static void with_room_to_spare(void **state)
{
    (void)state;
    race_run((warren_broker_options){.ephemeral = true}, NULL);
}

static void at_the_bound_where_messages_are_moved(void **state)
{
    (void)state;
    race_run((warren_broker_options){.ephemeral = true, .memory_limit_bytes = 256 << 10}, NULL);
}

static void at_the_bound_where_messages_are_paged(void **state)
{
    (void)state;
    warren_memory_store *store;
    assert_ok(warren_memory_store_create(NULL, &store));
    race_run((warren_broker_options){.memory_limit_bytes = 512 << 10}, store);
    warren_memory_store_destroy(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_room_to_spare),
        cmocka_unit_test(at_the_bound_where_messages_are_moved),
        cmocka_unit_test(at_the_bound_where_messages_are_paged),
    };
    return cmocka_run_group_tests_name("loan threads", tests, NULL, NULL);
}
