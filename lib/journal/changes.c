#include "journal/changes.h"
#include "journal/log.h"

static void changes_empty(struct change_list *list)
{
    list->changes.size = list->bytes.size = 0;
    list->weight = 0;
}

/* Without memory they stay where they are, for next time. */
static void changes_join(const warren_host *host, struct change_list *to, struct change_list *from)
{
    if (!warren__array_reserve(host, &to->changes, from->changes.size) ||
        !warren__array_reserve(host, &to->bytes, from->bytes.size)) {
        return;
    }
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, from->changes); i++) {
        struct journal_change *change = &ARRAY_OF(struct journal_change, from->changes)[i];
        if (change->kind == RECORD_DEFINE || change->kind == RECORD_UNDEFINE) {
            change->key_offset += to->bytes.size;
        }
    }
    warren__array_push(host, &to->changes, from->changes.data, from->changes.size);
    warren__array_push(host, &to->bytes, from->bytes.data, from->bytes.size);
    to->weight += from->weight;
    to->ticket = from->ticket;
    changes_empty(from);
}

void warren__changes_take(struct journal *journal)
{
    struct journal_intake *intake = &journal->intake;
    warren__mutex_lock(&journal->store.lock);
    warren__lock(&intake->lock);
    if (journal->pending.changes.size == 0) {
        struct change_list spare = journal->pending;
        journal->pending = intake->incoming;
        intake->incoming = spare;
        intake->incoming.ticket = journal->pending.ticket;
    } else if (!journal->log.unapplied) {
        changes_join(journal->host, &journal->pending, &intake->incoming);
    }
    journal->wanted = intake->wanted;
    if (atomic_load_explicit(&journal->congested, memory_order_relaxed) != 0) {
        atomic_store_explicit(&journal->congested, 0, memory_order_relaxed);
    }
    warren__unlock(&intake->lock);
    warren__mutex_unlock(&journal->store.lock);
}

void warren__changes_release(struct journal *journal, const struct buffer *changes)
{
    const struct journal_change *all = ARRAY_OF(struct journal_change, *changes);
    for (size_t i = 0; i < LENGTH_OF(struct journal_change, *changes); i++) {
        if (all[i].message) {
            journal->release(all[i].message);
        }
    }
}

static bool changes_shrink(const warren_host *host, struct change_list *list)
{
    size_t kept = CHANGES_KEPT * sizeof(struct journal_change);
    warren__array_shrink(host, &list->changes, kept);
    warren__array_trim(host, &list->bytes);
    return list->changes.size > 0 || warren__array_reserve(host, &list->changes, kept);
}

bool warren__changes_shrink(struct journal *journal)
{
    warren__mutex_lock(&journal->store.lock);
    bool ready = changes_shrink(journal->host, &journal->pending);
    warren__lock(&journal->intake.lock);
    if (journal->intake.incoming.changes.size == 0) {
        ready &= changes_shrink(journal->host, &journal->intake.incoming);
    }
    warren__unlock(&journal->intake.lock);
    warren__mutex_unlock(&journal->store.lock);
    return ready;
}

void warren__changes_finish(struct journal *journal)
{
    struct buffer finished = journal->pending.changes;
    warren__mutex_lock(&journal->store.lock);
    changes_empty(&journal->pending);
    warren__mutex_unlock(&journal->store.lock);
    warren__changes_release(journal, &finished);
    if (finished.capacity + journal->pending.bytes.capacity > journal->budget.bytes / 4) {
        (void)warren__changes_shrink(journal);
        (void)warren__log_shrink(journal);
    }
}

void warren__changes_free(struct journal *journal, struct change_list *list)
{
    warren__changes_release(journal, &list->changes);
    warren__buffer_free(journal->host, &list->changes);
    warren__buffer_free(journal->host, &list->bytes);
}
