/* Numbers take seven bits a byte, least first; checksums are four big-endian bytes. */
#include "journal/record.h"

#include "base/bytes.h"

enum {
    EXTENT_HAS_GONE = 1,
    EXTENT_HAS_MARKS = 2,
    EXTENT_IS_SHARED = 4, /* Only if it is split. */

    MARK_SHARED = ITEM_GONE
};

static ALWAYS_INLINE uint8_t *record_put_number(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        *at++ = (uint8_t)(value | 0x80);
    }
    *at = (uint8_t)value;
    return at + 1;
}

static uint8_t *record_put_text(uint8_t *at, warren_bytes text)
{
    return warren__store_bytes(record_put_number(at, text.size), text);
}

/* A deadline is stored plus one, which makes NEVER a single byte. */
static ALWAYS_INLINE uint8_t *record_put_item(uint8_t *at, const struct journal_item *item,
                                              uint64_t previous_sequence)
{
    at = record_put_number(at, item->sequence - previous_sequence);
    at = record_put_number(at, item->deadline_ms + 1);
    at = record_put_number(
        at, item->marks & ITEM_SHARED ? (item->marks & ~ITEM_SHARED) | MARK_SHARED : item->marks);
    at = record_put_number(at, item->offset);
    at = record_put_number(at, item->head_size);
    at = record_put_number(at, item->body_size);
    return warren__store32(at, item->checksum);
}

static uint8_t *record_put_extent(uint8_t *at, const struct journal_extent *extent, bool split)
{
    at = record_put_number(at, extent->first);
    at = record_put_number(at, extent->last - extent->first);
    at = record_put_number(at, extent->directory_offset);
    at = record_put_number(at, extent->directory_size);
    at = warren__store32(at, extent->directory_checksum);
    at = record_put_number(at, extent->total);
    at = record_put_number(at, extent->count);
    at = record_put_number(at, extent->payload_bytes);
    at = record_put_number(at, extent->body_bytes);
    at = record_put_number(at, extent->earliest_ms + 1);
    *at++ =
        (uint8_t)((extent->gone ? EXTENT_HAS_GONE : 0) | (extent->marks ? EXTENT_HAS_MARKS : 0) |
                  (split && extent->shared ? EXTENT_IS_SHARED : 0));
    if (extent->gone) {
        at =
            warren__store_bytes(at, (warren_bytes){extent->gone, warren__extent_gone_size(extent)});
    }
    if (extent->marks) {
        at = warren__store_bytes(at,
                                 (warren_bytes){extent->marks, warren__extent_marks_size(extent)});
    }
    return at;
}

static ALWAYS_INLINE uint8_t *record_put_lane(uint8_t *at, const struct journal_record *record)
{
    return record_put_number(record_put_number(at, record->queue), record->lane);
}

static uint8_t *record_put_fields(uint8_t *at, const struct journal_record *record)
{
    switch (record->kind) {
    case RECORD_PUT:
        at = record_put_number(record_put_lane(at, record), record->object_id);
        return record_put_item(at, &record->item, 0);
    case RECORD_REMOVE:
        at = record_put_number(record_put_lane(at, record), record->edit.first);
        return record_put_number(at, record->edit.last - record->edit.first);
    case RECORD_AMEND:
        at = record_put_number(record_put_lane(at, record), record->edit.first);
        return record_put_number(at, record->edit.deliveries);
    case RECORD_DROP:
        return record_put_number(at, record->queue);
    case RECORD_DEFINE:
        return record_put_text(record_put_text(at, record->key), record->value);
    case RECORD_UNDEFINE:
        return record_put_text(at, record->key);
    case RECORD_EXTENT:
        at = record_put_number(record_put_lane(at, record), record->object_id);
        return record_put_extent(at, &record->extent, false);
    case RECORD_SPLIT_EXTENT:
        at = record_put_number(record_put_lane(at, record), record->object_id);
        return record_put_extent(record_put_number(at, record->directory_id), &record->extent,
                                 true);
    case RECORD_KEEP:
        return record_put_number(at, record->object_id);
    case RECORD_COUNTERS:
        at = record_put_number(at, record->counters.next_sequence);
        at = record_put_number(at, record->counters.next_queue);
        return record_put_number(at, record->counters.redelivered_below);
    }
    return at;
}

void warren__record_write(const warren_host *host, struct buffer *out,
                          const struct journal_record *record)
{
    size_t most = RECORD_FIXED_MAX;
    if (record->kind == RECORD_DEFINE || record->kind == RECORD_UNDEFINE) {
        most += record->key.size + record->value.size;
    } else if (warren__record_is_extent(record)) {
        most +=
            warren__extent_gone_size(&record->extent) + warren__extent_marks_size(&record->extent);
    }
    if (warren__buffer_reserve(host, out, most)) {
        uint8_t *at = out->data + out->size;
        *at = (uint8_t)record->kind;
        out->size = (size_t)(record_put_fields(at + 1, record) - out->data);
    }
}

void warren__directory_write(const warren_host *host, struct buffer *out,
                             const struct journal_item *item, uint64_t previous_sequence)
{
    if (warren__buffer_reserve(host, out, RECORD_FIXED_MAX)) {
        out->size =
            (size_t)(record_put_item(out->data + out->size, item, previous_sequence) - out->data);
    }
}

static ALWAYS_INLINE uint64_t record_take_number(struct record_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; reader->left > 0 && shift < 64; shift += 7) {
        uint8_t byte = *reader->at++;
        reader->left--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            return value;
        }
    }
    reader->failed = true;
    return 0;
}

