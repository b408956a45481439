/* Opening and closing. state.h says how the parts fit together. */
#include "journal/changes.h"
#include "journal/loaders.h"
#include "journal/log.h"
#include "journal/waiting.h"
#include "journal/writer.h"

enum {
    JOURNAL_OBJECT_BYTES = 8 << 20,
    JOURNAL_LEAST_OBJECT_BYTES = 4096,
    JOURNAL_MOST_OBJECT_BYTES = 1 << 30
};

static void journal_close_storage(const warren_storage *storage)
{
    if (storage->close) {
        storage->close(storage->context);
    }
}

static void journal_free(struct journal *journal)
{
    warren__changes_free(journal, &journal->pending);
    warren__changes_free(journal, &journal->intake.incoming);
    warren__buffer_free(journal->host, &journal->log.records);
    warren__buffer_free(journal->host, &journal->log.lasting);
    warren__buffer_free(journal->host, &journal->log.parts);
    warren__index_free(&journal->index);
    journal_close_storage(&journal->store.storage);
    warren__objects_free(&journal->store);
    pthread_cond_destroy(&journal->writer_wakes);
    pthread_cond_destroy(&journal->loading.wakes);
    pthread_cond_destroy(&journal->outcome_known);
    warren__lock_destroy(&journal->intake.lock);
    warren__mutex_destroy(&journal->signal_lock);
    warren__mutex_destroy(&journal->waiter_lock);
    warren__free(journal->budget.plain_host, journal);
}

static void journal_mark_clean(struct journal *journal)
{
    struct stored_object *mark;
    if (warren__object_create(&journal->store, STORED_CLEAN, 0, &mark) == WARREN_OK) {
        (void)warren__object_sync(&journal->store, mark);
    }
}

static void journal_close(struct journal *journal, bool clean)
{
    warren__loaders_stop(journal);
    warren__mutex_lock(&journal->signal_lock);
    journal->writer_stops = true;
    warren__mutex_unlock(&journal->signal_lock);
    pthread_cond_signal(&journal->writer_wakes);
    pthread_join(journal->writer, NULL);

    warren__loads_cancel(journal); /* The writer's last releases may have started some. */
    warren__waiters_announce(journal, 0, UINT64_MAX);
    if (clean && !journal->broken) {
        journal_mark_clean(journal);
    }
    journal_free(journal);
}

static void journal_init(struct journal *journal, const struct journal_options *options,
                         uint64_t salt)
{
    uint64_t hint = options->storage.object_size_hint;
    journal->close = journal_close;
    journal->load = warren__loaders_add;
    warren__budget_init(&journal->budget, options->host, options->memory, options->budget_bytes);
    journal->host = &journal->budget.host;
    journal->payload = options->payload;
    journal->retain = options->retain;
    journal->release = options->release;
    journal->object_bytes =
        hint ? MIN_OF(MAX_OF(hint, JOURNAL_LEAST_OBJECT_BYTES), JOURNAL_MOST_OBJECT_BYTES)
             : JOURNAL_OBJECT_BYTES;
    warren__mutex_init(&journal->signal_lock, journal->host, LOCK_LEAF);
    warren__mutex_init(&journal->waiter_lock, journal->host, LOCK_JOURNAL_WAITERS);
    warren__lock_init(&journal->intake.lock, journal->host, LOCK_JOURNAL);
    journal->writer_wakes = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    journal->loading.wakes = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    journal->outcome_known = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    warren__list_init(&journal->loading.line);
    warren__list_init(&journal->waiters);
    warren__objects_init(&journal->store, &journal->budget, &options->storage, salt);
    journal->index.store = &journal->store;

    journal->index.counters = (struct journal_counters){.next_sequence = 1, .next_queue = 1};
}

static bool journal_start(struct journal *journal)
{
    if (!warren__condition_init(&journal->writer_wakes) ||
        !warren__condition_init(&journal->loading.wakes) || !warren__loader_start(journal)) {
        return false;
    }
    if (!warren__thread_start(journal->budget.plain_host, "warren-writer", &journal->writer,
                              warren__writer_run, journal)) {
        warren__loaders_stop(journal);
        return false;
    }
    return true;
}

static warren_status journal_restore(struct journal *journal, const struct journal_options *options)
{
    warren_status status = warren__changes_shrink(journal) && warren__log_shrink(journal)
                               ? warren__journal_recover(journal, options->error)
                               : WARREN_ERR_NO_MEMORY;
    if (status == WARREN_OK) {
        journal->recovered = journal->index.counters;
        status = warren__journal_hand_over(journal, options);
    }
    if (status == WARREN_ERR_NO_MEMORY) {
        return FAIL_NO_MEMORY(options->error);
    }
    if (status != WARREN_OK && status != WARREN_ERR_CORRUPT && status != WARREN_ERR_UNSUPPORTED) {
        return FAIL(options->error, WARREN_ERR_STORAGE, "the storage cannot be recovered: %s",
                    status == WARREN_ERR_FULL ? "it is full" : "a read or a sync failed");
    }
    return status;
}

warren_status warren__journal_open(const struct journal_options *options,
                                   struct journal **out_journal)
{
    const warren_storage *storage = &options->storage;
    struct journal *journal = NULL;
    uint64_t salt;
    warren_status status = WARREN_OK;
    *out_journal = NULL;
    if (!storage->list || !storage->create || !storage->append || !storage->sync ||
        !storage->read || !storage->remove) {
        status = FAIL(options->error, WARREN_ERR_INVALID, "the storage lacks a required hook");
    } else if (!warren__random(&salt, sizeof salt)) {
        status = FAIL(options->error, WARREN_ERR_SYSTEM, "the system gives no random bytes");
    } else if (!(journal = warren__allocate_zeroed(options->host, sizeof *journal))) {
        status = FAIL_NO_MEMORY(options->error);
    }
    if (status != WARREN_OK) {
        journal_close_storage(storage);
        return status;
    }
    journal_init(journal, options, salt);
    status = journal_restore(journal, options);
    if (status == WARREN_OK && !journal_start(journal)) {
        status = FAIL(options->error, WARREN_ERR_SYSTEM, "cannot start the storage threads");
    }
    if (status != WARREN_OK) {
        journal_free(journal);
        return status;
    }
    *out_journal = journal;
    return WARREN_OK;
}

uint64_t warren__journal_next_sequence(const struct journal *journal)
{
    return journal->recovered.next_sequence;
}

uint64_t warren__journal_next_queue(const struct journal *journal)
{
    return journal->recovered.next_queue;
}
