#include "channel/clients.h"

#include "channel/channel.h"

void warren__clients_init(warren_broker *broker)
{
    struct clients *clients = broker->clients;
    warren__uploads_init(&clients->uploads, &broker->host);
    warren__mutex_init(&clients->registry, &broker->host, LOCK_REGISTRY);
    warren__list_init(&clients->connections);
    warren__list_init(&clients->channels);
}

void warren__clients_destroy(warren_broker *broker)
{
    LIST_EACH (link, &broker->clients->channels) {
        warren__release(&CONTAINER_OF(link, warren_channel, link)->counted);
    }
    warren__mutex_destroy(&broker->clients->registry);
    warren__uploads_destroy(&broker->clients->uploads);
}

static bool connection_is_any(warren_connection *connection, const void *context)
{
    (void)connection;
    (void)context;
    return true;
}

void warren_broker_shutdown(warren_broker *broker)
{
    if (!broker) {
        return;
    }
    warren__mutex_lock(&broker->clients->registry);
    atomic_store(&broker->shut_down, true);
    warren__mutex_unlock(&broker->clients->registry);
    warren__connections_end_if(broker, connection_is_any, NULL, "the broker has shut down");
}

void warren__clients_close(warren_broker *broker)
{
    struct clients *clients = broker->clients;
    warren__mutex_lock(&clients->registry);
    while (!warren__list_is_empty(&clients->connections)) {
        warren_connection *connection =
            CONTAINER_OF(clients->connections.previous, warren_connection, link);
        warren__mutex_unlock(&clients->registry);
        warren_connection_close(connection);
        warren__mutex_lock(&clients->registry);
    }
    warren__mutex_unlock(&clients->registry);
}

void warren__clients_total(struct vhost *vhost, warren_vhost_report *report)
{
    struct clients *clients = vhost->broker->clients;
    warren__mutex_lock(&clients->registry);
    report->counters = vhost->channel_totals;
    LIST_EACH (link, &clients->connections) {
        warren_connection *connection = CONTAINER_OF(link, warren_connection, link);
        if (connection->vhost == vhost && connection->logged_in) {
            report->connections++;
            LIST_EACH (member, &connection->channels) {
                report->channels++;
                warren__channel_tally(CONTAINER_OF(member, warren_channel, connection_link),
                                      &report->counters);
            }
        }
    }
    warren__mutex_unlock(&clients->registry);
}

struct gathering {
    warren_filter filter;
    struct buffer *found;
};

static bool filter_admits_text(const char *wanted, const char *text)
{
    return !wanted || (text && strcmp(wanted, text) == 0);
}

static bool clients_add(const struct gathering *gathering, struct listed_client client)
{
    return warren__buffer_append(&client.connection->broker->host, gathering->found, &client,
                                 sizeof client);
}

static void clients_add_consumers(const struct gathering *gathering, warren_channel *channel)
{
    MAP_EACH (cell, &channel->consumers) {
        warren_consumer *consumer = CONTAINER_OF(cell, warren_consumer, tag_cell);
        const struct named_queue *queue = warren__named_of(consumer->queue);
        if (queue->role == ROLE_ORDINARY &&
            filter_admits_text(gathering->filter.name, warren__resource_name(&queue->resource)) &&
            clients_add(gathering,
                        (struct listed_client){channel->connection, channel, consumer, 0, false})) {
            warren__consumer_hold(consumer);
        }
    }
}

static void clients_add_connection(const struct gathering *gathering, warren_connection *connection,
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
            clients_add_consumers(gathering, channel);
        } else if (level == CLIENT_CHANNELS && clients_add(gathering, one)) {
            warren__retain(&channel->counted);
        }
    }
    if (level == CLIENT_CONNECTIONS && clients_add(gathering, whole)) {
        warren__retain(&connection->counted);
    }
}

void warren__clients_gather(warren_broker *broker, warren_filter filter, enum client_level level,
                            struct buffer *found)
{
    const struct gathering *gathering = &(struct gathering){filter, found};
    warren__mutex_lock(&broker->clients->registry);
    LIST_EACH (link, &broker->clients->connections) {
        warren_connection *connection = CONTAINER_OF(link, warren_connection, link);
        if (connection->logged_in &&
            filter_admits_text(gathering->filter.vhost, connection->options.vhost) &&
            (level == CLIENT_CONSUMERS ||
             filter_admits_text(gathering->filter.name, connection->options.name))) {
            clients_add_connection(gathering, connection, level);
        }
    }
    warren__mutex_unlock(&broker->clients->registry);
}
