/*
 * One channel's consumers and deliveries: who has room, what is set aside, what is unsettled.
 *
 * A delivery starts in a mailbox, if a queue set it aside, and gets its tag when it is handed
 * over. Settling takes two steps: claiming it here, and retiring it once the broker has acted on
 * the outcome. Until then it counts as in flight, against its consumer's prefetch.
 *
 * When memory is tight, unsettled deliveries whose handles are released are packed in *bundles*:
 * one record and one block for up to 64 of them, which can then be paged. See bundle.h.
 */
#ifndef WARREN_QUEUE_LEDGER_H
#define WARREN_QUEUE_LEDGER_H

#include <warren/admin.h>

#include "base/bits.h"
#include "base/buffer.h"
#include "base/doorbell.h"
#include "base/map.h"
#include "base/spin.h"
#include "base/timers.h"
#include "queue/block.h"
#include "queue/follow_up.h"

enum delivery_stage {
    DELIVERY_MAILED,
    DELIVERY_UNSETTLED,
    DELIVERY_UNCOMMITTED, /* Settled in a transaction. */
    DELIVERY_CLAIMED,
    DELIVERY_RETIRED
};

/* Beside the warren_outcome values: it was never handed over, and goes back unmarked. */
enum {
    OUTCOME_UNSEEN = WARREN_REQUEUE + 1
};

/* The most that "x-delivery-count" adds to a message's properties. */
enum {
    DELIVERY_COUNT_HEADER_BYTES = 32
};

struct warren_delivery {
    /* Constant while the application holds it. */
    struct ledger *ledger;
    union {
        struct {
            struct message *shown; /* The entry's message, or a copy with its delivery count. */
            struct entry entry;
        };
        struct {
            /* Of a bundle, whose i-th tag is its block's i-th message. */
            struct block *block;
            union {
                uint64_t uncommitted[WARREN_REQUEUE +
                                     1]; /* The tags that a transaction has settled so. */
                size_t claimed_count;    /* Its block may be gone by the time it retires. */
            };
        };
    };
    uint64_t tags; /* Bit i stands for `tag + i`. 0 unless it is a bundle. */
    uint8_t lane;
    bool auto_ack;

    /* Guarded by the ledger's lock; once claimed, `next` and `outcome` are the claimant's. */
    bool held;       /* The application has the handle. */
    bool owns_shown; /* It has a reference to `shown`, apart from the entry's. */
    uint8_t stage;
    uint8_t outcome;
    uint32_t slot;
    struct warren_consumer *consumer; /* Until it is retired. */
    struct warren_delivery *next;
    union {
        struct {
            uint64_t tag; /* Constant too. */
            uint64_t due_ms;
        };
        struct list mail_link; /* Until it is handed over, if its consumer has callbacks. */
    };
    struct list link; /* Among all that the ledger has allocated. */
};

/* Deliveries in order, through their `next`. All zero is empty. */
struct chain {
    warren_delivery *first;
    warren_delivery *last;
};

/* Bits of an index into `delivered`. */
enum {
    DELIVERED_AUTO_ACK = 1,
    DELIVERED_BY_GET = 2
};

struct tally {
    uint64_t delivered[4];
    uint64_t redelivered;
    uint64_t acknowledged;
};

/* Entries at the front of a queue that a consumer may take without visiting it. See loan.h. */
struct loan {
    const struct entry *next;
    const struct entry *end;
    uint64_t body_bytes; /* Of those that were taken. */
    uint64_t gained_before;
};

/* Settling every unsettled delivery in a range of tags, which is done in turns. */
struct sweep {
    uint64_t next_tag;
    uint64_t last_tag;
    warren_outcome outcome;
    size_t turn_steps;
    uint64_t requeue_tag; /* Unless 0, what is left up to this one is requeued afterwards. */
    bool overdue_only;
    bool uses_storage;
    bool failed; /* There was no memory to split a bundle, so some stay unsettled. */
};

/* It outlives its handle for as long as it has deliveries in flight. */
struct warren_consumer {
    /* Constant. */
    struct ledger *ledger;
    struct queue *queue;             /* Retained. */
    warren_consumer_options options; /* With its own copy of the tag and arguments. */
    bool is_getter;                  /* It stands for a channel's gets from this queue. */
    bool is_limited;                 /* Its deliveries count against prefetch limits. */
    bool heeds_channel; /* It waits while the channel is at its limit, even with auto_ack. */

