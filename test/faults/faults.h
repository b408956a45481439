/*
 * Tells a story again and again while the Nth allocation, thread, descriptor or file call of the
 * library fails, for N = 1, 2, ... until none does. Each time, nothing may leak.
 *
 * Allocations fail through the host's hooks, and the rest through the linker's --wrap.
 */
#ifndef WARREN_TEST_FAULTS_H
#define WARREN_TEST_FAULTS_H

#include <warren/admin.h>

#include "support/support.h"

enum fault_kind {
    FAULT_MEMORY,
    FAULT_THREAD,
    FAULT_DESCRIPTOR,
    FAULT_FILE_ERROR,
    FAULT_DISK_FULL,
    FAULT_KINDS
};

struct story {
    const char *name;
    unsigned spared; /* A bit for each kind of fault that it cannot meet. */

    /* Optional. Runs before the fault is set. */
    void (*prepare)(void);

    /* Meets the fault once, until it is noticed, or for good; and in that case is cut short. */
    void (*tell)(void);

    /* Closes whatever the story got as far as opening. The fault may still be there. */
    void (*close)(void);

    /* Optional. Runs after that, with the fault gone. */
    void (*verify)(void);
};

#define SPARED_FILE_FAULTS (1U << FAULT_FILE_ERROR | 1U << FAULT_DISK_FULL)

/* Runs each story with each kind of fault as a cmocka test. */
int faults_run(const char *group, const struct story *stories, size_t count);

/* For everything that a story opens. */
warren_host faults_host(void);

/* Where a story's calls put their sentences, unless they have a channel. */
warren_error *faults_error(void);

bool faults_have_struck(void);

/* Faults spare this thread, and any that it starts, while it plays the library's peer. */
void faults_spare(bool spared);

/* Repeats a call until it succeeds. It may fail only after the fault, and must say why. */
#define DO(call) DO_ON(NULL, call)
#define DO_ON(channel, call)                                                                       \
    for (faults_begin_step(); faults_must_repeat(call, channel, #call, __LINE__);) {               \
    }

/* Waits for what other threads bring about, and hurries the pauses between their retries. */
#define AWAIT(condition)                                                                           \
    for (faults_begin_step(); !(condition);) {                                                     \
        faults_wait(#condition, __LINE__);                                                         \
    }

#define CHECK(condition) faults_check(condition, #condition, __LINE__)

void faults_begin_step(void);
bool faults_must_repeat(warren_status status, const warren_channel *channel, const char *call,
                        int line);
void faults_wait(const char *what, int line);
void faults_check(bool holds, const char *what, int line);

/* ---- Between faults.c and system.c --------------------------------------------------------- */

/* Counts a call of that kind, and says whether it is to fail. */
bool faults_strike(enum fault_kind kind);

bool system_is_spared(void);
size_t system_threads_running(void);
size_t system_descriptors_open(void);

/* Moves the library's monotonic clock on. */
void system_skip_time(uint64_t ms);

#endif
