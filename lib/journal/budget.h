/* How much memory the journal means to use, the sizes that follow, and the count of what it has. */
#ifndef WARREN_JOURNAL_BUDGET_H
#define WARREN_JOURNAL_BUDGET_H

#include "message/memory.h"

enum {
    EXTENT_MAX_ITEMS = 16384,
    LOADERS_MAX = 4
};

struct journal_budget {
    /* Constant. */
    size_t bytes;
    size_t slice_bytes;        /* Payloads that are read at a time. A larger one goes by itself. */
    size_t slice_items;        /* And how many. */
    size_t extent_items;       /* See warren__index_extent_items. */
    size_t loaders;            /* Threads, at most. */
    uint64_t prompt_weight;    /* Changes that are not urgent wait for company until this. */
    uint64_t congested_weight; /* Those who make changes should then wait. */

    warren_host host; /* The plain one, but what it allocates is counted. */
    const warren_host *plain_host;
    struct account account; /* Its `memory` may be NULL, and nothing is charged then. */

    atomic_size_t used;
};

/* `bytes` of 0 means an eighth of the memory's bound. */
void warren__budget_init(struct journal_budget *budget, const warren_host *host,
                         struct memory *memory, size_t bytes);

/* Follows freeing, once no lock is held. */
static inline void warren__budget_notify(const struct journal_budget *budget)
{
    if (budget->account.memory) {
        warren__memory_notify(budget->account.memory);
    }
}

#endif
