#include "net/listener.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "net/dial.h"

enum {
    LISTENER_DEFAULT_CONNECTIONS = 65536,
    LISTENER_THREADS_MAX = 256,
    LISTENER_ACCEPTS_PER_TURN = 64,
    LISTENER_BACK_OFF_MS = 100,
    LISTENER_LOOKUP_MS = 15000, /* Time for the resolver to reach its third name server. */
    LISTENER_WARNING_GAP_MS = 10000
};

/* One loop's share of the connections. */
struct listener_worker {
    warren_listener *listener;
    warren_loop *loop;
    struct lock lock;
    struct list sessions; /* Guarded by lock. */
};

struct warren_listener {
    /* Constant once opened. */
    warren_host host;
    struct listener_service service;
    warren_wrapper wrapper;
    uint32_t max_connections;
    bool owns_loops;
    bool unpaced_loopback;
    struct endpoint endpoint;
    struct stat socket_file; /* For a Unix socket. */
    uint16_t port;
    struct address_text address;

    /* Atomic. */
    atomic_uint_least32_t connections;
    atomic_size_t next_worker;

    /* For the first worker's loop. */
    struct loop_watch accepting;
    struct loop_timer back_off;
    uint64_t quiet_until_ns;

    size_t worker_count;
    struct listener_worker workers[];
};

/* ---- Taking connections -------------------------------------------------------------------- */

static void listener_forget(struct session *session)
{
    struct listener_worker *worker = session->keeper;
    warren__lock(&worker->lock);
    warren__list_remove(&session->link);
    warren__unlock(&worker->lock);
    atomic_fetch_sub(&worker->listener->connections, 1);
}

static warren_status listener_serve(warren_listener *listener, const warren_stream *stream,
                                    int descriptor, const warren_peer *peer)
{
    size_t turn = atomic_fetch_add(&listener->next_worker, 1);
    struct listener_worker *worker = &listener->workers[turn % listener->worker_count];
    bool admitted = atomic_fetch_add(&listener->connections, 1) < listener->max_connections;
    struct session *session =
        admitted
            ? warren__session_create(worker->loop, listener->service.protocol, stream, descriptor)
            : NULL;
    if (!session) {
        atomic_fetch_sub(&listener->connections, 1);
        return admitted ? WARREN_ERR_NO_MEMORY : WARREN_ERR_TOO_LARGE;
    }
    if (listener->unpaced_loopback && peer->loopback && !stream) {
        warren__stop_pacing(descriptor);
    }
    session->owner = listener->service.owner;
    session->peer = *peer;
    session->wrapper = listener->wrapper;
    session->on_free = listener_forget;
    session->keeper = worker;
    warren__lock(&worker->lock);
    warren__list_append(&worker->sessions, &session->link);
    warren__unlock(&worker->lock);
    warren__session_start(session);
    return WARREN_OK;
}

warren_status warren_listener_adopt(warren_listener *listener, int descriptor)
{
    warren_peer peer;
    warren_status status = listener && warren__socket_prepare(descriptor, &peer)
                               ? listener_serve(listener, NULL, descriptor, &peer)
                               : WARREN_ERR_INVALID;
    if (status != WARREN_OK && descriptor >= 0) {
        close(descriptor);
    }
    return status;
}

warren_status warren_listener_adopt_stream(warren_listener *listener, const warren_stream *stream,
                                           const warren_peer *peer)
{
    warren_status status =
        listener && stream && stream->read && stream->write && stream->start
            ? listener_serve(listener, stream, -1, peer ? peer : &(warren_peer){0})
            : WARREN_ERR_INVALID;
    if (status != WARREN_OK && stream && stream->close) {
        stream->close(stream->context);
    }
    return status;
}

static void listener_warn(warren_listener *listener, const char *cause)
{
    uint64_t now_ns = listener->workers[0].loop->now_ns;
    if (now_ns >= listener->quiet_until_ns) {
        listener->quiet_until_ns = now_ns + LISTENER_WARNING_GAP_MS * NS_PER_MS;
        warren__log(&listener->host, WARREN_LOG_WARNING, "cannot accept %s connections on %s: %s",
                    listener->service.name, listener->address.text, cause);
    }
}

/* The socket stays readable while descriptors or memory are short, so stop looking at it. */
static void listener_rest(warren_listener *listener)
{
    warren_loop *loop = listener->workers[0].loop;
    warren__loop_watch(loop, &listener->accepting, 0);
    warren__loop_set_timer(loop, &listener->back_off,
                           loop->now_ns + LISTENER_BACK_OFF_MS * NS_PER_MS);
}

