/* Connections, channels and consumers. Without the monitoring tag, users see only their own. */
#include <stdio.h>

#include "http/api.h"

struct client_name {
    char text[WARREN_NAME_MAX + 32];
};

/* One that the host opened with no name goes by its number. */
static struct client_name name_of_connection(const char *given, uint64_t id)
{
    struct client_name name;
    if (given && *given) {
        (void)snprintf(name.text, sizeof name.text, "%.255s", given);
    } else {
        (void)snprintf(name.text, sizeof name.text, "in-process #%llu", (unsigned long long)id);
    }
    return name;
}

static struct client_name name_of_channel(const char *connection, uint64_t id, unsigned number)
{
    struct client_name name = name_of_connection(connection, id);
    size_t used = strlen(name.text);
    (void)snprintf(name.text + used, sizeof name.text - used, " (%u)", number);
    return name;
}

static bool is_same_or_any(const char *wanted, const char *name)
{
    return !wanted || (name && strcmp(wanted, name) == 0);
}

/* What has no vhost is the broker looking at itself, as this module does. */
static bool may_see_client(const struct http_request *request, const char *vhost, const char *user)
{
    return vhost && (warren__request_has_tag(request, WARREN_TAG_MONITORING) ||
                     is_same_or_any(request->user, user));
}

static bool is_wanted_connection(const struct http_request *request,
                                 const warren_connection_report *connection, const char *name)
{
    return may_see_client(request, connection->options.vhost, connection->options.user) &&
           is_same_or_any(request->id.name, name) &&
           is_same_or_any(request->extra, connection->options.user);
}

static void put_connection_options(struct json_writer *json,
                                   const warren_connection_options *options)
{
    warren_value label;
    warren__json_put_bytes(json, "user", warren_text(options->user));
    warren__json_put_string(json, "type", options->peer_host ? "network" : "direct");
    warren__json_put_string(json, "protocol", options->protocol ? options->protocol : "C");
    warren__json_put_bytes(json, "auth_mechanism", warren_text(options->mechanism));
    warren__json_put_bytes(json, "peer_host", warren_text(options->peer_host));
    warren__json_put_count(json, "peer_port", options->peer_port);
    warren__json_put_bytes(json, "host", warren_text(options->local_host));
    warren__json_put_count(json, "port", options->local_port);
    warren__json_put_bool(json, "ssl", options->secure);
    warren__json_put_count(json, "timeout", options->heartbeat_s);
    warren__json_put_count(json, "frame_max", options->frame_max);
    warren__json_put_count(json, "channel_max", options->channel_max);
    warren__render_table(json, "client_properties", options->client_properties);
    if (warren_table_find(options->client_properties, "connection_name", &label)) {
        warren__render_value(json, "user_provided_name", &label);
    }
}

static bool list_connection_row(void *context, const warren_connection_report *connection)
{
    static const char *const names[] = {"recv_oct", "send_oct"};
    struct http_request *request = context;
    const char *vhost = connection->options.vhost;
    struct client_name name = name_of_connection(connection->options.name, connection->id);
    struct json_writer *json = is_wanted_connection(request, connection, name.text)
                                   ? warren__listing_begin_row(request, vhost, name.text)
                                   : NULL;
    if (!json) {
        return true;
    }
    warren__json_put_string(json, "name", name.text);
    warren__json_put_string(json, "node", request->site->node_name);
    warren__json_put_string(json, "state", connection->blocked ? "blocked" : "running");
    warren__json_put_count(json, "channels", connection->channels);
    warren__json_put_count(json, "connected_at", connection->opened_wall_ms);
    put_connection_options(json, &connection->options);
    uint64_t totals[] = {connection->bytes_received, connection->bytes_sent};
    struct statistics_subject subject = {"connection", vhost, name.text};
    warren__statistics_put(request, json, subject, names, totals, COUNT_OF(names));
    return warren__listing_end_row(request);
}

warren_status warren__api_connections(struct http_request *request)
{
    warren_filter filter = {.vhost = request->id.vhost};
    return warren__admin_outcome(
        request, warren_connection_list(request->admin, &filter, list_connection_row, request));
}

static bool close_wanted_connection(void *context, const warren_connection_report *connection)
{
    struct http_request *request = context;
    struct client_name name = name_of_connection(connection->options.name, connection->id);
    if (!is_wanted_connection(request, connection, name.text)) {
        return true;
    }
    if (!warren__request_has_tag(request, WARREN_TAG_ADMINISTRATOR) &&
        !is_same_or_any(request->user, connection->options.user)) {
        request->form.status = FAIL(&request->error, WARREN_ERR_ACCESS, "Not administrator user");
        return false;
    }
    warren_bytes given = warren__http_field(&request->head, "x-reason");
    warren_error reason;
    warren__explain(&reason, "%.*s%s", BYTES_FORMAT(given),
                    given.size ? "" : "Closed via management plugin");
    warren_status status = warren_connection_end(request->admin, connection->id, reason.text);
    return status == WARREN_ERR_NOT_FOUND || warren__admin_outcome(request, status) == WARREN_OK;
}

