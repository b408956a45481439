#include "simulated_disk.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

enum {
    SECTOR_SIZE = 512,
    CALL_KINDS = 6
};

struct simulated_object {
    struct simulated_object *next;
    char name[64];
    uint8_t *data;
    size_t size;
    size_t capacity;
    size_t synced_size;
    size_t unreadable_end; /* Reading the byte before this fails. */
    bool hinted;
    bool durable;
    bool removed; /* But not durably. */
    bool writable;
    bool failed;
};

struct disk {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct simulated_object *objects;
    struct generator generator;
    uint64_t object_size_hint;
    uint64_t capacity;
    const char *breach;

    void (*observe)(void *context);
    void *observer;
    unsigned failing_calls;
    size_t calls_to_failure;
    bool keeps_failing;
    unsigned stalling_calls;

    size_t failures;
    size_t stalled;
    size_t counts[CALL_KINDS];
    uint64_t bytes_read;
    pthread_t writer; /* The last thread that wrote. */
    bool writing;
    bool resting;
};

static void *need(void *memory)
{
    if (!memory) {
        abort();
    }
    return memory;
}

static struct simulated_object *find(const struct disk *disk, const char *name)
{
    struct simulated_object *object = disk->objects;
    while (object && (object->removed || strcmp(object->name, name) != 0)) {
        object = object->next;
    }
    return object;
}

static struct simulated_object *add(struct disk *disk, const char *name)
{
    struct simulated_object **end = &disk->objects;
    while (*end) {
        end = &(*end)->next;
    }
    *end = need(calloc(1, sizeof **end));
    (void)snprintf((*end)->name, sizeof(*end)->name, "%s", name);
    return *end;
}

static uint8_t *extend(struct simulated_object *object, size_t size)
{
    if (object->size + size >= object->capacity) {
        object->capacity = object->size + MAX_OF(size, object->size) + 1;
        object->data = need(realloc(object->data, object->capacity));
    }
    object->size += size;
    return object->data + object->size - size;
}

static void write_bytes(struct simulated_object *object, const void *data, size_t size)
{
    if (size > 0) {
        memcpy(extend(object, size), data, size);
    }
}

static void free_objects(struct disk *disk, bool only_removed)
{
    for (struct simulated_object **link = &disk->objects; *link;) {
        struct simulated_object *object = *link;
        if (only_removed && !object->removed) {
            link = &object->next;
        } else {
            *link = object->next;
            free(object->data);
            free(object);
        }
    }
}

static uint64_t used_locked(const struct disk *disk)
{
    uint64_t used = 0;
    for (const struct simulated_object *object = disk->objects; object; object = object->next) {
        used += object->removed ? 0 : object->size;
    }
    return used;
}

/* Loses some of the sectors that were not synced, in any order. */
static void spoil_unsynced(struct simulated_object *object, struct generator *generator)
{
    size_t odds = 1 + generator_below(generator, 6);
    for (size_t at = object->synced_size; at < object->size;) {
        size_t size = MIN_OF(SECTOR_SIZE - at % SECTOR_SIZE, object->size - at);
        if (generator_below(generator, odds) == 0) {
            memset(object->data + at, 0, size);
            generator_fill(generator, object->data + at, odds % 2 ? size : 0);
        }
        at += size;
    }
}

/* ---- The hooks ----------------------------------------------------------------------------- */

/* Takes the lock, and says whether the call is to fail. */
static bool enter(struct disk *disk, enum disk_call call)
{
    pthread_mutex_lock(&disk->lock);
    if (call & DISK_WRITES) {
        disk->breach = disk->writing ? "two threads wrote at once" : disk->breach;
        disk->writing = true;
        disk->writer = pthread_self();
        disk->resting = false;
    }
    if (disk->observe && (call & DISK_WRITES)) {
        disk->observe(disk->observer);
    }
    bool is_upkeep = call == DISK_READ && pthread_equal(disk->writer, pthread_self());
    while ((disk->stalling_calls & call) && !is_upkeep) {
        disk->stalled++;
        pthread_cond_broadcast(&disk->changed);
        pthread_cond_wait(&disk->changed, &disk->lock);
        disk->stalled--;
    }
    disk->counts[__builtin_ctz(call)]++;
    bool fails = (disk->failing_calls & call) && disk->calls_to_failure == 1;
    if ((disk->failing_calls & call) && disk->calls_to_failure > disk->keeps_failing) {
        disk->calls_to_failure--;
    }
    disk->failures += fails;
    return fails;
}

