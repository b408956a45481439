/*
 * AMQP 0-9-1, as RabbitMQ speaks it, so that its clients can share a broker's exchanges and
 * queues with the host's own threads.
 *
 * Clients log in as the broker's users (see admin.h) or through its access hooks. A new broker
 * has no user, so nobody gets in until the host says who may.
 */
#ifndef WARREN_AMQP_H
#define WARREN_AMQP_H

#include <warren/transport.h>
#include <warren/warren.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct warren_amqp_options {
    warren_listener_options listener; /* The usual port is 5672. */

    /* What is offered to each client, which may ask for less. */
    uint16_t channel_max; /* 0: 2,047. */
    uint32_t frame_max;   /* 0: 128 KiB. From 4 KiB to 16 MiB. */
    uint64_t heartbeat_s; /* 0: 60. WARREN_ZERO: none. A client may also ask for more. */

    uint32_t handshake_timeout_ms; /* From connecting to opening a vhost. 0: 10 s. */

    /* How the server introduces itself. Clients choose their prefetch semantics by the first two,
     * which therefore name the dialect: "RabbitMQ" and "4.2.5". The other two name warren. */
    const char *product;
    const char *version;
    const char *platform;
    const char *information;

    warren_error *error;
} warren_amqp_options;

/**
 * Starts serving AMQP. `out_listener` may be NULL; transport.h has the calls on it.
 *
 * Ownership: closing the broker closes the listener, unless you have done so.
 * Errors:
 *   WARREN_ERR_EXISTS     The address is in use.
 *   WARREN_ERR_NOT_FOUND  The address names an unknown host.
 *   WARREN_ERR_SYSTEM     The system refused a socket or a thread.
 */
WARREN_API warren_status warren_amqp_listen(warren_broker *broker,
                                            const warren_amqp_options *options,
                                            warren_listener **out_listener);

#ifdef __cplusplus
}
#endif

#endif
