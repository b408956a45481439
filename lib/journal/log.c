#include "journal/log.h"
#include "journal/changes.h"
#include "journal/snapshot.h"
#include "journal/waiting.h"
#include "message/message.h"

enum {
    LOG_PREFETCH_DISTANCE = 4,
    LOG_REMOVAL_BYTES = 32 /* At most, in its record. */
};

struct log_encoding {
    struct journal_batch batch;
    bool has_puts;
    bool has_transient;
    uint64_t lasting_changes;

    /* The last payload that was added. */
    const void *message;
    struct journal_item item;
};

static void log_leave_segment(struct journal *journal)
{
    if (journal->log.segment) {
        journal->log.segment->growing = false;
    }
    journal->log.segment = NULL;
    journal->upkeep_due = true;
}

/* The segment is never written or synced again, and recovery must not have to trust its end. */
static warren_status log_fail(struct journal *journal, warren_status status)
{
    struct stored_object *segment = journal->log.segment;
    log_leave_segment(journal);
    if (segment && !segment->synced) {
        warren__object_abandon(&journal->store, segment);
    }
    journal->log.snapshot_due = true;
    return status;
}

static warren_status log_sync(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    if (log->segment && log->synced_serial < log->serial) {
        warren_status status = warren__object_sync(&journal->store, log->segment);
        if (status != WARREN_OK) {
            return log_fail(journal, status);
        }
        log->synced_serial = log->serial;
    }
    return WARREN_OK;
}

warren_status warren__log_roll(struct journal *journal)
{
    warren_status status = log_sync(journal);
    log_leave_segment(journal);
    return status;
}

static void log_add_part(struct journal *journal, warren_bytes part)
{
    struct buffer *parts = &journal->log.parts;
    if (part.size == 0 || parts->failed) {
        return;
    }
    warren_bytes *latest = &ARRAY_OF(warren_bytes, *parts)[LENGTH_OF(warren_bytes, *parts) - 1];
    if (latest->data && (const uint8_t *)latest->data + latest->size == part.data) {
        latest->size += part.size;
    } else if ((latest = warren__buffer_extend(journal->host, parts, sizeof part))) {
        *latest = part;
    }
}

/* Whether other queues have the message too, as far as its references tell. */
static bool log_is_shared(const struct journal *journal, const struct journal_change *change,
                          const struct journal_change *next)
{
    /* A queue that pages a message out has given up its own. */
    unsigned own = change->flags & ITEM_TRANSIENT ? 1 : 2;
    return (next && next->message == change->message) ||
           (journal->budget.account.memory && warren__message_references(change->message) > own);
}

/* Finds where an earlier put wrote the message, if that is still kept. */
static bool log_find_written(const struct journal *journal, struct message *message,
                             struct journal_record *record)
{
    struct stored_at at;
    if (!journal->budget.account.memory ||
        !warren__copy_locate(message, &at, &record->item.checksum)) {
        return false;
    }
    const struct stored_object *object = warren__object_find(&journal->store, at.object_id);
    if (!object || object->damaged || (object->live_bytes == 0 && object != journal->log.segment)) {
        return false;
    }
    record->object_id = at.object_id;
    record->item.offset = at.offset;
    record->item.marks |= ITEM_SHARED;
    return true;
}

static void log_encode_put(struct journal *journal, struct log_encoding *encoding,
                           const struct journal_change *change, const struct journal_change *next,
                           struct journal_record *record)
{
    struct payload payload = journal->payload(change->message);
    struct journal_item *item = &record->item;
    *item = warren__change_item(change, payload);
    record->object_id = journal->log.segment->id;
    if (change->message == encoding->message) {
        item->offset = encoding->item.offset;
        item->checksum = encoding->item.checksum;
        item->marks |= ITEM_SHARED;
        return;
    }
    if ((change->flags & ITEM_TRANSIENT) && log_find_written(journal, change->message, record)) {
        return;
    }
    const struct checksummer *checksummer = &journal->store.checksummer;
    item->offset = journal->log.segment->size + BATCH_HEADER_SIZE + encoding->batch.payload_size;
    item->checksum =
        warren__checksum(checksummer, warren__checksum(checksummer, 0, payload.head), payload.body);
    log_add_part(journal, payload.head);
    log_add_part(journal, payload.body);
    encoding->batch.payload_size += warren__item_size(item);
    encoding->has_puts = true;
    encoding->message = change->message;
    encoding->item = *item;
    if (log_is_shared(journal, change, next)) {
        item->marks |= ITEM_SHARED;
        if (journal->budget.account.memory && warren__item_size(item) >= COPY_LEAST_BYTES) {
            warren__copy_list(change->message, (struct stored_at){record->object_id, item->offset},
                              item->checksum);
        }
    }
}

