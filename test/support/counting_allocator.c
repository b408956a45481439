/* Counts are relaxed, so that they order no threads and hide no race from TSan. */
#include <string.h>

#include "support/support.h"

#define ADD(counter, amount) atomic_fetch_add_explicit(&(counter), amount, memory_order_relaxed)
#define LOAD(counter) atomic_load_explicit(&(counter), memory_order_relaxed)

/* Comes before each block. */
struct block_header {
    _Alignas(max_align_t) size_t size;
};

static bool attempt_fails(struct counting_allocator *allocator)
{
    size_t attempt = ADD(allocator->attempts, 1) + 1;
    size_t failing = LOAD(allocator->failing_attempt);
    bool fails =
        failing && (LOAD(allocator->keeps_failing) ? attempt >= failing : attempt == failing);
    ADD(allocator->failures, fails);
    return fails;
}

static void count_resize(struct counting_allocator *allocator, size_t from, size_t to)
{
    size_t live = ADD(allocator->live_bytes, to - from) + to - from;
    size_t peak = LOAD(allocator->peak_bytes);
    while (live > peak &&
           !atomic_compare_exchange_weak_explicit(&allocator->peak_bytes, &peak, live,
                                                  memory_order_relaxed, memory_order_relaxed)) {
    }
}

static void *counted_reallocate(void *context, void *memory, size_t size)
{
    struct counting_allocator *allocator = context;
    struct block_header *header = memory ? (struct block_header *)memory - 1 : NULL;
    size_t old_size = header ? header->size : 0;
    if (attempt_fails(allocator) || size > SIZE_MAX / 2) {
        return NULL;
    }
    header = realloc(header, sizeof *header + size);
    if (!header) {
        return NULL;
    }
    header->size = size;
    if (size > old_size) {
        memset((char *)(header + 1) + old_size, 0xa5, size - old_size);
    }
    ADD(allocator->live_blocks, memory == NULL);
    count_resize(allocator, old_size, size);
    return header + 1;
}

static void *counted_allocate(void *context, size_t size)
{
    return counted_reallocate(context, NULL, size);
}

static void counted_free(void *context, void *memory)
{
    struct counting_allocator *allocator = context;
    if (memory) {
        struct block_header *header = (struct block_header *)memory - 1;
        atomic_fetch_sub_explicit(&allocator->live_blocks, 1, memory_order_relaxed);
        count_resize(allocator, header->size, 0);
        free(header);
    }
}

warren_allocator counting_allocator_hooks(struct counting_allocator *allocator)
{
    return (warren_allocator){counted_allocate, counted_reallocate, counted_free, allocator};
}

void counting_allocator_fail(struct counting_allocator *allocator, size_t nth, bool keep_failing)
{
    allocator->failing_attempt = 0;
    allocator->failures = 0;
    allocator->keeps_failing = keep_failing;
    allocator->failing_attempt = nth ? allocator->attempts + nth : 0;
}
