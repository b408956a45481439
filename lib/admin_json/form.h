/*
 * Takes typed fields from a JSON object: a request's body, or one item of a definitions file.
 *
 * The first fault is kept and later ones are ignored, so a caller reads all its fields and checks
 * `status` once. A null counts as absent. Results last until the form is closed.
 */
#ifndef WARREN_ADMIN_JSON_FORM_H
#define WARREN_ADMIN_JSON_FORM_H

#include <warren/warren.h>

#include "json/json.h"

struct form {
    const warren_host *host;
    const struct json *object;
    warren_error *error;
    warren_status status;
    const struct json *culprit; /* The value at fault, if there is one to point at. */
    struct form_block *blocks;
};

/* Frees the results, and makes the form ready for another object. */
void warren__form_close(struct form *form);

/* Records a fault, as "'NAME' COMPLAINT". */
void warren__form_refuse(struct form *form, const char *name, const char *complaint);

/* Takes on the outcome of a call on `channel`, and returns the form's status. */
warren_status warren__form_adopt(struct form *form, const warren_channel *channel,
                                 warren_status status);

void *warren__form_allocate(struct form *form, size_t size);

const struct json *warren__form_value(struct form *form, const char *name);

/* Refuses the form if the field is absent. */
void warren__form_require(struct form *form, const char *name);

/* A string that may hold any byte, or {NULL, 0}. */
warren_bytes warren__form_bytes(struct form *form, const char *name);

const char *warren__form_text(struct form *form, const char *name, const char *fallback);

/* Never NULL: it is "" if the form is refused. */
const char *warren__form_required_text(struct form *form, const char *name);

/* A routing key, whose size fits the public API. */
warren_bytes warren__form_key(struct form *form, const char *name);

/* Booleans and numbers may come as strings, as they do from rabbitmqadmin. */
bool warren__form_flag(struct form *form, const char *name, bool fallback);
int64_t warren__form_integer(struct form *form, const char *name, int64_t fallback, int64_t least,
                             int64_t most);

/* The place of the field's value in `choices`, which ends with NULL. Absent gives 0. */
size_t warren__form_choice(struct form *form, const char *name, const char *const *choices);

/* An object as a field table. RabbitMQ writes an empty one as [], so that is accepted too. */
warren_table warren__form_table(struct form *form, const char *name);

/* Tags, from an array of strings or from one string, with commas between them. NULL if absent. */
const char *warren__form_tags(struct form *form, const char *name);

/* Takes the next tag, without the spaces around it, off such a string. */
bool warren__tags_next(const char **rest, warren_bytes *out_tag);

#endif
