#include "rig.h"

static warren_status meddle_read(void *context, void *buffer, size_t capacity, size_t *out_size)
{
    struct fixture *fixture = context;
    enum meddling meddling = fixture->meddling;
    warren_status status;
    do {
        status = fixture->inner.read(fixture->inner.context, buffer,
                                     meddling == MEDDLE_TRICKLE ? 1 : capacity, out_size);
    } while (status == WARREN_OK && meddling == MEDDLE_SWALLOW);
    if (status == WARREN_OK && meddling == MEDDLE_CORRUPT) {
        size_t at = generator_below(&fixture->generator, 4 * *out_size);
        if (at < *out_size) {
            ((uint8_t *)buffer)[at] = (uint8_t)generator_next(&fixture->generator);
        }
    }
    return status;
}

static warren_status meddle_write(void *context, const warren_bytes *parts, size_t count,
                                  size_t *out_size)
{
    const struct fixture *fixture = context;
    return fixture->inner.write(fixture->inner.context, parts, count, out_size);
}

static warren_status meddle(void *context, const warren_stream *inner, warren_peer *peer,
                            warren_stream *out_stream)
{
    struct fixture *fixture = context;
    (void)peer;
    fixture->inner = *inner;
    fixture->connections++;
    *out_stream = (warren_stream){.read = meddle_read, .write = meddle_write, .context = fixture};
    return WARREN_OK;
}

static void site_open(struct site *site, warren_broker_options options)
{
    assert_ok(warren_broker_open(&options, &site->broker));
    assert_ok(warren_channel_open(site->broker, NULL, &site->channel));
}

void near_open(struct fixture *fixture, warren_broker_options options)
{
    options.host = (warren_host){.allocator = counting_allocator_hooks(&fixture->allocator),
                                 .log = log_catcher_hooks(&fixture->log)};
    site_open(&fixture->near, options);
    assert_ok(warren_links_open(fixture->near.broker,
                                &(warren_links_options){.wrapper = {meddle, fixture}},
                                &fixture->links));
}

void far_open(struct fixture *fixture, warren_broker_options options)
{
    options.ephemeral = true;
    site_open(&fixture->far, options);
    assert_ok(
        warren_user_set(fixture->far.channel, &(warren_user){.name = "me", .password = "hunter2"}));
    assert_ok(warren_permission_set(fixture->far.channel,
                                    &(warren_permission){"me", "/", ".*", ".*", ".*"}));
    warren_amqp_options amqp = {.listener.address = fixture->address};
    assert_ok(warren_amqp_listen(fixture->far.broker, &amqp, &fixture->listener));
    (void)snprintf(fixture->address, sizeof fixture->address, "%s",
                   warren_listener_address(fixture->listener));
    (void)snprintf(fixture->uri, sizeof fixture->uri, "amqps://me:hunter2@%s?heartbeat=30",
                   fixture->address);
}

int set_up(void **state)
{
    struct fixture *fixture = calloc(1, sizeof *fixture);
    assert_non_null(fixture);
    strcpy(fixture->address, "127.0.0.1:0");
    fixture->generator = generator_seeded(1);
    near_open(fixture, (warren_broker_options){.ephemeral = true});
    far_open(fixture, (warren_broker_options){0});
    *state = fixture;
    return 0;
}

int tear_down(void **state)
{
    struct fixture *fixture = *state;
    warren_broker_close(fixture->near.broker);
    warren_broker_close(fixture->far.broker);
    assert_false(log_catcher_saw(&fixture->log, "hunter"));
    assert_int_equal(fixture->allocator.live_blocks, 0);
    free(fixture);
    return 0;
}

static bool keep_report(void *context, const warren_link_report *report)
{
    struct fixture *fixture = context;
    fixture->listed = true;
    fixture->report = *report;
    (void)snprintf(fixture->text, sizeof fixture->text, "%s %s %s", report->source.uri,
                   report->destination.uri, report->reason);
    return true;
}

const warren_link_report *look(struct fixture *fixture)
{
    fixture->listed = false;
    fixture->report = (warren_link_report){0};
    fixture->text[0] = '\0';
    assert_ok(warren_link_list(fixture->links, keep_report, fixture));
    assert_null(strstr(fixture->text, "hunter"));
    return &fixture->report;
}

void await_running(struct fixture *fixture)
{
    assert_soon(look(fixture)->state == WARREN_LINK_RUNNING);
}

void await_failure(struct fixture *fixture, const char *part)
{
    assert_soon(look(fixture)->state == WARREN_LINK_FAILED && strstr(fixture->text, part));
}

void declare(const struct site *site, warren_queue_options options)
{
    options.durable = true;
    assert_ok(warren_queue_declare(site->channel, &options, NULL));
}

warren_queue_info inspect(const struct site *site, const char *queue)
{
    warren_queue_info info = {0};
    (void)warren_queue_declare(site->channel,
                               &(warren_queue_options){.name = queue, .passive = true}, &info);
    return info;
}

void send_numbers(const struct site *site, const char *queue, int first, int count)
{
    for (int number = first; number < first + count; number++) {
        warren_message message = {.routing_key = queue,
                                  .body = {&number, sizeof number},
                                  .properties = &(warren_properties){.delivery_mode = 2}};
        assert_ok(warren_publish(site->channel, &message));
    }
}

warren_delivery *receive(const struct site *site, const char *queue)
{
    warren_delivery *delivery = NULL;
    assert_soon(warren_queue_get(site->channel, queue, true, &delivery, NULL) == WARREN_OK);
    return delivery;
}

int receive_number(const struct site *site, const char *queue)
{
    int number;
    warren_delivery *delivery = receive(site, queue);
    assert_int_equal(warren_delivery_body(delivery).size, sizeof number);
    memcpy(&number, warren_delivery_body(delivery).data, sizeof number);
    warren_delivery_release(delivery);
    return number;
}

void expect_numbers(const struct site *site, const char *queue, int first, int count)
{
    for (int number = first; number < first + count; number++) {
        assert_int_equal(receive_number(site, queue), number);
    }
}

struct route route_for(struct fixture *fixture, enum direction direction)
{
    struct route route = {
        .from = direction == INWARD ? &fixture->far : &fixture->near,
        .to = direction == OUTWARD ? &fixture->far : &fixture->near,
        .link = {.name = "l",
                 .source = {.uri = direction == INWARD ? fixture->uri : NULL, .queue = "from"},
                 .destination = {.uri = direction == OUTWARD ? fixture->uri : NULL, .queue = "to"},
                 .reconnect_delay_s = 1}};
    declare(route.from, (warren_queue_options){.name = "from"});
    return route;
}

void start(struct fixture *fixture, const struct route *route)
{
    assert_ok(warren_link_set(fixture->near.channel, &route->link));
}

void stop(struct fixture *fixture)
{
    assert_ok(warren_link_delete(fixture->near.channel, NULL, "l"));
    assert_soon(look(fixture) && !fixture->listed);
}
