#include "admin_json/form.h"

#include <stdio.h>

enum {
    FORM_TABLE_VALUES_MAX = 1 << 18
};

struct form_block {
    struct form_block *next;
    warren_field room[];
};

void warren__form_close(struct form *form)
{
    while (form->blocks) {
        struct form_block *block = form->blocks;
        form->blocks = block->next;
        warren__free(form->host, block);
    }
    form->status = WARREN_OK;
    form->culprit = NULL;
}

void warren__form_refuse(struct form *form, const char *name, const char *complaint)
{
    if (form->status == WARREN_OK) {
        form->status = FAIL(form->error, WARREN_ERR_INVALID, "'%s' %s", name, complaint);
        form->culprit = warren__json_member(form->object, name);
    }
}

warren_status warren__form_adopt(struct form *form, const warren_channel *channel,
                                 warren_status status)
{
    if (form->status == WARREN_OK && status != WARREN_OK && status != WARREN_PENDING) {
        form->status = FAIL(form->error, status, "%s", warren_channel_error(channel));
    }
    return form->status;
}

void *warren__form_allocate(struct form *form, size_t size)
{
    struct form_block *block = warren__allocate(form->host, sizeof *block + size);
    if (!block) {
        form->status = FAIL_NO_MEMORY(form->error);
        return NULL;
    }
    block->next = form->blocks;
    form->blocks = block;
    return block->room;
}

const struct json *warren__form_value(struct form *form, const char *name)
{
    const struct json *found = NULL;
    warren_bytes wanted = warren_text(name);
    JSON_EACH (member, form->object) {
        if (warren__bytes_equal(warren__json_name(member), wanted)) {
            if (found) {
                warren__form_refuse(form, name, "is given twice");
            }
            found = member;
        }
    }
    return warren__json_is(found, JSON_NULL) ? NULL : found;
}

void warren__form_require(struct form *form, const char *name)
{
    if (!warren__form_value(form, name)) {
        warren__form_refuse(form, name, "is missing");
    }
}

warren_bytes warren__form_bytes(struct form *form, const char *name)
{
    const struct json *value = warren__form_value(form, name);
    if (value && value->type != JSON_STRING) {
        warren__form_refuse(form, name, "must be a string");
    }
    return warren__json_bytes(value);
}

const char *warren__form_text(struct form *form, const char *name, const char *fallback)
{
    warren_bytes text = warren__form_bytes(form, name);
    if (text.data && strlen(text.data) != text.size) {
        warren__form_refuse(form, name, "may not hold a zero byte");
    }
    return text.data ? text.data : fallback;
}

const char *warren__form_required_text(struct form *form, const char *name)
{
    const char *text = warren__form_text(form, name, NULL);
    if (!text) {
        warren__form_refuse(form, name, "is missing");
    }
    return text ? text : "";
}

warren_bytes warren__form_key(struct form *form, const char *name)
{
    warren_bytes key = warren__form_bytes(form, name);
    if (key.size > WARREN_NAME_MAX) {
        warren__form_refuse(form, name, "is over 255 bytes");
    }
    return key;
}

bool warren__form_flag(struct form *form, const char *name, bool fallback)
{
    const struct json *value = warren__form_value(form, name);
    if (!value) {
        return fallback;
    }
    warren_bytes word = {value->text, value->text ? value->size : 0};
    bool flag = warren__bytes_are(word, "true") || warren__bytes_are(word, "True");
    if (!flag && !warren__bytes_are(word, "false") && !warren__bytes_are(word, "False")) {
        warren__form_refuse(form, name, "must be true or false");
    }
    return flag;
}

int64_t warren__form_integer(struct form *form, const char *name, int64_t fallback, int64_t least,
                             int64_t most)
{
    const struct json *value = warren__form_value(form, name);
    int64_t integer = fallback;
    if (value && (!warren__json_as_integer(value, &integer) || integer < least || integer > most)) {
        char complaint[96];
        (void)snprintf(complaint, sizeof complaint, "must be a whole number from %lld to %lld",
                       (long long)least, (long long)most);
        warren__form_refuse(form, name, complaint);
        return fallback;
    }
    return integer;
}

