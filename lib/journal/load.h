/* Reading messages back: one turn of a load. loaders.c says whose turn it is. */
#ifndef WARREN_JOURNAL_LOAD_H
#define WARREN_JOURNAL_LOAD_H

#include "journal/view.h"

struct load_turn {
    struct journal *journal;
    struct journal_loader *loader;
    struct journal_view view;
    struct journal_fetch fetch;
    struct buffer found; /* struct message *: for each item of a slice, a copy in memory or NULL. */
};

/*
 * Gives the load its next few messages. WARREN_PENDING if there are more; WARREN_ERR_WOULD_BLOCK if
 * another thread is reading the next; and otherwise its outcome.
 */
warren_status warren__load_take_turn(struct load_turn *turn, struct journal_load *load);

#endif
