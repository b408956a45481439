#include "journal/batch.h"

#include <string.h>

#include "base/bytes.h"

enum {
    BATCH_SALT_SIZE = 8,
    BATCH_CHECKED_SIZE = BATCH_HEADER_SIZE - 4,
    BATCH_SECTOR_SIZE = BATCH_GAP_SIZE,
    BATCH_WINDOW_SIZE = 64 * 1024
};

static uint32_t batch_header_checksum(const struct checksummer *checksummer, uint64_t id,
                                      uint64_t offset, const uint8_t *header)
{
    uint8_t position[16];
    warren__store64(warren__store64(position, id), offset);
    uint32_t checksum = warren__checksum(checksummer, 0, (warren_bytes){position, sizeof position});
    return warren__checksum(checksummer, checksum, (warren_bytes){header, BATCH_CHECKED_SIZE});
}

static void batch_write_header(const struct checksummer *checksummer,
                               const struct stored_object *object, uint64_t offset,
                               const struct journal_batch *batch, uint8_t *header)
{
    uint8_t *at = warren__store64(header, object->salt);
    at = warren__store16(at, (uint16_t)object->format);
    at = warren__store16(at, batch->repeated ? BATCH_GAP_SIZE : 0);
    at = warren__store64(at, batch->serial);
    at = warren__store64(at, batch->synced);
    at = warren__store64(at, batch->payload_size);
    at = warren__store64(at, batch->records.size);
    at = warren__store32(at, warren__checksum(checksummer, 0, batch->records));
    warren__store32(at, batch_header_checksum(checksummer, object->id, offset, header));
}

size_t warren__batch_frame(const struct checksummer *checksummer,
                           const struct stored_object *object, const struct journal_batch *batch,
                           struct batch_frame *frame, warren_bytes *out_parts)
{
    batch_write_header(checksummer, object, object->size, batch, frame->header);
    out_parts[0] = batch->records;
    if (!batch->repeated) {
        return 1;
    }
    struct journal_batch repeat = {
        .serial = batch->serial, .synced = batch->synced, .records = batch->records};
    uint64_t offset = object->size + BATCH_HEADER_SIZE + batch->payload_size + batch->records.size +
                      BATCH_GAP_SIZE;
    memset(frame->repeat, 0, BATCH_GAP_SIZE);
    batch_write_header(checksummer, object, offset, &repeat, frame->repeat + BATCH_GAP_SIZE);
    out_parts[1] = (warren_bytes){frame->repeat, sizeof frame->repeat};
    out_parts[2] = batch->records;
    return BATCH_TRAILING_PARTS;
}

/* A snapshot has a second copy of whatever one bad sector holds. */
static warren_status batch_read_around_bad_sector(struct batch_scan *scan)
{
    bool met = false;
    for (size_t done = 0; done < scan->window.size;) {
        uint64_t offset = scan->window_offset + done;
        size_t size = MIN_OF(BATCH_SECTOR_SIZE - (size_t)(offset % BATCH_SECTOR_SIZE),
                             scan->window.size - done);
        warren_status status =
            warren__object_read(scan->store, scan->object, offset, scan->window.data + done, size);
        if (status != WARREN_OK && (met || status != WARREN_ERR_STORAGE)) {
            return status;
        }
        if (status != WARREN_OK) {
            memset(scan->window.data + done, 0, size);
            met = scan->blind = true;
        }
        done += size;
    }
    return WARREN_OK;
}

const uint8_t *warren__batch_peek(struct batch_scan *scan, uint64_t offset, uint64_t size)
{
    uint64_t limit = scan->object->size;
    if (scan->status != WARREN_OK || offset > limit || size > limit - offset) {
        return NULL;
    }
    if (scan->window.data && offset >= scan->window_offset &&
        offset + size <= scan->window_offset + scan->window.size) {
        return scan->window.data + (offset - scan->window_offset);
    }
    uint64_t wanted = MIN_OF(MAX_OF(size, BATCH_WINDOW_SIZE), limit - offset);
    warren__buffer_clear(&scan->window);
    scan->window_offset = offset;
    if (wanted > SIZE_MAX / 2 ||
        !warren__buffer_extend(scan->store->host, &scan->window, (size_t)wanted)) {
        scan->status = WARREN_ERR_NO_MEMORY;
        return NULL;
    }
    scan->status = warren__object_read(scan->store, scan->object, offset, scan->window.data,
                                       scan->window.size);
    if (scan->status == WARREN_ERR_STORAGE && scan->object->kind == STORED_SNAPSHOT) {
        scan->status = batch_read_around_bad_sector(scan);
    }
    return scan->status == WARREN_OK ? scan->window.data : NULL;
}

static bool batch_read(struct batch_scan *scan, uint64_t offset, const uint8_t *header,
                       struct journal_batch *batch)
{
    const struct checksummer *checksummer = &scan->store->checksummer;
    if (warren__load64(header) != scan->object->salt ||
        warren__load16(header + 8) != scan->object->format ||
        warren__load32(header + BATCH_CHECKED_SIZE) !=
            batch_header_checksum(checksummer, scan->object->id, offset, header)) {
        return false;
    }
    uint16_t gap = warren__load16(header + 10);
    *batch = (struct journal_batch){.serial = warren__load64(header + 12),
                                    .synced = warren__load64(header + 20),
                                    .payload_size = warren__load64(header + 28),
                                    .repeated = gap > 0};
    uint64_t size = warren__load64(header + 36);
    uint32_t checksum = warren__load32(header + 44);
    if (batch->payload_size > scan->object->size) {
        return false;
    }
    uint64_t records_offset = offset + BATCH_HEADER_SIZE + batch->payload_size;
    warren_bytes records = {warren__batch_peek(scan, records_offset, size), (size_t)size};
    if (!records.data || warren__checksum(checksummer, 0, records) != checksum) {
        return false;
    }
    warren__buffer_clear(&scan->records);
    if (!warren__buffer_append(scan->store->host, &scan->records, records.data, records.size)) {
        scan->status = WARREN_ERR_NO_MEMORY;
        return false;
    }
    batch->records = warren__buffer_bytes(&scan->records);
    scan->start = offset;
    scan->end = records_offset + size + gap;
    return true;
}

/* The next offset after `offset` at which a header might start. */
static uint64_t batch_seek(struct batch_scan *scan, uint64_t offset)
{
    const uint8_t *from = warren__batch_peek(scan, offset + 1, BATCH_HEADER_SIZE);
    if (!from) {
        return scan->object->size;
    }
    uint8_t salt[BATCH_SALT_SIZE];
    warren__store64(salt, scan->object->salt);
    size_t size = (size_t)(scan->window.data + scan->window.size - from);
    const uint8_t *found = memmem(from, size, salt, sizeof salt);
    return offset + 1 + (found ? (size_t)(found - from) : size - sizeof salt);
}

bool warren__batch_next(struct batch_scan *scan, struct journal_batch *out_batch)
{
    for (uint64_t offset = scan->end;; offset = batch_seek(scan, offset)) {
        const uint8_t *header = warren__batch_peek(scan, offset, BATCH_HEADER_SIZE);
        if (!header) {
            return false;
        }
        if (batch_read(scan, offset, header, out_batch)) {
            return true;
        }
    }
}

void warren__batch_scan_free(struct batch_scan *scan)
{
    warren__buffer_free(scan->store->host, &scan->window);
    warren__buffer_free(scan->store->host, &scan->records);
}
