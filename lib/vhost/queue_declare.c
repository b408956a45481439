#include "vhost/queue_declare.h"

#include "vhost/named_queue.h"

static warren_status request_make_model(const struct caller *caller, struct queue_request *request)
{
    const warren_queue_options *options = &request->options;
    request->arguments.size = 0;
    warren_status status = warren__settings_encode(&caller->vhost->broker->host, options,
                                                   &request->arguments, caller->error);
    request->model = (struct resource){
        .vhost = caller->vhost,
        .name = warren_text(options->name),
        .arguments = warren__table_view(warren__buffer_bytes(&request->arguments)),
        .is_queue = true,
        .durable = options->durable && !options->exclusive,
        .auto_delete = options->auto_delete};
    return status;
}

static warren_status request_check_type(const struct caller *caller,
                                        const struct queue_request *request)
{
    const warren_queue_options *options = &request->options;
    warren_value type;
    if (!warren_table_find(request->model.arguments, "x-queue-type", &type) ||
        !warren__bytes_are(type.bytes, "quorum") ||
        (options->durable && !options->exclusive && !options->auto_delete &&
         !request->server_named)) {
        return WARREN_OK;
    }
    return FAIL(caller->error, WARREN_ERR_INVALID,
                "invalid arg 'x-queue-type' for queue '%s': a quorum queue must be durable and "
                "named, and neither exclusive nor auto-delete",
                options->name);
}

static warren_status request_redeclare(const struct caller *caller,
                                       const struct queue_request *request,
                                       const struct named_queue *queue)
{
    const char *name = request->options.name;
    warren_status status = warren__caller_check_owner(caller, queue);
    if (status == WARREN_OK && request->options.exclusive != (queue->owner_id != 0)) {
        status = FAIL(caller->error, WARREN_ERR_LOCKED, "queue '%s' exists with exclusive=%s", name,
                      queue->owner_id ? "true" : "false");
    }
    if (status == WARREN_OK) {
        status = warren__resource_compare(&queue->resource, &request->model, caller->error);
    }
    return status != WARREN_OK ? status
                               : warren__settings_compare(name, queue->resource.arguments,
                                                          request->model.arguments, caller->error);
}

static warren_status request_create(const struct caller *caller,
                                    const struct queue_request *request,
                                    struct named_queue **out_queue)
{
    struct named_queue *queue;
    warren_status status = request_check_type(caller, request);
    if (status == WARREN_OK) {
        status = warren__check_durable(&request->model, caller->error);
    }
    if (status == WARREN_OK) {
        status = warren__named_create(&request->model, ROLE_ORDINARY, 0, &queue, caller->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__resource_store(
        &queue->resource, WARREN_TABLE(warren_field_integer("id", (int64_t)queue->queue.id)),
        caller->error);
    if (status != WARREN_OK) {
        warren__named_abandon(queue);
        return status;
    }
    if (request->options.exclusive) {
        queue->owner_id = caller->owner->id;
        warren__list_append(&caller->owner->queues, &queue->owner_link);
    }
    warren__resource_link(&queue->resource);
    *out_queue = queue;
    return WARREN_OK;
}

/* The topology mutex is held. */
static warren_status request_find_or_create(const struct caller *caller,
                                            struct queue_request *request,
                                            struct named_queue **out_queue)
{
    warren_queue_options *options = &request->options;
    struct resource *resource =
        warren__resource_lookup(caller->vhost, true, warren_text(options->name));
    warren_status status = WARREN_OK;
    warren_value type;
    if (caller->vhost->quorum_by_default && options->durable && !options->exclusive &&
        !options->auto_delete && !request->server_named &&
        !warren_table_find(options->arguments, "x-queue-type", &type)) {
        options->quorum |= !resource || warren__as_queue(resource)->queue.traits.quorum;
        status = request_make_model(caller, request);
    }
    if (status != WARREN_OK || !resource) {
        return status != WARREN_OK ? status : request_create(caller, request, out_queue);
    }
    *out_queue = warren__as_queue(resource);
    return request_redeclare(caller, request, *out_queue);
}

warren_status warren__queue_request_read(const struct caller *caller,
                                         const warren_queue_options *options,
                                         struct queue_request *request)
{
    *request = (struct queue_request){.options = *options,
                                      .server_named = !options->name || !*options->name};
    warren_status status;
    if (request->server_named) {
        request->options.name = request->generated;
        status = warren__random_name("amq.gen-", request->generated, caller->error);
    } else {
        status = warren__check_name(options->name, "queue", caller->error);
        if (status == WARREN_OK) {
            status = warren__check_unreserved(true, options->name, caller->error);
        }
    }
    return status == WARREN_OK ? request_make_model(caller, request) : status;
}

warren_status warren__queue_find_or_create(const struct caller *caller,
                                           struct queue_request *request,
                                           struct named_queue **out_queue)
{
    warren_status status = warren__caller_lock_topology(caller);
    if (status == WARREN_OK) {
        status = request_find_or_create(caller, request, out_queue);
        if (status == WARREN_OK) {
            warren__retain(&(*out_queue)->resource.counted);
        }
        warren__mutex_unlock(&caller->vhost->topology);
    }
    return status;
}

warren_status warren__reply_queue_create(const struct caller *caller,
                                         struct named_queue **out_queue)
{
    char name[WARREN_NAME_MAX + 1];
    warren_status status = warren__random_name(WARREN_REPLY_TO ".", name, caller->error);
    if (status == WARREN_OK) {
        status = warren__caller_lock_topology(caller);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct resource model = {
        .vhost = caller->vhost, .name = warren_text(name), .is_queue = true, .auto_delete = true};
    status = warren__named_create(&model, ROLE_REPLY, 0, out_queue, caller->error);
    if (status == WARREN_OK) {
        warren__retain(&(*out_queue)->resource.counted);
        warren__resource_link(&(*out_queue)->resource);
    }
    warren__mutex_unlock(&caller->vhost->topology);
    return status;
}
