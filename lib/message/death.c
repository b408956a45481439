/*
 * The history in "x-death": an array of records, newest first.
 *
 * Clients may send anything under that name, so whatever is not a table that names a queue and a
 * reason is passed over when reading, and left out when writing.
 */
#include "message/death.h"

/* The field that marks a record as older than a client's publish of the message. */
#define DEATH_INHERITED "republished"

struct death_record {
    warren_table fields;
    warren_bytes queue;
    warren_bytes reason;
    int64_t count;
    bool inherited;
};

static warren_array death_find_array(warren_table table, const char *name)
{
    warren_value value;
    bool found = warren_table_find(table, name, &value) && value.type == WARREN_TYPE_ARRAY;
    return found ? value.array : (warren_array){0};
}

static struct death_record death_read_record(warren_table fields)
{
    struct death_record record = {.fields = fields};
    warren_field field;
    while (warren_table_next(&fields, &field)) {
        bool is_name =
            field.value.type == WARREN_TYPE_STRING && field.value.bytes.size <= WARREN_NAME_MAX;
        if (is_name && warren__bytes_are(field.name, "queue")) {
            record.queue = field.value.bytes;
        } else if (is_name && warren__bytes_are(field.name, "reason")) {
            record.reason = field.value.bytes;
        } else if (warren__bytes_are(field.name, "count") &&
                   warren_value_is_integer(&field.value)) {
            record.count = MIN_OF(MAX_OF(field.value.integer, 0), INT64_MAX - 1);
        } else if (warren__bytes_are(field.name, DEATH_INHERITED)) {
            record.inherited = true;
        }
    }
    return record;
}

static bool death_next_record(warren_array *history, struct death_record *out_record)
{
    warren_value item;
    while (warren_array_next(history, &item)) {
        if (item.type == WARREN_TYPE_TABLE) {
            *out_record = death_read_record(item.table);
            if (out_record->queue.data && out_record->reason.data) {
                return true;
            }
        }
    }
    return false;
}

static bool death_repeats(const struct death *death, const struct death_record *record)
{
    return warren__bytes_equal(record->queue, death->queue) &&
           warren__bytes_are(record->reason, death->reason);
}

static bool death_is_rejection(const struct death_record *record)
{
    return warren__bytes_are(record->reason, "rejected");
}

/* ---- Writing ------------------------------------------------------------------------------- */

/* Opens an array or table, as a field if it has a name, for warren__length_close to end. */
static size_t death_open_nest(const warren_host *host, struct buffer *buffer, const char *name,
                              warren_type type)
{
    if (name) {
        uint8_t length = (uint8_t)strlen(name);
        warren__buffer_append(host, buffer, &length, 1);
        warren__buffer_append(host, buffer, name, length);
    }
    uint8_t tag = (uint8_t)type;
    warren__buffer_append(host, buffer, &tag, 1);
    return warren__length_open(host, buffer);
}

static void death_append_keys(const warren_host *host, struct buffer *buffer, warren_bytes key,
                              warren_table headers)
{
    size_t mark = death_open_nest(host, buffer, "routing-keys", WARREN_TYPE_ARRAY);
    warren_value value = {.type = WARREN_TYPE_STRING, .bytes = key};
    warren__value_append(host, buffer, value);
    for (warren_array rest = death_find_array(headers, "CC"); warren_array_next(&rest, &value);) {
        if (value.type == WARREN_TYPE_STRING) {
            warren__value_append(host, buffer, value);
        }
    }
    warren__length_close(buffer, mark);
}

static void death_append_details(const warren_host *host, struct buffer *buffer,
                                 const struct death *death, const struct header_edit *edit)
{
    warren_field time = {WARREN_TEXT_INIT("time"),
                         {.type = WARREN_TYPE_TIMESTAMP, .timestamp = death->time_s}};
    warren__field_append(host, buffer, warren_field_string("reason", death->reason));
    warren__field_append(host, buffer, warren_field_bytes("queue", death->queue));
    warren__field_append(host, buffer, time);
    warren__field_append(host, buffer, warren_field_bytes("exchange", death->exchange));
    death_append_keys(host, buffer, death->routing_key,
                      death->rekeyed ? (warren_table){0} : edit->headers);
    if (edit->expiration.data) {
        warren__field_append(host, buffer,
                             warren_field_bytes("original-expiration", edit->expiration));
    }
}

/* A repeated death keeps the details of the first, as in RabbitMQ, unless a client sent those. */
static void death_append_newest(const warren_host *host, struct buffer *buffer,
                                const struct death *death, const struct header_edit *edit,
                                warren_array history)
{
    static const warren_bytes count_name = WARREN_TEXT_INIT("count");
    struct death_record earlier = {0};
    bool repeats = false;
    while (!repeats && death_next_record(&history, &earlier)) {
        repeats = death_repeats(death, &earlier);
    }
    size_t mark = death_open_nest(host, buffer, NULL, WARREN_TYPE_TABLE);
    warren__field_append(host, buffer,
                         warren_field_integer("count", repeats ? earlier.count + 1 : 1));
    if (repeats && !earlier.inherited && !death->from_client) {
        warren__fields_append_except(host, buffer, earlier.fields, &count_name, 1);
    } else {
        death_append_details(host, buffer, death, edit);
    }
    warren__length_close(buffer, mark);
}

