#include "scene.h"

#include <poll.h>

warren_broker *broker;
warren_channel *channel;
struct fake_clock scene_clock;
struct counting_allocator scene_allocator;
struct log_catcher scene_log;

static char letters_seen[1024];

void scene_reopen(warren_broker_options options)
{
    warren_broker_close(broker);
    broker = NULL;
    options.manual_timers = true;
    options.host = (warren_host){.allocator = counting_allocator_hooks(&scene_allocator),
                                 .clock = fake_clock_hooks(&scene_clock),
                                 .log = log_catcher_hooks(&scene_log),
                                 .threads = options.host.threads};
    assert_ok(warren_broker_open(&options, &broker));
    assert_ok(warren_channel_open(broker, NULL, &channel));
}

int scene_open(void **state)
{
    (void)state;
    memset(&scene_clock, 0, sizeof scene_clock);
    memset(&scene_allocator, 0, sizeof scene_allocator);
    memset(&scene_log, 0, sizeof scene_log);
    REOPEN(.ephemeral = true);
    return 0;
}

int scene_close(void **state)
{
    (void)state;
    warren_broker *closing = broker;
    broker = NULL;
    warren_broker_close(closing);
    assert_int_equal(scene_allocator.live_blocks, 0);
    return 0;
}

void advance(uint64_t ms)
{
    fake_clock_advance(&scene_clock, ms);
    for (int rounds = 0; warren_broker_run_timers(broker) == 0; rounds++) {
        assert_true(rounds < 100000);
    }
}

warren_channel *open_channel(warren_channel_options options)
{
    warren_channel *opened;
    assert_ok(warren_channel_open(broker, &options, &opened));
    return opened;
}

warren_consumer *open_consumer(warren_channel *on, warren_consumer_options options)
{
    warren_consumer *consumer;
    assert_ok(warren_consumer_open(on, &options, &consumer));
    return consumer;
}

void put(const char *queue, const char *letters)
{
    for (; *letters; letters++) {
        PUBLISH(.routing_key = queue, .body = {letters, 1});
    }
}

warren_delivery *get(const char *queue)
{
    warren_delivery *delivery;
    assert_ok(warren_queue_get(channel, queue, false, &delivery, NULL));
    return delivery;
}

warren_delivery *next(warren_consumer *consumer)
{
    warren_delivery *delivery;
    assert_ok(warren_consumer_next(consumer, 0, &delivery));
    return delivery;
}

static void note(warren_bytes body, bool redelivered)
{
    size_t size = strlen(letters_seen);
    assert_true(size + body.size + 2 <= sizeof letters_seen);
    if (body.size) {
        memcpy(letters_seen + size, body.data, body.size);
    }
    stpcpy(letters_seen + size + body.size, redelivered ? "'" : "");
}

const char *drain(const char *queue)
{
    warren_delivery *delivery;
    warren_status status;
    letters_seen[0] = '\0';
    while ((status = warren_queue_get(channel, queue, true, &delivery, NULL)) == WARREN_OK) {
        note(warren_delivery_body(delivery), warren_delivery_redelivered(delivery));
        warren_delivery_release(delivery);
    }
    assert_status(status, WARREN_ERR_EMPTY);
    return letters_seen;
}

const char *receive(warren_consumer *consumer)
{
    warren_delivery *delivery;
    warren_status status;
    letters_seen[0] = '\0';
    while ((status = warren_consumer_next(consumer, 0, &delivery)) == WARREN_OK) {
        note(warren_delivery_body(delivery), warren_delivery_redelivered(delivery));
        warren_delivery_release(delivery);
    }
    assert_status(status, WARREN_ERR_TIMEOUT);
    return letters_seen;
}

static bool note_peeked(void *context, const warren_peeked *peeked)
{
    (void)context;
    note(peeked->content.body, peeked->redelivered);
    return true;
}

const char *peek(const char *queue)
{
    letters_seen[0] = '\0';
    assert_ok(warren_queue_peek(channel, queue, sizeof letters_seen, note_peeked, NULL));
    return letters_seen;
}

static bool copy_queue_report(void *copy, const warren_queue_report *report)
{
    *(warren_queue_report *)copy = *report;
    return true;
}

static warren_queue_report find_queue(const char *name)
{
    warren_queue_report report = {0};
    warren_channel *admin = CHANNEL(.no_vhost = true);
    assert_ok(warren_queue_list(admin, &(warren_filter){.vhost = "/", .name = name},
                                copy_queue_report, &report));
    warren_channel_close(admin);
    return report;
}

bool queue_exists(const char *name)
{
    return find_queue(name).name != NULL;
}

warren_queue_report queue_report(const char *name)
{
    warren_queue_report report = find_queue(name);
    assert_non_null(report.name);
    return report;
}

static bool copy_vhost_counters(void *copy, const warren_vhost_report *report)
{
    *(warren_counters *)copy = report->counters;
    return true;
}

warren_counters vhost_counters(void)
{
    warren_counters counters = {0};
    assert_ok(
        warren_vhost_list(channel, &(warren_filter){.vhost = "/"}, copy_vhost_counters, &counters));
    return counters;
}

size_t memory_in_use(void)
{
    warren_broker_report report;
    assert_ok(warren_broker_inspect(channel, &report));
    return report.memory_bytes;
}

bool exchange_exists(const char *name)
{
    warren_status status = TRY_EXCHANGE(.name = name, .passive = true);
    assert_true(status == WARREN_OK || status == WARREN_ERR_NOT_FOUND);
    return status == WARREN_OK;
}

warren_value field_of(warren_table table, const char *name)
{
    warren_value value = {0};
    if (!warren_table_find(table, name, &value)) {
        fail_msg("there is no field '%s'", name);
    }
    return value;
}

warren_value header_of(const warren_delivery *delivery, const char *name)
{
    return field_of(warren_delivery_properties(delivery).headers, name);
}

bool has_header(const warren_delivery *delivery, const char *name)
{
    warren_value value;
    return warren_table_find(warren_delivery_properties(delivery).headers, name, &value);
}

warren_value string_value(const char *string)
{
    return warren_field_string("", string).value;
}

bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) == 1;
}

const char *long_name(size_t size)
{
    static char name[1001];
    memset(name, 'n', sizeof name - 1);
    return name + sizeof name - 1 - size;
}

void check_done(warren_status status, const char *file, int line)
{
    check_status(status, WARREN_OK, status == WARREN_OK ? "" : warren_channel_error(channel), file,
                 line);
}

void check_fails(warren_status status, warren_status expected, const char *words, const char *file,
                 int line)
{
    check_status(status, expected, warren_channel_error(channel), file, line);
    check_contains(warren_channel_error(channel), words, file, line);
}
