/*
 * Drives messages between threads, for warren and its peers: it starts the threads, paces the
 * publishers, checks every message, and prints the figures. A side supplies only its own calls.
 *
 * Each message starts with a stamp. A stream is one publisher's messages of one priority, and
 * must reach each receiver in order. Per message, the driver only writes or reads that stamp and
 * updates counts on cache lines that other threads seldom read.
 */
#ifndef WARREN_BENCH_TRAFFIC_H
#define WARREN_BENCH_TRAFFIC_H

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "measure.h"

enum {
    MOST_IN_FLIGHT = 20000,
    FANOUT_QUEUES = 10,
    PRIORITY_LEVELS = 4,
    TOPIC_DIGITS_AT = 7, /* In a key such as "sensor.0042.hbcaaaaa". */
    TOPIC_PREFIX_SIZE = 12,
    TOPIC_KEY_SIZE = 20,
    TOPIC_BINDINGS = 10000
};

enum shape {
    SHAPE_DIRECT, /* All publishers feed one queue, for which the consumers compete. */
    SHAPE_PAIRS,  /* Each publisher has a queue and a consumer of its own. */
    SHAPE_TOPIC,
    SHAPE_FANOUT,
    SHAPE_REQUEST,
    SHAPE_TTL, /* This and the rest: direct, with a feature of the queue. */
    SHAPE_SHORT_TTL,
    SHAPE_PRIORITY,
    SHAPE_UNPRIORITISED,
    SHAPE_LIMIT
};

struct workload {
    enum shape shape;
    size_t size;    /* Of a payload. */
    size_t threads; /* This many publish, and as many consume. */
    size_t copies;  /* Receivers that each consuming thread serves in turn. */
    size_t levels;  /* Of priority; a power of two. */
    uint64_t rate;  /* Offered per second. 0: as fast as possible. */
    double seconds;
};

struct stamp {
    uint64_t sequence; /* From 1, for each publisher. */
    uint64_t stream;
};

/* What one receiver has had of one stream. */
struct tally {
    _Atomic(uint64_t) count;
    uint64_t latest;
    uint64_t sum;
};

struct sender {
    struct traffic *traffic;
    size_t index;
    uint64_t sent;
    uint64_t allowed;
    uint64_t first_stream;
    uint64_t level_mask;
};

struct receiver {
    struct traffic *traffic;
    size_t size;
    size_t streams;
    bool timed;
    struct tally *tallies;
};

struct side {
    /* Returns the context for the others, with everything ready to carry messages. */
    void *(*open)(const struct workload *workload);
    /* Sends while sender_next says so. */
    void (*publish)(void *context, struct sender *sender);
    /* Feeds its `copies` receivers until it is interrupted. */
    void (*consume)(void *context, size_t index, const struct receiver *receivers);
    void (*interrupt)(void *context);
    void (*close)(void *context);
};

int traffic_main(int argc, char **argv, const struct side *side);

/* Waits until more may be sent. False at the end of the run. */
bool sender_wait(struct sender *sender);
void receiver_time(const struct receiver *receiver, uint64_t sequence);

/* Stamps `payload` as the next message. False at the end of the run. */
static inline bool sender_next(struct sender *sender, void *payload)
{
    if (sender->sent == sender->allowed && !sender_wait(sender)) {
        return false;
    }
    uint64_t sequence = ++sender->sent;
    struct stamp stamp = {sequence, sender->first_stream + (sequence & sender->level_mask)};
    memcpy(payload, &stamp, sizeof stamp);
    return true;
}

static inline void receiver_take(const struct receiver *receiver, const void *payload, size_t size)
{
    struct stamp stamp;
    if (size != receiver->size) {
        give_up("a message has %zu bytes, not %zu", size, receiver->size);
    }
    memcpy(&stamp, payload, sizeof stamp);
    if (stamp.stream >= receiver->streams ||
        stamp.sequence <= receiver->tallies[stamp.stream].latest) {
        give_up("a message is damaged, repeated or out of order");
    }
    if (receiver->timed) {
        receiver_time(receiver, stamp.sequence);
    }
    struct tally *tally = &receiver->tallies[stamp.stream];
    tally->latest = stamp.sequence;
    tally->sum += stamp.sequence;
    uint64_t count = atomic_load_explicit(&tally->count, memory_order_relaxed);
    atomic_store_explicit(&tally->count, count + 1, memory_order_relaxed);
}

/* Writes the TOPIC_PREFIX_SIZE bytes that the keys for one binding start with. */
static inline void topic_prefix(char *key, uint32_t binding)
{
    memcpy(key, "sensor.0000.", TOPIC_PREFIX_SIZE);
    key[TOPIC_DIGITS_AT] = (char)('0' + binding / 1000);
    key[TOPIC_DIGITS_AT + 1] = (char)('0' + binding / 100 % 10);
    key[TOPIC_DIGITS_AT + 2] = (char)('0' + binding / 10 % 10);
    key[TOPIC_DIGITS_AT + 3] = (char)('0' + binding % 10);
}

/* Writes TOPIC_KEY_SIZE bytes: a prefix that jumps among the bindings, then a word never used. */
static inline void topic_key(char *key, uint64_t sequence)
{
    uint32_t scattered = (uint32_t)sequence * UINT32_C(2654435761);
    topic_prefix(key, (uint32_t)((uint64_t)scattered * TOPIC_BINDINGS >> 32));
    uint64_t nibbles = ((uint32_t)sequence | sequence >> 4 << 32) & UINT64_C(0x0f0f0f0f0f0f0f0f);
    uint64_t letters = nibbles + UINT64_C(0x6161616161616161);
    memcpy(key + TOPIC_PREFIX_SIZE, &letters, sizeof letters);
}

#endif
