/*
 * What an import works with in one broker: a channel for each vhost that it touches, and the names
 * that it had to leave out. The channels do not wait for storage, so one sync covers everything.
 */
#ifndef WARREN_DEFINITIONS_TARGET_H
#define WARREN_DEFINITIONS_TARGET_H

#include <warren/admin.h>

#include "base/map.h"

/* All zero is closed. */
struct import_target {
    warren_broker *broker;
    bool owns_broker;
    const char *actor;
    warren_channel *admin;
    struct map entries;
    warren_error *error; /* For every call on it. */
};

warren_status warren__target_open(struct import_target *target, warren_broker *broker,
                                  const char *actor, warren_error *error);

/*
 * Opens a target on a new broker in memory, which accepts and refuses what the broker of `real`
 * would: it has the same vhosts (or just `vhost`), users, exchanges and queues, all empty.
 */
warren_status warren__target_open_trial(struct import_target *trial, struct import_target *real,
                                        const char *vhost);

warren_status warren__target_channel(struct import_target *target, const char *vhost,
                                     warren_channel **out_channel);

/* `noun` must outlive the target. False if there is no memory. */
bool warren__target_leave_out(struct import_target *target, const char *noun, const char *vhost,
                              const char *name);
bool warren__target_has_left_out(const struct import_target *target, const char *noun,
                                 const char *vhost, const char *name);

warren_status warren__target_sync(struct import_target *target);
void warren__target_close(struct import_target *target);

#endif
