#include "net/client.h"

/* Waits until the socket can do what it last could not. */
static warren_status client_wait(struct net_client *client, uint64_t deadline_ns)
{
    unsigned awaited = client->socket.awaited;
    client->socket.awaited = 0;
    return warren__dial_sleep((void *)client->interrupt, client->socket.descriptor, awaited,
                              deadline_ns);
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

warren_status warren__client_open(struct net_client *client,
                                  const struct net_client_options *options, uint64_t deadline_ns,
                                  warren_error *error)
{
    *client = (struct net_client){.interrupt = options->interrupt, .socket.descriptor = -1};
    client->stream = client->plain = warren__socket_stream(&client->socket);
    struct dial dial = {.host = options->host,
                        .address = options->address,
                        .default_port = options->default_port,
                        .lookup = options->lookup,
                        .wait = {warren__dial_sleep, (void *)options->interrupt},
                        .deadline_ns = deadline_ns};
    warren_status status = warren__dial(&dial, &client->socket.descriptor, &client->peer, error);
    if (status != WARREN_OK) {
        return status;
    }
    warren_stream wrapped = client->plain;
    if (options->wrapper.wrap) {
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
