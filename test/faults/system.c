/* What the library gets in place of the system's calls, so that they can fail; and of its clock. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/host.h"
#include "base/os_alarm.h"
#include "base/os_net.h"
#include "faults.h"
#include "net/socket.h"
#include "support/wrapper.h"

#ifdef WARREN_LINUX
#include <sys/epoll.h>
#include <sys/eventfd.h>
#endif

enum {
    DESCRIPTORS_WATCHED = 128,
    WAIT_SLICE_MS = 1,
    PAUSE_MAX_MS = 100
};

static bool fails_with(enum fault_kind kind, int number)
{
    bool fails = faults_strike(kind);
    if (fails) {
        errno = number;
    }
    return fails;
}

/* ---- Threads ------------------------------------------------------------------------------- */

static _Thread_local bool is_spared;
static atomic_size_t threads_running;

void faults_spare(bool spared)
{
    is_spared = spared;
}

bool system_is_spared(void)
{
    return is_spared;
}

size_t system_threads_running(void)
{
    return threads_running;
}

struct thread_start {
    void *(*run)(void *);
    void *context;
    bool spared;
};

static void *run_thread(void *context)
{
    struct thread_start start = *(struct thread_start *)context;
    free(context);
    is_spared = start.spared;
    return start.run(start.context);
}

WRAPPER(int, pthread_create, pthread_t *out_thread, const pthread_attr_t *attributes,
        void *(*run)(void *), void *context)
{
    struct thread_start *start = faults_strike(FAULT_THREAD) ? NULL : malloc(sizeof *start);
    if (!start) {
        return EAGAIN;
    }
    *start = (struct thread_start){run, context, is_spared};
    atomic_fetch_add_explicit(&threads_running, 1, memory_order_relaxed);
    return REAL(pthread_create)(out_thread, attributes, run_thread, start);
}

WRAPPER(int, pthread_join, pthread_t thread, void **out_result)
{
    atomic_fetch_sub_explicit(&threads_running, 1, memory_order_relaxed);
    return REAL(pthread_join)(thread, out_result);
}

/* ---- Descriptors --------------------------------------------------------------------------- */

size_t system_descriptors_open(void)
{
    size_t count = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS_WATCHED; descriptor++) {
        count += fcntl(descriptor, F_GETFD) >= 0;
    }
    return count;
}

static bool has_no_descriptor(void)
{
    return fails_with(FAULT_DESCRIPTOR, EMFILE);
}

WRAPPER(int, socket, int domain, int type, int protocol)
{
    return has_no_descriptor() ? -1 : REAL(socket)(domain, type, protocol);
}

WRAPPER(int, warren__socket_accept, int listening)
{
    return has_no_descriptor() ? -1 : REAL(warren__socket_accept)(listening);
}

#ifdef WARREN_LINUX
WRAPPER(int, eventfd, unsigned count, int flags)
{
    return has_no_descriptor() ? -1 : REAL(eventfd)(count, flags);
}

WRAPPER(int, epoll_create1, int flags)
{
    return has_no_descriptor() ? -1 : REAL(epoll_create1)(flags);
}

WRAPPER(int, epoll_ctl, int epoll, int change, int descriptor, struct epoll_event *event)
{
    return change == EPOLL_CTL_ADD && fails_with(FAULT_DESCRIPTOR, ENOSPC)
               ? -1
               : REAL(epoll_ctl)(epoll, change, descriptor, event);
}
#else
WRAPPER(int, pipe2, int ends[2], int flags)
{
    return has_no_descriptor() ? -1 : REAL(pipe2)(ends, flags);
}
#endif

/* ---- Files --------------------------------------------------------------------------------- */

static bool cannot_read(void)
{
    return fails_with(FAULT_FILE_ERROR, EIO);
}

static bool cannot_write(void)
{
    return cannot_read() || fails_with(FAULT_DISK_FULL, ENOSPC);
}

static bool cannot_open(int flags)
{
    return has_no_descriptor() || (flags & O_CREAT ? cannot_write() : cannot_read());
}

FILE_WRAPPER(int, open, const char *path, int flags, ...)
{
    return cannot_open(flags) ? -1 : REAL_FILE(open)(path, flags, 0600);
}

FILE_WRAPPER(int, openat, int directory, const char *path, int flags, ...)
{
    return cannot_open(flags) ? -1 : REAL_FILE(openat)(directory, path, flags, 0600);
}

