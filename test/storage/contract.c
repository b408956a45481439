#include "contract.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_NAME "0123456789-abcdefghijklmnopqrstuvwxyz.0123456789-abcdefghij.log"

enum {
    PATTERN_SIZE = 3 << 20,
    MANY_PARTS = 5000,
    MANY_OBJECTS = 40,
    RACE_APPENDS = 100,
    RACE_APPEND_SIZE = 1000
};

struct trial {
    storage_opener *open;
    void *context;
    warren_storage storage;
    bool is_open;
    uint8_t *pattern; /* Every object holds a beginning of this. */
    uint8_t *buffer;
    const char *broken;

    atomic_size_t appended;
    atomic_bool race_over;
    atomic_bool race_lost;
};

struct listing {
    const char *name;
    size_t objects;
    size_t matches;
    uint64_t size;
};

static bool expect(struct trial *trial, bool holds, const char *promise)
{
    trial->broken = trial->broken || holds ? trial->broken : promise;
    return holds;
}

static void close_storage(struct trial *trial)
{
    if (trial->is_open && trial->storage.close) {
        trial->storage.close(trial->storage.context);
    }
    trial->is_open = false;
}

static bool reopen(struct trial *trial)
{
    close_storage(trial);
    trial->is_open = trial->open(trial->context, &trial->storage) == WARREN_OK;
    return expect(trial, trial->is_open, "storage opens, and opens again once it is closed");
}

static void note_object(void *context, const char *name, uint64_t size)
{
    struct listing *listing = context;
    listing->objects++;
    if (strcmp(name, listing->name) == 0) {
        listing->matches++;
        listing->size = size;
    }
}

static struct listing list(struct trial *trial, const char *name)
{
    struct listing listing = {.name = name};
    expect(trial, trial->storage.list(trial->storage.context, note_object, &listing) == WARREN_OK,
           "list succeeds");
    return listing;
}

static void create(struct trial *trial, const char *name, uint64_t size_hint)
{
    expect(trial, trial->storage.create(trial->storage.context, name, size_hint) == WARREN_OK,
           "create succeeds");
}

static void append(struct trial *trial, const char *name, size_t offset, size_t size)
{
    warren_bytes part = {trial->pattern + offset, size};
    expect(trial, trial->storage.append(trial->storage.context, name, &part, 1) == WARREN_OK,
           "append succeeds");
}

static void sync_object(struct trial *trial, const char *name)
{
    expect(trial, trial->storage.sync(trial->storage.context, name) == WARREN_OK, "sync succeeds");
}

static void remove_object(struct trial *trial, const char *name)
{
    expect(trial, trial->storage.remove(trial->storage.context, name) == WARREN_OK,
           "remove succeeds, for a missing object too");
}

static bool reads(const struct trial *trial, const char *name, size_t offset, size_t size,
                  size_t expected)
{
    size_t got = SIZE_MAX;
    return trial->storage.read(trial->storage.context, name, offset, trial->buffer, size, &got) ==
               WARREN_OK &&
           got == expected && memcmp(trial->buffer, trial->pattern + offset, got) == 0;
}

static void check_reading(struct trial *trial)
{
    create(trial, "a", 0);
    append(trial, "a", 0, 100);
    expect(trial, reads(trial, "a", 0, 100, 100), "what is appended can be read before a sync");
    append(trial, "a", 100, 50);
    sync_object(trial, "a");
    append(trial, "a", 150, 50);
    expect(trial, reads(trial, "a", 99, 100, 100), "a read may span appends and syncs");
    expect(trial, reads(trial, "a", 120, 1, 1), "a read may lie within an append");
    expect(trial, reads(trial, "a", 190, 100, 10), "a read stops at the end");
    expect(trial, reads(trial, "a", 200, 10, 0) && reads(trial, "a", 5000, 10, 0),
           "a read past the end succeeds, and gives nothing");
    remove_object(trial, "a");
}

static void check_large_appends(struct trial *trial)
{
    warren_bytes *parts = calloc(MANY_PARTS, sizeof *parts);
    if (!expect(trial, parts != NULL, "the check has enough memory")) {
        return;
    }
    size_t size = 0;
    for (size_t i = 0; i < MANY_PARTS; i++) {
        parts[i] = (warren_bytes){i % 50 ? trial->pattern + size : NULL, i % 50};
        size += parts[i].size;
    }
    create(trial, "b", 0);
    expect(trial,
           trial->storage.append(trial->storage.context, "b", parts, MANY_PARTS) == WARREN_OK,
           "an append may have thousands of parts, some of them empty");
    append(trial, "b", size, PATTERN_SIZE - size);
    sync_object(trial, "b");
    expect(trial, reads(trial, "b", 0, PATTERN_SIZE, PATTERN_SIZE),
           "parts are stored in order, and may be megabytes long");
    remove_object(trial, "b");
    free(parts);
}

