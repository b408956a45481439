#include "vhost/exchange_declare.h"

static warren_status exchange_read_type(struct exchange_model *model, warren_bytes name,
                                        warren_error *error)
{
    model->delayed = warren__bytes_are(name, warren__exchange_name_type(0, true));
    if (model->delayed) {
        warren_value routed_as = warren__table_get(model->resource.arguments, "x-delayed-type");
        name = routed_as.type == WARREN_TYPE_STRING ? routed_as.bytes : (warren_bytes){0};
    }
    for (warren_exchange_type type = 0; type <= WARREN_EXCHANGE_CONSISTENT_HASH; type++) {
        if (warren__bytes_are(name, warren__exchange_name_type(type, false))) {
            model->type = type;
            return WARREN_OK;
        }
    }
    return FAIL(error, WARREN_ERR_INVALID, "%sunknown exchange type '%.*s' for exchange '%s'",
                model->delayed ? "invalid arg 'x-delayed-type': " : "", BYTES_FORMAT(name),
                warren__resource_name(&model->resource));
}

warren_status warren__exchange_restore(struct vhost *vhost, const struct definition_key *key,
                                       warren_table value, warren_error *error)
{
    struct exchange_model model = {.resource = warren__resource_model(vhost, key, value),
                                   .internal = warren__table_get(value, "internal").boolean,
                                   .holding_id = (uint64_t)warren__table_get(value, "id").integer};
    warren_status status =
        exchange_read_type(&model, warren__table_get(value, "type").bytes, error);
    return status == WARREN_OK ? warren__exchange_create(&model, false, error) : status;
}

static warren_status exchange_add_argument(const warren_host *host, struct buffer *arguments,
                                           const char *name, const char *typed, warren_error *error)
{
    warren_value given =
        warren__table_get(warren__table_view(warren__buffer_bytes(arguments)), name);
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

warren_status warren__exchange_read_options(const struct caller *caller,
                                            const warren_exchange_options *options,
                                            struct buffer *arguments, struct exchange_model *model)
{
    const warren_host *host = &caller->vhost->broker->host;
    warren_error *error = caller->error;
    if ((size_t)options->type > WARREN_EXCHANGE_CONSISTENT_HASH) {
        return FAIL(error, WARREN_ERR_INVALID, "unknown exchange type %d", (int)options->type);
    }
    const char *const typed[][2] = {
        {"alternate-exchange", options->alternate_exchange},
        {"hash-header", options->hash_header},
        {"x-delayed-type", options->delayed && !options->type_name
                               ? warren__exchange_name_type(options->type, false)
                               : NULL}};
    warren_status status =
        warren__table_append(host, arguments, options->arguments, "arguments", error);
    for (size_t at = 0; at < COUNT_OF(typed) && status == WARREN_OK; at++) {
        status = exchange_add_argument(host, arguments, typed[at][0], typed[at][1], error);
    }
    *model = (struct exchange_model){
        .resource = {.vhost = caller->vhost,
                     .name = warren_text(options->name),
                     .arguments = warren__table_view(warren__buffer_bytes(arguments)),
                     .durable = options->durable,
                     .auto_delete = options->auto_delete},
        .internal = options->internal};
    const char *type_name = options->type_name
                                ? options->type_name
                                : warren__exchange_name_type(options->type, options->delayed);
    return status == WARREN_OK ? exchange_read_type(model, warren_text(type_name), error) : status;
}

static warren_status exchange_compare(const struct exchange *exchange,
                                      const struct exchange_model *model, warren_error *error)
{
    static const char *const compared[] = {"alternate-exchange", "x-delayed-type"};
    const struct resource *resource = &exchange->resource;
    warren_value types[] = {
        warren_field_string("", warren__exchange_type_name(exchange)).value,
        warren_field_string("", warren__exchange_name_type(model->type, model->delayed)).value};
    warren_status status =
        warren__inequivalent(error, "exchange", resource->name.data, "type", &types[0], &types[1]);
    if (status == WARREN_OK) {
        status = warren__resource_compare(resource, &model->resource, error);
    }
    if (status == WARREN_OK) {
        status =
            warren__compare_flag(resource, "internal", exchange->internal, model->internal, error);
    }
    for (size_t at = 0; at < 1U + model->delayed && status == WARREN_OK; at++) {
        warren_value current = warren__table_get(resource->arguments, compared[at]);
        warren_value received = warren__table_get(model->resource.arguments, compared[at]);
        status = warren__inequivalent(error, "exchange", resource->name.data, compared[at],
                                      &current, &received);
    }
    return status;
}

warren_status warren__exchange_find_or_create(const struct caller *caller,
                                              const struct exchange_model *model)
{
    warren_error *error = caller->error;
    warren_status status = warren__caller_lock_topology(caller);
    if (status != WARREN_OK) {
        return status;
    }
    struct resource *resource = warren__resource_lookup(caller->vhost, false, model->resource.name);
    status = resource ? exchange_compare(warren__as_exchange(resource), model, error)
                      : warren__check_unreserved(false, model->resource.name.data, error);
    if (!resource && status == WARREN_OK) {
        status = warren__check_durable(&model->resource, error);
    }
    if (!resource && status == WARREN_OK) {
        status = warren__exchange_create(model, true, error);
    }
    warren__mutex_unlock(&caller->vhost->topology);
    return status;
}
