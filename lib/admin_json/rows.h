/*
 * A listing in the making. The core lists in no order, so each object is written as JSON when it
 * comes, and the texts are then sorted, paged and trimmed. So that is written once for every kind.
 */
#ifndef WARREN_ADMIN_JSON_ROWS_H
#define WARREN_ADMIN_JSON_ROWS_H

#include "json/json.h"

/* Start with `{.json.host = host}`. */
struct rows {
    struct json_writer json; /* Each row's vhost and name, terminated, then its text. */
    struct buffer index;
    size_t count;
    bool failed;
};

/* Opens the object of a new row, which sorts by `vhost` and then `name`; either may be NULL. */
struct json_writer *warren__rows_begin(struct rows *rows, const char *vhost, const char *name);

/* Closes it. False if memory ran out, so that a visitor can return this. */
bool warren__rows_end(struct rows *rows);

/*
 * Sorts by the field at a path such as "message_stats.publish", if that is not empty, and then by
 * vhost and name. It must come between the last row and the first warren__rows_put.
 */
void warren__rows_sort(struct rows *rows, warren_bytes path, bool reverse);

/* Writes one row; with `columns`, only the fields at those paths, which have commas between. */
void warren__rows_put(struct rows *rows, size_t place, warren_bytes columns,
                      struct json_writer *out);

/* Leaves the rows empty, and ready for more. */
void warren__rows_free(struct rows *rows);

#endif
