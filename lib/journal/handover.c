/* Tells the broker what recovery found: definitions in order, then each lane as runs. */
#include "journal/state.h"

enum {
    HANDOVER_RUN_BYTES = 1 << 20,
    HANDOVER_RUN_ITEMS = 2048
};

struct handover_definition {
    const struct journal_definition *held;
};

struct handover {
    struct journal *journal;
    const struct journal_options *options;
    size_t run_bytes;
    warren_status status;
    struct run run; /* The one being built. */
    uint64_t payload_bytes;
    struct buffer items;
    struct buffer directory;
};

static bool handover_key_precedes(const void *left, const void *right)
{
    const struct journal_definition *a = ((const struct handover_definition *)left)->held;
    const struct journal_definition *b = ((const struct handover_definition *)right)->held;
    int order = memcmp(a->bytes, b->bytes, MIN_OF(a->key_size, b->key_size));
    return order != 0 ? order < 0 : a->key_size < b->key_size;
}

static warren_status handover_definitions(const struct journal *journal,
                                          const struct journal_options *options)
{
    struct buffer all = {0};
    MAP_EACH (cell, &journal->index.definitions) {
        struct handover_definition one = {CONTAINER_OF(cell, struct journal_definition, cell)};
        warren__buffer_append(journal->budget.plain_host, &all, &one, sizeof one);
    }
    warren_status status =
        !all.failed && warren__array_sort(journal->budget.plain_host, &all,
                                          sizeof(struct handover_definition), handover_key_precedes)
            ? WARREN_OK
            : WARREN_ERR_NO_MEMORY;
    for (size_t i = 0; status == WARREN_OK && i < LENGTH_OF(struct handover_definition, all); i++) {
        const struct journal_definition *held = ARRAY_OF(struct handover_definition, all)[i].held;
        status =
            options->on_definition(options->context, (warren_bytes){held->bytes, held->key_size},
                                   (warren_bytes){held->bytes + held->key_size, held->value_size});
    }
    warren__buffer_free(journal->budget.plain_host, &all);
    return status;
}

static void handover_end_run(struct handover *handover)
{
    if (handover->run.count > 0 && handover->status == WARREN_OK) {
        handover->status = handover->options->on_run(handover->options->context, &handover->run);
    }
    handover->run.count = 0;
}

/* Only the extent's sequences and totals are read. */
static void handover_add(struct handover *handover, const struct journal_extent *part)
{
    struct run *run = &handover->run;
    if (handover->payload_bytes + part->payload_bytes > handover->run_bytes ||
        run->count + part->count > HANDOVER_RUN_ITEMS) {
        handover_end_run(handover);
    }
    if (run->count == 0) {
        run->first = part->first;
        run->body_bytes = handover->payload_bytes = 0;
        run->earliest_ms = NEVER;
    }
    run->last = part->last;
    run->count += part->count;
    run->body_bytes += part->body_bytes;
    run->earliest_ms = MIN_OF(run->earliest_ms, part->earliest_ms);
    handover->payload_bytes += part->payload_bytes;
}

static void handover_add_item(struct handover *handover, const struct journal_item *item)
{
    struct journal_extent part = {
        .first = item->sequence, .last = item->sequence, .earliest_ms = NEVER};
    if (!(item->marks & ITEM_GONE)) {
        warren__extent_count(&part, item);
        handover_add(handover, &part);
    }
}

/* Where extents and entries overlap, only their directories can tell the order. */
static void handover_add_between(struct handover *handover, const struct journal_track *track,
                                 uint64_t first, uint64_t last)
{
    struct buffer *items = &handover->items;
    for (bool more = true; more && handover->status == WARREN_OK;) {
        uint64_t until = last;
        items->size = 0;
        handover->status = warren__track_gather(&handover->journal->store, track, first, &until,
                                                &handover->directory, items);
        if (handover->status == WARREN_OK &&
            !warren__items_settle(handover->journal->host, items)) {
            handover->status = WARREN_ERR_NO_MEMORY;
        }
        warren__items_end_at(items, until);
        for (size_t i = 0;
             handover->status == WARREN_OK && i < LENGTH_OF(struct journal_item, *items); i++) {
            handover_add_item(handover, &ARRAY_OF(struct journal_item, *items)[i]);
        }
        more = until < last;
        first = until + 1;
    }
}

static void handover_track(struct handover *handover, const struct journal_track *track)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    const struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t extent_count = LENGTH_OF(struct journal_extent, track->extents);
    size_t entry = 0;
    handover->run = (struct run){.queue = track->indexed->queue, .lane = warren__track_lane(track)};
    for (size_t next = 0; next < extent_count && handover->status == WARREN_OK;) {
        const struct journal_extent *extent = &extents[next++];
        for (; entry < track->ordered && entries[entry].sequence < extent->first; entry++) {
            handover_add_item(handover, &entries[entry]);
        }
        uint64_t last = extent->last;
        bool whole = !extent->object->damaged && !extent->directory->damaged &&
                     (extent->count == 1 || extent->payload_bytes <= handover->run_bytes);
        for (; next < extent_count && extents[next].first <= last; next++) {
            last = MAX_OF(last, extents[next].last);
            whole = false;
        }
        for (; entry < track->ordered && entries[entry].sequence <= last; entry++) {
            whole = false;
        }
        if (whole) {
            handover_add(handover, extent);
        } else if (handover->status == WARREN_OK) {
            handover_add_between(handover, track, extent->first, last);
        }
    }
    for (; entry < track->ordered; entry++) {
        handover_add_item(handover, &entries[entry]);
    }
    handover_end_run(handover);
}

warren_status warren__journal_hand_over(struct journal *journal,
                                        const struct journal_options *options)
{
    struct handover handover = {.journal = journal,
                                .options = options,
                                .run_bytes =
                                    options->run_bytes ? options->run_bytes : HANDOVER_RUN_BYTES,
                                .status = handover_definitions(journal, options)};
    struct journal_index *index = &journal->index;
    for (struct journal_track *track = NULL;
         handover.status == WARREN_OK && (track = warren__track_after(index, track));) {
        if (warren__track_order(index, track)) {
            handover_track(&handover, track);
        } else {
            handover.status = WARREN_ERR_NO_MEMORY;
        }
    }
    warren__buffer_free(journal->host, &handover.items);
    warren__buffer_free(journal->host, &handover.directory);
    return handover.status;
}
