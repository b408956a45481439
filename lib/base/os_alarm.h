/*
 * One thread's sleep, which counts time in suspend and ends when the date is stepped. Without
 * Linux's help for either, a sleep with a limit ends every few seconds instead.
 */
#ifndef WARREN_BASE_OS_ALARM_H
#define WARREN_BASE_OS_ALARM_H

#include "base/os.h"

struct alarm {
#ifdef WARREN_LINUX
    int due;
    int stepped;
#else
    pthread_cond_t rung;
#endif
};

bool warren__alarm_open(struct alarm *alarm);
void warren__alarm_close(struct alarm *alarm);

/* Unlocks while it sleeps, for up to `span_ms` or, with NEVER, without limit. It may end early. */
void warren__alarm_wait(struct alarm *alarm, struct mutex *mutex, uint64_t span_ms);

/* Ends a sleep that had begun when the caller last held the mutex. */
void warren__alarm_ring(struct alarm *alarm);

#endif
