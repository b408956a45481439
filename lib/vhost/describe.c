#include "vhost/describe.h"

#include "vhost/exchange.h"
#include "vhost/named_queue.h"

/* Copies the policy's name and definition, which last only while the topology mutex is held. */
static const char *policy_copy(const struct vhost *vhost, struct buffer *text,
                               const warren_policy *policy, warren_table *out_definition)
{
    warren__buffer_clear(text);
    if (!policy) {
        return NULL;
    }
    size_t name_size = strlen(policy->name) + 1;
    warren_bytes definition = policy->definition.encoded;
    uint8_t *copy = warren__buffer_extend(vhost->services.host, text, name_size + definition.size);
    if (copy) {
        memcpy(copy, policy->name, name_size);
        warren__store_bytes(copy + name_size, definition);
        *out_definition = warren__table_view((warren_bytes){copy + name_size, definition.size});
    }
    return (const char *)copy;
}

void warren__queue_describe(struct named_queue *queue, struct buffer *text,
                            warren_queue_report *report)
{
    const struct resource *resource = &queue->resource;
    *report =
        (warren_queue_report){.vhost = resource->vhost->name,
                              .name = warren__resource_name(resource),
                              .durable = resource->durable,
                              .exclusive = queue->owner_id != 0,
                              .auto_delete = resource->auto_delete,
                              .quorum = queue->queue.traits.quorum,
                              .replicated = resource->stored && resource->vhost->broker->replicated,
                              .owner_id = queue->owner_id,
                              .arguments = resource->arguments};
    warren__mutex_lock(&resource->vhost->topology);
    report->policy =
        policy_copy(resource->vhost, text, warren__named_policy(queue), &report->policy_definition);
    warren__mutex_unlock(&resource->vhost->topology);
    warren__named_inspect(queue, false, report);
}

void warren__exchange_describe(struct exchange *exchange, struct buffer *text,
                               warren_exchange_report *report)
{
    const struct resource *resource = &exchange->resource;
    *report = (warren_exchange_report){.vhost = resource->vhost->name,
                                       .name = warren__resource_name(resource),
                                       .type_name = warren__exchange_type_name(exchange),
                                       .durable = resource->durable,
                                       .auto_delete = resource->auto_delete,
                                       .internal = exchange->internal,
                                       .arguments = resource->arguments};
    warren_table definition;
    warren__mutex_lock(&resource->vhost->topology);
    report->policy =
        policy_copy(resource->vhost, text, warren__exchange_policy(exchange), &definition);
    report->bindings = exchange->binding_count;
    warren__mutex_unlock(&resource->vhost->topology);
    warren__lock(&exchange->uses_lock);
    report->published_in = exchange->published_in;
    report->published_out = exchange->published_out;
    LIST_EACH (link, &exchange->uses) {
        const struct exchange_use *use = CONTAINER_OF(link, struct exchange_use, link);
        report->published_in += atomic_load(&use->published_in);
        report->published_out += atomic_load(&use->published_out);
    }
    warren__unlock(&exchange->uses_lock);
    if (exchange->holding) {
        warren_queue_report held;
        warren__named_inspect(exchange->holding, false, &held);
        report->delayed = held.delayed;
    }
}

static void binding_copy(const struct binding *binding, const char *source_name,
                         struct buffer *text)
{
    const struct resource *source = &binding->source->resource;
    const struct resource *destination = binding->route.destination;
    if (source_name && !warren__bytes_are(source->name, source_name)) {
        return;
    }
    warren_bytes parts[] = {source->name, destination->name, warren__binding_key(binding),
                            warren__binding_arguments(binding)};
    struct binding_copy copy = {{parts[0].size, parts[1].size, parts[2].size, parts[3].size},
                                !destination->is_queue,
                                source->durable && destination->durable};
    warren__buffer_append(source->vhost->services.host, text, &copy, sizeof copy);
    for (size_t at = 0; at < COUNT_OF(parts); at++) {
        warren__buffer_append(source->vhost->services.host, text, parts[at].data,
                              parts[at].size + (at < 3));
    }
}

void warren__bindings_copy(struct resource *resource, bool inbound, const char *source_name,
                           struct buffer *text)
{
    warren__buffer_clear(text);
    warren__mutex_lock(&resource->vhost->topology);
    LIST_EACH (link, inbound ? &resource->inbound : &warren__as_exchange(resource)->outbound) {
        binding_copy(inbound ? CONTAINER_OF(link, struct binding, destination_link)
                             : CONTAINER_OF(link, struct binding, source_link),
                     source_name, text);
    }
    warren__mutex_unlock(&resource->vhost->topology);
}

void warren__vhost_describe(struct vhost *vhost, struct buffer *text, warren_vhost_report *report)
{
    report->memory_bytes = atomic_load(&vhost->account->account.used);

    warren__buffer_clear(text);
    warren__mutex_lock(&vhost->topology);
    warren__buffer_append(vhost->services.host, text, vhost->settings.data, vhost->settings.size);
    report->default_queue_type = vhost->quorum_by_default ? "quorum" : "classic";
    report->bindings = vhost->bindings.count;
    for (size_t at = 0; at < VHOST_STRIPES; at++) {
        report->exchanges += vhost->stripes[at].exchanges.count;
    }
    warren__mutex_unlock(&vhost->topology);
    warren__lock(&vhost->totals_lock);
    for (size_t reason = 0; reason < WARREN_REASON_COUNT; reason++) {
        report->counters.dropped[reason] += vhost->totals.dropped[reason];
        report->counters.dead_lettered[reason] += vhost->totals.dead_lettered[reason];
    }
    warren__unlock(&vhost->totals_lock);
}
