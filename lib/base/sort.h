/* Sorting in place. qsort may call malloc, which would go round the host's allocator. */
#ifndef WARREN_BASE_SORT_H
#define WARREN_BASE_SORT_H

#include <stdbool.h>
#include <string.h>

#include "base/compiler.h"

enum {
    SORT_ITEM_MAX = 128
};

typedef bool sort_precedes(const void *a, const void *b);

/* Puts `item` into the heap of `count` items, which has a hole at `hole`. */
static ALWAYS_INLINE void warren__sort_sift(char *items, size_t count, size_t size, size_t hole,
                                            const void *item, sort_precedes *precedes)
{
    for (size_t child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        if (child + 1 < count && precedes(items + child * size, items + (child + 1) * size)) {
            child++;
        }
        if (!precedes(item, items + child * size)) {
            break;
        }
        memcpy(items + hole * size, items + child * size, size);
    }
    memcpy(items + hole * size, item, size);
}

/* A heapsort, so not stable. An item takes at most SORT_ITEM_MAX bytes. */
static ALWAYS_INLINE void warren__sort(void *array, size_t count, size_t size,
                                       sort_precedes *precedes)
{
    char *items = array;
    _Alignas(max_align_t) char item[SORT_ITEM_MAX];
    for (size_t hole = count / 2; hole-- > 0;) {
        memcpy(item, items + hole * size, size);
        warren__sort_sift(items, count, size, hole, item, precedes);
    }
    while (count-- > 1) {
        memcpy(item, items + count * size, size);
        memcpy(items + count * size, items, size);
        warren__sort_sift(items, count, size, 0, item, precedes);
    }
}

#endif
