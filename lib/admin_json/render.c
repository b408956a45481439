#include "admin_json/render.h"

#include "admin_json/form.h"

static double render_decimal(warren_decimal decimal)
{
    double divisor = 1;
    for (unsigned i = 0; i < decimal.scale; i++) {
        divisor *= 10;
    }
    return decimal.digits / divisor;
}

/* NOLINTBEGIN(misc-no-recursion): the core bounds the depth of a table. */
static void render_fields(struct json_writer *json, warren_table table)
{
    warren_field field;
    while (warren_table_next(&table, &field)) {
        warren__json_put_name(json, field.name);
        warren__render_value(json, NULL, &field.value);
    }
}

void warren__render_table(struct json_writer *json, const char *name, warren_table table)
{
    warren__json_begin_object(json, name);
    render_fields(json, table);
    warren__json_end_object(json);
}

static void render_array(struct json_writer *json, const char *name, warren_array array)
{
    warren_value member;
    warren__json_begin_array(json, name);
    while (warren_array_next(&array, &member)) {
        warren__render_value(json, NULL, &member);
    }
    warren__json_end_array(json);
}

void warren__render_value(struct json_writer *json, const char *name, const warren_value *value)
{
    switch (value->type) {
    case WARREN_TYPE_VOID:
        warren__json_put_string(json, name, NULL);
        break;
    case WARREN_TYPE_BOOL:
        warren__json_put_bool(json, name, value->boolean);
        break;
    case WARREN_TYPE_FLOAT:
    case WARREN_TYPE_DOUBLE:
        warren__json_put_real(json, name, value->real);
        break;
    case WARREN_TYPE_DECIMAL:
        warren__json_put_real(json, name, render_decimal(value->decimal));
        break;
    case WARREN_TYPE_TIMESTAMP:
        warren__json_put_count(json, name, value->timestamp);
        break;
    case WARREN_TYPE_STRING:
    case WARREN_TYPE_BYTES:
        warren__json_put_bytes(json, name, value->bytes);
        break;
    case WARREN_TYPE_ARRAY:
        render_array(json, name, value->array);
        break;
    case WARREN_TYPE_TABLE:
        warren__render_table(json, name, value->table);
        break;
    default:
        warren__json_put_integer(json, name, value->integer);
    }
}
/* NOLINTEND(misc-no-recursion) */

void warren__render_tags(struct json_writer *json, const char *tags)
{
    warren_bytes tag;
    warren__json_begin_array(json, "tags");
    while (warren__tags_next(&tags, &tag)) {
        warren__json_put_bytes(json, NULL, tag);
    }
    warren__json_end_array(json);
}

/* Tools choose their behaviour by `rabbitmq_version`, so that names the dialect. */
void warren__render_versions(struct json_writer *json)
{
    warren__json_put_string(json, "rabbitmq_version", RABBITMQ_DIALECT);
    warren__json_put_string(json, "product_name", "warren");
    warren__json_put_string(json, "product_version", warren_version());
}

static void render_vhost_settings(struct json_writer *json, const warren_vhost_report *vhost)
{
    warren__json_put_bytes(json, "description", warren_text(vhost->description));
    render_array(json, "tags", vhost->tags);
    warren__json_put_string(json, "default_queue_type",
                            vhost->default_queue_type ? vhost->default_queue_type : "classic");
}

void warren__render_vhost(struct json_writer *json, const warren_vhost_report *vhost)
{
    warren__json_put_string(json, "name", vhost->name);
    render_vhost_settings(json, vhost);
    warren__json_put_bool(json, "protected_from_deletion", vhost->protected_from_deletion);
    warren__json_begin_object(json, "metadata");
    render_vhost_settings(json, vhost);
    if (vhost->protected_from_deletion) {
        warren__json_put_bool(json, "protected_from_deletion", true);
    }
    warren__json_end_object(json);
    if (vhost->memory_limit_bytes) {
        warren__json_put_count(json, "memory_limit_bytes", vhost->memory_limit_bytes);
    }
}

const char *const warren__hashing_names[] = {
    [WARREN_HASHING_SHA256] = "rabbit_password_hashing_sha256",
    [WARREN_HASHING_SHA512] = "rabbit_password_hashing_sha512",
    [WARREN_HASHING_MD5] = "rabbit_password_hashing_md5",
    NULL};

void warren__render_user(struct json_writer *json, const warren_user *user)
{
    warren__json_put_string(json, "name", user->name);
    warren__json_put_bytes(json, "password_hash", warren_text(user->password_hash));
    warren__json_put_string(json, "hashing_algorithm", warren__hashing_names[user->hashing]);
    warren__render_tags(json, user->tags);
    warren__render_table(json, "limits", (warren_table){0});
    if (user->loopback_only && strcmp(user->name, "guest") != 0) {
        warren__json_put_bool(json, "loopback_only", true);
    }
}

void warren__render_permission(struct json_writer *json, const warren_permission *permission)
{
    warren__json_put_string(json, "user", permission->user);
    warren__json_put_bytes(json, "configure", warren_text(permission->configure));
    warren__json_put_bytes(json, "write", warren_text(permission->write));
    warren__json_put_bytes(json, "read", warren_text(permission->read));
}

void warren__render_policy(struct json_writer *json, const warren_policy *policy)
{
    warren__json_put_string(json, "name", policy->name);
    warren__json_put_string(json, "pattern", policy->pattern);
    warren__json_put_string(json, "apply-to", policy->apply_to ? policy->apply_to : "all");
    warren__render_table(json, "definition", policy->definition);
    warren__json_put_integer(json, "priority", policy->priority);
}

void warren__render_parameter(struct json_writer *json, const warren_parameter *parameter)
{
    warren__json_put_string(json, "component", parameter->component);
    warren__json_put_string(json, "name", parameter->name);
    warren__render_table(json, "value", parameter->value);
}

void warren__render_exchange(struct json_writer *json, const warren_exchange_report *exchange)
{
    warren__json_put_string(json, "name", exchange->name);
    warren__json_put_string(json, "type", exchange->type_name);
    warren__json_put_bool(json, "durable", exchange->durable);
    warren__json_put_bool(json, "auto_delete", exchange->auto_delete);
    warren__json_put_bool(json, "internal", exchange->internal);
    warren__render_table(json, "arguments", exchange->arguments);
}

void warren__render_queue(struct json_writer *json, const warren_queue_report *queue)
{
    const char *type = queue->quorum ? "quorum" : "classic";
    warren_value given;
    warren__json_put_string(json, "name", queue->name);
    warren__json_put_string(json, "type", type);
    warren__json_put_bool(json, "durable", queue->durable);
    warren__json_put_bool(json, "auto_delete", queue->auto_delete);
    warren__json_begin_object(json, "arguments");
    render_fields(json, queue->arguments);
    if (!warren_table_find(queue->arguments, "x-queue-type", &given)) {
        warren__json_put_string(json, "x-queue-type", type);
    }
    warren__json_end_object(json);
}

void warren__render_binding(struct json_writer *json, const warren_binding_report *report)
{
    warren__json_put_string(json, "source", report->binding.exchange);
    warren__json_put_string(json, "destination", report->binding.destination);
    warren__json_put_string(json, "destination_type", report->to_exchange ? "exchange" : "queue");
    warren__json_put_bytes(json, "routing_key", warren__key_of_binding(&report->binding));
    warren__render_table(json, "arguments", report->binding.arguments);
}
