/* Declaring and deleting exchanges. */
#include "broker/channel.h"
#include "broker/policy.h"

#define DELAYED_TYPE_NAME "x-delayed-message"

static const char *const exchange_type_names[] = {
    [WARREN_EXCHANGE_DIRECT] = "direct",
    [WARREN_EXCHANGE_FANOUT] = "fanout",
    [WARREN_EXCHANGE_TOPIC] = "topic",
    [WARREN_EXCHANGE_HEADERS] = "headers",
    [WARREN_EXCHANGE_CONSISTENT_HASH] = "x-consistent-hash",
};

struct exchange_model {
    struct node node;
    warren_exchange_type type;
    bool delayed;
    bool internal;
    uint64_t holding_id; /* 0 picks a new one. */
};

static const char *exchange_model_type_name(warren_exchange_type type, bool delayed)
{
    return delayed ? DELAYED_TYPE_NAME : exchange_type_names[type];
}

const char *warren__exchange_type_name(const struct exchange *exchange)
{
    return exchange_model_type_name(exchange->type, exchange->holding);
}

static warren_status exchange_read_type(struct exchange_model *model, warren_bytes name,
                                        warren_error *error)
{
    model->delayed = warren__bytes_are(name, DELAYED_TYPE_NAME);
    if (model->delayed) {
        warren_value routed_as = warren__stored_value(model->node.arguments, "x-delayed-type");
        name = routed_as.type == WARREN_TYPE_STRING ? routed_as.bytes : (warren_bytes){0};
    }
    for (size_t type = 0; type < COUNT_OF(exchange_type_names); type++) {
        if (warren__bytes_are(name, exchange_type_names[type])) {
            model->type = (warren_exchange_type)type;
            return WARREN_OK;
        }
    }
    return FAIL(error, WARREN_ERR_INVALID, "%sunknown exchange type '%.*s' for exchange '%s'",
                model->delayed ? "invalid arg 'x-delayed-type': " : "", BYTES_FORMAT(name),
                warren__node_name(&model->node));
}

static void exchange_destroy(struct counted *counted)
{
    struct exchange *exchange = warren__as_exchange(CONTAINER_OF(counted, struct node, counted));
    warren__router_destroy(exchange->router);
    warren__free(exchange->node.vhost->services.host, exchange->alternate);
    if (exchange->holding) {
        warren__release(&exchange->holding->node.counted);
    }
    warren__node_free(&exchange->node);
}

const warren_policy *warren__exchange_policy(const struct exchange *exchange)
{
    const struct node *node = &exchange->node;
    return node->name.size ? warren__policy_for(node->vhost, POLICY_FOR_EXCHANGE, node->name.data)
                           : NULL;
}

warren_status warren__exchange_apply_policy(struct exchange *exchange, warren_error *error)
{
    const warren_host *host = exchange->node.vhost->services.host;
    const warren_policy *policy = warren__exchange_policy(exchange);
    warren_value name = warren__stored_value(exchange->node.arguments, "alternate-exchange");
    if (!name.type && policy) {
        name = warren__stored_value(policy->definition, "alternate-exchange");
    }
    char *alternate = NULL;
    /* As in RabbitMQ, the default exchange is no alternate: an empty name means none. */
    if (name.type == WARREN_TYPE_STRING && name.bytes.size && name.bytes.size <= WARREN_NAME_MAX) {
        alternate = warren__copy_bytes(host, name.bytes);
        if (!alternate) {
            return FAIL_NO_MEMORY(error);
        }
    }
    char *previous = exchange->alternate;
    if (alternate || previous) {
        struct wide_lock *lock = &warren__node_stripe(&exchange->node)->lock;
        warren__write_lock(lock);
        exchange->alternate = alternate;
        warren__write_unlock(lock);
        warren__free(host, previous);
        warren__vhost_changed(exchange->node.vhost);
    }
    return WARREN_OK;
}

