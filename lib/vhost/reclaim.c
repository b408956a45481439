#include "vhost/reclaim.h"

enum {
    VISIT_STEPS = 2048, /* How long the journal's lock and a queue's are held. */
    VISIT_COST_STEPS = 32,
    TURN_STEPS = 8 * VISIT_STEPS,
    SLICE_MAX_BYTES = 4 << 20, /* What is on its way to storage at a time. */
    LEVEL_MIN_BYTES = 512,
    REST_FACTOR = 20 /* A search that found nothing is not repeated for this many times as long. */
};

void warren__reclaimer_init(struct reclaimer *reclaimer, struct memory *memory)
{
    *reclaimer = (struct reclaimer){.memory = memory, .level = NEVER};
    warren__lock_init(&reclaimer->lock, memory->host, LOCK_LEAF);
    warren__list_init(&reclaimer->queues);
}

void warren__reclaimer_destroy(struct reclaimer *reclaimer)
{
    warren__lock_destroy(&reclaimer->lock);
}

void warren__reclaimer_add(struct reclaimer *reclaimer, struct queue *queue)
{
    warren__lock(&reclaimer->lock);
    warren__list_append(&reclaimer->queues, &queue->reclaim_link);
    reclaimer->queue_count++;
    warren__unlock(&reclaimer->lock);
}

void warren__reclaimer_remove(struct reclaimer *reclaimer, struct queue *queue)
{
    warren__lock(&reclaimer->lock);
    reclaimer->queue_count -= !warren__list_is_empty(&queue->reclaim_link);
    warren__list_remove(&queue->reclaim_link);
    warren__unlock(&reclaimer->lock);
}

struct reclaiming {
    struct reclaimer *reclaimer;
    size_t limit;
    size_t slice_bytes;
    bool can_page;
    size_t steps;
    struct follow_up *after;
};

static void lap_begin(const struct reclaiming *turn)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    reclaimer->lap++;
    reclaimer->level = MIN_OF(reclaimer->level, turn->limit / 4);
    if (!turn->can_page || reclaimer->level < LEVEL_MIN_BYTES) {
        reclaimer->level = 0;
    }
    reclaimer->largest_bytes = reclaimer->unsettled_bytes = reclaimer->lap_freed_bytes = 0;
    reclaimer->quota_bytes = turn->slice_bytes;
    warren__lock(&reclaimer->lock);
    reclaimer->lap_left = reclaimer->queue_count + 1;
    warren__unlock(&reclaimer->lock);
}

/* Sets the next lap's level, and returns whether another could help. */
static bool lap_end(const struct reclaiming *turn)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    uint64_t level = reclaimer->level;
    bool was_fruitful = reclaimer->lap_freed_bytes >= turn->slice_bytes / 8 ||
                        (!level && reclaimer->unsynced_bytes);
    reclaimer->lap_left = 0;
    if (!level) {
        atomic_store(&reclaimer->memory->is_pinned,
                     turn->can_page && reclaimer->unsettled_bytes > turn->limit / 2);
    }
    reclaimer->level = MIN_OF(was_fruitful ? 2 * level + LEVEL_MIN_BYTES : level / 4,
                              reclaimer->largest_bytes / 2);
    if (was_fruitful) {
        reclaimer->fruitless_ns = 0;
    } else if (!level) {
        reclaimer->level = NEVER;
    }
    return was_fruitful || level;
}

/* Leaves the front queue for the next lap. Hold the lock. */
static void lap_pass(const struct reclaiming *turn, struct queue *queue)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    if (!warren__list_is_empty(&queue->reclaim_link)) {
        warren__list_remove(&queue->reclaim_link);
        warren__list_append(&reclaimer->queues, &queue->reclaim_link);
    }
    reclaimer->lap_left--;
    reclaimer->quota_bytes = turn->slice_bytes;
}

/* The next queue that may be above the level, retained; or NULL if the lap or the turn is over. */
static struct queue *lap_next(struct reclaiming *turn)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    struct queue *found = NULL;
    warren__lock(&reclaimer->lock);
    reclaimer->lap_left = MIN_OF(reclaimer->lap_left, reclaimer->queue_count + 1);
    for (; !found && turn->steps && reclaimer->lap_left > 1; turn->steps--) {
        struct queue *queue = CONTAINER_OF(reclaimer->queues.next, struct queue, reclaim_link);
        bool is_wanted = !reclaimer->only || reclaimer->only == queue->services->account;
        uint64_t estimate = is_wanted ? warren__queue_estimate(queue) : 0;
        if (is_wanted && (estimate > reclaimer->level || !reclaimer->level)) {
            warren__retain(queue->owner);
            found = queue;
        } else {
            reclaimer->largest_bytes = MAX_OF(reclaimer->largest_bytes, estimate);
            lap_pass(turn, queue);
        }
    }
    warren__unlock(&reclaimer->lock);
    return found;
}

