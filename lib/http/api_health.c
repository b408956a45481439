/* Health checks. A failed one answers 503, with its reason. */
#include "http/api.h"

static bool note_blocked_connection(void *context, const warren_connection_report *connection)
{
    *(bool *)context = connection->blocked;
    return !connection->blocked;
}

bool warren__api_has_memory_alarm(struct http_request *request)
{
    bool blocked = false;
    warren__admin_outcome(
        request, warren_connection_list(request->admin, NULL, note_blocked_connection, &blocked));
    return blocked;
}

static warren_status health_answer(struct http_request *request, const char *fault)
{
    struct json_writer *json = &request->answer.body;
    request->answer.code = fault ? 503 : 200;
    warren__json_begin_object(json, NULL);
    warren__json_put_string(json, "status", fault ? "failed" : "ok");
    if (fault) {
        warren__json_put_string(json, "reason", fault);
    }
    warren__json_end_object(json);
    return request->form.status;
}

static bool health_is_listening(const struct http_request *request, warren_bytes wanted,
                                bool by_port)
{
    const struct http_site *site = request->site;
    uint64_t port = 0;
    warren__decimal_read(wanted, &port);
    if (warren__bytes_are_caseless(wanted, "amqp091") ||
        warren__bytes_are_caseless(wanted, "amqp0-9-1")) {
        wanted = warren_text("amqp");
    }
    for (size_t i = 0; i < site->endpoint_count; i++) {
        const struct site_endpoint *endpoint = &site->endpoints[i];
        if (by_port ? port && endpoint->port == port
                    : warren__bytes_are_caseless(wanted, endpoint->protocol)) {
            return true;
        }
    }
    return by_port ? port && port == request->peer.local_port
                   : warren__bytes_are_caseless(wanted, request->peer.secure ? "https" : "http");
}

warren_status warren__api_health(struct http_request *request)
{
    /* What these look for cannot go wrong in one process that is able to answer. */
    static const char *const always_well[] = {"virtual-hosts",
                                              "is-in-service",
                                              "node-is-quorum-critical",
                                              "ready-to-serve-clients",
                                              "below-node-connection-limit",
                                              "metadata-store",
                                              "quorum-queues-without-elected-leaders",
                                              "reached-target-cluster-size",
                                              "node-is-mirror-sync-critical"};
    const char *check = request->id.name ? request->id.name : "alarms";
    warren_broker_report broker;
    warren_status status = warren_broker_inspect(request->admin, &broker);
    if (status != WARREN_OK) {
        return warren__admin_outcome(request, status);
    }
    if (strcmp(check, "alarms") == 0 || strcmp(check, "local-alarms") == 0) {
        const char *fault =
            warren__api_has_memory_alarm(request) ? "Publishers wait at the memory bound" : NULL;
        return health_answer(request,
                             broker.storage_failing ? "Storage is full or failing" : fault);
    }
    bool by_port = strcmp(check, "port-listener") == 0;
    if (request->extra && (by_port || strcmp(check, "protocol-listener") == 0)) {
        bool listening = *request->extra != '\0';
        for (warren_bytes rest = warren_text(request->extra); listening && rest.size > 0;) {
            listening = health_is_listening(request, warren__bytes_cut(&rest, ','), by_port);
        }
        return health_answer(request, listening ? NULL : "No active listener");
    }
    for (size_t i = 0; i < COUNT_OF(always_well); i++) {
        if (strcmp(check, always_well[i]) == 0) {
            return health_answer(request, NULL);
        }
    }
    return WARREN_ERR_NOT_FOUND;
}

warren_status warren__api_node_health(struct http_request *request)
{
    return strcmp(request->extra, request->site->node_name) == 0 ? warren__api_health(request)
                                                                 : WARREN_ERR_NOT_FOUND;
}

/* Certificates are the host's, so this can only vouch for a broker that has none. */
warren_status warren__api_certificate_health(struct http_request *request)
{
    static const char *const units[] = {"days", "weeks", "months", "years"};
    uint64_t count;
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        known |= strcmp(request->extra, units[i]) == 0;
    }
    if (!known || !warren__decimal_read(warren_text(request->id.name), &count)) {
        return FAIL(&request->error, WARREN_ERR_INVALID,
                    "the period must be a number of days, weeks, months or years");
    }
    bool secure = request->peer.secure;
    for (size_t i = 0; i < request->site->endpoint_count; i++) {
        secure |= strcmp(request->site->endpoints[i].protocol, "amqp") != 0;
    }
    if (secure) {
        return FAIL(&request->error, WARREN_ERR_NOT_FOUND,
                    "the host holds the certificates, and warren cannot see when they expire");
    }
    return health_answer(request, NULL);
}

/* Sends a message through a queue of its own, as the host: the user may have no right to write. */
warren_status warren__api_aliveness(struct http_request *request)
{
    warren_channel *channel = NULL;
    warren_delivery *delivery = NULL;
    warren_queue_info queue;
    warren_channel_options options = {.vhost = request->id.vhost, .error = &request->error};
    warren_status status = warren_channel_open(request->site->broker, &options, &channel);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_queue_declare(channel, &(warren_queue_options){.exclusive = true}, &queue);
    if (status == WARREN_OK) {
        status = warren_publish(channel, &(warren_message){.routing_key = queue.name});
    }
    if (status == WARREN_OK) {
        status = warren_queue_get(channel, queue.name, true, &delivery, NULL);
    }
    /* A policy that covers every queue may refuse or drop the message, which is working too. */
    bool alive = status == WARREN_OK || status == WARREN_ERR_REFUSED || status == WARREN_ERR_EMPTY;
    status = health_answer(request, alive ? NULL : warren_channel_error(channel));
    warren_delivery_release(delivery);
    warren_channel_close(channel);
    return status;
}
