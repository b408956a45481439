/* The broker as a whole: the overview, its one node, and its definitions. */
#include <warren/definitions.h>

#include <stdio.h>
#include <unistd.h>

#include "definitions/export.h"
#include "http/api.h"

enum {
    IMPORT_WARNINGS_MAX = 1000 /* In an answer. The log gets them all. */
};

struct overview_sum {
    struct http_request *request;
    warren_vhost_report sum;
};

static bool overview_add_vhost(void *context, const warren_vhost_report *vhost)
{
    struct overview_sum *overview = context;
    if (warren__request_has_tag(overview->request, WARREN_TAG_MONITORING) ||
        warren__request_may_enter(overview->request, vhost->name)) {
        warren__statistics_add_vhost(&overview->sum, vhost);
    }
    return true;
}

static void overview_put_exchange_types(struct json_writer *json)
{
    static const char *const types[][2] = {
        {"direct", "The binding key equals the routing key"},
        {"fanout", "Every binding matches"},
        {"headers", "The binding's arguments match the headers"},
        {"topic", "Words between dots, with * and # as wildcards"},
        {"x-consistent-hash", "One binding for each key, by weight"},
        {"x-delayed-message", "Routes a message after its x-delay"}};
    warren__json_begin_array(json, "exchange_types");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        warren__json_begin_object(json, NULL);
        warren__json_put_string(json, "name", types[i][0]);
        warren__json_put_string(json, "description", types[i][1]);
        warren__json_put_bool(json, "enabled", true);
        warren__json_end_object(json);
    }
    warren__json_end_array(json);
}

static void overview_put_listener(struct json_writer *json, const struct http_site *site,
                                  const char *protocol, const char *host, uint16_t port)
{
    warren__json_begin_object(json, NULL);
    warren__json_put_string(json, "node", site->node_name);
    warren__json_put_string(json, "protocol", protocol);
    warren__json_put_string(json, "ip_address", host);
    warren__json_put_count(json, "port", port);
    warren__json_end_object(json);
}

static void overview_put_listeners(struct json_writer *json, const struct http_request *request)
{
    const struct http_site *site = request->site;
    warren__json_begin_array(json, "listeners");
    for (size_t i = 0; i < site->endpoint_count; i++) {
        const struct site_endpoint *other = &site->endpoints[i];
        overview_put_listener(json, site, other->protocol, other->host, other->port);
    }
    overview_put_listener(json, site, request->peer.secure ? "https" : "http",
                          request->peer.local_host, request->peer.local_port);
    warren__json_end_array(json);
}

static void overview_put_totals(struct json_writer *json, const warren_vhost_report *sum)
{
    warren__json_begin_object(json, "object_totals");
    warren__json_put_count(json, "channels", sum->channels);
    warren__json_put_count(json, "connections", sum->connections);
    warren__json_put_count(json, "consumers", sum->consumers);
    warren__json_put_count(json, "exchanges", sum->exchanges);
    warren__json_put_count(json, "queues", sum->queues);
    warren__json_end_object(json);
    warren__json_begin_object(json, "queue_totals");
    warren__statistics_put_depth(json, sum->ready, sum->unacknowledged, sum->delayed);
    warren__json_end_object(json);
}

warren_status warren__api_overview(struct http_request *request)
{
    struct overview_sum overview = {.request = request};
    warren_status status = warren_vhost_list(request->admin, NULL, overview_add_vhost, &overview);
    struct json_writer *json = warren__rows_begin(&request->rows, NULL, NULL);
    warren__render_versions(json);
    warren__json_put_string(json, "management_version", RABBITMQ_DIALECT);
    warren__json_put_string(json, "erlang_version", ""); /* Typed clients need it to be there. */
    warren__json_put_string(json, "erlang_full_version", "");
    warren__json_put_string(json, "cluster_name", request->site->node_name);
    warren__json_put_string(json, "node", request->site->node_name);
    warren__json_put_string(json, "rates_mode", "basic");
    warren__json_put_string(json, "default_queue_type", "classic");
    warren__json_put_bool(json, "disable_stats", false);
    warren__json_put_count(json, "statistics_db_event_queue", 0);
    overview_put_exchange_types(json);
    overview_put_listeners(json, request);
    overview_put_totals(json, &overview.sum);
    struct statistics_subject subject = {.kind = "overview", .name = request->user};
    warren__statistics_put_messages(request, json, subject, &overview.sum.counters);
    warren__listing_end_row(request);
    return warren__admin_outcome(request, status);
}

struct whoami_search {
    struct json_writer *json;
    bool found;
};

static bool whoami_put_tags(void *context, const warren_user *user)
{
    struct whoami_search *search = context;
    warren__render_tags(search->json, user->tags);
    search->found = true;
    return false;
}

warren_status warren__api_whoami(struct http_request *request)
{
    static const char *const names[] = {"management", "policymaker", "monitoring", "administrator"};
    struct json_writer *json = warren__rows_begin(&request->rows, NULL, NULL);
    struct whoami_search search = {json, false};
    warren__json_put_string(json, "name", request->user);
    warren_status status = warren_user_list(request->admin, &(warren_filter){.name = request->user},
                                            whoami_put_tags, &search);
    if (!search.found) { /* The host's hook gave only bits. */
        warren__json_begin_array(json, "tags");
        for (size_t bit = 0; bit < COUNT_OF(names); bit++) {
            if (request->tags >> bit & 1) {
                warren__json_put_string(json, NULL, names[bit]);
            }
        }
        warren__json_end_array(json);
    }
    warren__json_put_bool(json, "is_internal_user", search.found);
    warren__listing_end_row(request);
    return warren__admin_outcome(request, status);
}

