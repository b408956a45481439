/*
 * The thread that reads messages back. It copies the part of the index that a load needs, pins the
 * objects, and then reads with no lock held.
 */
#include "journal/state.h"

struct load_view {
    struct journal_track tracks[2]; /* The durable and the transient; only their arrays are set. */
    struct buffer changes;          /* struct load_change: what the index does not have yet. */
    struct buffer unwritten;        /* The payloads of the puts among them. */
    struct buffer items;
    struct journal_fetch fetch;
};

struct load_change {
    struct journal_change change;
    struct journal_item item;
};

void warren__engine_load(struct journal *journal, struct journal_load *load)
{
    warren__mutex_lock(&journal->signal_lock);
    warren__list_append(&journal->loads, &load->link);
    warren__mutex_unlock(&journal->signal_lock);
    pthread_cond_signal(&journal->loader_wakes);
}

static bool load_copy_entries(const warren_host *host, const struct journal_track *track,
                              const struct run *run, struct journal_track *copy)
{
    struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t count = LENGTH_OF(struct journal_item, track->entries);
    for (size_t i = warren__array_search(entries, track->ordered, sizeof *entries, run->first);
         i < count; i++) {
        struct journal_item *entry = &entries[i];
        if (entry->sequence > run->last && i < track->ordered) {
            i = track->ordered - 1;
        } else if (entry->sequence >= run->first && entry->sequence <= run->last &&
                   !(entry->marks & ITEM_GONE)) {
            if (!warren__array_push(host, &copy->entries, entry, sizeof *entry)) {
                return false;
            }
            entry->object->pins++;
        }
    }
    return true;
}

static bool load_copy_extents(const warren_host *host, const struct journal_track *track,
                              const struct run *run, struct journal_track *copy)
{
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    copy->widest = track->widest;
    for (size_t i = warren__track_first_extent(track, run->first);
         i < count && extents[i].first <= run->last; i++) {
        struct journal_extent extent = extents[i];
        if (extent.last >= run->first && extent.count > 0) {
            if (!warren__array_reserve(host, &copy->extents, sizeof extent) ||
                !warren__extent_own(host, &extent)) {
                return false;
            }
            warren__array_push(host, &copy->extents, &extent, sizeof extent);
            extent.object->pins++;
        }
    }
    for (size_t i = 0; copy->extents.size > 0 && i < LENGTH_OF(struct journal_edit, track->edits);
         i++) {
        const struct journal_edit *edit = &ARRAY_OF(struct journal_edit, track->edits)[i];
        if (edit->first <= run->last && edit->last >= run->first) {
            warren__buffer_append(host, &copy->edits, edit, sizeof *edit);
        }
    }
    return !copy->edits.failed;
}

static bool load_is_touched(const struct run *run, const struct journal_change *change)
{
    switch (change->kind) {
    case RECORD_PUT:
        return change->queue == run->queue && change->lane == run->lane &&
               change->sequence >= run->first && change->sequence <= run->last;
    case RECORD_REMOVE:
    case RECORD_AMEND:
        return change->queue == run->queue && change->lane == run->lane &&
               change->last >= run->first && change->sequence <= run->last;
    case RECORD_DROP:
        return change->queue == run->queue;
    default:
        return false;
    }
}

static void load_copy_changes(const struct journal *journal, const struct change_list *list,
                              const struct run *run, struct load_view *view)
{
    const struct journal_change *changes = ARRAY_OF(struct journal_change, list->changes);
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, list->changes); i++) {
        if (load_is_touched(run, &changes[i])) {
            struct load_change copy = {.change = changes[i]};
            warren__buffer_append(journal->host, &view->changes, &copy, sizeof copy);
        }
    }
}

