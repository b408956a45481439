/* Which handler a path and a method lead to, who may use it, and what its status means in HTTP. */
#include "http/api.h"

enum {
    ROUTES_PARTS_MAX = 8
};

enum resource_shape {
    RESOURCE_LIST,   /* GET leaves rows. */
    RESOURCE_SINGLE, /* GET leaves one row, or none if the object does not exist. */
    RESOURCE_CUSTOM  /* The handlers write their own answers. */
};

/* Each audience includes administrators. If the path has a vhost, the user must also enter it. */
enum resource_audience {
    FOR_ANYONE,
    FOR_POLICYMAKERS,
    FOR_MONITORS,
    FOR_ADMINS
};

/*
 * In a path, a capital letter stands for a part of it: V the vhost, N the name, E the name of an
 * exchange, C the component, D the destination, T its type ("q" or "e"), and X anything else.
 */
struct api_resource {
    const char *path;
    enum resource_shape shape;
    enum resource_audience readers;
    enum resource_audience writers;
    http_handler *get;
    http_handler *put; /* Or POST, for any shape but RESOURCE_SINGLE. */
    http_handler *remove;
};

/* clang-format off */
#define AS_LIST(audience, list) RESOURCE_LIST, audience, audience, warren__api_##list, NULL, NULL
#define AS_VIEW(audience, list) RESOURCE_SINGLE, audience, audience, warren__api_##list, NULL, NULL
#define AS_OBJECT(audience, list, noun) \
    RESOURCE_SINGLE, audience, audience, \
    warren__api_##list, warren__api_put_##noun, warren__api_delete_##noun
#define AS_TEXT(audience, get) RESOURCE_CUSTOM, audience, audience, warren__api_##get, NULL, NULL
#define AS_UNENFORCED \
    RESOURCE_SINGLE, FOR_ADMINS, FOR_ADMINS, \
    warren__api_nothing, warren__api_unenforced, warren__api_nothing
#define AS_ACTION(post) RESOURCE_CUSTOM, FOR_ANYONE, FOR_ANYONE, NULL, warren__api_##post, NULL

