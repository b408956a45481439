/* What a link changes in a message: its address and, if asked to, its properties. */
#include "link/link.h"

enum {
    FORWARD_HISTORY_MAX = 16 /* So that a message in a loop of links does not grow for ever. */
};

/* The value of "x-shovelled", latest hop first. */
struct forward_history {
    warren_value hops[FORWARD_HISTORY_MAX];
    warren_field latest[12];
};

static size_t forward_put_name(warren_field *fields, const char *key, const struct link_name *name)
{
    *fields = warren_field_string(key, name->text);
    return name->is_set;
}

static warren_field forward_history_field(const struct link *link, warren_table headers,
                                          struct forward_history *history)
{
    const struct link_side *source = &link->definition.source;
    const struct link_side *destination = &link->definition.destination;
    warren_field *fields = history->latest;
    size_t count = 0;
    fields[count++] = warren_field_string("shovel-name", link->name);
    fields[count++] = warren_field_string("shovel-type", "dynamic");
    fields[count++] = warren_field_string("shovel-vhost", link->vhost);
    fields[count++] = warren_field_string("src-uri", link->status.source_uri.text);
    fields[count++] = warren_field_string("dest-uri", link->status.destination_uri.text);
    count += forward_put_name(fields + count, "src-queue", &source->queue);
    count += forward_put_name(fields + count, "src-exchange", &source->exchange);
    count += forward_put_name(fields + count, "src-exchange-key", &source->key);
    count += forward_put_name(fields + count, "dest-queue", &destination->queue);
    count += forward_put_name(fields + count, "dest-exchange", &destination->exchange);
    count += forward_put_name(fields + count, "dest-exchange-key", &destination->key);
    history->hops[0] =
        (warren_value){.type = WARREN_TYPE_TABLE, .table = {.fields = fields, .count = count}};

    warren_array hops = {.values = history->hops, .count = 1};
    warren_value earlier;
    if (warren_table_find(headers, "x-shovelled", &earlier) && earlier.type == WARREN_TYPE_ARRAY) {
        while (hops.count < FORWARD_HISTORY_MAX &&
               warren_array_next(&earlier.array, &history->hops[hops.count])) {
            hops.count++;
        }
    }
    return warren_field_array("x-shovelled", hops);
}

/* Gives `headers` with these fields in place of any with the same names. */
static warren_table forward_merge_headers(struct link *link, warren_table headers,
                                          const warren_field *added, size_t count)
{
    struct buffer *fields = &link->header_fields;
    warren__buffer_clear(fields);
    for (warren_field field; warren_table_next(&headers, &field);) {
        if (!warren__bytes_equal(field.name, added[0].name) &&
            !warren__bytes_equal(field.name, added[count - 1].name)) {
            warren__buffer_append(link->host, fields, &field, sizeof field);
        }
    }
    warren__buffer_append(link->host, fields, added, count * sizeof *added);
    return (warren_table){.fields = (const void *)fields->data,
                          .count = fields->size / sizeof *added};
}

static warren_status forward_rewrite_properties(struct link *link, warren_bytes *encoded)
{
    const struct link_definition *definition = &link->definition;
    warren_properties properties;
    warren_status status = warren_properties_decode(*encoded, &properties);
    if (status != WARREN_OK) {
        return status;
    }
    (void)warren__link_override_properties(definition->publish_properties, &properties, NULL);

    struct forward_history history;
    warren_field added[2];
    size_t count = 0;
    if (definition->add_forward_headers) {
        added[count++] = forward_history_field(link, properties.headers, &history);
    }
    if (definition->add_timestamp_header) {
        added[count++] = warren_field_integer("x-shovelled-timestamp",
                                              (int64_t)(warren__wall_ms(link->host) / 1000));
    }
    if (count) {
        properties.headers = forward_merge_headers(link, properties.headers, added, count);
    }

    struct buffer *output = &link->properties;
    size_t size = 0;
    warren__buffer_clear(output);
    status = warren_properties_encode(&properties, NULL, 0, &size);
    if (link->header_fields.failed || !warren__buffer_reserve(link->host, output, size)) {
        return WARREN_ERR_NO_MEMORY;
    }
    *encoded = (warren_bytes){output->data, size};
    return status == WARREN_OK ? warren_properties_encode(&properties, output->data, size, &size)
                               : status;
}

warren_status warren__link_rewrite(struct link *link, warren_content *content, warren_error *error)
{
    const struct link_definition *definition = &link->definition;
    const struct link_side *destination = &definition->destination;
    if (destination->queue.is_set) {
        content->exchange = warren_text("");
        content->routing_key = warren_text(destination->queue.text);
    } else {
        if (destination->exchange.is_set) {
            content->exchange = warren_text(destination->exchange.text);
        }
        if (destination->key.is_set) {
            content->routing_key = warren_text(destination->key.text);
        }
    }
    if (!definition->add_forward_headers && !definition->add_timestamp_header &&
        !definition->publish_properties.encoded.size) {
        return WARREN_OK;
    }
    warren_status status = forward_rewrite_properties(link, &content->encoded_properties);
    return status == WARREN_OK ? WARREN_OK
                               : FAIL(error, status, "cannot rewrite a message's properties: %s",
                                      warren_status_text(status));
}
