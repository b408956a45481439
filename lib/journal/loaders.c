/*
 * Owners take turns, and within an owner so do its loads.
 *
 * A thread starts another when it was the last that was free, and one owner never occupies them
 * all, so a slow read holds up nobody else.
 */
#include "journal/loaders.h"
#include "journal/load.h"

enum {
    LOADER_KEEP_BUFFERS_MS = 100
};

static const void *loader_owner_of(const struct journal_load *load)
{
    return load->carver ? (const void *)load->carver->account : load;
}

static struct journal_load *loader_load_at(struct list *link)
{
    return CONTAINER_OF(link, struct journal_load, link);
}

/* Only an owner's first load is in the line, and its others wait behind that one. */
static void loader_enqueue_locked(struct journal_loading *loading, struct journal_load *load)
{
    warren__list_init(&load->behind);
    for (struct list *link = loading->line.next; load->carver && link != &loading->line;
         link = link->next) {
        if (loader_owner_of(loader_load_at(link)) == loader_owner_of(load)) {
            warren__list_append(&loader_load_at(link)->behind, &load->link);
            return;
        }
    }
    warren__list_append(&loading->line, &load->link);
}

static void loader_dequeue_locked(struct journal_loading *loading, struct journal_load *load)
{
    warren__list_remove(&load->link);
    if (!warren__list_is_empty(&load->behind)) {
        struct journal_load *next = loader_load_at(load->behind.next);
        warren__list_remove(&next->link);
        warren__list_insert_after(&load->behind, &next->behind);
        warren__list_remove(&load->behind);
        warren__list_append(&loading->line, &next->link);
    }
}

void warren__loaders_add(struct journal *journal, struct journal_load *load)
{
    load->next = load->run.first;
    warren__mutex_lock(&journal->signal_lock);
    loader_enqueue_locked(&journal->loading, load);
    warren__mutex_unlock(&journal->signal_lock);
    pthread_cond_signal(&journal->loading.wakes);
}

static size_t loader_count_busy_locked(const struct journal_loading *loading, const void *owner)
{
    size_t busy = 0;
    for (size_t i = 0; i < loading->started; i++) {
        busy += loading->loaders[i].owner && (!owner || loading->loaders[i].owner == owner);
    }
    return busy;
}

static struct journal_load *loader_choose_locked(struct journal *journal)
{
    struct journal_loading *loading = &journal->loading;
    LIST_EACH (link, &loading->line) {
        struct journal_load *load = loader_load_at(link);
        if (loader_count_busy_locked(loading, loader_owner_of(load)) <
            journal->budget.loaders - 1) {
            loader_dequeue_locked(loading, load);
            return load;
        }
    }
    return NULL;
}

/* NULL at the deadline, or once it is time to stop and nothing is left for this thread. */
static struct journal_load *loader_await(struct journal_loader *loader, uint64_t deadline_ns)
{
    struct journal *journal = loader->journal;
    struct journal_loading *loading = &journal->loading;
    struct journal_load *load;
    warren__mutex_lock(&journal->signal_lock);
    loader->owner = NULL;
    for (bool waits = true; !(load = loader_choose_locked(journal)) && waits && !loading->stops;) {
        waits = warren__condition_wait(&loading->wakes, &journal->signal_lock, deadline_ns);
    }
    loader->owner = load ? loader_owner_of(load) : NULL;
    bool starts_another = load && !loading->stops && !loading->starting &&
                          loading->started < journal->budget.loaders &&
                          loader_count_busy_locked(loading, NULL) == loading->started;
    loading->starting |= starts_another;
    bool more = load && !warren__list_is_empty(&loading->line);
    warren__mutex_unlock(&journal->signal_lock);
    if (starts_another) {
        (void)warren__loader_start(journal); /* Without it, loads only wait longer. */
    } else if (more) {
        pthread_cond_signal(&loading->wakes);
    }
    return load;
}

static bool loader_is_reading(const struct journal_loader *loader, struct stored_at at)
{
    return loader->claims && loader->at.object_id == at.object_id && loader->at.offset == at.offset;
}

