/* Policies, parameters, and the links that some parameters define. */
#include <time.h>

#include "http/api.h"

static bool list_policy_row(void *request, const warren_policy *policy)
{
    struct json_writer *json =
        warren__listing_begin_guarded_row(request, policy->vhost, policy->name);
    if (json) {
        warren__render_policy(json, policy);
    }
    return !json || warren__listing_end_row(request);
}

warren_status warren__api_policies(struct http_request *request)
{
    return warren__admin_outcome(
        request,
        warren_policy_list(request->admin, LISTING_FILTER(request), list_policy_row, request));
}

warren_status warren__api_put_policy(struct http_request *request)
{
    return warren__define_policy(request->admin, &request->id, &request->form);
}

warren_status warren__api_delete_policy(struct http_request *request)
{
    return warren__admin_outcome(
        request, warren_policy_delete(request->admin, request->id.vhost, request->id.name));
}

/* A link's value holds passwords, and its local end acts as the host in any vhost. */
static bool may_use_component(const struct http_request *request, const char *component)
{
    return strcmp(component, WARREN_LINK_COMPONENT) != 0 ||
           warren__request_has_tag(request, WARREN_TAG_ADMINISTRATOR);
}

static bool list_parameter_row(void *context, const warren_parameter *parameter)
{
    struct http_request *request = context;
    const char *wanted = request->id.component;
    if ((wanted && strcmp(wanted, parameter->component) != 0) ||
        !may_use_component(request, parameter->component)) {
        return true;
    }
    struct json_writer *json =
        warren__listing_begin_guarded_row(request, parameter->vhost, parameter->name);
    if (json) {
        warren__render_parameter(json, parameter);
    }
    return !json || warren__listing_end_row(request);
}

/* This also guards a PUT or a DELETE, as each looks at the parameter first. */
warren_status warren__api_parameters(struct http_request *request)
{
    if (request->id.component && !may_use_component(request, request->id.component)) {
        return FAIL(&request->error, WARREN_ERR_ACCESS, "Not administrator user");
    }
    return warren__admin_outcome(request,
                                 warren_parameter_list(request->admin, LISTING_FILTER(request),
                                                       list_parameter_row, request));
}

warren_status warren__api_put_parameter(struct http_request *request)
{
    /* One that nothing acts on, such as a federation upstream, must not seem to work. */
    const struct object_name *id = &request->id;
    warren_parameter parameter = {id->vhost, id->component, id->name,
                                  warren__form_table(&request->form, "value")};
    if (warren_parameter_check(request->admin, &parameter) == WARREN_ERR_NOT_FOUND) {
        return FAIL(&request->error, WARREN_ERR_UNSUPPORTED, "this broker has no component '%s'",
                    id->component);
    }
    return warren__define_parameter(request->admin, id, &request->form);
}

warren_status warren__api_delete_parameter(struct http_request *request)
{
    const struct object_name *id = &request->id;
    return warren__admin_outcome(
        request, warren_parameter_delete(request->admin, id->vhost, id->component, id->name));
}

static void put_link_end(struct json_writer *json, const warren_link_end *end, bool is_source)
{
    static const char *const names[][2] = {{"dest_protocol", "src_protocol"},
                                           {"dest_uri", "src_uri"},
                                           {"dest_queue", "src_queue"},
                                           {"dest_exchange", "src_exchange"},
                                           {"dest_exchange_key", "src_exchange_key"}};
    const char *values[] = {"amqp091", end->uri, end->queue, end->exchange, end->key};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (values[i]) {
            warren__json_put_string(json, names[i][is_source], values[i]);
        }
    }
}

static bool list_link_row(void *context, const warren_link_report *link)
{
    static const char *const states[] = {[WARREN_LINK_STARTING] = "starting",
                                         [WARREN_LINK_RUNNING] = "running",
                                         [WARREN_LINK_FAILED] = "terminated"};
    struct http_request *request = context;
    const struct object_name *id = &request->id;
    bool wanted = (!id->vhost || strcmp(id->vhost, link->vhost) == 0) &&
                  (!id->name || strcmp(id->name, link->name) == 0);
    struct json_writer *json =
        wanted ? warren__listing_begin_guarded_row(request, link->vhost, link->name) : NULL;
    if (!json) {
        return true;
    }
    char since[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(link->since_wall_ms / 1000)}, &parts)) {
        (void)strftime(since, sizeof since, "%Y-%m-%d %H:%M:%S", &parts);
    }
    warren__json_put_string(json, "name", link->name);
    warren__json_put_string(json, "node", request->site->node_name);
    warren__json_put_string(json, "type", "dynamic");
    warren__json_put_string(json, "state", states[link->state]);
    warren__json_put_string(json, "timestamp", since);
    if (link->state == WARREN_LINK_FAILED) {
        warren__json_put_string(json, "reason", link->reason);
    }
    warren__json_put_string(json, "blocked_status", link->blocked ? "blocked" : "running");
    warren__json_put_count(json, "forwarded", link->forwarded);
    warren__json_put_count(json, "pending", link->pending);
    put_link_end(json, &link->source, true);
    put_link_end(json, &link->destination, false);
    return warren__listing_end_row(request);
}

warren_status warren__api_links(struct http_request *request)
{
    const warren_link_monitor *monitor = &request->site->links;
    warren_status status =
        monitor->list ? monitor->list(monitor->links, list_link_row, request) : WARREN_OK;
    return status ? FAIL(&request->error, status, "%s", warren_status_text(status))
                  : request->form.status;
}

warren_status warren__api_delete_link(struct http_request *request)
{
    request->id.component = WARREN_LINK_COMPONENT;
    return warren__api_delete_parameter(request);
}
