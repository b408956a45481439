/*
 * An intrusive pairing heap, ordered by `key` and then `tiebreak`, least first. It never
 * allocates. Inserting takes constant time, and removing amortised logarithmic time.
 */
#ifndef WARREN_BASE_HEAP_H
#define WARREN_BASE_HEAP_H

#include <stdbool.h>
#include <stdint.h>

/* All zero: in no heap. Change the key only then. */
struct heap_cell {
    uint64_t key;
    uint64_t tiebreak;
    struct heap_cell *child;
    struct heap_cell *next;
    struct heap_cell *previous; /* The parent, for a first child. */
};

struct heap {
    struct heap_cell *least;
};

void warren__heap_insert(struct heap *heap, struct heap_cell *cell);

/* Does nothing if the cell is in no heap. */
void warren__heap_remove(struct heap *heap, struct heap_cell *cell);

#endif
