/* What the library needs of field tables, beyond <warren/message.h>. */
#ifndef WARREN_MESSAGE_TABLE_H
#define WARREN_MESSAGE_TABLE_H

#include <warren/message.h>

#include "base/buffer.h"
#include "base/bytes.h"

static inline warren_table warren__table_view(warren_bytes encoded)
{
    /* Copied word by word: as one vector, it would stall behind the stores that wrote it. */
    return (warren_table){.encoded = {encoded.data, encoded.size}};
}

static inline bool warren__table_is_present(const warren_table *table)
{
    return table->fields || table->count || table->encoded.data || table->encoded.size;
}

/* The value of a field; all zero if it is absent. */
warren_value warren__table_get(warren_table table, const char *name);

/* Checks a table and appends its encoded fields. `what` names it in the sentence, as "headers". */
warren_status warren__table_append(const warren_host *host, struct buffer *buffer,
                                   warren_table table, const char *what, warren_error *error);

/* The same, with the fields sorted by name, so that order makes no difference to the bytes. */
warren_status warren__table_append_sorted(const warren_host *host, struct buffer *buffer,
                                          warren_table table, const char *what,
                                          warren_error *error);

/* Appends one field that is known to be valid. Only the buffer can fail. */
bool warren__field_append(const warren_host *host, struct buffer *buffer, warren_field field);

/* Appends a value without a name, as an array holds it. */
bool warren__value_append(const warren_host *host, struct buffer *buffer, warren_value value);

/* Appends the fields of an encoded table byte for byte, leaving out those with certain names. */
void warren__fields_append_except(const warren_host *host, struct buffer *buffer,
                                  warren_table table, const warren_bytes *names, size_t name_count);

/*
 * A table or array that is built piece by piece: opening appends room for its length, and returns
 * the mark with which closing fills that in.
 */
size_t warren__length_open(const warren_host *host, struct buffer *buffer);
void warren__length_close(struct buffer *buffer, size_t mark);

/* Integers of any width are equal by value, as are reals; other types must be the same. */
bool warren__value_equal(const warren_value *a, const warren_value *b);

/* The same for equal values, on every machine. */
uint64_t warren__value_hash(const warren_value *value, uint64_t seed);

/* Orders names as memcmp does, and a prefix first. */
int warren__name_compare(warren_bytes a, warren_bytes b);

/* A value in a few words, for an error sentence. */
struct value_text {
    char text[96];
};
struct value_text warren__value_text(const warren_value *value);

#endif
