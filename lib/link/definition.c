/* Between RabbitMQ's dynamic-shovel keys and the typed forms of a link. */
#include "link/definition.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    LINK_DEFAULT_PREFETCH = 1000,
    LINK_DEFAULT_RECONNECT_MS = 5000
};

/* ---- Values -------------------------------------------------------------------------------- */

static warren_status shovel_key_wants(const warren_field *field, const char *what,
                                      warren_error *error)
{
    return FAIL(error, WARREN_ERR_INVALID, "'%.*s' must be %s", BYTES_FORMAT(field->name), what);
}

static bool shovel_value_is(const warren_field *field, const char *word)
{
    return field->value.type == WARREN_TYPE_STRING && warren__bytes_are(field->value.bytes, word);
}

static bool shovel_value_is_short_text(const warren_value *value)
{
    return value->type == WARREN_TYPE_STRING && value->bytes.size <= WARREN_NAME_MAX;
}

static bool shovel_value_is_count(const warren_value *value, int64_t most)
{
    return warren_value_is_integer(value) && value->integer >= 0 && value->integer <= most;
}

static warren_status shovel_read_name(const warren_field *field, struct link_name *out_name,
                                      warren_error *error)
{
    warren_bytes text = field->value.bytes;
    if (!shovel_value_is_short_text(&field->value) ||
        (text.size && memchr(text.data, 0, text.size))) {
        return shovel_key_wants(field, "a string of up to 255 bytes", error);
    }
    out_name->is_set = true;
    *warren__store_bytes((uint8_t *)out_name->text, text) = '\0';
    return WARREN_OK;
}

static warren_status shovel_read_flag(const warren_field *field, bool *out_flag,
                                      warren_error *error)
{
    if (field->value.type != WARREN_TYPE_BOOL) {
        return shovel_key_wants(field, "true or false", error);
    }
    *out_flag = field->value.boolean;
    return WARREN_OK;
}

static warren_status shovel_read_seconds(const warren_field *field, uint64_t *out_ms,
                                         warren_error *error)
{
    const warren_value *value = &field->value;
    if (shovel_value_is_count(value, UINT32_MAX)) {
        *out_ms = (uint64_t)value->integer * 1000;
    } else if (value->type == WARREN_TYPE_DOUBLE && value->real >= 0 && value->real <= UINT32_MAX) {
        *out_ms = (uint64_t)(value->real * 1000);
        *out_ms += *out_ms == 0 && value->real > 0; /* 0 would mean never to try again. */
    } else {
        return shovel_key_wants(field, "a number of seconds", error);
    }
    return WARREN_OK;
}

/* RabbitMQ exports an empty table as an empty array. */
static warren_status shovel_read_table(const warren_field *field, warren_table *out_table,
                                       warren_error *error)
{
    const warren_value *value = &field->value;
    if (value->type == WARREN_TYPE_TABLE) {
        *out_table = value->table;
    } else if (value->type != WARREN_TYPE_ARRAY || value->array.count ||
               value->array.encoded.size) {
        return shovel_key_wants(field, "an object", error);
    }
    return WARREN_OK;
}

static warren_status shovel_add_uri(const warren_field *field, const warren_value *value,
                                    struct link_side *side, warren_error *error)
{
    struct link_uri uri;
    warren_error cause;
    if (value->type != WARREN_TYPE_STRING || side->uri_count == LINK_URIS_MAX) {
        return shovel_key_wants(field, "a URI, or a list of up to 32", error);
    }
    warren_status status = warren__link_uri_parse(value->bytes, &uri, &cause);
    if (status != WARREN_OK) {
        return FAIL(error, status, "URI %zu of '%.*s' is not valid: %s", side->uri_count + 1,
                    BYTES_FORMAT(field->name), cause.text);
    }
    side->uses_tls |= uri.secure && uri.address.text[0];
    side->uris[side->uri_count++] = value->bytes;
    return WARREN_OK;
}

static warren_status shovel_read_uris(const warren_field *field, struct link_side *side,
                                      warren_error *error)
{
    if (field->value.type != WARREN_TYPE_ARRAY) {
        return shovel_add_uri(field, &field->value, side, error);
    }
    warren_status status = WARREN_OK;
    warren_array rest = field->value.array;
    for (warren_value value; status == WARREN_OK && warren_array_next(&rest, &value);) {
        status = shovel_add_uri(field, &value, side, error);
    }
    return status;
}

