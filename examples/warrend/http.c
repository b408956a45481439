/* --definitions and --http. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <warren/definitions.h>
#include <warren/http.h>

#include "warrend.h"

/* The size is not asked for first, so that a pipe works too. NULL leaves the cause in errno. */
static char *read_all(FILE *file, size_t *out_size)
{
    char *text = NULL;
    *out_size = 0;
    /* The import refuses anything over 256 MiB, so there is no need to read further. */
    for (size_t capacity = 1 << 16; capacity <= 1 << 28 && !feof(file); capacity *= 2) {
        char *larger = realloc(text, capacity);
        if (larger) {
            text = larger;
            *out_size += fread(text + *out_size, 1, capacity - *out_size, file);
        }
        if (!larger || ferror(file)) {
            free(text);
            return NULL;
        }
    }
    return text;
}

warren_status import_definitions(warren_broker *broker, const struct settings *settings,
                                 warren_error *error)
{
    const char *path = settings->definitions;
    if (!path) {
        return WARREN_OK;
    }
    size_t size = 0;
    FILE *file = fopen(path, "rbe");
    char *text = file ? read_all(file, &size) : NULL;
    warren_error cause;
    snprintf(cause.text, sizeof cause.text, "%s", strerror(errno));
    if (file) {
        fclose(file);
    }
    warren_definitions_options options = {
        .actor = "--definitions", .only_if_changed = true, .error = &cause};
    warren_status status =
        text ? warren_definitions_import(broker, &options, (warren_bytes){text, size})
             : WARREN_ERR_SYSTEM;
    free(text);
    if (status == WARREN_OK) {
        log_line(settings, WARREN_LOG_INFO, "read the definitions in %s", path);
    } else {
        snprintf(error->text, sizeof error->text, "cannot import %.200s: %.540s", path, cause.text);
    }
    return status;
}

warren_status serve_http(const struct service *service, const struct settings *settings,
                         warren_error *error)
{
    if (!settings->http) {
        return WARREN_OK;
    }
    warren_http_endpoint amqp = {"amqp", warren_listener_address(service->amqp)};
    warren_http_options options = {
        .listener = {.address = settings->http, .unpaced_loopback = true},
        .host_names = settings->http_names,
        .endpoints = &amqp,
        .endpoint_count = 1,
        .links = {warren_link_list, service->links},
        .error = error};
    warren_listener *listener = NULL;
    warren_status status = warren_http_listen(service->broker, &options, &listener);
    if (status != WARREN_OK) {
        return status;
    }
    printf("http %s\n", warren_listener_address(listener));
    fflush(stdout);
    return WARREN_OK;
}