static warren_status leave(struct disk *disk, enum disk_call call, warren_status status)
{
    disk->writing &= !(call & DISK_WRITES);
    pthread_mutex_unlock(&disk->lock);
    return status;
}

static warren_status breach(struct disk *disk, enum disk_call call, const char *what)
{
    disk->breach = what;
    return leave(disk, call, WARREN_ERR_STORAGE);
}

static warren_status on_list(void *context, void (*found)(void *, const char *, uint64_t),
                             void *found_context)
{
    struct disk *disk = context;
    bool fails = enter(disk, DISK_LIST);
    for (struct simulated_object *object = disk->objects; object && !fails; object = object->next) {
        if (!object->removed) {
            found(found_context, object->name, object->size);
        }
    }
    return leave(disk, DISK_LIST, fails ? WARREN_ERR_STORAGE : WARREN_OK);
}

/* A call that fails may still have done some or all of its work. */
static warren_status on_create(void *context, const char *name, uint64_t size_hint)
{
    struct disk *disk = context;
    bool fails = enter(disk, DISK_CREATE);
    if (find(disk, name) || strlen(name) > 63) {
        return breach(disk, DISK_CREATE, "a name was in use, or too long");
    }
    if (!fails || generator_below(&disk->generator, 2)) {
        struct simulated_object *object = add(disk, name);
        object->hinted = size_hint > 0;
        object->writable = true;
        object->failed = fails;
    }
    return leave(disk, DISK_CREATE, fails ? WARREN_ERR_STORAGE : WARREN_OK);
}

static warren_status on_append(void *context, const char *name, const warren_bytes *parts,
                               size_t count)
{
    struct disk *disk = context;
    warren_status status = enter(disk, DISK_APPEND) ? WARREN_ERR_STORAGE : WARREN_OK;
    struct simulated_object *object = find(disk, name);
    if (!object || !object->writable || object->failed) {
        return breach(disk, DISK_APPEND, "an append to an object that is missing, old or failed");
    }
    size_t before = object->size;
    for (size_t i = 0; i < count; i++) {
        write_bytes(object, parts[i].data, parts[i].size);
    }
    if (used_locked(disk) > disk->capacity) {
        status = WARREN_ERR_FULL;
        object->size = before;
    } else if (status != WARREN_OK) {
        object->size = before + generator_below(&disk->generator, object->size - before + 1);
    }
    object->failed = status != WARREN_OK;
    return leave(disk, DISK_APPEND, status);
}

static warren_status on_sync(void *context, const char *name)
{
    struct disk *disk = context;
    bool fails = enter(disk, DISK_SYNC);
    struct simulated_object *object = find(disk, name);
    if (!object || (object->failed && object->writable)) {
        return breach(disk, DISK_SYNC, "a sync of an object that is missing or failed");
    }
    if (fails) {
        object->failed = true;
        if (object->writable && generator_below(&disk->generator, 2)) {
            spoil_unsynced(object, &disk->generator);
        }
        return leave(disk, DISK_SYNC, WARREN_ERR_STORAGE);
    }
    object->synced_size = object->size;
    object->durable = true;
    free_objects(disk, true);
    return leave(disk, DISK_SYNC, WARREN_OK);
}

static warren_status on_read(void *context, const char *name, uint64_t offset, void *buffer,
                             size_t size, size_t *out_size)
{
    struct disk *disk = context;
    bool fails = enter(disk, DISK_READ);
    const struct simulated_object *object = find(disk, name);
    *out_size = 0;
    if (!object) {
        return breach(disk, DISK_READ, "a read of an object that is missing");
    }
    fails |= offset < object->unreadable_end && object->unreadable_end <= offset + size;
    if (!fails && offset < object->size) {
        *out_size = MIN_OF(size, object->size - (size_t)offset);
        memcpy(buffer, object->data + offset, *out_size);
    }
    disk->bytes_read += *out_size;
    return leave(disk, DISK_READ, fails ? WARREN_ERR_STORAGE : WARREN_OK);
}

