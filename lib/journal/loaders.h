/* The threads that read messages back. */
#ifndef WARREN_JOURNAL_LOADERS_H
#define WARREN_JOURNAL_LOADERS_H

#include "journal/state.h"

bool warren__loader_start(struct journal *journal);

/* Stopping finishes the loads so far, and cancelling ends those that came later. */
void warren__loaders_stop(struct journal *journal);
void warren__loads_cancel(struct journal *journal);

/* Claims a large message until the turn is over. False if another thread has it. */
bool warren__loader_claim(struct journal *journal, struct journal_loader *loader,
                          struct stored_at at);

void warren__loaders_add(struct journal *journal, struct journal_load *load);

#endif
