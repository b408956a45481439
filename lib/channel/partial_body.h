/*
 * Bodies that arrive in parts. The first few KiB are taken as they come. Then the whole body is
 * admitted at once, so that none waits with half of it held; or it goes to storage. See uploads.h.
 */
#ifndef WARREN_CHANNEL_PARTIAL_BODY_H
#define WARREN_CHANNEL_PARTIAL_BODY_H

#include "channel/channel.h"

/* The gathered body, as a message would borrow it; and then, that a message now does. */
warren_status warren__partial_finish(warren_channel *channel, const warren_message *message,
                                     warren_bytes *out_body, struct lent_body *out_lent);
void warren__partial_end(warren_channel *channel, bool handed_over);

#endif
