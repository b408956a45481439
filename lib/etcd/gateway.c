#include "etcd/gateway.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "base/base64.h"
#include "http_parser/parser.h"

enum {
    ETCD_CLIENT_PORT = 2379,
    GATEWAY_READ_BYTES = 64 * 1024,
    GATEWAY_REPLY_MAX = 64 * 1024 * 1024,
    GATEWAY_RETRY_MS = 100,
    GATEWAY_OFF_HTTP_CODE = 404
};

/* The gRPC status codes that say more than "try again". */
enum {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16
};

/* ---- Members ------------------------------------------------------------------------------- */

/* Takes an endpoint as etcdctl does too: with a scheme, and perhaps a slash at the end. */
static warren_status etcd_members_add(struct etcd_members *members, warren_bytes endpoint,
                                      warren_error *error)
{
    bool secure = warren__bytes_start_with(endpoint, "https://");
    if (secure && !members->wrapper.wrap) {
        return FAIL(error, WARREN_ERR_INVALID, "the etcd endpoint '%.*s' needs a wrapper for TLS",
                    BYTES_FORMAT(endpoint));
    }
    if (members->count == ETCD_MEMBERS_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "there are over %d etcd endpoints",
                    ETCD_MEMBERS_MAX);
    }
    size_t scheme_size =
        secure || warren__bytes_start_with(endpoint, "http://") ? strlen("http://") + secure : 0;
    warren_bytes rest = {(const char *)endpoint.data + scheme_size, endpoint.size - scheme_size};
    rest.size -= rest.size && ((const char *)rest.data)[rest.size - 1] == '/';
    char *text = members->addresses[members->count++].text;
    (void)snprintf(text, sizeof(struct address_text), "%.*s", BYTES_FORMAT(rest));
    struct address address;
    return warren__address_parse(text, ETCD_CLIENT_PORT, &address, error);
}

warren_status warren__etcd_members_configure(struct etcd_members *members,
                                             const warren_etcd_options *options)
{
    static const char SEPARATORS[] = ", \t\r\n";
    members->wrapper = options->wrapper;
    const char *at = options->endpoints ? options->endpoints : "";
    while (*(at += strspn(at, SEPARATORS))) {
        warren_bytes endpoint = {at, strcspn(at, SEPARATORS)};
        warren_status status = etcd_members_add(members, endpoint, options->error);
        if (status != WARREN_OK) {
            return status;
        }
        at += endpoint.size;
    }
    if (members->count == 0) {
        return FAIL(options->error, WARREN_ERR_INVALID, "no etcd endpoint is given");
    }
    if (options->user) {
        struct json_writer login = {.host = &members->host};
        warren__json_begin_object(&login, NULL);
        warren__json_put_string(&login, "name", options->user);
        warren__json_put_string(&login, "password", options->password);
        warren__json_end_object(&login);
        members->login = login.text;
    }
    return members->login.failed ? FAIL_NO_MEMORY(options->error) : WARREN_OK;
}

void warren__etcd_members_free(struct etcd_members *members)
{
    warren__buffer_free(&members->host, &members->login);
}

/* ---- One exchange -------------------------------------------------------------------------- */

static const char *gateway_address(const struct gateway *gateway)
{
    return gateway->members->addresses[gateway->member].text;
}

static warren_status gateway_send(struct gateway *gateway, const char *path, warren_bytes body,
                                  uint64_t deadline_ns)
{
    struct net_client *client = &gateway->client;
    struct net_client_options options = {.address = gateway_address(gateway),
                                         .default_port = ETCD_CLIENT_PORT,
                                         .host = &gateway->members->host,
                                         .lookup = &gateway->lookups[gateway->member],
                                         .wrapper = gateway->members->wrapper,
                                         .interrupt = gateway->interrupt};
    warren_status status =
        client->open ? WARREN_OK
                     : warren__client_open(client, &options, deadline_ns, &gateway->error);
    if (status != WARREN_OK) {
        return status;
    }
    char head[sizeof gateway->token + 512];
    bool has_token = gateway->token[0];
    struct address address; /* By name, which is how a proxy knows where a request belongs. */
    (void)warren__address_parse(options.address, ETCD_CLIENT_PORT, &address, NULL);
    struct address_text host =
        warren__address_text(address.is_path ? "localhost" : address.host, address.port);
    (void)snprintf(head, sizeof head,
                   "POST /v3/%s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\n"
                   "Content-Length: %zu\r\n%s%s%s\r\n",
                   path, host.text, body.size, has_token ? "Authorization: " : "", gateway->token,
                   has_token ? "\r\n" : "");
    const warren_bytes parts[] = {warren_text(head), body};
    return warren__client_write(client, parts, COUNT_OF(parts), deadline_ns, &gateway->error);
}

