/* The management listener, and definitions. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <warren/definitions.h>
#include <warren/http.h>

#include "base/compiler.h"
#include "letters.h"

enum {
    ANSWER_MAX = 32768
};

static const char DEFINITIONS[] =
    "{\"vhosts\":[{\"name\":\"v\"}],\"users\":[{\"name\":\"w\",\"password\":\"p\"}],"
    "\"permissions\":[{\"user\":\"w\",\"vhost\":\"v\",\"configure\":\"^a\",\"write\":\"\","
    "\"read\":\"\"}],\"queues\":[{\"name\":\"a\",\"vhost\":\"v\",\"durable\":true,\"arguments\":"
    "{\"x-message-ttl\":9}}],\"exchanges\":[{\"name\":\"e\",\"vhost\":\"v\",\"type\":\"topic\"}],"
    "\"bindings\":[{\"source\":\"e\",\"vhost\":\"v\",\"destination\":\"a\",\"destination_type\":"
    "\"queue\",\"routing_key\":\"the.#\"}],\"policies\":[{\"name\":\"short\",\"vhost\":\"v\","
    "\"pattern\":\"a\",\"definition\":{\"max-length\":1}}]}";

static warren_listener *listener;
static int client = -1;
static char answer[ANSWER_MAX];
static size_t answer_size;

static void begin(void)
{
    warren_user user = {.name = "guest", .password = "guest", .tags = "administrator"};
    letters = (struct letters){0};
    CHECK(letters_open(NULL) == WARREN_OK);
    CHECK(warren_user_set(channel, &user) == WARREN_OK);
    CHECK(warren_permission_set(channel, &(warren_permission){"guest", "/", ".*", ".*", ".*"}) ==
          WARREN_OK);
}

static void hang_up(void)
{
    if (client >= 0) {
        close(client);
    }
    client = -1;
}

static void end(void)
{
    letters_close();
    hang_up();
}

static void keep_answer(void *context, warren_bytes text)
{
    (void)context;
    CHECK(text.size < ANSWER_MAX - answer_size);
    memcpy(answer + answer_size, text.data, text.size);
    answer[answer_size += text.size] = '\0';
}

static void send_request(const char *start, const char *body)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(warren_listener_port(listener)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    char request[512];
    int size = snprintf(request, sizeof request,
                        "%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: "
                        "Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Length: %zu\r\n\r\n%s",
                        start, strlen(body), body);
    hang_up();
    faults_spare(true);
    client = socket(AF_INET, SOCK_STREAM, 0);
    faults_spare(false);
    CHECK(connect(client, (struct sockaddr *)&address, sizeof address) == 0);
    (void)send(client, request, (size_t)size, MSG_NOSIGNAL);
    answer_size = 0;
    answer[0] = '\0';
}

static bool answer_is_over(void)
{
    char part[4096];
    ssize_t size;
    while ((size = recv(client, part, sizeof part, MSG_DONTWAIT)) > 0) {
        keep_answer(NULL, (warren_bytes){part, (size_t)size});
    }
    return size == 0 || errno != EAGAIN;
}

/* An answer is a success that has `wanted` in it, or a server's error; or it is cut short. */
static warren_status ask(const char *start, const char *body, const char *wanted)
{
    send_request(start, body);
    AWAIT(answer_is_over());
    const char *length = strstr(answer, "Content-Length: ");
    const char *gap = strstr(answer, "\r\n\r\n");
    bool is_whole = gap && (!length || strtoul(strchr(length, ' '), NULL, 10) == strlen(gap + 4));
    (void)snprintf(faults_error()->text, sizeof faults_error()->text, "%s: %.200s", start, answer);
    if (!is_whole || answer[strlen("HTTP/1.1 ")] == '5') {
        return WARREN_ERR_SYSTEM;
    }
    CHECK(answer[strlen("HTTP/1.1 ")] == '2' && strstr(answer, wanted));
    return WARREN_OK;
}

static void requests(void)
{
    warren_http_options options = {.listener.address = "127.0.0.1:0", .error = faults_error()};
    DO(warren_http_listen(broker, &options, &listener));
    DO(ask("PUT /api/queues/%2F/q", "{\"durable\":true,\"arguments\":{\"x-max-length\":9}}", ""));
    DO(ask("POST /api/exchanges/%2F/amq.default/publish",
           "{\"routing_key\":\"q\",\"properties\":{},\"payload\":\"a\","
           "\"payload_encoding\":\"string\"}",
           "\"routed\":true"));
    DO(ask("GET /api/queues?name=q&use_regex=true&page=1", "", "\"x-max-length\":9"));
    DO(ask("POST /api/queues/%2F/q/get",
           "{\"count\":1,\"ackmode\":\"ack_requeue_true\",\"encoding\":\"auto\"}",
           "\"payload\":\"a\""));
    AWAIT((letters_receive("q"), letters.received));
}

static void import_and_export(void)
{
    static const char *const imported[] = {
        "\"v\"", "\"w\"", "\"^a\"", "x-message-ttl", "\"topic\"", "\"the.#\"", "\"max-length\""};
    warren_definitions_options options = {.error = faults_error()};
    DO(warren_definitions_import(broker, &options, warren_text(DEFINITIONS)));
    DO((answer_size = 0, warren_definitions_export(broker, &options, keep_answer, NULL)));
    for (size_t i = 0; i < COUNT_OF(imported); i++) {
        CHECK(strstr(answer, imported[i]));
    }
}

int main(void)
{
    static const struct story stories[] = {
        {"requests", SPARED_FILE_FAULTS, begin, requests, end, NULL},
        {"definitions", SPARED_FILE_FAULTS | 1U << FAULT_DESCRIPTOR, begin, import_and_export, end,
         NULL},
    };
    return faults_run("faults in management", stories, COUNT_OF(stories));
}
