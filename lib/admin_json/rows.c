#include "admin_json/rows.h"

#include "base/sort.h"

struct row {
    size_t start; /* Of its vhost and name. */
    size_t text_start;
    size_t end;

    /* Set for sorting, by which time the text no longer moves. */
    const char *name;
    char *word; /* The sort field, if it is not a number. */
    double number;
    bool has_value;
};

static struct row *row_at(const struct rows *rows, size_t place)
{
    return (struct row *)(void *)rows->index.data + place;
}

static warren_bytes row_text(const struct rows *rows, const struct row *row)
{
    return (warren_bytes){rows->json.text.data + row->text_start, row->end - row->text_start};
}

struct json_writer *warren__rows_begin(struct rows *rows, const char *vhost, const char *name)
{
    struct json_writer *json = &rows->json;
    struct row row = {.start = json->text.size};
    warren__buffer_append(json->host, &json->text, vhost ? vhost : "", warren_text(vhost).size + 1);
    warren__buffer_append(json->host, &json->text, name ? name : "", warren_text(name).size + 1);
    row.text_start = json->text.size;
    rows->count += warren__buffer_append(json->host, &rows->index, &row, sizeof row);
    json->needs_comma = false;
    warren__json_begin_object(json, NULL);
    return json;
}

bool warren__rows_end(struct rows *rows)
{
    warren__json_end_object(&rows->json);
    rows->failed |= rows->json.text.failed || rows->index.failed;
    if (!rows->failed) {
        row_at(rows, rows->count - 1)->end = rows->json.text.size;
    }
    return !rows->failed;
}

static const struct json *row_member(const struct json *object, warren_bytes name)
{
    JSON_EACH (member, object) {
        if (member->name && warren__bytes_equal(warren__json_name(member), name)) {
            return member;
        }
    }
    return NULL;
}

static bool row_read(struct rows *rows, const struct row *row, struct json_document *out_document)
{
    rows->failed |=
        warren__json_read(rows->json.host, row_text(rows, row), out_document, NULL) != WARREN_OK;
    return out_document->root != NULL;
}

static void row_find_value(struct rows *rows, struct row *row, warren_bytes path)
{
    struct json_document document;
    row_read(rows, row, &document);
    const struct json *value = document.root;
    while (path.size > 0) {
        value = row_member(value, warren__bytes_cut(&path, '.'));
    }
    row->has_value = value && value->text && value->type != JSON_NULL;
    if (row->has_value &&
        (value->type != JSON_NUMBER || !warren__json_as_real(value, &row->number))) {
        row->word = warren__copy_bytes(rows->json.host, (warren_bytes){value->text, value->size});
        rows->failed |= !row->word;
    }
    warren__json_free(rows->json.host, &document);
}

static bool row_precedes(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;
    int order = a->has_value - b->has_value;
    order = order ? order : strcmp(a->word ? a->word : "", b->word ? b->word : "");
    order = order ? order : (a->number > b->number) - (a->number < b->number);
    order = order ? order : strcmp(a->name, b->name);
    order = order ? order : strcmp(a->name + strlen(a->name) + 1, b->name + strlen(b->name) + 1);
    if (order) {
        return order < 0;
    }
    /* Bindings share names, and their texts tell them apart. */
    return memcmp(a->name, b->name, MIN_OF(a->end - a->start, b->end - b->start)) < 0;
}

void warren__rows_sort(struct rows *rows, warren_bytes path, bool reverse)
{
    if (rows->failed || rows->count == 0) {
        return;
    }
    for (size_t i = 0; i < rows->count; i++) {
        struct row *row = row_at(rows, i);
        row->name = (const char *)rows->json.text.data + row->start;
        if (path.size > 0) {
            row_find_value(rows, row, path);
        }
    }
    warren__sort(rows->index.data, rows->count, sizeof(struct row), row_precedes);
    for (size_t i = 0; reverse && i < rows->count / 2; i++) {
        struct row first = *row_at(rows, i);
        *row_at(rows, i) = *row_at(rows, rows->count - 1 - i);
        *row_at(rows, rows->count - 1 - i) = first;
    }
}

/* The names from a row down to one of its fields. */
struct row_path {
    const struct row_path *parent;
    warren_bytes name;
};

/* NOLINTBEGIN(misc-no-recursion): the JSON reader bounds the depth. */
static bool row_path_take(const struct row_path *path, warren_bytes *column)
{
    return !path || (row_path_take(path->parent, column) &&
                     warren__bytes_equal(warren__bytes_cut(column, '.'), path->name));
}

static void row_put_columns(const struct json *object, const struct row_path *parent,
                            warren_bytes columns, struct json_writer *out)
{
    warren__json_begin_object(out, NULL);
    JSON_EACH (member, object) {
        struct row_path path = {parent, warren__json_name(member)};
        bool whole = false;
        bool part = false;
        for (warren_bytes rest = columns; rest.size > 0 && !whole;) {
            warren_bytes column = warren__bytes_cut(&rest, ',');
            if (row_path_take(&path, &column)) {
                whole = column.size == 0 || member->type != JSON_OBJECT;
                part = true;
            }
        }
        if (part) {
            warren__json_put_name(out, path.name);
        }
        if (whole) {
            warren__json_put_value(out, NULL, member);
        } else if (part) {
            row_put_columns(member, &path, columns, out);
        }
    }
    warren__json_end_object(out);
}
/* NOLINTEND(misc-no-recursion) */

void warren__rows_put(struct rows *rows, size_t place, warren_bytes columns,
                      struct json_writer *out)
{
    struct json_document document;
    if (!rows->failed && columns.size == 0) {
        warren__json_put_raw(out, NULL, row_text(rows, row_at(rows, place)));
    } else if (!rows->failed && row_read(rows, row_at(rows, place), &document)) {
        row_put_columns(document.root, NULL, columns, out);
        warren__json_free(rows->json.host, &document);
    }
}

void warren__rows_free(struct rows *rows)
{
    const warren_host *host = rows->json.host;
    for (size_t i = 0; i < rows->count; i++) {
        warren__free(host, row_at(rows, i)->word);
    }
    warren__buffer_free(host, &rows->json.text);
    warren__buffer_free(host, &rows->index);
    *rows = (struct rows){.json.host = host};
}
