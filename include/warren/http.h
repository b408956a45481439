/*
 * Management over HTTP: RabbitMQ's API under /api, Prometheus metrics at /metrics, and a web
 * console at /. Everything but the console's own files needs the login of a user with a management
 * tag; see admin.h. docs/management.md lists the paths.
 */
#ifndef WARREN_HTTP_H
#define WARREN_HTTP_H

#include <warren/link.h>
#include <warren/transport.h>
#include <warren/warren.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Somewhere that clients can connect. */
typedef struct warren_http_endpoint {
    const char *protocol; /* Such as "amqp". */
    const char *address;  /* As warren_listener_address gives it. */
} warren_http_endpoint;

typedef struct warren_http_options {
    /* The usual port is 15672. Here `max_connections` 0 means 1,024, and `threads` 0 means 1. */
    warren_listener_options listener;

    /* Names that this server goes by, such as a proxy's, with commas between. A page can point a
     * name of its own at 127.0.0.1, so on loopback any other name but localhost is refused. */
    const char *host_names;

    size_t max_request_bytes; /* Of a body. 0: 64 MiB. */

    /* The time allowed for a request's head, and for each 64 KiB of a body or an answer. An idle
     * connection is closed after it too. 0: 30 s. */
    uint32_t timeout_ms;

    const char *node_name; /* In listings and metrics. NULL: "warren@" and the machine's name. */

    /* The broker's other listeners, for the overview and the health checks. */
    const warren_http_endpoint *endpoints;
    size_t endpoint_count;

    /* For /api/shovels. The links must stay open until this listener has closed. */
    warren_link_monitor links;

    warren_error *error;
} warren_http_options;

/**
 * Starts serving. Requests are handled on up to eight threads of the module's own, which start as
 * they are needed, so a slow one holds up neither messaging nor the listener's loop.
 * `out_listener` may be NULL.
 *
 * Ownership: warren_listener_close stops it, and so does closing the broker.
 * Errors:
 *   WARREN_ERR_EXISTS     The address is in use.
 *   WARREN_ERR_NOT_FOUND  The address names an unknown host.
 *   WARREN_ERR_SYSTEM     The system refused a socket or a thread.
 */
WARREN_API warren_status warren_http_listen(warren_broker *broker,
                                            const warren_http_options *options,
                                            warren_listener **out_listener);

#ifdef __cplusplus
}
#endif

#endif
