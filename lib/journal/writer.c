/*
 * Each turn stores all that was committed during the last, which is all there is to group commit,
 * and then does upkeep in proportion.
 */
#include "journal/writer.h"
#include "base/spin.h"
#include "journal/changes.h"
#include "journal/log.h"
#include "journal/upkeep.h"
#include "journal/waiting.h"

enum {
    WRITER_BATCH_MS = 2,   /* Changes that are not urgent wait this long for company. */
    WRITER_QUIET_MS = 100, /* With no change for this long, it tidies, and then sleeps for good. */
    WRITER_FIRST_RETRY_MS = 20,
    WRITER_LAST_RETRY_MS = 500,
    WRITER_REPAIR_STEPS = 64
};

struct writer_schedule {
    uint64_t quiet_ns; /* When to tidy, or NEVER. */
    uint64_t retry_ns;
    uint64_t retry_delay_ns;
    bool has_confirmed; /* The last sync was one that somebody waited for. */
    struct spinner spinner;
};

void warren__writer_unpin(struct journal *journal, struct stored_object *object)
{
    if (--object->pins == 0 && object->live_bytes == 0 &&
        !atomic_exchange(&journal->unpinned, true)) {
        warren__writer_call(journal);
    }
}

/* False once it is time to stop. */
static bool writer_wait(struct journal *journal, uint64_t deadline_ns)
{
    warren__mutex_lock(&journal->signal_lock);
    while (deadline_ns > 0 && !journal->writer_called && !journal->writer_stops &&
           warren__condition_wait(&journal->writer_wakes, &journal->signal_lock, deadline_ns)) {
    }
    journal->writer_called = false;
    bool going = !journal->writer_stops;
    warren__mutex_unlock(&journal->signal_lock);
    return going;
}

/* Says how the writer means to wait, if there is no reason not to. */
static enum writer_state writer_set_state(struct journal *journal, enum writer_state deepest)
{
    struct journal_intake *intake = &journal->intake;
    warren__lock(&intake->lock);
    if (intake->wanted > journal->synced ||
        intake->incoming.weight >= journal->budget.prompt_weight) {
        deepest = WRITER_BUSY;
    } else if (intake->incoming.changes.size > 0) {
        deepest = MIN_OF(deepest, WRITER_BATCHES);
    }
    intake->writer_state = deepest;
    warren__unlock(&intake->lock);
    return deepest;
}

static bool writer_is_wanted(void *context)
{
    const struct journal *journal = context;
    return atomic_load_explicit(&journal->intake.wanted, memory_order_relaxed) > journal->synced;
}

static bool writer_await_work(struct journal *journal, struct writer_schedule *schedule, bool busy)
{
    warren__budget_notify(&journal->budget);
    if (journal->broken) {
        return writer_wait(journal, schedule->retry_ns);
    }
    if (!busy && schedule->has_confirmed) {
        /* A publisher often sends its next message as soon as the last is confirmed. */
        schedule->has_confirmed = false;
        warren__spin_or_poll(&schedule->spinner, journal->host,
                             warren__deadline_after(WRITER_BATCH_MS), writer_is_wanted, journal);
    }
    enum writer_state state = writer_set_state(journal, busy ? WRITER_BUSY : WRITER_SLEEPS);
    if (state == WRITER_SLEEPS) {
        if (!writer_wait(journal, MIN_OF(schedule->quiet_ns, schedule->retry_ns))) {
            return false;
        }
        state = writer_set_state(journal, WRITER_SLEEPS);
    }
    return writer_wait(journal,
                       state == WRITER_BATCHES ? warren__deadline_after(WRITER_BATCH_MS) : 0);
}

/* ---- Failure ------------------------------------------------------------------------------- */

static uint64_t writer_last_ticket(struct journal *journal)
{
    warren__lock(&journal->intake.lock);
    uint64_t ticket = journal->intake.incoming.ticket;
    warren__unlock(&journal->intake.lock);
    return ticket;
}