/* After a failure, the pending messages may not be where they were listed. */
static void log_unlist_pending(const struct journal *journal)
{
    const struct buffer *changes = &journal->pending.changes;
    for (size_t i = 0;
         journal->budget.account.memory && i < LENGTH_OF(struct journal_change, *changes); i++) {
        struct message *message = ARRAY_OF(struct journal_change, *changes)[i].message;
        if (message) {
            warren__copy_unlist(message);
        }
    }
}

/* Recovery has no use for a transient put, so only the index is told of it. */
static void log_add_record(struct journal *journal, struct log_encoding *encoding,
                           const struct journal_record *record)
{
    struct journal_log *log = &journal->log;
    bool transient = record->kind == RECORD_PUT && (record->item.marks & ITEM_TRANSIENT);
    if (transient && !encoding->has_transient) {
        encoding->has_transient = true;
        warren__buffer_append(journal->host, &log->lasting, log->records.data, log->records.size);
    } else if (!transient && encoding->has_transient) {
        warren__record_write(journal->host, &log->lasting, record);
    }
    encoding->lasting_changes += !transient;
    warren__record_write(journal->host, &log->records, record);
}

static void log_encode(struct journal *journal, struct log_encoding *encoding)
{
    const struct change_list *list = &journal->pending;
    const struct journal_change *changes = ARRAY_OF(struct journal_change, list->changes);
    size_t count = LENGTH_OF(struct journal_change, list->changes);
    struct journal_record record = {0};
    for (size_t i = 0; i < count; i++) {
        const struct journal_change *change = &changes[i];
        PREFETCH(changes[MIN_OF(i + LOG_PREFETCH_DISTANCE, count - 1)].message);
        if (change->kind == 0) {
            continue;
        }
        record.kind = change->kind;
        if (record.kind == RECORD_DEFINE || record.kind == RECORD_UNDEFINE) {
            const uint8_t *key = list->bytes.data + change->key_offset;
            record.key = (warren_bytes){key, change->key_size};
            record.value = (warren_bytes){key + change->key_size, change->value_size};
            encoding->batch.repeated = true;
        } else {
            record.queue = change->queue;
            record.lane = change->lane;
            if (record.kind == RECORD_PUT) {
                log_encode_put(journal, encoding, change, i + 1 < count ? change + 1 : NULL,
                               &record);
            } else {
                record.edit = warren__change_edit(change);
            }
        }
        log_add_record(journal, encoding, &record);
    }
}

/* Appends the pending changes as one batch, even if there are none. */
static warren_status log_append(struct journal *journal, bool *out_has_puts)
{
    struct journal_log *log = &journal->log;
    struct log_encoding encoding = {
        .batch = {.serial = log->serial + 1, .synced = log->synced_serial}};
    warren__buffer_clear(&log->records);
    warren__buffer_clear(&log->lasting);
    warren__buffer_clear(&log->parts);
    warren__buffer_append(journal->host, &log->parts, &(warren_bytes){NULL, 0},
                          sizeof(warren_bytes));
    log_encode(journal, &encoding);
    if (log->records.failed || log->lasting.failed ||
        !warren__buffer_reserve(journal->host, &log->parts,
                                BATCH_TRAILING_PARTS * sizeof(warren_bytes))) {
        return WARREN_ERR_NO_MEMORY;
    }
    encoding.batch.records =
        warren__buffer_bytes(encoding.has_transient ? &log->lasting : &log->records);

    struct batch_frame frame;
    warren_bytes *parts = ARRAY_OF(warren_bytes, log->parts);
    size_t count = LENGTH_OF(warren_bytes, log->parts);
    parts[0] = (warren_bytes){frame.header, sizeof frame.header};
    count += warren__batch_frame(&journal->store.checksummer, log->segment, &encoding.batch, &frame,
                                 parts + count);
    uint64_t before = log->segment->size;
    warren_status status = warren__object_append(&journal->store, log->segment, parts, count);
    if (status != WARREN_OK) {
        return log_fail(journal, status);
    }
    log->serial++;
    log->sealed = log->records.size == 0;
    log->bytes += log->segment->size - before;
    log->changes += encoding.lasting_changes;
    *out_has_puts = encoding.has_puts;
    return WARREN_OK;
}

