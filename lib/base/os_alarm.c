#include "base/os_alarm.h"

#include "base/compiler.h"

#ifdef WARREN_LINUX

#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

bool warren__alarm_open(struct alarm *alarm)
{
    alarm->due = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC);
    if (alarm->due < 0) {
        return false;
    }
    alarm->stepped = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
    if (alarm->stepped < 0) {
        close(alarm->due);
        return false;
    }
    /* It is set for no time, and becomes readable each time that a step cancels it. */
    timerfd_settime(alarm->stepped, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET,
                    &(struct itimerspec){.it_value.tv_sec = 0}, NULL);
    return true;
}

void warren__alarm_close(struct alarm *alarm)
{
    close(alarm->due);
    close(alarm->stepped);
}

/* Setting it also forgets that it was due. Zero unsets it. */
static void alarm_set(struct alarm *alarm, time_t seconds, long nanoseconds)
{
    struct itimerspec setting = {.it_value = {.tv_sec = seconds, .tv_nsec = nanoseconds}};
    timerfd_settime(alarm->due, 0, &setting, NULL);
}

void warren__alarm_wait(struct alarm *alarm, struct mutex *mutex, uint64_t span_ms)
{
    if (span_ms == NEVER) {
        alarm_set(alarm, 0, 0);
    } else {
        alarm_set(alarm, (time_t)MIN_OF(span_ms / 1000, INT32_MAX),
                  (long)(span_ms % 1000) * 1000000 + 1);
    }
    warren__mutex_unlock(mutex);
    struct pollfd waits[] = {{.fd = alarm->due, .events = POLLIN},
                             {.fd = alarm->stepped, .events = POLLIN}};
    if (poll(waits, COUNT_OF(waits), -1) > 0 && waits[1].revents) {
        (void)!read(alarm->stepped, &(uint64_t){0}, sizeof(uint64_t));
    }
    warren__mutex_lock(mutex);
}

void warren__alarm_ring(struct alarm *alarm)
{
    alarm_set(alarm, 0, 1);
}

#else

enum {
    ALARM_SLEEP_MAX_MS = 5000
};

bool warren__alarm_open(struct alarm *alarm)
{
    return warren__condition_init(&alarm->rung);
}

void warren__alarm_close(struct alarm *alarm)
{
    pthread_cond_destroy(&alarm->rung);
}

void warren__alarm_wait(struct alarm *alarm, struct mutex *mutex, uint64_t span_ms)
{
    int timeout_ms = span_ms == NEVER ? -1 : (int)MIN_OF(span_ms, ALARM_SLEEP_MAX_MS);
    warren__condition_wait(&alarm->rung, mutex, warren__deadline_after(timeout_ms));
}

void warren__alarm_ring(struct alarm *alarm)
{
    pthread_cond_signal(&alarm->rung);
}

#endif
