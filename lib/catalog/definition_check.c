#include "catalog/definition_check.h"

#include "queue/settings.h"

static const struct definition_shape {
    char noun[11];
    uint8_t parts;
    struct {
        char name[19];
        uint8_t type; /* Any integer passes for WARREN_TYPE_INT64. */
    } fields[5];
} definition_shapes[] = {
    {"clock",
     0,
     {{"skew", WARREN_TYPE_INT64},
      {"time", WARREN_TYPE_INT64},
      {"never-had-users", WARREN_TYPE_BOOL},
      {"imported", WARREN_TYPE_STRING}}},
    {"vhost",
     1,
     {{"description", WARREN_TYPE_STRING},
      {"default-queue-type", WARREN_TYPE_STRING},
      {"tags", WARREN_TYPE_ARRAY},
      {"memory-limit", WARREN_TYPE_INT64},
      {"protected", WARREN_TYPE_BOOL}}},
    {.noun = "user", .parts = 1},
    {.noun = "permission", .parts = 2},
    {.noun = "policy", .parts = 2},
    {.noun = "parameter", .parts = 3},
    {"exchange",
     2,
     {{"auto-delete", WARREN_TYPE_BOOL},
      {"id", WARREN_TYPE_INT64},
      {"internal", WARREN_TYPE_BOOL},
      {"type", WARREN_TYPE_STRING}}},
    {"queue", 2, {{"auto-delete", WARREN_TYPE_BOOL}, {"id", WARREN_TYPE_INT64}}},
    {.noun = "binding", .parts = DEFINITION_MAX_PARTS},
};

enum {
    BINDING_KEY_PART = 4,
    BINDING_ARGUMENTS_PART = 5
};

bool warren__definition_key_read(warren_bytes encoded, struct definition_key *out_key)
{
    const uint8_t *at = encoded.data;
    const uint8_t *end = at + encoded.size;
    *out_key = (struct definition_key){.kind = at < end ? (enum definition_kind)(*at++) : 0};
    while (end - at >= 4 && out_key->count < DEFINITION_MAX_PARTS &&
           warren__load32(at) <= (size_t)(end - at - 4)) {
        warren_bytes part = {at + 4, warren__load32(at)};
        out_key->parts[out_key->count++] = part;
        at += 4 + part.size;
    }
    return at == end;
}

static bool definition_names_fit(const struct definition_key *key)
{
    for (size_t at = 0; at < MIN_OF(key->count, BINDING_ARGUMENTS_PART); at++) {
        warren_bytes name = key->parts[at];
        if (name.size > WARREN_NAME_MAX ||
            (at != BINDING_KEY_PART && memchr(name.data, '\0', name.size))) {
            return false;
        }
    }
    return true;
}

static bool definition_fields_fit(const struct definition_shape *shape, warren_table value)
{
    size_t size;
    bool fit = warren_table_encode(value, NULL, 0, &size) == WARREN_OK;
    for (size_t at = 0; fit && at < COUNT_OF(shape->fields) && shape->fields[at].type; at++) {
        warren_value found = warren__table_get(value, shape->fields[at].name);
        unsigned type = warren_value_is_integer(&found) ? WARREN_TYPE_INT64 : found.type;
        fit = !type || type == shape->fields[at].type;
    }
    return fit;
}

static warren_status definition_check_arguments(const warren_host *host,
                                                const struct definition_key *key,
                                                warren_table value)
{
    warren_bytes encoded = key->parts[BINDING_ARGUMENTS_PART];
    if (key->kind != DEFINITION_BINDING) {
        warren_value field = warren__table_get(value, "arguments");
        if (field.type && field.type != WARREN_TYPE_STRING) {
            return WARREN_ERR_INVALID;
        }
        encoded = field.bytes;
    }
    struct buffer copy = {0};
    warren_status status =
        warren__table_append(host, &copy, warren__table_view(encoded), "arguments", NULL);
    if (status == WARREN_OK && key->kind == DEFINITION_QUEUE &&
        !warren__settings_are_storable(warren__table_view(encoded))) {
        status = WARREN_ERR_INVALID;
    }
    warren__buffer_free(host, &copy);
    return status;
}

warren_status warren__definition_check(const warren_host *host, warren_bytes key,
                                       warren_table value, warren_error *error)
{
    struct definition_key read;
    bool is_whole = warren__definition_key_read(key, &read);
    size_t index = (size_t)read.kind - DEFINITION_CLOCK;
    if (index >= COUNT_OF(definition_shapes)) {
        return FAIL(error, WARREN_ERR_UNSUPPORTED,
                    "the storage has a definition of kind %u that needs a newer version of warren",
                    (unsigned)read.kind);
    }
    const struct definition_shape *shape = &definition_shapes[index];
    warren_status status = is_whole && read.count == shape->parts && definition_names_fit(&read) &&
                                   definition_fields_fit(shape, value)
                               ? WARREN_OK
                               : WARREN_ERR_INVALID;
    if (status == WARREN_OK && read.kind >= DEFINITION_EXCHANGE) {
        status = definition_check_arguments(host, &read, value);
    }
    if (status == WARREN_ERR_NO_MEMORY) {
        return FAIL_NO_MEMORY(error);
    }
    return status == WARREN_OK
               ? status
               : FAIL(error, WARREN_ERR_CORRUPT, "the stored %s '%.*s' is malformed", shape->noun,
                      BYTES_FORMAT(read.parts[read.count > 1]));
}
