/* What a channel's thread looks at while it spins, before it sleeps on its doorbell. */
#ifndef WARREN_CHANNEL_WAITING_H
#define WARREN_CHANNEL_WAITING_H

#include "channel/channel.h"

/* Spins, then sleeps, until one of the bell's bits is set. False if the deadline came first. */
bool warren__channel_wait(warren_channel *channel, unsigned bits, struct spinner *spinner,
                          uint64_t deadline_ns);

/* Lets a few more messages gather, for a consumer that has caught up with a stream of them. */
void warren__let_gather(warren_consumer *consumer);

/* Spins for a moment, and returns whether something has reached the consumer's queue. */
bool warren__consumer_watch(warren_consumer *consumer);

#endif
