#include "vhost/exchange.h"

#include "catalog/policy.h"
#include "vhost/named_queue.h"
#include "vhost/work.h"

#define DELAYED_TYPE_NAME "x-delayed-message"

static const char *const exchange_type_names[] = {
    [WARREN_EXCHANGE_DIRECT] = "direct",
    [WARREN_EXCHANGE_FANOUT] = "fanout",
    [WARREN_EXCHANGE_TOPIC] = "topic",
    [WARREN_EXCHANGE_HEADERS] = "headers",
    [WARREN_EXCHANGE_CONSISTENT_HASH] = "x-consistent-hash",
};

const char *warren__exchange_name_type(warren_exchange_type type, bool delayed)
{
    return delayed ? DELAYED_TYPE_NAME : exchange_type_names[type];
}

const char *warren__exchange_type_name(const struct exchange *exchange)
{
    return warren__exchange_name_type(exchange->type, exchange->holding);
}

static void exchange_destroy(struct counted *counted)
{
    struct exchange *exchange =
        warren__as_exchange(CONTAINER_OF(counted, struct resource, counted));
    warren__lock_destroy(&exchange->uses_lock);
    warren__router_destroy(exchange->router);
    warren__free(exchange->resource.vhost->services.host, exchange->alternate);
    if (exchange->holding) {
        warren__release(&exchange->holding->resource.counted);
    }
    warren__resource_free(&exchange->resource);
}

const warren_policy *warren__exchange_policy(const struct exchange *exchange)
{
    const struct resource *resource = &exchange->resource;
    return resource->name.size ? warren__policy_for(&resource->vhost->policies, POLICY_FOR_EXCHANGE,
                                                    resource->name.data)
                               : NULL;
}

warren_status warren__exchange_prepare_policy(const struct exchange *exchange, char **out_alternate,
                                              warren_error *error)
{
    const warren_host *host = exchange->resource.vhost->services.host;
    const warren_policy *policy = warren__exchange_policy(exchange);
    warren_value name = warren__table_get(exchange->resource.arguments, "alternate-exchange");
    if (!name.type && policy) {
        name = warren__table_get(policy->definition, "alternate-exchange");
    }
    *out_alternate = NULL;
    /* As in RabbitMQ, the default exchange is no alternate: an empty name means none. */
    if (name.type == WARREN_TYPE_STRING && name.bytes.size && name.bytes.size <= WARREN_NAME_MAX) {
        *out_alternate = warren__copy_bytes(host, name.bytes);
        return *out_alternate ? WARREN_OK : FAIL_NO_MEMORY(error);
    }
    return WARREN_OK;
}

void warren__exchange_apply_policy(struct exchange *exchange, char *alternate)
{
    char *previous = exchange->alternate;
    if (alternate || previous) {
        struct wide_lock *lock = &warren__resource_stripe(&exchange->resource)->lock;
        warren__write_lock(lock);
        exchange->alternate = alternate;
        warren__write_unlock(lock);
        warren__free(exchange->resource.vhost->services.host, previous);
        warren__vhost_changed(exchange->resource.vhost);
    }
}

warren_status warren__exchange_create(const struct exchange_model *model, bool store,
                                      warren_error *error)
{
    struct resource *resource =
        warren__resource_create(&model->resource, sizeof(struct exchange), exchange_destroy);
    if (!resource) {
        return FAIL_NO_MEMORY(error);
    }
    struct exchange *exchange = warren__as_exchange(resource);
    exchange->type = model->type;
    exchange->internal = model->internal;
    warren__list_init(&exchange->outbound);
    warren__list_init(&exchange->uses);
    warren__lock_init(&exchange->uses_lock, resource->vhost->services.host, LOCK_LEAF);
    warren_status status = warren__exchange_prepare_policy(exchange, &exchange->alternate, error);
    if (status == WARREN_OK && resource->name.size) {
        status = warren__router_create(resource->vhost->services.host, model->type,
                                       resource->arguments, &exchange->router, error);
    }
    if (status == WARREN_OK && model->delayed) {
        struct resource holding = {.vhost = resource->vhost,
                                   .name = resource->name,
                                   .is_queue = true,
                                   .durable = resource->durable};
        status = warren__named_create(&holding, ROLE_HOLDING, model->holding_id, &exchange->holding,
                                      error);
    }
    if (status == WARREN_OK && store) {
        status = warren__resource_store(
            resource,
            WARREN_TABLE(warren_field_string("type", warren__exchange_type_name(exchange)),
                         warren_field_bool("internal", exchange->internal),
                         warren_field_integer(
                             "id", exchange->holding ? (int64_t)exchange->holding->queue.id : 0)),
            error);
    }
    if (status != WARREN_OK) {
        warren__release(&resource->counted);
        return status;
    }
    if (exchange->holding) {
        warren__retain(&exchange->holding->resource.counted);
        warren__resource_link(&exchange->holding->resource);
    }
    warren__resource_link(resource);
    return WARREN_OK;
}

warren_status warren__exchanges_predeclare(struct vhost *vhost, warren_error *error)
{
    static const struct {
        const char *name;
        warren_exchange_type type;
    } standard[] = {{"", WARREN_EXCHANGE_DIRECT},
                    {"amq.direct", WARREN_EXCHANGE_DIRECT},
                    {"amq.fanout", WARREN_EXCHANGE_FANOUT},
                    {"amq.topic", WARREN_EXCHANGE_TOPIC},
                    {"amq.headers", WARREN_EXCHANGE_HEADERS},
                    {"amq.match", WARREN_EXCHANGE_HEADERS}};
    warren_status status = WARREN_OK;
    for (size_t at = 0; at < COUNT_OF(standard) && status == WARREN_OK; at++) {
        struct exchange_model model = {
            .resource = {.vhost = vhost, .name = warren_text(standard[at].name), .durable = true},
            .type = standard[at].type};
        status = warren__exchange_create(&model, false, error);
    }
    return status;
}

void warren__exchange_use_begin(struct exchange_use *use, struct exchange *exchange)
{
    warren__retain(&exchange->resource.counted);
    use->exchange = exchange;
    warren__lock(&exchange->uses_lock);
    warren__list_append(&exchange->uses, &use->link);
    warren__unlock(&exchange->uses_lock);
}

void warren__exchange_use_end(struct exchange_use *use)
{
    struct exchange *exchange = use->exchange;
    warren__lock(&exchange->uses_lock);
    warren__list_remove(&use->link);
    exchange->published_in += atomic_exchange(&use->published_in, 0);
    exchange->published_out += atomic_exchange(&use->published_out, 0);
    warren__unlock(&exchange->uses_lock);
    use->exchange = NULL;
    warren__release(&exchange->resource.counted);
}
