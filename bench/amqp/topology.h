/*
 * The ways that messages take to the generator's queues.
 *
 * Where a key or the properties hold INDEX_MARK, each message gets the index of one binding, and
 * where they hold SERIAL_MARK, its own number, so that no cache of routes helps.
 */
#ifndef WARREN_BENCH_AMQP_TOPOLOGY_H
#define WARREN_BENCH_AMQP_TOPOLOGY_H

#include "client.h"

#define INDEX_MARK "III"
#define SERIAL_MARK "SSSSSSSS"

enum {
    INDEX_LETTERS = sizeof INDEX_MARK - 1,
    SERIAL_LETTERS = sizeof SERIAL_MARK - 1,
    MOST_INDEXES = 1 << 4 * INDEX_LETTERS
};

struct name {
    char text[256];
};

/* Where the bindings of one queue are made. What else they declare goes with the connection. */
struct site {
    struct client *client;
    const char *exchange;
    const char *queue;
};

struct topology {
    const char *exchange_type;
    const char *key;
    unsigned bindings; /* For each queue. A message reaches every queue. */
    void (*bind)(const struct site *site, unsigned index);
    uint8_t *(*store_properties)(uint8_t *at); /* Optional. */
};

extern const struct topology fanout, topic, few_headers, many_headers, long_keys, hashes, chain,
    all_properties, delay;

/* Numbers in names are in base 16 with the digits a to p, which is quick to write and to read. */
static inline void spell(uint8_t *at, uint64_t number, size_t letters)
{
    for (size_t i = 0; i < letters; i++) {
        at[i] = (uint8_t)('a' + (number >> 4 * i & 15));
    }
}

static inline unsigned read_index(const uint8_t *at)
{
    return (at[0] - (unsigned)'a') | (at[1] - (unsigned)'a') << 4 | (at[2] - (unsigned)'a') << 8;
}

struct name indexed_name(const char *before, unsigned index, const char *after);

/* Binds a pattern that no message matches, and unbinds it. */
void topology_churn(const struct site *site, unsigned index);

#endif
