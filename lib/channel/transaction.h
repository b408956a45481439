/* Transactions. Routed publishes wait in the channel until the end, and settlements in the ledger.
 */
#ifndef WARREN_CHANNEL_TRANSACTION_H
#define WARREN_CHANNEL_TRANSACTION_H

#include "channel/channel.h"

/* Keeps a publish until the commit. It takes over the reference to the message either way. */
warren_status warren__transaction_hold(warren_channel *channel, struct destinations to,
                                       const struct arrival *arrival, bool mandatory);

/* Whether the open transaction has room for this much more. */
warren_status warren__transaction_admit(warren_channel *channel, size_t size);

void warren__transaction_discard(warren_channel *channel);

#endif
