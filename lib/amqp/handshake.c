/* From the protocol header to connection.open-ok. */
#include <stdio.h>

#include <warren/admin.h>

#include "amqp/server.h"

/* What connection.start-ok says. */
struct amqp_login {
    warren_table client_properties;
    struct amqp_name mechanism;
    struct amqp_name user;
    warren_bytes password;
};

void warren__amqp_greet(struct amqp_connection *connection, const uint8_t *protocol_header)
{
    struct session *session = connection->session;
    /* Early 0-9 clients spell the same protocol another way. */
    if (memcmp(protocol_header, AMQP_PROTOCOL_HEADER, AMQP_PROTOCOL_HEADER_BYTES) != 0 &&
        memcmp(protocol_header, "AMQP\1\1\0\x09", AMQP_PROTOCOL_HEADER_BYTES) != 0) {
        warren__session_send(session, AMQP_PROTOCOL_HEADER, AMQP_PROTOCOL_HEADER_BYTES);
        warren__amqp_drop(connection, protocol_header[0] == 0x16
                                          ? "it speaks TLS, and this listener does not"
                                          : "it does not speak AMQP 0-9-1");
        return;
    }
    warren__amqp_send_method(
        session, 0, AMQP_CONNECTION_START,
        AMQP_FIELDS(amqp_u8(0), amqp_u8(9),
                    amqp_long(warren__buffer_bytes(&connection->server->properties)),
                    amqp_long(warren_text("PLAIN AMQPLAIN")), amqp_long(warren_text("en_US"))));
    connection->phase = AMQP_AWAIT_START_OK;
}

/* ---- Logging in ---------------------------------------------------------------------------- */

static warren_bytes amqp_find_string(warren_table table, const char *name)
{
    warren_value value;
    bool found = warren_table_find(table, name, &value) && value.type == WARREN_TYPE_STRING;
    return found ? value.bytes : (warren_bytes){0};
}

/* Returns NULL, or what is wrong. */
static const char *amqp_read_login(warren_bytes start_ok, struct amqp_login *out_login)
{
    const uint8_t *start = start_ok.data;
    struct amqp_reader fields = {start, start + start_ok.size, false};
    out_login->client_properties = amqp_take_table(&fields);
    warren_bytes mechanism = amqp_take_short(&fields);
    warren_bytes response = amqp_take_long(&fields);
    amqp_take_short(&fields); /* The locale. */
    size_t size = 0;
    if (!amqp_reader_is_done(&fields) || !amqp_terminate(mechanism, &out_login->mechanism) ||
        warren_table_encode(out_login->client_properties, NULL, 0, &size) != WARREN_OK) {
        return "its connection.start-ok is malformed";
    }

    warren_bytes user;
    bool complete;
    if (warren__bytes_are(mechanism, "PLAIN")) {
        out_login->password = response;
        /* First comes whom to act as, which RabbitMQ ignores too. */
        warren_bytes ignored = warren__bytes_cut(&out_login->password, '\0');
        user = warren__bytes_cut(&out_login->password, '\0');
        complete = ignored.size + user.size + 2 <= response.size;
    } else if (warren__bytes_are(mechanism, "AMQPLAIN")) {
        user = amqp_find_string((warren_table){.encoded = response}, "LOGIN");
        out_login->password = amqp_find_string((warren_table){.encoded = response}, "PASSWORD");
        complete = user.data && out_login->password.data;
    } else {
        return "it chose a mechanism other than PLAIN or AMQPLAIN";
    }
    return complete && amqp_terminate(user, &out_login->user) ? NULL : "its login is malformed";
}

static bool amqp_is_capable(const struct amqp_login *login, const char *capability)
{
    warren_value all;
    warren_value one;
    return warren_table_find(login->client_properties, "capabilities", &all) &&
           all.type == WARREN_TYPE_TABLE && warren_table_find(all.table, capability, &one) &&
           one.type == WARREN_TYPE_BOOL && one.boolean;
}

