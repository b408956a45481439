/*
 * What a user who has logged in may do.
 *
 * The checks may be called under any of the broker's mutexes, so their own lock is a leaf.
 */
#ifndef WARREN_CHANNEL_RIGHTS_H
#define WARREN_CHANNEL_RIGHTS_H

#include "catalog/definition.h"

/* Makes and frees `broker->access`. Closing ignores NULL, and leaves storage alone. */
warren_status warren__access_open(warren_broker *broker);
void warren__access_close(warren_broker *broker);

/*
 * Whether the user has a right to a name or, if that is NULL, may open the vhost. Only for a
 * connection that has a user, as are the two below.
 */
bool warren__access_granted(const warren_connection *connection, warren_right right,
                            const char *name);

/* `kind` is "queue" or "exchange". `name` has a terminator, and is never "" for an exchange. */
warren_status warren__access_check(const warren_connection *connection, warren_right right,
                                   const char *kind, const char *name, warren_error *error);

bool warren__access_may_impersonate(const warren_connection *connection);

/* Deletes the permissions in a vhost that is being deleted. The admin mutex is held. */
void warren__access_forget_vhost(warren_broker *broker, const char *vhost);

#endif
