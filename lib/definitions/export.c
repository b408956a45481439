#include "definitions/export.h"

#include <warren/definitions.h>

#include "admin_json/define.h"
#include "admin_json/render.h"
#include "admin_json/rows.h"

struct export_job {
    struct json_writer *json;
    struct form outcome;
    warren_channel *channel;
    warren_filter filter;
    struct rows rows;
};

static struct json_writer *export_begin(struct export_job *job, const char *vhost, const char *name)
{
    struct json_writer *json = warren__rows_begin(&job->rows, vhost, name);
    if (vhost && !job->filter.vhost) {
        warren__json_put_string(json, "vhost", vhost);
    }
    return json;
}

static bool export_end(struct export_job *job)
{
    return warren__rows_end(&job->rows);
}

static bool export_user(void *job, const warren_user *user)
{
    warren__render_user(export_begin(job, NULL, user->name), user);
    return export_end(job);
}

static bool export_vhost(void *job, const warren_vhost_report *vhost)
{
    warren__render_vhost(export_begin(job, NULL, vhost->name), vhost);
    return export_end(job);
}

static bool export_protection(void *context, const warren_vhost_report *vhost)
{
    struct json_writer *json = context;
    if (vhost->protected_from_deletion) {
        warren__json_begin_object(json, "metadata");
        warren__json_put_bool(json, "protected_from_deletion", true);
        warren__json_end_object(json);
    }
    return false;
}

static bool export_permission(void *job, const warren_permission *permission)
{
    warren__render_permission(export_begin(job, permission->vhost, permission->user), permission);
    return export_end(job);
}

static bool export_parameter(void *job, const warren_parameter *parameter)
{
    warren__render_parameter(export_begin(job, parameter->vhost, parameter->name), parameter);
    return export_end(job);
}

static bool export_policy(void *job, const warren_policy *policy)
{
    warren__render_policy(export_begin(job, policy->vhost, policy->name), policy);
    return export_end(job);
}

static bool export_queue(void *job, const warren_queue_report *queue)
{
    if (queue->exclusive) {
        return true;
    }
    warren__render_queue(export_begin(job, queue->vhost, queue->name), queue);
    return export_end(job);
}

static bool export_exchange(void *job, const warren_exchange_report *exchange)
{
    if (!*exchange->name || strncmp(exchange->name, "amq.", 4) == 0) {
        return true;
    }
    warren__render_exchange(export_begin(job, exchange->vhost, exchange->name), exchange);
    return export_end(job);
}

static bool note_shared_queue(void *context, const warren_queue_report *queue)
{
    *(bool *)context = !queue->exclusive;
    return false;
}

static bool export_binding(void *context, const warren_binding_report *report)
{
    struct export_job *job = context;
    bool exported = report->to_exchange;
    if (!exported) {
        warren_filter queue = {.vhost = report->vhost, .name = report->binding.destination};
        warren__form_adopt(&job->outcome, job->channel,
                           warren_queue_list(job->channel, &queue, note_shared_queue, &exported));
    }
    if (!exported) {
        return true;
    }
    warren__render_binding(export_begin(job, report->vhost, report->binding.exchange), report);
    return export_end(job);
}

/* Writes the rows that a listing, which ended with `status`, has just gathered. */
static void export_section(struct export_job *job, const char *name, warren_status status)
{
    warren__form_adopt(&job->outcome, job->channel, status);
    warren__rows_sort(&job->rows, (warren_bytes){0}, false);
    warren__json_begin_array(job->json, name);
    for (size_t i = 0; i < job->rows.count; i++) {
        warren__rows_put(&job->rows, i, (warren_bytes){0}, job->json);
    }
    warren__json_end_array(job->json);
    job->json->text.failed |= job->rows.failed;
    warren__rows_free(&job->rows);
}

warren_status warren__definitions_write(struct json_writer *json, warren_channel *channel,
                                        const char *vhost, warren_error *error)
{
    struct export_job job = {json, {.error = error}, channel, {.vhost = vhost}, {.json = {0}}};
    const warren_filter *filter = &job.filter;
    job.rows.json.host = json->host;
    warren__json_begin_object(json, NULL);
    warren__json_put_string(json, "rabbit_version", RABBITMQ_DIALECT);
    warren__render_versions(json);
    warren__json_put_string(json, "rabbitmq_definition_format",
                            vhost ? "single_virtual_host" : "cluster");
    if (vhost) {
        warren__form_adopt(&job.outcome, channel,
                           warren_vhost_list(channel, filter, export_protection, json));
    } else {
        export_section(&job, "users", warren_user_list(channel, NULL, export_user, &job));
        export_section(&job, "vhosts", warren_vhost_list(channel, NULL, export_vhost, &job));
        export_section(&job, "permissions",
                       warren_permission_list(channel, NULL, export_permission, &job));
        export_section(&job, "topic_permissions", WARREN_OK);
        export_section(&job, "global_parameters", WARREN_OK);
    }
    export_section(&job, "parameters",
                   warren_parameter_list(channel, filter, export_parameter, &job));
    export_section(&job, "policies", warren_policy_list(channel, filter, export_policy, &job));
    export_section(&job, "queues", warren_queue_list(channel, filter, export_queue, &job));
    export_section(&job, "exchanges", warren_exchange_list(channel, filter, export_exchange, &job));
    export_section(&job, "bindings", warren_binding_list(channel, filter, export_binding, &job));
    warren__json_end_object(json);
    if (json->text.failed) {
        return FAIL_NO_MEMORY(error);
    }
    return job.outcome.status;
}

warren_status warren_definitions_export(warren_broker *broker,
                                        const warren_definitions_options *options,
                                        void (*write)(void *context, warren_bytes text),
                                        void *context)
{
    warren_definitions_options given = options ? *options : (warren_definitions_options){0};
    if (!broker || !write) {
        return FAIL(given.error, WARREN_ERR_INVALID, "an export needs a broker and a callback");
    }
    struct json_writer json = {.host = warren_broker_host(broker)};
    warren_channel *channel = NULL;
    warren_status status = warren_channel_open(
        broker, &(warren_channel_options){.no_vhost = true, .error = given.error}, &channel);
    if (status == WARREN_OK && given.vhost) {
        status = warren__vhost_check(channel, given.vhost, given.error);
    }
    if (status == WARREN_OK) {
        status = warren__definitions_write(&json, channel, given.vhost, given.error);
    }
    warren_channel_close(channel);
    if (status == WARREN_OK) {
        write(context, warren__buffer_bytes(&json.text));
    }
    warren__buffer_free(json.host, &json.text);
    return status;
}
