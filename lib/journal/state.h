/*
 * What the journal's files share.
 *
 * A change is first `incoming`, then `pending` while the writer stores it, and then in the index.
 * So the index holds only what storage has, and a snapshot of it is always safe to take; and
 * whoever wants the present lays the two lists over it.
 *
 * Lock order: the store's lock, then `intake.lock`. `signal_lock` and `waiter_lock` are leaves.
 */
#ifndef WARREN_JOURNAL_STATE_H
#define WARREN_JOURNAL_STATE_H

#include "base/lock.h"
#include "journal/extent.h"

enum {
    /* Among the flags. */
    CHANGE_ALONE = 0x80, /* Its commit has no put. */
    CHANGE_LEADS = 0x40, /* It is the first of its commit. */

    /* Each list always has room for this many, so removals go on when there is no memory. */
    CHANGES_KEPT = 128
};

struct journal_change {
    union {
        struct {
            uint64_t queue;
            uint64_t sequence;
            union {
                uint64_t last;        /* Of a removal or an amendment. */
                uint64_t deadline_ms; /* Of a put. */
            };
        };
        struct {
            size_t key_offset; /* In the list's bytes, where the value follows. */
            size_t key_size;
            size_t value_size;
        };
    };
    void *message;
    uint32_t deliveries;
    uint16_t lane;
    uint8_t kind;  /* A journal_record_kind; or 0, once it no longer matters. */
    uint8_t flags; /* Those of an item. */
};

struct change_list {
    struct buffer changes; /* struct journal_change */
    struct buffer bytes;
    uint64_t weight; /* About how many bytes it will take in the log. */
    uint64_t ticket; /* Of its last commit. */
};

/* What it takes to wake the writer. */
enum writer_state {
    WRITER_BUSY,    /* Nothing: it will look again. */
    WRITER_BATCHES, /* Something urgent. */
    WRITER_SLEEPS   /* Anything. */
};

struct journal_intake {
    /* Guarded by lock, which begin takes. */
    struct lock lock;
    enum writer_state writer_state;
    struct change_list incoming;
    size_t commit_start; /* Where in `incoming.changes` this commit's are. */
    bool commit_has_put;
    const void *last_put;    /* Its message, which a put that follows does not weigh again. */
    _Atomic uint64_t wanted; /* The last ticket that should be synced; may be read without. */
};

/* The writer's own, and recovery's before it starts. */
struct journal_log {
    struct stored_object *segment; /* Being appended to, or NULL. */
    uint64_t serial;
    uint64_t synced_serial;
    bool sealed; /* The last batch is empty, and so vouches for those before it. */

    /* Recovery would replay this much. */
    uint64_t bytes;
    uint64_t changes;

    uint64_t snapshot_id;
    uint64_t snapshot_estimate;
    bool snapshot_due; /* The log has a doubtful end, and nothing may follow it. */

    /* The batch in hand. */
    struct buffer records;
    struct buffer lasting; /* The same without transient puts, if it has any. */
    struct buffer parts;
    size_t applied_size; /* Of its records, which is short if memory ran out. */
    bool unapplied;
};

/* Guarded by the journal's signal_lock. */
struct journal_loader {
    struct journal *journal;
    pthread_t thread;
    const void *owner;   /* Of the load in hand, or NULL. */
    struct stored_at at; /* The large message that it reads, or last wanted to. */
    bool claims;
    struct list followers; /* Loads that want the same. */
};

struct journal_loading {
    pthread_cond_t wakes;
    struct list line;
    bool stops;
    bool starting;
    size_t started;
    struct journal_loader loaders[LOADERS_MAX];
};

struct journal {
    /* Constant once open. The first two are pointers so that intake.c need not name them. */
    void (*close)(struct journal *journal, bool clean);
    void (*load)(struct journal *journal, struct journal_load *load);
    const warren_host *host; /* The budget's. */
    struct payload (*payload)(const void *message);
    void (*retain)(void *message);
    void (*release)(void *message);
    uint64_t object_bytes;
    struct journal_counters recovered;
    pthread_t writer;

    struct journal_budget budget;

    /* Atomic, and set by the writer; but commits raise `congested`. */
    _Atomic uint64_t synced;
    _Atomic uint64_t failed;
    _Atomic uint64_t congested;
    _Atomic warren_status health;

    char before_intake[CACHE_LINE];
    struct journal_intake intake;
    char after_intake[CACHE_LINE];

    /* Guarded by signal_lock, though the writer may watch `writer_called` without. */
    struct mutex signal_lock;
    pthread_cond_t writer_wakes;

    atomic_bool writer_called;
    bool writer_stops;
    struct journal_loading loading;

    /* Guarded by waiter_lock. */
    struct mutex waiter_lock;
    pthread_cond_t outcome_known;
    struct list waiters;

    /* Guarded by the store's lock. */
    struct journal_index index;
    struct change_list pending;
    atomic_bool unpinned; /* An object that upkeep passed over can go now. */

    /* The writer's. */
    struct journal_log log;
    uint64_t written; /* The last ticket that is in the index. */
    uint64_t wanted;
    uint64_t reserve_bytes; /* When it was last adjusted or spent. */
    bool broken;            /* The log failed, and waits to be repaired. */
    bool salvaged;          /* The latest repair got rid of pending changes. */
    bool upkeep_due;
    bool evicting;
    bool merging;
    size_t merged_bytes; /* What the extents took when merging last ended. */
    size_t pruned_bytes; /* What the journal used when the index was last pruned. */

    struct object_store store;
};

static inline struct journal_edit warren__change_edit(const struct journal_change *change)
{
    return (struct journal_edit){.first = change->sequence,
                                 .last = change->last,
                                 .deliveries = change->deliveries,
                                 .amends = change->kind == RECORD_AMEND};
}

/* An item that is nowhere yet. */
static inline struct journal_item warren__change_item(const struct journal_change *change,
                                                      struct payload payload)
{
    return (struct journal_item){
        .sequence = change->sequence,
        .deadline_ms = change->deadline_ms,
        .head_size = (uint32_t)payload.head.size,
        .body_size = (uint32_t)payload.body.size,
        .marks = warren__item_marks(change->deliveries,
                                    change->flags & (ITEM_REDELIVERED | ITEM_TRANSIENT))};
}

/* Wakes the writer. It is in intake.c. */
void warren__writer_call(struct journal *journal);

/* For opening, in recover.c and handover.c. */
warren_status warren__journal_recover(struct journal *journal, warren_error *error);
warren_status warren__journal_hand_over(struct journal *journal,
                                        const struct journal_options *options);

#endif
