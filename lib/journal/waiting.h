/* Tickets, and those who wait for them. */
#ifndef WARREN_JOURNAL_WAITING_H
#define WARREN_JOURNAL_WAITING_H

#include "journal/state.h"

/* Tells waiters that tickets up to these have been synced, or have failed. */
void warren__waiters_announce(struct journal *journal, uint64_t synced, uint64_t failed);

#endif