warren_status warren__api_close_connections(struct http_request *request)
{
    return warren__admin_outcome(
        request, warren_connection_list(request->admin, NULL, close_wanted_connection, request));
}

static bool list_channel_row(void *context, const warren_channel_report *channel)
{
    struct http_request *request = context;
    struct client_name owner = name_of_connection(channel->connection_name, channel->connection_id);
    struct client_name name =
        name_of_channel(channel->connection_name, channel->connection_id, channel->number);
    bool wanted = may_see_client(request, channel->vhost, channel->user) &&
                  is_same_or_any(request->id.name, name.text) &&
                  is_same_or_any(request->extra, owner.text);
    struct json_writer *json =
        wanted ? warren__listing_begin_row(request, channel->vhost, name.text) : NULL;
    if (!json) {
        return true;
    }
    warren__json_put_string(json, "name", name.text);
    warren__json_put_count(json, "number", channel->number);
    warren__json_put_string(json, "node", request->site->node_name);
    warren__json_put_bytes(json, "user", warren_text(channel->user));
    warren__json_put_string(json, "state", channel->blocked ? "flow" : "running");
    warren__json_put_bool(json, "transactional", channel->transactional);
    warren__json_put_bool(json, "confirm", channel->confirming);
    warren__json_put_count(json, "prefetch_count", channel->prefetch);
    warren__json_put_count(json, "consumer_count", channel->consumers);
    warren__json_put_count(json, "messages_unacknowledged", channel->unacknowledged);
    warren__json_begin_object(json, "connection_details");
    warren__json_put_string(json, "name", owner.text);
    warren__json_end_object(json);
    struct statistics_subject subject = {"channel", channel->vhost, name.text};
    warren__statistics_put_messages(request, json, subject, &channel->counters);
    if (request->id.name) {
        warren__api_put_consumers(request, json, channel->vhost, NULL, channel->id);
    }
    return warren__listing_end_row(request);
}

warren_status warren__api_channels(struct http_request *request)
{
    warren_filter filter = {.vhost = request->id.vhost};
    return warren__admin_outcome(
        request, warren_channel_list(request->admin, &filter, list_channel_row, request));
}

warren_status warren__api_connection_channels(struct http_request *request)
{
    request->extra = request->id.name;
    request->id.name = NULL;
    return warren__api_channels(request);
}

static void put_consumer_fields(struct json_writer *json, const warren_consumer_report *consumer)
{
    const char *owner = consumer->connection_name;
    uint64_t owner_id = consumer->connection_id;
    warren__json_put_string(json, "consumer_tag", consumer->tag);
    warren__json_put_bool(json, "ack_required", !consumer->auto_ack);
    warren__json_put_bool(json, "exclusive", consumer->exclusive);
    warren__json_put_bool(json, "active", consumer->active);
    warren__json_put_string(json, "activity_status", consumer->active ? "up" : "waiting");
    warren__json_put_count(json, "prefetch_count", consumer->prefetch);
    warren__json_put_count(json, "messages_unacknowledged", consumer->unacknowledged);
    warren__render_table(json, "arguments", consumer->arguments);
    warren__json_begin_object(json, "queue");
    warren__json_put_string(json, "name", consumer->queue);
    warren__json_put_string(json, "vhost", consumer->vhost);
    warren__json_end_object(json);
    warren__json_begin_object(json, "channel_details");
    warren__json_put_string(json, "name",
                            name_of_channel(owner, owner_id, consumer->channel_number).text);
    warren__json_put_count(json, "number", consumer->channel_number);
    warren__json_put_string(json, "connection_name", name_of_connection(owner, owner_id).text);
    warren__json_put_bytes(json, "user", warren_text(consumer->user));
    warren__json_end_object(json);
}

static bool list_consumer_row(void *request, const warren_consumer_report *consumer)
{
    struct json_writer *json =
        warren__listing_begin_guarded_row(request, consumer->vhost, consumer->queue);
    if (json) {
        put_consumer_fields(json, consumer);
    }
    return !json || warren__listing_end_row(request);
}

warren_status warren__api_consumers(struct http_request *request)
{
    return warren__admin_outcome(
        request,
        warren_consumer_list(request->admin, LISTING_FILTER(request), list_consumer_row, request));
}

struct consumer_details {
    struct json_writer *json;
    const char *queue;
    uint64_t channel_id;
};

static bool put_consumer_detail(void *context, const warren_consumer_report *consumer)
{
    const struct consumer_details *details = context;
    if (details->queue || details->channel_id == consumer->channel_id) {
        warren__json_begin_object(details->json, NULL);
        put_consumer_fields(details->json, consumer);
        warren__json_end_object(details->json);
    }
    return true;
}

void warren__api_put_consumers(struct http_request *request, struct json_writer *json,
                               const char *vhost, const char *queue, uint64_t channel_id)
{
    struct consumer_details details = {json, queue, channel_id};
    warren_filter filter = {.vhost = vhost, .name = queue};
    warren__json_begin_array(json, "consumer_details");
    warren__admin_outcome(
        request, warren_consumer_list(request->admin, &filter, put_consumer_detail, &details));
    warren__json_end_array(json);
}