    /* Guarded by the queue's head lock. */
    uint8_t state;   /* A consumer_state. */
    bool returning;  /* It has mail, and will visit the queue when that runs out. */
    size_t reserved; /* Requeues that the queue has room for. */
    struct list holder_link;
    struct list turn_link;
    struct list siblings; /* A ring, of which all but one are parked. */

    /* Guarded by the ledger's lock. */
    struct loan loan;
    size_t holds;
    size_t in_flight;
    size_t bundled;        /* Of those. They need no room reserved. */
    uint64_t gained_bytes; /* The weight of all that it was given, */
    uint64_t freed_bytes;  /* and of what it has settled or has had paged. */
    size_t mail_count;
    size_t mail_bytes;
    struct chain mail;
    struct tally tally;
    struct list work_link;
    struct list starved_link;
    struct list ledger_link;
    struct list bundles;          /* Those of its bundles' blocks that are resident. */
    warren_delivery *open_bundle; /* The one that is being filled, or NULL. */
    warren_delivery
        *last_paged; /* The bundle that the next to be paged may be folded into, or NULL. */
    struct warren_consumer *next_overdue;
    struct warren_consumer *next_requeueing;
    bool is_requeueing;  /* Its queue delivers nothing until the ledger's sweep is over. */
    warren_status ended; /* Why the queue will give it no more, or WARREN_OK. */
    bool end_told;
    bool overdue;     /* It is being ended for holding a delivery too long. */
    bool waiting;     /* Blocked in warren_consumer_next. */
    bool starved;     /* The queue has passed it over, until it has room again. */
    bool alerted;     /* The queue has messages, which it was too busy to be given. */
    bool needs_visit; /* Its mail has run out. */

    /* The channel's thread only. */
    struct spinner spinner;
    struct spinner gathering;
    bool caught_up;    /* With a stream of messages, so it should let some gather. */
    uint8_t loan_kind; /* The loan_kind that its last visit brought, though it may have ended. */
    bool closed;

    /* Guarded by the broker's registry mutex. */
    struct map_cell tag_cell;
};

struct ledger_slot {
    uint64_t tag;
    warren_delivery *delivery; /* NULL once claimed. */
};

struct ledger {
    /* Constant. */
    const warren_host *host;
    const struct queue_services *services; /* NULL, like `account`, if the channel has no vhost. */
    struct account *account;
    struct memory *memory;
    struct timers *timers;
    struct counted *owner;
    size_t max_properties_bytes;
    bool can_page;
    bool waits; /* Its channel's calls may block. */
    bool reports_events;
    bool is_remote;     /* A listener's: its jobs run elsewhere, and cannot crash the host. */
    size_t large_bytes; /* A larger message is handed over only if there is room to spare. */

    /* While a publish holds up this ledger's settlements: when that last had grounds for hope. */
    _Atomic uint64_t *stalled_since_ns;

    /* For one follow-up at a time. */
    atomic_bool awaits_ringing;
    struct ledger *next_to_ring;

    /* Guarded by lock. */
    struct lock lock;
    uint32_t prefetch;
    bool paused;
    bool listening; /* Its thread is idle, so a pull consumer may be given one message. */
    bool has_descriptor;
    bool transactional;
    bool ranked;      /* One of its consumers has had a priority. */
    bool is_orphan;   /* Its channel is closed, and is kept only for the deliveries in use. */
    bool closed;      /* No timer may be set. */
    size_t in_flight; /* Of what `prefetch` limits. */
    size_t unsettled; /* A bundle counts once. */
    bool backlogged;  /* Its last take left more behind, so another will come to pay `refund`. */
    struct refund refund;
    uint64_t last_tag;
    struct ledger_slot *slots; /* In tag order, with gaps. */
    size_t slot_count;
    size_t slot_capacity;
    size_t first_slot;
    uint64_t swept_tag;    /* The transaction has settled all up to this one. */
    uint64_t packed_tag;   /* How far packing has got as deliveries are made, */
    uint64_t repacked_tag; /* and as memory is reclaimed; */
    uint64_t repacked_lap; /* and the lap in which that was last through. */
    warren_delivery *unused;
    size_t unused_count;
    size_t delivery_count;  /* With the unused. */
    size_t parting_records; /* Made past any share to split bundles, so not to be kept for
                               deliveries. */
    struct tally tally;
    struct list mail; /* Of all consumers with callbacks, oldest first. */
    struct chain uncommitted;
    bool uncommitted_is_partial; /* Some were packed, and only the slots have them all. */
    struct list dispatchable;    /* Consumers with callbacks that have work besides mail. */
    struct list nextable;        /* Consumers without that have a result. */
    struct list starved;         /* Consumers that only `prefetch` holds back. */
    struct list suspended;       /* Those that `paused` does, also by their `starved_link`. */
    struct list deliveries;
    struct list consumers;
    uint64_t freed_bytes;          /* By consumers that are gone. */
    warren_consumer *spare_getter; /* So that a get needs no allocation. */

