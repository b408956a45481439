/*
 * What an import works with in one broker: a channel for each vhost that it touches, and the names
 * that it had to leave out. The channels do not wait for storage, so one sync covers everything.
 */
#ifndef WARREN_HTTP_WORKBENCH_H
#define WARREN_HTTP_WORKBENCH_H

#include <warren/admin.h>

#include "base/map.h"

/* All zero is closed. */
struct workbench {
    warren_broker *broker;
    bool owns_broker;
    const char *actor;
    warren_channel *admin;
    struct map entries;
    warren_error *error; /* For every call on it. */
};

warren_status warren__workbench_open(struct workbench *bench, warren_broker *broker,
                                     const char *actor, warren_error *error);

/*
 * Opens a bench on a new broker in memory, which accepts and refuses what the broker of `real`
 * would: it has the same vhosts (or just `vhost`), users, exchanges and queues, all empty.
 */
warren_status warren__workbench_imitate(struct workbench *trial, struct workbench *real,
                                        const char *vhost);

warren_status warren__workbench_channel(struct workbench *bench, const char *vhost,
                                        warren_channel **out_channel);

/* `noun` must outlive the bench. False if there is no memory. */
bool warren__workbench_note_lack(struct workbench *bench, const char *noun, const char *vhost,
                                 const char *name);
bool warren__workbench_lacks(const struct workbench *bench, const char *noun, const char *vhost,
                             const char *name);

warren_status warren__workbench_sync(struct workbench *bench);
void warren__workbench_close(struct workbench *bench);

#endif
