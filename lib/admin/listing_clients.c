/* Listings of connections, channels and consumers, which work as those in listing.c do. */
#include "admin/admin.h"
#include "admin/listing.h"

static bool clients_report_connection(const struct listing *listing,
                                      const struct listed_client *client)
{
    const warren_connection *connection = client->connection;
    warren_connection_report report = {.id = connection->owner.id,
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
                                    .connection_id = client->connection->owner.id,
                                    .connection_name = owner->name,
                                    .user = owner->user,
                                    .number = channel->options.number,
                                    .confirming = atomic_load(&channel->confirming),
                                    .blocked = client->blocked,
                                    .consumers = (uint32_t)client->members};
    warren__channel_tally(channel, &report.counters);
    warren__ledger_report(&channel->ledger, &report);
    return listing->visit.channel(listing->context, &report);
}

static bool clients_report_consumer(const struct listing *listing,
                                    const struct listed_client *client)
{
    warren_consumer *consumer = client->consumer;
    struct queue *queue = consumer->queue;
    const warren_connection_options *owner = &client->connection->options;
    warren_consumer_report report = {.vhost = owner->vhost,
                                     .queue = warren__queue_name(queue),
                                     .tag = consumer->options.tag,
                                     .channel_id = client->channel->id,
                                     .channel_number = client->channel->options.number,
                                     .connection_id = client->connection->owner.id,
                                     .connection_name = owner->name,
                                     .user = owner->user,
                                     .prefetch = consumer->options.prefetch,
                                     .priority = consumer->options.priority,
                                     .auto_ack = consumer->options.auto_ack,
                                     .exclusive = consumer->options.exclusive,
                                     .arguments = consumer->options.arguments};
    return !warren__consumer_report(consumer, &report) ||
           listing->visit.consumer(listing->context, &report);
}

static warren_status clients_list(struct listing *listing, enum client_level level,
                                  bool (*report)(const struct listing *,
                                                 const struct listed_client *))
{
    warren__clients_gather(listing->channel->broker, listing->filter, level, &listing->text);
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
