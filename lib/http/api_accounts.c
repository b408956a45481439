/* Vhosts, users and permissions. */
#include "base/map.h"
#include "http/api.h"

static bool list_vhost_row(void *context, const warren_vhost_report *vhost)
{
    struct http_request *request = context;
    bool visible = warren__request_has_tag(request, WARREN_TAG_MONITORING) ||
                   warren__request_may_enter(request, vhost->name);
    struct json_writer *json =
        visible ? warren__listing_begin_row(request, NULL, vhost->name) : NULL;
    if (!json) {
        return true;
    }
    warren__render_vhost(json, vhost);
    warren__json_put_bool(json, "tracing", false);
    warren__json_begin_object(json, "cluster_state");
    warren__json_put_name(json, warren_text(request->site->node_name));
    warren__json_put_string(json, NULL, "running");
    warren__json_end_object(json);
    warren__json_put_count(json, "memory", vhost->memory_bytes);
    warren__statistics_put_depth(json, vhost->ready, vhost->unacknowledged, vhost->delayed);
    struct statistics_subject subject = {.kind = "vhost", .name = vhost->name};
    warren__statistics_put_messages(request, json, subject, &vhost->counters);
    return warren__listing_end_row(request);
}

warren_status warren__api_vhosts(struct http_request *request)
{
    warren_filter filter = {.vhost = request->id.name};
    return warren__admin_outcome(
        request, warren_vhost_list(request->admin, &filter, list_vhost_row, request));
}

/* An answer of success would say that it is in force. */
static void refuse_if_asked(struct form *form, const char *name)
{
    if (!warren__says_nothing(warren__form_value(form, name))) {
        warren__form_refuse(form, name, "cannot be set: warren has no such setting");
    }
}

/* As in RabbitMQ, whoever creates a vhost may do anything in it. */
warren_status warren__api_put_vhost(struct http_request *request)
{
    refuse_if_asked(&request->form, "limits");
    if (warren__form_flag(&request->form, "tracing", false)) {
        refuse_if_asked(&request->form, "tracing");
    }
    warren_status status = warren__define_vhost(request->admin, &request->id, &request->form);
    if (status != WARREN_OK || request->answer.code != 201) {
        return status;
    }
    status = warren_permission_set(
        request->admin, &(warren_permission){request->user, request->id.name, ".*", ".*", ".*"});
    bool is_hosts_user = status == WARREN_ERR_NOT_FOUND;
    return is_hosts_user ? WARREN_OK : warren__admin_outcome(request, status);
}

warren_status warren__api_delete_vhost(struct http_request *request)
{
    warren_status status = warren_vhost_delete(request->admin, request->id.name);
    if (status == WARREN_ERR_IN_USE) {
        warren__answer_error(&request->answer, 412, "precondition_failed",
                             warren_channel_error(request->admin));
        return WARREN_OK;
    }
    return warren__admin_outcome(request, status);
}

warren_status warren__api_protect_vhost(struct http_request *request)
{
    bool protect = warren__bytes_are(request->head.method, "POST");
    return warren__admin_outcome(request,
                                 warren_vhost_protect(request->admin, request->id.name, protect));
}

static bool list_user_row(void *request, const warren_user *user)
{
    struct json_writer *json = warren__listing_begin_row(request, NULL, user->name);
    if (json) {
        warren__render_user(json, user);
    }
    return !json || warren__listing_end_row(request);
}

warren_status warren__api_users(struct http_request *request)
{
    return warren__admin_outcome(
        request, warren_user_list(request->admin, LISTING_FILTER(request), list_user_row, request));
}

/* The users who have a permission. Entries last as the form's memory does. */
struct permitted_users {
    struct http_request *request;
    struct map names;
};

struct permitted_user {
    struct map_cell cell;
    char name[];
};