warren_status warren__api_version(struct http_request *request)
{
    warren__json_put_string(&request->answer.body, NULL, RABBITMQ_DIALECT);
    return WARREN_OK;
}

warren_status warren__api_auth(struct http_request *request)
{
    warren__json_put_raw(&request->answer.body, NULL, warren_text("{\"oauth_enabled\":false}"));
    return WARREN_OK;
}

warren_status warren__api_cluster_name(struct http_request *request)
{
    warren__json_put_string(warren__rows_begin(&request->rows, NULL, NULL), "name",
                            request->site->node_name);
    warren__listing_end_row(request);
    return WARREN_OK;
}

warren_status warren__api_nodes(struct http_request *request)
{
    const char *name = request->site->node_name;
    warren_broker_report broker;
    warren_status status = warren_broker_inspect(request->admin, &broker);
    bool wanted = status == WARREN_OK && (!request->id.name || strcmp(request->id.name, name) == 0);
    struct json_writer *json = wanted ? warren__listing_begin_row(request, NULL, name) : NULL;
    if (json) {
        warren__json_put_string(json, "name", name);
        warren__json_put_string(json, "type", broker.has_storage ? "disc" : "ram");
        warren__json_put_bool(json, "running", true);
        warren__json_put_bool(json, "being_drained", false);
        warren__json_put_count(json, "uptime", broker.uptime_ms);
        char process[24];
        (void)snprintf(process, sizeof process, "%ld", (long)getpid());
        warren__json_put_string(json, "os_pid", process);
        warren__json_put_count(json, "mem_used", broker.memory_bytes);
        warren__json_put_count(json, "mem_limit", broker.memory_limit_bytes);
        warren__json_put_bool(json, "mem_alarm", warren__api_has_memory_alarm(request));
        warren__json_put_bool(json, "disk_free_alarm", broker.storage_failing);
        warren__json_put_count(json, "storage_used", broker.storage_bytes);
        warren__json_put_bool(json, "replicated", broker.replicated);
        warren__json_put_raw(json, "partitions", warren_text("[]"));
        overview_put_exchange_types(json);
        warren__listing_end_row(request);
    }
    return warren__admin_outcome(request, status);
}

/* Tools look here before they use a feature, so these are the flags whose features warren has. */
warren_status warren__api_feature_flags(struct http_request *request)
{
    static const char *const flags[][2] = {
        {"quorum_queue", "Queues of the type quorum"},
        {"implicit_default_bindings", "Every queue is bound to the default exchange"},
        {"virtual_host_metadata", "Vhosts have descriptions and tags"}};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        struct json_writer *json = warren__listing_begin_row(request, NULL, flags[i][0]);
        if (json) {
            warren__json_put_string(json, "name", flags[i][0]);
            warren__json_put_string(json, "desc", flags[i][1]);
            warren__json_put_string(json, "doc_url", "");
            warren__json_put_string(json, "state", "enabled");
            warren__json_put_string(json, "stability", "required");
            warren__json_put_string(json, "provided_by", "warren");
            warren__listing_end_row(request);
        }
    }
    return WARREN_OK;
}

warren_status warren__api_nothing(struct http_request *request)
{
    (void)request;
    return WARREN_OK;
}

warren_status warren__api_unenforced(struct http_request *request)
{
    return FAIL(&request->error, WARREN_ERR_UNSUPPORTED,
                "warren does not enforce operator policies, limits or topic permissions");
}

warren_status warren__api_export(struct http_request *request)
{
    return warren__definitions_write(&request->answer.body, request->admin, request->id.vhost,
                                     &request->error);
}

struct import_warnings {
    struct json_writer *json;
    size_t count;
};

static void import_put_warning(void *context, const char *warning)
{
    struct import_warnings *warnings = context;
    warren__log(warnings->json->host, WARREN_LOG_WARNING, "definitions: %s", warning);
    if (warnings->count == 0) {
        warren__json_begin_object(warnings->json, NULL);
        warren__json_begin_array(warnings->json, "warnings");
    }
    if (warnings->count++ < IMPORT_WARNINGS_MAX) {
        warren__json_put_string(warnings->json, NULL, warning);
    }
}

/* `curl -F file=@...` wraps the file in a form. Any other body is the file itself. */
static warren_bytes import_unwrap(const struct http_request *request)
{
    warren_bytes type = warren__http_field(&request->head, "content-type");
    warren_bytes rest = request->body;
    if (!warren__bytes_are_caseless(warren__bytes_cut(&type, ';'), "multipart/form-data")) {
        return rest;
    }
    warren_bytes boundary = warren__bytes_cut(&rest, '\r');
    const char *start = boundary.size > 2 ? memmem(rest.data, rest.size, "\r\n\r\n", 4) : NULL;
    size_t left = start ? rest.size - (size_t)(start - (const char *)rest.data) : 0;
    const char *end = start ? memmem(start + 4, left - 4, boundary.data, boundary.size) : NULL;
    return end ? (warren_bytes){start + 4, (size_t)(end - start) - 4} : request->body;
}

warren_status warren__api_import(struct http_request *request)
{
    struct import_warnings warnings = {&request->answer.body, 0};
    struct request_actor actor = warren__request_actor(request);
    warren_definitions_options options = {.vhost = request->id.vhost,
                                          .actor = actor.text,
                                          .on_warning = import_put_warning,
                                          .context = &warnings,
                                          .error = &request->error};
    warren_status status =
        warren_definitions_import(request->site->broker, &options, import_unwrap(request));
    if (warnings.count > 0) {
        warren__json_end_array(warnings.json);
        warren__json_put_count(warnings.json, "warning_count", warnings.count);
        warren__json_end_object(warnings.json);
        request->answer.code = 200;
    }
    return status;
}
