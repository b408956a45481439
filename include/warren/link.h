/*
 * Links move messages between this broker and any other that speaks AMQP 0-9-1, in either
 * direction. A message is acknowledged at its source only after its destination has confirmed it,
 * so a failure may repeat a message but never loses one. A message that the destination cannot
 * route waits at the source.
 *
 * A link is a parameter (see admin.h) of the component "shovel", in the form of RabbitMQ's dynamic
 * shovels. So it is stored with the broker, and can be set from C, over HTTP or in definitions.
 */
#ifndef WARREN_LINK_H
#define WARREN_LINK_H

#include <warren/transport.h>
#include <warren/warren.h>

#ifdef __cplusplus
extern "C" {
#endif

#define WARREN_LINK_COMPONENT "shovel"

/* ---- Running links ------------------------------------------------------------------------- */

typedef struct warren_links warren_links;

typedef struct warren_links_options {
    /* TLS, for "amqps" URIs, which are refused without it. It is called on each link's thread. */
    warren_wrapper wrapper;

    warren_error *error;
} warren_links_options;

/**
 * Runs the broker's links, both the stored ones and any that are set later. No thread starts
 * until there is a link. Closing the broker closes this too, so `out_links` may be NULL.
 *
 * Ownership: the wrapper's context must outlive the links.
 * Errors: WARREN_ERR_EXISTS if the broker's links are running already.
 */
WARREN_API warren_status warren_links_open(warren_broker *broker,
                                           const warren_links_options *options,
                                           warren_links **out_links);

/** Stops every link. What was not yet confirmed stays at its source. NULL is ignored. */
WARREN_API void warren_links_close(warren_links *links);

/* ---- Defining links ------------------------------------------------------------------------ */

/** One end of a link: a broker, and in it either a queue or an exchange. */
typedef struct warren_link_end {
    /* "amqp://user:password@host:port/vhost", or several with spaces between, which are tried in
     * turn. With no host, as in "amqp:///vhost", it is this broker. NULL: the link's own vhost. */
    const char *uri;

    const char *queue; /* Declared if it is missing: durable, if the broker has storage. */
    warren_table queue_arguments; /* For that declaration. */

    /* A source exchange is read through a durable queue of the link's own, bound with `key`. At a
     * destination, NULL keeps each message's own exchange, or its own routing key. */
    const char *exchange;
    const char *key;
} warren_link_end;

typedef struct warren_link {
    const char *vhost; /* NULL: "/". */
    const char *name;
    warren_link_end source;
    warren_link_end destination;
    uint16_t prefetch;          /* The most messages in flight. 0: 1,000. */
    uint32_t reconnect_delay_s; /* Where the doubling wait between attempts stops. 0: 5 s. */
    bool add_forward_headers;   /* Record the hop in the header "x-shovelled". */

    /* Drop a message that no binding of the destination exchange takes, as suits publish and
     * subscribe. Otherwise it waits for a binding, and so do those behind it. */
    bool drop_unroutable;
} warren_link;

/**
 * Creates or replaces a link. It connects in the background: see warren_link_list for its state.
 * The channel must act as the host, as in admin.h.
 *
 * Errors: WARREN_ERR_NOT_FOUND if there is no such vhost.
 */
WARREN_API warren_status warren_link_set(warren_channel *channel, const warren_link *link);

/**
 * Stops and forgets a link. A source queue of its own is unbound, and deleted only if it is empty.
 *
 * Errors: WARREN_ERR_NOT_FOUND.
 */
WARREN_API warren_status warren_link_delete(warren_channel *channel, const char *vhost,
                                            const char *name);

/* ---- Watching links ------------------------------------------------------------------------ */

typedef enum warren_link_state {
    WARREN_LINK_STARTING, /* Making its first attempt to connect. */
    WARREN_LINK_RUNNING,
    WARREN_LINK_FAILED /* Trying again, unless its definition is at fault. */
} warren_link_state;

typedef struct warren_link_report {
    const char *vhost;
    const char *name;
    warren_link_state state;
    const char *reason; /* Why it failed. "" in any other state. */
    uint64_t since_wall_ms;
    warren_link_end source; /* With the one `uri` in use, less its login; and no arguments. */
    warren_link_end destination;
    bool blocked;       /* The destination takes nothing for now. */
    uint64_t forwarded; /* Confirmed by the destination. */
    uint64_t pending;   /* Taken from the source, and not yet confirmed. */
} warren_link_report;

/**
 * Calls `visit` for each link until it returns false. It borrows the report, and must not close
 * the links. Threads: any.
 */
WARREN_API warren_status warren_link_list(warren_links *links,
                                          bool (*visit)(void *, const warren_link_report *),
                                          void *context);

/**
 * warren_link_list as a value, for a module that shows links without being linked to their code:
 *
 *     .links = {warren_link_list, links}
 */
typedef struct warren_link_monitor {
    warren_status (*list)(warren_links *links, bool (*visit)(void *, const warren_link_report *),
                          void *context);
    warren_links *links;
} warren_link_monitor;

#ifdef __cplusplus
}
#endif

#endif