static warren_status shovel_read_delete_after(const warren_field *field, uint64_t *out_count,
                                              warren_error *error)
{
    if (shovel_value_is(field, "never")) {
        *out_count = DELETE_NEVER;
    } else if (shovel_value_is(field, "queue-length")) {
        *out_count = DELETE_AFTER_QUEUE_LENGTH;
    } else if (shovel_value_is_count(&field->value, INT64_MAX)) {
        *out_count = (uint64_t)field->value.integer;
    } else {
        return shovel_key_wants(field, "\"never\", \"queue-length\" or a number of messages",
                                error);
    }
    return WARREN_OK;
}

/* ---- Properties ---------------------------------------------------------------------------- */

static warren_bytes *shovel_text_property(warren_bytes name, warren_properties *properties)
{
    const struct {
        const char *name;
        warren_bytes *value;
    } texts[] = {
        {"content_type", &properties->content_type},
        {"content_encoding", &properties->content_encoding},
        {"correlation_id", &properties->correlation_id},
        {"reply_to", &properties->reply_to},
        {"expiration", &properties->expiration},
        {"message_id", &properties->message_id},
        {"type", &properties->type},
        {"user_id", &properties->user_id},
        {"app_id", &properties->app_id},
        {"cluster_id", &properties->cluster_id},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (warren__bytes_are(name, texts[i].name)) {
            return texts[i].value;
        }
    }
    return NULL;
}

warren_status warren__link_override_properties(warren_table overrides,
                                               warren_properties *properties, warren_error *error)
{
    for (warren_field field; warren_table_next(&overrides, &field);) {
        const warren_value *value = &field.value;
        warren_bytes *text = shovel_text_property(field.name, properties);
        bool is_byte = shovel_value_is_count(value, UINT8_MAX);
        if (text && shovel_value_is_short_text(value)) {
            *text = value->bytes;
        } else if (warren__bytes_are(field.name, "delivery_mode") && is_byte) {
            properties->delivery_mode = (uint8_t)value->integer;
            properties->present |= WARREN_HAS_DELIVERY_MODE;
        } else if (warren__bytes_are(field.name, "priority") && is_byte) {
            properties->priority = (uint8_t)value->integer;
            properties->present |= WARREN_HAS_PRIORITY;
        } else if (warren__bytes_are(field.name, "timestamp") &&
                   shovel_value_is_count(value, INT64_MAX)) {
            properties->timestamp = (uint64_t)value->integer;
            properties->present |= WARREN_HAS_TIMESTAMP;
        } else {
            return FAIL(error, WARREN_ERR_INVALID,
                        "the publish property '%.*s' is unknown, or cannot have that value",
                        BYTES_FORMAT(field.name));
        }
    }
    return WARREN_OK;
}

/* ---- Keys ---------------------------------------------------------------------------------- */

static warren_status shovel_unknown_key(const warren_field *field, warren_error *error)
{
    return FAIL(error, WARREN_ERR_INVALID, "'%.*s' is not a setting of a link",
                BYTES_FORMAT(field->name));
}

/* `key` is the field's name without its "src-" or "dest-". */
static warren_status shovel_read_side_key(const warren_field *field, warren_bytes key,
                                          struct link_side *side, warren_error *error)
{
    if (warren__bytes_are(key, "uri")) {
        return shovel_read_uris(field, side, error);
    }
    if (warren__bytes_are(key, "protocol")) {
        bool is_known = shovel_value_is(field, "amqp091") || shovel_value_is(field, "local");
        return is_known ? WARREN_OK : shovel_key_wants(field, "\"amqp091\" or \"local\"", error);
    }
    if (warren__bytes_are(key, "queue")) {
        return shovel_value_is(field, "") ? WARREN_OK
                                          : shovel_read_name(field, &side->queue, error);
    }
    if (warren__bytes_are(key, "exchange")) {
        return shovel_read_name(field, &side->exchange, error);
    }
    if (warren__bytes_are(key, "exchange-key")) {
        return shovel_read_name(field, &side->key, error);
    }
    if (warren__bytes_are(key, "queue-args")) {
        return shovel_read_table(field, &side->queue_arguments, error);
    }
    if (warren__bytes_are(key, "predeclared")) {
        return shovel_read_flag(field, &side->predeclared, error);
    }
    return shovel_unknown_key(field, error);
}

/* Several keys have an older spelling without their prefix. */
static bool shovel_key_is(const warren_field *field, const char *key)
{
    return warren__bytes_are(field->name, key) ||
           warren__bytes_are(field->name, strchr(key, '-') + 1);
}

bool warren__link_key_is_countdown(const warren_field *field)
{
    return shovel_key_is(field, "src-delete-after");
}

