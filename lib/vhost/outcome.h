/* What becomes of a message that is acknowledged, rejected or requeued. */
#ifndef WARREN_VHOST_OUTCOME_H
#define WARREN_VHOST_OUTCOME_H

#include "vhost/work.h"

/* Acts on the outcomes of claimed deliveries, and retires them. The caller holds their ledger. */
void warren__settle_claimed(struct work *work, struct chain claimed);

/* The `settle` of a vhost's queue services. */
void warren__services_settle(struct ledger *ledger, struct chain claimed, bool is_sweep);

#endif