/* Which records outlive the recent ones. */
struct death_sieve {
    size_t kept;
    uint64_t least_hash;
    bool saw_rejection;
};

/*
 * A cycle of any length must still be seen, so an old record stays while its queue's hash is the
 * least so far. Few are, and the least of a cycle always is (Nivasch's method). The newest
 * rejection stays too, as it excuses the cycles that pass through it.
 */
static bool death_sieve_keeps(struct death_sieve *sieve, const struct death_record *record)
{
    bool keep = sieve->kept < DEATH_RECORDS_RECENT;
    if (!keep) {
        uint64_t hash = warren__hash(record->queue, 0);
        keep = hash < sieve->least_hash || (!sieve->saw_rejection && death_is_rejection(record));
        sieve->least_hash = MIN_OF(sieve->least_hash, hash);
    }
    sieve->saw_rejection |= death_is_rejection(record);
    sieve->kept += keep;
    return keep;
}

static void death_append_older(const warren_host *host, struct buffer *buffer,
                               const struct death *death, warren_array history)
{
    struct death_sieve sieve = {.kept = 1, .least_hash = UINT64_MAX};
    struct death_record record;
    while (sieve.kept < DEATH_RECORDS_MAX && death_next_record(&history, &record)) {
        if (death_repeats(death, &record) || !death_sieve_keeps(&sieve, &record)) {
            continue;
        }
        size_t mark = death_open_nest(host, buffer, NULL, WARREN_TYPE_TABLE);
        warren__buffer_append(host, buffer, record.fields.encoded.data, record.fields.encoded.size);
        if (death->from_client && !record.inherited) {
            warren__field_append(host, buffer, warren_field_bool(DEATH_INHERITED, true));
        }
        warren__length_close(buffer, mark);
    }
}

/* `names` are those of the headers for the exchange, the queue and the reason. */
static void death_append_summary(const warren_host *host, struct buffer *buffer,
                                 const struct death *death, const warren_bytes names[3])
{
    const warren_bytes values[3] = {death->exchange, death->queue, warren_text(death->reason)};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        warren_field field = {names[i], {.type = WARREN_TYPE_STRING, .bytes = values[i]}};
        warren__field_append(host, buffer, field);
    }
}

bool warren__death_record(const warren_host *host, struct buffer *buffer, warren_bytes encoded,
                          const struct death *death)
{
    enum {
        LAST_NAMES = 1,
        FIRST_NAMES = 4
    };
    static const warren_bytes names[] = {WARREN_TEXT_INIT("x-death"),
                                         WARREN_TEXT_INIT("x-last-death-exchange"),
                                         WARREN_TEXT_INIT("x-last-death-queue"),
                                         WARREN_TEXT_INIT("x-last-death-reason"),
                                         WARREN_TEXT_INIT("x-first-death-exchange"),
                                         WARREN_TEXT_INIT("x-first-death-queue"),
                                         WARREN_TEXT_INIT("x-first-death-reason")};
    struct header_edit edit = warren__header_edit_open(host, buffer, encoded);
    warren_array history = death_find_array(edit.headers, "x-death");
    warren_array probe = history;
    struct death_record record;
    bool is_first = !death_next_record(&probe, &record) ||
                    !warren_table_find(edit.headers, "x-first-death-queue", NULL);
    warren__fields_append_except(host, buffer, edit.headers, names,
                                 is_first ? COUNT_OF(names) : FIRST_NAMES);

    size_t mark = death_open_nest(host, buffer, "x-death", WARREN_TYPE_ARRAY);
    death_append_newest(host, buffer, death, &edit, history);
    death_append_older(host, buffer, death, history);
    warren__length_close(buffer, mark);
    if (is_first) {
        death_append_summary(host, buffer, death, &names[FIRST_NAMES]);
    }
    death_append_summary(host, buffer, death, &names[LAST_NAMES]);
    return warren__header_edit_close(host, buffer, &edit, true);
}

/* ---- Reading ------------------------------------------------------------------------------- */

bool warren__death_is_cycle(warren_table headers, warren_bytes queue)
{
    warren_array history = death_find_array(headers, "x-death");
    struct death_record record;
    while (death_next_record(&history, &record) && !record.inherited &&
           !death_is_rejection(&record)) {
        if (warren__bytes_equal(record.queue, queue)) {
            return true;
        }
    }
    return false;
}

static warren_bytes death_name_or_empty(bool found, const warren_value *value)
{
    bool is_name =
        found && value->type == WARREN_TYPE_STRING && value->bytes.size <= WARREN_NAME_MAX;
    return is_name ? value->bytes : (warren_bytes)WARREN_TEXT_INIT("");
}

bool warren__death_latest(warren_table headers, struct death *out_death)
{
    warren_array history = death_find_array(headers, "x-death");
    struct death_record record;
    if (!death_next_record(&history, &record)) {
        return false;
    }
    *out_death = (struct death){.queue = record.queue};
    warren_value value;
    bool found = warren_table_find(record.fields, "exchange", &value);
    out_death->exchange = death_name_or_empty(found, &value);
    warren_array keys = death_find_array(record.fields, "routing-keys");
    found = warren_array_next(&keys, &value);
    out_death->routing_key = death_name_or_empty(found, &value);
    return true;
}
