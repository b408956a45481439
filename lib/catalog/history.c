/*
 * Broker time never goes back. The time that a broker was down counts only if the date shows it:
 * after a boot without one, deadlines go on from the time that was last stored, so none is early.
 */
#include "catalog/history.h"

#include "catalog/catalog.h"
#include "queue/entry.h"

/* 2020. A clock that has lost the date starts again at 1970, 2000 or 2010. */
#define EARLIEST_DATE_MS UINT64_C(1577836800000)

enum {
    HISTORY_DRIFT_MAX_MS = 1000,

    /* How far the stored time may be behind a deadline's start, or a close. */
    HISTORY_LAG_MAX_MS = 1000,

    /* How far it may be behind at any time, on a machine whose next boot may lack the date too. */
    HISTORY_CHECKPOINT_MS = 60000
};

static struct history *history_of(warren_broker *broker)
{
    return &broker->catalog->history;
}

static int64_t history_difference(uint64_t a, uint64_t b)
{
    return (int64_t)(a - b);
}

void warren__history_set_time(warren_broker *broker, int64_t skew_ms)
{
    /* This leaves room for the longest delay, whatever the wall clock says. */
    uint64_t now_ms = warren__wall_ms(&broker->host) - (uint64_t)skew_ms;
    broker->opened_ms = (int64_t)now_ms < 2 ? 2 : MIN_OF(now_ms, NO_DEADLINE / 2);
    warren__timers_set_time(&broker->timers, broker->opened_ms);
}

void warren__history_restore(warren_broker *broker, warren_table value)
{
    struct history *history = history_of(broker);
    warren_bytes imported = warren__table_get(value, "imported").bytes;
    warren__store_bytes(history->imported,
                        (warren_bytes){imported.data, MIN_OF(imported.size, WARREN_DIGEST_SIZE)});
    /* 0.1.0 stored only the skew, and its warrend never ran without a user. */
    history->has_had_users = !warren__table_get(value, "never-had-users").boolean;
    uint64_t time_ms = (uint64_t)warren__table_get(value, "time").integer;
    int64_t skew_ms = warren__table_get(value, "skew").integer;
    atomic_store(&history->time_ms, time_ms);
    atomic_store(&history->skew_ms, skew_ms);

    uint64_t wall_ms = warren__wall_ms(&broker->host);
    uint64_t then_wall_ms = time_ms + (uint64_t)skew_ms;
    int64_t down_ms = history_difference(wall_ms, then_wall_ms);
    bool gained_date = then_wall_ms < EARLIEST_DATE_MS && wall_ms >= EARLIEST_DATE_MS;
    bool resumes = time_ms && (down_ms < 0 || gained_date);
    history->opened_without_date = down_ms < -HISTORY_DRIFT_MAX_MS;
    warren__history_set_time(broker, resumes ? history_difference(wall_ms, time_ms) : skew_ms);
}

/* The stored skew, unless the date has been stepped or has drifted. */
static int64_t history_skew_ms(warren_broker *broker, uint64_t now_ms)
{
    int64_t stored_ms = atomic_load(&history_of(broker)->skew_ms);
    int64_t skew_ms = history_difference(warren__wall_ms(&broker->host), now_ms);
    int64_t drift_ms = history_difference((uint64_t)skew_ms, (uint64_t)stored_ms);
    return drift_ms > -HISTORY_DRIFT_MAX_MS && drift_ms < HISTORY_DRIFT_MAX_MS ? stored_ms
                                                                               : skew_ms;
}

static bool history_is_stale(warren_broker *broker, uint64_t lag_max_ms)
{
    const struct history *history = history_of(broker);
    uint64_t time_ms = atomic_load(&history->time_ms);
    uint64_t now_ms = warren__now_ms(&broker->timers);
    return atomic_load(&history->unstored) || now_ms - MIN_OF(time_ms, now_ms) > lag_max_ms ||
           history_skew_ms(broker, now_ms) != atomic_load(&history->skew_ms);
}

void warren__store_clock(warren_broker *broker, bool force)
{
    if (!force && !history_is_stale(broker, HISTORY_LAG_MAX_MS)) {
        return;
    }
    struct history *history = history_of(broker);
    uint64_t now_ms = warren__now_ms(&broker->timers);
    int64_t skew_ms = history_skew_ms(broker, now_ms);
    warren_field fields[4] = {warren_field_integer("skew", skew_ms),
                              warren_field_integer("time", (int64_t)now_ms),
                              warren_field_bool("never-had-users", !history->has_had_users),
                              warren_field_string("imported", "")};
    fields[3].value.bytes = (warren_bytes){history->imported, WARREN_DIGEST_SIZE};
    uint8_t value[128];
    size_t size;
    (void)warren_table_encode((warren_table){.fields = fields, .count = COUNT_OF(fields)}, value,
                              sizeof value, &size);
    bool taken =
        warren__journal_define(broker->journal, (warren_bytes){&(uint8_t){DEFINITION_CLOCK}, 1},
                               (warren_bytes){value, size});
    atomic_store(&history->unstored, !taken);
    if (taken) {
        atomic_store(&history->skew_ms, skew_ms);
        atomic_store(&history->time_ms, now_ms);
    }
}

/* It is synced at once, as a power cut after a step would pass the step off as time spent down. */
static uint64_t history_watch_date(struct timers *timers)
{
    warren_broker *broker = CONTAINER_OF(timers, warren_broker, timers);
    uint64_t lag_max_ms = history_of(broker)->opened_without_date ? HISTORY_CHECKPOINT_MS : NEVER;
    if (history_is_stale(broker, lag_max_ms - 1)) {
        warren__journal_begin(broker->journal);
        warren__store_clock(broker, true);
        warren__journal_commit(broker->journal, true);
    }
    return lag_max_ms;
}

void warren__history_begin(warren_broker *broker, bool is_new)
{
    struct history *history = history_of(broker);
    history->opened_without_date |= warren__wall_ms(&broker->host) < EARLIEST_DATE_MS;
    if (is_new || history_is_stale(broker, NEVER)) {
        warren__journal_begin(broker->journal);
        warren__store_clock(broker, true);
        warren__journal_commit(broker->journal, false);
    }
    broker->timers.on_round = history_watch_date;
}

/* A broker that failed to open may not have read the history, and must not replace it. */
void warren__history_end(warren_broker *broker)
{
    if (broker->timers.on_round) {
        warren__journal_begin(broker->journal);
        warren__store_clock(broker, false);
        warren__journal_commit(broker->journal, false);
    }
}

static void history_begin_change(warren_broker *broker)
{
    if (broker->journal) {
        warren__journal_begin(broker->journal);
    }
    atomic_store(&history_of(broker)->unstored, true);
}

/* False if it has to wait for memory. */
static bool history_end_change(warren_broker *broker, bool store)
{
    if (!broker->journal) {
        return true;
    }
    if (store) {
        warren__store_clock(broker, true);
    }
    bool taken = !atomic_load(&history_of(broker)->unstored);
    warren__store_commit(broker);
    return taken;
}

void warren__history_note_user(warren_broker *broker, bool store)
{
    if (!history_of(broker)->has_had_users) {
        history_begin_change(broker);
        history_of(broker)->has_had_users = true;
        (void)history_end_change(broker, store);
    }
}

bool warren__history_note_import(warren_broker *broker, const uint8_t *digest)
{
    history_begin_change(broker);
    memcpy(history_of(broker)->imported, digest, WARREN_DIGEST_SIZE);
    return history_end_change(broker, true);
}
