/* Mounting the module on a broker, and taking it off again. */
#include "http/server.h"

#include <stdio.h>
#include <unistd.h>

#include "net/listener.h"

enum {
    HTTP_DEFAULT_PORT = 15672,
    HTTP_DEFAULT_CONNECTIONS = 1024,
    HTTP_DEFAULT_REQUEST_BYTES = 64 << 20,
    HTTP_DEFAULT_TIMEOUT_MS = 30000
};

static void http_server_free(void *owner)
{
    struct http_server *server = owner;
    struct http_site *site = &server->site;
    warren_broker_unmount(site->broker, server);
    warren__workers_stop(&server->workers);
    warren__mutex_destroy(&site->rates.lock);
    warren__brake_destroy(&site->brake);
    warren__rates_free(site->host, &site->rates);
    warren__free(site->host, site->node_name);
    warren__free(site->host, site->host_names);
    warren__free(site->host, site->endpoints);
    warren__free(site->host, server);
}

static void http_server_close(void *module)
{
    warren_listener_close(((struct http_server *)module)->listener);
}

static warren_status http_site_copy_endpoints(struct http_site *site,
                                              const warren_http_options *options)
{
    site->endpoints = warren__allocate_zeroed(site->host, (options->endpoint_count + 1) *
                                                              sizeof *site->endpoints);
    if (!site->endpoints) {
        return FAIL_NO_MEMORY(options->error);
    }
    for (size_t i = 0; options->endpoints && i < options->endpoint_count; i++) {
        struct address address;
        warren_status status =
            warren__address_parse(options->endpoints[i].address, 0, &address, options->error);
        if (status != WARREN_OK) {
            return status;
        }
        struct site_endpoint *copy = &site->endpoints[site->endpoint_count++];
        (void)snprintf(copy->protocol, sizeof copy->protocol, "%.*s",
                       BYTES_FORMAT(warren_text(options->endpoints[i].protocol)));
        memcpy(copy->host, address.host, sizeof copy->host);
        copy->port = address.port;
    }
    return WARREN_OK;
}

static warren_status http_site_fill(struct http_site *site, const warren_http_options *options)
{
    char usual_name[256] = "warren@";
    size_t used = strlen(usual_name);
    (void)gethostname(usual_name + used, sizeof usual_name - used - 1);
    site->node_name = warren__copy_bytes(
        site->host, warren_text(options->node_name ? options->node_name : usual_name));
    site->host_names = warren__copy_bytes(site->host, warren_text(options->host_names));
    site->links = options->links;
    if (!site->node_name || !site->host_names) {
        return FAIL_NO_MEMORY(options->error);
    }
    return http_site_copy_endpoints(site, options);
}

static warren_status http_site_survey_broker(struct http_site *site, warren_error *error)
{
    warren_channel *channel;
    warren_broker_report report = {0};
    warren_status status = warren_channel_open(
        site->broker, &(warren_channel_options){.no_vhost = true, .error = error}, &channel);
    if (status == WARREN_OK) {
        warren_broker_inspect(channel, &report);
        warren_channel_close(channel);
    }
    warren__room_init(&site->room, report.memory_limit_bytes);

    /* Totals count from when the broker opened, so the first rates must too. */
    uint64_t now_ms = warren__monotonic_ns(site->host) / NS_PER_MS;
    site->rates.since_ms = now_ms - MIN_OF(report.uptime_ms, now_ms);
    return status;
}

static warren_status http_server_start(struct http_server *server,
                                       const warren_http_options *options)
{
    struct http_site *site = &server->site;
    warren_status status = http_site_fill(site, options);
    if (status == WARREN_OK) {
        status = http_site_survey_broker(site, options->error);
    }
    if (status != WARREN_OK) {
        return status;
    }
    status = warren_broker_mount(site->broker, http_server_close, server);
    if (status != WARREN_OK) {
        return FAIL(options->error, status, "cannot mount HTTP: %s", warren_status_text(status));
    }
    warren_listener_options listening = options->listener;
    listening.threads = MAX_OF(listening.threads, 1);
    listening.max_connections =
        listening.max_connections ? listening.max_connections : HTTP_DEFAULT_CONNECTIONS;
    struct listener_service service = {"HTTP", HTTP_DEFAULT_PORT, &warren__http_protocol, server,
                                       http_server_free};
    return warren__listener_open(site->host, &listening, &service, &server->listener,
                                 options->error);
}

warren_status warren_http_listen(warren_broker *broker, const warren_http_options *options,
                                 warren_listener **out_listener)
{
    warren_http_options given = options ? *options : (warren_http_options){0};
    if (out_listener) {
        *out_listener = NULL;
    }
    if (!broker) {
        return FAIL(given.error, WARREN_ERR_INVALID, "there is no broker to serve");
    }
    if (IS_WARREN_ZERO(given.timeout_ms)) {
        return FAIL_ZERO(given.error, "timeout_ms");
    }
    if (IS_WARREN_ZERO(given.max_request_bytes)) {
        return FAIL_ZERO(given.error, "max_request_bytes");
    }
    const warren_host *host = warren_broker_host(broker);
    struct http_server *server = warren__allocate_zeroed(host, sizeof *server);
    if (!server) {
        return FAIL_NO_MEMORY(given.error);
    }
    server->site.broker = broker;
    server->site.host = host;
    server->max_request_bytes =
        given.max_request_bytes ? given.max_request_bytes : HTTP_DEFAULT_REQUEST_BYTES;
    server->timeout_ns =
        NS_PER_MS * (given.timeout_ms ? given.timeout_ms : HTTP_DEFAULT_TIMEOUT_MS);
    warren__workers_init(&server->workers, server->site.host);
    warren__mutex_init(&server->site.rates.lock, server->site.host, LOCK_LEAF);
    warren__brake_init(&server->site.brake, host, "HTTP");
    warren_status status = http_server_start(server, &given);
    if (status != WARREN_OK) {
        http_server_free(server);
        return status;
    }
    atomic_store(&server->site.is_public, !warren__listener_is_loopback(server->listener));
    if (out_listener) {
        *out_listener = server->listener;
    }
    return WARREN_OK;
}
