/* What the library needs of field tables, beyond <warren/message.h>. */
#ifndef WARREN_MESSAGE_TABLE_H
#define WARREN_MESSAGE_TABLE_H

#include <warren/message.h>

#include "base/buffer.h"

static inline warren_table warren__table_view(warren_bytes encoded)
{
    return (warren_table){.encoded = encoded};
}

/* Checks a table and appends its encoded fields. `what` names it in the sentence, as "headers". */
warren_status warren__table_append(const warren_host *host, struct buffer *buffer,
                                   warren_table table, const char *what, warren_error *error);

/* The same, with the fields sorted by name, so that order makes no difference to the bytes. */
warren_status warren__table_append_sorted(const warren_host *host, struct buffer *buffer,
                                          warren_table table, const char *what,
                                          warren_error *error);

/* Appends one field that is known to be valid. Only the buffer can fail. */
bool warren__field_append(const warren_host *host, struct buffer *buffer, warren_field field);

/* Integers of any width are equal by value, as are reals; other types must be the same. */
bool warren__value_equal(const warren_value *a, const warren_value *b);

/* A value in a few words, for an error sentence. */
struct value_text {
    char text[96];
};
struct value_text warren__value_text(const warren_value *value);

#endif
