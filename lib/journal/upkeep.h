/* For the writer: reclaiming space and memory, and (reserve.c) the room that is kept for that. */
#ifndef WARREN_JOURNAL_UPKEEP_H
#define WARREN_JOURNAL_UPKEEP_H

#include "journal/state.h"

enum upkeep_mode {
    UPKEEP_BUSY,  /* Put up with some waste, which often goes by itself. */
    UPKEEP_QUIET, /* Leave little. */
    UPKEEP_TIGHT  /* Storage is short: free all that can be, and use none for anything else. */
};

/* Does one bounded piece of work, if there is any. */
warren_status warren__upkeep_step(struct journal *journal, enum upkeep_mode mode, bool *out_worked);

/* Has the index give back what it does not need. */
void warren__upkeep_prune(struct journal *journal);

/* Removes up to `most` objects that nothing needs. `early` goes without a snapshot's word. */
size_t warren__upkeep_remove(struct journal *journal, size_t most, bool early);

bool warren__reserve_is_short(const struct journal *journal);

/* Brings the reserve up to size, or when quiet down to it. Spending removes it. */
warren_status warren__reserve_adjust(struct journal *journal, enum upkeep_mode mode);
void warren__reserve_spend(struct journal *journal);

#endif
