/* The history that dead-lettering writes into a message's headers, in RabbitMQ's form. */
#ifndef WARREN_MESSAGE_DEATH_H
#define WARREN_MESSAGE_DEATH_H

#include "message/properties.h"

enum {
    DEATH_RECORDS_RECENT = 32, /* This many of the newest records are always kept. */
    DEATH_RECORDS_MAX = 64
};

struct death {
    warren_bytes queue;
    const char *reason; /* "rejected", "expired", "maxlen" or "delivery_limit". */
    warren_bytes exchange;
    warren_bytes routing_key;
    bool rekeyed; /* The keys in its CC header no longer apply. */
    uint64_t time_s;

    /*
     * A client published this message, so any history came with it. That is kept and counted on,
     * but closes no cycle.
     */
    bool from_client;
};

/*
 * Appends a copy of checked properties with the death recorded in "x-death", "x-first-death-*" and
 * "x-last-death-*", and with `expiration` moved into the record. There is one record for each
 * queue and reason, newest first, and their number is bounded. A malformed history is replaced.
 */
bool warren__death_record(const warren_host *host, struct buffer *buffer, warren_bytes encoded,
                          const struct death *death);

/*
 * Whether sending a message with these headers, its latest death included, to `queue` would close
 * a cycle in which no consumer rejected it.
 */
bool warren__death_is_cycle(warren_table headers, warren_bytes queue);

/* The latest death's queue, exchange and first routing key. False if there is none. */
bool warren__death_latest(warren_table headers, struct death *out_death);

#endif
