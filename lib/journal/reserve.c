/* Space that is taken while there is some, and given back when storage is full. */
#include "base/bytes.h"
#include "journal/snapshot.h"
#include "journal/upkeep.h"

enum {
    RESERVE_APPEND_BYTES = 64 * 1024
};

static void reserve_measure(struct journal *journal)
{
    journal->reserve_bytes = 0;
    LIST_EACH (link, &journal->store.objects) {
        const struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->kind == STORED_RESERVE && !object->retired) {
            journal->reserve_bytes += object->size;
        }
    }
}

/* Enough for a snapshot, and to evacuate one object. */
static uint64_t reserve_needed(const struct journal *journal)
{
    uint64_t stored = journal->store.bytes - journal->reserve_bytes;
    return stored == 0 ? 0
                       : warren__snapshot_estimate(&journal->index) + journal->object_bytes / 256 +
                             MIN_OF(stored / 8, journal->object_bytes / 2);
}

bool warren__reserve_is_short(const struct journal *journal)
{
    return journal->reserve_bytes < reserve_needed(journal);
}

/* Noise, since some file systems would store zeros in no space at all. */
static warren_status reserve_write(struct journal *journal, struct stored_object *object,
                                   uint64_t size)
{
    size_t most = MIN_OF(journal->budget.slice_bytes / 8 * 8, RESERVE_APPEND_BYTES);
    uint8_t *noise = warren__allocate(journal->host, most);
    warren_status status = noise ? WARREN_OK : WARREN_ERR_NO_MEMORY;
    while (status == WARREN_OK && object->size < size) {
        warren_bytes part = {noise, (size_t)MIN_OF(most, size - object->size)};
        for (size_t at = 0; at < part.size; at += 8) {
            warren__store64(noise + at, warren__mix(object->salt + object->size + at));
        }
        status = warren__object_append(&journal->store, object, &part, 1);
    }
    warren__free(journal->host, noise);
    return status == WARREN_OK ? warren__object_sync(&journal->store, object) : status;
}

/* It grows by half as much again, so it is only ever a few objects. */
static warren_status reserve_grow(struct journal *journal)
{
    uint64_t more = reserve_needed(journal) * 3 / 2 - journal->reserve_bytes;
    struct stored_object *object;
    warren_status status = warren__object_create(&journal->store, STORED_RESERVE, 0, &object);
    if (status == WARREN_OK) {
        status = reserve_write(journal, object, more);
    }
    if (status == WARREN_OK) {
        journal->reserve_bytes += more;
    } else {
        warren__object_abandon(&journal->store, object);
    }
    return status;
}

void warren__reserve_spend(struct journal *journal)
{
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (object->kind == STORED_RESERVE) {
            warren__object_abandon(&journal->store, object);
        }
    }
    journal->reserve_bytes = 0;
}

warren_status warren__reserve_adjust(struct journal *journal, enum upkeep_mode mode)
{
    reserve_measure(journal);
    if (mode == UPKEEP_QUIET && journal->reserve_bytes > 4 * reserve_needed(journal)) {
        warren__reserve_spend(journal);
    }
    return mode != UPKEEP_TIGHT && warren__reserve_is_short(journal) ? reserve_grow(journal)
                                                                     : WARREN_OK;
}
