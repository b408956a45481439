#include "net/client.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/os_net.h"

/* Waits until the socket can do what it last could not. */
static warren_status client_wait(struct net_client *client, uint64_t deadline_ns)
{
    unsigned awaited = client->socket.awaited;
    struct pollfd waits[] = {
        {.fd = client->socket.descriptor, .events = awaited & POLLER_WRITE ? POLLOUT : POLLIN},
        {.fd = client->interrupt ? client->interrupt->readable : -1, .events = POLLIN}};
    client->socket.awaited = 0;
    for (uint64_t now_ns = warren__real_ns(); now_ns < deadline_ns; now_ns = warren__real_ns()) {
        uint64_t wait_ms = (deadline_ns - now_ns) / NS_PER_MS + 1;
        if (poll(waits, COUNT_OF(waits), (int)MIN_OF(wait_ms, INT_MAX)) > 0) {
            return waits[1].revents ? WARREN_ERR_CANCELLED : WARREN_OK;
        }
    }
    return WARREN_ERR_TIMEOUT;
}

static warren_status client_explain(const struct net_client *client, warren_status status,
                                    const char *action, warren_error *error)
{
    if (status == WARREN_OK) {
        return status;
    }
    bool waited = status == WARREN_ERR_TIMEOUT || status == WARREN_ERR_CANCELLED;
    return FAIL(error, status, "cannot %s %s: %s", action,
                warren__address_text(client->peer.host, client->peer.port).text,
                waited ? warren_status_text(status)
                       : warren__stream_error(&client->stream, status));
}

static warren_status client_connect(struct net_client *client, const struct endpoint *endpoint,
                                    uint64_t deadline_ns)
{
    client->plain.close(client->plain.context);
    client->socket.descriptor = warren__socket_connect(endpoint);
    int failure = errno;
    if (client->socket.descriptor >= 0) {
        client->socket.awaited = POLLER_WRITE;
        warren_status status = client_wait(client, deadline_ns);
        if (status != WARREN_OK) {
            return status;
        }
        failure = warren__socket_outcome(client->socket.descriptor);
        if (!failure && warren__socket_prepare(client->socket.descriptor, &client->peer)) {
            return WARREN_OK;
        }
    }
    client->socket.failure = warren__errno_text(failure ? failure : errno);
    return WARREN_ERR_SYSTEM;
}

/* Each endpoint gets a share of the time, so that a silent one does not hide the rest. */
static warren_status client_connect_to_any(struct net_client *client, const struct address *address,
                                           uint64_t deadline_ns)
{
    warren_status status = WARREN_ERR_SYSTEM;
    for (size_t i = 0; i < address->count && status != WARREN_OK && status != WARREN_ERR_CANCELLED;
         i++) {
        uint64_t now_ns = warren__real_ns();
        uint64_t share_ns =
            now_ns < deadline_ns ? (deadline_ns - now_ns) / (address->count - i) : 0;
        status = client_connect(client, &address->endpoints[i], now_ns + share_ns);
    }
    return status;
}

warren_status warren__client_open(struct net_client *client,
                                  const struct net_client_options *options, uint64_t deadline_ns,
                                  warren_error *error)
{
    *client = (struct net_client){.interrupt = options->interrupt, .socket.descriptor = -1};
    client->stream = client->plain = warren__socket_stream(&client->socket);
    struct address address;
    warren_status status =
        warren__address_resolve(options->address, options->default_port, &address, error);
    if (status != WARREN_OK) {
        return status;
    }
    status = client_connect_to_any(client, &address, deadline_ns);
    memcpy(client->peer.host, address.host, sizeof address.host);
    client->peer.port = address.port;

    warren_stream wrapped = client->plain;
    if (status == WARREN_OK && options->wrapper.wrap) {
        wrapped = (warren_stream){0};
        status = options->wrapper.wrap(options->wrapper.context, &client->plain, &client->peer,
                                       &wrapped);
    }
    if (status != WARREN_OK) {
        client->plain.close(client->plain.context);
        return client_explain(client, status, "connect to", error);
    }
    client->stream = wrapped;
    client->open = true;
    return WARREN_OK;
}

warren_status warren__client_write(struct net_client *client, const warren_bytes *parts,
                                   size_t count, uint64_t deadline_ns, warren_error *error)
{
    warren_status status = WARREN_OK;
    size_t written = 0; /* Counted from the start of parts[0]. */
    while (count > 0 && status == WARREN_OK) {
        if (written >= parts->size) {
            written -= parts->size;
            parts++;
            count--;
            continue;
        }
        warren_bytes rest = {(const uint8_t *)parts->data + written, parts->size - written};
        size_t size = 0;
        status = client->stream.write(client->stream.context, written ? &rest : parts,
                                      written ? 1 : count, &size);
        if (status == WARREN_OK) {
            written += size;
        } else if (status == WARREN_ERR_WOULD_BLOCK) {
            status = client_wait(client, deadline_ns);
        }
    }
    return client_explain(client, status, "write to", error);
}

warren_status warren__client_read(struct net_client *client, void *buffer, size_t capacity,
                                  size_t *out_size, uint64_t deadline_ns, warren_error *error)
{
    *out_size = 0;
    warren_status status = WARREN_OK;
    while (status == WARREN_OK && *out_size == 0) {
        status = client->stream.read(client->stream.context, buffer, capacity, out_size);
        if (status == WARREN_ERR_WOULD_BLOCK) {
            status = client_wait(client, deadline_ns);
        }
    }
    return client_explain(client, status, "read from", error);
}

void warren__client_close(struct net_client *client)
{
    if (!client->open) {
        return;
    }
    if (client->stream.close) {
        client->stream.close(client->stream.context);
    }
    client->plain.close(client->plain.context);
    client->open = false;
}