static const struct api_resource api_resources[] = {
    {"api/overview", AS_VIEW(FOR_ANYONE, overview)},
    {"api/whoami", AS_VIEW(FOR_ANYONE, whoami)},
    {"api/auth", AS_TEXT(FOR_ANYONE, auth)},
    {"api/version", AS_TEXT(FOR_ANYONE, version)},
    {"api/cluster-name", AS_VIEW(FOR_ANYONE, cluster_name)},
    {"api/nodes", AS_LIST(FOR_MONITORS, nodes)},
    {"api/nodes/N", AS_VIEW(FOR_MONITORS, nodes)},
    {"api/feature-flags", AS_LIST(FOR_ANYONE, feature_flags)},
    {"api/health/checks/N", AS_TEXT(FOR_ANYONE, health)},
    {"api/health/checks/N/X", AS_TEXT(FOR_ANYONE, health)},
    {"api/health/checks/N/initialized/with-data", AS_TEXT(FOR_ANYONE, health)},
    {"api/health/checks/certificate-expiration/N/X", AS_TEXT(FOR_ANYONE, certificate_health)},
    {"api/health/checks/N/all-vhosts/pattern/X", AS_TEXT(FOR_ANYONE, health)},
    {"api/health/checks/N/vhost/V", AS_TEXT(FOR_ANYONE, health)},
    {"api/health/checks/N/vhost/V/pattern/X", AS_TEXT(FOR_ANYONE, health)},
    {"api/healthchecks/node", AS_TEXT(FOR_ANYONE, health)},
    {"api/healthchecks/node/X", AS_TEXT(FOR_ANYONE, node_health)},
    {"api/aliveness-test/V", AS_TEXT(FOR_ANYONE, aliveness)},
    {"metrics", AS_TEXT(FOR_MONITORS, metrics)},
    {"metrics/X", AS_TEXT(FOR_MONITORS, metrics)},
    {"api/definitions", RESOURCE_CUSTOM, FOR_ADMINS, FOR_ADMINS,
     warren__api_export, warren__api_import, NULL},
    {"api/all-configuration", RESOURCE_CUSTOM, FOR_ADMINS, FOR_ADMINS,
     warren__api_export, warren__api_import, NULL},
    {"api/definitions/V", RESOURCE_CUSTOM, FOR_ADMINS, FOR_ADMINS,
     warren__api_export, warren__api_import, NULL},

    {"api/vhosts", AS_LIST(FOR_ANYONE, vhosts)},
    {"api/vhosts/N", AS_OBJECT(FOR_ADMINS, vhosts, vhost)},
    {"api/vhosts/N/deletion/protection", RESOURCE_CUSTOM, FOR_ADMINS, FOR_ADMINS,
     NULL, warren__api_protect_vhost, warren__api_protect_vhost},
    {"api/vhosts/V/permissions", AS_LIST(FOR_ADMINS, permissions)},
    {"api/users", AS_LIST(FOR_ADMINS, users)},
    {"api/users/bulk-delete", RESOURCE_CUSTOM, FOR_ADMINS, FOR_ADMINS,
     NULL, warren__api_delete_users, NULL},
    {"api/users/without-permissions", AS_LIST(FOR_ADMINS, users_without_permissions)},
    {"api/users/N", AS_OBJECT(FOR_ADMINS, users, user)},
    {"api/users/N/permissions", AS_LIST(FOR_ADMINS, user_permissions)},
    {"api/permissions", AS_LIST(FOR_ADMINS, permissions)},
    {"api/permissions/V/N", AS_OBJECT(FOR_ADMINS, permissions, permission)},

    {"api/policies", AS_LIST(FOR_ANYONE, policies)},
    {"api/policies/V", AS_LIST(FOR_ANYONE, policies)},
    {"api/policies/V/N", AS_OBJECT(FOR_POLICYMAKERS, policies, policy)},
    {"api/parameters", AS_LIST(FOR_POLICYMAKERS, parameters)},
    {"api/parameters/C", AS_LIST(FOR_POLICYMAKERS, parameters)},
    {"api/parameters/C/V", AS_LIST(FOR_POLICYMAKERS, parameters)},
    {"api/parameters/C/V/N", AS_OBJECT(FOR_POLICYMAKERS, parameters, parameter)},
    {"api/shovels", AS_LIST(FOR_MONITORS, links)},
    {"api/shovels/V", AS_LIST(FOR_MONITORS, links)},
    {"api/shovels/vhost/V/N", RESOURCE_SINGLE, FOR_MONITORS, FOR_ADMINS,
     warren__api_links, NULL, warren__api_delete_link},

    {"api/connections", AS_LIST(FOR_ANYONE, connections)},
    {"api/connections/username/X", RESOURCE_LIST, FOR_ANYONE, FOR_ANYONE,
     warren__api_connections, NULL, warren__api_close_connections},
    {"api/connections/N", RESOURCE_SINGLE, FOR_ANYONE, FOR_ANYONE,
     warren__api_connections, NULL, warren__api_close_connections},
    {"api/connections/N/channels", AS_LIST(FOR_ANYONE, connection_channels)},
    {"api/vhosts/V/connections", AS_LIST(FOR_ANYONE, connections)},
    {"api/vhosts/V/channels", AS_LIST(FOR_ANYONE, channels)},
    {"api/channels", AS_LIST(FOR_ANYONE, channels)},
    {"api/channels/N", AS_VIEW(FOR_ANYONE, channels)},
    {"api/consumers", AS_LIST(FOR_ANYONE, consumers)},
    {"api/consumers/V", AS_LIST(FOR_ANYONE, consumers)},

    {"api/exchanges", AS_LIST(FOR_ANYONE, exchanges)},
    {"api/exchanges/V", AS_LIST(FOR_ANYONE, exchanges)},
    {"api/exchanges/V/E", AS_OBJECT(FOR_ANYONE, exchanges, exchange)},
    {"api/exchanges/V/E/publish", AS_ACTION(publish)},
    {"api/exchanges/V/E/trace", AS_ACTION(trace)},
    {"api/queues", AS_LIST(FOR_ANYONE, queues)},
    {"api/queues/detailed", AS_LIST(FOR_ANYONE, queues)},
    {"api/queues/V", AS_LIST(FOR_ANYONE, queues)},
    {"api/queues/V/N", AS_OBJECT(FOR_ANYONE, queues, queue)},
    {"api/queues/V/N/get", AS_ACTION(get)},
    {"api/queues/V/N/peek", AS_ACTION(peek)},
    {"api/queues/V/N/redrive", AS_ACTION(redrive)},
    {"api/queues/V/N/contents", RESOURCE_CUSTOM, FOR_ANYONE, FOR_ANYONE,
     NULL, NULL, warren__api_purge},

    {"api/bindings", AS_LIST(FOR_ANYONE, bindings)},
    {"api/bindings/V", AS_LIST(FOR_ANYONE, bindings)},
    {"api/queues/V/D/bindings", AS_LIST(FOR_ANYONE, bindings)},
    {"api/exchanges/V/E/bindings/source", AS_LIST(FOR_ANYONE, bindings)},
    {"api/exchanges/V/E/bindings/destination", AS_LIST(FOR_ANYONE, destination_bindings)},
    {"api/bindings/V/e/E/T/D", RESOURCE_LIST, FOR_ANYONE, FOR_ANYONE,
     warren__api_bindings, warren__api_bind, NULL},
    {"api/bindings/V/e/E/T/D/X", RESOURCE_SINGLE, FOR_ANYONE, FOR_ANYONE,
     warren__api_bindings, NULL, warren__api_unbind},

    /* Tools list these as a matter of course. warren has none of them. */
    {"api/operator-policies", AS_LIST(FOR_ANYONE, nothing)},
    {"api/operator-policies/V", AS_LIST(FOR_ANYONE, nothing)},
    {"api/operator-policies/V/N", AS_UNENFORCED},
    {"api/vhost-limits", AS_LIST(FOR_ANYONE, nothing)},
    {"api/vhost-limits/V", AS_LIST(FOR_ANYONE, nothing)},
    {"api/vhost-limits/V/N", AS_UNENFORCED},
    {"api/user-limits", AS_LIST(FOR_ANYONE, nothing)},
    {"api/user-limits/N", AS_LIST(FOR_ANYONE, nothing)},
    {"api/user-limits/N/X", AS_UNENFORCED},
    {"api/topic-permissions/V/N", AS_UNENFORCED},
    {"api/topic-permissions", AS_LIST(FOR_ADMINS, nothing)},
    {"api/users/N/topic-permissions", AS_LIST(FOR_ADMINS, nothing)},
    {"api/vhosts/V/topic-permissions", AS_LIST(FOR_ADMINS, nothing)},
    {"api/global-parameters", AS_LIST(FOR_ANYONE, nothing)},
    {"api/federation-links", AS_LIST(FOR_ANYONE, nothing)},
    {"api/federation-links/V", AS_LIST(FOR_ANYONE, nothing)},
    {"api/deprecated-features", AS_LIST(FOR_ANYONE, nothing)},
    {"api/deprecated-features/used", AS_LIST(FOR_ANYONE, nothing)},
    {"api/extensions", AS_LIST(FOR_ANYONE, nothing)},
};
/* clang-format on */

