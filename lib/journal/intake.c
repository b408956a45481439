/* Where changes and loads come in. Nothing here touches storage, or the index. */
#include "journal/state.h"

enum {
    /* The weight of a change beyond its bytes, which so limits their number too. */
    CHANGE_WEIGHT = 512
};

void warren__writer_call(struct journal *journal)
{
    warren__mutex_lock(&journal->signal_lock);
    journal->writer_called = true;
    warren__mutex_unlock(&journal->signal_lock);
    pthread_cond_signal(&journal->writer_wakes);
}

void warren__journal_begin(struct journal *journal)
{
    struct journal_intake *intake = &journal->intake;
    warren__lock(&intake->lock);
    intake->commit_start = intake->incoming.changes.size;
    intake->commit_has_put = false;
    intake->last_put = NULL;
}

uint64_t warren__journal_commit(struct journal *journal, bool urgent)
{
    struct journal_intake *intake = &journal->intake;
    struct change_list *list = &intake->incoming;
    size_t end = LENGTH_OF(struct journal_change, list->changes);
    size_t start = intake->commit_start / sizeof(struct journal_change);
    for (size_t i = start; !intake->commit_has_put && i < end; i++) {
        ARRAY_OF(struct journal_change, list->changes)[i].flags |= CHANGE_ALONE;
    }
    if (end > start) {
        ARRAY_OF(struct journal_change, list->changes)[start].flags |= CHANGE_LEADS;
    }
    uint64_t ticket = list->ticket += end > start;
    bool pressing = urgent && atomic_load_explicit(&intake->wanted, memory_order_relaxed) < ticket;
    if (pressing) {
        atomic_store_explicit(&intake->wanted, ticket, memory_order_relaxed);
    }
    if (UNLIKELY(list->weight >= journal->budget.congested_weight)) {
        atomic_store_explicit(&journal->congested, ticket, memory_order_relaxed);
    }
    pressing |= list->weight >= journal->budget.prompt_weight;
    bool wakes = (intake->writer_state == WRITER_BATCHES && pressing) ||
                 (intake->writer_state == WRITER_SLEEPS && (pressing || end > start));
    if (wakes) {
        intake->writer_state = WRITER_BUSY;
    }
    warren__unlock(&intake->lock);
    if (wakes) {
        warren__writer_call(journal);
    }
    return ticket;
}

bool warren__journal_reserve(struct journal *journal, size_t changes, size_t bytes)
{
    struct change_list *list = &journal->intake.incoming;
    return changes <= SIZE_MAX / sizeof(struct journal_change) &&
           warren__array_reserve(journal->host, &list->changes,
                                 changes * sizeof(struct journal_change)) &&
           (bytes == 0 || warren__array_reserve(journal->host, &list->bytes, bytes));
}

static ALWAYS_INLINE bool change_add(struct journal *journal, struct journal_change change,
                                     uint64_t bytes)
{
    struct change_list *list = &journal->intake.incoming;
    if (UNLIKELY(!warren__array_push(journal->host, &list->changes, &change, sizeof change))) {
        return false;
    }
    list->weight += CHANGE_WEIGHT + bytes;
    return true;
}

static bool change_definition(struct journal *journal, enum journal_record_kind kind,
                              warren_bytes key, warren_bytes value)
{
    struct buffer *bytes = &journal->intake.incoming.bytes;
    struct journal_change change = {.kind = (uint8_t)kind,
                                    .key_offset = bytes->size,
                                    .key_size = key.size,
                                    .value_size = value.size};
    return warren__journal_reserve(journal, 1, key.size + value.size) &&
           warren__array_push(journal->host, bytes, key.data, key.size) &&
           warren__array_push(journal->host, bytes, value.data, value.size) &&
           change_add(journal, change, key.size + value.size);
}

bool warren__journal_define(struct journal *journal, warren_bytes key, warren_bytes value)
{
    return change_definition(journal, RECORD_DEFINE, key, value);
}

bool warren__journal_undefine(struct journal *journal, warren_bytes key)
{
    return change_definition(journal, RECORD_UNDEFINE, key, (warren_bytes){NULL, 0});
}

bool warren__journal_put(struct journal *journal, struct place place, struct metadata metadata,
                         void *message)
{
    struct payload payload = journal->payload(message);
    struct journal_change change = {.kind = RECORD_PUT,
                                    .queue = place.queue,
                                    .sequence = place.sequence,
                                    .lane = place.lane,
                                    .deadline_ms = metadata.deadline_ms,
                                    .deliveries = metadata.deliveries,
                                    .flags =
                                        (uint8_t)((metadata.redelivered ? ITEM_REDELIVERED : 0) |
                                                  (metadata.transient ? ITEM_TRANSIENT : 0)),
                                    .message = message};
    bool repeats = journal->intake.last_put == message;
    journal->intake.commit_has_put = true;
    journal->intake.last_put = message;
    return change_add(journal, change,
                      repeats ? 0 : (uint64_t)payload.head.size + payload.body.size);
}

static ALWAYS_INLINE bool change_edit(struct journal *journal, enum journal_record_kind kind,
                                      struct place place, uint64_t last, uint32_t deliveries)
{
    return change_add(journal,
                      (struct journal_change){.kind = (uint8_t)kind,
                                              .queue = place.queue,
                                              .sequence = place.sequence,
                                              .last = last,
                                              .lane = place.lane,
                                              .deliveries = deliveries},
                      0);
}

bool warren__journal_amend(struct journal *journal, struct place place, uint32_t deliveries)
{
    return change_edit(journal, RECORD_AMEND, place, place.sequence, deliveries);
}

/* With no room for a removal, it may still lengthen a recent one that it follows. */
static COLD bool change_lengthen(struct journal_intake *intake, struct place place, uint64_t last)
{
    struct journal_change *all = ARRAY_OF(struct journal_change, intake->incoming.changes);
    size_t count = LENGTH_OF(struct journal_change, intake->incoming.changes);
    for (size_t at = count;
         !intake->commit_has_put && at-- > count - MIN_OF(count, CHANGES_KEPT);) {
        struct journal_change *change = &all[at];
        if (change->kind == RECORD_PUT && change->queue == place.queue) {
            return false;
        }
        if (change->kind == RECORD_REMOVE && change->queue == place.queue &&
            change->lane == place.lane && change->last + 1 == place.sequence &&
            ((change->flags & CHANGE_ALONE) || at * sizeof *all >= intake->commit_start)) {
            change->last = last;
            return true;
        }
    }
    return false;
}

static ALWAYS_INLINE bool change_remove(struct journal *journal, struct place place, uint64_t last)
{
    return LIKELY(change_edit(journal, RECORD_REMOVE, place, last, 0)) ||
           change_lengthen(&journal->intake, place, last);
}

bool warren__journal_remove(struct journal *journal, struct place place)
{
    return change_remove(journal, place, place.sequence);
}

bool warren__journal_remove_run(struct journal *journal, const struct run *run)
{
    struct place first = {.queue = run->queue, .sequence = run->first, .lane = run->lane};
    return run->last < run->first || change_remove(journal, first, run->last);
}

bool warren__journal_drop_queue(struct journal *journal, uint64_t queue)
{
    return change_edit(journal, RECORD_DROP, (struct place){.queue = queue}, UINT64_MAX, 0);
}

void warren__journal_load(struct journal *journal, struct journal_load *load)
{
    journal->load(journal, load);
}

void warren__journal_close(struct journal *journal, bool clean)
{
    journal->close(journal, clean);
}
