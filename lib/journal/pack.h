/*
 * Makes extents of items. The payloads of some are copied into the open pack, and those of others
 * stay where they are; either way, the directories go into the pack. It works a slice at a time.
 */
#ifndef WARREN_JOURNAL_PACK_H
#define WARREN_JOURNAL_PACK_H

#include "journal/extent.h"

struct packed_extent {
    struct journal_track *track;
    struct journal_extent extent;
};

/* All zero but for its first three fields to begin with. */
struct packer {
    struct journal_index *index;
    uint64_t copied_bytes;  /* An extent ends once it has so many that were copied, */
    uint64_t staying_bytes; /* or so many that stay and are not shared. */

    warren_status status;         /* After a failure, nothing more is done. */
    struct stored_object *unread; /* The source that failed, if it was one. */
    uint64_t bytes;               /* Appended, or waiting to be. */
    struct buffer made;           /* struct packed_extent, in the order of their items. */

    struct buffer items; /* struct journal_item: the slice. Those that stay have no object. */
    struct buffer roles; /* struct pack_role, one for each. */
    uint64_t slice_bytes;
    struct journal_fetch fetch;

    struct packed_extent open; /* Its directory comes last in `directories`. */
    uint64_t boundary;
    struct buffer directories;
    size_t placed; /* So many of `made` have their directories in the pack. */
};

void warren__packer_add(struct packer *packer, struct journal_track *track,
                        const struct journal_item *item, bool stays);

/* Writes the rest and syncs. */
warren_status warren__packer_finish(struct packer *packer);
void warren__packer_free(struct packer *packer);

#endif
