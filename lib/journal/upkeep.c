/*
 * When to sweep, evict, evacuate, checkpoint and remove.
 *
 * Every threshold grows with the cost of the work that it sets off, so upkeep takes a bounded
 * share of the writing.
 */
#include "journal/upkeep.h"
#include "journal/log.h"
#include "journal/snapshot.h"

enum {
    UPKEEP_REMOVALS = 8,    /* In one step. */
    UPKEEP_SMALL_PACKS = 8, /* Put up with this many. */

    /* Counts follow the size of an object. The usual 8 MiB allows 32 Ki entries, or 64 for each
     * track, so that its extents are worth their memory; and 64 Ki changes to replay. */
    UPKEEP_BYTES_PER_ENTRY = 256,
    UPKEEP_BYTES_PER_TRACK_ENTRY = 128 * 1024,
    UPKEEP_BYTES_PER_CHANGE = 128,

    /* A small budget lowers all three. */
    UPKEEP_BUDGET_PER_ENTRY = 384,
    UPKEEP_BUDGET_PER_TRACK_ENTRY = 16 * 1024,
    UPKEEP_BUDGET_PER_CHANGE = 32
};

struct upkeep_survey {
    enum upkeep_mode mode;
    uint64_t dead_bytes;   /* A snapshot would free these. */
    uint64_t sparse_bytes; /* Evacuating would. */
    size_t small_packs;
    struct stored_object *sparsest;
};

static size_t upkeep_pack_bytes(const struct journal *journal)
{
    return (size_t)(journal->object_bytes / 4);
}

static bool upkeep_holds_messages(const struct stored_object *object)
{
    return object->kind == STORED_LOG || object->kind == STORED_PACK;
}

/*
 * Removing early keeps acknowledged messages from coming back, which is all that recovery would
 * have done with them. It is safe unless the snapshot or the replay still needs the object.
 */
static bool upkeep_may_remove(const struct journal *journal, const struct stored_object *object,
                              bool early)
{
    if (object->live_bytes > 0 || object->damaged) {
        return false;
    }
    return object->retired ||
           (early && !object->moved_from &&
            (object->kind == STORED_PACK ||
             (object->kind == STORED_LOG && object->id < journal->log.snapshot_id)));
}

size_t warren__upkeep_remove(struct journal *journal, size_t most, bool early)
{
    struct object_store *store = &journal->store;
    size_t removed = 0;
    LIST_EACH (link, &store->objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (removed == most) {
            break;
        }
        if (upkeep_may_remove(journal, object, early)) {
            /* Nothing pins an object anew once it is empty. */
            warren__mutex_lock(&store->lock);
            bool pinned = object->pins > 0;
            warren__mutex_unlock(&store->lock);
            removed += !pinned && warren__object_remove(store, object) == WARREN_OK;
        }
    }
    return removed;
}

static bool upkeep_may_evacuate(const struct stored_object *object)
{
    return upkeep_holds_messages(object) && !object->growing && object->live_bytes > 0 &&
           !object->damaged && !object->unreadable;
}

static bool upkeep_is_small_pack(const struct journal *journal, const struct stored_object *object)
{
    return object->kind == STORED_PACK && object->size < upkeep_pack_bytes(journal) / 32;
}

/* On a full disk, it is worth copying much to free a little. */
static bool upkeep_is_wasteful(const struct stored_object *object, enum upkeep_mode mode)
{
    return mode == UPKEEP_TIGHT ? object->live_bytes < object->size - object->size / 8
                                : warren__object_is_sparse(object);
}

static struct upkeep_survey upkeep_take_survey(const struct journal *journal, enum upkeep_mode mode)
{
    struct upkeep_survey survey = {.mode = mode};
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        if (upkeep_may_evacuate(object)) {
            survey.small_packs += upkeep_is_small_pack(journal, object);
            if (upkeep_is_wasteful(object, mode)) {
                survey.sparse_bytes += object->size - object->live_bytes;
                if (!survey.sparsest || object->live_bytes < survey.sparsest->live_bytes) {
                    survey.sparsest = object;
                }
            }
        } else if (upkeep_holds_messages(object) && !object->growing && object->live_bytes == 0 &&
                   !object->retired && !object->damaged) {
            survey.dead_bytes += object->size;
        }
    }
    return survey;
}

