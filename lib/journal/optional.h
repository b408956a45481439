/*
 * The journal, as the rest of the core calls it: only where one is open. These references are
 * weak, so a static link takes the journal only if something else leads to warren__journal_open.
 * That in turn must lead to each of these, which `make check` tests.
 */
#ifndef WARREN_JOURNAL_OPTIONAL_H
#define WARREN_JOURNAL_OPTIONAL_H

#include "journal/journal.h"

#if defined(__GNUC__) && defined(__ELF__) && !defined(WARREN_ONE_FILE)
#define ONLY_IF_OPEN(name) extern __typeof__(name)(name) __attribute__((weak, visibility("hidden")))

ONLY_IF_OPEN(warren__journal_amend);
ONLY_IF_OPEN(warren__journal_begin);
ONLY_IF_OPEN(warren__journal_close);
ONLY_IF_OPEN(warren__journal_commit);
ONLY_IF_OPEN(warren__journal_congestion);
ONLY_IF_OPEN(warren__journal_define);
ONLY_IF_OPEN(warren__journal_drop_queue);
ONLY_IF_OPEN(warren__journal_health);
ONLY_IF_OPEN(warren__journal_load);
ONLY_IF_OPEN(warren__journal_outcome);
ONLY_IF_OPEN(warren__journal_put);
ONLY_IF_OPEN(warren__journal_remove);
ONLY_IF_OPEN(warren__journal_remove_run);
ONLY_IF_OPEN(warren__journal_reserve);
ONLY_IF_OPEN(warren__journal_stored_bytes);
ONLY_IF_OPEN(warren__journal_undefine);
ONLY_IF_OPEN(warren__journal_unwatch);
ONLY_IF_OPEN(warren__journal_wait);
ONLY_IF_OPEN(warren__journal_watch);
#endif

#endif
