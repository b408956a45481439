#include "mock_gateway.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/base64.h"
#include "etcd/gateway.h"
#include "http_parser/parser.h"

enum {
    MEMBERS = 2,
    SOCKETS = 32,
    PAIRS_MAX = 4096,
    REQUEST_BYTES_MAX = 1536 * 1024,
    OPERATIONS_MAX = 128
};

struct key {
    char text[256];
};

struct pair {
    struct key key;
    struct buffer value;
    int64_t lease;
};

struct mock {
    warren_host host;
    pthread_t thread;
    struct beacon stop;
    char endpoints[64];

    /* Guarded by lock. */
    pthread_mutex_t lock;
    int sockets[SOCKETS]; /* The listeners come first. */
    size_t members[SOCKETS];
    bool stopped[MEMBERS];
    struct buffer inputs[SOCKETS];
    struct pair pairs[PAIRS_MAX]; /* In order. */
    size_t pair_count;
    int64_t revision;
    int64_t latest_lease;
    int64_t expired_lease;
    size_t quota;
    size_t file_bytes;
    size_t deleted_bytes;
    size_t compacted_bytes;
    bool alarmed;
    bool has_learner;
    unsigned token;
    const char *fated_path;
    enum mock_fate fate;
    unsigned fated_count;
    struct buffer held;
    size_t calls[16];
};

static struct buffer decode(struct mock *mock, const struct json *object, const char *name)
{
    warren_bytes text = warren__json_bytes(warren__json_member(object, name));
    struct buffer bytes = {0};
    if (!warren__buffer_reserve(&mock->host, &bytes, text.size + 4) ||
        !warren__base64_decode(text, bytes.data, &bytes.size)) {
        abort();
    }
    bytes.data[bytes.size] = '\0';
    return bytes;
}

static struct key decode_key(struct mock *mock, const struct json *object, const char *name)
{
    struct key key;
    struct buffer bytes = decode(mock, object, name);
    (void)snprintf(key.text, sizeof key.text, "%s", (const char *)bytes.data);
    warren__buffer_free(&mock->host, &bytes);
    return key;
}

/* ---- Keys ---------------------------------------------------------------------------------- */

static size_t seek(const struct mock *mock, struct key key)
{
    size_t at = 0;
    while (at < mock->pair_count && strcmp(mock->pairs[at].key.text, key.text) < 0) {
        at++;
    }
    return at;
}

/* Returns the first pair that a request selects. */
static size_t select_pairs(struct mock *mock, const struct json *request, size_t *out_count)
{
    struct key key = decode_key(mock, request, "key");
    struct key limit = decode_key(mock, request, "range_end");
    size_t first = seek(mock, key);
    bool exists = first < mock->pair_count && strcmp(mock->pairs[first].key.text, key.text) == 0;
    *out_count = limit.text[0] ? seek(mock, limit) - first : exists;
    return first;
}

static void erase(struct mock *mock, size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++) {
        mock->deleted_bytes += mock->pairs[i].value.size;
        warren__buffer_free(&mock->host, &mock->pairs[i].value);
    }
    mock->pair_count -= count;
    memmove(mock->pairs + first, mock->pairs + first + count,
            (mock->pair_count - first) * sizeof(struct pair));
}

static void put(struct mock *mock, const struct json *request)
{
    size_t count;
    size_t at = select_pairs(mock, request, &count);
    erase(mock, at, count);
    if (mock->pair_count == PAIRS_MAX) {
        abort();
    }
    memmove(mock->pairs + at + 1, mock->pairs + at, (mock->pair_count - at) * sizeof(struct pair));
    mock->pair_count++;
    mock->pairs[at] =
        (struct pair){decode_key(mock, request, "key"), decode(mock, request, "value"),
                      warren__gateway_integer(request, "lease")};
    mock->file_bytes += mock->pairs[at].value.size;
}

static bool holds(struct mock *mock, const struct json *test)
{
    size_t count;
    const struct pair *pair = mock->pairs + select_pairs(mock, test, &count);
    if (warren__bytes_are(warren__json_bytes(warren__json_member(test, "target")), "LEASE")) {
        return (count ? pair->lease : 0) == warren__gateway_integer(test, "lease");
    }
    return count &&
           strcmp((const char *)pair->value.data, decode_key(mock, test, "value").text) < 0;
}

