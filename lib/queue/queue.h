/*
 * One queue's messages, from arrival to delivery.
 *
 * A queue has two sides, so that a publisher and a consumer seldom touch the same cache line. The
 * tail is only an inbox. Every rule is applied on the head side, by warren__queue_advance, which
 * first collects the inbox. A publisher may leave a message in the inbox only while the *gate*
 * says that no rule could apply to it yet; otherwise it advances the queue itself. Whoever looks
 * at a queue advances it first, so the inbox cannot be observed.
 *
 * The way out has its counterpart, the *loan*, which cannot be observed either: see loan.h.
 *
 * Routing, names and dead-lettering belong to the broker, which finds its work in a follow-up.
 *
 * Lock order: the journal, head, then tail or one ledger's lock.
 */
#ifndef WARREN_QUEUE_QUEUE_H
#define WARREN_QUEUE_QUEUE_H

#include <warren/admin.h>

#include "base/lock.h"
#include "journal/journal.h"
#include "queue/backlog.h"
#include "queue/ledger.h"
#include "queue/settings.h"

/* What a vhost's queues share. */
struct queue_services {
    const warren_host *host;
    struct timers *timers;
    struct account *account;
    struct journal *journal; /* NULL without storage. */
    size_t run_bytes;        /* About how much is paged in at a time. */
    uint64_t ack_timeout_ms; /* The default, or NEVER. */
    const atomic_bool *shut_down;
    const atomic_bool *stopping; /* Once set, no load starts. */

    atomic_bool *lost_track;  /* Set if the journal misses a change. */
    atomic_bool *trial_is_on; /* One for the broker. See probation.h. */

    /* Deals with the follow-up of a timer or a load. */
    void (*finish)(const struct queue_services *services, struct follow_up *after);

    /* Goes on maintaining a queue that was put off. */
    void (*on_put_off)(struct timer *timer);

    /* Acts on claimed deliveries' outcomes and retires them, which may end a turn of a sweep. */
    void (*settle)(struct ledger *ledger, struct chain claimed, bool is_sweep);

    /* 0, or the ticket that bulk work is put off for. At a shutdown, a timer's waits instead. */
    uint64_t (*storage_backlog)(const struct queue_services *services, bool is_timer);

    const char *(*name_of)(const struct queue *queue);
};

/* Finishes a follow-up. Hold no lock. */
static inline void warren__services_follow_up(const struct queue_services *services,
                                              struct follow_up *after)
{
    if (!warren__follow_up_is_empty(after)) {
        services->finish(services, after);
    }
    warren__memory_notify(services->account->memory);
}

enum {
    INBOX_AHEAD_ENTRIES = 16
};

struct inbox {
    struct entry *entries;
    uint32_t count;
    uint32_t capacity;
};

enum consumer_state {
    CONSUMER_DETACHED,
    CONSUMER_ABSENT,    /* It will come to the queue when it wants a message. */
    CONSUMER_AVAILABLE, /* In `available`: it may have room. */
    CONSUMER_ALERTED,   /* In `alerted`: it has been told that there are messages. */
    CONSUMER_PARKED     /* One of its `siblings` is available or alerted in its place. */
};

/* See held.h. */
struct held {
    uint64_t due_ms;
    uint64_t stuck_since_ms; /* 0 if the first has not been tried. */
    uint64_t round_due_ms;
    uint64_t round_last;
    uint64_t trying_bytes;
    uint32_t trying_count; /* In the block that a turn has taken out. */
    bool is_in_round;
};

struct queue {
    /* Constant. */
    const struct queue_services *services;
    struct counted *owner;
    uint64_t id;
    struct traits traits;
    bool stored;     /* Its persistent messages are in the journal. */
    bool stores_all; /* So are the others. */

    /* Atomic copies, for those who hold no lock or only the other side's. */
    atomic_bool lazy;
    atomic_bool counts_deliveries;
    atomic_bool records_deliveries; /* In the journal, as they are handed over. See probation.h. */
    _Atomic uint64_t doubted_below; /* 0 unless it does. */
    _Atomic uint64_t ack_timeout_ms;

