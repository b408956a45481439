/* A client that uses the C API. */
#include "soak.h"

struct local {
    warren_connection *connection;
    warren_channel *channel;
    warren_consumer *consumer;
    warren_delivery *delivery; /* The latest. */
    warren_broker *broker;
};

static void expect_ok(struct local *local, warren_status status)
{
    if (status != WARREN_OK) {
        give_up("%s: %s", warren_status_text(status), warren_channel_error(local->channel));
    }
}

static void local_release(struct local *local)
{
    warren_delivery_release(local->delivery);
    local->delivery = NULL;
}

static void local_renew_channel(void *client)
{
    struct local *local = client;
    warren_channel_close(local->channel);
    warren_channel_options options = {.connection = local->connection,
                                      .publish_timeout_ms = WARREN_FOREVER};
    assert_ok(warren_channel_open(local->broker, &options, &local->channel));
}

static void *local_open(struct soak *soak)
{
    struct local *local = calloc(1, sizeof *local);
    assert_non_null(local);
    local->broker = soak->broker;
    assert_ok(warren_connection_open(soak->broker, NULL, &local->connection));
    local_renew_channel(local);
    return local;
}

static void local_close(void *client, bool abruptly)
{
    struct local *local = client;
    if (!abruptly) {
        warren_channel_close(local->channel);
    }
    warren_connection_close(local->connection);
    local_release(local);
    free(local);
}

static void local_publish(void *client, const warren_message *messages, size_t count, bool confirm)
{
    struct local *local = client;
    (void)confirm;
    expect_ok(local, warren_publish_batch(local->channel, messages, count, NULL));
}

static void local_consume(void *client, const char *queue, uint16_t prefetch)
{
    struct local *local = client;
    warren_consumer_options options = {.queue = queue, .prefetch = prefetch};
    expect_ok(local, warren_consumer_open(local->channel, &options, &local->consumer));
}

static bool local_receive(void *client, struct received *out_received)
{
    struct local *local = client;
    local_release(local);
    warren_status status = warren_consumer_next(local->consumer, NAP_MS, &local->delivery);
    if (status == WARREN_ERR_TIMEOUT) {
        return false;
    }
    expect_ok(local, status);
    *out_received = (struct received){warren_delivery_tag(local->delivery),
                                      warren_delivery_redelivered(local->delivery),
                                      warren_delivery_body(local->delivery)};
    return true;
}

static void local_settle(void *client, uint64_t tag, bool multiple, warren_outcome outcome)
{
    struct local *local = client;
    if (multiple) {
        expect_ok(local, warren_channel_settle_up_to(local->channel, tag, outcome));
    } else if (outcome == WARREN_ACK && local->delivery &&
               warren_delivery_tag(local->delivery) == tag) {
        assert_ok(warren_delivery_ack(local->delivery));
        local->delivery = NULL;
    } else {
        expect_ok(local, warren_channel_settle(local->channel, tag, outcome));
    }
}

static void local_declare(void *client, const char *queue, bool durable)
{
    struct local *local = client;
    warren_queue_options options = {.name = queue, .durable = durable, .exclusive = !durable};
    expect_ok(local, warren_queue_declare(local->channel, &options, NULL));
}

static void local_bind(void *client, const char *queue, const char *key, bool bound)
{
    struct local *local = client;
    warren_binding binding = {.exchange = "amq.topic", .key = key, .destination = queue};
    expect_ok(local, (bound ? warren_queue_bind : warren_queue_unbind)(local->channel, &binding));
}

static void local_remove(void *client, const char *queue)
{
    struct local *local = client;
    expect_ok(local, warren_queue_delete(local->channel, queue, 0, NULL));
}

const struct client_calls local_calls = {
    local_open,    local_close,  local_renew_channel, local_publish, local_consume,
    local_receive, local_settle, local_declare,       local_bind,    local_remove};
