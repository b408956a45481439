/* What the journal knows about stored messages, and the records that say it in storage. */
#ifndef WARREN_JOURNAL_RECORD_H
#define WARREN_JOURNAL_RECORD_H

#include "journal/array.h"
#include "journal/journal.h"
#include "journal/objects.h"

enum {
    ITEM_REDELIVERED = 1,
    ITEM_TRANSIENT = 2,
    ITEM_GONE = 4,
    ITEM_FLAG_BITS = 3,

    /* What an item counts for beyond its payload. It exceeds a directory entry, so that a new
     * pack never looks wasteful. */
    ITEM_OVERHEAD_BYTES = 48
};

/* Other places may have the same payload. In storage, this takes the bit of ITEM_GONE. */
#define ITEM_SHARED (UINT32_C(1) << 31)

/* One message in one place. */
struct journal_item {
    uint64_t sequence;
    uint64_t deadline_ms;
    struct stored_object *object; /* NULL in a load, for a put that is not written yet. */
    uint64_t offset;
    uint32_t head_size;
    uint32_t body_size;
    uint32_t checksum; /* Of the payload alone, so it stays the same when that moves. */
    uint32_t marks;    /* The flags, and above them the count of deliveries. */
};

/* Items of one lane, in order, whose payloads lie in one object, with a directory of them. */
struct journal_extent {
    uint64_t first;
    uint64_t last;
    struct stored_object *object;
    struct stored_object *directory; /* The pack that has it, which may be `object`. */
    uint64_t directory_offset;
    uint32_t directory_size;
    uint32_t directory_checksum;
    uint16_t total;
    bool moving;
    bool shared; /* Some of its items are. */

    /* Of the items that are live. */
    uint16_t count;
    uint64_t payload_bytes;
    uint64_t body_bytes;
    uint64_t earliest_ms;

    /* What has changed since the directory was written. Either may be NULL. */
    uint8_t *gone;  /* A bit for each item. */
    uint8_t *marks; /* Four big-endian bytes for each item. */
};

/* A removal or an amendment of whatever is from `first` to `last`. */
struct journal_edit {
    uint64_t first;
    uint64_t last;
    uint32_t deliveries;
    bool amends;
};

struct journal_counters {
    uint64_t next_sequence;
    uint64_t next_queue;
    uint64_t redelivered_below; /* Earlier sequences were there at a crash, so perhaps delivered. */
};

/* These numbers are stored. The last four are found only in snapshots. */
enum journal_record_kind {
    RECORD_PUT = 1,
    RECORD_REMOVE = 2,
    RECORD_AMEND = 3,
    RECORD_DROP = 4,
    RECORD_DEFINE = 5,
    RECORD_UNDEFINE = 6,
    RECORD_EXTENT = 7,
    RECORD_KEEP = 8,
    RECORD_COUNTERS = 9,
    RECORD_SPLIT_EXTENT = 10 /* One whose directory is in another object. */
};

enum {
    RECORD_FIXED_MAX = 160, /* No record is longer, its byte strings aside. */

    /* This kind and those above are for later versions: one string, which this one ignores. */
    RECORD_FIRST_OPTIONAL = 128
};

/* Its bytes are borrowed, an extent's too, and `object_id` stands for any object. */
struct journal_record {
    enum journal_record_kind kind;
    uint16_t lane;
    uint64_t queue;
    uint64_t object_id;
    uint64_t directory_id; /* Of an extent. */
    union {
        struct journal_item item;
        struct journal_edit edit;
        struct journal_extent extent;
        struct journal_counters counters;
        struct {
            warren_bytes key;
            warren_bytes value;
        };
    };
};

struct record_reader {
    const uint8_t *at;
    size_t left;
    bool failed;
};

static inline uint64_t warren__item_size(const struct journal_item *item)
{
    return (uint64_t)item->head_size + item->body_size;
}

static inline uint32_t warren__item_marks(uint32_t deliveries, uint32_t flags)
{
    return MIN_OF(deliveries, ~ITEM_SHARED >> ITEM_FLAG_BITS) << ITEM_FLAG_BITS | flags;
}

static inline uint32_t warren__item_deliveries(const struct journal_item *item)
{
    return (item->marks & ~ITEM_SHARED) >> ITEM_FLAG_BITS;
}

static inline bool warren__record_is_extent(const struct journal_record *record)
{
    return record->kind == RECORD_EXTENT || record->kind == RECORD_SPLIT_EXTENT;
}

static inline size_t warren__extent_gone_size(const struct journal_extent *extent)
{
    return ((size_t)extent->total + 7) / 8;
}

static inline size_t warren__extent_marks_size(const struct journal_extent *extent)
{
    return (size_t)extent->total * 4;
}

/* Both add to `out`, and leave a lack of memory in its `failed`. */
void warren__record_write(const warren_host *host, struct buffer *out,
                          const struct journal_record *record);
void warren__directory_write(const warren_host *host, struct buffer *out,
                             const struct journal_item *item, uint64_t previous_sequence);

/* False at the end, and at anything malformed or unknown, which also sets `failed`. */
bool warren__record_read(struct record_reader *reader, struct journal_record *record);
bool warren__directory_read(struct record_reader *reader, struct journal_item *item,
                            uint64_t previous_sequence);

#endif
