#include "catalog/item.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/bytes.h"
#include "channel/channel.h"
#include "message/table.h"

/* ---- One item ------------------------------------------------------------------------------ */

static void item_destroy(struct counted *counted)
{
    struct item *item = CONTAINER_OF(counted, struct item, counted);
    const warren_host *host = &item->broker->host;
    for (size_t i = 0; i < ITEM_TEXTS_MAX; i++) {
        warren__pattern_free(host, item->patterns[i]);
    }
    warren__buffer_free(host, &item->bytes);
    warren__free(host, item);
}

/* Room has been reserved, so nothing moves. */
static const char *item_keep_text(struct item *item, warren_bytes text)
{
    uint8_t *copy = item->bytes.data + item->bytes.size;
    *warren__store_bytes(copy, text) = '\0';
    item->bytes.size += text.size + 1;
    return (const char *)copy;
}

/* Copies the key and the shape's texts to after the encoded value. */
static bool item_keep_texts(struct item *item, const struct item_shape *shape, warren_table value)
{
    warren_bytes texts[ITEM_TEXTS_MAX] = {{0}};
    size_t room = ITEM_TEXTS_MAX;
    for (size_t i = 0; i < ITEM_TEXTS_MAX && shape->text_fields[i]; i++) {
        warren_value field;
        if (warren_table_find(value, shape->text_fields[i], &field) &&
            field.type == WARREN_TYPE_STRING) {
            texts[i] = field.bytes;
            room += field.bytes.size;
        }
    }
    for (size_t i = 0; i < item->key.count; i++) {
        room += item->key.parts[i].size + 1;
    }
    if (!warren__buffer_reserve(&item->broker->host, &item->bytes, room)) {
        return false;
    }
    item->value = warren__table_view(warren__buffer_bytes(&item->bytes));
    for (size_t i = 0; i < ITEM_TEXTS_MAX; i++) {
        item->texts[i] = item_keep_text(item, texts[i]);
    }
    for (size_t i = 0; i < item->key.count; i++) {
        item->key.parts[i].data = item_keep_text(item, item->key.parts[i]);
    }
    return true;
}

warren_status warren__item_create(warren_broker *broker, const struct item_shape *shape,
                                  const struct definition_key *key, warren_table value,
                                  struct item **out_item, warren_error *error)
{
    *out_item = NULL;
    if (key->count != shape->key_parts) {
        return FAIL(error, WARREN_ERR_CORRUPT, "a stored %s has a malformed key", shape->noun);
    }
    struct item *item = warren__allocate_zeroed(&broker->host, shape->size);
    if (!item) {
        return FAIL_NO_MEMORY(error);
    }
    warren__counted_init(&item->counted, item_destroy);
    warren__list_init(&item->link);
    item->broker = broker;
    item->key = *key;
    warren_status status =
        warren__table_append(&broker->host, &item->bytes, value, shape->noun, error);
    if (status == WARREN_OK && !item_keep_texts(item, shape, value)) {
        status = FAIL_NO_MEMORY(error);
    }
    if (status != WARREN_OK) {
        item_destroy(&item->counted);
        return status;
    }
    *out_item = item;
    return WARREN_OK;
}

warren_status warren__item_compile(struct item *item, size_t index, warren_error *error)
{
    return warren__pattern_compile(&item->broker->host, warren_text(item->texts[index]),
                                   &item->patterns[index], error);
}

warren_status warren__key_vhost(warren_broker *broker, const struct definition_key *key,
                                struct vhost **out_vhost, warren_error *error)
{
    *out_vhost = warren__vhost_find(broker, key->parts[0].data);
    return *out_vhost
               ? WARREN_OK
               : FAIL(error, WARREN_ERR_NOT_FOUND, "no vhost '%.*s'", BYTES_FORMAT(key->parts[0]));
}

warren_status warren__item_enter(warren_channel *channel, const char *noun, const char *name)
{
    warren_status status = warren__admin_enter(channel);
    if (status == WARREN_OK && name && !*name) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "the %s name is empty", noun);
    }
    return status == WARREN_OK ? warren__check_name(name, noun, &channel->error) : status;
}

void warren__log_change(const warren_channel *channel, const char *format, ...)
{
    char change[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(change, sizeof change, format, values);
    va_end(values);
    const char *actor = channel->options.actor;
    warren__log(&channel->broker->host, WARREN_LOG_INFO, "%s %s", actor ? actor : "the host",
                change);
}

/* ---- Listings ------------------------------------------------------------------------------ */

static void item_gather(struct item *item, struct buffer *gathered)
{
    if (item && warren__buffer_append(&item->broker->host, gathered, &item, sizeof item)) {
        warren__retain(&item->counted);
    }
}

static void items_gather_locked(warren_broker *broker, enum definition_kind kind,
                                warren_filter filter, struct buffer *gathered)
{
    if (kind == DEFINITION_USER && filter.name) {
        struct definition_key key = {kind, 1, {warren_text(filter.name)}};
        item_gather(warren__item_find_locked(broker, &key), gathered);
        return;
    }
    if (kind != DEFINITION_PARAMETER && filter.vhost && filter.name) {
        struct definition_key key = warren__key_in_vhost(kind, filter.vhost, filter.name);
        item_gather(warren__item_find_locked(broker, &key), gathered);
        return;
    }
    MAP_EACH (cell, warren__items_of_kind(broker, kind)) {
        struct item *item = CONTAINER_OF(cell, struct item, cell);
        const warren_bytes *parts = item->key.parts;
        if ((!filter.vhost || kind == DEFINITION_USER ||
             warren__bytes_are(parts[0], filter.vhost)) &&
            (!filter.name || warren__bytes_are(parts[item->key.count - 1], filter.name))) {
            item_gather(item, gathered);
        }
    }
}

warren_status warren__items_visit(warren_channel *channel, enum definition_kind kind,
                                  const warren_filter *filter,
                                  bool (*visit)(void *, const struct item *), void *context)
{
    warren_status status = warren__admin_enter(channel);
    if (status != WARREN_OK) {
        return status;
    }
    if (!visit) {
        return FAIL(&channel->error, WARREN_ERR_INVALID,
                    "a listing needs a function to visit with");
    }
    warren_broker *broker = channel->broker;
    struct buffer gathered = {0};
    warren__mutex_lock(&broker->access->lock);
    items_gather_locked(broker, kind, filter ? *filter : (warren_filter){0}, &gathered);
    warren__mutex_unlock(&broker->access->lock);
    if (gathered.failed) {
        status = FAIL_NO_MEMORY(&channel->error);
    }

    struct item **items = (struct item **)(void *)gathered.data;
    bool wanted = status == WARREN_OK;
    for (size_t i = 0; i < gathered.size / sizeof *items; i++) {
        wanted = wanted && visit(context, items[i]);
        warren__item_release(items[i]);
    }
    warren__buffer_free(&broker->host, &gathered);
    return status;
}
