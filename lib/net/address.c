#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/host.h"

static bool address_is_number(const char *text)
{
    return *text && text[strspn(text, "0123456789")] == '\0';
}

/* Finds the host, and the port or NULL. False if brackets or colons are out of place. */
static bool address_split(const char *text, warren_bytes *out_host, const char **out_port)
{
    const char *end = text + strcspn(text, ":");
    *out_host = (warren_bytes){text, (size_t)(end - text)};
    if (*text == '[') {
        end = strchr(text, ']');
        if (!end) {
            return false;
        }
        *out_host = (warren_bytes){text + 1, (size_t)(end - text) - 1};
        end++;
    } else if (address_is_number(text)) {
        out_host->size = 0;
        *out_port = text;
        return true;
    }
    *out_port = *end ? end + 1 : NULL;
    return !*end || (*end == ':' && !strchr(end + 1, ':'));
}

static warren_status address_parse_path(const char *path, struct address *address,
                                        warren_error *error)
{
    struct endpoint *endpoint = &address->endpoints[0];
    size_t size = strlen(path);
    if (size == 0 || size >= sizeof endpoint->local.sun_path) {
        return FAIL(error, WARREN_ERR_INVALID, "the socket path '%s' must have 1 to %zu bytes",
                    path, sizeof endpoint->local.sun_path - 1);
    }
    memcpy(address->host, path, size);
    memcpy(endpoint->local.sun_path, path, size);
    endpoint->local.sun_family = AF_UNIX;
    endpoint->size = sizeof endpoint->local;
    address->is_path = true;
    address->count = 1;
    return WARREN_OK;
}

static void address_read_numeric_host(struct address *address)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(address->port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(address->port)};
    if (inet_pton(AF_INET, address->host, &v4.sin_addr) == 1) {
        address->endpoints[address->count++] = (struct endpoint){.v4 = v4, .size = sizeof v4};
    } else if (inet_pton(AF_INET6, address->host, &v6.sin6_addr) == 1) {
        address->endpoints[address->count++] = (struct endpoint){.v6 = v6, .size = sizeof v6};
    }
}

warren_status warren__address_parse(const char *text, uint16_t default_port,
                                    struct address *out_address, warren_error *error)
{
    memset(out_address, 0, sizeof *out_address);
    if (text && warren__bytes_start_with(warren_text(text), "unix:")) {
        return address_parse_path(text + strlen("unix:"), out_address, error);
    }
    text = text ? text : "";
    warren_bytes host;
    const char *port = NULL;
    if (!address_split(text, &host, &port) || host.size >= sizeof out_address->host ||
        strchr(text, '/')) {
        return FAIL(error, WARREN_ERR_INVALID,
                    "the address '%s' is not HOST:PORT, [IPV6]:PORT or unix:PATH", text);
    }
    unsigned long number = port ? strtoul(port, NULL, 10) : default_port;
    if (port && (!address_is_number(port) || number > UINT16_MAX)) {
        return FAIL(error, WARREN_ERR_INVALID, "the port in '%s' is not a number from 0 to 65535",
                    text);
    }
    host = host.size ? host : warren_text("127.0.0.1");
    memcpy(out_address->host, host.data, host.size);
    out_address->port = (uint16_t)number;
    address_read_numeric_host(out_address);
    return WARREN_OK;
}

/* The four bytes of an IPv4 address, even one that reached an IPv6 socket; or NULL. */
static const uint8_t *endpoint_ipv4(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET) {
        return (const uint8_t *)&endpoint->v4.sin_addr;
    }
    bool mapped =
        endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&endpoint->v6.sin6_addr);
    return mapped ? endpoint->v6.sin6_addr.s6_addr + 12 : NULL;
}

uint16_t warren__endpoint_describe(const struct endpoint *endpoint, char *host, size_t capacity)
{
    int family = endpoint->any.sa_family;
    const uint8_t *ipv4 = endpoint_ipv4(endpoint);
    if (ipv4) {
        inet_ntop(AF_INET, ipv4, host, (socklen_t)capacity);
    } else if (family == AF_INET6) {
        inet_ntop(AF_INET6, &endpoint->v6.sin6_addr, host, (socklen_t)capacity);
    } else {
        (void)snprintf(host, capacity, "%s", family == AF_UNIX ? "local" : "unknown");
        return 0;
    }
    return ntohs(family == AF_INET ? endpoint->v4.sin_port : endpoint->v6.sin6_port);
}

bool warren__endpoint_is_loopback(const struct endpoint *endpoint)
{
    const uint8_t *ipv4 = endpoint_ipv4(endpoint);
    if (ipv4) {
        return ipv4[0] == 127;
    }
    return endpoint->any.sa_family == AF_UNIX ||
           (endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr));
}

struct address_text warren__address_text(const char *host, uint16_t port)
{
    struct address_text words;
    if (port == 0) {
        (void)snprintf(words.text, sizeof words.text, "%s", host);
    } else {
        (void)snprintf(words.text, sizeof words.text, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host,
                       port);
    }
    return words;
}