    /* Looking out for held deliveries that pin their chunks. Only the channel's thread writes
     * these. */
    uint64_t audit_tag;
    size_t audited_in_use;
    uint64_t audited_tag;
    bool pins_chunks;

    struct sweep sweep;
    bool is_sweeping;  /* Some of `sweep` is not claimed yet. */
    unsigned sweepers; /* Threads that are in the middle of a turn of it. */
    warren_consumer *requeueing;
    bool sweep_is_put_off;
    struct timer sweep_timer; /* While that is so, it has a reference to the owner. */

    uint64_t timer_due_ms;
    struct timer timer; /* For acknowledgement timeouts. */

    /* For a consumer or a call that waits for memory. The pause grows while nothing is delivered.
     */
    bool retry_is_set;
    bool retry_rings; /* BELL_RETRY. */
    uint8_t retry_ms;
    uint64_t retried_tag;
    struct timer retry_timer;

    struct doorbell bell;
};

static inline void warren__chain_append(struct chain *chain, warren_delivery *delivery)
{
    delivery->next = NULL;
    *(chain->first ? &chain->last->next : &chain->first) = delivery;
    chain->last = delivery;
}

static inline warren_delivery *warren__chain_pop(struct chain *chain)
{
    warren_delivery *delivery = chain->first;
    if (delivery) {
        chain->first = delivery->next;
    }
    return delivery;
}

/* The caller fills in the constant fields and the bell. */
void warren__ledger_init(struct ledger *ledger);

/* Allocates what it takes to receive a message when the allocator has nothing left. */
bool warren__ledger_stock(struct ledger *ledger, bool for_gets);

/* Unsets its timers for good, but for a sweep's. */
void warren__ledger_close(struct ledger *ledger);

/* Frees every delivery, held or not. All must be retired. */
void warren__ledger_destroy(struct ledger *ledger);

/* What the ledger's consumers have been given and have let go of, in all. */
struct turnover {
    uint64_t gained_bytes;
    uint64_t freed_bytes;
    size_t in_flight;
};

void warren__ledger_add_turnover(struct ledger *ledger, struct turnover *turnover);

void warren__ledger_add_tally(struct ledger *ledger, warren_counters *counters);

/* Fills in what the ledger knows, apart from the counters. */
void warren__ledger_report(struct ledger *ledger, warren_channel_report *report);

/* Says whether its thread is idle; and, once, that it listens through a descriptor. */
void warren__ledger_listen(struct ledger *ledger, bool listening, bool gets_descriptor);

/* The consumer that has waited longest with work other than mail, or NULL. */
struct dispatchable {
    warren_consumer *consumer;
    warren_status cause; /* Why it has ended, if it is now to be told. */
    bool is_alone;
};

struct dispatchable warren__ledger_take_dispatchable(struct ledger *ledger,
                                                     struct follow_up *after);

/* Has BELL_RETRY rung after a pause. */
void warren__ledger_ring_later(struct ledger *ledger);

/* Shows `copy` unless it is NULL, and starts the timeout or retires a stored auto_ack. */
void warren__delivery_finish_handing_over(warren_delivery *delivery, struct message *copy,
                                          uint64_t timeout_ms);

/* What the records of its deliveries take. Hold the lock. */
size_t warren__ledger_record_bytes(const struct ledger *ledger);

/* Follows the handing over of a delivery whose tag has reached `audit_tag`. Hold no lock. */
void warren__ledger_audit(warren_delivery *delivery);

/* ---- With the ledger's lock held ----------------------------------------------------------- */

/* Brings the work lists and the bell up to date with the consumer, or with the ledger alone. */
void warren__consumer_refresh(warren_consumer *consumer, struct follow_up *after);
void warren__ledger_refresh(struct ledger *ledger, struct follow_up *after);

static inline bool warren__consumer_is_full(const warren_consumer *consumer)
{
    return consumer->options.prefetch && consumer->in_flight >= consumer->options.prefetch;
}

static inline bool warren__ledger_holds_back(const struct ledger *ledger,
                                             const warren_consumer *consumer)
{
    return (ledger->paused && consumer->options.on_delivery) ||
           (ledger->prefetch && ledger->in_flight >= ledger->prefetch && consumer->heeds_channel);
}

