#include "journal/view.h"
#include "journal/changes.h"
#include "journal/writer.h"

enum {
    VIEW_EXTENTS = 8,
    VIEW_CHANGES_AT_ONCE = 256 /* How long the intake's lock is held. */
};

/* Ends the window before the track has given more than a slice of items, or a few extents. */
static void view_narrow(const struct journal_track *track, size_t most, struct run *window)
{
    const struct journal_item *entries = ARRAY_OF(struct journal_item, track->entries);
    size_t at = warren__array_search(entries, track->ordered, sizeof *entries, window->first);
    if (at + most < track->ordered) {
        window->last = MIN_OF(window->last, entries[at + most].sequence);
    }
    const struct journal_extent *extents = ARRAY_OF(struct journal_extent, track->extents);
    size_t count = LENGTH_OF(struct journal_extent, track->extents);
    size_t items = 0;
    size_t start = warren__array_search(extents, count, sizeof *extents, window->first);
    for (at = start; at < count; items += extents[at++].count) {
        if (extents[at].first > window->first && (items >= most || at - start >= VIEW_EXTENTS)) {
            window->last = MIN_OF(window->last, extents[at].first - 1);
            break;
        }
    }
}

static bool view_copy_entries(const warren_host *host, const struct journal_track *track,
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

static bool view_copy_extents(const warren_host *host, const struct journal_track *track,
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
            extent.directory->pins++;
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

static bool view_is_touched(const struct run *run, const struct journal_change *change)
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

static void view_copy_changes(const struct journal *journal, const struct change_list *list,
                              size_t start, size_t end, const struct run *run,
                              struct journal_view *view)
{
    const struct journal_change *changes = ARRAY_OF(struct journal_change, list->changes);
    for (size_t i = start; i < end; i++) {
        if (view_is_touched(run, &changes[i])) {
            warren__buffer_append(journal->host, &view->changes, &changes[i], sizeof *changes);
        }
    }
}

/* While the store's lock is held, the incoming list only grows. */
static void view_copy_incoming(struct journal *journal, const struct run *run,
                               struct journal_view *view)
{
    const struct change_list *list = &journal->intake.incoming;
    size_t count = SIZE_MAX;
    for (size_t at = 0; at < count; at += VIEW_CHANGES_AT_ONCE) {
        warren__lock(&journal->intake.lock);
        count = MIN_OF(count, LENGTH_OF(struct journal_change, list->changes));
        view_copy_changes(journal, list, at, MIN_OF(count, at + VIEW_CHANGES_AT_ONCE), run, view);
        warren__unlock(&journal->intake.lock);
    }
}

static bool view_look(struct journal *journal, struct run *window, struct journal_view *view)
{
    const struct journal_track *tracks[COUNT_OF(view->tracks)];
    bool copied = true;
    warren__mutex_lock(&journal->store.lock);
    for (size_t t = 0; t < COUNT_OF(tracks); t++) {
        tracks[t] =
            warren__track_find(&journal->index, window->queue, warren__track_key(window->lane, t));
        if (tracks[t]) {
            view_narrow(tracks[t], journal->budget.slice_items, window);
        }
    }
    for (size_t t = 0; copied && t < COUNT_OF(tracks); t++) {
        copied =
            !tracks[t] || (view_copy_entries(journal->host, tracks[t], window, &view->tracks[t]) &&
                           view_copy_extents(journal->host, tracks[t], window, &view->tracks[t]));
    }
    view_copy_changes(journal, &journal->pending, 0,
                      LENGTH_OF(struct journal_change, journal->pending.changes), window, view);
    view_copy_incoming(journal, window, view);
    /* The writer cannot release these messages while the store's lock is held. */
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, view->changes); i++) {
        void *message = ARRAY_OF(struct journal_change, view->changes)[i].message;
        if (message) {
            journal->retain(message);
        }
    }
    warren__mutex_unlock(&journal->store.lock);
    return copied && !view->changes.failed;
}

static bool view_replay_changes(const struct journal *journal, const struct run *window,
                                struct journal_view *view)
{
    const warren_host *host = journal->host;
    bool ordered = false;
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, view->changes); i++) {
        const struct journal_change *change = &ARRAY_OF(struct journal_change, view->changes)[i];
        if (!view_is_touched(window, change)) {
            continue;
        }
        if (change->kind == RECORD_PUT) {
            struct journal_item item =
                warren__change_item(change, journal->payload(change->message));
            item.offset = i;
            if (!warren__array_push(host, &view->items, &item, sizeof item)) {
                return false;
            }
        } else if (ordered || warren__items_settle(host, &view->items)) {
            struct journal_edit edit = warren__change_edit(change);
            warren__items_edit(&view->items, &edit);
        } else {
            return false;
        }
        ordered = change->kind != RECORD_PUT;
    }
    return warren__items_settle(host, &view->items);
}

warren_status warren__view_open(struct journal *journal, struct journal_view *view,
                                struct run *window)
{
    warren_status status = view_look(journal, window, view) ? WARREN_OK : WARREN_ERR_NO_MEMORY;
    for (size_t t = 0; status == WARREN_OK && t < COUNT_OF(view->tracks); t++) {
        struct journal_track *track = &view->tracks[t];
        status =
            warren__array_sort(journal->host, &track->entries, sizeof(struct journal_item), NULL)
                ? warren__track_gather(&journal->store, track, window->first, &window->last,
                                       &view->directory, &view->items)
                : WARREN_ERR_NO_MEMORY;
    }
    if (status == WARREN_OK && !view_replay_changes(journal, window, view)) {
        status = WARREN_ERR_NO_MEMORY;
    }
    if (status == WARREN_OK) {
        warren__items_end_at(&view->items, window->last);
    }
    return status;
}

void warren__view_close(struct journal *journal, struct journal_view *view)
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
            warren__writer_unpin(journal, extent->directory);
            warren__extent_free(journal->host, extent);
        }
        warren__buffer_free(journal->host, &track->entries);
        warren__buffer_free(journal->host, &track->extents);
        warren__buffer_free(journal->host, &track->edits);
    }
    warren__mutex_unlock(&journal->store.lock);
    warren__changes_release(journal, &view->changes);
    warren__buffer_free(journal->host, &view->changes);
    view->items.size = 0;
}

void warren__view_free(const warren_host *host, struct journal_view *view)
{
    warren__buffer_free(host, &view->items);
    warren__buffer_free(host, &view->directory);
}
