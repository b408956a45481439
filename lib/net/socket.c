#include "net/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/os_net.h"

enum {
    /* The system cuts this to its own limit, which is far above musl's SOMAXCONN of 128. */
    SOCKET_BACKLOG = 65535
};

static warren_status socket_failure(struct socket_stream *socket, unsigned direction)
{
    if (errno == EAGAIN || errno == EINTR) {
        socket->awaited |= direction;
        return WARREN_ERR_WOULD_BLOCK;
    }
    socket->failure = warren__errno_text(errno);
    return WARREN_ERR_SYSTEM;
}

static warren_status socket_read(void *context, void *buffer, size_t capacity, size_t *out_size)
{
    struct socket_stream *socket = context;
    ssize_t size = recv(socket->descriptor, buffer, capacity, 0);
    if (size < 0) {
        return socket_failure(socket, POLLER_READ);
    }
    *out_size = (size_t)size;
    return size ? WARREN_OK : WARREN_ERR_CLOSED;
}

static ssize_t socket_send_parts(int descriptor, const warren_bytes *parts, size_t count)
{
    struct iovec vectors[SOCKET_PARTS_MAX];
    struct msghdr message = {.msg_iov = vectors};
    for (size_t i = 0; i < count && i < SOCKET_PARTS_MAX; i++) {
        vectors[message.msg_iovlen++] = (struct iovec){(void *)parts[i].data, parts[i].size};
    }
    return sendmsg(descriptor, &message, MSG_NOSIGNAL);
}

static warren_status socket_write(void *context, const warren_bytes *parts, size_t count,
                                  size_t *out_size)
{
    struct socket_stream *socket = context;
    ssize_t size = count == 1 ? send(socket->descriptor, parts->data, parts->size, MSG_NOSIGNAL)
                              : socket_send_parts(socket->descriptor, parts, count);
    if (size < 0) {
        return socket_failure(socket, POLLER_WRITE);
    }
    *out_size = (size_t)size;
    return WARREN_OK;
}

static void socket_finish(void *context)
{
    const struct socket_stream *socket = context;
    shutdown(socket->descriptor, SHUT_WR);
}

static const char *socket_error(void *context)
{
    const struct socket_stream *socket = context;
    return socket->failure.text;
}

static void socket_close(void *context)
{
    struct socket_stream *socket = context;
    if (socket->descriptor >= 0) {
        close(socket->descriptor);
        socket->descriptor = -1;
    }
}

warren_stream warren__socket_stream(struct socket_stream *socket)
{
    return (warren_stream){.read = socket_read,
                           .write = socket_write,
                           .finish = socket_finish,
                           .error = socket_error,
                           .close = socket_close,
                           .context = socket};
}

const char *warren__stream_error(const warren_stream *stream, warren_status status)
{
    if (status == WARREN_ERR_CLOSED) {
        return "the peer closed the connection";
    }
    const char *words = stream->error ? stream->error(stream->context) : NULL;
    return words && *words ? words : warren_status_text(status);
}

static int socket_create(const struct endpoint *endpoint)
{
    return socket(endpoint->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* Closes a socket that could not be set up, and keeps the reason in errno. */
static int socket_abandon(int descriptor)
{
    int failure = errno;
    close(descriptor);
    errno = failure;
    return -1;
}

static void socket_switch_on(int descriptor, int level, int option)
{
    int on = 1;
    (void)setsockopt(descriptor, level, option, &on, sizeof on);
}

int warren__socket_connect(const struct endpoint *endpoint)
{
    int descriptor = socket_create(endpoint);
    if (descriptor >= 0 && connect(descriptor, &endpoint->any, endpoint->size) != 0 &&
        errno != EINPROGRESS && errno != EINTR) {
        return socket_abandon(descriptor);
    }
    return descriptor;
}

int warren__socket_outcome(int descriptor)
{
    int failure = 0;
    socklen_t size = sizeof failure;
    return getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &failure, &size) == 0 ? failure : errno;
}

/* A killed process leaves its Unix socket behind. Anything else at the path is left alone. */
static void socket_remove_if_stale(const struct endpoint *endpoint)
{
    struct stat file;
    if (lstat(endpoint->local.sun_path, &file) != 0 || !S_ISSOCK(file.st_mode)) {
        return;
    }
    int probe = warren__socket_connect(endpoint);
    if (probe >= 0) {
        close(probe);
    } else if (errno == ECONNREFUSED) {
        unlink(endpoint->local.sun_path);
    }
}

int warren__socket_listen(const struct endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_UNIX) {
        socket_remove_if_stale(endpoint);
    }
    int descriptor = socket_create(endpoint);
    if (descriptor < 0) {
        return -1;
    }
    socket_switch_on(descriptor, SOL_SOCKET, SO_REUSEADDR);
    if (bind(descriptor, &endpoint->any, endpoint->size) != 0 ||
        listen(descriptor, SOCKET_BACKLOG) != 0) {
        return socket_abandon(descriptor);
    }
    return descriptor;
}

/* Linux reports what befell a waiting connection as an error of accept itself. */
static bool socket_is_fault_of_peer(int failure)
{
    return failure == ECONNABORTED || failure == EPROTO || failure == ENOPROTOOPT ||
           failure == ENETDOWN || failure == ENETUNREACH || failure == EHOSTDOWN ||
           failure == EHOSTUNREACH;
}

int warren__socket_accept(int listening)
{
    int descriptor = accept4(listening, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0 && (errno == EINTR || socket_is_fault_of_peer(errno))) {
        errno = EAGAIN;
    }
    return descriptor;
}

bool warren__socket_prepare(int descriptor, warren_peer *out_peer)
{
    struct endpoint far = {.size = sizeof far.local};
    struct endpoint near = {.size = sizeof near.local};
    int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || getpeername(descriptor, &far.any, &far.size) != 0 ||
        getsockname(descriptor, &near.any, &near.size) != 0 ||
        fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) != 0 ||
        fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0) {
        return false;
    }
    if (near.any.sa_family != AF_UNIX) {
        /* Writes are batched already; and a peer without heartbeats must not linger for ever. */
        socket_switch_on(descriptor, IPPROTO_TCP, TCP_NODELAY);
        socket_switch_on(descriptor, SOL_SOCKET, SO_KEEPALIVE);
    }
    *out_peer = (warren_peer){.loopback = warren__endpoint_is_loopback(&far)};
    out_peer->port = warren__endpoint_describe(&far, out_peer->host, sizeof out_peer->host);
    out_peer->local_port =
        warren__endpoint_describe(&near, out_peer->local_host, sizeof out_peer->local_host);
    return true;
}
