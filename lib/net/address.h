/* Addresses, as text and as sockets know them. transport.h gives their syntax. */
#ifndef WARREN_NET_ADDRESS_H
#define WARREN_NET_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <warren/transport.h>

struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t size;
};

struct address {
    char host[256]; /* Without brackets; or a Unix socket's path. */
    uint16_t port;
    bool is_path;

    /* Best first. A name has none until warren__dial_resolve has looked it up. */
    struct endpoint endpoints[4];
    size_t count;
};

/* Looks nothing up. NULL is "". Errors: WARREN_ERR_INVALID. */
warren_status warren__address_parse(const char *text, uint16_t default_port,
                                    struct address *out_address, warren_error *error);

/* Writes the numeric host, or "local" for a Unix socket, and returns the port. */
uint16_t warren__endpoint_describe(const struct endpoint *endpoint, char *host, size_t capacity);

bool warren__endpoint_is_loopback(const struct endpoint *endpoint);

/* "HOST:PORT" or "[HOST]:PORT", or the host alone for port 0. Use as warren__...(...).text. */
struct address_text {
    char text[272];
};
struct address_text warren__address_text(const char *host, uint16_t port);

#endif