static void listener_accept(struct loop_watch *watch, unsigned events)
{
    (void)events;
    warren_listener *listener = CONTAINER_OF(watch, warren_listener, accepting);
    for (unsigned i = 0; i < LISTENER_ACCEPTS_PER_TURN; i++) {
        int descriptor = warren__socket_accept(watch->entry.descriptor);
        if (descriptor < 0) {
            if (errno != EAGAIN) {
                listener_warn(listener, warren__errno_text(errno).text);
                listener_rest(listener);
            }
            return;
        }
        warren_status status = warren_listener_adopt(listener, descriptor);
        if (status == WARREN_ERR_TOO_LARGE) {
            listener_warn(listener, "the limit on connections is reached");
        } else if (status == WARREN_ERR_NO_MEMORY) {
            listener_warn(listener, "out of memory");
        }
    }
}

static void listener_start_accepting(void *context)
{
    warren_listener *listener = context;
    if (!warren__loop_watch(listener->workers[0].loop, &listener->accepting, POLLER_READ)) {
        listener_rest(listener);
    }
}

static void listener_end_rest(struct loop_timer *timer)
{
    listener_start_accepting(CONTAINER_OF(timer, warren_listener, back_off));
}

/* ---- Closing ------------------------------------------------------------------------------- */

/* By now the path may lead to another's socket, as after a change of working directory. */
static void listener_remove_socket_file(const warren_listener *listener)
{
    const char *path = listener->endpoint.local.sun_path;
    struct stat file;
    if (lstat(path, &file) == 0 && file.st_dev == listener->socket_file.st_dev &&
        file.st_ino == listener->socket_file.st_ino) {
        unlink(path);
    }
}

static void listener_stop_accepting(void *context)
{
    warren_listener *listener = context;
    warren__loop_watch(listener->workers[0].loop, &listener->accepting, 0);
    warren__loop_set_timer(listener->workers[0].loop, &listener->back_off, NEVER);
    /* Before the close, after which a successor may take the path. */
    if (listener->endpoint.any.sa_family == AF_UNIX) {
        listener_remove_socket_file(listener);
    }
    close(listener->accepting.entry.descriptor);
}

/* Nothing is accepted or adopted any more, so only this thread changes the list. */
static void listener_stop_sessions(void *context)
{
    struct listener_worker *worker = context;
    LIST_EACH (link, &worker->sessions) {
        warren__session_stop(CONTAINER_OF(link, struct session, link));
    }
}

static void listener_free(warren_listener *listener)
{
    if (listener->accepting.entry.descriptor >= 0) {
        warren__loop_call(listener->workers[0].loop, listener_stop_accepting, listener);
    }
    for (size_t i = 0; i < listener->worker_count; i++) {
        struct listener_worker *worker = &listener->workers[i];
        warren__loop_call(worker->loop, listener_stop_sessions, worker);
        warren__lock_destroy(&worker->lock);
        if (listener->owns_loops) {
            warren_loop_close(worker->loop);
        }
    }
    warren_host host = listener->host;
    warren__free(&host, listener);
}

void warren_listener_close(warren_listener *listener)
{
    if (listener) {
        struct listener_service service = listener->service;
        listener_free(listener);
        service.on_close(service.owner);
    }
}

/* ---- Opening ------------------------------------------------------------------------------- */

static void listener_name(warren_listener *listener)
{
    struct endpoint *endpoint = &listener->endpoint;
    if (endpoint->any.sa_family == AF_UNIX) {
        (void)snprintf(listener->address.text, sizeof listener->address.text, "unix:%s",
                       endpoint->local.sun_path);
        (void)lstat(endpoint->local.sun_path, &listener->socket_file);
        return;
    }
    char host[INET6_ADDRSTRLEN];
    (void)getsockname(listener->accepting.entry.descriptor, &endpoint->any, &endpoint->size);
    listener->port = warren__endpoint_describe(endpoint, host, sizeof host);
    listener->address = warren__address_text(host, listener->port);
}

