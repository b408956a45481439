#include <netdb.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <warren/definitions.h>

#include "fuzz/fuzz.h"
#include "json/json.h"

void require(bool condition)
{
    if (!condition) {
        abort();
    }
}

void require_readable(warren_bytes bytes)
{
    require(!__asan_region_is_poisoned((void *)bytes.data, bytes.size));
}

bool is_json(warren_bytes text)
{
    warren_host host = warren__host_with_defaults(NULL);
    struct json_document document = {0};
    warren_status status = warren__json_read(&host, text, &document, NULL);
    warren__json_free(&host, &document);
    return status == WARREN_OK;
}

static void require_json(void *context, warren_bytes text)
{
    (void)context;
    require(is_json(text));
}

void require_export(warren_broker *broker)
{
    require(warren_definitions_export(broker, &(warren_definitions_options){0}, require_json,
                                      NULL) == WARREN_OK);
}

static void require_one_line(void *context, warren_log_level level, const char *line)
{
    (void)context;
    (void)level;
    require(!strpbrk(line, "\r\n"));
}

warren_log checked_log(void)
{
    return (warren_log){.write = require_one_line};
}

WRAPPER(int, socket, int domain, int type, int protocol)
{
    (void)domain;
    (void)type;
    (void)protocol;
    abort();
}

WRAPPER(int, getaddrinfo, const char *host, const char *service, const struct addrinfo *hints,
        struct addrinfo **out_found)
{
    (void)host;
    (void)service;
    (void)hints;
    (void)out_found;
    abort();
}