size_t warren__form_choice(struct form *form, const char *name, const char *const *choices)
{
    const char *text = warren__form_text(form, name, choices[0]);
    for (size_t i = 0; choices[i]; i++) {
        if (strcmp(text, choices[i]) == 0) {
            return i;
        }
    }
    char complaint[192] = "must be one of";
    for (size_t i = 0; choices[i]; i++) {
        size_t used = strlen(complaint);
        (void)snprintf(complaint + used, sizeof complaint - used, "%s %s", i ? "," : "",
                       choices[i]);
    }
    warren__form_refuse(form, name, complaint);
    return 0;
}

/* ---- Tables -------------------------------------------------------------------------------- */

static bool form_convert_number(const struct json *json, warren_value *out_value)
{
    if (strpbrk(json->text, ".eE")) {
        out_value->type = WARREN_TYPE_DOUBLE;
        return warren__json_as_real(json, &out_value->real);
    }
    out_value->type = WARREN_TYPE_INT64;
    return warren__json_as_integer(json, &out_value->integer);
}

/* A container's members take their places from `room`. False if a number is out of range. */
/* NOLINTNEXTLINE(misc-no-recursion): the JSON reader bounds the depth. */
static bool form_convert(const struct json *json, warren_field **room, warren_value *out_value)
{
    *out_value = (warren_value){.type = WARREN_TYPE_VOID};
    if (json->type == JSON_NUMBER) {
        return form_convert_number(json, out_value);
    }
    if (json->type == JSON_STRING) {
        *out_value = (warren_value){.type = WARREN_TYPE_STRING, .bytes = warren__json_bytes(json)};
    } else if (json->type == JSON_TRUE || json->type == JSON_FALSE) {
        *out_value = (warren_value){.type = WARREN_TYPE_BOOL, .boolean = json->type == JSON_TRUE};
    } else if (json->type == JSON_OBJECT) {
        warren_field *field = *room;
        *room += json->size;
        *out_value = (warren_value){WARREN_TYPE_TABLE, {.table = {field, json->size, {0}}}};
        JSON_EACH (member, json) {
            field->name = warren__json_name(member);
            if (!form_convert(member, room, &field++->value)) {
                return false;
            }
        }
    } else if (json->type == JSON_ARRAY) {
        warren_value *value = (void *)*room;
        *room += json->size;
        *out_value = (warren_value){WARREN_TYPE_ARRAY, {.array = {value, json->size, {0}}}};
        JSON_EACH (member, json) {
            if (!form_convert(member, room, value++)) {
                return false;
            }
        }
    }
    return true;
}

warren_table warren__form_table(struct form *form, const char *name)
{
    const struct json *json = warren__form_value(form, name);
    warren_value value = {0};
    if (!json || (json->type == JSON_ARRAY && json->size == 0)) {
        return value.table;
    }
    if (json->type != JSON_OBJECT || json->span > FORM_TABLE_VALUES_MAX) {
        warren__form_refuse(form, name,
                            json->type == JSON_OBJECT ? "holds over 262,144 values"
                                                      : "must be an object");
        return value.table;
    }
    warren_field *room = warren__form_allocate(form, json->span * sizeof *room);
    if (room && !form_convert(json, &room, &value)) {
        warren__form_refuse(form, name, "holds a number that is out of range");
        return (warren_table){0};
    }
    return value.table;
}

/* ---- Tags ---------------------------------------------------------------------------------- */

const char *warren__form_tags(struct form *form, const char *name)
{
    const struct json *list = warren__form_value(form, name);
    if (!warren__json_is(list, JSON_ARRAY)) {
        return warren__form_text(form, name, NULL);
    }
    size_t size = 1;
    JSON_EACH (tag, list) {
        if (tag->type != JSON_STRING || strlen(tag->text) != tag->size) {
            warren__form_refuse(form, name, "must hold only strings");
            return NULL;
        }
        size += tag->size + 1;
    }
    char *joined = warren__form_allocate(form, size);
    if (joined) {
        char *at = joined;
        *at = '\0';
        JSON_EACH (tag, list) {
            at = stpcpy(stpcpy(at, at > joined ? "," : ""), tag->text);
        }
    }
    return joined;
}

bool warren__tags_next(const char **rest, warren_bytes *out_tag)
{
    const char *start = *rest ? *rest + strspn(*rest, ", ") : "";
    size_t size = strcspn(start, ",");
    *rest = start + size;
    while (size > 0 && start[size - 1] == ' ') {
        size--;
    }
    *out_tag = (warren_bytes){start, size};
    return size > 0;
}