static void check_reopening(struct trial *trial)
{
    create(trial, "empty", 0);
    sync_object(trial, "empty");
    create(trial, "gone", 0);
    sync_object(trial, "gone");
    create(trial, LONGEST_NAME, 1 << 20);
    append(trial, LONGEST_NAME, 0, 5000);
    remove_object(trial, "gone");
    remove_object(trial, "gone");
    sync_object(trial, LONGEST_NAME);
    if (!reopen(trial)) {
        return;
    }
    struct listing empty = list(trial, "empty");
    expect(trial, empty.matches == 1 && empty.size == 0, "an empty object that was synced is kept");
    expect(trial, list(trial, "gone").matches == 0, "a removal lasts once any object is synced");
    expect(trial, list(trial, LONGEST_NAME).size >= 5000, "list gives at least the synced size");
    expect(trial, reads(trial, LONGEST_NAME, 0, 5000, 5000), "what was synced is kept");
    expect(trial, trial->storage.sync(trial->storage.context, LONGEST_NAME) == WARREN_OK,
           "an object from an earlier opening can be synced");
    remove_object(trial, "empty");
    remove_object(trial, LONGEST_NAME);
}

/* Hinted objects come and go among the others, as a log's do. */
static void check_many_objects(struct trial *trial)
{
    char names[MANY_OBJECTS][16];
    for (size_t i = 0; i < MANY_OBJECTS; i++) {
        (void)snprintf(names[i], sizeof names[i], "%zu.log", i);
        create(trial, names[i], i % 2 ? 4096 : 0);
        append(trial, names[i], 0, 3000 - i);
        sync_object(trial, names[i]);
        if (i % 4 == 3) {
            remove_object(trial, names[i - 2]);
        }
    }
    if (trial->storage.rest) {
        trial->storage.rest(trial->storage.context);
    }
    for (size_t i = 0; i < MANY_OBJECTS; i++) {
        bool kept = i % 4 != 1;
        expect(trial, list(trial, names[i]).matches == kept, "list gives each object once");
        expect(trial, !kept || reads(trial, names[i], 0, 3000 - i, 3000 - i),
               "objects do not disturb each other");
        remove_object(trial, names[i]);
    }
}

static void *read_while_appending(void *context)
{
    struct trial *trial = context;
    while (!trial->race_over) {
        size_t offset = trial->appended - RACE_APPEND_SIZE;
        if (!reads(trial, "race", offset, RACE_APPEND_SIZE, RACE_APPEND_SIZE)) {
            trial->race_lost = true;
        }
    }
    return NULL;
}

static void check_reading_beside_writing(struct trial *trial)
{
    create(trial, "race", 1 << 20);
    append(trial, "race", 0, RACE_APPEND_SIZE);
    trial->appended = RACE_APPEND_SIZE;
    pthread_t reader;
    if (!expect(trial, pthread_create(&reader, NULL, read_while_appending, trial) == 0,
                "the check can start a thread")) {
        return;
    }
    for (size_t i = 1; i < RACE_APPENDS; i++) {
        append(trial, "race", trial->appended, RACE_APPEND_SIZE);
        trial->appended += RACE_APPEND_SIZE;
        if (i % 10 == 0) {
            sync_object(trial, "race");
        }
    }
    trial->race_over = true;
    pthread_join(reader, NULL);
    expect(trial, !trial->race_lost, "another thread can read beside appends and syncs");
    remove_object(trial, "race");
}

static void check_emptiness(struct trial *trial)
{
    expect(trial, list(trial, "").objects == 0, "list gives nothing but the objects");
}

const char *storage_contract_check(storage_opener *open, void *context)
{
    static void (*const checks[])(struct trial *) = {
        check_emptiness, check_reading,      check_large_appends,
        check_reopening, check_many_objects, check_reading_beside_writing,
        check_emptiness};
    struct trial trial = {.open = open,
                          .context = context,
                          .pattern = malloc(PATTERN_SIZE),
                          .buffer = malloc(PATTERN_SIZE)};
    if (expect(&trial, trial.pattern && trial.buffer, "the check has enough memory")) {
        for (uint32_t i = 0; i < PATTERN_SIZE; i++) {
            trial.pattern[i] = (uint8_t)(i * UINT32_C(2654435761) >> 24);
        }
        reopen(&trial);
    }
    for (size_t i = 0; !trial.broken && i < sizeof checks / sizeof checks[0]; i++) {
        checks[i](&trial);
    }
    close_storage(&trial);
    free(trial.pattern);
    free(trial.buffer);
    return trial.broken;
}
