/* A thread-safe reference count. Whoever drops the last reference destroys the object. */
#ifndef WARREN_BASE_COUNTED_H
#define WARREN_BASE_COUNTED_H

#include <stdatomic.h>
#include <stddef.h>

struct counted {
    atomic_size_t references;
    void (*destroy)(struct counted *counted);
};

static inline void warren__counted_init(struct counted *counted, void (*destroy)(struct counted *))
{
    atomic_init(&counted->references, 1);
    counted->destroy = destroy;
}

static inline void warren__retain(struct counted *counted)
{
    atomic_fetch_add_explicit(&counted->references, 1, memory_order_relaxed);
}

/* Destroying may take locks, so hold none unless another reference is certain to remain. */
static inline void warren__release(struct counted *counted)
{
    if (atomic_fetch_sub_explicit(&counted->references, 1, memory_order_acq_rel) == 1) {
        counted->destroy(counted);
    }
}

#endif
