#include "net/login_brake.h"

#include "base/bytes.h"
#include "net/address.h"

enum {
    BRAKE_FREE_FAILURES = 5,
    BRAKE_STEP_MS = 100,
    BRAKE_HOLD_MAX_MS = 500,
    BRAKE_MEMORY_MS = 60000
};

void warren__brake_init(struct login_brake *brake, const warren_host *host, const char *protocol)
{
    brake->protocol = protocol;
    (void)warren__random(&brake->seed, sizeof brake->seed); /* No broker opens without it. */
    warren__lock_init(&brake->lock, host, LOCK_LEAF);
}

void warren__brake_destroy(struct login_brake *brake)
{
    warren__lock_destroy(&brake->lock);
}

/* Returns how long a refusal is to wait. */
static unsigned brake_count_failure(struct brake_count *count, uint64_t now_ns)
{
    unsigned earlier = now_ns < count->forgotten_ns ? count->failures : 0;
    count->failures = MIN_OF(earlier + 1, BRAKE_FREE_FAILURES + BRAKE_HOLD_MAX_MS / BRAKE_STEP_MS);
    count->forgotten_ns = now_ns + BRAKE_MEMORY_MS * NS_PER_MS;
    return (MAX_OF(count->failures, BRAKE_FREE_FAILURES) - BRAKE_FREE_FAILURES) * BRAKE_STEP_MS;
}

bool warren__brake_holds(struct login_brake *brake, struct session *session, const char *user,
                         bool accepted)
{
    const warren_peer *peer = &session->peer;
    uint64_t now_ns = warren__monotonic_ns(session->host);
    uint64_t address = warren__hash(warren_text(peer->host), brake->seed);
    uint64_t name = warren__hash(warren_text(user), ~brake->seed);
    uint64_t key = warren__hash(warren_text(user), address);
    struct brake_hold *hold = &brake->holds[key % BRAKE_SLOTS];
    warren__lock(&brake->lock);
    if (!accepted) {
        /* The two halves are for addresses and for names, so no failure counts twice in a slot. */
        size_t half = BRAKE_SLOTS / 2;
        unsigned address_ms = brake_count_failure(&brake->counts[address % half], now_ns);
        unsigned name_ms = brake_count_failure(&brake->counts[half + name % half], now_ns);
        unsigned hold_ms = MAX_OF(address_ms, name_ms);
        *hold = (struct brake_hold){key, hold_ms ? now_ns + hold_ms * NS_PER_MS : 0};
    }
    uint64_t until_ns = hold->key == key ? hold->until_ns : 0;
    warren__unlock(&brake->lock);
    if (!accepted) {
        warren__log(session->host, WARREN_LOG_WARNING, "%s login from %s failed for user %s",
                    brake->protocol,
                    *peer->host ? warren__address_text(peer->host, peer->port).text : "a stream",
                    warren__quoted(user).text);
    }
    if (until_ns > now_ns) {
        warren__session_set_deadline(session, until_ns);
    }
    return until_ns > now_ns;
}