/* ---- Calls, each of which returns 0 or a gRPC code ----------------------------------------- */

static int on_range(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    size_t count;
    const struct pair *pairs = mock->pairs + select_pairs(mock, request, &count);
    size_t limit = (size_t)warren__gateway_integer(request, "limit");
    if (limit && count > limit) {
        warren__json_put_bool(reply, "more", true);
        count = limit;
    }
    warren__json_begin_array(reply, "kvs");
    for (size_t i = 0; i < count; i++) {
        warren__json_begin_object(reply, NULL);
        warren__json_put_base64(reply, "key", warren_text(pairs[i].key.text));
        warren__json_put_base64(reply, "value", warren__buffer_bytes(&pairs[i].value));
        warren__gateway_put_integer(reply, "lease", pairs[i].lease);
        warren__json_end_object(reply);
    }
    warren__json_end_array(reply);
    return 0;
}

static void operate(struct mock *mock, const struct json *operation, struct json_writer *reply)
{
    const struct json *request = warren__json_after(operation, NULL);
    warren__json_begin_object(reply, NULL);
    if (strcmp(request->name, "request_put") == 0) {
        put(mock, request);
    } else if (strcmp(request->name, "request_range") == 0) {
        warren__json_begin_object(reply, "response_range");
        on_range(mock, request, reply);
        warren__json_end_object(reply);
    } else {
        size_t count;
        size_t first = select_pairs(mock, request, &count);
        erase(mock, first, count);
    }
    warren__json_end_object(reply);
}

static int on_transaction(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    size_t operations = 0;
    size_t bytes = 0;
    JSON_EACH (operation, warren__json_member(request, "success")) {
        const struct json *putting = warren__json_member(operation, "request_put");
        bytes += warren__json_bytes(warren__json_member(putting, "value")).size / 4 * 3;
        operations++;
    }
    if (operations > OPERATIONS_MAX || bytes > REQUEST_BYTES_MAX) {
        return 3;
    }
    if (bytes && (mock->alarmed || mock->file_bytes + bytes > mock->quota)) {
        mock->alarmed = true;
        return 8;
    }
    bool succeeded = true;
    JSON_EACH (test, warren__json_member(request, "compare")) {
        succeeded &= holds(mock, test);
    }
    if (succeeded) {
        warren__json_put_bool(reply, "succeeded", true);
        mock->revision++;
    }
    warren__json_begin_array(reply, "responses");
    JSON_EACH (operation, warren__json_member(request, succeeded ? "success" : "failure")) {
        operate(mock, operation, reply);
    }
    warren__json_end_array(reply);
    return 0;
}

static int on_grant(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    warren__gateway_put_integer(reply, "ID", ++mock->latest_lease);
    warren__gateway_put_integer(reply, "TTL", warren__gateway_integer(request, "TTL"));
    return mock->alarmed ? 8 : 0;
}

static int on_keepalive(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    warren__json_begin_object(reply, "result");
    if (warren__gateway_integer(request, "ID") != mock->expired_lease) {
        warren__gateway_put_integer(reply, "TTL", 1);
    }
    warren__json_end_object(reply);
    return 0;
}

static int on_revoke(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    (void)reply;
    for (size_t i = mock->pair_count; i-- > 0;) {
        if (mock->pairs[i].lease == warren__gateway_integer(request, "ID")) {
            erase(mock, i, 1);
        }
    }
    return 0;
}

static int on_compaction(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    (void)reply;
    if (warren__gateway_integer(request, "revision") != mock->revision) {
        return 11;
    }
    mock->compacted_bytes += mock->deleted_bytes;
    mock->deleted_bytes = 0;
    return 0;
}

static int on_defragment(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    (void)request;
    (void)reply;
    mock->file_bytes -= mock->compacted_bytes;
    mock->compacted_bytes = 0;
    return 0;
}

static int on_alarm(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    mock->alarmed &= !warren__bytes_are(
        warren__json_bytes(warren__json_member(request, "memberID")), "18000000000000000000");
    if (mock->alarmed) {
        warren__json_put_raw(
            reply, "alarms",
            warren_text("[{\"memberID\":\"18000000000000000000\",\"alarm\":\"NOSPACE\"}]"));
    }
    return 0;
}

