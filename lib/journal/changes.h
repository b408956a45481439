/* Committed changes, as the writer takes them from the intake. */
#ifndef WARREN_JOURNAL_CHANGES_H
#define WARREN_JOURNAL_CHANGES_H

#include "journal/state.h"

/* Moves incoming changes to the pending ones, and notes what is wanted. */
void warren__changes_take(struct journal *journal);

/* Releases the messages of the pending changes, and empties that list. */
void warren__changes_finish(struct journal *journal);

/* Gives each list the room that it always has, and no more if it is empty. */
bool warren__changes_shrink(struct journal *journal);

void warren__changes_release(struct journal *journal, const struct buffer *changes);
void warren__changes_free(struct journal *journal, struct change_list *list);

/* salvage.c: puts pending removals straight into the index, for when the log cannot take them. */
void warren__changes_salvage(struct journal *journal);

#endif