/* Empties the object that is cheapest to empty, and whichever others fit in the same pack. */
static warren_status upkeep_evacuate(struct journal *journal, const struct upkeep_survey *survey,
                                     bool *out_worked)
{
    uint64_t room = upkeep_pack_bytes(journal);
    if (survey->mode == UPKEEP_TIGHT) {
        room = MIN_OF(room, journal->store.bytes / 16); /* The reserve had at least twice that. */
    }
    room -= MIN_OF(room, survey->sparsest->live_bytes);
    survey->sparsest->victim = true;
    LIST_EACH (link, &journal->store.objects) {
        struct stored_object *object = CONTAINER_OF(link, struct stored_object, link);
        bool wasteful =
            upkeep_is_wasteful(object, survey->mode) ||
            (survey->small_packs > UPKEEP_SMALL_PACKS && upkeep_is_small_pack(journal, object));
        if (!object->victim && wasteful && upkeep_may_evacuate(object) &&
            object->live_bytes <= room) {
            object->victim = true;
            room -= object->live_bytes;
        }
    }
    warren_status status =
        warren__index_move(&journal->index, MOVE_EVACUATE, upkeep_pack_bytes(journal), out_worked);
    LIST_EACH (link, &journal->store.objects) {
        CONTAINER_OF(link, struct stored_object, link)->victim = false;
    }
    return status;
}

static uint64_t upkeep_entry_floor(const struct journal *journal)
{
    uint64_t each = MIN_OF(journal->object_bytes / UPKEEP_BYTES_PER_TRACK_ENTRY,
                           journal->budget.bytes / UPKEEP_BUDGET_PER_TRACK_ENTRY);
    return journal->index.entry_tracks * MAX_OF(each, 4);
}

static uint64_t upkeep_entry_limit(const struct journal *journal)
{
    uint64_t limit = MIN_OF(journal->object_bytes / UPKEEP_BYTES_PER_ENTRY,
                            journal->budget.bytes / UPKEEP_BUDGET_PER_ENTRY);
    return MAX_OF(limit, upkeep_entry_floor(journal));
}

/* A lone track goes on to give up most of its entries, which keeps snapshots small. */
static bool upkeep_should_evict(const struct journal *journal)
{
    uint64_t limit = upkeep_entry_limit(journal);
    uint64_t floor = MAX_OF(limit / 4, upkeep_entry_floor(journal));
    return journal->index.entries > (journal->evicting ? floor : limit);
}

static bool upkeep_should_merge(const struct journal *journal)
{
    size_t limit =
        MAX_OF(journal->budget.bytes / 4, journal->merged_bytes + journal->merged_bytes / 4);
    return journal->merging || warren__index_extent_bytes(&journal->index) > limit;
}

/* Once begun, merging goes on for as long as it gains anything. */
static warren_status upkeep_merge(struct journal *journal, bool *out_worked)
{
    struct journal_index *index = &journal->index;
    size_t before = warren__index_extent_bytes(index);
    warren_status status =
        warren__index_move(index, MOVE_MERGE, upkeep_pack_bytes(journal), out_worked);
    journal->merged_bytes = warren__index_extent_bytes(index);
    journal->merging = *out_worked && journal->merged_bytes < before &&
                       journal->merged_bytes > journal->budget.bytes / 8;
    return status;
}

static bool upkeep_should_prune(const struct journal *journal)
{
    return journal->budget.used >
           journal->pruned_bytes + MAX_OF(journal->pruned_bytes, journal->budget.bytes) / 4;
}

void warren__upkeep_prune(struct journal *journal)
{
    warren__mutex_lock(&journal->store.lock);
    warren__index_prune(&journal->index);
    warren__mutex_unlock(&journal->store.lock);
    journal->pruned_bytes = journal->budget.used;
}

static bool upkeep_should_sweep(const struct journal *journal)
{
    return journal->index.unswept_edits > upkeep_entry_limit(journal) / 2 ||
           journal->index.unswept_bytes > journal->object_bytes;
}

static bool upkeep_replay_is_long(const struct journal *journal)
{
    const struct journal_log *log = &journal->log;
    uint64_t cost = warren__snapshot_estimate(&journal->index);
    uint64_t changes = MIN_OF(journal->object_bytes / UPKEEP_BYTES_PER_CHANGE,
                              journal->budget.bytes / UPKEEP_BUDGET_PER_CHANGE);
    return log->bytes > 4 * MAX_OF(journal->object_bytes, cost) ||
           log->changes > MAX_OF(changes, cost / 16);
}

