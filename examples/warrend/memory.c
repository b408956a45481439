/*
 * glibc keeps what is freed in the middle of its heap, so a backlog that has drained would stay
 * resident. The library leaves the heap to its host; this host has it trimmed after a burst.
 */
#include "warrend.h"

#ifdef __GLIBC__

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LARGE_BYTES = 8 * 1024,
    WORTH_TRIMMING_BYTES = 8 * 1024 * 1024,
    LONGEST_WAIT_S = 60
};

enum heap_state {
    HEAP_TRIMMED,
    HEAP_QUIET, /* A thread is waiting to trim it. */
    HEAP_BUSY   /* The same, and something large has been freed since it last looked. */
};

static atomic_int heap_state;
static atomic_size_t freed_bytes; /* In large blocks, since it was last trimmed. */

/* Waits for a quiet second, as pages that are given back during a burst are soon needed again. */
static void *trim_when_quiet(void *context)
{
    for (int waited_s = 0;
         waited_s < LONGEST_WAIT_S && atomic_exchange(&heap_state, HEAP_QUIET) == HEAP_BUSY;
         waited_s++) {
        sleep(1);
    }
    atomic_store(&freed_bytes, 0);
    atomic_store(&heap_state, HEAP_TRIMMED);
    malloc_trim(0);
    return context;
}

static void *heap_allocate(void *context, size_t size)
{
    (void)context;
    return malloc(size);
}

static void *heap_reallocate(void *context, void *memory, size_t size)
{
    (void)context;
    return realloc(memory, size);
}

static void heap_free(void *context, void *memory)
{
    size_t size = malloc_usable_size(memory);
    free(memory);
    if (size >= LARGE_BYTES && atomic_load(&heap_state) != HEAP_BUSY &&
        atomic_fetch_add(&freed_bytes, size) + size >= WORTH_TRIMMING_BYTES &&
        atomic_exchange(&heap_state, HEAP_BUSY) == HEAP_TRIMMED) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, trim_when_quiet, context) == 0) {
            pthread_detach(thread);
        } else {
            atomic_store(&heap_state, HEAP_TRIMMED);
        }
    }
}

warren_allocator trimming_allocator(void)
{
    return (warren_allocator){heap_allocate, heap_reallocate, heap_free, NULL};
}

#else

warren_allocator trimming_allocator(void)
{
    return (warren_allocator){0};
}

#endif
