/*
 * Durable state over the storage hooks: definitions by key, and messages by place.
 *
 * The journal keeps its own account of what is live, so reclaiming and recovery need nothing from
 * the broker. It never forgets a change: what storage fails to take is kept, and written once
 * storage works again. Its callbacks run on its own threads, with none of its locks held, and may
 * call it. Only a load's `on_done` may wait for a ticket, since writing never waits for a load.
 *
 * What the core calls on an open journal is all in intake.c and waiting.c, which name nothing in
 * the journal's other files. So a static link takes the rest only if a backend names the engine.
 */
#ifndef WARREN_JOURNAL_JOURNAL_H
#define WARREN_JOURNAL_JOURNAL_H

#include <warren/storage.h>

#include "base/list.h"
#include "base/os.h"
#include "message/waiter.h"

struct carver;
struct journal;
struct memory;

/*
 * Where a message is kept. A queue id is never reused, and within a queue a sequence number is
 * not reused while the journal is open. Puts need not come in the order of their sequences.
 */
struct place {
    uint64_t queue;
    uint64_t sequence;
    uint16_t lane;
};

/* What is kept beside a message, for each place that holds it. */
struct metadata {
    uint64_t deadline_ms; /* NEVER if there is none. */
    uint32_t deliveries;
    bool redelivered;
    bool transient; /* Only paged out: it needs no sync, and recovery drops it. */
};

/* A message as bytes. The journal tells the body apart only so that it can total its sizes. */
struct payload {
    warren_bytes head;
    warren_bytes body;
    void *message; /* In a load with a carver: NULL, or a message to retain instead of copying. */
};

/* Neighbouring messages of one lane: all those that are live from `first` to `last`. */
struct run {
    uint64_t queue;
    uint16_t lane;
    uint64_t first;
    uint64_t last;
    uint64_t count;
    uint64_t body_bytes;
    uint64_t earliest_ms; /* No later than any deadline in it; NEVER if it has none. */
};

struct journal_options {
    const warren_host *host; /* Outlives the journal. */
    warren_storage storage;  /* The journal closes it, even if opening fails. */

    /* What the journal allocates is charged to this, and its messages are this memory's. It may be
     * NULL: they are then opaque, and shared only by puts that follow each other. */
    struct memory *memory;
    size_t budget_bytes; /* What it means to use. 0: an eighth of the memory's bound. */

    /* A recovered run's payloads come to about this at most, unless it is a single message. */
    size_t run_bytes;

    /* Recovery calls these from warren__journal_open, and fails if they do. Definitions come
     * first, in the byte order of their keys; then each lane's runs, in order and disjoint. */
    warren_status (*on_definition)(void *context, warren_bytes key, warren_bytes value);
    warren_status (*on_run)(void *context, const struct run *run);

    /* How a put's message is read and let go. The journal holds one reference for each put, from
     * the call until the message can be read back from storage. All are hooks; `payload` may
     * give the same bytes only as long as that reference lasts. */
    struct payload (*payload)(const void *message);
    void (*retain)(void *message);
    void (*release)(void *message);

    void *context;
    warren_error *error;
};

warren_status warren__journal_open(const struct journal_options *options,
                                   struct journal **out_journal);

/*
 * Finishes every load and waiter, syncs, and frees the journal. `clean` promises that each
 * delivered message was removed or amended. Without that, the next recovery marks all of today's
 * messages redelivered, for good.
 */
void warren__journal_close(struct journal *journal, bool clean);

/* Higher than any sequence number that recovery met, live or not. */
uint64_t warren__journal_next_sequence(const struct journal *journal);

/* Messages with a lower sequence number were there at a crash. */
uint64_t warren__journal_doubted_below(const struct journal *journal);

/* Higher than any queue id that recovery met, live or not. */
uint64_t warren__journal_next_queue(const struct journal *journal);

/* ---- Changes ------------------------------------------------------------------------------- */

/*
 * Changes are made between begin and commit, and survive a crash all together or not at all. Begin
 * takes the journal's lock, which comes before any queue's. Nothing here waits for storage.
 */
void warren__journal_begin(struct journal *journal);

/*
 * Returns a ticket for all changes so far. Tickets never decrease. An `urgent` commit is synced as
 * soon as possible; any other is written soon, and synced with the next one that is.
 */
