/* A message's place in one queue. It is kept to three words, as there is one for every message. */
#ifndef WARREN_QUEUE_ENTRY_H
#define WARREN_QUEUE_ENTRY_H

#include <warren/warren.h>

#include "message/message.h"

struct entry {
    struct message *message; /* The entry owns one reference. */
    uint64_t sequence;       /* Its order of arrival, which a requeue restores. */
    uint64_t state;          /* From the top: deadline, deliveries, and the two flags. */
};

enum {
    ENTRY_STORED = 1, /* The journal has it, and must be told when it goes. */
    ENTRY_REDELIVERED = 2,
    ENTRY_DELIVERIES_SHIFT = 2,
    ENTRY_DEADLINE_SHIFT = 20,
    ENTRY_DELIVERIES_MAX = (1 << (ENTRY_DEADLINE_SHIFT - ENTRY_DELIVERIES_SHIFT)) - 1,

    /* Lanes below these are priorities. In the waiting lane, a deadline is the end of a delay. */
    LANE_WAITING = 256,
    LANE_SEEN_IDS = 257,
    LANE_HELD = 258 /* Of dead letters, whose count of deliveries is the reason that they died. */
};

/* In broker time, this is five centuries away. */
#define NO_DEADLINE (UINT64_MAX >> ENTRY_DEADLINE_SHIFT)

static inline uint64_t warren__entry_state(uint64_t deadline_ms, uint32_t deliveries,
                                           unsigned flags)
{
    return MIN_OF(deadline_ms, NO_DEADLINE) << ENTRY_DEADLINE_SHIFT |
           (uint64_t)MIN_OF(deliveries, (uint32_t)ENTRY_DELIVERIES_MAX) << ENTRY_DELIVERIES_SHIFT |
           flags;
}

static inline uint64_t warren__entry_deadline(const struct entry *entry)
{
    return entry->state >> ENTRY_DEADLINE_SHIFT;
}

/* How often it was requeued. */
static inline uint32_t warren__entry_deliveries(const struct entry *entry)
{
    return (uint32_t)(entry->state >> ENTRY_DELIVERIES_SHIFT) & ENTRY_DELIVERIES_MAX;
}

/* Beside the warren_reason values: it is leaving to wait for its retry. */
enum {
    REASON_RETRY = WARREN_REASON_COUNT
};

/* Marks an entry as having been delivered once more. */
static inline void warren__entry_count_delivery(struct entry *entry)
{
    entry->state =
        warren__entry_state(warren__entry_deadline(entry), warren__entry_deliveries(entry) + 1,
                            (entry->state & ENTRY_STORED) | ENTRY_REDELIVERED);
}

#endif