FILE_WRAPPER(ssize_t, pread, int descriptor, void *buffer, size_t size, off_t offset)
{
    return cannot_read() ? -1 : REAL_FILE(pread)(descriptor, buffer, size, offset);
}

/* A write that fails may have done a part of its work. */
FILE_WRAPPER(ssize_t, pwritev, int descriptor, const struct iovec *parts, int count, off_t offset)
{
    ssize_t written = REAL_FILE(pwritev)(descriptor, parts, 1, offset);
    return cannot_write() ? -1
           : count == 1   ? written
                          : REAL_FILE(pwritev)(descriptor, parts, count, offset);
}

FILE_WRAPPER(int, ftruncate, int descriptor, off_t size)
{
    return cannot_read() ? -1 : REAL_FILE(ftruncate)(descriptor, size);
}

/* No power is lost here, so a sync need not take the time. */
WRAPPER(int, fsync, int descriptor)
{
    (void)descriptor;
    return cannot_read() ? -1 : 0;
}

WRAPPER(int, fdatasync, int descriptor)
{
    (void)descriptor;
    return cannot_read() ? -1 : 0;
}

WRAPPER(int, mkdir, const char *path, mode_t mode)
{
    return cannot_write() ? -1 : REAL(mkdir)(path, mode);
}

WRAPPER(int, renameat, int from_directory, const char *from, int to_directory, const char *to)
{
    return cannot_write() ? -1 : REAL(renameat)(from_directory, from, to_directory, to);
}

WRAPPER(int, unlinkat, int directory, const char *path, int flags)
{
    return cannot_read() ? -1 : REAL(unlinkat)(directory, path, flags);
}

/* ---- Time ---------------------------------------------------------------------------------- */

static _Atomic uint64_t skipped_ns;

void system_skip_time(uint64_t ms)
{
    atomic_fetch_add_explicit(&skipped_ns, ms * NS_PER_MS, memory_order_relaxed);
}

static uint64_t with_skips(uint64_t ns)
{
    return ns == NEVER ? NEVER : ns + atomic_load_explicit(&skipped_ns, memory_order_relaxed);
}

WRAPPER(uint64_t, warren__real_ns, void)
{
    return with_skips(REAL(warren__real_ns)());
}

WRAPPER(uint64_t, warren__boot_ns, void)
{
    return with_skips(REAL(warren__boot_ns)());
}

WRAPPER(uint64_t, warren__tick, void)
{
    return with_skips(REAL(warren__tick)());
}

WRAPPER(void, warren__alarm_wait, struct alarm *alarm, struct mutex *mutex, uint64_t span_ms)
{
    REAL(warren__alarm_wait)
    (alarm, mutex, span_ms == NEVER ? NEVER : MIN_OF(span_ms, WAIT_SLICE_MS));
}

WRAPPER(uint64_t, warren__deadline_after, int64_t timeout_ms)
{
    return with_skips(REAL(warren__deadline_after)(timeout_ms));
}

/* A wait with a limit wakes early, as any may, and so sees the time that was skipped. */
WRAPPER(bool, warren__condition_wait, pthread_cond_t *condition, struct mutex *mutex,
        uint64_t deadline_ns)
{
    uint64_t slice_ns = deadline_ns == NEVER ? NEVER : REAL(warren__deadline_after)(WAIT_SLICE_MS);
    return with_skips(REAL(warren__real_ns)()) < deadline_ns &&
           (REAL(warren__condition_wait)(condition, mutex, slice_ns) ||
            with_skips(REAL(warren__real_ns)()) < deadline_ns);
}

WRAPPER(size_t, warren__poller_wait, struct poller *poller, int timeout_ms,
        struct poller_event out_events[POLLER_BATCH])
{
    return REAL(warren__poller_wait)(poller, MIN_OF(timeout_ms, WAIT_SLICE_MS), out_events);
}

/* A short wait is a pause between attempts, perhaps on the story's own thread. */
WRAPPER(int, poll, struct pollfd *waits, nfds_t count, int timeout_ms)
{
    int ready =
        REAL(poll)(waits, count, is_spared ? timeout_ms : MIN_OF(timeout_ms, WAIT_SLICE_MS));
    if (ready == 0 && timeout_ms <= PAUSE_MAX_MS && faults_have_struck()) {
        system_skip_time((uint64_t)timeout_ms);
    }
    return ready;
}
