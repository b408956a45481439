/* Waiting on many descriptors at once: epoll on Linux, and poll elsewhere. Both report levels. */
#ifndef WARREN_BASE_OS_NET_H
#define WARREN_BASE_OS_NET_H

#include <poll.h>

#include "base/buffer.h"
#include "base/os.h"

enum {
    POLLER_READ = 1,
    POLLER_WRITE = 2,
    POLLER_HANG_UP = 4, /* The peer has finished, though its bytes may not all have been read. */
    POLLER_BROKEN = 8,  /* Reported without being asked for. */
    POLLER_BATCH = 64
};

struct poller_entry {
    int descriptor;
    unsigned events; /* 0: not in the poller. */
    size_t index;    /* Its place in poll's array. */
};

struct poller_event {
    struct poller_entry *entry;
    unsigned events;
};

struct poller {
#ifdef WARREN_LINUX
    struct pollfd epoll;
#else
    struct buffer descriptors; /* Of struct pollfd. */
    struct buffer entries;     /* Of pointers, in the same order. */
    size_t next;               /* Where reporting resumes, so that every entry has its turn. */
#endif
};

bool warren__poller_open(struct poller *poller);
void warren__poller_close(const warren_host *host, struct poller *poller);

/* Adds, changes or, with no events, removes an entry. Removing cannot fail. */
bool warren__poller_set(const warren_host *host, struct poller *poller, struct poller_entry *entry,
                        unsigned events);

size_t warren__poller_wait(struct poller *poller, int timeout_ms,
                           struct poller_event out_events[POLLER_BATCH]);

/* What another poll must wait on, to wait for this poller. */
const struct pollfd *warren__poller_descriptors(const struct poller *poller, size_t *out_count);

/* For a TCP socket on loopback, where there is no congestion and pacing only costs time. */
void warren__stop_pacing(int descriptor);

/* How many processors this thread may run on. */
unsigned warren__processor_count(void);

#endif