static void writer_fail(struct journal *journal, warren_status status)
{
    warren_status health = status == WARREN_ERR_FULL ? WARREN_ERR_FULL : WARREN_ERR_STORAGE;
    if (atomic_exchange(&journal->health, health) != health) {
        const char *cause = status == WARREN_ERR_NO_MEMORY ? "has run out of memory" : "is failing";
        warren__log(journal->host, WARREN_LOG_ERROR,
                    "storage %s; whatever needs it is refused until that ends",
                    status == WARREN_ERR_FULL ? "is full" : cause);
    }
    journal->broken = journal->log.snapshot_due || journal->pending.changes.size > 0;
    if (journal->broken) {
        warren__waiters_announce(journal, 0, writer_last_ticket(journal));
    }
    if (status == WARREN_ERR_FULL) {
        warren__reserve_spend(journal);
    }
}

static void writer_retry_unreadable(struct journal *journal)
{
    LIST_EACH (link, &journal->store.objects) {
        CONTAINER_OF(link, struct stored_object, link)->unreadable = false;
    }
}

/* Whether the pending changes hold puts, and none of them is half of a move that frees space. */
static bool writer_would_only_add(const struct journal *journal)
{
    const struct journal_change *changes =
        ARRAY_OF(struct journal_change, journal->pending.changes);
    bool adds = false;
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, journal->pending.changes); i++) {
        if (changes[i].kind == RECORD_REMOVE && !(changes[i].flags & CHANGE_ALONE)) {
            return false;
        }
        adds |= changes[i].kind == RECORD_PUT;
    }
    return adds;
}

/*
 * Frees what space it can before it writes the pending changes. New messages must not take the room
 * that reclaiming needs, so until the `last_chance` they wait for the reserve to be back.
 */
static warren_status writer_repair(struct journal *journal, bool last_chance)
{
    struct journal_log *log = &journal->log;
    warren_status status = log->unapplied ? warren__log_flush(journal) : WARREN_OK;
    if (status != WARREN_OK) {
        return status;
    }
    warren__changes_take(journal);
    log->snapshot_due |= writer_would_only_add(journal);
    if (log->snapshot_due) {
        warren__changes_salvage(journal);
        status = warren__log_checkpoint(journal);
    }
    if (status == WARREN_ERR_FULL && warren__upkeep_remove(journal, SIZE_MAX, true) > 0) {
        status = warren__log_checkpoint(journal);
    }
    if (status != WARREN_OK) {
        return status;
    }
    bool worked = true;
    for (int step = 0; worked && step < WRITER_REPAIR_STEPS; step++) {
        worked = warren__upkeep_step(journal, UPKEEP_TIGHT, &worked) == WARREN_OK && worked;
    }
    if (!last_chance && writer_would_only_add(journal)) {
        status = warren__reserve_adjust(journal, UPKEEP_BUSY);
    }
    return status == WARREN_OK ? warren__log_flush(journal) : status;
}

static void writer_retry(struct journal *journal, struct writer_schedule *schedule)
{
    uint64_t start_ns = warren__real_ns();
    writer_retry_unreadable(journal);
    journal->salvaged = false;
    warren_status status = writer_repair(journal, false);
    status = status == WARREN_OK ? warren__reserve_adjust(journal, UPKEEP_BUSY) : status;
    if (status == WARREN_OK) {
        journal->broken = false;
        journal->health = WARREN_OK;
        warren__log(journal->host, WARREN_LOG_INFO, "storage works again");
    } else {
        writer_fail(journal, status);
    }
    /* Only a quiet spell or consumers that free something reset the delay, so a fault that keeps
     * returning cannot cause a spin. */
    if (journal->salvaged) {
        schedule->retry_delay_ns = WRITER_FIRST_RETRY_MS * NS_PER_MS / 2;
    }
    uint64_t now_ns = warren__real_ns();
    schedule->retry_delay_ns =
        MAX_OF(MIN_OF(2 * schedule->retry_delay_ns, WRITER_LAST_RETRY_MS * NS_PER_MS),
               status == WARREN_OK ? 0 : now_ns - start_ns);
    schedule->retry_ns = status == WARREN_OK ? NEVER : now_ns + schedule->retry_delay_ns;
    schedule->quiet_ns = now_ns + WRITER_QUIET_MS * NS_PER_MS;
}

/* ---- Turns --------------------------------------------------------------------------------- */

static warren_status writer_tidy(struct journal *journal)
{
    warren_status status = warren__log_seal(journal);
    writer_retry_unreadable(journal);
    (void)warren__log_shrink(journal);
    (void)warren__changes_shrink(journal);
    warren__upkeep_prune(journal);
    if (journal->store.storage.rest) {
        journal->store.storage.rest(journal->store.storage.context);
    }
    return status;
}