/* The index learns of a batch just as it would in recovery: from its records. */
static warren_status log_apply(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    struct record_reader reader = {log->records.data + log->applied_size,
                                   log->records.size - log->applied_size, false};
    struct journal_record record;
    warren__mutex_lock(&journal->store.lock);
    while (warren__record_read(&reader, &record) && warren__index_apply(&journal->index, &record)) {
        log->applied_size = log->records.size - reader.left;
    }
    log->unapplied = log->applied_size < log->records.size;
    warren__mutex_unlock(&journal->store.lock);
    return log->unapplied ? WARREN_ERR_NO_MEMORY : WARREN_OK;
}

/* A put is synced before the index has it, since a failed sync may lose the only other copy. */
static warren_status log_store(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    if (!log->segment) {
        warren_status status = warren__object_create(&journal->store, STORED_LOG,
                                                     journal->object_bytes, &log->segment);
        if (status != WARREN_OK) {
            return log_fail(journal, status);
        }
        log->segment->growing = true;
    }
    bool has_puts = false;
    warren_status status = log_append(journal, &has_puts);
    if (status == WARREN_OK && (has_puts || journal->wanted > journal->synced)) {
        status = log_sync(journal);
    }
    if (status != WARREN_OK) {
        log_unlist_pending(journal);
    }
    log->applied_size = 0;
    return status;
}

/* Segments are small while storage holds little, so that a small reserve can evacuate one. */
static uint64_t log_segment_limit(const struct journal *journal)
{
    return MIN_OF(journal->object_bytes,
                  MAX_OF(journal->object_bytes / 8, warren__journal_stored_bytes(journal) / 4));
}

warren_status warren__log_flush(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    warren_status status = WARREN_OK;
    if (log->unapplied) {
        status = log_apply(journal);
    } else {
        status = log->snapshot_due ? warren__log_checkpoint(journal) : WARREN_OK;
        if (status == WARREN_OK && journal->pending.changes.size > 0) {
            status = log_store(journal);
            status = status == WARREN_OK && log->records.size > 0 ? log_apply(journal) : status;
        } else if (status == WARREN_OK && journal->wanted > journal->synced) {
            status = log_sync(journal);
        }
    }
    if (status != WARREN_OK) {
        return status;
    }
    journal->written = journal->pending.ticket;
    if (log->synced_serial == log->serial) {
        warren__waiters_announce(journal, journal->written, 0);
    }
    warren__changes_finish(journal);
    return log->segment && log->segment->size >= log_segment_limit(journal)
               ? warren__log_roll(journal)
               : WARREN_OK;
}

warren_status warren__log_seal(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    if (!log->segment || log->sealed) {
        return WARREN_OK;
    }
    warren_status status = log_sync(journal);
    if (status != WARREN_OK) {
        return status;
    }
    warren__waiters_announce(journal, journal->written, 0);
    bool has_puts;
    status = log_append(journal, &has_puts);
    return status == WARREN_OK ? log_sync(journal) : status;
}

bool warren__log_shrink(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    size_t records_size = CHANGES_KEPT * LOG_REMOVAL_BYTES + RECORD_FIXED_MAX;
    size_t parts_size = (1 + BATCH_TRAILING_PARTS) * sizeof(warren_bytes);
    log->records.size = log->parts.size = 0;
    warren__array_shrink(journal->host, &log->records, records_size);
    warren__array_shrink(journal->host, &log->parts, parts_size);
    warren__buffer_free(journal->host, &log->lasting);
    return warren__array_reserve(journal->host, &log->records, records_size) &&
           warren__array_reserve(journal->host, &log->parts, parts_size);
}

static void log_retire_objects(struct journal *journal)
{
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        object->moved_from = false;
        object->retired |= object->live_bytes == 0 && object->kind != STORED_RESERVE &&
                           object->id != journal->log.snapshot_id;
    }
}

warren_status warren__log_checkpoint(struct journal *journal)
{
    struct journal_log *log = &journal->log;
    struct stored_object *object = NULL;
    (void)warren__index_sweep(&journal->index);
    warren__index_close_pack(&journal->index);
    warren_status status = warren__snapshot_store(&journal->index, &object);
    if (status != WARREN_OK) {
        /* It may be found after a crash even so, and then the log before it is not read. */
        warren__object_abandon(&journal->store, object);
        return log_fail(journal, status);
    }
    log_leave_segment(journal);
    log->serial = log->synced_serial = log->bytes = log->changes = 0;
    log->snapshot_id = object->id;
    log->snapshot_estimate = warren__snapshot_estimate(&journal->index);
    log->snapshot_due = false;
    log_retire_objects(journal);
    return WARREN_OK;
}
