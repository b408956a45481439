/* Measures the machine's limits: a thread that does no broker's work stands in for one. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "trial.h"

/* The file is written in advance, since syncing an overwrite is the cheapest kind. */
enum {
    FILE_BYTES = 16 << 20,
    BLOCK_BYTES = 4096
};

struct responder {
    int socket;
    int output; /* A file to sync, or a socket to relay to. */
    size_t request_bytes;
};

static void require(bool holds, const char *what)
{
    if (!holds) {
        give_up("cannot %s: %s", what, strerror(errno));
    }
}

static void *sync_and_answer(void *context)
{
    const struct responder *responder = context;
    ssize_t size = (ssize_t)responder->request_bytes;
    void *request = must_allocate(responder->request_bytes, 1);
    for (off_t at = 0; recv(responder->socket, request, (size_t)size, MSG_WAITALL) == size;) {
        require(pwrite(responder->output, request, (size_t)size, at) == size, "write");
        require(fdatasync(responder->output) == 0, "sync");
        socket_write_all(responder->socket, "", 1);
        at = (at + size) % (FILE_BYTES - size);
    }
    free(request);
    return NULL;
}

static void *relay(void *context)
{
    const struct responder *responder = context;
    void *request = must_allocate(responder->request_bytes, 1);
    struct pollfd input = {.fd = responder->socket, .events = POLLIN};
    for (ssize_t size; poll(&input, 1, -1) > 0 &&
                       (size = recv(input.fd, request, responder->request_bytes, 0)) > 0;) {
        socket_write_all(responder->output, request, (size_t)size);
    }
    free(request);
    return NULL;
}

static int open_written_file(void)
{
    static const char block[BLOCK_BYTES];
    char name[] = "bare-XXXXXX";
    int file = mkstemp(name);
    require(file >= 0 && unlink(name) == 0, "create a file");
    for (size_t i = 0; i < FILE_BYTES / BLOCK_BYTES; i++) {
        require(write(file, block, BLOCK_BYTES) == BLOCK_BYTES, "write");
    }
    require(fsync(file) == 0, "sync");
    return file;
}

static int connect_pair(int *out_accepted)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0,
            "listen");
    int connected = socket_connect(ntohs(address.sin_port));
    require(connected >= 0 && (*out_accepted = accept(listener, NULL, NULL)) >= 0, "connect");
    close(listener);
    return connected;
}

/* Sends one request at a time. With `answers` of -1, each gets a byte back on its own socket. */
static void print_round_trips(const struct settings *settings, void *(*respond)(void *), int output,
                              int answers)
{
    size_t size = settings->workload.body_bytes;
    struct responder responder = {.output = output, .request_bytes = size};
    int requester = connect_pair(&responder.socket);
    pthread_t thread;
    require(pthread_create(&thread, NULL, respond, &responder) == 0, "start a thread");

    void *request = must_allocate(size, 1);
    struct pollfd input = {.fd = answers < 0 ? requester : answers, .events = POLLIN};
    double start = now_s();
    uint64_t count = 0;
    for (; now_s() - start < settings->seconds; count++) {
        socket_write_all(requester, request, size);
        require(poll(&input, 1, -1) == 1 &&
                    recv(input.fd, request, answers < 0 ? 1 : size, MSG_WAITALL) > 0,
                "read the answer");
    }
    printf("{\"rate\": %.0f}\n", (double)count / (now_s() - start));

    close(requester);
    pthread_join(thread, NULL);
    close(responder.socket);
    close(output);
    free(request);
}

void measure_bare_sync(const struct settings *settings)
{
    print_round_trips(settings, sync_and_answer, open_written_file(), -1);
}

void measure_bare_relay(const struct settings *settings)
{
    int answers;
    int output = connect_pair(&answers);
    print_round_trips(settings, relay, output, answers);
    close(answers);
}