static ALWAYS_INLINE bool warren__consumer_is_within_limits(const warren_consumer *consumer)
{
    return !warren__consumer_is_full(consumer) &&
           !warren__ledger_holds_back(consumer->ledger, consumer);
}

static inline bool warren__ledger_is_in_use(const struct ledger *ledger)
{
    return ledger->unused_count < ledger->delivery_count;
}

bool warren__ledger_add_delivery(struct ledger *ledger);
bool warren__ledger_add_slots(struct ledger *ledger);

/* Frees the records and slots that it is not using. */
void warren__ledger_shrink(struct ledger *ledger);

static inline bool warren__ledger_is_prepared(const struct ledger *ledger)
{
    return ledger->unused && ledger->slot_count < ledger->slot_capacity;
}

/* Makes sure that one delivery can be made, and one handed over. */
static inline bool warren__ledger_prepare(struct ledger *ledger)
{
    return (ledger->unused || warren__ledger_add_delivery(ledger)) &&
           (ledger->slot_count < ledger->slot_capacity || warren__ledger_add_slots(ledger));
}

static inline uint64_t warren__consumer_held_bytes(const warren_consumer *consumer)
{
    return consumer->gained_bytes - consumer->freed_bytes;
}

/* Whether its queue has room to take one more delivery back. */
static inline bool warren__consumer_has_reserve(const warren_consumer *consumer)
{
    return consumer->in_flight - consumer->bundled < consumer->reserved;
}

static inline warren_delivery *warren__ledger_take_unused(struct ledger *ledger)
{
    warren_delivery *delivery = ledger->unused;
    ledger->unused = delivery->next;
    ledger->unused_count--;
    return delivery;
}

static inline bool warren__ledger_can_pass_on(const struct ledger *ledger, struct entry entry)
{
    size_t growth = entry.state & ENTRY_REDELIVERED ? DELIVERY_COUNT_HEADER_BYTES : 0;
    return LIKELY(entry.message->head_size + growth <= ledger->max_properties_bytes) ||
           warren__message_content(entry.message).encoded_properties.size + growth <=
               ledger->max_properties_bytes;
}

static ALWAYS_INLINE warren_delivery *warren__delivery_make(warren_consumer *consumer,
                                                            struct entry entry)
{
    struct ledger *ledger = consumer->ledger;
    warren_delivery *delivery = warren__ledger_take_unused(ledger);
    ledger->in_flight += consumer->is_limited;
    consumer->in_flight++;
    consumer->gained_bytes += warren__entry_weight(&entry);
    delivery->shown = entry.message;
    delivery->entry = entry;
    delivery->auto_ack = consumer->options.auto_ack && warren__ledger_can_pass_on(ledger, entry);
    delivery->held = false;
    delivery->owns_shown = false;
    delivery->stage = DELIVERY_MAILED;
    delivery->consumer = consumer;
    return delivery;
}

/* Gives it a tag. A stored one with `auto_ack` comes back claimed, for the caller to retire. */
static ALWAYS_INLINE void warren__delivery_hand_over(warren_delivery *delivery)
{
    warren_consumer *consumer = delivery->consumer;
    struct ledger *ledger = delivery->ledger;
    delivery->tag = ++ledger->last_tag;
    delivery->due_ms = NEVER;
    delivery->held = true;
    unsigned kind = (unsigned)consumer->is_getter * DELIVERED_BY_GET + delivery->auto_ack;
    consumer->tally.delivered[kind]++;
    ledger->tally.delivered[kind]++;
    if (UNLIKELY(delivery->entry.state & ENTRY_REDELIVERED)) {
        consumer->tally.redelivered++;
        ledger->tally.redelivered++;
    }
    if (delivery->auto_ack) {
        delivery->stage = DELIVERY_CLAIMED;
        delivery->owns_shown = true; /* The entry's reference passes to the handle. */
        consumer->freed_bytes += warren__entry_weight(&delivery->entry);
        if (!(delivery->entry.state & ENTRY_STORED)) {
            consumer->in_flight--;
            delivery->stage = DELIVERY_RETIRED;
        }
        return;
    }
    delivery->stage = DELIVERY_UNSETTLED;
    delivery->slot = (uint32_t)ledger->slot_count;
    ledger->slots[ledger->slot_count++] = (struct ledger_slot){delivery->tag, delivery};
    ledger->unsettled++;
}