/* Returns whether it is through with the queue. */
static bool reclaim_visit(struct reclaiming *turn, struct queue *queue)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    struct footprint footprint = warren__queue_measure(queue, turn->after);
    uint64_t held = footprint.queued + footprint.unsettled;
    reclaimer->largest_bytes = MAX_OF(reclaimer->largest_bytes, held);
    turn->steps -= MIN_OF(turn->steps, (size_t)VISIT_COST_STEPS);
    /* What is leaving cannot be paged, but it need not wait for the timer thread. */
    if (warren__timer_take(queue->services->timers, &queue->put_off)) {
        queue->next_to_maintain = NULL;
        *(turn->after->first ? &turn->after->last->next_to_maintain : &turn->after->first) = queue;
        turn->after->last = queue;
        reclaimer->lap_freed_bytes += turn->slice_bytes;
        turn->steps = 0;
        return true;
    }
    if (reclaimer->level && held <= reclaimer->level) {
        return true;
    }
    struct shrinking shrinking = {.lap = reclaimer->lap,
                                  .kept_bytes = reclaimer->level / 2,
                                  .may_page = turn->can_page && held,
                                  .is_thorough = !reclaimer->level,
                                  .paging = {VISIT_STEPS, reclaimer->quota_bytes, 0}};
    size_t used = atomic_load(&queue->services->account->used);
    if (shrinking.may_page) {
        warren__journal_begin(reclaimer->journal);
    }
    bool is_through = warren__queue_shrink(queue, &shrinking, turn->after);
    if (shrinking.may_page) {
        warren__journal_commit(reclaimer->journal, false);
    }
    used -= MIN_OF(used, atomic_load(&queue->services->account->used));
    reclaimer->lap_freed_bytes += MAX_OF(shrinking.paging.freed_bytes, used);
    reclaimer->unsynced_bytes += shrinking.paging.freed_bytes;
    reclaimer->quota_bytes = shrinking.paging.quota_bytes;
    turn->steps -= MIN_OF(turn->steps, VISIT_STEPS - shrinking.paging.steps);
    reclaimer->unsettled_bytes += is_through ? footprint.unsettled : 0;
    return is_through;
}

static enum reclaimed reclaim_turn(struct reclaiming *turn)
{
    struct reclaimer *reclaimer = turn->reclaimer;
    while (turn->steps && reclaimer->unsynced_bytes < turn->slice_bytes) {
        if (!reclaimer->lap_left) {
            lap_begin(turn);
        }
        struct queue *queue = lap_next(turn);
        if (queue) {
            if (reclaim_visit(turn, queue)) {
                warren__lock(&reclaimer->lock);
                lap_pass(turn, queue);
                warren__unlock(&reclaimer->lock);
            }
            warren__release(queue->owner);
        } else if (reclaimer->lap_left == 1) {
            bool was_last = !reclaimer->level;
            if (!lap_end(turn)) {
                return RECLAIM_NOTHING;
            }
            if (was_last) {
                return reclaimer->unsynced_bytes ? RECLAIM_COMING : RECLAIM_AGAIN;
            }
        }
        if (turn->can_page && reclaimer->unsynced_bytes &&
            warren__journal_congestion(reclaimer->journal)) {
            return RECLAIM_COMING;
        }
    }
    return reclaimer->unsynced_bytes >= turn->slice_bytes ? RECLAIM_COMING : RECLAIM_AGAIN;
}

static enum reclaimed reclaim_exclusively(struct reclaimer *reclaimer,
                                          const struct account *account, bool insist,
                                          struct follow_up *after)
{
    struct journal *journal = reclaimer->journal;
    const struct account *only = atomic_load(&reclaimer->memory->is_tight) ? NULL : account;
    uint64_t started_ns = warren__real_ns();
    bool can_page = warren__reclaimer_can_page(reclaimer);
    if (can_page &&
        warren__journal_outcome(journal, atomic_load(&reclaimer->ticket)) == WARREN_PENDING) {
        return RECLAIM_COMING;
    }
    if (started_ns < reclaimer->rest_until_ns && !insist) {
        return RECLAIM_NOTHING;
    }
    if (only != reclaimer->only) {
        reclaimer->only = only;
        reclaimer->lap_left = 0;
    }
    size_t limit = only ? atomic_load(&account->limit) : reclaimer->memory->limit;
    struct reclaiming turn = {reclaimer, limit,      MIN_OF(limit / 16, (size_t)SLICE_MAX_BYTES),
                              can_page,  TURN_STEPS, after};
    enum reclaimed result = reclaim_turn(&turn);
    uint64_t now_ns = warren__real_ns();
    reclaimer->fruitless_ns += now_ns - started_ns;
    reclaimer->rest_until_ns =
        result == RECLAIM_NOTHING ? now_ns + REST_FACTOR * reclaimer->fruitless_ns : 0;
    reclaimer->fruitless_ns = result == RECLAIM_AGAIN ? reclaimer->fruitless_ns : 0;
    if (result != RECLAIM_AGAIN && journal) {
        /* The journal lets go of messages, whoever gave them, only once they are synced. */
        warren__journal_begin(journal);
        uint64_t ticket = warren__journal_commit(journal, true);
        atomic_store(&reclaimer->ticket, ticket);
        reclaimer->unsynced_bytes = 0;
        if (can_page && warren__journal_outcome(journal, ticket) == WARREN_PENDING) {
            result = RECLAIM_COMING;
        }
    }
    return result;
}

enum reclaimed warren__reclaim(struct reclaimer *reclaimer, const struct account *account,
                               bool insist, struct follow_up *after)
{
    if (atomic_exchange(&reclaimer->is_busy, true)) {
        return RECLAIM_COMING;
    }
    enum reclaimed result = reclaim_exclusively(reclaimer, account, insist, after);
    atomic_store(&reclaimer->is_busy, false);
    return result;
}
