/*
 * The publisher's path: check, route, wait for room, copy, send, confirm.
 *
 * It is compiled twice: for any message, and for a bare one, where most of it folds away. That
 * works only while its structs stay in registers, so what is out of line is given copies.
 */
#ifndef WARREN_CHANNEL_PUBLISH_H
#define WARREN_CHANNEL_PUBLISH_H

#include "channel/channel.h"

COLD warren_status warren__refuse_body(warren_channel *channel, uint64_t size);

/* Counts and reports a message that reached no queue. Hold no lock. */
warren_status warren__publish_unroutable(warren_channel *channel, const warren_content *content,
                                         bool mandatory);

/* Whether sending to these queues has to wait for storage, or be refused. */
warren_status warren__publish_await_storage(warren_channel *channel, struct destinations to,
                                            bool persistent);

/* The queues that a message would reach, until the cache's reach is cleared; none if it is wrong.
 */
struct destinations warren__publish_foresee(warren_channel *channel, const warren_message *message);

/* As warren__uploads_await_way, where that applies, for `size` bytes to these queues. */
warren_status warren__publish_await_uploads(warren_channel *channel, struct destinations to,
                                            size_t size, struct upload *upload);

#endif