    /* What is seldom touched keeps the busy parts on cache lines of their own. */
    struct timer timer;
    struct timer put_off; /* While it is set, it stands for a follow-up that has the queue. */

    /* `arrived_bytes` less this is no less than what the queue holds. Changed under head. */
    _Atomic uint64_t gone_bytes;
    atomic_uint doubted_deliveries;
    atomic_uint inbox_priority; /* The highest in the inbox. */

    /* Seldom touched too, and guarded by head. */
    uint64_t page_down_to;  /* Resident bytes that paging is to leave, or NEVER. */
    uint64_t kept_sequence; /* Just loaded for a reader, so not to be paged again for a while. */
    uint64_t kept_until_ns;
    uint64_t unpaged_bytes; /* What a lazy queue could not page when it last tried. */

    uint64_t last_used_ms;
    struct list load_waiters;
    struct list reclaim_link; /* This one is guarded by the lock of its list. */
    uint64_t corrupt_count;   /* Messages that a load did not find, still to be counted. */
    struct list discarded;    /* Blocks that were purged or deleted, by their `kind_link`. */
    warren_reason discard_reason;
    bool probation_lapsed;
    bool has_trial;

    /* It was deleted with messages leaving, so the journal keeps its messages until they have left.
     */
    bool outlives_deletion;
    bool awaits_unstoring;

    uint64_t awaited_until_ms;
    struct held held;

    /* Guarded by tail. While the gate is shut, head guards the inbox and sequence. */
    struct lock tail;
    uint32_t gate_room;
    struct inbox inbox;
    uint64_t next_sequence;
    uint64_t gate_bytes;
    _Atomic uint64_t arrived_bytes; /* The weight of all that ever came. Anyone may read it. */
    uint64_t gate_deadline_ms;      /* The timer will advance the queue by then. */
    uint64_t gate_ttl_ms;
    uint8_t gate_priority; /* As inbox_priority. */
    atomic_bool stirred;   /* Something has arrived since the inbox was last collected. */
    char apart_from_head[CACHE_LINE - sizeof(uint64_t)];

    /* Guarded by head. */
    struct lock head;
    bool gate_open;
    bool deleted;
    bool in_follow_up;  /* Some thread has it in a follow-up. */
    bool stalled;       /* Something failed for want of memory or storage, and is to be retried. */
    bool unfinished;    /* Expiring or trimming has been left for another turn. */
    bool leaving_waits; /* What is leaving has nowhere to go until the timer fires. */
    bool wants_room;
    uint8_t retry_ms;
    bool has_paged;
    bool was_read; /* Something has been paged in. */
    bool has_exclusive_consumer;
    bool has_loan;           /* To `taker`. */
    uint8_t streak;          /* How many times in a row `taker` has come. */
    warren_consumer *taker;  /* Unless it has a loan, it may be gone. */
    uint32_t last_collected; /* How many the inbox last gave. */
    uint32_t inbox_wanted;
    uint32_t requeue_holds;   /* Sweeps that are bringing back what comes before the lanes. */
    uint64_t collected_bytes; /* Of `arrived_bytes`. */
    uint64_t granted_bytes;   /* What gate_bytes was last set to. */
    uint64_t granted_deadline_ms;
    struct backlog backlog;
    struct inbox intake; /* Collected, and empty unless there was no memory to file it. */

    struct list holders;   /* Consumers and getters, oldest first, until they are freed. */
    struct list available; /* By priority, then in turn. */
    struct list alerted;
    uint32_t consumer_count;
    uint32_t eager_count;     /* Available and not returning: they need the gate shut. */
    uint32_t returning_count; /* Available and returning. */
    bool alerted_descriptor;  /* Which must not stay readable once the queue is empty. */
    warren_consumer *active;  /* The single active consumer. */
    warren_consumer *awaited; /* No consumer is served until this one has settled all it has. */

    const struct settings *settings; /* One allocation with its strings, unless all are defaults. */

    struct queue *next_to_maintain;
    bool turn_is_taken; /* A thread is maintaining it just now. */
    struct turn_waiter *turn_waiters;
    struct load *load;
    warren_status load_status; /* How the last one ended. */
    struct seen_ids *seen;
    uint64_t timer_due_ms;
    warren_counters *counters; /* From its first message on. */
};