static warren_status listener_bind(warren_listener *listener, const char *text, warren_error *error)
{
    struct address address;
    struct dial dial = {.host = &listener->host,
                        .address = text,
                        .default_port = listener->service.default_port,
                        .wait.run = warren__dial_sleep,
                        .deadline_ns = warren__deadline_after(LISTENER_LOOKUP_MS)};
    warren_status status = warren__dial_resolve(&dial, &address, error);
    if (status != WARREN_OK) {
        return status;
    }
    /* A name such as "localhost" may stand for both families; every client can reach IPv4. */
    listener->endpoint = address.endpoints[0];
    for (size_t i = address.count; i-- > 0;) {
        if (address.endpoints[i].any.sa_family == AF_INET) {
            listener->endpoint = address.endpoints[i];
        }
    }
    listener->accepting.entry.descriptor = warren__socket_listen(&listener->endpoint);
    if (listener->accepting.entry.descriptor < 0) {
        int failure = errno;
        return FAIL(error, failure == EADDRINUSE ? WARREN_ERR_EXISTS : WARREN_ERR_SYSTEM,
                    "cannot listen for %s on %s: %s", listener->service.name,
                    warren__address_text(address.host, address.port).text,
                    warren__errno_text(failure).text);
    }
    if (listener->unpaced_loopback && warren__listener_is_loopback(listener)) {
        /* Connections inherit this. Once one is made, only some of its pacing can be stopped. */
        warren__stop_pacing(listener->accepting.entry.descriptor);
    }
    listener_name(listener);
    warren__loop_call(listener->workers[0].loop, listener_start_accepting, listener);
    warren__log(&listener->host, WARREN_LOG_INFO, "listening for %s on %s", listener->service.name,
                listener->address.text);
    return WARREN_OK;
}

static warren_status listener_add_worker(warren_listener *listener, warren_loop *loop,
                                         warren_error *error)
{
    if (!loop) {
        warren_loop_options options = {.own_thread = true, .host = listener->host, .error = error};
        warren_status status = warren_loop_open(&options, &loop);
        if (status != WARREN_OK) {
            return status;
        }
    }
    struct listener_worker *worker = &listener->workers[listener->worker_count++];
    warren__lock_init(&worker->lock, &loop->host, LOCK_LEAF);
    worker->listener = listener;
    worker->loop = loop;
    warren__list_init(&worker->sessions);
    return WARREN_OK;
}

/* A message that changes threads costs more than one that does not, so threads are added slowly. */
static size_t listener_loop_count(const warren_listener_options *options)
{
    if (options->loop || options->threads) {
        return options->loop ? 1 : options->threads;
    }
    unsigned share = warren__processor_count() / 4;
    return share ? MIN_OF(share, 4) : 1;
}

warren_status warren__listener_open(const warren_host *host, const warren_listener_options *options,
                                    const struct listener_service *service,
                                    warren_listener **out_listener, warren_error *error)
{
    *out_listener = NULL;
    if (IS_WARREN_ZERO(options->max_connections)) {
        return FAIL_ZERO(error, "max_connections");
    }
    size_t loops = listener_loop_count(options);
    if (loops > LISTENER_THREADS_MAX) {
        return FAIL(error, WARREN_ERR_INVALID, "a listener has at most %d threads, not %zu",
                    LISTENER_THREADS_MAX, loops);
    }
    warren_listener *listener =
        warren__allocate_zeroed(host, sizeof *listener + loops * sizeof listener->workers[0]);
    if (!listener) {
        return FAIL_NO_MEMORY(error);
    }
    listener->host = *host;
    listener->service = *service;
    listener->wrapper = options->wrapper;
    listener->max_connections =
        options->max_connections ? options->max_connections : LISTENER_DEFAULT_CONNECTIONS;
    listener->unpaced_loopback = options->unpaced_loopback;
    listener->owns_loops = !options->loop;
    listener->accepting = (struct loop_watch){.entry.descriptor = -1, .ready = listener_accept};
    listener->back_off.fire = listener_end_rest;

    warren_status status = WARREN_OK;
    while (status == WARREN_OK && listener->worker_count < loops) {
        status = listener_add_worker(listener, options->loop, error);
    }
    if (status == WARREN_OK && !options->no_socket) {
        status = listener_bind(listener, options->address, error);
    }
    if (status != WARREN_OK) {
        listener_free(listener);
        return status;
    }
    *out_listener = listener;
    return WARREN_OK;
}

uint16_t warren_listener_port(const warren_listener *listener)
{
    return listener->port;
}

const char *warren_listener_address(const warren_listener *listener)
{
    return listener->address.text;
}

const warren_host *warren__listener_host(const warren_listener *listener)
{
    return &listener->host;
}

bool warren__listener_is_loopback(const warren_listener *listener)
{
    return warren__endpoint_is_loopback(&listener->endpoint);
}
