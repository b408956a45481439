#include "http/room.h"

#include "base/compiler.h"

enum {
    ROOM_PARTS_OF_BOUND = 16,
    ROOM_LEAST_BYTES = 8 * ROOM_SMALL_BYTES
};

void warren__room_init(struct http_room *room, size_t bound_bytes)
{
    room->limit_bytes = MAX_OF(bound_bytes / ROOM_PARTS_OF_BOUND, (size_t)ROOM_LEAST_BYTES);
}

bool warren__room_try_claim(struct http_room *room, struct room_claim *claim, size_t bytes)
{
    if (claim->is_outsider || bytes <= MAX_OF(claim->bytes, (size_t)ROOM_SMALL_BYTES)) {
        return true;
    }
    size_t more = bytes - claim->bytes;
    size_t used = atomic_load(&room->used_bytes);
    while (used <= room->limit_bytes && more <= room->limit_bytes - used) {
        if (atomic_compare_exchange_weak(&room->used_bytes, &used, used + more)) {
            claim->bytes = bytes;
            return true;
        }
    }
    if (atomic_exchange(&room->has_outsider, true)) {
        return false;
    }
    warren__room_release(room, claim);
    claim->is_outsider = true;
    return true;
}

void warren__room_claim(struct http_room *room, struct room_claim *claim, size_t bytes)
{
    if (!warren__room_try_claim(room, claim, bytes)) {
        atomic_fetch_add(&room->used_bytes, bytes - claim->bytes);
        claim->bytes = bytes;
    }
}

void warren__room_release(struct http_room *room, struct room_claim *claim)
{
    atomic_fetch_sub(&room->used_bytes, claim->bytes);
    if (claim->is_outsider) {
        atomic_store(&room->has_outsider, false);
    }
    *claim = (struct room_claim){0};
}
