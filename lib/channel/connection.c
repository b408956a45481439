#include "channel/channel.h"
#include "vhost/deletion.h"

static void connection_destroy(struct counted *counted)
{
    warren_connection *connection = CONTAINER_OF(counted, warren_connection, counted);
    const warren_host *host = &connection->broker->host;
    if (connection->vhost) {
        warren__release(&connection->vhost->counted);
    }
    warren__mutex_destroy(&connection->ending);
    warren__free(host, connection->end_reason);
    warren__free(host, connection);
}

/* One allocation holds the connection, its client properties and its strings. */
static warren_status connection_allocate(warren_broker *broker,
                                         const warren_connection_options *options,
                                         warren_connection **out_connection)
{
    warren_connection_options own = *options;
    const char **strings[] = {&own.user,      &own.name,      &own.protocol,
                              &own.mechanism, &own.peer_host, &own.local_host};
    size_t table_size;
    warren_status status = warren_table_encode(own.client_properties, NULL, 0, &table_size);
    if (status != WARREN_OK) {
        return FAIL(options->error, status, "the client properties are malformed or too deep");
    }
    size_t size = sizeof(warren_connection) + table_size;
    for (size_t at = 0; at < COUNT_OF(strings); at++) {
        size += warren_text(*strings[at]).size + 1;
    }
    warren_connection *connection = warren__allocate_zeroed(&broker->host, size);
    if (!connection) {
        return FAIL_NO_MEMORY(options->error);
    }
    uint8_t *end = (uint8_t *)(connection + 1);
    (void)warren_table_encode(own.client_properties, end, table_size, &table_size);
    own.client_properties = warren__table_view((warren_bytes){end, table_size});
    end += table_size;
    for (size_t at = 0; at < COUNT_OF(strings); at++) {
        if (*strings[at]) {
            const char *copy = (const char *)end;
            end = warren__store_bytes(end, warren_text(*strings[at])) + 1;
            *strings[at] = copy;
        }
    }
    own.password = (warren_bytes){0};
    own.vhost = NULL;
    own.error = NULL;
    warren__counted_init(&connection->counted, connection_destroy);
    connection->broker = broker;
    connection->options = own;
    connection->opened_wall_ms = warren__wall_ms(&broker->host);
    warren__list_init(&connection->channels);
    warren__list_init(&connection->owner.queues);
    warren__mutex_init(&connection->ending, &broker->host, LOCK_CONNECTION_ENDING);
    *out_connection = connection;
    return WARREN_OK;
}

warren_status warren__connection_create(warren_broker *broker,
                                        const warren_connection_options *options, bool no_vhost,
                                        warren_connection **out_connection)
{
    warren_connection *connection;
    warren_status status = connection_allocate(broker, options, &connection);
    if (status != WARREN_OK) {
        return status;
    }
    warren__mutex_lock(&broker->clients->registry);
    connection->vhost = no_vhost ? NULL : warren__vhost_find(broker, options->vhost);
    if (atomic_load(&broker->shut_down)) {
        status = FAIL(options->error, WARREN_ERR_CLOSED, "the broker has shut down");
    } else if (!no_vhost && !connection->vhost) {
        status = FAIL(options->error, WARREN_ERR_NOT_FOUND, "vhost '%.255s' not found",
                      options->vhost ? options->vhost : "/");
    } else {
        connection->options.vhost = connection->vhost ? connection->vhost->name : NULL;
        connection->owner.id = ++broker->clients->connections_opened;
        connection->logged_in = !options->user;
        warren__list_append(&broker->clients->connections, &connection->link);
    }
    warren__mutex_unlock(&broker->clients->registry);
    if (status == WARREN_OK) {
        *out_connection = connection;
    } else {
        warren__release(&connection->counted);
    }
    return status;
}

void warren_connection_close(warren_connection *connection)
{
    if (!connection) {
        return;
    }
    warren_broker *broker = connection->broker;
    warren__mutex_lock(&connection->ending);
    warren__mutex_lock(&broker->clients->registry);
    warren__list_remove(&connection->link);
    connection->ended = true;
    warren__mutex_unlock(&connection->ending);
    while (!warren__list_is_empty(&connection->channels)) {
        warren_channel *channel =
            CONTAINER_OF(connection->channels.next, warren_channel, connection_link);
        warren__mutex_unlock(&broker->clients->registry);
        channel->owns_connection = false;
        warren_channel_close(channel);
        warren__mutex_lock(&broker->clients->registry);
    }
    warren__mutex_unlock(&broker->clients->registry);
    warren_connection_buffer(connection, 0);
    if (connection->vhost) {
        warren__owner_delete_queues(connection->vhost, &connection->owner);
    }
    warren__release(&connection->counted);
}