/* ---- Finding the resource ------------------------------------------------------------------ */

struct resource_path {
    const char *parts[ROUTES_PARTS_MAX];
    size_t count;
};

static warren_status resource_split_path(struct http_request *request, struct resource_path *path)
{
    request->query = request->head.target;
    warren_bytes rest = warren__bytes_cut(&request->query, '?');
    while (rest.size > 0 && ((const char *)rest.data)[rest.size - 1] == '/') {
        rest.size--;
    }
    warren__bytes_cut(&rest, '/');
    while (rest.size > 0 && request->form.status == WARREN_OK) {
        warren_bytes part = warren__request_decode(request, warren__bytes_cut(&rest, '/'), false);
        if (path->count == ROUTES_PARTS_MAX) {
            return WARREN_ERR_NOT_FOUND;
        }
        if (part.data && strlen(part.data) != part.size) {
            return FAIL(&request->error, WARREN_ERR_INVALID, "a name may not hold a zero byte");
        }
        path->parts[path->count++] = part.data;
    }
    return request->form.status;
}

static bool resource_match_part(struct http_request *request, warren_bytes wanted, const char *part)
{
    struct object_name *id = &request->id;
    switch (*(const char *)wanted.data) {
    case 'V':
        id->vhost = part;
        return true;
    case 'E':
        id->name = strcmp(part, "amq.default") == 0 ? "" : part;
        return true;
    case 'N':
        id->name = part;
        return true;
    case 'C':
        id->component = part;
        return true;
    case 'D':
        id->destination = part;
        return true;
    case 'X':
        request->extra = part;
        return true;
    case 'T':
        id->to_exchange = strcmp(part, "e") == 0;
        return id->to_exchange || strcmp(part, "q") == 0;
    default:
        return warren__bytes_are(wanted, part);
    }
}