static bool permitted_users_have(const struct permitted_users *users, const char *name)
{
    struct map_cell *cell = warren__map_find(&users->names, warren__hash(warren_text(name), 0));
    while (cell && strcmp(CONTAINER_OF(cell, struct permitted_user, cell)->name, name) != 0) {
        cell = warren__map_find_next(cell);
    }
    return cell != NULL;
}

static bool permitted_users_add(void *context, const warren_permission *permission)
{
    struct permitted_users *users = context;
    if (permitted_users_have(users, permission->user)) {
        return true;
    }
    struct form *form = &users->request->form;
    warren_bytes name = warren_text(permission->user);
    struct permitted_user *user = warren__form_allocate(form, sizeof *user + name.size + 1);
    if (user) {
        memcpy(user->name, name.data, name.size + 1);
        warren__map_insert(form->host, &users->names, &user->cell, warren__hash(name, 0));
    }
    return user != NULL;
}

static bool list_unpermitted_user_row(void *context, const warren_user *user)
{
    const struct permitted_users *users = context;
    return permitted_users_have(users, user->name) || list_user_row(users->request, user);
}

warren_status warren__api_users_without_permissions(struct http_request *request)
{
    warren_channel *admin = request->admin;
    struct permitted_users users = {.request = request};
    warren__admin_outcome(request,
                          warren_permission_list(admin, NULL, permitted_users_add, &users));
    warren__admin_outcome(request,
                          warren_user_list(admin, NULL, list_unpermitted_user_row, &users));
    warren__map_free(request->form.host, &users.names);
    return request->form.status;
}

warren_status warren__api_put_user(struct http_request *request)
{
    /* Without this, a change of password would quietly take the user's tags away. */
    warren__form_require(&request->form, "tags");
    refuse_if_asked(&request->form, "limits");
    return warren__define_user(request->admin, &request->id, &request->form);
}

warren_status warren__api_delete_user(struct http_request *request)
{
    return warren__admin_outcome(request, warren_user_delete(request->admin, request->id.name));
}

warren_status warren__api_delete_users(struct http_request *request)
{
    struct form *form = &request->form;
    const struct json *names = warren__form_value(form, "users");
    bool sound = warren__json_is(names, JSON_ARRAY);
    JSON_EACH (name, names) {
        sound = sound && name->type == JSON_STRING && strlen(name->text) == name->size;
    }
    if (!sound) {
        warren__form_refuse(form, "users", "must be an array of names");
    }
    JSON_EACH (name, names) {
        warren_status status =
            form->status ? form->status : warren_user_delete(request->admin, name->text);
        if (status != WARREN_ERR_NOT_FOUND) {
            warren__admin_outcome(request, status);
        }
    }
    return form->status;
}

static bool list_permission_row(void *request, const warren_permission *permission)
{
    struct json_writer *json =
        warren__listing_begin_row(request, permission->vhost, permission->user);
    if (json) {
        warren__render_permission(json, permission);
    }
    return !json || warren__listing_end_row(request);
}

warren_status warren__api_permissions(struct http_request *request)
{
    return warren__admin_outcome(request,
                                 warren_permission_list(request->admin, LISTING_FILTER(request),
                                                        list_permission_row, request));
}

warren_status warren__api_user_permissions(struct http_request *request)
{
    bool known = false;
    warren_status status =
        warren__admin_outcome(request, warren_user_list(request->admin, LISTING_FILTER(request),
                                                        warren__note_found_user, &known));
    if (status != WARREN_OK) {
        return status;
    }
    return known ? warren__api_permissions(request) : WARREN_ERR_NOT_FOUND;
}

warren_status warren__api_put_permission(struct http_request *request)
{
    warren_status status = warren__define_permission(request->admin, &request->id, &request->form);
    return status == WARREN_ERR_NOT_FOUND ? WARREN_ERR_INVALID : status;
}

warren_status warren__api_delete_permission(struct http_request *request)
{
    return warren__admin_outcome(
        request, warren_permission_delete(request->admin, request->id.vhost, request->id.name));
}
