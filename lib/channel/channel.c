/* Opening and closing channels, and the checks that calls on one begin with. */
#include "channel/channel.h"

#include "channel/completion.h"
#include "channel/consumer.h"
#include "channel/partial_body.h"
#include "channel/rights.h"
#include "channel/room.h"
#include "channel/transaction.h"
#include "queue/settling.h"

enum {
    DEFAULT_PUBLISH_TIMEOUT_MS = 5000
};

static void channel_destroy(struct counted *counted)
{
    warren_channel *channel = CONTAINER_OF(counted, warren_channel, counted);
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->clients->registry);
    warren__list_remove(&channel->link);
    warren__mutex_unlock(&broker->clients->registry);
    warren__ledger_destroy(&channel->ledger);
    warren__release(&channel->connection->counted);
    warren__free(&broker->host, channel);
}

static bool channel_init(warren_channel *channel, warren_connection *connection,
                         const warren_channel_options *options)
{
    warren_broker *broker = connection->broker;
    warren__counted_init(&channel->counted, channel_destroy);
    warren__retain(&connection->counted);
    channel->broker = broker;
    channel->vhost = connection->vhost;
    channel->connection = connection;
    channel->owns_connection = !options->connection;
    channel->caller = (struct caller){connection->vhost, &connection->owner, &channel->error};
    channel->options = *options;
    channel->options.vhost = NULL;
    channel->options.error = NULL;
    if (!options->publish_timeout_ms) {
        channel->options.publish_timeout_ms = DEFAULT_PUBLISH_TIMEOUT_MS;
    }
    channel->carver.account = channel->vhost ? channel->vhost->services.account : NULL;
    channel->ledger.host = &broker->host;
    channel->ledger.timers = &broker->timers;
    channel->ledger.owner = &channel->counted;
    channel->ledger.max_properties_bytes =
        channel->options.max_properties_bytes ? channel->options.max_properties_bytes : SIZE_MAX;
    channel->ledger.services = channel->vhost ? &channel->vhost->services : NULL;
    channel->ledger.memory = &broker->memory;
    channel->ledger.waits = warren__channel_waits(channel);
    channel->ledger.reports_events = broker->options.on_event;
    channel->ledger.is_remote = connection->options.protocol;
    channel->ledger.account = channel->carver.account;
    channel->ledger.can_page = broker->journal;
    channel->ledger.large_bytes =
        broker->journal && channel->vhost
            ? warren__small_bytes(atomic_load(&channel->carver.account->limit))
            : SIZE_MAX;
    channel->ledger.stalled_since_ns = &connection->stalled_since_ns;
    warren__completions_init(channel);
    warren__list_init(&channel->link);
    warren__ledger_init(&channel->ledger);
    return !channel->vhost || !warren__channel_waits(channel) ||
           warren__ledger_stock(&channel->ledger, true);
}

static warren_status channel_register(warren_channel *channel, warren_error *error)
{
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->clients->registry);
    bool ended = channel->connection->ended || atomic_load(&broker->shut_down);
    if (!ended) {
        channel->id = ++broker->clients->channels_opened;
        channel->slot = (unsigned)(channel->id % READER_SLOTS);
        warren__list_append(&broker->clients->channels, &channel->link);
        warren__list_append(&channel->connection->channels, &channel->connection_link);
    }
    warren__mutex_unlock(&broker->clients->registry);
    return ended ? FAIL(error, WARREN_ERR_CLOSED, "the connection has been ended") : WARREN_OK;
}

static warren_status channel_create(warren_connection *connection,
                                    const warren_channel_options *options,
                                    warren_channel **out_channel)
{
    const warren_host *host = &connection->broker->host;
    warren_channel *channel = warren__allocate_zeroed(host, sizeof *channel);
    if (!channel ||
        !warren__doorbell_init(&channel->ledger.bell, host, options->on_wake, options->context)) {
        warren__free(host, channel);
        return FAIL_NO_MEMORY(options->error);
    }
    warren_status status = channel_init(channel, connection, options)
                               ? channel_register(channel, options->error)
                               : FAIL_NO_MEMORY(options->error);
    if (status == WARREN_OK) {
        *out_channel = channel;
    } else {
        warren__release(&channel->counted);
    }
    return status;
}

