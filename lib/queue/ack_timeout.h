/* Ending the consumers that hold a delivery for too long. */
#ifndef WARREN_QUEUE_ACK_TIMEOUT_H
#define WARREN_QUEUE_ACK_TIMEOUT_H

#include "base/timers.h"

void warren__on_ack_timeout(struct timer *timer);

#endif
