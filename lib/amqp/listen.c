/* Mounts the listener on a broker. */
#include "amqp/server.h"
#include "net/listener.h"

enum {
    AMQP_DEFAULT_CHANNEL_MAX = 2047,
    AMQP_DEFAULT_FRAME_MAX = 128 * 1024,
    AMQP_LARGEST_FRAME_MAX = 16 * 1024 * 1024,
    AMQP_DEFAULT_HEARTBEAT_S = 60,
    AMQP_DEFAULT_HANDSHAKE_MS = 10000,

    /* connection.start goes out before frame_max is agreed, and has a few fields besides. */
    AMQP_SERVER_PROPERTIES_MAX = AMQP_FRAME_MIN - 64
};

static warren_field amqp_server_text(const char *name, const char *given, const char *otherwise)
{
    return warren_field_string(name, given ? given : otherwise);
}

static warren_status amqp_server_introduce(struct amqp_server *server,
                                           const warren_amqp_options *options)
{
    static const char abilities[][32] = {
        "authentication_failure_close", "basic.nack",          "connection.blocked",
        "consumer_cancel_notify",       "consumer_priorities", "direct_reply_to",
        "exchange_exchange_bindings",   "per_consumer_qos",    "publisher_confirms"};
    warren_field capabilities[COUNT_OF(abilities)];
    for (size_t i = 0; i < COUNT_OF(abilities); i++) {
        capabilities[i] = warren_field_bool(abilities[i], true);
    }
    warren_field fields[] = {
        warren_field_table("capabilities",
                           (warren_table){.fields = capabilities, .count = COUNT_OF(abilities)}),
        warren_field_string("cluster_name", "warren"),
        amqp_server_text("product", options->product, "RabbitMQ"),
        amqp_server_text("version", options->version, "4.2.5"),
        amqp_server_text("platform", options->platform, "warren " WARREN_VERSION),
        amqp_server_text("information", options->information,
                         "warren " WARREN_VERSION ", a broker that speaks RabbitMQ's dialect")};

    uint8_t encoded[AMQP_SERVER_PROPERTIES_MAX];
    size_t size = 0;
    warren_table table = {.fields = fields, .count = COUNT_OF(fields)};
    if (warren_table_encode(table, encoded, sizeof encoded, &size) != WARREN_OK ||
        size > sizeof encoded) {
        return FAIL(options->error, WARREN_ERR_INVALID,
                    "product, version, platform and information do not fit in one frame");
    }
    if (!warren__buffer_append(server->host, &server->properties, encoded, size)) {
        return FAIL_NO_MEMORY(options->error);
    }
    return WARREN_OK;
}

static warren_status amqp_server_configure(struct amqp_server *server,
                                           const warren_amqp_options *options)
{
    uint64_t heartbeat_s = options->heartbeat_s ? options->heartbeat_s : AMQP_DEFAULT_HEARTBEAT_S;
    if (heartbeat_s > UINT16_MAX && heartbeat_s != WARREN_ZERO) {
        return FAIL(options->error, WARREN_ERR_INVALID, "heartbeat_s is over %d", UINT16_MAX);
    }
    if (IS_WARREN_ZERO(options->handshake_timeout_ms)) {
        return FAIL_ZERO(options->error, "handshake_timeout_ms");
    }
    server->heartbeat_s = heartbeat_s == WARREN_ZERO ? 0 : (uint16_t)heartbeat_s;
    server->channel_max = options->channel_max ? options->channel_max : AMQP_DEFAULT_CHANNEL_MAX;
    server->frame_max = options->frame_max ? options->frame_max : AMQP_DEFAULT_FRAME_MAX;
    server->handshake_timeout_ms =
        options->handshake_timeout_ms ? options->handshake_timeout_ms : AMQP_DEFAULT_HANDSHAKE_MS;
    if (server->frame_max < AMQP_FRAME_MIN || server->frame_max > AMQP_LARGEST_FRAME_MAX) {
        return FAIL(options->error, WARREN_ERR_INVALID, "frame_max must be from %d to %d",
                    AMQP_FRAME_MIN, AMQP_LARGEST_FRAME_MAX);
    }
    return amqp_server_introduce(server, options);
}

static void amqp_server_free(void *context)
{
    struct amqp_server *server = context;
    warren_broker_unmount(server->broker, server);
    warren__brake_destroy(&server->brake);
    warren__buffer_free(server->host, &server->properties);
    warren__free(server->host, server);
}

static void amqp_server_close(void *context)
{
    const struct amqp_server *server = context;
    warren_listener_close(server->listener);
}

warren_status warren_amqp_listen(warren_broker *broker, const warren_amqp_options *options,
                                 warren_listener **out_listener)
{
    warren_amqp_options given = options ? *options : (warren_amqp_options){0};
    if (out_listener) {
        *out_listener = NULL;
    }
    if (!broker) {
        return FAIL(given.error, WARREN_ERR_INVALID, "there is no broker to listen for");
    }
    const warren_host *host = warren_broker_host(broker);
    struct amqp_server *server = warren__allocate_zeroed(host, sizeof *server);
    if (!server) {
        return FAIL_NO_MEMORY(given.error);
    }
    server->broker = broker;
    server->host = host;
    warren__brake_init(&server->brake, host, "AMQP");
    warren_status status = amqp_server_configure(server, &given);
    if (status == WARREN_OK) {
        status = warren_broker_mount(broker, amqp_server_close, server);
        if (status != WARREN_OK) {
            warren__explain(given.error, "cannot mount a listener: %s", warren_status_text(status));
        }
    }
    if (status == WARREN_OK) {
        struct listener_service service = {.name = "AMQP",
                                           .default_port = AMQP_PORT,
                                           .protocol = &warren__amqp_protocol,
                                           .owner = server,
                                           .on_close = amqp_server_free};
        status =
            warren__listener_open(host, &given.listener, &service, &server->listener, given.error);
    }
    if (status != WARREN_OK) {
        amqp_server_free(server);
    } else if (out_listener) {
        *out_listener = server->listener;
    }
    return status;
}
