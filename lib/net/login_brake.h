/*
 * Logs a listener's failed logins, and says how long each verdict is to be held back.
 *
 * After a few failures from an address or for a user, each refusal waits, up to half a second.
 * Whoever guesses could take silence for a refusal, so while one waits, a right password for that
 * user from that address waits with it. No other login waits, and no right one is ever refused.
 */
#ifndef WARREN_NET_LOGIN_BRAKE_H
#define WARREN_NET_LOGIN_BRAKE_H

#include "net/session.h"

enum {
    BRAKE_SLOTS = 256
};

struct login_brake {
    /* Constant. */
    const char *protocol;
    uint64_t seed;

    /* Guarded by lock. Names that share a slot share a count, which can only slow a refusal. */
    struct lock lock;
    struct brake_count {
        uint64_t forgotten_ns;
        unsigned failures;
    } counts[BRAKE_SLOTS];
    struct brake_hold {
        uint64_t key; /* Of an address and a user. */
        uint64_t until_ns;
    } holds[BRAKE_SLOTS];
};

/* `brake` is all zero. */
void warren__brake_init(struct login_brake *brake, const warren_host *host, const char *protocol);
void warren__brake_destroy(struct login_brake *brake);

/* Notes a login. If it gives true, the verdict is to wait for the deadline that this has set. */
bool warren__brake_holds(struct login_brake *brake, struct session *session, const char *user,
                         bool accepted);

#endif
