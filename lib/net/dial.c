#include "net/dial.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/os_net.h"

warren_status warren__dial_sleep(void *interrupt, int descriptor, unsigned event,
                                 uint64_t deadline_ns)
{
    const struct beacon *beacon = interrupt;
    struct pollfd waits[] = {{.fd = descriptor, .events = event & POLLER_WRITE ? POLLOUT : POLLIN},
                             {.fd = beacon ? beacon->readable : -1, .events = POLLIN}};
    for (uint64_t now_ns = warren__real_ns(); now_ns < deadline_ns; now_ns = warren__real_ns()) {
        uint64_t wait_ms = (deadline_ns - now_ns) / NS_PER_MS + 1;
        if (poll(waits, COUNT_OF(waits), (int)MIN_OF(wait_ms, INT_MAX)) > 0) {
            return waits[1].revents ? WARREN_ERR_CANCELLED : WARREN_OK;
        }
    }
    return WARREN_ERR_TIMEOUT;
}

/* ---- Looking a name up --------------------------------------------------------------------- */

struct lookup_question {
    const struct address *address;
    int reply_to;
    struct latch copied;
};

struct lookup_answer {
    int failure; /* From getaddrinfo. */
    int system_failure;
    struct address address;
};

/* It may outlive the broker and the host's hooks, so it shares nothing but a socket. */
static void *lookup_run(void *context)
{
    struct lookup_question *question = context;
    struct lookup_answer answer;
    struct address *address = &answer.address;
    memset(&answer, 0, sizeof answer);
    memcpy(address, question->address, sizeof *address);
    int reply_to = question->reply_to;
    warren__latch_open(&question->copied);

    char port[8];
    (void)snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    answer.failure = getaddrinfo(address->host, port, &hints, &found);
    answer.system_failure = errno;
    if (!answer.failure) {
        for (const struct addrinfo *each = found;
             each && address->count < COUNT_OF(address->endpoints); each = each->ai_next) {
            struct endpoint *endpoint = &address->endpoints[address->count++];
            memcpy(endpoint, each->ai_addr, each->ai_addrlen);
            endpoint->size = each->ai_addrlen;
        }
        freeaddrinfo(found);
    }
    (void)send(reply_to, &answer, sizeof answer, MSG_NOSIGNAL);
    close(reply_to);
    return NULL;
}

/* NULL, or why it could not start. */
static const char *lookup_start(const warren_host *host, struct lookup *lookup,
                                const struct address *address)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return "no descriptor is free";
    }
    struct lookup_question question = {.address = address, .reply_to = ends[1]};
    warren__latch_init(&question.copied);
    lookup->answer = ends[0];
    lookup->pending =
        warren__thread_start(host, "warren-lookup", &lookup->thread, lookup_run, &question);
    if (!lookup->pending) {
        close(ends[0]);
        close(ends[1]);
        return "cannot start a thread";
    }
    warren__latch_await(&question.copied);
    return NULL;
}

/* Once the answer is readable. */
static struct lookup_answer lookup_finish(struct lookup *lookup)
{
    struct lookup_answer answer;
    pthread_join(lookup->thread, NULL);
    if (recv(lookup->answer, &answer, sizeof answer, MSG_DONTWAIT) != (ssize_t)sizeof answer) {
        answer = (struct lookup_answer){.failure = EAI_MEMORY};
    }
    close(lookup->answer);
    lookup->pending = false;
    return answer;
}

void warren__lookup_abandon(struct lookup *lookup)
{
    if (lookup->pending) {
        pthread_detach(lookup->thread);
        close(lookup->answer);
        lookup->pending = false;
    }
}

static warren_status lookup_fail(const struct address *address, warren_status status,
                                 const char *cause, warren_error *error)
{
    return FAIL(error, status, "cannot find the host '%s': %s", address->host, cause);
}

static warren_status lookup_await(const struct dial *dial, struct lookup *lookup,
                                  struct address *address, warren_error *error)
{
    const char *obstacle = lookup->pending ? NULL : lookup_start(dial->host, lookup, address);
    if (obstacle) {
        return lookup_fail(address, WARREN_ERR_SYSTEM, obstacle, error);
    }
    warren_status status =
        dial->wait.run(dial->wait.context, lookup->answer, POLLER_READ, dial->deadline_ns);
    if (status != WARREN_OK) {
        return lookup_fail(address, status, warren_status_text(status), error);
    }
    struct lookup_answer answer = lookup_finish(lookup);
    if (answer.failure == EAI_MEMORY) {
        return FAIL_NO_MEMORY(error);
    }
    if (answer.failure) {
        struct errno_text system = warren__errno_text(answer.system_failure);
        return lookup_fail(
            address, WARREN_ERR_NOT_FOUND,
            answer.failure == EAI_SYSTEM ? system.text : gai_strerror(answer.failure), error);
    }
    *address = answer.address;
    return WARREN_OK;
}

warren_status warren__dial_resolve(const struct dial *dial, struct address *out_address,
                                   warren_error *error)
{
    warren_status status =
        warren__address_parse(dial->address, dial->default_port, out_address, error);
    if (status == WARREN_OK && out_address->count == 0) {
        struct lookup only = {0};
        status = lookup_await(dial, dial->lookup ? dial->lookup : &only, out_address, error);
        warren__lookup_abandon(&only);
    }
    return status;
}

/* ---- Connecting ---------------------------------------------------------------------------- */

/* WARREN_ERR_SYSTEM comes with errno set. */
static warren_status dial_endpoint(const struct dial *dial, const struct endpoint *endpoint,
                                   uint64_t deadline_ns, int *out_descriptor, warren_peer *out_peer)
{
    int descriptor = warren__socket_connect(endpoint);
    if (descriptor < 0) {
        return WARREN_ERR_SYSTEM;
    }
    warren_status status =
        dial->wait.run(dial->wait.context, descriptor, POLLER_WRITE, deadline_ns);
    int failure = status == WARREN_OK ? warren__socket_outcome(descriptor) : 0;
    if (status == WARREN_OK && !failure && warren__socket_prepare(descriptor, out_peer)) {
        *out_descriptor = descriptor;
        return WARREN_OK;
    }
    failure = failure ? failure : errno;
    close(descriptor);
    errno = failure;
    return status == WARREN_OK ? WARREN_ERR_SYSTEM : status;
}

warren_status warren__dial(const struct dial *dial, int *out_descriptor, warren_peer *out_peer,
                           warren_error *error)
{
    struct address address;
    *out_descriptor = -1;
    warren_status status = warren__dial_resolve(dial, &address, error);
    if (status != WARREN_OK) {
        return status;
    }
    /* Each endpoint gets a share of the time, so that a silent one does not hide the rest. */
    status = WARREN_ERR_NOT_FOUND;
    for (size_t i = 0; i < address.count && status != WARREN_OK && status != WARREN_ERR_CANCELLED;
         i++) {
        uint64_t now_ns = warren__real_ns();
        uint64_t share_ns = (MAX_OF(dial->deadline_ns, now_ns) - now_ns) / (address.count - i);
        status =
            dial_endpoint(dial, &address.endpoints[i], now_ns + share_ns, out_descriptor, out_peer);
    }
    if (status != WARREN_OK) {
        struct errno_text system = warren__errno_text(errno);
        return FAIL(error, status, "cannot connect to %s: %s",
                    warren__address_text(address.host, address.port).text,
                    status == WARREN_ERR_SYSTEM ? system.text : warren_status_text(status));
    }
    memcpy(out_peer->host, address.host, sizeof address.host);
    out_peer->port = address.port;
    return WARREN_OK;
}
