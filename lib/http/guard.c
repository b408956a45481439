/* Who may ask: logins, and what keeps other web pages from using an operator's browser. */
#include "base/base64.h"
#include "http/request.h"

enum {
    GUARD_LOGIN_MAX = 4096,
    GUARD_ANY_TAG = WARREN_TAG_MANAGEMENT | WARREN_TAG_POLICYMAKER | WARREN_TAG_MONITORING
};

static bool guard_is_listed_name(const struct http_site *site, warren_bytes name)
{
    warren_bytes listed;
    for (const char *rest = site->host_names; warren__tags_next(&rest, &listed);) {
        if (warren__bytes_equal_caseless(listed, name)) {
            return true;
        }
    }
    return false;
}

/* Whether nobody else's DNS could have pointed this "host:port" at us. */
static bool guard_is_own_host(const struct http_site *site, warren_bytes authority)
{
    if (warren__bytes_start_with(authority, "[")) {
        return true;
    }
    warren_bytes name = warren__bytes_cut(&authority, ':');
    warren_bytes label = {0};
    bool numeric = true;
    uint64_t number;
    for (warren_bytes rest = name; rest.size > 0;) {
        label = warren__bytes_cut(&rest, '.');
        numeric = numeric && warren__decimal_read(label, &number);
    }
    return numeric || warren__bytes_are_caseless(label, "localhost") ||
           guard_is_listed_name(site, name);
}

/* A browser says where a request comes from, and a page cannot stop it. Other clients are silent.
 */
static bool guard_is_cross_site(const struct http_request *request)
{
    warren_bytes site = warren__http_field(&request->head, "sec-fetch-site");
    if (site.data) {
        return !warren__bytes_are(site, "same-origin") && !warren__bytes_are(site, "none");
    }
    warren_bytes origin = warren__http_field(&request->head, "origin");
    if (!origin.data) {
        return false;
    }
    warren__bytes_cut(&origin, '/');
    warren__bytes_cut(&origin, '/');
    return origin.size == 0 || !warren__bytes_equal_caseless(origin, request->head.host);
}

/* A proxy on this machine connects from loopback, wherever its client is. */
static bool guard_came_through_proxy(const struct http_head *head)
{
    return warren__http_field(head, "forwarded").data || warren__http_field(head, "via").data ||
           warren__http_field(head, "x-forwarded-for").data ||
           warren__http_field(head, "x-real-ip").data;
}

static bool guard_log_in(struct http_request *request)
{
    char login[GUARD_LOGIN_MAX];
    size_t size;
    warren_bytes encoded = warren__http_field(&request->head, "authorization");
    if (!warren__bytes_are_caseless(warren__bytes_cut(&encoded, ' '), "basic") ||
        BASE64_DECODED_MAX(encoded.size) > sizeof login ||
        !warren__base64_decode(encoded, login, &size)) {
        return false;
    }
    warren_bytes password = {login, size};
    warren_bytes user = warren__bytes_cut(&password, ':');
    if (user.size > WARREN_NAME_MAX || memchr(login, '\0', user.size)) {
        return false;
    }
    memcpy(request->user, login, user.size);
    request->user[user.size] = '\0';
    return warren_user_authenticate(request->site->broker, request->user, password,
                                    request->peer.loopback, &request->tags) == WARREN_OK;
}

static bool guard_refuse(struct http_request *request, unsigned code, const char *error,
                         const char *reason)
{
    warren__answer_error(&request->answer, code, error, reason);
    return false;
}

bool warren__request_admit(struct http_request *request)
{
    if (!guard_is_own_host(request->site, request->head.host)) {
        if (!atomic_load(&request->site->is_public)) {
            return guard_refuse(request, 403, "forbidden",
                                "This server is on loopback, and answers only to an address, to "
                                "localhost, or to a host name that it was given");
        }
        /* A public server has names that we cannot know, but none of them proves a local user. */
        request->peer.loopback = false;
    }
    request->peer.loopback &= !guard_came_through_proxy(&request->head);
    if (warren__console_serve(request)) {
        return false;
    }
    if (guard_is_cross_site(request)) {
        return guard_refuse(request, 403, "forbidden", "The request came from another web site");
    }
    if (warren__http_field(&request->head, "authorization").data) {
        request->login = guard_log_in(request) ? LOGIN_PASSED : LOGIN_FAILED;
    }
    /* RabbitMQ too spells a failed login with a z, and a missing right with an s. */
    if (request->login != LOGIN_PASSED) {
        return guard_refuse(request, 401, "not_authorized", "Login failed");
    }
    if (!warren__request_has_tag(request, GUARD_ANY_TAG)) {
        warren__log(request->site->host, WARREN_LOG_WARNING,
                    "%s was turned away, for want of a management tag",
                    warren__request_actor(request).text);
        return guard_refuse(request, 401, "not_authorised", "Not management user");
    }
    return true;
}

static bool note_found_permission(void *context, const warren_permission *permission)
{
    (void)permission;
    *(bool *)context = true;
    return false;
}

bool warren__note_found_user(void *context, const warren_user *user)
{
    (void)user;
    *(bool *)context = true;
    return false;
}

static bool guard_may_open(struct http_request *request, const char *vhost)
{
    bool permitted = false;
    bool known = false;
    warren_filter filter = {.vhost = vhost, .name = request->user};
    warren_channel *admin = request->admin;
    warren__admin_outcome(
        request, warren_permission_list(admin, &filter, note_found_permission, &permitted));
    filter.vhost = NULL;
    warren__admin_outcome(request,
                          warren_user_list(admin, &filter, warren__note_found_user, &known));
    if (known || request->form.status != WARREN_OK) {
        return permitted;
    }
    /* Only the host's hook knows this user, and the way to ask it is to try. */
    warren_connection *connection = NULL;
    warren_connection_options options = {.vhost = vhost,
                                         .user = request->user,
                                         .trusted = true,
                                         .from_loopback = request->peer.loopback};
    permitted = warren_connection_open(request->site->broker, &options, &connection) == WARREN_OK;
    warren_connection_close(connection);
    return permitted;
}

bool warren__request_may_enter(struct http_request *request, const char *vhost)
{
    size_t size = strlen(vhost);
    if (request->tags & WARREN_TAG_ADMINISTRATOR) {
        return true;
    }
    if (size <= WARREN_NAME_MAX && strcmp(vhost, request->checked_vhost) != 0) {
        request->may_enter_checked = guard_may_open(request, vhost);
        memcpy(request->checked_vhost, vhost, size + 1);
    }
    return size <= WARREN_NAME_MAX && request->may_enter_checked;
}