/* How many messages one advance expires or trims. */
enum {
    QUEUE_DROPS_AT_ONCE = 1024
};

/* Takes the head lock, and ends any loan. */
void warren__queue_lock(struct queue *queue);

static inline void warren__queue_unlock(struct queue *queue)
{
    warren__unlock(&queue->head);
}

/* The caller has zeroed it and set the constant fields. Configuring comes next. */
void warren__queue_init(struct queue *queue, uint64_t first_sequence);

/* It must have been retired, unless it never held a message or set its timer. */
void warren__queue_destroy(struct queue *queue);

/* A copy of settings as the queue would have them, or NULL if there is no memory. */
const struct settings *warren__queue_keep_settings(const struct queue *queue,
                                                   struct settings settings);
void warren__queue_free_settings(const warren_host *host, const struct settings *settings);

/* Takes over such a copy, and applies it to what the queue holds and what comes later. */
void warren__queue_configure(struct queue *queue, const struct settings *kept,
                             struct follow_up *after);

/* A new queue is `in_follow_up` until this. If its x-expires has run out, its timer deletes it. */
void warren__queue_start(struct queue *queue, bool is_configured);

/* ---- Arriving ------------------------------------------------------------------------------ */

struct arrival {
    struct message *message;
    uint64_t ttl_ms;   /* The message's own, or NEVER. */
    uint64_t delay_ms; /* 0 for none. */
    uint64_t start_ms; /* Filled in when first needed; 0 until then. */
    uint32_t deliveries;
    unsigned flags; /* Of its entry. */

    warren_bytes id; /* For de-duplication. A stored queue that does that needs the journal open. */
    bool again;      /* The queue had accepted it before a delay, so cannot refuse it. */
    bool is_held;    /* As a dead letter. It comes `again`. */
    bool keeps_refusal; /* If refused, it stays with the sender and is no loss. */

    /* Results. */
    struct entry entry;
    unsigned lane;
};

enum admission {
    ADMITTED, /* The queue has taken over one reference. */
    ADMISSION_REFUSED,
    ADMISSION_REFUSED_AND_KEPT, /* It has taken the reference, to dead-letter the message. */
    ADMISSION_DUPLICATE,
    ADMISSION_GONE,
    ADMISSION_NO_MEMORY
};

enum admission warren__queue_admit(struct queue *queue, struct arrival *arrival,
                                   struct follow_up *after);

/* Whether a message with a body of this size would be refused just now. */
bool warren__queue_would_refuse(struct queue *queue, size_t body_size, struct follow_up *after);

enum {
    NORMAL_PRIORITY_MAX = 4 /* In a queue with two priorities. */
};

/* For an arrival. What an earlier version stored may be in another lane. */
static inline unsigned warren__queue_lane_of(const struct queue *queue,
                                             const struct message *message)
{
    unsigned priority = warren__message_priority(message);
    return queue->traits.two_priorities ? priority > NORMAL_PRIORITY_MAX
                                        : MIN_OF(priority, queue->traits.max_priority);
}

/* A time to live this long is counted from the rough clock, and so may end 0.2% late. */
enum {
    ROUGH_SPAN_MIN_MS = 500 * ROUGH_CLOCK_SLACK_MS
};

/* A time to live of zero is over already, however the clock is rounded. */
static ALWAYS_INLINE uint64_t warren__arrival_deadline(const struct queue *queue,
                                                       struct arrival *arrival, uint64_t span_ms)
{
    if (LIKELY(span_ms == NEVER)) {
        return NO_DEADLINE;
    }
    if (span_ms >= ROUGH_SPAN_MIN_MS && !arrival->delay_ms) {
        return warren__soon_ms(queue->services->timers) + span_ms;
    }
    if (!arrival->start_ms) {
        arrival->start_ms = warren__start_ms(queue->services->timers);
    }
    return span_ms ? arrival->start_ms + span_ms : arrival->start_ms - 1;
}

