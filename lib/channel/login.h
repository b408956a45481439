/*
 * Who may connect, and who may stay. A user whom the broker knows is judged by its password and
 * permissions, and any other by the host's hooks. A connection stays with the judge that let it in.
 */
#ifndef WARREN_CHANNEL_LOGIN_H
#define WARREN_CHANNEL_LOGIN_H

#include "channel/connection.h"

/*
 * After users or permissions change: makes channels check their rights again, and ends the
 * connections that could no longer log in, or that may not read what they consume.
 * `user` NULL means all. Hold admin at most.
 */
void warren__connections_review(warren_broker *broker, const char *user, const char *reason);

#endif
