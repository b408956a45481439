/*
 * What a user who has logged in may do.

 */
#ifndef WARREN_CHANNEL_RIGHTS_H
#define WARREN_CHANNEL_RIGHTS_H

#include "channel/connection.h"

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

#endif
