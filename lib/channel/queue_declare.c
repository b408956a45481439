/* Declaring a queue: checking the request, then finding the queue or creating it. */
#include "channel/channel.h"

struct queue_request {
    warren_queue_options options;
    struct resource model;
    struct buffer arguments;
    char generated[WARREN_NAME_MAX + 1];
    bool server_named;
};

static warren_status request_make_model(warren_channel *channel, struct queue_request *request)
{
    const warren_queue_options *options = &request->options;
    request->arguments.size = 0;
    warren_status status = warren__settings_encode(&channel->broker->host, options,
                                                   &request->arguments, &channel->error);
    request->model = (struct resource){
        .vhost = channel->vhost,
        .name = warren_text(options->name),
        .arguments = warren__table_view(warren__buffer_bytes(&request->arguments)),
        .is_queue = true,
        .durable = options->durable && !options->exclusive,
        .auto_delete = options->auto_delete};
    return status;
}

/* Hold no lock, as this may ask the host. */
static warren_status request_check_rights(warren_channel *channel,
                                          const struct queue_request *request)
{
    const char *name = request->options.name;
    warren_status status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, true, name);
    if (status == WARREN_OK) {
        status =
            warren__channel_permit_forwarding(channel, &request->model, "x-dead-letter-exchange");
    }
    return status;
}

static warren_status request_check_type(warren_channel *channel,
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
    return FAIL(&channel->error, WARREN_ERR_INVALID,
                "invalid arg 'x-queue-type' for queue '%s': a quorum queue must be durable and "
                "named, and neither exclusive nor auto-delete",
                options->name);
}

static warren_status request_redeclare(warren_channel *channel, const struct queue_request *request,
                                       const struct named_queue *queue)
{
    const char *name = request->options.name;
    warren_status status = warren__channel_check_owner(channel, queue);
    if (status == WARREN_OK && request->options.exclusive != (queue->owner_id != 0)) {
        status = FAIL(&channel->error, WARREN_ERR_LOCKED, "queue '%s' exists with exclusive=%s",
                      name, queue->owner_id ? "true" : "false");
    }
    if (status == WARREN_OK) {
        status = warren__resource_compare(&queue->resource, &request->model, &channel->error);
    }
    return status != WARREN_OK
               ? status
               : warren__settings_compare(name, queue->resource.arguments, request->model.arguments,
                                          &channel->error);
}

static warren_status request_create(warren_channel *channel, const struct queue_request *request,
                                    struct named_queue **out_queue)
{
    struct named_queue *queue;
    warren_status status = request_check_type(channel, request);
    if (status == WARREN_OK) {
        status = warren__check_durable(&request->model, &channel->error);
    }
    if (status == WARREN_OK) {
        status = warren__named_create(&request->model, ROLE_ORDINARY, 0, &queue, &channel->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__resource_store(
        &queue->resource, WARREN_TABLE(warren_field_integer("id", (int64_t)queue->queue.id)),
        &channel->error);
    if (status != WARREN_OK) {
        warren__named_abandon(queue);
        return status;
    }
    if (request->options.exclusive) {
        queue->owner_id = channel->connection->id;
        warren__list_append(&channel->connection->exclusive_queues, &queue->owner_link);
    }
    warren__resource_link(&queue->resource);
    *out_queue = queue;
    return WARREN_OK;
}

/* The topology mutex is held. */
static warren_status request_find_or_create(warren_channel *channel, struct queue_request *request,
                                            struct named_queue **out_queue)
{
    warren_queue_options *options = &request->options;
    struct resource *resource =
        warren__resource_lookup(channel->vhost, true, warren_text(options->name));
    warren_status status = WARREN_OK;
    warren_value type;
    if (channel->vhost->quorum_by_default && options->durable && !options->exclusive &&
        !options->auto_delete && !request->server_named &&
        !warren_table_find(options->arguments, "x-queue-type", &type)) {
        options->quorum |= !resource || warren__as_queue(resource)->queue.traits.quorum;
        status = request_make_model(channel, request);
    }
    if (status != WARREN_OK || !resource) {
        return status != WARREN_OK ? status : request_create(channel, request, out_queue);
    }
    *out_queue = warren__as_queue(resource);
    return request_redeclare(channel, request, *out_queue);
}

static warren_status queue_declare_actively(warren_channel *channel,
                                            const warren_queue_options *options,
                                            struct named_queue **out_queue)
{
    struct queue_request request = {.options = *options,
                                    .server_named = !options->name || !*options->name};
    warren_status status;
    if (request.server_named) {
        request.options.name = request.generated;
        status = warren__random_name("amq.gen-", request.generated, &channel->error);
    } else {
        status = warren__check_name(options->name, "queue", &channel->error);
        if (status == WARREN_OK) {
            status = warren__check_unreserved(true, options->name, &channel->error);
        }
    }
    if (status == WARREN_OK) {
        status = request_make_model(channel, &request);
    }
    if (status == WARREN_OK) {
        status = request_check_rights(channel, &request);
    }
    if (status == WARREN_OK) {
        status = warren__channel_lock_topology(channel);
    }
    if (status == WARREN_OK) {
        status = request_find_or_create(channel, &request, out_queue);
        if (status == WARREN_OK) {
            warren__retain(&(*out_queue)->resource.counted);
        }
        warren__mutex_unlock(&channel->vhost->topology);
    }
    warren__buffer_free(&channel->broker->host, &request.arguments);
    return status;
}

static warren_status queue_declare_passively(warren_channel *channel, const char *name,
                                             struct named_queue **out_queue)
{
    warren_status status = warren__check_name(name, "queue", &channel->error);
    if (status != WARREN_OK) {
        return status;
    }
    struct resource *resource =
        warren__resource_find(channel->vhost, true, warren_text(name), channel->slot);
    if (!resource) {
        return warren__channel_not_found(channel, true, warren_text(name));
    }
    *out_queue = warren__as_queue(resource);
    if ((*out_queue)->role != ROLE_REPLY) {
        status = warren__channel_check_owner(channel, *out_queue);
    }
    if (status != WARREN_OK) {
        warren__release(&resource->counted);
    }
    return status;
}

warren_status warren_queue_declare(warren_channel *channel, const warren_queue_options *options,
                                   warren_queue_info *out_info)
{
    static const warren_queue_options defaults;
    options = options ? options : &defaults;
    warren_status status = warren__channel_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    warren_queue_info info = {.name = WARREN_REPLY_TO, .consumers = 1};
    warren_bytes name = warren_text(options->name);
    bool must_sync = false;
    if (!warren__bytes_are(name, WARREN_REPLY_TO)) {
        struct named_queue *queue = NULL;
        bool passive = options->passive || warren__bytes_start_with(name, WARREN_REPLY_TO ".");
        status = passive ? queue_declare_passively(channel, options->name, &queue)
                         : queue_declare_actively(channel, options, &queue);
        if (status != WARREN_OK || !queue) {
            return status;
        }
        warren_queue_report report;
        warren__named_inspect(queue, true, &report);
        info = (warren_queue_info){.ready = queue->role == ROLE_REPLY ? 0 : report.ready,
                                   .delayed = report.delayed,
                                   .consumers = report.consumers};
        warren__store_bytes((uint8_t *)info.name, queue->resource.name);
        must_sync = !passive && queue->resource.stored;
        warren__release(&queue->resource.counted);
    }
    if (out_info) {
        *out_info = info;
    }
    return must_sync ? warren__store_finish(channel, WARREN_OK) : WARREN_OK;
}