static warren_status shovel_read_key(const warren_field *field, struct link_definition *definition,
                                     warren_error *error)
{
    const warren_value *value = &field->value;
    if (shovel_key_is(field, "src-prefetch-count")) {
        if (!shovel_value_is_count(value, UINT16_MAX)) {
            return shovel_key_wants(field, "a number up to 65535", error);
        }
        definition->prefetch = value->integer ? (uint16_t)value->integer : UINT16_MAX;
        return WARREN_OK;
    }
    if (warren__bytes_are(field->name, "reconnect-delay")) {
        return shovel_read_seconds(field, &definition->reconnect_delay_ms, error);
    }
    if (warren__bytes_are(field->name, "ack-mode")) {
        bool is_known = shovel_value_is(field, "on-confirm") ||
                        shovel_value_is(field, "on-publish") || shovel_value_is(field, "no-ack");
        return is_known ? WARREN_OK
                        : shovel_key_wants(field, "on-confirm, on-publish or no-ack", error);
    }
    if (warren__link_key_is_countdown(field)) {
        return shovel_read_delete_after(field, &definition->delete_after, error);
    }
    if (warren__bytes_are(field->name, "src-consumer-name")) {
        return shovel_read_name(field, &definition->consumer_tag, error);
    }
    if (warren__bytes_are(field->name, "src-consumer-args")) {
        return shovel_read_table(field, &definition->consumer_arguments, error);
    }
    if (warren__bytes_are(field->name, "dest-drop-unroutable")) {
        return shovel_read_flag(field, &definition->drop_unroutable, error);
    }
    if (shovel_key_is(field, "dest-add-forward-headers")) {
        return shovel_read_flag(field, &definition->add_forward_headers, error);
    }
    if (shovel_key_is(field, "dest-add-timestamp-header")) {
        return shovel_read_flag(field, &definition->add_timestamp_header, error);
    }
    if (shovel_key_is(field, "dest-publish-properties")) {
        return shovel_read_table(field, &definition->publish_properties, error);
    }
    warren_bytes key = field->name;
    warren_bytes prefix = warren__bytes_cut(&key, '-');
    if (warren__bytes_are(prefix, "src")) {
        return shovel_read_side_key(field, key, &definition->source, error);
    }
    if (warren__bytes_are(prefix, "dest")) {
        return shovel_read_side_key(field, key, &definition->destination, error);
    }
    return shovel_unknown_key(field, error);
}

/* The name follows the binding, so that a link that is redefined inherits no old one. */
static void shovel_name_own_queue(const warren_parameter *parameter, struct link_side *source)
{
    const char *const parts[] = {parameter->vhost ? parameter->vhost : "/", parameter->name,
                                 source->exchange.text, source->key.text};
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        hash = warren__hash(warren_text(parts[i]), hash);
    }
    const char *label = warren_text(parameter->name).size <= 200 ? parameter->name : NULL;
    (void)snprintf(source->queue.text, sizeof source->queue.text, "link.%.200s.%016" PRIx64,
                   label ? label : "", hash);
    source->queue.is_set = source->owns_queue = true;
}

static warren_status shovel_check_whole(const struct link_definition *definition,
                                        warren_error *error)
{
    const struct link_side *source = &definition->source;
    const struct link_side *destination = &definition->destination;
    if (!source->uri_count || !destination->uri_count) {
        return FAIL(error, WARREN_ERR_INVALID, "a link needs both 'src-uri' and 'dest-uri'");
    }
    if (!source->queue.is_set && !source->exchange.text[0]) {
        return FAIL(error, WARREN_ERR_INVALID, "a link needs 'src-queue' or 'src-exchange'");
    }
    if (destination->queue.is_set && destination->exchange.text[0]) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "a link cannot have both 'dest-queue' and 'dest-exchange'");
    }
    if (destination->queue.is_set && definition->drop_unroutable) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "'dest-drop-unroutable' is for a destination exchange, not a queue");
    }
    return warren__link_override_properties(definition->publish_properties, &(warren_properties){0},
                                            error);
}

/* The default exchange with a key is a queue by another name, and must not be missing either. */
static void shovel_find_queue_in_key(struct link_side *destination)
{
    if (!destination->queue.is_set && destination->exchange.is_set &&
        !destination->exchange.text[0] && destination->key.text[0]) {
        destination->queue = destination->key;
        destination->predeclared = true;
    }
}

/* Checked first, as that protocol's own keys would otherwise be taken for mistakes. */
static warren_status shovel_check_protocols(warren_table rest, warren_error *error)
{
    for (warren_field field; warren_table_next(&rest, &field);) {
        if (shovel_value_is(&field, "amqp10") && (warren__bytes_are(field.name, "src-protocol") ||
                                                  warren__bytes_are(field.name, "dest-protocol"))) {
            return FAIL(error, WARREN_ERR_UNSUPPORTED,
                        "'%.*s' is amqp10, and links speak only amqp091", BYTES_FORMAT(field.name));
        }
    }
    return WARREN_OK;
}

