#include "journal/budget.h"

enum {
    BUDGET_LEAST_BYTES = 64 * 1024,
    BUDGET_MOST_BYTES = 32 << 20, /* More would buy no speed. */
    BUDGET_STEP_BYTES = 32 * 1024,
    BUDGET_MOST_ITEMS = 2048
};

union budget_header {
    size_t size;
    max_align_t alignment;
};

/*
 * The first step is a fixed cost. The charge stops at half the bound, since nothing can page the
 * index out, and a broker that admitted nothing could not work its backlog off.
 */
static size_t budget_charge_for(const struct journal_budget *budget, size_t used)
{
    return MIN_OF(used - used % BUDGET_STEP_BYTES, budget->account.memory->limit / 2);
}

static void budget_count(struct journal_budget *budget, size_t freed, size_t taken)
{
    size_t used = atomic_fetch_add(&budget->used, taken - freed);
    if (!budget->account.memory) {
        return;
    }
    size_t before = budget_charge_for(budget, used);
    size_t after = budget_charge_for(budget, used + taken - freed);
    if (after > before) {
        warren__account_charge(&budget->account, after - before);
    } else if (after < before) {
        warren__account_discharge(&budget->account, before - after);
    }
}

static void *budget_reallocate(void *context, void *memory, size_t size)
{
    struct journal_budget *budget = context;
    union budget_header *header = memory ? (union budget_header *)memory - 1 : NULL;
    size_t freed = header ? header->size : 0;
    size += sizeof *header;
    header = size > sizeof *header ? warren__reallocate(budget->plain_host, header, size) : NULL;
    if (!header) {
        return NULL;
    }
    header->size = size;
    budget_count(budget, freed, size);
    return header + 1;
}

static void *budget_allocate(void *context, size_t size)
{
    return budget_reallocate(context, NULL, size);
}

static void budget_free(void *context, void *memory)
{
    struct journal_budget *budget = context;
    union budget_header *header = (union budget_header *)memory - 1;
    size_t freed = header->size;
    warren__free(budget->plain_host, header);
    budget_count(budget, freed, 0);
}

void warren__budget_init(struct journal_budget *budget, const warren_host *host,
                         struct memory *memory, size_t bytes)
{
    if (bytes == 0) {
        bytes = memory ? memory->limit / 8 : BUDGET_MOST_BYTES;
    }
    bytes = MIN_OF(MAX_OF(bytes, (size_t)BUDGET_LEAST_BYTES), (size_t)BUDGET_MOST_BYTES);
    *budget =
        (struct journal_budget){.bytes = bytes,
                                .slice_bytes = MIN_OF(bytes / 16, (size_t)256 * 1024),
                                .slice_items = MIN_OF(bytes / 1024, (size_t)BUDGET_MOST_ITEMS),
                                .extent_items = MIN_OF(bytes / 128, (size_t)BUDGET_MOST_ITEMS),
                                .loaders = bytes >= 1 << 20 ? LOADERS_MAX : LOADERS_MAX - 1,
                                .prompt_weight = MIN_OF(bytes / 4, (size_t)1 << 20),
                                .congested_weight = MIN_OF(bytes, (size_t)4 << 20),
                                .host = *host,
                                .plain_host = host,
                                .account = {.memory = memory, .limit = memory ? memory->limit : 0}};
    budget->host.allocator =
        (warren_allocator){budget_allocate, budget_reallocate, budget_free, budget};
}
