#include "bare.h"

#include <arpa/inet.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"

/* The file is written in advance, since syncing an overwrite is the cheapest kind. */
enum {
    FILE_BYTES = 16 << 20,
    BLOCK_BYTES = 4096
};

struct responder {
    int socket;
    int file;
    size_t request_bytes;
};

static void require(bool holds, const char *what)
{
    if (!holds) {
        give_up("cannot %s: %s", what, strerror(errno));
    }
}

static void *respond(void *context)
{
    const struct responder *responder = context;
    ssize_t size = (ssize_t)responder->request_bytes;
    void *request = must_allocate(responder->request_bytes, 1);
    for (off_t at = 0; recv(responder->socket, request, (size_t)size, MSG_WAITALL) == size;) {
        require(pwrite(responder->file, request, (size_t)size, at) == size, "write");
        require(fdatasync(responder->file) == 0, "sync");
        socket_write_all(responder->socket, "", 1);
        at = (at + size) % (FILE_BYTES - size);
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

double bare_sync_rate(size_t request_bytes, double seconds)
{
    struct responder responder = {.file = open_written_file(), .request_bytes = request_bytes};
    int requester = connect_pair(&responder.socket);
    pthread_t thread;
    require(pthread_create(&thread, NULL, respond, &responder) == 0, "start a thread");

    void *request = must_allocate(request_bytes, 1);
    double start = now_s();
    uint64_t count = 0;
    for (; now_s() - start < seconds; count++) {
        socket_write_all(requester, request, request_bytes);
        require(recv(requester, request, 1, 0) == 1, "read the answer");
    }
    double rate = (double)count / (now_s() - start);

    close(requester);
    pthread_join(thread, NULL);
    close(responder.socket);
    close(responder.file);
    free(request);
    return rate;
}
