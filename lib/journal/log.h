/* The writer's log and snapshots. After a failure of storage here, a snapshot is due. */
#ifndef WARREN_JOURNAL_LOG_H
#define WARREN_JOURNAL_LOG_H

#include "journal/state.h"

/* Stores the pending changes, syncs if that is needed or wanted, and updates the index. */
warren_status warren__log_flush(struct journal *journal);

/* Syncs, and then records that it did, so that recovery can tell damage from a torn tail. */
warren_status warren__log_seal(struct journal *journal);

/* Syncs the segment, and has the next batch start another. */
warren_status warren__log_roll(struct journal *journal);

/* Gives back the memory of the last batch, but for room to record removals. */
bool warren__log_shrink(struct journal *journal);

/* Writes a snapshot, which makes the logs so far mere holders of payloads. */
warren_status warren__log_checkpoint(struct journal *journal);

#endif
