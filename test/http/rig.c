#include "rig.h"

#include <stdio.h>

#include "base/base64.h"
#include "base/os.h"
#include "http_parser/parser.h"

enum {
    PATIENCE_MS = 20000
};

static warren_host plain_host(void)
{
    return warren__host_with_defaults(&(warren_host){0});
}

void rig_add_user(struct rig *rig, const char *name, const char *tags, const char *pattern)
{
    assert_ok(warren_user_set(rig->channel,
                              &(warren_user){.name = name, .password = "pw", .tags = tags}));
    if (pattern) {
        assert_ok(warren_permission_set(
            rig->channel, &(warren_permission){name, "/", pattern, pattern, pattern}));
    }
}

struct rig *rig_open(const warren_broker_options *broker, const warren_http_options *http)
{
    struct rig *rig = calloc(1, sizeof *rig);
    assert_non_null(rig);
    warren_broker_options options = broker ? *broker : (warren_broker_options){.ephemeral = true};
    options.host.allocator = counting_allocator_hooks(&rig->allocator);
    options.host.clock = fake_clock_hooks(&rig->clock);
    options.manual_timers = true;
    assert_ok(warren_broker_open(&options, &rig->broker));
    assert_ok(warren_channel_open(rig->broker, NULL, &rig->channel));
    assert_ok(warren_loop_open(&(warren_loop_options){.host = options.host}, &rig->loop));

    warren_http_options listening = http ? *http : (warren_http_options){0};
    listening.listener.loop = rig->loop;
    listening.listener.address = listening.listener.no_socket ? NULL : "127.0.0.1:0";
    assert_ok(warren_http_listen(rig->broker, &listening, &rig->listener));
    rig->user = "admin";
    rig_add_user(rig, "admin", "administrator", ".*");
    return rig;
}

static void rig_hang_up(struct rig *rig)
{
    warren_host host = plain_host();
    warren_feed_close(rig->feed);
    rig->feed = NULL;
    warren__buffer_free(&host, &rig->received);
}

void rig_close(struct rig *rig)
{
    rig_hang_up(rig);
    warren_broker_close(rig->broker);
    warren_loop_close(rig->loop);
    size_t left = rig->allocator.live_blocks;
    free(rig->body);
    free(rig);
    assert_int_equal(left, 0);
}

int rig_set_up(void **state)
{
    *state = rig_open(NULL, NULL);
    return 0;
}

int rig_tear_down(void **state)
{
    rig_close(*state);
    return 0;
}

void rig_send(struct rig *rig, const char *text)
{
    if (!rig->feed) {
        warren_feed_open(rig->listener, &(warren_feed_options){.peer.loopback = true}, &rig->feed);
    }
    for (size_t left = strlen(text); rig->feed && left > 0;) {
        size_t size = 0;
        if (warren_feed_write(rig->feed, (warren_bytes){text, left}, &size) == WARREN_ERR_CLOSED) {
            return;
        }
        text += size;
        left -= size;
        warren_loop_run(rig->loop, 0, NULL);
    }
}

/* Gives the code of the answer at the front of what was received, and takes it; or 0. */
static unsigned rig_take_answer(struct rig *rig)
{
    struct buffer *received = &rig->received;
    struct http_head head;
    struct http_body body;
    if (warren__http_read_head(warren__buffer_bytes(received), true, &head, &body, NULL) !=
            WARREN_OK ||
        received->size - head.size < body.left) {
        return 0;
    }
    (void)snprintf(rig->head, sizeof rig->head, "%.*s", (int)head.size, (char *)received->data);
    free(rig->body);
    rig->body = strndup((char *)received->data + head.size, (size_t)body.left);
    size_t size = head.size + (size_t)body.left;
    received->size -= size;
    memmove(received->data, received->data + size, received->size);
    if (!head.keep_alive) {
        rig_hang_up(rig);
    }
    return head.code;
}

unsigned rig_receive(struct rig *rig)
{
    warren_host host = plain_host();
    uint64_t deadline = warren__deadline_after(PATIENCE_MS);
    unsigned code = rig_take_answer(rig);
    for (; code == 0 && rig->feed; code = rig_take_answer(rig)) {
        char bytes[16384];
        size_t size = 0;
        warren_status status = warren_feed_read(rig->feed, bytes, sizeof bytes, &size);
        if (status == WARREN_OK) {
            warren__buffer_append(&host, &rig->received, bytes, size);
        } else if (status == WARREN_ERR_CLOSED) {
            rig_hang_up(rig);
        } else {
            assert_true(warren__real_ns() < deadline);
            warren_loop_run(rig->loop, 100, NULL);
        }
    }
    return code;
}

char *with_double_quotes(const char *json)
{
    char *copy = strdup(json);
    assert_non_null(copy);
    for (char *at = strchr(copy, '\''); at; at = strchr(at, '\'')) {
        *at = '"';
    }
    return copy;
}

unsigned rig_call(struct rig *rig, const char *line, const char *json)
{
    char login[64];
    char encoded[BASE64_ENCODED_SIZE(sizeof login) + 1] = "";
    (void)snprintf(login, sizeof login, "%s:pw", rig->user);
    warren__base64_encode(warren_text(login), encoded);
    char *body = with_double_quotes(json ? json : "");
    char *request;
    assert_true(asprintf(&request,
                         "%s HTTP/1.1\r\nHost: localhost:1\r\nAuthorization: Basic %s\r\n"
                         "Content-Length: %zu\r\n\r\n%s",
                         line, encoded, strlen(body), body) > 0);
    rig_send(rig, request);
    free(request);
    free(body);
    return rig_receive(rig);
}

void check_answer(const struct rig *rig, unsigned code, unsigned expected, const char *part,
                  const char *file, int line)
{
    char *wanted = with_double_quotes(part);
    bool right = code == expected && rig->body && strstr(rig->body, wanted);
    if (!right) {
        print_error("wanted %u with %s\n   got %u with %s\n", expected, wanted, code, rig->body);
    }
    free(wanted);
    if (!right) {
        _fail(file, line);
    }
}