/* For whoever guards the inbox. */
static ALWAYS_INLINE void warren__queue_count_arrival(struct queue *queue,
                                                      const struct entry *entry)
{
    uint64_t before = atomic_load_explicit(&queue->arrived_bytes, memory_order_relaxed);
    atomic_store_explicit(&queue->arrived_bytes, before + warren__entry_weight(entry),
                          memory_order_relaxed);
}

/* Leaves the message in the inbox if the gate allows. If not, it has to be admitted. */
static ALWAYS_INLINE bool warren__queue_pass_gate(struct queue *queue, struct arrival *arrival,
                                                  struct entry *out_entry)
{
    struct message *message = arrival->message;
    uint32_t size = message->body_size;
    warren__lock(&queue->tail);
    uint64_t ttl_ms = MIN_OF(arrival->ttl_ms, queue->gate_ttl_ms);
    uint64_t deadline_ms = warren__arrival_deadline(queue, arrival, ttl_ms);
    if (UNLIKELY(!queue->gate_room || size > queue->gate_bytes || !ttl_ms ||
                 deadline_ms < queue->gate_deadline_ms || arrival->delay_ms || arrival->again)) {
        warren__unlock(&queue->tail);
        return false;
    }
    queue->gate_room--;
    queue->gate_bytes -= size;
    struct entry entry = {message, queue->next_sequence++,
                          warren__entry_state(deadline_ms, 0, arrival->flags)};
    warren__queue_count_arrival(queue, &entry);
    struct entry *place = &queue->inbox.entries[queue->inbox.count++];
    *place = entry;
    /* The other side has just read these lines, and the next lock would wait for each in turn. */
    if (LIKELY(queue->gate_room > INBOX_AHEAD_ENTRIES)) {
        warren__prefetch_to_write(place, INBOX_AHEAD_ENTRIES * sizeof entry);
        for (size_t ahead = 2;
             UNLIKELY(place == queue->inbox.entries) && ahead < INBOX_AHEAD_ENTRIES; ahead += 2) {
            warren__prefetch_to_write(place, ahead * sizeof entry);
        }
    }
    if (UNLIKELY(warren__message_priority(message)) &&
        warren__queue_lane_of(queue, message) > queue->gate_priority) {
        queue->gate_priority = (uint8_t)warren__queue_lane_of(queue, message);
        atomic_store_explicit(&queue->inbox_priority, queue->gate_priority, memory_order_relaxed);
    }
    atomic_store_explicit(&queue->stirred, true, memory_order_relaxed);
    warren__unlock(&queue->tail);
    *out_entry = entry;
    return true;
}

/* ---- With the head lock held -------------------------------------------------------------- */

/* Collects the inbox, then dispatches, expires and trims, and sets the timer and the gate. */
void warren__queue_advance(struct queue *queue, struct follow_up *after);

/* The same, where the message with the sequence `fresh` is delivered even if it has expired. */
void warren__queue_advance_fresh(struct queue *queue, uint64_t fresh, struct follow_up *after);

/* Files what is in the inbox, and sets the gate or shuts it. False if memory ran out. */
bool warren__queue_collect(struct queue *queue, bool shut);

/* Whether the gate no longer suits the queue. */
bool warren__queue_gate_is_stale(const struct queue *queue);

/* Frees the inbox, with any message in it. The gate is shut, or the queue unused. */
void warren__queue_free_inbox(struct queue *queue);

/* Tells consumers that are spinning to look again. */
static inline void warren__queue_stir(struct queue *queue)
{
    atomic_store_explicit(&queue->stirred, true, memory_order_relaxed);
}

/* Has the queue advanced again shortly, because something failed. */
void warren__queue_stall(struct queue *queue);

/* Has the timer fire by then, or after the pause between retries. */
void warren__queue_wake_by(struct queue *queue, uint64_t due_ms);
void warren__queue_retry_later(struct queue *queue);

/* Has whoever maintains the queue reclaim some memory. */
void warren__queue_want_room(struct queue *queue, struct follow_up *after);

/* Takes out what has expired, or come to the end of its delay. */
void warren__queue_expire(struct queue *queue, struct follow_up *after);

/* Drops the head while the queue is over a length limit. */
void warren__queue_trim(struct queue *queue, struct follow_up *after);