/* The writer cannot release these messages while the store's lock is held. */
static void load_copy_payloads(const struct journal *journal, struct load_view *view)
{
    for (size_t i = 0; i < LENGTH_OF(struct load_change, view->changes); i++) {
        struct load_change *copy = &ARRAY_OF(struct load_change, view->changes)[i];
        if (copy->change.kind == RECORD_PUT) {
            struct payload payload = journal->payload(copy->change.message);
            copy->item = warren__change_item(&copy->change, payload);
            copy->item.offset = view->unwritten.size;
            warren__buffer_append(journal->host, &view->unwritten, payload.head.data,
                                  payload.head.size);
            warren__buffer_append(journal->host, &view->unwritten, payload.body.data,
                                  payload.body.size);
        }
    }
}

static bool load_look(struct journal *journal, const struct run *run, struct load_view *view)
{
    bool copied = true;
    warren__mutex_lock(&journal->store.lock);
    for (int transient = 0; copied && transient < 2; transient++) {
        const struct journal_track *track = warren__track_find(
            &journal->index, run->queue, warren__track_key(run->lane, transient));
        copied =
            !track || (load_copy_entries(journal->host, track, run, &view->tracks[transient]) &&
                       load_copy_extents(journal->host, track, run, &view->tracks[transient]));
    }
    load_copy_changes(journal, &journal->pending, run, view);
    warren__lock(&journal->intake.lock);
    load_copy_changes(journal, &journal->intake.incoming, run, view);
    warren__unlock(&journal->intake.lock);
    load_copy_payloads(journal, view);
    warren__mutex_unlock(&journal->store.lock);
    return copied && !view->changes.failed && !view->unwritten.failed;
}

static void load_let_go(struct journal *journal, struct load_view *view)
{
    warren__mutex_lock(&journal->store.lock);
    for (size_t t = 0; t < COUNT_OF(view->tracks); t++) {
        struct journal_track *track = &view->tracks[t];
        for (size_t i = 0; i < LENGTH_OF(struct journal_item, track->entries); i++) {
            warren__writer_unpin(journal, ARRAY_OF(struct journal_item, track->entries)[i].object);
        }
        for (size_t i = 0; i < LENGTH_OF(struct journal_extent, track->extents); i++) {
            struct journal_extent *extent = &ARRAY_OF(struct journal_extent, track->extents)[i];
            warren__writer_unpin(journal, extent->object);
            warren__extent_free(journal->host, extent);
        }
        warren__buffer_free(journal->host, &track->entries);
        warren__buffer_free(journal->host, &track->extents);
        warren__buffer_free(journal->host, &track->edits);
    }
    warren__mutex_unlock(&journal->store.lock);
    warren__buffer_free(journal->host, &view->changes);
    warren__buffer_free(journal->host, &view->unwritten);
    view->items.size = 0;
}

static bool load_replay_changes(const warren_host *host, struct load_view *view)
{
    bool ordered = false;
    for (size_t i = 0; i < LENGTH_OF(struct load_change, view->changes); i++) {
        const struct load_change *copy = &ARRAY_OF(struct load_change, view->changes)[i];
        bool puts = copy->change.kind == RECORD_PUT;
        if (puts ? !warren__array_push(host, &view->items, &copy->item, sizeof copy->item)
                 : !ordered && !warren__items_settle(host, &view->items)) {
            return false;
        }
        ordered = !puts;
        if (!puts) {
            struct journal_edit edit = warren__change_edit(&copy->change);
            warren__items_edit(&view->items, &edit);
        }
    }
    return warren__items_settle(host, &view->items);
}

static warren_status load_gather(struct journal *journal, const struct run *run,
                                 struct load_view *view)
{
    warren_status status = load_look(journal, run, view) ? WARREN_OK : WARREN_ERR_NO_MEMORY;
    for (size_t t = 0; status == WARREN_OK && t < COUNT_OF(view->tracks); t++) {
        struct journal_track *track = &view->tracks[t];
        status =
            warren__array_sort(journal->host, &track->entries, sizeof(struct journal_item), NULL)
                ? warren__track_gather(&journal->store, track, run->first, run->last, &view->items)
                : WARREN_ERR_NO_MEMORY;
    }
    return status == WARREN_OK && !load_replay_changes(journal->host, view) ? WARREN_ERR_NO_MEMORY
                                                                            : status;
}

