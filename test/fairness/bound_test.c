/* Whatever clients do, memory stays near its bound, which site_close checks after every case. */
#include "cases.h"

enum {
    SMALL_BYTES = 16,
    CROWD = 32
};

/* A queue each, bound to amq.fanout. */
static void declare_subscriptions(struct site *site, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        site_declare(site, "amq.fanout", (warren_queue_options){.name = numbered("q", i).text});
    }
}

static void open_subscribers(struct site *site, enum way way, struct client **clients, size_t count,
                             uint16_t prefetch, bool auto_ack)
{
    for (size_t i = 0; i < count; i++) {
        clients[i] = client_open(site, way);
        client_consume(clients[i], numbered("q", i).text, prefetch, auto_ack);
        client_sync(clients[i]);
    }
}

/* ---- Deliveries ---------------------------------------------------------------------------- */

static void take_and_never_settle(struct site *site, enum way way, size_t count)
{
    struct client *subscribers[CROWD];
    declare_subscriptions(site, count);
    open_subscribers(site, way, subscribers, count, 0, false);
    site_start(site);
    uint32_t batch = 64;
    for (size_t records = 0; records < site->bound / 8 && batch == 64; records += count * batch) {
        batch = site_fill(site, THROUGH("amq.fanout"), 64, 8);
        for (size_t i = 0; i < count * batch; i++) {
            client_expect(subscribers[i / batch], (uint32_t)(i % batch), false);
        }
    }
}

static void records_of_8_subscribers_count(struct site *site, enum way way)
{
    take_and_never_settle(site, way, 8);
}

static void records_of_32_subscribers_count(struct site *site, enum way way)
{
    take_and_never_settle(site, way, 32);
}

static void held_delivery_pins_little(struct site *site, enum way way)
{
    (void)way;
    warren_delivery *held[100];
    warren_consumer *consumer = NULL;
    DECLARE(site, .name = "q");
    CHECK_OK(warren_consumer_open(site->host, &(warren_consumer_options){.queue = "q"}, &consumer));
    size_t halfway_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(held); i++) {
        halfway_bytes = i == COUNT_OF(held) / 2 ? site->allocator.live_bytes : halfway_bytes;
        for (unsigned passing = 0; passing < 2000; passing++) {
            warren_message message = {.routing_key = "q", .body = {"0123456789abcdef", 16}};
            CHECK_OK(warren_publish(site->host, &message));
            CHECK_OK(warren_consumer_next(consumer, PATIENCE_MS, &held[i]));
            if (passing < 1999) {
                CHECK_OK(warren_delivery_ack(held[i]));
            }
        }
    }
    assert_in_range(site->allocator.live_bytes, 0, halfway_bytes + COUNT_OF(held) / 2 * 8 * KIB);
}

/* Each subscriber holds its delivery, and a copy for each would be four times the bound. */
static void stored_message_is_read_back_once_for_all(struct site *site, enum way way)
{
    struct client *subscribers[64];
    declare_subscriptions(site, COUNT_OF(subscribers));
    site_fill(site, THROUGH("amq.fanout"), 1, site->bound / 16);
    site_reopen(site, disk_after_kill(site->disk));
    for (size_t i = 0; i < COUNT_OF(subscribers); i++) {
        subscribers[i] = client_open(site, way);
    }
    struct client *bystander = bystander_open(site, way, "/");
    site_start(site);
    for (size_t i = 0; i < COUNT_OF(subscribers); i++) {
        client_consume(subscribers[i], numbered("q", i).text, 1, false);
    }
    for (size_t i = COUNT_OF(subscribers); i-- > 0;) {
        CHECK_EQUAL(client_receive(subscribers[i]).number, 0);
    }
    bystander_go_round(bystander, 10, 1000);
}

static void output_that_nobody_reads_counts(struct site *site, enum way way)
{
    struct client *subscribers[CROWD];
    declare_subscriptions(site, CROWD);
    open_subscribers(site, way, subscribers, CROWD, 0, true);
    struct client *bystander = bystander_open(site, way, "/");
    site_start(site);
    uint32_t count = site_fill(site, THROUGH("amq.fanout"), 1000, 1000);
    bystander_go_round(bystander, 10, 1000);
    for (size_t i = CROWD; i-- > 0;) {
        client_drain(subscribers[i], count);
    }
}

/* ---- Publishers ---------------------------------------------------------------------------- */

static void input_of_connections_that_also_consume_counts(struct site *site, enum way way)
{
    enum {
        BURST = 50
    };
    struct client *workers[CROWD];
    declare_subscriptions(site, CROWD);
    open_subscribers(site, way, workers, CROWD, 1, false);
    DECLARE(site, .name = "out");
    struct client *reader = client_open(site, C_NEXT);
    client_consume(reader, "out", 0, true);
    site_start(site);
    CHECK_EQUAL(site_fill(site, THROUGH("amq.fanout"), 1, 8), 1);
    for (uint32_t i = 0; i < CROWD * BURST; i++) {
        client_publish(workers[i / BURST], TO("out"), i, 10000);
    }
    for (size_t i = 0; i < 2 * (size_t)CROWD; i++) {
        client_send(workers[i % CROWD]);
    }

    uint32_t taken[CROWD] = {0};
    for (unsigned total = 0, naps = 0; total < CROWD * BURST; naps++) {
        CHECK(naps < PATIENCE_MS / CROWD);
        for (size_t i = 0; i < CROWD; i++) {
            client_send(workers[i]);
        }
        for (struct received result; client_poll(reader, &result); total++, naps = 0) {
            CHECK_EQUAL(result.number % BURST, taken[result.number / BURST]++);
        }
    }
}