/* Hands over the first of its mail, which must exist, or returns NULL if there is no memory. */
warren_delivery *warren__consumer_take_mail(warren_consumer *consumer, struct follow_up *after);

/* The same for the oldest mail of any consumer with callbacks, if any. It takes the lock. */
static inline warren_delivery *warren__ledger_take_mail(struct ledger *ledger,
                                                        warren_consumer **out_consumer,
                                                        struct follow_up *after)
{
    warren_delivery *delivery = NULL;
    warren__lock(&ledger->lock);
    if (!ledger->paused && !warren__list_is_empty(&ledger->mail)) {
        *out_consumer = CONTAINER_OF(ledger->mail.next, warren_delivery, mail_link)->consumer;
        delivery = warren__consumer_take_mail(*out_consumer, after);
    }
    warren__unlock(&ledger->lock);
    return delivery;
}

/* Claims its mail, as unseen. */
void warren__consumer_recall_mail(warren_consumer *consumer, struct chain *claimed);

/* The first slot whose tag is no less than this one, or `slot_count`. */
size_t warren__ledger_seek(const struct ledger *ledger, uint64_t tag);

/* The unsettled delivery with this tag, or the bundle that has it, or NULL. */
warren_delivery *warren__ledger_find(const struct ledger *ledger, uint64_t tag);

/* Gives a record the slot after another's. The ledger must be prepared. */
void warren__ledger_insert_after(warren_delivery *earlier, warren_delivery *later);

static inline void warren__delivery_leave_slot(warren_delivery *delivery)
{
    struct ledger *ledger = delivery->ledger;
    struct ledger_slot *slots = ledger->slots;
    slots[delivery->slot].delivery = NULL;
    if (--ledger->unsettled == 0) {
        ledger->slot_count = ledger->first_slot = 0;
    } else {
        while (!slots[ledger->first_slot].delivery) {
            ledger->first_slot++;
        }
    }
}

static inline void warren__consumer_tally(warren_consumer *consumer, unsigned outcome, size_t count)
{
    if (outcome == WARREN_ACK) {
        consumer->tally.acknowledged += count;
        consumer->ledger->tally.acknowledged += count;
    }
}

/* The caller now has to act on the outcome, and then retire it. */
static inline void warren__delivery_claim(warren_delivery *delivery)
{
    warren__delivery_leave_slot(delivery);
    delivery->stage = DELIVERY_CLAIMED;
    delivery->consumer->freed_bytes += warren__entry_weight(&delivery->entry);
    warren__consumer_tally(delivery->consumer, delivery->outcome, 1);
    if (delivery->held && !delivery->owns_shown) {
        warren__message_retain(delivery->shown);
        delivery->owns_shown = true;
    }
}

/*
 * Claims one turn's worth of a sweep's deliveries, oldest first, and returns whether any may be
 * left. With `claimed` NULL they all wait for the commit instead.
 */
bool warren__ledger_claim(struct ledger *ledger, struct sweep *sweep, struct chain *claimed);

/* Has the ledger's timer fire by this time. Hold the lock. */
void warren__ledger_watch(struct ledger *ledger, uint64_t due_ms);

/* The longest pause before trying again what lacked memory or storage. */
enum {
    RETRY_MAX_MS = 50
};

/* Has the retry timer fire after a pause. Hold the lock. */
void warren__ledger_retry_later(struct ledger *ledger);

void warren__delivery_free(warren_delivery *delivery);

enum {
    LEDGER_UNUSED_KEPT = 4096,
    LEDGER_UNUSED_KEPT_TIGHT = 128
};

/* For one that is retired and not held. */
static inline void warren__delivery_recycle(warren_delivery *delivery)
{
    struct ledger *ledger = delivery->ledger;
    if (UNLIKELY(ledger->unused_count >= LEDGER_UNUSED_KEPT_TIGHT) &&
        (ledger->unused_count >= LEDGER_UNUSED_KEPT || warren__account_is_tight(ledger->account))) {
        warren__delivery_free(delivery);
        return;
    }
    delivery->next = ledger->unused;
    ledger->unused = delivery;
    ledger->unused_count++;
}

/* It stands for `count` messages, which is 1 unless it is a bundle. */
static inline void warren__delivery_retire(warren_delivery *delivery, size_t count)
{
    delivery->consumer->in_flight -= count;
    delivery->ledger->in_flight -= delivery->consumer->is_limited ? count : 0;
    delivery->stage = DELIVERY_RETIRED;
    if (!delivery->held) {
        warren__delivery_recycle(delivery);
    }
}

#endif
