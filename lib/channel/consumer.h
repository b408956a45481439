/* Opening and closing consumers. */
#ifndef WARREN_CHANNEL_CONSUMER_H
#define WARREN_CHANNEL_CONSUMER_H

#include "channel/channel.h"

/* Opens a consumer of a new direct reply-to address, which only the caller knows of. */
warren_status warren__reply_consumer_open(warren_channel *channel,
                                          const warren_consumer_options *options,
                                          warren_consumer **out_consumer);

/* The channel's stand-in consumer for gets from this queue. */
warren_status warren__channel_getter(warren_channel *channel, struct named_queue *queue,
                                     bool auto_ack, warren_consumer **out_getter);
void warren__channel_drop_getter(warren_channel *channel);

/* Closes every consumer, and requeues every delivery. */
void warren__channel_close_consumers(warren_channel *channel);

/* The last step of closing a consumer, once no callback of it is running. */
void warren__consumer_dismiss(warren_consumer *consumer);

#endif