warren_status warren__link_definition_read(const warren_parameter *parameter,
                                           struct link_definition *out_definition,
                                           warren_error *error)
{
    *out_definition = (struct link_definition){.prefetch = LINK_DEFAULT_PREFETCH,
                                               .reconnect_delay_ms = LINK_DEFAULT_RECONNECT_MS,
                                               .delete_after = DELETE_NEVER};
    warren_status status = shovel_check_protocols(parameter->value, error);
    warren_table rest = parameter->value;
    for (warren_field field; status == WARREN_OK && warren_table_next(&rest, &field);) {
        status = shovel_read_key(&field, out_definition, error);
    }
    if (status == WARREN_OK) {
        shovel_find_queue_in_key(&out_definition->destination);
        status = shovel_check_whole(out_definition, error);
    }
    if (status == WARREN_OK && !out_definition->source.queue.is_set) {
        shovel_name_own_queue(parameter, &out_definition->source);
    }
    return status;
}

/* ---- The typed form ------------------------------------------------------------------------ */

struct shovel_value {
    warren_field fields[16];
    size_t count;
    warren_value uris[2][LINK_URIS_MAX + 1]; /* One more than is allowed, to be refused. */
    struct link_uri_text own_vhost;
};

static void shovel_put_text(struct shovel_value *value, const char *key, const char *text)
{
    if (text) {
        value->fields[value->count++] = warren_field_string(key, text);
    }
}

static void shovel_put_end(struct shovel_value *value, const warren_link_end *end, size_t side)
{
    static const char *const KEYS[2][5] = {
        {"src-uri", "src-queue", "src-exchange", "src-exchange-key", "src-queue-args"},
        {"dest-uri", "dest-queue", "dest-exchange", "dest-exchange-key", "dest-queue-args"}};
    warren_array uris = {.values = value->uris[side]};
    warren_bytes rest = warren_text(end->uri ? end->uri : value->own_vhost.text);
    while (rest.size && uris.count <= LINK_URIS_MAX) {
        warren_bytes uri = warren__bytes_cut(&rest, ' ');
        value->uris[side][uris.count] = (warren_value){.type = WARREN_TYPE_STRING, .bytes = uri};
        uris.count += uri.size > 0;
    }
    value->fields[value->count++] = warren_field_array(KEYS[side][0], uris);
    shovel_put_text(value, KEYS[side][1], end->queue);
    shovel_put_text(value, KEYS[side][2], end->exchange);
    shovel_put_text(value, KEYS[side][3], end->key);
    if (end->queue_arguments.fields || end->queue_arguments.encoded.data) {
        value->fields[value->count++] = warren_field_table(KEYS[side][4], end->queue_arguments);
    }
}

warren_status warren_link_set(warren_channel *channel, const warren_link *link)
{
    static const warren_link EMPTY = {0};
    link = link ? link : &EMPTY;
    struct link_uri own = {0};
    (void)snprintf(own.vhost, sizeof own.vhost, "%s", link->vhost ? link->vhost : "/");
    struct shovel_value value = {.own_vhost = warren__link_uri_show(&own)};
    shovel_put_end(&value, &link->source, 0);
    shovel_put_end(&value, &link->destination, 1);
    if (link->prefetch) {
        value.fields[value.count++] = warren_field_integer("src-prefetch-count", link->prefetch);
    }
    if (link->reconnect_delay_s) {
        /* A delay of 0 would mean never to try again, so the least there is stands for it. */
        value.fields[value.count++] = warren_field_integer(
            "reconnect-delay",
            IS_WARREN_ZERO(link->reconnect_delay_s) ? 1 : link->reconnect_delay_s);
    }
    if (link->add_forward_headers) {
        value.fields[value.count++] = warren_field_bool("dest-add-forward-headers", true);
    }
    if (link->drop_unroutable) {
        value.fields[value.count++] = warren_field_bool("dest-drop-unroutable", true);
    }
    return warren_parameter_set(
        channel, &(warren_parameter){.vhost = link->vhost,
                                     .component = WARREN_LINK_COMPONENT,
                                     .name = link->name,
                                     .value = {.fields = value.fields, .count = value.count}});
}

warren_status warren_link_delete(warren_channel *channel, const char *vhost, const char *name)
{
    return warren_parameter_delete(channel, vhost, WARREN_LINK_COMPONENT, name);
}