static uint64_t upkeep_waste_limit(const struct journal *journal, enum upkeep_mode mode)
{
    uint64_t cost = warren__snapshot_estimate(&journal->index);
    if (mode == UPKEEP_BUSY) {
        return 4 * MAX_OF(journal->object_bytes, cost);
    }
    return mode == UPKEEP_QUIET ? MAX_OF(journal->object_bytes / 32, 2 * cost) : cost;
}

static warren_status upkeep_reclaim(struct journal *journal, enum upkeep_mode mode,
                                    bool *out_worked)
{
    const struct journal_log *log = &journal->log;
    uint64_t limit = upkeep_waste_limit(journal, mode);
    struct upkeep_survey survey = upkeep_take_survey(journal, mode);
    uint64_t estimate = warren__snapshot_estimate(&journal->index);
    uint64_t outdated = log->snapshot_estimate - MIN_OF(log->snapshot_estimate, estimate);
    *out_worked = true;
    if (mode != UPKEEP_BUSY && log->segment && upkeep_is_wasteful(log->segment, mode) &&
        log->segment->size - log->segment->live_bytes > limit) {
        return warren__log_roll(journal);
    }
    /* When there is room, evacuating first lets one snapshot free it all. */
    bool evacuates = survey.sparsest && survey.sparse_bytes > limit;
    bool evacuates_first = evacuates && mode == UPKEEP_QUIET;
    if (survey.dead_bytes + outdated >
            (evacuates_first ? upkeep_waste_limit(journal, UPKEEP_BUSY) : limit) ||
        upkeep_replay_is_long(journal)) {
        return warren__log_checkpoint(journal);
    }
    *out_worked = false;
    warren_status status = evacuates ? upkeep_evacuate(journal, &survey, out_worked) : WARREN_OK;
    bool cramped = status == WARREN_ERR_FULL && mode == UPKEEP_TIGHT && survey.dead_bytes > 0;
    if (cramped || (status == WARREN_OK && !*out_worked && survey.dead_bytes + outdated > limit)) {
        *out_worked = true;
        return warren__log_checkpoint(journal);
    }
    return status;
}

static bool upkeep_is_due(struct journal *journal)
{
    return journal->upkeep_due || journal->index.space_freed || journal->unpinned ||
           upkeep_should_evict(journal) || upkeep_should_sweep(journal) ||
           upkeep_should_merge(journal) || upkeep_should_prune(journal) ||
           upkeep_replay_is_long(journal) || warren__reserve_is_short(journal);
}

warren_status warren__upkeep_step(struct journal *journal, enum upkeep_mode mode, bool *out_worked)
{
    *out_worked = false;
    if (mode == UPKEEP_BUSY && !upkeep_is_due(journal)) {
        return WARREN_OK;
    }
    if (mode != UPKEEP_BUSY || upkeep_should_sweep(journal)) {
        (void)warren__index_sweep(&journal->index);
    }
    if (mode != UPKEEP_BUSY) {
        warren__index_close_pack(&journal->index);
    }
    if (upkeep_should_prune(journal)) {
        warren__upkeep_prune(journal);
    }
    journal->merged_bytes =
        MIN_OF(journal->merged_bytes, warren__index_extent_bytes(&journal->index));
    journal->index.space_freed = false;
    journal->unpinned = false;
    bool removed = warren__upkeep_remove(journal, UPKEEP_REMOVALS, false) > 0;
    warren_status status = WARREN_OK;
    journal->evicting = mode != UPKEEP_TIGHT && upkeep_should_evict(journal);
    if (journal->evicting) {
        status =
            warren__index_move(&journal->index, MOVE_EVICT, upkeep_pack_bytes(journal), out_worked);
    }
    if (status == WARREN_OK && mode != UPKEEP_TIGHT && upkeep_should_merge(journal)) {
        bool merged = false;
        status = upkeep_merge(journal, &merged);
        *out_worked |= merged;
    }
    /* A small budget may need a move in every step, so reclaiming does not wait for a pause. */
    if (status == WARREN_OK && (!*out_worked || mode == UPKEEP_BUSY)) {
        bool reclaimed = false;
        status = upkeep_reclaim(journal, mode, &reclaimed);
        *out_worked |= reclaimed;
    }
    *out_worked |= removed;
    if (status == WARREN_OK && (!*out_worked || mode == UPKEEP_BUSY)) {
        status = warren__reserve_adjust(journal, mode);
    }
    journal->upkeep_due = *out_worked;
    return status;
}
