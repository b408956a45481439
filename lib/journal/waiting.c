#include "journal/waiting.h"

warren_status warren__journal_outcome(const struct journal *journal, uint64_t ticket)
{
    if (ticket <= atomic_load_explicit(&journal->synced, memory_order_acquire)) {
        return WARREN_OK;
    }
    return ticket <= atomic_load_explicit(&journal->failed, memory_order_acquire)
               ? WARREN_ERR_UNKNOWN
               : WARREN_PENDING;
}

/* An empty, urgent commit asks for everything so far. */
static void waiting_ask_for_sync(struct journal *journal, uint64_t ticket)
{
    if (ticket > atomic_load_explicit(&journal->intake.wanted, memory_order_relaxed)) {
        warren__journal_begin(journal);
        warren__journal_commit(journal, true);
    }
}

warren_status warren__journal_wait(struct journal *journal, uint64_t ticket)
{
    warren_status outcome = warren__journal_outcome(journal, ticket);
    if (outcome != WARREN_PENDING) {
        return outcome;
    }
    waiting_ask_for_sync(journal, ticket);
    warren__mutex_lock(&journal->waiter_lock);
    while ((outcome = warren__journal_outcome(journal, ticket)) == WARREN_PENDING) {
        warren__condition_wait(&journal->outcome_known, &journal->waiter_lock, NEVER);
    }
    warren__mutex_unlock(&journal->waiter_lock);
    return outcome;
}

bool warren__journal_watch(struct journal *journal, struct waiter *waiter, uint64_t ticket)
{
    waiting_ask_for_sync(journal, ticket);
    warren__mutex_lock(&journal->waiter_lock);
    bool pending = warren__journal_outcome(journal, ticket) == WARREN_PENDING;
    if (pending && !warren__list_is_empty(&waiter->link)) {
        waiter->ticket = MIN_OF(waiter->ticket, ticket);
    } else if (pending) {
        waiter->ticket = ticket;
        warren__list_append(&journal->waiters, &waiter->link);
    }
    warren__mutex_unlock(&journal->waiter_lock);
    return pending;
}

void warren__journal_unwatch(struct journal *journal, struct waiter *waiter)
{
    warren__mutex_lock(&journal->waiter_lock);
    warren__list_remove(&waiter->link);
    warren__mutex_unlock(&journal->waiter_lock);
}

void warren__waiters_announce(struct journal *journal, uint64_t synced, uint64_t failed)
{
    if (synced <= journal->synced && failed <= journal->failed) {
        return;
    }
    warren__mutex_lock(&journal->waiter_lock);
    journal->synced = MAX_OF(synced, journal->synced);
    journal->failed = MAX_OF(failed, journal->failed);
    LIST_EACH (link, &journal->waiters) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        if (warren__journal_outcome(journal, waiter->ticket) != WARREN_PENDING) {
            warren__list_remove(link);
            warren__waiter_ring(waiter);
        }
    }
    warren__mutex_unlock(&journal->waiter_lock);
    pthread_cond_broadcast(&journal->outcome_known);
}

warren_status warren__journal_health(const struct journal *journal)
{
    return atomic_load_explicit(&journal->health, memory_order_relaxed);
}

uint64_t warren__journal_congestion(const struct journal *journal)
{
    uint64_t ticket = atomic_load_explicit(&journal->congested, memory_order_relaxed);
    return ticket && warren__journal_outcome(journal, ticket) == WARREN_PENDING ? ticket : 0;
}

uint64_t warren__journal_stored_bytes(const struct journal *journal)
{
    return atomic_load_explicit(&journal->store.bytes, memory_order_relaxed);
}

uint64_t warren__journal_doubted_below(const struct journal *journal)
{
    return journal->recovered.redelivered_below;
}
