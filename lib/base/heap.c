#include "base/heap.h"

#include <stddef.h>

/* Joins two detached trees, of which either may be NULL. */
static struct heap_cell *heap_meld(struct heap_cell *a, struct heap_cell *b)
{
    if (!a || !b) {
        return a ? a : b;
    }
    bool b_is_less = b->key != a->key ? b->key < a->key : b->tiebreak < a->tiebreak;
    struct heap_cell *parent = b_is_less ? b : a;
    struct heap_cell *child = b_is_less ? a : b;
    child->previous = parent;
    child->next = parent->child;
    if (child->next) {
        child->next->previous = child;
    }
    parent->child = child;
    return parent;
}

static struct heap_cell *heap_detach_first(struct heap_cell **siblings)
{
    struct heap_cell *first = *siblings;
    if (first) {
        *siblings = first->next;
        first->next = first->previous = NULL;
    }
    return first;
}

/* Melds neighbours, then the pairs from last to first, which is what bounds the cost. */
static struct heap_cell *heap_meld_siblings(struct heap_cell *siblings)
{
    struct heap_cell *pairs = NULL;
    while (siblings) {
        struct heap_cell *first = heap_detach_first(&siblings);
        struct heap_cell *pair = heap_meld(first, heap_detach_first(&siblings));
        pair->next = pairs;
        pairs = pair;
    }
    struct heap_cell *root = NULL;
    while (pairs) {
        root = heap_meld(root, heap_detach_first(&pairs));
    }
    return root;
}

void warren__heap_insert(struct heap *heap, struct heap_cell *cell)
{
    cell->child = cell->next = cell->previous = NULL;
    heap->least = heap_meld(heap->least, cell);
}

void warren__heap_remove(struct heap *heap, struct heap_cell *cell)
{
    if (heap->least == cell) {
        heap->least = NULL;
    } else if (!cell->previous) {
        return;
    } else {
        *(cell->previous->child == cell ? &cell->previous->child : &cell->previous->next) =
            cell->next;
        if (cell->next) {
            cell->next->previous = cell->previous;
        }
    }
    heap->least = heap_meld(heap->least, heap_meld_siblings(cell->child));
    cell->child = cell->next = cell->previous = NULL;
}
