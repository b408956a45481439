/*
 * Finding a host by its name, and connecting to it, by a deadline on warren__real_ns.
 *
 * The system's resolver cannot be interrupted, so a name is looked up on a thread that can be left
 * behind. A numeric address needs no thread.
 */
#ifndef WARREN_NET_DIAL_H
#define WARREN_NET_DIAL_H

#include "base/host.h"
#include "net/socket.h"

/* How the caller waits for POLLER_READ or POLLER_WRITE, so that it can do other work meanwhile.
 * Errors: WARREN_ERR_TIMEOUT, WARREN_ERR_CANCELLED, WARREN_ERR_NO_MEMORY. */
struct dial_wait {
    warren_status (*run)(void *context, int descriptor, unsigned event, uint64_t deadline_ns);
    void *context;
};

/* A wait that does nothing else. It is cancelled while the beacon `interrupt`, if any, is raised.
 */
warren_status warren__dial_sleep(void *interrupt, int descriptor, unsigned event,
                                 uint64_t deadline_ns);

/*
 * One name's lookup, which starts zero. If an attempt gives up on it, the next carries on waiting.
 * So a slow resolver is heard in the end, and a stalled one costs one thread.
 */
struct lookup {
    bool pending;
    int answer; /* A descriptor. */
    pthread_t thread;
};

/* Never waits. Harmless if nothing is pending. */
void warren__lookup_abandon(struct lookup *lookup);

struct dial {
    const warren_host *host;
    const char *address;
    uint16_t default_port;
    struct lookup *lookup; /* Always with the same address. NULL: this is the only attempt. */
    struct dial_wait wait;
    uint64_t deadline_ns;
};

/* Errors: those of the wait, and WARREN_ERR_INVALID, _NOT_FOUND (the name) and _SYSTEM. */
warren_status warren__dial_resolve(const struct dial *dial, struct address *out_address,
                                   warren_error *error);

/* Resolves, and gives a socket to the first endpoint that takes the call. Errors are as above. */
warren_status warren__dial(const struct dial *dial, int *out_descriptor, warren_peer *out_peer,
                           warren_error *error);

#endif
