/* Listings of connections, channels and consumers, which work as those in listing.c do. */
#include "admin/listing.h"
#include "channel/channel.h"

enum client_level {
    CLIENT_CONNECTIONS,
    CLIENT_CHANNELS,
    CLIENT_CONSUMERS
};

/* Held at its deepest level, which keeps those above it. */
struct listed_client {
    warren_connection *connection;
    warren_channel *channel;
    warren_consumer *consumer;
    size_t members; /* A connection's channels, or a channel's consumers. */
    bool blocked;
};

static bool filter_admits_text(const char *wanted, const char *text)
{
    return !wanted || (text && strcmp(wanted, text) == 0);
}

static bool clients_add(struct listing *listing, struct listed_client client)
{
    return warren__buffer_append(listing->host, &listing->text, &client, sizeof client);
}

static void clients_add_consumers(struct listing *listing, warren_channel *channel)
{
    MAP_EACH (cell, &channel->consumers) {
        warren_consumer *consumer = CONTAINER_OF(cell, warren_consumer, tag_cell);
        const struct named_queue *queue = warren__named_of(consumer->queue);
        if (queue->role == ROLE_ORDINARY &&
            filter_admits_text(listing->filter.name, warren__resource_name(&queue->resource)) &&
            clients_add(listing,
                        (struct listed_client){channel->connection, channel, consumer, 0, false})) {
            warren__lock(&channel->ledger.lock);
            consumer->holds++;
            warren__unlock(&channel->ledger.lock);
        }
    }
}

static void clients_add_connection(struct listing *listing, warren_connection *connection,
                                   enum client_level level)
{
    struct listed_client whole = {.connection = connection};
    LIST_EACH (link, &connection->channels) {
        warren_channel *channel = CONTAINER_OF(link, warren_channel, connection_link);
        struct listed_client one = {connection, channel, NULL, channel->consumers.count,
                                    atomic_load(&channel->blocked)};
        whole.members++;
        whole.blocked |= one.blocked;
        if (level == CLIENT_CONSUMERS) {
            clients_add_consumers(listing, channel);
        } else if (level == CLIENT_CHANNELS && clients_add(listing, one)) {
            warren__retain(&channel->counted);
        }
    }
    if (level == CLIENT_CONNECTIONS && clients_add(listing, whole)) {
        warren__retain(&connection->counted);
    }
}

static bool clients_report_connection(const struct listing *listing,
                                      const struct listed_client *client)
{
    const warren_connection *connection = client->connection;
    warren_connection_report report = {.id = connection->id,
                                       .options = connection->options,
                                       .opened_wall_ms = connection->opened_wall_ms,
                                       .channels = (uint32_t)client->members,
                                       .blocked = client->blocked,
                                       .bytes_received = atomic_load(&connection->bytes_received),
                                       .bytes_sent = atomic_load(&connection->bytes_sent)};
    report.options.on_end = NULL;
    report.options.context = NULL;
    return listing->visit.connection(listing->context, &report);
}

static bool clients_report_channel(const struct listing *listing,
                                   const struct listed_client *client)
{
    warren_channel *channel = client->channel;
    const warren_connection_options *owner = &client->connection->options;
    warren_channel_report report = {.vhost = owner->vhost,
                                    .id = channel->id,
                                    .connection_id = client->connection->id,
                                    .connection_name = owner->name,
                                    .user = owner->user,
                                    .number = channel->options.number,
                                    .confirming = atomic_load(&channel->confirming),
                                    .blocked = client->blocked,
                                    .consumers = (uint32_t)client->members};
    warren__channel_tally(channel, &report.counters);
    warren__lock(&channel->ledger.lock);
    report.transactional = channel->ledger.transactional;
    report.prefetch = channel->ledger.prefetch;
    report.unacknowledged = channel->ledger.unsettled;
    warren__unlock(&channel->ledger.lock);
    return listing->visit.channel(listing->context, &report);
}

static bool clients_report_consumer(const struct listing *listing,
                                    const struct listed_client *client)
{
    warren_consumer *consumer = client->consumer;
    struct queue *queue = consumer->queue;
    const warren_connection_options *owner = &client->connection->options;
    warren_consumer_report report = {.vhost = owner->vhost,
                                     .queue =
                                         warren__resource_name(&warren__named_of(queue)->resource),
                                     .tag = consumer->options.tag,
                                     .channel_id = client->channel->id,
                                     .channel_number = client->channel->options.number,
                                     .connection_id = client->connection->id,
                                     .connection_name = owner->name,
                                     .user = owner->user,
                                     .prefetch = consumer->options.prefetch,
                                     .priority = consumer->options.priority,
                                     .auto_ack = consumer->options.auto_ack,
                                     .exclusive = consumer->options.exclusive,
                                     .arguments = consumer->options.arguments};
    warren__queue_lock(queue);
    bool attached = consumer->state != CONSUMER_DETACHED;
    report.active = !queue->active || queue->active == consumer;
    warren__lock(&consumer->ledger->lock);
    report.unacknowledged = report.auto_ack ? 0 : consumer->in_flight;
    warren__unlock(&consumer->ledger->lock);
    warren__queue_unlock(queue);
    return !attached || listing->visit.consumer(listing->context, &report);
}

static warren_status clients_list(struct listing *listing, enum client_level level,
                                  bool (*report)(const struct listing *,
                                                 const struct listed_client *))
{
    warren_broker *broker = listing->channel->broker;
    warren__mutex_lock(&broker->registry);
    LIST_EACH (link, &broker->connections) {
        warren_connection *connection = CONTAINER_OF(link, warren_connection, link);
        if (connection->logged_in &&
            filter_admits_text(listing->filter.vhost, connection->options.vhost) &&
            (level == CLIENT_CONSUMERS ||
             filter_admits_text(listing->filter.name, connection->options.name))) {
            clients_add_connection(listing, connection, level);
        }
    }
    warren__mutex_unlock(&broker->registry);
    listing->failed = listing->text.failed;
    const struct listed_client *clients = (void *)listing->text.data;
    for (size_t at = 0; at < listing->text.size / sizeof *clients; at++) {
        const struct listed_client *client = &clients[at];
        listing->stopped = !warren__listing_goes_on(listing) || !report(listing, client);
        if (client->consumer) {
            warren__consumer_let_go(client->consumer);
        } else {
            warren__release(client->channel ? &client->channel->counted
                                            : &client->connection->counted);
        }
    }
    return warren__listing_finish(listing);
}

warren_status warren_connection_list(warren_channel *channel, const warren_filter *filter,
                                     bool (*visit)(void *, const warren_connection_report *),
                                     void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.connection = visit;
    return status == WARREN_OK
               ? clients_list(&listing, CLIENT_CONNECTIONS, clients_report_connection)
               : status;
}

warren_status warren_channel_list(warren_channel *channel, const warren_filter *filter,
                                  bool (*visit)(void *, const warren_channel_report *),
                                  void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.channel = visit;
    return status == WARREN_OK ? clients_list(&listing, CLIENT_CHANNELS, clients_report_channel)
                               : status;
}

warren_status warren_consumer_list(warren_channel *channel, const warren_filter *filter,
                                   bool (*visit)(void *, const warren_consumer_report *),
                                   void *context)
{
    struct listing listing;
    warren_status status = warren__listing_start(&listing, channel, filter, visit, context);
    listing.visit.consumer = visit;
    return status == WARREN_OK ? clients_list(&listing, CLIENT_CONSUMERS, clients_report_consumer)
                               : status;
}