static int on_status(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    (void)request;
    warren__gateway_put_integer(reply, "dbSize", (int64_t)mock->file_bytes);
    return 0;
}

static int on_members(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    (void)request;
    warren__json_put_raw(reply, "members",
                         warren_text(mock->has_learner
                                         ? "[{\"ID\":\"1\"},{\"ID\":\"2\",\"isLearner\":true}]"
                                         : "[{\"ID\":\"1\"},{\"ID\":\"2\"}]"));
    return 0;
}

static int on_login(struct mock *mock, const struct json *request, struct json_writer *reply)
{
    if (!mock->token) {
        return 9;
    }
    warren__gateway_put_integer(reply, "token", mock->token);
    bool is_right =
        warren__bytes_are(warren__json_bytes(warren__json_member(request, "name")), "warren") &&
        warren__bytes_are(warren__json_bytes(warren__json_member(request, "password")), "p\"w");
    return is_right ? 0 : 3;
}

static const struct {
    const char *path;
    int (*handle)(struct mock *mock, const struct json *request, struct json_writer *reply);
} CALLS[] = {
    {"/v3/auth/authenticate", on_login},     {"/v3/kv/range", on_range},
    {"/v3/kv/txn", on_transaction},          {"/v3/kv/compaction", on_compaction},
    {"/v3/lease/grant", on_grant},           {"/v3/lease/keepalive", on_keepalive},
    {"/v3/lease/revoke", on_revoke},         {"/v3/maintenance/defragment", on_defragment},
    {"/v3/maintenance/alarm", on_alarm},     {"/v3/maintenance/status", on_status},
    {"/v3/cluster/member/list", on_members},
};

/* ---- HTTP ---------------------------------------------------------------------------------- */

static size_t find_call(warren_bytes path)
{
    for (size_t i = 0; i < COUNT_OF(CALLS); i++) {
        if (memmem(CALLS[i].path, strlen(CALLS[i].path), path.data, path.size)) {
            return i;
        }
    }
    abort();
}

static int perform(struct mock *mock, size_t call, warren_bytes body, struct json_writer *reply)
{
    struct json_document request;
    if (warren__json_read(&mock->host, body, &request, NULL) != WARREN_OK) {
        abort();
    }
    warren__json_begin_object(reply, NULL);
    int code = CALLS[call].handle(mock, request.root, reply);
    warren__json_begin_object(reply, "header");
    warren__gateway_put_integer(reply, "revision", mock->revision);
    warren__json_end_object(reply);
    warren__json_end_object(reply);
    warren__json_free(&mock->host, &request);
    return code;
}

static void transmit(int socket, warren_bytes bytes)
{
    (void)send(socket, bytes.data, bytes.size, MSG_NOSIGNAL);
}

static void refuse(int socket, int code, const char *message)
{
    char body[256];
    char text[512];
    int size =
        snprintf(body, sizeof body, "{\"message\":\"etcdserver: %s\",\"code\":%d}", message, code);
    (void)snprintf(text, sizeof text,
                   "HTTP/1.1 400 Bad Request\r\nTransfer-Encoding: chunked\r\n\r\n"
                   "%x\r\n%s\r\n0\r\nGrpc-Trailer-Content-Type: application/grpc\r\n\r\n",
                   (unsigned)size, body);
    transmit(socket, warren_text(text));
}

static void answer(struct mock *mock, int socket, size_t call, warren_bytes body, bool relayed)
{
    struct json_writer reply = {.host = &mock->host};
    int code = perform(mock, call, body, &reply);
    if (code) {
        refuse(socket, code,
               code == 8                ? "mvcc: database space exceeded"
               : call == 0 && code == 3 ? "authentication failed, invalid user ID or password"
                                        : "refused");
    } else if (relayed) {
        transmit(socket, warren_text("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"));
        transmit(socket, warren__buffer_bytes(&reply.text));
    } else {
        char head[128];
        struct buffer whole = {0};
        int size = snprintf(head, sizeof head, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n",
                            reply.text.size);
        warren__buffer_append(&mock->host, &whole, head, (size_t)size);
        warren__buffer_append(&mock->host, &whole, reply.text.data, reply.text.size);
        transmit(socket, warren__buffer_bytes(&whole));
        warren__buffer_free(&mock->host, &whole);
    }
    warren__buffer_free(&mock->host, &reply.text);
}

