/* Waiting for storage: in the call, or, on a channel that does not wait, through its callbacks. */
#ifndef WARREN_CHANNEL_COMPLETION_H
#define WARREN_CHANNEL_COMPLETION_H

#include "channel/channel.h"

void warren__completions_init(warren_channel *channel);
void warren__completions_close(warren_channel *channel);

/*
 * Ends a call that may have stored or removed something, with no lock held. If `status` is
 * WARREN_OK it waits for the sync or, on a non-waiting channel, returns WARREN_PENDING.
 */
warren_status warren__store_finish(warren_channel *channel, warren_status status);

/* Waits for a publish's ticket, or arranges its `on_confirm`. */
warren_status warren__channel_confirm(warren_channel *channel, uint64_t ticket,
                                      uint64_t confirm_id);

/* Waits for any other call's ticket, or arranges its `on_complete`. */
warren_status warren__channel_complete(warren_channel *channel, uint64_t ticket);

/* Runs the callbacks for syncs that have an outcome. Returns whether there were any. */
bool warren__completions_dispatch(warren_channel *channel);

/* Refuses new data while storage is failing, and holds it back while storage is behind. */
warren_status warren__channel_await_storage(warren_channel *channel, bool needs_storage);

/* Waits for the queue's load, if it has one under way; or arranges `on_retry`. */
warren_status warren__channel_await_load(warren_channel *channel, struct queue *queue);

#endif