static const struct api_resource *resource_find(struct http_request *request,
                                                const struct resource_path *path)
{
    for (size_t i = 0; i < COUNT_OF(api_resources); i++) {
        warren_bytes rest = warren_text(api_resources[i].path);
        size_t matched = 0;
        bool alike = true;
        request->id = (struct object_name){0};
        request->extra = NULL;
        while (alike && rest.size > 0 && matched < path->count) {
            alike =
                resource_match_part(request, warren__bytes_cut(&rest, '/'), path->parts[matched++]);
        }
        if (alike && rest.size == 0 && matched == path->count) {
            return &api_resources[i];
        }
    }
    return NULL;
}

static warren_status resource_authorize(struct http_request *request,
                                        enum resource_audience audience)
{
    static const struct {
        unsigned tag;
        const char *complaint;
    } needs[] = {[FOR_POLICYMAKERS] = {WARREN_TAG_POLICYMAKER, "Not policymaker user"},
                 [FOR_MONITORS] = {WARREN_TAG_MONITORING, "Not monitor user"},
                 [FOR_ADMINS] = {WARREN_TAG_ADMINISTRATOR, "Not administrator user"}};
    if (needs[audience].tag && !warren__request_has_tag(request, needs[audience].tag)) {
        return FAIL(&request->error, WARREN_ERR_ACCESS, "%s", needs[audience].complaint);
    }
    const char *vhost = request->id.vhost;
    warren_status status =
        vhost ? warren__vhost_check(request->admin, vhost, &request->error) : WARREN_OK;
    if (vhost && status == WARREN_OK && !warren__request_may_enter(request, vhost)) {
        status = request->form.status;
        if (status == WARREN_OK) {
            status = FAIL(&request->error, WARREN_ERR_ACCESS,
                          "User not authorised to access virtual host");
        }
    }
    return status;
}

/* ---- Running it ---------------------------------------------------------------------------- */

static warren_status resource_read(struct http_request *request,
                                   const struct api_resource *resource)
{
    if (resource->shape == RESOURCE_LIST) {
        return warren__listing_answer(request, resource->get);
    }
    warren_status status = resource->get(request);
    if (status != WARREN_OK || resource->shape == RESOURCE_CUSTOM || request->rows.failed) {
        return status;
    }
    if (request->rows.count == 0) {
        return WARREN_ERR_NOT_FOUND;
    }
    warren__rows_put(&request->rows, 0, warren__request_parameter(request, "columns"),
                     &request->answer.body);
    return request->form.status;
}

static warren_status resource_run_with_form(struct http_request *request, http_handler *handler)
{
    /* An import reads its body itself, so that a file means the same by whichever way it comes. */
    if (handler == warren__api_import || request->body.size == 0) {
        return handler(request);
    }
    struct json_document document;
    warren_status status =
        warren__json_read(request->site->host, request->body, &document, &request->error);
    if (status == WARREN_OK && document.root->type != JSON_OBJECT) {
        status = FAIL(&request->error, WARREN_ERR_INVALID, "the body must be a JSON object");
    }
    if (status == WARREN_OK) {
        request->form.object = document.root;
        status = handler(request);
        request->form.object = NULL;
    }
    warren__json_free(request->site->host, &document);
    return status;
}

/* A look at the object first tells a creation from an update, and finds a missing one. */
static warren_status resource_change(struct http_request *request,
                                     const struct api_resource *resource, bool removing)
{
    request->answer.code = 204;
    if (resource->shape == RESOURCE_SINGLE) {
        warren_status status = resource->get(request);
        if (status != WARREN_OK || request->rows.failed) {
            return status;
        }
        if (request->rows.count == 0) {
            request->answer.code = 201;
        }
        if (request->rows.count == 0 && removing) {
            return WARREN_ERR_NOT_FOUND;
        }
    }
    return removing ? resource->remove(request) : resource_run_with_form(request, resource->put);
}