/* Keeps the `unread` end of the input, and reads more after it. */
static warren_status gateway_fill(struct gateway *gateway, warren_bytes *unread,
                                  uint64_t deadline_ns)
{
    struct buffer *input = &gateway->input;
    if (unread->size) {
        memmove(input->data, unread->data, unread->size);
    }
    input->size = unread->size;
    if (!warren__buffer_reserve(&gateway->members->host, input, GATEWAY_READ_BYTES)) {
        return FAIL_NO_MEMORY(&gateway->error);
    }
    size_t size = 0;
    warren_status status =
        warren__client_read(&gateway->client, input->data + input->size, GATEWAY_READ_BYTES, &size,
                            deadline_ns, &gateway->error);
    input->size += size;
    *unread = warren__buffer_bytes(input);
    return status;
}

/* Passes over interim answers, which a proxy may send. */
static warren_status gateway_receive_head(struct gateway *gateway, warren_bytes *unread,
                                          struct http_head *head, struct http_body *body,
                                          uint64_t deadline_ns)
{
    warren_status status = WARREN_OK;
    while (status == WARREN_OK && head->code < 200) {
        status = warren__http_read_head(*unread, true, head, body, NULL);
        if (status == WARREN_ERR_WOULD_BLOCK) {
            status = gateway_fill(gateway, unread, deadline_ns);
        } else if (status == WARREN_OK) {
            *unread = (warren_bytes){(const uint8_t *)unread->data + head->size,
                                     unread->size - head->size};
        }
    }
    return status;
}

static warren_status gateway_receive(struct gateway *gateway, uint64_t deadline_ns)
{
    struct http_head head = {0};
    struct http_body body = {0};
    warren_bytes unread = {0};
    warren__buffer_clear(&gateway->input);
    warren__buffer_clear(&gateway->body);
    warren_status status = gateway_receive_head(gateway, &unread, &head, &body, deadline_ns);
    while (status == WARREN_OK && body.state != HTTP_BODY_DONE) {
        warren_bytes piece = {0};
        status = warren__http_read_body(&body, &unread, &piece, NULL);
        if (status == WARREN_ERR_WOULD_BLOCK) {
            status = gateway_fill(gateway, &unread, deadline_ns);
        } else if (gateway->body.size > GATEWAY_REPLY_MAX) {
            status = WARREN_ERR_TOO_LARGE;
        } else if (!warren__buffer_append(&gateway->members->host, &gateway->body, piece.data,
                                          piece.size)) {
            status = FAIL_NO_MEMORY(&gateway->error);
        }
    }
    if (status == WARREN_ERR_CLOSED && body.state == HTTP_BODY_UNTIL_CLOSE) {
        status = WARREN_OK; /* If it was cut short, it will not be JSON. */
    }
    if (status == WARREN_ERR_INVALID || status == WARREN_ERR_TOO_LARGE) {
        warren__explain(&gateway->error, "%s does not answer as etcd's gateway does",
                        gateway_address(gateway));
    }
    gateway->http_code = head.code;
    if (!head.keep_alive) {
        warren__client_close(&gateway->client);
    }
    return status;
}

/* WARREN_ERR_WOULD_BLOCK for a refusal that may pass. */
static warren_status gateway_refusal(struct gateway *gateway, int64_t code, const char *message)
{
    warren__explain(&gateway->error, "%s says: %s", gateway_address(gateway), message);
    if (strstr(message, "database space exceeded")) {
        return WARREN_ERR_FULL;
    }
    if (code == GRPC_UNAUTHENTICATED || strstr(message, "revision of auth store is old")) {
        gateway->logged_in = false;
        return WARREN_ERR_WOULD_BLOCK;
    }
    if (code == GRPC_PERMISSION_DENIED || strstr(message, "authentication failed")) {
        return WARREN_ERR_ACCESS;
    }
    if (strstr(message, "user name is empty")) {
        /* Logins may have been switched on since this gateway found that they were off. */
        gateway->logged_in = false;
        return gateway->members->login.size
                   ? WARREN_ERR_WOULD_BLOCK
                   : FAIL(&gateway->error, WARREN_ERR_ACCESS, "etcd wants a user and a password");
    }
    if (strstr(message, "not supported for learner")) {
        return WARREN_ERR_WOULD_BLOCK; /* A voting member will take it. */
    }
    bool is_final = code == GRPC_INVALID_ARGUMENT || code == GRPC_NOT_FOUND ||
                    code == GRPC_FAILED_PRECONDITION || code == GRPC_OUT_OF_RANGE;
    return is_final ? WARREN_ERR_STORAGE : WARREN_ERR_WOULD_BLOCK;
}