uint64_t warren__journal_commit(struct journal *journal, bool urgent);

/*
 * Makes room for `changes` more calls below, with `bytes` of keys and values among them, which
 * then cannot fail. Without it they return false when there is no memory.
 */
bool warren__journal_reserve(struct journal *journal, size_t changes, size_t bytes);

/* Both are copied. Defining a key again replaces its value. */
bool warren__journal_define(struct journal *journal, warren_bytes key, warren_bytes value);

bool warren__journal_undefine(struct journal *journal, warren_bytes key);

/*
 * On success, takes over one reference to `message`, whose head and body are each under 4 GiB.
 * It is released only once it is synced, transient or not. Its bytes are written once for puts
 * that follow each other, and for transient puts that come while any earlier one is still live.
 */
bool warren__journal_put(struct journal *journal, struct place place, struct metadata metadata,
                         void *message);

/* Records that a message was requeued: it is redelivered, with this count. */
bool warren__journal_amend(struct journal *journal, struct place place, uint32_t deliveries);

/* A place that is empty, or in a dropped queue, is ignored here and by amend. */
bool warren__journal_remove(struct journal *journal, struct place place);

/* Removes a whole run, whose first and last sequences are all that is read. */
bool warren__journal_remove_run(struct journal *journal, const struct run *run);

/* Removes all of a queue's messages. No put for it may follow. */
bool warren__journal_drop_queue(struct journal *journal, uint64_t queue);

/* ---- Waiting ------------------------------------------------------------------------------- */

/*
 * WARREN_OK if the ticket is synced, WARREN_PENDING if not yet, and WARREN_ERR_UNKNOWN if it is
 * not synced and storage has failed since it was issued. Takes no lock.
 */
warren_status warren__journal_outcome(const struct journal *journal, uint64_t ticket);

/* Has the ticket synced if need be, and waits for its outcome. */
warren_status warren__journal_wait(struct journal *journal, uint64_t ticket);

/*
 * Has the ticket synced if need be, and rings the waiter when it has an outcome. A waiter that
 * is waiting already keeps the earlier of its tickets. False, with no ring, if it has one now.
 * Not between begin and commit.
 */
bool warren__journal_watch(struct journal *journal, struct waiter *waiter, uint64_t ticket);

/* Afterwards, the waiter is not being rung and will not be. */
void warren__journal_unwatch(struct journal *journal, struct waiter *waiter);

/* WARREN_OK, or WARREN_ERR_FULL or _STORAGE while new data should be refused. Takes no lock. */
warren_status warren__journal_health(const struct journal *journal);

/*
 * 0, or a ticket that those who make many changes should wait for, because so much is waiting to be
 * written. Takes no lock.
 */
uint64_t warren__journal_congestion(const struct journal *journal);

uint64_t warren__journal_stored_bytes(const struct journal *journal);

/* ---- Reading back -------------------------------------------------------------------------- */

/* The caller's, until `on_done`. */
struct journal_load {
    struct run run; /* Its queue, lane, first and last say what to read. */
    uint64_t only;  /* If not 0, bit i says whether `run.first + i` is wanted; no later one is. */

    /* Optional. With it, a message that is shared or large is made here, or found in memory. The
     * loads of one account count as one when loads take turns. */
    struct carver *carver;

    /* For each live message, in order. `payload` is borrowed. False ends the load. */
    bool (*on_message)(struct journal_load *load, uint64_t sequence, struct metadata metadata,
                       struct payload payload);

    /* Last. WARREN_OK even if damaged messages were skipped; any other status is worth a retry. */
    void (*on_done)(struct journal_load *load, warren_status status);

    /* The journal's own. */
    struct list link;
    struct list behind;
    uint64_t next;
};

/*
 * Starts a load, which sees every earlier commit, even while storage cannot be written, and does
 * not hold up syncs. Its hooks are called one at a time, but perhaps on different threads, and
 * beside those of other loads. It takes only a leaf lock, so it may be called under any of the
 * broker's.
 */
void warren__journal_load(struct journal *journal, struct journal_load *load);

/* Copies all that is committed into empty storage, and leaves that open. */
warren_status warren__journal_backup(struct journal *journal, const warren_storage *destination,
                                     warren_error *error);

#endif