static warren_status on_remove(void *context, const char *name)
{
    struct disk *disk = context;
    bool fails = enter(disk, DISK_REMOVE);
    struct simulated_object *object = find(disk, name);
    if (object && !fails) {
        object->removed = true;
    }
    return leave(disk, DISK_REMOVE, fails ? WARREN_ERR_STORAGE : WARREN_OK);
}

static void on_rest(void *context)
{
    struct disk *disk = context;
    pthread_mutex_lock(&disk->lock);
    disk->resting = true;
    pthread_cond_broadcast(&disk->changed);
    pthread_mutex_unlock(&disk->lock);
}

static void on_close(void *context)
{
    struct disk *disk = context;
    pthread_mutex_lock(&disk->lock);
    for (struct simulated_object *object = disk->objects; object; object = object->next) {
        object->writable = false;
    }
    disk->resting = false;
    pthread_mutex_unlock(&disk->lock);
}

warren_storage disk_storage(struct disk *disk)
{
    return (warren_storage){.engine = warren_journal_engine(),
                            .list = on_list,
                            .create = on_create,
                            .append = on_append,
                            .sync = on_sync,
                            .read = on_read,
                            .remove = on_remove,
                            .rest = on_rest,
                            .close = on_close,
                            .context = disk,
                            .object_size_hint = disk->object_size_hint};
}

/* ---- Making and crashing ------------------------------------------------------------------- */

struct disk *disk_create(uint64_t object_size_hint)
{
    struct disk *disk = need(malloc(sizeof *disk));
    *disk = (struct disk){.changed = PTHREAD_COND_INITIALIZER,
                          .writer = pthread_self(),
                          .generator = generator_seeded(object_size_hint),
                          .object_size_hint = object_size_hint,
                          .capacity = UINT64_MAX};
    /* An observer makes images while the lock is held. */
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&disk->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return disk;
}

void disk_destroy(struct disk *disk)
{
    const char *what = disk->breach;
    free_objects(disk, false);
    pthread_mutex_destroy(&disk->lock);
    pthread_cond_destroy(&disk->changed);
    free(disk);
    if (what) {
        fail_msg("the storage contract was broken: %s", what);
    }
}

static struct simulated_object *copy_object(struct disk *image, const struct simulated_object *from)
{
    struct simulated_object *copy = add(image, from->name);
    write_bytes(copy, from->data, from->size);
    copy->synced_size = from->synced_size;
    copy->hinted = from->hinted;
    copy->durable = from->durable;
    return copy;
}

struct disk *disk_after_kill(struct disk *disk)
{
    struct disk *image = disk_create(disk->object_size_hint);
    pthread_mutex_lock(&disk->lock);
    for (const struct simulated_object *object = disk->objects; object; object = object->next) {
        copy_object(image, object)->removed = object->removed;
    }
    pthread_mutex_unlock(&disk->lock);
    return image;
}

static void lose_power(struct simulated_object *object, struct generator *generator)
{
    size_t unsynced = object->size - object->synced_size;
    if (generator_below(generator, 2)) {
        object->size = object->synced_size + generator_below(generator, unsynced + 1);
    }
    if (generator_below(generator, 2)) {
        spoil_unsynced(object, generator);
    }
    /* As a recycled file does, it may show records that were valid somewhere else. */
    if (object->hinted && generator_below(generator, 2)) {
        size_t size = generator_below(generator, MIN_OF(object->size, 2048) + 1);
        uint8_t *stale = extend(object, size);
        memcpy(stale, object->data, size);
    }
    object->synced_size = object->size;
    object->durable = true;
}

struct disk *disk_after_power_loss(struct disk *disk, struct generator *generator)
{
    struct disk *image = disk_create(disk->object_size_hint);
    pthread_mutex_lock(&disk->lock);
    for (const struct simulated_object *object = disk->objects; object; object = object->next) {
        if ((object->durable && !object->removed) || generator_below(generator, 3) > 0) {
            lose_power(copy_object(image, object), generator);
        }
    }
    pthread_mutex_unlock(&disk->lock);
    return image;
}

/* ---- Controls ------------------------------------------------------------------------------ */

void disk_observe(struct disk *disk, void (*observe)(void *context), void *context)
{
    pthread_mutex_lock(&disk->lock);
    disk->observe = observe;
    disk->observer = context;
    pthread_mutex_unlock(&disk->lock);
}

