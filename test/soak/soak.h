/*
 * The soak test: C threads and AMQP clients share a broker with file storage and little memory.
 *
 * Time is counted in naps, and no call has a deadline, so a busy or suspended machine fails
 * nothing. An actor that gets stuck is noticed by the main thread.
 */
#ifndef WARREN_TEST_SOAK_H
#define WARREN_TEST_SOAK_H

#include <warren/warren.h>

#include "support/support.h"

enum {
    MEMORY_LIMIT_BYTES = 4 << 20,
    BODY_BYTES_MAX = 300000,
    BATCH_MAX = 32,
    BATCHES_PER_NAP = 3,
    NAP_MS = 20
};

struct soak {
    warren_broker *broker;
    uint16_t port;
    struct accounts *accounts;
    atomic_bool draining; /* Only consumers go on, and they dawdle no more. */
    atomic_bool stopping;
    atomic_ulong sessions;
    atomic_ulong dropped_sessions;
};

_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));
void nap(void);

/* ---- accounts.c: what became of each message ----------------------------------------------- */

/* A message goes to one work queue and to "audit". From the first it may move to "dead". */
enum place {
    PLACE_WORK,
    PLACE_DEAD,
    PLACE_AUDIT
};

struct totals {
    unsigned long confirmed;
    unsigned long owed; /* Confirmed, and not yet acknowledged in both of its queues. */
    unsigned long dead_letters;
    unsigned long redeliveries;
};

struct accounts *accounts_open(uint32_t capacity);
void accounts_close(struct accounts *accounts);
struct totals accounts_totals(struct accounts *accounts);

/* Numbers a new message and writes its body, which the number determines. */
uint32_t accounts_issue(struct accounts *accounts, uint8_t *body, size_t *out_size);
void accounts_confirmed(struct accounts *accounts, uint32_t number);

/* Checks the body, and that the message may come now and as it did. Returns its number. */
uint32_t accounts_delivered(struct accounts *accounts, enum place place, warren_bytes body,
                            bool redelivered);

/* Unless it is `certain`, the acknowledgement may be lost with its connection. */
void accounts_acknowledging(struct accounts *accounts, enum place place, uint32_t number,
                            bool certain);

/* ---- local.c and remote.c: one connection with one channel, in either way ------------------ */

struct received {
    uint64_t tag;
    bool redelivered;
    warren_bytes body; /* Lasts until the next call. */
};

struct client_calls {
    void *(*open)(struct soak *soak);
    void (*close)(void *client, bool abruptly);
    void (*renew_channel)(void *client);

    /* To "amq.topic". If it is to `confirm`, it returns once all are confirmed. */
    void (*publish)(void *client, const warren_message *messages, size_t count, bool confirm);

    void (*consume)(void *client, const char *queue, uint16_t prefetch);
    bool (*receive)(void *client, struct received *out_received); /* Waits for one nap. */
    void (*settle)(void *client, uint64_t tag, bool multiple, warren_outcome outcome);

    /* A queue that is durable, or else exclusive; and its bindings to "amq.topic". */
    void (*declare)(void *client, const char *queue, bool durable);
    void (*bind)(void *client, const char *queue, const char *key, bool bound);
    void (*remove)(void *client, const char *queue);
};

extern const struct client_calls local_calls;
extern const struct client_calls remote_calls;

/* ---- actors.c ------------------------------------------------------------------------------ */

struct actor {
    struct soak *soak;
    const char *name;
    const struct client_calls *calls;
    void (*session)(struct actor *actor, void *client);
    struct generator generator;
    atomic_ulong steps;
};

void declare_topology(warren_channel *channel);

void publisher_session(struct actor *actor, void *client);
void worker_session(struct actor *actor, void *client);
void auditor_session(struct actor *actor, void *client);
void churner_session(struct actor *actor, void *client);

/* The thread of the actor `context`: one session after another, each on a new connection. */
void *actor_run(void *context);

#endif
