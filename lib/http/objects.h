/*
 * The JSON form of each kind of object, in both directions. The API and definitions files share
 * it, so whatever one accepts or shows, the other does too.
 */
#ifndef WARREN_HTTP_OBJECTS_H
#define WARREN_HTTP_OBJECTS_H

#include <warren/admin.h>

#include "http/form.h"

/* The release of RabbitMQ whose API and file format these are. */
#define HTTP_DIALECT "4.2.5"

/* ---- From JSON (define.c) ------------------------------------------------------------------ */

/* What identifies an object. It comes from a path, or from fields beside the form's others. */
struct object_name {
    const char *vhost;
    const char *name;        /* For a binding, its source; for a permission, the user. */
    const char *component;   /* Of a parameter. */
    const char *destination; /* Of a binding. */
    bool to_exchange;        /* Of a binding. */
    bool durable;            /* If the form does not say. */
    bool ignore_queue_type;  /* Of a vhost: the default that the form names. */
};

/* Each creates or updates the object, and returns the form's status. */
typedef warren_status object_definer(warren_channel *channel, const struct object_name *id,
                                     struct form *form);

object_definer warren__define_vhost;
object_definer warren__define_user;
object_definer warren__define_permission;
object_definer warren__define_policy;
object_definer warren__define_parameter;
object_definer warren__define_exchange;
object_definer warren__define_queue;
object_definer warren__define_binding;

/* Only a vhost's protection from deletion, if the form speaks of it. */
object_definer warren__define_protection;

/* Whether a field is absent, null, false or empty, and so asks for nothing. */
static inline bool warren__says_nothing(const struct json *value)
{
    return !value || value->size == 0 || value->type == JSON_NULL || value->type == JSON_FALSE;
}

/* WARREN_ERR_NOT_FOUND if there is none. `channel` acts as the host. */
warren_status warren__vhost_check(warren_channel *channel, const char *name, warren_error *error);

/* ---- To JSON (render.c) -------------------------------------------------------------------- */

/* Each writes the members of an object that is open, other than its vhost. */
void warren__render_versions(struct json_writer *json);
void warren__render_vhost(struct json_writer *json, const warren_vhost_report *vhost);
void warren__render_user(struct json_writer *json, const warren_user *user);
void warren__render_permission(struct json_writer *json, const warren_permission *permission);
void warren__render_policy(struct json_writer *json, const warren_policy *policy);
void warren__render_parameter(struct json_writer *json, const warren_parameter *parameter);
void warren__render_exchange(struct json_writer *json, const warren_exchange_report *exchange);
void warren__render_queue(struct json_writer *json, const warren_queue_report *queue);
void warren__render_binding(struct json_writer *json, const warren_binding_report *report);

void warren__render_value(struct json_writer *json, const char *name, const warren_value *value);
void warren__render_table(struct json_writer *json, const char *name, warren_table table);
void warren__render_tags(struct json_writer *json, const char *tags);

static inline warren_bytes warren__key_of_binding(const warren_binding *binding)
{
    return binding->key_size ? (warren_bytes){binding->key, binding->key_size}
                             : warren_text(binding->key);
}

/* RabbitMQ's names for each warren_password_hashing, then NULL. */
const char *const *warren__hashing_names(void);

/* ---- All at once (export.c) ---------------------------------------------------------------- */

/* Writes the definitions of one vhost or, if that is NULL, of the broker. */
warren_status warren__render_definitions(struct json_writer *json, warren_channel *channel,
                                         const char *vhost, warren_error *error);

#endif
