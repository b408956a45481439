/*
 * Bundles: many unsettled deliveries in one record.
 *
 * A record of its own makes a delivery several times as large as a small message's place in the
 * queue. So when memory is tight, neighbouring deliveries of one consumer that the application no
 * longer holds share a record and a block. Taking messages then costs next to nothing, and the
 * block can be paged, and be requeued or rejected without being read.
 *
 * Paged bundles whose tags and sequences run on with no gap are *folded* into one, of any length,
 * so that one consumer can leave a whole backlog unsettled. It is unfolded as it is settled.
 *
 * All of this needs the ledger's lock.
 */
#ifndef WARREN_QUEUE_BUNDLE_H
#define WARREN_QUEUE_BUNDLE_H

#include "queue/ledger.h"

/*
 * Packs from the tag in `*cursor` on, within `*steps`, and with a carver compacts as it goes. True
 * once it has been through all the deliveries.
 */
bool warren__ledger_pack(struct ledger *ledger, uint64_t *cursor, size_t *steps,
                         struct carver *carver);

/* Joins a bundle that has just been paged to the one before it, if it can. */
void warren__bundle_fold(warren_delivery *bundle, size_t run_bytes);

/* Its `tags` are all set, and stand for more than they can show. */
static inline bool warren__bundle_is_folded(const warren_delivery *bundle)
{
    return warren__block_count(bundle->block) > BLOCK_MAX_ENTRIES;
}

/* A bundle that has this tag of the given one's and is not folded; or NULL without memory. */
warren_delivery *warren__bundle_unfold(warren_delivery *bundle, uint64_t tag);

/* Those of its tags that no transaction has settled. */
static inline uint64_t warren__bundle_unsettled(const warren_delivery *bundle)
{
    return bundle->tags & ~(bundle->uncommitted[WARREN_ACK] | bundle->uncommitted[WARREN_REJECT] |
                            bundle->uncommitted[WARREN_REQUEUE]);
}

/*
 * Claims some of a bundle's tags or, with `claimed` NULL, has them wait for the commit. False if
 * there is no memory to part them from the rest, which an acknowledgement of one never needs.
 */
bool warren__bundle_settle(warren_delivery *bundle, uint64_t tags, warren_outcome outcome,
                           struct chain *claimed);

/* Takes the deliveries and bundles in which the transaction has settled anything, to end it. */
struct chain warren__ledger_take_uncommitted(struct ledger *ledger);

/* End a bundle's part in a transaction. What there is no memory to commit stays unsettled. */
bool warren__bundle_commit(warren_delivery *bundle, struct chain *claimed);
void warren__bundle_roll_back(warren_delivery *bundle);

/* Puts another block, with the same messages, in the place of a bundle's. */
void warren__bundle_replace_block(warren_delivery *bundle, struct block *block);

#endif
