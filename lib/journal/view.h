/*
 * What a lane holds now, a window at a time. A view copies the part of the index that it needs,
 * pins the objects, and then reads with no lock held.
 */
#ifndef WARREN_JOURNAL_VIEW_H
#define WARREN_JOURNAL_VIEW_H

#include "journal/state.h"

/* All zero to begin with, and reusable. */
struct journal_view {
    struct buffer items; /* struct journal_item: the live ones of the window, in order. */

    struct journal_track tracks[2]; /* The durable and the transient; only their arrays are set. */
    struct buffer changes;          /* struct journal_change: what the index does not have yet. */
    struct buffer directory;
};

/* Looks from `window->first`, and lowers `window->last` so that the items are about a slice. */
warren_status warren__view_open(struct journal *journal, struct journal_view *view,
                                struct run *window);

/* The message of an item that has no object, because it is not written yet. */
static inline void *warren__view_unwritten(const struct journal_view *view,
                                           const struct journal_item *item)
{
    return ARRAY_OF(struct journal_change, view->changes)[item->offset].message;
}

/* Follows opening, whatever its outcome. */
void warren__view_close(struct journal *journal, struct journal_view *view);
void warren__view_free(const warren_host *host, struct journal_view *view);

#endif