size_t warren_connection_buffer(warren_connection *connection, size_t bytes)
{
    enum {
        STEP_BYTES = 4096
    }; /* So that small changes leave the shared counters alone. */
    if (!connection || !connection->vhost) {
        return STEP_BYTES;
    }
    struct account *account = connection->vhost->services.account;
    size_t before = connection->buffered_bytes;
    connection->buffered_bytes = bytes - bytes % STEP_BYTES;
    if (connection->buffered_bytes > before) {
        warren__account_charge(account, connection->buffered_bytes - before);
    } else if (connection->buffered_bytes < before) {
        warren__account_discharge(account, before - connection->buffered_bytes);
        warren__memory_notify(account->memory);
    }
    size_t share = warren__account_is_tight(account) ? warren__account_share(account) : SIZE_MAX;
    return MAX_OF(MIN_OF(share, atomic_load(&account->limit) / 16), (size_t)STEP_BYTES);
}

void warren_connection_count_bytes(warren_connection *connection, uint64_t received, uint64_t sent)
{
    atomic_fetch_add_explicit(&connection->bytes_received, received, memory_order_relaxed);
    atomic_fetch_add_explicit(&connection->bytes_sent, sent, memory_order_relaxed);
}

static void connection_end(warren_connection *connection, const char *reason)
{
    struct follow_up after;
    warren__follow_up_init(&after);
    warren_broker *broker = connection->broker;
    warren__mutex_lock(&connection->ending);
    warren__mutex_lock(&broker->clients->registry);
    if (!connection->ended) {
        connection->ended = true;
        connection->end_reason = warren__copy_bytes(&broker->host, warren_text(reason));
        if (connection->logged_in && connection->options.on_end) {
            warren__mutex_unlock(&broker->clients->registry);
            ASSERT_MAY_CALL_HOOK();
            connection->options.on_end(connection->options.context, reason);
            warren__mutex_lock(&broker->clients->registry);
        }
        LIST_EACH (link, &connection->channels) {
            struct ledger *ledger = &CONTAINER_OF(link, warren_channel, connection_link)->ledger;
            if (warren__doorbell_set(&ledger->bell, BELL_CLOSED)) {
                warren__follow_up_add_bell(&after, ledger);
            }
        }
    }
    warren__mutex_unlock(&broker->clients->registry);
    warren__follow_up_ring(&after);
    warren__mutex_unlock(&connection->ending);
}

/* Retains the connection that was opened next after `previous`, which may have closed since. */
static warren_connection *connection_after(warren_broker *broker, const warren_connection *previous)
{
    warren_connection *found = NULL;
    warren__mutex_lock(&broker->clients->registry);
    bool is_listed = previous && !warren__list_is_empty(&previous->link);
    for (struct list *link = is_listed ? previous->link.next : broker->clients->connections.next;
         link != &broker->clients->connections && !found; link = link->next) {
        warren_connection *connection = CONTAINER_OF(link, warren_connection, link);
        if (!previous || connection->owner.id > previous->owner.id) {
            warren__retain(&connection->counted);
            found = connection;
        }
    }
    warren__mutex_unlock(&broker->clients->registry);
    return found;
}

bool warren__connections_end_if(warren_broker *broker,
                                bool (*must_end)(warren_connection *, const void *context),
                                const void *context, const char *reason)
{
    /* Those that open meanwhile see the cause for themselves, and could keep this going. */
    warren__mutex_lock(&broker->clients->registry);
    uint64_t last_id = broker->clients->connections_opened;
    warren__mutex_unlock(&broker->clients->registry);

    bool any = false;
    for (warren_connection *connection = connection_after(broker, NULL); connection;) {
        if (must_end(connection, context)) {
            connection_end(connection, reason);
            any = true;
        }
        warren_connection *next =
            connection->owner.id < last_id ? connection_after(broker, connection) : NULL;
        warren__release(&connection->counted);
        connection = next;
    }
    return any;
}
