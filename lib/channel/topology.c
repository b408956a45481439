/* The calls that declare, bind, purge and delete. They check rights; the vhost does the rest. */
#include "channel/channel.h"
#include "channel/completion.h"
#include "vhost/binding.h"
#include "vhost/deletion.h"
#include "vhost/exchange_declare.h"
#include "vhost/named_queue.h"
#include "vhost/queue_declare.h"

/* Starts a call on an exchange, which must not be the default one. */
static warren_status channel_enter_exchange(warren_channel *channel, const char *name)
{
    warren_status status = warren__channel_enter_named(channel, false, name);
    return status == WARREN_OK && name && !*name
               ? FAIL(&channel->error, WARREN_ERR_ACCESS,
                      "operation not permitted on the default exchange")
               : status;
}

/* An argument that sends messages on to an exchange needs the rights of a binding. */
static warren_status channel_permit_forwarding(warren_channel *channel,
                                               const struct resource *model, const char *argument)
{
    warren_value value;
    if (!warren_table_find(model->arguments, argument, &value)) {
        return WARREN_OK;
    }
    char exchange[WARREN_NAME_MAX + 1];
    *warren__store_bytes((uint8_t *)exchange, value.bytes) = '\0';
    if (strlen(exchange) != value.bytes.size) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "invalid arg '%s': the name holds a NUL byte", argument);
    }
    warren_status status = warren__channel_permit(channel, WARREN_RIGHT_READ, model->is_queue,
                                                  warren__resource_name(model));
    return status != WARREN_OK
               ? status
               : warren__channel_permit(channel, WARREN_RIGHT_WRITE, false, exchange);
}

warren_status warren_exchange_declare(warren_channel *channel,
                                      const warren_exchange_options *options)
{
    warren_status status = channel_enter_exchange(channel, options ? options->name : NULL);
    if (status != WARREN_OK || !options) {
        return status;
    }
    if (options->passive) {
        warren_bytes name = warren_text(options->name);
        struct resource *resource =
            warren__resource_find(channel->vhost, false, name, channel->slot);
        if (!resource) {
            return warren__caller_not_found(&channel->caller, false, name);
        }
        warren__release(&resource->counted);
        return WARREN_OK;
    }
    struct buffer arguments = {0};
    struct exchange_model model;
    status = warren__exchange_read_options(&channel->caller, options, &arguments, &model);
    if (status == WARREN_OK) {
        status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, false, options->name);
    }
    if (status == WARREN_OK) {
        status = channel_permit_forwarding(channel, &model.resource, "alternate-exchange");
    }
    if (status == WARREN_OK) {
        status = warren__exchange_find_or_create(&channel->caller, &model);
        status = options->durable ? warren__store_finish(channel, status) : status;
    }
    warren__buffer_free(&channel->broker->host, &arguments);
    return status;
}

