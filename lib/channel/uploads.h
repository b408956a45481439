/*
 * Large bodies that are being gathered in memory. How long they take is up to their senders, so
 * together they get only a part of the bound.
 *
 * Past that part, a body goes to storage (spill.h). With no storage it waits, and those that come
 * too slowly are refused to make way, the youngest first. The oldest is outside the part, and is
 * refused only when memory itself is short, so that among slow senders one still finishes.
 */
#ifndef WARREN_CHANNEL_UPLOADS_H
#define WARREN_CHANNEL_UPLOADS_H

#include <warren/warren.h>

#include "message/memory.h"

struct uploads {
    atomic_size_t bytes; /* Changed under mutex. */

    /* Guarded by mutex. */
    struct mutex mutex;
    struct list all; /* Oldest first. */
    uint64_t crowded_until_ms;
};

struct upload {
    /* The owner's. */
    bool is_open;
    bool has_waited;

    /* Guarded by the mutex, while it is open. */
    struct list link;
    struct account *account;
    void *memory; /* Freed and discharged by whoever refuses it. */
    size_t size;
    size_t paced_size; /* How much had come at `paced_ms`, when it last kept pace. */
    uint64_t paced_ms;
    bool is_pinned;
    bool is_refused;
};

void warren__uploads_init(struct uploads *uploads, const warren_host *host);
void warren__uploads_destroy(struct uploads *uploads);

/* For a broker with storage: whether another body of this size may be gathered in memory. */
bool warren__uploads_have_room(warren_channel *channel, size_t size);

/*
 * For one without: waits while uploads keep out the demand, as a publish waits. `upload` is what it
 * is going to be, or NULL for a whole message.
 */
warren_status warren__uploads_await_way(warren_channel *channel, struct demand demand,
                                        struct upload *upload);

/* `memory` is charged with `size`. The upload starts pinned. */
void warren__upload_open(warren_channel *channel, struct upload *upload, void *memory, size_t size);

/* Between these two its memory may be used. False if it was refused. */
bool warren__upload_pin(warren_channel *channel, struct upload *upload);
void warren__upload_unpin(warren_channel *channel, struct upload *upload, size_t gathered);

/* Gives the memory back to the owner. False if it was refused. */
bool warren__upload_close(warren_channel *channel, struct upload *upload);

#endif