static warren_status exchange_create(const struct exchange_model *model, bool store,
                                     warren_error *error)
{
    struct node *node =
        warren__node_create(&model->node, sizeof(struct exchange), exchange_destroy);
    if (!node) {
        return FAIL_NO_MEMORY(error);
    }
    struct exchange *exchange = warren__as_exchange(node);
    exchange->type = model->type;
    exchange->internal = model->internal;
    warren__list_init(&exchange->outbound);
    warren__list_init(&exchange->uses);
    warren_status status = warren__exchange_apply_policy(exchange, error);
    if (status == WARREN_OK && node->name.size) {
        status = warren__router_create(node->vhost->services.host, model->type, node->arguments,
                                       &exchange->router, error);
    }
    if (status == WARREN_OK && model->delayed) {
        struct node holding = {
            .vhost = node->vhost, .name = node->name, .is_queue = true, .durable = node->durable};
        status = warren__hosted_create(&holding, ROLE_HOLDING, model->holding_id,
                                       &exchange->holding, error);
    }
    if (status == WARREN_OK && store) {
        status = warren__node_store(
            node,
            WARREN_TABLE(warren_field_string("type", warren__exchange_type_name(exchange)),
                         warren_field_bool("internal", exchange->internal),
                         warren_field_integer(
                             "id", exchange->holding ? (int64_t)exchange->holding->queue.id : 0)),
            error);
    }
    if (status != WARREN_OK) {
        warren__release(&node->counted);
        return status;
    }
    if (exchange->holding) {
        warren__retain(&exchange->holding->node.counted);
        warren__node_link(&exchange->holding->node);
    }
    warren__node_link(node);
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
            .node = {.vhost = vhost, .name = warren_text(standard[at].name), .durable = true},
            .type = standard[at].type};
        status = exchange_create(&model, false, error);
    }
    return status;
}

warren_status warren__exchange_restore(struct vhost *vhost, const struct definition_key *key,
                                       warren_table value, warren_error *error)
{
    struct exchange_model model = {.node = warren__node_model(vhost, key, value),
                                   .internal = warren__stored_value(value, "internal").boolean,
                                   .holding_id =
                                       (uint64_t)warren__stored_value(value, "id").integer};
    warren_status status =
        exchange_read_type(&model, warren__stored_value(value, "type").bytes, error);
    return status == WARREN_OK ? exchange_create(&model, false, error) : status;
}

static warren_status exchange_add_argument(const warren_host *host, struct buffer *arguments,
                                           const char *name, const char *typed, warren_error *error)
{
    warren_value given =
        warren__stored_value(warren__table_view(warren__buffer_bytes(arguments)), name);
    if (given.type && (given.type != WARREN_TYPE_STRING || given.bytes.size > WARREN_NAME_MAX)) {
        return FAIL(error, WARREN_ERR_INVALID, "invalid arg '%s': expected a name, but got %s",
                    name, warren__value_text(&given).text);
    }
    if (!typed) {
        return WARREN_OK;
    }
    if (strlen(typed) > WARREN_NAME_MAX || (given.type && !warren__bytes_are(given.bytes, typed))) {
        return FAIL(error, WARREN_ERR_INVALID, "invalid arg '%s': %s", name,
                    given.type ? "the options and the arguments disagree" : "the name is too long");
    }
    return given.type || warren__field_append(host, arguments, warren_field_string(name, typed))
               ? WARREN_OK
               : FAIL_NO_MEMORY(error);
}

static warren_status exchange_read_options(warren_channel *channel,
                                           const warren_exchange_options *options,
                                           struct buffer *arguments, struct exchange_model *model)
{
    const warren_host *host = &channel->broker->host;
    warren_error *error = &channel->error;
    if ((size_t)options->type >= COUNT_OF(exchange_type_names)) {
        return FAIL(error, WARREN_ERR_INVALID, "unknown exchange type %d", (int)options->type);
    }
    const char *const typed[][2] = {{"alternate-exchange", options->alternate_exchange},
                                    {"hash-header", options->hash_header},
                                    {"x-delayed-type", options->delayed && !options->type_name
                                                           ? exchange_type_names[options->type]
                                                           : NULL}};
    warren_status status =
        warren__table_append(host, arguments, options->arguments, "arguments", error);
    for (size_t at = 0; at < COUNT_OF(typed) && status == WARREN_OK; at++) {
        status = exchange_add_argument(host, arguments, typed[at][0], typed[at][1], error);
    }
    *model = (struct exchange_model){
        .node = {.vhost = channel->vhost,
                 .name = warren_text(options->name),
                 .arguments = warren__table_view(warren__buffer_bytes(arguments)),
                 .durable = options->durable,
                 .auto_delete = options->auto_delete},
        .internal = options->internal};
    const char *type_name = options->type_name
                                ? options->type_name
                                : exchange_model_type_name(options->type, options->delayed);
    return status == WARREN_OK ? exchange_read_type(model, warren_text(type_name), error) : status;
}

