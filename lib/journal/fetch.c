/* Reads scattered payloads in the order in which they are stored, neighbours together. */
#include "journal/extent.h"

enum {
    FETCH_GAP_BYTES = 16 * 1024 /* Reading this much for nothing beats another call. */
};

struct fetch_read {
    struct journal_item *item;
};

static bool fetch_precedes(const void *left, const void *right)
{
    const struct journal_item *a = ((const struct fetch_read *)left)->item;
    const struct journal_item *b = ((const struct fetch_read *)right)->item;
    return a->object == b->object ? a->offset < b->offset : a->object->id < b->object->id;
}

static bool fetch_is_shared(const struct journal_item *a, const struct journal_item *b)
{
    return a->object == b->object && a->offset == b->offset &&
           warren__item_size(a) == warren__item_size(b);
}

bool warren__item_is_there(const struct object_store *store, struct journal_item *item)
{
    if (!warren__object_holds(item->object, item->offset, warren__item_size(item))) {
        item->marks |= ITEM_GONE;
        warren__object_report_damage(store, item->object, item->offset, warren__item_size(item));
    }
    return !(item->marks & ITEM_GONE);
}

/* What is absent gets no room, however large it is said to be. Each object is reported once. */
static void fetch_drop_absent(const struct object_store *store, struct journal_item *items,
                              size_t count)
{
    const struct stored_object *reported = NULL;
    for (size_t i = 0; i < count; i++) {
        struct journal_item *item = &items[i];
        if (item->object && item->object != reported) {
            reported = warren__item_is_there(store, item) ? reported : item->object;
        } else if (item->object &&
                   !warren__object_holds(item->object, item->offset, warren__item_size(item))) {
            item->marks |= ITEM_GONE;
        }
    }
}

static bool fetch_is_wanted(const struct journal_item *item)
{
    return item->object && !(item->marks & ITEM_GONE);
}

/* Lists the reads in order, and gives each payload its position. */
static bool fetch_plan(const warren_host *host, struct journal_item *items, size_t count,
                       struct journal_fetch *fetch)
{
    fetch->reads.size = fetch->payloads.size = 0;
    if (!warren__array_reserve(host, &fetch->reads, count * sizeof(struct fetch_read)) ||
        !warren__array_reserve(host, &fetch->positions, count * sizeof(size_t))) {
        return false;
    }
    struct fetch_read *reads = ARRAY_OF(struct fetch_read, fetch->reads);
    size_t *positions = ARRAY_OF(size_t, fetch->positions);
    size_t stored = 0;
    for (size_t i = 0; i < count; i++) {
        positions[i] = i;
        if (fetch_is_wanted(&items[i])) {
            reads[stored++].item = &items[i];
        }
    }
    fetch->reads.size = stored * sizeof *reads;
    if (!warren__array_sort(host, &fetch->reads, sizeof *reads, fetch_precedes)) {
        return false;
    }
    /* For now, a position names the first item that has the same payload. */
    for (size_t i = 1; i < stored; i++) {
        if (fetch_is_shared(reads[i - 1].item, reads[i].item)) {
            positions[reads[i].item - items] = positions[reads[i - 1].item - items];
        }
    }
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        bool shared = positions[i] != i;
        positions[i] = shared ? positions[positions[i]] : (size_t)size;
        size += shared || !fetch_is_wanted(&items[i]) ? 0 : warren__item_size(&items[i]);
    }
    if (size > SIZE_MAX / 2 ||
        !warren__array_reserve_tightly(host, &fetch->payloads, (size_t)size + 1)) {
        return false;
    }
    fetch->payloads.size = (size_t)size;
    return true;
}

/* Reads the first payload and those near it, and says how many that was. */
static warren_status fetch_neighbours(const struct object_store *store,
                                      const struct journal_item *items,
                                      const struct fetch_read *reads, size_t count,
                                      struct journal_fetch *fetch, size_t *out_count)
{
    const size_t *positions = ARRAY_OF(size_t, fetch->positions);
    const struct journal_item *first = reads[0].item;
    uint64_t end = first->offset + warren__item_size(first);
    bool in_place = true; /* They lie in storage just as they are wanted. */
    size_t taken = 1;
    for (; taken < count; taken++) {
        const struct journal_item *next = reads[taken].item;
        uint64_t next_end = MAX_OF(end, next->offset + warren__item_size(next));
        bool follows =
            in_place && next->offset <= end &&
            positions[next - items] == positions[first - items] + (next->offset - first->offset);
        if (next->object != first->object || next->offset > end + FETCH_GAP_BYTES ||
            (!follows && next_end - first->offset > store->budget->slice_bytes)) {
            break;
        }
        in_place = follows;
        end = next_end;
    }
    *out_count = taken;
    size_t size = (size_t)(end - first->offset);
    if (!in_place && !warren__array_reserve_tightly(store->host, &fetch->window, size)) {
        return WARREN_ERR_NO_MEMORY;
    }
    uint8_t *to = in_place ? fetch->payloads.data + positions[first - items] : fetch->window.data;
    warren_status status = warren__object_read(store, first->object, first->offset, to, size);
    if (status != WARREN_OK) {
        fetch->failed = first->object;
        return status;
    }
    for (size_t i = 0; !in_place && i < taken; i++) {
        const struct journal_item *item = reads[i].item;
        memcpy(fetch->payloads.data + positions[item - items], to + (item->offset - first->offset),
               (size_t)warren__item_size(item));
    }
    return WARREN_OK;
}

static void fetch_check(const struct object_store *store, const struct journal_item *items,
                        const struct fetch_read *reads, size_t count,
                        const struct journal_fetch *fetch)
{
    const struct journal_item *first_bad = NULL;
    for (size_t i = 0; i < count; i++) {
        struct journal_item *item = reads[i].item;
        size_t position = ARRAY_OF(size_t, fetch->positions)[item - items];
        warren_bytes payload = {fetch->payloads.data + position, (size_t)warren__item_size(item)};
        if (warren__checksum(&store->checksummer, 0, payload) != item->checksum) {
            item->marks |= ITEM_GONE;
            first_bad = first_bad ? first_bad : item;
        }
        if (first_bad && (i + 1 == count || !(item->marks & ITEM_GONE))) {
            uint64_t end = item->offset + (item->marks & ITEM_GONE ? payload.size : 0);
            warren__object_report_damage(store, item->object, first_bad->offset,
                                         end - first_bad->offset);
            first_bad = NULL;
        }
    }
}

warren_status warren__items_fetch(const struct object_store *store, struct journal_item *items,
                                  size_t count, struct journal_fetch *fetch)
{
    fetch->failed = NULL;
    fetch_drop_absent(store, items, count);
    if (!fetch_plan(store->host, items, count, fetch)) {
        return WARREN_ERR_NO_MEMORY;
    }
    const struct fetch_read *reads = ARRAY_OF(struct fetch_read, fetch->reads);
    size_t taken = 0;
    for (size_t left = LENGTH_OF(struct fetch_read, fetch->reads); left > 0; left -= taken) {
        warren_status status = fetch_neighbours(store, items, reads, left, fetch, &taken);
        if (status != WARREN_OK) {
            return status;
        }
        fetch_check(store, items, reads, taken, fetch);
        reads += taken;
    }
    return WARREN_OK;
}

void warren__fetch_free(const warren_host *host, struct journal_fetch *fetch)
{
    warren__buffer_free(host, &fetch->payloads);
    warren__buffer_free(host, &fetch->positions);
    warren__buffer_free(host, &fetch->reads);
    warren__buffer_free(host, &fetch->window);
}
