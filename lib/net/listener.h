/*
 * Serving a protocol: a socket to accept from, the loops that share its connections, and the
 * limit on their number. A module opens one and hands it to the host as its warren_listener.
 */
#ifndef WARREN_NET_LISTENER_H
#define WARREN_NET_LISTENER_H

#include "net/session.h"

struct listener_service {
    const char *name; /* For the log, such as "AMQP". */
    uint16_t default_port;
    const struct protocol *protocol;

    /* Every session's `owner`. Its callbacks may begin before the open call returns and, with
     * several threads, run side by side. */
    void *owner;

    /* Called last by warren_listener_close, though not if the open fails: unmount and free. */
    void (*on_close)(void *owner);
};

/*
 * `host` must have its defaults filled in. Logs the address that it listens on.
 *
 * Errors: WARREN_ERR_INVALID, _NOT_FOUND (the host name), _EXISTS (the address), _SYSTEM.
 */
warren_status warren__listener_open(const warren_host *host, const warren_listener_options *options,
                                    const struct listener_service *service,
                                    warren_listener **out_listener, warren_error *error);

const warren_host *warren__listener_host(const warren_listener *listener);

/* Whether its socket can be reached only from this machine. False if it has none. */
bool warren__listener_is_loopback(const warren_listener *listener);

#endif