static void amqp_refuse_login(struct amqp_connection *connection, const struct amqp_login *login)
{
    warren_error words;
    warren__explain(&words, "Login was refused for user '%s' using authentication mechanism %s",
                    login->user.text, login->mechanism.text);
    if (amqp_is_capable(login, "authentication_failure_close")) {
        warren__amqp_refuse(connection, AMQP_ACCESS_REFUSED, AMQP_NO_METHOD, "%s", words.text);
    } else {
        warren__amqp_drop(connection, words.text);
    }
}

static void amqp_start_ok(struct amqp_connection *connection, struct amqp_reader *fields)
{
    struct amqp_server *server = connection->server;
    warren_bytes start_ok = amqp_take_rest(fields);
    struct amqp_login login;
    const char *fault = amqp_read_login(start_ok, &login);
    if (fault) {
        warren__amqp_drop(connection, fault);
        return;
    }
    if (!warren__buffer_append(connection->host, &connection->login, start_ok.data,
                               start_ok.size)) {
        warren__amqp_drop(connection, warren_status_text(WARREN_ERR_NO_MEMORY));
        return;
    }
    struct session *session = connection->session;
    connection->login_accepted =
        warren_user_authenticate(server->broker, login.user.text, login.password,
                                 session->peer.loopback, NULL) == WARREN_OK;
    if (warren__brake_holds(&server->brake, session, login.user.text, connection->login_accepted)) {
        connection->phase = AMQP_LOGIN_HELD;
    } else {
        warren__amqp_answer_login(connection);
    }
}

void warren__amqp_answer_login(struct amqp_connection *connection)
{
    const struct amqp_server *server = connection->server;
    struct amqp_login login = {0};
    if (amqp_read_login(warren__buffer_bytes(&connection->login), &login) ||
        !connection->login_accepted) {
        amqp_refuse_login(connection, &login);
        warren__amqp_forget_login(connection);
        return;
    }
    connection->hears_blocked = amqp_is_capable(&login, "connection.blocked");
    connection->hears_cancel = amqp_is_capable(&login, "consumer_cancel_notify");
    warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_TUNE,
                             AMQP_FIELDS(amqp_u16(server->channel_max), amqp_u32(server->frame_max),
                                         amqp_u16(server->heartbeat_s)));
    connection->phase = AMQP_AWAIT_TUNE_OK;
}

void warren__amqp_forget_login(struct amqp_connection *connection)
{
    volatile uint8_t *secret = connection->login.data;
    for (size_t i = 0; i < connection->login.size; i++) {
        secret[i] = 0;
    }
    warren__buffer_free(connection->host, &connection->login);
}

/* ---- Tuning and opening -------------------------------------------------------------------- */

static void amqp_tune_ok(struct amqp_connection *connection, struct amqp_reader *fields)
{
    const struct amqp_server *server = connection->server;
    uint16_t channel_max = amqp_take16(fields);
    uint32_t frame_max = amqp_take32(fields);
    uint16_t heartbeat_s = amqp_take16(fields);
    if (!warren__amqp_check_fields(connection, fields, AMQP_CONNECTION_TUNE_OK)) {
        return;
    }
    if (channel_max == 0 || channel_max > server->channel_max || frame_max < AMQP_FRAME_MIN ||
        frame_max > server->frame_max) {
        warren_error words;
        warren__explain(&words,
                        "it chose channel_max %u and frame_max %lu, "
                        "which must be from 1 to %u and from %d to %lu",
                        channel_max, (unsigned long)frame_max, server->channel_max, AMQP_FRAME_MIN,
                        (unsigned long)server->frame_max);
        warren__amqp_drop(connection, words.text);
        return;
    }
    connection->channel_max = channel_max;
    connection->frame_max = frame_max;
    connection->heartbeat_s = heartbeat_s;
    connection->phase = AMQP_AWAIT_OPEN;
}