static ALWAYS_INLINE const uint8_t *record_take_bytes(struct record_reader *reader, uint64_t size)
{
    if (size > reader->left) {
        reader->failed = true;
        return NULL;
    }
    reader->at += size;
    reader->left -= (size_t)size;
    return reader->at - size;
}

static ALWAYS_INLINE uint32_t record_take_checksum(struct record_reader *reader)
{
    const uint8_t *at = record_take_bytes(reader, 4);
    return at ? warren__load32(at) : 0;
}

static warren_bytes record_take_text(struct record_reader *reader)
{
    uint64_t size = record_take_number(reader);
    return (warren_bytes){record_take_bytes(reader, size), (size_t)size};
}

static ALWAYS_INLINE void record_take_item(struct record_reader *reader, struct journal_item *item,
                                           uint64_t previous_sequence)
{
    item->object = NULL;
    item->sequence = record_take_number(reader) + previous_sequence;
    item->deadline_ms = record_take_number(reader) - 1;
    uint32_t marks = (uint32_t)record_take_number(reader);
    item->marks = (marks & ~(ITEM_SHARED | MARK_SHARED)) | (marks & MARK_SHARED ? ITEM_SHARED : 0);
    item->offset = record_take_number(reader);
    item->head_size = (uint32_t)record_take_number(reader);
    item->body_size = (uint32_t)record_take_number(reader);
    item->checksum = record_take_checksum(reader);
}

static void record_take_extent(struct record_reader *reader, struct journal_extent *extent,
                               bool split)
{
    *extent = (struct journal_extent){.first = record_take_number(reader)};
    extent->last = extent->first + record_take_number(reader);
    extent->directory_offset = record_take_number(reader);
    extent->directory_size = (uint32_t)record_take_number(reader);
    extent->directory_checksum = record_take_checksum(reader);
    extent->total = (uint16_t)record_take_number(reader);
    extent->count = (uint16_t)record_take_number(reader);
    extent->payload_bytes = record_take_number(reader);
    extent->body_bytes = record_take_number(reader);
    extent->earliest_ms = record_take_number(reader) - 1;
    uint64_t has = record_take_number(reader);
    extent->shared = split && (has & EXTENT_IS_SHARED);
    has -= extent->shared ? EXTENT_IS_SHARED : 0;
    if (has & EXTENT_HAS_GONE) {
        extent->gone = (uint8_t *)record_take_bytes(reader, warren__extent_gone_size(extent));
    }
    if (has & EXTENT_HAS_MARKS) {
        extent->marks = (uint8_t *)record_take_bytes(reader, warren__extent_marks_size(extent));
    }
    reader->failed |= extent->count == 0 || extent->count > extent->total ||
                      extent->last < extent->first || has > (EXTENT_HAS_GONE | EXTENT_HAS_MARKS);
}

static ALWAYS_INLINE void record_take_lane(struct record_reader *reader,
                                           struct journal_record *record)
{
    record->queue = record_take_number(reader);
    record->lane = (uint16_t)record_take_number(reader);
}

static ALWAYS_INLINE void record_take_edit(struct record_reader *reader, struct journal_edit *edit,
                                           bool amends)
{
    edit->first = record_take_number(reader);
    uint64_t number = record_take_number(reader);
    edit->amends = amends;
    edit->last = edit->first + (amends ? 0 : number);
    edit->deliveries = amends ? (uint32_t)number : 0;
}

static ALWAYS_INLINE void record_take_fields(struct record_reader *reader,
                                             struct journal_record *record)
{
    switch (record->kind) {
    case RECORD_PUT:
        record_take_lane(reader, record);
        record->object_id = record_take_number(reader);
        record_take_item(reader, &record->item, 0);
        return;
    case RECORD_REMOVE:
    case RECORD_AMEND:
        record_take_lane(reader, record);
        record_take_edit(reader, &record->edit, record->kind == RECORD_AMEND);
        return;
    case RECORD_DROP:
        record->queue = record_take_number(reader);
        return;
    case RECORD_DEFINE:
    case RECORD_UNDEFINE:
        record->key = record_take_text(reader);
        record->value =
            record->kind == RECORD_DEFINE ? record_take_text(reader) : (warren_bytes){NULL, 0};
        return;
    case RECORD_EXTENT:
    case RECORD_SPLIT_EXTENT:
        record_take_lane(reader, record);
        record->object_id = record_take_number(reader);
        record->directory_id =
            record->kind == RECORD_EXTENT ? record->object_id : record_take_number(reader);
        record_take_extent(reader, &record->extent, record->kind == RECORD_SPLIT_EXTENT);
        return;
    case RECORD_KEEP:
        record->object_id = record_take_number(reader);
        return;
    case RECORD_COUNTERS:
        record->counters.next_sequence = record_take_number(reader);
        record->counters.next_queue = record_take_number(reader);
        record->counters.redelivered_below = record_take_number(reader);
        return;
    }
    (void)record_take_text(reader);
    reader->failed |= (unsigned)record->kind < RECORD_FIRST_OPTIONAL;
}

/* Both readers work on a copy, which the compiler can keep in registers. */
bool warren__record_read(struct record_reader *reader, struct journal_record *record)
{
    if (reader->left == 0 || reader->failed) {
        return false;
    }
    struct record_reader copy = {reader->at + 1, reader->left - 1, false};
    record->kind = (enum journal_record_kind)reader->at[0];
    record_take_fields(&copy, record);
    *reader = copy;
    return !copy.failed;
}

bool warren__directory_read(struct record_reader *reader, struct journal_item *item,
                            uint64_t previous_sequence)
{
    struct record_reader copy = *reader;
    record_take_item(&copy, item, previous_sequence);
    *reader = copy;
    return !copy.failed;
}
