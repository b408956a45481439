/*
 * Storage that does the worst that the contract allows, and checks that its user keeps the rest.
 * Every call here is thread-safe.
 */
#ifndef WARREN_TEST_SIMULATED_DISK_H
#define WARREN_TEST_SIMULATED_DISK_H

#include <warren/storage.h>

#include "support/support.h"

enum disk_call {
    DISK_CREATE = 1,
    DISK_APPEND = 2,
    DISK_SYNC = 4,
    DISK_REMOVE = 8,
    DISK_READ = 16,
    DISK_LIST = 32,
    DISK_WRITES = DISK_CREATE | DISK_APPEND | DISK_SYNC | DISK_REMOVE,
    DISK_ANY = DISK_WRITES | DISK_READ | DISK_LIST
};

struct disk;

/* A copy of an object's name and size. The name is empty if there is no such object. */
struct disk_entry {
    char name[64];
    size_t size;
};

struct disk *disk_create(uint64_t object_size_hint);

/* Fails the test if the contract was broken. */
void disk_destroy(struct disk *disk);

warren_storage disk_storage(struct disk *disk);

/*
 * What a loss of power now might leave: unsynced writes are lost, torn or reordered, unsynced
 * objects may be missing, and unsynced removals may be undone.
 */
struct disk *disk_after_power_loss(struct disk *disk, struct generator *generator);

/* What killing the process now would leave: everything, and as unsynced as it is. */
struct disk *disk_after_kill(struct disk *disk);

/* Calls `observe` on the writing thread before each call that changes anything. NULL stops it. */
void disk_observe(struct disk *disk, void (*observe)(void *context), void *context);

/* Fails the nth of those `calls` from now, counting from 1, and perhaps all after. 0: none. */
void disk_fail(struct disk *disk, unsigned calls, size_t nth, bool keep_failing);
size_t disk_failures(struct disk *disk);

/* Those `calls` do not return until they are no longer named here; the writer's reads do. */
void disk_stall(struct disk *disk, unsigned calls);
void disk_await_stalled(struct disk *disk);

void disk_set_capacity(struct disk *disk, uint64_t bytes);
uint64_t disk_used(struct disk *disk);
uint64_t disk_bytes_read(struct disk *disk);
size_t disk_count(struct disk *disk, unsigned calls);

/* Waits until the journal has tidied up after its latest write. */
void disk_await_rest(struct disk *disk);

/* The nth oldest object whose name ends with `suffix`. */
struct disk_entry disk_find(struct disk *disk, const char *suffix, size_t nth);

/* The first object that holds `text`, with its offset as the size. */
struct disk_entry disk_search(struct disk *disk, const char *suffix, const char *text);

void disk_corrupt(struct disk *disk, const char *name, size_t offset, size_t size);
void disk_make_unreadable(struct disk *disk, const char *name, size_t offset);
void disk_truncate(struct disk *disk, const char *name, size_t size);

#endif