/* False closes the connection. */
static bool serve(struct mock *mock, int socket, const struct http_head *head, warren_bytes body)
{
    size_t call = find_call(head->target);
    warren_bytes shown = warren__http_field(head, "authorization");
    uint64_t token = 0;
    mock->calls[call]++;
    if (call != 0 && mock->token &&
        !(warren__decimal_read(shown, &token) && token == mock->token)) {
        refuse(socket, shown.size ? 16 : 3,
               shown.size ? "invalid auth token" : "user name is empty");
        return true;
    }
    bool is_fated = mock->fated_count && strstr(CALLS[call].path, mock->fated_path);
    enum mock_fate fate = is_fated ? mock->fate : MOCK_ANSWER;
    mock->fated_count -= is_fated;
    if (fate == MOCK_HOLD) {
        warren__buffer_clear(&mock->held);
        warren__buffer_append(&mock->host, &mock->held, body.data, body.size);
    } else if (fate == MOCK_FORBID) {
        refuse(socket, 7, "permission denied");
    } else if (fate == MOCK_NOT_FOUND) {
        transmit(socket, warren_text("HTTP/1.1 404 Not Found\r\nContent-Length: 19\r\n\r\n"
                                     "404 page not found\n"));
    } else if (fate == MOCK_GARBLE) {
        transmit(socket, warren_text("220 mail is ready\r\n\r\n"));
    } else {
        answer(mock, fate == MOCK_LOSE_ANSWER ? -1 : socket, call, body, fate == MOCK_RELAY);
    }
    return fate != MOCK_LOSE_ANSWER && fate != MOCK_RELAY;
}

static bool receive(struct mock *mock, size_t slot)
{
    enum {
        STEP = 256 * 1024
    };
    struct buffer *input = &mock->inputs[slot];
    warren__buffer_reserve(&mock->host, input, STEP);
    ssize_t size = recv(mock->sockets[slot], input->data + input->size, STEP, 0);
    if (size <= 0 || mock->stopped[mock->members[slot]]) {
        return false;
    }
    input->size += (size_t)size;
    struct http_head head;
    struct http_body body;
    if (warren__http_read_head(warren__buffer_bytes(input), false, &head, &body, NULL) ||
        input->size < head.size + body.left) {
        return true;
    }
    input->size = 0;
    if (mock->has_learner && mock->members[slot] == 1) {
        refuse(mock->sockets[slot], 9, "rpc not supported for learner");
        return true;
    }
    return serve(mock, mock->sockets[slot], &head,
                 (warren_bytes){input->data + head.size, (size_t)body.left});
}

static void admit(struct mock *mock, size_t member)
{
    size_t slot = MEMBERS;
    while (mock->sockets[slot] >= 0) {
        if (++slot == SOCKETS) {
            abort();
        }
    }
    mock->sockets[slot] = accept(mock->sockets[member], NULL, NULL);
    mock->members[slot] = member;
    mock->inputs[slot].size = 0;
}

static void *run(void *context)
{
    struct mock *mock = context;
    struct pollfd polled[SOCKETS + 1] = {[SOCKETS] = {mock->stop.readable, POLLIN, 0}};
    while (!polled[SOCKETS].revents) {
        for (size_t i = 0; i < SOCKETS; i++) {
            polled[i] = (struct pollfd){mock->sockets[i], POLLIN, 0};
        }
        poll(polled, SOCKETS + 1, -1);
        pthread_mutex_lock(&mock->lock);
        for (size_t i = 0; i < SOCKETS; i++) {
            if (polled[i].revents && i < MEMBERS) {
                admit(mock, i);
            } else if (polled[i].revents && !receive(mock, i)) {
                close(mock->sockets[i]);
                mock->sockets[i] = -1;
            }
        }
        pthread_mutex_unlock(&mock->lock);
    }
    return NULL;
}

/* ---- The test's side ----------------------------------------------------------------------- */

static unsigned listen_anywhere(int *out_socket)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    *out_socket = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(*out_socket >= 0);
    assert_int_equal(bind(*out_socket, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(*out_socket, SOCKETS), 0);
    assert_int_equal(getsockname(*out_socket, (struct sockaddr *)&address, &size), 0);
    return ntohs(address.sin_port);
}