/* What only administrators may change is changed on a channel that names them in the log. */
static warren_status resource_administer(struct http_request *request,
                                         const struct api_resource *resource, bool removing)
{
    struct request_actor actor = warren__request_actor(request);
    warren_channel *shared = request->admin;
    warren_channel_options options = {
        .no_vhost = true, .actor = actor.text, .error = &request->error};
    warren_status status = warren_channel_open(request->site->broker, &options, &request->admin);
    if (status == WARREN_OK) {
        status = resource_change(request, resource, removing);
        warren_channel_close(request->admin);
    }
    request->admin = shared;
    return status;
}

static warren_status resource_run(struct http_request *request, const struct api_resource *resource)
{
    warren_bytes method = request->head.method;
    const char *setter = resource->shape == RESOURCE_SINGLE ? "PUT" : "POST";
    bool reading =
        resource->get && (warren__bytes_are(method, "GET") || warren__bytes_are(method, "HEAD"));
    bool removing = resource->remove && warren__bytes_are(method, "DELETE");
    if (!reading && !removing && !(resource->put && warren__bytes_are(method, setter))) {
        warren__explain(&request->error, "%s%s%s%sOPTIONS", resource->get ? "GET, HEAD, " : "",
                        resource->put ? setter : "", resource->put ? ", " : "",
                        resource->remove ? "DELETE, " : "");
        warren__answer_add_field(&request->answer, "Allow", warren_text(request->error.text));
        if (!warren__bytes_are(method, "OPTIONS")) {
            warren__answer_error(&request->answer, 405, "method_not_allowed", "Method Not Allowed");
        }
        return WARREN_OK;
    }
    warren_status status =
        resource_authorize(request, reading ? resource->readers : resource->writers);
    if (status != WARREN_OK) {
        return status;
    }
    if (reading) {
        return resource_read(request, resource);
    }
    return resource->writers == FOR_ADMINS ? resource_administer(request, resource, removing)
                                           : resource_change(request, resource, removing);
}

static void resource_answer_failure(struct http_request *request, warren_status status)
{
    struct http_answer *answer = &request->answer;
    const char *reason = request->error.text;
    switch (status) {
    case WARREN_ERR_NOT_FOUND:
        warren__answer_error(answer, 404, *reason ? "not_found" : "Object Not Found",
                             *reason ? reason : "Not Found");
        break;
    case WARREN_ERR_ACCESS:
        warren__answer_error(answer, 401, "not_authorised", reason);
        break;
    case WARREN_ERR_NO_MEMORY:
    case WARREN_ERR_FULL:
    case WARREN_ERR_STORAGE:
    case WARREN_ERR_UNKNOWN:
    case WARREN_ERR_CORRUPT:
    case WARREN_ERR_CLOSED:
    case WARREN_ERR_SYSTEM:
        warren__answer_error(answer, 503, "unavailable", reason);
        break;
    default:
        warren__answer_error(answer, 400, "bad_request", reason);
    }
}

void warren__request_serve(struct http_request *request, warren_channel **admin)
{
    const warren_host *host = request->site->host;
    request->form = (struct form){.host = host, .error = &request->error};
    request->rows = (struct rows){.json.host = host};
    request->now_ms = warren__monotonic_ns(host) / NS_PER_MS;
    request->answer.code = 200;

    struct resource_path path = {0};
    warren_status status = resource_split_path(request, &path);
    if (status == WARREN_OK && !*admin) {
        warren_channel_options options = {.no_vhost = true, .error = &request->error};
        status = warren_channel_open(request->site->broker, &options, admin);
    }
    if (status == WARREN_OK) {
        const struct api_resource *resource = resource_find(request, &path);
        request->admin = *admin;
        status = resource ? resource_run(request, resource) : WARREN_ERR_NOT_FOUND;
    }
    if (request->rows.failed || request->answer.body.text.failed) {
        status = FAIL_NO_MEMORY(&request->error);
    }
    if (status != WARREN_OK) {
        resource_answer_failure(request, status);
    }
    warren_connection_close(request->connection);
    warren__rows_free(&request->rows);
    warren__form_close(&request->form);
}