static warren_status gateway_interpret(struct gateway *gateway)
{
    warren_bytes text = warren__buffer_bytes(&gateway->body);
    warren_status status =
        warren__json_read(&gateway->members->host, text, &gateway->document, &gateway->error);
    if (status == WARREN_ERR_NO_MEMORY) {
        return status;
    }
    /* A streaming call, such as a renewal, wraps its result or its error once more. */
    const struct json *reply = gateway->document.root;
    const struct json *result = warren__json_member(reply, "result");
    const struct json *failure = warren__json_member(reply, "error");
    failure = warren__json_is(failure, JSON_OBJECT) ? failure : reply;
    const struct json *message = warren__json_member(failure, "message");
    if (warren__json_is(message, JSON_STRING)) {
        return gateway_refusal(gateway,
                               MAX_OF(warren__gateway_integer(failure, "code"),
                                      warren__gateway_integer(failure, "grpc_code")),
                               message->text);
    }
    if (gateway->http_code == GATEWAY_OFF_HTTP_CODE) {
        return FAIL(&gateway->error, WARREN_ERR_WOULD_BLOCK,
                    "%s has no JSON gateway: give etcd's client port, and set its "
                    "enable-grpc-gateway to true",
                    gateway_address(gateway));
    }
    if (!warren__json_is(reply, JSON_OBJECT) || gateway->http_code != 200) {
        return FAIL(&gateway->error, WARREN_ERR_WOULD_BLOCK, "%s answers %u: %.*s",
                    gateway_address(gateway), gateway->http_code, BYTES_FORMAT(text));
    }
    gateway->reply = result ? result : reply;
    atomic_store(&gateway->members->gateway_seen, true);
    return WARREN_OK;
}

/* Errors are those of warren__gateway_call, with WARREN_ERR_WOULD_BLOCK for "try again". */
static warren_status gateway_exchange(struct gateway *gateway, const char *path, warren_bytes body,
                                      uint64_t deadline_ns)
{
    gateway->reply = NULL;
    gateway->http_code = 0;
    warren__json_free(&gateway->members->host, &gateway->document);
    warren_status status = gateway_send(gateway, path, body, deadline_ns);
    if (status == WARREN_OK) {
        status = gateway_receive(gateway, deadline_ns);
    }
    if (status == WARREN_OK) {
        return gateway_interpret(gateway);
    }
    warren__client_close(&gateway->client);
    return status == WARREN_ERR_CANCELLED || status == WARREN_ERR_NO_MEMORY
               ? status
               : WARREN_ERR_WOULD_BLOCK;
}

static warren_status gateway_log_in(struct gateway *gateway, uint64_t deadline_ns)
{
    gateway->token[0] = '\0';
    warren_status status = gateway_exchange(
        gateway, "auth/authenticate", warren__buffer_bytes(&gateway->members->login), deadline_ns);
    warren_bytes token = warren__json_bytes(warren__json_member(gateway->reply, "token"));
    if (token.size) {
        if (token.size >= sizeof gateway->token || strcspn(token.data, "\r\n") != token.size) {
            return FAIL(&gateway->error, WARREN_ERR_STORAGE, "etcd gave a malformed login token");
        }
        memcpy(gateway->token, token.data, token.size + 1);
    }
    /* An etcd that has logins switched off refuses one, and serves without. */
    gateway->logged_in = status == WARREN_OK || status == WARREN_ERR_STORAGE;
    return gateway->logged_in ? WARREN_OK : status;
}

static warren_status gateway_attempt(struct gateway *gateway, size_t member, const char *path,
                                     uint64_t deadline_ns)
{
    if (member != gateway->member) {
        warren__client_close(&gateway->client);
        gateway->member = member;
    }
    warren_status status = gateway->members->login.size && !gateway->logged_in
                               ? gateway_log_in(gateway, deadline_ns)
                               : WARREN_OK;
    if (status != WARREN_OK) {
        return status;
    }
    return gateway_exchange(gateway, path, warren__buffer_bytes(&gateway->request.text),
                            deadline_ns);
}

/* ---- Calls --------------------------------------------------------------------------------- */

/* Waits up to `timeout_ms` for the interrupt. */
static warren_status gateway_check_interrupt(struct gateway *gateway, int timeout_ms)
{
    struct pollfd wait = {.fd = gateway->interrupt ? gateway->interrupt->readable : -1,
                          .events = POLLIN};
    return poll(&wait, 1, timeout_ms) > 0
               ? FAIL(&gateway->error, WARREN_ERR_CANCELLED, "the call to etcd was interrupted")
               : WARREN_OK;
}

