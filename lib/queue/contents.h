/* Whether a queue's work is done. */
#ifndef WARREN_QUEUE_CONTENTS_H
#define WARREN_QUEUE_CONTENTS_H

#include "queue/queue.h"

/* Unlike a report, this also sees messages that are on their way in, out or round again. */
bool warren__queue_holds_nothing(struct queue *queue);

#endif
