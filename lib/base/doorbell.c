#include "base/doorbell.h"

bool warren__doorbell_init(struct doorbell *bell, const warren_host *host, void (*hook)(void *),
                           void *context)
{
    *bell = (struct doorbell){.hook = hook, .context = context};
    warren__mutex_init(&bell->mutex, host, LOCK_DOORBELL);
    atomic_init(&bell->bits, hook ? BELL_HOOK_ARMED : 0);
    return warren__condition_init(&bell->rung);
}

void warren__doorbell_silence(struct doorbell *bell)
{
    warren__mutex_lock(&bell->mutex);
    bell->hook = NULL;
    if (atomic_fetch_and(&bell->bits, ~(unsigned)(BELL_HOOK_ARMED | BELL_BEACON)) & BELL_BEACON) {
        warren__beacon_close(&bell->beacon);
    }
    warren__mutex_unlock(&bell->mutex);
}

void warren__doorbell_destroy(struct doorbell *bell)
{
    pthread_cond_destroy(&bell->rung);
    warren__mutex_destroy(&bell->mutex);
}

void warren__doorbell_notify(struct doorbell *bell)
{
    warren__mutex_lock(&bell->mutex);
    unsigned bits = atomic_load(&bell->bits);
    bool readable = bits & BELL_READABLE;
    if ((bits & BELL_BEACON) && readable != bell->beacon_raised) {
        (readable ? warren__beacon_raise : warren__beacon_lower)(&bell->beacon);
        bell->beacon_raised = readable;
    }
    if ((bits & BELL_DISPATCH) && bell->hook &&
        (atomic_fetch_and(&bell->bits, ~(unsigned)BELL_HOOK_ARMED) & BELL_HOOK_ARMED)) {
        bell->hook(bell->context);
    }
    warren__mutex_unlock(&bell->mutex);
    if (bits & BELL_SLEEPER) {
        pthread_cond_signal(&bell->rung);
    }
}

void warren__doorbell_ring(struct doorbell *bell, unsigned bits)
{
    if (warren__doorbell_set(bell, bits)) {
        warren__doorbell_notify(bell);
    }
}

bool warren__doorbell_take(struct doorbell *bell, unsigned bit)
{
    if (!(warren__doorbell_bits(bell) & bit)) {
        return false;
    }
    if (warren__doorbell_clear(bell, bit)) {
        warren__doorbell_notify(bell);
    }
    return true;
}

bool warren__doorbell_wait(struct doorbell *bell, unsigned bits, uint64_t deadline_ns)
{
    warren__mutex_lock(&bell->mutex);
    atomic_fetch_or(&bell->bits, BELL_SLEEPER);
    while (!(atomic_load(&bell->bits) & bits) &&
           warren__condition_wait(&bell->rung, &bell->mutex, deadline_ns)) {
    }
    unsigned found = atomic_fetch_and(&bell->bits, ~(unsigned)BELL_SLEEPER);
    warren__mutex_unlock(&bell->mutex);
    return found & bits;
}

void warren__doorbell_begin_dispatch(struct doorbell *bell)
{
    if (warren__doorbell_bits(bell) & BELL_HOOK_ARMED) {
        atomic_fetch_and(&bell->bits, ~(unsigned)BELL_HOOK_ARMED);
    }
}

void warren__doorbell_end_dispatch(struct doorbell *bell)
{
    /* Only the channel's own thread changes `hook`. */
    if (bell->hook && (atomic_fetch_or(&bell->bits, BELL_HOOK_ARMED) &
                       (BELL_DISPATCH & ~(unsigned)BELL_CLOSED))) {
        warren__doorbell_notify(bell);
    }
}

int warren__doorbell_descriptor(struct doorbell *bell)
{
    if (!(warren__doorbell_bits(bell) & BELL_BEACON)) {
        if (!warren__beacon_open(&bell->beacon)) {
            return -1;
        }
        atomic_fetch_or(&bell->bits, BELL_BEACON);
        warren__doorbell_notify(bell);
    }
    return bell->beacon.readable;
}