static warren_status gateway_end_request(struct gateway *gateway)
{
    gateway->reply = NULL;
    warren__json_end_object(&gateway->request);
    if (gateway->request.text.failed) {
        return FAIL_NO_MEMORY(&gateway->error);
    }
    return gateway_check_interrupt(gateway, 0);
}

warren_status warren__gateway_call(struct gateway *gateway, const char *path, uint64_t deadline_ns)
{
    struct etcd_members *members = gateway->members;
    uint64_t attempt_ns = members->attempt_ns;
    size_t member = atomic_load(&members->preferred);
    warren_status status = gateway_end_request(gateway);
    bool all_are_off = !atomic_load(&members->gateway_seen);
    for (size_t attempt = 1; status == WARREN_OK; attempt++) {
        uint64_t limit_ns = warren__real_ns() + attempt_ns;
        status = gateway_attempt(gateway, member, path, MIN_OF(limit_ns, deadline_ns));
        if (status != WARREN_ERR_WOULD_BLOCK) {
            break;
        }
        all_are_off &= gateway->http_code == GATEWAY_OFF_HTTP_CODE;
        if (all_are_off && attempt == members->count) {
            return WARREN_ERR_UNSUPPORTED;
        }
        member = (member + 1) % members->count;
        atomic_store(&members->preferred, member);
        uint64_t now_ns = warren__real_ns();
        /* If all have had a turn, etcd may be slow rather than gone. */
        bool round_is_over = attempt % members->count == 0;
        attempt_ns *= round_is_over && now_ns >= limit_ns ? 2 : 1;
        status = gateway_check_interrupt(gateway, round_is_over ? GATEWAY_RETRY_MS : 0);
        /* After the rest, or an attempt with no time left would hide what the members said. */
        if (status == WARREN_OK && warren__real_ns() >= deadline_ns) {
            return WARREN_ERR_TIMEOUT;
        }
    }
    return status;
}

warren_status warren__gateway_call_member(struct gateway *gateway, size_t member, const char *path,
                                          uint64_t deadline_ns)
{
    warren_status status = gateway_end_request(gateway);
    if (status == WARREN_OK) {
        status = gateway_attempt(gateway, member, path, deadline_ns);
    }
    return status == WARREN_ERR_WOULD_BLOCK ? WARREN_ERR_TIMEOUT : status;
}

void warren__gateway_init(struct gateway *gateway, struct etcd_members *members,
                          const struct beacon *interrupt)
{
    *gateway = (struct gateway){
        .members = members, .interrupt = interrupt, .request = {.host = &members->host}};
}

void warren__gateway_free(struct gateway *gateway)
{
    const warren_host *host = &gateway->members->host;
    warren__client_close(&gateway->client);
    for (size_t i = 0; i < COUNT_OF(gateway->lookups); i++) {
        warren__lookup_abandon(&gateway->lookups[i]);
    }
    warren__json_free(host, &gateway->document);
    warren__buffer_free(host, &gateway->request.text);
    warren__buffer_free(host, &gateway->input);
    warren__buffer_free(host, &gateway->body);
}

struct json_writer *warren__gateway_begin(struct gateway *gateway)
{
    warren__buffer_clear(&gateway->request.text);
    gateway->request.needs_comma = false;
    warren__json_begin_object(&gateway->request, NULL);
    return &gateway->request;
}

/* ---- Values -------------------------------------------------------------------------------- */

void warren__gateway_put_integer(struct json_writer *writer, const char *name, int64_t integer)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, integer);
    warren__json_put_string(writer, name, text);
}

int64_t warren__gateway_integer(const struct json *object, const char *name)
{
    int64_t integer = 0;
    return warren__json_as_integer(warren__json_member(object, name), &integer) ? integer : 0;
}

warren_status warren__gateway_bytes(struct gateway *gateway, const struct json *object,
                                    const char *name, struct buffer *out_bytes)
{
    warren_bytes text = warren__json_bytes(warren__json_member(object, name));
    warren__buffer_clear(out_bytes);
    if (!warren__buffer_reserve(&gateway->members->host, out_bytes,
                                BASE64_DECODED_MAX(text.size) + 1)) {
        return FAIL_NO_MEMORY(&gateway->error);
    }
    if (!warren__base64_decode(text, out_bytes->data, &out_bytes->size)) {
        return FAIL(&gateway->error, WARREN_ERR_STORAGE, "etcd gave a %s that is not base64", name);
    }
    return WARREN_OK;
}

int64_t warren__gateway_revision(const struct gateway *gateway)
{
    return warren__gateway_integer(warren__json_member(gateway->reply, "header"), "revision");
}