/* Upkeep that falls behind takes longer turns, and congestion then holds publishers back. */
static warren_status writer_work(struct journal *journal, struct writer_schedule *schedule,
                                 bool *out_busy)
{
    warren__changes_take(journal);
    uint64_t steps = 1 + journal->pending.weight / (journal->object_bytes / 8);
    size_t changes = LENGTH_OF(struct journal_change, journal->pending.changes);
    schedule->has_confirmed = journal->wanted > journal->synced;
    warren_status status = warren__log_flush(journal);
    if (status != WARREN_OK || journal->health != WARREN_OK) {
        schedule->quiet_ns = NEVER;
        return status;
    }
    uint64_t now_ns = warren__real_ns();
    if (changes > 0 || (journal->unpinned && schedule->quiet_ns == NEVER)) {
        schedule->quiet_ns = now_ns + WRITER_QUIET_MS * NS_PER_MS;
    }
    enum upkeep_mode mode = now_ns >= schedule->quiet_ns ? UPKEEP_QUIET : UPKEEP_BUSY;
    for (*out_busy = true; status == WARREN_OK && *out_busy && steps > 0; steps--) {
        status = warren__upkeep_step(journal, mode, out_busy);
    }
    if (status == WARREN_OK && mode == UPKEEP_QUIET && !*out_busy) {
        status = writer_tidy(journal);
        schedule->quiet_ns = NEVER;
        if (status == WARREN_OK) {
            schedule->retry_delay_ns = WRITER_FIRST_RETRY_MS * NS_PER_MS;
        }
    }
    return status;
}

static bool writer_knows_more_than_snapshot(const struct journal *journal)
{
    bool more = journal->log.snapshot_due || journal->log.bytes > 0 || journal->index.space_freed;
    LIST_EACH (link, &journal->store.objects) {
        more |= CONTAINER_OF(link, struct stored_object, link)->damaged;
    }
    return more;
}

/* Leaves a snapshot and no log to replay, if storage allows. */
static void writer_finish(struct journal *journal)
{
    warren__journal_begin(journal);
    warren__journal_commit(journal, true);
    warren_status status = journal->broken ? writer_repair(journal, true) : WARREN_OK;
    while (status == WARREN_OK && journal->synced < writer_last_ticket(journal)) {
        warren__changes_take(journal);
        journal->wanted = journal->pending.ticket;
        status = warren__log_flush(journal);
    }
    struct journal_index *index = &journal->index;
    for (struct journal_track *track = NULL; (track = warren__track_after(index, track));) {
        if (warren__track_is_transient(track)) {
            warren__track_clear(index, track);
        }
    }
    if (status == WARREN_OK && writer_knows_more_than_snapshot(journal)) {
        status = warren__log_checkpoint(journal);
    }
    if (status == WARREN_OK) {
        warren__upkeep_remove(journal, SIZE_MAX, false);
        (void)warren__reserve_adjust(journal,
                                     journal->health == WARREN_OK ? UPKEEP_QUIET : UPKEEP_TIGHT);
    } else {
        writer_fail(journal, status);
    }
    journal->broken = status != WARREN_OK;
}

void *warren__writer_run(void *context)
{
    struct journal *journal = context;
    struct writer_schedule schedule = {
        .quiet_ns = journal->store.bytes > 0 ? warren__deadline_after(WRITER_QUIET_MS) : NEVER,
        .retry_ns = NEVER,
        .retry_delay_ns = WRITER_FIRST_RETRY_MS * NS_PER_MS};
    /* Empty storage stays so until there is something to write. */
    bool busy = journal->store.bytes > 0;
    while (writer_await_work(journal, &schedule, busy)) {
        busy = false;
        if (schedule.retry_ns != NEVER && warren__real_ns() >= schedule.retry_ns) {
            writer_retry(journal, &schedule);
            continue;
        }
        warren_status status = journal->broken ? WARREN_OK : writer_work(journal, &schedule, &busy);
        if (status != WARREN_OK) {
            writer_fail(journal, status);
            busy = false;
            schedule.quiet_ns = NEVER;
            schedule.retry_ns =
                MIN_OF(schedule.retry_ns, warren__real_ns() + schedule.retry_delay_ns);
        }
    }
    writer_finish(journal);
    return NULL;
}
