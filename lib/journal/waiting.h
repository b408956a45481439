/* Tickets, and those who wait for them. */
#ifndef WARREN_JOURNAL_WAITING_H
#define WARREN_JOURNAL_WAITING_H

#include "journal/state.h"

/* Tells waiters that tickets up to these have been synced, or have failed. */
void warren__waiters_announce(struct journal *journal, uint64_t synced, uint64_t failed);

/* Entries of `journal_calls`. Their contracts are in journal.h. */
warren_status warren__engine_outcome(const struct journal *journal, uint64_t ticket);
warren_status warren__engine_wait(struct journal *journal, uint64_t ticket);
bool warren__engine_watch(struct journal *journal, struct journal_waiter *waiter, uint64_t ticket);
void warren__engine_unwatch(struct journal *journal, struct journal_waiter *waiter);
warren_status warren__engine_health(const struct journal *journal);
uint64_t warren__engine_congestion(const struct journal *journal);
uint64_t warren__engine_stored_bytes(const struct journal *journal);

#endif
