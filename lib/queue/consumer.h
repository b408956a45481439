/* A consumer's dealings with its queue. Each of these takes the locks that it needs. */
#ifndef WARREN_QUEUE_CONSUMER_H
#define WARREN_QUEUE_CONSUMER_H

#include "queue/queue.h"

/* Makes a consumer with one hold, which the queue does not serve until it is attached. */
warren_consumer *warren__consumer_create(struct ledger *ledger, struct queue *queue,
                                         const warren_consumer_options *options, bool is_getter);

/* Fails with WARREN_ERR_NOT_FOUND if the queue is deleted, or _ACCESS over exclusivity. */
warren_status warren__consumer_attach(warren_consumer *consumer, struct follow_up *after);

/*
 * Stops the queue serving it, for this cause. The caller visits the queue once the consumer's
 * deliveries are dealt with.
 */
void warren__consumer_detach(warren_consumer *consumer, warren_status cause,
                             struct follow_up *after);

/* Closes one that is detached: claims its mail, and takes it off the work lists. */
void warren__consumer_withdraw(warren_consumer *consumer, struct chain *claimed,
                               struct follow_up *after);

/* Add and drop one hold. The consumer is freed when it has none, and nothing in flight. */
void warren__consumer_hold(warren_consumer *consumer);
void warren__consumer_let_go(warren_consumer *consumer);

/* Tells the queue that the consumer may have room. With `advance`, the queue has changed too. */
void warren__consumer_visit(warren_consumer *consumer, bool advance, struct follow_up *after);

/* Visits for the consumers that the ledger's own limits no longer hold back. */
void warren__ledger_revive(struct ledger *ledger, struct follow_up *after);

/* These change those limits, and then do the same. */
void warren__ledger_set_prefetch(struct ledger *ledger, uint32_t prefetch, struct follow_up *after);
void warren__ledger_pause(struct ledger *ledger, bool paused, struct follow_up *after);

void warren__on_retry_timer(struct timer *timer);
bool warren__consumer_is_at_limit(const warren_consumer *consumer);

/* Fills in whether it is active, and what it holds. False if it is detached. */
bool warren__consumer_report(warren_consumer *consumer, warren_consumer_report *report);

/* What a consumer does if it finds no message. */
enum take_mode {
    TAKE_LOOK,  /* Nothing: it will look again in a moment. */
    TAKE_LEAVE, /* It asks to be told of messages, if it has a way to hear. */
    TAKE_WAIT   /* It asks to be given one, and BELL_CALL then rings. */
};

struct taken {
    warren_delivery *delivery;
    uint64_t remaining;
    bool streaming;    /* It is looking at the inbox so often that it slows the publisher. */
    bool stalled;      /* A paged message is not on its way. */
    bool lacks_room;   /* It may not hold more until memory is freed. */
    bool unfinished;   /* The queue needs another turn to find its front. */
    bool awaits_sweep; /* Or it is held while deliveries are requeued. */
    bool may_spin;     /* Nothing is lost by watching the queue before asking. */
};

/*
 * Hands over the consumer's next delivery. Otherwise returns WARREN_ERR_EMPTY; _WOULD_BLOCK if the
 * message is being paged in, or has to wait for memory or another turn; _NO_MEMORY; or why the
 * consumer ended.
 */
warren_status warren__consumer_take(warren_consumer *consumer, enum take_mode mode,
                                    struct taken *taken, struct follow_up *after);

enum requeue_verdict {
    REQUEUED,
    REQUEUE_LATER, /* It is to wait for its retry first. */
    REQUEUE_OVER_LIMIT,
    REQUEUE_GONE
};

/*
 * Puts a claimed delivery's entry back in its place, unless the verdict says otherwise. Unless it
 * `heeds_rules`, neither retries nor the limit apply. The caller visits the queue afterwards.
 */
enum requeue_verdict warren__consumer_requeue(warren_consumer *consumer, struct entry entry,
                                              unsigned lane, bool heeds_rules);

/* The same for one that is to leave. Without memory it is requeued. False if the queue is deleted.
 */
bool warren__consumer_add_leaving(warren_consumer *consumer, struct entry entry, unsigned lane,
                                  warren_reason reason);

/*
 * Gives the queue a claimed bundle's block, which was rejected or requeued. The journal is open if
 * it has any of the messages. False if the queue is deleted, and the block is then the caller's.
 */
bool warren__consumer_return_block(warren_consumer *consumer, struct block *block,
                                   warren_outcome outcome, struct follow_up *after);

/* Begins or ends a time in which the queue delivers only what has been requeued. */
void warren__queue_hold_lanes(struct queue *queue, bool hold);

/* The memory that the consumer's next take asks for. */
struct demand warren__consumer_demand(warren_consumer *consumer);

/* How long a message that has been delivered so often waits for its retry. */
uint64_t warren__queue_retry_delay(struct queue *queue, uint32_t deliveries);

/* ---- Within the queue layer, with the head lock held -------------------------------------- */

void warren__consumer_set_state(warren_consumer *consumer, enum consumer_state state);

/* Leaves its ring of siblings to the next of them, which becomes available. NULL if it has none. */
warren_consumer *warren__consumer_pass_turn(warren_consumer *consumer);

void warren__consumer_set_returning(warren_consumer *consumer, bool returning);

/* Gives it a turn again, if it has a way to hear of a message. Hold its ledger's lock too. */
void warren__consumer_rejoin(warren_consumer *consumer, struct follow_up *after);

/* The queue is empty, so those that were told otherwise go back to waiting. */
void warren__queue_withdraw_alerts(struct queue *queue, struct follow_up *after);

void warren__consumer_detach_locked(warren_consumer *consumer, warren_status cause,
                                    struct follow_up *after);

void warren__tally_add(warren_counters *counters, const struct tally *tally);

/* Serves no consumer until this one has settled what it has, or until then. Both locks are held. */
void warren__queue_await_consumer(warren_consumer *consumer, uint64_t until_ms);

#endif
