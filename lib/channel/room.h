/*
 * Waiting for room under the memory bound.
 *
 * A call that is over its share reclaims what it can, and otherwise waits. A client that holds
 * deliveries may publish on credit, as settling them will free as much. If a publish could only
 * wait for what its own connection is going to send later, it is refused.
 */
#ifndef WARREN_CHANNEL_ROOM_H
#define WARREN_CHANNEL_ROOM_H

#include "channel/channel.h"

/* What a call needs. */
struct need {
    struct destinations to; /* Whose shares it counts against, */
    size_t held;            /* beside this much that the channel holds. */
    size_t size;
    size_t begun;              /* The part of `size` that is charged already. */
    bool is_partial;           /* It is a body that has still to be published. */
    warren_consumer *consumer; /* Instead of all those: its next take. */
};

/*
 * A large need is charged, and `*out_reserved` says how much to discharge once the real thing is. A
 * take fails with WARREN_ERR_FULL as soon as nothing can be reclaimed, unless it is a get that
 * holds little.
 */
warren_status warren__channel_await_room(warren_channel *channel, struct need need,
                                         size_t *out_reserved);

#endif