warren_status warren_channel_open(warren_broker *broker, const warren_channel_options *options,
                                  warren_channel **out_channel)
{
    warren_channel_options given = options ? *options : (warren_channel_options){0};
    if (out_channel) {
        *out_channel = NULL;
    }
    if (!broker || !out_channel) {
        return FAIL(given.error, WARREN_ERR_INVALID, "a channel needs a broker and a place to go");
    }
    if (IS_WARREN_ZERO(given.max_properties_bytes)) {
        return FAIL_ZERO(given.error, "max_properties_bytes");
    }
    if (given.connection) {
        return given.connection->broker == broker
                   ? channel_create(given.connection, &given, out_channel)
                   : FAIL(given.error, WARREN_ERR_INVALID, "the connection is another broker's");
    }
    warren_connection *own;
    warren_status status = warren__connection_create(
        broker, &(warren_connection_options){.vhost = given.vhost, .error = given.error},
        given.no_vhost, &own);
    if (status == WARREN_OK) {
        status = channel_create(own, &given, out_channel);
        if (status != WARREN_OK) {
            warren_connection_close(own);
        }
    }
    return status;
}

void warren__channel_tally(warren_channel *channel, warren_counters *counters)
{
    counters->published += atomic_load(&channel->published);
    counters->returned += atomic_load(&channel->returned);
    counters->dropped[WARREN_REASON_UNROUTABLE] += atomic_load(&channel->unroutable);
    warren__ledger_add_tally(&channel->ledger, counters);
}

static void channel_unregister(warren_channel *channel)
{
    warren_broker *broker = channel->broker;
    warren__mutex_lock(&broker->clients->registry);
    warren__list_remove(&channel->connection_link);
    warren__map_free(&broker->host, &channel->consumers);
    if (channel->vhost) {
        warren__channel_tally(channel, &channel->vhost->channel_totals);
    }
    warren__mutex_unlock(&broker->clients->registry);
}

void warren_channel_close(warren_channel *channel)
{
    if (!channel || channel->closed) {
        return;
    }
    warren_broker *broker = channel->broker;
    struct ledger *ledger = &channel->ledger;
    channel->closed = true;
    warren__doorbell_silence(&ledger->bell);
    warren__doorbell_set(&ledger->bell, BELL_CLOSED);
    warren__completions_close(channel);
    warren__transaction_discard(channel);
    warren__partial_end(channel, false);
    warren__channel_close_consumers(channel);
    warren__ledger_close(ledger);
    if (channel->asked_ns) {
        atomic_store(&channel->connection->stalled_since_ns, 0);
    }
    warren__route_cache_free(&broker->host, &channel->routes);
    warren__carver_close(&channel->carver);
    for (size_t at = 0; at < COUNT_OF(channel->properties); at++) {
        warren__buffer_free(&broker->host, &channel->properties[at]);
    }
    channel_unregister(channel);
    if (channel->owns_connection) {
        warren_connection_close(channel->connection);
    }
    warren__ledger_abandon(ledger);
    warren__memory_notify(&broker->memory);
}

const char *warren_channel_error(const warren_channel *channel)
{
    return channel ? channel->error.text : "there is no channel";
}

warren_status warren__channel_lacks_result(warren_channel *channel, const char *result)
{
    return FAIL(channel ? &channel->error : NULL, WARREN_ERR_INVALID,
                "there is no place for the %s to go", result);
}

warren_status warren__channel_refuse(warren_channel *channel)
{
    if (!warren__channel_is_ended(channel)) {
        return FAIL(&channel->error, WARREN_ERR_STATE, "the channel was opened with no vhost");
    }
    warren__mutex_lock(&channel->broker->clients->registry);
    const char *reason = channel->connection->end_reason;
    warren__explain(&channel->error, "%s", reason ? reason : "the channel is closed");
    warren__mutex_unlock(&channel->broker->clients->registry);
    return WARREN_ERR_CLOSED;
}

warren_status warren__channel_enter_named(warren_channel *channel, bool is_queue, const char *name)
{
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK || (name && !*name && !is_queue)) {
        return status;
    }
    return warren__check_name(name, warren__resource_kind(is_queue), &channel->error);
}

warren_status warren__channel_permit(warren_channel *channel, warren_right right, bool is_queue,
                                     const char *name)
{
    if (!channel->connection->options.user) {
        return WARREN_OK;
    }
    return warren__access_check(channel->connection, right, warren__resource_kind(is_queue),
                                *name ? name : "amq.default", &channel->error);
}

warren_status warren__channel_find_queue(warren_channel *channel, const char *name,
                                         struct named_queue **out_queue)
{
    warren_status status = warren__channel_enter_named(channel, true, name);
    if (status == WARREN_OK) {
        status = warren__channel_permit(channel, WARREN_RIGHT_READ, true, name);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct resource *resource =
        warren__resource_find(channel->vhost, true, warren_text(name), channel->slot);
    if (!resource) {
        return warren__caller_not_found(&channel->caller, true, warren_text(name));
    }
    status = warren__caller_check_owner(&channel->caller, warren__as_queue(resource));
    if (status == WARREN_OK) {
        *out_queue = warren__as_queue(resource);
    } else {
        warren__release(&resource->counted);
    }
    return status;
}
