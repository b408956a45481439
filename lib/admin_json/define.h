/*
 * Objects from their JSON. The HTTP API and definitions files share this, so whatever one accepts,
 * the other does too. The core judges the values; this only finds and types them.
 */
#ifndef WARREN_ADMIN_JSON_DEFINE_H
#define WARREN_ADMIN_JSON_DEFINE_H

#include <warren/admin.h>

#include "admin_json/form.h"

/* What identifies an object. It comes from a path, or from fields beside the form's others. */
struct object_name {
    const char *vhost;
    const char *name;        /* For a binding, its source; for a permission, the user. */
    const char *component;   /* Of a parameter. */
    const char *destination; /* Of a binding. */
    bool to_exchange;        /* Of a binding. */
    bool durable;            /* If the form does not say. */
    bool ignore_queue_type;  /* The form's default for a vhost, or its "type" for a queue. */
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

/* Whether a queue's "type" field names a quorum queue, in either of RabbitMQ's spellings. */
bool warren__type_is_quorum(const char *type);

/* Whether a field is absent, null, false or empty, and so asks for nothing. */
static inline bool warren__says_nothing(const struct json *value)
{
    return !value || value->size == 0 || value->type == JSON_NULL || value->type == JSON_FALSE;
}

/* WARREN_ERR_NOT_FOUND if there is none. `channel` acts as the host. */
warren_status warren__vhost_check(warren_channel *channel, const char *name, warren_error *error);

#endif