struct mock *mock_start(void)
{
    struct mock *mock = calloc(1, sizeof *mock);
    assert_non_null(mock);
    mock->host = warren__host_with_defaults(NULL);
    mock->quota = SIZE_MAX;
    mock->revision = 1;
    memset(mock->sockets, -1, sizeof mock->sockets);
    unsigned first = listen_anywhere(&mock->sockets[0]);
    unsigned second = listen_anywhere(&mock->sockets[1]);
    (void)snprintf(mock->endpoints, sizeof mock->endpoints, "127.0.0.1:%u, http://127.0.0.1:%u/",
                   first, second);
    pthread_mutex_init(&mock->lock, NULL);
    assert_true(warren__beacon_open(&mock->stop));
    assert_true(warren__thread_start(&(warren_host){0}, "gateway", &mock->thread, run, mock));
    return mock;
}

void mock_stop(struct mock *mock)
{
    warren__beacon_raise(&mock->stop);
    pthread_join(mock->thread, NULL);
    for (size_t i = 0; i < SOCKETS; i++) {
        if (mock->sockets[i] >= 0) {
            close(mock->sockets[i]);
        }
        warren__buffer_free(&mock->host, &mock->inputs[i]);
    }
    erase(mock, 0, mock->pair_count);
    warren__buffer_free(&mock->host, &mock->held);
    warren__beacon_close(&mock->stop);
    pthread_mutex_destroy(&mock->lock);
    free(mock);
}

const char *mock_endpoints(const struct mock *mock)
{
    return mock->endpoints;
}

void mock_set_fate(struct mock *mock, const char *path, enum mock_fate fate, unsigned count)
{
    pthread_mutex_lock(&mock->lock);
    mock->fated_path = path;
    mock->fate = fate;
    mock->fated_count = count;
    pthread_mutex_unlock(&mock->lock);
}

void mock_release_held(struct mock *mock)
{
    pthread_mutex_lock(&mock->lock);
    answer(mock, -1, find_call(warren_text(mock->fated_path)), warren__buffer_bytes(&mock->held),
           false);
    pthread_mutex_unlock(&mock->lock);
}

void mock_stop_member(struct mock *mock, size_t member)
{
    pthread_mutex_lock(&mock->lock);
    mock->stopped[member] = true;
    pthread_mutex_unlock(&mock->lock);
}

void mock_demote_second_member(struct mock *mock)
{
    pthread_mutex_lock(&mock->lock);
    mock->has_learner = true;
    pthread_mutex_unlock(&mock->lock);
}

void mock_expire_lease(struct mock *mock)
{
    pthread_mutex_lock(&mock->lock);
    for (size_t i = mock->pair_count; i-- > 0;) {
        if (mock->pairs[i].lease) {
            mock->expired_lease = mock->pairs[i].lease;
            erase(mock, i, 1);
        }
    }
    pthread_mutex_unlock(&mock->lock);
}

void mock_set_quota(struct mock *mock, size_t bytes)
{
    pthread_mutex_lock(&mock->lock);
    mock->quota = bytes;
    pthread_mutex_unlock(&mock->lock);
}

void mock_raise_alarm(struct mock *mock)
{
    pthread_mutex_lock(&mock->lock);
    mock->alarmed = true;
    pthread_mutex_unlock(&mock->lock);
}

void mock_require_login(struct mock *mock)
{
    pthread_mutex_lock(&mock->lock);
    mock->token++;
    pthread_mutex_unlock(&mock->lock);
}

size_t mock_count_keys(struct mock *mock, const char *prefix)
{
    size_t count = 0;
    pthread_mutex_lock(&mock->lock);
    for (size_t i = 0; i < mock->pair_count; i++) {
        count += warren__bytes_start_with(warren_text(mock->pairs[i].key.text), prefix);
    }
    pthread_mutex_unlock(&mock->lock);
    return count;
}

size_t mock_count_calls(struct mock *mock, const char *path)
{
    pthread_mutex_lock(&mock->lock);
    size_t count = mock->calls[find_call(warren_text(path))];
    pthread_mutex_unlock(&mock->lock);
    return count;
}