/* So that it is not counted and reported again after each restart. */
static void load_remove_corrupt(struct journal *journal, const struct run *run, uint64_t sequence)
{
    warren__journal_begin(journal);
    (void)warren__journal_remove(
        journal, (struct place){.queue = run->queue, .sequence = sequence, .lane = run->lane});
    warren__journal_commit(journal, false);
}

/* False if the load should end. */
static bool load_deliver(struct journal *journal, struct journal_load *load,
                         const struct load_view *view, const struct journal_item *items,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct journal_item *item = &items[i];
        if (item->marks & ITEM_GONE) {
            load_remove_corrupt(journal, &load->run, item->sequence);
            continue;
        }
        const uint8_t *head =
            item->object ? view->fetch.payloads.data + ARRAY_OF(size_t, view->fetch.positions)[i]
                         : view->unwritten.data + item->offset;
        struct standing standing = {.deadline_wall_ms = item->deadline_wall_ms,
                                    .deliveries = item->marks >> ITEM_FLAG_BITS,
                                    .redelivered =
                                        (item->marks & ITEM_REDELIVERED) ||
                                        item->sequence < journal->recovered.doubted_below,
                                    .transient = item->marks & ITEM_TRANSIENT};
        struct payload payload = {{head, item->head_size},
                                  {head + item->head_size, item->body_size}};
        if (!load->on_message(load, item->sequence, standing, payload)) {
            return false;
        }
    }
    return true;
}

static void load_keep_wanted(const struct journal_load *load, struct buffer *items)
{
    struct journal_item *all = ARRAY_OF(struct journal_item, *items);
    size_t kept = 0;
    for (size_t i = 0; i < LENGTH_OF(struct journal_item, *items); i++) {
        uint64_t bit = all[i].sequence - load->run.first;
        if (!load->only || (bit < 64 && (load->only >> bit & 1))) {
            all[kept++] = all[i];
        }
    }
    items->size = kept * sizeof *all;
}

/* Payloads are read a slice at a time, so memory does not follow the size of the run. */
static warren_status load_run(struct journal *journal, struct journal_load *load,
                              struct load_view *view)
{
    warren_status status = load_gather(journal, &load->run, view);
    load_keep_wanted(load, &view->items);
    struct journal_item *items = ARRAY_OF(struct journal_item, view->items);
    bool going = true;
    for (size_t left = LENGTH_OF(struct journal_item, view->items);
         status == WARREN_OK && going && left > 0;) {
        size_t count = 0;
        for (uint64_t bytes = 0; count < left && bytes < journal->index.run_bytes; count++) {
            bytes += warren__item_size(&items[count]);
        }
        status = warren__items_fetch(&journal->store, items, count, &view->fetch);
        going = status == WARREN_OK && load_deliver(journal, load, view, items, count);
        items += count;
        left -= count;
    }
    load_let_go(journal, view);
    return status;
}

/* NULL at the deadline, or once it is time to stop and no load is left. */
static struct journal_load *load_await(struct journal *journal, uint64_t deadline_ns)
{
    struct journal_load *load = NULL;
    warren__mutex_lock(&journal->signal_lock);
    while (warren__list_is_empty(&journal->loads) && !journal->loader_stops &&
           warren__condition_wait(&journal->loader_wakes, &journal->signal_lock, deadline_ns)) {
    }
    if (!warren__list_is_empty(&journal->loads)) {
        load = CONTAINER_OF(journal->loads.next, struct journal_load, link);
        warren__list_remove(&load->link);
    }
    warren__mutex_unlock(&journal->signal_lock);
    return load;
}

void *warren__loader_run(void *context)
{
    enum {
        KEEP_BUFFERS_MS = 100
    };
    struct journal *journal = context;
    for (struct journal_load *load; (load = load_await(journal, NEVER));) {
        struct load_view view = {0};
        for (; load; load = load_await(journal, warren__deadline_after(KEEP_BUFFERS_MS))) {
            load->on_done(load, load_run(journal, load, &view));
        }
        warren__buffer_free(journal->host, &view.items);
        warren__fetch_free(journal->host, &view.fetch);
    }
    return NULL;
}