static warren_status queue_declare_actively(warren_channel *channel,
                                            const warren_queue_options *options,
                                            struct named_queue **out_queue)
{
    struct queue_request request;
    warren_status status = warren__queue_request_read(&channel->caller, options, &request);
    if (status == WARREN_OK) {
        status =
            warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, true, request.options.name);
    }
    if (status == WARREN_OK) {
        status = channel_permit_forwarding(channel, &request.model, "x-dead-letter-exchange");
    }
    if (status == WARREN_OK) {
        status = warren__queue_find_or_create(&channel->caller, &request, out_queue);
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
        return warren__caller_not_found(&channel->caller, true, warren_text(name));
    }
    *out_queue = warren__as_queue(resource);
    if ((*out_queue)->role != ROLE_REPLY) {
        status = warren__caller_check_owner(&channel->caller, *out_queue);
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

static warren_status binding_check(warren_channel *channel, const warren_binding *binding,
                                   bool to_queue, warren_bytes key)
{
    warren_status status = channel_enter_exchange(channel, binding->exchange);
    if (status == WARREN_OK) {
        status = to_queue ? warren__channel_enter_named(channel, true, binding->destination)
                          : channel_enter_exchange(channel, binding->destination);
    }
    if (status == WARREN_OK && (key.size > WARREN_NAME_MAX || (key.size && !key.data))) {
        status = FAIL(&channel->error, WARREN_ERR_INVALID, "the binding key is %s",
                      key.data ? "longer than 255 bytes" : "missing, but has a size");
    }
    if (status == WARREN_OK) {
        status =
            warren__channel_permit(channel, WARREN_RIGHT_WRITE, to_queue, binding->destination);
    }
    return status != WARREN_OK
               ? status
               : warren__channel_permit(channel, WARREN_RIGHT_READ, false, binding->exchange);
}

static warren_status binding_change(warren_channel *channel, const warren_binding *binding,
                                    bool to_queue, bool add)
{
    static const warren_binding none;
    binding = binding ? binding : &none;
    warren_bytes key = binding->key_size ? (warren_bytes){binding->key, binding->key_size}
                                         : warren_text(binding->key);
    warren_status status = binding_check(channel, binding, to_queue, key);
    if (status != WARREN_OK) {
        return status;
    }
    struct buffer *arguments = &channel->properties[0];
    warren__buffer_clear(arguments);
    status = warren__table_append_sorted(&channel->broker->host, arguments, binding->arguments,
                                         "arguments", &channel->error);
    bool stored = false;
    if (status == WARREN_OK) {
        struct binding_request request = {warren_text(binding->exchange),
                                          warren_text(binding->destination),
                                          key,
                                          warren__buffer_bytes(arguments),
                                          to_queue,
                                          add};
        status = warren__binding_change(&channel->caller, &request, &stored);
    }
    return stored ? warren__store_finish(channel, status) : status;
}

warren_status warren_queue_bind(warren_channel *channel, const warren_binding *binding)
{
    return binding_change(channel, binding, true, true);
}

warren_status warren_queue_unbind(warren_channel *channel, const warren_binding *binding)
{
    return binding_change(channel, binding, true, false);
}

warren_status warren_exchange_bind(warren_channel *channel, const warren_binding *binding)
{
    return binding_change(channel, binding, false, true);
}

warren_status warren_exchange_unbind(warren_channel *channel, const warren_binding *binding)
{
    return binding_change(channel, binding, false, false);
}

warren_status warren_queue_purge(warren_channel *channel, const char *name, uint64_t *out_count)
{
    struct named_queue *queue;
    warren_status status = warren__channel_find_queue(channel, name, &queue);
    if (status != WARREN_OK) {
        return status;
    }
    status = warren__named_purge(queue, warren__channel_waits(channel), out_count)
                 ? WARREN_OK
                 : FAIL_NO_MEMORY(&channel->error);
    uint64_t ticket = queue->resource.stored ? warren__store_ticket(channel->broker) : 0;
    warren__release(&queue->resource.counted);
    return status == WARREN_OK && ticket ? warren__channel_complete(channel, ticket) : status;
}

static warren_status delete_resource(warren_channel *channel, bool is_queue, const char *name,
                                     unsigned conditions, uint64_t *out_count)
{
    /* To ignore a condition would delete what the caller meant to protect. */
    if (conditions & ~(WARREN_IF_UNUSED | (is_queue ? WARREN_IF_EMPTY : 0U))) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "the only conditions are WARREN_IF_UNUSED and, for a queue, WARREN_IF_EMPTY");
    }
    warren_status status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, is_queue, name);
    bool stored = false;
    if (status == WARREN_OK) {
        status = warren__resource_delete(&channel->caller, is_queue, name, conditions, out_count,
                                         &stored);
    }
    return stored ? warren__store_finish(channel, status) : status;
}

warren_status warren_exchange_delete(warren_channel *channel, const char *name, unsigned conditions)
{
    warren_status status = channel_enter_exchange(channel, name);
    if (status == WARREN_OK) {
        status = warren__check_unreserved(false, name, &channel->error);
    }
    return status == WARREN_OK ? delete_resource(channel, false, name, conditions, NULL) : status;
}

warren_status warren_queue_delete(warren_channel *channel, const char *name, unsigned conditions,
                                  uint64_t *out_count)
{
    if (out_count) {
        *out_count = 0;
    }
    warren_status status = warren__channel_enter_named(channel, true, name);
    return status == WARREN_OK ? delete_resource(channel, true, name, conditions, out_count)
                               : status;
}
