/*
 * What all the parts of one broker share. Each folder above keeps its own part behind one of the
 * pointers here, and alone takes its locks.
 */
#ifndef WARREN_INSTANCE_INSTANCE_H
#define WARREN_INSTANCE_INSTANCE_H

#include <warren/admin.h>

#include "base/names.h"
#include "base/timers.h"
#include "journal/journal.h"
#include "message/memory.h"

enum {
    MEMORY_LIMIT_MIN_BYTES = 64 * 1024
};

struct warren_broker {
    /* Constant once open. */
    warren_host host;
    warren_broker_options options; /* With defaults filled in, and without `storage` or `error`. */
    struct journal *journal;       /* NULL without storage. */
    bool replicated;
    uint64_t seed;
    uint64_t opened_ms;
    struct catalog *catalog;
    struct vhosts *vhosts;
    struct clients *clients;
    struct admin *admin;

    struct timers timers;
    struct memory memory;

    atomic_bool shut_down;
    atomic_bool stopping;
    atomic_bool trial_is_on; /* See queue/probation.h. */
    atomic_bool lost_track;  /* The journal missed a change, so closing cannot be called clean. */
};

/* The only way to the journal, so that a program that has no storage does not link it. */
struct warren_storage_engine {
    /* Opens the journal and rebuilds the broker from it; a new one gets the vhost "/". */
    warren_status (*recover)(warren_broker *broker, const warren_storage *storage,
                             warren_error *error);
};

/* Whether there is storage, and it takes new data. */
static inline bool warren__storage_works(const warren_broker *broker)
{
    return broker->journal && warren__journal_health(broker->journal) == WARREN_OK;
}

/* 0, or a ticket that bulk work should wait for, as so much has still to be written. */
static inline uint64_t warren__storage_backlog(const warren_broker *broker)
{
    return warren__storage_works(broker) ? warren__journal_congestion(broker->journal) : 0;
}

#endif
