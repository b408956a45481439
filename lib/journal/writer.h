/* The thread that writes. */
#ifndef WARREN_JOURNAL_WRITER_H
#define WARREN_JOURNAL_WRITER_H

#include "journal/state.h"

void *warren__writer_run(void *context);

/* Lets go of an object that was being read, under the store's lock. */
void warren__writer_unpin(struct journal *journal, struct stored_object *object);

#endif