void disk_fail(struct disk *disk, unsigned calls, size_t nth, bool keep_failing)
{
    pthread_mutex_lock(&disk->lock);
    disk->failing_calls = calls;
    disk->calls_to_failure = nth;
    disk->keeps_failing = keep_failing;
    pthread_mutex_unlock(&disk->lock);
}

void disk_stall(struct disk *disk, unsigned calls)
{
    pthread_mutex_lock(&disk->lock);
    disk->stalling_calls = calls;
    pthread_cond_broadcast(&disk->changed);
    pthread_mutex_unlock(&disk->lock);
}

void disk_await_stalled(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    while (disk->stalled == 0) {
        pthread_cond_wait(&disk->changed, &disk->lock);
    }
    pthread_mutex_unlock(&disk->lock);
}

void disk_await_rest(struct disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    while (!disk->resting) {
        pthread_cond_wait(&disk->changed, &disk->lock);
    }
    pthread_mutex_unlock(&disk->lock);
}

void disk_set_capacity(struct disk *disk, uint64_t bytes)
{
    pthread_mutex_lock(&disk->lock);
    disk->capacity = bytes;
    pthread_mutex_unlock(&disk->lock);
}

struct disk_totals {
    size_t failures;
    size_t calls;
    uint64_t used;
    uint64_t bytes_read;
};

static struct disk_totals totals(struct disk *disk, unsigned calls)
{
    pthread_mutex_lock(&disk->lock);
    struct disk_totals now = {disk->failures, 0, used_locked(disk), disk->bytes_read};
    for (unsigned kind = 0; kind < CALL_KINDS; kind++) {
        now.calls += calls >> kind & 1 ? disk->counts[kind] : 0;
    }
    pthread_mutex_unlock(&disk->lock);
    return now;
}

size_t disk_failures(struct disk *disk)
{
    return totals(disk, 0).failures;
}

uint64_t disk_used(struct disk *disk)
{
    return totals(disk, 0).used;
}

uint64_t disk_bytes_read(struct disk *disk)
{
    return totals(disk, 0).bytes_read;
}

size_t disk_count(struct disk *disk, unsigned calls)
{
    return totals(disk, calls).calls;
}

static struct disk_entry look_up(struct disk *disk, const char *suffix, size_t nth,
                                 const char *text)
{
    struct disk_entry entry = {0};
    pthread_mutex_lock(&disk->lock);
    for (const struct simulated_object *object = disk->objects; object; object = object->next) {
        const char *ending = object->name + strlen(object->name) - strlen(suffix);
        const uint8_t *found =
            text && object->size ? memmem(object->data, object->size, text, strlen(text)) : NULL;
        if (!object->removed && strcmp(ending, suffix) == 0 && (!text || found) && nth-- == 0) {
            memcpy(entry.name, object->name, sizeof entry.name);
            entry.size = found ? (size_t)(found - object->data) : object->size;
            break;
        }
    }
    pthread_mutex_unlock(&disk->lock);
    return entry;
}

struct disk_entry disk_find(struct disk *disk, const char *suffix, size_t nth)
{
    return look_up(disk, suffix, nth, NULL);
}

struct disk_entry disk_search(struct disk *disk, const char *suffix, const char *text)
{
    return look_up(disk, suffix, 0, text);
}

void disk_corrupt(struct disk *disk, const char *name, size_t offset, size_t size)
{
    pthread_mutex_lock(&disk->lock);
    struct simulated_object *object = need(find(disk, name));
    for (size_t at = offset; at < MIN_OF(offset + size, object->size); at++) {
        object->data[at] ^= 0x5a;
    }
    pthread_mutex_unlock(&disk->lock);
}

void disk_truncate(struct disk *disk, const char *name, size_t size)
{
    pthread_mutex_lock(&disk->lock);
    struct simulated_object *object = need(find(disk, name));
    object->size = MIN_OF(object->size, size);
    object->synced_size = MIN_OF(object->synced_size, size);
    pthread_mutex_unlock(&disk->lock);
}

void disk_make_unreadable(struct disk *disk, const char *name, size_t offset)
{
    pthread_mutex_lock(&disk->lock);
    struct simulated_object *object = need(find(disk, name));
    object->unreadable_end = offset + 1;
    pthread_mutex_unlock(&disk->lock);
}
