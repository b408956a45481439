/*
 * A body that is gathered in storage. Its parts are transient messages of a queue that exists
 * nowhere else, so a restart drops them.
 */
#ifndef WARREN_CHANNEL_SPILL_H
#define WARREN_CHANNEL_SPILL_H

#include <warren/warren.h>

struct spill;

/* NULL without memory. */
struct spill *warren__spill_open(warren_channel *channel);

/* Waits for room as a publish does. A part that fails is not added. */
warren_status warren__spill_append(struct spill *spill, warren_bytes part);

/*
 * Starts to read all the parts into `bytes`, which lies in `memory`. That is charged with their
 * size, and is the spill's until warren__spill_await gives WARREN_OK.
 */
void warren__spill_read(struct spill *spill, void *memory, void *bytes);
bool warren__spill_is_reading(const struct spill *spill);

/* Waits for the reading, or arranges `on_retry`. */
warren_status warren__spill_await(struct spill *spill);

/* NULL is ignored. */
void warren__spill_close(struct spill *spill);

#endif