static warren_status exchange_compare(const struct exchange *exchange,
                                      const struct exchange_model *model, warren_error *error)
{
    static const char *const compared[] = {"alternate-exchange", "x-delayed-type"};
    const struct node *node = &exchange->node;
    warren_value types[] = {
        warren_field_string("", warren__exchange_type_name(exchange)).value,
        warren_field_string("", exchange_model_type_name(model->type, model->delayed)).value};
    warren_status status =
        warren__inequivalent(error, "exchange", node->name.data, "type", &types[0], &types[1]);
    if (status == WARREN_OK) {
        status = warren__node_compare(node, &model->node, error);
    }
    if (status == WARREN_OK) {
        status = warren__compare_flag(node, "internal", exchange->internal, model->internal, error);
    }
    for (size_t at = 0; at < 1U + model->delayed && status == WARREN_OK; at++) {
        warren_value current = warren__stored_value(node->arguments, compared[at]);
        warren_value received = warren__stored_value(model->node.arguments, compared[at]);
        status = warren__inequivalent(error, "exchange", node->name.data, compared[at], &current,
                                      &received);
    }
    return status;
}

static warren_status exchange_find_or_create(warren_channel *channel,
                                             const struct exchange_model *model)
{
    warren_error *error = &channel->error;
    warren_status status = warren__channel_lock_topology(channel);
    if (status != WARREN_OK) {
        return status;
    }
    struct node *node = warren__node_lookup(channel->vhost, false, model->node.name);
    status = node ? exchange_compare(warren__as_exchange(node), model, error)
                  : warren__check_unreserved(false, model->node.name.data, error);
    if (!node && status == WARREN_OK) {
        status = warren__check_durable(&model->node, error);
    }
    if (!node && status == WARREN_OK) {
        status = exchange_create(model, true, error);
    }
    pthread_mutex_unlock(&channel->vhost->topology);
    return model->node.durable ? warren__store_finish(channel, status) : status;
}

warren_status warren__channel_enter_exchange(warren_channel *channel, const char *name)
{
    warren_status status = warren__channel_enter_named(channel, false, name);
    return status == WARREN_OK && name && !*name
               ? FAIL(&channel->error, WARREN_ERR_ACCESS,
                      "operation not permitted on the default exchange")
               : status;
}

warren_status warren_exchange_declare(warren_channel *channel,
                                      const warren_exchange_options *options)
{
    warren_status status = warren__channel_enter_exchange(channel, options ? options->name : NULL);
    if (status != WARREN_OK || !options) {
        return status;
    }
    if (options->passive) {
        warren_bytes name = warren_text(options->name);
        struct node *node = warren__node_find(channel->vhost, false, name, channel->slot);
        if (!node) {
            return warren__channel_not_found(channel, false, name);
        }
        warren__release(&node->counted);
        return WARREN_OK;
    }
    struct buffer arguments = {0};
    struct exchange_model model;
    status = exchange_read_options(channel, options, &arguments, &model);
    if (status == WARREN_OK) {
        status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, false, options->name);
    }
    if (status == WARREN_OK) {
        status = warren__channel_permit_forwarding(channel, &model.node, "alternate-exchange");
    }
    if (status == WARREN_OK) {
        status = exchange_find_or_create(channel, &model);
    }
    warren__buffer_free(&channel->broker->host, &arguments);
    return status;
}

warren_status warren_exchange_delete(warren_channel *channel, const char *name, unsigned conditions)
{
    warren_status status = warren__channel_enter_exchange(channel, name);
    if (status == WARREN_OK) {
        status = warren__check_unreserved(false, name, &channel->error);
    }
    if (status == WARREN_OK) {
        status = warren__channel_permit(channel, WARREN_RIGHT_CONFIGURE, false, name);
    }
    if (status == WARREN_OK) {
        status = warren__channel_lock_topology(channel);
    }
    if (status != WARREN_OK) {
        return status;
    }
    struct work work;
    warren__work_init(&work, channel->vhost);
    struct node *node = warren__node_lookup(channel->vhost, false, warren_text(name));
    bool stored = node && node->stored;
    if (node && (conditions & WARREN_IF_UNUSED) && warren__as_exchange(node)->binding_count) {
        status = FAIL(&channel->error, WARREN_ERR_IN_USE, "exchange '%s' is in use", name);
    } else if (node) {
        warren__node_remove(&work, node, true);
    }
    pthread_mutex_unlock(&channel->vhost->topology);
    warren__work_finish(&work);
    return stored ? warren__store_finish(channel, status) : status;
}
