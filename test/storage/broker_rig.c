#include "broker_rig.h"

#include <stdio.h>
#include <string.h>

#include "journal_rig.h"

enum {
    NUMBER_SIZE = 10,
    BODY_MAX = 8192
};

struct site *site_create(struct disk *disk)
{
    struct site *site = calloc(1, sizeof *site);
    assert_non_null(site);
    site->disk = disk;
    return site;
}

void site_destroy(struct site *site)
{
    disk_stall(site->disk, 0);
    site_close(site);
    disk_destroy(site->disk);
    free(site);
}

warren_status site_try_open(struct site *site, warren_storage storage)
{
    warren_broker_options options = {
        .storage = &storage,
        .memory_limit_bytes = site->memory_limit_bytes,
        .manual_timers = true,
        .host = {.allocator = counting_allocator_hooks(&site->allocator),
                 .clock = fake_clock_hooks(&site->clock),
                 .log = log_catcher_hooks(&site->log)},
        .error = &site->error};
    fake_clock_advance(&site->clock, site->downtime_ms);
    site->downtime_ms = 0;
    warren_status status = warren_broker_open(&options, &site->broker);
    return status == WARREN_OK ? warren_channel_open(site->broker, NULL, &site->channel) : status;
}

void site_open(struct site *site)
{
    if (site_try_open(site, disk_storage(site->disk)) != WARREN_OK) {
        fail_msg("%s", site->error.text);
    }
}

void site_close(struct site *site)
{
    warren_broker_close(site->broker);
    site->broker = NULL;
    assert_int_equal(site->allocator.live_blocks, 0);
}

void site_restart(struct site *site)
{
    site_close(site);
    site_open(site);
}

void site_lose_power(struct site *site, uint64_t seed)
{
    struct generator generator = generator_seeded(seed);
    struct disk *image = disk_after_power_loss(site->disk, &generator);
    site_close(site);
    disk_destroy(site->disk);
    site->disk = image;
    site_open(site);
}

void site_advance(struct site *site, uint64_t ms)
{
    fake_clock_advance(&site->clock, ms);
    warren_broker_run_timers(site->broker);
}

void site_declare(struct site *site, warren_queue_options options)
{
    options.durable = true;
    options.lazy |= site->lazy;
    assert_ok(warren_queue_declare(site->channel, &options, NULL));
}

warren_status site_send(const struct site *site, warren_channel *channel, warren_message message,
                        unsigned number)
{
    char body[BODY_MAX];
    message.body = (warren_bytes){body, MAX_OF(site->body_size, NUMBER_SIZE + 6)};
    memset(body, 'a' + (int)(number % 26), message.body.size);
    (void)snprintf(body, NUMBER_SIZE, "#%08u", number);
    warren_properties properties =
        message.properties ? *message.properties : (warren_properties){0};
    if (!properties.delivery_mode) {
        properties.delivery_mode = site->transient ? WARREN_TRANSIENT : WARREN_PERSISTENT;
    }
    message.properties = &properties;
    return warren_publish(channel, &message);
}

static void count_confirm(void *context, uint64_t confirm_id, warren_status status)
{
    (void)confirm_id;
    struct confirms *confirms = context;
    ++*(status == WARREN_OK ? &confirms->stored : &confirms->unknown);
}

warren_channel *site_confirming_channel(struct site *site, struct confirms *confirms)
{
    warren_channel_options options = {
        .publish_timeout_ms = 60000, .on_confirm = count_confirm, .context = confirms};
    warren_channel *channel;
    assert_ok(warren_channel_open(site->broker, &options, &channel));
    return channel;
}

void site_publish(struct site *site, const char *queue, unsigned first, unsigned last)
{
    struct confirms confirms = {0};
    warren_channel *channel = site_confirming_channel(site, &confirms);
    for (unsigned number = first; number <= last; number++) {
        warren_status status =
            site_send(site, channel, (warren_message){.routing_key = queue}, number);
        assert_ok(status == WARREN_PENDING ? WARREN_OK : status);
    }
    assert_ok(warren_channel_sync(channel));
    warren_channel_close(channel);
}

unsigned number_in(warren_bytes body)
{
    const char *text = body.data;
    assert_true(body.size > NUMBER_SIZE && text[0] == '#' && text[NUMBER_SIZE - 1] == '\0');
    unsigned number = (unsigned)strtoul(text + 1, NULL, 10);
    assert_int_equal(text[NUMBER_SIZE], 'a' + number % 26);
    assert_int_equal(
        memcmp(text + NUMBER_SIZE, text + NUMBER_SIZE + 1, body.size - NUMBER_SIZE - 1), 0);
    return number;
}

warren_delivery *site_take(struct site *site, const char *queue)
{
    warren_delivery *delivery = NULL;
    warren_status status = warren_queue_get(site->channel, queue, false, &delivery, NULL);
    assert_ok(status == WARREN_ERR_EMPTY ? WARREN_OK : status);
    return status == WARREN_OK ? delivery : NULL;
}

struct received site_receive(struct site *site, const char *queue)
{
    warren_delivery *delivery = site_take(site, queue);
    assert_non_null(delivery);
    struct received received = {number_in(warren_delivery_body(delivery)),
                                warren_delivery_redelivered(delivery),
                                warren_delivery_count(delivery)};
    assert_ok(warren_delivery_ack(delivery));
    return received;
}

void site_expect(struct site *site, const char *queue, unsigned first, unsigned last)
{
    for (unsigned number = first; number <= last; number++) {
        assert_int_equal(site_receive(site, queue).number, number);
    }
}

static bool keep_report(void *context, const warren_queue_report *report)
{
    *(warren_queue_report *)context = *report;
    return false;
}

warren_queue_report site_report(struct site *site, const char *queue)
{
    warren_queue_report report = {0};
    assert_ok(
        warren_queue_list(site->channel, &(warren_filter){.name = queue}, keep_report, &report));
    assert_non_null(report.name);
    return report;
}

warren_broker_report site_inspect(struct site *site)
{
    warren_broker_report report;
    assert_ok(warren_broker_inspect(site->channel, &report));
    return report;
}

void site_await_ready(struct site *site, const char *queue, uint64_t ready)
{
    for (unsigned rounds = 0; site_report(site, queue).ready != ready;) {
        keep_waiting(&rounds);
        warren_broker_run_timers(site->broker);
    }
}
