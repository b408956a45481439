#include "base/os_net.h"

#include <unistd.h>

#ifdef WARREN_LINUX

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/epoll.h>

bool warren__poller_open(struct poller *poller)
{
    poller->epoll = (struct pollfd){.fd = epoll_create1(EPOLL_CLOEXEC), .events = POLLIN};
    return poller->epoll.fd >= 0;
}

void warren__poller_close(const warren_host *host, struct poller *poller)
{
    (void)host;
    close(poller->epoll.fd);
}

bool warren__poller_set(const warren_host *host, struct poller *poller, struct poller_entry *entry,
                        unsigned events)
{
    (void)host;
    if (events == entry->events) {
        return true;
    }
    struct epoll_event event = {.events = (events & POLLER_READ ? EPOLLIN : 0U) |
                                          (events & POLLER_WRITE ? EPOLLOUT : 0U) |
                                          (events & POLLER_HANG_UP ? EPOLLRDHUP : 0U),
                                .data.ptr = entry};
    int change = entry->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    int failed =
        epoll_ctl(poller->epoll.fd, events ? change : EPOLL_CTL_DEL, entry->descriptor, &event);
    if (failed && events) {
        return false;
    }
    entry->events = events;
    return true;
}

size_t warren__poller_wait(struct poller *poller, int timeout_ms,
                           struct poller_event out_events[POLLER_BATCH])
{
    struct epoll_event ready[POLLER_BATCH];
    int count = epoll_wait(poller->epoll.fd, ready, POLLER_BATCH, timeout_ms);
    for (int i = 0; i < count; i++) {
        uint32_t events = ready[i].events;
        out_events[i].entry = ready[i].data.ptr;
        out_events[i].events = (events & EPOLLIN ? POLLER_READ : 0U) |
                               (events & EPOLLOUT ? POLLER_WRITE : 0U) |
                               (events & EPOLLRDHUP ? POLLER_HANG_UP : 0U) |
                               (events & (EPOLLERR | EPOLLHUP) ? POLLER_BROKEN : 0U);
    }
    return count > 0 ? (size_t)count : 0;
}

const struct pollfd *warren__poller_descriptors(const struct poller *poller, size_t *out_count)
{
    *out_count = 1;
    return &poller->epoll;
}

/* The system's choice may be BBR, which spaces packets out with a timer. Reno is always there. */
void warren__stop_pacing(int descriptor)
{
    (void)setsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
}

unsigned warren__processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (unsigned)CPU_COUNT(&allowed) : 1;
}

#else

static struct pollfd *poller_descriptors(const struct poller *poller)
{
    return (struct pollfd *)(void *)poller->descriptors.data;
}

static struct poller_entry **poller_entries(const struct poller *poller)
{
    return (struct poller_entry **)(void *)poller->entries.data;
}

static size_t poller_count(const struct poller *poller)
{
    return poller->descriptors.size / sizeof(struct pollfd);
}

bool warren__poller_open(struct poller *poller)
{
    *poller = (struct poller){0};
    return true;
}

void warren__poller_close(const warren_host *host, struct poller *poller)
{
    warren__buffer_free(host, &poller->descriptors);
    warren__buffer_free(host, &poller->entries);
}

static bool poller_add(const warren_host *host, struct poller *poller, struct poller_entry *entry)
{
    if (!warren__buffer_reserve(host, &poller->descriptors, sizeof(struct pollfd)) ||
        !warren__buffer_reserve(host, &poller->entries, sizeof(struct poller_entry *))) {
        poller->descriptors.failed = poller->entries.failed = false;
        return false;
    }
    entry->index = poller_count(poller);
    poller->descriptors.size += sizeof(struct pollfd);
    poller->entries.size += sizeof(struct poller_entry *);
    poller_entries(poller)[entry->index] = entry;
    return true;
}

static void poller_remove(struct poller *poller, const struct poller_entry *entry)
{
    poller->descriptors.size -= sizeof(struct pollfd);
    poller->entries.size -= sizeof(struct poller_entry *);
    size_t last = poller_count(poller);
    poller_descriptors(poller)[entry->index] = poller_descriptors(poller)[last];
    poller_entries(poller)[entry->index] = poller_entries(poller)[last];
    poller_entries(poller)[entry->index]->index = entry->index;
}

/* Plain poll cannot ask for POLLER_HANG_UP: a dead peer shows as broken after the next write. */
bool warren__poller_set(const warren_host *host, struct poller *poller, struct poller_entry *entry,
                        unsigned events)
{
    if (events && !entry->events && !poller_add(host, poller, entry)) {
        return false;
    }
    if (events) {
        poller_descriptors(poller)[entry->index] =
            (struct pollfd){.fd = entry->descriptor,
                            .events = (short)((events & POLLER_READ ? POLLIN : 0) |
                                              (events & POLLER_WRITE ? POLLOUT : 0))};
    } else if (entry->events) {
        poller_remove(poller, entry);
    }
    entry->events = events;
    return true;
}

size_t warren__poller_wait(struct poller *poller, int timeout_ms,
                           struct poller_event out_events[POLLER_BATCH])
{
    size_t total = poller_count(poller);
    size_t count = 0;
    if (poll(poller_descriptors(poller), (nfds_t)total, timeout_ms) <= 0) {
        return 0;
    }
    for (size_t seen = 0; seen < total && count < POLLER_BATCH; seen++) {
        poller->next = (poller->next + 1) % total;
        int events = poller_descriptors(poller)[poller->next].revents;
        if (events) {
            out_events[count].entry = poller_entries(poller)[poller->next];
            out_events[count++].events =
                (events & POLLIN ? POLLER_READ : 0U) | (events & POLLOUT ? POLLER_WRITE : 0U) |
                (events & (POLLERR | POLLHUP | POLLNVAL) ? POLLER_BROKEN : 0U);
        }
    }
    return count;
}

const struct pollfd *warren__poller_descriptors(const struct poller *poller, size_t *out_count)
{
    *out_count = poller_count(poller);
    return poller_descriptors(poller);
}

void warren__stop_pacing(int descriptor)
{
    (void)descriptor;
}

unsigned warren__processor_count(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (unsigned)count : 1;
}

#endif
