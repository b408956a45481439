/* Changes in memory: how they are committed, and how the writer takes them. */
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

/* Entries of `journal_calls`. Their contracts are in journal.h. */
void warren__engine_begin(struct journal *journal);
uint64_t warren__engine_commit(struct journal *journal, bool urgent);
bool warren__engine_reserve(struct journal *journal, size_t changes, size_t bytes);
bool warren__engine_define(struct journal *journal, warren_bytes key, warren_bytes value);
bool warren__engine_undefine(struct journal *journal, warren_bytes key);
bool warren__engine_put(struct journal *journal, struct place place, struct metadata metadata,
                        void *message);
bool warren__engine_amend(struct journal *journal, struct place place, uint32_t deliveries);
bool warren__engine_remove(struct journal *journal, struct place place);
bool warren__engine_remove_run(struct journal *journal, const struct run *run);
bool warren__engine_drop_queue(struct journal *journal, uint64_t queue);

#endif
