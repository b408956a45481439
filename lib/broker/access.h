/*
 * Users and permissions: who may log in, and what they may do.
 *
 * The checks may be called under any of the broker's mutexes, so their own lock is a leaf.
 */
#ifndef WARREN_BROKER_ACCESS_H
#define WARREN_BROKER_ACCESS_H

#include "broker/store.h"

/* Makes and frees `broker->access`. Closing ignores NULL, and leaves storage alone. */
warren_status warren__access_open(warren_broker *broker);
void warren__access_close(warren_broker *broker);

/* Checks only the password, for a login whose vhost does not exist. */
warren_status warren__access_identify(warren_broker *broker,
                                      const warren_connection_options *login);

/*
 * Checks the password, unless the connection is `trusted`, and then that the user may open the
 * vhost. Only for a connection that has a user, as are the three below.
 */
warren_status warren__access_login(warren_connection *connection, warren_bytes password,
                                   warren_error *error);

/* Whether the user still exists and may open the vhost. */
bool warren__access_may_stay(const warren_connection *connection);

/* `kind` is "queue" or "exchange". `name` has a terminator, and is never "" for an exchange. */
warren_status warren__access_check(const warren_connection *connection, warren_right right,
                                   const char *kind, const char *name, warren_error *error);

bool warren__access_may_impersonate(const warren_connection *connection);

/* Deletes the permissions in a vhost that is being deleted. The admin mutex is held. */
void warren__access_forget_vhost(warren_broker *broker, const char *vhost);

#endif
