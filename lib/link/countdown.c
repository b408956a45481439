/*
 * A link that ends after a number of messages keeps what is left of that number in its own
 * parameter, so that it goes on from there after a restart.
 */
#include "link/link.h"

static bool countdown_put_field(const warren_host *host, struct buffer *value, warren_field field)
{
    warren_table alone = {.fields = &field, .count = 1};
    size_t size = 0;
    (void)warren_table_encode(alone, NULL, 0, &size);
    void *room = warren__buffer_extend(host, value, size);
    return room && warren_table_encode(alone, room, size, &size) == WARREN_OK;
}

static bool countdown_encode(const struct link *link, struct buffer *out_value)
{
    bool encoded = true;
    warren_table rest = {.encoded = warren__buffer_bytes(&link->value)};
    for (warren_field field; encoded && warren_table_next(&rest, &field);) {
        if (warren__link_key_is_countdown(&field)) {
            field.value = warren_field_integer("", (int64_t)link->remaining).value;
        }
        encoded = countdown_put_field(link->host, out_value, field);
    }
    return encoded;
}

static warren_bytes countdown_stored(const struct link *link)
{
    return warren__buffer_bytes(link->rewritten.size ? &link->rewritten : &link->value);
}

static warren_status countdown_replace(const struct link *link, const struct buffer *value)
{
    warren_parameter parameter = {
        link->vhost, WARREN_LINK_COMPONENT, link->name, {.encoded = warren__buffer_bytes(value)}};
    warren_channel *channel = NULL;
    warren_status status =
        warren_channel_open(link->broker, &(warren_channel_options){.no_vhost = true}, &channel);
    if (status == WARREN_OK) {
        status = warren_parameter_replace(channel, &parameter,
                                          (warren_table){.encoded = countdown_stored(link)});
    }
    warren_channel_close(channel);
    return status;
}

/* If storage is full the link goes on, since that may be what frees it. The next call catches up.
 */
void warren__link_store_countdown(struct link *link)
{
    if (link->remaining == DELETE_NEVER || atomic_load(&link->lost_parameter)) {
        return;
    }
    struct buffer value = {0};
    atomic_fetch_add(&link->rewrite_steps, 1);
    warren_status status =
        countdown_encode(link, &value) ? countdown_replace(link, &value) : WARREN_ERR_NO_MEMORY;
    if (status == WARREN_OK) {
        warren__mutex_lock(&link->lock);
        struct buffer earlier = link->rewritten;
        link->rewritten = value;
        value = earlier;
        warren__mutex_unlock(&link->lock);
    }
    atomic_store(&link->lost_parameter, status == WARREN_ERR_MISMATCH);
    atomic_fetch_add(&link->rewrite_steps, 1);
    link->component->on_change(link->component->context);
    warren__buffer_free(link->host, &value);
}

bool warren__link_has_parameter(struct link *link, warren_bytes value)
{
    warren__mutex_lock(&link->lock);
    bool is_same = warren__bytes_equal(countdown_stored(link), value);
    warren__mutex_unlock(&link->lock);

    /* A survey that overlaps a rewrite cannot tell, and another follows it. */
    unsigned steps = atomic_load(&link->rewrite_steps);
    return !link->spent && (is_same || steps % 2 || steps != link->surveyed_steps);
}
