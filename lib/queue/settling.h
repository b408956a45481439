/*
 * Settling deliveries: by tag, in transactions, or by handle from any thread, for which the calls
 * of warren.h are defined here. Each of these takes the locks that it needs.
 */
#ifndef WARREN_QUEUE_SETTLING_H
#define WARREN_QUEUE_SETTLING_H

#include "base/host.h"
#include "queue/ledger.h"

warren_status warren__ledger_settle(struct ledger *ledger, uint64_t tag, warren_outcome outcome,
                                    warren_error *error);
warren_status warren__ledger_settle_up_to(struct ledger *ledger, uint64_t tag,
                                          warren_outcome outcome, warren_error *error);

/* Frees the handle of an unsettled delivery and claims it, even in a transaction. */
void warren__delivery_claim_as(warren_delivery *delivery, unsigned outcome, struct chain *claimed);

/* For claimed deliveries whose entries have been dealt with. */
void warren__retire_claimed(struct chain claimed, struct follow_up *after);

/* From now on settlements wait for a commit, which claims them: false if some lacked memory. */
void warren__ledger_begin_transaction(struct ledger *ledger);
bool warren__ledger_commit(struct ledger *ledger, struct chain *claimed, bool *any_stored);
void warren__ledger_roll_back(struct ledger *ledger, bool is_last);

/* Releases the ledger's owner, as soon as no delivery is in use. */
void warren__ledger_abandon(struct ledger *ledger);

#endif