bool warren__loader_claim(struct journal *journal, struct journal_loader *loader,
                          struct stored_at at)
{
    struct journal_loading *loading = &journal->loading;
    warren__mutex_lock(&journal->signal_lock);
    loader->at = at;
    loader->claims = false;
    bool unclaimed = true;
    for (size_t i = 0; i < loading->started; i++) {
        unclaimed &= !loader_is_reading(&loading->loaders[i], at);
    }
    loader->claims = unclaimed;
    warren__mutex_unlock(&journal->signal_lock);
    return unclaimed;
}

/* A load that wants what another thread is reading waits until that thread's turn ends. */
static void loader_end_turn(struct journal_loader *loader, struct journal_load *load,
                            warren_status status)
{
    struct journal_loading *loading = &loader->journal->loading;
    warren__mutex_lock(&loader->journal->signal_lock);
    loader->claims = false;
    LIST_EACH (link, &loader->followers) {
        warren__list_remove(link);
        loader_enqueue_locked(loading, loader_load_at(link));
    }
    struct journal_loader *reader = NULL;
    for (size_t i = 0; status == WARREN_ERR_WOULD_BLOCK && i < loading->started; i++) {
        reader =
            loader_is_reading(&loading->loaders[i], loader->at) ? &loading->loaders[i] : reader;
    }
    bool done = status != WARREN_PENDING && status != WARREN_ERR_WOULD_BLOCK;
    if (reader) {
        warren__list_append(&reader->followers, &load->link);
    } else if (!done) {
        loader_enqueue_locked(loading, load);
    }
    warren__mutex_unlock(&loader->journal->signal_lock);
    if (done) {
        load->on_done(load, status);
    }
}

static void *loader_run(void *context)
{
    struct journal_loader *loader = context;
    struct journal *journal = loader->journal;
    for (struct journal_load *load; (load = loader_await(loader, NEVER));) {
        struct load_turn turn = {.journal = journal, .loader = loader};
        for (; load; load = loader_await(loader, warren__deadline_after(LOADER_KEEP_BUFFERS_MS))) {
            loader_end_turn(loader, load, warren__load_take_turn(&turn, load));
            warren__budget_notify(&journal->budget);
        }
        warren__view_free(journal->host, &turn.view);
        warren__fetch_free(journal->host, &turn.fetch);
        warren__buffer_free(journal->host, &turn.found);
        warren__budget_notify(&journal->budget);
    }
    return NULL;
}

bool warren__loader_start(struct journal *journal)
{
    struct journal_loading *loading = &journal->loading;
    warren__mutex_lock(&journal->signal_lock);
    struct journal_loader *loader = &loading->loaders[loading->started++];
    *loader = (struct journal_loader){.journal = journal};
    warren__list_init(&loader->followers);
    loading->starting = false; /* The new thread may need another before this call returns. */
    warren__mutex_unlock(&journal->signal_lock);

    bool started = warren__thread_start(journal->budget.plain_host, "warren-loader",
                                        &loader->thread, loader_run, loader);
    warren__mutex_lock(&journal->signal_lock);
    loading->started -= !started;
    warren__mutex_unlock(&journal->signal_lock);
    return started;
}

void warren__loaders_stop(struct journal *journal)
{
    struct journal_loading *loading = &journal->loading;
    warren__mutex_lock(&journal->signal_lock);
    loading->stops = true;
    pthread_cond_broadcast(&loading->wakes);
    /* A thread is started by an earlier one, which has ended by the time that it is looked at. */
    for (size_t i = 0; i < loading->started; i++) {
        warren__mutex_unlock(&journal->signal_lock);
        pthread_join(loading->loaders[i].thread, NULL);
        warren__mutex_lock(&journal->signal_lock);
    }
    warren__mutex_unlock(&journal->signal_lock);
}

void warren__loads_cancel(struct journal *journal)
{
    struct journal_loading *loading = &journal->loading;
    while (!warren__list_is_empty(&loading->line)) {
        struct journal_load *load = loader_load_at(loading->line.next);
        loader_dequeue_locked(loading, load);
        load->on_done(load, WARREN_ERR_CLOSED);
    }
}
