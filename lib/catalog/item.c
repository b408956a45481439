#include "catalog/item.h"

#include "base/bytes.h"
#include "message/table.h"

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

void warren__item_release(struct item *item)
{
    if (item) {
        warren__release(&item->counted);
    }
}