/*
 * The next message that can be delivered. On the way it drops expired ones, except the sequence
 * `fresh`. It finds none, though some are ready, if that takes another turn or a sweep holds them.
 */
struct front warren__queue_find_front(struct queue *queue, uint64_t fresh, struct follow_up *after);

/* See probation.h. */
static ALWAYS_INLINE bool warren__queue_doubts(const struct queue *queue, const struct entry *entry)
{
    return UNLIKELY(entry->sequence <
                    atomic_load_explicit(&queue->doubted_below, memory_order_relaxed));
}

static ALWAYS_INLINE bool warren__queue_may_be_due(const struct queue *queue,
                                                   const struct entry *entry)
{
    return UNLIKELY(warren__entry_deadline(entry) != NO_DEADLINE) &&
           warren__entry_deadline(entry) <= warren__soon_ms(queue->services->timers);
}

static ALWAYS_INLINE struct front warren__queue_front(struct queue *queue, uint64_t fresh,
                                                      struct follow_up *after)
{
    struct front front = warren__backlog_front(&queue->backlog);
    if (LIKELY(!queue->requeue_holds) &&
        (!front.entry || !(warren__queue_may_be_due(queue, front.entry) ||
                           warren__queue_doubts(queue, front.entry)))) {
        return front;
    }
    return warren__queue_find_front(queue, fresh, after);
}

/* Gives messages to the consumers that have room, and alerts those that are busy. */
void warren__queue_dispatch(struct queue *queue, uint64_t fresh, struct follow_up *after);

enum {
    QUEUE_BEHIND_COUNT = 1024
};

/* Whether so many messages are waiting to leave that whoever comes to the queue has to help. */
static inline bool warren__queue_is_behind(const struct queue *queue)
{
    return queue->backlog.leaving_count > QUEUE_BEHIND_COUNT;
}

/* Has the follow-up's owner maintain the queue or, if it is behind, help the thread that does. */
void warren__queue_needs_maintenance(struct queue *queue, struct follow_up *after);

/* The same, if there is anything to do. */
void warren__queue_maintain_if_needed(struct queue *queue, struct follow_up *after);

/* Allocates what a queue needs from its first message on. */
bool warren__queue_prepare(struct queue *queue);

/* Whether x-expires has run out. */
bool warren__queue_is_abandoned(const struct queue *queue);

/* ---- Looking and emptying ------------------------------------------------------------------ */

/*
 * Fills in a report's counts. A client's look, which `counts_as_use`, postpones x-expires, and
 * leaves out the unacknowledged and what was delivered, as those take a look at every consumer.
 */
void warren__queue_inspect(struct queue *queue, bool counts_as_use, warren_queue_report *report,
                           struct follow_up *after);

/* Counts messages that it dropped or dead-lettered. */
void warren__queue_count_loss(struct queue *queue, bool dropped, warren_reason reason,
                              uint64_t count);

/* What bears on a dead letter just now. A policy may change it at any time, so it is a copy. */
struct dead_letter_route {
    bool queue_deleted;
    bool has_earlier;
    bool insists;
    bool has_held;
    warren_bytes exchange;
    warren_bytes key;
    uint8_t text[2 * WARREN_NAME_MAX];
};

void warren__queue_dead_letter_route(struct queue *queue, struct dead_letter_route *route);

/* Unlike a report, this also sees messages that are on their way in, out or round again. */
bool warren__queue_holds_nothing(struct queue *queue, uint64_t *out_set_aside);

/*
 * Takes out what is ready or delayed, for whoever maintains the queue to discard. In a broker with
 * storage, the journal must be open. False without memory.
 */
struct emptied {
    uint64_t ready;
    uint64_t count;
};
bool warren__queue_purge(struct queue *queue, struct emptied *emptied, struct follow_up *after);

/*
 * Unless a condition fails, ends the queue: it is emptied, takes no more messages, and its
 * consumers are cancelled. What is leaving still goes on its way. Returns the condition that
 * failed, or 0.
 */
unsigned warren__queue_retire(struct queue *queue, unsigned conditions, warren_reason reason,
                              struct emptied *emptied, struct follow_up *after);

enum {
    QUEUE_IF_ABANDONED = 256 /* One more condition. */
};

#endif
