/*
 * Settling many deliveries at once, in turns. A waiting channel takes them all in the call; any
 * other takes the first, and leaves the rest to the timer thread.
 */
#ifndef WARREN_QUEUE_SWEEP_H
#define WARREN_QUEUE_SWEEP_H

#include "queue/ledger.h"

/*
 * Settles `claimed`, and begins the sweep; a waiting channel also ends it. The ledger is locked,
 * and this unlocks it. False if there was no memory for some.
 */
bool warren__sweep_unlocking(struct ledger *ledger, struct sweep sweep, struct chain claimed);

/* The same for requeueing all that is unsettled, with no lock held. */
void warren__sweep_requeue_all(struct ledger *ledger, struct chain claimed);

/*
 * Follows the settling of one bundled delivery, which may have taken less memory than telling the
 * journal does. If storage is behind, the ledger waits for it as between two turns of a sweep.
 */
void warren__sweep_keep_pace(struct ledger *ledger);

/* Takes a put-off turn of a sweep that holds the queue's lanes. False if there is none to take now.
 */
bool warren__sweep_help(struct queue *queue);

/* For the services' `settle`, once it has committed a turn's outcomes. */
void warren__sweep_end_turn(struct ledger *ledger, bool used_storage, struct follow_up *after);

bool warren__sweep_is_put_off(struct ledger *ledger);
void warren__on_sweep_timer(struct timer *timer);

#endif
