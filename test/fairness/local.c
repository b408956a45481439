/* A client that uses the C API. */
#include "client.h"

enum {
    BATCH_MAX = 8,
    SOURCES_MAX = 64
};

struct local {
    struct client client;
    warren_broker *broker;
    warren_connection *connection;
    warren_channel *channel;
    warren_consumer *consumer;
    warren_delivery *held[BATCH_MAX]; /* From the latest fetch, unless settled since. */
    struct source {
        struct local *local;
    } sources[SOURCES_MAX];
};

static struct local *local_of(struct client *client)
{
    return CONTAINER_OF(client, struct local, client);
}

static void expect_done(struct local *local, warren_status status)
{
    const char *sentence = warren_channel_error(local->channel);
    if (status == WARREN_ERR_FULL || status == WARREN_ERR_TOO_LARGE) {
        client_note_refusal(&local->client, warren_text(sentence));
    } else if (status != WARREN_OK) {
        give_up("%s: %s", warren_status_text(status), sentence);
    }
}

static void open_channel(struct local *local, int publish_timeout_ms)
{
    warren_channel_options options = {.connection = local->connection,
                                      .publish_timeout_ms = publish_timeout_ms};
    CHECK_OK(warren_channel_open(local->broker, &options, &local->channel));
}

static struct client *local_open(struct site *site, const char *vhost)
{
    struct local *local = must_allocate(1, sizeof *local);
    local->broker = site->broker;
    warren_connection_options options = {.vhost = vhost};
    CHECK_OK(warren_connection_open(site->broker, &options, &local->connection));
    open_channel(local, PATIENCE_MS);
    return &local->client;
}

static void release_held(struct local *local)
{
    for (size_t i = 0; i < BATCH_MAX; i++) {
        warren_delivery_release(local->held[i]);
        local->held[i] = NULL;
    }
}

static void local_close(struct client *client)
{
    release_held(local_of(client));
    warren_connection_close(local_of(client)->connection);
}

static void local_declare(struct client *client, const char *queue)
{
    struct local *local = local_of(client);
    warren_queue_options options = {.name = queue, .durable = true};
    expect_done(local, warren_queue_declare(local->channel, &options, NULL));
}

static void local_publish(struct client *client, const warren_message *message)
{
    struct local *local = local_of(client);
    expect_done(local, warren_publish(local->channel, message));
}

static bool local_begin_upload(struct client *client, const warren_message *message)
{
    struct local *local = local_of(client);
    warren_channel_close(local->channel);
    open_channel(local, 1);
    warren_status status = warren_body_begin(local->channel, message->body.size);
    for (size_t at = 0; status == WARREN_OK && at + 4 * KIB < message->body.size; at += 4 * KIB) {
        warren_bytes part = {(const uint8_t *)message->body.data + at, 4 * KIB};
        status = warren_body_append(local->channel, part);
    }
    CHECK(status == WARREN_OK || status == WARREN_ERR_FULL);
    return status == WARREN_OK;
}

static bool local_send(struct client *client)
{
    (void)client;
    return true;
}

static void local_use_confirms(struct client *client)
{
    (void)client;
}

static void local_sync(struct client *client)
{
    expect_done(local_of(client), warren_channel_sync(local_of(client)->channel));
}

static void local_transact(struct client *client, bool commit)
{
    struct local *local = local_of(client);
    expect_done(local,
                (commit ? warren_transaction_commit : warren_transaction_select)(local->channel));
}

static void note(struct local *local, const warren_delivery *delivery, unsigned source)
{
    struct received received = {.tag = warren_delivery_tag(delivery),
                                .source = source,
                                .redelivered = warren_delivery_redelivered(delivery)};
    client_note_delivery(&local->client, received, warren_delivery_body(delivery));
}

static void on_delivery(void *context, warren_delivery *delivery)
{
    struct source *source = context;
    note(source->local, delivery, (unsigned)(source - source->local->sources));
    warren_delivery_release(delivery);
}

static void local_consume(struct client *client, uint16_t prefetch)
{
    struct local *local = local_of(client);
    CHECK(client->sources < (client->way == C_CALLBACK ? SOURCES_MAX : 1));
    local->sources[client->sources].local = local;
    warren_consumer_options options = {.queue = client->queue.text,
                                       .prefetch = prefetch,
                                       .auto_ack = client->auto_ack,
                                       .push = client->way == C_PUSH,
                                       .on_delivery =
                                           client->way == C_CALLBACK ? on_delivery : NULL,
                                       .context = &local->sources[client->sources]};
    expect_done(local, warren_consumer_open(local->channel, &options, &local->consumer));
}

static warren_status take(struct local *local)
{
    struct client *client = &local->client;
    size_t count = 0;
    switch (client->way) {
    case C_BATCH:
        return warren_consumer_next_batch(local->consumer, 1, local->held, BATCH_MAX, &count);
    case C_CALLBACK:
        return warren_channel_dispatch(local->channel, 1, NULL);
    case C_GET:
        return warren_queue_get(local->channel, client->queue.text, client->auto_ack, local->held,
                                NULL);
    default:
        return warren_consumer_next(local->consumer, 1, local->held);
    }
}

static void local_fetch(struct client *client)
{
    struct local *local = local_of(client);
    release_held(local);
    warren_status status = take(local);
    if (status == WARREN_ERR_EMPTY) {
        nap();
    } else if (status != WARREN_ERR_TIMEOUT) {
        expect_done(local, status);
    }
    for (size_t i = 0; i < BATCH_MAX && local->held[i]; i++) {
        note(local, local->held[i], 0);
    }
}

static warren_status settle_held(warren_delivery **held, warren_outcome outcome)
{
    warren_delivery *delivery = *held;
    *held = NULL;
    return outcome == WARREN_ACK      ? warren_delivery_ack(delivery)
           : outcome == WARREN_REJECT ? warren_delivery_reject(delivery)
                                      : warren_delivery_requeue(delivery);
}

static void local_settle(struct client *client, uint64_t tag, bool up_to, warren_outcome outcome)
{
    struct local *local = local_of(client);
    for (size_t i = 0; i < BATCH_MAX && !up_to; i++) {
        if (local->held[i] && warren_delivery_tag(local->held[i]) == tag) {
            CHECK_OK(settle_held(&local->held[i], outcome));
            return;
        }
    }
    expect_done(local, (up_to ? warren_channel_settle_up_to : warren_channel_settle)(local->channel,
                                                                                     tag, outcome));
}

const struct client_calls local_calls = {local_open,         local_close,        local_declare,
                                         local_publish,      local_begin_upload, local_send,
                                         local_use_confirms, local_sync,         local_transact,
                                         local_consume,      local_fetch,        local_settle};
