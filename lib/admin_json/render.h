/* Objects and field tables as JSON, under RabbitMQ's names: the reverse of define.h. */
#ifndef WARREN_ADMIN_JSON_RENDER_H
#define WARREN_ADMIN_JSON_RENDER_H

#include <warren/admin.h>

#include "json/json.h"

/* The release of RabbitMQ whose API and file format these are. */
#define RABBITMQ_DIALECT "4.2.5"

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
extern const char *const warren__hashing_names[];

#endif