static warren_status amqp_enter_vhost(struct amqp_connection *connection, const char *vhost,
                                      warren_error *error)
{
    const warren_peer *peer = &connection->session->peer;
    struct amqp_login login;
    if (amqp_read_login(warren__buffer_bytes(&connection->login), &login)) {
        return FAIL(error, WARREN_ERR_ACCESS, "the login is malformed");
    }
    struct address_text from = warren__address_text(peer->host, peer->port);
    struct address_text to = warren__address_text(peer->local_host, peer->local_port);
    char name[2 * sizeof from.text + 32];
    if (peer->port) {
        (void)snprintf(name, sizeof name, "%s -> %s", from.text, to.text);
    } else {
        /* Listings tell connections apart by name, and these have no port to differ in. */
        (void)snprintf(name, sizeof name, "%s#%llu", *from.text ? from.text : "stream",
                       (unsigned long long)atomic_fetch_add(&connection->server->portless, 1) + 1);
    }
    warren_connection_options options = {.vhost = vhost,
                                         .user = login.user.text,
                                         .password = login.password,
                                         .from_loopback = peer->loopback,
                                         .name = name,
                                         .protocol = "AMQP 0-9-1",
                                         .mechanism = login.mechanism.text,
                                         .peer_host = peer->host,
                                         .local_host = peer->local_host,
                                         .peer_port = peer->port,
                                         .local_port = peer->local_port,
                                         .heartbeat_s = connection->heartbeat_s,
                                         .channel_max = connection->channel_max,
                                         .frame_max = connection->frame_max,
                                         .secure = peer->secure,
                                         .client_properties = login.client_properties,
                                         .on_end = warren__amqp_on_end,
                                         .context = connection,
                                         .error = error};
    warren_status status =
        warren_connection_open(connection->server->broker, &options, &connection->core);
    if (status == WARREN_OK) {
        warren__log(connection->host, WARREN_LOG_INFO,
                    "AMQP connection from %s: user '%s' opened vhost '%s'", from.text,
                    login.user.text, vhost);
    }
    return status;
}

static void amqp_open(struct amqp_connection *connection, struct amqp_reader *fields)
{
    warren_bytes wanted = amqp_take_short(fields);
    amqp_take_short(fields); /* Two reserved fields. */
    amqp_take8(fields);
    if (!warren__amqp_check_fields(connection, fields, AMQP_CONNECTION_OPEN)) {
        return;
    }
    struct amqp_name vhost;
    warren_error error = {"a vhost's name cannot hold a zero byte"};
    warren_status status = amqp_terminate(wanted, &vhost)
                               ? amqp_enter_vhost(connection, vhost.text, &error)
                               : WARREN_ERR_INVALID;
    warren__amqp_forget_login(connection);
    if (status != WARREN_OK) {
        warren__amqp_refuse(connection,
                            status == WARREN_ERR_NO_MEMORY ? AMQP_RESOURCE_ERROR : AMQP_NOT_ALLOWED,
                            AMQP_CONNECTION_OPEN, "%s", error.text);
        return;
    }
    warren__amqp_send_method(connection->session, 0, AMQP_CONNECTION_OPEN_OK,
                             AMQP_FIELDS(amqp_u8(0)));
    connection->phase = AMQP_RUNNING;
    warren__amqp_schedule_tick(connection);
}

void warren__amqp_handshake(struct amqp_connection *connection, uint32_t method,
                            struct amqp_reader *fields)
{
    if (connection->phase == AMQP_AWAIT_START_OK && method == AMQP_CONNECTION_START_OK) {
        amqp_start_ok(connection, fields);
    } else if (connection->phase == AMQP_AWAIT_TUNE_OK && method == AMQP_CONNECTION_TUNE_OK) {
        amqp_tune_ok(connection, fields);
    } else if (connection->phase == AMQP_AWAIT_OPEN && method == AMQP_CONNECTION_OPEN) {
        amqp_open(connection, fields);
    } else {
        warren__amqp_refuse(connection, AMQP_CHANNEL_ERROR, method,
                            "unexpected method on channel 0");
    }
}