/* ---- Bulk ---------------------------------------------------------------------------------- */

/* Without storage, fewer fit. */
static uint32_t fill_with_small_messages(struct site *site, const char *queue)
{
    return site_fill(site, TO(queue), (uint32_t)(site->bound / 32), SMALL_BYTES);
}

static void mass_expiry_to_a_dead_letter_queue(struct site *site, enum way way)
{
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "q", .message_ttl_ms = 1000, DEAD_LETTERS_TO("dead"));
    struct client *reader = client_open(site, way);
    client_consume(reader, "dead", 0, true);
    site_start(site);
    uint32_t count = fill_with_small_messages(site, "q");
    fake_clock_advance(&site->clock, 1001);
    for (uint32_t number = 0, naps = 0; number < count; naps++) {
        CHECK(naps < PATIENCE_MS);
        fake_clock_advance(&site->clock, 1);
        while (warren_broker_run_timers(site->broker) == 0) {
        }
        for (struct received letter; client_poll(reader, &letter); naps = 0) {
            CHECK_EQUAL(letter.number, number++);
        }
    }
}

struct hoard {
    struct client *hoarder;
    struct client *reader;
    uint32_t count;
};

static struct hoard hoard_small_messages(struct site *site, enum way way)
{
    DECLARE(site, .name = "dead");
    DECLARE(site, .name = "q", DEAD_LETTERS_TO("dead"));
    struct hoard hoard = {client_open(site, way), client_open(site, C_NEXT), 0};
    site_start(site);
    hoard.count = fill_with_small_messages(site, "q");
    client_consume(hoard.hoarder, "q", 0, false);
    for (uint32_t number = 0; number < hoard.count; number++) {
        client_expect(hoard.hoarder, number, false);
    }
    return hoard;
}

static void one_nack_rejects_everything(struct site *site, enum way way)
{
    struct hoard hoard = hoard_small_messages(site, way);
    client_settle_up_to(hoard.hoarder, 0, WARREN_REJECT);
    client_send(hoard.hoarder);
    client_consume(hoard.reader, "dead", 0, false);
    client_drain(hoard.reader, hoard.count);
    site_await_count(site, "q", 0);
}

static void one_nack_requeues_everything(struct site *site, enum way way)
{
    struct hoard hoard = hoard_small_messages(site, way);
    client_settle_up_to(hoard.hoarder, 0, WARREN_REQUEUE);
    for (uint32_t number = 0; number < hoard.count; number++) {
        client_expect(hoard.hoarder, number, true);
    }
}

static void closing_requeues_everything(struct site *site, enum way way)
{
    struct hoard hoard = hoard_small_messages(site, way);
    client_close(hoard.hoarder);
    client_consume(hoard.reader, "q", 0, true);
    for (uint32_t number = 0; number < hoard.count; number++) {
        client_expect(hoard.reader, number, true);
    }
}

/* ---- The disk ------------------------------------------------------------------------------ */

static void fan_out_to_disk(struct site *site, enum way way, size_t queues, warren_message address,
                            size_t size)
{
    size_t total = 2 * site->bound;
    declare_subscriptions(site, queues);
    struct client *reader = client_open(site, way);
    site_start(site);
    uint32_t count = site_fill(site, address, (uint32_t)(total / size), size);
    disk_await_rest(site->disk);
    assert_in_range(disk_used(site->disk), total / 4, 3 * total);
    client_consume(reader, numbered("q", queues - 1).text, 0, false);
    client_drain(reader, count);
}

static void paged_fanout_is_stored_about_once(struct site *site, enum way way)
{
    fan_out_to_disk(site, way, 20, (warren_message){.exchange = "amq.fanout"}, 10000);
}

static void persistent_fanout_is_stored_about_once(struct site *site, enum way way)
{
    fan_out_to_disk(site, way, 200, THROUGH("amq.fanout"), 50000);
}

int main(int argc, char **argv)
{
    static const struct fairness_case cases[] = {
        CASE(records_of_8_subscribers_count, BOTH, EITHER, MIB),
        CASE(records_of_32_subscribers_count, BOTH, EITHER, MIB),
        CASE(held_delivery_pins_little, IN_C, IN_MEMORY, 256 * MIB),
        CASE(stored_message_is_read_back_once_for_all, BOTH | 1 << C_GET, STORED, 8 * MIB),
        CASE(output_that_nobody_reads_counts, BOTH | 1 << C_PUSH, EITHER, MIB),
        CASE(input_of_connections_that_also_consume_counts, OVER_AMQP, EITHER, 4 * MIB),
        CASE(mass_expiry_to_a_dead_letter_queue, BOTH, EITHER, MIB, .frozen = true),
        CASE(one_nack_rejects_everything, BOTH, EITHER, MIB),
        CASE(one_nack_requeues_everything, BOTH, EITHER, MIB),
        CASE(closing_requeues_everything, BOTH, EITHER, MIB),
        CASE(paged_fanout_is_stored_about_once, IN_C, STORED, 4 * MIB),
        CASE(persistent_fanout_is_stored_about_once, IN_C, STORED, 4 * MIB),
    };
    return run_cases(cases, COUNT_OF(cases), argc > 1 ? argv[1] : NULL);
}
