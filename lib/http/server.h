/* What the module's mounting (server.c) shares with its connections (conversation.c). */
#ifndef WARREN_HTTP_SERVER_H
#define WARREN_HTTP_SERVER_H

#include "http/workers.h"

struct http_server {
    struct http_site site;
    struct http_workers workers;
    size_t max_request_bytes;
    uint64_t timeout_ns;
    warren_listener *listener;
};

/* For sessions whose owner is a struct http_server. */
extern const struct protocol warren__http_protocol;

#endif
