/* Settling deliveries by tag. */
#include "channel/channel.h"
#include "queue/settling.h"
#include "queue/sweep.h"

static ALWAYS_INLINE warren_status settle_tag(warren_channel *channel, uint64_t tag, bool up_to,
                                              warren_outcome outcome)
{
    if (UNLIKELY(!channel || !channel->vhost)) {
        return warren__channel_enter(channel);
    }
    if (UNLIKELY((unsigned)outcome > WARREN_REQUEUE)) {
        return FAIL(&channel->error, WARREN_ERR_INVALID, "%d is not an outcome", (int)outcome);
    }
    return (up_to ? warren__ledger_settle_up_to : warren__ledger_settle)(&channel->ledger, tag,
                                                                         outcome, &channel->error);
}

warren_status warren_channel_settle(warren_channel *channel, uint64_t tag, warren_outcome outcome)
{
    return settle_tag(channel, tag, false, outcome);
}

warren_status warren_channel_settle_up_to(warren_channel *channel, uint64_t tag,
                                          warren_outcome outcome)
{
    return settle_tag(channel, tag, true, outcome);
}

warren_status warren_channel_recover(warren_channel *channel)
{
    warren_status status = warren__channel_enter(channel);
    if (status == WARREN_OK) {
        warren__sweep_requeue_all(&channel->ledger, (struct chain){0});
    }
    return status;
}

bool warren_channel_is_settling(const warren_channel *channel)
{
    return channel && warren__sweep_is_put_off((struct ledger *)&channel->ledger);
}
