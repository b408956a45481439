/*
 * Where a broker keeps what must outlive the process or does not fit in memory.
 *
 * Storage is a flat set of named, append-only objects. Formats, checksums, recovery and
 * reclaiming are all above these hooks, so a backend knows nothing of messages.
 */
#ifndef WARREN_STORAGE_H
#define WARREN_STORAGE_H

#include <warren/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * What turns a broker's state into objects and back. There is one. Each backend names it, so that
 * a program without storage does not link it.
 */
typedef struct warren_storage_engine warren_storage_engine;
WARREN_API const warren_storage_engine *warren_journal_engine(void);

/**
 * The broker copies this table, and calls it with no lock held. Hooks may block, but must not
 * call the broker. One thread at a time creates, appends, syncs and removes; reads may come from
 * other threads beside those, for bytes whose append has returned. Only a few objects at a time
 * are being appended to.
 *
 * Names are up to 63 characters from a-z, 0-9, '-' and '.'. A hook fails with WARREN_ERR_FULL
 * when there is no room, and otherwise with WARREN_ERR_STORAGE or WARREN_ERR_NO_MEMORY. After a
 * failed append or sync, the object is only ever read or removed.
 */
typedef struct warren_storage {
    const warren_storage_engine *engine; /* Required: warren_journal_engine(). */

    /* Calls `found` for each object, with a size that is at least what was synced. */
    warren_status (*list)(void *context, void (*found)(void *, const char *name, uint64_t size),
                          void *found_context);

    /* Makes an empty object with an unused name, which is durable once it has been synced.
     * `size_hint` is 0, or how large it will probably grow by many appends and syncs. Such an
     * object may be preallocated or recycled, and so show any bytes beyond those appended. */
    warren_status (*create)(void *context, const char *name, uint64_t size_hint);

    /* Adds the parts, in order, to an object that was created since the storage was opened. */
    warren_status (*append)(void *context, const char *name, const warren_bytes *parts,
                            size_t count);

    /* WARREN_OK means that the object and all appended to it survive a loss of power. Recovery
     * also syncs objects that a killed process may have left unsynced. */
    warren_status (*sync)(void *context, const char *name);

    /* Reads `size` bytes; `out_size` is less only at the object's end. A failure is tried again
     * for ever, so give zeros for bytes that are surely lost: they then count as damage. */
    warren_status (*read)(void *context, const char *name, uint64_t offset, void *buffer,
                          size_t size, size_t *out_size);

    /* Removes an object and frees its space. A missing one is no error. It may come back after a
     * crash, until a later sync of any object has succeeded. */
    warren_status (*remove)(void *context, const char *name);

    /* Optional. Nothing is being written for now: give back any space that was kept for reuse. */
    void (*rest)(void *context);

    /* Optional. Called once, last; `context` may be freed here. */
    void (*close)(void *context);

    void *context;

    /* What is synced survives the loss of this machine. */
    bool replicated;

    /* A good size for an object. 0 suits a local disk. */
    uint64_t object_size_hint;
} warren_storage;

typedef struct warren_file_storage_options {
    const char *directory; /* Created if it is missing. */
    warren_host host;
    warren_error *error;
} warren_file_storage_options;

/**
 * Opens storage as files in a directory, private to their owner.
 *
 * Ownership: pass the result to warren_broker_open, or else call its `close` hook yourself.
 * Errors:
 *   WARREN_ERR_LOCKED   Another broker has the directory open.
 *   WARREN_ERR_STORAGE  The directory cannot be created or used.
 */
WARREN_API warren_status warren_file_storage_open(const warren_file_storage_options *options,
                                                  warren_storage *out_storage);

/** Objects in memory. They outlive a broker, so a test can restart one without a disk. */
typedef struct warren_memory_store warren_memory_store;

typedef struct warren_memory_store_options {
    uint64_t capacity_bytes; /* It is full at this size. 0: no limit. */
    warren_host host;
} warren_memory_store_options;

/**
 * Makes an empty store. `options` may be NULL.
 * Errors: WARREN_ERR_NO_MEMORY, or WARREN_ERR_INVALID for a capacity of WARREN_ZERO.
 */
WARREN_API warren_status warren_memory_store_create(const warren_memory_store_options *options,
                                                    warren_memory_store **out_store);

/** Frees a store, whose storage must have been closed. NULL is ignored. */
WARREN_API void warren_memory_store_destroy(warren_memory_store *store);

/**
 * Opens storage on a store. Closing it leaves the contents in the store.
 *
 * Errors:
 *   WARREN_ERR_LOCKED  It is open already.
 */
WARREN_API warren_status warren_memory_storage_open(warren_memory_store *store,
                                                    warren_storage *out_storage);

#ifdef __cplusplus
}
#endif

#endif
